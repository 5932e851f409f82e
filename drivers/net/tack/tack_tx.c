/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The port's Tx burst: the nearest live rail's, after any offloads that software must do. It runs
 * on the queue's lcore.
 *
 * An offload cannot be undone, and may make many frames of one packet. So the burst takes such
 * packets into a backlog, and takes no more until the rail has emptied that. A rail that
 * takes requests sees each packet first, and only those that it declines come that way.
 */

#include "tack_tx.h"
#include "pool.h"
#include "tack_dmabuf.h"
#include "tack_node.h"
#include "tack_notify.h"
#include "tack_queue.h"
#include "tack_tx_move.h"

static void
set_backlog(struct tack_txq *txq, uint16_t count)
{
	bool backlogged = count > txq->backlog_sent;

	atomic_store_explicit(&txq->backlog_count, count, memory_order_relaxed);
	if (count > 0)
		tack_gate_set(&txq->gate, TACK_STAGE_BACKLOG);
	else if ((tack_gate_stages(&txq->gate) & TACK_STAGE_BACKLOG) != 0)
		tack_gate_clear(&txq->gate, TACK_STAGE_BACKLOG);
	if (backlogged != atomic_load_explicit(&txq->backlogged, memory_order_relaxed)) {
		/* The flag, then the event; the backlog timer takes them in the other order. */
		atomic_store(&txq->backlogged, backlogged);
		if (backlogged)
			tack_port_notify(txq->port, TACK_EVENT_BACKLOG);
	}
}

/* Returns how many of the backlog's frames have been sent by now. */
static uint16_t
offer_backlog(struct tack_txq *txq)
{
	uint16_t count = tack_backlog_count(txq), sent = txq->backlog_sent, taken = 1;

	if (txq->asked != NULL)
		txq->asked->summed = txq->backlog_summed;
	while (sent < count && taken > 0) {
		taken = txq->burst(txq->queue, txq->backlog + sent, count - sent);
		sent += taken;
	}
	if (txq->asked != NULL)
		txq->asked->summed = 0;
	return sent;
}

/* Returns whether the backlog is empty now. */
static bool
send_backlog(struct tack_txq *txq)
{
	uint16_t count = tack_backlog_count(txq), sent;

	if (count == 0)
		return true;
	sent = offer_backlog(txq);
	rte_pktmbuf_free_bulk(txq->backlog, txq->backlog_sent);
	txq->backlog_sent = 0;
	memmove(txq->backlog, txq->backlog + sent, (count - sent) * sizeof(txq->backlog[0]));
	set_backlog(txq, count - sent);
	return sent == count;
}

/* The timer's thread is no lcore, and a pool may forbid it to free. So it keeps a reference. */
static bool
needs_reference(const struct tack_txq *txq)
{
	if ((tack_txq_part(txq, tack_txq_rail(txq))->offloads &
	     RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE) != 0)
		return false;
	for (uint16_t i = 0; i < tack_backlog_count(txq); i++)
		for (const struct rte_mbuf *seg = txq->backlog[i]; seg != NULL; seg = seg->next)
			if (!tack_pool_any_thread_may_free(seg->pool))
				return true;
	return txq->backlog_sent > 0;
}

void
tack_tx_rescue_backlog(struct tack_txq *txq)
{
	uint16_t count = tack_backlog_count(txq);

	if (!needs_reference(txq)) {
		send_backlog(txq);
		return;
	}
	for (uint16_t i = txq->backlog_sent; i < count; i++)
		rte_pktmbuf_refcnt_update(txq->backlog[i], 1);
	txq->backlog_sent = offer_backlog(txq);
	for (uint16_t i = txq->backlog_sent; i < count; i++)
		rte_pktmbuf_refcnt_update(txq->backlog[i], -1);
	set_backlog(txq, count);
}

