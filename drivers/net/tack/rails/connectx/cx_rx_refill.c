/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Gives buffers to a receive ring. Burst side. */

#include "cx_rx.h"

/* The pool was registered at start. Were a key missing, the card would refuse the last one. */
static void
write_key(struct cx_rq *rq, uint32_t slot)
{
	if (rq->segments[slot].byte_count == 0)
		return;
	cx_keys_refresh(&rq->keys);
	cx_keys_find(&rq->keys, RTE_PTR_ADD(rq->mbufs[slot]->buf_addr, rq->headroom), rq->room);
	rq->segments[slot].lkey = rq->keys.last.lkey;
}

/* Takes as many as it can of `count` mbufs. */
static inline uint32_t
allocate(struct cx_rq *rq, struct rte_mbuf **mbufs, uint32_t count)
{
	if (unlikely(rte_mempool_get_bulk(rq->pool, (void **)mbufs, count) != 0)) {
		count = tack_mbufs_take_fewer(rq->pool, mbufs, count);
		if (count == 0)
			rq->rxq->counters.no_mbuf++;
	}
	return count;
}

/* Fills WQEs of one buffer, up to the ring's end at most. Returns how many. */
static inline uint32_t
refill_run(struct cx_rq *rq, uint32_t wanted)
{
	const uint32_t first = rq->posted & (rq->wqe_count - 1);
	struct mlx5_wqe_data_seg *restrict segments = &rq->segments[first];
	struct rte_mbuf **mbufs = &rq->mbufs[first];
	size_t count = allocate(rq, mbufs, RTE_MIN(wanted, rq->wqe_count - first));
	const size_t headroom = rq->headroom;

#pragma GCC unroll 4
	for (size_t i = 0; i < count; i++)
		segments[i].addr = rte_cpu_to_be_64((uintptr_t)mbufs[i]->buf_addr + headroom);
	if (unlikely(!rq->one_key))
		for (uint32_t i = 0; i < count; i++)
			write_key(rq, first + i);
	return count;
}

/*
 * Makes the next WQE whole, and returns 1 if it is. It inherits the buffers that were not needed
 * by the WQE a depth before it, which is often itself.
 */
static uint32_t
refill_scattered(struct cx_rq *rq)
{
	const uint32_t first = (rq->posted & (rq->wqe_count - 1)) << rq->scatter_shift;
	struct rte_mbuf **left =
		&rq->mbufs[((rq->posted - rq->depth) & (rq->wqe_count - 1)) << rq->scatter_shift];

	for (uint32_t slot = first; slot < first + (1 << rq->scatter_shift); slot++, left++) {
		if (rq->mbufs[slot] != NULL)
			continue;
		RTE_SWAP(rq->mbufs[slot], *left);
		if (rq->mbufs[slot] == NULL && allocate(rq, &rq->mbufs[slot], 1) == 0) {
			rq->mbufs[slot] = NULL;
			return 0;
		}
		rq->segments[slot].addr =
			rte_cpu_to_be_64((uintptr_t)rq->mbufs[slot]->buf_addr + rq->headroom);
		if (!rq->one_key)
			write_key(rq, slot);
	}
	return 1;
}

/* The burst has already chosen each WQE's buffer. Carried packets take the place of strides. */
static void
stock_strides(struct cx_rq *rq, uint32_t carried)
{
	const struct cx_strides *strides = rq->strides;
	struct cx_striding_wqe *wqes = (void *)rq->segments;
	const uint32_t withheld = (carried + strides->each - 1) / strides->each;

	for (; rq->posted - rq->taken + withheld < rq->depth; rq->posted++) {
		const uint32_t slot = rq->posted & (rq->wqe_count - 1);

		mlx5dv_set_data_seg(&wqes[slot].buffer, strides->each * CX_STRIDE,
				    strides->mr->lkey, (uintptr_t)strides->by_wqe[slot]->bytes);
	}
}

void
cx_rx_stock(struct cx_rq *rq)
{
	uint32_t carried = atomic_load_explicit(&rq->carried_mbufs, memory_order_relaxed);
	int32_t wanted = rq->depth - (rq->posted - rq->taken);
	uint32_t filled = 1;

	if (rq->decoder == CX_RX_STRIDES) {
		stock_strides(rq, carried);
		return;
	}
	if (unlikely(carried != 0))
		wanted -= ((carried - 1) >> rq->scatter_shift) + 1;
	while (filled != 0 && wanted > 0) {
		filled = rq->decoder == CX_RX_SCATTER ? refill_scattered(rq)
						      : refill_run(rq, wanted);
		rq->posted += filled;
		wanted -= filled;
	}
}

void
cx_rx_refill(struct cx_rq *rq)
{
	cx_rx_stock(rq);
	/* WQEs and the CQ's record, then this record: the card may use the buffers at once. */
	rte_io_wmb();
	rte_write32_relaxed(rte_cpu_to_be_32((uint16_t)rq->posted), rq->record);
}
