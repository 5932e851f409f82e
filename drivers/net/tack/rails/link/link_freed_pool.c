/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Keeps a freed pool's memory for as long as the peer has packets in it. Control side. */

#include <stdio.h>
#include <stdlib.h>

#include <rte_memzone.h>

#include "link_freed_pool.h"
#include "logs.h"

/*
 * Takes the place of one ring's lent mbufs, with a reference for each and one more. Bursts free it
 * as they would have freed those, so they need not know, and it never reaches a pool.
 */
struct link_stand_in {
	struct rte_mbuf mbuf;
	SLIST_ENTRY(link_stand_in) entry;
};
static_assert(LINK_MAX_LOANS < UINT16_MAX, "a ring's loans fit in a reference count");

struct link_kept_zone {
	SLIST_ENTRY(link_kept_zone) entry;
	const struct rte_memzone *zone;
};

static struct rte_mbuf *
add_stand_in(struct link_freed_pool *freed)
{
	struct link_stand_in *stand_in = link_alloc_apart(sizeof(*stand_in));

	if (stand_in == NULL)
		return NULL;
	stand_in->mbuf.nb_segs = 1;
	rte_mbuf_refcnt_set(&stand_in->mbuf, 1);
	SLIST_INSERT_HEAD(&freed->stand_ins, stand_in, entry);
	return &stand_in->mbuf;
}

static void
take_ring(struct link_freed_pool *freed, struct link_sender *sender, struct link_tx_ring *ring)
{
	struct rte_mbuf *stand_in = NULL;

	for (uint32_t slot = 0; ring->overdue_count != 0 && slot <= ring->held_mask; slot++) {
		struct link_loan *loan = &ring->loans[slot];

		if (loan->overdue == NULL || loan->overdue->pool != freed->pool)
			continue;
		if (stand_in == NULL)
			stand_in = add_stand_in(freed);
		freed->lent = true;
		loan->overdue = stand_in;
		tack_pool_repay(&sender->account, freed->pool, 1);
		if (stand_in != NULL) {
			rte_mbuf_refcnt_update(stand_in, 1);
		} else {
			freed->untracked = true;
			ring->overdue_count--;
			sender->overdue--;
			sender->account.mbufs--;
		}
	}
}

void
link_freed_pool_take_loans(struct link_freed_pool *freed, struct link_sender *sender)
{
	link_sender_withdraw_pool(sender, freed->pool);
	for (uint16_t i = 0; i < sender->ring_count; i++)
		take_ring(freed, sender, &sender->rings[i]);
}

/* A pool that has populated itself has a zone for each chunk, as the argument of its callback. */
static void
take_zone(const struct rte_memzone *zone, void *context)
{
	struct link_freed_pool *freed = context;
	struct rte_mempool_memhdr *chunk;
	struct link_kept_zone *kept;

	STAILQ_FOREACH(chunk, &freed->pool->mem_list, next)
		if (chunk->opaque == zone && chunk->free_cb != NULL)
			break;
	if (chunk == NULL)
		return;
	chunk->free_cb = NULL;
	/* The next pool of this name will want the zone's. The walk keeps reservations out. */
	snprintf(((struct rte_memzone *)zone)->name, sizeof(zone->name), "tack_lent_%p",
		 zone->addr);
	kept = malloc(sizeof(*kept));
	if (kept == NULL)
		return;
	kept->zone = zone;
	SLIST_INSERT_HEAD(&freed->zones, kept, entry);
}

void
link_freed_pool_take_memory(struct link_freed_pool *freed)
{
	rte_memzone_walk(take_zone, freed);
	if (SLIST_EMPTY(&freed->zones))
		TACK_LOG(WARNING,
			 "pool %s is freed with packets on loan, and its memory cannot be kept: "
			 "they will be spoilt when that is used again",
			 freed->pool->name);
	freed->pool = NULL;
}

bool
link_freed_pool_release(struct link_freed_pool *freed)
{
	while (!SLIST_EMPTY(&freed->stand_ins)) {
		struct link_stand_in *stand_in = SLIST_FIRST(&freed->stand_ins);

		/* Pairs with the decrement in rte_pktmbuf_free(). */
		if (__atomic_load_n(&stand_in->mbuf.refcnt, __ATOMIC_ACQUIRE) != 1)
			return false;
		SLIST_REMOVE_HEAD(&freed->stand_ins, entry);
		free(stand_in);
	}
	while (!SLIST_EMPTY(&freed->zones)) {
		struct link_kept_zone *kept = SLIST_FIRST(&freed->zones);

		if (!freed->untracked)
			rte_memzone_free(kept->zone);
		SLIST_REMOVE_HEAD(&freed->zones, entry);
		free(kept);
	}
	return true;
}
