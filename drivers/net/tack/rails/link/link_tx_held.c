/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Gives back the mbufs that a sender holds for pointer packets and loans. */

#include "link_tx.h"

/* Slots that each reaping checks for overdue loans. */
#define SWEEP_STEP 32

void
link_tx_free_held(struct link_sender *sender, struct rte_mbuf **pkts, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		tack_pool_give_packet(&sender->account, pkts[i]);
	rte_pktmbuf_free_bulk(pkts, count);
}

uint32_t
link_tx_collect(struct link_sender *sender, struct link_tx_ring *ring, uint32_t slots,
	       bool borrower_gone)
{
	uint32_t freed = 0;

	for (uint32_t i = 0; i < slots && ring->overdue_count != 0; i++) {
		const uint32_t slot = ring->overdue_sweep++ & ring->held_mask;
		struct link_loan *loan = &ring->loans[slot];

		if (loan->overdue == NULL ||
		    (!borrower_gone && link_loan_is_out(ring->shared, ring->loans, slot)))
			continue;
		tack_pool_give_packet(&sender->account, loan->overdue);
		rte_pktmbuf_free(loan->overdue);
		loan->overdue = NULL;
		ring->overdue_count--;
		sender->overdue--;
		freed++;
	}
	return freed;
}

/* Frees the oldest held packet, or sets it aside if it is on loan. Returns the mbufs freed. */
static uint32_t
release_oldest(struct link_sender *sender, struct link_tx_ring *ring)
{
	const uint32_t slot = ring->held_out++ & ring->held_mask;

	if (ring->loans != NULL && ring->loans[slot].held) {
		ring->loans[slot].held = false;
		if (link_loan_is_out(ring->shared, ring->loans, slot)) {
			ring->loans[slot].overdue = ring->held[slot];
			ring->overdue_count++;
			sender->overdue++;
			return 0;
		}
	}
	tack_pool_give_packet(&sender->account, ring->held[slot]);
	rte_pktmbuf_free(ring->held[slot]);
	return 1;
}

uint32_t
link_tx_reap_loans(struct link_sender *sender, struct link_tx_ring *ring, uint32_t most)
{
	const uint32_t first = ring->held_out & ring->held_mask;
	const uint32_t read = link_tx_held_and_read(ring, most);
	const struct link_ring *const shared = ring->shared;
	struct link_loan *const loans = ring->loans;
	uint32_t freed = 0;

	while (freed < read &&
	       !(loans[first + freed].held && link_loan_is_out(shared, loans, first + freed)))
		loans[first + freed++].held = false;
	if (freed != 0)
		link_free_sent(sender, &ring->held[first], freed);
	ring->held_out += freed;
	/* Most loans come back within a burst of being read; older ones must not block the rest. */
	for (uint32_t i = freed; i < read; i++) {
		const uint32_t age = ring->read - ring->held_number[first + i];

		if (age <= LINK_MAX_GROUP && link_tx_in_flight(ring) != 0)
			break;
		freed += release_oldest(sender, ring);
	}
	if (unlikely(ring->overdue_count != 0) && freed < most)
		freed += link_tx_collect(sender, ring, link_min(most - freed, (uint32_t)SWEEP_STEP),
					false);
	return freed;
}

void
link_sender_reap(struct link_sender *sender)
{
	for (uint16_t i = 0; i < sender->ring_count; i++) {
		struct link_tx_ring *ring = &sender->rings[i];

		if ((link_tx_held(ring) | ring->overdue_count) == 0)
			continue;
		link_tx_look(sender, ring);
		while (link_tx_reap(sender, ring, LINK_MAX_GROUP) != 0)
			continue;
	}
}

uint32_t
link_sender_reclaim(struct link_sender *sender, uint32_t most)
{
	uint32_t freed = 0;

	for (uint16_t i = 0; i < sender->ring_count; i++) {
		struct link_tx_ring *ring = &sender->rings[i];

		link_tx_look(sender, ring);
		while (freed < most && link_tx_held_and_read(ring, 1) != 0)
			freed += release_oldest(sender, ring);
		for (uint32_t slot = 0; ring->overdue_count != 0 && slot <= ring->held_mask; slot++)
			freed += link_tx_collect(sender, ring, freed < most, false);
	}
	return freed;
}

/* After the notice: a loan that the receiver has not claimed by now is never taken up. */
static void
cancel_loans(struct link_tx_ring *ring)
{
	uint32_t claimed =
		atomic_load_explicit(&ring->shared->claimed, memory_order_relaxed) - ring->read;

	if (claimed > link_tx_in_flight(ring))
		claimed = 0;
	for (uint32_t at = ring->held_out; at != ring->held_in; at++)
		if (ring->held_number[at & ring->held_mask] - ring->read >= claimed)
			ring->loans[at & ring->held_mask].held = false;
}

void
link_sender_withdraw(struct link_sender *sender, bool deliver)
{
	uint32_t copied = 0;

	link_sender_reclaim(sender, UINT32_MAX);
	for (uint16_t i = 0; i < sender->ring_count; i++) {
		struct link_tx_ring *ring = &sender->rings[i];
		const uint32_t first = copied;

		if (link_tx_held(ring) == 0)
			continue;
		if (deliver)
			copied = link_tx_copy_held(sender, ring, copied);
		atomic_store_explicit(&ring->shared->copies, (uint64_t)copied << 32 | first,
				      memory_order_relaxed);
		/* Pairs with find_copy() in link_rx_slow.c: the copies, then the notice. */
		atomic_store_explicit(&ring->shared->withdrawn, ring->sent, memory_order_release);
		/*
		 * Pairs with link_rx_was_withdrawn() and link_rx_claim(): the notice, then the look
		 * at the claims and any new use of the buffers.
		 */
		atomic_thread_fence(memory_order_seq_cst);
		if (ring->loans != NULL)
			cancel_loans(ring);
		while (link_tx_held(ring) != 0)
			release_oldest(sender, ring);
	}
}

static bool
uses_pool(struct rte_mbuf *mbuf, const struct rte_mempool *pool)
{
	for (; mbuf != NULL; mbuf = mbuf->next)
		if (mbuf->pool == pool ||
		    (RTE_MBUF_CLONED(mbuf) && rte_mbuf_from_indirect(mbuf)->pool == pool))
			return true;
	return false;
}

void
link_sender_withdraw_pool(struct link_sender *sender, const struct rte_mempool *pool)
{
	link_sender_reclaim(sender, UINT32_MAX);
	for (uint16_t i = 0; i < sender->ring_count; i++) {
		struct link_tx_ring *ring = &sender->rings[i];

		for (uint32_t at = ring->held_out; at != ring->held_in; at++) {
			if (uses_pool(ring->held[at & ring->held_mask], pool)) {
				link_sender_withdraw(sender, true);
				return;
			}
		}
	}
}
