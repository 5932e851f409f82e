/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Takes packets from one group; compiled once for each instruction set. Those of one segment that
 * fit one mbuf are taken here, and the rest by shm_rx_take(). Burst side.
 */

#ifndef TACK_SHM_RX_TAKE_H
#define TACK_SHM_RX_TAKE_H

#include <rte_prefetch.h>

#include "shm_copy.h"
#include "shm_rx.h"

/* How far ahead the ring is fetched while copying. */
#define SHM_FETCH_CACHED 1024u
#define SHM_FETCH_STREAMED 4096u

/* What a burst has gathered so far. */
struct shm_haul {
	struct rte_mbuf **pkts;
	uint32_t count;
	uint32_t full_reports;
};

/* Packets of one group, taken in one loop. */
struct shm_run {
	struct rte_mbuf **pkts;
	uint32_t count;
	uint32_t bytes;
	uint32_t lent;
	bool types;
	struct tack_ptype_guess guess;
};

/* Starts fetching the heads of a group's pointer packets. Nothing is checked: these are hints. */
static inline void
shm_peek_group(const struct shm_inbound *inbound, const uint8_t *group)
{
	const struct shm_report report = shm_read_report(group);
	const uint32_t *word = (const uint32_t *)(group + sizeof(report));
	const uint32_t gap = (report.kinds & SHM_KIND_HASHED) != 0;

	for (uint32_t left = shm_min(report.packets, SHM_MAX_GROUP); left != 0; left--) {
		const uint32_t mini = shm_read_word(word);
		const uint8_t *head;

		word += 1 + gap;
		if ((mini & SHM_MINI_POINTER) == 0)
			continue;
		head = shm_rx_resolve(inbound, mini, shm_read_word(word), 0);
		word += (mini & SHM_MINI_LENT) != 0 ? 2 : 1;
		rte_prefetch0(head);
		if ((mini & (SHM_MINI_LENT | SHM_MINI_LENGTH)) - (SHM_LINE + 1) < SHM_MINI_LENGTH)
			rte_prefetch0(RTE_PTR_ADD(head, SHM_LINE));
	}
}

/* For a group of pointers that has just been opened, and the one after it. */
static inline void
shm_peek(const struct shm_inbound *inbound, struct shm_rx_ring *ring)
{
	const uint32_t next = (uint32_t)(ring->end - ring->groups);

	if (ring->peeked != ring->tail)
		shm_peek_group(inbound, ring->groups + ring->tail);
	if (next != ring->head && next != ring->size) {
		shm_peek_group(inbound, ring->groups + next);
		ring->peeked = next;
	}
}

/* The longest packet that can be copied in whole lines. */
static inline uint32_t
shm_longest_simple(const struct shm_rxq *rxq)
{
	return shm_min(atomic_load_explicit(&rxq->longest, memory_order_relaxed),
		       RTE_ALIGN_FLOOR(rxq->room, SHM_LINE));
}

/* How far ahead to fetch the ring while copying up to `end`: never into what is not yet written. */
static inline const uint8_t *
shm_fetch_limit(const struct shm_rx_ring *ring, size_t ahead)
{
	return ring->groups + (ring->head > ring->tail ? ring->head : ring->size) - ahead;
}

/*
 * The two loops below take packets of the open group until one is not simple, and return how many.
 * They give each the type of the packets before, which is checked once afterwards.
 */
