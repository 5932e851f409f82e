/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Makes, maps and ends the receiving half of a connection. Control side. */

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <link_pages.h>

#include "link_rx.h"

#define KEPT_FOR_MONITORS 256

void
link_rxq_init(struct link_rxq *rxq, struct tack_rail_rxq *conf, uint16_t port_id)
{
	rxq->left_at = &conf->left_at;
	rxq->pool = conf->pool;
	rxq->descriptors = RTE_MAX(conf->descriptors, 1);
	rxq->room = tack_mbuf_room(conf->pool);
	rxq->scatter = (conf->offloads & RTE_ETH_RX_OFFLOAD_SCATTER) != 0;
	rxq->marks = link_rx_marks(conf);
	rxq->checks_ip = (conf->offloads & RTE_ETH_RX_OFFLOAD_IPV4_CKSUM) != 0;
	rxq->fresh[0] = tack_mbuf_template(port_id);
	rxq->fresh[1] = tack_mbuf_base_flags(conf->pool);
	rxq->matched = &conf->matched;
	rxq->may_attach = rxq->fresh[1] == 0;
}

static void
add_ring(struct link_receiver *receiver, uint16_t txq, uint16_t rxq, uint16_t marks)
{
	const struct link_inbound *inbound = receiver->inbound;
	const unsigned int index = link_layout_ring(&inbound->layout, txq, rxq);
	struct link_rx_ring *ring = &receiver->rings[receiver->ring_count++];

	link_reader_init(&ring->reader, inbound->memory.base, &inbound->layout, txq, rxq);
	ring->reader.marks = marks;
	ring->spare = link_spare_of(inbound->memory.base, &inbound->layout, txq);
	ring->peeked = UINT32_MAX;
	if (inbound->lend)
		ring->borrowings =
			(struct link_borrowing *)inbound->borrowings.base + index * LINK_MAX_LOANS;
}

/* The rings that need no steering to be used come first. */
static bool
add_receiver(struct link_inbound *inbound, uint16_t rxq, struct tack_rail_rxq *conf)
{
	const struct link_layout *layout = &inbound->layout;
	struct link_receiver *receiver = link_alloc_apart(
		sizeof(*receiver) + layout->txq_count * sizeof(receiver->rings[0]));

	if (receiver == NULL)
		return false;
	inbound->receivers[rxq] = receiver;
	receiver->inbound = inbound;
	receiver->counters = &conf->counters;
	for (uint16_t txq = 0; txq < layout->txq_count; txq++)
		if (link_layout_home(layout, txq) == rxq)
			add_ring(receiver, txq, rxq, link_rx_marks(conf));
	receiver->polled = receiver->ring_count;
	for (uint16_t txq = 0; txq < layout->txq_count; txq++)
		if (link_layout_home(layout, txq) != rxq)
			add_ring(receiver, txq, rxq, link_rx_marks(conf));
	return true;
}

int
link_inbound_create(const struct tack_rail_conf *conf, const struct link_layout *layout, int memory,
		    int loans_out, bool lend, struct link_inbound **result)
{
	const size_t slots = (size_t)layout->txq_count * layout->rxq_count * LINK_MAX_LOANS;
	struct link_inbound *inbound = calloc(1, sizeof(*inbound));
	int error;

	if (inbound == NULL) {
		close(loans_out);
		return -ENOMEM;
	}
	inbound->loans_out = loans_out;
	inbound->lend = lend;
	inbound->layout = *layout;
	error = link_pages_attach(&inbound->memory, memory, layout);
	if (error == 0 && inbound->lend && slots != 0)
		error = tack_shm_region_reserve(&inbound->borrowings,
						slots * sizeof(struct link_borrowing));
	for (uint16_t i = 0; error == 0 && i < layout->rxq_count; i++)
		if (!add_receiver(inbound, i, conf->rxqs[i]))
			error = -ENOMEM;
	if (error == 0)
		*result = inbound;
	else
		link_inbound_destroy(inbound);
	return error;
}

void
link_inbound_poll_every_ring(struct link_inbound *inbound)
{
	for (uint16_t rxq = 0; rxq < inbound->layout.rxq_count; rxq++)
		inbound->receivers[rxq]->polled = inbound->receivers[rxq]->ring_count;
}

void
link_inbound_request(struct link_inbound *inbound, uint16_t rxq, uint32_t requests)
{
	struct link_receiver *receiver = inbound->receivers[rxq];

	for (uint16_t i = 0; i < receiver->ring_count; i++)
		link_reader_request(&receiver->rings[i].reader, requests);
}

bool
link_inbound_sender_has_left(const struct link_inbound *inbound)
{
	for (uint16_t rxq = 0; rxq < inbound->layout.rxq_count; rxq++)
		for (uint16_t i = 0; i < inbound->receivers[rxq]->ring_count; i++)
			if (!link_reader_sender_has_left(&inbound->receivers[rxq]->rings[i].reader))
				return tack_shm_lifeline_is_cut(&inbound->memory);
	return true;
}

