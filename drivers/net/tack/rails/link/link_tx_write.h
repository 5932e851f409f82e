/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Writes one group of simple packets that all go the same way. Every check is made once for the
 * burst, so the loops only move bytes. Compiled once for each instruction set; burst side.
 */

#ifndef TACK_LINK_TX_WRITE_H
#define TACK_LINK_TX_WRITE_H

#include "link_copy.h"
#include "link_tx.h"

/* How far ahead of its plain stores the sender claims the ring's lines. */
#define LINK_CLAIM_AHEAD 2048u

/* A group's reports. Streaming needs whole lines, so then they are built aside. */
union link_reports {
	struct {
		struct link_report full;
		uint32_t words[LINK_MAX_GROUP * LINK_MINI_MAX_WORDS];
	};
	alignas(LINK_LINE) uint8_t bytes[LINK_MAX_GROUP * LINK_MINI_MAX_WORDS * sizeof(uint32_t)];
};

/* An mbuf's first line, from data_off on, as 16-bit lanes. */
#define LINK_LANES_FROM offsetof(struct rte_mbuf, data_off)
#define LINK_LANES ((LINK_LINE - LINK_LANES_FROM) / sizeof(uint16_t))
#define LINK_LANE(field) ((offsetof(struct rte_mbuf, field) - LINK_LANES_FROM) / sizeof(uint16_t))
static_assert(LINK_LANES == 24 && LINK_LANE(pool) == 20, "the pool ends the first line");

/* The least and the greatest value of each lane. */
static inline void
link_bound_lanes(struct rte_mbuf *const *pkts, uint32_t count, uint16_t least[LINK_LANES],
		uint16_t most[LINK_LANES])
{
#ifdef LINK_AVX2
	__m128i least_a = _mm_set1_epi8(-1), most_a = _mm_setzero_si128();
	__m256i least_b = _mm256_set1_epi8(-1), most_b = _mm256_setzero_si256();

#pragma GCC unroll 4
	for (uint32_t i = 0; i < count; i++) {
		const __m128i *lanes = RTE_PTR_ADD(pkts[i], LINK_LANES_FROM);
		const __m128i a = _mm_loadu_si128(lanes);
		const __m256i b = _mm256_loadu_si256((const void *)(lanes + 1));

		least_a = _mm_min_epu16(least_a, a);
		most_a = _mm_max_epu16(most_a, a);
		least_b = _mm256_min_epu16(least_b, b);
		most_b = _mm256_max_epu16(most_b, b);
	}
	_mm_storeu_si128((void *)least, least_a);
	_mm_storeu_si128((void *)most, most_a);
	_mm256_storeu_si256((void *)(least + 8), least_b);
	_mm256_storeu_si256((void *)(most + 8), most_b);
#else
	memset(least, UINT8_MAX, LINK_LANES * sizeof(least[0]));
	memset(most, 0, LINK_LANES * sizeof(most[0]));
	for (uint32_t i = 0; i < count; i++) {
		uint16_t lanes[LINK_LANES];

		memcpy(lanes, RTE_PTR_ADD(pkts[i], LINK_LANES_FROM), sizeof(lanes));
		for (size_t lane = 0; lane < LINK_LANES; lane++) {
			least[lane] = RTE_MIN(least[lane], lanes[lane]);
			most[lane] = RTE_MAX(most[lane], lanes[lane]);
		}
	}
#endif
}

/* Finds what holds for all of a burst's packets. */
static inline void
link_summarize(struct link_burst *burst, uint32_t count)
{
	/* These are the highest flags, so the greatest top lane tells whether any has one. */
	const uint16_t attached = RTE_MIN(RTE_MBUF_F_INDIRECT, RTE_MBUF_F_EXTERNAL) >> 48;
	uint16_t least[LINK_LANES], most[LINK_LANES];

	link_bound_lanes(burst->pkts, count, least, most);
	burst->shortest = least[LINK_LANE(data_len)];
	burst->longest = most[LINK_LANE(data_len)];
	burst->simple =
		most[LINK_LANE(nb_segs)] == 1 && burst->shortest != 0 &&
		burst->longest <= TACK_MAX_FRAME &&
		most[LINK_LANE(data_off)] + LINK_LINES(burst->longest) <= least[LINK_LANE(buf_len)];
	burst->pool = memcmp(&least[LINK_LANE(pool)], &most[LINK_LANE(pool)], sizeof(void *)) == 0
			      ? burst->pkts[0]->pool
			      : NULL;
	burst->direct = most[LINK_LANE(ol_flags) + 3] < attached;
	burst->plain = burst->pool != NULL && most[LINK_LANE(nb_segs)] == 1 &&
		       most[LINK_LANE(refcnt)] == 1 && burst->direct;
}

