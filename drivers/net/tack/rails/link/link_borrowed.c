/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The packets that the application has on loan, and what they keep mapped. Control side. */

#include "link_rx.h"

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
