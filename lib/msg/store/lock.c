/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The locks of a window's stores, for the engine. A rank writes its claim to the metadata of
 * several ranks, and then reads the others' claims there. Of two rivals that share one of those
 * ranks, at least one sees the other, and steps back. The claims of the dead count for nothing, so
 * a lock needs no repair, and outlives all but one of its ranks.
 *
 * Whoever has waited long draws a ticket, and later comers give way for as long as it keeps asking.
 */

#include "runner.h"

/* All that safety rests on is in a claim's top byte, which no transfer can tear. */
#define CLAIM_HOLDS (UINT64_C(1) << 63) /* or is about to; otherwise it waits */
#define CLAIM_SHARED (UINT64_C(1) << 62)
#define NUMBER_SHIFT 56
#define NUMBER_MASK 0x3f
#define TICKET_SHIFT 24
#define TRIES_MASK 0xffffff

#define TICKET_AFTER_NS (4 * NS_PER_MS)
/* A waiter whose claim stays the same for so long has left the library for now. */
#define ABSENT_AFTER_NS (30 * NS_PER_MS)
/* Tries are apart by this share of the time waited, within these bounds. */
#define DELAY_SHARE 16
#define MIN_DELAY_NS 2000
#define MAX_DELAY_NS (10 * NS_PER_MS)

static runner_step claim_to_hold, claim_to_wait;

static void
post_claim(struct runner *runner, uint64_t claim)
{
	struct lock *lock = &runner->lock;

	lock->claim = claim;
	EACH_LOCKED(rank, runner)
		metadata_put(runner, rank, claim_at(runner->msg->rank), &lock->claim,
			     sizeof(lock->claim));
}

static uint64_t
next_claim(struct lock *lock)
{
	return (lock->shared ? CLAIM_SHARED : 0) | (uint64_t)(lock->number + 1) << NUMBER_SHIFT |
	       (uint64_t)lock->ticket << TICKET_SHIFT | (lock->tries++ & TRIES_MASK);
}

static bool
conflicts(const struct lock *lock, uint64_t claim)
{
	unsigned int number = (claim >> NUMBER_SHIFT & NUMBER_MASK) - 1;

	if (claim >> NUMBER_SHIFT == 0 || (lock->shared && (claim & CLAIM_SHARED) != 0))
		return false;
	return number == lock->number || number == LOCK_ALL || lock->number == LOCK_ALL;
}

/* Sets each target's rival, with a holder's claim before a waiter's. False if there is none. */
static bool
find_rivals(struct runner *runner)
{
	struct lock *lock = &runner->lock;
	unsigned int rows = lock->number == LOCK_ALL ? 1 : lock->count;
	int size = runner->msg->size;
	bool any = false;

	for (int rank = 0; rank < size; rank++) {
		uint64_t rival = 0;

		if (rank != runner->msg->rank && runner->membership->gone[rank] == 0)
			for (unsigned int row = 0; row < rows; row++)
				if (conflicts(lock, lock->claims[row * size + rank]))
					rival = MAX(rival, lock->claims[row * size + rank]);
		if (rival != 0 && is_gone(runner, rank)) {
			lock->seized = true;
			rival = 0;
		}
		runner->targets[rank].rival = rival;
		any |= rival != 0;
	}
	return any;
}

static bool
goes_first(struct runner *runner, int rank, uint64_t now)
{
	struct target *target = &runner->targets[rank];
	uint32_t theirs = target->rival >> TICKET_SHIFT, ours = runner->lock.ticket;

	if (target->rival == 0 || (target->rival & CLAIM_HOLDS) != 0)
		return target->rival != 0;
	if (target->rival != target->waiting) {
		target->waiting = target->rival;
		target->waiting_since = now;
	}
	return now - target->waiting_since < ABSENT_AFTER_NS &&
	       (ours == 0 || theirs < ours || (theirs == ours && rank < runner->msg->rank));
}