/* The ring has room for the group. `length` is that of every packet, or 0 if they differ. */
static __rte_always_inline void
link_write_inline(struct link_burst *burst, struct link_tx_ring *ring, uint64_t chosen,
		 const uint32_t length, const uint32_t traits)
{
	const bool hashed = (traits & LINK_KIND_HASHED) != 0,
		   uniform = (traits & LINK_KIND_UNIFORM) != 0;
	const bool stream = (traits & LINK_KIND_STREAMED) != 0;
	const uint32_t count = link_count(chosen);
	const uint32_t report_bytes =
		link_report_bytes((uniform ? 1 : count) + (hashed ? count : 0));
	const uint32_t end = report_bytes + count * LINK_LINES(burst->longest);
	const size_t ahead = end + LINK_CLAIM_AHEAD <= link_tx_group_room(ring) ? LINK_CLAIM_AHEAD : 0;
	struct tack_tx_counters *counters = burst->sender->counters;
	struct rte_mbuf *const *pkts = burst->pkts;
	const uint32_t *hash = hashed ? burst->placement->hash : NULL;
	uint8_t *const group = ring->groups + ring->head, *to = group + report_bytes;
	union link_reports aside, *reports = stream ? &aside : (union link_reports *)group;
	uint32_t *word = reports->words, bytes = uniform ? count * length : 0;

	/* The peer must not see what the stack held. */
	if (stream)
		memset(aside.bytes + report_bytes - LINK_LINE, 0, LINK_LINE);
	for (uint32_t at = 0; !stream && at < report_bytes; at += LINK_LINE)
		rte_prefetch0_write(group + ahead + at);
	if (uniform)
		*word++ = length;
	burst->copied |= chosen;
	/* Without steering the set is a prefix. */
	for (size_t turn = 0; turn < count; turn++, chosen &= chosen - 1) {
		const size_t i = hashed ? rte_bsf64(chosen) : turn;
		const struct rte_mbuf *mbuf = pkts[i];
		const uint32_t own = uniform ? length : mbuf->data_len;

		to += link_copy_padded(to, rte_pktmbuf_mtod(mbuf, const uint8_t *), own, ahead,
				      stream);
		if (!uniform) {
			*word++ = own;
			bytes += own;
		}
		if (hashed)
			*word++ = hash[i];
	}
	reports->full = (struct link_report){ count, traits, report_bytes / LINK_LINE,
					     (to - group) / LINK_LINE };
	if (stream)
		link_copy_lines(group, aside.bytes, report_bytes, 0, true);
	link_tx_advance(ring, count, to - group);
	counters->inlined += count;
	counters->streamed += stream ? count : 0;
	counters->bytes += bytes;
}

/* A burst of the shortest frames is the dearest for each byte, so it has a loop of its own. */
static __rte_always_inline void
link_write_inline_by_length(struct link_burst *burst, struct link_tx_ring *ring, uint64_t chosen,
			   const uint32_t traits)
{
	const uint32_t length = burst->longest;

	if (burst->shortest != length)
		link_write_inline(burst, ring, chosen, 0, traits);
	else if (length <= LINK_LINE)
		link_write_inline(burst, ring, chosen, ((length - 1) & (LINK_LINE - 1)) + 1,
				 traits | LINK_KIND_UNIFORM);
	else
		link_write_inline(burst, ring, chosen, length, traits | LINK_KIND_UNIFORM);
}

