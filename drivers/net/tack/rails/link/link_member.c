/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The process's arenas and stocks. Any thread may come here. Only the guards' lock nests in it. */

#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#include <rte_alarm.h>

#include "link_member.h"

/* Microseconds between looks at stocks whose queues have gone. */
#define REST 50000

static pthread_mutex_t members_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, link_member) members = LIST_HEAD_INITIALIZER(members);
static bool tending;
static pid_t process;

static bool
is_all_home(const struct link_stock *stock)
{
	/* Pairs with link_holder_go_home(). */
	for (uint32_t i = 0; i < LINK_SHELF_CELLS; i++)
		if (!atomic_load_explicit(&stock->home[i], memory_order_acquire))
			return false;
	return true;
}

/* Returns whether the application still has mbufs of a stock that no queue uses. */
static bool
shed(struct link_member *member)
{
	bool waiting = false;

	for (struct link_stock *stock = LIST_FIRST(&member->stocks), *next; stock != NULL;
	     stock = next) {
		next = LIST_NEXT(stock, entry);
		if (stock->in_use)
			continue;
		if (!is_all_home(stock)) {
			waiting = true;
			continue;
		}
		link_arena_release(&member->arena, stock->shelf, false);
		LIST_REMOVE(stock, entry);
		free(stock);
	}
	/* Devices may share their mappings, and outlive their ports, so those are never undone. */
	if (member->users == 0 && LIST_EMPTY(&member->stocks) && !member->guard.registered) {
		link_guard_close(&member->guard);
		link_arena_leave(&member->arena);
		LIST_REMOVE(member, entry);
		free(member);
	}
	return waiting;
}

static void tend(void *unused);

static void
shed_all(void)
{
	bool waiting = false;

	for (struct link_member *member = LIST_FIRST(&members), *next; member != NULL;
	     member = next) {
		next = LIST_NEXT(member, entry);
		waiting |= shed(member);
	}
	if (waiting && !tending)
		tending = rte_eal_alarm_set(REST, tend, NULL) == 0;
}

static void
tend(void *unused __rte_unused)
{
	pthread_mutex_lock(&members_lock);
	tending = false;
	shed_all();
	pthread_mutex_unlock(&members_lock);
}

static int
add_member(const char *path, uint32_t buffer_size, struct link_member **result)
{
	struct link_member *member = link_alloc_apart(sizeof(*member));
	int error = member == NULL ? -ENOMEM : link_guard_open(&member->guard);

	if (error == 0) {
		error = link_arena_join(&member->arena, path, buffer_size);
		if (error != 0)
			link_guard_close(&member->guard);
	}
	if (error != 0) {
		free(member);
		return error;
	}
	process = getpid();
	LIST_INSERT_HEAD(&members, member, entry);
	*result = member;
	return 0;
}

int
link_member_join(const char *path, uint32_t buffer_size, struct link_member **result)
{
	struct link_member *member;
	int error = 0;

	pthread_mutex_lock(&members_lock);
	LIST_FOREACH(member, &members, entry)
		if (strcmp(member->arena.path, path) == 0)
			break;
	if (member == NULL)
		error = add_member(path, buffer_size, &member);
	if (error == 0) {
		member->users++;
		link_guard_retry(&member->guard);
		*result = member;
	}
	pthread_mutex_unlock(&members_lock);
	return error;
}

void
link_member_leave(struct link_member *member)
{
	pthread_mutex_lock(&members_lock);
	member->users--;
	shed_all();
	pthread_mutex_unlock(&members_lock);
}

/* Many programs exit with their ports open. */
RTE_FINI(link_members_abandon)
{
	const struct link_member *member;

	if (process != getpid() || pthread_mutex_trylock(&members_lock) != 0)
		return;
	LIST_FOREACH(member, &members, entry)
		link_arena_abandon(&member->arena);
	pthread_mutex_unlock(&members_lock);
}

void
link_member_check(struct link_member *member, char why[TACK_RAIL_TEXT_SIZE])
{
	pthread_mutex_lock(&members_lock);
	link_arena_prepare(&member->arena);
	link_guard_check(&member->guard, &member->arena, why);
	pthread_mutex_unlock(&members_lock);
}

static int
add_stock(struct link_member *member, struct link_stock **result)
{
	struct link_stock *stock = link_alloc_apart(sizeof(*stock));
	const int shelf = stock == NULL ? -ENOMEM : link_arena_claim(&member->arena, false);

	if (shelf < 0) {
		free(stock);
		return shelf;
	}
	link_stock_init(stock, &member->arena.buffers, link_member_cells(member, shelf),
			&member->guard);
	stock->shelf = shelf;
	LIST_INSERT_HEAD(&member->stocks, stock, entry);
	*result = stock;
	return 0;
}

int
link_member_get_stock(struct link_member *member, struct link_stock **result)
{
	struct link_stock *stock;
	int error = 0;

	pthread_mutex_lock(&members_lock);
	/* Or one packet kept from each start would come to take every shelf. */
	LIST_FOREACH(stock, &member->stocks, entry)
		if (!stock->in_use)
			break;
	if (stock == NULL)
		error = add_stock(member, &stock);
	if (error == 0) {
		stock->in_use = true;
		*result = stock;
	}
	pthread_mutex_unlock(&members_lock);
	return error;
}

void
link_member_put_stock(struct link_stock *stock)
{
	pthread_mutex_lock(&members_lock);
	stock->in_use = false;
	pthread_mutex_unlock(&members_lock);
}

int
link_member_claim_ring(struct link_member *member, uint64_t *offer)
{
	int shelf;

	pthread_mutex_lock(&members_lock);
	shelf = link_arena_claim(&member->arena, true);
	if (shelf >= 0)
		*offer = link_arena_offer(&member->arena, shelf);
	pthread_mutex_unlock(&members_lock);
	return shelf;
}

int
link_member_accept_ring(struct link_member *member, uint64_t offer)
{
	int shelf;

	pthread_mutex_lock(&members_lock);
	shelf = link_arena_accept(&member->arena, offer);
	pthread_mutex_unlock(&members_lock);
	return shelf;
}

void
link_member_release_ring(struct link_member *member, const _Atomic uint32_t *slots, bool as_guest)
{
	const struct link_shelf *shelf = (const struct link_shelf *)slots;

	if (slots == NULL)
		return;
	pthread_mutex_lock(&members_lock);
	link_arena_release(&member->arena, shelf - member->arena.head->shelves, as_guest);
	pthread_mutex_unlock(&members_lock);
}