static void
count_missed(struct link_receiver *receiver, struct link_rx_ring *ring)
{
	const uint64_t missed = link_reader_take_missed(&ring->reader, &ring->missed);

	if (missed != 0)
		tack_count_drops(&receiver->counters->drops[TACK_RX_DROP_NO_BUFFER], missed);
}

void
link_receiver_count_missed(struct link_receiver *receiver)
{
	for (uint16_t i = 0; i < receiver->polled; i++)
		count_missed(receiver, &receiver->rings[i]);
}

int
link_inbound_map(struct link_inbound *inbound, const struct link_map *map, const int *fds)
{
	struct tack_shm_region *region = &inbound->regions[map->region];
	int error;

	if (region->base != NULL)
		return -EEXIST;
	error = tack_shm_region_assemble(region, fds, map->pieces, map->count, inbound->lend);
	if (error != 0)
		return error;
	/* A forked child would keep the sender's memory allocated for as long as it lived. */
	madvise(region->base, region->size, MADV_DONTFORK);
	inbound->imports[map->region].base = region->base;
	/* Pairs with link_resolve(). */
	atomic_store_explicit(&inbound->imports[map->region].size, region->size,
			      memory_order_release);
	return 0;
}

static void
drop_regions(struct link_inbound *inbound, uint32_t first, uint32_t count, struct tack_rail *rail)
{
	for (uint32_t i = first; i < first + count; i++)
		atomic_store(&inbound->imports[i].size, 0);
	rail->host->quiesce(rail);
	link_inbound_keep_only_loans(inbound, first, count);
}

int
link_inbound_unmap(struct link_inbound *inbound, const struct link_unmap *unmap,
		   struct tack_rail *rail)
{
	const struct tack_shm_region *region = &inbound->regions[unmap->region];

	if (unmap->last != 0)
		drop_regions(inbound, unmap->region, 1, rail);
	if (region->base == NULL)
		return 0;
	return tack_shm_region_blank(region, unmap->part.offset, unmap->part.length);
}

void
link_inbound_drop_imports(struct link_inbound *inbound, struct tack_rail *rail)
{
	drop_regions(inbound, 0, LINK_MAX_REGIONS, rail);
}

/* Returns whether the sender had done so already. */
static bool
settle(struct link_receiver *receiver, struct link_rx_ring *ring)
{
	bool second;

	link_rx_look(receiver, ring);
	count_missed(receiver, ring);
	second = !link_reader_settle(&ring->reader);
	if (second) {
		link_rx_look(receiver, ring);
		count_missed(receiver, ring);
	}
	link_rx_discard(receiver, ring);
	return second;
}

void
link_inbound_finish(struct link_inbound *inbound)
{
	const struct link_ring *headers = (const struct link_ring *)inbound->memory.base;
	const bool dead = tack_shm_lifeline_is_cut(&inbound->memory);
	struct link_unused_headers unused = { 0 };

	for (uint16_t rxq = 0; rxq < inbound->layout.rxq_count; rxq++) {
		struct link_receiver *receiver = inbound->receivers[rxq];

		for (uint16_t i = 0; i < receiver->ring_count; i++) {
			struct link_rx_ring *ring = &receiver->rings[i];
			const bool second = settle(receiver, ring);

			unused.rings[ring->reader.shared - headers] =
				dead || (second && ring->reader.read == 0);
			link_member_release_ring(inbound->member, link_rx_shelf(ring), true);
		}
		receiver->counters = NULL;
	}
	link_free_headers(&unused, &inbound->memory, &inbound->layout);
}

/*
 * An lcore that has asked for the address of a head reads it outside any burst, so nobody can wait
 * for that. The addresses therefore stay, as zeroes, until many more connections have ended.
 */
static void
keep_heads_readable(struct link_inbound *inbound)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct tack_shm_region kept[KEPT_FOR_MONITORS];
	static unsigned int next;
	const struct tack_shm_region heads = {
		inbound->memory.base,
		RTE_ALIGN_CEIL(link_layout_groups(&inbound->layout, 0),
			       (size_t)sysconf(_SC_PAGESIZE)),
	};

	if (tack_shm_region_blank(&heads, 0, heads.size) != 0)
		return;
	pthread_mutex_lock(&lock);
	tack_shm_region_unmap(&kept[next]);
	kept[next] = heads;
	next = (next + 1) % RTE_DIM(kept);
	pthread_mutex_unlock(&lock);
	inbound->memory.base += heads.size;
	inbound->memory.size -= heads.size;
}

