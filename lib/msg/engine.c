/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The engine's loop, on its own thread or within the caller's, and the way into it. */

#include <stdlib.h>

#include "engine.h"
#include "store.h"
#include "window.h"

#define STEPS_PER_CLOCK 32
/*
 * To stay quick, a sender on shared memory has no barrier between its packet and its look at our
 * flag. Such a packet shows up within this time; and if not, sleep is bounded by watch_ms.
 */
#define GRACE_NS 2000

struct call {
	struct letter letter;
	int (*function)(struct tack_msg *msg, void *argument);
	void *argument;
	int result;
	atomic_bool done;
};

int
tmsg_engine_init(struct tack_msg *msg)
{
	struct engine *engine = &msg->engine;

	/* The collectives' items come first, and tack_msg_run() has one to spare. */
	msg->pool_size = PLAN_ITEMS + msg->options.depth + 1;
	msg->pool = tmsg_pages(msg->pool_size * sizeof(*msg->pool));
	msg->peers = calloc(msg->size, sizeof(*msg->peers));
	if (msg->pool == NULL || msg->peers == NULL)
		return -ENOMEM;
	for (int peer = 0; peer < msg->size; peer++)
		tmsg_peer_init(msg, &msg->peers[peer]);
	STAILQ_INIT(&engine->ready);
	TAILQ_INIT(&engine->backlog);
	tmsg_plan_init(&engine->group.plan, msg, msg->pool, tmsg_collective_round);
	tmsg_boundary_init(&engine->boundary, msg->options.eager, msg->transport->max_payload,
			   msg->rank);
	if (tmsg_reserve_init(&engine->reserve) != 0 || !tmsg_control_assure(msg) ||
	    tmsg_back_init(&engine->queued, 0, msg->options.depth / 2) != 0)
		return -ENOMEM;
	return tmsg_front_init(&engine->front, msg->options.engine_tags);
}

void
tmsg_engine_free(struct tack_msg *msg)
{
	struct engine *engine = &msg->engine;

	tmsg_arrivals_free(msg, &engine->queued.unexpected);
	tmsg_arrivals_free(msg, &engine->group.early);
	tmsg_back_free(&engine->queued);
	tmsg_front_free(&engine->front);
	for (int peer = 0; msg->peers != NULL && peer < msg->size; peer++) {
		tmsg_late_free(msg, &msg->peers[peer]);
		tmsg_peer_free(msg, &msg->peers[peer]);
	}
	free(msg->peers);
	free(engine->spare_control);
	free(engine->scratch);
	tmsg_reserve_free(&engine->reserve);
	tmsg_pages_free(msg->pool, msg->pool_size * sizeof(*msg->pool));
}

static void
run_locally(struct request *request)
{
	const struct tack_msg_op *op = &request->op;

	if (op->opcode == TACK_MSG_OP_COMBINE)
		tmsg_combine(op, request->left);
	else if (op->opcode == TACK_MSG_OP_COPY && op->length != 0 && op->dst != op->src)
		memmove(op->dst, op->src, op->length);
}

void
tmsg_start(struct tack_msg *msg, struct request *request)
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
		tmsg_plan_start(&msg->engine.group.plan, request);
	} else if (request->poison != 0) {
		complete(msg, request, request->poison);
	} else if (op_uses_window(op)) {
		tmsg_remote_start(msg, request);
	} else if (op_uses_store(op)) {
		tmsg_plan_start(&op->store->window->clerk->plan, request);
	} else {
		run_locally(request);
		complete(msg, request, 0);
	}
}

void
tmsg_engine_accept(struct tack_msg *msg, struct request *request)
{
	const struct tack_msg_op *op = &request->op;
	bool queued = op->opcode == TACK_MSG_OP_RECV || (op->flags & TACK_MSG_TO_QUEUE) != 0;

	request->space = queued ? SPACE_QUEUES : SPACE_CALLER;
	request->poison = 0;
	request->left = op->dst;
	if (request->queue != NULL)
		tmsg_queue_append(request->queue, request);
	else
		tmsg_start(msg, request);
}

static void
answer(struct tack_msg *msg, struct call *call)
{
	call->result = call->function(msg, call->argument);
	/* Releases the result to tmsg_engine_call(), whose stack then lets go of the call. */
	atomic_store(&call->done, true);
	wake_if_asleep(&msg->caller_asleep);
}

