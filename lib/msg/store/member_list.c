/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Who the members of a store are, according to the membership. For the engine.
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
has_shape(const struct member_list *member_list, const struct tack_msg_store *store)
{
	return member_list->block_size == store->block_size &&
	       member_list->data == store->code.data && member_list->members == store->code.members;
}

/*
 * Also gives the member list's first ranks, unless the fit is none. The membership need make no
 * sense.
 */
static enum fit
fit_of(const struct membership *membership, unsigned int index, const struct tack_msg_store *store,
       int *first)
{
	const struct member_list *member_list = &membership->member_lists[index];
	unsigned int members = store->code.members;
	uint32_t found = 0;

	if (!has_shape(member_list, store))
		return FIT_NONE;
	for (unsigned int i = MIN(membership->placement_count, MAX_PLACEMENTS); i-- > 0;) {
		struct placement placement = membership->placements[i];

		if (placement.member_list != index || placement.member >= members)
			continue;
		first[placement.member] = placement.rank;
		if (placement.rank == store->first[placement.member])
			found |= member_bit(placement.member);
	}
	if ((unsigned int)__builtin_popcount(found) != members)
		return FIT_NONE;
	for (unsigned int member = 0; member < members; member++)
		if (member_list->ranks[member] != store->first[member])
			return FIT_PAST;
	return FIT_PRESENT;
}

/* Gives the first ranks of the store that fits best, or the layout's. False if two tie. */
static bool
find_best(const struct membership *membership, const struct tack_msg_store *store, int *best)
{
	int first[TACK_MSG_MAX_MEMBERS] = { 0 };
	enum fit best_fit = FIT_NONE;
	bool tied = false;

	memcpy(best, store->first, sizeof(first));
	for (unsigned int i = 0; i < MIN(membership->member_list_count, MAX_MEMBER_LISTS); i++) {
		enum fit fit = fit_of(membership, i, store, first);

		if (fit == FIT_NONE || fit < best_fit)
			continue;
		tied = fit == best_fit;
		best_fit = fit;
		memcpy(best, first, sizeof(first));
	}
	return !tied;
}

/*
 * This takes no lock, so as not to wait. A membership is only overwritten once it is the spare
 * copy.
 */
int
tmsg_member_list_identify(struct tack_msg *msg, void *argument)
{
	struct tack_msg_store *store = argument;
	const struct tack_msg_window *window = store->window;
	char *metadata = window->memory.base + tmsg_whole_pages(window->parts[msg->rank].size);
	_Atomic uint64_t *state = (void *)metadata;
	int first[TACK_MSG_MAX_MEMBERS];
	uint64_t seen;
	bool found;

	do {
		/* State, membership, state; partnered by the fence between a writer's steps. */
		seen = atomic_load_explicit(state, memory_order_acquire);
		found = find_best((void *)(metadata + membership_at(msg, seen)), store, first);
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
is_member_list_of(const struct membership *membership, unsigned int index,
		  const struct tack_msg_store *store)
{
	int first[TACK_MSG_MAX_MEMBERS];

	return fit_of(membership, index, store, first) != FIT_NONE &&
	       memcmp(first, store->first, store->code.members * sizeof(*first)) == 0;
}

void
tmsg_member_list_consult(struct tack_msg_store *store)
{
	const struct runner *runner = store->window->runner;

	if (store->edition == runner->edition)
		return;
	store->edition = runner->edition;
	store->member_list = NULL;
	for (unsigned int i = 0;
	     i < runner->membership->member_list_count && store->member_list == NULL; i++)
		if (is_member_list_of(runner->membership, i, store))
			store->member_list = &runner->membership->member_lists[i];
	for (unsigned int member = 0; member < store->code.members; member++)
		store->ranks[member] = store->member_list != NULL
					       ? store->member_list->ranks[member]
					       : store->first[member];
}

static void
placement(struct membership *membership, struct member_list *member_list, unsigned int member,
	  int rank, uint64_t sound)
{
	const struct placement new = { rank, member_list - membership->member_lists, member };

	member_list->ranks[member] = rank;
	member_list->sound[member] = sound;
	for (unsigned int i = 0; i < membership->placement_count; i++)
		if (memcmp(&membership->placements[i], &new, sizeof(new)) == 0)
			return;
	membership->placements[membership->placement_count++] = new;
}

static struct member_list *
add_member_list(struct membership *membership, const struct tack_msg_store *store)
{
	struct member_list *member_list =
		&membership->member_lists[membership->member_list_count++];

	*member_list = (struct member_list){
		.block_size = store->block_size,
		.data = store->code.data,
		.members = store->code.members,
	};
	for (unsigned int member = 0; member < store->code.members; member++)
		placement(membership, member_list, member, store->first[member], UINT64_MAX);
	return member_list;
}

static bool
has_room(const struct membership *membership, const struct tack_msg_store *store)
{
	if (store->member_list != NULL)
		return membership->placement_count < MAX_PLACEMENTS;
	return membership->member_list_count < MAX_MEMBER_LISTS &&
	       membership->placement_count + store->code.members < MAX_PLACEMENTS;
}

int
tmsg_member_list_replace(struct runner *runner)
{
	struct tack_msg_store *store = store_of(runner);
	struct member_list *member_list;

	tmsg_member_list_consult(store);
	for (unsigned int member = 0; member < store->code.members; member++)
		if (member != store->replaced && store->ranks[member] == store->new_rank)
			return -EINVAL;
	if (!has_room(runner->membership, store))
		return -ENOSPC;
	member_list = store->member_list != NULL ? store->member_list
						 : add_member_list(runner->membership, store);
	placement(runner->membership, member_list, store->replaced, store->new_rank, 0);
	member_list->replacements++;
	return 0;
}

/* If a member was replaced meanwhile, the rebuild does not count, and runs again. */
int
tmsg_member_list_rebuilt(struct runner *runner)
{
	struct tack_msg_store *store = store_of(runner);
	struct member_list *member_list;

	tmsg_member_list_consult(store);
	member_list = store->member_list;
	if (member_list != NULL && member_list->replacements == store->replacements)
		for (unsigned int member = 0; member < store->code.members; member++)
			member_list->sound[member] =
				MAX(member_list->sound[member], store->stripes);
	return 0;
}
