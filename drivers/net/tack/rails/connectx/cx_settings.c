/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Changes of MTU, link, compression and Rx offloads, also while the queues run. Compression and the
 * longest frame are fixed in a receive ring, so those need new rings. The old ones work until the
 * flows lead to the new ones, so a failure leaves them as they were, and the packets in them are
 * carried over. Control side, with the device's lock.
 */

#include <rte_malloc.h>

#include "cx_rx.h"
#include "cx_tx.h"

static void
pause_queues(struct cx_device *device, bool pause)
{
	for (uint16_t i = 0; i < device->rq_count; i++) {
		cx_queue_set_state(&device->rqs[i]->queue, CX_QUEUE_PAUSED, pause);
		if (!pause)
			cx_rq_wake(device->rqs[i]);
	}
	if (pause)
		device->rail->host->quiesce(device->rail);
}

/* A spare is a queue that nothing polls. It holds the rings that are not in use. */
static int
make_spare(struct cx_rq *rq, struct cx_rq **made)
{
	struct cx_rq *spare = *made = cx_alloc(sizeof(*spare), 0, rq->queue.node);

	if (rq->carried == NULL)
		rq->carried =
			cx_alloc(2 * sizeof(rq->carried[0]) * rq->rxq->mbufs, 0, rq->queue.node);
	if (spare == NULL || rq->carried == NULL)
		return cx_refused(rq->queue.device->name, "allocate an Rx queue", -ENOMEM);
	spare->rxq = rq->rxq;
	spare->room = rq->room;
	spare->striding = rq->striding;
	spare->lends = rq->lends;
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
	RTE_SWAP(rq->strides, spare->strides);
	RTE_SWAP(rq->old_longest, spare->old_longest);
	RTE_SWAP(rq->most_reports, spare->most_reports);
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
	cx_queue_set_state(&rq->queue, CX_QUEUE_FAILED | CX_QUEUE_RESET, false);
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

/* After a failure the queues have the rings that they had. */
static int
update_rx_queues(struct cx_device *device)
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

/* The card would discard what it has not yet sent. cx_update_link() opens the queues again. */
static void
finish_sending(struct cx_device *device)
{
	for (uint16_t i = 0; i < device->sq_count; i++)
		cx_queue_set_state(&device->sqs[i]->queue, CX_QUEUE_DOWN, true);
	device->rail->host->quiesce(device->rail);
	cx_sqs_drain(device->sqs, device->sq_count, false);
}

/* Brings the device from the `old` settings to its present ones. */
static int
follow_settings(struct cx_device *device, const struct tack_rail_settings *old)
{
	const struct tack_rail_settings *settings = &device->settings;
	int ret = 0;

	if (device->sq_count > 0 && (settings->mtu < old->mtu || settings->enabled < old->enabled))
		finish_sending(device);
	if (settings->mtu != old->mtu)
		ret = cx_change_mtu(device, settings->mtu);
	if (ret == 0 && settings->enabled != old->enabled)
		ret = cx_change_enabled(device, settings->enabled);
	if (ret == 0 && device->rq_count > 0)
		ret = update_rx_queues(device);
	return ret;
}

int
cx_settings_change(struct cx_device *device, const struct tack_rail_settings *settings)
{
	const struct tack_rail_settings old = device->settings;
	int ret;

	device->settings = *settings;
	/* The port's other rails must still be free to change. */
	if (device->removed)
		return 0;
	ret = follow_settings(device, &old);
	if (ret != 0 && old.mtu != 0) {
		device->settings = old;
		follow_settings(device, settings);
	}
	cx_update_link(device);
	return ret;
}
