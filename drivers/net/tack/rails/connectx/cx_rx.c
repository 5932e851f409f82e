/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The Rx burst: full CQEs, compressed batches, errors, and packets that are carried over from an
 * earlier ring. Reading a packet needs no new mbuf, so an empty pool can never strand a batch.
 * Striding rings are read by cx_rx_strides.c. Burst side, except where cx_rx.h says otherwise.
 */

#include "cx_rx_cqe.h"
#include "cx_rx_decode.h"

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
			bytes += cx_decode_vector(&fields, cx_mini_at(rq, index), pkts,
						  CX_MINIS_PER_SLOT);
		else
			bytes += cx_decode_vector(&fields, cx_mini_at(rq, index), pkts, run);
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
		pkts[i] = take_one(rq, *cx_mini_at(rq, rq->batch_done + i));
	return count;
}

static inline uint32_t
continue_batch(struct cx_rq *rq, struct rte_mbuf **pkts, uint32_t room)
{
	uint32_t count = take_minis(rq, pkts, RTE_MIN(room, rq->batch_size - rq->batch_done));

	rq->rxq->counters.mini_cqes += count;
	rq->batch_done += count;
	if (rq->batch_done == rq->batch_size)
		cx_end_batch(rq);
	return count;
}

/* Passes over an error that lost only its own packet. Returns false if it has failed the queue. */
static __rte_cold __rte_noinline bool
skip_error(struct cx_rq *rq, const union cx_cqe *cqe)
{
	if (cx_is_fatal(cqe) || rq->taken == rq->posted) {
		cx_queue_fail(&rq->queue, cqe);
		return false;
	}
	cx_count_error(rq, cqe);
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
	uint32_t covered = cx_reports_in(cqe, rq->posted - rq->taken);

	if (unlikely(!cx_is_packet(cqe) || covered == 0))
		return skip_error(rq, cqe) ? 0 : -1;
	if (cx_is_title(cqe)) {
		cx_describe(rq, cqe, cx_mini_at(rq, 0)->hash);
		rq->batch_size = covered;
		return 0;
	}
	cx_describe(rq, cqe, cqe->hash);
	*pkt = take_one(rq, (struct cx_mini_cqe){ cqe->hash, cqe->length });
	rq->rxq->counters.full_cqes++;
	rq->queue.cq_index++;
	return 1;
}

static void
free_buffers(struct cx_rq *rq)
{
	if (rq->strides != NULL) {
		cx_rx_strides_rewind(rq);
		return;
	}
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

static bool
is_filler(rte_be32_t length)
{
	return (length & RTE_BE32(CX_STRIDES_FILLER)) != 0;
}

/* Ends the batch, and returns how many of its packets were never read. */
static uint32_t
abandon_batch(struct cx_rq *rq)
{
	uint32_t lost = 0;

	for (uint32_t i = rq->batch_done; i < rq->batch_size; i++)
		lost += !is_filler(cx_mini_at(rq, i)->length);
	cx_end_batch(rq);
	return lost;
}

void
cx_rx_discard(struct cx_rq *rq, enum tack_rx_drop reason)
{
	uint32_t lost = abandon_batch(rq);
	const union cx_cqe *cqe;

	for (uint32_t i = 0;
	     i < rq->queue.cq_size && (cqe = cx_cq_peek(&rq->queue, rq->queue.cq_index)) != NULL;
	     i++) {
		uint32_t covered = cx_is_packet(cqe) ? cx_reports_in(cqe, rq->most_reports) : 0;

		if (covered != 0 && cx_is_title(cqe)) {
			rq->batch_size = covered;
			lost += abandon_batch(rq);
			continue;
		}
		if (covered == 0)
			cx_count_error(rq, cqe);
		else
			lost += !is_filler(cqe->length);
		rq->batch_size = 1;
		cx_end_batch(rq);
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

	if (rq->strides != NULL)
		cx_rx_strides_read(rq, pkts, count, &got);
	else
		read_packets(rq, pkts, count, &got);
	return got;
}

void
cx_rx_carry(struct cx_rq *rq)
{
	struct tack_rail_rxq *rxq = rq->rxq, uncounted = { 0 };
	uint32_t mbufs = atomic_load_explicit(&rq->carried_mbufs, memory_order_relaxed);
	uint32_t kept = rq->carried_end - rq->carried_first;
	/* A striding ring may hold more packets than the queue may hold mbufs. */
	const uint32_t most = rq->striding ? rxq->mbufs : 2 * rxq->mbufs;

	if ((cx_queue_state(&rq->queue) & ~(CX_QUEUE_PAUSED | CX_QUEUE_CARRIED)) != 0)
		return;
	memmove(rq->carried, rq->carried + rq->carried_first, kept * sizeof(rq->carried[0]));
	rq->carried_first = 0;
	rq->rxq = &uncounted;
	rq->carried_end = kept + read_without_refill(rq, rq->carried + kept, most - kept);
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

uint16_t
cx_rx_burst_strides(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	struct cx_rq *rq = queue;
	uint32_t state = cx_queue_state(&rq->queue), got;

	if (unlikely(state != 0))
		return follow_state(rq, state, pkts, count);
	if (cx_rx_strides_read(rq, pkts, count, &got) && rq->posted - rq->taken < rq->depth)
		cx_rx_refill(rq);
	return got;
}

/* Beside a burst it may meet slots that have been read or used again, and be out of date. */
static uint32_t
count_reports(const struct cx_rq *rq)
{
	uint64_t progress = atomic_load_explicit(&rq->progress, memory_order_relaxed);
	uint32_t waiting = progress, index = progress >> 32;
	const union cx_cqe *cqe;

	while (waiting < rq->most_reports && (cqe = cx_cq_peek(&rq->queue, index)) != NULL) {
		uint32_t covered = cx_reports_in(cqe, rq->most_reports - waiting);

		if (covered == 0)
			break;
		waiting += covered - is_filler(cqe->length);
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
		filled += count_reports(rq) << rq->scatter_shift;
	return filled;
}

uint32_t
cx_rx_reports_end(const struct cx_rq *rq)
{
	uint32_t ahead = rq->batch_size;
	const union cx_cqe *cqe;

	while (ahead < rq->queue.cq_size &&
	       (cqe = cx_cq_peek(&rq->queue, rq->queue.cq_index + ahead)) != NULL)
		ahead += RTE_MAX(cx_reports_in(cqe, rq->most_reports), 1U);
	return rq->queue.cq_index + ahead;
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
	if (state != 0 || rq->posted == rq->taken || rq->batch_size != 0 ||
	    cx_cq_peek(cq, cq->cq_index) != NULL) {
		cx_rq_wake(rq);
		return 0;
	}
	command = (atomic_load(&rq->arm_serial) & CX_ARM_SERIAL_MASK) << CX_ARM_SERIAL_SHIFT |
		  (cq->cq_index & CX_CQ_INDEX_MASK);
	cx_ring_doorbell(&cq->cq_record[CX_CQ_ARMED], rte_cpu_to_be_32(command), cq->cq_register,
			 rte_cpu_to_be_64((uint64_t)command << 32 | cq->cq_number));
	return 0;
}
