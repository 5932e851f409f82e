/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The budget of each mempool; see pool.h. Any thread may call, each with its own account. Budgets
 * change only by atomics, and a burst that finds their table busy gives up rather than wait.
 */

#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include <rte_lcore.h>
#include <rte_pause.h>

#include "pool.h"

#define MAX_BUDGETS 1024
#define MAX_SLACK 128u
/* A burst that cannot get at the table in so many tries copies its packets. */
#define TABLE_TRIES 1000

/* It lasts while it has users, so nothing has to hear of a pool's end. */
struct tack_pool_budget {
	_Atomic uint32_t drawn;
	_Atomic uint32_t posted;
	_Atomic uint32_t users; /* lines, and one more while buffers are posted */
} __rte_cache_aligned;

static struct tack_pool_budget budgets[MAX_BUDGETS];
/* `table_busy` covers these two, and every rise in `users`. */
static const struct rte_mempool *owners[MAX_BUDGETS];
static unsigned int budget_count;
static atomic_bool table_busy;

bool
tack_pool_any_thread_may_free(const struct rte_mempool *pool)
{
	/* Others have a single producer, or keep something for each lcore. */
	static const char *const safe[] = { "ring_mp_mc",  "ring_mp_sc", "ring_mt_rts",
					    "ring_mt_hts", "stack",	 "lf_stack" };
	const char *name = rte_mempool_get_ops(pool->ops_index)->name;

	for (size_t i = 0; i < RTE_DIM(safe); i++)
		if (strcmp(name, safe[i]) == 0)
			return (pool->flags & RTE_MEMPOOL_F_SP_PUT) == 0;
	return false;
}

static bool
enter_table(void)
{
	for (int i = 0; i < TABLE_TRIES; i++) {
		/* Pairs with leave_table(). */
		if (!atomic_exchange_explicit(&table_busy, true, memory_order_acquire))
			return true;
		rte_pause();
	}
	return false;
}

static void
leave_table(void)
{
	atomic_store_explicit(&table_busy, false, memory_order_release);
}

/* The pool's budget, new if need be, or NULL if the table is full. */
static struct tack_pool_budget *
find_budget(const struct rte_mempool *pool)
{
	unsigned int i;

	for (i = 0; i < budget_count; i++)
		if (owners[i] == pool)
			return &budgets[i];
	for (i = 0; i < budget_count && atomic_load(&budgets[i].users) != 0; i++)
		continue;
	if (i == MAX_BUDGETS)
		return NULL;
	budget_count = RTE_MAX(budget_count, i + 1);
	owners[i] = pool;
	return &budgets[i];
}

void
tack_pool_post(const struct rte_mempool *pool, int32_t mbufs)
{
	struct tack_pool_budget *budget;

	while (!enter_table())
		sched_yield();
	budget = find_budget(pool);
	if (budget != NULL) {
		const int64_t before = atomic_load(&budget->posted);
		const int64_t after = RTE_MAX(before + mbufs, 0);

		atomic_store(&budget->posted, (uint32_t)after);
		atomic_fetch_add(&budget->users, (after != 0) - (before != 0));
	}
	leave_table();
}

static uint32_t
limit_of(const struct tack_pool_budget *budget, const struct rte_mempool *pool)
{
	/* A cache grows to one and a half times its size before it is flushed. */
	const uint64_t elsewhere = (uint64_t)rte_lcore_count() * (pool->cache_size * 3 / 2) +
				   atomic_load_explicit(&budget->posted, memory_order_relaxed);

	return pool->populated_size > elsewhere ? (pool->populated_size - elsewhere) / 2 : 0;
}

static void
keep_credit(struct tack_pool_line *line, uint32_t most)
{
	if (line->credit <= most)
		return;
	atomic_fetch_sub_explicit(&line->budget->drawn, line->credit - most, memory_order_relaxed);
	line->credit = most;
}

static void
close_line(struct tack_pool_line *line)
{
	if (line->budget != NULL) {
		line->credit += line->held;
		keep_credit(line, 0);
		/* Pairs with find_budget(): nothing is drawn on one that has no users. */
		atomic_fetch_sub(&line->budget->users, 1);
	}
	*line = (struct tack_pool_line){ 0 };
}

