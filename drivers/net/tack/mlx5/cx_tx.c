/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The Tx burst: multi-packet WQEs, completions and the doorbell. Burst side.
 * Any packet that does not suit a multi-packet WQE goes to cx_tx_send.c.
 */

#include <rte_cycles.h>

#include <tack_offload.h>

#include "cx_tx.h"

#define NEEDS_OWN_WQE (RTE_MBUF_F_TX_VLAN | RTE_MBUF_F_TX_TCP_SEG)
/* No packet joins a run with one of these, unless the queue acts on it. */
#define STOP_FLAGS (TACK_TX_UNOFFERED | RTE_MBUF_F_TX_SCTP_CKSUM)

#define GROUP 8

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

static inline bool
is_plain(const struct rte_mbuf *mbuf, const struct rte_mempool *pool)
{
	return mbuf->pool == pool && mbuf->nb_segs == 1 && RTE_MBUF_DIRECT(mbuf) &&
	       rte_mbuf_refcnt_read(mbuf) == 1;
}

/* Runs of plain mbufs go back to their pool straight from the array. */
static __rte_noinline void
free_mbufs(struct cx_sq *sq, struct rte_mbuf **mbufs, uint32_t count, bool held)
{
	struct rte_mbuf **end = mbufs + count;

	while (mbufs != end) {
		struct rte_mempool *pool = (*mbufs)->pool;
		struct rte_mbuf **run = sq->fast_free && !sq->mixed ? end : mbufs;

		while (run != end && is_plain(*run, pool))
			run++;
		if (likely(run != mbufs)) {
			if (held)
				tack_pool_give(&sq->account, pool, run - mbufs);
			rte_mempool_put_bulk(pool, (void **)mbufs, run - mbufs);
		} else {
			if (held)
				tack_pool_give_packet(&sq->account, *run);
			rte_pktmbuf_free(*run++);
		}
		mbufs = run;
	}
}

static inline void
free_held(struct cx_sq *sq, uint32_t count)
{
	uint32_t first = sq->freed & sq->held_mask;
	uint32_t to_end = RTE_MIN(count, sq->held_mask + 1 - first);

	free_mbufs(sq, &sq->held[first], to_end, true);
	if (unlikely(to_end < count))
		free_mbufs(sq, sq->held, count - to_end, true);
	sq->freed += count;
}

/* Call when all that is done has been freed. A WQE holds no more packets than segments. */
static __rte_noinline void
review_mixture(struct cx_sq *sq)
{
	sq->mixed = (int16_t)(sq->done.packets - sq->mixed_at) <= CX_DATA_SEGMENTS;
	/* Another owner of a chain may have changed it while it was held. */
	if (sq->freed == sq->posted.held && sq->account.mbufs != 0)
		tack_pool_settle(&sq->account);
}

static inline struct cx_tx_point
end_of_wqe(const struct cx_sq *sq, uint16_t first_block)
{
	return atomic_load_explicit(&sq->ends[first_block & (sq->block_count - 1)],
				    memory_order_relaxed);
}

static inline uint16_t
in_flight(const struct cx_sq *sq)
{
	return sq->posted.packets - sq->done.packets;
}

static inline void
publish_progress(struct cx_sq *sq)
{
	atomic_store_explicit(&sq->progress,
			      (uint64_t)sq->queue.cq_index << 32 |
				      (uint32_t)sq->posted.packets << 16 | sq->done.packets,
			      memory_order_relaxed);
}

/* The WQEs before the one that failed were sent, though they asked for no CQE. */
static __rte_cold void
fail(struct cx_sq *sq, const union cx_cqe *cqe)
{
	uint16_t failed = rte_be_to_cpu_16(cqe->wqe_index);

	while (sq->done.blocks != failed && sq->done.blocks != sq->posted.blocks)
		sq->done = end_of_wqe(sq, sq->done.blocks);
	cx_queue_fail(&sq->queue, cqe);
}

/* Advances sq->done. Returns the error that stopped it, which it leaves in the ring, or NULL. */
static inline const union cx_cqe *
read_completions(struct cx_sq *sq)
{
	uint32_t first = sq->queue.cq_index;
	const union cx_cqe *cqe;

	while ((cqe = cx_cq_peek(&sq->queue, sq->queue.cq_index)) != NULL &&
	       likely(CX_CQE_OPCODE(cqe->op_own) == MLX5_CQE_REQ)) {
		sq->done = end_of_wqe(sq, rte_be_to_cpu_16(cqe->wqe_index));
		sq->queue.cq_index++;
	}
	if (sq->queue.cq_index != first)
		cx_cq_release(&sq->queue);
	return cqe;
}

