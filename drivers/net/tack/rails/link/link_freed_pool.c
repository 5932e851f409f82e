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
	struct link_stand_in *next;
};
static_assert(LINK_MAX_LOANS < UINT16_MAX, "a ring's loans fit in a reference count");

struct link_kept_zone {
	struct link_kept_zone *next;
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
	stand_in->next = freed->stand_ins;
	freed->stand_ins = stand_in;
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
	*kept = (struct link_kept_zone){ freed->zones, zone };
	freed->zones = kept;
}

void
link_freed_pool_take_memory(struct link_freed_pool *freed)
{
	rte_memzone_walk(take_zone, freed);
	if (freed->zones == NULL)
		TACK_LOG(WARNING,
			 "pool %s is freed with packets on loan, and its memory cannot be kept: "
			 "they will be spoilt when that is used again",
			 freed->pool->name);
	freed->pool = NULL;
}

bool
link_freed_pool_release(struct link_freed_pool *freed)
{
	while (freed->stand_ins != NULL) {
		struct link_stand_in *stand_in = freed->stand_ins;

		/* Pairs with the decrement in rte_pktmbuf_free(). */
		if (__atomic_load_n(&stand_in->mbuf.refcnt, __ATOMIC_ACQUIRE) != 1)
			return false;
		freed->stand_ins = stand_in->next;
		free(stand_in);
	}
	while (freed->zones != NULL) {
		struct link_kept_zone *kept = freed->zones;

		if (!freed->untracked)
			rte_memzone_free(kept->zone);
		freed->zones = kept->next;
		free(kept);
	}
	return true;
}
