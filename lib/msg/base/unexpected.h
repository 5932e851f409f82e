/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Messages that came before their receives, in order of arrival. One thread uses each set.
 *
 * Most receives take one of the first few, so a search starts at the oldest. Once searches have
 * passed over more messages than there are, the set is hashed for receives of that shape.
 */

#ifndef MSG_UNEXPECTED_H
#define MSG_UNEXPECTED_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#include "tack_msg.h"

#define UNEXPECTED_INDEXES 4
/* In matching, a source is a rank or TACK_MSG_ANY_SOURCE, plus this for each lane. */
#define LANE_STEP (2 * TACK_MSG_MAX_RANKS)

/* What a receive compares. Receives of one shape that take the same message have the same hash. */
struct match_shape {
	uint64_t mask;
	bool any_source;
};

struct match_message {
	TAILQ_ENTRY(match_message) order;
	TAILQ_ENTRY(match_message) chains[UNEXPECTED_INDEXES];
	uint64_t tag;
	int source;
};

TAILQ_HEAD(message_list, match_message);

struct message_index {
	struct message_list *buckets; /* NULL if it is not in use */
	struct match_shape shape;
	unsigned int bits;
};

/* A zeroed one is empty. */
struct unexpected {
	struct message_list all;
	size_t count;
	size_t passed;	    /* by searches, since an index was last made */
	unsigned int built; /* indexes made since it was last empty */
	struct message_index indexes[UNEXPECTED_INDEXES];
};

void tmsg_unexpected_add(struct unexpected *set, struct match_message *message);
void tmsg_unexpected_remove(struct unexpected *set, struct match_message *message);
/* The oldest message that such a receive would take, or NULL. */
struct match_message *tmsg_unexpected_find(struct unexpected *set, int source, uint64_t tag,
					   uint64_t mask);

static inline int
match_source(int rank, uint8_t label)
{
	return rank + (label & TACK_MSG_LANES) * LANE_STEP;
}

static inline int
match_rank(int source)
{
	return ((source + 1) & (LANE_STEP - 1)) - 1;
}

/* Whether a receive's source takes in a message's. */
static inline bool
match_covers(int wanted, int source)
{
	return wanted == source || wanted == (source & -LANE_STEP) + TACK_MSG_ANY_SOURCE;
}

/* Its top bits choose a bucket. */
static inline uint64_t
match_hash(struct match_shape shape, int source, uint64_t tag)
{
	return (tag & shape.mask) * UINT64_C(0x9e3779b97f4a7c15) +
	       (uint64_t)(shape.any_source ? TACK_MSG_ANY_SOURCE : source) *
		       UINT64_C(0x6a09e667f3bcc909) +
	       ~shape.mask * UINT64_C(0xbb67ae8584caa73b);
}

static inline struct match_shape
match_shape_of(int source, uint64_t mask)
{
	return (struct match_shape){ mask, match_rank(source) == TACK_MSG_ANY_SOURCE };
}

static inline bool
match_same_shape(struct match_shape a, struct match_shape b)
{
	return a.mask == b.mask && a.any_source == b.any_source;
}

/* How many bits number at least so many buckets. */
static inline unsigned int
match_bits_for(size_t buckets)
{
	unsigned int bits = 4;

	while (((size_t)1 << bits) < buckets)
		bits++;
	return bits;
}

#endif /* MSG_UNEXPECTED_H */
