/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Taking a receive back by its user_data. The caller's thread only.
 *
 * Posting and matching pay nothing for the index: a search first enters what was posted since the
 * last, and skips the entries whose receives have ended meanwhile.
 */

#include <stdlib.h>

#include "caller.h"

/* So many of the oldest receives are tried before the index. */
#define SHORT_SEARCH 8

struct cancel_note {
	STAILQ_ENTRY(cancel_note) entry;
	struct match_entry *receive;
	uint64_t serial;
};

STAILQ_HEAD(cancel_bucket, cancel_note);

void
tmsg_cancel_index_free(struct cancel_index *index)
{
	free(index->notes);
	free(index->buckets);
	*index = (struct cancel_index){ 0 };
}

static uint64_t
user_data_of(struct match_entry *entry)
{
	return receive_of(entry)->result.user_data;
}

static struct cancel_bucket *
bucket_of(const struct cancel_index *index, uint64_t user_data)
{
	uint64_t hash = match_hash(match_shape_of(0, TACK_MSG_EXACT), 0, user_data);

	return &index->buckets[hash >> (64 - index->bits)];
}

/* Enters a receive and all that are younger; false if they do not fit. */
static bool
enter_from(struct cancel_index *index, const struct match_back *back, struct match_entry *entry)
{
	for (; entry != NULL; entry = match_back_next(back, entry)) {
		struct cancel_bucket *bucket = bucket_of(index, user_data_of(entry));
		struct cancel_note *note;

		if (index->used >> index->bits != 0)
			return false;
		note = &index->notes[index->used++];
		note->receive = entry;
		note->serial = entry->serial;
		if (STAILQ_EMPTY(bucket))
			STAILQ_INIT(bucket);
		STAILQ_INSERT_TAIL(bucket, note, entry);
	}
	index->next_serial = back->next_serial;
	return true;
}

/* False without memory. */
static bool
rebuild(struct cancel_index *index, const struct match_back *back)
{
	size_t waiting = 0;

	for (struct match_entry *entry = match_back_first(back); entry != NULL;
	     entry = match_back_next(back, entry))
		waiting++;
	tmsg_cancel_index_free(index);
	index->bits = match_bits_for(2 * waiting);
	index->notes = malloc(sizeof(*index->notes) << index->bits);
	index->buckets = calloc((size_t)1 << index->bits, sizeof(*index->buckets));
	if (index->notes != NULL && index->buckets != NULL)
		return enter_from(index, back, match_back_first(back));
	tmsg_cancel_index_free(index);
	return false;
}

/* The oldest of a list's receives that are not yet entered; or, if there is none, the fallback. */
static struct match_entry *
first_new(const struct cancel_index *index, struct match_list *list, struct match_entry *fallback)
{
	for (struct match_entry *entry = TAILQ_LAST(list, match_list);
	     entry != NULL && entry->serial >= index->next_serial;
	     entry = TAILQ_PREV(entry, match_list, order))
		fallback = entry;
	return fallback;
}

static bool
catch_up(struct cancel_index *index, struct match_back *back)
{
	return (index->notes != NULL &&
		enter_from(
			index, back,
			first_new(index, &back->offloaded, first_new(index, &back->kept, NULL)))) ||
	       rebuild(index, back);
}

static struct match_entry *
withdraw_by_index(struct tack_msg *msg, uint64_t user_data)
{
	struct cancel_bucket *bucket = bucket_of(&msg->caller.cancels, user_data);
	struct cancel_bucket others = STAILQ_HEAD_INITIALIZER(others);
	struct match_entry *found = NULL;
	struct cancel_note *note;

	while (found == NULL && (note = STAILQ_FIRST(bucket)) != NULL) {
		struct match_entry *entry = note->receive;

		STAILQ_REMOVE_HEAD(bucket, entry);
		/* The request may since have been put to another use, even by the engine. */
		if (receive_of(entry)->queue != NULL || !match_is_posted(entry) ||
		    entry->serial != note->serial)
			continue;
		if (user_data_of(entry) != user_data)
			STAILQ_INSERT_TAIL(&others, note, entry);
		else if (tmsg_withdraw(msg, entry))
			found = entry;
	}
	STAILQ_CONCAT(&others, bucket);
	STAILQ_INIT(bucket);
	STAILQ_CONCAT(bucket, &others);
	return found;
}

static struct match_entry *
withdraw_named(struct tack_msg *msg, uint64_t user_data)
{
	struct match_back *back = &msg->caller.back;
	size_t tried = 0;

	for (struct match_entry *entry = match_back_first(back); entry != NULL;
	     entry = match_back_next(back, entry)) {
		if (tried++ == SHORT_SEARCH && catch_up(&msg->caller.cancels, back))
			return withdraw_by_index(msg, user_data);
		if (user_data_of(entry) == user_data && tmsg_withdraw(msg, entry))
			return entry;
	}
	return NULL;
}

int
tack_msg_cancel(struct tack_msg *msg, uint64_t user_data)
{
	struct match_entry *entry;

	if (msg->inherited)
		return tmsg_fail_inherited();
	entry = withdraw_named(msg, user_data);
	if (entry == NULL)
		return tmsg_fail(-ENOENT, "no waiting receive has this user_data");
	tmsg_end_unmatched(msg, entry, match_rank(entry->source), -ECANCELED);
	tmsg_refill_front(msg);
	return 0;
}
