/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Reads a striding queue; see cx_strides.h. A packet gets its mbuf only now, so with an empty pool
 * it waits in the ring. Mini CQEs keep their hashes: the place of a packet follows from the strides
 * that those before it took. Burst side.
 */

#include "cx_rx_cqe.h"
#include "cx_rx_decode.h"

#define ONE_STRIDE (1U << CX_STRIDES_SHIFT)

static inline struct cx_stride_buffer *
first_buffer(const struct cx_rq *rq)
{
	return rq->strides->by_wqe[rq->taken & (rq->wqe_count - 1)];
}

/* Passes the first buffer, or its relief, on to the WQE that is a depth later. */
static void
finish_wqe(struct cx_rq *rq)
{
	struct cx_strides *strides = rq->strides;
	struct cx_stride_buffer *buffer = first_buffer(rq);

	/* With no relief, it has lent nothing. */
	if (strides->relief != NULL && !cx_stride_buffer_is_free(buffer)) {
		RTE_SWAP(buffer, *strides->relief);
		strides->relief = NULL;
	}
	strides->by_wqe[(rq->taken++ + rq->depth) & (rq->wqe_count - 1)] = buffer;
	strides->used = 0;
	if ((int32_t)(rq->queue.cq_index - rq->old_mtu_until) >= 0)
		rq->old_longest = 0;
}

static inline void
pass_strides(struct cx_rq *rq, uint32_t count)
{
	rq->strides->used += count;
	if (rq->strides->used == rq->strides->each)
		finish_wqe(rq);
}

void
cx_rx_strides_rewind(struct cx_rq *rq)
{
	do
		finish_wqe(rq);
	while ((rq->taken & (rq->wqe_count - 1)) != 0);
	rq->old_longest = 0;
}

/* Whether the card can have meant a report. */
static inline bool
is_sound(const struct cx_rq *rq, uint32_t report)
{
	return rq->taken != rq->posted &&
	       CX_STRIDES_TAKEN(report) <= rq->strides->each - rq->strides->used &&
	       ((report & CX_STRIDES_FILLER) != 0 ||
		CX_STRIDES_LENGTH(report) <= CX_STRIDES_TAKEN(report) * CX_STRIDE);
}

static bool
has_relief(struct cx_strides *strides)
{
	if (strides->relief != NULL || strides->no_relief)
		return strides->relief != NULL;
	for (uint32_t i = 0; i < strides->spare_count; i++) {
		if (cx_stride_buffer_is_free(strides->spares[i])) {
			strides->relief = &strides->spares[i];
			return true;
		}
	}
	strides->no_relief = true;
	return false;
}

/* The mbuf gets the end of the stride before as headroom, and leaves the end of its own. */
static bool
lend(struct cx_rq *rq, struct rte_mbuf *pkt, uint32_t report)
{
	struct cx_stride_buffer *buffer = first_buffer(rq);
	struct rte_mbuf_ext_shared_info *shared = &buffer->shared[rq->strides->used];
	const ptrdiff_t offset = (ptrdiff_t)rq->strides->used * CX_STRIDE - rq->headroom;
	const uint32_t size = CX_STRIDES_TAKEN(report) * CX_STRIDE;

	if (pkt->pkt_len <= CX_LONGEST_COPY || rq->headroom + pkt->pkt_len > size ||
	    size > UINT16_MAX || buffer->iova == RTE_BAD_IOVA || !has_relief(rq->strides))
		return false;
	rte_mbuf_ext_refcnt_set(shared, 1);
	rte_pktmbuf_attach_extbuf(pkt, buffer->bytes + offset, buffer->iova + offset, size, shared);
	pkt->data_off = rq->headroom;
	pkt->data_len = pkt->pkt_len;
	buffer->lent++;
	rq->rxq->counters.lent++;
	return true;
}

/* Returns false, with the mbuf as it came from the pool, if there are too few for a chain. */
static bool
copy_out(struct cx_rq *rq, struct rte_mbuf *pkt)
{
	const uint8_t *from = first_buffer(rq)->bytes + (size_t)rq->strides->used * CX_STRIDE;
	uint32_t left = pkt->pkt_len;

	for (struct rte_mbuf *last = pkt; last != NULL; last = last->next, pkt->nb_segs++) {
		last->port = pkt->port;
		last->data_len = RTE_MIN(left, (uint32_t)rq->room);
		memcpy(rte_pktmbuf_mtod(last, void *), from, last->data_len);
		from += last->data_len;
		left -= last->data_len;
		if (left == 0)
			return true;
		last->next = rte_pktmbuf_alloc(rq->pool);
	}
	rte_pktmbuf_free(pkt->next);
	pkt->next = NULL;
	pkt->nb_segs = 1;
	return false;
}

