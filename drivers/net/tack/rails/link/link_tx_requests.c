/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The Tx burst of a queue that has offloads. It divides the packets into runs that ask alike, and
 * sends each run with the marks that tell the peer what has been done. Burst side.
 */

#include "link_tx.h"

/* Bytes of uncut packets that are published together, so that the peer need not wait for more. */
#define UNCUT_STEP (64u << 10)

static uint16_t
marks_of(const struct tack_run *run, uint16_t taken)
{
	const uint16_t ip = run->ip_sum ? LINK_KIND_IP_GOOD : 0;

	if (run->proto == 0)
		return 0;
	if ((taken & LINK_KIND_L4_UNDONE) == 0)
		return (ip | LINK_KIND_L4_GOOD) & taken;
	return (ip & taken) | LINK_KIND_L4_UNDONE |
	       (run->kind == TACK_RUN_UNCUT ? LINK_KIND_UNCUT : 0);
}

static uint16_t
send_run(struct link_txq *txq, struct link_sender *sender, const struct tack_run *run,
	 struct rte_mbuf **pkts)
{
	uint16_t sent;

	sender->run = run;
	sender->marks = marks_of(run, sender->outbound->marks);
	if (run->kind == TACK_RUN_UNCUT)
		sender->longest = sender->outbound->longest;
	sent = txq->send(txq, pkts, run->count);
	sender->run = NULL;
	sender->marks = 0;
	sender->longest = TACK_MAX_FRAME;
	return sent;
}

/* Frames that the port has just made. */
static uint16_t
send_summed(struct link_txq *txq, struct link_sender *sender, struct rte_mbuf **pkts,
	    uint16_t count)
{
	const bool ip = (txq->rail_txq->summed & RTE_MBUF_F_RX_IP_CKSUM_GOOD) != 0;

	sender->marks =
		(LINK_KIND_L4_GOOD | (ip ? LINK_KIND_IP_GOOD : 0)) & sender->outbound->marks;
	count = txq->send(txq, pkts, count);
	sender->marks = 0;
	return count;
}

/* Returns 1 if it has sent the packet, 0 if the ring is full, or -1 if it cannot make a copy. */
static int
send_copy(struct link_txq *txq, struct link_sender *sender, struct rte_mbuf *pkt)
{
	struct rte_mbuf *copy;
	struct tack_run run;
	int sent = -1;

	if (tack_tx_copy(pkt, NULL, &copy) != 0)
		return -1;
	tack_tx_insert_vlan(copy);
	tack_run_find(&copy, 1, sender->outbound->longest_uncut, TACK_MAX_FRAME, &run);
	if (run.kind == TACK_RUN_UNCUT)
		sent = send_run(txq, sender, &run, &copy);
	rte_pktmbuf_free(sent == 1 ? pkt : copy);
	return sent;
}

/* How many packets to look at together. */
static uint16_t
step_of(const struct link_sender *sender, struct rte_mbuf **pkts, uint16_t count)
{
	uint32_t bytes = pkts[0]->pkt_len;
	uint16_t step = 1;

	if (likely((pkts[0]->ol_flags & RTE_MBUF_F_TX_TCP_SEG) == 0) ||
	    sender->outbound->longest_uncut == 0)
		return link_min(count, LINK_MAX_GROUP);
	while (step < count && (bytes += pkts[step]->pkt_len) <= UNCUT_STEP)
		step++;
	return step;
}

uint16_t
link_tx_burst_requests(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	struct link_txq *txq = queue;
	/* Pairs with the store in link_session.c. No other can replace it during a burst. */
	struct link_sender *sender = atomic_load_explicit(&txq->sender, memory_order_acquire);
	uint16_t done = 0;

	txq->rail_txq->declined = 0;
	if (unlikely(sender == NULL))
		return 0;
	if (unlikely(count == 0))
		return txq->send(txq, pkts, 0);
	if (txq->rail_txq->summed != 0)
		return send_summed(txq, sender, pkts, count);
	while (done < count) {
		struct tack_run run;
		int sent = -1;

		tack_run_find(pkts + done, step_of(sender, pkts + done, count - done),
			      sender->outbound->longest_uncut, TACK_MAX_FRAME, &run);
		if (run.kind == TACK_RUN_SUMS || run.kind == TACK_RUN_UNCUT)
			sent = send_run(txq, sender, &run, pkts + done);
		else if (run.kind == TACK_RUN_READY)
			sent = txq->send(txq, pkts + done, run.count);
		else if (run.kind == TACK_RUN_BY_COPY)
			sent = send_copy(txq, sender, pkts[done]);
		if (sent < 0) {
			txq->rail_txq->declined = run.count;
			break;
		}
		done += sent;
		if (sent < run.count)
			break;
	}
	return done;
}
