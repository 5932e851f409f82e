/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A clerk runs the operations of one rank's stores on one window, one after another. It belongs to
 * the engine.
 *
 * An operation is a chain of steps. A step starts transfers and names the next, which runs once
 * they have all taken effect. Mapped memory is reached at once, so there the steps run on without a
 * pause from taking a lock to releasing it.
 */

#ifndef MSG_CLERK_H
#define MSG_CLERK_H

#include "ledger.h"

/* Beside the stripes' locks: all of them, on every rank. */
#define LOCK_ALL MAX_LOCKS

struct clerk;

/* Returns then(), or the operation's result. */
typedef int clerk_step(struct clerk *clerk);

/* What a clerk keeps for each rank. */
struct site {
	char *bytes; /* its part, if the CPU can reach that */
	uint64_t ledger;
	uint64_t slots[MAX_LOCKS];
	bool written; /* by this step, through the transport */
	uint64_t echo;
	uint64_t rival;	  /* its claim, if that now stands against ours */
	uint64_t waiting; /* its latest claim as a waiter */
	uint64_t waiting_since;
	struct head head; /* as of taking the lock */
};

struct lock {
	unsigned int number;
	bool shared;
	bool seized;	/* from a rank that is gone, but not yet in the book */
	uint64_t claim; /* ours, as the others are to see it */
	uint32_t ticket;
	uint32_t tries;
	uint64_t refused_at; /* first, or 0 */
	clerk_step *granted;
	clerk_step *released;
	uint64_t *claims; /* what was read of the others' */
	unsigned int count;
	int ranks[TACK_MSG_MAX_RANKS]; /* where it is claimed */
};

struct clerk {
	struct plan plan;
	struct tack_msg *msg;
	struct tack_msg_window *window;
	unsigned int stores; /* the caller's side counts them */

	clerk_step *next; /* NULL between operations */
	int failure;	  /* of a transfer since the lock was asked for */
	int result;
	bool pausing;
	uint64_t wake_at; /* not 0 while it is in the engine's list */
	LIST_ENTRY(clerk) in_engine;
	struct lock lock;

	struct book *book; /* our copy */
	uint64_t state;	   /* of our ledger when that was made, or BOOK_PENDING if it may differ */
	uint64_t edition;  /* counts changes of the copy */
	unsigned int replayed;
	clerk_step *amend;
	clerk_step *mended;
	char *buffer; /* a slice */
	struct site sites[];
};

#define EACH_LOCKED(rank, clerk)                                                                   \
	for (int nth = 0, rank;                                                                    \
	     nth < (int)(clerk)->lock.count && ((rank) = (clerk)->lock.ranks[nth], true); nth++)

/* clerk.c. The first two are for the caller's side. NULL without memory. */
struct clerk *tmsg_clerk_create(struct tack_msg_window *window);
void tmsg_clerk_free(struct clerk *clerk);
void tmsg_clerk_transfer(struct clerk *clerk, enum tack_msg_opcode opcode, int rank,
			 uint64_t offset, const void *buffer, size_t length);
/* Lets the engine do other work before the next step, until this time if it is not 0. */
int tmsg_clerk_pause(struct clerk *clerk, uint64_t until, clerk_step *next);
/* Resumes the clerks whose time has come. */
void tmsg_clerks_wake(struct tack_msg *msg);

/* lock.c */

/*
 * Takes a lock on lock.ranks, which must include our own, and reads their heads. If clerk->failure
 * is set when the next step runs, that step must only unlock.
 */
int tmsg_lock(struct clerk *clerk, unsigned int number, bool shared, clerk_step *next);
int tmsg_unlock(struct clerk *clerk, clerk_step *next);
/* Unlocks, and ends the operation. */
int tmsg_unlock_and_end(struct clerk *clerk, int result);
/* After a failure: unlocks, and begins again if a death explains it. */
int tmsg_unlock_and_retry(struct clerk *clerk);

/* book.c */

/* Under any lock: copies our ledger's book. Fails if we are cut off, or it makes no sense. */
int tmsg_book_load(struct clerk *clerk);
/*
 * With no lock held: stops all ranks, notes the dead, and finishes or drops what they left half
 * done. Meanwhile amend(), if not NULL, may change clerk->book, or refuse with an error.
 */
int tmsg_mend(struct clerk *clerk, clerk_step *amend, clerk_step *next);

/* stripe.c: the first step of every operation, and the one from which it goes on after a setback.
 */
int tmsg_stripe_start(struct clerk *clerk);
int tmsg_stripe_resume(struct clerk *clerk);

static inline int
then(struct clerk *clerk, clerk_step *next)
{
	clerk->next = next;
	return PLAN_MORE;
}

static inline bool
is_gone(const struct clerk *clerk, int rank)
{
	return clerk->book->gone[rank] != 0 || clerk->msg->peers[rank].status != 0;
}

static inline void
part_put(struct clerk *clerk, int rank, uint64_t offset, const void *src, size_t length)
{
	char *bytes = clerk->sites[rank].bytes;

	if (bytes == NULL)
		tmsg_clerk_transfer(clerk, TACK_MSG_OP_PUT, rank, offset, src, length);
	else if (bytes + offset != src)
		memmove(bytes + offset, src, length);
}

static inline void
part_get(struct clerk *clerk, int rank, uint64_t offset, void *dst, size_t length)
{
	char *bytes = clerk->sites[rank].bytes;

	if (bytes == NULL)
		tmsg_clerk_transfer(clerk, TACK_MSG_OP_GET, rank, offset, dst, length);
	else if (bytes + offset != dst)
		memmove(dst, bytes + offset, length);
}

static inline void
ledger_put(struct clerk *clerk, int rank, size_t offset, const void *src, size_t length)
{
	part_put(clerk, rank, clerk->sites[rank].ledger + offset, src, length);
}

static inline void
ledger_get(struct clerk *clerk, int rank, size_t offset, void *dst, size_t length)
{
	part_get(clerk, rank, clerk->sites[rank].ledger + offset, dst, length);
}

/* Changes a mark, in our copy of the head and in the ledger. */
static inline void
set_mark(struct clerk *clerk, int rank, unsigned int lock, uint64_t mark)
{
	struct entry *entry = &clerk->sites[rank].head.entries[lock];

	entry->mark = mark;
	ledger_put(clerk, rank, entry_at(lock), &entry->mark, sizeof(entry->mark));
}

#endif /* MSG_CLERK_H */
