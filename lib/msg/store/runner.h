/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A runner carries out the operations of one rank's stores on one window, one after another. It
 * belongs to the engine.
 *
 * An operation is a chain of steps. A step starts transfers and names the next, which runs once
 * they have all taken effect. Mapped memory is reached at once, so there the steps run on without a
 * pause from taking a lock to releasing it.
 */

#ifndef MSG_RUNNER_H
#define MSG_RUNNER_H

#include "metadata.h"

/* Beside the stripes' locks: all of them, on every rank. */
#define LOCK_ALL MAX_LOCKS

struct runner;

/* Returns then(), or the operation's result. */
typedef int runner_step(struct runner *runner);

/* What a runner keeps for each rank. */
struct target {
	char *bytes; /* its part, if the CPU can reach that */
	uint64_t metadata;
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
	bool seized;	/* from a rank that is gone, but not yet in the membership */
	uint64_t claim; /* ours, as the others are to see it */
	uint32_t ticket;
	uint32_t tries;
	uint64_t refused_at; /* first, or 0 */
	runner_step *granted;
	runner_step *released;
	uint64_t *claims; /* what was read of the others' */
	unsigned int count;
	int ranks[TACK_MSG_MAX_RANKS]; /* where it is claimed */
};

struct runner {
	struct plan plan;
	struct tack_msg *msg;
	struct tack_msg_window *window;
	unsigned int stores; /* the caller's side counts them */

	runner_step *start;  /* the first step of every operation */
	runner_step *resume; /* from which it goes on after a setback */
	runner_step *next;   /* NULL between operations */
	int failure;	     /* of a transfer since the lock was asked for */
	int result;
	bool pausing;
	struct lock lock;

	struct membership *membership; /* our copy */
	uint64_t state;	  /* of our metadata when that was made, or MEMBERSHIP_PENDING if it may
			     differ */
	uint64_t edition; /* counts changes of the copy */
	unsigned int replayed;
	runner_step *amend;
	runner_step *repaired;
	char *buffer; /* a slice */
	struct target targets[];
};

#define EACH_LOCKED(rank, runner)                                                                  \
	for (int nth = 0, rank;                                                                    \
	     nth < (int)(runner)->lock.count && ((rank) = (runner)->lock.ranks[nth], true); nth++)

/* runner.c. The first two are for the caller's side. NULL without memory. */
struct runner *tmsg_runner_create(struct tack_msg_window *window, runner_step *start,
				  runner_step *resume);
void tmsg_runner_free(struct runner *runner);
void tmsg_runner_transfer(struct runner *runner, enum tack_msg_opcode opcode, int rank,
			  uint64_t offset, const void *buffer, size_t length);
/* Lets the engine do other work before the next step, until this time if it is not 0. */
int tmsg_runner_pause(struct runner *runner, uint64_t until, runner_step *next);

/* lock.c */

/*
 * Takes a lock on lock.ranks, which must include our own, and reads their heads. If runner->failure
 * is set when the next step runs, that step must only unlock.
 */
int tmsg_lock(struct runner *runner, unsigned int number, bool shared, runner_step *next);
int tmsg_unlock(struct runner *runner, runner_step *next);
/* Unlocks, and ends the operation. */
int tmsg_unlock_and_end(struct runner *runner, int result);
/* After a failure: unlocks, and begins again if a death explains it. */
int tmsg_unlock_and_retry(struct runner *runner);

/* membership.c */

/*
 * Under any lock: copies our metadata's membership. Fails if we are cut off, or it makes no sense.
 */
int tmsg_membership_load(struct runner *runner);
/*
 * With no lock held: stops all ranks, notes the dead, and finishes or drops what they left half
 * done. Meanwhile amend(), if not NULL, may change runner->membership, or refuse with an error.
 */
int tmsg_repair(struct runner *runner, runner_step *amend, runner_step *next);

static inline int
then(struct runner *runner, runner_step *next)
{
	runner->next = next;
	return PLAN_MORE;
}

static inline bool
is_gone(const struct runner *runner, int rank)
{
	return runner->membership->gone[rank] != 0 || runner->msg->peers[rank].status != 0;
}

static inline void
part_put(struct runner *runner, int rank, uint64_t offset, const void *src, size_t length)
{
	char *bytes = runner->targets[rank].bytes;

	if (bytes == NULL)
		tmsg_runner_transfer(runner, TACK_MSG_OP_PUT, rank, offset, src, length);
	else if (bytes + offset != src)
		memmove(bytes + offset, src, length);
}

static inline void
part_get(struct runner *runner, int rank, uint64_t offset, void *dst, size_t length)
{
	char *bytes = runner->targets[rank].bytes;

	if (bytes == NULL)
		tmsg_runner_transfer(runner, TACK_MSG_OP_GET, rank, offset, dst, length);
	else if (bytes + offset != dst)
		memmove(dst, bytes + offset, length);
}

static inline void
metadata_put(struct runner *runner, int rank, size_t offset, const void *src, size_t length)
{
	part_put(runner, rank, runner->targets[rank].metadata + offset, src, length);
}

static inline void
metadata_get(struct runner *runner, int rank, size_t offset, void *dst, size_t length)
{
	part_get(runner, rank, runner->targets[rank].metadata + offset, dst, length);
}

/* Changes a mark, in our copy of the head and in the metadata. */
static inline void
set_mark(struct runner *runner, int rank, unsigned int lock, uint64_t mark)
{
	struct entry *entry = &runner->targets[rank].head.entries[lock];

	entry->mark = mark;
	metadata_put(runner, rank, entry_at(lock), &entry->mark, sizeof(entry->mark));
}

#endif /* MSG_RUNNER_H */
