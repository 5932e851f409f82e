/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The schedules of collectives, for the engine.
 *
 * All have the pattern of cube.h, and differ only in what its messages carry. So ranks that start
 * different collectives still meet, and see each other's signatures. A failure poisons the items
 * behind it, whose sends carry it on: every rank hears of it, and none is left waiting or holding
 * a stray message.
 */

#include <stdlib.h>

#include "quick.h"

/* From this size on, an allreduce shares out the arithmetic, at the price of twice the steps. */
#define HALVING_BYTES (32 << 10)
#define MAX_STEPS (MAX_PARTNERS - 1)

static_assert(1 << MAX_STEPS >= TACK_MSG_MAX_RANKS, "steps");
static_assert(3 * MAX_STEPS + 4 <= PLAN_ITEMS, "the longest round is that of a reduction");

/* A schedule being written. */
struct schedule {
	struct plan *plan;
	const struct tack_msg_op *op;
	uint64_t tag;
	int rank;
	int corner;
	struct cube cube;
	size_t unit;
	uint8_t flags;	     /* for the next item */
	const char *partial; /* the reduction so far */
	char *result;
	char *incoming;
};

static int
partner(const struct schedule *schedule, int bit)
{
	return rank_at(schedule->cube, schedule->corner ^ bit);
}

/* Our follower, or -1. */
static int
follower_of(const struct schedule *schedule)
{
	return schedule->corner < schedule->cube.followers ? schedule->rank + 1 : -1;
}

static inline void
add(struct schedule *schedule, struct request *item)
{
	item->op.flags = schedule->flags;
	item->space = SPACE_COLLECTIVES;
	item->result.peer = item->op.peer;
	schedule->flags = 0;
	tmsg_queue_append(&schedule->plan->queue, item);
}

/* Makes the next item wait for all before it, as each does that follows a receive. */
static void
then(struct schedule *schedule)
{
	schedule->flags = TACK_MSG_DRAIN;
}

static inline void
add_send(struct schedule *schedule, int peer, const void *src, size_t length)
{
	const struct tack_msg_op op = {
		.peer = peer, .src = src, .length = length, .tag = schedule->tag
	};
	struct plan *plan = schedule->plan;
	struct request *item;

	/* Sends at the start of a schedule depend on nothing. */
	if (plan->used == 0 && plan->queue.poison == 0 &&
	    send_quickly(plan->queue.msg, SPACE_COLLECTIVES, &op))
		return;
	item = plan_item(plan);
	tack_msg_prep_send(&item->op, peer, schedule->tag, src, length);
	add(schedule, item);
}

static inline void
add_receive(struct schedule *schedule, int peer, void *dst, size_t length)
{
	struct request *item = plan_item(schedule->plan);

	tack_msg_prep_recv(&item->op, peer, schedule->tag, dst, length);
	add(schedule, item);
	then(schedule);
}

static void
add_copy(struct schedule *schedule, void *dst, const void *src, size_t length)
{
	struct request *item = plan_item(schedule->plan);

	tack_msg_prep_copy(&item->op, dst, src, length);
	add(schedule, item);
}

/* The lower rank's operand comes first on both sides, so that they get the same bits. */
static void
add_reduction_step(struct schedule *schedule, int peer, struct span span)
{
	size_t at = span.first * schedule->unit;
	const char *ours = schedule->partial + at;
	/* While the result's buffer is still empty, using it spares the cache a third one. */
	char *theirs =
		schedule->partial != schedule->result ? schedule->result + at : schedule->incoming;
	bool ours_first = schedule->rank < peer;
	struct request *item;

	add_receive(schedule, peer, theirs, span.count * schedule->unit);
	item = plan_item(schedule->plan);
	tack_msg_prep_combine(&item->op, schedule->result + at, ours_first ? theirs : ours,
			      span.count, schedule->op->type, schedule->op->reduction);
	item->left = ours_first ? ours : theirs;
	add(schedule, item);
	schedule->partial = schedule->result;
}