/* The interface's MTU may be above the port's, and a stride would take any frame. */
static bool
is_too_long(const struct cx_rq *rq, uint32_t length)
{
	return length > rq->longest &&
	       (length > rq->old_longest || (int32_t)(rq->queue.cq_index - rq->old_mtu_until) >= 0);
}

enum outcome {
	DELIVERED,
	PASSED, /* it needed no mbuf */
	NO_MBUF,
	UNSOUND,
};

static enum outcome
take_any(struct cx_rq *rq, struct cx_mini_cqe mini, struct rte_mbuf *pkt)
{
	const uint32_t report = rte_be_to_cpu_32(mini.length);
	enum outcome outcome = PASSED;

	if (unlikely(!is_sound(rq, report)))
		return UNSOUND;
	if (likely((report & CX_STRIDES_FILLER) == 0)) {
		if (unlikely(is_too_long(rq, CX_STRIDES_LENGTH(report)))) {
			tack_count_drops(&rq->rxq->counters.drops[TACK_RX_DROP_TOO_LONG], 1);
		} else {
			mini.length = rte_cpu_to_be_32(CX_STRIDES_LENGTH(report));
			cx_decode_one(&rq->fields, mini, pkt);
			if (!lend(rq, pkt, report) && !copy_out(rq, pkt))
				return NO_MBUF;
			rq->rxq->counters.bytes += pkt->pkt_len;
			outcome = DELIVERED;
		}
	}
	pass_strides(rq, CX_STRIDES_TAKEN(report));
	return outcome;
}

/* Copies a run of short packets in whole steps, up to the buffer's end. Returns how many. */
static inline uint32_t
take_short(struct cx_rq *rq, const struct cx_mini_cqe *minis, struct rte_mbuf **pkts, size_t most)
{
	const struct cx_rx_fields fields = rq->fields;
	const uint8_t *from = first_buffer(rq)->bytes + (size_t)rq->strides->used * CX_STRIDE;
	const uint32_t short_below = rq->short_below;
	uint64_t bytes = 0;
	size_t i;

	most = RTE_MIN(most, rq->strides->each - rq->strides->used);
	if (unlikely(rq->taken == rq->posted))
		return 0;
	for (i = 0; i < most; i++, from += CX_STRIDE) {
		const uint32_t length = rte_be_to_cpu_32(minis[i].length) - ONE_STRIDE;
		struct rte_mbuf *pkt = pkts[i];
		uint8_t *to = RTE_PTR_ADD(pkt->buf_addr, RTE_PKTMBUF_HEADROOM);

		if (unlikely(length >= short_below))
			break;
		rte_prefetch0(from + 2 * CX_STRIDE);
		cx_decode_one(&fields,
			      (struct cx_mini_cqe){ minis[i].hash, rte_cpu_to_be_32(length) }, pkt);
		memcpy(to, from, CX_COPY_STEP);
		for (size_t done = CX_COPY_STEP; done < length; done += CX_COPY_STEP)
			memcpy(to + done, from + done, CX_COPY_STEP);
		bytes += length;
	}
	rq->rxq->counters.bytes += bytes;
	pass_strides(rq, i);
	return i;
}

/* The caller's array while it is filled: packets, and then mbufs that are ready for more. */
struct harvest {
	struct rte_mbuf **next;
	struct rte_mbuf **ready_end;
	struct rte_mbuf **end;
	enum outcome outcome; /* of the last report that was not short */
};

/* Has mbufs ready for up to so many reports, and returns for how many. */
static inline uint32_t
get_ready(struct cx_rq *rq, struct harvest *harvest, uint32_t reports)
{
	if (harvest->next == harvest->ready_end) {
		uint32_t count = RTE_MIN(reports, (uint32_t)(harvest->end - harvest->next));

		if (unlikely(rq->strides->frugal)) {
			rq->strides->frugal = false;
			count = 1;
		}
		if (unlikely(rte_mempool_get_bulk(rq->pool, (void **)harvest->next, count) != 0))
			count = tack_mbufs_take_fewer(rq->pool, harvest->next, count);
		if (unlikely(count == 0))
			harvest->outcome = NO_MBUF;
		harvest->ready_end += count;
	}
	return RTE_MIN(reports, (uint32_t)(harvest->ready_end - harvest->next));
}

