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

void
send_take_doorbell(struct object *qp)
{
	doorbell_poll(qp, false);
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

/* Works on a QP, unless the cost model paces it. Returns true if there was work. */
bool
send_pass(struct object *qp)
{
	struct queue *queue = &qp->queue;
	int n = 0;

	if (queue->sq.size == 0)
		return false;
	cpu_cost_poll(qp);
	if (!state->settings.virtual_clock)
		doorbell_poll(qp, false);
	if (state->settings.time_scale > 0 && queue->state == IBV_QPS_RTS) {
		/* The card does not make up for the time in which it was held. */
		if (queue->sq.consumed != queue->rung && send_is_blocked(qp))
			queue->busy_since = clock_ns();
		return false;
	}
	for (; n < WQES_PER_PASS && queue->sq.consumed != queue->rung && !send_is_blocked(qp);
	     n++) {
		struct demand demand;

		wqe_survey(&queue->sq, queue->sq.consumed, &demand);
		if (!function_survives(qp->context->function, demand.packets))
			break;
		send_one(qp, &demand);
	}
	return n > 0;
}

/* Returns true if the card had work. */
static bool
serve_card(int card, double now)
{
	/* The real thread must let go of the lock now and then. */
	uint32_t most = state->settings.virtual_clock ? UINT32_MAX : WQES_PER_PASS, n = 0;
	struct object *qp;

	while (n < most && (qp = order_next(card)) != NULL) {
		struct queue *queue = &qp->queue;
		struct demand demand;

		n++;
		if (now < queue->due)
			break;
		wqe_survey(&queue->sq, queue->sq.consumed, &demand);
		if (queue->due == 0) {
			queue->due = cost_schedule(qp, &demand);
			queue->served += demand.wire_bytes;
		}
		if (now < queue->due || !function_survives(qp->context->function, demand.packets))
			break;
		send_one(qp, &demand);
	}
	return n > 0;
}

/* Sends the WQEs that are due by now. Returns true if there was work, or soon will be. */
bool
send_under_model(void)
{
	const double now = clock_ns();
	bool busy = false;

	for (int card = 0; card < (int)state->settings.functions; card++)
		if (card_of(&state->function[card]) == card)
			busy |= serve_card(card, now);
	return busy;
}
