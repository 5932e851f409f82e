/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The Tx burst, in the order of its steps: what holds for the packets, writing a group, finding
 * room, steering, and last the burst itself. Only the queue's own thread runs it. It is compiled
 * once for each instruction set, and forced inline where constant arguments must fold away.
 *
 * The loops here write simple packets that all go the same way, and every check is made once for
 * the burst. Any others go to link_tx_mixed.c.
 */

#ifndef TACK_LINK_TX_BURST_H
#define TACK_LINK_TX_BURST_H

#include <rte_cycles.h>
#include <rte_prefetch.h>

#include <link_copy.h>

#include "link_tx.h"
#include "link_tx_matched.h"
#include "link_tx_trade.h"

/* A trait beside a group's kinds: its packets need not be the burst's first. */
#define LINK_STEERED (1u << 16)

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
		(burst->sender->marks & LINK_KIND_UNCUT) == 0 && most[LINK_LANE(nb_segs)] == 1 &&
		burst->shortest != 0 && burst->longest <= TACK_MAX_FRAME &&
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
	const size_t ahead = end + LINK_CLAIM_AHEAD <= link_writer_group_room(&ring->writer)
				     ? LINK_CLAIM_AHEAD
				     : 0;
	struct tack_tx_counters *counters = burst->sender->counters;
	struct rte_mbuf *const *pkts = burst->pkts;
	const uint32_t *hash = hashed ? burst->placement->hash : NULL;
	uint8_t *const group = ring->writer.groups + ring->writer.head, *to = group + report_bytes;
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
	for (size_t turn = 0; turn < count; turn++, chosen &= chosen - 1) {
		const size_t i = (traits & LINK_STEERED) != 0 ? rte_bsf64(chosen) : turn;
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
	reports->full = (struct link_report){ count, (uint16_t)traits | burst->sender->marks,
					      report_bytes / LINK_LINE, (to - group) / LINK_LINE };
	if (stream)
		link_copy_lines(group, aside.bytes, report_bytes, 0, true);
	link_writer_advance(&ring->writer, count, to - group);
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
	const struct link_ring *const shared = ring->writer.shared;
	struct link_loan *const loans = ring->loans;
	const bool all_lendable = burst->plain && burst->shortest >= LINK_MIN_LENT;
	const uint32_t mask = ring->held_mask, number = (uint32_t)ring->writer.sent,
		       held_in = ring->held_in;
	const struct link_span span = *link_spans_find(
		burst->spans, rte_pktmbuf_mtod(burst->pkts[rte_bsf64(chosen)], uintptr_t));
	const uint32_t flags = span.region << LINK_MINI_REGION_SHIFT | LINK_MINI_POINTER;
	union link_reports *reports =
		(union link_reports *)(ring->writer.groups + ring->writer.head);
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
	reports->full = (struct link_report){ count,
					      LINK_KIND_POINTERS | (hashed ? LINK_KIND_HASHED : 0) |
						      burst->sender->marks,
					      report_bytes / LINK_LINE, report_bytes / LINK_LINE };
	link_writer_advance(&ring->writer, count, report_bytes);
	for (uint32_t at = 0;
	     at < report_bytes && link_writer_group_room(&ring->writer) > LINK_SLACK;
	     at += LINK_LINE)
		rte_prefetch0_write(ring->writer.groups + ring->writer.head + at);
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
link_write(struct link_burst *burst, struct link_tx_ring *ring, uint64_t chosen,
	   const uint32_t traits)
{
	struct link_sender *sender = burst->sender;
	const struct link_setting *setting = &sender->setting;
	const uint32_t count = link_count(chosen);
	const bool hashed = (traits & LINK_KIND_HASHED) != 0;

	if (unlikely(sender->run != NULL))
		tack_run_sum(sender->run, burst->pkts, chosen,
			     (sender->marks & LINK_KIND_L4_UNDONE) != 0);
	if (unlikely(setting->trade)) {
		const uint64_t left = link_write_traded(burst, ring, chosen);

		if (left != chosen)
			return left == 0 ? 0 : link_tx_write_mixed(burst, ring, left);
	}
	if (unlikely(!burst->simple || link_tx_requests(sender, ring) != 0 ||
		     (hashed && (chosen & ~burst->placement->hashed) != 0) ||
		     link_room_for(burst, count) > ring->writer.size - ring->writer.head ||
		     link_room_for(burst, count) + ring->kept_room >
			     link_writer_room(&ring->writer)))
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

/* ---- How many packets fit, when to look, and what to do after writing ---- */

/* Held packets at which the sender looks whether some are done. */
#define LINK_REAP_AT 256u

/* Decides whether pointers are in use. */
static inline void
link_allow_pointers(struct link_burst *burst)
{
	struct link_sender *sender = burst->sender;

	if (sender->setting.inline_up_to >= TACK_MAX_FRAME ||
	    (unlikely(sender->spare_in_use) && !link_tx_release_spare(sender)))
		return;
	if (unlikely(sender->starved)) {
		sender->starved = false;
		if (link_sender_holds_any(sender))
			link_sender_reap(sender);
	}
	/* Pairs with the store in link_export.c. */
	burst->spans = atomic_load_explicit(&sender->outbound->spans, memory_order_acquire);
}

/* Held packets at which a ring looks, which is well before the queue's or the pool's limit. */
static inline uint32_t
link_reap_at(const struct link_burst *burst, const struct link_tx_ring *ring)
{
	if (burst->spans == NULL)
		return 0;
	return link_min(link_min(ring->held_mask + 1, LINK_REAP_AT),
			burst->pkts[0]->pool->size / (4u * burst->sender->ring_count));
}

static inline void
link_free_copied(const struct link_burst *burst)
{
	struct rte_mbuf *gathered[LINK_MAX_GROUP], **pkts = burst->pkts;
	const uint32_t count = link_count(burst->copied);

	if (count == 0)
		return;
	if (burst->copied != link_first(count)) {
		pkts = gathered;
		for (uint64_t left = burst->copied, i = 0; left != 0; left &= left - 1)
			gathered[i++] = burst->pkts[rte_bsf64(left)];
	}
	if (likely(burst->plain))
		tack_mbufs_free_plain(burst->pool, pkts, count);
	else
		rte_pktmbuf_free_bulk(pkts, count);
}

/*
 * Frees what is done, and returns how many of `count` packets the ring has slots for.
 * It reads the receiver's line only when the last view of it runs short.
 */
static inline uint32_t
link_make_room(const struct link_burst *burst, struct link_tx_ring *ring, uint32_t count)
{
	struct link_sender *sender = burst->sender;
	const bool holds = (link_tx_held(ring) | ring->overdue_count) != 0;
	const bool none_done = holds && link_tx_reap(sender, ring, LINK_MAX_GROUP) == 0;

	if (link_writer_in_flight(&ring->writer) + count > ring->window ||
	    (burst->spans != NULL && link_tx_free_slots(burst, ring) < count) ||
	    link_writer_room(&ring->writer) <
		    link_room_for(burst, count) + LINK_TX_SPARE_ROOM(TACK_MAX_FRAME))
		link_tx_look_for_room(sender, ring);
	else if (!burst->simple ||
		 (none_done && link_tx_held(ring) + count > link_reap_at(burst, ring)))
		link_tx_look(sender, ring);
	else
		return count;
	if (holds)
		link_tx_reap(sender, ring, LINK_MAX_GROUP);
	/* Rings that steering has left may have the descriptors. */
	if (unlikely(sender->ring_count > 1) && burst->spans != NULL &&
	    link_tx_free_descriptors(sender) < count)
		link_sender_reap(sender);
	return link_min(count, link_tx_free_slots(burst, ring));
}

/* ---- For a peer with RSS or flow rules ---- */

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
link_share_out(const struct link_burst *burst, const uint8_t *queues, uint32_t count,
	       struct link_shares *shares)
{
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
		    link_writer_room(&ring->writer) < count * LINK_TX_ROOM_FOR(burst->longest, 1) +
							      LINK_TX_SPARE_ROOM(TACK_MAX_FRAME) ||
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
	const uint32_t lap =
		RTE_MAX(burst->sender->outbound->steered_lap,
			ring->writer.depth * (LINK_LINES(burst->longest) + LINK_LINE / 4));

	if (unlikely(ring->writer.head >= lap) && ring->writer.tail <= ring->writer.head &&
	    ring->writer.tail >= lap / 2 + ring->kept_room)
		link_writer_write_empty_group(&ring->writer, ring->writer.size - ring->writer.head);
}

/* Sends up to LINK_MAX_GROUP packets, each to the Rx queue that the peer's steering names. */
static __rte_noinline uint32_t
link_send_steered(struct link_sender *sender, const struct tack_classifier *classifier,
		  struct rte_mbuf **pkts, uint32_t count)
{
	struct tack_placement placement;
	struct link_burst burst = { .sender = sender, .pkts = pkts };
	struct link_shares shares;

	tack_classify_tx(classifier, sender->index, pkts, count, sender->home - sender->rings,
			 &placement);
	burst.placement = placement.hashed != 0 ? &placement : NULL;
	link_summarize(&burst, count);
	link_allow_pointers(&burst);
	link_share_out(&burst, placement.queue, count, &shares);
	if (unlikely(!burst.simple || !link_all_fit(&burst, &shares, count))) {
		count = link_tx_fit(&burst, count, placement.queue);
		if (count == 0)
			return 0;
		link_share_out(&burst, placement.queue, count, &shares);
	}
	for (uint32_t i = 0; i < shares.count; i++) {
		struct link_tx_ring *ring = shares.of[i].ring;
		const uint64_t chosen = shares.of[i].chosen, before = ring->writer.sent;
		uint64_t left =
			burst.placement != NULL
				? link_write(&burst, ring, chosen, LINK_STEERED | LINK_KIND_HASHED)
				: link_write(&burst, ring, chosen, LINK_STEERED);

		/* Only a pkt_len that understates its packet can leave one. */
		for (; unlikely(left != 0); left &= left - 1)
			link_tx_drop(sender, &pkts[rte_bsf64(left)], 1, TACK_TX_DROP_BAD_PACKET);
		if (placement.rules_version != 0 && sender->outbound->share)
			link_write_matched(ring, &placement, chosen, before);
		link_turn_early(&burst, ring);
	}
	if (sender->setting.stream)
		link_stream_fence();
	for (uint32_t i = 0; i < shares.count; i++)
		link_announce(sender, shares.of[i].ring);
	link_free_copied(&burst);
	return count;
}

/* ---- The burst ---- */

/* Sends up to LINK_MAX_GROUP packets on the queue's own ring. */
static __rte_noinline uint32_t
link_send_home(struct link_sender *sender, struct rte_mbuf **pkts, uint32_t count)
{
	struct link_burst burst = { .sender = sender, .pkts = pkts };
	struct link_tx_ring *ring = sender->home;
	const uint32_t head = ring->writer.head;
	uint32_t taken;

	if (unlikely((link_tx_requests(sender, ring) & LINK_REQUEST_STOPPED) != 0)) {
		link_tx_drop(sender, pkts, count, TACK_TX_DROP_QUEUE_STOPPED);
		return count;
	}
	link_summarize(&burst, count);
	link_allow_pointers(&burst);
	taken = link_make_room(&burst, ring, count);
	if (unlikely(!burst.simple))
		taken = link_tx_fit_chains(&burst, ring, taken);
	if (likely(taken != 0))
		taken -= link_count(link_write(&burst, ring, link_first(taken), 0));
	if (likely(ring->writer.head != head)) {
		if (sender->setting.stream)
			link_stream_fence();
		link_announce(sender, ring);
		link_free_copied(&burst);
	}
	return likely(taken != 0) ? taken : link_tx_meet_full_ring(sender, ring, pkts, count);
}

static inline uint16_t
link_send(struct link_sender *sender, struct rte_mbuf **pkts, uint16_t count)
{
	/* Pairs with the store in link_session.c. */
	const struct tack_classifier *classifier =
		atomic_load_explicit(&sender->outbound->classifier, memory_order_acquire);
	uint32_t sent = 0, taken;

	/* After a short count, the next step takes a fresh look before it gives up. */
	do {
		const uint32_t step = link_min(count - sent, LINK_MAX_GROUP);

		taken = classifier == NULL
				? link_send_home(sender, pkts + sent, step)
				: link_send_steered(sender, classifier, pkts + sent, step);
		sent += taken;
	} while (sent < count && taken != 0);
	return sent;
}

static inline uint16_t
link_tx_burst(struct link_txq *txq, struct rte_mbuf **pkts, uint16_t count)
{
	/* Pairs with the store in link_session.c. */
	struct link_sender *sender = atomic_load_explicit(&txq->sender, memory_order_acquire);
	struct tack_tuner *tuner = &txq->rail_txq->tuner;
	struct tack_tuner_payload payload = { 0 };
	uint32_t distance = 0;
	uint64_t begin = 0;
	uint16_t sent, carried;

	if (unlikely(sender == NULL))
		return 0;
	if (unlikely(count == 0)) {
		if (link_sender_holds_any(sender))
			link_sender_reclaim(sender, UINT32_MAX);
		return 0;
	}
	if (unlikely(tack_tuner_due(tuner)) && tack_tuner_look(tuner, rte_rdtsc)) {
		link_sender_choose(sender, tuner);
		distance = link_tx_prepare_sample(sender->home, tuner->wants_distance);
		payload = tack_tuner_payload(pkts[0]);
		link_tx_weigh_trade(txq, sender, pkts[0]);
		begin = rte_rdtsc();
	}
	carried = sent = link_send(sender, pkts, count);
	/* The controller must not take a full ring for a quick one. */
	if (unlikely(sender->missed != 0)) {
		carried -= sender->missed;
		sender->missed = 0;
	}
	if (unlikely(begin != 0)) {
		struct tack_tuner_sample sample = { .begin = begin,
						    .end = rte_rdtsc(),
						    .sent = carried,
						    .distance = distance,
						    .payload = payload };

		link_tx_sample(txq, sender, &sample);
	}
	tack_tuner_count(tuner, count, carried);
	return sent;
}

#endif /* TACK_LINK_TX_BURST_H */
