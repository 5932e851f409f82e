/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The caller's half of tag matching: posting, misses, probing and cancelling. Its thread only. */

#include "engine.h"

static struct request *
receive_of(struct match_entry *entry)
{
	return container_of(entry, struct request, match);
}

static inline void
add_to_front(struct tack_msg *msg, struct request *receive)
{
	if (!msg->threaded) {
		defer_adding(&msg->caller, receive);
		return;
	}
	receive->handled = msg->caller.back.handled;
	tmsg_engine_post(msg, &receive->letter, LETTER_ADD);
}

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

static void
deliver(struct tack_msg *msg, struct arrival *arrival, struct request *receive)
{
	arrival->taker = receive;
	if (msg->threaded)
		tmsg_engine_post(msg, &arrival->letter, LETTER_DELIVER);
	else
		tmsg_deliver(msg, arrival);
}

/*
 * The rank for whose sake a receive from this source must fail rather than wait, or -1. Any source
 * hears of each death at least once, and fails for good when nobody else is left.
 */
static int
culprit_of(struct tack_msg *msg, int source)
{
	struct caller *caller = &msg->caller;
	int unreported = caller->unreported;

	if (source != TACK_MSG_ANY_SOURCE)
		return caller->gone[source] != 0 ? source : -1;
	caller->unreported = -1;
	if (unreported < 0 && caller->gone_count > 0 && caller->gone_count >= msg->size - 1)
		return (msg->rank + 1) % msg->size;
	return unreported;
}

static void
end_unmatched(struct tack_msg *msg, struct request *receive, int peer, int status)
{
	receive->result = (struct tack_msg_completion){
		.user_data = receive->result.user_data,
		.peer = peer,
		.status = status,
	};
	tmsg_finish(msg, receive);
}

/* True if an unexpected message, or the lack of a sender, has settled the receive. */
static bool
settle_at_once(struct tack_msg *msg, struct request *receive)
{
	struct match_entry *message = tmsg_back_find_message(&msg->caller.back, &receive->match);
	int culprit;

	if (message != NULL) {
		tmsg_back_remove_message(&msg->caller.back, message);
		deliver(msg, container_of(message, struct arrival, match), receive);
		return true;
	}
	culprit = culprit_of(msg, receive->match.source);
	if (culprit >= 0)
		end_unmatched(msg, receive, culprit, msg->caller.gone[culprit]);
	return culprit >= 0;
}

void
tmsg_post_receive(struct tack_msg *msg, struct request *receive)
{
	struct caller *caller = &msg->caller;

	if ((!TAILQ_EMPTY(&caller->back.unexpected) || unlikely(caller->gone_count != 0)) &&
	    settle_at_once(msg, receive))
		return;
	if (match_back_post(&caller->back, &receive->match))
		add_to_front(msg, receive);
}

void
tmsg_handle_miss(struct tack_msg *msg, struct arrival *arrival)
{
	struct match_back *back = &msg->caller.back;
	struct match_entry *entry = tmsg_back_miss(back, &arrival->match);

	if (entry != NULL) {
		deliver(msg, arrival, receive_of(entry));
		if (back->lent_count < back->lent_limit)
			tmsg_refill_front(msg);
		return;
	}
	arrival = tmsg_arrival_keep(msg, arrival);
	if (arrival != NULL)
		tmsg_back_keep_message(back, &arrival->match);
}

static int
delete_from_front(struct tack_msg *msg, void *entry)
{
	(void)msg;
	return match_front_delete(entry);
}

/* Takes a posted receive back; false if a message has taken it first. */
static bool
withdraw(struct tack_msg *msg, struct match_entry *entry)
{
	tmsg_add_deferred(msg);
	if (!entry->lent)
		match_back_remove_kept(&msg->caller.back, entry);
	else if (tmsg_engine_call(msg, delete_from_front, entry) != 0)
		match_back_remove_lent(&msg->caller.back, entry);
	else
		return false;
	return true;
}

static void
fail_posted(struct tack_msg *msg, struct match_list *list, int peer, bool any_source_too)
{
	struct match_entry *entry, *next;

	for (entry = TAILQ_FIRST(list); entry != NULL; entry = next) {
		bool any_source = entry->source == TACK_MSG_ANY_SOURCE;

		next = TAILQ_NEXT(entry, order);
		if (!(any_source ? any_source_too : entry->source == peer) || !withdraw(msg, entry))
			continue;
		if (any_source)
			msg->caller.unreported = -1;
		end_unmatched(msg, receive_of(entry), peer, msg->caller.gone[peer]);
	}
}

void
tmsg_handle_gone(struct tack_msg *msg, int peer)
{
	struct caller *caller = &msg->caller;
	bool died = msg->peers[peer].died, any_source_too;

	caller->gone[peer] = msg->peers[peer].status;
	caller->gone_count++;
	if (died)
		caller->unreported = peer;
	any_source_too = died || caller->gone_count >= msg->size - 1;
	fail_posted(msg, &caller->back.lent, peer, any_source_too);
	fail_posted(msg, &caller->back.kept, peer, any_source_too);
	tmsg_refill_front(msg);
}

static struct request *
withdraw_named(struct tack_msg *msg, struct match_list *list, uint64_t user_data)
{
	struct match_entry *entry;

	TAILQ_FOREACH(entry, list, order)
		if (receive_of(entry)->result.user_data == user_data && withdraw(msg, entry))
			return receive_of(entry);
	return NULL;
}

int
tack_msg_cancel(struct tack_msg *msg, uint64_t user_data)
{
	struct request *receive;

	if (msg->inherited)
		return tmsg_fail_inherited();
	receive = withdraw_named(msg, &msg->caller.back.lent, user_data);
	if (receive == NULL)
		receive = withdraw_named(msg, &msg->caller.back.kept, user_data);
	if (receive == NULL)
		return tmsg_fail(-ENOENT, "no waiting receive has this user_data");
	end_unmatched(msg, receive, receive->match.source, -ECANCELED);
	tmsg_refill_front(msg);
	return 0;
}

int
tack_msg_probe(struct tack_msg *msg, int source, uint64_t tag, uint64_t mask,
	       struct tack_msg_completion *message)
{
	const struct match_entry key = { .tag = tag, .mask = mask, .source = source };
	struct match_entry *found;
	int culprit;

	if (msg->inherited)
		return tmsg_fail_inherited();
	if (source != TACK_MSG_ANY_SOURCE && tmsg_check_rank(msg, source) != 0)
		return -EINVAL;
	tmsg_poll(msg);
	found = tmsg_back_find_message(&msg->caller.back, &key);
	if (found != NULL) {
		if (message != NULL) {
			*message = (struct tack_msg_completion){ 0 };
			describe_message(message,
					 &container_of(found, struct arrival, match)->packet);
		}
		return 1;
	}
	culprit = culprit_of(msg, source);
	return culprit < 0 ? 0 : tmsg_fail(msg->caller.gone[culprit], "rank %d is gone", culprit);
}
