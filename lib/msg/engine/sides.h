/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The one place that chooses how the caller's side and the engine reach each other: by a letter if
 * the engine has a thread, and otherwise by a call. Each function says which side uses it.
 * engine.c and receive.c read the letters, and make the same calls.
 */

#ifndef MSG_SIDES_H
#define MSG_SIDES_H

#include "engine.h"

/* Whether a short cut may touch the other side's state. */
static inline bool
sides_are_one(const struct tack_msg *msg)
{
	return !msg->threaded;
}

static inline void
post_to_caller(struct tack_msg *msg, struct letter *letter, enum letter_kind kind)
{
	mailbox_post(&msg->to_caller, letter, kind);
	wake_if_asleep(&msg->caller_asleep);
}

static inline void
post_to_engine(struct tack_msg *msg, struct letter *letter, enum letter_kind kind)
{
	mailbox_post(&msg->to_engine, letter, kind);
	msg->transport->wake(&msg->endpoint);
}

/* From the engine. */

static inline void
hand_back(struct tack_msg *msg, struct request *request)
{
	if (msg->threaded)
		post_to_caller(msg, &request->letter, LETTER_DONE);
	else
		tmsg_finish(msg, request);
}

/* Ends a request. What depends on it runs later, so that calls never nest deeply. */
static inline void
complete(struct tack_msg *msg, struct request *request, int status)
{
	request->result.status = status;
	if (request->queue == NULL) {
		hand_back(msg, request);
		return;
	}
	request->done = true;
	queue_mark_ready(request->queue);
}

static inline void
tell_matched(struct tack_msg *msg, struct request *receive)
{
	if (msg->threaded)
		post_to_caller(msg, &receive->notice, LETTER_MATCHED);
	else
		tmsg_report_match(msg, receive);
}

/* A letter goes as soon as a peer is marked, so that it is ahead of every failure for its sake. */
static inline void
tell_marked_gone(struct tack_msg *msg, int peer)
{
	if (msg->threaded)
		post_to_caller(msg, &msg->peers[peer].gone_letter, LETTER_GONE);
}

/* A call must wait for the end of the step, which is still before the caller can look. */
static inline void
tell_gone(struct tack_msg *msg, int peer)
{
	if (!msg->threaded)
		tmsg_handle_gone(msg, peer);
}

/* From the caller's side. */

static inline uint32_t
credits_until_poll(const struct channel *channel)
{
	return channel->credits % CREDITS_PER_POLL;
}

static inline void
note_expected(struct tack_msg *msg, const struct tack_msg_op *receive)
{
	if (receive->peer != TACK_MSG_ANY_SOURCE)
		msg->endpoint.expected[receive->peer] = true;
	else if ((receive->flags & TACK_MSG_PATIENT) == 0)
		msg->endpoint.expects_any = true;
}

/*
 * A rank that only sends would read neither the credits that came back, nor a pause. Nor would it
 * relay its last long message, which its receiver can take meanwhile, and which is still cached.
 */
static inline bool
polls_before(const struct tack_msg *msg, const struct tack_msg_op *op)
{
	enum space space = (op->flags & TACK_MSG_TO_QUEUE) != 0 ? SPACE_QUEUES : SPACE_CALLER;

	if (op->opcode != TACK_MSG_OP_SEND)
		return false;
	if (op->length > msg->engine.boundary.limit && !TAILQ_EMPTY(&msg->peers[op->peer].awaiting))
		return true;
	if (op->length <= msg->engine.boundary.limit &&
	    credits_until_poll(&msg->peers[op->peer].channels[space]) <
		    op->length + CREDIT_OVERHEAD)
		return true;
	return (msg->engine.stats.rendezvous_sends + 1) % OFFERS_PER_POLL == 0;
}

static inline void
hand_over(struct tack_msg *msg, struct request *request)
{
	if (msg->threaded) {
		post_to_engine(msg, &request->letter, LETTER_START);
		return;
	}
	if (unlikely(polls_before(msg, &request->op)))
		tmsg_engine_step(msg);
	tmsg_accept(msg, request);
	if (!STAILQ_EMPTY(&msg->engine.ready))
		tmsg_run_queues(msg);
}

/*
 * Without an engine thread or a card to pass it on to, an offloaded receive enters the front only
 * when that must be searched. Messages that come in the order of their receives then cost no
 * hashing.
 */
static inline void
defer_adding(struct caller *caller, struct request *receive)
{
	if (caller->deferred == NULL)
		caller->deferred = &receive->match;
}

static inline void
add_to_front(struct tack_msg *msg, struct request *receive)
{
	if (msg->defers) {
		defer_adding(&msg->caller, receive);
	} else if (!msg->threaded) {
		tmsg_front_add(msg, receive, msg->caller.back.handled);
	} else {
		receive->handled = msg->caller.back.handled;
		post_to_engine(msg, &receive->letter, LETTER_ADD);
	}
}

static inline void
deliver(struct tack_msg *msg, struct arrival *arrival, struct request *receive)
{
	arrival->taker = receive;
	if (msg->threaded)
		post_to_engine(msg, &arrival->letter, LETTER_DELIVER);
	else
		tmsg_deliver(msg, arrival);
}

/* Has the engine run a function, after all earlier letters, and returns its result. */
static inline int
call_engine(struct tack_msg *msg, int (*function)(struct tack_msg *, void *), void *argument)
{
	struct call call = { .function = function, .argument = argument };

	if (msg->inherited)
		return tmsg_fail_inherited();
	if (!msg->threaded)
		return function(msg, argument);
	post_to_engine(msg, &call.letter, LETTER_CALL);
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

/* Reads the engine's letters, or is the engine for one step. False if nothing happened. */
static inline bool
make_progress(struct tack_msg *msg)
{
	return msg->threaded ? tmsg_caller_read_letters(msg) : tmsg_engine_step(msg);
}

/* Sleeps until there may be progress to make, or the time is up. */
static inline void
await_progress(struct tack_msg *msg, int timeout_ms)
{
	if (!msg->threaded) {
		tmsg_engine_sleep(msg, timeout_ms);
		return;
	}
	/* Flag, then mailbox; post_to_caller() goes the other way, so one of us sees the other. */
	atomic_store(&msg->caller_asleep, 1);
	if (mailbox_is_empty(&msg->to_caller))
		tmsg_futex_wait(&msg->caller_asleep, 1, timeout_ms);
	atomic_store(&msg->caller_asleep, 0);
}

#endif /* MSG_SIDES_H */
