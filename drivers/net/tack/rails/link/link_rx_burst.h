/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The Rx burst: which ring, when to look, and timing. Compiled once for each instruction set. */

#ifndef TACK_LINK_RX_BURST_H
#define TACK_LINK_RX_BURST_H

#include <rte_cycles.h>

#include "link_rx_take.h"

/* Bytes of the ring fetched together at a burst's start. */
#define LINK_FETCH_FIRST 1024u
/* One burst in so many is timed, for the sender's controller. */
#define LINK_TIMED_EVERY 13u
/* Empty polls in a row, after which a ring counts as idle. */
#define LINK_IDLE_POLLS 8u

static inline void
link_fetch(const uint8_t *from, uint32_t bytes)
{
	for (uint32_t at = 0; at < bytes; at += LINK_LINE)
		rte_prefetch0(from + at);
}

/* Receives up to `count` of the packets that are ready. */
static __rte_always_inline uint32_t
link_receive_ready(struct link_rxq *rxq, struct link_receiver *receiver, struct link_rx_ring *ring,
		  struct rte_mbuf **pkts, uint32_t count)
{
	const uint32_t from = ring->left == 0 ? ring->tail : (uint32_t)(ring->bytes - ring->groups);
	const uint32_t ahead = link_min(link_rx_bytes_after(ring, from), LINK_FETCH_FIRST);
	struct link_received received = { .pkts = pkts };

	/* Reports and first bytes are fetched together, not one after the other. */
	link_fetch(ring->groups + from, ahead);
	if (unlikely(ring->short_of_mbufs)) {
		ring->short_of_mbufs = false;
		count = 1;
	}
	if (unlikely(rte_mempool_get_bulk(rxq->pool, (void **)pkts, count) != 0))
		count = link_rx_allocate_fewer(rxq, receiver, pkts, count);
	for (uint32_t left = count, taken; left != 0; left -= taken) {
		if (ring->left == 0 && unlikely(!link_rx_open_group(receiver, ring)))
			break;
		taken = link_take_some(rxq, receiver, ring, &received, left);
		if (unlikely(taken == 0))
			break;
	}
	link_rx_publish(ring);
	if (unlikely(received.count != count))
		rte_mempool_put_bulk(rxq->pool, (void **)pkts + received.count, count - received.count);
	receiver->counters->full_cqes += received.full_reports;
	receiver->counters->mini_cqes += received.count - received.full_reports;
	return received.count;
}

static __rte_noinline uint32_t
link_receive(struct link_rxq *rxq, struct link_receiver *receiver, struct link_rx_ring *ring,
	    struct rte_mbuf **pkts, uint32_t count)
{
	uint64_t begin = 0;

	ring->idle_polls = 0;
	if (unlikely(ring->until_timed-- == 0))
		begin = rte_rdtsc();
	count = link_receive_ready(rxq, receiver, ring, pkts, count);
	if (unlikely(begin != 0)) {
		const uint32_t cycles = (uint32_t)((ring->effort >> 32) + rte_rdtsc() - begin);

		ring->until_timed = LINK_TIMED_EVERY - 1;
		ring->effort = (uint64_t)cycles << 32 | (uint32_t)(ring->effort + count);
		atomic_store_explicit(&ring->shared->effort, ring->effort, memory_order_relaxed);
	}
	return count;
}

/* Fetches an idle ring's next lines beside its head, which saves a lone packet one miss. */
static inline void
link_prefetch_idle(struct link_rx_ring *ring)
{
	/* In a flood this would take lines that the sender is still writing. */
	if (ring->idle_polls < LINK_IDLE_POLLS) {
		ring->idle_polls++;
		return;
	}
	rte_prefetch0(ring->groups + ring->tail);
	rte_prefetch0(ring->groups + ring->tail + LINK_LINE);
}

/* Receives from the rings in turn; without `look`, only as far as earlier looks saw. */
static __rte_always_inline uint32_t
link_receive_in_turn(struct link_rxq *rxq, struct link_receiver *receiver, uint32_t polled,
		    struct rte_mbuf **pkts, uint32_t count, const bool look)
{
	uint32_t got = 0, next = receiver->next;

	for (uint32_t turn = 0; turn < polled && got < count; turn++) {
		struct link_rx_ring *ring = &receiver->rings[next];

		next = next + 1 == polled ? 0 : next + 1;
		/* The sender's line is read only when the last view of it runs short. */
		if (look && link_rx_ready(ring) < count - got)
			link_rx_look(receiver, ring);
		if (link_rx_ready(ring) != 0)
			got += link_receive(rxq, receiver, ring, pkts + got,
					   link_min(link_rx_ready(ring), count - got));
		else if (unlikely(ring->tail != ring->head))
			link_rx_discard(receiver, ring); /* only empty groups */
		else if (look)
			link_prefetch_idle(ring);
	}
	receiver->next = next;
	return got;
}

/* Looks, and starts to fetch what is new. */
static inline void
link_look_ahead(struct link_receiver *receiver, struct link_rx_ring *ring)
{
	const uint32_t from = ring->head, most = link_min(ring->size - from, LINK_FETCH_STREAMED);

	link_rx_look(receiver, ring);
	link_fetch(ring->groups + from, link_min(link_rx_bytes_after(ring, from), most));
}

/*
 * RSS leaves most queues with little backlog, so they would wait for each ring's head and then for
 * its streamed bytes. Instead a burst takes what the last one saw, while those of the next arrive.
 */
static __rte_noinline uint32_t
link_receive_one_behind(struct link_rxq *rxq, struct link_receiver *receiver, uint32_t polled,
		       struct rte_mbuf **pkts, uint32_t count)
{
	uint32_t got;

	for (uint32_t i = 0; i < polled; i++)
		if (link_rx_ready(&receiver->rings[i]) < 2 * count)
			rte_prefetch0((const void *)receiver->rings[i].shared_head);
	got = link_receive_in_turn(rxq, receiver, polled, pkts, count, false);
	for (uint32_t i = 0; i < polled; i++)
		if (link_rx_ready(&receiver->rings[i]) < count)
			link_look_ahead(receiver, &receiver->rings[i]);
	return got != 0 ? got : link_receive_in_turn(rxq, receiver, polled, pkts, count, false);
}

static __rte_always_inline uint16_t
link_rx_burst(struct link_rxq *rxq, struct rte_mbuf **pkts, uint16_t count)
{
	const uint16_t scattered = LINK_KIND_HASHED | LINK_KIND_STREAMED;
	/* Pairs with the store in link_session.c. */
	struct link_receiver *receiver = atomic_load_explicit(&rxq->receiver, memory_order_acquire);
	uint32_t polled;

	if (unlikely(receiver == NULL))
		return 0;
	if (unlikely(atomic_load_explicit(&receiver->successor, memory_order_relaxed) != NULL))
		receiver = link_rx_oldest(receiver);
	polled = atomic_load_explicit(&receiver->polled, memory_order_relaxed);
	if (polled != 0 && (receiver->rings[receiver->next].kinds & scattered) == scattered)
		return link_receive_one_behind(rxq, receiver, polled, pkts, count);
	return link_receive_in_turn(rxq, receiver, polled, pkts, count, true);
}

#endif /* TACK_LINK_RX_BURST_H */
