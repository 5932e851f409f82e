/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What the link's thread does about Rx queues that take no packets, at either end. Under the lock.
 */

#include "link_rail.h"
#include "logs.h"

/* Milliseconds that a refused sender's packets wait before the queue is named. */
#define PATIENCE 1000

static void
note_refusal(struct link_wait waits[TACK_MAX_QUEUES], const struct link_sender *sender,
	     uint64_t now)
{
	/* Any of its rings may be the one that has the descriptors. */
	for (uint16_t i = 0; i < sender->ring_count; i++) {
		const struct link_tx_ring *ring = &sender->rings[i];

		if (waits[i].ring != NULL || ring->lossy ||
		    link_unread(ring->writer.shared_head, ring->writer.shared_tail,
				ring->writer.depth) == 0)
			continue;
		waits[i].ring = ring;
		waits[i].until = (uint32_t)atomic_load(ring->writer.shared_head);
		waits[i].since = now;
	}
}

void
link_watch_peer_queues(struct link_rail *link)
{
	struct link_session *session = &link->session;
	struct link_sender *const *senders = session->outbound->senders;
	const uint64_t now = link_now();

	for (uint16_t i = 0; i < TACK_MAX_QUEUES && senders[i] != NULL; i++)
		if (atomic_load(&senders[i]->refused) &&
		    atomic_exchange(&senders[i]->refused, false))
			note_refusal(session->waits, senders[i], now);
	for (uint16_t i = 0; i < session->handshake.theirs.rxq_count; i++) {
		struct link_wait *wait = &session->waits[i];

		if (wait->ring == NULL) {
			/* It is named again only after a time without any refusal. */
			wait->told &= now - wait->since <= PATIENCE;
		} else if ((int32_t)((uint32_t)atomic_load(wait->ring->writer.shared_tail) -
				     wait->until) >= 0) {
			wait->ring = NULL;
			wait->since = now;
		} else if (!wait->told && now - wait->since > PATIENCE) {
			wait->told = true;
			TACK_LOG(
				WARNING,
				"link %s: the peer's Rx queue %u is full, and holds the sender up; "
				"the peer must poll it, stop it, or set rx_drop=1",
				link_name(link), i);
		}
	}
}

static void
watch_inbound(struct link_rail *link, struct link_inbound *inbound)
{
	for (uint16_t rxq = 0; rxq < link->conf.rxq_count; rxq++) {
		struct link_receiver *receiver = inbound->receivers[rxq];

		if (link->conf.rxqs[rxq]->drop_when_full)
			link_receiver_count_missed(receiver);
		if ((link->stopped_rxqs >> rxq & 1) == 0 || link_receiver_unread(receiver) == 0)
			continue;
		for (uint16_t i = 0; i < receiver->ring_count; i++) {
			link_rx_look(receiver, &receiver->rings[i]);
			link_rx_discard(receiver, &receiver->rings[i]);
		}
	}
}

void
link_watch_own_queues(struct link_rail *link)
{
	for (struct link_inbound *at = link->draining; at != NULL; at = at->next_draining)
		watch_inbound(link, at);
	if (link->inbound != NULL)
		watch_inbound(link, link->inbound);
}
