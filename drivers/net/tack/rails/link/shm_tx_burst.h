/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The Tx burst: the plain path, and timing. Compiled once for each instruction set. */

#ifndef TACK_SHM_TX_BURST_H
#define TACK_SHM_TX_BURST_H

#include <rte_cycles.h>
#include <rte_prefetch.h>

#include "shm_tx_steer.h"

/* Sends up to SHM_MAX_GROUP packets on the queue's own ring. */
static __rte_noinline uint32_t
shm_send_home(struct shm_sender *sender, struct rte_mbuf **pkts, uint32_t count)
{
	struct shm_burst burst = { .sender = sender, .pkts = pkts };
	struct shm_tx_ring *ring = sender->home;
	const uint32_t head = ring->head;
	uint32_t taken;

	if (unlikely((shm_tx_requests(sender, ring) & SHM_REQUEST_STOPPED) != 0)) {
		shm_tx_drop(sender, pkts, count, TACK_TX_DROP_QUEUE_STOPPED);
		return count;
	}
	shm_survey(&burst, count);
	shm_allow_pointers(&burst);
	taken = shm_make_room(&burst, ring, count);
	if (unlikely(!burst.simple))
		taken = shm_tx_fit_chains(&burst, ring, taken);
	if (likely(taken != 0))
		taken -= shm_count(shm_write(&burst, ring, shm_first(taken), false));
	if (likely(ring->head != head)) {
		if (sender->setting.stream)
			shm_stream_fence();
		shm_announce(sender, ring);
		shm_free_copied(&burst);
	}
	return likely(taken != 0) ? taken : shm_tx_meet_full_ring(sender, ring, pkts, count);
}

static inline uint16_t
shm_send(struct shm_sender *sender, struct rte_mbuf **pkts, uint16_t count)
{
	/* Pairs with the store in shm_session.c. */
	const struct tack_classifier *classifier =
		atomic_load_explicit(&sender->outbound->classifier, memory_order_acquire);
	uint32_t sent = 0, taken;

	/* After a short count, the next step takes a fresh look before it gives up. */
	do {
		const uint32_t step = shm_min(count - sent, SHM_MAX_GROUP);

		taken = classifier == NULL
				? shm_send_home(sender, pkts + sent, step)
				: shm_send_steered(sender, classifier, pkts + sent, step);
		sent += taken;
	} while (sent < count && taken != 0);
	return sent;
}

static inline uint16_t
shm_tx_burst(struct shm_txq *txq, struct rte_mbuf **pkts, uint16_t count)
{
	/* Pairs with the store in shm_session.c. */
	struct shm_sender *sender = atomic_load_explicit(&txq->sender, memory_order_acquire);
	struct tack_tuner *tuner = &txq->port->tuner;
	struct tack_tuner_glimpse glimpse = { 0 };
	uint32_t distance = 0;
	uint64_t begin = 0;
	uint16_t sent, carried;

	if (unlikely(sender == NULL))
		return 0;
	if (unlikely(count == 0)) {
		if (shm_sender_holds_any(sender))
			shm_sender_reclaim(sender, UINT32_MAX);
		return 0;
	}
	if (unlikely(tack_tuner_due(tuner))) {
		shm_sender_choose(sender, tuner);
		distance = shm_tx_prepare_sample(sender->home, tuner->wants_distance);
		glimpse = tack_tuner_glimpse(pkts[0]);
		begin = rte_rdtsc();
	}
	carried = sent = shm_send(sender, pkts, count);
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

		shm_tx_sample(txq, sender, &sample);
	}
	tack_tuner_count(tuner, count, carried);
	return sent;
}

#endif /* TACK_SHM_TX_BURST_H */
