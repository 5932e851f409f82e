/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The Rx burst: which ring, when to look, and timing. Compiled once for each instruction set. */

#ifndef TACK_SHM_RX_BURST_H
#define TACK_SHM_RX_BURST_H

#include <rte_cycles.h>

#include "shm_rx_take.h"

/* Bytes of the ring fetched together at a burst's start. */
#define SHM_FETCH_FIRST 1024u
/* One burst in so many is timed, for the sender's controller. */
#define SHM_TIMED_EVERY 13u
/* Empty polls in a row, after which a ring counts as idle. */
#define SHM_IDLE_POLLS 8u

static inline void
shm_fetch(const uint8_t *from, uint32_t bytes)
{
	for (uint32_t at = 0; at < bytes; at += SHM_LINE)
		rte_prefetch0(from + at);
}

/* Receives up to `count` of the packets that are ready. */
static __rte_always_inline uint32_t
shm_receive_ready(struct shm_rxq *rxq, struct shm_receiver *receiver, struct shm_rx_ring *ring,
		  struct rte_mbuf **pkts, uint32_t count)
{
	const uint32_t from = ring->left == 0 ? ring->tail : (uint32_t)(ring->bytes - ring->groups);
	const uint32_t ahead = shm_min(shm_rx_bytes_after(ring, from), SHM_FETCH_FIRST);
	struct shm_haul haul = { .pkts = pkts };

	/* Reports and first bytes are fetched together, not one after the other. */
	shm_fetch(ring->groups + from, ahead);
	if (unlikely(ring->frugal)) {
		ring->frugal = false;
		count = 1;
	}
	if (unlikely(rte_mempool_get_bulk(rxq->pool, (void **)pkts, count) != 0))
		count = shm_rx_allocate_fewer(rxq, receiver, pkts, count);
	for (uint32_t left = count, taken; left != 0; left -= taken) {
		if (ring->left == 0 && unlikely(!shm_rx_open_group(receiver, ring)))
			break;
		taken = shm_take_some(rxq, receiver, ring, &haul, left);
		if (unlikely(taken == 0))
			break;
	}
	shm_rx_publish(ring);
	if (unlikely(haul.count != count))
		rte_mempool_put_bulk(rxq->pool, (void **)pkts + haul.count, count - haul.count);
	receiver->counters->full_cqes += haul.full_reports;
	receiver->counters->mini_cqes += haul.count - haul.full_reports;
	return haul.count;
}

static __rte_noinline uint32_t
shm_receive(struct shm_rxq *rxq, struct shm_receiver *receiver, struct shm_rx_ring *ring,
	    struct rte_mbuf **pkts, uint32_t count)
{
	uint64_t begin = 0;

	ring->idle_polls = 0;
	if (unlikely(ring->until_timed-- == 0))
		begin = rte_rdtsc();
	count = shm_receive_ready(rxq, receiver, ring, pkts, count);
	if (unlikely(begin != 0)) {
		const uint32_t cycles = (uint32_t)((ring->effort >> 32) + rte_rdtsc() - begin);

		ring->until_timed = SHM_TIMED_EVERY - 1;
		ring->effort = (uint64_t)cycles << 32 | (uint32_t)(ring->effort + count);
		atomic_store_explicit(&ring->shared->effort, ring->effort, memory_order_relaxed);
	}
	return count;
}

/* Fetches an idle ring's next lines beside its head, which saves a lone packet one miss. */
static inline void
shm_await(struct shm_rx_ring *ring)
{
	/* In a flood this would take lines that the sender is still writing. */
	if (ring->idle_polls < SHM_IDLE_POLLS) {
		ring->idle_polls++;
		return;
	}
	rte_prefetch0(ring->groups + ring->tail);
	rte_prefetch0(ring->groups + ring->tail + SHM_LINE);
}

/* Receives from the rings in turn; without `look`, only as far as earlier looks saw. */
static __rte_always_inline uint32_t
shm_receive_in_turn(struct shm_rxq *rxq, struct shm_receiver *receiver, uint32_t polled,
		    struct rte_mbuf **pkts, uint32_t count, const bool look)
{
	uint32_t got = 0, next = receiver->next;

	for (uint32_t turn = 0; turn < polled && got < count; turn++) {
		struct shm_rx_ring *ring = &receiver->rings[next];

		next = next + 1 == polled ? 0 : next + 1;
		/* The sender's line is read only when the last view of it runs short. */
		if (look && shm_rx_ready(ring) < count - got)
			shm_rx_look(receiver, ring);
		if (shm_rx_ready(ring) != 0)
			got += shm_receive(rxq, receiver, ring, pkts + got,
					   shm_min(shm_rx_ready(ring), count - got));
		else if (unlikely(ring->tail != ring->head))
			shm_rx_discard(receiver, ring); /* only empty groups */
		else if (look)
			shm_await(ring);
	}
	receiver->next = next;
	return got;
}

/* Looks, and starts to fetch what is new. */
static inline void
shm_look_ahead(struct shm_receiver *receiver, struct shm_rx_ring *ring)
{
	const uint32_t from = ring->head, most = shm_min(ring->size - from, SHM_FETCH_STREAMED);

	shm_rx_look(receiver, ring);
	shm_fetch(ring->groups + from, shm_min(shm_rx_bytes_after(ring, from), most));
}

/*
 * RSS leaves most queues with little backlog, so they would wait for each ring's head and then for
 * its streamed bytes. Instead a burst takes what the last one saw, while those of the next arrive.
 */
static __rte_noinline uint32_t
shm_receive_one_behind(struct shm_rxq *rxq, struct shm_receiver *receiver, uint32_t polled,
		       struct rte_mbuf **pkts, uint32_t count)
{
	uint32_t got;

	for (uint32_t i = 0; i < polled; i++)
		if (shm_rx_ready(&receiver->rings[i]) < 2 * count)
			rte_prefetch0((const void *)receiver->rings[i].shared_head);
	got = shm_receive_in_turn(rxq, receiver, polled, pkts, count, false);
	for (uint32_t i = 0; i < polled; i++)
		if (shm_rx_ready(&receiver->rings[i]) < count)
			shm_look_ahead(receiver, &receiver->rings[i]);
	return got != 0 ? got : shm_receive_in_turn(rxq, receiver, polled, pkts, count, false);
}

static __rte_always_inline uint16_t
shm_rx_burst(struct shm_rxq *rxq, struct rte_mbuf **pkts, uint16_t count)
{
	const uint16_t scattered = SHM_KIND_HASHED | SHM_KIND_STREAMED;
	/* Pairs with the store in shm_session.c. */
	struct shm_receiver *receiver = atomic_load_explicit(&rxq->receiver, memory_order_acquire);
	uint32_t polled;

	if (unlikely(receiver == NULL))
		return 0;
	if (unlikely(atomic_load_explicit(&receiver->successor, memory_order_relaxed) != NULL))
		receiver = shm_rx_oldest(receiver);
	polled = atomic_load_explicit(&receiver->polled, memory_order_relaxed);
	if (polled != 0 && (receiver->rings[receiver->next].kinds & scattered) == scattered)
		return shm_receive_one_behind(rxq, receiver, polled, pkts, count);
	return shm_receive_in_turn(rxq, receiver, polled, pkts, count, true);
}

#endif /* TACK_SHM_RX_BURST_H */
