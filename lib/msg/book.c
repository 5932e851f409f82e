/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The book of a window's stores, and repairs after a death. For the engine.
 *
 * Every living rank has the book, so each trusts its own. It changes under LOCK_ALL, in three
 * passes over the ranks: the new text goes to the spare copy, that becomes current but pending, and
 * then it is settled. So what one rank acts on, all have. Whoever finds its book pending publishes
 * it again; if another version gets there first, nobody had acted on the one that is lost.
 */

#include "store.h"

static bool
makes_sense(const struct book *book, const struct tack_msg *msg)
{
	if (book->roster_count > MAX_ROSTERS || book->seat_count > MAX_SEATS ||
	    book->gone[msg->rank] != 0)
		return false;
	for (unsigned int i = 0; i < book->roster_count; i++)
		for (unsigned int member = 0; member < TACK_MSG_MAX_MEMBERS; member++)
			if (book->rosters[i].ranks[member] >= msg->size)
				return false;
	for (unsigned int i = 0; i < book->seat_count; i++)
		if (book->seats[i].member >= TACK_MSG_MAX_MEMBERS)
			return false;
	return true;
}

/* Gets or puts as much of a book as ours has in use. */
static void
copy_book(struct clerk *clerk, int rank, uint64_t state, bool putting)
{
	struct book *book = clerk->book;
	size_t at = book_at(clerk->msg, state), seats_at = at + offsetof(struct book, seats);
	size_t front = offsetof(struct book, rosters) +
		       MIN(book->roster_count, MAX_ROSTERS) * sizeof(struct roster);
	size_t seats = MIN(book->seat_count, MAX_SEATS) * sizeof(struct seat);

	if (putting) {
		ledger_put(clerk, rank, at, book, front);
		ledger_put(clerk, rank, seats_at, book->seats, seats);
	} else {
		ledger_get(clerk, rank, at, book, front);
		ledger_get(clerk, rank, seats_at, book->seats, seats);
	}
}

int
tmsg_book_load(struct clerk *clerk)
{
	struct tack_msg *msg = clerk->msg;
	uint64_t state = clerk->sites[msg->rank].head.state;
	bool sound;

	/* Only a rank that the others took for dead can miss a version. */
	EACH_LOCKED(rank, clerk) {
		uint64_t theirs = clerk->sites[rank].head.state;

		if ((theirs & BOOK_PENDING) == 0 && theirs / BOOK_VERSION > state / BOOK_VERSION)
			return -ECONNRESET;
	}
	if (state == clerk->state && (state & BOOK_PENDING) == 0)
		return 0;
	clerk->edition++;
	/* The first pass brings the counts. */
	copy_book(clerk, msg->rank, state, false);
	copy_book(clerk, msg->rank, state, false);
	sound = makes_sense(clerk->book, msg);
	if (!sound)
		memset(clerk->book, 0, sizeof(*clerk->book));
	clerk->state = sound ? state : BOOK_PENDING;
	return sound ? 0 : -EPROTO;
}

/* A rank that died after the book was written is not passed by: its transfers fail instead. */
#define EACH_LISTED(rank, clerk)                                                                   \
	EACH_LOCKED(rank, clerk)                                                                   \
		if ((clerk)->book->gone[rank] == 0)

static int
clear_journals(struct clerk *clerk)
{
	EACH_LISTED(rank, clerk) {
		struct head *head = &clerk->sites[rank].head;

		memset(head->entries, 0, sizeof(head->entries));
		ledger_put(clerk, rank, entry_at(0), head->entries, sizeof(head->entries));
	}
	return tmsg_unlock(clerk, clerk->mended);
}

/* False if it makes no sense. */
static bool
follow_recipe(struct clerk *clerk, int rank, unsigned int lock)
{
	const struct site *site = &clerk->sites[rank];
	const struct entry *entry = &site->head.entries[lock];
	uint8_t *sources[TACK_MSG_MAX_MEMBERS];
	struct recipe recipe;

	if (!maps_all_parts(clerk->msg) || entry->length < sizeof(recipe))
		return false;
	memcpy(&recipe, site->bytes + site->slots[lock], sizeof(recipe));
	if (recipe.count == 0 || recipe.count > TACK_MSG_MAX_MEMBERS)
		return false;
	for (unsigned int i = 0; i < recipe.count; i++) {
		int source = recipe.ranks[i];

		if (source >= clerk->msg->size ||
		    entry->length > slot_size(clerk->window->parts[source].size, lock))
			return false;
		sources[i] =
			(uint8_t *)clerk->sites[source].bytes + clerk->sites[source].slots[lock];
	}
	tmsg_code_follow(&recipe, sources, entry->length, (uint8_t *)site->bytes + entry->offset);
	return true;
}

static clerk_step replay_next;

/* A recipe goes before the entries that keep its sources from being reused. */
static int
drop_recipe(struct clerk *clerk)
{
	set_mark(clerk, clerk->lock.ranks[clerk->replayed / MAX_LOCKS], clerk->replayed % MAX_LOCKS,
		 0);
	return then(clerk, replay_next);
}