/* Sends the backlog even if the rail is full, as far as the rail can do that. */
static void
send_last(struct tack_txq *txq)
{
	unsigned int rail = tack_txq_rail(txq);
	const struct tack_rail_ops *ops = txq->port->rails[rail].rail.ops;
	uint16_t count, taken;

	if (send_backlog(txq) || ops->txq_take_last == NULL || txq->shared[rail] != NULL)
		return;
	count = tack_backlog_count(txq);
	taken = tack_tx_count_crossings(txq, ops->txq_take_last, txq->rails[rail]->queue,
					txq->backlog, count);
	memmove(txq->backlog, txq->backlog + taken, (count - taken) * sizeof(txq->backlog[0]));
	txq->overfull |= taken > 0;
	set_backlog(txq, count - taken);
}

void
tack_tx_part_with_backlog(struct tack_txq *txq)
{
	if (!needs_reference(txq))
		send_last(txq);
}

void
tack_tx_empty_backlog(struct tack_txq *txq)
{
	send_last(txq);
	rte_pktmbuf_free_bulk(txq->backlog, tack_backlog_count(txq));
	txq->flushed += tack_backlog_count(txq);
	set_backlog(txq, 0);
}

/* Whether the port must do what a packet asks, or refuse it, before the rail sees it. */
static bool
needs_port(const struct tack_txq *txq, const struct rte_mbuf *pkt)
{
	if ((pkt->ol_flags & txq->port_flags) == 0)
		return false;
	if (txq->in_software || (pkt->ol_flags & TACK_TX_UNOFFERED) != 0)
		return true;
	if (unlikely(txq->tunnels && (pkt->ol_flags & RTE_MBUF_F_TX_TUNNEL_MASK) != 0))
		return !tack_may_read_head(txq->port, pkt) || !tack_tx_suits_tunnel_device(pkt);
	if (txq->offloading && unlikely(tack_dmabufs_of(txq->port) != NULL))
		return !tack_dmabuf_suits_device(tack_dmabufs_of(txq->port), pkt);
	if (txq->offloading)
		return !tack_tx_suits_device(pkt);
	return (pkt->ol_flags & TACK_TX_OUTER) != 0 ||
	       (pkt->ol_flags & RTE_MBUF_F_TX_L4_MASK) == RTE_MBUF_F_TX_SCTP_CKSUM;
}

/* A rail that does the offloads has all of the queue's descriptors, so a backlog needs some. */
static bool
has_room_for_backlog(struct tack_txq *txq, const struct rte_mbuf *pkt)
{
	unsigned int frames =
		(pkt->ol_flags & RTE_MBUF_F_TX_TCP_SEG) != 0 ? TACK_TSO_MAX_FRAMES : 0;
	int in_flight;

	if (txq->overfull)
		txq->overfull = tack_tx_in_flight(txq, tack_txq_rail(txq)) >= txq->descriptors;
	if (txq->in_software || txq->overfull)
		return !txq->overfull;
	tack_tx_reclaim(txq, tack_txq_rail(txq), 0);
	in_flight = tack_tx_in_flight(txq, tack_txq_rail(txq));
	/* Some devices never report their last few packets. */
	return in_flight <= TACK_LEAST_DESCRIPTORS ||
	       in_flight + TACK_BACKLOG_BURST + frames <= txq->descriptors;
}

/* Whether the packet has more TCP segments than its pool could ever give mbufs for. */
static bool
outgrows_pool(const struct rte_mbuf *pkt)
{
	unsigned int headers = pkt->l2_len + pkt->l3_len + pkt->l4_len;

	return (pkt->ol_flags & RTE_MBUF_F_TX_TCP_SEG) != 0 &&
	       rte_pktmbuf_data_room_size(pkt->pool) != 0 &&
	       (pkt->pkt_len - headers) / pkt->tso_segsz + pkt->nb_segs >= pkt->pool->size;
}

/* The Rx flags that a receiver would find for the frames that are about to be made of a packet. */
static uint64_t
flags_once_summed(const struct rte_mbuf *pkt)
{
	const uint64_t flags = pkt->ol_flags;

	if ((flags & (RTE_MBUF_F_TX_L4_MASK | RTE_MBUF_F_TX_TCP_SEG)) == 0 ||
	    !tack_tx_suits_device(pkt))
		return 0;
	if ((flags & RTE_MBUF_F_TX_IPV4) != 0 &&
	    (flags & (RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_TCP_SEG)) != 0)
		return RTE_MBUF_F_RX_L4_CKSUM_GOOD | RTE_MBUF_F_RX_IP_CKSUM_GOOD;
	return RTE_MBUF_F_RX_L4_CKSUM_GOOD;
}

