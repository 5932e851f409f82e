/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The one constant of link_copy.h. */

#include "link_copy.h"

const alignas(2 * LINK_LINE) uint64_t link_padding_mask[2 * LINK_LINE / sizeof(uint64_t)] = {
	UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX,
	UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX,
};
