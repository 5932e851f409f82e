/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Creating stores and changing their members. The caller's thread only. */

#include <stdlib.h>

#include "caller.h"
#include "store.h"

static int
check_rank(const struct tack_msg_store *store, int rank)
{
	if (tmsg_check_rank(store->window->msg, rank) != 0)
		return -EINVAL;
	if (store->window->parts[rank].size / store->block_size < store->stripes)
		return tmsg_fail(-ERANGE, "rank %d's part of the window is too small for the store",
				 rank);
	return 0;
}

static int
fail_twice(int rank)
{
	return tmsg_fail(-EINVAL, "rank %d would hold two blocks of a stripe", rank);
}

static int
lay_out(struct tack_msg_store *store, const struct tack_msg_store_layout *layout)
{
	if (layout->data < 1 || layout->parity < 1 || layout->data > TACK_MSG_MAX_MEMBERS ||
	    layout->parity > TACK_MSG_MAX_MEMBERS - layout->data)
		return tmsg_fail(-EINVAL, "a stripe needs data and parity, and %d blocks at most",
				 TACK_MSG_MAX_MEMBERS);
	if (layout->block_size == 0 || layout->stripes == 0)
		return tmsg_fail(-EINVAL, "a store's block_size and stripes cannot be 0");
	store->block_size = layout->block_size;
	store->stripes = layout->stripes;
	for (unsigned int member = 0; member < layout->data + layout->parity; member++) {
		int rank = layout->ranks != NULL ? layout->ranks[member] : (int)member;
		int error = check_rank(store, rank);

		if (error != 0)
			return error;
		for (unsigned int other = 0; other < member; other++)
			if (store->first[other] == rank)
				return fail_twice(rank);
		store->first[member] = rank;
	}
	tmsg_code_init(&store->code, layout->data, layout->parity);
	store->slice_size = MIN(roundup(store->block_size, CACHE_LINE), SLICE_SIZE);
	store->scratch = aligned_alloc(CACHE_LINE, (store->code.members + 1) * store->slice_size);
	return store->scratch == NULL ? tmsg_fail_system(-ENOMEM, "cannot create a store") : 0;
}

static int
identify(struct tack_msg_store *store)
{
	int error = call_engine(store->window->msg, tmsg_member_list_identify, store);

	if (error == -EINVAL)
		return tmsg_fail(error, "the layout fits several stores; give the present ranks");
	return error != 0 ? tmsg_fail(error, "the window's record of its stores is damaged") : 0;
}

static int
join_runner(struct tack_msg_window *window)
{
	if (window->runner == NULL)
		window->runner = tmsg_runner_create(window, tmsg_stripe_start, tmsg_stripe_resume);
	if (window->runner == NULL)
		return tmsg_fail_system(-ENOMEM, "cannot create a store");
	window->runner->stores++;
	return 0;
}

static void
leave_runner(struct tack_msg_window *window)
{
	if (--window->runner->stores == 0) {
		tmsg_runner_free(window->runner);
		window->runner = NULL;
	}
}

static void
store_free(struct tack_msg_store *store)
{
	free(store->scratch);
	tmsg_pages_free(store, sizeof(*store));
}

int
tack_msg_store_create(struct tack_msg_window *window, const struct tack_msg_store_layout *layout,
		      struct tack_msg_store **store)
{
	struct tack_msg_store *new = tmsg_pages(sizeof(*new));
	int error;

	*store = NULL;
	if (new == NULL)
		return tmsg_fail_system(-ENOMEM, "cannot create a store");
	new->window = window;
	new->new_rank = -1;
	error = window->msg->inherited ? tmsg_fail_inherited() : lay_out(new, layout);
	if (error == 0)
		error = identify(new);
	if (error == 0)
		error = join_runner(window);
	if (error != 0) {
		store_free(new);
		return error;
	}
	new->head.plan = &window->runner->plan;
	LIST_INSERT_HEAD(&window->msg->caller.stores, new, in_context);
	window->users++;
	*store = new;
	return 0;
}

static int
check_idle(const struct tack_msg_store *store)
{
	return store->head.users != 0 ? tmsg_fail(-EBUSY, "unfinished operations use the store")
				      : 0;
}

int
tack_msg_store_destroy(struct tack_msg_store *store)
{
	if (store == NULL)
		return 0;
	if (store->window->msg->inherited)
		return tmsg_fail_inherited();
	if (check_idle(store) != 0)
		return -EBUSY;
	if (store->window->runner->stores == 1)
		call_engine(store->window->msg, tmsg_queue_forget,
			    &store->window->runner->plan.queue);
	leave_runner(store->window);
	store->window->users--;
	LIST_REMOVE(store, in_context);
	store_free(store);
	return 0;
}

void
tmsg_stores_free(struct tack_msg *msg)
{
	struct tack_msg_store *store;

	while ((store = LIST_FIRST(&msg->caller.stores)) != NULL) {
		LIST_REMOVE(store, in_context);
		leave_runner(store->window);
		store_free(store);
	}
}

int
tack_msg_store_replace(struct tack_msg_store *store, unsigned int member, int rank)
{
	int error = check_idle(store);
	struct tack_msg_op op;

	if (error == 0 && member >= store->code.members)
		error = tmsg_fail(-EINVAL, "the store has no member %u", member);
	if (error == 0)
		error = check_rank(store, rank);
	if (error != 0)
		return error;
	store->replaced = member;
	store->new_rank = rank;
	tack_msg_prep_store_rebuild(&op, store);
	error = tack_msg_run(store->window->msg, &op, NULL);
	store->new_rank = -1;
	if (error == -ENOSPC)
		return tmsg_fail(error,
				 "a window has room for %d stores with replacements, on %d places",
				 MAX_MEMBER_LISTS, MAX_PLACEMENTS);
	return error == -EINVAL ? fail_twice(rank) : error;
}
