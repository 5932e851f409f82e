/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Starting requests, work queues, and the plans that run compound operations. For the engine. */

#include "sides.h"

/* Lets packets and the caller have their turn during a long schedule. */
#define RUNS_PER_STEP 32

static void plan_start(struct plan *plan, struct request *request);

/* Out of line, so that start_request() needs no frame. */
static __attribute__((noinline)) void
run_locally(struct tack_msg *msg, struct request *request)
{
	const struct tack_msg_op *op = &request->op;

	if (op->opcode == TACK_MSG_OP_COMBINE)
		tmsg_combine(op, request->left);
	else if (op->opcode == TACK_MSG_OP_COPY && op->length != 0 && op->dst != op->src)
		memmove(op->dst, op->src, op->length);
	complete(msg, request, 0);
}

static inline __attribute__((always_inline)) void
start_request(struct tack_msg *msg, struct request *request)
{
	const struct tack_msg_op *op = &request->op;

	/* Other ranks depend on the first two, so they run even on a queue that has failed. */
	if (op->opcode == TACK_MSG_OP_SEND || op->opcode == TACK_MSG_OP_RECV) {
		if (request->space == SPACE_COLLECTIVES)
			tmsg_group_start(msg, request);
		else if (op->opcode == TACK_MSG_OP_SEND)
			tmsg_send_start(msg, request);
		else
			tmsg_receive_start(msg, request);
	} else if (op_is_collective(op)) {
		plan_start(&msg->engine.group.plan, request);
	} else if (request->poison != 0) {
		complete(msg, request, request->poison);
	} else if (op_uses_window(op)) {
		tmsg_remote_start(msg, request);
	} else if (op_uses_store(op)) {
		plan_start(store_head_of(op)->plan, request);
	} else {
		run_locally(msg, request);
	}
}

static uint64_t
count_of(const struct tack_msg_queue *queue)
{
	return atomic_load_explicit(&queue->completed, memory_order_relaxed);
}

static struct tack_msg_queue *
merge_waiters(struct tack_msg_queue *one, struct tack_msg_queue *other)
{
	struct tack_msg_queue *root, **place = &root;

	while (one != NULL && other != NULL) {
		struct tack_msg_queue *least = one->wanted <= other->wanted ? one : other;

		other = least == one ? other : one;
		one = least->below[1];
		least->below[1] = least->below[0];
		*place = least;
		place = &least->below[0];
	}
	*place = one != NULL ? one : other;
	return root;
}

/* Whether an item's conditions hold. Waiting for a failed item poisons the queue. */
static inline bool
may_start(struct tack_msg_queue *queue, const struct request *item)
{
	struct tack_msg_queue *other = item->op.queue;

	if ((item->op.flags & TACK_MSG_DRAIN) != 0) {
		if (item != STAILQ_FIRST(&queue->items))
			return false;
		if (queue->poison == 0)
			queue->poison = queue->error;
	}
	if (item->op.opcode != TACK_MSG_OP_WAIT || queue->poison != 0)
		return true;
	if (other->error != 0 && other->failed_at <= item->op.value)
		queue->poison = other->error;
	if (queue->poison != 0 || count_of(other) >= item->op.value)
		return true;
	if (!queue->waiting) {
		queue->waiting = true;
		queue->wanted = item->op.value;
		queue->below[0] = queue->below[1] = NULL;
		other->waiters = merge_waiters(other->waiters, queue);
	}
	return false;
}

static inline void
start_items(struct tack_msg_queue *queue)
{
	struct request *item;

	while ((item = queue->next) != NULL && may_start(queue, item)) {
		queue->next = STAILQ_NEXT(item, in_queue);
		item->poison = queue->poison;
		start_request(queue->msg, item);
	}
}

void
tmsg_queue_append(struct tack_msg_queue *queue, struct request *item)
{
	item->queue = queue;
	item->done = false;
	STAILQ_INSERT_TAIL(&queue->items, item, in_queue);
	if (queue->next == NULL) {
		queue->next = item;
		start_items(queue);
	}
}

void
tmsg_accept(struct tack_msg *msg, struct request *request)
{
	const struct tack_msg_op *op = &request->op;
	bool queued = op->opcode == TACK_MSG_OP_RECV || (op->flags & TACK_MSG_TO_QUEUE) != 0;

	request->space = queued ? SPACE_QUEUES : SPACE_CALLER;
	request->poison = 0;
	request->left = op->dst;
	if (request->queue != NULL)
		tmsg_queue_append(request->queue, request);
	else
		start_request(msg, request);
}

