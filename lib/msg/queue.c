/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Work queues, and the plans that run compound operations on them. The engine runs them; the
 * public functions at the end are for the caller's thread.
 */

#include <stdlib.h>

#include "engine.h"

/* Lets packets and the caller have their turn during a long schedule. */
#define RUNS_PER_STEP 32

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
		tmsg_start(queue->msg, item);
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
static void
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
			TAILQ_REMOVE(&plan->waiting, plan->current, link);
	}
}

void
tmsg_plan_start(struct plan *plan, struct request *request)
{
	request->progress = 0;
	if (plan->current != NULL) {
		TAILQ_INSERT_TAIL(&plan->waiting, request, link);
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

static void
queue_init(struct tack_msg_queue *queue, struct tack_msg *msg)
{
	*queue = (struct tack_msg_queue){ .msg = msg };
	STAILQ_INIT(&queue->items);
}

void
tmsg_plan_init(struct plan *plan, struct tack_msg *msg, struct request *items,
	       int (*next_round)(struct plan *, int))
{
	*plan = (struct plan){ .items = items, .next_round = next_round };
	queue_init(&plan->queue, msg);
	plan->queue.plan = plan;
	TAILQ_INIT(&plan->waiting);
}

int
tack_msg_queue_create(struct tack_msg *msg, struct tack_msg_queue **queue)
{
	*queue = malloc(sizeof(**queue));
	if (*queue == NULL)
		return tmsg_fail_system(-ENOMEM, "cannot create a queue");
	queue_init(*queue, msg);
	LIST_INSERT_HEAD(&msg->caller.queues, *queue, in_context);
	return 0;
}

int
tmsg_queue_forget(struct tack_msg *msg, void *idle)
{
	struct tack_msg_queue *queue = idle;

	if (queue->ready)
		STAILQ_REMOVE(&msg->engine.ready, queue, tack_msg_queue, in_ready);
	return 0;
}

int
tack_msg_queue_destroy(struct tack_msg_queue *queue)
{
	if (queue == NULL)
		return 0;
	if (queue->users != 0)
		return tmsg_fail(-EBUSY, "the queue has unfinished items, or items wait on it");
	tmsg_engine_call(queue->msg, tmsg_queue_forget, queue);
	LIST_REMOVE(queue, in_context);
	free(queue);
	return 0;
}

uint64_t
tack_msg_queue_completed(const struct tack_msg_queue *queue)
{
	/* Acquires what retire_items() released. */
	return atomic_load_explicit(&queue->completed, memory_order_acquire);
}
