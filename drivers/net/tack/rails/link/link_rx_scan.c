/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Looks through the packets that wait in a ring, and leaves the burst's state alone, so any thread
 * may call these beside a burst.
 */

#include "link_rx.h"
#include "monitor.h"

/* A reader of its own. */
struct scan {
	const struct link_inbound *inbound;
	struct link_rx_ring ring;
	uint32_t number; /* of `packet` */
	uint32_t first;	 /* those before it have been read */
	struct link_packet packet;
};

static void
begin(struct scan *scan, const struct link_inbound *inbound, const struct link_rx_ring *of)
{
	*scan = (struct scan){ .inbound = inbound };
	scan->ring.reader = link_reader_snapshot(&of->reader, &scan->first);
	scan->ring.spare = (struct link_spare){ .bytes = of->spare.bytes, .size = of->spare.size };
	scan->ring.borrowings = of->borrowings;
}

static bool
next_packet(struct scan *scan)
{
	struct link_rx_ring *ring = &scan->ring;

	do {
		if ((ring->reader.left == 0 && !link_reader_open_group(&ring->reader)) ||
		    !link_rx_parse(scan->inbound, ring, &scan->packet))
			return false;
		scan->number = (uint32_t)ring->reader.read;
		link_report_pass(&ring->reader, &scan->packet);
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
		unread += link_unread(receiver->rings[i].reader.shared_head,
				      receiver->rings[i].reader.shared_tail,
				      receiver->rings[i].reader.depth);
	return unread;
}

/* The descriptors that a ring's packets would have filled on a NIC, up to about `most`. */
static uint32_t
filled(const struct link_rxq *rxq, const struct link_inbound *inbound,
       const struct link_rx_ring *ring, uint32_t most)
{
	const uint32_t packets =
		link_unread(ring->reader.shared_head, ring->reader.shared_tail, ring->reader.depth);
	struct scan scan;
	uint32_t mbufs = 0;

	if (packets != 0 && link_reader_is_out_of_room(&ring->reader))
		return RTE_MAX(packets, most);
	if (packets == 0 || packets >= most || !rxq->scatter || rxq->room == 0 ||
	    (atomic_load_explicit(&rxq->longest, memory_order_relaxed) <= rxq->room &&
	     (rxq->marks & LINK_KIND_UNCUT) == 0))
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
		struct link_copy *copy =
			(struct link_copy *)(uintptr_t)(ring->spare.bytes + offset);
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
	link_post_withdrawal(ring->reader.shared, UINT64_MAX, first, offset);
	return offset;
}

/* With `copy`, copies for the rings that have none; else finds where the others' copies end. */
static void
visit_rings(struct link_inbound *inbound, uint32_t used[TACK_MAX_QUEUES], bool copy)
{
	const struct link_layout *layout = &inbound->layout;

	for (uint16_t rxq = 0; rxq < layout->rxq_count; rxq++) {
		const struct link_receiver *receiver = inbound->receivers[rxq];

		for (uint16_t i = 0; i < atomic_load(&receiver->polled); i++) {
			const struct link_rx_ring *ring = &receiver->rings[i];
			const size_t txq = (ring->reader.shared -
					    (const struct link_ring *)inbound->memory.base) /
					   layout->rxq_count;
			const bool withdrawn = atomic_load(&ring->reader.shared->withdrawn) != 0;
			const uint32_t end =
				link_min(atomic_load(&ring->reader.shared->copies) >> 32,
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

struct link_receiver *
link_rx_oldest(struct link_receiver *receiver)
{
	struct link_receiver *successor;

	/* Pairs with link_draining_relink(). */
	while ((successor = atomic_load_explicit(&receiver->successor, memory_order_acquire)) !=
		       NULL &&
	       link_receiver_unread(receiver) == 0)
		receiver = successor;
	return receiver;
}

static uint64_t
oldest_left_at(const struct link_rxq *rxq)
{
	for (const struct link_receiver *receiver = atomic_load(&rxq->receiver); receiver != NULL;
	     receiver = atomic_load(&receiver->successor))
		if (link_receiver_unread(receiver) != 0)
			return atomic_load(&receiver->inbound->left_at);
	return 0;
}

void
link_rxq_update_left_at(struct link_rxq *rxq)
{
	uint64_t old = atomic_load(rxq->left_at), now;

	/* The burst and the link's thread both come here, and neither may put an older answer back.
	 */
	do
		now = oldest_left_at(rxq);
	while (now != old && !atomic_compare_exchange_strong(rxq->left_at, &old, now));
}

int
link_rxq_arm(void *queue, bool arm)
{
	struct link_rxq *rxq = queue;
	struct link_receiver *receiver;

	/* New rings begin with a nap, so a connection that this misses wakes the queue too. */
	atomic_store(&rxq->armed, arm);
	receiver = atomic_load(&rxq->receiver);
	if (!arm || receiver == NULL)
		return 0;
	for (; receiver != NULL; receiver = atomic_load(&receiver->successor))
		for (uint16_t i = 0; i < receiver->ring_count; i++)
			link_reader_nap(&receiver->rings[i].reader);
	/* Pairs with link_writer_naps(): either it sees the new nap, or this sees the new head. */
	atomic_thread_fence(memory_order_seq_cst);
	if (link_rxq_waiting(rxq) != 0 && atomic_exchange(&rxq->armed, false))
		rxq->rail->host->wake(rxq->rail, rxq->index);
	return 0;
}

int
link_rxq_monitor(void *queue, struct rte_power_monitor_cond *condition)
{
	struct link_rxq *rxq = queue;
	struct link_receiver *first = atomic_load(&rxq->receiver);
	struct link_receiver *receiver = first != NULL ? link_rx_oldest(first) : NULL;
	const uint16_t rings = receiver != NULL ? atomic_load(&receiver->polled) : 0;

	/* The heads of several Tx queues lie in as many cache lines. */
	if (rings > 1)
		return -ENOTSUP;
	if (rings == 0) {
		*condition =
			tack_monitor(&rxq->receiver, sizeof(first), UINT64_MAX, (uintptr_t)first);
		return 0;
	}
	if (!atomic_load_explicit(&receiver->inbound->monitored, memory_order_relaxed))
		atomic_store(&receiver->inbound->monitored, true);
	*condition = tack_monitor(receiver->rings[0].reader.shared_head, sizeof(uint64_t),
				  UINT32_MAX, (uint32_t)receiver->rings[0].reader.read);
	return 0;
}
