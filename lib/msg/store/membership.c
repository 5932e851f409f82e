/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The membership of a window's stores, and repairs after a death. For the engine.
 *
 * Every living rank has the membership, so each trusts its own. It changes under LOCK_ALL, in three
 * passes over the ranks: the new text goes to the spare copy, that becomes current but pending, and
 * then it is settled. So what one rank acts on, all have. Whoever finds its membership pending
 * publishes it again; if another version gets there first, nobody had acted on the one that is
 * lost.
 */

#include "store.h"

static bool
makes_sense(const struct membership *membership, const struct tack_msg *msg)
{
	if (membership->member_list_count > MAX_MEMBER_LISTS ||
	    membership->placement_count > MAX_PLACEMENTS || membership->gone[msg->rank] != 0)
		return false;
	for (unsigned int i = 0; i < membership->member_list_count; i++)
		for (unsigned int member = 0; member < TACK_MSG_MAX_MEMBERS; member++)
			if (membership->member_lists[i].ranks[member] >= msg->size)
				return false;
	for (unsigned int i = 0; i < membership->placement_count; i++)
		if (membership->placements[i].member >= TACK_MSG_MAX_MEMBERS)
			return false;
	return true;
}

/* Gets or puts as much of a membership as ours has in use. */
static void
copy_membership(struct runner *runner, int rank, uint64_t state, bool putting)
{
	struct membership *membership = runner->membership;
	size_t at = membership_at(runner->msg, state),
	       placements_at = at + offsetof(struct membership, placements);
	size_t front =
		offsetof(struct membership, member_lists) +
		MIN(membership->member_list_count, MAX_MEMBER_LISTS) * sizeof(struct member_list);
	size_t placements =
		MIN(membership->placement_count, MAX_PLACEMENTS) * sizeof(struct placement);

	if (putting) {
		metadata_put(runner, rank, at, membership, front);
		metadata_put(runner, rank, placements_at, membership->placements, placements);
	} else {
		metadata_get(runner, rank, at, membership, front);
		metadata_get(runner, rank, placements_at, membership->placements, placements);
	}
}

int
tmsg_membership_load(struct runner *runner)
{
	struct tack_msg *msg = runner->msg;
	uint64_t state = runner->targets[msg->rank].head.state;
	bool sound;

	/* Only a rank that the others took for dead can miss a version. */
	EACH_LOCKED(rank, runner) {
		uint64_t theirs = runner->targets[rank].head.state;

		if ((theirs & MEMBERSHIP_PENDING) == 0 &&
		    theirs / MEMBERSHIP_VERSION > state / MEMBERSHIP_VERSION)
			return -ECONNRESET;
	}
	if (state == runner->state && (state & MEMBERSHIP_PENDING) == 0)
		return 0;
	runner->edition++;
	/* The first pass brings the counts. */
	copy_membership(runner, msg->rank, state, false);
	copy_membership(runner, msg->rank, state, false);
	sound = makes_sense(runner->membership, msg);
	if (!sound)
		memset(runner->membership, 0, sizeof(*runner->membership));
	runner->state = sound ? state : MEMBERSHIP_PENDING;
	return sound ? 0 : -EPROTO;
}

/*
 * A rank that died after the membership was written is not passed by: its transfers fail instead.
 */
#define EACH_LISTED(rank, runner)                                                                  \
	EACH_LOCKED(rank, runner)                                                                  \
		if ((runner)->membership->gone[rank] == 0)

static int
clear_journals(struct runner *runner)
{
	EACH_LISTED(rank, runner) {
		struct head *head = &runner->targets[rank].head;

		memset(head->entries, 0, sizeof(head->entries));
		metadata_put(runner, rank, entry_at(0), head->entries, sizeof(head->entries));
	}
	return tmsg_unlock(runner, runner->repaired);
}

/* False if it makes no sense. */
static bool
follow_recipe(struct runner *runner, int rank, unsigned int lock)
{
	const struct target *target = &runner->targets[rank];
	const struct entry *entry = &target->head.entries[lock];
	uint8_t *sources[TACK_MSG_MAX_MEMBERS];
	struct recipe recipe;

	if (!maps_all_parts(runner->msg) || entry->length < sizeof(recipe))
		return false;
	memcpy(&recipe, target->bytes + target->slots[lock], sizeof(recipe));
	if (recipe.count == 0 || recipe.count > TACK_MSG_MAX_MEMBERS)
		return false;
	for (unsigned int i = 0; i < recipe.count; i++) {
		int source = recipe.ranks[i];

		if (source >= runner->msg->size ||
		    entry->length > slot_size(runner->window->parts[source].size, lock))
			return false;
		sources[i] = (uint8_t *)runner->targets[source].bytes +
			     runner->targets[source].slots[lock];
	}
	tmsg_code_follow(&recipe, sources, entry->length, (uint8_t *)target->bytes + entry->offset);
	return true;
}

static runner_step replay_next;

/* A recipe goes before the entries that keep its sources from being reused. */
static int
drop_recipe(struct runner *runner)
{
	set_mark(runner, runner->lock.ranks[runner->replayed / MAX_LOCKS],
		 runner->replayed % MAX_LOCKS, 0);
	return then(runner, replay_next);
}

