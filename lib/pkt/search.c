/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* One hash look-up for each different mask; see search.h. */

#include "search.h"

#include <rte_prefetch.h>
#include <rte_vect.h>

#include "parse.h"

/* Honest rules never come near it. */
#define MOST_PROBES 32

/* Returns false if there is none, or if it is being replaced, and so has no rule. */
static bool
copy_mask(const struct tack_shared_mask *shared, struct tack_sieve *sieve, union tack_key *all)
{
	union tack_key mask;

	/* This and the fence pair with take_mask(). */
	sieve->id = atomic_load_explicit(&shared->id, memory_order_acquire);
	if (sieve->id == 0)
		return false;
	sieve->priority = TACK_PEEK(&shared->priority);
	for (unsigned int i = 0; i < TACK_KEY_WORDS; i++) {
		mask.words[i] = TACK_PEEK(&shared->words[i]);
		all->words[i] |= mask.words[i];
	}
	tack_sieve_init(sieve, &mask);
	atomic_thread_fence(memory_order_acquire);
	return TACK_PEEK(&shared->id) == sieve->id;
}

union tack_key
tack_masks_copy(struct tack_masks *masks, const struct tack_rule_memory *memory)
{
	const struct tack_sieve *sieves = masks->sieves;
	union tack_key all = { .words = { 0 } };

	masks->count = 0;
	for (uint8_t i = 0; i < TACK_MAX_MASKS; i++) {
		uint32_t at = masks->count;

		if (!copy_mask(&memory->masks[i], &masks->sieves[i], &all))
			continue;
		for (; at > 0 && sieves[masks->order[at - 1]].priority > sieves[i].priority; at--)
			masks->order[at] = masks->order[at - 1];
		masks->order[at] = i;
		masks->count++;
	}
	tack_sieve_init(&masks->all, &all);
	masks->inside = tack_key_looks_inside(&all);
	return all;
}

/* A bit for each entry that has the tag, and one above those if others have passed the bucket. */
static inline unsigned int
scan(const struct tack_bucket *bucket, uint32_t tag)
{
	unsigned int found = 0;

#if defined(RTE_ARCH_X86) && !defined(__SANITIZE_THREAD__)
	const int32_t bits = ~TACK_ENTRY_SLOT;
	const __m128i *halves = (const void *)bucket, wanted = _mm_set1_epi32(tag);
	const __m128i low = _mm_cmpeq_epi32(halves[0] & _mm_set1_epi32(bits), wanted);
	const __m128i high = _mm_cmpeq_epi32(halves[1] & _mm_setr_epi32(bits, bits, bits, -1),
					     wanted & _mm_setr_epi32(-1, -1, -1, 0));

	found = _mm_movemask_epi8(_mm_packs_epi16(_mm_packs_epi32(low, high), _mm_setzero_si128()));
	return found ^ 1u << TACK_BUCKET_ENTRIES;
#else
	for (unsigned int i = 0; i < TACK_BUCKET_ENTRIES; i++)
		found |= ((TACK_PEEK(&bucket->entries[i]) & ~TACK_ENTRY_SLOT) == tag) << i;
	return found | (TACK_PEEK(&bucket->passed) != 0) << TACK_BUCKET_ENTRIES;
#endif
}

/* Returns whether the slot has the mask's rule for packet `i`, and keeps that if it is the best. */
static __rte_always_inline bool
consider(struct tack_search *search, const struct tack_sieve *sieve, const uint32_t words, size_t i,
	 uint32_t slot)
{
	const struct tack_record *record;
	struct tack_rank rank, *best = &search->best[i];
	uint64_t differs, deed;

	if (unlikely(slot >= TACK_RULE_SLOTS))
		return false;
	record = &search->memory->records[slot];
	/* This and the fence pair with tack_rules_add(). */
	rank.serial = atomic_load_explicit(&record->serial, memory_order_acquire);
	rank.priority = TACK_PEEK(&record->priority);
	deed = TACK_PEEK(&record->deed);
	differs = TACK_PEEK(&record->mask_id) ^ sieve->id;
	for (uint32_t word = 0; word < words; word++)
		differs |= TACK_PEEK(TACK_RULE_WORD(search->memory, slot, word)) ^
			   tack_sift(sieve, &search->keys[i], word);
	atomic_thread_fence(memory_order_acquire);
	if (unlikely((differs | (TACK_PEEK(&record->serial) ^ rank.serial)) != 0 ||
		     rank.serial == 0))
		return false;
	if (rank.priority < best->priority ||
	    (rank.priority == best->priority && rank.serial < best->serial)) {
		*best = rank;
		search->verdicts[i].deed.word = deed;
		search->verdicts[i].slot = slot;
	}
	return true;
}

