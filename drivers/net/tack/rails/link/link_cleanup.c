/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Loans outlive their connection and even their port, so their ends wait here, tended by an EAL
 * alarm. And a pool that is freed must first get back what senders still hold of it; what is on
 * loan of it waits here too.
 * Any thread may come here. Lock order: links_lock, a link's lock, cleanup_lock.
 */

#include <errno.h>
#include <stdlib.h>
#include <time.h>

#include <rte_alarm.h>

#include "link_freed_pool.h"
#include "link_rail.h"

/* Microseconds between looks: longer while nothing returns, and many times what a look takes. */
#define SHORTEST_REST 10000
#define LONGEST_REST 160000
#define REST_PER_WORK 200

struct cleanup {
	LIST_ENTRY(cleanup) entry;
	struct link_outbound *outbound; /* one of the three */
	struct link_inbound *inbound;
	struct link_freed_pool pool;
};

static pthread_mutex_t cleanup_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, cleanup) pending = LIST_HEAD_INITIALIZER(pending);
static bool tending;
static uint64_t rest;

static pthread_mutex_t links_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, link_rail) links = LIST_HEAD_INITIALIZER(links);
static bool watching_pools;

static bool
try_release(struct cleanup *cleanup)
{
	if (cleanup->pool.lent)
		return link_freed_pool_release(&cleanup->pool);
	if (cleanup->outbound != NULL && link_outbound_collect(cleanup->outbound))
		link_outbound_destroy(cleanup->outbound);
	else if (cleanup->inbound != NULL && !link_inbound_has_loans(cleanup->inbound))
		link_inbound_destroy(cleanup->inbound);
	else
		return false;
	return true;
}

static uint64_t
thread_microseconds(void)
{
	struct timespec used;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	return (uint64_t)used.tv_sec * 1000000 + (uint64_t)used.tv_nsec / 1000;
}

static void
tend(void *unused __rte_unused)
{
	const uint64_t begin = thread_microseconds();
	uint64_t earned;

	pthread_mutex_lock(&cleanup_lock);
	rest = RTE_MIN(2 * rest, (uint64_t)LONGEST_REST);
	for (struct cleanup *cleanup = LIST_FIRST(&pending), *next; cleanup != NULL;
	     cleanup = next) {
		next = LIST_NEXT(cleanup, entry);
		if (try_release(cleanup)) {
			LIST_REMOVE(cleanup, entry);
			free(cleanup);
			rest = SHORTEST_REST;
		}
	}
	/* Freeing takes long, but is done once. */
	earned = rest == SHORTEST_REST ? 0 : REST_PER_WORK * (thread_microseconds() - begin);
	tending =
		!LIST_EMPTY(&pending) && rte_eal_alarm_set(RTE_MAX(rest, earned), tend, NULL) == 0;
	pthread_mutex_unlock(&cleanup_lock);
}

void
link_cleanup_resume(void)
{
	if (pthread_mutex_trylock(&cleanup_lock) != 0)
		return;
	if (!LIST_EMPTY(&pending) && !tending)
		tending = rte_eal_alarm_set(SHORTEST_REST, tend, NULL) == 0;
	pthread_mutex_unlock(&cleanup_lock);
}

static void
add(struct cleanup cleanup)
{
	struct cleanup *kept;

	if (try_release(&cleanup))
		return;
	/* With no memory to note it in, leaking it is all that is safe. */
	kept = malloc(sizeof(*kept));
	if (kept == NULL)
		return;
	pthread_mutex_lock(&cleanup_lock);
	*kept = cleanup;
	LIST_INSERT_HEAD(&pending, kept, entry);
	rest = SHORTEST_REST;
	if (!tending)
		tending = rte_eal_alarm_set(rest, tend, NULL) == 0;
	pthread_mutex_unlock(&cleanup_lock);
}

void
link_cleanup_add_outbound(struct link_outbound *outbound)
{
	add((struct cleanup){ .outbound = outbound });
}

void
link_cleanup_add_inbound(struct link_inbound *inbound)
{
	link_inbound_shed(inbound);
	add((struct cleanup){ .inbound = inbound });
}

/* A queue that holds mbufs refuses packets for the moment that this takes. */
static void
link_forget_pool(struct link_rail *link, struct link_freed_pool *freed)
{
	for (uint16_t i = 0; link->session.up && i < link->conf.txq_count; i++) {
		struct link_sender *sender = link->session.outbound->senders[i];

		if (sender == NULL || !link_sender_holds_any(sender))
			continue;
		atomic_store(&link->txqs[i]->sender, NULL);
		link->rail->host->quiesce(link->rail);
		link_freed_pool_take_loans(freed, sender);
		atomic_store(&link->txqs[i]->sender, sender);
	}
}

static void
pool_event(enum rte_mempool_event event, struct rte_mempool *pool, void *unused __rte_unused)
{
	struct link_freed_pool freed = { .pool = pool };
	const struct cleanup *cleanup;
	struct link_rail *link;

	if (event != RTE_MEMPOOL_EVENT_DESTROY)
		return;
	pthread_mutex_lock(&links_lock);
	LIST_FOREACH(link, &links, entry) {
		pthread_mutex_lock(&link->lock);
		link_forget_pool(link, &freed);
		pthread_mutex_unlock(&link->lock);
	}
	pthread_mutex_unlock(&links_lock);
	pthread_mutex_lock(&cleanup_lock);
	LIST_FOREACH(cleanup, &pending, entry)
		for (int i = 0; cleanup->outbound != NULL && i < TACK_MAX_QUEUES; i++)
			if (cleanup->outbound->senders[i] != NULL)
				link_freed_pool_take_loans(&freed, cleanup->outbound->senders[i]);
	pthread_mutex_unlock(&cleanup_lock);
	if (freed.lent) {
		link_freed_pool_take_memory(&freed);
		add((struct cleanup){ .pool = freed });
	}
}

int
link_cleanup_watch(struct link_rail *link)
{
	bool watching;

	pthread_mutex_lock(&links_lock);
	if (!watching_pools)
		watching_pools = rte_mempool_event_callback_register(pool_event, NULL) == 0;
	watching = watching_pools;
	if (watching)
		LIST_INSERT_HEAD(&links, link, entry);
	pthread_mutex_unlock(&links_lock);
	return watching ? 0 : -ENOMEM;
}

void
link_cleanup_unwatch(struct link_rail *link)
{
	pthread_mutex_lock(&links_lock);
	LIST_REMOVE(link, entry);
	pthread_mutex_unlock(&links_lock);
}
