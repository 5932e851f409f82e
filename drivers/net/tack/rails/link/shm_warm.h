/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A ring takes memory only as it is used. So that bursts seldom meet a page fault, the link's
 * thread faults it in ahead of its head. And loans may keep a connection's memory for long, so the
 * headers that neither end needs any more are freed.
 */

#ifndef TACK_SHM_WARM_H
#define TACK_SHM_WARM_H

#include <tack_shm.h>

#include "rail.h"
#include "shm_ring.h"

/* How much of each ring of one direction has been faulted in. */
struct shm_warmth {
	uint32_t bytes[TACK_MAX_QUEUES * TACK_MAX_QUEUES];
};

void shm_warm(struct shm_warmth *warmth, const struct tack_shm_region *memory,
	      const struct shm_layout *layout);

/* Rings whose headers neither end will read again. */
struct shm_spent {
	bool rings[TACK_MAX_QUEUES * TACK_MAX_QUEUES];
};

void shm_free_headers(const struct shm_spent *spent, const struct tack_shm_region *memory,
		      const struct shm_layout *layout);

#endif /* TACK_SHM_WARM_H */