static int
make_frames(const struct tack_txq *txq, struct rte_mbuf *pkt, struct rte_mbuf **frames)
{
	struct rte_mempool *pool = tack_txq_part(txq, tack_txq_rail(txq))->frames_pool;
	const int made = tack_tx_offload(pkt, txq->spare_pool, frames, TACK_TSO_MAX_FRAMES);

	if (made == -ENOMEM && pool != NULL && (pkt->ol_flags & RTE_MBUF_F_TX_TCP_SEG) != 0)
		return tack_tx_segment(pkt, pool, frames);
	return made;
}

/* Makes frames of as many packets as fit the empty backlog, and returns how many it took. */
static uint16_t
fill_backlog(struct tack_txq *txq, struct rte_mbuf **pkts, uint16_t count)
{
	unsigned int frames = 0, mbufs = 0;
	uint16_t taken;

	if (!tack_txq_is_live(txq) || !has_room_for_backlog(txq, pkts[0]))
		return 0;
	txq->backlog_summed = txq->asked != NULL ? UINT64_MAX : 0;
	for (taken = 0; taken < count && mbufs < TACK_BACKLOG_BURST; taken++) {
		struct rte_mbuf *pkt = pkts[taken];
		int made = 1;

		if (txq->backlog_summed != 0)
			txq->backlog_summed &= flags_once_summed(pkt);
		if (!needs_port(txq, pkt))
			txq->backlog[frames] = pkt;
		else if (tack_is_out_of_reach(txq->port, pkt))
			made = -ENOTSUP;
		else
			made = make_frames(txq, pkt, txq->backlog + frames);
		if (made == -ENOMEM && !outgrows_pool(pkt)) {
			/* The mbufs that it needs may be waiting to be freed. */
			tack_tx_reclaim(txq, tack_txq_rail(txq), 0);
			break;
		}
		if (made < 0) {
			rte_pktmbuf_free(pkt);
			txq->bad_offloads++;
		}
		for (; made > 0; made--, frames++)
			mbufs += RTE_MAX(txq->backlog[frames]->nb_segs, 1);
	}
	atomic_store_explicit(&txq->backlog_count, frames, memory_order_relaxed);
	return taken;
}

/* After a short count from a rail that takes requests. */
static __rte_noinline uint16_t
send_declined(struct tack_txq *txq, struct rte_mbuf **pkts, uint16_t count)
{
	uint16_t done = 0;

	while (done < count && txq->asked->declined != 0) {
		const uint16_t taken = fill_backlog(txq, pkts + done, txq->asked->declined);

		done += taken;
		if (!send_backlog(txq) || taken == 0 || done == count)
			break;
		done += txq->burst(txq->queue, pkts + done, count - done);
	}
	return done;
}

static inline uint16_t
send_requests(struct tack_txq *txq, struct rte_mbuf **pkts, uint16_t count)
{
	const uint16_t taken = txq->burst(txq->queue, pkts, count);

	return likely(taken == count) ? taken
				      : taken + send_declined(txq, pkts + taken, count - taken);
}

static __rte_noinline uint16_t
send_offloaded(struct tack_txq *txq, struct rte_mbuf **pkts, uint16_t count)
{
	uint16_t done = 0;

	if (txq->asked != NULL)
		return send_backlog(txq) || count == 0 ? send_requests(txq, pkts, count) : 0;
	/* An empty burst lets the rail free what it has sent. */
	if (count == 0)
		txq->burst(txq->queue, pkts, 0);
	while (send_backlog(txq) && done < count) {
		uint16_t ready = 0, taken;

		while (done + ready < count && !needs_port(txq, pkts[done + ready]))
			ready++;
		if (ready > 0) {
			taken = txq->burst(txq->queue, pkts + done, ready);
			if (taken < ready)
				return done + taken;
		} else {
			taken = fill_backlog(txq, pkts + done, count - done);
			if (taken == 0)
				break;
		}
		done += taken;
	}
	return done;
}

