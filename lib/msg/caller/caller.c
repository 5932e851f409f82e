/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Submitting operations and collecting completions. The caller's thread only. */

#include <limits.h>
#include <sched.h>
#include <stdio.h>

#include "caller.h"
#include "quick.h"

/* A waiter reads the clock once in this many idle polls. */
#define POLLS_PER_CLOCK 64
#define POLLS_PER_YIELD 64
/* From this many on, a wide copy is worth its stall; see copy_completion(). */
#define BULK_COMPLETIONS 8

static inline unsigned int
uncollected(const struct caller *caller)
{
	return caller->tail - caller->head;
}

static inline void
copy_op(struct tack_msg_op *to, const struct tack_msg_op *from)
{
	to->opcode = ALONE(from->opcode);
	to->flags = ALONE(from->flags);
	to->type = ALONE(from->type);
	to->reduction = ALONE(from->reduction);
	to->peer = ALONE(from->peer);
	to->user_data = from->user_data;
	to->dst = from->dst;
	to->compare = from->compare;
	to->length = ALONE(from->length);
	to->tag = from->tag;
	to->mask = from->mask;
	to->data = ALONE(from->data);
	to->label = ALONE(from->label);
}

static inline struct request *
request_take(struct tack_msg *msg)
{
	struct caller *caller = &msg->caller;
	struct letter *letter = caller->free_requests;

	caller->room--;
	if (unlikely(letter == NULL))
		return request_fresh(msg);
	caller->free_requests = letter->next;
	return container_of(letter, struct request, letter);
}

static inline struct request *
request_new(struct tack_msg *msg, const struct tack_msg_op *op, struct tack_msg_queue *queue)
{
	struct request *request = request_take(msg);

	copy_op(&request->op, op);
	request->queue = queue;
	request->result =
		(struct tack_msg_completion){ .user_data = op->user_data, .peer = op->peer };
	return request;
}

/* A receive outside a queue has no use for the other fields. */
static inline struct request *
receive_new(struct tack_msg *msg, const struct tack_msg_op *op)
{
	struct request *receive = request_take(msg);

	receive->op.opcode = TACK_MSG_OP_RECV;
	receive->op.flags = ALONE(op->flags);
	receive->op.dst = op->dst;
	receive->op.length = op->length;
	receive->queue = NULL;
	receive->result.user_data = op->user_data;
	receive->result.flags = 0;
	receive->result.data = 0;
	match_set_key(&receive->match, op);
	return receive;
}

static void
launch(struct tack_msg *msg, struct request *request)
{
	if ((request->op.flags & TACK_MSG_CLAIMED) != 0) {
		tmsg_take_claimed(msg, request);
		return;
	}
	if (request->op.opcode == TACK_MSG_OP_RECV)
		note_expected(msg, &request->op);
	if (request->op.opcode == TACK_MSG_OP_RECV && request->queue == NULL) {
		match_set_key(&request->match, &request->op);
		post_receive(msg, request);
		return;
	}
	count_users(request, 1);
	hand_over(msg, request);
}

/* Whether a send can be tried with no more checks than of its peer. */
static inline bool
is_plain_send(const struct tack_msg *msg, const struct tack_msg_op *op)
{
	return sides_are_one(msg) && (op->src != NULL || op->length == 0) &&
	       (!msg->card_tags || (op->data == 0 && op->label == 0));
}

static inline bool
send_directly(struct tack_msg *msg, const struct tack_msg_op *op)
{
	if (!is_plain_send(msg, op) || !send_quickly(msg, SPACE_CALLER, op))
		return false;
	if ((op->flags & TACK_MSG_QUIET) == 0)
		*completion_new(&msg->caller) = (struct tack_msg_completion){
			.user_data = op->user_data,
			.peer = op->peer,
		};
	return true;
}

/* Takes the commonest sends and receives, which need little checking. */
static inline bool
submit_quickly(struct tack_msg *msg, const struct tack_msg_op *op)
{
	if ((op->flags & ~TACK_MSG_QUIET) != 0 || op->peer < TACK_MSG_ANY_SOURCE ||
	    op->peer >= msg->size)
		return false;
	if (op->opcode == TACK_MSG_OP_SEND)
		return op->peer >= 0 && send_directly(msg, op);
	if (op->opcode != TACK_MSG_OP_RECV || (op->dst == NULL && op->length != 0) ||
	    (msg->card_tags && op->label != 0))
		return false;
	note_expected(msg, op);
	post_receive(msg, receive_new(msg, op));
	return true;
}

static int
submit_carefully(struct tack_msg *msg, const struct tack_msg_op *op, struct tack_msg_queue *queue)
{
	int error = tmsg_check(msg, op, queue);

	if (error == 0)
		launch(msg, request_new(msg, op, queue));
	return error;
}

