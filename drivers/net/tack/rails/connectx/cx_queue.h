/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What Tx and Rx queues have in common: a completion ring, memory on their node, and a state.
 *
 * A queue's rings belong to its burst while the state is 0. Getting over an error takes system
 * calls, so it passes through both threads:
 *
 *	burst sees an error -> FAILED -> interrupt thread resets the queue -> RESET ->
 *	burst counts the loss, frees the mbufs and starts from index 0 -> state 0
 */

#ifndef CX_QUEUE_H
#define CX_QUEUE_H

#include <rte_atomic.h>
#include <rte_io.h>

#include "cx_device.h"

enum cx_queue_state {
	CX_QUEUE_FAILED = 1 << 0,
	CX_QUEUE_RESET = 1 << 1,
	CX_QUEUE_REMOVED = 1 << 2,
	CX_QUEUE_DOWN = 1 << 3,	   /* Tx only: the link is down */
	CX_QUEUE_PAUSED = 1 << 4,  /* Rx only: the control thread has the queue */
	CX_QUEUE_CARRIED = 1 << 5, /* Rx only: packets from earlier rings come first */
};

/*
 * Any thread may change the state. The ring and its index are written by whichever thread the state
 * gives the queue to. The burst writes the syndromes, and the interrupt thread counts the failures.
 * The rest is set before the queue runs.
 */
struct cx_queue {
	_Atomic uint32_t state; /* bits of enum cx_queue_state */
	uint32_t cq_index;	/* of the next slot to read */
	uint32_t cq_size;
	union cx_cqe *cqes;
	rte_be32_t *cq_record;

	struct cx_device *device;
	struct ibv_pd *domain; /* allocates on the node */
	struct ibv_cq *cq;
	void *cq_register;
	uint32_t cq_number;
	int node;
	uint16_t index;
	uint8_t syndrome; /* of the last failure */
	uint8_t vendor_syndrome;
	uint32_t failures;
};

/* These two log a failure, and return a negative errno. */
int cx_queue_init(struct cx_queue *queue, struct cx_device *device, uint16_t index, int node);
int cx_cq_create(struct cx_queue *queue, uint32_t size, bool compress,
		 struct ibv_comp_channel *channel);
/* Exchanges two queues' completion rings. */
void cx_cq_swap(struct cx_queue *a, struct cx_queue *b);
void cx_cq_destroy(struct cx_queue *queue);
void cx_queue_fini(struct cx_queue *queue);

/* Burst side: gives the queue to the interrupt thread. The burst must not touch it afterwards. */
void cx_queue_fail(struct cx_queue *queue, const union cx_cqe *cqe);
/* Interrupt thread: logs the failure and the result of the reset, and gives the queue back. */
void cx_queue_was_reset(struct cx_queue *queue, const char *direction, int result);

/* Acquire, paired with cx_queue_set_state: whoever had the queue has finished with it. */
static inline uint32_t
cx_queue_state(struct cx_queue *queue)
{
	return atomic_load_explicit(&queue->state, memory_order_acquire);
}

static inline void
cx_queue_set_state(struct cx_queue *queue, uint32_t bits, bool set)
{
	if (set)
		atomic_fetch_or(&queue->state, bits);
	else
		atomic_fetch_and(&queue->state, ~bits);
}

static inline union cx_cqe *
cx_cq_slot(const struct cx_queue *queue, uint32_t index)
{
	return &queue->cqes[index & (queue->cq_size - 1)];
}

/* The CQE at an index, or NULL if the card has not written it on this lap. */
static inline union cx_cqe *
cx_cq_peek(const struct cx_queue *queue, uint32_t index)
{
	union cx_cqe *cqe = cx_cq_slot(queue, index);
	uint8_t op_own = __atomic_load_n(&cqe->op_own, __ATOMIC_RELAXED);

	if ((op_own & MLX5_CQE_OWNER_MASK) != ((index & queue->cq_size) != 0) ||
	    CX_CQE_OPCODE(op_own) == MLX5_CQE_INVALID)
		return NULL;
	/* Owner, then contents: the card writes the owner last. */
	rte_io_rmb();
	return cqe;
}

/* Lets the card reuse the slots that have been read. */
static inline void
cx_cq_release(const struct cx_queue *queue)
{
	/* Our reads and marks of the slots, then the record: the card overwrites them after it. */
	rte_io_rmb();
	rte_io_wmb();
	rte_write32_relaxed(rte_cpu_to_be_32(queue->cq_index & CX_CQ_INDEX_MASK),
			    &queue->cq_record[CX_CQ_CONSUMED]);
}

/* Writes a doorbell's record, then its register. Both values are big-endian. */
static inline void
cx_ring_doorbell(rte_be32_t *record, rte_be32_t index, void *reg, rte_be64_t value)
{
	/* Ring, then record: the card may read the record at any time. */
	rte_io_wmb();
	rte_write32_relaxed(index, record);
	/* Record, then register: the card reads the record when the register is written. */
	rte_wmb();
	rte_write64_relaxed(value, reg);
	/* The register is write-combining: without this the write could linger in the processor. */
	rte_wmb();
}

#endif /* CX_QUEUE_H */
