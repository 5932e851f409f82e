/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The port's Rx burst: one rail's burst, or several sources and their software stages. It runs on
 * the queue's lcore.
 */

#include <rte_cycles.h>
#include <rte_ring.h>

#include "monitor.h"
#include "tack_handoff.h"
#include "tack_node.h"
#include "tack_notify.h"
#include "tack_order.h"
#include "tack_queue.h"
#include "tack_rx.h"
#include "tack_strays.h"

/* One burst in so many begins at another source than the nearest, so that none starves. */
#define BURSTS_PER_TURN 4

static inline uint16_t
receive_plain(struct tack_rxq *rxq, struct rte_mbuf **pkts, uint16_t count)
{
	count = rxq->burst(rxq->queue, pkts, count);
	rxq->packets[rxq->crossings] += count;
	return count;
}

static void
set_types(struct tack_ptype_cache *cache, struct rte_mbuf **pkts, uint16_t count)
{
	for (uint16_t i = 0; i < count; i++) {
		struct rte_mbuf *pkt = pkts[i];

		if (likely(pkt->data_len == pkt->pkt_len &&
			   pkt->data_off + TACK_PTYPE_HEAD <= pkt->buf_len))
			pkt->packet_type = tack_ptype(cache, rte_pktmbuf_mtod(pkt, const void *),
						      pkt->data_len);
		else
			tack_ptype_burst(&pkts[i], 1);
	}
	tack_ptype_deepen(pkts, count);
}

static uint16_t
drop_chains(struct tack_source *source, struct rte_mbuf **pkts, uint16_t count)
{
	uint16_t kept = 0;

	for (uint16_t i = 0; i < count; i++) {
		if (pkts[i]->nb_segs == 1)
			pkts[kept++] = pkts[i];
		else
			rte_pktmbuf_free(pkts[i]);
	}
	tack_count_drops(&source->rail.counters.drops[TACK_RX_DROP_TOO_LONG], count - kept);
	return kept;
}

static void
open_tunnels(const struct tack_source *source, struct rte_mbuf **pkts, uint16_t count)
{
	const bool lro = (source->rail.offloads & RTE_ETH_RX_OFFLOAD_TCP_LRO) != 0;

	for (uint16_t i = 0; i < count; i++) {
		/* No flag could say that the outer checksum is still to be made. */
		if (lro && (pkts[i]->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) ==
				   RTE_MBUF_F_RX_L4_CKSUM_NONE)
			continue;
		if (!tack_rx_tunnel(pkts[i], source->tunnel_work) &&
		    (source->work & TACK_RX_CHECKSUMS) != 0)
			tack_rx_checksums(&pkts[i], 1);
	}
}

/* Does what the rail has not. Returns how many packets remain. */
static uint16_t
run_stages(struct tack_rxq *rxq, struct tack_source *source, struct rte_mbuf **pkts, uint16_t count,
	   uint8_t *queues)
{
	if (unlikely((source->work & TACK_RX_NO_CHAINS) != 0))
		count = drop_chains(source, pkts, count);
	if ((source->work & TACK_RX_PACKET_TYPES) != 0)
		set_types(&source->types, pkts, count);
	if (unlikely((source->work & TACK_RX_TIMESTAMPS) != 0))
		tack_stamp(&rxq->port->timestamps, pkts, count, rte_rdtsc());
	if (unlikely((source->work & TACK_RX_TUNNELS) != 0))
		open_tunnels(source, pkts, count);
	else if ((source->work & TACK_RX_CHECKSUMS) != 0)
		tack_rx_checksums(pkts, count);
	if ((source->work & TACK_RX_VLAN_STRIP) != 0) {
		uint16_t kept = tack_rx_strip_vlans(pkts, count);

		if (unlikely(kept < count))
			tack_count_drops(&rxq->losses[TACK_LOSS_NO_COPY], count - kept);
		count = kept;
	}
	if (source->jobs == 0)
		return count;
	rxq->classify.jobs = source->jobs;
	rxq->classify.default_queue = source->index;
	return tack_classify_rx(rxq->port->tables.rails[source->rail_index], &rxq->classify, pkts,
				count, queues);
}

