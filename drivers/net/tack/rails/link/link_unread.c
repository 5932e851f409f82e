/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Follows the packets that this end left in a connection's rings, until the peer has read them or
 * has gone. Meanwhile they count as in flight, so that the port lets no later ones overtake them.
 */

#include <poll.h>

#include "link_rail.h"

static uint32_t
count_unread(const struct link_sender *sender)
{
	uint32_t unread = 0;

	for (uint16_t i = 0; i < sender->ring_count; i++)
		unread += link_unread(sender->rings[i].shared_head, sender->rings[i].shared_tail,
				     sender->rings[i].depth);
	return unread;
}

/* Adds to each queue's total, and returns whether there is anything left to follow. */
static bool
follow(struct link_rail *link, const struct link_outbound *outbound, uint32_t totals[TACK_MAX_QUEUES])
{
	struct pollfd pipe_end = { .fd = outbound->loans_out };
	/* A peer that stops has counted its packets, and moved the tails, before it hangs up. */
	const bool gone = poll(&pipe_end, 1, 0) > 0;
	bool left = false;

	for (uint16_t i = 0; i < TACK_MAX_QUEUES && outbound->senders[i] != NULL; i++) {
		/* The port may have come back with fewer queues. */
		const uint16_t txq = i % link->conf.txq_count;
		const uint32_t unread = count_unread(outbound->senders[i]);

		if (gone)
			tack_count_drops(
				&link->conf.txqs[txq]->counters.drops[TACK_TX_DROP_FLUSHED],
				unread);
		else
			totals[txq] += unread;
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