/* Without memory the schedule still runs, poisoned, and then touches no buffer. */
static inline void
prepare_reduction(struct schedule *schedule, bool has_result)
{
	struct engine *engine = &schedule->plan->queue.msg->engine;
	const struct tack_msg_op *op = schedule->op;
	size_t bytes = op->length * type_size(op->type), needed = has_result ? bytes : 2 * bytes;

	schedule->unit = type_size(op->type);
	if (unlikely(needed >= engine->scratch_size)) {
		free(engine->scratch);
		engine->scratch = malloc(needed + 1);
		engine->scratch_size = engine->scratch != NULL ? needed + 1 : 0;
	}
	if (unlikely(engine->scratch == NULL)) {
		schedule->plan->queue.poison = -ENOMEM;
		has_result = true;
	}
	schedule->partial = op->src;
	schedule->incoming = engine->scratch;
	schedule->result = has_result ? op->dst : engine->scratch + bytes;
}

static void
barrier(struct schedule *schedule)
{
	int follower = follower_of(schedule);

	if (follower >= 0)
		add_receive(schedule, follower, NULL, 0);
	for (int bit = 1; bit < schedule->cube.corners; bit *= 2) {
		add_send(schedule, partner(schedule, bit), NULL, 0);
		add_receive(schedule, partner(schedule, bit), NULL, 0);
	}
	if (follower >= 0)
		add_send(schedule, follower, NULL, 0);
}

/* The data follows a binomial tree, and the other messages are empty. */
static void
broadcast(struct schedule *schedule)
{
	const struct tack_msg_op *op = schedule->op;
	int follower = follower_of(schedule),
	    away = schedule->corner ^ corner_of(schedule->cube, op->peer);

	if (follower >= 0)
		add_receive(schedule, follower, op->dst, follower == op->peer ? op->length : 0);
	for (int bit = 1; bit < schedule->cube.corners; bit *= 2) {
		add_send(schedule, partner(schedule, bit), op->dst, away < bit ? op->length : 0);
		add_receive(schedule, partner(schedule, bit), op->dst,
			    (away ^ bit) < bit ? op->length : 0);
	}
	if (follower >= 0)
		add_send(schedule, follower, op->dst, follower == op->peer ? 0 : op->length);
}

/* Likewise: a corner hands its sum on along the lowest dimension in which it is not the root's. */
static void
reduce(struct schedule *schedule)
{
	const struct tack_msg_op *op = schedule->op;
	int follower = follower_of(schedule),
	    away = schedule->corner ^ corner_of(schedule->cube, op->peer);
	size_t bytes = op->length * type_size(op->type);
	struct span all = { 0, op->length };

	prepare_reduction(schedule, schedule->rank == op->peer);
	if (follower >= 0)
		add_reduction_step(schedule, follower, all);
	for (int bit = 1; bit < schedule->cube.corners; bit *= 2) {
		int peer = partner(schedule, bit), so_far = away & (2 * bit - 1);

		add_send(schedule, peer, schedule->partial, so_far == bit ? bytes : 0);
		if (so_far == 0)
			add_reduction_step(schedule, peer, all);
		else
			add_receive(schedule, peer, NULL, 0);
	}
	if (follower >= 0)
		add_send(schedule, follower, schedule->partial, follower == op->peer ? bytes : 0);
}

static bool
goes_by_halves(const struct tack_msg_op *op)
{
	return op->opcode == TACK_MSG_OP_ALLREDUCE &&
	       op->length * type_size(op->type) >= HALVING_BYTES;
}

/* What is left to a corner, once the vector has been halved along each dimension up to this one. */
static struct span
share_of(const struct schedule *schedule, int corner, int last_bit)
{
	struct span span = { 0, schedule->op->length };

	for (int bit = 1; bit <= last_bit; bit *= 2) {
		size_t low = span.count / 2;

		span = (corner & bit) == 0 ? (struct span){ span.first, low }
					   : (struct span){ span.first + low, span.count - low };
	}
	return span;
}