static uint16_t
poll_and_hand_off(struct tack_rxq *rxq, struct tack_source *source, struct rte_mbuf **pkts,
		  uint16_t room)
{
	uint8_t queues[TACK_HANDOFF_BURST];
	uint16_t kept = 0;

	/* It takes no more than the caller asked for, so a burst's work is bounded. */
	while (room > 0 && tack_held_count(source) == 0) {
		uint16_t asked = RTE_MIN(room, (uint16_t)source->batch);
		uint16_t got = source->burst(source->queue, pkts + kept, asked);

		if (got == 0)
			break;
		room = got < asked ? 0 : room - got;
		got = run_stages(rxq, source, pkts + kept, got, queues);
		kept += tack_handoff(rxq, source, pkts + kept, queues, got);
	}
	return kept;
}

static uint16_t
poll_own(struct tack_rxq *rxq, struct tack_source *source, struct rte_mbuf **pkts, uint16_t room)
{
	struct tack_rx_matched *matched = &source->rail.matched;
	uint16_t count;

	matched->count = 0;
	count = source->burst(source->queue, pkts, room);
	if (count == 0)
		return 0;
	rxq->classify.matched_in = matched->count == count ? matched->version : 0;
	count = run_stages(rxq, source, pkts, count, NULL);
	rxq->classify.matched_in = 0;
	return count;
}

static uint16_t
poll_source(struct tack_rxq *rxq, struct tack_source *source, struct rte_mbuf **pkts, uint16_t room)
{
	uint16_t count;

	if (unlikely(tack_held_count(source) > 0)) {
		count = tack_handoff_retry(rxq, source, pkts, room);
	} else if ((source->jobs & TACK_JOB_QUEUE) != 0) {
		count = poll_and_hand_off(rxq, source, pkts, room);
	} else {
		count = poll_own(rxq, source, pkts, room);
	}
	rxq->packets[source->crossings] += count;
	return count;
}

static uint16_t
poll_inbox(struct tack_rxq *rxq, struct rte_mbuf **pkts, uint16_t room)
{
	uint16_t count = rte_ring_sc_dequeue_burst(rxq->inbox, (void **)pkts, room, NULL);

	/* Another lcore wrote them last; fetch them all at once. */
	for (uint16_t i = 0; i < count; i++)
		rte_prefetch0(pkts[i]);
	rxq->inbox_first -= RTE_MIN(rxq->inbox_first, count);
	rxq->handed += count;
	return count;
}

/* The source whose sender left first, of those that still have such packets; or NULL. */
static struct tack_source *
oldest_source(const struct tack_rxq *rxq)
{
	struct tack_source *oldest = NULL;
	uint64_t earliest = UINT64_MAX;

	for (unsigned int i = 0; i < rxq->polled_count; i++) {
		struct tack_source *source = rxq->polled[i];
		uint64_t left_at =
			atomic_load_explicit(&source->rail.left_at, memory_order_relaxed);

		if (unlikely(left_at != 0) && left_at < earliest &&
		    source->ops->rxq_waiting(source->rail.queue) > 0) {
			earliest = left_at;
			oldest = source;
		}
	}
	return oldest;
}

