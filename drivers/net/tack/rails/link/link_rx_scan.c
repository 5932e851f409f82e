/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Looks through the packets that wait in a ring, and leaves the burst's state alone. */

#include "link_rx.h"

/* A reader of its own. What it finds is stale, though harmless, if the ring is written meanwhile.
 */
struct scan {
	const struct link_inbound *inbound;
	struct link_rx_ring ring;
	uint32_t number; /* of `packet` */
	uint32_t first;	 /* those before it have been read */
	struct link_packet packet;
};

static bool
open_group(struct link_rx_ring *ring)
{
	while (ring->tail != ring->head) {
		const uint8_t *group = ring->groups + ring->tail;
		const struct link_report report = link_read_report(group);

		if (!link_rx_is_sound(ring, report))
			return false;
		ring->end = group + report.lines * LINK_LINE;
		if (report.packets != 0) {
			link_rx_enter_group(ring, group, report);
			return true;
		}
		link_rx_close_group(ring);
	}
	return false;
}

static void
begin(struct scan *scan, const struct link_inbound *inbound, const struct link_rx_ring *of)
{
	/* The tail first, or it could pass the head. */
	const uint64_t tail = atomic_load_explicit(of->shared_tail, memory_order_acquire);
	const uint64_t head = atomic_load_explicit(of->shared_head, memory_order_acquire);
	struct link_rx_ring *ring = &scan->ring, counter;
	uint32_t packets = 0;

	*scan = (struct scan){ .inbound = inbound, .first = (uint32_t)tail };
	*ring = (struct link_rx_ring){
		.groups = of->groups,
		.size = of->size,
		.spare = of->spare,
		.borrowings = of->borrowings,
		.tail = RTE_ALIGN_FLOOR((uint32_t)(tail >> 32) % of->size, LINK_LINE),
		.head = RTE_ALIGN_FLOOR((uint32_t)(head >> 32) % of->size, LINK_LINE),
		.sent = (uint32_t)head,
		.read = (uint32_t)head - LINK_MAX_GROUP,
	};
	/* The burst may be in the middle of the first group, so the numbers come from the head. */
	for (counter = *ring; open_group(&counter); link_rx_close_group(&counter))
		packets += counter.left;
	ring->read = ring->sent - packets;
}

static bool
next_packet(struct scan *scan)
{
	struct link_rx_ring *ring = &scan->ring;

	do {
		if ((ring->left == 0 && !open_group(ring)) ||
		    !link_rx_parse(scan->inbound, ring, &scan->packet))
			return false;
		scan->number = (uint32_t)ring->read;
		ring->word = scan->packet.next_word;
		ring->bytes = scan->packet.next_bytes;
		link_rx_advance(ring, 1);
	} while ((int32_t)(scan->number - scan->first) < 0);
	return true;
}

uint32_t
link_receiver_unread(const struct link_receiver *receiver)
{
	const uint16_t polled = atomic_load_explicit(&receiver->polled, memory_order_relaxed);
	uint32_t unread = 0;

	if (atomic_load_explicit(&receiver->inbound->broken, memory_order_relaxed))
		return 0;
	for (uint16_t i = 0; i < polled; i++)
		unread += link_unread(receiver->rings[i].shared_head, receiver->rings[i].shared_tail,
				     receiver->rings[i].depth);
	return unread;
}

/* Whether the sender may have been refused for want of bytes. */
static bool
is_out_of_room(const struct link_rx_ring *ring)
{
	const uint32_t tail = atomic_load_explicit(ring->shared_tail, memory_order_acquire) >> 32;
	const uint32_t head = atomic_load_explicit(ring->shared_head, memory_order_acquire) >> 32;

	return head - tail + (head >= tail ? 0 : ring->size) > ring->size - LINK_NEARLY_FULL;
}

