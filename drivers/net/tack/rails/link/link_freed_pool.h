/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A pool that the application frees while some of its packets are on loan. EAL would zero its
 * memory and use it again, so the memory is taken from the pool and kept until the loans return.
 * For the thread that frees the pool, and after that for link_cleanup.c's alarm.
 */

#ifndef TACK_LINK_FREED_POOL_H
#define TACK_LINK_FREED_POOL_H

#include <sys/queue.h>

#include "link_tx.h"

/* Begins zeroed, but for `pool`. */
struct link_freed_pool {
	struct rte_mempool *pool; /* until its memory has been taken */
	bool lent;
	bool untracked; /* a loan's return will go unseen, so the memory stays for good */
	SLIST_HEAD(, link_stand_in) stand_ins;
	SLIST_HEAD(, link_kept_zone) zones;
};

/* Takes over a sender's loans from the pool. No burst may be using the sender. */
void link_freed_pool_take_loans(struct link_freed_pool *freed, struct link_sender *sender);
/* After the last of those, and before the pool goes. */
void link_freed_pool_take_memory(struct link_freed_pool *freed);
/* Frees all that it has, if every loan is back, and tells whether it did. */
bool link_freed_pool_release(struct link_freed_pool *freed);

#endif /* TACK_LINK_FREED_POOL_H */
