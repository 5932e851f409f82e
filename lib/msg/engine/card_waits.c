/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Which collectives the card runs, and what each of its steps carries. For the engine.
 *
 * A chain has the pattern of cube.h, and ends well only if all ranks have the same signature.
 * Otherwise it ends badly on all, and the engine's schedule then runs and finds the error. So that
 * no chain waits in vain, a collective that the engine runs from the start tells its partners so.
 */

#include "engine.h"

#define LENGTH_BITS 21
#define ROOT_BITS 9

static_assert(CHAIN_BYTES >> LENGTH_BITS == 0 && TACK_MSG_MAX_RANKS <= 1 << ROOT_BITS, "fields");

/* 0 for one that the card cannot run. */
static uint32_t
chain_signature(const struct tack_msg *msg, const struct request *request)
{
	const struct tack_msg_op *op = &request->op;

	if (request->poison != 0 || (op->flags & OP_OWN) != 0)
		return 0;
	if (op->opcode == TACK_MSG_OP_BARRIER)
		return 1U << ROOT_BITS << LENGTH_BITS;
	if (op->opcode == TACK_MSG_OP_BROADCAST && op->length <= CHAIN_BYTES)
		return (2U << ROOT_BITS | op->peer) << LENGTH_BITS | op->length;
	if (op->opcode == TACK_MSG_OP_ALLGATHER && op->length * msg->size <= CHAIN_BYTES)
		return 3U << ROOT_BITS << LENGTH_BITS | op->length;
	return 0;
}

/* The ranks that we speak for, when we send to this partner. */
static struct span
represented(const struct tack_msg *msg, int partner)
{
	const struct group *group = &msg->engine.group;
	int bit = group->corner ^ corner_of(group->cube, partner);

	if (group->follows)
		return (struct span){ msg->rank, 1 };
	return bit != 0 ? ranks_below(group->cube, group->corner, bit)
			: (struct span){ 0, msg->size };
}

/* A leader hears its follower first, and answers it last. */
static struct chain_step
step_for(const struct tack_msg *msg, const struct tack_msg_op *op, int index)
{
	const struct group *group = &msg->engine.group;
	int partner = msg->endpoint.partners[index];
	bool answers = !group->follows && corner_of(group->cube, partner) == group->corner;
	struct chain_step step = {
		.after = (1U << (answers ? msg->endpoint.partner_count : index)) - 1,
		.offset = group->chain.number % 2 * CHAIN_BYTES
	};
	struct span ranks = represented(msg, partner);

	if (op->opcode == TACK_MSG_OP_ALLGATHER) {
		step.offset += ranks.first * op->length;
		step.length = ranks.count * op->length;
	} else if (op->opcode == TACK_MSG_OP_BROADCAST && op->peer != partner &&
		   op->peer - ranks.first < ranks.count) {
		step.length = op->length;
	}
	return step;
}

static char *
stage_of(const struct tack_msg *msg)
{
	return msg->endpoint.stages + msg->engine.group.chain.number % 2 * CHAIN_BYTES;
}

static void
copy_in(const struct tack_msg *msg, const struct tack_msg_op *op)
{
	if (op->opcode == TACK_MSG_OP_ALLGATHER)
		copy_bytes(stage_of(msg) + msg->rank * op->length, op->src, op->length);
	else if (op->opcode == TACK_MSG_OP_BROADCAST && op->peer == msg->rank)
		copy_bytes(stage_of(msg), op->dst, op->length);
}

static void
copy_out(const struct tack_msg *msg, const struct tack_msg_op *op)
{
	if (op->opcode == TACK_MSG_OP_ALLGATHER)
		copy_bytes(op->dst, stage_of(msg), msg->size * op->length);
	else if (op->opcode == TACK_MSG_OP_BROADCAST && op->peer != msg->rank)
		copy_bytes(op->dst, stage_of(msg), op->length);
}

/* True if the card has the collective. */
static bool
start(struct tack_msg *msg, const struct request *request)
{
	struct chain_state *chain = &msg->engine.group.chain;
	uint32_t signature = chain_signature(msg, request);
	struct chain_step steps[MAX_PARTNERS] = { 0 };

	if (msg->engine.group.lost != 0)
		return false;
	chain->number++;
	chain->posted = true;
	if (signature != 0) {
		copy_in(msg, &request->op);
		for (int i = 0; i < msg->endpoint.partner_count; i++)
			steps[i] = step_for(msg, &request->op, i);
	}
	msg->transport->chain_start(&msg->endpoint, chain->number, signature, steps);
	return signature != 0;
}

int
tmsg_chain_round(struct plan *plan, int status)
{
	struct tack_msg *msg = plan->queue.msg;
	struct chain_state *chain = &msg->engine.group.chain;

	if (chain->phase == PHASE_IDLE)
		chain->phase = start(msg, plan->current) ? PHASE_ON_CARD : PHASE_IN_ENGINE;
	if (chain->phase == PHASE_ON_CARD && !chain->posted && chain->agreed) {
		copy_out(msg, &plan->current->op);
		msg->engine.stats.card_collectives++;
		chain->status = 0;
	} else if (chain->phase == PHASE_ON_CARD && !chain->posted) {
		plan->round = 0;
		chain->phase = PHASE_IN_ENGINE;
	}
	if (chain->phase == PHASE_IN_ENGINE) {
		chain->status = tmsg_schedule_round(plan, status);
		if (chain->status == PLAN_MORE)
			return PLAN_MORE;
		chain->phase = PHASE_ENDING;
	}
	if (chain->posted)
		return PLAN_MORE;
	chain->phase = PHASE_IDLE;
	tmsg_group_abort(msg);
	return chain->status;
}

void
tmsg_chain_ended(struct endpoint *self, bool agreed)
{
	struct group *group = &context_of(self)->engine.group;

	group->chain.posted = false;
	group->chain.agreed = agreed;
	if (group->chain.phase != PHASE_IN_ENGINE)
		queue_mark_ready(&group->plan.queue);
}
