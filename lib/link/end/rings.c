/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Makes, retires and frees the two halves of a connection. For the thread that has the link. */

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "end.h"

/* Only the first ring is used, but the peer maps one for each of its Rx queues. */
#define ALL_RINGS (56u << 20)
/* A peer that keeps the rings for so long after hanging up is alive, and will read them. */
#define RELEASE_NS (2000 * END_NS_PER_MS)

static void
free_outbound(struct end_outbound *outbound)
{
	tack_shm_region_unmap(&outbound->memory);
	if (outbound->in_use >= 0)
		close(outbound->in_use);
	free(outbound);
}

/* The peer's port spreads the packets, so any of its queues may be the one that is waited for. */
static bool
all_queues_drop(const struct link_hello *peer)
{
	for (uint16_t i = 0; i < peer->rxq_count; i++)
		if ((peer->lossy_rxqs[i / 32] >> i % 32 & 1) == 0)
			return false;
	return true;
}

int
end_outbound_create(struct tack_link *link, int fds[2])
{
	const struct link_hello *peer = &link->handshake.theirs;
	const uint32_t share = ALL_RINGS / (peer->rxq_count != 0 ? peer->rxq_count : 1);
	struct end_outbound *outbound = link_alloc_apart(sizeof(*outbound));
	int ends[2];

	if (outbound == NULL)
		return -ENOMEM;
	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) {
		const int error = -errno;

		free(outbound);
		return error;
	}
	outbound->in_use = ends[0];
	outbound->layout = (struct link_layout){
		.ring_size = link_min(share / LINK_SLACK * LINK_SLACK, LINK_MAX_RING),
		.depth = END_DESCRIPTORS +
			 link_min(peer->rx_descriptors, LINK_MAX_DEPTH - END_DESCRIPTORS),
		.txq_count = 1,
		.rxq_count = peer->rxq_count,
	};
	fds[0] = tack_shm_region_create(&outbound->memory, "tack-rings",
					link_layout_size(&outbound->layout));
	fds[1] = ends[1];
	if (fds[0] < 0) {
		close(ends[1]);
		free_outbound(outbound);
		return fds[0];
	}
	tack_shm_region_set_node(&outbound->memory, 0, outbound->memory.size, link->name.node);
	if (peer->rxq_count != 0)
		outbound->writer = link_writer_of(outbound->memory.base, &outbound->layout, 0, 0);
	outbound->marks = link_marks_taken(peer);
	outbound->longest_uncut = peer->longest_uncut;
	outbound->wakes = (peer->offers & LINK_OFFER_SLEEP) != 0;
	outbound->lossy = all_queues_drop(peer);
	end_pace_init(&outbound->pace);
	link->outbound = outbound;
	return 0;
}

static void
free_inbound(struct end_inbound *inbound)
{
	tack_shm_region_unmap(&inbound->memory);
	close(inbound->in_use);
	free(inbound);
}

int
end_inbound_create(struct tack_link *link, const struct link_layout *layout, int memory, int in_use)
{
	struct end_inbound *inbound =
		link_alloc_apart(sizeof(*inbound) + layout->txq_count * sizeof(inbound->rings[0]));
	struct end_inbound **last = &link->inbounds;
	int error;

	if (inbound == NULL) {
		close(in_use);
		return -ENOMEM;
	}
	inbound->in_use = in_use;
	inbound->layout = *layout;
	error = link_pages_attach(&inbound->memory, memory, layout);
	if (error != 0) {
		free_inbound(inbound);
		return error;
	}
	for (uint16_t txq = 0; txq < layout->txq_count; txq++) {
		struct end_ring *ring = &inbound->rings[txq];

		link_reader_init(&ring->reader, inbound->memory.base, layout, txq, 0);
		ring->reader.marks = link_marks_taken(&link->handshake.ours);
		ring->spare = link_spare_of(inbound->memory.base, layout, txq);
	}
	while (*last != NULL)
		last = &(*last)->next;
	*last = link->inbound = inbound;
	return 0;
}

