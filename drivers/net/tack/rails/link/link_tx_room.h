/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Around a Tx burst's writes: how many packets fit, when to look, and what to do afterwards. */

#ifndef TACK_LINK_TX_ROOM_H
#define TACK_LINK_TX_ROOM_H

#include "link_tx_write.h"

/* Held packets at which the sender looks whether some are done. */
#define LINK_REAP_AT 256u

/* Decides whether pointers are in use. */
static inline void
link_allow_pointers(struct link_burst *burst)
{
	struct link_sender *sender = burst->sender;

	if (sender->setting.inline_up_to >= TACK_MAX_FRAME ||
	    (unlikely(sender->spare_in_use) && !link_tx_release_spare(sender)))
		return;
	if (unlikely(sender->starved)) {
		sender->starved = false;
		if (link_sender_holds_any(sender))
			link_sender_reap(sender);
	}
	/* Pairs with the store in link_export.c. */
	burst->spans = atomic_load_explicit(&sender->outbound->spans, memory_order_acquire);
}

/* Held packets at which a ring looks, which is well before the queue's or the pool's limit. */
static inline uint32_t
link_reap_at(const struct link_burst *burst, const struct link_tx_ring *ring)
{
	if (burst->spans == NULL)
		return 0;
	return link_min(link_min(ring->held_mask + 1, LINK_REAP_AT),
		       burst->pkts[0]->pool->size / (4u * burst->sender->ring_count));
}

static inline void
link_announce(struct link_sender *sender, struct link_tx_ring *ring)
{
	link_tx_publish(ring);
	if (unlikely(sender->wakes))
		link_tx_wake(sender, ring);
}

static inline void
link_free_copied(const struct link_burst *burst)
{
	struct rte_mbuf *gathered[LINK_MAX_GROUP], **pkts = burst->pkts;
	const uint32_t count = link_count(burst->copied);

	if (count == 0)
		return;
	if (burst->copied != link_first(count)) {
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
 * Frees what is done, and returns how many of `count` packets the ring has slots for.
 * It reads the receiver's line only when the last view of it runs short.
 */
static inline uint32_t
link_make_room(const struct link_burst *burst, struct link_tx_ring *ring, uint32_t count)
{
	struct link_sender *sender = burst->sender;
	const bool holds = (link_tx_held(ring) | ring->overdue_count) != 0;
	const bool none_done = holds && link_tx_reap(sender, ring, LINK_MAX_GROUP) == 0;

	if (link_tx_in_flight(ring) + count > ring->depth ||
	    (burst->spans != NULL && link_tx_free_slots(burst, ring) < count) ||
	    link_tx_room(ring) < link_room_for(burst, count) + LINK_TX_SPARE_ROOM)
		link_tx_look_for_room(sender, ring);
	else if (!burst->simple ||
		 (none_done && link_tx_held(ring) + count > link_reap_at(burst, ring)))
		link_tx_look(sender, ring);
	else
		return count;
	if (holds)
		link_tx_reap(sender, ring, LINK_MAX_GROUP);
	/* Rings that steering has left may have the descriptors. */
	if (unlikely(sender->ring_count > 1) && burst->spans != NULL &&
	    link_tx_free_descriptors(sender) < count)
		link_sender_reap(sender);
	return link_min(count, link_tx_free_slots(burst, ring));
}

#endif /* TACK_LINK_TX_ROOM_H */
