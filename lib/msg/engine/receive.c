/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The caller's half of tag matching: posting, misses, failures and letters. Its thread only. */

#include "sides.h"

/* A context that is alone may yet gain peers. */
static bool
nobody_is_left(const struct tack_msg *msg)
{
	int gone = msg->caller.gone_count;

	return !msg->endpoint.alone && gone > 0 && gone >= msg->size - 1;
}

/*
 * The rank for whose sake a receive from this source must fail rather than wait, or -1. Any source
 * hears of each death in turn, which *heard counts, and fails for good when nobody else is left.
 */
static int
failed_source(struct tack_msg *msg, int source, uint8_t flags, int *heard)
{
	struct caller *caller = &msg->caller;

	if (source != TACK_MSG_ANY_SOURCE)
		return caller->gone[source] != 0 ? source : -1;
	if (*heard < caller->death_count && (flags & TACK_MSG_PATIENT) == 0)
		return caller->deaths[(*heard)++];
	if (nobody_is_left(msg))
		return (msg->rank + 1) % msg->size;
	return -1;
}

/* True if an unexpected message, or the lack of a sender, has settled the receive. */
static bool
settle_at_once(struct tack_msg *msg, struct request *receive)
{
	struct unexpected *early = &msg->caller.back.unexpected;
	struct match_entry *key = &receive->match;
	struct match_message *message =
		tmsg_unexpected_find(early, key->source, key->tag, key->mask);
	int failed_rank;

	if (message != NULL) {
		tmsg_unexpected_remove(early, message);
		deliver(msg, container_of(message, struct arrival, match), receive);
		return true;
	}
	failed_rank = failed_source(msg, match_rank(key->source), receive->op.flags,
				    &msg->caller.deaths_received);
	if (failed_rank >= 0)
		tmsg_end_unmatched(msg, key, failed_rank, msg->caller.gone[failed_rank]);
	return failed_rank >= 0;
}

void
tmsg_post_receive(struct tack_msg *msg, struct request *receive)
{
	struct caller *caller = &msg->caller;

	if ((caller->back.unexpected.count != 0 || unlikely(caller->gone_count != 0)) &&
	    settle_at_once(msg, receive))
		return;
	if (match_back_post(&caller->back, &receive->match))
		add_to_front(msg, receive);
}

static void
handle_miss(struct tack_msg *msg, struct arrival *arrival)
{
	struct match_back *back = &msg->caller.back;
	const struct packet *packet = &arrival->packet;
	struct match_entry *entry = tmsg_back_miss(
		back, source_of(packet), be64toh(packet->header.tag), arrival->first_inactive);

	if (entry == NULL) {
		arrival_keep(&back->unexpected, arrival);
		return;
	}
	deliver(msg, arrival, receive_of(entry));
	if (back->offloaded_count < back->offloaded_limit)
		tmsg_refill_front(msg);
}

bool
tmsg_withdraw(struct tack_msg *msg, struct match_entry *entry)
{
	tmsg_add_deferred(msg);
	if (!entry->offloaded)
		match_back_remove_kept(&msg->caller.back, entry);
	else if (call_engine(msg, tmsg_front_withdraw, entry) != 0)
		match_back_remove_offloaded(&msg->caller.back, entry);
	else
		return false;
	return true;
}

int
tmsg_fail_gone(const struct tack_msg *msg, int peer)
{
	const char *cause = msg->peers[peer].cause;

	return cause != NULL
		       ? tmsg_fail(msg->caller.gone[peer], "rank %d is gone (%s)", peer, cause)
		       : tmsg_fail(msg->caller.gone[peer], "rank %d is gone", peer);
}

void
tmsg_handle_gone(struct tack_msg *msg, int peer)
{
	struct caller *caller = &msg->caller;
	bool died = msg->peers[peer].died;
	struct match_entry *entry, *next;

	caller->gone[peer] = msg->peers[peer].status;
	caller->gone_count++;
	if (died)
		caller->deaths[caller->death_count++] = peer;
	for (entry = match_back_first(&caller->back); entry != NULL; entry = next) {
		int source = match_rank(entry->source);
		bool hears = source == TACK_MSG_ANY_SOURCE &&
			     (nobody_is_left(msg) ||
			      (died && (receive_of(entry)->op.flags & TACK_MSG_PATIENT) == 0));

		next = match_back_next(&caller->back, entry);
		if ((!hears && source != peer) || !tmsg_withdraw(msg, entry))
			continue;
		/* It would not have been waiting if an earlier death were still to be named. */
		if (hears)
			caller->deaths_received = caller->death_count;
		tmsg_end_unmatched(msg, entry, peer, caller->gone[peer]);
	}
	tmsg_refill_front(msg);
}