void
cx_tx_restart(struct cx_sq *sq, enum tack_tx_drop reason)
{
	/* A card that has gone may have left anything in the ring, but never more than a lap. */
	for (uint32_t i = 0; i < sq->queue.cq_size && read_completions(sq) != NULL; i++)
		sq->queue.cq_index++;
	cx_cq_release(&sq->queue);
	tack_count_drops(&sq->txq->counters.drops[reason],
			 (uint16_t)(sq->posted.packets - sq->done.packets));
	free_held(sq, (uint16_t)(sq->posted.held - sq->freed));
	sq->posted = sq->requested = sq->done = (struct cx_tx_point){ 0 };
	sq->freed = sq->mixed_at = 0;
	tack_pool_settle(&sq->account);
	publish_progress(sq);
}

/* Does what a closed gate asks of the burst, and returns the gate as it is then. */
static __rte_cold uint32_t
attend_gate(struct cx_sq *sq, uint32_t gate)
{
	if ((gate & (CX_GATE_RESET | CX_GATE_REMOVED)) != 0) {
		cx_tx_restart(sq, TACK_TX_DROP_DEVICE_ERROR);
		cx_gate_set(&sq->queue, CX_GATE_RESET, false);
	}
	return gate & ~CX_GATE_RESET;
}

/* Catches up with the card, and returns the gate. */
static inline uint32_t
poll_card(struct cx_sq *sq)
{
	uint32_t gate = cx_gate(&sq->queue);
	const union cx_cqe *error;

	if (unlikely(gate != 0)) {
		gate = attend_gate(sq, gate);
		if ((gate & ~CX_GATE_DOWN) != 0)
			return gate;
	}
	error = read_completions(sq);
	if (likely(error == NULL))
		return gate;
	fail(sq, error);
	return CX_GATE_FAILED;
}

static inline void
ring_doorbell(struct cx_sq *sq)
{
	/* Non-temporal stores, then the record: the doorbell's own barrier does not order them. */
	if (unlikely(sq->streaming))
		rte_wmb();
	cx_ring_doorbell(sq->record, rte_cpu_to_be_32(sq->posted.blocks), sq->reg, sq->doorbell);
}

/* Every burst ends with a request, so the card reports all that it has sent with no prompting. */
static inline void
request_report(struct cx_sq *sq)
{
	uint16_t last = rte_be_to_cpu_64(sq->doorbell) >> 40;
	struct mlx5_wqe_ctrl_seg *control;

	if (sq->requested.blocks == sq->posted.blocks)
		return;
	control = RTE_PTR_ADD(sq->blocks, (size_t)(last & (sq->block_count - 1)) * CX_BLOCK);
	control->fm_ce_se = MLX5_WQE_CTRL_CQ_UPDATE;
	sq->requested = sq->posted;
}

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
	const uint64_t flags = TACK_TX_REQUESTS | STOP_FLAGS | CX_ATTACHED;

	RTE_BUILD_BUG_ON((uint32_t)(TACK_TX_REQUESTS | STOP_FLAGS | CX_ATTACHED) != 0);
	return ((uint32_t)(pkt->ol_flags >> 32) & (uint32_t)(flags >> 32)) == 0;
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
	uint64_t bytes;
};

