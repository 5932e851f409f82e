/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The engine's loop, on its own thread or within the caller's, and the way into it. */

#include <stdlib.h>

#include "sides.h"

#define STEPS_PER_CLOCK 32
/*
 * To stay quick, a sender on shared memory has no barrier between its packet and its look at our
 * flag. Such a packet shows up within this time; and if not, sleep is bounded by watch_ms.
 */
#define GRACE_NS 2000

int
tmsg_engine_init(struct tack_msg *msg)
{
	const struct boundary_config eager = {
		.lowest = 1 << 10,
		.first = 8 << 10,
		.highest = msg->transport->max_payload,
		.period_sends = 32,
		.fixed = msg->options.eager,
		.seed = msg->rank,
	};
	struct engine *engine = &msg->engine;

	msg->peers = calloc(most_peers(&msg->endpoint), sizeof(*msg->peers));
	if (msg->peers == NULL)
		return -ENOMEM;
	for (int peer = 0; peer < msg->size; peer++)
		tmsg_peer_init(msg, &msg->peers[peer]);
	STAILQ_INIT(&engine->ready);
	TAILQ_INIT(&engine->backlog);
	TAILQ_INIT(&engine->for_card);
	if (!msg->endpoint.alone)
		tmsg_collectives_init(msg, request_at(msg, 0));
	tmsg_boundary_init(&engine->boundary, &eager);
	if (tmsg_shortage_init(msg) != 0 || !tmsg_control_assure(msg) ||
	    tmsg_back_init(&engine->queued, 0, msg->caller.capacity / 2) != 0)
		return -ENOMEM;
	return tmsg_front_init(&engine->front, msg->options.engine_tags);
}

void
tmsg_engine_adopt_offloads(struct tack_msg *msg)
{
	unsigned int offloads = msg->endpoint.offloads;

	msg->engine.stats.offloads = offloads;
	msg->card_tags = (offloads & TACK_MSG_CARD_TAGS) != 0;
	msg->defers = !msg->card_tags && !msg->options.threaded;
	if ((offloads & TACK_MSG_CARD_WAITS) != 0)
		msg->engine.group.plan.next_round = tmsg_chain_round;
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
}

static void
answer(struct tack_msg *msg, struct call *call)
{
	call->result = call->function(msg, call->argument);
	/* Releases the result to call_engine(), whose stack then lets go of the call. */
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
			tmsg_accept(msg, container_of(letter, struct request, letter));
		} else if (letter->kind == LETTER_ADD) {
			struct request *receive = container_of(letter, struct request, letter);

			tmsg_front_add(msg, receive, receive->handled);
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
		/* The coarse clock lags, and a full sleep must not end just short of the next. */
		msg->engine.next_watch = now + msg->watch_ms * NS_PER_MS * 3 / 4;
		msg->transport->watch(&msg->endpoint);
		if (msg->engine.short_of_memory && !msg->endpoint.closing)
			tmsg_shortage_watch(msg, now);
		/* An abort may have lacked memory. */
		if (msg->engine.group.plan.current == NULL)
			tmsg_group_abort(msg);
	}
}

bool
tmsg_engine_step(struct tack_msg *msg)
{
	struct engine *engine = &msg->engine;
	bool worked = !sides_are_one(msg) && read_letters(msg);

	if (msg->transport->poll(&msg->endpoint))
		worked = true;
	if (unlikely(!TAILQ_EMPTY(&engine->backlog)) && tmsg_pump_backlog(msg))
		worked = true;
	if (unlikely(++engine->steps % STEPS_PER_CLOCK == 0))
		watch_if_due(msg);
	if (unlikely(engine->failures_due)) {
		watch_if_due(msg);
		tmsg_fail_requests(msg);
		worked = true;
	}
	if (unlikely(!LIST_EMPTY(&engine->sleeping)))
		tmsg_plans_wake(msg);
	if (!STAILQ_EMPTY(&engine->ready) && !msg->endpoint.closing) {
		tmsg_run_queues(msg);
		worked = true;
	}
	return worked;
}

bool
tmsg_engine_prepare_sleep(struct tack_msg *msg)
{
	uint64_t until;
	bool worked, last;

	msg->transport->prepare_sleep(&msg->endpoint);
	watch_if_due(msg);
	until = now_ns() + GRACE_NS;
	do {
		last = now_ns() >= until;
		worked = tmsg_engine_step(msg);
	} while (!worked && !last);
	return worked;
}

void
tmsg_engine_sleep(struct tack_msg *msg, int timeout_ms)
{
	bool worked = tmsg_engine_prepare_sleep(msg);

	/* Nobody wakes us for a sleeping plan. */
	if (!LIST_EMPTY(&msg->engine.sleeping))
		timeout_ms = MIN(timeout_ms, 1);
	msg->transport->sleep(&msg->endpoint, worked ? 0 : timeout_ms);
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
			tmsg_engine_sleep(msg, msg->watch_ms);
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
	call_engine(msg, stop, NULL);
	pthread_join(msg->thread, NULL);
	msg->threaded = false;
}
