/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Changes the settings of running receive queues. Compression and the longest frame are
 * fixed in a ring, so those need new rings. The old ones work until the flows lead to the new
 * ones, so a failure leaves them as they were, and the packets in them are carried over.
 * Control side, with the device's lock.
 */

#include <rte_malloc.h>

#include "cx_rx.h"

static void
pause_queues(struct cx_device *device, bool pause)
{
	for (uint16_t i = 0; i < device->rq_count; i++) {
		cx_gate_set(&device->rqs[i]->queue, CX_GATE_PAUSED, pause);
		if (!pause)
			cx_rq_wake(device->rqs[i]);
	}
	if (pause)
		device->rail->host->quiesce(device->rail);
}

/* A spare is a queue that nothing polls. It holds the rings that are not in use. */
static int
make_spare(struct cx_rq *rq, struct cx_rq **place)
{
	struct cx_rq *spare = *place = cx_alloc(sizeof(*spare), 0, rq->queue.node);

	if (rq->carried == NULL)
		rq->carried =
			cx_alloc(2 * sizeof(rq->carried[0]) * rq->rxq->mbufs, 0, rq->queue.node);
	if (spare == NULL || rq->carried == NULL)
		return cx_refused(rq->queue.device->name, "allocate an Rx queue", -ENOMEM);
	spare->rxq = rq->rxq;
	spare->room = rq->room;
	spare->queue.device = rq->queue.device;
	spare->queue.domain = rq->queue.domain;
	spare->queue.node = rq->queue.node;
	spare->queue.index = rq->queue.index;
	return cx_rq_create_rings(spare);
}

static void
swap_rings(struct cx_rq *rq, struct cx_rq *spare)
{
	cx_cq_swap(&rq->queue, &spare->queue);
	RTE_SWAP(rq->wq, spare->wq);
	RTE_SWAP(rq->segments, spare->segments);
	RTE_SWAP(rq->record, spare->record);
	RTE_SWAP(rq->mbufs, spare->mbufs);
	RTE_SWAP(rq->one_key, spare->one_key);
	RTE_SWAP(rq->wqe_count, spare->wqe_count);
	RTE_SWAP(rq->mtu, spare->mtu);
	RTE_SWAP(rq->depth, spare->depth);
	RTE_SWAP(rq->refill_at, spare->refill_at);
	RTE_SWAP(rq->scatter_shift, spare->scatter_shift);
	RTE_SWAP(rq->decoder, spare->decoder);
	RTE_SWAP(rq->compressed, spare->compressed);
	RTE_SWAP(rq->strips, spare->strips);
	RTE_SWAP(rq->taken, spare->taken);
	RTE_SWAP(rq->posted, spare->posted);
	RTE_SWAP(rq->batch_size, spare->batch_size);
	RTE_SWAP(rq->batch_done, spare->batch_done);
	atomic_store(&spare->arm_serial,
		     atomic_exchange(&rq->arm_serial, atomic_load(&spare->arm_serial)));
	cx_rx_publish(rq);
}

/* Gives the new rings the descriptors that waiting packets leave, and leads the flows to them. */
static int
divert(struct cx_device *device, struct cx_rq **spares, uint16_t count)
{
	int ret = 0;

	for (uint16_t i = 0; i < count; i++) {
		struct cx_rq *rq = device->rqs[i];

		cx_rx_carry(rq);
		swap_rings(rq, spares[i]);
		if (ret != 0 || !rq->running)
			continue;
		ret = cx_rq_stock(rq);
		if (ret == 0)
			cx_rx_refill(rq);
	}
	if (ret == 0) {
		ret = cx_flows_apply(device);
		if (ret != 0)
			cx_failed(device->name, "create flows", ret);
	}
	for (uint16_t i = 0; i < count; i++)
		swap_rings(device->rqs[i], spares[i]);
	return ret;
}

/* For a queue that has its old rings, to which nothing leads any more. */
static void
adopt(struct cx_rq *rq, struct cx_rq *spare)
{
	cx_rx_carry(rq);
	cx_rq_destroy_rings(rq);
	cx_gate_set(&rq->queue, CX_GATE_FAILED | CX_GATE_RESET, false);
	swap_rings(rq, spare);
	/* The pool may have lacked what the old ring has now given back. */
	if (rq->running)
		cx_rx_refill(rq);
}

static int
replace_rings(struct cx_device *device)
{
	struct cx_rq *spares[TACK_MAX_QUEUES] = { 0 };
	const uint16_t count = device->rq_count;
	int ret = 0;

	for (uint16_t i = 0; i < count && ret == 0; i++)
		ret = make_spare(device->rqs[i], &spares[i]);
	if (ret == 0) {
		pause_queues(device, true);
		ret = divert(device, spares, count);
	}
	for (uint16_t i = 0; i < count && spares[i] != NULL; i++) {
		if (ret == 0)
			adopt(device->rqs[i], spares[i]);
		cx_rq_destroy_rings(spares[i]);
		rte_free(spares[i]);
	}
	return ret;
}

int
cx_rqs_follow_settings(struct cx_device *device)
{
	bool replace = false;
	int ret = 0;

	for (uint16_t i = 0; i < device->rq_count; i++) {
		int needed = cx_rq_needs_rings(device->rqs[i]);

		if (needed < 0)
			return needed;
		replace |= needed != 0;
	}
	if (replace)
		ret = replace_rings(device);
	else
		pause_queues(device, true);
	for (uint16_t i = 0; i < device->rq_count && ret == 0; i++)
		ret = cx_rq_update(device->rqs[i]);
	pause_queues(device, false);
	return ret;
}