static struct tack_pool_line *
find_line(struct tack_pool_account *account, const struct rte_mempool *pool)
{
	for (int i = 0; i < TACK_POOL_LINES; i++)
		if (account->lines[i].pool == pool)
			return &account->lines[i];
	return NULL;
}

/* A pool that may not be held gets a line with no budget, so that it is judged only once. */
static struct tack_pool_line *
open_line(struct tack_pool_account *account, const struct rte_mempool *pool)
{
	struct tack_pool_line *line = find_line(account, pool);

	if (line != NULL && line->kind == tack_pool_kind(pool))
		return line;
	if (line == NULL)
		line = find_line(account, NULL);
	for (int i = TACK_POOL_LINES - 1; line == NULL && i >= 0; i--)
		if (account->lines[i].held == 0)
			line = &account->lines[i];
	if (line == NULL)
		return NULL;
	close_line(line);
	if (account->lcores_only || tack_pool_any_thread_may_free(pool)) {
		if (!enter_table())
			return NULL;
		line->budget = find_budget(pool);
		if (line->budget != NULL)
			atomic_fetch_add(&line->budget->users, 1);
		leave_table();
	}
	line->pool = pool;
	line->kind = tack_pool_kind(pool);
	return line;
}

/* Leaves the pool's line first, with credit for `count`. */
bool
tack_pool_draw(struct tack_pool_account *account, const struct rte_mempool *pool, uint32_t count)
{
	struct tack_pool_line *line = open_line(account, pool);
	uint32_t limit, drawn, more;

	if (line == NULL || line->budget == NULL)
		return false;
	if (line != account->lines) {
		RTE_SWAP(*line, account->lines[0]);
		line = account->lines;
	}
	if (line->credit >= count)
		return true;
	limit = limit_of(line->budget, pool);
	line->slack = RTE_MIN(limit / 32, MAX_SLACK);
	drawn = atomic_load_explicit(&line->budget->drawn, memory_order_relaxed);
	do {
		if ((uint64_t)drawn + count - line->credit > limit)
			return false;
		more = RTE_MIN(count - line->credit + line->slack, limit - drawn);
	} while (!atomic_compare_exchange_weak_explicit(&line->budget->drawn, &drawn, drawn + more,
							memory_order_relaxed,
							memory_order_relaxed));
	line->credit += more;
	return true;
}

void
tack_pool_repay(struct tack_pool_account *account, const struct rte_mempool *pool, uint32_t count)
{
	struct tack_pool_line *line = find_line(account, pool);

	if (line == NULL)
		return;
	count = RTE_MIN(count, line->held);
	line->held -= count;
	line->credit += count;
	if (line->credit > 2 * line->slack)
		keep_credit(line, line->slack);
}

/* The pool of the mbuf that a clone keeps from being freed. */
static const struct rte_mempool *
pool_behind(const struct rte_mbuf *clone)
{
	return rte_mbuf_from_indirect((struct rte_mbuf *)(uintptr_t)clone)->pool;
}

static void
give_segments(struct tack_pool_account *account, const struct rte_mbuf *mbuf,
	      const struct rte_mbuf *end)
{
	for (; mbuf != end; mbuf = mbuf->next) {
		tack_pool_give(account, mbuf->pool, 1);
		if (RTE_MBUF_CLONED(mbuf))
			tack_pool_repay(account, pool_behind(mbuf), 1);
	}
}

bool
tack_pool_take_packet(struct tack_pool_account *account, const struct rte_mbuf *packet)
{
	const struct rte_mbuf *mbuf;

	for (mbuf = packet; mbuf != NULL && tack_pool_take(account, mbuf->pool, 1);
	     mbuf = mbuf->next) {
		if (!RTE_MBUF_CLONED(mbuf))
			continue;
		if (!tack_pool_take(account, pool_behind(mbuf), 1)) {
			tack_pool_give(account, mbuf->pool, 1);
			break;
		}
		/* The two share a descriptor. */
		account->mbufs--;
	}
	if (mbuf != NULL)
		give_segments(account, packet, mbuf);
	return mbuf == NULL;
}

void
tack_pool_give_packet(struct tack_pool_account *account, const struct rte_mbuf *packet)
{
	give_segments(account, packet, NULL);
}

void
tack_pool_settle(struct tack_pool_account *account)
{
	for (int i = 0; i < TACK_POOL_LINES; i++)
		close_line(&account->lines[i]);
	account->mbufs = 0;
}
