/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Lets a Tx queue stop without waiting for the receiver. Its spare memory takes copies of the
 * unread pointer packets, and the packets for which the rings had no room. Until the receiver has
 * read all of those the queue holds no mbufs, so one set of copies is all that it ever needs. For
 * the control side once it has the queue; the burst only releases the memory.
 */

#include "link_tx.h"

/* For all that the ring has been given so far. */
static void
keep_spare(struct link_sender *sender, struct link_tx_ring *ring)
{
	for (uint16_t i = 0; !sender->spare_in_use && i < sender->ring_count; i++)
		sender->rings[i].spare_until = sender->rings[i].writer.read;
	sender->spare_in_use = true;
	ring->spare_until = (uint32_t)ring->writer.sent;
}

/* Copies a ring's held packets to that offset of the spare memory, and returns where they end. */
static uint32_t
copy_held(struct link_sender *sender, struct link_tx_ring *ring, uint32_t offset)
{
	for (uint32_t at = ring->held_out; at != ring->held_in; at++) {
		const struct rte_mbuf *mbuf = ring->held[at & ring->held_mask];
		struct link_copy *copy = (struct link_copy *)(sender->spare + offset);
		const uint32_t length = link_tx_length(mbuf, sender->outbound->longest);

		if (length == 0)
			continue;
		copy->packet = ring->held_number[at & ring->held_mask];
		copy->length = length;
		link_tx_flatten(copy->bytes, mbuf);
		offset += LINK_COPY_SIZE(length);
	}
	keep_spare(sender, ring);
	return offset;
}

bool
link_tx_release_spare(struct link_sender *sender)
{
	for (uint16_t i = 0; i < sender->ring_count; i++) {
		struct link_tx_ring *ring = &sender->rings[i];

		if (ring->spare_until - ring->writer.read - 1 >=
		    link_writer_in_flight(&ring->writer))
			continue;
		link_tx_look(sender, ring);
		if (ring->spare_until - ring->writer.read - 1 <
		    link_writer_in_flight(&ring->writer))
			return false;
	}
	for (uint16_t i = 0; i < sender->ring_count; i++)
		link_writer_end_withdrawal(&sender->rings[i].writer);
	sender->spare_in_use = false;
	sender->last_used = 0;
	return true;
}

/* Mini reports of three words each, still to be written. */
struct last_group {
	uint32_t packets;
	uint32_t words[LINK_MAX_GROUP * 3];
};

/* The ring has room for it, but perhaps only after its end. */
static void
write_group(struct link_tx_ring *ring, const struct last_group *group)
{
	const struct link_group reports = { group->packets, group->packets * 3, 0,
					    LINK_KIND_HASHED };

	if (link_report_bytes(reports.word_count) > ring->writer.size - ring->writer.head)
		link_writer_write_empty_group(&ring->writer, ring->writer.size - ring->writer.head);
	link_report_write_group(&ring->writer, &reports, group->words);
}

/* Adds a packet to the group, unless the ring or the spare memory is full. */
static bool
add_packet(struct link_sender *sender, struct link_tx_ring *ring, struct last_group *group,
	   struct rte_mbuf *mbuf, const uint32_t *hash)
{
	const uint32_t length = link_tx_length(mbuf, TACK_MAX_FRAME);
	const uint32_t offset =
		sender->hold_limit * LINK_COPY_SIZE(sender->outbound->longest) + sender->last_used;
	uint32_t *words = &group->words[group->packets * 3];

	if (length == 0 || (link_tx_requests(sender, ring) & LINK_REQUEST_STOPPED) != 0) {
		link_tx_drop(sender, &mbuf, 1,
			     length == 0 ? TACK_TX_DROP_BAD_PACKET : TACK_TX_DROP_QUEUE_STOPPED);
		return true;
	}
	if (link_writer_in_flight(&ring->writer) + group->packets >=
		    ring->writer.depth + LINK_MAX_LAST ||
	    link_writer_room(&ring->writer) < 2 * link_report_bytes((group->packets + 1) * 3) ||
	    offset + length > sender->overflow_at)
		return false;
	link_tx_flatten(sender->spare + offset, mbuf);
	rte_pktmbuf_free(mbuf);
	sender->last_used += LINK_LINES(length);
	link_report_spare(words, 1, length, offset);
	link_report_hash(words, hash != NULL, hash == NULL ? 0 : *hash);
	group->packets++;
	sender->counters->inlined++;
	sender->counters->bytes += length;
	return true;
}

/* Takes the first packets that go to one ring, and returns how many. */
static uint32_t
take_run(struct link_sender *sender, struct rte_mbuf **pkts, uint32_t count)
{
	/* Pairs with the store in link_session.c. */
	const struct tack_classifier *classifier =
		atomic_load_explicit(&sender->outbound->classifier, memory_order_acquire);
	struct tack_placement placement = { 0 };
	struct last_group group = { 0 };
	struct link_tx_ring *ring;
	uint32_t taken = 0;

	memset(placement.queue, (int)(sender->home - sender->rings), sizeof(placement.queue));
	if (classifier != NULL)
		tack_classify_tx(classifier, sender->index, pkts, count, placement.queue[0],
				 &placement);
	ring = &sender->rings[placement.queue[0]];
	link_tx_look(sender, ring);
	while (taken < count && placement.queue[taken] == placement.queue[0] &&
	       add_packet(sender, ring, &group, pkts[taken],
			  (placement.hashed >> taken & 1) != 0 ? &placement.hash[taken] : NULL))
		taken++;
	if (group.packets == 0)
		return taken;
	write_group(ring, &group);
	keep_spare(sender, ring);
	link_announce(sender, ring);
	return taken;
}

uint16_t
link_tx_take_last(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	struct link_sender *sender = atomic_load(&((struct link_txq *)queue)->sender);
	uint32_t taken = 0, more = 1;

	if (sender != NULL && sender->spare_in_use)
		link_tx_release_spare(sender);
	for (; sender != NULL && taken < count && more != 0; taken += more)
		more = take_run(sender, pkts + taken, link_min(count - taken, LINK_MAX_GROUP));
	return (uint16_t)taken;
}

/* After the notice: a loan that the receiver has not claimed by now is never taken up. */
static void
cancel_loans(struct link_tx_ring *ring)
{
	const uint32_t claimed = link_writer_claimed(&ring->writer);

	for (uint32_t at = ring->held_out; at != ring->held_in; at++)
		if (ring->held_number[at & ring->held_mask] - ring->writer.read >= claimed)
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
			copied = copy_held(sender, ring, copied);
		link_writer_withdraw(&ring->writer, first, copied);
		if (ring->loans != NULL)
			cancel_loans(ring);
		while (link_tx_held(ring) != 0)
			link_tx_release_oldest(sender, ring);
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
