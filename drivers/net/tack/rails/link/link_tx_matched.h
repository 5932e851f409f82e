/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Tells the receiver which rules its packets have met. Only the Tx queue's own thread runs it. */

#ifndef TACK_LINK_TX_MATCHED_H
#define TACK_LINK_TX_MATCHED_H

#include "link_tx.h"

/*
 * For a set of packets that has been written since the ring had sent `before`. It is only a hint:
 * without it the receiver matches them itself.
 */
static inline void
link_write_matched(struct link_tx_ring *ring, const struct tack_placement *placement,
		   uint64_t chosen, uint64_t before)
{
	const uint32_t count = link_count(chosen), bytes = LINK_MATCHED_SIZE(count);
	struct link_matched *matched = (void *)(ring->writer.groups + ring->writer.head);
	uint32_t *rule = matched->rules;

	if (unlikely(ring->writer.sent - before != count || ring->writer.head == 0 ||
		     bytes > ring->writer.size - ring->writer.head ||
		     bytes + ring->kept_room > link_writer_room(&ring->writer)))
		return;
	*matched = (struct link_matched){
		.report = { .kinds = LINK_KINDS_MATCHED,
			    .report_lines = bytes / LINK_LINE,
			    .lines = bytes / LINK_LINE },
		.version = placement->rules_version,
		.first = (uint32_t)before,
		.count = count,
	};
	for (; chosen != 0; chosen &= chosen - 1)
		*rule++ = placement->rules[rte_bsf64(chosen)];
	link_writer_advance(&ring->writer, 0, bytes);
}

#endif /* TACK_LINK_TX_MATCHED_H */
