/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Sends numbered packets, and checks, holds, forwards or frees those that arrive. */

#include <semaphore.h>
#include <string.h>

#include <rte_cycles.h>
#include <rte_launch.h>
#include <rte_random.h>
#include <rte_ring.h>

#include "end.h"

#define PATIENCE_US 200

static struct label last_seen[MAX_QUEUES][FLOWS];
static struct rte_ring *to_free;
static atomic_uint unfreed;
static sem_t errands; /* one for each packet in the ring; one without ends a helper */

static bool
has_bit(uint64_t bits, uint16_t queue)
{
	return (bits >> queue & 1) != 0;
}

static uint16_t
random_length(void)
{
	return end.shortest + rte_rand_max(end.longest - end.shortest + 1);
}

/* Some bursts are of one length and some are mixed, since those cross in different forms. */
static void
fill_backlog(struct backlog *backlog, uint16_t txq)
{
	const uint16_t count = 1 + rte_rand_max(BURST), common = random_length();
	const bool mixed = rte_rand_max(2) == 0;

	while (backlog->count < count) {
		const struct label label = { backlog->next_number, end.life, txq,
					     mixed ? random_length() : common };
		struct rte_mbuf *pkt = packet_make(end.tx_pool, &label);

		if (pkt == NULL)
			return;
		backlog->pkts[backlog->count++] = pkt;
		backlog->next_number++;
	}
}

static bool
send_backlog(struct backlog *backlog, uint16_t txq)
{
	uint64_t oversize = 0;
	uint16_t sent;

	for (uint16_t i = 0; i < backlog->count; i++)
		oversize |= (uint64_t)(backlog->pkts[i]->pkt_len > USUAL_LONGEST &&
				       (backlog->pkts[i]->ol_flags & RTE_MBUF_F_TX_TCP_SEG) == 0)
			    << i;
	end.ledger->sending = 1;
	sent = rte_eth_tx_burst(end.out, txq, backlog->pkts, backlog->count);
	end.ledger->accepted += sent;
	end.ledger->sending = 0;
	end.ledger->oversize += __builtin_popcountll(oversize & (RTE_BIT64(sent) - 1));
	end.ledger->refusals += sent == 0;
	backlog->count -= sent;
	memmove(backlog->pkts, backlog->pkts + sent, backlog->count * sizeof(backlog->pkts[0]));
	return sent != 0;
}

bool
traffic_send(void)
{
	bool moved = false;

	for (uint16_t txq = 0; txq < end.txqs; txq++) {
		struct backlog *backlog = &end.backlogs[txq];

		if (has_bit(end.stopped_txqs, txq))
			continue;
		if (end.longest != 0)
			fill_backlog(backlog, txq);
		if (backlog->count != 0)
			moved |= send_backlog(backlog, txq);
		else
			rte_eth_tx_done_cleanup(end.out, txq, 0);
	}
	return moved;
}

void
traffic_drop_backlogs(void)
{
	for (uint16_t txq = 0; txq < MAX_QUEUES; txq++) {
		rte_pktmbuf_free_bulk(end.backlogs[txq].pkts, end.backlogs[txq].count);
		end.backlogs[txq].count = 0;
	}
}

static void
check_arrival(const struct rte_mbuf *pkt)
{
	struct label label, *last;

	if (!packet_is_sound(pkt, &label)) {
		end.ledger->corrupt++;
		return;
	}
	last = &last_seen[label.txq][label.number % FLOWS];
	if (label.life < last->life || (label.life == last->life && label.number <= last->number))
		end.ledger->disordered++;
	*last = label;
}

/* Applications write to what they receive, which must harm no other packet. */
static void
spoil_and_free(struct rte_mbuf *pkt)
{
	memset(pkt->buf_addr, 0xee, pkt->buf_len);
	rte_pktmbuf_free(pkt);
}

static void
hand_to_helper(struct rte_mbuf *pkt)
{
	unfreed++;
	while (rte_ring_enqueue(to_free, pkt) != 0)
		rte_delay_us_sleep(PATIENCE_US);
	sem_post(&errands);
}

static void
dispose_of(struct rte_mbuf *pkt)
{
	if (end.held_count < end.hold_limit) {
		end.held[end.held_count++] = pkt;
	} else if (end.churns) {
		struct rte_mbuf **place = &end.held[rte_rand_max(end.held_count)];

		hand_to_helper(*place);
		*place = pkt;
	} else {
		spoil_and_free(pkt);
	}
}

bool
traffic_receive(void)
{
	bool moved = false;

	for (uint16_t rxq = 0; rxq < end.rxqs; rxq++) {
		struct backlog *onward = &end.backlogs[rxq];
		struct rte_mbuf *pkts[BURST];
		uint16_t count;

		if (has_bit(end.unpolled | end.stopped_rxqs, rxq) ||
		    (end.forwards && onward->count != 0))
			continue;
		end.ledger->receiving = 1;
		count = rte_eth_rx_burst(end.in, rxq, pkts, BURST);
		end.ledger->received += count;
		end.ledger->receiving = 0;
		for (uint16_t i = 0; i < count; i++) {
			check_arrival(pkts[i]);
			if (end.forwards && (pkts[i]->ol_flags & RTE_MBUF_F_RX_LRO) != 0)
				packet_ask_for_tso(pkts[i]);
			if (end.forwards)
				onward->pkts[onward->count++] = pkts[i];
			else
				dispose_of(pkts[i]);
		}
		moved |= count != 0;
	}
	return moved;
}

void
traffic_release(void)
{
	end.hold_limit = 0;
	end.churns = false;
	while (end.held_count != 0) {
		struct rte_mbuf **place = &end.held[rte_rand_max(end.held_count)];

		hand_to_helper(*place);
		*place = end.held[--end.held_count];
	}
	while (unfreed != 0)
		rte_delay_us_sleep(PATIENCE_US);
}

/* A held packet must still be what it was when it arrived. */
static int
help(void *unused __rte_unused)
{
	for (;;) {
		struct label label;
		void *pkt;

		if (sem_wait(&errands) != 0)
			continue;
		if (rte_ring_dequeue(to_free, &pkt) != 0)
			return 0;
		end.ledger->corrupt += !packet_is_sound(pkt, &label);
		spoil_and_free(pkt);
		unfreed--;
	}
}

void
traffic_hire_helpers(void)
{
	to_free = rte_ring_create("to_free", 256, SOCKET_ID_ANY, RING_F_SP_ENQ);
	MUST(to_free == NULL ? -rte_errno : 0);
	sem_init(&errands, 0, 0);
	MUST(rte_eal_mp_remote_launch(help, NULL, SKIP_MAIN));
}

void
traffic_dismiss_helpers(void)
{
	for (unsigned int i = 1; i < rte_lcore_count(); i++)
		sem_post(&errands);
	rte_eal_mp_wait_lcore();
	rte_ring_free(to_free);
}