static inline uint16_t
send_packets(struct tack_txq *txq, struct rte_mbuf **pkts, uint16_t count)
{
	uint64_t flags = 0;
	unsigned int i = 0;

	if (txq->rails_screen) {
		i = txq->burst(txq->queue, pkts, count);
		if (unlikely(i < count) && needs_port(txq, pkts[i]))
			i += send_offloaded(txq, pkts + i, count - i);
		return i;
	}
	if (txq->asked != NULL)
		return send_requests(txq, pkts, count);
	for (; i + 4 <= count; i += 4)
		flags |= (pkts[i]->ol_flags | pkts[i + 1]->ol_flags) |
			 (pkts[i + 2]->ol_flags | pkts[i + 3]->ol_flags);
	for (; i < count; i++)
		flags |= pkts[i]->ol_flags;
	if (unlikely((flags & txq->port_flags) != 0))
		return send_offloaded(txq, pkts, count);
	return txq->burst(txq->queue, pkts, count);
}

/* Returns whether the queue has a new node, or a new lcore on the same one. */
static bool
look_around(struct tack_txq *txq)
{
	int node = tack_thread_node();
	bool moved = tack_learned_observe(&txq->node.learned, node);

	if (moved && tack_pairs_queues(txq->port))
		tack_port_notify(txq->port, TACK_EVENT_REPLAN);
	if (atomic_load_explicit(&txq->node.fixed, memory_order_relaxed) != SOCKET_ID_ANY)
		node = tack_node_of(&txq->node);
	return tack_learned_observe(&txq->turn, tack_lcore_turn(txq->port, node)) || moved;
}

/* An empty burst leaves this to the next that has packets. */
static void
look_at_pool(struct tack_txq *txq, struct rte_mbuf **pkts, uint16_t count)
{
	if (likely(count > 0)) {
		if (unlikely(pkts[0]->pool != txq->near_pool))
			tack_tx_look_at_pool(txq, pkts[0]);
	} else if (txq->near_pool == NULL &&
		   txq->port->rails[tack_txq_rail(txq)].rail.node != SOCKET_ID_ANY) {
		tack_gate_set(&txq->gate, TACK_STAGE_POOL);
	}
}

static __rte_noinline uint16_t
send_running(struct tack_txq *txq, struct rte_mbuf **pkts, uint16_t count, uint32_t sequence)
{
	uint32_t stages = tack_gate_stages(&txq->gate);

	if (tack_gate_take_look(&txq->gate, stages, sequence)) {
		if (look_around(txq))
			stages |= TACK_STAGE_MOVE;
		else
			look_at_pool(txq, pkts, count);
	}
	if (unlikely((stages & (TACK_STAGE_MOVE | TACK_STAGE_POOL)) != 0)) {
		if ((stages & TACK_STAGE_MOVE) != 0 && !tack_tx_move(txq))
			return 0;
		if (count > 0)
			tack_gate_clear(&txq->gate, TACK_STAGE_POOL);
		if (count > 0 || (stages & TACK_STAGE_POOL) == 0)
			look_at_pool(txq, pkts, count);
	}
	if (txq->move.left_rails != 0)
		tack_tx_reclaim_left(txq);
	if ((stages & TACK_STAGE_BACKLOG) != 0)
		return send_offloaded(txq, pkts, count);
	return send_packets(txq, pkts, count);
}

/* Sends what a secondary process has put in the passage, and returns how many packets. */
static uint32_t
send_passage(struct tack_txq *txq, uint32_t sequence)
{
	struct tack_passage *passage = &txq->passage;
	const uint32_t first = atomic_load(&passage->tail);
	/* Pairs with tack_secondary_tx_burst(): the head, then the slots. */
	const uint32_t head = atomic_load(&passage->head);
	uint32_t tail = first;
	uint16_t sent;

	/* Even an empty burst, which lets the rail free what it has sent. */
	do {
		sent = send_running(txq, tack_passage_slot(passage, tail),
				    tack_passage_run(tail, head - tail), sequence);
		tail += sent;
	} while (sent != 0 && tail != head);
	if (tail != first)
		atomic_store(&passage->tail, tail);
	return tail - first;
}

