/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A ring takes memory only as it is used. So that bursts seldom meet a page fault, the link's
 * thread faults it in ahead of its head. And loans may keep a connection's memory for long, so the
 * headers that neither end needs any more are freed.
 */

#ifndef TACK_LINK_PAGES_H
#define TACK_LINK_PAGES_H

#include <tack_shm.h>

#include "rail.h"
#include "link_format.h"

/* How much of each ring of one direction has been faulted in. */
struct link_prefaulted {
	uint32_t bytes[TACK_MAX_QUEUES * TACK_MAX_QUEUES];
};

void link_prefault(struct link_prefaulted *prefaulted, const struct tack_shm_region *memory,
	      const struct link_layout *layout);

/* Rings whose headers neither end will read again. */
struct link_unused_headers {
	bool rings[TACK_MAX_QUEUES * TACK_MAX_QUEUES];
};

void link_free_headers(const struct link_unused_headers *unused, const struct tack_shm_region *memory,
		      const struct link_layout *layout);

#endif /* TACK_LINK_PAGES_H */
