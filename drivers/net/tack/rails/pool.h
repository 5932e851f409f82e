/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Keeps Tx queues from draining a mempool. An application that has no mbuf receives nothing, so it
 * makes no Tx burst, so nothing is freed. All the queues of the process therefore share one budget
 * for each pool: half of what posted Rx buffers and the lcores' caches leave. A packet that the
 * budget does not cover is copied.
 */

#ifndef TACK_POOL_H
#define TACK_POOL_H

#include <stdbool.h>
#include <stdint.h>

#include <rte_mbuf.h>

/* A queue holds mbufs of this many pools at a time. */
#define TACK_POOL_LINES 8

struct tack_pool_budget;

/* A queue's dealings with one pool. It draws on the budget in batches, since that is shared. */
struct tack_pool_line {
	const struct rte_mempool *pool;
	uint64_t kind;	 /* tells the pool from an earlier one at its address */
	uint32_t credit; /* drawn, and not in use */
	uint32_t slack;	 /* half of the most credit that it keeps */
	uint32_t held;
	struct tack_pool_budget *budget;
};

/* What one Tx queue holds. Begins zeroed, and belongs to the queue's burst. No call here waits. */
struct tack_pool_account {
	uint32_t mbufs;	  /* segments, of all pools */
	bool lcores_only; /* set it if no thread of Tack's own frees them */
	struct tack_pool_line lines[TACK_POOL_LINES]; /* the last one drawn on is first */
};

/* Whether a thread that is no lcore may free to the pool, beside its other users. */
bool tack_pool_any_thread_may_free(const struct rte_mempool *pool);

/* Control side: an Rx queue posts this many more of the pool's mbufs or, if negative, fewer. */
void tack_pool_post(const struct rte_mempool *pool, int32_t mbufs);

/*
 * Whether the queue may hold the packet, which is then on its account: each segment, and the mbuf
 * to which a clone is attached. Give it back before it is freed.
 */
bool tack_pool_take_packet(struct tack_pool_account *account, const struct rte_mbuf *packet);
void tack_pool_give_packet(struct tack_pool_account *account, const struct rte_mbuf *packet);

/* Gives back all that is on the account, which may then be used again or thrown away. */
void tack_pool_settle(struct tack_pool_account *account);

/* For the two functions below. */
bool tack_pool_draw(struct tack_pool_account *account, const struct rte_mempool *pool,
		    uint32_t count);
void tack_pool_repay(struct tack_pool_account *account, const struct rte_mempool *pool,
		     uint32_t count);

static inline uint64_t
tack_pool_kind(const struct rte_mempool *pool)
{
	return (uint64_t)pool->size << 32 | (uint32_t)pool->ops_index << 16 | pool->flags;
}

/* The same for so many direct mbufs of one pool: all of them, or none. */
static inline bool
tack_pool_take(struct tack_pool_account *account, const struct rte_mempool *pool, uint32_t count)
{
	struct tack_pool_line *line = &account->lines[0];

	if (unlikely(line->pool != pool || line->credit < count ||
		     line->kind != tack_pool_kind(pool)) &&
	    !tack_pool_draw(account, pool, count))
		return false;
	line->credit -= count;
	line->held += count;
	account->mbufs += count;
	return true;
}

static inline void
tack_pool_give(struct tack_pool_account *account, const struct rte_mempool *pool, uint32_t count)
{
	struct tack_pool_line *line = &account->lines[0];

	account->mbufs -= RTE_MIN(count, account->mbufs);
	if (unlikely(line->pool != pool || line->held < count ||
		     line->credit + count > 2 * line->slack)) {
		tack_pool_repay(account, pool, count);
		return;
	}
	line->credit += count;
	line->held -= count;
}

#endif /* TACK_POOL_H */
