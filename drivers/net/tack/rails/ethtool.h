/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Reads a kernel interface's ethtool counters by name. One thread at a time for each index. */

#ifndef TACK_ETHTOOL_H
#define TACK_ETHTOOL_H

#include <stdint.h>

#define TACK_ETHTOOL_MAX_NAMES 16

/* Where the named counters lie among all of an interface's. Begins zeroed; only a read writes it.
 */
struct tack_ethtool_index {
	uint32_t total;
	uint32_t at[TACK_ETHTOOL_MAX_NAMES];
};

/*
 * Reads those of the named counters that exist, and leaves the other values alone. Any socket of
 * the interface's network namespace will do. Returns 0 or a negative errno.
 */
int tack_ethtool_read(int socket, const char *interface, struct tack_ethtool_index *index,
		      const char *const *names, uint64_t *values, unsigned int count);

#endif /* TACK_ETHTOOL_H */
