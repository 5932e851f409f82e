/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * How rules lie in memory, which is part of the link protocol. rules.c alone writes it, and match.c
 * and search.c read it meanwhile. A reader may be in another process, and trusts none of it.
 *
 * It is one hash table for all masks. Nothing ever moves: an entry of the index names a rule's
 * record, and a full bucket counts the entries that had to go further on.
 */

#ifndef TACK_PKT_RULE_MEMORY_H
#define TACK_PKT_RULE_MEMORY_H

#include <stdalign.h>
#include <stdatomic.h>

#include "tack_rules.h"

#define TACK_BUCKET_ENTRIES 7
#define TACK_RULES_PER_BUCKET 4 /* beyond this the index doubles */
#define TACK_LEAST_BUCKETS 1024u
#define TACK_MOST_BUCKETS (TACK_MAX_RULES / TACK_RULES_PER_BUCKET)
/* An entry is a slot, under a tag from the hash whose top bit is set. 0 is none. */
#define TACK_ENTRY_SLOT ((1u << 21) - 1)
#define TACK_RECORD_WORDS 5

struct tack_bucket {
	alignas(32) _Atomic uint32_t entries[TACK_BUCKET_ENTRIES];
	_Atomic uint32_t passed;
};

/* What a rule does. All zero is no rule. */
union tack_deed {
	struct {
		uint32_t mark;
		uint8_t actions;
		uint8_t queue;
		uint8_t rss;
	};
	uint64_t word;
};

/* A reader takes it only if `serial` is the same before and after, and not 0. */
struct tack_record {
	alignas(64) _Atomic uint64_t serial; /* an older rule's is lower */
	_Atomic uint32_t priority;
	_Atomic uint32_t mask_id;
	_Atomic uint64_t deed;
	/* The key's words in which the mask has a bit. Any more lie in the slot's tail. */
	_Atomic uint64_t words[TACK_RECORD_WORDS];
};

/* Likewise, by `id`. That is its index, plus a multiple of TACK_MAX_MASKS for each use. */
struct tack_shared_mask {
	_Atomic uint32_t id;
	_Atomic uint32_t priority; /* none of its rules has a lower one */
	_Atomic uint64_t words[TACK_KEY_WORDS];
};

struct tack_rule_memory {
	/* No two tables of a process ever have the same value in these two. */
	_Atomic uint64_t version;	/* new after each change */
	_Atomic uint64_t masks_version; /* new after each change to masks[] */
	_Atomic uint32_t removals;	/* rises before and after each */
	_Atomic uint32_t bucket_count;
	_Atomic uint32_t rule_count;
	_Atomic uint32_t seed;

	alignas(64) struct tack_shared_mask masks[TACK_MAX_MASKS];
	/* An index of n buckets begins at the nth, so a reader can finish with a former one. */
	alignas(64) struct tack_bucket buckets[2 * TACK_MOST_BUCKETS];
	struct tack_record records[TACK_RULE_SLOTS];
	_Atomic uint64_t tails[TACK_RULE_SLOTS][TACK_KEY_WORDS - TACK_RECORD_WORDS];
};

/* A mask, without its words that are zero. */
struct tack_sieve {
	uint32_t id;
	uint32_t priority;
	uint32_t count;
	uint8_t at[TACK_KEY_WORDS];
	uint64_t bits[TACK_KEY_WORDS];
};

static inline void
tack_sieve_init(struct tack_sieve *sieve, const union tack_key *mask)
{
	sieve->count = 0;
	for (uint8_t i = 0; i < TACK_KEY_WORDS; i++) {
		sieve->at[sieve->count] = i;
		sieve->bits[sieve->count] = mask->words[i];
		sieve->count += mask->words[i] != 0;
	}
}

static inline uint64_t
tack_sift(const struct tack_sieve *sieve, const union tack_key *key, uint32_t word)
{
	return key->words[sieve->at[word]] & sieve->bits[word];
}

/* `count` is the sieve's, given apart so that it can be a constant. */
static inline uint32_t
tack_sieve_hash(const struct tack_sieve *sieve, uint32_t count, const union tack_key *key,
		uint32_t seed)
{
	const uint64_t golden_ratio = UINT64_C(0x9e3779b97f4a7c15);
	uint64_t hash = (seed ^ sieve->id) * golden_ratio;

	for (uint32_t i = 0; i < count; i++) {
		hash = (hash ^ tack_sift(sieve, key, i)) * golden_ratio;
		hash ^= hash >> 32;
	}
	return hash * golden_ratio >> 32;
}

static inline uint32_t
tack_entry_tag(uint32_t hash)
{
	return (hash & ~TACK_ENTRY_SLOT) | 1u << 31;
}

#define TACK_RULE_WORD(memory, slot, word)                                                         \
	((word) < TACK_RECORD_WORDS ? &(memory)->records[slot].words[word]                         \
				    : &(memory)->tails[slot][(word)-TACK_RECORD_WORDS])

#define TACK_PEEK(place) atomic_load_explicit(place, memory_order_relaxed)

const struct tack_rule_memory *tack_rules_memory(const struct tack_rules *rules);

#endif /* TACK_PKT_RULE_MEMORY_H */
