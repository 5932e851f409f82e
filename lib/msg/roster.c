/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Who the members of a store are, according to the book. For the engine.
 *
 * A store is known by its shape and its first ranks, which no replacement changes. A new handle
 * works those out from its layout, once, and so stays with its store wherever others move.
 */

#include "store.h"

/* How well a layout names a store. */
enum fit {
	FIT_NONE,
	FIT_PAST, /* each rank holds its member, or once did */
	FIT_PRESENT,
};

static bool
has_shape(const struct roster *roster, const struct tack_msg_store *store)
{
	return roster->block_size == store->block_size && roster->data == store->code.data &&
	       roster->members == store->code.members;
}

/* Also gives the roster's first ranks, unless the fit is none. The book need make no sense. */
static enum fit
fit_of(const struct book *book, unsigned int index, const struct tack_msg_store *store, int *first)
{
	const struct roster *roster = &book->rosters[index];
	unsigned int members = store->code.members;
	uint32_t found = 0;

	if (!has_shape(roster, store))
		return FIT_NONE;
	for (unsigned int i = MIN(book->seat_count, MAX_SEATS); i-- > 0;) {
		struct seat seat = book->seats[i];

		if (seat.roster != index || seat.member >= members)
			continue;
		first[seat.member] = seat.rank;
		if (seat.rank == store->first[seat.member])
			found |= member_bit(seat.member);
	}
	if ((unsigned int)__builtin_popcount(found) != members)
		return FIT_NONE;
	for (unsigned int member = 0; member < members; member++)
		if (roster->ranks[member] != store->first[member])
			return FIT_PAST;
	return FIT_PRESENT;
}

/* Gives the first ranks of the store that fits best, or the layout's. False if two tie. */
static bool
find_best(const struct book *book, const struct tack_msg_store *store, int *best)
{
	int first[TACK_MSG_MAX_MEMBERS] = { 0 };
	enum fit best_fit = FIT_NONE;
	bool tied = false;

	memcpy(best, store->first, sizeof(first));
	for (unsigned int i = 0; i < MIN(book->roster_count, MAX_ROSTERS); i++) {
		enum fit fit = fit_of(book, i, store, first);

		if (fit == FIT_NONE || fit < best_fit)
			continue;
		tied = fit == best_fit;
		best_fit = fit;
		memcpy(best, first, sizeof(first));
	}
	return !tied;
}

/* This takes no lock, so as not to wait. A book is only overwritten once it is the spare copy. */
int
tmsg_roster_identify(struct tack_msg *msg, void *argument)
{
	struct tack_msg_store *store = argument;
	const struct tack_msg_window *window = store->window;
	char *ledger = window->base + tmsg_whole_pages(window->parts[msg->rank].size);
	_Atomic uint64_t *state = (void *)ledger;
	int first[TACK_MSG_MAX_MEMBERS];
	uint64_t seen;
	bool found;

	do {
		/* State, book, state; partnered by the fence between a writer's steps. */
		seen = atomic_load_explicit(state, memory_order_acquire);
		found = find_best((void *)(ledger + book_at(msg, seen)), store, first);
		atomic_thread_fence(memory_order_seq_cst);
	} while (atomic_load_explicit(state, memory_order_relaxed) != seen);
	if (!found)
		return -EINVAL;
	for (unsigned int member = 0; member < store->code.members; member++)
		if (first[member] >= msg->size)
			return -EPROTO;
	memcpy(store->first, first, sizeof(first));
	return 0;
}

static bool
is_roster_of(const struct book *book, unsigned int index, const struct tack_msg_store *store)
{
	int first[TACK_MSG_MAX_MEMBERS];

	return fit_of(book, index, store, first) != FIT_NONE &&
	       memcmp(first, store->first, store->code.members * sizeof(*first)) == 0;
}

void
tmsg_roster_consult(struct tack_msg_store *store)
{
	const struct clerk *clerk = store->window->clerk;

	if (store->edition == clerk->edition)
		return;
	store->edition = clerk->edition;
	store->roster = NULL;
	for (unsigned int i = 0; i < clerk->book->roster_count && store->roster == NULL; i++)
		if (is_roster_of(clerk->book, i, store))
			store->roster = &clerk->book->rosters[i];
	for (unsigned int member = 0; member < store->code.members; member++)
		store->ranks[member] =
			store->roster != NULL ? store->roster->ranks[member] : store->first[member];
}

static void
seat(struct book *book, struct roster *roster, unsigned int member, int rank, uint64_t sound)
{
	const struct seat new = { rank, roster - book->rosters, member };

	roster->ranks[member] = rank;
	roster->sound[member] = sound;
	for (unsigned int i = 0; i < book->seat_count; i++)
		if (memcmp(&book->seats[i], &new, sizeof(new)) == 0)
			return;
	book->seats[book->seat_count++] = new;
}

static struct roster *
add_roster(struct book *book, const struct tack_msg_store *store)
{
	struct roster *roster = &book->rosters[book->roster_count++];

	*roster = (struct roster){
		.block_size = store->block_size,
		.data = store->code.data,
		.members = store->code.members,
	};
	for (unsigned int member = 0; member < store->code.members; member++)
		seat(book, roster, member, store->first[member], UINT64_MAX);
	return roster;
}

static bool
has_room(const struct book *book, const struct tack_msg_store *store)
{
	if (store->roster != NULL)
		return book->seat_count < MAX_SEATS;
	return book->roster_count < MAX_ROSTERS &&
	       book->seat_count + store->code.members < MAX_SEATS;
}

int
tmsg_roster_replace(struct clerk *clerk)
{
	struct tack_msg_store *store = store_of(clerk);
	struct roster *roster;

	tmsg_roster_consult(store);
	for (unsigned int member = 0; member < store->code.members; member++)
		if (member != store->replaced && store->ranks[member] == store->new_rank)
			return -EINVAL;
	if (!has_room(clerk->book, store))
		return -ENOSPC;
	roster = store->roster != NULL ? store->roster : add_roster(clerk->book, store);
	seat(clerk->book, roster, store->replaced, store->new_rank, 0);
	roster->replacements++;
	return 0;
}

/* If a member was replaced meanwhile, the rebuild does not count, and runs again. */
int
tmsg_roster_rebuilt(struct clerk *clerk)
{
	struct tack_msg_store *store = store_of(clerk);
	struct roster *roster;

	tmsg_roster_consult(store);
	roster = store->roster;
	if (roster != NULL && roster->replacements == store->replacements)
		for (unsigned int member = 0; member < store->code.members; member++)
			roster->sound[member] = MAX(roster->sound[member], store->stripes);
	return 0;
}
