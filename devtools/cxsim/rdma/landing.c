/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Puts messages into receive buffers, and completes those. Call with the lock held.
 */
#include "rdma.h"

#define GRH_SIZE 40
/* Drivers post this many buffers to a tag-matching queue before they expect it to work. */
#define TAGS_MIN_BUFFERS 33

static bool
has_buffer(const struct ring *ring)
{
	return ring->size > 0 && (uint16_t)record_read(ring->record) != ring->consumed;
}

/* A shared queue's WQEs form a list: each starts with a segment that names the next. */
static uint8_t
buffer_take(struct pair *pair)
{
	struct shared *shared = shared_of(pair);
	struct ring *ring = shared != NULL ? &shared->ring : &pair->rq;
	uint16_t index = shared != NULL ? shared->head : ring->consumed;
	size_t skip = shared != NULL ? SEGMENT_SIZE : 0;
	const uint8_t *wqe;

	if (!has_buffer(ring) || (shared != NULL && shared->matches && !shared->started &&
				  record_read(ring->record) < TAGS_MIN_BUFFERS))
		return VERDICT_NO_BUFFER;
	wqe = ring->base + ((index & (ring->size - 1)) << ring->shift);
	ring->consumed++;
	if (shared != NULL) {
		shared->started = true;
		shared->head = be16toh(((const struct mlx5_wqe_srq_next_seg *)wqe)->next_wqe_index);
	}
	pair->landing.place = LANDING_BUFFER;
	pair->landing.cqe.wqe_counter = htobe16(index);
	return scatter_take(&pair->landing.buffer, pair, wqe + skip, (1u << ring->shift) - skip,
			    true);
}

static uint8_t
landing_start(struct pair *pair, const struct parcel *request, bool may_match)
{
	uint8_t verdict;

	pair->landing.skip = 0;
	pair->landing.cqe = pair_receive_cqe(pair);
	if (may_match && matches_tags(pair) && tags_match(pair, request, &verdict))
		return verdict;
	verdict = buffer_take(pair);
	if (verdict != VERDICT_NO_BUFFER && matches_tags(pair))
		tags_miss(pair, request);
	return verdict;
}

static void
landing_abort(struct pair *pair, uint8_t syndrome)
{
	struct landing *landing = &pair->landing;

	if (landing->place == LANDING_TAGGED)
		tags_cut_short(pair, be16toh(landing->cqe.app_info));
	else if (landing->place == LANDING_BUFFER)
		pair_report_error(pair_receive_cq(pair), &landing->cqe, MLX5_CQE_RESP_ERR,
				  syndrome);
	landing->place = LANDING_NONE;
}

/* Returns what the sender is told. */
static uint8_t
landing_fail(struct pair *pair, uint8_t syndrome)
{
	pair_counters(pair)->rx_errors++;
	landing_abort(pair, syndrome);
	return syndrome == SYNDROME_LENGTH ? MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR
					   : MLX5_CQE_SYNDROME_REMOTE_OP_ERR;
}

static void
landing_end(struct pair *pair, const struct parcel *request, uint32_t length, uint8_t opcode)
{
	struct mlx5_cqe64 *cqe = &pair->landing.cqe;

	cqe->byte_cnt = htobe32(length);
	if (opcode != MLX5_CQE_RESP_SEND)
		cqe->imm_inval_pkey = request->immediate;
	if (request->datagram) {
		cqe->flags_rqpn = htobe32(request->from);
		cqe->slid = htobe16(LID_BASE + request->from_function);
	}
	pair->landing.place = LANDING_NONE;
	pair_report(pair_receive_cq(pair), cqe, opcode);
}

uint8_t
land_send(struct pair *pair, const struct parcel *request)
{
	struct landing *landing = &pair->landing;
	uint32_t gap = request->datagram ? GRH_SIZE : 0, skip;
	uint8_t verdict = request->offset == 0 ? landing_start(pair, request, true) : SYNDROME_NONE;

	if (verdict == VERDICT_NO_BUFFER)
		return verdict;
	pair_counters(pair)->rdma_sends += request->offset == 0;
	/* A rendezvous that the card fetches leaves nothing of itself. */
	if (landing->place == LANDING_NONE)
		return SYNDROME_NONE;
	if (verdict == SYNDROME_NONE &&
	    gap + request->total - landing->skip > landing->buffer.total)
		verdict = SYNDROME_LENGTH;
	skip = request->offset == 0 ? landing->skip : 0;
	if (verdict == SYNDROME_NONE)
		verdict = scatter_write(
			&landing->buffer, pair, gap + request->offset + skip - landing->skip,
			(const uint8_t *)(request + 1) + skip, request->length - skip);
	if (verdict != SYNDROME_NONE)
		return landing_fail(pair, verdict);
	if (request->offset + request->length == request->total)
		landing_end(pair, request, gap + request->total - landing->skip,
			    request->opcode == MLX5_OPCODE_SEND_IMM ? MLX5_CQE_RESP_SEND_IMM
								    : MLX5_CQE_RESP_SEND);
	return SYNDROME_NONE;
}

/* A write's immediate takes a buffer, and leaves it untouched. */
uint8_t
land_immediate(struct pair *pair, const struct parcel *request)
{
	if (landing_start(pair, request, false) == VERDICT_NO_BUFFER)
		return VERDICT_NO_BUFFER;
	landing_end(pair, request, request->total, MLX5_CQE_RESP_WR_IMM);
	return SYNDROME_NONE;
}

void
landing_flush(struct pair *pair)
{
	struct mlx5_cqe64 cqe = pair_receive_cqe(pair);

	landing_abort(pair, SYNDROME_FLUSHED);
	while (has_buffer(&pair->rq) && !cq_full(pair->rq.cq)) {
		cqe.wqe_counter = htobe16(pair->rq.consumed++);
		pair_report_error(pair->rq.cq, &cqe, MLX5_CQE_RESP_ERR, SYNDROME_FLUSHED);
	}
	if (shared_of(pair) != NULL && !pair->last_wqe_told) {
		pair->last_wqe_told = true;
		event_raise(pair->object, IBV_EVENT_QP_LAST_WQE_REACHED);
	}
}
