/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Looks keys up among the rules while rules.c changes them. Each thread has its own structures. */

#ifndef TACK_PKT_SEARCH_H
#define TACK_PKT_SEARCH_H

#include "match.h"

/* A copy of the rules' masks. */
struct tack_masks {
	uint32_t count;
	bool inside;	       /* some mask looks into tunnels */
	struct tack_sieve all; /* what any mask takes in */
	struct tack_sieve sieves[TACK_MAX_MASKS];
	uint8_t order[TACK_MAX_MASKS]; /* by priority */
};

/* One burst's packets that no cache has settled. */
struct tack_search {
	const struct tack_rule_memory *memory;
	const struct tack_bucket *buckets;
	uint32_t last_bucket;
	uint32_t seed;
	struct tack_verdict *verdicts;
	struct tack_rank {
		uint32_t priority;
		uint64_t serial;
	} best[TACK_CLASSIFY_BURST];
	union tack_key keys[TACK_CLASSIFY_BURST];
};

/* Returns what any of them takes in. */
union tack_key tack_masks_copy(struct tack_masks *masks, const struct tack_rule_memory *memory);

/* Gives each packet of a set its best rule, unless it has a better one. */
void tack_search(const struct tack_masks *masks, struct tack_search *search, uint64_t set);

#endif /* TACK_PKT_SEARCH_H */
