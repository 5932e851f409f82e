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

#define MAX_PARTNERS 10

struct cube {
	int corners;
	int followers; /* of the first so many corners */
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

#endif /* MSG_CUBE_H */