static int
replay_put(struct clerk *clerk)
{
	int rank = clerk->lock.ranks[clerk->replayed / MAX_LOCKS];
	const struct entry *entry = &clerk->sites[rank].head.entries[clerk->replayed % MAX_LOCKS];

	if (clerk->failure != 0)
		return tmsg_unlock_and_retry(clerk);
	part_put(clerk, rank, entry->offset, clerk->buffer, entry->length);
	clerk->replayed++;
	return then(clerk, replay_next);
}

static int
replay_next(struct clerk *clerk)
{
	if (clerk->failure != 0)
		return tmsg_unlock_and_retry(clerk);
	for (; clerk->replayed < clerk->lock.count * MAX_LOCKS; clerk->replayed++) {
		int rank = clerk->lock.ranks[clerk->replayed / MAX_LOCKS];
		unsigned int lock = clerk->replayed % MAX_LOCKS;
		const struct site *site = &clerk->sites[rank];
		const struct entry *entry = &site->head.entries[lock];
		uint64_t size = clerk->window->parts[rank].size;

		if (clerk->book->gone[rank] != 0 || (entry->mark & MARK_COMMITTED) == 0)
			continue;
		if (lock >= ledger_locks(clerk->msg) || entry->length > slot_size(size, lock) ||
		    !range_fits(entry->offset, entry->length, size))
			return tmsg_unlock_and_end(clerk, -EPROTO);
		if (entry->is_recipe)
			return follow_recipe(clerk, rank, lock)
				       ? then(clerk, drop_recipe)
				       : tmsg_unlock_and_end(clerk, -EPROTO);
		part_get(clerk, rank, site->slots[lock], clerk->buffer, entry->length);
		return then(clerk, replay_put);
	}
	return clear_journals(clerk);
}

static bool
is_committed(const struct clerk *clerk, unsigned int lock, uint64_t mark)
{
	EACH_LISTED(rank, clerk)
		if (clerk->sites[rank].head.entries[lock].mark ==
		    mark - MARK_PREPARED + MARK_COMMITTED)
			return true;
	return false;
}

/* A change that is committed on one rank must be so on all before any block is touched. */
static int
spread_commits(struct clerk *clerk)
{
	if (clerk->failure != 0)
		return tmsg_unlock_and_retry(clerk);
	EACH_LISTED(rank, clerk) {
		struct head *head = &clerk->sites[rank].head;

		for (unsigned int lock = 0; lock < MAX_LOCKS; lock++) {
			uint64_t *mark = &head->entries[lock].mark;

			if (*mark % MARK_CHANGE == MARK_PREPARED &&
			    is_committed(clerk, lock, *mark))
				*mark += MARK_COMMITTED - MARK_PREPARED;
		}
		ledger_put(clerk, rank, entry_at(0), head->entries, sizeof(head->entries));
	}
	clerk->replayed = 0;
	return then(clerk, replay_next);
}

static int
put_states(struct clerk *clerk, uint64_t pending, clerk_step *next)
{
	if (clerk->failure != 0)
		return tmsg_unlock_and_retry(clerk);
	EACH_LISTED(rank, clerk) {
		uint64_t *state = &clerk->sites[rank].head.state;

		*state = (*state & ~(uint64_t)BOOK_PENDING) | pending;
		ledger_put(clerk, rank, 0, state, sizeof(*state));
	}
	return then(clerk, next);
}

static int
settle(struct clerk *clerk)
{
	return put_states(clerk, 0, spread_commits);
}

static int
propose(struct clerk *clerk)
{
	return put_states(clerk, BOOK_PENDING, settle);
}

static int
write_book(struct clerk *clerk)
{
	struct tack_msg *msg = clerk->msg;
	uint64_t version = clerk->sites[msg->rank].head.state / BOOK_VERSION + 1;
	uint8_t gone[TACK_MSG_MAX_RANKS];
	int error;

	if (clerk->failure != 0)
		return tmsg_unlock_and_retry(clerk);
	error = tmsg_book_load(clerk);
	if (error == 0 && clerk->amend != NULL)
		error = clerk->amend(clerk);
	if (error != 0)
		return tmsg_unlock_and_end(clerk, error);
	clerk->state = BOOK_PENDING;
	clerk->edition++;
	memset(gone, 1, msg->size);
	EACH_LOCKED(rank, clerk)
		gone[rank] = rank != msg->rank && is_gone(clerk, rank);
	memcpy(clerk->book->gone, gone, msg->size);
	EACH_LISTED(rank, clerk) {
		uint64_t *state = &clerk->sites[rank].head.state;

		*state = version * BOOK_VERSION | (~*state & BOOK_COPY);
		copy_book(clerk, rank, *state, true);
	}
	return then(clerk, propose);
}

int
tmsg_mend(struct clerk *clerk, clerk_step *amend, clerk_step *next)
{
	struct lock *lock = &clerk->lock;

	clerk->amend = amend;
	clerk->mended = next;
	lock->count = 0;
	for (int rank = 0; rank < clerk->msg->size; rank++)
		if (rank == clerk->msg->rank || !is_gone(clerk, rank))
			lock->ranks[lock->count++] = rank;
	return tmsg_lock(clerk, LOCK_ALL, false, write_book);
}