/* Recursive doubling; or halving, which leaves each corner a part of the result. */
static void
allreduce(struct schedule *schedule)
{
	const struct tack_msg_op *op = schedule->op;
	struct span kept = { 0, op->length }, given = kept;
	bool halving = goes_by_halves(op);
	int follower = follower_of(schedule);

	prepare_reduction(schedule, true);
	if (follower >= 0)
		add_reduction_step(schedule, follower, kept);
	for (int bit = 1; bit < schedule->cube.corners; bit *= 2) {
		if (halving) {
			kept = share_of(schedule, schedule->corner, bit);
			given = share_of(schedule, schedule->corner ^ bit, bit);
		}
		add_send(schedule, partner(schedule, bit),
			 schedule->partial + given.first * schedule->unit,
			 given.count * schedule->unit);
		add_reduction_step(schedule, partner(schedule, bit), kept);
	}
	if (follower >= 0 && !halving)
		add_send(schedule, follower, op->dst, op->length * schedule->unit);
}

/*
 * The second round of an allreduce by halves. No other collective has it, so two partners leave it
 * out if their signatures differed, which both know.
 */
static void
gather_halves(struct schedule *schedule)
{
	const struct tack_msg *msg = schedule->plan->queue.msg;
	const struct tack_msg_op *op = schedule->op;
	size_t unit = type_size(op->type);
	char *result = op->dst;

	for (int bit = schedule->cube.corners / 2; bit > 0; bit /= 2) {
		struct span ours = share_of(schedule, schedule->corner, bit);
		struct span theirs = share_of(schedule, schedule->corner ^ bit, bit);
		int peer = partner(schedule, bit);

		if (msg->peers[peer].differed_in == msg->engine.group.count)
			continue;
		add_send(schedule, peer, result + ours.first * unit, ours.count * unit);
		add_receive(schedule, peer, result + theirs.first * unit, theirs.count * unit);
	}
	if (follower_of(schedule) >= 0)
		add_send(schedule, follower_of(schedule), result, op->length * unit);
}

static void
allgather(struct schedule *schedule)
{
	size_t block = schedule->op->length;
	char *dst = schedule->op->dst;
	int follower = follower_of(schedule);

	add_copy(schedule, dst + schedule->rank * block, schedule->op->src, block);
	if (follower >= 0)
		add_receive(schedule, follower, dst + follower * block, block);
	for (int bit = 1; bit < schedule->cube.corners; bit *= 2) {
		struct span ours = ranks_below(schedule->cube, schedule->corner, bit);
		struct span theirs = ranks_below(schedule->cube, schedule->corner ^ bit, bit);

		add_send(schedule, partner(schedule, bit), dst + ours.first * block,
			 ours.count * block);
		add_receive(schedule, partner(schedule, bit), dst + theirs.first * block,
			    theirs.count * block);
	}
	if (follower >= 0)
		add_send(schedule, follower, dst, schedule->plan->queue.msg->size * block);
}

/* A follower gives its leader what it has to give, and gets what it is to get. */
static void
follow(struct schedule *schedule)
{
	const struct tack_msg_op *op = schedule->op;
	bool root = op->peer == schedule->rank;
	size_t out = 0, in = 0;

	if (op->opcode == TACK_MSG_OP_BROADCAST) {
		out = root ? op->length : 0;
		in = op->length - out;
	} else if (op->opcode == TACK_MSG_OP_ALLGATHER) {
		out = op->length;
		in = out * schedule->plan->queue.msg->size;
	} else if (op->opcode != TACK_MSG_OP_BARRIER) {
		out = op->length * type_size(op->type);
		in = root || op->opcode == TACK_MSG_OP_ALLREDUCE ? out : 0;
	}
	add_send(schedule, schedule->rank - 1,
		 op->opcode == TACK_MSG_OP_BROADCAST ? op->dst : op->src, out);
	add_receive(schedule, schedule->rank - 1, op->dst, in);
}