static __rte_always_inline uint32_t
shm_take_inline(struct shm_rxq *rxq, struct shm_rx_ring *ring, struct shm_run *run,
		const uint32_t length, const uint16_t kinds, const bool one_line)
{
	const bool hashed = (kinds & SHM_KIND_HASHED) != 0,
		   uniform = (kinds & SHM_KIND_UNIFORM) != 0;
	const uint64_t fresh[2] = { rxq->fresh[0],
				    rxq->fresh[1] | (hashed ? RTE_MBUF_F_RX_RSS_HASH : 0) };
	const uint32_t longest = shm_longest_simple(rxq), count = run->count;
	const size_t distance =
		(ring->kinds & SHM_KIND_STREAMED) != 0 ? SHM_FETCH_STREAMED : SHM_FETCH_CACHED;
	const uint8_t *bytes = ring->bytes, *const end = ring->end;
	const uint8_t *const limit = shm_fetch_limit(ring, distance);
	const size_t ahead =
		bytes + count * SHM_LINE < limit ? distance : 0; /* for one line each */
	struct rte_mbuf *const *pkts = run->pkts;
	struct tack_ptype_guess guess = run->guess;
	const uint32_t *word = ring->word;
	uint32_t total = 0;
	size_t i;

	if (uniform && unlikely(length - 1 >= longest || bytes + count * SHM_LINES(length) > end))
		return 0;
	for (i = 0; i < count; i++) {
		const size_t own = uniform ? length : shm_read_word(word);
		struct rte_mbuf *mbuf = pkts[i];
		uint8_t *to = (uint8_t *)mbuf->buf_addr + RTE_PKTMBUF_HEADROOM;

		if (!uniform && unlikely(own - 1 >= longest || bytes + own > end))
			break;
		word += !uniform;
		tack_ptype_guess_add(&guess, bytes, own);
		if (one_line) {
			rte_prefetch0(bytes + ahead);
			shm_copy_line(to, bytes, false);
		} else {
			shm_copy_lines(to, bytes, own, bytes + own < limit ? distance : 0, false);
		}
		shm_rx_rearm(mbuf, fresh);
		shm_rx_describe(mbuf, own, guess.type, hashed ? shm_read_word(word++) : 0);
		bytes += one_line ? SHM_LINE : SHM_LINES(own);
		total += own;
	}
	ring->word = word;
	ring->bytes = bytes;
	run->guess = guess;
	run->bytes = total;
	return i;
}

static __rte_always_inline uint32_t
shm_take_inline_by_length(struct shm_rxq *rxq, struct shm_rx_ring *ring, struct shm_run *run,
			  const uint16_t kinds)
{
	const uint32_t length = ring->length;

	if ((ring->kinds & SHM_KIND_UNIFORM) == 0)
		return shm_take_inline(rxq, ring, run, 0, kinds, false);
	if (length <= SHM_LINE)
		return shm_take_inline(rxq, ring, run, length, kinds | SHM_KIND_UNIFORM, true);
	return shm_take_inline(rxq, ring, run, length, kinds | SHM_KIND_UNIFORM, false);
}

static __rte_always_inline uint32_t
shm_take_mixed(struct shm_rxq *rxq, const struct shm_inbound *inbound, struct shm_rx_ring *ring,
	       struct shm_run *run)
{
	const size_t hashed = (ring->kinds & SHM_KIND_HASHED) != 0;
	const uint64_t fresh[2] = { rxq->fresh[0],
				    rxq->fresh[1] | (hashed ? RTE_MBUF_F_RX_RSS_HASH : 0) };
	const uint32_t longest = shm_longest_simple(rxq), count = run->count;
	const bool borrow = ring->borrowings != NULL && rxq->may_attach;
	struct tack_ptype_guess guess = run->guess;
	const uint32_t *word = ring->word;
	uint32_t i, total = 0;

	for (i = 0; i < count; i++) {
		const uint32_t mini = shm_read_word(word), *rest = word + 1 + hashed;
		const uint32_t flags = mini & SHM_MINI_FLAGS, length = mini & SHM_MINI_LENGTH;
		struct rte_mbuf *mbuf = run->pkts[i];
		const uint8_t *from = NULL;
		size_t ahead = 0;

		if (unlikely(length - 1 >= longest))
			break;
		shm_rx_rearm(mbuf, fresh);
		if (flags == (SHM_MINI_POINTER | SHM_MINI_LENT)) {
			const uint32_t loan[3] = { mini, shm_read_word(rest),
						   shm_read_word(rest + 1) };

			from = borrow ? shm_rx_borrow(inbound, ring, mbuf, loan) : NULL;
			rest += 2;
			run->lent += from != NULL;
		} else if (flags == SHM_MINI_POINTER) {
			const size_t offset = shm_read_word(rest++);

			from = shm_rx_resolve(inbound, mini, offset, SHM_LINES(length));
			/* The next packet is fetched during this copy. It is only a hint. */
			if (i + 1 < ring->left && (shm_read_word(rest) & SHM_MINI_POINTER) != 0)
				ahead = shm_read_word(rest + 1 + hashed) - offset;
		} else if (flags == 0 && ring->bytes + length <= ring->end) {
			from = ring->bytes;
			ring->bytes += SHM_LINES(length);
		}
		if (unlikely(from == NULL))
			break;
		tack_ptype_guess_add(&guess, from, length);
		if ((flags & SHM_MINI_LENT) == 0)
			shm_copy_lines((uint8_t *)mbuf->buf_addr + RTE_PKTMBUF_HEADROOM, from,
				       length, ahead, false);
		shm_rx_describe(mbuf, length, guess.type, hashed ? shm_read_word(word + 1) : 0);
		word = rest;
		total += length;
	}
	ring->word = word;
	run->guess = guess;
	run->bytes = total;
	return i;
}

