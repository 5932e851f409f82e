/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Counts an arena's buffers. For one thread. */

#include "census.h"

struct census
census_take(struct link_arena *arena)
{
	struct census census = { .taken_shelves = LINK_ARENA_SHELVES - link_arena_sweep(arena) };
	static uint32_t seen[LINK_ARENA_BUFFERS];

	memset(seen, 0, sizeof(seen));
	for (uint32_t i = 0; i < LINK_ARENA_BUFFERS; i++) {
		const uint32_t buffer =
			arena->head->shelves[i / LINK_SHELF_CELLS].cells[i % LINK_SHELF_CELLS];

		if (buffer < LINK_ARENA_BUFFERS)
			seen[buffer]++;
		census.moved += buffer != i;
	}
	for (uint32_t i = 0; i < LINK_ARENA_BUFFERS; i++) {
		census.lost += seen[i] == 0;
		census.doubled += seen[i] > 1;
	}
	return census;
}
