/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A connection's rings outlive it until the application has read them. Each Rx queue reads a chain
 * of receivers, oldest first, so a sender may stop and start while its packets wait.
 */

#include "link_rail.h"

/* Each has a descriptor and some mappings. */
#define MOST_DRAINING 256
/* Milliseconds that a draining peer's memory stays mapped, and so allocated. */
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
link_draining_add(struct link_rail *link, bool deliver)
{
	struct link_inbound *inbound = link->inbound, **end = &link->draining;

	link->inbound = NULL;
	if (!deliver) {
		retire(link, inbound);
		return;
	}
	while (*end != NULL)
		end = &(*end)->next_draining;
	*end = inbound;
	inbound->ended_at = link_now();
	link->draining_count++;
}

bool
link_draining_is_full(const struct link_rail *link)
{
	return link->draining_count == MOST_DRAINING;
}

/* Returns whether any packets are left. */
static bool
tend(struct link_rail *link, struct link_inbound *inbound)
{
	bool left = false;

	for (uint16_t i = 0; i < link->conf.rxq_count; i++) {
		if ((inbound->read_out >> i & 1) != 0 ||
		    link_receiver_unread(inbound->receivers[i]) == 0) {
			inbound->read_out |= RTE_BIT64(i);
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
