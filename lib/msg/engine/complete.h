/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Turning requests into completions. This is the caller's side's work, which an engine without a
 * thread does by calling it.
 */

#ifndef MSG_COMPLETE_H
#define MSG_COMPLETE_H

#include "window.h"

/* Reports a request's result and frees it. */
void tmsg_finish(struct tack_msg *msg, struct request *request);
void tmsg_report_match(struct tack_msg *msg, const struct request *receive);
void tmsg_end_unmatched(struct tack_msg *msg, struct match_entry *entry, int peer, int status);
void tmsg_refill_front(struct tack_msg *msg);
/* Comes before any use of the front by an engine that has no thread. */
void tmsg_add_deferred(struct tack_msg *msg);

/*
 * Completions and operations are copied field by field. A load that spans several recent stores
 * must wait until they reach the cache, behind any store to a ring, which may be waiting for
 * another core.
 */
#define ALONE(field) (*(const volatile __typeof__(field) *)&(field))

static inline void
copy_completion(struct tack_msg_completion *to, const struct tack_msg_completion *from)
{
	to->user_data = from->user_data;
	to->tag = from->tag;
	to->length = ALONE(from->length);
	to->peer = ALONE(from->peer);
	to->status = ALONE(from->status);
	to->flags = ALONE(from->flags);
	to->data = ALONE(from->data);
}

/* Keeps alive what a request refers to. */
static inline void
count_users(const struct request *request, int change)
{
	const struct tack_msg_op *op = &request->op;

	if (request->queue != NULL)
		request->queue->users += change;
	if (op->opcode == TACK_MSG_OP_WAIT)
		op->queue->users += change;
	else if (op_uses_window(op))
		op->window->users += change;
	else if (op_uses_store(op))
		store_head_of(op)->users += change;
}

static inline struct request *
receive_of(struct match_entry *entry)
{
	return container_of(entry, struct request, match);
}

static inline struct tack_msg_completion *
completion_new(struct caller *caller)
{
	return &caller->completions[caller->tail++ & caller->mask];
}

/* Where a request that has ended is to be described, or NULL if nobody wants to know. */
static inline struct tack_msg_completion *
completion_for(struct caller *caller, const struct request *request, int status)
{
	if (unlikely(request == caller->awaited)) {
		caller->awaited = NULL;
		return &caller->awaited_result;
	}
	if ((request->op.flags & TACK_MSG_QUIET) != 0 && status == 0)
		return NULL;
	return completion_new(caller);
}

static inline void
request_free(struct caller *caller, struct request *request)
{
	request->letter.next = caller->free_requests;
	caller->free_requests = &request->letter;
	caller->room++;
}

/* A receive has left the front, which makes room for the next. */
static inline void
end_offload(struct tack_msg *msg, struct request *receive)
{
	match_back_remove_offloaded(&msg->caller.back, &receive->match);
	if (unlikely(!TAILQ_EMPTY(&msg->caller.back.kept)))
		tmsg_refill_front(msg);
}

#endif /* MSG_COMPLETE_H */
