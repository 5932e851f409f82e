/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The mbufs that pass between a secondary process and one queue. The rails exist only in the
 * primary, so its relay thread makes the queue's bursts, and a secondary's bursts use just this.
 * It lies in EAL memory, and a secondary may die at any instruction without harm to the rest.
 *
 * As with any driver, one lcore of one process uses a queue at a time. A secondary's first burst
 * gives the queue to the relay, and the primary's next takes it back.
 */

#ifndef TACK_PASSAGE_H
#define TACK_PASSAGE_H

#include <rte_mbuf.h>

#include "tack_gate.h"

#define TACK_PASSAGE_SLOTS 1024u

enum tack_passage_state {
	TACK_PASSAGE_CLOSED,
	TACK_PASSAGE_OPEN,
	TACK_PASSAGE_BUSY, /* the relay is in a burst */
};

struct tack_passage {
	_Atomic uint32_t state;
	struct {
		_Atomic uint32_t head;
		uint32_t filled; /* Rx: as far as the head, and those that must first be copied */
		const struct rte_mempool *good_pool; /* Tx: the last that the relay may free to */
	} __rte_cache_aligned;
	struct {
		_Atomic uint32_t tail;
	} __rte_cache_aligned;
	struct rte_mbuf *slots[TACK_PASSAGE_SLOTS];
};

static inline uint32_t
tack_passage_count(const struct tack_passage *passage)
{
	/* The tail first, or it could pass the head. */
	const uint32_t tail = atomic_load(&passage->tail);

	return atomic_load(&passage->head) - tail;
}

static inline struct rte_mbuf **
tack_passage_slot(struct tack_passage *passage, uint32_t position)
{
	return &passage->slots[position % TACK_PASSAGE_SLOTS];
}

/* How many of `count` slots from that position lie in a row. */
static inline uint16_t
tack_passage_run(uint32_t position, uint32_t count)
{
	return RTE_MIN(count, TACK_PASSAGE_SLOTS - position % TACK_PASSAGE_SLOTS);
}

/* A stop may empty the passage while a secondary still polls, so takers compete. */
static inline uint16_t
tack_passage_take(struct tack_passage *passage, struct rte_mbuf **pkts, uint16_t count)
{
	uint32_t tail = atomic_load(&passage->tail);
	/* Pairs with the store of the head: that, then the slots. */
	const uint32_t waiting = atomic_load(&passage->head) - tail;

	count = RTE_MIN(count, waiting);
	for (uint16_t i = 0; i < count; i++)
		pkts[i] = *tack_passage_slot(passage, tail + i);
	return count != 0 && atomic_compare_exchange_strong(&passage->tail, &tail, tail + count)
		       ? count
		       : 0;
}

/* For a burst in the primary, or with the queue halted: it can use what was yet to be copied. */
static inline void
tack_passage_give_all(struct tack_passage *passage)
{
	atomic_store(&passage->head, passage->filled);
}

/* With the queue halted. Returns how many packets it has freed. */
static inline uint32_t
tack_passage_empty(struct tack_passage *passage)
{
	struct rte_mbuf *pkt;
	uint32_t freed = 0;

	while (tack_passage_count(passage) != 0) {
		if (tack_passage_take(passage, &pkt, 1) == 1) {
			rte_pktmbuf_free(pkt);
			freed++;
		}
	}
	return freed;
}

/* For a burst in the primary. False if the relay has the queue just now. */
static inline bool
tack_passage_close(struct tack_passage *passage)
{
	uint32_t state = TACK_PASSAGE_OPEN;

	/* Pairs with the relay's stores of the state: its burst, then this one. */
	return atomic_compare_exchange_strong(&passage->state, &state, TACK_PASSAGE_CLOSED) ||
	       state == TACK_PASSAGE_CLOSED;
}

/* Another process could not read such a buffer, or call what frees it. */
static inline bool
tack_mbuf_is_private(const struct rte_mbuf *mbuf)
{
	for (; mbuf != NULL; mbuf = mbuf->next)
		if (RTE_MBUF_HAS_EXTBUF(mbuf) && RTE_MBUF_HAS_PINNED_EXTBUF(mbuf) == 0)
			return true;
	return false;
}

#endif /* TACK_PASSAGE_H */
