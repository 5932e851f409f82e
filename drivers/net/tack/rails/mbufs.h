/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* How rails take raw mbufs from a pool, fill them in and give them back. No state; any thread. */

#ifndef TACK_MBUFS_H
#define TACK_MBUFS_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include <rte_mbuf.h>

/* The bytes of a packet that one of the pool's mbufs takes, after its headroom. */
static inline uint16_t
tack_mbuf_room(struct rte_mempool *pool)
{
	const uint16_t size = rte_pktmbuf_data_room_size(pool);

	return size > RTE_PKTMBUF_HEADROOM ? size - RTE_PKTMBUF_HEADROOM : 0;
}

/* The ol_flags that every mbuf of the pool must keep. */
static inline uint64_t
tack_mbuf_base_flags(struct rte_mempool *pool)
{
	const bool pinned = (rte_pktmbuf_priv_flags(pool) & RTE_PKTMBUF_POOL_F_PINNED_EXT_BUF) != 0;

	return pinned ? RTE_MBUF_F_EXTERNAL : 0;
}

/* Where the template goes. ol_flags follows it, so that one store can set both. */
static inline void *
tack_mbuf_fields(struct rte_mbuf *mbuf)
{
	RTE_BUILD_BUG_ON(offsetof(struct rte_mbuf, ol_flags) !=
			 offsetof(struct rte_mbuf, data_off) + sizeof(uint64_t));
	return RTE_PTR_ADD(mbuf, offsetof(struct rte_mbuf, data_off));
}

/* The data_off, refcnt, nb_segs and port of a received mbuf, as one word. */
static inline uint64_t
tack_mbuf_template(uint16_t port_id)
{
	struct rte_mbuf blank = {
		.data_off = RTE_PKTMBUF_HEADROOM, .refcnt = 1, .nb_segs = 1, .port = port_id
	};
	uint64_t word;

	memcpy(&word, tack_mbuf_fields(&blank), sizeof(word));
	return word;
}

/* After a pool has refused `count` mbufs: takes fewer, so that its last ones are of use too. */
static inline uint32_t
tack_mbufs_take_fewer(struct rte_mempool *pool, struct rte_mbuf **mbufs, uint32_t count)
{
	do
		count /= 2;
	while (count != 0 && rte_mempool_get_bulk(pool, (void **)mbufs, count) != 0);
	return count;
}

/* A plain mbuf is the pool's, with its own buffer, one owner and one segment. */
static inline bool
tack_mbuf_is_plain(const struct rte_mbuf *mbuf, const struct rte_mempool *pool)
{
	return mbuf->pool == pool && mbuf->nb_segs == 1 && RTE_MBUF_DIRECT(mbuf) &&
	       rte_mbuf_refcnt_read(mbuf) == 1;
}

/* 0 for a plain mbuf. It has no branch, so a loop can OR the answers and test once. */
static inline uint64_t
tack_mbuf_not_plain(const struct rte_mbuf *mbuf, const struct rte_mempool *pool)
{
	return (mbuf->ol_flags & (RTE_MBUF_F_INDIRECT | RTE_MBUF_F_EXTERNAL)) |
	       (rte_mbuf_refcnt_read(mbuf) ^ 1) | (mbuf->nb_segs ^ 1) |
	       ((uintptr_t)mbuf->pool ^ (uintptr_t)pool);
}

/* Plain mbufs need no change before they are free, so they go back straight from the array. */
static __rte_always_inline void
tack_mbufs_free_plain(struct rte_mempool *pool, struct rte_mbuf **mbufs, uint32_t count)
{
	rte_mempool_put_bulk(pool, (void **)mbufs, count);
}

#endif /* TACK_MBUFS_H */