/* Writes pointers as long as the packets lie in one span, and returns the set that is left. */
static __rte_always_inline uint64_t
link_write_pointers(struct link_burst *burst, struct link_tx_ring *ring, uint64_t chosen,
		   const bool hashed, const bool lend)
{
	struct tack_tx_counters *counters = burst->sender->counters;
	/* Copies that the loop's stores cannot alias. */
	struct rte_mbuf **const pkts = burst->pkts, **const held = ring->held;
	uint32_t *const held_number = ring->held_number;
	const struct link_ring *const shared = ring->shared;
	struct link_loan *const loans = ring->loans;
	const bool all_lendable = burst->plain && burst->shortest >= LINK_MIN_LENT;
	const uint32_t mask = ring->held_mask, number = (uint32_t)ring->sent,
		       held_in = ring->held_in;
	const struct link_span span = *link_spans_find(
		burst->spans, rte_pktmbuf_mtod(burst->pkts[rte_bsf64(chosen)], uintptr_t));
	const uint32_t flags = span.region << LINK_MINI_REGION_SHIFT | LINK_MINI_POINTER;
	union link_reports *reports = (union link_reports *)(ring->groups + ring->head);
	uint32_t *word = reports->words, count = 0, bytes = 0, report_bytes;

	for (; chosen != 0; chosen &= chosen - 1, count++) {
		const uint32_t i = rte_bsf64(chosen), slot = (held_in + count) & mask;
		struct rte_mbuf *mbuf = pkts[i];
		const uintptr_t address = rte_pktmbuf_mtod(mbuf, uintptr_t);
		const uint32_t length = mbuf->data_len;
		bool lent;

		if (unlikely(!link_span_holds(&span, address, length)))
			break;
		lent = lend && (all_lendable || link_may_lend(mbuf)) &&
		       link_tx_lend(shared, loans, slot, mbuf, &word[2 + hashed]);
		word[0] = flags | (lent ? LINK_MINI_LENT : 0) | length;
		if (hashed)
			word[1] = burst->placement->hash[i];
		word[1 + hashed] = (uint32_t)(address - span.base);
		word += 2 + hashed + lent;
		held[slot] = mbuf;
		held_number[slot] = number + count;
		bytes += length;
	}
	if (unlikely(count == 0))
		return chosen;
	report_bytes = link_report_bytes((uint32_t)(word - reports->words));
	reports->full =
		(struct link_report){ count, LINK_KIND_POINTERS | (hashed ? LINK_KIND_HASHED : 0),
				     report_bytes / LINK_LINE, report_bytes / LINK_LINE };
	link_tx_advance(ring, count, report_bytes);
	for (uint32_t at = 0; at < report_bytes && link_tx_group_room(ring) > LINK_SLACK;
	     at += LINK_LINE)
		rte_prefetch0_write(ring->groups + ring->head + at);
	ring->held_in += count;
	counters->pointers += count;
	counters->bytes += bytes;
	return chosen;
}

/* Room that is enough for one group of so many of the burst's packets, however they go. */
static inline uint32_t
link_room_for(const struct link_burst *burst, uint32_t count)
{
	return link_report_bytes(count * LINK_MINI_MAX_WORDS) + count * LINK_LINES(burst->longest);
}

/* Writes a set of packets, for which the ring has slots, and returns those that did not fit. */
static __rte_always_inline uint64_t
link_write(struct link_burst *burst, struct link_tx_ring *ring, uint64_t chosen, const bool hashed)
{
	struct link_sender *sender = burst->sender;
	const struct link_setting *setting = &sender->setting;
	const uint32_t count = link_count(chosen), traits = hashed ? LINK_KIND_HASHED : 0;

	if (unlikely(!burst->simple || link_tx_requests(sender, ring) != 0 ||
		     (hashed && (chosen & ~burst->placement->hashed) != 0) ||
		     link_room_for(burst, count) > ring->size - ring->head ||
		     link_room_for(burst, count) + LINK_LAST_ROOM > link_tx_room(ring)))
		return link_tx_write_mixed(burst, ring, chosen);
	if (burst->spans != NULL && burst->longest > setting->inline_up_to) {
		if (burst->shortest <= setting->inline_up_to || burst->pool == NULL ||
		    !burst->direct)
			return link_tx_write_mixed(burst, ring, chosen);
		if (likely(link_tx_may_hold(sender, ring, count, count) &&
			   tack_pool_take(&sender->account, burst->pool, count))) {
			chosen = setting->lend
					 ? link_write_pointers(burst, ring, chosen, hashed, true)
					 : link_write_pointers(burst, ring, chosen, hashed, false);
			if (likely(chosen == 0))
				return 0;
			tack_pool_give(&sender->account, burst->pool, link_count(chosen));
			return link_tx_write_mixed(burst, ring, chosen);
		}
		sender->starved = true;
	}
	if (setting->stream)
		link_write_inline_by_length(burst, ring, chosen, traits | LINK_KIND_STREAMED);
	else
		link_write_inline_by_length(burst, ring, chosen, traits);
	return 0;
}

#endif /* TACK_LINK_TX_WRITE_H */
