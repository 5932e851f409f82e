/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The ConnectX rail's operations. Each takes the device's lock against the interrupt thread. */

#include <stdlib.h>
#include <string.h>

#include "cx_kind.h"
#include "cx_plan.h"
#include "cx_rx.h"
#include "cx_tx.h"

static struct cx_device *
lock(const struct tack_rail *rail)
{
	struct cx_device *device = rail->priv;

	pthread_mutex_lock(&device->lock);
	return device;
}

static int
unlock(struct cx_device *device, int result)
{
	pthread_mutex_unlock(&device->lock);
	return result;
}

static void
free_device(struct cx_device *device)
{
	cx_device_close(device);
	pthread_mutex_destroy(&device->lock);
	free(device->plan);
	free(device->table);
	free(device);
}

static int
open_rail(struct tack_rail *rail, const struct tack_rail_options *options)
{
	struct cx_device *device = calloc(1, sizeof(*device));
	int ret;

	if (device == NULL)
		return cx_failed(rail->name, "allocate its state", -ENOMEM);
	pthread_mutex_init(&device->lock, NULL);
	device->rail = rail;
	rail->priv = device;
	ret = cx_device_open(device, options);
	if (ret == 0)
		ret = cx_events_open(device);
	if (ret != 0) {
		free_device(device);
		rail->priv = NULL;
		return ret;
	}
	snprintf(rail->burst_mode, sizeof(rail->burst_mode), "%s",
		 device->can.multi_packet ? "eMPW" : "SEND");
	return 0;
}

static void
close_rail(struct tack_rail *rail)
{
	cx_events_close(rail->priv);
	free_device(rail->priv);
	rail->priv = NULL;
}

static int
set(struct tack_rail *rail, const struct tack_rail_settings *settings)
{
	struct cx_device *device = lock(rail);

	return unlock(device, cx_settings_change(device, settings));
}

static void
get_state(struct tack_rail *rail, struct tack_rail_state *state)
{
	struct cx_device *device = lock(rail);
	const char *condition = "has no carrier; check the cable and the other end";

	cx_update_link(device);
	*state = (struct tack_rail_state){
		.up = device->link.up,
		.removed = device->removed,
		.speed = device->link.speed != 0 ? device->link.speed : RTE_ETH_SPEED_NUM_UNKNOWN,
	};
	if (device->removed)
		condition = "has been removed";
	else if (!device->link.enabled)
		condition = "is set down";
	else if (device->link.up)
		condition = "is up";
	snprintf(state->detail, sizeof(state->detail), "%s (%s) %s", device->name,
		 device->netdev.name, condition);
	unlock(device, 0);
}

static int
replace_table(struct cx_device *device, const struct tack_steering *table, bool queues)
{
	struct cx_table *old_table = device->table;
	struct cx_plan *old_plan = device->plan;
	int ret = -ENOMEM;

	device->table = malloc(sizeof(*device->table));
	device->plan = malloc(sizeof(*device->plan));
	if (device->table != NULL && device->plan != NULL) {
		cx_table_copy(device->table, table);
		ret = cx_rules_apply(device, queues);
	} else {
		cx_failed(device->name, "create flows", ret);
	}
	if (ret == 0) {
		device->places = queues;
	} else {
		RTE_SWAP(device->table, old_table);
		RTE_SWAP(device->plan, old_plan);
	}
	free(old_table);
	free(old_plan);
	return ret;
}

static int
steer(struct tack_rail *rail, const struct tack_steering *table, bool queues)
{
	struct cx_device *device = lock(rail);
	int ret = 0;

	if (device->table == NULL || device->places != queues ||
	    !cx_table_is_current(device->table, table))
		ret = replace_table(device, table, queues);
	return unlock(device, ret != 0 ? ret : (int)device->plan->steers);
}

static void
explain_rule(struct tack_rail *rail, uint32_t rule, char text[TACK_RAIL_TEXT_SIZE])
{
	struct cx_device *device = lock(rail);

	cx_rules_explain(device, rule, text);
	unlock(device, 0);
}

static void
update_counters(struct tack_rail *rail)
{
	struct cx_device *device = lock(rail);

	cx_poll_card_drops(device);
	unlock(device, 0);
}

static void
settle_counters(struct tack_rail *rail)
{
	struct cx_device *device = lock(rail);

	cx_count_card_drops(device);
	unlock(device, 0);
}

static int
get_pause(struct tack_rail *rail, enum rte_eth_fc_mode *mode)
{
	struct cx_device *device = lock(rail);
	int ret = cx_netdev_pause(&device->netdev);

	if (ret < 0)
		return unlock(device, cx_failed(device->name, "read its pause settings", ret));
	*mode = ret;
	return unlock(device, 0);
}

