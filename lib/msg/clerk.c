/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Runs a clerk's steps, and moves their bytes. For the engine, but for creating and freeing. */

#include <sched.h>
#include <stdlib.h>

#include "clerk.h"
#include "engine.h"

/* A step has at most two transfers for a rank, and a get if it ends with a put. */
#define ITEMS_PER_RANK 3
/* How long a call waits for one step's transfers, rather than return with a lock held. */
#define LINGER_NS (1000 * NS_PER_MS)

void
tmsg_clerk_transfer(struct clerk *clerk, enum tack_msg_opcode opcode, int rank, uint64_t offset,
		    const void *buffer, size_t length)
{
	struct request *item = plan_item(&clerk->plan);

	tack_msg_prep(&item->op, opcode, (void *)buffer, buffer, length);
	tack_msg_prep_target(&item->op, clerk->window, rank, offset);
	item->result.peer = rank;
	clerk->sites[rank].written = opcode == TACK_MSG_OP_PUT;
	tmsg_queue_append(&clerk->plan.queue, item);
}

/* A put may complete before it has arrived. A get behind it, on the same lane, may not. */
static void
follow_puts(struct clerk *clerk)
{
	EACH_LOCKED(rank, clerk) {
		struct site *site = &clerk->sites[rank];

		if (site->written)
			ledger_get(clerk, rank, 0, &site->echo, sizeof(site->echo));
		site->written = false;
	}
}

static void
note_failure(struct clerk *clerk, int status)
{
	if (clerk->failure == 0)
		clerk->failure = status;
}

/*
 * Once the engine returns, it may stand still or be closed, with others waiting for our lock. So it
 * sees a step's transfers through at once, if it can. Returns whether they are over.
 */
static bool
linger(struct clerk *clerk)
{
	uint64_t until = now_ns() + LINGER_NS;
	struct plan *plan = &clerk->plan;
	struct tack_msg *msg = clerk->msg;

	if (!TAILQ_EMPTY(&clerk->window->held))
		return false;
	for (unsigned int i = 0; i < plan->used; i++) {
		while (!plan->items[i].done) {
			if (now_ns() >= until)
				return false;
			if (!msg->transport->poll(msg) && msg->crowded)
				sched_yield();
			if (msg->engine.burials_due)
				tmsg_bury_condemned(msg);
		}
		note_failure(clerk, plan->items[i].result.status);
	}
	STAILQ_INIT(&plan->queue.items);
	plan->used = 0;
	return true;
}

int
tmsg_clerk_pause(struct clerk *clerk, uint64_t until, clerk_step *next)
{
	clerk->pausing = true;
	clerk->wake_at = until;
	if (until != 0)
		LIST_INSERT_HEAD(&clerk->msg->engine.clerks, clerk, in_engine);
	else
		queue_mark_ready(&clerk->plan.queue);
	return then(clerk, next);
}

void
tmsg_clerks_wake(struct tack_msg *msg)
{
	uint64_t now = now_ns();
	struct clerk *clerk;

	LIST_FOREACH(clerk, &msg->engine.clerks, in_engine)
		if (now >= clerk->wake_at)
			queue_mark_ready(&clerk->plan.queue);
}

static int
run_steps(struct plan *plan, int status)
{
	struct clerk *clerk = container_of(plan, struct clerk, plan);

	if (clerk->wake_at != 0) {
		if (now_ns() < clerk->wake_at)
			return PLAN_MORE;
		LIST_REMOVE(clerk, in_engine);
	}
	clerk->wake_at = 0;
	clerk->pausing = false;
	if (clerk->next == NULL) {
		/* Whoever starts an operation does not expect the transport to be polled. */
		if (!maps_all_parts(clerk->msg))
			return tmsg_clerk_pause(clerk, 0, tmsg_stripe_start);
		clerk->next = tmsg_stripe_start;
	}
	note_failure(clerk, status);
	for (;;) {
		int result = clerk->next(clerk);

		/* One step's accesses, then the next's; partnered by itself in other ranks. */
		atomic_thread_fence(memory_order_seq_cst);
		if (result != PLAN_MORE)
			clerk->next = NULL;
		if (result != PLAN_MORE || clerk->pausing)
			return result;
		if (plan->used == 0)
			continue;
		follow_puts(clerk);
		if (!linger(clerk))
			return PLAN_MORE;
	}
}

static size_t
items_size(const struct tack_msg *msg)
{
	return (size_t)ITEMS_PER_RANK * msg->size * sizeof(struct request);
}

static size_t
clerk_size(const struct tack_msg *msg)
{
	return sizeof(struct clerk) + msg->size * sizeof(struct site);
}

static void
locate(struct clerk *clerk, int rank)
{
	const struct window_part *part = &clerk->window->parts[rank];
	struct site *site = &clerk->sites[rank];
	uint64_t at;

	site->bytes = rank == clerk->msg->rank ? clerk->window->base : part->mapped;
	site->ledger = tmsg_whole_pages(part->size);
	at = site->ledger + journal_at(clerk->msg);
	for (unsigned int lock = 0; lock < ledger_locks(clerk->msg); lock++) {
		site->slots[lock] = at;
		at += slot_size(part->size, lock);
	}
}

struct clerk *
tmsg_clerk_create(struct tack_msg_window *window)
{
	struct tack_msg *msg = window->msg;
	struct clerk *clerk = tmsg_pages(clerk_size(msg));

	if (clerk == NULL)
		return NULL;
	clerk->msg = msg;
	clerk->window = window;
	clerk->edition = 1;
	tmsg_plan_init(&clerk->plan, msg, tmsg_pages(items_size(msg)), run_steps);
	clerk->lock.claims = calloc(TACK_MSG_MAX_MEMBERS + 1, msg->size * sizeof(uint64_t));
	clerk->book = calloc(1, sizeof(*clerk->book));
	clerk->buffer = malloc(SLICE_SIZE);
	if (clerk->plan.items == NULL || clerk->lock.claims == NULL || clerk->book == NULL ||
	    clerk->buffer == NULL) {
		tmsg_clerk_free(clerk);
		return NULL;
	}
	for (int rank = 0; rank < msg->size; rank++)
		locate(clerk, rank);
	return clerk;
}

void
tmsg_clerk_free(struct clerk *clerk)
{
	if (clerk->wake_at != 0)
		LIST_REMOVE(clerk, in_engine);
	tmsg_pages_free(clerk->plan.items, items_size(clerk->msg));
	free(clerk->lock.claims);
	free(clerk->book);
	free(clerk->buffer);
	tmsg_pages_free(clerk, clerk_size(clerk->msg));
}