/*
 * Takes the news of a lasting shortage. False if it is over; else marks the ranks that it holds up.
 */
static bool
survey_shortage(struct tack_msg *msg, bool *held_up)
{
	return atomic_exchange(&msg->shortage_due, false) &&
	       call_engine(msg, tmsg_shortage_survey, held_up) != 0;
}

void
tmsg_handle_shortage(struct tack_msg *msg)
{
	struct caller *caller = &msg->caller;
	bool held_up[TACK_MSG_MAX_RANKS];

	if (caller->room == caller->capacity || !survey_shortage(msg, held_up))
		return;
	for (struct match_entry *entry = match_back_first(&caller->back); entry != NULL;
	     entry = match_back_next(&caller->back, entry)) {
		int source = match_rank(entry->source);

		if ((caller->awaited == NULL || caller->awaited == receive_of(entry)) &&
		    (source == TACK_MSG_ANY_SOURCE || held_up[source]) &&
		    tmsg_withdraw(msg, entry)) {
			tmsg_end_unmatched(msg, entry, source, -ENOMEM);
			tmsg_refill_front(msg);
			return;
		}
	}
	/* What we wait for may in turn wait for a send that is paused. */
	call_engine(msg, tmsg_shortage_fail_senders, NULL);
}

static int
probe_in_shortage(struct tack_msg *msg, int source)
{
	bool held_up[TACK_MSG_MAX_RANKS];

	if (!survey_shortage(msg, held_up))
		return 0;
	if (source == TACK_MSG_ANY_SOURCE || held_up[source])
		return tmsg_fail_system(-ENOMEM, "cannot keep more early messages");
	return call_engine(msg, tmsg_shortage_fail_senders, NULL);
}

bool
tmsg_caller_read_letters(struct tack_msg *msg)
{
	struct letter *letter = mailbox_take(&msg->to_caller), *next;

	if (letter == NULL)
		return false;
	for (; letter != NULL; letter = next) {
		next = letter->next;
		if (letter->kind == LETTER_DONE)
			tmsg_finish(msg, container_of(letter, struct request, letter));
		else if (letter->kind == LETTER_MATCHED)
			tmsg_report_match(msg, container_of(letter, struct request, notice));
		else if (letter->kind == LETTER_MISS)
			handle_miss(msg, container_of(letter, struct arrival, letter));
		else
			tmsg_handle_gone(msg, container_of(letter, struct peer, gone_letter) -
						      msg->peers);
	}
	/* Released after the deliveries that it covers; read_letters() in engine.c acquires it. */
	if (atomic_load_explicit(&msg->handled, memory_order_relaxed) != msg->caller.back.handled) {
		atomic_store(&msg->handled, msg->caller.back.handled);
		msg->transport->wake(&msg->endpoint);
	}
	return true;
}

void
tmsg_take_claimed(struct tack_msg *msg, struct request *receive)
{
	struct match_message *message = (struct match_message *)receive->op.claim;

	tmsg_unexpected_remove(&msg->caller.claimed, message);
	deliver(msg, container_of(message, struct arrival, match), receive);
}

int
tmsg_probe(struct tack_msg *msg, const struct tack_msg_op *receive,
	   struct tack_msg_completion *message, struct tack_msg_message **claim)
{
	struct caller *caller = &msg->caller;
	int source = receive->peer, failed_rank;
	struct match_message *found =
		tmsg_unexpected_find(&caller->back.unexpected, match_source(source, receive->label),
				     receive->tag, receive->mask);

	if (found != NULL) {
		if (message != NULL) {
			*message = (struct tack_msg_completion){ 0 };
			describe_message(message,
					 &container_of(found, struct arrival, match)->packet);
		}
		if (claim != NULL) {
			tmsg_unexpected_remove(&caller->back.unexpected, found);
			tmsg_unexpected_add(&caller->claimed, found);
			*claim = (struct tack_msg_message *)found;
		}
		return 1;
	}
	note_expected(msg, receive);
	/* A probe takes nothing away from a receive, not even the news of a death. */
	caller->deaths_probed = MAX(caller->deaths_probed, caller->deaths_received);
	failed_rank = failed_source(msg, source, receive->flags, &caller->deaths_probed);
	if (failed_rank < 0)
		return unlikely(msg->shortage_due) ? probe_in_shortage(msg, source) : 0;
	if (message != NULL)
		*message = (struct tack_msg_completion){ .peer = failed_rank,
							 .status = caller->gone[failed_rank] };
	return tmsg_fail_gone(msg, failed_rank);
}