bool
tack_tx_relayed(struct tack_txq *txq, uint32_t round)
{
	return send_passage(txq, 2 * round) != 0;
}

void
tack_tx_empty_passage(struct tack_txq *txq)
{
	send_passage(txq, TACK_BURSTS_PER_LOOK);
	txq->flushed += tack_passage_empty(&txq->passage);
}

/* What a secondary process has sent goes first. Returns whether it has gone. */
static bool
take_back(struct tack_txq *txq, uint32_t sequence)
{
	if (!tack_passage_close(&txq->passage))
		return false;
	send_passage(txq, sequence);
	if (tack_passage_count(&txq->passage) != 0)
		return false;
	tack_gate_clear(&txq->gate, TACK_STAGE_RELAYED);
	return true;
}

static __rte_noinline uint16_t
send_staged(struct tack_txq *txq, struct rte_mbuf **pkts, uint16_t count, uint32_t sequence)
{
	const uint32_t stages = tack_gate_stages(&txq->gate);

	if ((stages & TACK_STAGE_HALTED) != 0 ||
	    (unlikely((stages & TACK_STAGE_RELAYED) != 0) && !take_back(txq, sequence)))
		return 0;
	return send_running(txq, pkts, count, sequence);
}

uint16_t
tack_tx_burst(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	struct tack_txq *txq = queue;
	uint32_t sequence = tack_gate_enter(&txq->gate);

	if (likely(tack_gate_is_plain(&txq->gate, sequence)))
		count = send_packets(txq, pkts, count);
	else
		count = send_staged(txq, pkts, count, sequence);
	tack_gate_leave(&txq->gate, sequence);
	return count;
}

static int
check_request(const struct tack_txq *txq, const struct rte_mbuf *pkt)
{
	if (tack_is_out_of_reach(txq->port, pkt))
		return needs_port(txq, pkt) ? -ENOTSUP : 0;
	return tack_tx_check(pkt);
}

uint16_t
tack_tx_prepare(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	const struct tack_txq *txq = queue;

	for (uint16_t i = 0; i < count; i++) {
		const struct tack_rail_caps *caps = &txq->port->caps;
		bool tso = (pkts[i]->ol_flags & RTE_MBUF_F_TX_TCP_SEG) != 0;
		uint16_t segments = tso ? caps->max_tso_segments : caps->max_segments;
		int ret = pkts[i]->nb_segs > segments ? -EINVAL : check_request(txq, pkts[i]);

		if (ret != 0) {
			rte_errno = -ret;
			return i;
		}
	}
	return count;
}

int
tack_tx_done_cleanup(void *queue, uint32_t most)
{
	struct tack_txq *txq = queue;
	uint32_t freed = 0;
	bool refused = false;

	if (!tack_gate_visit(&txq->gate))
		return 0;
	send_backlog(txq);
	for (unsigned int i = 0; i < txq->port->rail_count && (most == 0 || freed < most); i++) {
		int ret = tack_tx_reclaim(txq, i, most == 0 ? 0 : most - freed);
		bool in_use = i == tack_txq_rail(txq) || tack_tx_in_flight(txq, i) > 0;

		refused |= ret == -ENOTSUP && in_use;
		freed += RTE_MAX(ret, 0);
	}
	tack_gate_end_visit(&txq->gate);
	return freed == 0 && refused ? -ENOTSUP : (int)freed;
}

int
tack_tx_descriptor_status(void *queue, uint16_t offset)
{
	struct tack_txq *txq = queue;
	int used;

	if (offset >= txq->descriptors)
		return -EINVAL;
	if (!tack_gate_visit(&txq->gate))
		return RTE_ETH_TX_DESC_UNAVAIL;
	used = tack_tx_in_flight(txq, tack_txq_rail(txq));
	if (used >= 0 && atomic_load_explicit(&txq->backlogged, memory_order_relaxed))
		used += tack_backlog_count(txq);
	tack_gate_end_visit(&txq->gate);
	if (used < 0)
		return used;
	/* Offsets count from the tail, so the packets in flight are the last. */
	return offset + used >= txq->descriptors ? RTE_ETH_TX_DESC_FULL : RTE_ETH_TX_DESC_DONE;
}
