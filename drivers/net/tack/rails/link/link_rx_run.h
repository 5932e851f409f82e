/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What the Rx burst's loops share. Only the queue's own thread runs it. */

#ifndef TACK_LINK_RX_RUN_H
#define TACK_LINK_RX_RUN_H

#include "link_rx.h"

/* Packets of one group, taken in one loop. */
struct link_run {
	struct rte_mbuf **pkts;
	uint32_t count;
	uint32_t bytes;
	uint32_t lent;
	bool types;
	struct tack_ptype_guess guess;
};

/* The longest packet that can be copied in whole lines. */
static inline uint32_t
link_longest_simple(const struct link_rxq *rxq)
{
	return link_min(atomic_load_explicit(&rxq->longest, memory_order_relaxed),
			RTE_ALIGN_FLOOR(rxq->room, LINK_LINE));
}

static __rte_always_inline struct link_run
link_begin_run(const struct link_rxq *rxq, struct rte_mbuf **pkts, uint32_t count)
{
	const bool types = atomic_load_explicit(&rxq->packet_types, memory_order_relaxed);

	return (struct link_run){ .pkts = pkts,
				  .count = count,
				  .types = types,
				  .guess = tack_ptype_guess_begin(&rxq->ptypes, types) };
}

static __rte_always_inline void
link_end_run(struct link_rxq *rxq, struct link_receiver *receiver, struct link_run *run,
	     uint32_t taken)
{
	if (run->types)
		tack_ptype_guess_end(&run->guess, &rxq->ptypes, run->pkts, taken);
	receiver->counters->bytes += run->bytes;
}

#endif /* TACK_LINK_RX_RUN_H */
