/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The ring of recent decisions. The stepping thread writes it and never waits. Readers never
 * wait either, so one in another process survives a writer that died half-way.
 */

#include <assert.h>
#include <string.h>

#include "adapt_private.h"

#define WORDS (sizeof(struct tack_adapt_decision) / sizeof(uint64_t))

static_assert(sizeof(struct tack_adapt_decision) % sizeof(uint64_t) == 0, "whole words");

void
tack_adapt_history_add(struct tack_adapt_history *history,
		       const struct tack_adapt_decision *decision)
{
	uint64_t index = atomic_load_explicit(&history->written, memory_order_relaxed);
	uint64_t words[WORDS];

	memcpy(words, decision, sizeof(words));
	atomic_store_explicit(&history->begun, index + 1, memory_order_relaxed);
	/* Release, paired with the reader's loads: whoever sees a new word also sees begun. */
	for (size_t i = 0; i < WORDS; i++)
		atomic_store_explicit(&history->words[index % TACK_ADAPT_HISTORY][i], words[i],
				      memory_order_release);
	/* Release, paired with the reader's first load: the entry is whole before it counts. */
	atomic_store_explicit(&history->written, index + 1, memory_order_release);
}

unsigned int
tack_adapt_history_read(const struct tack_adapt_history *history,
			struct tack_adapt_decision *decisions, unsigned int max)
{
	uint64_t end = atomic_load_explicit(&history->written, memory_order_acquire);
	uint64_t wanted = max < TACK_ADAPT_HISTORY ? max : TACK_ADAPT_HISTORY;
	unsigned int count = 0;

	for (uint64_t index = end > wanted ? end - wanted : 0; index < end; index++) {
		uint64_t words[WORDS];

		for (size_t i = 0; i < WORDS; i++)
			words[i] =
				atomic_load_explicit(&history->words[index % TACK_ADAPT_HISTORY][i],
						     memory_order_acquire);
		/* If the writer has reached this slot, keep only what follows it. */
		if (atomic_load_explicit(&history->begun, memory_order_relaxed) >
		    index + TACK_ADAPT_HISTORY)
			count = 0;
		else
			memcpy(&decisions[count++], words, sizeof(words));
	}
	return count;
}

const char *
tack_adapt_reason_name(enum tack_adapt_reason reason)
{
	static const char *const names[] = {
		[TACK_ADAPT_START] = "start",
		[TACK_ADAPT_FASTER] = "faster",
		[TACK_ADAPT_CHEAPER] = "cheaper",
		[TACK_ADAPT_DEVICE_LIMIT] = "device_limit",
		[TACK_ADAPT_TRICKLE] = "trickle",
		[TACK_ADAPT_RESUMED] = "resumed",
		[TACK_ADAPT_UNAVAILABLE] = "unavailable",
		[TACK_ADAPT_JOINED] = "joined",
	};

	return (size_t)reason < sizeof(names) / sizeof(names[0]) ? names[reason] : "unknown";
}
