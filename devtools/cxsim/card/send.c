/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Works through a send ring: doorbells, pacing and completions. Call with the lock held.
 */
#include <string.h>

#include "model.h"

#define WQES_PER_PASS 64

static void
fail_without_wqe(struct object *qp)
{
	struct ring *sq = &qp->queue.sq;
	struct cqe cqe = {
		.op_own = CQE_TX_ERROR,
		.syndrome = SYNDROME_OPERATION,
		.user_index = htobe32(sq->user_index),
		.qpn_or_tag = htobe32(qp->handle),
		.wqe_counter = htobe16(sq->consumed),
	};

	counters_of(qp)->tx_errors++;
	qp->queue.state = IBV_QPS_ERR;
	qp->queue.rung = sq->consumed;
	if (cq_admit(sq->cq))
		cq_report(sq->cq, &cqe);
}

/* `value` is the first eight bytes of a WQE, as they lie in memory. */
static void
doorbell_take(struct object *qp, uint64_t value)
{
	struct queue *queue = &qp->queue;
	uint32_t qpn = (uint32_t)be64toh(value) >> 8;
	uint16_t record = record_read(queue->sq.record);
	uint16_t waiting = record - queue->sq.consumed;

	counters_of(qp)->doorbells++;
	if (queue->state != IBV_QPS_RTS && queue->state != IBV_QPS_ERR) {
		violation(qp, "a doorbell before the QP is ready to send");
	} else if (qpn != qp->handle) {
		violation(qp, "the doorbell names QP %u", qpn);
		fail_without_wqe(qp);
	} else if (waiting > queue->sq.size) {
		violation(qp, "overrun: %u blocks posted in a ring of %u", waiting, queue->sq.size);
		fail_without_wqe(qp);
	} else {
		if (queue->rung == queue->sq.consumed)
			queue->busy_since = clock_ns();
		queue->rung = record;
	}
}

/* Nothing is fetched until the register is written: the record alone does not start a send. */
static void
doorbell_poll(struct object *qp, bool discard)
{

	for (int uncached = 0; uncached < 2; uncached++) {
		uint8_t *start =
			uar_page(qp->context, uncached, qp->queue.doorbell) + UAR_REGISTERS_AT;

		for (int half = 0; half < 2; half++) {
			uint64_t value = register_take(start + half * DOORBELL_SIZE / 2);

			if (value != 0 && !discard)
				doorbell_take(qp, value);
		}
	}
}

/* Forgets all that was posted, for a new QP or one that is reset. */
void
send_reset(struct object *qp)
{
	struct queue *queue = &qp->queue;

	doorbell_poll(qp, true);
	queue->sq.consumed = queue->rung = queue->charged = 0;
	queue->due = 0;
}

static void
complete(struct object *qp, const struct send_wqe *wqe, uint16_t index, uint8_t syndrome)
{
	struct cqe cqe = {
		.op_own = syndrome != SYNDROME_NONE ? CQE_TX_ERROR : CQE_SENT,
		.syndrome = syndrome,
		.user_index = htobe32(qp->queue.sq.user_index),
		.qpn_or_tag = htobe32(be32toh(wqe->index_opcode) << 24 | qp->handle),
		.wqe_counter = htobe16(index),
	};

	if (!cq_admit(qp->queue.sq.cq)) {
		qp->queue.state = IBV_QPS_ERR;
		return;
	}
	counters_of(qp)->tx_cqes++;
	cq_report(qp->queue.sq.cq, &cqe);
}

static void
send_one(struct object *qp, const struct demand *demand)
{
	struct queue *queue = &qp->queue;
	struct ring *sq = &queue->sq;
	uint16_t index = sq->consumed, waiting = queue->rung - index;
	uint32_t first = index & (sq->size - 1), blocks = MIN(demand->blocks, waiting);
	uint32_t before_end = MIN(blocks, sq->size - first);
	bool failed = queue->state == IBV_QPS_ERR;
	uint8_t syndrome = SYNDROME_FLUSHED;
	alignas(BLOCK_SIZE) struct send_wqe wqe;

	memcpy(&wqe, sq->base + first * BLOCK_SIZE, before_end * BLOCK_SIZE);
	memcpy((uint8_t *)&wqe + before_end * BLOCK_SIZE, sq->base,
	       (blocks - before_end) * BLOCK_SIZE);
	counters_of(qp)->wrapped_wqes += before_end < blocks;
	if (!failed && blocks < demand->blocks) {
		violation(qp, "the doorbell record points inside WQE %u", index);
		syndrome = SYNDROME_OPERATION;
	} else if (!failed) {
		syndrome = fault_take(&qp->context->function->tx_fault, demand->packets);
		if (syndrome == SYNDROME_NONE)
			syndrome = wqe_execute(qp, &wqe);
	}
	sq->consumed += blocks;
	queue->due = 0;
	if (!failed && syndrome != SYNDROME_NONE) {
		counters_of(qp)->tx_errors++;
		queue->state = IBV_QPS_ERR;
	}
	if (failed ? (wqe.flags & REPORT_MASK) != REPORT_FIRST_ERROR
		   : syndrome != SYNDROME_NONE || (wqe.flags & REPORT_ALWAYS) != 0)
		complete(qp, &wqe, index, syndrome);
}

static bool
is_blocked(const struct object *qp)
{
	/* Flushes wait for room: unsignalled WQEs get CQEs then, which no CQ is sized for. */
	if (qp->queue.state == IBV_QPS_ERR)
		return cq_full(qp->queue.sq.cq);
	return qp->context->function->stalled || !cable_has_room(qp->context->function);
}

/* Returns true if there was work, or soon will be. */
bool
send_pass(struct object *qp)
{
	struct queue *queue = &qp->queue;
	double now = state->settings.time_scale > 0 ? clock_ns() : 0;
	int n = 0;

	if (queue->sq.size == 0)
		return false;
	cpu_cost_poll(qp);
	doorbell_poll(qp, false);
	for (; n < WQES_PER_PASS && queue->sq.consumed != queue->rung; n++) {
		struct demand demand;

		if (is_blocked(qp)) {
			queue->busy_since = now;
			break;
		}
		if (now > 0 && now < queue->due)
			return true;
		wqe_survey(&queue->sq, queue->sq.consumed, &demand);
		if (now > 0 && queue->due == 0 && queue->state == IBV_QPS_RTS) {
			queue->due = cost_schedule(qp, &demand);
			if (now < queue->due)
				return true;
		}
		if (!function_survives(qp->context->function, demand.packets))
			break;
		send_one(qp, &demand);
	}
	return n > 0;
}