static void
write_schedule(struct schedule *schedule)
{
	const struct tack_msg_op *op = schedule->op;

	if (unlikely(schedule->plan->queue.msg->engine.group.follows))
		follow(schedule);
	else if (op->opcode == TACK_MSG_OP_BARRIER)
		barrier(schedule);
	else if (op->opcode == TACK_MSG_OP_BROADCAST)
		broadcast(schedule);
	else if (op->opcode == TACK_MSG_OP_ALLGATHER)
		allgather(schedule);
	else if (schedule->cube.corners == 1)
		add_copy(schedule, op->dst, op->src, op->length * type_size(op->type));
	else if (op->opcode == TACK_MSG_OP_REDUCE)
		reduce(schedule);
	else
		allreduce(schedule);
}

/* All that must be the same on every rank. */
static inline uint64_t
signature_of(const struct tack_msg_op *op)
{
	uint64_t kind = op->opcode - TACK_MSG_OP_BARRIER, detail = 0;

	if (op->opcode == TACK_MSG_OP_BROADCAST || op->opcode == TACK_MSG_OP_REDUCE)
		detail = (uint64_t)op->peer << 16;
	if (op->opcode == TACK_MSG_OP_REDUCE || op->opcode == TACK_MSG_OP_ALLREDUCE)
		detail |= op->type << 8 | op->reduction;
	if ((op->flags & OP_OWN) != 0) {
		kind |= OWN_KIND;
		detail ^= op->tag;
	}
	return (detail << KIND_BITS | kind) << COUNT_BITS |
	       (op->opcode == TACK_MSG_OP_BARRIER ? 0 : op->length);
}

static inline struct schedule
schedule_of(struct plan *plan)
{
	const struct group *group = container_of(plan, struct group, plan);

	return (struct schedule){
		.plan = plan,
		.op = &plan->current->op,
		.tag = group->signature,
		.rank = plan->queue.msg->rank,
		.corner = group->corner,
		.cube = group->cube,
	};
}

static inline int
end_round(struct plan *plan, int status)
{
	if (plan->used > 0)
		return PLAN_MORE;
	if (unlikely(container_of(plan, struct group, plan)->lost != 0))
		tmsg_group_abort(plan->queue.msg);
	return status;
}

/* The rounds are kept out of the next function, which then ends a collective in a few instructions.
 */
static __attribute__((noinline)) int
first_round(struct plan *plan)
{
	struct group *group = container_of(plan, struct group, plan);
	struct schedule schedule;

	group->count++;
	group->signature = signature_of(&plan->current->op);
	if (unlikely(group->lost != 0))
		return end_round(plan, group->lost);
	schedule = schedule_of(plan);
	write_schedule(&schedule);
	return end_round(plan, 0);
}

static __attribute__((noinline)) int
second_round(struct plan *plan, int status)
{
	struct schedule schedule = schedule_of(plan);

	plan->queue.poison = status;
	if (!container_of(plan, struct group, plan)->follows)
		gather_halves(&schedule);
	return end_round(plan, status);
}

int
tmsg_schedule_round(struct plan *plan, int status)
{
	if (plan->round == 0)
		return first_round(plan);
	if (plan->round == 1 && goes_by_halves(&plan->current->op))
		return second_round(plan, status);
	return end_round(plan, status);
}

void
tmsg_collectives_init(struct tack_msg *msg, struct request *items)
{
	struct group *group = &msg->engine.group;

	group->cube = cube_of(msg->size);
	group->corner = corner_of(group->cube, msg->rank);
	group->follows = is_follower(group->cube, msg->rank);
	msg->endpoint.partner_count = list_partners(group->cube, msg->rank, msg->endpoint.partners);
	tmsg_plan_init(&group->plan, msg, items, tmsg_schedule_round);
}
