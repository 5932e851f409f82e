/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Makes and ends the sending half of a connection. Control side; no burst sees it meanwhile. */

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include <link_pages.h>

#include "link_tx.h"

/*
 * A ring is as large as these allow, whatever its depth: by the time the sender comes round, the
 * lines have left the receiver's cache and are quick to claim.
 */
#define ALL_RINGS (56u << 20)
/* Address space for copies of held packets, which bounds how many the queues hold. */
#define ALL_COPIES (160u << 20)
#define LAST_BYTES (LINK_MAX_LAST * LINK_LINES(TACK_MAX_FRAME))
/* Address space for what overflows one Tx queue's lossy rings, which bounds their depth. */
#define ALL_OVERFLOW (1u << 30)
#define MOST_LOSSY_DEPTH 32768u
/* A ring that only steering uses holds so many times its share of the descriptors. */
#define HELD_SHARES 4

static_assert(ALL_COPIES + LAST_BYTES + ALL_OVERFLOW + 2 * LINK_SLACK <= LINK_MAX_SPARE,
	      "the peer allows that much");
static_assert(LINK_TX_ROOM_FOR(LINK_MAX_UNCUT, LINK_MAX_SEGMENTS) +
			      LINK_TX_SPARE_ROOM(LINK_MAX_UNCUT) <
		      LINK_MIN_UNCUT_RING,
	      "an empty ring takes any packet");

static uint32_t
longest_packet(const struct link_outbound_terms *terms)
{
	return RTE_MAX(terms->longest_uncut, TACK_MAX_FRAME);
}

/* The depth of the lossy rings, or 0 if there are none. */
static uint32_t
lossy_depth(const struct link_layout *layout, const struct link_outbound_terms *terms)
{
	if (terms->lossy_rxqs == 0 || layout->rxq_count == 0)
		return 0;
	return link_min(link_min(layout->depth, MOST_LOSSY_DEPTH),
			ALL_OVERFLOW / LINK_LINES(longest_packet(terms)) / layout->rxq_count);
}

static uint32_t
overflow_size(const struct link_layout *layout, const struct link_outbound_terms *terms)
{
	const uint32_t slots = layout->rxq_count * lossy_depth(layout, terms);

	return RTE_ALIGN_CEIL(slots * LINK_LINES(longest_packet(terms)), LINK_SLACK);
}

/* A line for each packet that overflows, and so much more that the ring never looks full. */
static uint32_t
overflow_room(uint32_t depth)
{
	return depth == 0 ? 0 : RTE_ALIGN_CEIL(depth * LINK_LINE + LINK_NEARLY_FULL, LINK_SLACK);
}

/* Room for a stop's copies. It is only address space until then, but ulimit -f counts it. */
static uint32_t
plan_copies(const struct link_layout *layout, uint32_t held, uint32_t longest)
{
	const uint32_t copies = link_min(held * LINK_COPY_SIZE(longest),
					 ALL_COPIES / RTE_MAX(layout->txq_count, 1));
	uint64_t size = RTE_ALIGN_CEIL(copies + LAST_BYTES, LINK_SLACK);
	const size_t rest = link_layout_size(layout);
	struct rlimit limit;

	if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && layout->txq_count != 0)
		size = limit.rlim_cur < rest
			       ? 0
			       : RTE_MIN(size, (limit.rlim_cur - rest) / layout->txq_count);
	return RTE_ALIGN_FLOOR(size, LINK_SLACK);
}

static struct link_layout
plan_layout(const struct tack_rail_conf *conf, const struct link_outbound_terms *terms)
{
	struct link_layout layout = { .txq_count = conf->txq_count,
				      .rxq_count = terms->peer_rxq_count };
	uint32_t descriptors = 1, size;

	for (uint16_t i = 0; i < conf->txq_count; i++)
		descriptors = RTE_MAX(descriptors, conf->txqs[i]->descriptors);
	/* As on a wire, both ends' descriptors hold packets. */
	layout.depth = link_min(descriptors + link_min(terms->peer_descriptors, LINK_MAX_DEPTH),
				LINK_MAX_DEPTH);
	size = ALL_RINGS / RTE_MAX(layout.txq_count * layout.rxq_count, 1);
	size = RTE_ALIGN_FLOOR(size, LINK_SLACK);
	size = RTE_MAX(size, longest_packet(terms) > TACK_MAX_FRAME ? LINK_MIN_UNCUT_RING
								    : LINK_MIN_RING);
	layout.ring_size =
		link_min(size + overflow_room(lossy_depth(&layout, terms)), LINK_MAX_RING);
	layout.spare_size = overflow_size(&layout, terms);
	layout.spare_size +=
		plan_copies(&layout, terms->share ? descriptors : 0, longest_packet(terms));
	return layout;
}