static __rte_always_inline struct shm_run
shm_begin_run(const struct shm_rxq *rxq, struct rte_mbuf **pkts, uint32_t count)
{
	const bool types = atomic_load_explicit(&rxq->packet_types, memory_order_relaxed);

	return (struct shm_run){ .pkts = pkts,
				 .count = count,
				 .types = types,
				 .guess = tack_ptype_guess_begin(&rxq->ptypes, types) };
}

static __rte_always_inline void
shm_end_run(struct shm_rxq *rxq, struct shm_receiver *receiver, struct shm_run *run, uint32_t taken)
{
	if (run->types)
		tack_ptype_guess_end(&run->guess, &rxq->ptypes, run->pkts, taken);
	receiver->counters->bytes += run->bytes;
}

/* Packets dealt with, and those of them that were delivered. */
struct shm_yield {
	uint32_t taken;
	uint32_t kept;
};

static __rte_noinline struct shm_yield
shm_take_pointers(struct shm_rxq *rxq, struct shm_receiver *receiver, struct shm_rx_ring *ring,
		  struct rte_mbuf **pkts, uint32_t count)
{
	struct shm_run run = shm_begin_run(rxq, pkts, count);
	const uint32_t *const word = ring->word;
	const uint8_t *const bytes = ring->bytes;
	uint32_t taken;

	if (ring->borrowings != NULL)
		shm_rx_claim(ring, count);
	if (unlikely(shm_rx_was_withdrawn(ring, ring->read)))
		return (struct shm_yield){ 0 };
	if (ring->untouched)
		shm_peek(receiver->inbound, ring);
	taken = shm_take_mixed(rxq, receiver->inbound, ring, &run);
	if (likely(!shm_rx_was_withdrawn(ring, ring->read))) {
		shm_end_run(rxq, receiver, &run, taken);
		receiver->counters->lent += run.lent;
		return (struct shm_yield){ taken, taken };
	}
	/* Withdrawn meanwhile: they are taken again, from the copies. */
	for (uint32_t i = 0; run.lent != 0 && i < taken; i++)
		if (RTE_MBUF_HAS_EXTBUF(pkts[i]))
			rte_pktmbuf_detach_extbuf(pkts[i]);
	ring->word = word;
	ring->bytes = bytes;
	return (struct shm_yield){ 0 };
}

/* Takes up to `most` packets of the open group. Returns how many it dealt with, 0 if stuck. */
static __rte_always_inline uint32_t
shm_take_some(struct shm_rxq *rxq, struct shm_receiver *receiver, struct shm_rx_ring *ring,
	      struct shm_haul *haul, uint32_t most)
{
	struct rte_mbuf **pkts = haul->pkts + haul->count;
	const uint32_t count = shm_min(most, ring->left);
	struct shm_yield yield;

	if (likely((ring->kinds & SHM_KIND_POINTERS) == 0)) {
		struct shm_run run = shm_begin_run(rxq, pkts, count);

		yield.kept = yield.taken =
			(ring->kinds & SHM_KIND_HASHED) == 0
				? shm_take_inline_by_length(rxq, ring, &run, 0)
				: shm_take_inline_by_length(rxq, ring, &run, SHM_KIND_HASHED);
		shm_end_run(rxq, receiver, &run, yield.taken);
	} else {
		yield = shm_take_pointers(rxq, receiver, ring, pkts, count);
	}
	if (likely(yield.taken != 0)) {
		shm_rx_advance(ring, yield.taken);
	} else {
		const enum shm_taken how = shm_rx_take(rxq, receiver, ring, pkts[0]);

		if (how == SHM_TAKEN_NOT)
			return 0;
		yield = (struct shm_yield){ 1, how == SHM_TAKEN_DELIVERED };
	}
	haul->count += yield.kept;
	haul->full_reports += ring->untouched && yield.kept != 0;
	ring->untouched = false;
	return yield.taken;
}

#endif /* TACK_SHM_RX_TAKE_H */
