/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Packets in runs: multi-packet WQEs, filled with runs of inline and pointer packets, and freeing
 * runs of mbufs. Burst side.
 */

#include <rte_memcpy.h>

#include <tack_offload.h>

#include "cx_tx.h"

#define NEEDS_OWN_WQE (RTE_MBUF_F_TX_VLAN | RTE_MBUF_F_TX_TCP_SEG)
/* No packet joins a run with one of these, unless the queue acts on it. */
#define STOP_FLAGS (TACK_TX_SCREENED | RTE_MBUF_F_TX_SCTP_CKSUM)
#define ANY_FLAGS (TACK_TX_REQUESTS | STOP_FLAGS | CX_ATTACHED)

#define GROUP 8
/* Other drivers give a multi-packet WQE nothing shorter inline. */
#define SHORTEST_COPY (CX_L2_INLINE + 1)

/* A multi-packet WQE while it is filled. */
struct filling {
	struct rte_mbuf **pkt; /* the next to take */
	struct rte_mbuf **end;
	struct mlx5_wqe_data_seg *segment; /* the next to write */
	struct mlx5_wqe_data_seg *segments_end;
	struct rte_mbuf **held;
	struct rte_mbuf **copied;
	uint64_t requests; /* the same for all its packets */
	uint64_t bytes;
};

/* For more than 16 bytes. Reads and writes nothing beyond them. */
static inline void
copy_packet(uint8_t *to, const uint8_t *from, size_t length)
{
	if (unlikely(length <= 32)) {
		memcpy(to, from, 16);
		memcpy(to + length - 16, from + length - 16, 16);
		return;
	}
	memcpy(to, from, 32);
	for (size_t done = 32; done + 32 < length; done += 32)
		memcpy(to + done, from + done, 32);
	memcpy(to + length - 32, from + length - 32, 32);
}

/* What the packets of a run have in common, so that they are accounted and freed as one. */
struct likeness {
	const struct rte_mempool *pool;
	uint64_t known; /* of the ol_flags */
	uint64_t flags;
};

static inline struct likeness
begin_run(struct cx_sq *sq, const struct filling *wqe)
{
	const struct rte_mbuf *first = *wqe->pkt;
	uint64_t attached = first->ol_flags & CX_ATTACHED;

	cx_sq_note_mbuf(sq, first, attached == 0);
	return (struct likeness){ first->pool, sq->requests | CX_ATTACHED | STOP_FLAGS,
				  wqe->requests | attached };
}

/* Is it all in its first mbuf, and like the rest? */
static inline bool
may_join(const struct rte_mbuf *pkt, struct likeness run)
{
	return likely(pkt->pkt_len == pkt->data_len) && likely(pkt->pool == run.pool) &&
	       likely((pkt->ol_flags & run.known) == run.flags);
}

/* These flags are all in the upper half, which one instruction can test. */
static inline bool
is_unflagged(const struct rte_mbuf *pkt)
{
	RTE_BUILD_BUG_ON((uint32_t)ANY_FLAGS != 0);
	return ((uint32_t)(pkt->ol_flags >> 32) & (uint32_t)(ANY_FLAGS >> 32)) == 0;
}

/*
 * The same as may_join, for a run with no flags. `flags` is the upper half of ANY_FLAGS, from a
 * variable: with a constant the compiler takes an instruction more.
 */
static inline bool
may_join_plain(const struct rte_mbuf *pkt, const struct rte_mempool *pool, uint32_t flags)
{
	return likely(pkt->pkt_len == pkt->data_len) && likely(pkt->pool == pool) &&
	       likely(((uint32_t)(pkt->ol_flags >> 32) & flags) == 0);
}

/* Puts a run on the queue's account: all of it, or none. */
static inline bool
may_hold(struct cx_sq *sq, struct rte_mbuf **pkts, size_t count, struct likeness run)
{
	size_t done = 0;

	if (likely((run.flags & RTE_MBUF_F_INDIRECT) == 0))
		return tack_pool_take(&sq->account, run.pool, count);
	while (done < count && tack_pool_take_packet(&sq->account, pkts[done]))
		done++;
	if (done == count)
		return true;
	while (done > 0)
		tack_pool_give_packet(&sq->account, pkts[--done]);
	return false;
}

