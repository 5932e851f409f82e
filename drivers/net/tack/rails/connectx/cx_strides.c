/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Makes a striding queue's buffers, and frees them once their packets have returned. Control side
 * and EAL's interrupt thread; any thread may return a packet.
 */

#include <rte_alarm.h>
#include <rte_malloc.h>

#include "cx_strides.h"

#define SWEEP_US 100000

/* Of queues that have gone. Whoever frees the last packet may be in a burst, so a timer looks. */
static LIST_HEAD(, cx_strides) orphans;
static pthread_mutex_t orphans_lock = PTHREAD_MUTEX_INITIALIZER;
static bool timer_set;

static void
take_back(void *address __rte_unused, void *owner)
{
	struct cx_stride_buffer *buffer = owner;

	/* Release, paired with cx_stride_buffer_is_free. The buffer may be gone after this. */
	atomic_fetch_add_explicit(&buffer->returned, 1, memory_order_release);
}

/* Other drivers may be given a lent packet, and take its address to be one run on the bus. */
static rte_iova_t
iova_of(const uint8_t *bytes, size_t length)
{
	const struct rte_memseg *page;
	rte_iova_t first = RTE_BAD_IOVA;

	if (rte_eal_iova_mode() == RTE_IOVA_VA)
		return (uintptr_t)bytes;
	for (size_t done = 0; done < length; done = RTE_PTR_DIFF(page->addr, bytes) + page->len) {
		rte_iova_t iova;

		page = rte_mem_virt2memseg(bytes + done, NULL);
		if (page == NULL || page->iova == RTE_BAD_IOVA)
			return RTE_BAD_IOVA;
		iova = page->iova + RTE_PTR_DIFF(bytes + done, page->addr);
		if (done == 0)
			first = iova;
		if (iova != first + done)
			return RTE_BAD_IOVA;
	}
	return first;
}

static size_t
buffer_bytes(const struct cx_strides *strides)
{
	return RTE_CACHE_LINE_ROUNDUP(RTE_PKTMBUF_HEADROOM) + (size_t)strides->each * CX_STRIDE;
}

static void
lay_out(struct cx_strides *strides, uint32_t depth, struct rte_mbuf_ext_shared_info *shared)
{
	const size_t size = buffer_bytes(strides), lead = size - (size_t)strides->each * CX_STRIDE;

	for (uint32_t i = 0; i < strides->count; i++) {
		struct cx_stride_buffer *buffer = &strides->buffers[i];
		uint8_t *start = RTE_PTR_ADD(strides->memory, i * size);
		rte_iova_t iova = iova_of(start, size);

		buffer->bytes = start + lead;
		buffer->iova = iova == RTE_BAD_IOVA ? iova : iova + lead;
		buffer->shared = shared;
		for (; shared < buffer->shared + strides->each; shared++) {
			shared->free_cb = take_back;
			shared->fcb_opaque = buffer;
		}
		if (i < depth)
			strides->by_wqe[i] = buffer;
		else
			strides->spares[i - depth] = buffer;
	}
}

int
cx_strides_create(const struct cx_device *device, int node, uint32_t depth, bool lends,
		  struct cx_strides **made)
{
	/* Enough to lend what the application and a Tx queue of the usual size hold. */
	const uint32_t spares = lends ? depth / 2 + 2 : 0, count = depth + spares;
	const uint32_t each = device->can.strides, slots = rte_align32pow2(depth);
	struct cx_strides *strides = *made =
		cx_alloc(sizeof(*strides) + count * sizeof(strides->buffers[0]) +
				 (slots + spares) * sizeof(strides->by_wqe[0]) +
				 (size_t)count * each * sizeof(struct rte_mbuf_ext_shared_info),
			 0, node);

	if (strides != NULL) {
		strides->each = each;
		strides->memory = cx_alloc(count * buffer_bytes(strides), 0, node);
	}
	if (strides == NULL || strides->memory == NULL)
		return cx_refused(device->name, "allocate a striding queue's buffers", -ENOMEM);
	strides->count = count;
	strides->spare_count = spares;
	strides->by_wqe = (void *)(strides->buffers + count);
	strides->spares = strides->by_wqe + slots;
	lay_out(strides, depth, (void *)(strides->spares + spares));
	strides->mr = ibv_reg_mr(device->pd, strides->memory, count * buffer_bytes(strides),
				 IBV_ACCESS_LOCAL_WRITE | CX_PACKET_ACCESS);
	if (strides->mr == NULL)
		return cx_refused(device->name, "register a striding queue's buffers", cx_errno());
	return 0;
}

static bool
all_returned(const struct cx_strides *strides)
{
	for (uint32_t i = 0; i < strides->count; i++)
		if (!cx_stride_buffer_is_free(&strides->buffers[i]))
			return false;
	return true;
}

/* The timer passes its flag. */
static void
sweep(void *from_timer)
{
	struct cx_strides *next;

	pthread_mutex_lock(&orphans_lock);
	for (struct cx_strides *strides = LIST_FIRST(&orphans); strides != NULL; strides = next) {
		next = LIST_NEXT(strides, entry);
		if (!all_returned(strides))
			continue;
		LIST_REMOVE(strides, entry);
		rte_free(strides->memory);
		rte_free(strides);
	}
	if (from_timer != NULL || !timer_set)
		timer_set = !LIST_EMPTY(&orphans) &&
			    rte_eal_alarm_set(SWEEP_US, sweep, &timer_set) == 0;
	pthread_mutex_unlock(&orphans_lock);
}

void
cx_strides_release(struct cx_strides *strides)
{
	if (strides == NULL)
		return;
	if (strides->mr != NULL)
		ibv_dereg_mr(strides->mr);
	pthread_mutex_lock(&orphans_lock);
	LIST_INSERT_HEAD(&orphans, strides, entry);
	pthread_mutex_unlock(&orphans_lock);
	sweep(NULL);
}
