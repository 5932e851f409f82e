/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The caller's side of a context. Without an engine thread, the engine calls these directly. */

#ifndef MSG_CALLER_H
#define MSG_CALLER_H

#include "msg.h"

/* caller.c */

/* Reports a request's result and frees it. */
void tmsg_finish(struct tack_msg *msg, struct request *request);
void tmsg_report_match(struct tack_msg *msg, const struct request *receive);

/* As tack_msg_run(), for an operation that needs no checking. */
int tmsg_run(struct tack_msg *msg, const struct tack_msg_op *op);

/* Reads the engine's letters, or is the engine for one step. False if nothing happened. */
bool tmsg_progress(struct tack_msg *msg);
/* The same, for calls on which a user may spin: on a crowded host it lets other ranks run. */
void tmsg_poll(struct tack_msg *msg);

/* receive.c */

void tmsg_post_receive(struct tack_msg *msg, struct request *receive);
void tmsg_refill_front(struct tack_msg *msg);
/* Comes before any use of the front by an engine that has no thread. */
void tmsg_add_deferred(struct tack_msg *msg);

void tmsg_handle_miss(struct tack_msg *msg, struct arrival *arrival);
void tmsg_handle_gone(struct tack_msg *msg, int peer);
/* For a wait without end: fails a receive whose message may lie behind one that has no memory. */
void tmsg_handle_shortage(struct tack_msg *msg, uint64_t now);

/* Takes a posted receive back; false if a message has taken it first. */
bool tmsg_withdraw(struct tack_msg *msg, struct match_entry *entry);
void tmsg_end_unmatched(struct tack_msg *msg, struct match_entry *entry, int peer, int status);

/* check.c */

/* Whether an operation makes sense, on this queue or on none. */
int tmsg_check(const struct tack_msg *msg, const struct tack_msg_op *op,
	       const struct tack_msg_queue *queue);
int tmsg_check_rank(const struct tack_msg *msg, int rank);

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

/*
 * Without an engine thread, a lent receive enters the front only when that must be searched.
 * Messages that come in the order of their receives then cost no hashing.
 */
static inline void
defer_adding(struct caller *caller, struct request *receive)
{
	if (caller->deferred == NULL)
		caller->deferred = &receive->match;
}

/* A receive has left the front, which makes room for the next. */
static inline void
end_loan(struct tack_msg *msg, struct request *receive)
{
	match_back_remove_lent(&msg->caller.back, &receive->match);
	if (unlikely(!TAILQ_EMPTY(&msg->caller.back.kept)))
		tmsg_refill_front(msg);
}

#endif /* MSG_CALLER_H */
