/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The rail's part in a capture. The link's thread turns it on and off, with the lock held, and the
 * bursts copy.
 */

#include "link_rail.h"

struct source {
	struct link_capture_source source;
	const struct link_buffers *buffers;
	const struct link_tx_ring *ring;
	uint32_t held; /* no packet that is still to be found lies before this */
};

static bool
find_held(struct source *source, uint32_t number, struct link_packet *packet)
{
	const struct link_tx_ring *ring = source->ring;
	const struct rte_mbuf *mbuf;
	uint32_t length = 0, count = 0;

	while (source->held != ring->held_out &&
	       (int32_t)(ring->held_number[(source->held - 1) & ring->held_mask] - number) >= 0)
		source->held--;
	if (source->held == ring->held_in)
		return false;
	for (mbuf = ring->held[source->held++ & ring->held_mask];
	     mbuf != NULL && count < LINK_MAX_SEGMENTS; mbuf = mbuf->next, count++) {
		packet->segments[count].bytes = rte_pktmbuf_mtod(mbuf, const uint8_t *);
		packet->segments[count].length = mbuf->data_len;
		length += mbuf->data_len;
	}
	packet->segment_count = count;
	return length == packet->length;
}

static bool
find(struct link_capture_source *general, uint32_t number, struct link_packet *packet)
{
	struct source *source = container_of(general, struct source, source);

	if (!packet->traded)
		return find_held(source, number, packet);
	return atomic_load(&source->ring->slots) != NULL &&
	       link_report_find_buffer(source->buffers, packet);
}

void
link_tx_capture(const struct link_sender *sender, const struct link_tx_ring *ring)
{
	/* Pairs with point_senders(). */
	const struct link_capture_queue *queue =
		atomic_load_explicit(&sender->capture, memory_order_acquire);
	struct source source = {
		.source = { { sender->spare, sender->outbound->layout.spare_size }, find },
		.buffers = &sender->outbound->buffers,
		.ring = ring,
		.held = ring->held_in,
	};

	if (queue != NULL)
		link_capture_unpublished(queue, &ring->writer, &source.source);
}

static void
point_senders(struct link_rail *link, bool on)
{
	const struct link_outbound *outbound = link->session.outbound;

	for (uint16_t i = 0; outbound != NULL && i < link->conf.txq_count; i++) {
		struct link_sender *sender = outbound->senders[i];

		if (sender != NULL && (atomic_load(&sender->capture) != NULL) != on)
			atomic_store(&sender->capture, on ? &link->capture.queues[i] : NULL);
	}
}

void
link_captured_tend(struct link_rail *link)
{
	struct link_capture *capture = &link->capture;
	const struct link_outbound *outbound = link->session.outbound;

	if (link_capture_is_wanted(capture, &link->meeting, link->session.up, link_now())) {
		point_senders(link,
			      link_capture_begin(capture, link->conf.txq_count,
						 outbound != NULL ? &outbound->memory : NULL,
						 outbound != NULL ? &outbound->layout : NULL));
		link_capture_answer(capture);
	} else if (capture->whole.base != NULL) {
		point_senders(link, false);
		link->rail->host->quiesce(link->rail);
		link_capture_end(capture);
	}
}
