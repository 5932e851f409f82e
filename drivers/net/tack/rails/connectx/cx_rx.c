/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The Rx burst: full CQEs, compressed batches, errors, and packets that are carried over from an
 * earlier ring. Reading a packet needs no new mbuf, so an empty pool can never strand a batch.
 * Burst side, except where cx_rx.h says otherwise.
 */

#include "cx_rx_decode.h"

/* A query may read a slot while the burst marks it. */
static inline uint8_t
op_own_of(const union cx_cqe *cqe)
{
	return __atomic_load_n(&cqe->op_own, __ATOMIC_RELAXED);
}

static inline bool
is_title(const union cx_cqe *cqe)
{
	return (op_own_of(cqe) & CX_CQE_COMPRESSED) == CX_CQE_COMPRESSED;
}

static inline bool
is_packet(const union cx_cqe *cqe)
{
	return CX_CQE_OPCODE(op_own_of(cqe)) == MLX5_CQE_RESP_SEND;
}

/* Notes what a full CQE says of its packet, or a title of all its packets. */
static inline void
describe(struct cx_rq *rq, const union cx_cqe *cqe, rte_be32_t first_hash)
{
	const struct cx_rx_kind *kind = &rq->kinds[cqe->headers];

	rq->fields.ol_flags = rq->base_flags | kind->ol_flags;
	if ((cqe->hash_type | first_hash) != 0)
		rq->fields.ol_flags |= atomic_load_explicit(&rq->hash_flag, memory_order_relaxed);
	rq->fields.packet_type = kind->packet_type;
	rq->fields.vlan_tci = rte_be_to_cpu_16(cqe->vlan_tci);
	rq->flow_tag = rte_be_to_cpu_32(cqe->flow_tag) & CX_FLOW_TAG_MASK;
	rq->unmet = kind->needs & ~(cqe->checks & CX_CHECKS);
	if (unlikely((cqe->tunnel & CX_CQE_TUNNELED) != 0))
		rq->unmet = rq->tunnel_needs;
}

/* Chains as many of a WQE's buffers as the packet fills. The rest stay for the next lap. */
static inline void
chain_buffers(const struct cx_rq *rq, struct rte_mbuf **slot)
{
	struct rte_mbuf **end = slot + (1 << rq->scatter_shift);
	struct rte_mbuf *first = *slot, *last = first;
	uint32_t left = first->pkt_len;

	for (*slot++ = NULL; left > rq->room && slot != end; *slot++ = NULL) {
		last->data_len = rq->room;
		left -= rq->room;
		last = last->next = *slot;
		memcpy(tack_mbuf_fields(last), &rq->fields.rearm, sizeof(rq->fields.rearm));
		last->ol_flags = rq->base_flags;
		first->nb_segs++;
	}
	last->data_len = left;
}

/* Takes the next WQE's packet. */
static inline struct rte_mbuf *
take_one(struct cx_rq *rq, struct cx_mini_cqe report)
{
	struct rte_mbuf **slot =
		&rq->mbufs[(rq->taken++ & (rq->wqe_count - 1)) << rq->scatter_shift];
	struct rte_mbuf *pkt = *slot;

	rq->rxq->counters.bytes += cx_decode_one(&rq->fields, report, pkt);
	if (rq->decoder == CX_RX_SCATTER)
		chain_buffers(rq, slot);
	return pkt;
}

static inline const struct cx_mini_cqe *
mini_at(const struct cx_rq *rq, uint32_t index)
{
	uint32_t slot = index < CX_MINIS_PER_SLOT ? 1 : RTE_ALIGN_FLOOR(index, CX_MINIS_PER_SLOT);

	return &cx_cq_slot(&rq->queue, rq->queue.cq_index + slot)->minis[index % CX_MINIS_PER_SLOT];
}

