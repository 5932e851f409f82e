/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Gives back the mbufs that a sender holds for pointer packets and loans. For the burst, or for the
 * control side once it has the queue.
 */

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
		    (!borrower_gone && link_loan_is_out(ring->writer.shared, ring->loans, slot)))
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

uint32_t
link_tx_release_oldest(struct link_sender *sender, struct link_tx_ring *ring)
{
	const uint32_t slot = ring->held_out++ & ring->held_mask;

	if (ring->loans != NULL && ring->loans[slot].held) {
		ring->loans[slot].held = false;
		if (link_loan_is_out(ring->writer.shared, ring->loans, slot)) {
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
	const struct link_ring *const shared = ring->writer.shared;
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
		const uint32_t age = ring->writer.read - ring->held_number[first + i];

		if (age <= LINK_MAX_GROUP && link_writer_in_flight(&ring->writer) != 0)
			break;
		freed += link_tx_release_oldest(sender, ring);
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
			freed += link_tx_release_oldest(sender, ring);
		for (uint32_t slot = 0; ring->overdue_count != 0 && slot <= ring->held_mask; slot++)
			freed += link_tx_collect(sender, ring, freed < most, false);
	}
	return freed;
}