/* A run of pointers. A value is in range if adding its bias leaves at most its span. */
struct pointing {
	struct likeness like;
	uintptr_t address_bias;
	uintptr_t address_span;
	uint32_t length_bias;
	uint32_t length_span;
	rte_be32_t lkey;
	uint32_t any_flags;
	uint64_t bytes;
};

/* Returns false if the packet does not belong to the run. */
static __rte_always_inline bool
point_at(struct pointing *run, const struct rte_mbuf *pkt, struct mlx5_wqe_data_seg *segment,
	 bool plain)
{
	uint32_t length = pkt->data_len;
	const void *data;

	/* A chain whose other mbufs are empty takes more descriptors too. */
	if (unlikely(plain ? !may_join_plain(pkt, run->like.pool, run->any_flags)
			   : !may_join(pkt, run->like) || pkt->nb_segs != 1))
		return false;
	data = rte_pktmbuf_mtod(pkt, const void *);
	if (unlikely(length + run->length_bias > run->length_span ||
		     (uintptr_t)data + run->address_bias > run->address_span))
		return false;
	run->bytes += length;
	cx_wqe_point(segment, data, length, run->lkey);
	return true;
}

/* Returns how many packets it has pointed at. */
static __rte_always_inline size_t
point_at_run(struct pointing *shared, struct rte_mbuf **pkts, struct mlx5_wqe_data_seg *segments,
	     size_t most, bool plain)
{
	struct pointing run = *shared;
	size_t left = most, i;

	/* Whole groups need no test for the end between their packets. */
	for (; left >= GROUP; left -= GROUP, pkts += GROUP, segments += GROUP) {
#pragma GCC unroll 8
		for (i = 0; i < GROUP; i++)
			if (!point_at(&run, pkts[i], &segments[i], plain))
				goto stop;
	}
	for (i = 0; i < left && point_at(&run, pkts[i], &segments[i], plain); i++)
		continue;
stop:
	shared->bytes = run.bytes;
	return most - left + i;
}

/* These two are out of line, so that what the loop needs stays in registers. */
static __rte_noinline size_t
point_at_plain(struct pointing *run, struct rte_mbuf **pkts, struct mlx5_wqe_data_seg *segments,
	       size_t most)
{
	return point_at_run(run, pkts, segments, most, true);
}

static __rte_noinline size_t
point_at_any(struct pointing *run, struct rte_mbuf **pkts, struct mlx5_wqe_data_seg *segments,
	     size_t most)
{
	return point_at_run(run, pkts, segments, most, false);
}

/*
 * For packets that are at least `shortest` and share the last key; false if there can be none. One
 * that begins within a frame of the key's end is left for cx_tx_send, which saves a test on every
 * other.
 */
static inline bool
begin_pointing(const struct cx_sq *sq, struct pointing *run, uint32_t shortest)
{
	const uint32_t longest = atomic_load_explicit(&sq->max_frame, memory_order_relaxed);
	const struct cx_key *key = &sq->keys.last;

	run->address_bias = -key->start;
	run->address_span = key->end - key->start - longest;
	run->length_bias = -shortest;
	run->length_span = longest - shortest;
	run->lkey = key->lkey;
	run->any_flags = ANY_FLAGS >> 32;
	run->bytes = 0;
	return likely(shortest <= longest && key->end - key->start >= longest);
}

