/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Around a Tx burst's writes: how many packets fit, when to look, and what to do afterwards. */

#ifndef TACK_SHM_TX_ROOM_H
#define TACK_SHM_TX_ROOM_H

#include "shm_tx_write.h"

/* Held packets at which the sender looks whether some are done. */
#define SHM_REAP_AT 256u

/* Decides whether pointers are in use. */
static inline void
shm_allow_pointers(struct shm_burst *burst)
{
	struct shm_sender *sender = burst->sender;

	if (sender->setting.inline_up_to >= TACK_MAX_FRAME ||
	    (unlikely(sender->spare_in_use) && !shm_tx_release_spare(sender)))
		return;
	if (unlikely(sender->starved)) {
		sender->starved = false;
		if (shm_sender_holds_any(sender))
			shm_sender_reap(sender);
	}
	/* Pairs with the store in shm_export.c. */
	burst->spans = atomic_load_explicit(&sender->outbound->spans, memory_order_acquire);
}

/* Held packets at which a ring looks, which is well before the queue's or the pool's limit. */
static inline uint32_t
shm_reap_at(const struct shm_burst *burst, const struct shm_tx_ring *ring)
{
	if (burst->spans == NULL)
		return 0;
	return shm_min(shm_min(ring->held_mask + 1, SHM_REAP_AT),
		       burst->pkts[0]->pool->size / (4u * burst->sender->ring_count));
}

static inline void
shm_announce(struct shm_sender *sender, struct shm_tx_ring *ring)
{
	shm_tx_publish(ring);
	if (unlikely(sender->wakes))
		shm_tx_wake(sender, ring);
}

static inline void
shm_free_copied(const struct shm_burst *burst)
{
	struct rte_mbuf *gathered[SHM_MAX_GROUP], **pkts = burst->pkts;
	const uint32_t count = shm_count(burst->copied);

	if (count == 0)
		return;
	if (burst->copied != shm_first(count)) {
		pkts = gathered;
		for (uint64_t left = burst->copied, i = 0; left != 0; left &= left - 1)
			gathered[i++] = burst->pkts[rte_bsf64(left)];
	}
	if (likely(burst->plain))
		rte_mempool_put_bulk(burst->pool, (void **)pkts, count);
	else
		rte_pktmbuf_free_bulk(pkts, count);
}

/*
 * Frees what is done, and returns how many of `count` packets the ring has places for.
 * It reads the receiver's line only when the last view of it runs short.
 */
static inline uint32_t
shm_make_room(const struct shm_burst *burst, struct shm_tx_ring *ring, uint32_t count)
{
	struct shm_sender *sender = burst->sender;
	const bool holds = (shm_tx_held(ring) | ring->overdue_count) != 0;
	const bool none_done = holds && shm_tx_reap(sender, ring, SHM_MAX_GROUP) == 0;

	if (shm_tx_in_flight(ring) + count > ring->depth ||
	    (burst->spans != NULL && shm_tx_places(burst, ring) < count) ||
	    shm_tx_room(ring) < shm_room_for(burst, count) + SHM_TX_SPARE_ROOM)
		shm_tx_look_for_room(sender, ring);
	else if (!burst->simple ||
		 (none_done && shm_tx_held(ring) + count > shm_reap_at(burst, ring)))
		shm_tx_look(sender, ring);
	else
		return count;
	if (holds)
		shm_tx_reap(sender, ring, SHM_MAX_GROUP);
	/* Rings that steering has left may have the descriptors. */
	if (unlikely(sender->ring_count > 1) && burst->spans != NULL &&
	    shm_tx_free_descriptors(sender) < count)
		shm_sender_reap(sender);
	return shm_min(count, shm_tx_places(burst, ring));
}

#endif /* TACK_SHM_TX_ROOM_H */
