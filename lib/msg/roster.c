/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Who the members of a store are, according to the clerk's copy of the book. For the engine. */

#include "store.h"

/* A layout names a store by the ranks that hold its members, or that once did. */
static bool
describes(const struct book *book, unsigned int index, const struct tack_msg_store *store)
{
	const struct roster *roster = &book->rosters[index];
	uint32_t found = 0;

	if (roster->block_size != store->block_size || roster->data != store->code.data ||
	    roster->members != store->code.members)
		return false;
	for (const struct seat *seat = book->seats; seat < book->seats + book->seat_count; seat++)
		if (seat->roster == index && seat->rank == store->named[seat->member])
			found |= member_bit(seat->member);
	return (unsigned int)__builtin_popcount(found) == store->code.members;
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
		if (describes(clerk->book, i, store))
			store->roster = &clerk->book->rosters[i];
	for (unsigned int member = 0; member < store->code.members; member++)
		store->ranks[member] =
			store->roster != NULL ? store->roster->ranks[member] : store->named[member];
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
		seat(book, roster, member, store->named[member], UINT64_MAX);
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
