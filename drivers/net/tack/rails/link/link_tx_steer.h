/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The Tx burst for a peer with RSS or flow rules. Compiled once for each instruction set. */

#ifndef TACK_LINK_TX_STEER_H
#define TACK_LINK_TX_STEER_H

#include "link_tx_room.h"

/* A bit for each of the first `count` entries that equals `queue`; there may be more beyond. */
static inline uint64_t
link_select(const uint8_t queues[LINK_MAX_GROUP], uint32_t count, uint8_t queue)
{
	uint64_t chosen = 0;

#ifdef LINK_AVX2
	for (uint32_t at = 0; at < count; at += sizeof(__m256i)) {
		const __m256i same =
			_mm256_cmpeq_epi8(_mm256_loadu_si256((const void *)&queues[at]),
					  _mm256_set1_epi8((char)queue));

		chosen |= (uint64_t)(uint32_t)_mm256_movemask_epi8(same) << at;
	}
#else
	for (uint32_t at = 0; at < count; at++)
		chosen |= (uint64_t)(queues[at] == queue) << at;
#endif
	return chosen;
}

/* A burst's packets, by ring. */
struct link_shares {
	uint32_t count;
	struct {
		struct link_tx_ring *ring;
		uint64_t chosen;
	} of[LINK_MAX_GROUP];
};

static inline void
link_share_out(const struct link_burst *burst, uint32_t count, struct link_shares *shares)
{
	const uint8_t *queues = burst->placement->queue;

	shares->count = 0;
	for (uint64_t left = link_first(count), chosen; left != 0; left &= ~chosen) {
		const uint8_t queue = queues[rte_bsf64(left)];

		chosen = link_select(queues, count, queue) & left;
		if (likely(queue != LINK_DROPPED)) {
			shares->of[shares->count].ring = &burst->sender->rings[queue];
			shares->of[shares->count++].chosen = chosen;
		}
	}
}

static inline bool
link_all_fit(const struct link_burst *burst, const struct link_shares *shares, uint32_t total)
{
	for (uint32_t i = 0; i < shares->count; i++) {
		struct link_tx_ring *ring = shares->of[i].ring;
		const uint32_t count = link_count(shares->of[i].chosen);

		if (link_make_room(burst, ring, count) != count ||
		    link_tx_room(ring) <
			    count * LINK_TX_ROOM_FOR(burst->longest, 1) + LINK_TX_SPARE_ROOM ||
		    (link_tx_requests(burst->sender, ring) & LINK_REQUEST_STOPPED) != 0)
			return false;
	}
	return burst->spans == NULL || total <= link_tx_free_descriptors(burst->sender);
}

/*
 * Many rings in use at once would outgrow the caches and the TLB. So each returns to its start
 * early, once a lap is long enough for as many such packets as it may hold.
 */
static inline void
link_turn_early(const struct link_burst *burst, struct link_tx_ring *ring)
{
	const uint32_t lap = RTE_MAX(burst->sender->outbound->steered_lap,
				     ring->depth * (LINK_LINES(burst->longest) + LINK_LINE / 4));

	if (unlikely(ring->head >= lap) && ring->tail <= ring->head && ring->tail >= lap / 2)
		link_tx_write_empty_group(ring, ring->size - ring->head);
}

/* Sends up to LINK_MAX_GROUP packets, each to the Rx queue that the peer's steering names. */
static __rte_noinline uint32_t
link_send_steered(struct link_sender *sender, const struct tack_classifier *classifier,
		 struct rte_mbuf **pkts, uint32_t count)
{
	struct tack_placement placement;
	struct link_burst burst = { .sender = sender, .pkts = pkts, .placement = &placement };
	struct link_shares shares;

	tack_classify_tx(classifier, pkts, count, sender->home - sender->rings, &placement);
	link_summarize(&burst, count);
	link_allow_pointers(&burst);
	link_share_out(&burst, count, &shares);
	if (unlikely(!burst.simple || !link_all_fit(&burst, &shares, count))) {
		count = link_tx_fit(&burst, count, placement.queue);
		if (count == 0)
			return 0;
		link_share_out(&burst, count, &shares);
	}
	for (uint32_t i = 0; i < shares.count; i++) {
		uint64_t left = link_write(&burst, shares.of[i].ring, shares.of[i].chosen, true);

		/* Only a pkt_len that understates its packet can leave one. */
		for (; unlikely(left != 0); left &= left - 1)
			link_tx_drop(sender, &pkts[rte_bsf64(left)], 1, TACK_TX_DROP_BAD_PACKET);
		link_turn_early(&burst, shares.of[i].ring);
	}
	if (sender->setting.stream)
		link_stream_fence();
	for (uint32_t i = 0; i < shares.count; i++)
		link_announce(sender, shares.of[i].ring);
	link_free_copied(&burst);
	return count;
}

#endif /* TACK_LINK_TX_STEER_H */