static inline int
submit(struct tack_msg *msg, struct tack_msg_queue *queue, const struct tack_msg_op *ops,
       unsigned int count)
{
	unsigned int taken;
	int error = 0;

	if (unlikely(msg->inherited))
		return tmsg_fail_inherited();
	for (taken = 0; taken < count && taken < INT_MAX; taken++) {
		if (unlikely(uncollected(&msg->caller) >= msg->caller.room))
			error = tmsg_pool_grow(msg);
		if (likely(error == 0) && (queue != NULL || !submit_quickly(msg, &ops[taken])))
			error = submit_carefully(msg, &ops[taken], queue);
		if (unlikely(error != 0))
			break;
	}
	return taken > 0 ? (int)taken : error;
}

int
tack_msg_submit(struct tack_msg *msg, const struct tack_msg_op *ops, unsigned int count)
{
	return submit(msg, NULL, ops, count);
}

int
tack_msg_queue_submit(struct tack_msg_queue *queue, const struct tack_msg_op *ops,
		      unsigned int count)
{
	return submit(queue->msg, queue, ops, count);
}

/* For calls on which a user may spin: on a crowded host it lets other ranks run. */
static inline bool
poll_once(struct tack_msg *msg)
{
	if (make_progress(msg)) {
		msg->caller.idle_polls = 0;
		return true;
	}
	if (unlikely(msg->crowded) && ++msg->caller.idle_polls % POLLS_PER_YIELD == 0)
		sched_yield();
	return false;
}

static __attribute__((noinline)) int
inject_carefully(struct tack_msg *msg, const struct tack_msg_op *send)
{
	int error = msg->inherited ? tmsg_fail_inherited() : tmsg_check(msg, send, NULL);

	if (error != 0)
		return error;
	if (send->opcode != TACK_MSG_OP_SEND || send->flags != 0)
		return tmsg_fail(-EINVAL, "only a send without flags can be injected");
	if (send->length > TACK_MSG_MAX_INJECT)
		return tmsg_fail(-EMSGSIZE, "only %d bytes can be injected", TACK_MSG_MAX_INJECT);
	if (!sides_are_one(msg))
		return tmsg_fail(-ENOTSUP, "nothing can be injected with engine=thread");
	poll_once(msg);
	return tmsg_inject(msg, send);
}

int
tack_msg_inject(struct tack_msg *msg, const struct tack_msg_op *send)
{
	if (likely(!msg->inherited && send->opcode == TACK_MSG_OP_SEND && send->flags == 0 &&
		   (unsigned int)send->peer < (unsigned int)msg->size && is_plain_send(msg, send) &&
		   send_quickly(msg, SPACE_CALLER, send)))
		return 0;
	return inject_carefully(msg, send);
}

/* Makes progress until a condition holds or the time is up. */
static inline void
wait_until(struct tack_msg *msg, bool (*holds)(const struct caller *), int timeout_ms)
{
	uint64_t deadline = 0, idle_since = 0;

	for (unsigned int polls = 1; !holds(&msg->caller); polls++) {
		uint64_t now;

		if (make_progress(msg))
			idle_since = 0;
		if (polls % POLLS_PER_CLOCK != 0 || holds(&msg->caller))
			continue;
		if (unlikely(msg->shortage_due)) {
			tmsg_handle_shortage(msg);
			if (holds(&msg->caller))
				return;
		}
		now = now_ns();
		if (deadline == 0)
			deadline = timeout_ms < 0 ? UINT64_MAX : now + timeout_ms * NS_PER_MS;
		if (now >= deadline)
			return;
		if (idle_since == 0)
			idle_since = now;
		if (now - idle_since >= msg->spin_ns)
			await_progress(msg, (int)MIN((deadline - now - 1) / NS_PER_MS + 1,
						     (uint64_t)msg->watch_ms));
	}
}

static bool
has_completions(const struct caller *caller)
{
	return uncollected(caller) != 0;
}

static bool
awaits_nothing(const struct caller *caller)
{
	return caller->awaited == NULL;
}

static inline int
collect(struct caller *caller, struct tack_msg_completion *completions, unsigned int max)
{
	unsigned int count = MIN(uncollected(caller), max), head = caller->head;

	if (count >= BULK_COMPLETIONS && (uint64_t)head + count <= caller->mask) {
		memcpy(completions, &caller->completions[head], count * sizeof(*completions));
		head += count;
	} else {
		for (unsigned int i = 0; i < count; i++)
			copy_completion(&completions[i],
					&caller->completions[head++ & caller->mask]);
	}
	/* Starting over keeps the few entries in use in the cache. */
	if (head == caller->tail)
		head = caller->tail = 0;
	caller->head = head;
	return (int)count;
}

int
tack_msg_poll(struct tack_msg *msg, struct tack_msg_completion *completions, unsigned int max)
{
	if (unlikely(msg->inherited))
		return tmsg_fail_inherited();
	if (!poll_once(msg) && unlikely(msg->shortage_due))
		tmsg_handle_shortage(msg);
	return collect(&msg->caller, completions, max);
}