void
link_inbound_destroy(struct link_inbound *inbound)
{
	if (atomic_load(&inbound->monitored))
		keep_heads_readable(inbound);
	for (uint16_t rxq = 0; rxq < TACK_MAX_QUEUES; rxq++)
		free(inbound->receivers[rxq]);
	tack_shm_region_unmap(&inbound->borrowings);
	for (uint32_t i = 0; i < LINK_MAX_REGIONS; i++)
		tack_shm_region_unmap(&inbound->regions[i]);
	tack_shm_region_unmap(&inbound->memory);
	close(inbound->loans_out);
	free(inbound);
}

/* ---- The packets that the application has on loan, and what they keep mapped ---- */

/* The sizes of page in which a sender's memory may have to be let go. */
static const size_t grains[] = { RTE_PGSIZE_2M, RTE_PGSIZE_1G };

/* The most that a loan reaches from its buffer's start. */
#define LOAN_SPAN (LINK_LOAN_MAX_HEADROOM + TACK_MAX_FRAME + LINK_LOAN_MAX_TAIL_LINES * LINK_LINE)

/* Moves the cursor on to a loan that is out, unless it is at one. NULL if there is none. */
static const struct link_borrowing *
find_loan(const struct link_inbound *inbound, struct link_loan_cursor *at)
{
	for (; inbound->lend && at->rxq < inbound->layout.rxq_count; at->rxq++, at->ring = 0) {
		const struct link_receiver *receiver = inbound->receivers[at->rxq];

		for (; at->ring < receiver->ring_count; at->ring++, at->slot = 0) {
			const struct link_rx_ring *ring = &receiver->rings[at->ring];

			/* These pair with link_rx_add_slots() and link_rx_return_loan(). */
			for (; at->slot < atomic_load_explicit(&ring->slots, memory_order_acquire);
			     at->slot++)
				if (atomic_load_explicit(&ring->borrowings[at->slot].out,
							 memory_order_acquire))
					return &ring->borrowings[at->slot];
		}
	}
	return NULL;
}

bool
link_inbound_has_loans(struct link_inbound *inbound)
{
	return find_loan(inbound, &inbound->first_loan) != NULL;
}

static int
by_value(const void *a, const void *b)
{
	const uintptr_t *first = a, *second = b;

	return (*first > *second) - (*first < *second);
}

/* Gives the buffers on loan, in order, and returns their number, or -1 for want of memory. */
static ssize_t
list_loans(const struct link_inbound *inbound, uintptr_t **buffers)
{
	struct link_loan_cursor at = { 0 };
	size_t count = 0, room = 0;

	*buffers = NULL;
	for (const struct link_borrowing *loan; (loan = find_loan(inbound, &at)) != NULL;
	     at.slot++) {
		if (count == room) {
			uintptr_t *more;

			room = 2 * room + LINK_MAX_GROUP;
			more = reallocarray(*buffers, room, sizeof(*more));
			if (more == NULL)
				return -1;
			*buffers = more;
		}
		(*buffers)[count++] = atomic_load_explicit(&loan->buffer, memory_order_relaxed);
	}
	if (count != 0)
		qsort(*buffers, count, sizeof(**buffers), by_value);
	return (ssize_t)count;
}

static void
forsake_between(const struct tack_shm_region *region, uintptr_t from, uintptr_t to)
{
	for (size_t i = 0; i < RTE_DIM(grains); i++) {
		const uintptr_t start = RTE_ALIGN_CEIL(from, grains[i]);
		const uintptr_t end = RTE_ALIGN_FLOOR(to, grains[i]);

		if (start >= end || tack_shm_region_forsake(region, start - (uintptr_t)region->base,
							    end - start) == 0)
			return;
	}
}

static void
keep_only_loans(struct tack_shm_region *region, const uintptr_t *buffers, size_t count)
{
	const uintptr_t base = (uintptr_t)region->base, end = base + region->size;
	uintptr_t from = base;

	for (size_t i = 0; i < count && buffers[i] < end; i++) {
		if (buffers[i] < base)
			continue;
		forsake_between(region, from, buffers[i]);
		from = buffers[i] + LOAN_SPAN;
	}
	if (from == base)
		tack_shm_region_unmap(region);
	else
		forsake_between(region, from, end);
}

void
link_inbound_keep_only_loans(struct link_inbound *inbound, uint32_t first, uint32_t count)
{
	uintptr_t *buffers;
	const ssize_t loans = list_loans(inbound, &buffers);

	for (uint32_t i = first; loans >= 0 && i < first + count; i++)
		if (inbound->regions[i].base != NULL)
			keep_only_loans(&inbound->regions[i], buffers, loans);
	free(buffers);
}

void
link_inbound_shed(struct link_inbound *inbound)
{
	const size_t headers = link_layout_groups(&inbound->layout, 0);

	/* Unmapping would not do: a loan, the sender or a forked child may keep the file. */
	tack_shm_region_empty(&inbound->memory, headers,
			      inbound->memory.size - LINK_SLACK - headers);
	link_inbound_keep_only_loans(inbound, 0, LINK_MAX_REGIONS);
}
