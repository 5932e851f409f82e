/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The ConnectX rail's name and devargs, for the table of rails. Constant data. */

#ifndef TACK_CX_KIND_H
#define TACK_CX_KIND_H

#include "rail.h"

enum cx_devarg {
	CX_DEVARG_MIN_INLINE, /* bytes that the function needs inline; auto works it out */
	CX_DEVARG_MPRQ,
};

#define CX_NAME_HELP "nic=<device>|auto"
#define CX_KEYS_HELP "min_inline=<bytes> mprq=auto|0|1"

/* The rungs that inline a growing share of the packets up to a length, and then all of them. */
#define CX_RUNGS_TO(before, bytes)                                                                 \
	before "quarter_to" #bytes, before "half_to" #bytes, before "3quarters_to" #bytes,         \
		"to" #bytes

static const struct tack_rail_kind tack_connectx_kind = {
	.name = "nic",
	.keys[CX_DEVARG_MIN_INLINE] = { "min_inline", "auto or a length up to 256", .most = 256,
					.has_auto = true },
	.keys[CX_DEVARG_MPRQ] = { "mprq", "auto, 0 or 1", .most = 1, .has_auto = true },
	.rungs = { "pointer", CX_RUNGS_TO("", 76), CX_RUNGS_TO("to76+", 140),
		   CX_RUNGS_TO("to140+", 268), CX_RUNGS_TO("to268+", 524),
		   CX_RUNGS_TO("to524+", 924) },
	.chosen_by_topology = true,
};

extern const struct tack_rail_ops tack_connectx_rail;

#endif /* TACK_CX_KIND_H */
