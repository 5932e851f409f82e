/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A connection's rings outlive it until the application has read them. Each Rx queue reads a chain
 * of receivers, oldest first, so a sender may stop and start while its packets wait.
 */

#include "shm_link.h"

/* Each has a descriptor and some mappings. */
#define MOST_DEPARTED 256
/* Milliseconds that a departed peer's memory stays mapped, and so allocated. */
#define IMPORT_TIME 1000

void
shm_departed_relink(struct shm_link *link)
{
	for (uint16_t i = 0; i < link->conf.rxq_count; i++) {
		struct shm_receiver *chain[MOST_DEPARTED], *next;
		unsigned int count = 0;

		for (struct shm_inbound *at = link->departed; at != NULL; at = at->next_departed)
			if ((at->read_out >> i & 1) == 0)
				chain[count++] = at->receivers[i];
		next = link->inbound == NULL ? NULL : link->inbound->receivers[i];
		/* These pair with shm_rx_oldest(), shm_rx_burst() and shm_rxq_arm(). */
		for (; count != 0; next = chain[--count])
			atomic_store(&chain[count - 1]->successor, next);
		atomic_store(&link->rxqs[i]->receiver, next);
	}
}

/* Ends inbounds that the link has let go of. */
static void
retire(struct shm_link *link, struct shm_inbound *first)
{
	shm_departed_relink(link);
	link->rail->host->quiesce(link->rail);
	while (first != NULL) {
		struct shm_inbound *inbound = first;

		first = inbound->next_departed;
		shm_inbound_finish(inbound);
		shm_remains_add_inbound(inbound);
	}
}

void
shm_departed_add(struct shm_link *link, bool deliver)
{
	struct shm_inbound *inbound = link->inbound, **end = &link->departed;

	link->inbound = NULL;
	if (!deliver) {
		retire(link, inbound);
		return;
	}
	while (*end != NULL)
		end = &(*end)->next_departed;
	*end = inbound;
	inbound->departed_at = shm_now();
	link->departed_count++;
}

bool
shm_departed_is_full(const struct shm_link *link)
{
	return link->departed_count == MOST_DEPARTED;
}

/* Returns whether any packets are left. */
static bool
tend(struct shm_link *link, struct shm_inbound *inbound)
{
	bool left = false;

	for (uint16_t i = 0; i < link->conf.rxq_count; i++) {
		if ((inbound->read_out >> i & 1) != 0 ||
		    shm_receiver_unread(inbound->receivers[i]) == 0) {
			inbound->read_out |= RTE_BIT64(i);
			continue;
		}
		left = true;
		/* The peer may have died between publishing packets and waking their queue. */
		if (atomic_exchange(&link->rxqs[i]->armed, false))
			link->rail->host->wake(link->rail, i);
	}
	if (left && inbound->departed_at != 0 && shm_now() - inbound->departed_at > IMPORT_TIME) {
		shm_inbound_copy_pointers(inbound);
		shm_inbound_drop_imports(inbound, link->rail);
		inbound->departed_at = 0;
	}
	return left;
}

void
shm_departed_tend(struct shm_link *link)
{
	struct shm_inbound *done = NULL;

	if (link->departed == NULL)
		return;
	for (struct shm_inbound **at = &link->departed, *inbound; (inbound = *at) != NULL;) {
		if (tend(link, inbound)) {
			at = &inbound->next_departed;
			continue;
		}
		*at = inbound->next_departed;
		inbound->next_departed = done;
		done = inbound;
		link->departed_count--;
	}
	if (done != NULL)
		retire(link, done);
	else
		shm_departed_relink(link);
}

void
shm_departed_clear(struct shm_link *link)
{
	struct shm_inbound *all = link->departed;

	link->departed = NULL;
	link->departed_count = 0;
	if (all != NULL)
		retire(link, all);
}