static int
set_pause(struct tack_rail *rail, enum rte_eth_fc_mode mode)
{
	struct cx_device *device = lock(rail);

	return unlock(device, cx_change_pause(device, mode));
}

static void
destroy_queues(struct cx_device *device)
{
	cx_flows_remove(device);
	cx_count_card_drops(device);
	while (device->sq_count > 0)
		cx_sq_destroy(device->sqs[--device->sq_count]);
	while (device->rq_count > 0)
		cx_rq_destroy(device->rqs[--device->rq_count]);
	device->conf = NULL;
}

/* Rings come before the rest of memory, so that they get what locked memory there is. */
static int
create_queues(struct cx_device *device)
{
	const struct tack_rail_conf *conf = device->conf;
	int ret = conf->rx_interrupts ? cx_events_open_channel(device) : 0;

	cx_count_card_drops(device);
	device->too_long_lead = 0;
	for (uint16_t i = 0; i < conf->txq_count && ret == 0; i++)
		ret = cx_sq_create(device, i);
	for (uint16_t i = 0; i < conf->rxq_count && ret == 0; i++)
		ret = cx_rq_create(device, i);
	if (ret == 0)
		cx_memory_follow(device->memory);
	for (uint16_t i = 0; i < conf->rxq_count && ret == 0; i++)
		ret = cx_rq_run(device->rqs[i], !conf->rxqs[i]->deferred);
	return ret != 0 ? ret : cx_rules_apply(device, device->places);
}

static int
start(struct tack_rail *rail, const struct tack_rail_conf *conf)
{
	struct cx_device *device = lock(rail);
	int ret;

	if (device->removed)
		return unlock(device, cx_failed(device->name, "start", -ENODEV));
	device->conf = conf;
	cx_update_link(device);
	ret = create_queues(device);
	if (ret != 0)
		destroy_queues(device);
	return unlock(device, ret);
}

static void
stop(struct tack_rail *rail)
{
	struct cx_device *device = lock(rail);

	cx_sqs_drain(device->sqs, device->sq_count, true);
	destroy_queues(device);
	unlock(device, 0);
}

static int
rxq_run(struct tack_rail *rail, uint16_t rxq, bool run)
{
	struct cx_device *device = lock(rail);

	return unlock(device, cx_rq_run(device->rqs[rxq], run));
}

static int
txq_run(struct tack_rail *rail, uint16_t txq, bool run)
{
	struct cx_device *device;

	if (run)
		return 0;
	device = lock(rail);
	cx_sqs_drain(&device->sqs[txq], 1, true);
	return unlock(device, cx_sq_flush(device->sqs[txq]));
}

static int
read_clock(struct tack_rail *rail, uint64_t *clock)
{
	struct cx_device *device = lock(rail);

	return unlock(device, device->removed ? -ENODEV : cx_read_clock(device, clock));
}

/* The card uses virtual addresses. */
static int
dma_map(struct tack_rail *rail, void *address, uint64_t iova __rte_unused, size_t length)
{
	const struct cx_device *device = rail->priv;

	return cx_memory_map(device->memory, address, length);
}

static int
dma_unmap(struct tack_rail *rail, void *address, uint64_t iova __rte_unused, size_t length)
{
	const struct cx_device *device = rail->priv;

	cx_memory_unmap(device->memory, address, length);
	return 0;
}

static int
map_dmabuf(struct tack_rail *rail, const struct tack_rail_dmabuf *memory,
	   struct tack_topo_dma *path)
{
	struct cx_device *device = lock(rail);
	bool removed = device->removed;

	unlock(device, 0);
	return removed ? 0 : cx_memory_map_dmabuf(device->memory, memory, path);
}

static void
unmap_dmabuf(struct tack_rail *rail, const void *address, size_t length)
{
	const struct cx_device *device = rail->priv;

	cx_memory_unmap_dmabuf(device->memory, address, length);
}

const struct tack_rail_ops tack_connectx_rail = {
	.open = open_rail,
	.close = close_rail,
	.set = set,
	.get_state = get_state,
	.steer = steer,
	.start = start,
	.stop = stop,
	.rxq_run = rxq_run,
	.txq_run = txq_run,
	.rxq_waiting = cx_rx_waiting,
	.rxq_arm = cx_rx_arm,
	.txq_in_flight = cx_tx_in_flight,
	.txq_reclaim = cx_tx_reclaim,
	.txq_take_last = cx_sq_take_last,
	.read_clock = read_clock,
	.rxq_mode = cx_rq_mode,
	.update_counters = update_counters,
	.settle_counters = settle_counters,
	.explain_rule = explain_rule,
	.get_pause = get_pause,
	.set_pause = set_pause,
	.vet = cx_vet,
	.dma_map = dma_map,
	.dma_unmap = dma_unmap,
	.map_dmabuf = map_dmabuf,
	.unmap_dmabuf = unmap_dmabuf,
};