/* Takes reports that lie side by side, with an mbuf ready for each. Returns how many. */
static inline uint32_t
take_reports(struct cx_rq *rq, struct harvest *harvest, const struct cx_mini_cqe *minis,
	     uint32_t count)
{
	uint32_t done = take_short(rq, minis, harvest->next, count);

	harvest->next += done;
	for (; done < count; done++) {
		harvest->outcome = take_any(rq, minis[done], *harvest->next);
		if (unlikely(harvest->outcome > PASSED))
			break;
		harvest->next += harvest->outcome == DELIVERED;
	}
	return done;
}

static inline void
read_batch(struct cx_rq *rq, struct harvest *harvest)
{
	struct rte_mbuf **first = harvest->next;
	const uint32_t end =
		rq->batch_done + get_ready(rq, harvest, rq->batch_size - rq->batch_done);

	while (rq->batch_done < end && likely(harvest->outcome <= PASSED))
		rq->batch_done += take_reports(
			rq, harvest, cx_mini_at(rq, rq->batch_done),
			RTE_MIN(end - rq->batch_done,
				CX_MINIS_PER_SLOT - rq->batch_done % CX_MINIS_PER_SLOT));
	rq->rxq->counters.mini_cqes += harvest->next - first;
	if (rq->batch_done == rq->batch_size)
		cx_end_batch(rq);
}

/* An error that has lost only its own packet says which strides that took. */
static __rte_cold __rte_noinline enum outcome
skip_error(struct cx_rq *rq, const union cx_cqe *cqe)
{
	const uint32_t report = rte_be_to_cpu_32(cqe->length) | CX_STRIDES_FILLER;

	if (cx_is_fatal(cqe) || !is_sound(rq, report))
		return UNSOUND;
	cx_count_error(rq, cqe);
	pass_strides(rq, CX_STRIDES_TAKEN(report));
	rq->queue.cq_index++;
	return PASSED;
}

static inline void
read_cqe(struct cx_rq *rq, struct harvest *harvest, const union cx_cqe *cqe)
{
	const uint32_t covered = cx_reports_in(cqe, rq->most_reports);
	struct rte_mbuf **first = harvest->next;

	if (unlikely(!cx_is_packet(cqe) || covered == 0)) {
		harvest->outcome = skip_error(rq, cqe);
	} else if (cx_is_title(cqe)) {
		cx_describe(rq, cqe, cx_mini_at(rq, 0)->hash);
		rq->batch_size = covered;
	} else if (get_ready(rq, harvest, 1) != 0) {
		cx_describe(rq, cqe, cqe->hash);
		rq->queue.cq_index += take_reports(
			rq, harvest, &(struct cx_mini_cqe){ cqe->hash, cqe->length }, 1);
		rq->rxq->counters.full_cqes += harvest->next - first;
	}
}

bool
cx_rx_strides_read(struct cx_rq *rq, struct rte_mbuf **pkts, uint32_t count, uint32_t *got)
{
	struct harvest harvest = { pkts, pkts, pkts + count, PASSED };
	const uint32_t first_slot = rq->queue.cq_index, first_mini = rq->batch_done;

	rq->strides->no_relief = false;
	while (harvest.next != harvest.end && likely(harvest.outcome <= PASSED)) {
		struct rte_mbuf **first = harvest.next;
		const union cx_cqe *cqe;

		if (rq->batch_size != 0)
			read_batch(rq, &harvest);
		else if ((cqe = cx_cq_peek(&rq->queue, rq->queue.cq_index)) != NULL)
			read_cqe(rq, &harvest, cqe);
		else
			break;
		if (unlikely((rq->unmet | rq->flow_tag) != 0))
			cx_rx_amend(rq, first, harvest.next - first);
	}
	*got = harvest.next - pkts;
	if (unlikely(harvest.next != harvest.ready_end))
		tack_mbufs_free_plain(rq->pool, harvest.next, harvest.ready_end - harvest.next);
	if (unlikely(harvest.outcome == NO_MBUF)) {
		rq->rxq->counters.no_mbuf++;
		rq->strides->frugal = true;
	}
	if (rq->queue.cq_index != first_slot)
		cx_cq_release(&rq->queue);
	if (rq->queue.cq_index != first_slot || rq->batch_done != first_mini)
		cx_rx_publish(rq);
	if (likely(harvest.outcome != UNSOUND))
		return true;
	cx_queue_fail(&rq->queue, cx_cq_slot(&rq->queue, rq->queue.cq_index));
	return false;
}
