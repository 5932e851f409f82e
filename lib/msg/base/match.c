/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The parts of tag matching that lie off the quickest path. match.h has the threading rules. */

#include <errno.h>
#include <stdlib.h>

#include "match.h"

static int
table_init(struct match_table *table, unsigned int entries)
{
	unsigned int bits = match_bits_for(entries);

	*table = (struct match_table){ .shift = 64 - bits };
	table->buckets = calloc(1U << bits, sizeof(*table->buckets));
	return table->buckets == NULL ? -ENOMEM : 0;
}

int
tmsg_front_init(struct match_front *front, unsigned int entries)
{
	*front = (struct match_front){ 0 };
	return table_init(&front->table, 2 * entries);
}

void
tmsg_front_free(struct match_front *front)
{
	free(front->table.buckets);
}

int
tmsg_back_init(struct match_back *back, unsigned int offloaded_limit, unsigned int entries)
{
	*back = (struct match_back){ .offloaded_limit = offloaded_limit };
	TAILQ_INIT(&back->offloaded);
	TAILQ_INIT(&back->kept);
	return table_init(&back->kept_table, entries);
}

void
tmsg_back_free(struct match_back *back)
{
	free(back->kept_table.buckets);
}

void
tmsg_back_grow(struct match_back *back, unsigned int entries)
{
	struct match_entry *entry;
	struct match_table larger;

	if (64 - match_bits_for(entries) >= back->kept_table.shift ||
	    table_init(&larger, entries) != 0)
		return;
	free(back->kept_table.buckets);
	back->kept_table = larger;
	TAILQ_FOREACH(entry, &back->kept, order)
		match_table_add(&back->kept_table, entry);
}

struct match_list *
tmsg_table_place_wild(struct match_table *table, struct match_entry *entry)
{
	struct match_shape shape = match_shape_of(entry->source, entry->mask);
	unsigned int place = table->shape_count;

	table->wild++;
	for (unsigned int i = 0; i < table->shape_count; i++) {
		if (match_same_shape(table->shapes[i], shape)) {
			place = i;
			break;
		}
		if (table->users[i] == 0)
			place = i;
	}
	if (place == MATCH_SHAPES) {
		entry->shape = SHAPE_UNHASHED;
		return &table->unhashed;
	}
	table->shape_count = MAX(table->shape_count, place + 1);
	table->shapes[place] = shape;
	table->users[place]++;
	entry->shape = place;
	return match_bucket(table, shape, entry->source, entry->tag);
}

void
tmsg_table_forget_wild(struct match_table *table, const struct match_entry *entry)
{
	table->wild--;
	if (entry->shape != SHAPE_UNHASHED)
		table->users[entry->shape]--;
}

/* Every list is in order of age. */
static struct match_entry *
find_older(const struct match_list *list, int source, uint64_t tag, struct match_entry *oldest)
{
	struct match_entry *entry;

	TAILQ_FOREACH(entry, list, chain) {
		if (oldest != NULL && entry->serial > oldest->serial)
			break;
		if (match_accepts(entry, source, tag))
			return entry;
	}
	return oldest;
}

struct match_entry *
tmsg_table_find_wild(const struct match_table *table, int source, uint64_t tag,
		     struct match_entry *oldest)
{
	for (unsigned int i = 0; i < table->shape_count; i++)
		if (table->users[i] != 0)
			oldest = find_older(match_bucket(table, table->shapes[i], source, tag),
					    source, tag, oldest);
	return find_older(&table->unhashed, source, tag, oldest);
}

/*
 * The front has already tried its active receives, so only the youngest of those offloaded are
 * left.
 */
static struct match_entry *
find_inactive(const struct match_back *back, int source, uint64_t tag, uint64_t first_inactive)
{
	struct match_entry *receive = TAILQ_FIRST(&back->offloaded), *oldest = NULL;

	/* While misses keep coming, all become inactive, and the oldest is the likeliest. */
	if (receive->serial >= first_inactive) {
		while (receive != NULL && !match_accepts(receive, source, tag))
			receive = TAILQ_NEXT(receive, order);
		return receive;
	}
	for (receive = TAILQ_LAST(&back->offloaded, match_list); receive->serial >= first_inactive;
	     receive = TAILQ_PREV(receive, match_list, order))
		if (match_accepts(receive, source, tag))
			oldest = receive;
	return oldest;
}

struct match_entry *
tmsg_back_miss(struct match_back *back, int source, uint64_t tag, uint64_t first_inactive)
{
	struct match_entry *receive =
		back->offloaded_count > 0 ? find_inactive(back, source, tag, first_inactive) : NULL;

	back->handled++;
	if (receive == NULL)
		return match_back_take_kept(back, source, tag);
	match_back_remove_offloaded(back, receive);
	return receive;
}