static inline void
add_pointers(struct cx_sq *sq, struct filling *wqe, uint32_t shortest)
{
	const size_t most = RTE_MIN(wqe->end - wqe->pkt, wqe->segments_end - wqe->segment);
	struct pointing run = { .like = begin_run(sq, wqe) };
	size_t taken;

	if (!begin_pointing(sq, &run, shortest))
		return;
	if (likely(is_unflagged(*wqe->pkt) && run.like.flags == 0 && !sq->chains))
		taken = point_at_plain(&run, wqe->pkt, wqe->segment, most);
	else
		taken = point_at_any(&run, wqe->pkt, wqe->segment, most);
	if (unlikely(!may_hold(sq, wqe->pkt, taken, run.like))) {
		sq->copying = true;
		return;
	}
	memcpy(wqe->held, wqe->pkt, taken * sizeof(wqe->held[0]));
	wqe->pkt += taken;
	wqe->held += taken;
	wqe->segment += taken;
	wqe->bytes += run.bytes;
}

/* Takes packets inline, while they are like the run, at most `longest`, and fit. */
static __rte_always_inline void
copy_run(struct filling *wqe, struct likeness run, struct rte_mbuf **end, size_t longest,
	 bool plain)
{
	struct mlx5_wqe_data_seg *segment = wqe->segment, *const segments_end = wqe->segments_end;
	struct rte_mbuf **next = wqe->pkt, **copied = wqe->copied;
	uint64_t bytes = wqe->bytes;

	do {
		struct rte_mbuf *pkt = *next;
		size_t length = pkt->data_len;
		struct mlx5_wqe_data_seg *after = RTE_PTR_ADD(
			segment, RTE_ALIGN_CEIL(sizeof(rte_be32_t) + length, CX_SEGMENT));

		if (unlikely(!(plain ? may_join_plain(pkt, run.pool, ANY_FLAGS >> 32)
				     : may_join(pkt, run)) ||
			     length - SHORTEST_COPY > longest - SHORTEST_COPY ||
			     after > segments_end))
			break;
		copy_packet(RTE_PTR_ADD(segment, sizeof(rte_be32_t)),
			    rte_pktmbuf_mtod(pkt, const uint8_t *), length);
		segment->byte_count = rte_cpu_to_be_32(length | MLX5_INLINE_SEG);
		segment = after;
		*copied++ = pkt;
		bytes += length;
	} while (++next != end);
	wqe->pkt = next;
	wqe->copied = copied;
	wqe->segment = segment;
	wqe->bytes = bytes;
}

/* Out of line, as point_at_plain is. */
static __rte_noinline void
copy_plain(struct filling *wqe, const struct rte_mempool *pool, size_t longest)
{
	copy_run(wqe, (struct likeness){ .pool = pool }, wqe->end, longest, true);
}

static inline void
add_copies(struct cx_sq *sq, struct filling *wqe, uint32_t longest)
{
	const struct likeness run = begin_run(sq, wqe);

	if (unlikely(longest < SHORTEST_COPY))
		return;
	if (likely(is_unflagged(*wqe->pkt) && run.flags == 0))
		copy_plain(wqe, run.pool, longest);
	else /* Each external buffer may lie in other memory. */
		copy_run(wqe, run, (run.flags & RTE_MBUF_F_EXTERNAL) != 0 ? wqe->pkt + 1 : wqe->end,
			 longest, false);
}

/* Alternates between runs of inline and pointer packets until the next packet is neither. */
static inline void
fill(struct cx_sq *sq, struct filling *wqe, uint32_t limit)
{
	struct rte_mbuf **before;

	do {
		const struct rte_mbuf *pkt = *wqe->pkt;
		uint32_t shortest = pkt->data_len > limit ? limit + 1 : 0;

		before = wqe->pkt;
		if (pkt->data_len <= limit && !cx_sq_is_foreign(sq, pkt))
			add_copies(sq, wqe, limit);
		else if (cx_keys_find(&sq->keys, rte_pktmbuf_mtod(pkt, const void *),
				      pkt->data_len))
			add_pointers(sq, wqe, RTE_MAX(shortest, (uint32_t)RTE_ETHER_HDR_LEN));
	} while (wqe->pkt != wqe->end && wqe->pkt != before);
}

