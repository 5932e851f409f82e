/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Who the members of a store are, according to the clerk's copy of the book. For the engine. */

#include "store.h"

/* A layout names a store by the ranks that hold its members, or that once did. */
static bool
describes(const struct roster *roster, const struct tack_msg_store *store)
{
	if (roster->block_size != store->block_size || roster->data != store->code.data ||
	    roster->members != store->code.members)
		return false;
	for (unsigned int member = 0; member < store->code.members; member++)
		if ((roster->held[store->named[member]] & member_bit(member)) == 0)
			return false;
	return true;
}

void
tmsg_roster_consult(struct tack_msg_store *store)
{
	const struct clerk *clerk = store->window->clerk;

	if (store->edition == clerk->edition)
		return;
	store->edition = clerk->edition;
	store->roster = NULL;
	for (size_t i = 0; i < clerk->book->roster_count && store->roster == NULL; i++)
		if (describes(roster_of(clerk, i), store))
			store->roster = roster_of(clerk, i);
	for (unsigned int member = 0; member < store->code.members; member++)
		store->ranks[member] =
			store->roster != NULL ? store->roster->ranks[member] : store->named[member];
}

static void
seat(struct roster *roster, unsigned int member, int rank, uint64_t sound)
{
	roster->ranks[member] = rank;
	roster->held[rank] |= member_bit(member);
	roster->sound[member] = sound;
}

static struct roster *
add_roster(struct clerk *clerk, const struct tack_msg_store *store)
{
	struct roster *roster = roster_of(clerk, clerk->book->roster_count++);

	memset(roster, 0, roster_size(clerk->msg));
	roster->block_size = store->block_size;
	roster->data = store->code.data;
	roster->members = store->code.members;
	for (unsigned int member = 0; member < store->code.members; member++)
		seat(roster, member, store->named[member], UINT64_MAX);
	return roster;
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
	if (store->roster == NULL && clerk->book->roster_count == MAX_ROSTERS)
		return -ENOSPC;
	roster = store->roster != NULL ? store->roster : add_roster(clerk, store);
	seat(roster, store->replaced, store->new_rank, 0);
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
