/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Conditions for rte_power_monitor(), which sleeps until a word is written. For any thread. */

#ifndef TACK_MONITOR_H
#define TACK_MONITOR_H

#include <rte_power_intrinsics.h>

enum {
	TACK_MONITOR_MASK,
	TACK_MONITOR_IDLE
};

static inline int
tack_monitor_check(const uint64_t value, const uint64_t opaque[RTE_POWER_MONITOR_OPAQUE_SZ])
{
	return (value & opaque[TACK_MONITOR_MASK]) == opaque[TACK_MONITOR_IDLE] ? 0 : -1;
}

/* The lcore may sleep while those bits of the word are `idle`. */
static inline struct rte_power_monitor_cond
tack_monitor(const void *word, uint8_t size, uint64_t mask, uint64_t idle)
{
	return (struct rte_power_monitor_cond){
		.addr = (volatile void *)(uintptr_t)word,
		.size = size,
		.fn = tack_monitor_check,
		.opaque = { [TACK_MONITOR_MASK] = mask, [TACK_MONITOR_IDLE] = idle },
	};
}

#endif /* TACK_MONITOR_H */
