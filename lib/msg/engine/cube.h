/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Which ranks talk in a collective. They form a hypercube, and exchange a message along each
 * dimension in turn. Where their number is no power of two, the first few even ranks each have the
 * next rank as a follower, which sends before and receives after. Any thread.
 */

#ifndef MSG_CUBE_H
#define MSG_CUBE_H

#include "os.h"

struct cube {
	int corners;
	int followers; /* of the first so many corners */
};

/* Consecutive ranks, or elements of a vector. */
struct span {
	size_t first;
	size_t count;
};

static inline struct cube
cube_of(int ranks)
{
	int corners = 1 << (31 - __builtin_clz(ranks));

	return (struct cube){ corners, ranks - corners };
}

/* A follower shares its leader's. */
static inline int
corner_of(struct cube cube, int rank)
{
	return rank < 2 * cube.followers ? rank / 2 : rank - cube.followers;
}

static inline int
rank_at(struct cube cube, int corner)
{
	return corner + MIN(corner, cube.followers);
}

static inline bool
is_follower(struct cube cube, int rank)
{
	return rank < 2 * cube.followers && rank % 2 == 1;
}

/* The ranks that share a corner's part of the cube below this dimension. */
static inline struct span
ranks_below(struct cube cube, int corner, int bit)
{
	int first = rank_at(cube, corner & -bit);

	return (struct span){ first, rank_at(cube, (corner & -bit) + bit) - first };
}

/* Lists the ranks with which one talks in every collective, and returns their number. */
static inline int
list_partners(struct cube cube, int rank, int *partners)
{
	int corner = corner_of(cube, rank), count = 0;

	if (corner < cube.followers)
		partners[count++] = rank ^ 1;
	for (int bit = 1; bit < cube.corners && !is_follower(cube, rank); bit *= 2)
		partners[count++] = rank_at(cube, corner ^ bit);
	return count;
}

#endif /* MSG_CUBE_H */