static bool
read_letters(struct tack_msg *msg)
{
	/* Read first, so that the deliveries which the count covers are among the letters. */
	uint64_t handled = atomic_load(&msg->handled);
	struct letter *first = mailbox_take(&msg->to_engine), *next;

	for (struct letter *letter = first; letter != NULL; letter = next) {
		next = letter->next;
		if (letter->kind == LETTER_START) {
			tmsg_engine_accept(msg, container_of(letter, struct request, letter));
		} else if (letter->kind == LETTER_ADD) {
			struct request *receive = container_of(letter, struct request, letter);

			match_front_add(&msg->engine.front, &receive->match, receive->handled);
		} else if (letter->kind == LETTER_DELIVER) {
			tmsg_deliver(msg, container_of(letter, struct arrival, letter));
		} else {
			answer(msg, container_of(letter, struct call, letter));
		}
	}
	match_front_sync(&msg->engine.front, handled);
	return first != NULL;
}

static void
watch_if_due(struct tack_msg *msg)
{
	uint64_t now = clock_ns(CLOCK_MONOTONIC_COARSE);

	if (now >= msg->engine.next_watch) {
		/* The coarse clock lags, and a full nap must not end just short of the next turn.
		 */
		msg->engine.next_watch = now + msg->watch_ms * NS_PER_MS * 3 / 4;
		msg->transport->watch(msg);
		/* A resignation may have lacked memory. */
		if (msg->engine.group.plan.current == NULL)
			tmsg_group_resign(msg);
	}
}

bool
tmsg_engine_step(struct tack_msg *msg)
{
	struct engine *engine = &msg->engine;
	bool worked = msg->threaded && read_letters(msg);

	if (msg->transport->poll(msg))
		worked = true;
	if (unlikely(!TAILQ_EMPTY(&engine->backlog)) && tmsg_pump_backlog(msg))
		worked = true;
	if (unlikely(++engine->steps % STEPS_PER_CLOCK == 0))
		watch_if_due(msg);
	if (unlikely(engine->burials_due)) {
		watch_if_due(msg);
		tmsg_bury_condemned(msg);
		worked = true;
	}
	if (unlikely(!LIST_EMPTY(&engine->clerks)))
		tmsg_clerks_wake(msg);
	if (!STAILQ_EMPTY(&engine->ready) && !engine->closing) {
		tmsg_run_queues(msg);
		worked = true;
	}
	return worked;
}

void
tmsg_engine_nap(struct tack_msg *msg, int timeout_ms)
{
	uint64_t until;
	bool worked, last;

	msg->transport->doze(msg);
	until = now_ns() + GRACE_NS;
	do {
		last = now_ns() >= until;
		worked = tmsg_engine_step(msg);
	} while (!worked && !last);
	/* Nobody tells a clerk that its lock is free. */
	if (!LIST_EMPTY(&msg->engine.clerks))
		timeout_ms = MIN(timeout_ms, 1);
	msg->transport->sleep(msg, worked ? 0 : timeout_ms);
}

static void *
engine_thread(void *context)
{
	struct tack_msg *msg = context;
	uint64_t idle_since = 0;

	pthread_setname_np(pthread_self(), "tack-msg-engine");
	while (!msg->engine.stopping) {
		if (tmsg_engine_step(msg))
			idle_since = 0;
		else if (msg->engine.steps % STEPS_PER_CLOCK != 0)
			continue;
		else if (idle_since == 0)
			idle_since = now_ns();
		else if (now_ns() - idle_since >= msg->spin_ns)
			tmsg_engine_nap(msg, msg->watch_ms);
	}
	return NULL;
}

int
tmsg_engine_start_thread(struct tack_msg *msg)
{
	int error;

	msg->threaded = true;
	error = tmsg_thread_start(&msg->thread, engine_thread, msg, msg->options.engine_cpu);
	if (error != 0)
		msg->threaded = false;
	return error;
}

static int
stop(struct tack_msg *msg, void *unused)
{
	(void)unused;
	msg->engine.stopping = true;
	return 0;
}

void
tmsg_engine_stop_thread(struct tack_msg *msg)
{
	tmsg_engine_call(msg, stop, NULL);
	pthread_join(msg->thread, NULL);
	msg->threaded = false;
}

void
tmsg_engine_post(struct tack_msg *msg, struct letter *letter, enum letter_kind kind)
{
	mailbox_post(&msg->to_engine, letter, kind);
	msg->transport->wake(msg);
}

int
tmsg_engine_call(struct tack_msg *msg, int (*function)(struct tack_msg *, void *), void *argument)
{
	struct call call = { .function = function, .argument = argument };

	if (msg->inherited)
		return tmsg_fail_inherited();
	if (!msg->threaded)
		return function(msg, argument);
	tmsg_engine_post(msg, &call.letter, LETTER_CALL);
	for (;;) {
		/* Flag, then result; answer() goes the other way, so one of us sees the other. */
		atomic_store(&msg->caller_asleep, 1);
		if (atomic_load(&call.done))
			break;
		tmsg_futex_wait(&msg->caller_asleep, 1, msg->watch_ms);
	}
	atomic_store(&msg->caller_asleep, 0);
	return call.result;
}
