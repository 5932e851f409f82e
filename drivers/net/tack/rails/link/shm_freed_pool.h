/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A pool that the application frees while some of its packets are on loan. EAL would zero its
 * memory and use it again, so the memory is taken from the pool and kept until the loans return.
 */

#ifndef TACK_SHM_FREED_POOL_H
#define TACK_SHM_FREED_POOL_H

#include "shm_tx.h"

struct shm_stand_in;
struct shm_kept_zone;

/* Begins zeroed, but for `pool`. */
struct shm_freed_pool {
	struct rte_mempool *pool; /* until its memory has been taken */
	bool lent;
	bool untracked; /* a loan's return will go unseen, so the memory stays for good */
	struct shm_stand_in *stand_ins;
	struct shm_kept_zone *zones;
};

/* Takes over a sender's loans from the pool. No burst may be using the sender. */
void shm_freed_pool_take_loans(struct shm_freed_pool *freed, struct shm_sender *sender);
/* After the last of those, and before the pool goes. */
void shm_freed_pool_take_memory(struct shm_freed_pool *freed);
/* Frees all that it has, if every loan is back, and tells whether it did. */
bool shm_freed_pool_release(struct shm_freed_pool *freed);

#endif /* TACK_SHM_FREED_POOL_H */