#ifdef CX_VECTOR_NAME
/* Stops at the end of the mbuf ring. Returns how many packets it took. */
static inline uint32_t
take_vector(struct cx_rq *rq, struct rte_mbuf **pkts, uint32_t count)
{
	const struct cx_rx_fields fields = rq->fields;
	uint32_t first = rq->taken & (rq->wqe_count - 1);
	uint64_t bytes = 0;

	count = RTE_MIN(count, rq->wqe_count - first);
	memcpy(pkts, &rq->mbufs[first], count * sizeof(pkts[0]));
	for (uint32_t index = rq->batch_done, end = index + count, run; index < end; index += run) {
		run = RTE_MIN(end - index, CX_MINIS_PER_SLOT - index % CX_MINIS_PER_SLOT);
		/* The constant makes a version with no test between packets. */
		if (run == CX_MINIS_PER_SLOT)
			bytes += cx_decode_vector(&fields, mini_at(rq, index), pkts,
						  CX_MINIS_PER_SLOT);
		else
			bytes += cx_decode_vector(&fields, mini_at(rq, index), pkts, run);
		pkts += run;
	}
	rq->taken += count;
	rq->rxq->counters.bytes += bytes;
	return count;
}
#endif

/* Takes at least one of the batch's next `count` packets, and returns how many. */
static inline uint32_t
take_minis(struct cx_rq *rq, struct rte_mbuf **pkts, uint32_t count)
{
#ifdef CX_VECTOR_NAME
	if (rq->decoder == CX_RX_VECTOR)
		return take_vector(rq, pkts, count);
#endif
	for (uint32_t i = 0; i < count; i++)
		pkts[i] = take_one(rq, *mini_at(rq, rq->batch_done + i));
	return count;
}

static inline void
mark_empty(union cx_cqe *cqes, size_t count)
{
#pragma GCC unroll 8
	for (size_t i = 0; i < count; i++)
		__atomic_store_n(&cqes[i].op_own, CX_CQE_EMPTY, __ATOMIC_RELAXED);
}

/* A batch's slots hold no valid owner bit, so a later lap could take them for CQEs. */
static inline void
end_batch(struct cx_rq *rq)
{
	struct cx_queue *queue = &rq->queue;
	uint32_t first = queue->cq_index & (queue->cq_size - 1);
	uint32_t to_end = RTE_MIN(rq->batch_size, queue->cq_size - first);

	mark_empty(&queue->cqes[first], to_end);
	if (unlikely(to_end < rq->batch_size))
		mark_empty(queue->cqes, rq->batch_size - to_end);
	queue->cq_index += rq->batch_size;
	rq->batch_size = 0;
	rq->batch_done = 0;
}

static inline uint32_t
continue_batch(struct cx_rq *rq, struct rte_mbuf **pkts, uint32_t room)
{
	uint32_t count = take_minis(rq, pkts, RTE_MIN(room, rq->batch_size - rq->batch_done));

	rq->rxq->counters.mini_cqes += count;
	rq->batch_done += count;
	if (rq->batch_done == rq->batch_size)
		end_batch(rq);
	return count;
}

/* How many WQEs a CQE covers, or 0 if that is more than the card was given. */
static inline uint32_t
wqes_covered(const union cx_cqe *cqe, uint32_t outstanding)
{
	uint32_t count = is_packet(cqe) && is_title(cqe) ? rte_be_to_cpu_32(cqe->length) : 1;

	return count <= outstanding ? count : 0;
}

static bool
is_fatal(const union cx_cqe *cqe)
{
	return CX_CQE_OPCODE(cqe->op_own) != MLX5_CQE_RESP_ERR ||
	       cqe->syndrome == MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR ||
	       cqe->syndrome == MLX5_CQE_SYNDROME_LOCAL_PROT_ERR ||
	       cqe->syndrome == MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
}

