/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What flows lead to: queue pairs that hash, and their tables of rings. Each costs firmware
 * commands, so they outlast changes of the flows. Control side, with the device's lock.
 */

#ifndef CX_HASHERS_H
#define CX_HASHERS_H

#include "cx_device.h"
#include "cx_plan.h"

struct cx_hasher {
	LIST_ENTRY(cx_hasher) entry;
	struct ibv_qp *qp;
	uint32_t flows; /* that lead to it; the caller counts them */
	uint8_t type;
	uint8_t key[TACK_RSS_KEY_SIZE];
};

/* It starts as zeros. */
struct cx_hashers {
	LIST_HEAD(, cx_ring_table) tables;
	/* Those found since the last sweep: for each set of RSS, and then for each queue. */
	struct cx_ring_table *found[TACK_MAX_RSS + TACK_MAX_QUEUES];
};

/* Finds or makes a target's hasher. Returns NULL, with errno set, if it cannot. */
struct cx_hasher *cx_hashers_reach(struct cx_hashers *hashers, const struct cx_device *device,
				   struct cx_target target);
/* Destroys those that have no flows. It must follow before the device's table or rings change. */
void cx_hashers_sweep(struct cx_hashers *hashers);

#endif /* CX_HASHERS_H */