/* Returns false if the packet does not belong to the run. */
static __rte_always_inline bool
point_at(struct pointing *run, const struct rte_mbuf *pkt, struct mlx5_wqe_data_seg *segment,
	 bool plain)
{
	const void *data = rte_pktmbuf_mtod(pkt, const void *);
	uint32_t length = pkt->data_len;

	/* A chain whose other mbufs are empty takes more descriptors too. */
	if (unlikely(plain ? unlikely(pkt->pkt_len != length) ||
				     unlikely(pkt->pool != run->like.pool) || !is_unflagged(pkt)
			   : !may_join(pkt, run->like) || pkt->nb_segs != 1))
		return false;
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
 * Takes packets as pointers, while they are at least `shortest` and share the last key. One that
 * begins within a frame of the key's end is left for cx_tx_send, which saves a test on every other.
 */
static inline void
add_pointers(struct cx_sq *sq, struct filling *wqe, uint32_t shortest)
{
	const uint32_t longest = atomic_load_explicit(&sq->max_frame, memory_order_relaxed);
	const size_t most = RTE_MIN(wqe->end - wqe->pkt, wqe->segments_end - wqe->segment);
	const struct cx_key *key = &sq->keys.last;
	struct pointing run = {
		.like = begin_run(sq, wqe),
		.address_bias = -key->start,
		.address_span = key->end - key->start - longest,
		.length_bias = -shortest,
		.length_span = longest - shortest,
		.lkey = key->lkey,
	};
	size_t taken;

	if (unlikely(shortest > longest || key->end - key->start < longest))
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

/* Takes packets inline, while they are at most `longest` and fit. */
static inline void
add_copies(struct cx_sq *sq, struct filling *wqe, uint32_t longest)
{
	/* Other drivers give a multi-packet WQE nothing shorter inline. */
	const uint32_t shortest = CX_L2_INLINE + 1;
	const struct likeness run = begin_run(sq, wqe);
	struct mlx5_wqe_data_seg *segment = wqe->segment, *const segments_end = wqe->segments_end;
	struct rte_mbuf **next = wqe->pkt;
	/* Each external buffer may lie in other memory. */
	struct rte_mbuf **end = (run.flags & RTE_MBUF_F_EXTERNAL) != 0 ? next + 1 : wqe->end;
	uint64_t bytes = 0;

	if (unlikely(longest < shortest))
		return;
	do {
		struct rte_mbuf *pkt = *next;
		size_t length = pkt->data_len;
		struct mlx5_wqe_data_seg *after = RTE_PTR_ADD(
			segment, RTE_ALIGN_CEIL(sizeof(rte_be32_t) + length, CX_SEGMENT));

		if (unlikely(!may_join(pkt, run) || length - shortest > longest - shortest ||
			     after > segments_end))
			break;
		copy_packet(RTE_PTR_ADD(segment, sizeof(rte_be32_t)),
			    rte_pktmbuf_mtod(pkt, const uint8_t *), length);
		segment->byte_count = rte_cpu_to_be_32(length | MLX5_INLINE_SEG);
		segment = after;
		*wqe->copied++ = pkt;
		bytes += length;
	} while (++next != end);
	wqe->pkt = next;
	wqe->segment = segment;
	wqe->bytes += bytes;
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

/* Posts one multi-packet WQE, and returns how many packets it took, which may be none. */
static inline uint32_t
send_many(struct cx_sq *sq, struct rte_mbuf **pkts, uint32_t count, uint32_t limit)
{
	struct rte_mbuf **held = &sq->held[sq->posted.held & sq->held_mask];
	uint64_t requests = pkts[0]->ol_flags & sq->requests;
	struct rte_mbuf *copied[CX_DATA_SEGMENTS];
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
	if (filling.copied != copied) {
		sq->txq->counters.inlined += filling.copied - copied;
		free_mbufs(sq, copied, filling.copied - copied, false);
	}
	return count;
}

/* Whether the free descriptors would still have their blocks after a WQE of any size. */
static inline bool
has_room_to_inline(const struct cx_sq *sq)
{
	return cx_sq_free_blocks(sq) >=
	       (uint32_t)(sq->descriptors - in_flight(sq)) * sq->pointer_blocks + CX_SLACK_BLOCKS +
		       CX_WQE_BLOCKS;
}

/* Returns how many packets it took. Those up to `longest` bytes go inline. */
static uint32_t
send_packets(struct cx_sq *sq, struct rte_mbuf **pkts, uint32_t count, uint32_t longest)
{
	uint32_t taken = 0;

	longest = RTE_MIN(longest, atomic_load_explicit(&sq->max_frame, memory_order_relaxed));
	while (taken < count) {
		uint32_t limit = longest != 0 && has_room_to_inline(sq) ? longest : 0, more = 0;

		if (likely(sq->multi_packet && !sq->copying))
			more = send_many(sq, pkts + taken, count - taken, limit);
		if (unlikely(more == 0)) {
			if (!cx_tx_send(sq, pkts[taken], limit))
				break;
			more = 1;
			count = RTE_MIN(count, taken + 1 + cx_sq_free_descriptors(sq));
		}
		taken += more;
	}
	return taken;
}

static uint32_t
send_shared(struct cx_sq *sq, struct rte_mbuf **pkts, uint32_t count)
{
	struct cx_chooser *chooser = &sq->chooser;
	uint32_t quota = cx_chooser_quota(chooser, count);
	uint32_t taken = send_packets(sq, pkts, quota, chooser->next_limit);

	if (taken == quota)
		taken += send_packets(sq, pkts + quota,
				      RTE_MIN(count - quota, cx_sq_free_descriptors(sq)),
				      chooser->limit);
	cx_chooser_spend(chooser, taken);
	return taken;
}

static __rte_always_inline uint16_t
transmit(struct cx_sq *sq, struct rte_mbuf **pkts, uint16_t count)
{
	uint32_t gate = poll_card(sq), room, taken = 0;
	uint64_t inlined = sq->txq->counters.inlined;
	uint16_t first_block = sq->posted.blocks;

	if (sq->freed != sq->done.held)
		free_held(sq, (uint16_t)(sq->done.held - sq->freed));
	if (unlikely(sq->mixed))
		review_mixture(sq);
	if (likely(gate == 0)) {
		room = RTE_MIN(count, cx_sq_free_descriptors(sq));
		cx_keys_refresh(&sq->keys);
		sq->copying = false;
		taken = sq->chooser.share == 0 ? send_packets(sq, pkts, room, sq->chooser.limit)
					       : send_shared(sq, pkts, room);
	}
	publish_progress(sq);
	if (likely(sq->posted.blocks != first_block)) {
		request_report(sq);
		ring_doorbell(sq);
	}
	if (unlikely(sq->streaming))
		sq->txq->counters.streamed += sq->txq->counters.inlined - inlined;
	return taken;
}

static __rte_noinline uint16_t
transmit_timed(struct cx_sq *sq, struct rte_mbuf **pkts, uint16_t count)
{
	struct tack_tuner *tuner = &sq->txq->tuner;
	struct tack_tuner_sample sample = {
		.usable = cx_chooser_observe(&sq->chooser, pkts, count),
		.wire_speed = atomic_load_explicit(&sq->speed, memory_order_relaxed),
	};

	cx_chooser_follow(&sq->chooser, tuner);
	sq->streaming = tuner->mode.kind == TACK_INLINE_STREAM;
	sample.begin = rte_rdtsc();
	sample.sent = transmit(sq, pkts, count);
	sample.end = rte_rdtsc();
	sample.in_flight = in_flight(sq);
	sample.bytes = sq->txq->counters.bytes;
	tack_tuner_sample(tuner, &sample);
	cx_chooser_follow(&sq->chooser, tuner);
	return sample.sent;
}

uint16_t
cx_tx_burst(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	struct cx_sq *sq = queue;
	struct tack_tuner *tuner = &sq->txq->tuner;
	uint16_t taken = likely(!tack_tuner_due(tuner)) ? transmit(sq, pkts, count)
							: transmit_timed(sq, pkts, count);

	tack_tuner_count(tuner, count, taken);
	return taken;
}

/* Reads on from where the last burst stopped. Beside a burst, the answer is merely out of date. */
int
cx_tx_in_flight(void *queue)
{
	const struct cx_sq *sq = queue;
	uint64_t progress = atomic_load_explicit(&sq->progress, memory_order_relaxed);
	uint16_t posted = progress >> 16, left = posted - progress;
	const union cx_cqe *cqe;

	for (uint32_t index = progress >> 32; left != 0; index++) {
		uint16_t after;

		cqe = cx_cq_peek(&sq->queue, index);
		if (cqe == NULL || CX_CQE_OPCODE(cqe->op_own) != MLX5_CQE_REQ)
			break;
		after = posted - end_of_wqe(sq, rte_be_to_cpu_16(cqe->wqe_index)).packets;
		if (after > left)
			break;
		left = after;
	}
	return left;
}

int
cx_tx_reclaim(void *queue, uint32_t most)
{
	struct cx_sq *sq = queue;
	uint32_t count;

	poll_card(sq);
	publish_progress(sq);
	count = (uint16_t)(sq->done.held - sq->freed);
	if (most != 0)
		count = RTE_MIN(count, most);
	free_held(sq, count);
	return count;
}