/* A flush is for a buffer that never held a packet. */
static void
count_error(struct cx_rq *rq, const union cx_cqe *cqe)
{
	enum tack_rx_drop reason = TACK_RX_DROP_DEVICE_ERROR;

	if (CX_CQE_OPCODE(cqe->op_own) != MLX5_CQE_RESP_ERR)
		reason = TACK_RX_DROP_BAD_REPORT;
	else if (cqe->syndrome == MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR)
		reason = TACK_RX_DROP_TOO_LONG;
	else if (cqe->syndrome == MLX5_CQE_SYNDROME_WR_FLUSH_ERR)
		return;
	if (reason != TACK_RX_DROP_TOO_LONG || cx_too_long_is_news(rq->queue.device))
		tack_count_drops(&rq->rxq->counters.drops[reason], 1);
}

/* Passes over an error that lost only its own packet. Returns false if it has failed the queue. */
static __rte_cold __rte_noinline bool
skip_error(struct cx_rq *rq, const union cx_cqe *cqe)
{
	if (is_fatal(cqe) || rq->taken == rq->posted) {
		cx_queue_fail(&rq->queue, cqe);
		return false;
	}
	count_error(rq, cqe);
	if (rq->decoder != CX_RX_SCATTER)
		rte_mbuf_raw_free(rq->mbufs[rq->taken & (rq->wqe_count - 1)]);
	rq->taken++;
	rq->queue.cq_index++;
	return true;
}

/* Returns how many packets it took, which for a title or an error is 0, or -1 after a failure. */
static inline int
read_cqe(struct cx_rq *rq, const union cx_cqe *cqe, struct rte_mbuf **pkt)
{
	uint32_t covered = wqes_covered(cqe, rq->posted - rq->taken);

	if (unlikely(!is_packet(cqe) || covered == 0))
		return skip_error(rq, cqe) ? 0 : -1;
	if (is_title(cqe)) {
		describe(rq, cqe, mini_at(rq, 0)->hash);
		rq->batch_size = covered;
		return 0;
	}
	describe(rq, cqe, cqe->hash);
	*pkt = take_one(rq, (struct cx_mini_cqe){ cqe->hash, cqe->length });
	rq->rxq->counters.full_cqes++;
	rq->queue.cq_index++;
	return 1;
}

static void
free_buffers(struct cx_rq *rq)
{
	if (rq->decoder != CX_RX_SCATTER) {
		for (uint32_t i = rq->taken; i != rq->posted; i++)
			rte_mbuf_raw_free(rq->mbufs[i & (rq->wqe_count - 1)]);
		return;
	}
	for (uint32_t i = 0; i < rq->wqe_count << rq->scatter_shift; i++) {
		if (rq->mbufs[i] != NULL)
			rte_mbuf_raw_free(rq->mbufs[i]);
		rq->mbufs[i] = NULL;
	}
}

void
cx_rx_discard(struct cx_rq *rq, enum tack_rx_drop reason)
{
	uint32_t lost = rq->batch_size - rq->batch_done;
	const union cx_cqe *cqe;

	end_batch(rq);
	for (uint32_t i = 0;
	     i < rq->queue.cq_size && (cqe = cx_cq_peek(&rq->queue, rq->queue.cq_index)) != NULL;
	     i++) {
		rq->batch_size = wqes_covered(cqe, rq->wqe_count);
		if (is_packet(cqe) && rq->batch_size != 0) {
			lost += rq->batch_size;
		} else {
			count_error(rq, cqe);
			rq->batch_size = 1;
		}
		end_batch(rq);
	}
	cx_cq_release(&rq->queue);
	tack_count_drops(&rq->rxq->counters.drops[reason], lost);
	free_buffers(rq);
	rq->taken = rq->posted = 0;
	cx_rx_publish(rq);
}

static void
set_carried_mbufs(struct cx_rq *rq, uint32_t mbufs)
{
	atomic_store_explicit(&rq->carried_mbufs, mbufs, memory_order_relaxed);
	cx_queue_set_state(&rq->queue, CX_QUEUE_CARRIED, mbufs != 0);
}

