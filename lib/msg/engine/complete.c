/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Ending requests, and refilling the front as receives leave it. The caller's thread only. */

#include "sides.h"

void
tmsg_add_deferred(struct tack_msg *msg)
{
	struct caller *caller = &msg->caller;

	for (; caller->deferred != NULL; caller->deferred = TAILQ_NEXT(caller->deferred, order))
		match_front_add(&msg->engine.front, caller->deferred, caller->back.handled);
}

void
tmsg_refill_front(struct tack_msg *msg)
{
	struct match_entry *entry;

	while ((entry = match_back_refill(&msg->caller.back)) != NULL)
		add_to_front(msg, receive_of(entry));
}

void
tmsg_finish(struct tack_msg *msg, struct request *request)
{
	struct tack_msg_completion *completion =
		completion_for(&msg->caller, request, request->result.status);

	if (completion != NULL)
		copy_completion(completion, &request->result);
	request_free(&msg->caller, request);
	if (request->match.offloaded)
		end_offload(msg, request);
	else
		count_users(request, -1);
}

void
tmsg_report_match(struct tack_msg *msg, const struct request *receive)
{
	if (receive == msg->caller.awaited)
		return;
	*completion_new(&msg->caller) = (struct tack_msg_completion){
		.user_data = receive->result.user_data,
		.tag = receive->result.tag,
		.length = receive->result.length,
		.peer = receive->result.peer,
		.flags = receive->result.flags | TACK_MSG_MORE,
		.data = receive->result.data,
	};
}

void
tmsg_end_unmatched(struct tack_msg *msg, struct match_entry *entry, int peer, int status)
{
	struct request *receive = receive_of(entry);

	receive->result = (struct tack_msg_completion){
		.user_data = receive->result.user_data,
		.peer = peer,
		.status = status,
	};
	tmsg_finish(msg, receive);
}