static inline void
retire_items(struct tack_msg_queue *queue)
{
	struct tack_msg_queue *waiter;
	struct request *item;

	while ((item = STAILQ_FIRST(&queue->items)) != NULL && item->done) {
		uint64_t count = count_of(queue) + 1;

		STAILQ_REMOVE_HEAD(&queue->items, in_queue);
		if (item->poison != 0)
			item->result.status = item->poison;
		if (item->result.status != 0 && queue->error == 0) {
			queue->error = item->result.status;
			queue->failed_at = count;
		}
		/* Releases the item's data to tack_msg_queue_completed(). */
		atomic_store_explicit(&queue->completed, count, memory_order_release);
		if (queue->plan == NULL)
			hand_back(queue->msg, item);
	}
	while ((waiter = queue->waiters) != NULL &&
	       (waiter->wanted <= count_of(queue) || queue->error != 0)) {
		queue->waiters = merge_waiters(waiter->below[0], waiter->below[1]);
		waiter->waiting = false;
		queue_mark_ready(waiter);
	}
}

/* Starts a round: of the current operation, or else of the next that needs one. */
static inline __attribute__((always_inline)) void
plan_advance(struct plan *plan)
{
	struct tack_msg_queue *queue = &plan->queue;

	while (plan->current != NULL) {
		int status = queue->error;

		queue->error = 0;
		queue->poison = plan->current->poison;
		plan->used = 0;
		status = plan->next_round(plan, status);
		plan->round++;
		if (status == PLAN_MORE)
			return;
		complete(queue->msg, plan->current, status);
		plan->round = 0;
		plan->current = TAILQ_FIRST(&plan->waiting);
		if (plan->current != NULL)
			TAILQ_REMOVE(&plan->waiting, plan->current, entry);
	}
}

static __attribute__((noinline)) void
plan_start(struct plan *plan, struct request *request)
{
	if (plan->current != NULL) {
		TAILQ_INSERT_TAIL(&plan->waiting, request, entry);
		return;
	}
	plan->current = request;
	plan_advance(plan);
}

static void
run_queue(struct tack_msg_queue *queue)
{
	/* It stays marked meanwhile, so that items which complete at once do not list it again. */
	do {
		retire_items(queue);
		start_items(queue);
	} while (!STAILQ_EMPTY(&queue->items) && STAILQ_FIRST(&queue->items)->done);
	queue->ready = false;
	if (queue->plan != NULL && STAILQ_EMPTY(&queue->items))
		plan_advance(queue->plan);
}

void
tmsg_run_queues(struct tack_msg *msg)
{
	struct tack_msg_queue *queue;

	for (int runs = 0; runs < RUNS_PER_STEP; runs++) {
		queue = STAILQ_FIRST(&msg->engine.ready);
		if (queue == NULL)
			return;
		STAILQ_REMOVE_HEAD(&msg->engine.ready, in_ready);
		run_queue(queue);
	}
}

void
tmsg_queue_init(struct tack_msg_queue *queue, struct tack_msg *msg)
{
	*queue = (struct tack_msg_queue){ .msg = msg };
	STAILQ_INIT(&queue->items);
}

void
tmsg_plan_init(struct plan *plan, struct tack_msg *msg, struct request *items,
	       int (*next_round)(struct plan *, int))
{
	*plan = (struct plan){ .items = items, .next_round = next_round };
	tmsg_queue_init(&plan->queue, msg);
	plan->queue.plan = plan;
	TAILQ_INIT(&plan->waiting);
}

int
tmsg_queue_forget(struct tack_msg *msg, void *idle)
{
	struct tack_msg_queue *queue = idle;

	if (queue->ready)
		STAILQ_REMOVE(&msg->engine.ready, queue, tack_msg_queue, in_ready);
	return 0;
}

void
tmsg_plans_wake(struct tack_msg *msg)
{
	uint64_t now = now_ns();
	struct plan *plan;

	LIST_FOREACH(plan, &msg->engine.sleeping, in_sleeping)
		if (now >= plan->wake_at)
			queue_mark_ready(&plan->queue);
}