void
end_ring_break(struct tack_link *link, struct end_inbound *inbound, struct end_ring *ring)
{
	const uint32_t ready = link_reader_ready(&ring->reader);

	/* Nonsense stands for at least one packet. */
	link->stats.rx_bad_drops += ready != 0 || inbound->broken ? ready : 1;
	link_reader_break(&ring->reader);
	inbound->broken = true;
}

bool
end_inbound_has_packets(struct tack_link *link, struct end_inbound *inbound)
{
	for (uint16_t i = 0; i < inbound->layout.txq_count; i++) {
		if (!link_reader_look(&inbound->rings[i].reader))
			end_ring_break(link, inbound, &inbound->rings[i]);
		if (link_reader_ready(&inbound->rings[i].reader) != 0)
			return true;
	}
	return false;
}

static void
retire_inbound(struct tack_link *link, struct end_inbound *inbound, bool deliver)
{
	inbound->ended = true;
	inbound->broken |= !deliver;
	for (uint16_t i = 0; i < inbound->layout.txq_count; i++) {
		struct end_ring *ring = &inbound->rings[i];

		if (deliver) {
			link_reader_request(&ring->reader, LINK_REQUEST_LEFT);
			continue;
		}
		link_reader_look(&ring->reader);
		link_reader_settle(&ring->reader);
		end_ring_break(link, inbound, ring);
	}
}

/* Returns whether the peer has yet to count, or to read, what it has not read. */
static bool
settle(struct tack_link *link, struct end_outbound *outbound)
{
	uint32_t unseen;
	bool open;

	/* The peer keeps all the rings until the sender has left each. */
	for (uint16_t rxq = 1; rxq < outbound->layout.rxq_count; rxq++) {
		struct link_writer idle =
			link_writer_of(outbound->memory.base, &outbound->layout, 0, rxq);

		link_writer_settle(&idle, &unseen);
	}
	if (outbound->layout.rxq_count == 0)
		return false;
	link_writer_look(&outbound->writer);
	open = link_writer_settle(&outbound->writer, &unseen);
	if (!open)
		link->stats.tx_flushed_drops += unseen;
	return open && unseen != 0;
}

void
end_rings_retire(struct tack_link *link, bool deliver, uint64_t now)
{
	struct end_outbound *outbound = link->outbound;

	if (link->inbound != NULL)
		retire_inbound(link, link->inbound, deliver);
	link->inbound = NULL;
	link->sending = link->outbound = NULL;
	if (outbound == NULL)
		return;
	if (!settle(link, outbound)) {
		free_outbound(outbound);
		return;
	}
	outbound->ended_at = now;
	outbound->next = link->former;
	link->former = outbound;
}

/* Returns whether it is done with. */
static bool
count_unread(struct tack_link *link, struct end_outbound *outbound, uint64_t now)
{
	struct pollfd pipe_end = { .fd = outbound->in_use };

	if (poll(&pipe_end, 1, 0) <= 0)
		return now - outbound->ended_at > RELEASE_NS;
	link_writer_look(&outbound->writer);
	link->stats.tx_flushed_drops += link_writer_in_flight(&outbound->writer);
	return true;
}

unsigned int
end_rings_tend(struct tack_link *link, uint64_t now)
{
	unsigned int kept = 0;

	for (struct end_outbound **at = &link->former, *outbound; (outbound = *at) != NULL;) {
		if (count_unread(link, outbound, now)) {
			*at = outbound->next;
			free_outbound(outbound);
		} else {
			at = &outbound->next;
		}
	}
	for (struct end_inbound **at = &link->inbounds, *inbound; (inbound = *at) != NULL;) {
		if (inbound->ended && inbound != link->held &&
		    !end_inbound_has_packets(link, inbound)) {
			*at = inbound->next;
			free_inbound(inbound);
		} else {
			at = &inbound->next;
			kept++;
		}
	}
	return kept;
}

void
end_rings_free(struct tack_link *link)
{
	for (struct end_outbound *outbound; (outbound = link->former) != NULL;) {
		link->former = outbound->next;
		free_outbound(outbound);
	}
	for (struct end_inbound *inbound; (inbound = link->inbounds) != NULL;) {
		link->inbounds = inbound->next;
		free_inbound(inbound);
	}
}