/* The descriptors that a ring's packets would have filled on a NIC, up to about `most`. */
static uint32_t
filled(const struct link_rxq *rxq, const struct link_inbound *inbound, const struct link_rx_ring *ring,
       uint32_t most)
{
	const uint32_t packets = link_unread(ring->shared_head, ring->shared_tail, ring->depth);
	struct scan scan;
	uint32_t mbufs = 0;

	if (packets != 0 && is_out_of_room(ring))
		return RTE_MAX(packets, most);
	if (packets == 0 || packets >= most || !rxq->scatter || rxq->room == 0 ||
	    atomic_load_explicit(&rxq->longest, memory_order_relaxed) <= rxq->room)
		return packets;
	for (begin(&scan, inbound, ring); mbufs < most && next_packet(&scan);)
		mbufs += (scan.packet.length + rxq->room - 1) / rxq->room;
	return RTE_MAX(packets, mbufs);
}

int
link_rxq_waiting(void *queue)
{
	const struct link_rxq *rxq = queue;
	uint32_t waiting = 0;

	for (const struct link_receiver *receiver = atomic_load(&rxq->receiver);
	     receiver != NULL && waiting < rxq->descriptors;
	     receiver = atomic_load(&receiver->successor))
		for (uint16_t i = 0; i < atomic_load(&receiver->polled); i++)
			waiting += filled(rxq, receiver->inbound, &receiver->rings[i],
					  rxq->descriptors);
	return (int)link_min(waiting, rxq->descriptors);
}

/* Does what the sender would have done at a stop. Returns where the copies end. */
static uint32_t
copy_ring(const struct link_inbound *inbound, const struct link_rx_ring *ring, uint32_t first)
{
	struct scan scan;
	const struct link_packet *packet = &scan.packet;
	uint32_t offset = first;

	for (begin(&scan, inbound, ring); next_packet(&scan);) {
		struct link_copy *copy = (struct link_copy *)(uintptr_t)(ring->spare + offset);
		uint8_t *to = copy->bytes;

		if ((packet->mini[0] & LINK_MINI_POINTER) == 0 || packet->unmapped ||
		    offset + LINK_COPY_SIZE(packet->length) > inbound->layout.spare_size)
			continue;
		copy->packet = scan.number;
		copy->length = packet->length;
		for (uint32_t i = 0; i < packet->segment_count; to += packet->segments[i++].length)
			memcpy(to, packet->segments[i].bytes, packet->segments[i].length);
		offset += LINK_COPY_SIZE(packet->length);
	}
	atomic_store_explicit(&ring->shared->copies, (uint64_t)offset << 32 | first,
			      memory_order_relaxed);
	/* Pairs with find_copy() in link_rx_slow.c. */
	atomic_store_explicit(&ring->shared->withdrawn, UINT64_MAX, memory_order_release);
	return offset;
}

/* With `copy`, copies for the rings that have none. Otherwise, finds where the others' copies end.
 */
static void
visit_rings(struct link_inbound *inbound, uint32_t used[TACK_MAX_QUEUES], bool copy)
{
	const struct link_layout *layout = &inbound->layout;

	for (uint16_t rxq = 0; rxq < layout->rxq_count; rxq++) {
		const struct link_receiver *receiver = inbound->receivers[rxq];

		for (uint16_t i = 0; i < atomic_load(&receiver->polled); i++) {
			const struct link_rx_ring *ring = &receiver->rings[i];
			const size_t txq =
				(ring->shared - (const struct link_ring *)inbound->memory.base) /
				layout->rxq_count;
			const bool withdrawn = atomic_load(&ring->shared->withdrawn) != 0;
			const uint32_t end = link_min(atomic_load(&ring->shared->copies) >> 32,
						     layout->spare_size);

			if (withdrawn && !copy)
				used[txq] = RTE_MAX(used[txq], LINK_LINES(end));
			else if (!withdrawn && copy)
				used[txq] = copy_ring(inbound, ring, used[txq]);
		}
	}
}

void
link_inbound_copy_pointers(struct link_inbound *inbound)
{
	uint32_t used[TACK_MAX_QUEUES] = { 0 };

	visit_rings(inbound, used, false);
	visit_rings(inbound, used, true);
}
