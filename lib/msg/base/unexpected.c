/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Keeping and finding messages that came early. Without memory for an index, it is only slower. One
 * thread uses each set.
 */

#include <stdlib.h>

#include "unexpected.h"

/* A search may pass over this many messages without counting towards an index. */
#define SHORT_SEARCH 8
/* An index is dropped, to be made anew, when its buckets hold this many each. */
#define MAX_LOAD 4

static struct message_list *
bucket_of(const struct message_index *index, int source, uint64_t tag)
{
	return &index->buckets[match_hash(index->shape, source, tag) >> (64 - index->bits)];
}

static void
index_add(struct unexpected *set, int which, struct match_message *message)
{
	struct message_list *bucket =
		bucket_of(&set->indexes[which], message->source, message->tag);

	if (TAILQ_EMPTY(bucket))
		TAILQ_INIT(bucket);
	TAILQ_INSERT_TAIL(bucket, message, chains[which]);
}

static void
index_drop(struct message_index *index)
{
	free(index->buckets);
	index->buckets = NULL;
}

static void
index_build(struct unexpected *set, struct match_shape shape)
{
	int which = (int)(set->built++ % UNEXPECTED_INDEXES);
	struct message_index *index = &set->indexes[which];
	struct match_message *message;

	set->passed = 0;
	index_drop(index);
	index->shape = shape;
	index->bits = match_bits_for(set->count);
	index->buckets = calloc((size_t)1 << index->bits, sizeof(*index->buckets));
	if (index->buckets != NULL)
		TAILQ_FOREACH(message, &set->all, order)
			index_add(set, which, message);
}

void
tmsg_unexpected_add(struct unexpected *set, struct match_message *message)
{
	if (set->count++ == 0)
		TAILQ_INIT(&set->all);
	TAILQ_INSERT_TAIL(&set->all, message, order);
	for (int which = 0; set->built != 0 && which < UNEXPECTED_INDEXES; which++) {
		struct message_index *index = &set->indexes[which];

		if (set->count >> index->bits >= MAX_LOAD)
			index_drop(index);
		if (index->buckets != NULL)
			index_add(set, which, message);
	}
}

void
tmsg_unexpected_remove(struct unexpected *set, struct match_message *message)
{
	TAILQ_REMOVE(&set->all, message, order);
	set->count--;
	for (int which = 0; set->built != 0 && which < UNEXPECTED_INDEXES; which++) {
		struct message_index *index = &set->indexes[which];

		if (set->count == 0)
			index_drop(index);
		if (index->buckets != NULL)
			TAILQ_REMOVE(bucket_of(index, message->source, message->tag), message,
				     chains[which]);
	}
	if (set->count == 0)
		set->passed = set->built = 0;
}

static bool
fits(const struct match_message *message, int source, uint64_t tag, uint64_t mask)
{
	return ((message->tag ^ tag) & mask) == 0 && match_covers(source, message->source);
}

struct match_message *
tmsg_unexpected_find(struct unexpected *set, int source, uint64_t tag, uint64_t mask)
{
	struct match_shape shape = match_shape_of(source, mask);
	struct match_message *message;
	size_t passed = 0;

	for (int which = 0; set->built != 0 && which < UNEXPECTED_INDEXES; which++) {
		const struct message_index *index = &set->indexes[which];

		if (index->buckets == NULL || !match_same_shape(index->shape, shape))
			continue;
		TAILQ_FOREACH(message, bucket_of(index, source, tag), chains[which])
			if (fits(message, source, tag, mask))
				break;
		return message;
	}
	TAILQ_FOREACH(message, &set->all, order) {
		if (fits(message, source, tag, mask))
			break;
		passed++;
	}
	if (passed > SHORT_SEARCH) {
		set->passed += passed;
		if (set->passed > 2 * set->count)
			index_build(set, shape);
	}
	return message;
}
