/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The memory of a striding queue. Each WQE has one large buffer, which the card fills with packets
 * in order, each from the start of a stride. A packet is copied out or, if long, lent in place.
 *
 * A buffer with packets on loan cannot go back to the card, so a spare takes its place. Nothing is
 * lent unless a spare is free, and so no application can stall the queue by keeping packets.
 */

#ifndef CX_STRIDES_H
#define CX_STRIDES_H

#include "cx_device.h"

/* It holds a usual frame and the next one's headroom. */
#define CX_STRIDE 2048
/* Packets up to this length are cheaper to copy than to lend. */
#define CX_LONGEST_COPY 256
#define CX_COPY_STEP 64

/* A packet's `shared` belongs to whoever has the packet. The burst writes the plain fields. */
struct cx_stride_buffer {
	uint8_t *bytes;	 /* after headroom for the first stride */
	rte_iova_t iova; /* or RTE_BAD_IOVA if it has no single one; then it lends nothing */
	struct rte_mbuf_ext_shared_info *shared; /* for each stride */
	uint32_t lent;
	_Atomic uint32_t returned __rte_cache_aligned; /* any thread adds to it */
};

/* The burst side's, as the queue is. It outlives the queue until all that it lent has returned. */
struct cx_strides {
	uint32_t each; /* strides in a buffer */
	uint32_t used; /* of the first buffer that the card has */
	uint32_t spare_count;
	struct cx_stride_buffer **by_wqe;
	struct cx_stride_buffer **spares;
	struct cx_stride_buffer **relief; /* a spare that is known to be free, or NULL */
	bool no_relief;			  /* this burst has looked for one in vain */
	bool frugal; /* the pool ran out, perhaps as a chain's mbufs were held for later packets */

	LIST_ENTRY(cx_strides) entry;
	struct ibv_mr *mr;
	void *memory;
	uint32_t count;
	struct cx_stride_buffer buffers[];
};

/* Control side. With buffers for the first `depth` WQEs. Logs a failure, and returns an errno. */
int cx_strides_create(const struct cx_device *device, int node, uint32_t depth, bool lends,
		      struct cx_strides **made);
/* Once the card has let go of them. Accepts NULL. */
void cx_strides_release(struct cx_strides *strides);

static inline bool
cx_stride_buffer_is_free(const struct cx_stride_buffer *buffer)
{
	/* Acquire, paired with the return of a loan: its owner has finished with the bytes. */
	return atomic_load_explicit(&buffer->returned, memory_order_acquire) == buffer->lent;
}

#endif /* CX_STRIDES_H */