int
tack_msg_wait(struct tack_msg *msg, struct tack_msg_completion *completions, unsigned int max,
	      int timeout_ms)
{
	if (unlikely(msg->inherited))
		return tmsg_fail_inherited();
	if (has_completions(&msg->caller))
		make_progress(msg);
	else
		wait_until(msg, has_completions, timeout_ms);
	return collect(&msg->caller, completions, max);
}

/* Names the rank that the operation named, if that is gone; otherwise all that are. */
static int
name_the_gone(const struct tack_msg *msg, const struct tack_msg_op *op)
{
	const struct caller *caller = &msg->caller;
	int named = caller->awaited_result.peer, used = 0;
	char list[200];

	if (op_is_collective(op) || op_uses_store(op) || op->opcode == TACK_MSG_OP_FENCE ||
	    named < 0 || named >= msg->size || caller->gone[named] == 0)
		named = -1;
	for (int peer = 0; peer < msg->size && used < (int)sizeof(list); peer++) {
		if (named >= 0 ? peer != named : caller->gone[peer] == 0)
			continue;
		/* The line has room for one cause. */
		if (used == 0 && msg->peers[peer].cause != NULL)
			used = snprintf(list, sizeof(list), "rank %d (%s)", peer,
					msg->peers[peer].cause);
		else
			used += snprintf(list + used, sizeof(list) - used, "%srank %d",
					 used > 0 ? ", " : "", peer);
	}
	/* Over verbs, a partner may have seen it first. */
	if (used == 0 && op_is_collective(op))
		used = snprintf(
			list, sizeof(list), "rank %d",
			atomic_load_explicit(&msg->engine.group.failed_rank, memory_order_relaxed));
	return tmsg_fail(-ECONNRESET, "a rank that the operation needs has died or closed%s%s",
			 used > 0 ? ": " : "", used > 0 ? list : "");
}

static __attribute__((cold)) int
explain(const struct tack_msg *msg, const struct tack_msg_op *op, int status)
{
	if (status == -ECONNRESET)
		return name_the_gone(msg, op);
	if (op_is_collective(op) && status == -EMSGSIZE)
		return tmsg_fail(status, "the ranks gave this collective different lengths");
	if (op_is_collective(op) && status == -EINVAL)
		return tmsg_fail(status, "the ranks started collectives that differ in kind, root, "
					 "type, reduction or window");
	if (op->opcode == TACK_MSG_OP_SEND && status == -ENOMEM)
		return tmsg_fail(status, "rank %d has no memory for more early messages", op->peer);
	return tmsg_fail_system(status, "the operation failed");
}

int
tmsg_run(struct tack_msg *msg, const struct tack_msg_op *op)
{
	struct caller *caller = &msg->caller;

	/* The pool has a request to spare, so this works at full depth too. */
	caller->awaited = request_new(msg, op, NULL);
	launch(msg, caller->awaited);
	wait_until(msg, awaits_nothing, -1);
	return caller->awaited_result.status == 0 ? 0
						  : explain(msg, op, caller->awaited_result.status);
}

int
tack_msg_run(struct tack_msg *msg, const struct tack_msg_op *op,
	     struct tack_msg_completion *completion)
{
	struct caller *caller = &msg->caller;
	int status = unlikely(msg->inherited) ? tmsg_fail_inherited() : tmsg_check(msg, op, NULL);

	if (status == 0)
		status = tmsg_run(msg, op);
	else
		caller->awaited_result = (struct tack_msg_completion){
			.user_data = op->user_data,
			.peer = op->peer,
			.status = status,
		};
	if (completion != NULL)
		copy_completion(completion, &caller->awaited_result);
	return status;
}

int
tack_msg_claim(struct tack_msg *msg, const struct tack_msg_op *receive,
	       struct tack_msg_completion *message, struct tack_msg_message **claim)
{
	if (msg->inherited)
		return tmsg_fail_inherited();
	if (receive->opcode != TACK_MSG_OP_RECV || (receive->flags & TACK_MSG_CLAIMED) != 0)
		return tmsg_fail(-EINVAL, "only a receive by tag can claim a message");
	if (receive->peer != TACK_MSG_ANY_SOURCE && tmsg_check_rank(msg, receive->peer) != 0)
		return -EINVAL;
	poll_once(msg);
	return tmsg_probe(msg, receive, message, claim);
}

int
tack_msg_probe(struct tack_msg *msg, int source, uint64_t tag, uint64_t mask,
	       struct tack_msg_completion *message)
{
	struct tack_msg_op receive;

	tack_msg_prep_recv_masked(&receive, source, tag, mask, NULL, 0);
	return tack_msg_claim(msg, &receive, message, NULL);
}