static uint32_t
slots_of(const struct link_sender *sender, const struct link_tx_ring *ring)
{
	uint32_t slots = sender->descriptors;

	if (ring != sender->home)
		slots = link_min(slots,
				 RTE_MAX(HELD_SHARES * slots / sender->ring_count, LINK_MAX_GROUP));
	slots = rte_align32pow2(slots);
	return sender->outbound->lend ? link_min(slots, LINK_MAX_LOANS) : slots;
}

static void *
carve(uint8_t *base, size_t *used, size_t size)
{
	*used += link_apart(size);
	return base == NULL ? NULL : base + *used - link_apart(size);
}

/* Gives each ring its arrays, and returns their size in all. With NULL it only measures. */
static size_t
lay_out_slots(struct link_sender *sender, uint8_t *base)
{
	size_t used = 0;

	for (uint16_t rxq = 0; rxq < sender->ring_count; rxq++) {
		struct link_tx_ring *ring = &sender->rings[rxq];
		const uint32_t slots = slots_of(sender, ring);

		ring->held_mask = slots - 1;
		ring->held = carve(base, &used, slots * sizeof(ring->held[0]));
		ring->held_number = carve(base, &used, slots * sizeof(ring->held_number[0]));
		if (sender->outbound->lend)
			ring->loans = carve(base, &used, slots * sizeof(ring->loans[0]));
		/* Or the arrays, whose sizes are powers of two, would compete for cache sets. */
		used += LINK_APART;
	}
	return used;
}

static int
add_sender(struct link_outbound *outbound, uint16_t txq, struct tack_rail_txq *rail_txq,
	   const struct link_outbound_terms *terms)
{
	const uint32_t depth = lossy_depth(&outbound->layout, terms);
	const uint32_t copies =
		outbound->layout.spare_size - overflow_size(&outbound->layout, terms);
	const uint16_t ring_count = outbound->layout.rxq_count;
	struct link_sender *sender =
		link_alloc_apart(sizeof(*sender) + ring_count * sizeof(sender->rings[0]));
	int error = 0;

	if (sender == NULL)
		return -ENOMEM;
	outbound->senders[txq] = sender;
	sender->outbound = outbound;
	sender->counters = &rail_txq->counters;
	sender->home = &sender->rings[link_layout_home(&outbound->layout, txq)];
	sender->descriptors = RTE_MAX(rail_txq->descriptors, 1);
	sender->longest = TACK_MAX_FRAME;
	sender->index = txq;
	sender->ring_count = ring_count;
	sender->wakes = terms->wakes;
	sender->lossy = terms->lossy_rxqs != 0;
	sender->spare = outbound->memory.base + link_layout_spare(&outbound->layout, txq);
	sender->overflow_at = copies;
	if (outbound->share)
		sender->hold_limit =
			link_min(sender->descriptors, (copies - link_min(copies, LAST_BYTES)) /
							      LINK_COPY_SIZE(outbound->longest));
	for (uint16_t rxq = 0; rxq < ring_count; rxq++) {
		struct link_tx_ring *ring = &sender->rings[rxq];

		ring->writer = link_writer_of(outbound->memory.base, &outbound->layout, txq, rxq);
		ring->lossy = (terms->lossy_rxqs >> rxq & 1) != 0;
		ring->kept_room = LINK_LAST_ROOM + (ring->lossy ? overflow_room(depth) : 0);
		if (ring->lossy)
			ring->writer.depth = depth;
		ring->window = ring->writer.depth;
	}
	link_sender_choose(sender, &rail_txq->tuner);
	/* Slots that no packet uses take no memory. */
	if (outbound->share)
		error = tack_shm_region_reserve(&outbound->slots[txq], lay_out_slots(sender, NULL));
	if (outbound->share && error == 0)
		lay_out_slots(sender, outbound->slots[txq].base);
	return error;
}

int
link_outbound_create(const struct tack_rail_conf *conf, const struct link_outbound_terms *terms,
		     struct link_outbound **result, int fds[2])
{
	struct link_outbound *outbound = calloc(1, sizeof(*outbound));
	int ends[2] = { -1, -1 }, error = 0;