/* Counts the mbufs that were written from `first` on, and folds back those past the ring's end. */
static inline void
hold(struct cx_sq *sq, struct rte_mbuf **first, struct rte_mbuf **end)
{
	struct rte_mbuf **ring_end = sq->held + sq->held_mask + 1;

	sq->posted.held += end - first;
	sq->txq->counters.pointers += end - first;
	if (unlikely(end > ring_end))
		memcpy(sq->held, ring_end, RTE_PTR_DIFF(end, ring_end));
}

/* Runs of plain mbufs go back to their pool straight from the array. */
__rte_noinline void
cx_tx_free(struct cx_sq *sq, struct rte_mbuf **mbufs, uint32_t count, bool held)
{
	struct rte_mbuf **end = mbufs + count;

	while (mbufs != end) {
		struct rte_mempool *pool = (*mbufs)->pool;
		struct rte_mbuf **run = sq->fast_free && !sq->mixed ? end : mbufs;

		while (run != end && tack_mbuf_is_plain(*run, pool))
			run++;
		if (likely(run != mbufs)) {
			if (held)
				tack_pool_give(&sq->account, pool, run - mbufs);
			tack_mbufs_free_plain(pool, mbufs, run - mbufs);
		} else {
			if (held)
				tack_pool_give_packet(&sq->account, *run);
			rte_pktmbuf_free(*run++);
		}
		mbufs = run;
	}
}

uint32_t
cx_tx_send_usual(struct cx_sq *sq, struct rte_mbuf **pkts, uint32_t count)
{
	struct rte_mbuf **held = &sq->held[sq->posted.held & sq->held_mask];
	struct pointing run;
	struct cx_wqe *wqe;

	run.like.pool = sq->pool;
	count = RTE_MIN(count, (uint32_t)CX_DATA_SEGMENTS);
	if (unlikely(!begin_pointing(sq, &run, RTE_ETHER_HDR_LEN)))
		return 0;
	wqe = cx_wqe_open(sq);
	if (unlikely(wqe == NULL || point_at_plain(&run, pkts, wqe->data, count) != count ||
		     !tack_pool_take(&sq->account, sq->pool, count)))
		return 0;
	rte_memcpy(held, pkts, count * sizeof(held[0]));
	wqe->eth = (struct cx_eth_segment){ 0 };
	hold(sq, held, held + count);
	sq->posted.packets += count;
	sq->txq->counters.bytes += run.bytes;
	cx_wqe_post(sq, wqe, CX_OPCODE_EMPW, wqe->data + count);
	return count;
}

uint32_t
cx_tx_send_many(struct cx_sq *sq, struct rte_mbuf **pkts, uint32_t count, uint32_t limit)
{
	struct rte_mbuf **held = &sq->held[sq->posted.held & sq->held_mask];
	uint64_t requests = pkts[0]->ol_flags & sq->requests;
	struct rte_mbuf **copied = sq->copied + sq->copied_count;
	struct filling filling;
	struct cx_wqe *wqe;

	if (unlikely((requests & NEEDS_OWN_WQE) != 0))
		return 0;
	wqe = cx_wqe_open(sq);
	if (unlikely(wqe == NULL))
		return 0;
	filling = (struct filling){
		.pkt = pkts,
		.end = pkts + count,
		.segment = wqe->data,
		.segments_end = wqe->data + CX_DATA_SEGMENTS,
		.held = held,
		.copied = copied,
		.requests = requests,
	};
	fill(sq, &filling, limit);
	count = filling.pkt - pkts;
	if (unlikely(count == 0))
		return 0;
	wqe->eth = (struct cx_eth_segment){ .checksums = cx_wqe_checksums(requests) };
	hold(sq, held, filling.held);
	sq->posted.packets += count;
	sq->txq->counters.bytes += filling.bytes;
	cx_wqe_post(sq, wqe, CX_OPCODE_EMPW, filling.segment);
	sq->copied_count = filling.copied - sq->copied;
	if (unlikely(sq->copied_count > CX_DATA_SEGMENTS))
		cx_tx_free_copied(sq);
	return count;
}