static uint16_t
poll_all(struct tack_rxq *rxq, struct rte_mbuf **pkts, uint16_t room)
{
	/* The inbox takes its turn as one more source, the last. */
	unsigned int inputs = rxq->polled_count + (rxq->inbox != NULL);
	struct tack_source *oldest;
	unsigned int at = 0;
	uint16_t count = 0;

	/* A flow that used to come through the inbox must not overtake itself. */
	if (unlikely(rxq->inbox_first > 0))
		return poll_inbox(rxq, pkts, room);
	/* Nor may a sender, or the next one, overtake what it left on another rail. */
	if (rxq->polled_count > 1 && (oldest = oldest_source(rxq)) != NULL) {
		count = poll_source(rxq, oldest, pkts, room);
		return rxq->inbox != NULL ? count + poll_inbox(rxq, pkts + count, room - count)
					  : count;
	}

	if (inputs > 1 && ++rxq->turn % BURSTS_PER_TURN == 0)
		at = 1 + rxq->turn / BURSTS_PER_TURN % (inputs - 1);
	for (unsigned int left = inputs; left > 0 && count < room; left--) {
		if (at < rxq->polled_count)
			count += poll_source(rxq, rxq->polled[at], pkts + count, room - count);
		else
			count += poll_inbox(rxq, pkts + count, room - count);
		at = at + 1 < inputs ? at + 1 : 0;
	}
	return count;
}

void
tack_rx_place_sources(struct tack_rxq *rxq)
{
	const uint8_t *distances = tack_view_from(rxq->port, tack_node_of(&rxq->node))->distances;
	struct tack_source **polled = rxq->polled;

	for (unsigned int i = 1; i < rxq->polled_count; i++) {
		struct tack_source *source = polled[i];
		unsigned int at = i;

		for (; at > 0 &&
		       distances[polled[at - 1]->rail_index] > distances[source->rail_index];
		     at--)
			polled[at] = polled[at - 1];
		polled[at] = source;
	}
	for (unsigned int i = 0; i < rxq->polled_count; i++)
		polled[i]->crossings = tack_rx_crossings(rxq, polled[i]);
	if (rxq->plain != NULL)
		rxq->crossings = rxq->plain->crossings;
}

static void
look_around(struct tack_rxq *rxq)
{
	if (rxq->inbox != NULL)
		tack_handoff_watch(rxq);
	if (!tack_learned_observe(&rxq->node.learned, tack_thread_node()))
		return;
	tack_rx_place_sources(rxq);
	/* Otherwise a queue's node changes nothing in who polls what. */
	if (rxq->inbox != NULL || tack_pairs_queues(rxq->port))
		tack_port_notify(rxq->port, TACK_EVENT_REPLAN);
	if (rxq->port->args.local)
		tack_port_notify(rxq->port, TACK_EVENT_STATE);
}

static uint16_t
receive_from_sources(struct tack_rxq *rxq, struct rte_mbuf **pkts, uint16_t count)
{
	uint64_t bytes = 0;

	count = poll_all(rxq, pkts, count);
	for (uint16_t i = 0; i < count; i++)
		bytes += pkts[i]->pkt_len;
	rxq->bytes += bytes;
	if (rxq->port->args.local)
		tack_order_note_holder(rxq, count);
	return count;
}

static __rte_noinline uint16_t
receive_in_order(struct tack_rxq *rxq, struct rte_mbuf **pkts, uint16_t count)
{
	if (!tack_order_admits(rxq) || count == 0)
		return 0;
	count = rxq->plain != NULL ? receive_plain(rxq, pkts, count)
				   : receive_from_sources(rxq, pkts, count);
	tack_order_received(rxq, count);
	return count;
}

static __rte_always_inline uint16_t
receive_running(struct tack_rxq *rxq, struct rte_mbuf **pkts, uint16_t count, uint32_t stages,
		uint32_t sequence)
{
	if (tack_gate_take_look(&rxq->gate, stages, sequence))
		look_around(rxq);
	if ((stages & (TACK_STAGE_SOURCES | TACK_STAGE_ORDER)) == 0)
		return receive_plain(rxq, pkts, count);
	if (unlikely((stages & TACK_STAGE_ORDER) != 0))
		return receive_in_order(rxq, pkts, count);
	return receive_from_sources(rxq, pkts, count);
}

/* What was received for a secondary process comes first. */
static uint16_t
take_back(struct tack_rxq *rxq, struct rte_mbuf **pkts, uint16_t count)
{
	if (!tack_passage_close(&rxq->passage))
		return 0;
	tack_passage_give_all(&rxq->passage);
	count = tack_passage_take(&rxq->passage, pkts, count);
	if (tack_passage_count(&rxq->passage) == 0)
		tack_gate_clear(&rxq->gate, TACK_STAGE_RELAYED);
	return count;
}