	if (outbound == NULL)
		return -ENOMEM;
	outbound->owners = 1;
	outbound->socket = terms->socket;
	outbound->share = terms->share;
	outbound->lend = terms->lend;
	outbound->marks = terms->marks;
	outbound->longest_uncut = terms->longest_uncut;
	outbound->longest = longest_packet(terms);
	outbound->layout = plan_layout(conf, terms);
	outbound->steered_lap = LINK_MAX_RING / RTE_MAX(conf->txq_count * terms->peer_rxq_count, 1);
	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
		error = -errno;
	outbound->loans_out = ends[0];
	fds[1] = ends[1];
	fds[0] = tack_shm_region_create(&outbound->memory, "tack-rings",
					link_layout_size(&outbound->layout));
	if (fds[0] < 0)
		error = fds[0];
	/* A peer with no Rx queue gets nothing, as if the link were down. */
	for (uint16_t i = 0; error == 0 && terms->peer_rxq_count != 0 && i < conf->txq_count; i++)
		error = add_sender(outbound, i, conf->txqs[i], terms);
	if (error == 0) {
		*result = outbound;
		return 0;
	}
	for (int i = 0; i < 2; i++)
		if (fds[i] >= 0)
			close(fds[i]);
	link_outbound_destroy(outbound);
	return error;
}

void
link_outbound_set_nodes(struct link_outbound *outbound, const struct tack_rail_conf *conf, int node)
{
	const struct link_layout *layout = &outbound->layout;

	for (uint16_t txq = 0; txq < layout->txq_count; txq++) {
		/* The first queue takes the headers too. */
		const size_t start =
			txq == 0 ? 0 : link_layout_groups(layout, link_layout_ring(layout, txq, 0));
		const size_t end = link_layout_groups(layout, link_layout_ring(layout, txq + 1, 0));
		const int home = node != SOCKET_ID_ANY ? node : conf->txqs[txq]->node;

		tack_shm_region_set_node(&outbound->memory, start, end - start, home);
		/* And the last the rest. */
		if (txq + 1 == layout->txq_count)
			tack_shm_region_set_node(&outbound->memory, end,
						 outbound->memory.size - end, home);
	}
}

/* Counts what the receiver never will. Returns whether it may still read the ring. */
static bool
settle(struct link_sender *sender, struct link_tx_ring *ring, bool reader_gone)
{
	_Atomic uint64_t *drops = sender->counters->drops;
	uint32_t unseen;

	if (link_writer_settle(&ring->writer, &unseen) && !reader_gone)
		return true;
	tack_count_drops(&drops[TACK_TX_DROP_FLUSHED], unseen);
	if (ring->lossy)
		tack_count_drops(&drops[TACK_TX_DROP_QUEUE_STALLED],
				 link_writer_uncounted_missed(&ring->writer));
	return false;
}

bool
link_outbound_finish(struct link_outbound *outbound, bool reader_gone)
{
	struct link_unused_headers unused = { 0 };
	bool all_open = true;

	for (uint16_t txq = 0; txq < TACK_MAX_QUEUES && outbound->senders[txq] != NULL; txq++) {
		struct link_sender *sender = outbound->senders[txq];

		link_sender_reclaim(sender, UINT32_MAX);
		for (uint16_t rxq = 0; rxq < sender->ring_count; rxq++) {
			const bool open = settle(sender, &sender->rings[rxq], reader_gone);

			unused.rings[link_layout_ring(&outbound->layout, txq, rxq)] =
				!open && sender->rings[rxq].writer.sent == 0;
			all_open &= open;
			link_member_release_ring(outbound->member, sender->rings[rxq].shelf, false);
		}
		/* A receiver that has begun to settle reads no more. */
		link_sender_withdraw(sender, all_open);
		sender->counters = NULL;
	}
	link_free_headers(&unused, &outbound->memory, &outbound->layout);
	return all_open;
}

bool
link_outbound_is_released(const struct link_outbound *outbound)
{
	struct pollfd pipe_end = { .fd = outbound->loans_out };

	return poll(&pipe_end, 1, 0) > 0;
}

bool
link_outbound_collect(struct link_outbound *outbound)
{
	const bool borrower_gone = link_outbound_is_released(outbound);
	bool all = true;

	for (uint16_t txq = 0; txq < TACK_MAX_QUEUES && outbound->senders[txq] != NULL; txq++) {
		struct link_sender *sender = outbound->senders[txq];

		for (uint16_t rxq = 0; rxq < sender->ring_count; rxq++)
			link_tx_collect(sender, &sender->rings[rxq], LINK_MAX_LOANS, borrower_gone);
		if (link_sender_holds_any(sender))
			all = false;
		else
			tack_pool_settle(&sender->account);
	}
	return all;
}

void
link_outbound_destroy(struct link_outbound *outbound)
{
	if (atomic_fetch_sub(&outbound->owners, 1) != 1)
		return;
	for (uint16_t txq = 0; txq < TACK_MAX_QUEUES && outbound->senders[txq] != NULL; txq++) {
		tack_shm_region_unmap(&outbound->slots[txq]);
		free(outbound->senders[txq]);
	}
	if (outbound->loans_out >= 0)
		close(outbound->loans_out);
	tack_classifier_free(atomic_load(&outbound->classifier));
	tack_shm_region_unmap(&outbound->memory);
	free(outbound);
}
