/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Takes a runner's steps in turn, and moves their bytes. For the engine, but for creating and
 * freeing.
 */

#include <sched.h>
#include <stdlib.h>

#include "runner.h"
#include "sides.h"

/* A step has at most two transfers for a rank, and a get if it ends with a put. */
#define ITEMS_PER_RANK 3
/* How long a call waits for one step's transfers, rather than return with a lock held. */
#define TRANSFER_WAIT_NS (1000 * NS_PER_MS)

void
tmsg_runner_transfer(struct runner *runner, enum tack_msg_opcode opcode, int rank, uint64_t offset,
		     const void *buffer, size_t length)
{
	struct request *item = plan_item(&runner->plan);

	tack_msg_prep(&item->op, opcode, (void *)buffer, buffer, length);
	tack_msg_prep_target(&item->op, runner->window, rank, offset);
	item->result.peer = rank;
	runner->targets[rank].written = opcode == TACK_MSG_OP_PUT;
	tmsg_queue_append(&runner->plan.queue, item);
}

/* A put may complete before it has arrived. A get behind it, on the same lane, may not. */
static void
follow_puts(struct runner *runner)
{
	EACH_LOCKED(rank, runner) {
		struct target *target = &runner->targets[rank];

		if (target->written)
			metadata_get(runner, rank, 0, &target->echo, sizeof(target->echo));
		target->written = false;
	}
}

static void
note_failure(struct runner *runner, int status)
{
	if (runner->failure == 0)
		runner->failure = status;
}

/*
 * Once the engine returns, it may stand still or be closed, with others waiting for our lock. So it
 * sees a step's transfers through at once, if it can. Returns whether they are over.
 */
static bool
await_transfers(struct runner *runner)
{
	uint64_t until = now_ns() + TRANSFER_WAIT_NS;
	struct plan *plan = &runner->plan;
	struct tack_msg *msg = runner->msg;

	if (!TAILQ_EMPTY(&runner->window->held))
		return false;
	for (unsigned int i = 0; i < plan->used; i++) {
		while (!plan->items[i].done) {
			if (now_ns() >= until)
				return false;
			if (!msg->transport->poll(&msg->endpoint) && msg->crowded)
				sched_yield();
			if (msg->engine.failures_due)
				tmsg_fail_requests(msg);
		}
		note_failure(runner, plan->items[i].result.status);
	}
	STAILQ_INIT(&plan->queue.items);
	plan->used = 0;
	return true;
}

int
tmsg_runner_pause(struct runner *runner, uint64_t until, runner_step *next)
{
	runner->pausing = true;
	runner->plan.wake_at = until;
	if (until != 0)
		LIST_INSERT_HEAD(&runner->msg->engine.sleeping, &runner->plan, in_sleeping);
	else
		queue_mark_ready(&runner->plan.queue);
	return then(runner, next);
}

static int
run_steps(struct plan *plan, int status)
{
	struct runner *runner = container_of(plan, struct runner, plan);

	if (runner->plan.wake_at != 0) {
		if (now_ns() < runner->plan.wake_at)
			return PLAN_MORE;
		LIST_REMOVE(&runner->plan, in_sleeping);
	}
	runner->plan.wake_at = 0;
	runner->pausing = false;
	if (runner->next == NULL) {
		/* Whoever starts an operation does not expect the transport to be polled. */
		if (!maps_all_parts(runner->msg))
			return tmsg_runner_pause(runner, 0, runner->start);
		runner->next = runner->start;
	}
	note_failure(runner, status);
	for (;;) {
		int result = runner->next(runner);

		/* One step's accesses, then the next's; partnered by itself in other ranks. */
		atomic_thread_fence(memory_order_seq_cst);
		if (result != PLAN_MORE)
			runner->next = NULL;
		if (result != PLAN_MORE || runner->pausing)
			return result;
		if (plan->used == 0)
			continue;
		follow_puts(runner);
		if (!await_transfers(runner))
			return PLAN_MORE;
	}
}

static size_t
items_size(const struct tack_msg *msg)
{
	return (size_t)ITEMS_PER_RANK * msg->size * sizeof(struct request);
}

static size_t
runner_size(const struct tack_msg *msg)
{
	return sizeof(struct runner) + msg->size * sizeof(struct target);
}

static void
locate(struct runner *runner, int rank)
{
	const struct window_part *part = &runner->window->parts[rank];
	struct target *target = &runner->targets[rank];
	uint64_t at;

	target->bytes = rank == runner->msg->rank ? own_part(runner->window) : part->mapped;
	target->metadata = tmsg_whole_pages(part->size);
	at = target->metadata + journal_at(runner->msg);
	for (unsigned int lock = 0; lock < metadata_locks(runner->msg); lock++) {
		target->slots[lock] = at;
		at += slot_size(part->size, lock);
	}
}

struct runner *
tmsg_runner_create(struct tack_msg_window *window, runner_step *start, runner_step *resume)
{
	struct tack_msg *msg = window->msg;
	struct runner *runner = tmsg_pages(runner_size(msg));

	if (runner == NULL)
		return NULL;
	runner->msg = msg;
	runner->window = window;
	runner->start = start;
	runner->resume = resume;
	runner->edition = 1;
	tmsg_plan_init(&runner->plan, msg, tmsg_pages(items_size(msg)), run_steps);
	runner->lock.claims = calloc(TACK_MSG_MAX_MEMBERS + 1, msg->size * sizeof(uint64_t));
	runner->membership = calloc(1, sizeof(*runner->membership));
	runner->buffer = malloc(SLICE_SIZE);
	if (runner->plan.items == NULL || runner->lock.claims == NULL ||
	    runner->membership == NULL || runner->buffer == NULL) {
		tmsg_runner_free(runner);
		return NULL;
	}
	for (int rank = 0; rank < msg->size; rank++)
		locate(runner, rank);
	return runner;
}

void
tmsg_runner_free(struct runner *runner)
{
	if (runner->plan.wake_at != 0)
		LIST_REMOVE(&runner->plan, in_sleeping);
	tmsg_pages_free(runner->plan.items, items_size(runner->msg));
	free(runner->lock.claims);
	free(runner->membership);
	free(runner->buffer);
	tmsg_pages_free(runner, runner_size(runner->msg));
}
