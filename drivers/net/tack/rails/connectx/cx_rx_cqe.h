/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What both kinds of receive ring do with their CQEs and batches. Burst side. */

#ifndef CX_RX_CQE_H
#define CX_RX_CQE_H

#include "cx_rx.h"

/* A query may read a slot while the burst marks it. */
static inline uint8_t
cx_op_own_of(const union cx_cqe *cqe)
{
	return __atomic_load_n(&cqe->op_own, __ATOMIC_RELAXED);
}

static inline bool
cx_is_title(const union cx_cqe *cqe)
{
	return (cx_op_own_of(cqe) & CX_CQE_COMPRESSED) == CX_CQE_COMPRESSED;
}

static inline bool
cx_is_packet(const union cx_cqe *cqe)
{
	return CX_CQE_OPCODE(cx_op_own_of(cqe)) == MLX5_CQE_RESP_SEND;
}

/* Notes what a full CQE says of its packet, or a title of all its packets. */
static inline void
cx_describe(struct cx_rq *rq, const union cx_cqe *cqe, rte_be32_t first_hash)
{
	const struct cx_rx_kind *kind = &rq->kinds[cqe->headers];

	rq->fields.ol_flags = rq->base_flags | kind->ol_flags;
	if ((cqe->hash_type | first_hash) != 0)
		rq->fields.ol_flags |= atomic_load_explicit(&rq->hash_flag, memory_order_relaxed);
	rq->fields.packet_type = kind->packet_type;
	rq->fields.vlan_tci = rte_be_to_cpu_16(cqe->vlan_tci);
	rq->timestamp = cqe->timestamp;
	rq->flow_tag = rte_be_to_cpu_32(cqe->flow_tag) & CX_FLOW_TAG_MASK;
	rq->unmet = kind->needs & ~(cqe->checks & CX_CHECKS);
	if (unlikely((cqe->tunnel & CX_CQE_TUNNELED) != 0))
		rq->unmet = rq->tunnel_needs |
			    ((kind->needs & MLX5_CQE_L4_OK) != 0 && (rq->unmet & CX_CHECKS) == 0
				     ? CX_INNER_IS_GOOD
				     : 0);
}

static inline const struct cx_mini_cqe *
cx_mini_at(const struct cx_rq *rq, uint32_t index)
{
	uint32_t slot = index < CX_MINIS_PER_SLOT ? 1 : RTE_ALIGN_FLOOR(index, CX_MINIS_PER_SLOT);

	return &cx_cq_slot(&rq->queue, rq->queue.cq_index + slot)->minis[index % CX_MINIS_PER_SLOT];
}

static inline void
cx_mark_empty(union cx_cqe *cqes, size_t count)
{
#pragma GCC unroll 8
	for (size_t i = 0; i < count; i++)
		__atomic_store_n(&cqes[i].op_own, CX_CQE_EMPTY, __ATOMIC_RELAXED);
}

/* A batch's slots hold no valid owner bit, so a later lap could take them for CQEs. */
static inline void
cx_end_batch(struct cx_rq *rq)
{
	struct cx_queue *queue = &rq->queue;
	uint32_t first = queue->cq_index & (queue->cq_size - 1);
	uint32_t to_end = RTE_MIN(rq->batch_size, queue->cq_size - first);

	cx_mark_empty(&queue->cqes[first], to_end);
	if (unlikely(to_end < rq->batch_size))
		cx_mark_empty(queue->cqes, rq->batch_size - to_end);
	queue->cq_index += rq->batch_size;
	rq->batch_size = 0;
	rq->batch_done = 0;
}

/* How many reports a CQE stands for, or 0 if that is more than the card had room for. */
static inline uint32_t
cx_reports_in(const union cx_cqe *cqe, uint32_t outstanding)
{
	uint32_t count = cx_is_packet(cqe) && cx_is_title(cqe) ? rte_be_to_cpu_32(cqe->length) : 1;

	return count <= outstanding ? count : 0;
}

static inline bool
cx_is_fatal(const union cx_cqe *cqe)
{
	return CX_CQE_OPCODE(cqe->op_own) != MLX5_CQE_RESP_ERR ||
	       cqe->syndrome == MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR ||
	       cqe->syndrome == MLX5_CQE_SYNDROME_LOCAL_PROT_ERR ||
	       cqe->syndrome == MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
}

/* A flush is for a buffer that never held a packet. */
static inline void
cx_count_error(struct cx_rq *rq, const union cx_cqe *cqe)
{
	enum tack_rx_drop reason = TACK_RX_DROP_DEVICE_ERROR;

	if (CX_CQE_OPCODE(cqe->op_own) != MLX5_CQE_RESP_ERR)
		reason = TACK_RX_DROP_BAD_REPORT;
	else if (cqe->syndrome == MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR)
		reason = TACK_RX_DROP_TOO_LONG;
	else if (cqe->syndrome == MLX5_CQE_SYNDROME_WR_FLUSH_ERR)
		return;
	if (reason != TACK_RX_DROP_TOO_LONG || cx_too_long_is_news(rq->queue.device))
		tack_count_drops(&rq->rxq->counters.drops[reason], 1);
}

#endif /* CX_RX_CQE_H */
