/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Connections that have ended with packets unread. Their rings are kept until those are read: each
 * Rx queue reads a chain of receivers, oldest first, so a sender may stop and start while its
 * packets wait. With the link's lock held.
 */

#include <rte_cycles.h>

#include "link_rail.h"

/* Each has a descriptor and some mappings. */
#define MOST_DRAINING 256
/* Milliseconds that the memory of a peer that has left stays mapped, and so allocated. */
#define IMPORT_TIME 1000

void
link_draining_relink(struct link_rail *link)
{
	for (uint16_t i = 0; i < link->conf.rxq_count; i++) {
		struct link_receiver *chain[MOST_DRAINING], *next;
		unsigned int count = 0;

		for (struct link_inbound *at = link->draining; at != NULL; at = at->next_draining)
			if ((at->read_out >> i & 1) == 0)
				chain[count++] = at->receivers[i];
		next = link->inbound == NULL ? NULL : link->inbound->receivers[i];
		/* These pair with link_rx_oldest(), link_rx_burst() and link_rxq_arm(). */
		for (; count != 0; next = chain[--count])
			atomic_store(&chain[count - 1]->successor, next);
		atomic_store(&link->rxqs[i]->receiver, next);
		link_rxq_update_left_at(link->rxqs[i]);
	}
}

/* Ends inbounds that the link has let go of. */
static void
retire(struct link_rail *link, struct link_inbound *first)
{
	link_draining_relink(link);
	link->rail->host->quiesce(link->rail);
	while (first != NULL) {
		struct link_inbound *inbound = first;

		first = inbound->next_draining;
		link_inbound_finish(inbound);
		link_cleanup_add_inbound(inbound);
	}
}

void
link_draining_add(struct link_rail *link, enum link_ending ending)
{
	struct link_inbound *inbound = link->inbound, **end = &link->draining;

	link->inbound = NULL;
	if (ending == LINK_ENDING_DISCARD) {
		retire(link, inbound);
		return;
	}
	while (*end != NULL)
		end = &(*end)->next_draining;
	*end = inbound;
	inbound->still_written = ending == LINK_ENDING_SHORTAGE;
	link->draining_count++;
}

bool
link_draining_is_full(const struct link_rail *link)
{
	return link->draining_count == MOST_DRAINING;
}

/* Once the port reads these packets before those of its other rails, the sender may use those. */
static void
note_departure(struct link_rail *link, struct link_inbound *inbound)
{
	inbound->still_written = false;
	inbound->ended_at = link_now();
	atomic_store(&inbound->left_at, rte_rdtsc());
	link_draining_relink(link);
	link->rail->host->quiesce(link->rail);
	for (uint16_t i = 0; i < link->conf.rxq_count; i++)
		link_inbound_request(inbound, i, LINK_REQUEST_LEFT);
}

/* Returns whether any packets are left, or may still come. */
static bool
tend(struct link_rail *link, struct link_inbound *inbound)
{
	bool left;

	if (atomic_load(&inbound->left_at) == 0 &&
	    (!inbound->still_written || link_inbound_sender_has_left(inbound)))
		note_departure(link, inbound);
	left = inbound->still_written;
	for (uint16_t i = 0; i < link->conf.rxq_count; i++) {
		if ((inbound->read_out >> i & 1) != 0 ||
		    link_receiver_unread(inbound->receivers[i]) == 0) {
			inbound->read_out |= inbound->still_written ? 0 : RTE_BIT64(i);
			continue;
		}
		left = true;
		/* The peer may have died between publishing packets and waking their queue. */
		if (atomic_exchange(&link->rxqs[i]->armed, false))
			link->rail->host->wake(link->rail, i);
	}
	if (left && inbound->ended_at != 0 && link_now() - inbound->ended_at > IMPORT_TIME) {
		link_inbound_copy_pointers(inbound);
		link_inbound_drop_imports(inbound, link->rail);
		inbound->ended_at = 0;
	}
	return left;
}

void
link_draining_tend(struct link_rail *link)
{
	struct link_inbound *done = NULL;

	if (link->draining == NULL)
		return;
	for (struct link_inbound **at = &link->draining, *inbound; (inbound = *at) != NULL;) {
		if (tend(link, inbound)) {
			at = &inbound->next_draining;
			continue;
		}
		*at = inbound->next_draining;
		inbound->next_draining = done;
		done = inbound;
		link->draining_count--;
	}
	if (done != NULL)
		retire(link, done);
	else
		link_draining_relink(link);
}

void
link_draining_clear(struct link_rail *link)
{
	struct link_inbound *all = link->draining;

	link->draining = NULL;
	link->draining_count = 0;
	if (all != NULL)
		retire(link, all);
}

/*
 * The other way round: the packets that this end left in a connection's rings are followed until
 * the peer has read them or has gone. They count as in flight, so that the port lets no later ones
 * overtake them, until the peer says that it will see to their order itself.
 */

/* In the rings on which the peer has made none of those requests. */
static uint32_t
count_unread(const struct link_sender *sender, uint32_t without_requests)
{
	uint32_t unread = 0;

	for (uint16_t i = 0; i < sender->ring_count; i++) {
		const struct link_writer *writer = &sender->rings[i].writer;

		if ((link_writer_requests(writer) & without_requests) == 0)
			unread += link_unread(writer->shared_head, writer->shared_tail,
					      writer->depth);
	}
	return unread;
}

/* Adds to each queue's total, and returns whether there is anything left to follow. */
static bool
follow(struct link_rail *link, const struct link_outbound *outbound,
       uint32_t totals[TACK_MAX_QUEUES])
{
	/* A peer that stops has counted its packets, and moved the tails, before it hangs up. */
	const bool gone = link_outbound_is_released(outbound);
	bool left = false;

	for (uint16_t i = 0; i < TACK_MAX_QUEUES && outbound->senders[i] != NULL; i++) {
		/* The port may have come back with fewer queues. */
		const uint16_t txq = i % link->conf.txq_count;
		const uint32_t unread = count_unread(outbound->senders[i], 0);

		if (gone)
			tack_count_drops(
				&link->conf.txqs[txq]->counters.drops[TACK_TX_DROP_FLUSHED],
				unread);
		else
			totals[txq] += count_unread(outbound->senders[i], LINK_REQUEST_LEFT);
		left |= !gone && unread != 0;
	}
	return left;
}

void
link_unread_add(struct link_rail *link, struct link_outbound *outbound)
{
	atomic_fetch_add(&outbound->owners, 1);
	outbound->next_unread = link->unread;
	link->unread = outbound;
	link_unread_tend(link);
}

void
link_unread_tend(struct link_rail *link)
{
	uint32_t totals[TACK_MAX_QUEUES] = { 0 };

	if (link->unread == NULL || link->conf.txq_count == 0)
		return;
	for (struct link_outbound **at = &link->unread, *outbound; (outbound = *at) != NULL;) {
		if (follow(link, outbound, totals)) {
			at = &outbound->next_unread;
		} else {
			*at = outbound->next_unread;
			link_outbound_destroy(outbound);
		}
	}
	for (uint16_t i = 0; i < link->conf.txq_count; i++)
		atomic_store(&link->txqs[i]->left_unread, totals[i]);
}

void
link_unread_clear(struct link_rail *link)
{
	while (link->unread != NULL) {
		struct link_outbound *outbound = link->unread;

		link->unread = outbound->next_unread;
		link_outbound_destroy(outbound);
	}
}