static bool
must_wait(struct runner *runner)
{
	struct lock *lock = &runner->lock;
	uint64_t now = now_ns();
	uint32_t latest = 0;
	bool wait = false;

	for (int rank = 0; rank < runner->msg->size; rank++) {
		wait |= goes_first(runner, rank, now);
		latest = MAX(latest, (uint32_t)(runner->targets[rank].rival >> TICKET_SHIFT));
	}
	if (lock->refused_at == 0)
		lock->refused_at = now;
	if (lock->ticket == 0 && now - lock->refused_at >= TICKET_AFTER_NS)
		lock->ticket = latest + 1;
	return wait;
}

static int
wait_a_while(struct runner *runner)
{
	uint64_t now = now_ns(), delay = (now - runner->lock.refused_at) / DELAY_SHARE;

	delay = MIN(MAX(delay, MIN_DELAY_NS), MAX_DELAY_NS);
	/* The clock's low digits part two ranks that stepped back for each other. */
	return tmsg_runner_pause(runner, now + delay / 2 + now % delay, claim_to_wait);
}

static int
judge(struct runner *runner)
{
	struct lock *lock = &runner->lock;
	bool holds = (lock->claim & CLAIM_HOLDS) != 0;

	if (runner->failure != 0)
		return then(runner, lock->granted);
	if (find_rivals(runner) && must_wait(runner)) {
		if (holds)
			post_claim(runner, lock->ticket != 0 ? next_claim(lock) : 0);
		return then(runner, wait_a_while);
	}
	if (!holds)
		return then(runner, claim_to_hold);
	EACH_LOCKED(rank, runner)
		metadata_get(runner, rank, 0, &runner->targets[rank].head, sizeof(struct head));
	return then(runner, lock->granted);
}

static int
read_claims(struct runner *runner)
{
	struct lock *lock = &runner->lock;
	size_t size = runner->msg->size;
	uint64_t *row = lock->claims;

	/* Our claim, then theirs; partnered by itself in a rival. A lane keeps this order too. */
	atomic_thread_fence(memory_order_seq_cst);
	if (lock->number == LOCK_ALL) {
		/* Every claim is in its own rank's metadata too. */
		memset(row, 0, size * sizeof(*row));
		EACH_LOCKED(rank, runner)
			metadata_get(runner, rank, claim_at(rank), &row[rank], sizeof(*row));
	} else {
		EACH_LOCKED(rank, runner) {
			metadata_get(runner, rank, claim_at(0), row, size * sizeof(*row));
			row += size;
		}
	}
	return then(runner, judge);
}

static int
claim_to_hold(struct runner *runner)
{
	post_claim(runner, next_claim(&runner->lock) | CLAIM_HOLDS);
	return read_claims(runner);
}

/* Only looks, so as not to make the rank whose turn it is step back. */
static int
claim_to_wait(struct runner *runner)
{
	if (runner->lock.ticket != 0)
		post_claim(runner, next_claim(&runner->lock));
	return read_claims(runner);
}

int
tmsg_lock(struct runner *runner, unsigned int number, bool shared, runner_step *next)
{
	struct lock *lock = &runner->lock;

	lock->number = number;
	lock->shared = shared;
	lock->seized = false;
	lock->ticket = 0;
	lock->refused_at = 0;
	lock->granted = next;
	runner->failure = 0;
	return claim_to_hold(runner);
}

static int
release(struct runner *runner)
{
	post_claim(runner, 0);
	return then(runner, runner->lock.released);
}

/* Releasing is a step of its own, so that it follows what the present step has started. */
int
tmsg_unlock(struct runner *runner, runner_step *next)
{
	runner->lock.released = next;
	return then(runner, release);
}

static int
end(struct runner *runner)
{
	return runner->result;
}

int
tmsg_unlock_and_end(struct runner *runner, int result)
{
	runner->result = result;
	return tmsg_unlock(runner, end);
}

int
tmsg_unlock_and_retry(struct runner *runner)
{
	EACH_LOCKED(rank, runner)
		if (rank != runner->msg->rank && runner->msg->peers[rank].status != 0)
			return tmsg_unlock(runner, runner->resume);
	return tmsg_unlock_and_end(runner, runner->failure);
}
