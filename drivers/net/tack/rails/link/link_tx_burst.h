/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The Tx burst: the plain path, and timing. Compiled once for each instruction set. */

#ifndef TACK_LINK_TX_BURST_H
#define TACK_LINK_TX_BURST_H

#include <rte_cycles.h>
#include <rte_prefetch.h>

#include "link_tx_steer.h"

/* Sends up to LINK_MAX_GROUP packets on the queue's own ring. */
static __rte_noinline uint32_t
link_send_home(struct link_sender *sender, struct rte_mbuf **pkts, uint32_t count)
{
	struct link_burst burst = { .sender = sender, .pkts = pkts };
	struct link_tx_ring *ring = sender->home;
	const uint32_t head = ring->head;
	uint32_t taken;

	if (unlikely((link_tx_requests(sender, ring) & LINK_REQUEST_STOPPED) != 0)) {
		link_tx_drop(sender, pkts, count, TACK_TX_DROP_QUEUE_STOPPED);
		return count;
	}
	link_summarize(&burst, count);
	link_allow_pointers(&burst);
	taken = link_make_room(&burst, ring, count);
	if (unlikely(!burst.simple))
		taken = link_tx_fit_chains(&burst, ring, taken);
	if (likely(taken != 0))
		taken -= link_count(link_write(&burst, ring, link_first(taken), false));
	if (likely(ring->head != head)) {
		if (sender->setting.stream)
			link_stream_fence();
		link_announce(sender, ring);
		link_free_copied(&burst);
	}
	return likely(taken != 0) ? taken : link_tx_meet_full_ring(sender, ring, pkts, count);
}

static inline uint16_t
link_send(struct link_sender *sender, struct rte_mbuf **pkts, uint16_t count)
{
	/* Pairs with the store in link_session.c. */
	const struct tack_classifier *classifier =
		atomic_load_explicit(&sender->outbound->classifier, memory_order_acquire);
	uint32_t sent = 0, taken;

	/* After a short count, the next step takes a fresh look before it gives up. */
	do {
		const uint32_t step = link_min(count - sent, LINK_MAX_GROUP);

		taken = classifier == NULL
				? link_send_home(sender, pkts + sent, step)
				: link_send_steered(sender, classifier, pkts + sent, step);
		sent += taken;
	} while (sent < count && taken != 0);
	return sent;
}

static inline uint16_t
link_tx_burst(struct link_txq *txq, struct rte_mbuf **pkts, uint16_t count)
{
	/* Pairs with the store in link_session.c. */
	struct link_sender *sender = atomic_load_explicit(&txq->sender, memory_order_acquire);
	struct tack_tuner *tuner = &txq->rail_txq->tuner;
	struct tack_tuner_glimpse glimpse = { 0 };
	uint32_t distance = 0;
	uint64_t begin = 0;
	uint16_t sent, carried;

	if (unlikely(sender == NULL))
		return 0;
	if (unlikely(count == 0)) {
		if (link_sender_holds_any(sender))
			link_sender_reclaim(sender, UINT32_MAX);
		return 0;
	}
	if (unlikely(tack_tuner_due(tuner))) {
		link_sender_choose(sender, tuner);
		distance = link_tx_prepare_sample(sender->home, tuner->wants_distance);
		glimpse = tack_tuner_glimpse(pkts[0]);
		begin = rte_rdtsc();
	}
	carried = sent = link_send(sender, pkts, count);
	/* The controller must not take a full ring for a quick one. */
	if (unlikely(sender->missed != 0)) {
		carried -= sender->missed;
		sender->missed = 0;
	}
	if (unlikely(begin != 0)) {
		struct tack_tuner_sample sample = { .begin = begin,
						    .end = rte_rdtsc(),
						    .sent = carried,
						    .distance = distance,
						    .glimpse = glimpse };

		link_tx_sample(txq, sender, &sample);
	}
	tack_tuner_count(tuner, count, carried);
	return sent;
}

#endif /* TACK_LINK_TX_BURST_H */
