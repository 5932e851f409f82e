/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What the stores of a window share. Behind each rank's part lies an area of metadata, which all
 * ranks reach with puts and gets alone, so that a member has nothing to do and no NIC needs
 * atomics:
 *
 *   head        which copy of the membership is current, and the journal's entries
 *   claims      a word for each rank, which only that rank writes; together they are the locks
 *   membership  twice: the ranks that are gone, and the stores whose members have been replaced
 *   journal     a slot for each lock
 *
 * Any rank's engine writes a slot and its entry while it holds that lock, and the rest while it
 * holds all locks. All zeroes is an area in which nothing has happened.
 */

#ifndef MSG_METADATA_H
#define MSG_METADATA_H

#include "window.h"

/* Stripe s has lock s % locks. There are fewer where their journals would be pinned. */
#define MAX_LOCKS 16
#define PINNED_LOCKS 4
/* The most of a block that changes in one go. */
#define SLICE_SIZE ((size_t)256 << 10)
#define MAX_MEMBER_LISTS 64
#define MAX_PLACEMENTS 4096

/* A head's state is these bits, under the version of its membership. */
#define MEMBERSHIP_PENDING 1 /* other ranks may lack this version, so nobody may act on it */
#define MEMBERSHIP_COPY 2
#define MEMBERSHIP_VERSION 4

/* An entry's mark is one of these, under a number that the entries of one change share. */
#define MARK_PREPARED 1
#define MARK_COMMITTED 2 /* all entries of the change are prepared */
#define MARK_CHANGE 4

/* What a slot of the journal holds: new bytes for a range of the same rank's part. */
struct entry {
	uint64_t mark; /* 0 if nothing */
	uint64_t offset;
	uint32_t length;
	uint32_t is_recipe;
};

/*
 * Shared memory outlives its ranks, so there a journal needs no redundancy. In place of a parity
 * block, a slot may then tell how to make it from the same slot of other ranks.
 */
struct recipe {
	uint64_t count;
	uint16_t ranks[TACK_MSG_MAX_MEMBERS];
	uint8_t coefficients[TACK_MSG_MAX_MEMBERS];
};

struct head {
	uint64_t state;
	struct entry entries[MAX_LOCKS];
};

/* The members of a store, once one has been replaced. */
struct member_list {
	uint64_t block_size;
	uint32_t data;
	uint32_t members;
	uint64_t replacements;
	uint64_t sound[TACK_MSG_MAX_MEMBERS]; /* a member's later stripes await a rebuild */
	uint16_t ranks[TACK_MSG_MAX_MEMBERS];
};

/* A rank holds a member of a store, or once did. */
struct placement {
	uint16_t rank;
	uint8_t member_list;
	uint8_t member;
};

struct membership {
	uint32_t member_list_count;
	uint32_t placement_count;
	uint8_t gone[TACK_MSG_MAX_RANKS]; /* changes pass these by */
	struct member_list member_lists[MAX_MEMBER_LISTS];
	struct placement placements[MAX_PLACEMENTS];
};

static inline bool
maps_all_parts(const struct tack_msg *msg)
{
	return msg->transport->access == NULL;
}

static inline unsigned int
metadata_locks(const struct tack_msg *msg)
{
	return maps_all_parts(msg) ? MAX_LOCKS : PINNED_LOCKS;
}

/* These give offsets in a rank's metadata. */

static inline size_t
entry_at(unsigned int lock)
{
	return offsetof(struct head, entries) + lock * sizeof(struct entry);
}

static inline size_t
claim_at(int rank)
{
	return roundup(sizeof(struct head), CACHE_LINE) + rank * sizeof(uint64_t);
}

static inline size_t
membership_at(const struct tack_msg *msg, uint64_t state)
{
	return claim_at(msg->size) +
	       ((state & MEMBERSHIP_COPY) != 0 ? sizeof(struct membership) : 0);
}

static inline size_t
journal_at(const struct tack_msg *msg)
{
	return roundup(claim_at(msg->size) + 2 * sizeof(struct membership), CACHE_LINE);
}

/* A part that has a stripe under this lock has more blocks than the lock's number. */
static inline size_t
slot_size(uint64_t part_size, unsigned int lock)
{
	return MIN(roundup(part_size / (lock + 1), CACHE_LINE), SLICE_SIZE);
}

static inline size_t
metadata_size(const struct tack_msg *msg, uint64_t part_size)
{
	size_t size = journal_at(msg);

	for (unsigned int lock = 0; lock < metadata_locks(msg); lock++)
		size += slot_size(part_size, lock);
	return size;
}

#endif /* MSG_METADATA_H */
