/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What a device may do with packets whose queues the port then chooses. It keeps no state. */

#ifndef TACK_RAILS_SPREAD_H
#define TACK_RAILS_SPREAD_H

#include <tack_steering.h>

/*
 * Whether a plain hash of the outer headers, with the port's key, keeps together what the table
 * does. If not the device must use one queue, since packets in two can pass each other.
 */
static inline bool
tack_device_may_spread(const struct tack_steering *table)
{
	const uint8_t *key = table->rss[0].key;
	uint32_t types = 0;

	for (unsigned int i = 0; i < TACK_MAX_RSS; i++)
		types |= table->rss[i].types;
	if ((types & TACK_RSS_INNER) != 0)
		return false;
	/* A key that repeats every two bytes gives both directions one hash. */
	return (types & TACK_RSS_SYMMETRIC) == 0 ||
	       memcmp(key, key + 2, TACK_RSS_KEY_SIZE - 2) == 0;
}

#endif /* TACK_RAILS_SPREAD_H */
