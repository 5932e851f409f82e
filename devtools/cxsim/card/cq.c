/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Writes completions, and compresses runs of like ones. Call with the lock held.
 */
#include <string.h>

#include "model.h"

/* The record has 24 bits, but DPDK's index wraps at 16. So use only those that the ring needs. */
bool
cq_full(const struct object *object)
{
	const struct cq *cq = &object->cq;

	return !cq->may_overrun &&
	       ((cq->produced + cq->gathered - record_read(cq->record)) & cq->size) != 0;
}

/* For a completion that cannot wait. An overrun ends the CQ, so only an event can report it. */
bool
cq_admit(struct object *object)
{
	if (!object->cq.overrun && cq_full(object)) {
		violation(object, "overrun: all %u entries are unread", object->cq.size);
		event_raise(object, IBV_EVENT_CQ_ERR);
		object->cq.overrun = true;
	}
	return !object->cq.overrun;
}

static struct cqe *
slot(const struct cq *cq, uint32_t ahead)
{
	return &cq->ring[(((cq->produced + ahead) & (cq->size - 1)) << cq->wide) + cq->wide];
}

static void
publish(struct cq *cq, const struct cqe *cqe, uint32_t slots)
{
	uint8_t owner = (cq->produced & cq->size) != 0;

	memcpy(slot(cq, 0), cqe, offsetof(struct cqe, op_own));
	/* Packets, arrays and body, then owner; pairs with the driver's barrier after reading it.
	 */
	__atomic_store_n(&slot(cq, 0)->op_own, cqe->op_own | owner, __ATOMIC_RELEASE);
	cq->produced += slots;
}

/* Slots that hold no array stay stale, which catches a driver that does not invalidate them. */
void
cq_flush(struct object *object)
{
	struct counters *count = counters_of(object);
	struct cq *cq = &object->cq;
	uint32_t n = cq->gathered;

	if (n == 0)
		return;
	if (n == 1) {
		count->rx_full++;
	} else {
		for (uint32_t i = 0; i < n; i += MINIS_PER_SLOT)
			memcpy(slot(cq, MAX(i, 1)), &cq->minis[i],
			       MIN(MINIS_PER_SLOT, n - i) * sizeof(struct mini_cqe));
		cq->title.byte_count = htobe32(n);
		cq->title.op_own |= CQE_TITLE;
		count->rx_titles++;
		count->rx_minis += n;
		count->wrapped_batches += slot(cq, n - 1) < slot(cq, 0);
		count->longest_batch = MAX(count->longest_batch, n);
	}
	cq->gathered = 0;
	publish(cq, &cq->title, n);
}

void
cq_report(struct object *object, const struct cqe *cqe)
{
	cq_flush(object);
	publish(&object->cq, cqe, 1);
}

static bool
shares_title(const struct cq *cq, const struct cqe *cqe)
{
	const struct cqe *title = &cq->title;

	return cqe->type == title->type && cqe->vlan == title->vlan &&
	       cqe->hash_type == title->hash_type && cqe->qpn_or_tag == title->qpn_or_tag &&
	       cqe->user_index == title->user_index && cqe->tunnel == title->tunnel;
}

/*
 * DPDK's vector Rx wraps neither ring inside a batch, so by default a batch stops at either end,
 * and at the end of a striding WQE.
 */
void
cq_gather(const struct ring *rq, const struct cqe *cqe)
{
	struct cq *cq = &rq->cq->cq;
	uint16_t index = be16toh(cqe->wqe_counter);
	bool wraps = slot(cq, cq->gathered) == cq->ring ||
		     (rq->strides != 0 ? index : index & (rq->size - 1)) == 0;
	bool filler = (be32toh(cqe->byte_count) & STRIDES_FILLER) != 0;
	/* Before the index comes a checksum, which is not modelled. */
	uint32_t first = cq->stride_format ? htobe32(index) : cqe->hash;

	if (filler && (cq->gathered == 0 || !state->settings.wrap)) {
		cq_report(rq->cq, cqe);
		return;
	}
	if (!filler && (!shares_title(cq, cqe) || (wraps && !state->settings.wrap)))
		cq_flush(rq->cq);
	if (cq->gathered == 0)
		cq->title = *cqe;
	cq->minis[cq->gathered++] = (struct mini_cqe){ first, cqe->byte_count };
	if (!cq->compress || cq->gathered >= state->settings.batch)
		cq_flush(rq->cq);
}
