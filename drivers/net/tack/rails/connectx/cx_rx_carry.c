/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Packets that outlive the ring in which they arrived. The burst delivers them before any in the
 * new ring, and counts them only then. Burst side.
 */

#include <string.h>

#include "cx_rx.h"

static void
set_carried_mbufs(struct cx_rq *rq, uint32_t mbufs)
{
	atomic_store_explicit(&rq->carried_mbufs, mbufs, memory_order_relaxed);
	cx_gate_set(&rq->queue, CX_GATE_CARRIED, mbufs != 0);
}

void
cx_rx_carry(struct cx_rq *rq)
{
	struct tack_rail_rxq *rxq = rq->rxq, uncounted = { 0 };
	uint32_t mbufs = atomic_load_explicit(&rq->carried_mbufs, memory_order_relaxed);
	uint32_t kept = rq->carried_end - rq->carried_first;

	if ((cx_gate(&rq->queue) & ~(CX_GATE_PAUSED | CX_GATE_CARRIED)) != 0)
		return;
	memmove(rq->carried, rq->carried + rq->carried_first, kept * sizeof(rq->carried[0]));
	rq->carried_first = 0;
	rq->rxq = &uncounted;
	rq->carried_end = kept + cx_rx_read(rq, rq->carried + kept, 2 * rxq->mbufs - kept);
	rq->rxq = rxq;
	for (unsigned int reason = 0; reason < TACK_RX_DROP_REASONS; reason++)
		tack_count_drops(&rxq->counters.drops[reason], uncounted.counters.drops[reason]);
	for (uint32_t i = kept; i < rq->carried_end; i++)
		mbufs += rq->carried[i]->nb_segs;
	set_carried_mbufs(rq, mbufs);
}

uint16_t
cx_rx_take_carried(struct cx_rq *rq, struct rte_mbuf **pkts, uint16_t count)
{
	uint32_t mbufs = atomic_load_explicit(&rq->carried_mbufs, memory_order_relaxed);

	count = RTE_MIN(count, rq->carried_end - rq->carried_first);
	for (uint16_t i = 0; i < count; i++) {
		pkts[i] = rq->carried[rq->carried_first++];
		mbufs -= pkts[i]->nb_segs;
		rq->rxq->counters.bytes += pkts[i]->pkt_len;
	}
	rq->rxq->counters.full_cqes += count;
	set_carried_mbufs(rq, mbufs);
	return count;
}

void
cx_rx_drop_carried(struct cx_rq *rq, enum tack_rx_drop reason)
{
	uint32_t count = rq->carried_end - rq->carried_first;

	if (count == 0)
		return;
	rte_pktmbuf_free_bulk(rq->carried + rq->carried_first, count);
	tack_count_drops(&rq->rxq->counters.drops[reason], count);
	rq->carried_first = rq->carried_end;
	set_carried_mbufs(rq, 0);
}
