/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Loans outlive their connection and even their port, so their ends wait here, tended by an EAL
 * alarm. And a pool that is freed must first get back what senders still hold of it; what is on
 * loan of it waits here too.
 * Lock order: links_lock, a link's lock, remains_lock.
 */

#include <errno.h>
#include <stdlib.h>
#include <time.h>

#include <rte_alarm.h>

#include "shm_freed_pool.h"
#include "shm_link.h"

/* Microseconds between looks: longer while nothing returns, and many times what a look takes. */
#define SHORTEST_REST 10000
#define LONGEST_REST 160000
#define REST_PER_WORK 200

struct remnant {
	struct remnant *next;
	struct shm_outbound *outbound; /* one of the three */
	struct shm_inbound *inbound;
	struct shm_freed_pool pool;
};

static pthread_mutex_t remains_lock = PTHREAD_MUTEX_INITIALIZER;
static struct remnant *remains;
static bool tending;
static uint64_t rest;

static pthread_mutex_t links_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, shm_link) links = LIST_HEAD_INITIALIZER(links);
static bool watching_pools;

static bool
try_release(struct remnant *remnant)
{
	if (remnant->pool.lent)
		return shm_freed_pool_release(&remnant->pool);
	if (remnant->outbound != NULL && shm_outbound_collect(remnant->outbound))
		shm_outbound_destroy(remnant->outbound);
	else if (remnant->inbound != NULL && !shm_inbound_has_loans(remnant->inbound))
		shm_inbound_destroy(remnant->inbound);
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

	pthread_mutex_lock(&remains_lock);
	rest = RTE_MIN(2 * rest, (uint64_t)LONGEST_REST);
	for (struct remnant **at = &remains, *remnant; (remnant = *at) != NULL;) {
		if (try_release(remnant)) {
			*at = remnant->next;
			free(remnant);
			rest = SHORTEST_REST;
		} else {
			at = &remnant->next;
		}
	}
	/* Freeing takes long, but is done once. */
	earned = rest == SHORTEST_REST ? 0 : REST_PER_WORK * (thread_microseconds() - begin);
	tending = remains != NULL && rte_eal_alarm_set(RTE_MAX(rest, earned), tend, NULL) == 0;
	pthread_mutex_unlock(&remains_lock);
}

void
shm_remains_resume(void)
{
	if (pthread_mutex_trylock(&remains_lock) != 0)
		return;
	if (remains != NULL && !tending)
		tending = rte_eal_alarm_set(SHORTEST_REST, tend, NULL) == 0;
	pthread_mutex_unlock(&remains_lock);
}

static void
add(struct remnant remnant)
{
	struct remnant *kept;

	if (try_release(&remnant))
		return;
	/* With no memory to note it in, leaking it is all that is safe. */
	kept = malloc(sizeof(*kept));
	if (kept == NULL)
		return;
	pthread_mutex_lock(&remains_lock);
	*kept = remnant;
	kept->next = remains;
	remains = kept;
	rest = SHORTEST_REST;
	if (!tending)
		tending = rte_eal_alarm_set(rest, tend, NULL) == 0;
	pthread_mutex_unlock(&remains_lock);
}

void
shm_remains_add_outbound(struct shm_outbound *outbound)
{
	add((struct remnant){ .outbound = outbound });
}

void
shm_remains_add_inbound(struct shm_inbound *inbound)
{
	shm_inbound_shed(inbound);
	add((struct remnant){ .inbound = inbound });
}

/* A queue that holds mbufs refuses packets for the moment that this takes. */
static void
link_forget_pool(struct shm_link *link, struct shm_freed_pool *freed)
{
	for (uint16_t i = 0; link->session.up && i < link->conf.txq_count; i++) {
		struct shm_sender *sender = link->session.outbound->senders[i];

		if (sender == NULL || !shm_sender_holds_any(sender))
			continue;
		atomic_store(&link->txqs[i]->sender, NULL);
		link->rail->host->quiesce(link->rail);
		shm_freed_pool_take_loans(freed, sender);
		atomic_store(&link->txqs[i]->sender, sender);
	}
}

static void
pool_event(enum rte_mempool_event event, struct rte_mempool *pool, void *unused __rte_unused)
{
	struct shm_freed_pool freed = { .pool = pool };
	struct shm_link *link;

	if (event != RTE_MEMPOOL_EVENT_DESTROY)
		return;
	pthread_mutex_lock(&links_lock);
	LIST_FOREACH(link, &links, entry) {
		pthread_mutex_lock(&link->lock);
		link_forget_pool(link, &freed);
		pthread_mutex_unlock(&link->lock);
	}
	pthread_mutex_unlock(&links_lock);
	pthread_mutex_lock(&remains_lock);
	for (const struct remnant *remnant = remains; remnant != NULL; remnant = remnant->next)
		for (int i = 0; remnant->outbound != NULL && i < TACK_MAX_QUEUES; i++)
			if (remnant->outbound->senders[i] != NULL)
				shm_freed_pool_take_loans(&freed, remnant->outbound->senders[i]);
	pthread_mutex_unlock(&remains_lock);
	if (freed.lent) {
		shm_freed_pool_take_memory(&freed);
		add((struct remnant){ .pool = freed });
	}
}

int
shm_remains_watch(struct shm_link *link)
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
shm_remains_unwatch(struct shm_link *link)
{
	pthread_mutex_lock(&links_lock);
	LIST_REMOVE(link, entry);
	pthread_mutex_unlock(&links_lock);
}