static inline uint32_t
slot_in(const struct tack_bucket *bucket, unsigned int found)
{
	/* Pairs with set_entry(). */
	return atomic_load_explicit(&bucket->entries[rte_bsf32(found)], memory_order_acquire) &
	       TACK_ENTRY_SLOT;
}

static __rte_noinline void
probe(struct tack_search *search, const struct tack_sieve *sieve, size_t i, uint32_t hash)
{
	const unsigned int passed = 1u << TACK_BUCKET_ENTRIES;

	for (uint32_t at = 0, found = passed; at < MOST_PROBES && found == passed; at++) {
		const struct tack_bucket *bucket =
			&search->buckets[(hash + at) & search->last_bucket];

		for (found = scan(bucket, tack_entry_tag(hash)); found % passed != 0;
		     found &= found - 1)
			if (consider(search, sieve, sieve->count, i, slot_in(bucket, found)))
				return;
	}
}

/* Each step fetches for all the packets what the next one reads. */
static __rte_always_inline void
search_mask(struct tack_search *search, const struct tack_sieve *sieve, const uint32_t words,
	    uint64_t set)
{
	const unsigned int passed = 1u << TACK_BUCKET_ENTRIES;
	const struct tack_bucket *const buckets = search->buckets;
	const uint32_t last = search->last_bucket, seed = search->seed;
	uint32_t hashes[TACK_CLASSIFY_BURST], slots[TACK_CLASSIFY_BURST];
	uint64_t hopeful = 0;

	TACK_FOR_EACH_BIT(i, set) {
		hashes[i] = tack_sieve_hash(sieve, words, &search->keys[i], seed);
		rte_prefetch0(&buckets[hashes[i] & last]);
	}
	TACK_FOR_EACH_BIT(i, set) {
		const struct tack_bucket *bucket = &buckets[hashes[i] & last];
		const unsigned int found = scan(bucket, tack_entry_tag(hashes[i]));

		if (found == 0)
			continue;
		hopeful |= RTE_BIT64(i);
		slots[i] = found == passed ? TACK_RULE_SLOTS : slot_in(bucket, found);
		rte_prefetch0(RTE_PTR_ADD(search->memory->records,
					  slots[i] * sizeof(struct tack_record)));
	}
	TACK_FOR_EACH_BIT(i, hopeful)
		if (unlikely(!consider(search, sieve, words, i, slots[i])))
			probe(search, sieve, i, hashes[i]);
}

void
tack_search(const struct tack_masks *masks, struct tack_search *search, uint64_t set)
{
	/* Pairs with double_index(). */
	uint32_t count = atomic_load_explicit(&search->memory->bucket_count, memory_order_acquire);
	uint32_t priority = 0;

	count = count - 1 < TACK_MOST_BUCKETS ? count : TACK_LEAST_BUCKETS;
	search->buckets = &search->memory->buckets[count];
	search->last_bucket = count - 1;
	search->seed = TACK_PEEK(&search->memory->seed);
	for (uint32_t turn = 0; turn < masks->count && set != 0; turn++) {
		const struct tack_sieve *sieve = &masks->sieves[masks->order[turn]];

		if (sieve->priority != priority) {
			priority = sieve->priority;
			TACK_FOR_EACH_BIT(i, set)
				set &= ~((uint64_t)(search->best[i].priority < priority) << i);
		}
		if (sieve->count == 2)
			search_mask(search, sieve, 2, set);
		else if (sieve->count == 3)
			search_mask(search, sieve, 3, set);
		else
			search_mask(search, sieve, sieve->count, set);
	}
}