/* The burst delivers carried packets before any in the new ring, and counts them only then. */
static uint16_t
take_carried(struct cx_rq *rq, struct rte_mbuf **pkts, uint16_t count)
{
	uint32_t mbufs = atomic_load_explicit(&rq->carried_mbufs, memory_order_relaxed);

	count = RTE_MIN(count, rq->carried_end - rq->carried_first);
	for (uint16_t i = 0; i < count; i++) {
		pkts[i] = rq->carried[rq->carried_first++];
		mbufs -= pkts[i]->nb_segs;
		rq->rxq->counters.bytes += pkts[i]->pkt_len;
	}
	rq->rxq->counters.full_cqes += count;
	set_carried_mbufs(rq, mbufs);
	return count;
}

void
cx_rx_drop_carried(struct cx_rq *rq, enum tack_rx_drop reason)
{
	uint32_t count = rq->carried_end - rq->carried_first;

	if (count == 0)
		return;
	rte_pktmbuf_free_bulk(rq->carried + rq->carried_first, count);
	tack_count_drops(&rq->rxq->counters.drops[reason], count);
	rq->carried_first = rq->carried_end;
	set_carried_mbufs(rq, 0);
}

/* Does what a state other than 0 asks of the burst, and returns how many packets that gave. */
static __rte_cold __rte_noinline uint16_t
follow_state(struct cx_rq *rq, uint32_t state, struct rte_mbuf **pkts, uint16_t count)
{
	if ((state & CX_QUEUE_PAUSED) != 0 || state == CX_QUEUE_FAILED)
		return 0;
	if ((state & (CX_QUEUE_CARRIED | CX_QUEUE_REMOVED)) == CX_QUEUE_CARRIED) {
		count = take_carried(rq, pkts, count);
		if (state == CX_QUEUE_CARRIED)
			cx_rx_refill(rq);
		return count;
	}
	cx_rx_drop_carried(rq, TACK_RX_DROP_DEVICE_ERROR);
	cx_rx_discard(rq, TACK_RX_DROP_DEVICE_ERROR);
	cx_queue_set_state(&rq->queue, CX_QUEUE_RESET, false);
	if (state == CX_QUEUE_RESET)
		cx_rx_refill(rq);
	return 0;
}

/* Adds to `got`. Returns false if the queue has failed, and is no longer the burst's. */
static __rte_always_inline bool
read_packets(struct cx_rq *rq, struct rte_mbuf **pkts, uint32_t count, uint32_t *got)
{
	uint32_t first_slot = rq->queue.cq_index;

	while (*got < count) {
		const union cx_cqe *cqe;
		int more;

		if (rq->batch_size != 0)
			more = continue_batch(rq, pkts + *got, count - *got);
		else if ((cqe = cx_cq_peek(&rq->queue, rq->queue.cq_index)) != NULL)
			more = read_cqe(rq, cqe, pkts + *got);
		else
			break;
		if (unlikely(more < 0))
			return false;
		if (unlikely((rq->unmet | rq->flow_tag) != 0))
			cx_rx_amend(rq, pkts + *got, more);
		*got += more;
	}
	if (rq->queue.cq_index != first_slot)
		cx_cq_release(&rq->queue);
	else if (*got == 0)
		return true;
	cx_rx_publish(rq);
	return true;
}

/* Takes what the ring has, and gives it no new buffers. */
static uint32_t
read_without_refill(struct cx_rq *rq, struct rte_mbuf **pkts, uint32_t count)
{
	uint32_t got = 0;

	read_packets(rq, pkts, count, &got);
	return got;
}

