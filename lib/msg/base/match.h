/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Hybrid tag matching, after the protocol of verbs' tag-matching queues.
 *
 * The front holds the oldest receives, and sees each message first. The back holds the other
 * receives and the unexpected messages. It offloads receives to the front, which passes it the
 * misses. A receive that was offloaded while a miss was on its way could take a later message out
 * of turn, so it stays inactive until the back's count of handled misses equals the front's count.
 *
 * Each half belongs to one thread, and the two talk through ordered channels.
 */

#ifndef MSG_MATCH_H
#define MSG_MATCH_H

#include "os.h"
#include "unexpected.h"

#define MATCH_SHAPES 16
/* Besides the numbers of a table's shapes. */
#define SHAPE_PLAIN MATCH_SHAPES /* one source and one tag */
#define SHAPE_UNHASHED (MATCH_SHAPES + 1)

/* A posted receive. */
struct match_entry {
	TAILQ_ENTRY(match_entry) chain; /* in a table */
	TAILQ_ENTRY(match_entry) order; /* in one of the back's lists */
	struct match_list *list;	/* the one that the chain is in */
	uint64_t tag;
	uint64_t mask;
	uint64_t serial; /* its age */
	int source;
	/* The back's view. Aligned as a pair, lest one load of both cover the front's bytes too. */
	_Alignas(2) bool offloaded;
	bool kept;
	uint8_t shape; /* in its table */
	bool in_front; /* the front's view */
};

TAILQ_HEAD(match_list, match_entry);

/*
 * Receives are hashed by what they compare, so a message looks in one bucket for each shape that is
 * in use. A zeroed list is empty: buckets start untouched.
 */
struct match_table {
	struct match_list *buckets;
	unsigned int shift;
	unsigned int wild;	    /* receives that are not plain */
	struct match_list unhashed; /* those that found every shape taken */
	unsigned int shape_count;
	unsigned int users[MATCH_SHAPES];
	struct match_shape shapes[MATCH_SHAPES];
};

struct match_front {
	uint64_t misses;
	uint64_t first_inactive;
	uint64_t next_serial;
	struct match_table table;
};

struct match_back {
	struct match_list offloaded;
	struct match_list kept; /* all younger than those offloaded */
	unsigned int offloaded_count;
	unsigned int offloaded_limit;
	uint64_t handled;
	uint64_t next_serial;
	struct unexpected unexpected;
	struct match_table kept_table;
};

/* Tables work at any load; entries is the number up to which they stay quick. */
int tmsg_front_init(struct match_front *front, unsigned int entries);
void tmsg_front_free(struct match_front *front);
int tmsg_back_init(struct match_back *back, unsigned int offloaded_limit, unsigned int entries);
void tmsg_back_free(struct match_back *back);
/* Makes it quick for more entries, if there is memory. */
void tmsg_back_grow(struct match_back *back, unsigned int entries);

/*
 * Handles a miss: returns the receive that takes it, or NULL, and then the message must be kept.
 * The front must be told to delete that receive before it hears the new count.
 */
struct match_entry *tmsg_back_miss(struct match_back *back, int source, uint64_t tag,
				   uint64_t first_inactive);

/* For the functions below. */
struct match_list *tmsg_table_place_wild(struct match_table *table, struct match_entry *entry);
void tmsg_table_forget_wild(struct match_table *table, const struct match_entry *entry);
struct match_entry *tmsg_table_find_wild(const struct match_table *table, int source, uint64_t tag,
					 struct match_entry *oldest);

static inline void
match_set_key(struct match_entry *receive, const struct tack_msg_op *op)
{
	receive->tag = op->tag;
	receive->mask = op->mask;
	receive->source = match_source(op->peer, op->label);
}

static inline bool
match_accepts(const struct match_entry *receive, int source, uint64_t tag)
{
	return ((receive->tag ^ tag) & receive->mask) == 0 && match_covers(receive->source, source);
}

static inline struct match_list *
match_bucket(const struct match_table *table, struct match_shape shape, int source, uint64_t tag)
{
	return &table->buckets[match_hash(shape, source, tag) >> table->shift];
}

static inline struct match_list *
match_plain_bucket(const struct match_table *table, int source, uint64_t tag)
{
	return match_bucket(table, (struct match_shape){ .mask = TACK_MSG_EXACT }, source, tag);
}

static inline void
match_table_add(struct match_table *table, struct match_entry *entry)
{
	struct match_list *list;

	entry->shape = SHAPE_PLAIN;
	if (likely(entry->mask == TACK_MSG_EXACT &&
		   match_rank(entry->source) != TACK_MSG_ANY_SOURCE))
		list = match_plain_bucket(table, entry->source, entry->tag);
	else
		list = tmsg_table_place_wild(table, entry);
	if (TAILQ_EMPTY(list))
		TAILQ_INIT(list);
	TAILQ_INSERT_TAIL(list, entry, chain);
	entry->list = list;
}