static __rte_noinline uint16_t
receive_staged(struct tack_rxq *rxq, struct rte_mbuf **pkts, uint16_t count, uint32_t sequence)
{
	const uint32_t stages = tack_gate_stages(&rxq->gate);

	if (likely((stages & (TACK_STAGE_HALTED | TACK_STAGE_RELAYED)) == 0))
		return receive_running(rxq, pkts, count, stages, sequence);
	return (stages & TACK_STAGE_HALTED) != 0 ? 0 : take_back(rxq, pkts, count);
}

uint16_t
tack_rx_relayed(struct tack_rxq *rxq, struct rte_mbuf **pkts, uint16_t count, uint32_t round)
{
	return receive_running(rxq, pkts, count, tack_gate_stages(&rxq->gate), 2 * round);
}

uint16_t
tack_rx_burst(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	struct tack_rxq *rxq = queue;
	uint32_t sequence = tack_gate_enter(&rxq->gate);

	if (likely(tack_gate_is_plain(&rxq->gate, sequence)))
		count = receive_plain(rxq, pkts, count);
	else
		count = receive_staged(rxq, pkts, count, sequence);
	tack_gate_leave(&rxq->gate, sequence);
	return count;
}

int
tack_rx_waiting(void *queue)
{
	struct tack_rxq *rxq = queue;
	bool unknown = false;
	int waiting = 0;

	if (!tack_gate_visit(&rxq->gate))
		return 0;
	if (rxq->inbox != NULL)
		waiting = rte_ring_full(rxq->inbox) != 0 ? rxq->descriptors
							 : (int)rte_ring_count(rxq->inbox);
	waiting += (int)tack_passage_count(&rxq->passage);
	for (unsigned int i = 0; i < rxq->polled_count; i++) {
		const struct tack_source *source = rxq->polled[i];
		int on_rail = source->ops->rxq_waiting(source->rail.queue);

		waiting += tack_held_count(source) + tack_stray_count(source) + RTE_MAX(on_rail, 0);
		unknown |= on_rail == -ENOTSUP;
	}
	tack_gate_end_visit(&rxq->gate);
	/* A queue must not look empty for want of a count. */
	return unknown && waiting == 0 ? -ENOTSUP : RTE_MIN(waiting, rxq->descriptors);
}

int
tack_rx_descriptor_status(void *queue, uint16_t offset)
{
	const struct tack_rxq *rxq = queue;
	int waiting = offset < rxq->descriptors ? tack_rx_waiting(queue) : -EINVAL;

	if (waiting < 0)
		return waiting;
	return offset < waiting ? RTE_ETH_RX_DESC_DONE : RTE_ETH_RX_DESC_AVAIL;
}

int
tack_rx_monitor(void *queue, struct rte_power_monitor_cond *condition)
{
	struct tack_rxq *rxq = queue;
	const struct tack_source *source;
	int ret = -ENOTSUP;

	if (rxq == NULL)
		return -EINVAL;
	if (rxq->port->rail_count != 1 || rxq->port->rails[0].rail.ops->rxq_monitor == NULL)
		return -ENOTSUP;
	/* The power library asks a stopped queue whether it can. */
	if (!tack_gate_visit(&rxq->gate)) {
		*condition = tack_monitor(&rxq->gate.stages, sizeof(uint32_t), TACK_STAGE_STOPPED,
					  TACK_STAGE_STOPPED);
		return 0;
	}
	source = rxq->polled[0];
	if (rxq->polled_count == 1 && rxq->inbox == NULL && tack_passage_count(&rxq->passage) == 0)
		ret = source->ops->rxq_monitor(source->rail.queue, condition);
	tack_gate_end_visit(&rxq->gate);
	return ret;
}