void
cx_rx_carry(struct cx_rq *rq)
{
	struct tack_rail_rxq *rxq = rq->rxq, uncounted = { 0 };
	uint32_t mbufs = atomic_load_explicit(&rq->carried_mbufs, memory_order_relaxed);
	uint32_t kept = rq->carried_end - rq->carried_first;

	if ((cx_queue_state(&rq->queue) & ~(CX_QUEUE_PAUSED | CX_QUEUE_CARRIED)) != 0)
		return;
	memmove(rq->carried, rq->carried + rq->carried_first, kept * sizeof(rq->carried[0]));
	rq->carried_first = 0;
	rq->rxq = &uncounted;
	rq->carried_end = kept + read_without_refill(rq, rq->carried + kept, 2 * rxq->mbufs - kept);
	rq->rxq = rxq;
	for (unsigned int reason = 0; reason < TACK_RX_DROP_REASONS; reason++)
		tack_count_drops(&rxq->counters.drops[reason], uncounted.counters.drops[reason]);
	for (uint32_t i = kept; i < rq->carried_end; i++)
		mbufs += rq->carried[i]->nb_segs;
	set_carried_mbufs(rq, mbufs);
}

__attribute__((flatten)) uint16_t
cx_rx_burst(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	struct cx_rq *rq = queue;
	uint32_t state = cx_queue_state(&rq->queue), got = 0;

	if (unlikely(state != 0))
		return follow_state(rq, state, pkts, count);
	if (read_packets(rq, pkts, count, &got) &&
	    rq->posted - rq->taken + rq->refill_at <= rq->depth)
		cx_rx_refill(rq);
	return got;
}

/*
 * Counts filled WQEs until it has at least `enough`. Beside a burst it may meet slots that have
 * been read or used again, which only make the answer out of date.
 */
static uint32_t
count_reports(const struct cx_rq *rq, uint32_t enough)
{
	uint64_t progress = atomic_load_explicit(&rq->progress, memory_order_relaxed);
	uint32_t waiting = progress, index = progress >> 32;
	const union cx_cqe *cqe;

	while (waiting < enough && (cqe = cx_cq_peek(&rq->queue, index)) != NULL) {
		uint32_t covered = wqes_covered(cqe, rq->wqe_count - waiting);

		if (covered == 0)
			break;
		waiting += covered;
		index += covered;
	}
	return waiting;
}

/* A frame takes all of its WQE's descriptors, however few of the buffers it fills. */
int
cx_rx_waiting(void *queue)
{
	struct cx_rq *rq = queue;
	uint32_t filled = atomic_load_explicit(&rq->carried_mbufs, memory_order_relaxed);

	if ((cx_queue_state(&rq->queue) & ~CX_QUEUE_CARRIED) == 0)
		filled += count_reports(rq, rq->wqe_count) << rq->scatter_shift;
	return filled;
}

void
cx_rq_wake(struct cx_rq *rq)
{
	struct tack_rail *rail = rq->queue.device->rail;

	if (atomic_exchange(&rq->armed, false))
		rail->host->wake(rail, rq->queue.index);
}

int
cx_rx_arm(void *queue, bool arm)
{
	struct cx_rq *rq = queue;
	struct cx_queue *cq = &rq->queue;
	uint32_t state, command;

	/*
	 * The flag, then the state and the serial; the other threads change those and then call
	 * cx_rq_wake. So a request that the card ignores, or never gets, is still answered.
	 */
	atomic_store(&rq->armed, arm);
	state = atomic_load(&cq->state);
	if (!arm || (state & ~(CX_QUEUE_RESET | CX_QUEUE_CARRIED)) != 0)
		return 0;
	/* A ring with no buffers gets no packets: only a burst can refill it. */
	if (state != 0 || rq->posted == rq->taken || count_reports(rq, 1) != 0) {
		cx_rq_wake(rq);
		return 0;
	}
	command = (atomic_load(&rq->arm_serial) & CX_ARM_SERIAL_MASK) << CX_ARM_SERIAL_SHIFT |
		  (cq->cq_index & CX_CQ_INDEX_MASK);
	cx_ring_doorbell(&cq->cq_record[CX_CQ_ARMED], rte_cpu_to_be_32(command), cq->cq_register,
			 rte_cpu_to_be_64((uint64_t)command << 32 | cq->cq_number));
	return 0;
}