static inline void
match_table_remove(struct match_table *table, struct match_entry *entry)
{
	TAILQ_REMOVE(entry->list, entry, chain);
	if (unlikely(entry->shape != SHAPE_PLAIN))
		tmsg_table_forget_wild(table, entry);
}

/* The oldest receive that accepts a message. */
static inline struct match_entry *
match_table_find(const struct match_table *table, int source, uint64_t tag)
{
	struct match_entry *entry;

	TAILQ_FOREACH(entry, match_plain_bucket(table, source, tag), chain)
		if (match_accepts(entry, source, tag))
			break;
	return likely(table->wild == 0) ? entry : tmsg_table_find_wild(table, source, tag, entry);
}

static inline void
match_front_sync(struct match_front *front, uint64_t handled)
{
	if (handled == front->misses)
		front->first_inactive = front->next_serial;
}

static inline void
match_front_add(struct match_front *front, struct match_entry *receive, uint64_t handled)
{
	match_table_add(&front->table, receive);
	receive->in_front = true;
	front->next_serial = receive->serial + 1;
	match_front_sync(front, handled);
}

/* False if a message took the receive first. */
static inline bool
match_front_delete(struct match_front *front, struct match_entry *receive)
{
	if (!receive->in_front)
		return false;
	match_table_remove(&front->table, receive);
	receive->in_front = false;
	return true;
}

/* The receive that would take a message, or NULL. */
static inline struct match_entry *
match_front_find(const struct match_front *front, int source, uint64_t tag)
{
	struct match_entry *receive = match_table_find(&front->table, source, tag);

	return receive != NULL && receive->serial < front->first_inactive ? receive : NULL;
}

/* Removes and returns that receive. NULL calls for match_front_miss(). */
static inline struct match_entry *
match_front_take(struct match_front *front, int source, uint64_t tag)
{
	struct match_entry *receive = match_front_find(front, source, tag);

	if (receive != NULL)
		match_front_delete(front, receive);
	return receive;
}

/* Returns what tmsg_back_miss() must be told. */
static inline uint64_t
match_front_miss(struct match_front *front)
{
	front->misses++;
	return front->first_inactive;
}

static inline void
match_back_keep(struct match_back *back, struct match_entry *receive)
{
	TAILQ_INSERT_TAIL(&back->kept, receive, order);
	match_table_add(&back->kept_table, receive);
	receive->kept = true;
}

static inline void
match_back_remove_kept(struct match_back *back, struct match_entry *receive)
{
	TAILQ_REMOVE(&back->kept, receive, order);
	match_table_remove(&back->kept_table, receive);
	receive->kept = false;
}

/* Removes and returns the oldest kept receive that accepts a message, if any. */
static inline struct match_entry *
match_back_take_kept(struct match_back *back, int source, uint64_t tag)
{
	struct match_entry *receive;

	if (TAILQ_EMPTY(&back->kept))
		return NULL;
	receive = match_table_find(&back->kept_table, source, tag);
	if (receive != NULL)
		match_back_remove_kept(back, receive);
	return receive;
}

static inline bool
match_is_posted(const struct match_entry *receive)
{
	return receive->offloaded || receive->kept;
}

/* These two go through all of the back's receives, oldest first. */
static inline struct match_entry *
match_back_first(const struct match_back *back)
{
	return TAILQ_EMPTY(&back->offloaded) ? TAILQ_FIRST(&back->kept)
					     : TAILQ_FIRST(&back->offloaded);
}

static inline struct match_entry *
match_back_next(const struct match_back *back, const struct match_entry *receive)
{
	struct match_entry *next = TAILQ_NEXT(receive, order);

	return next == NULL && receive->offloaded ? TAILQ_FIRST(&back->kept) : next;
}

static inline void
match_back_offload(struct match_back *back, struct match_entry *receive)
{
	TAILQ_INSERT_TAIL(&back->offloaded, receive, order);
	receive->offloaded = true;
	back->offloaded_count++;
}

/* Posts a receive that no unexpected message fits. True if it must be added to the front. */
static inline bool
match_back_post(struct match_back *back, struct match_entry *receive)
{
	receive->serial = back->next_serial++;
	if (back->offloaded_count == back->offloaded_limit || !TAILQ_EMPTY(&back->kept)) {
		match_back_keep(back, receive);
		return false;
	}
	match_back_offload(back, receive);
	return true;
}

/* Forgets an offloaded receive that has matched or been deleted. */
static inline void
match_back_remove_offloaded(struct match_back *back, struct match_entry *receive)
{
	TAILQ_REMOVE(&back->offloaded, receive, order);
	receive->offloaded = false;
	back->offloaded_count--;
}

/* The next receive to add to the front, or NULL. */
static inline struct match_entry *
match_back_refill(struct match_back *back)
{
	struct match_entry *receive = TAILQ_FIRST(&back->kept);

	if (receive == NULL || back->offloaded_count == back->offloaded_limit)
		return NULL;
	match_back_remove_kept(back, receive);
	match_back_offload(back, receive);
	return receive;
}

#endif /* MSG_MATCH_H */
