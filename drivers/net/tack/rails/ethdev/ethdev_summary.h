/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Sums up the mbufs of a burst in one pass, so that one test tells whether any needs care. The
 * fields lie in two runs of 16 bytes, and each run is taken as a vector. No state; any thread.
 */

#ifndef TACK_ETHDEV_SUMMARY_H
#define TACK_ETHDEV_SUMMARY_H

#include <rte_mbuf.h>
#include <rte_vect.h>

typedef uint16_t ethdev_u16x8 __attribute__((vector_size(16)));
typedef uint32_t ethdev_u32x4 __attribute__((vector_size(16), may_alias));
typedef uint64_t ethdev_u64x2 __attribute__((vector_size(16)));

#define ETHDEV_AT_ONCE 8
#define ETHDEV_HEAD offsetof(struct rte_mbuf, data_off)
#define ETHDEV_SIZES offsetof(struct rte_mbuf, packet_type)
#define ETHDEV_LANE(field, run, type) ((offsetof(struct rte_mbuf, field) - (run)) / sizeof(type))

struct ethdev_lanes {
	ethdev_u32x4 heads;
	ethdev_u32x4 sum;
	ethdev_u32x4 most;
	ethdev_u32x4 least;
};

/* The first three are ORs, which are never less than the greatest. */
struct ethdev_summary {
	uint64_t flags;
	uint16_t owners;
	uint16_t segments;
	uint32_t bytes;
	uint32_t longest;
	uint32_t shortest;
};

static __rte_always_inline void
ethdev_add_to_lanes(struct ethdev_lanes *lanes, const struct rte_mbuf *pkt)
{
	const ethdev_u32x4 *runs = (const ethdev_u32x4 *)pkt;
	const ethdev_u32x4 sizes = runs[ETHDEV_SIZES / sizeof(*runs)];

	RTE_BUILD_BUG_ON(ETHDEV_HEAD % sizeof(*runs) != 0 || ETHDEV_SIZES % sizeof(*runs) != 0);
	lanes->heads |= runs[ETHDEV_HEAD / sizeof(*runs)];
	lanes->sum += sizes;
#ifdef __SSE4_1__
	lanes->most = (ethdev_u32x4)_mm_max_epu32((__m128i)lanes->most, (__m128i)sizes);
	lanes->least = (ethdev_u32x4)_mm_min_epu32((__m128i)lanes->least, (__m128i)sizes);
#else
	lanes->most ^= (lanes->most ^ sizes) & (ethdev_u32x4)(sizes > lanes->most);
	lanes->least ^= (lanes->least ^ sizes) & (ethdev_u32x4)(sizes < lanes->least);
#endif
}

static __rte_always_inline struct ethdev_summary
ethdev_read_lanes(const struct ethdev_lanes *lanes)
{
	const ethdev_u16x8 heads = (ethdev_u16x8)lanes->heads;
	const size_t length = ETHDEV_LANE(pkt_len, ETHDEV_SIZES, uint32_t);

	return (struct ethdev_summary){
		.flags = ((ethdev_u64x2)heads)[ETHDEV_LANE(ol_flags, ETHDEV_HEAD, uint64_t)],
		.owners = heads[ETHDEV_LANE(refcnt, ETHDEV_HEAD, uint16_t)],
		.segments = heads[ETHDEV_LANE(nb_segs, ETHDEV_HEAD, uint16_t)],
		.bytes = lanes->sum[length],
		.longest = lanes->most[length],
		.shortest = lanes->least[length],
	};
}

enum ethdev_pass {
	ETHDEV_CHECK_POOL = 1 << 0,
	ETHDEV_SET_PORT = 1 << 1,
};

static __rte_always_inline bool
ethdev_pass_over(struct ethdev_lanes *lanes, struct rte_mbuf *pkt, unsigned int pass,
		 const struct rte_mempool *pool, uint16_t port_id)
{
	if ((pass & ETHDEV_CHECK_POOL) != 0 && unlikely(pkt->pool != pool))
		return false;
	ethdev_add_to_lanes(lanes, pkt);
	if ((pass & ETHDEV_SET_PORT) != 0)
		pkt->port = port_id;
	return true;
}

/* `pass` is a constant. Gives up, and returns false, at a packet that is not of a checked pool. */
static __rte_always_inline bool
ethdev_summarize(struct ethdev_summary *summary, struct rte_mbuf **pkts, size_t count,
		 unsigned int pass, const struct rte_mempool *pool, uint16_t port_id)
{
	struct ethdev_lanes lanes = { .least = { ~0U, ~0U, ~0U, ~0U } };

	for (struct rte_mbuf **end = pkts + (count - count % ETHDEV_AT_ONCE); pkts != end;
	     pkts += ETHDEV_AT_ONCE) {
#pragma GCC unroll 8
		for (size_t i = 0; i < ETHDEV_AT_ONCE; i++)
			if (!ethdev_pass_over(&lanes, pkts[i], pass, pool, port_id))
				return false;
	}
	for (size_t i = 0; i < count % ETHDEV_AT_ONCE; i++)
		if (!ethdev_pass_over(&lanes, pkts[i], pass, pool, port_id))
			return false;
	*summary = ethdev_read_lanes(&lanes);
	return true;
}

#endif /* TACK_ETHDEV_SUMMARY_H */
