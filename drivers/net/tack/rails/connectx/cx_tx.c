/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The Tx burst: completions, room and the doorbell. Burst side.
 * Packets go to cx_tx_many.c, or to cx_tx_send.c if they do not suit a multi-packet WQE.
 */

#include <rte_cycles.h>

#include "cx_tx.h"

static inline void
free_held(struct cx_sq *sq, uint32_t count)
{
	uint32_t first = sq->freed & sq->held_mask;
	uint32_t to_end = RTE_MIN(count, sq->held_mask + 1 - first);

	cx_tx_free(sq, &sq->held[first], to_end, true);
	if (unlikely(to_end < count))
		cx_tx_free(sq, sq->held, count - to_end, true);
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

/* Does what a state other than 0 asks of the burst, and returns the state as it is then. */
static __rte_cold uint32_t
follow_state(struct cx_sq *sq, uint32_t state)
{
	if ((state & (CX_QUEUE_RESET | CX_QUEUE_REMOVED)) != 0) {
		cx_tx_restart(sq, TACK_TX_DROP_DEVICE_ERROR);
		cx_queue_set_state(&sq->queue, CX_QUEUE_RESET, false);
	}
	return state & ~CX_QUEUE_RESET;
}

/* Catches up with the card, and returns the state. */
static inline uint32_t
poll_card(struct cx_sq *sq)
{
	uint32_t state = cx_queue_state(&sq->queue);
	const union cx_cqe *error;

	if (unlikely(state != 0)) {
		state = follow_state(sq, state);
		if ((state & ~CX_QUEUE_DOWN) != 0)
			return state;
	}
	error = read_completions(sq);
	if (likely(error == NULL))
		return state;
	fail(sq, error);
	return CX_QUEUE_FAILED;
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
			more = cx_tx_send_many(sq, pkts + taken, count - taken, limit);
		if (unlikely(more == 0)) {
			if (!cx_tx_send(sq, pkts[taken], limit))
				break;
			more = 1;
			count = RTE_MIN(count, taken + 1 + cx_sq_free_descriptors(sq));
		}
		taken += more;
	}
	if (sq->copied_count != 0)
		cx_tx_free_copied(sq);
	return taken;
}

/* Most bursts by pointer fit one WQE, and need none of the choices above. */
static inline uint32_t
send_unshared(struct cx_sq *sq, struct rte_mbuf **pkts, uint32_t count)
{
	uint32_t taken = 0;

	if (sq->chooser.limit == 0 &&
	    likely(count != 0 && sq->multi_packet && !sq->mixed && !sq->chains))
		taken = cx_tx_send_usual(sq, pkts, count);
	return taken == count
		       ? taken
		       : taken + send_packets(sq, pkts + taken, count - taken, sq->chooser.limit);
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
	uint32_t state = poll_card(sq), room, taken = 0;
	uint64_t inlined = sq->txq->counters.inlined;
	uint16_t first_block = sq->posted.blocks;

	if (sq->freed != sq->done.held)
		free_held(sq, (uint16_t)(sq->done.held - sq->freed));
	if (unlikely(sq->mixed))
		review_mixture(sq);
	if (likely(state == 0)) {
		room = RTE_MIN(count, cx_sq_free_descriptors(sq));
		cx_keys_refresh(&sq->keys);
		sq->copying = false;
		taken = sq->chooser.share == 0 ? send_unshared(sq, pkts, room)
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

static __rte_noinline bool
should_be_timed(struct cx_sq *sq, uint16_t count)
{
	struct tack_tuner *tuner = &sq->txq->tuner;

	if (count == 0 || !tack_tuner_look(tuner, rte_rdtsc))
		return false;
	cx_chooser_follow(&sq->chooser, tuner);
	sq->streaming = tuner->mode.kind == TACK_INLINE_STREAM;
	/* A full ring with no completion takes nothing. */
	return in_flight(sq) < sq->descriptors ||
	       cx_cq_peek(&sq->queue, sq->queue.cq_index) != NULL;
}

static __rte_noinline uint16_t
transmit_timed(struct cx_sq *sq, struct rte_mbuf **pkts, uint16_t count)
{
	struct tack_tuner *tuner = &sq->txq->tuner;
	struct tack_tuner_sample sample = {
		.usable = cx_chooser_observe(&sq->chooser, pkts, count),
		.wire_speed = atomic_load_explicit(&sq->speed, memory_order_relaxed),
	};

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
	uint16_t taken = likely(!tack_tuner_due(tuner)) || !should_be_timed(sq, count)
				 ? transmit(sq, pkts, count)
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
