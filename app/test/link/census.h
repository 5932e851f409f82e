/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Counts an arena's buffers, while its other members are dead or gone. */

#ifndef TEST_LINK_CENSUS_H
#define TEST_LINK_CENSUS_H

#include <link_arena.h>

struct census {
	unsigned int taken_shelves;
	unsigned int lost;    /* buffers that are in no cell */
	unsigned int doubled; /* in more than one */
	unsigned int moved;   /* in another cell than their first */
};

/* Repairs the seats of the dead first. */
struct census census_take(struct link_arena *arena);

#endif /* TEST_LINK_CENSUS_H */
