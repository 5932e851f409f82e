/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The table of the kinds of rail. It is constant, and the same in every process, so the port keeps
 * a kind as its index here: a secondary process can use that, and it outlasts a rail's removal.
 */

#ifndef TACK_KINDS_H
#define TACK_KINDS_H

#include "rail.h"

#define TACK_RAIL_KINDS 3

struct tack_kind_entry {
	const struct tack_rail_kind *kind;
	const struct tack_rail_ops *ops; /* NULL if the build leaves the rail out */
};

extern const struct tack_kind_entry tack_kinds[TACK_RAIL_KINDS];

/* Every devarg, as KEY=VALUES, with spaces between them. */
extern const char tack_devargs_help[];

static inline const struct tack_rail_kind *
tack_kind(unsigned int index)
{
	return tack_kinds[index].kind;
}

#endif /* TACK_KINDS_H */