static int
replay_put(struct runner *runner)
{
	int rank = runner->lock.ranks[runner->replayed / MAX_LOCKS];
	const struct entry *entry =
		&runner->targets[rank].head.entries[runner->replayed % MAX_LOCKS];

	if (runner->failure != 0)
		return tmsg_unlock_and_retry(runner);
	part_put(runner, rank, entry->offset, runner->buffer, entry->length);
	runner->replayed++;
	return then(runner, replay_next);
}

static int
replay_next(struct runner *runner)
{
	if (runner->failure != 0)
		return tmsg_unlock_and_retry(runner);
	for (; runner->replayed < runner->lock.count * MAX_LOCKS; runner->replayed++) {
		int rank = runner->lock.ranks[runner->replayed / MAX_LOCKS];
		unsigned int lock = runner->replayed % MAX_LOCKS;
		const struct target *target = &runner->targets[rank];
		const struct entry *entry = &target->head.entries[lock];
		uint64_t size = runner->window->parts[rank].size;

		if (runner->membership->gone[rank] != 0 || (entry->mark & MARK_COMMITTED) == 0)
			continue;
		if (lock >= metadata_locks(runner->msg) || entry->length > slot_size(size, lock) ||
		    !range_fits(entry->offset, entry->length, size))
			return tmsg_unlock_and_end(runner, -EPROTO);
		if (entry->is_recipe)
			return follow_recipe(runner, rank, lock)
				       ? then(runner, drop_recipe)
				       : tmsg_unlock_and_end(runner, -EPROTO);
		part_get(runner, rank, target->slots[lock], runner->buffer, entry->length);
		return then(runner, replay_put);
	}
	return clear_journals(runner);
}

static bool
is_committed(const struct runner *runner, unsigned int lock, uint64_t mark)
{
	EACH_LISTED(rank, runner)
		if (runner->targets[rank].head.entries[lock].mark ==
		    mark - MARK_PREPARED + MARK_COMMITTED)
			return true;
	return false;
}

/* A change that is committed on one rank must be so on all before any block is touched. */
static int
spread_commits(struct runner *runner)
{
	if (runner->failure != 0)
		return tmsg_unlock_and_retry(runner);
	EACH_LISTED(rank, runner) {
		struct head *head = &runner->targets[rank].head;

		for (unsigned int lock = 0; lock < MAX_LOCKS; lock++) {
			uint64_t *mark = &head->entries[lock].mark;

			if (*mark % MARK_CHANGE == MARK_PREPARED &&
			    is_committed(runner, lock, *mark))
				*mark += MARK_COMMITTED - MARK_PREPARED;
		}
		metadata_put(runner, rank, entry_at(0), head->entries, sizeof(head->entries));
	}
	runner->replayed = 0;
	return then(runner, replay_next);
}

static int
put_states(struct runner *runner, uint64_t pending, runner_step *next)
{
	if (runner->failure != 0)
		return tmsg_unlock_and_retry(runner);
	EACH_LISTED(rank, runner) {
		uint64_t *state = &runner->targets[rank].head.state;

		*state = (*state & ~(uint64_t)MEMBERSHIP_PENDING) | pending;
		metadata_put(runner, rank, 0, state, sizeof(*state));
	}
	return then(runner, next);
}

static int
settle(struct runner *runner)
{
	return put_states(runner, 0, spread_commits);
}

static int
propose(struct runner *runner)
{
	return put_states(runner, MEMBERSHIP_PENDING, settle);
}

static int
write_membership(struct runner *runner)
{
	struct tack_msg *msg = runner->msg;
	uint64_t version = runner->targets[msg->rank].head.state / MEMBERSHIP_VERSION + 1;
	uint8_t gone[TACK_MSG_MAX_RANKS];
	int error;

	if (runner->failure != 0)
		return tmsg_unlock_and_retry(runner);
	error = tmsg_membership_load(runner);
	if (error == 0 && runner->amend != NULL)
		error = runner->amend(runner);
	if (error != 0)
		return tmsg_unlock_and_end(runner, error);
	runner->state = MEMBERSHIP_PENDING;
	runner->edition++;
	memset(gone, 1, msg->size);
	EACH_LOCKED(rank, runner)
		gone[rank] = rank != msg->rank && is_gone(runner, rank);
	memcpy(runner->membership->gone, gone, msg->size);
	EACH_LISTED(rank, runner) {
		uint64_t *state = &runner->targets[rank].head.state;

		*state = version * MEMBERSHIP_VERSION | (~*state & MEMBERSHIP_COPY);
		copy_membership(runner, rank, *state, true);
	}
	return then(runner, propose);
}

int
tmsg_repair(struct runner *runner, runner_step *amend, runner_step *next)
{
	struct lock *lock = &runner->lock;

	runner->amend = amend;
	runner->repaired = next;
	lock->count = 0;
	for (int rank = 0; rank < runner->msg->size; rank++)
		if (rank == runner->msg->rank || !is_gone(runner, rank))
			lock->ranks[lock->count++] = rank;
	return tmsg_lock(runner, LOCK_ALL, false, write_membership);
}
