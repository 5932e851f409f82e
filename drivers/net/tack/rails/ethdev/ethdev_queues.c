/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Starts, stops and resets the device of a port= rail, and its queues. The lock is held. */

#include <string.h>

#include <ethdev_driver.h>
#include <rte_errno.h>
#include <rte_malloc.h>

#include "ethdev_rail.h"
#include "memory.h"
#include "pool.h"

/* The most that a driver adds to the MTU when it sees whether a frame fits one buffer: virtio's. */
#define BUFFER_OVERHEAD 30

/* The greatest MTU with which no driver would need to scatter. */
static uint16_t
one_buffer_mtu(const struct ethdev_device *device)
{
	int mtu = UINT16_MAX;

	for (uint16_t i = 0; i < device->rxq_count; i++) {
		int room = rte_pktmbuf_data_room_size(device->rxqs[i]->pool) - RTE_PKTMBUF_HEADROOM;

		mtu = RTE_MIN(mtu, room - BUFFER_OVERHEAD);
	}
	return RTE_MAX(mtu, 0);
}

/* Also changes the MTU, if the device can neither scatter nor fit its margin in one buffer. */
static void
configure_scatter(struct ethdev_device *device, struct rte_eth_rxmode *mode)
{
	uint16_t fitting = one_buffer_mtu(device);

	device->roomy_mtu = UINT16_MAX;
	if (ethdev_has(device, ETHDEV_POSTS_NOTHING | ETHDEV_TACK))
		return;
	if ((device->info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_SCATTER) == 0) {
		if (device->settings.mtu <= fitting + device->mtu_margin && mode->mtu > fitting)
			mode->mtu = RTE_MAX(device->settings.mtu, fitting);
		return;
	}
	/* Without this a driver refuses to start. The burst drops chains that nobody wants. */
	if (mode->mtu > fitting)
		mode->offloads |= RTE_ETH_RX_OFFLOAD_SCATTER;
	if (!ethdev_has(device, ETHDEV_VIRTIO) ||
	    (mode->offloads & RTE_ETH_RX_OFFLOAD_SCATTER) == 0)
		device->roomy_mtu = RTE_MAX(mode->mtu, fitting);
}

static int
configure(struct ethdev_device *device)
{
	const struct tack_rail_conf *conf = device->conf;
	struct rte_eth_conf wanted = {
		.rxmode.mtu = ethdev_mtu_for(device, device->settings.mtu),
		.intr_conf.rxq = conf->rx_interrupts,
		.intr_conf.rmv = (*device->info.dev_flags & RTE_ETH_DEV_INTR_RMV) != 0,
	};
	int ret;

	for (uint16_t i = 0; i < conf->rxq_count; i++)
		wanted.rxmode.offloads |= conf->rxqs[i]->offloads;
	for (uint16_t i = 0; i < conf->txq_count; i++)
		wanted.txmode.offloads |= conf->txqs[i]->offloads;
	/* The copy of a TSO packet is a chain. */
	if ((wanted.txmode.offloads & RTE_ETH_TX_OFFLOAD_TCP_TSO) != 0)
		wanted.txmode.offloads |=
			device->info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_MULTI_SEGS;
	wanted.rxmode.offloads &= ~RTE_ETH_RX_OFFLOAD_VLAN_STRIP;
	if (device->settings.vlan_strip)
		wanted.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_VLAN_STRIP;
	configure_scatter(device, &wanted.rxmode);
	ethdev_configure_rss(device, &wanted);
	ret = rte_eth_dev_configure(device->id, conf->rxq_count, conf->txq_count, &wanted);
	if (ret != 0)
		ETHDEV_LOG(ERR, device, "cannot configure %u Rx and %u Tx queues with MTU %u: %s",
			   conf->rxq_count, conf->txq_count, device->settings.mtu,
			   rte_strerror(-ret));
	return ret;
}

/* Any node, if this one has no memory. */
static int
node_of(const struct ethdev_queue *queue, int wanted)
{
	const struct rte_memseg_list *memory = rte_mem_virt2memseg_list(queue);

	return memory != NULL && memory->socket_id == wanted ? wanted : SOCKET_ID_ANY;
}

static int
set_up_queues(struct ethdev_device *device)
{
	const struct tack_rail_conf *conf = device->conf;
	struct rte_eth_dev_info info;
	int ret = rte_eth_dev_info_get(device->id, &info);

	for (uint16_t i = 0; ret == 0 && i < device->rxq_count; i++) {
		struct ethdev_queue *rxq = device->rxqs[i];
		struct rte_eth_rxconf wanted = info.default_rxconf;

		wanted.rx_drop_en |= conf->rxqs[i]->drop_when_full;
		rxq->stopped = false;
		ret = rte_eth_rx_queue_setup(device->id, i, rxq->descriptors,
					     node_of(rxq, conf->rxqs[i]->node), &wanted, rxq->pool);
	}
	for (uint16_t i = 0; ret == 0 && i < device->txq_count; i++)
		ret = rte_eth_tx_queue_setup(device->id, i, device->txqs[i]->descriptors,
					     node_of(device->txqs[i], conf->txqs[i]->node), NULL);
	if (ret != 0)
		ETHDEV_LOG(ERR, device, "cannot set up its queues: %s", rte_strerror(-ret));
	return ret;
}

/* Many drivers cannot stop a queue, and mlx5 not in its vector code. Such a one is drained. */
static void
stop_rxq(const struct ethdev_device *device, struct ethdev_queue *rxq)
{
	ethdev_rxq_flush(rxq);
	if (!ethdev_has(device, ETHDEV_MLX5))
		rxq->stopped = rte_eth_dev_rx_queue_stop(device->id, rxq->index) == 0;
}

int
ethdev_run_rxq(struct ethdev_device *device, uint16_t index, bool run)
{
	struct ethdev_queue *rxq = device->rxqs[index];
	int ret = 0;

	if (rxq->running == run || ethdev_is(device, ETHDEV_IDLE)) {
		/* The next start of the device sees to it. */
	} else if (!run) {
		stop_rxq(device, rxq);
	} else if (rxq->stopped) {
		ret = rte_eth_dev_rx_queue_start(device->id, index);
		rxq->stopped = ret != 0;
	} else {
		ethdev_rxq_flush(rxq);
	}
	if (ret != 0)
		ETHDEV_LOG(ERR, device, "cannot start Rx queue %u: %s", index, rte_strerror(-ret));
	else
		rxq->running = run;
	return ret;
}

/* No burst may be in the device, or enter it. */
static void
halt(struct ethdev_device *device)
{
	ethdev_poll_link(device, false);
	ethdev_stop_interrupts(device);
	for (uint16_t i = 0; i < device->rxq_count; i++)
		ethdev_rxq_flush(device->rxqs[i]);
	if (!ethdev_is(device, ETHDEV_OUT_OF_REACH)) {
		ethdev_hold_link_down(device, false);
		ethdev_count_last(device);
	}
	if (!ethdev_is(device, ETHDEV_DESTROYED | ETHDEV_RECOVERING) &&
	    rte_eth_dev_stop(device->id) != 0)
		ETHDEV_LOG(WARNING, device, "its driver cannot stop it");
	ethdev_memif_count_lost(device);
	ethdev_block(device, ETHDEV_HALTED | ETHDEV_LINK_DOWN, true);
}

static int
launch(struct ethdev_device *device)
{
	int ret = ethdev_plan_rings(device);

	if (ret == 0)
		ret = configure(device);
	if (ret == 0)
		ret = set_up_queues(device);
	if (ret == 0 && ethdev_has(device, ETHDEV_HANDS_OVER))
		ret = ethdev_ring_start(device);
	if (ret == 0) {
		ethdev_note_stock(device);
		ethdev_set_address(device);
		ret = rte_eth_dev_start(device->id);
		if (ret != 0)
			ETHDEV_LOG(ERR, device, "its driver cannot start it");
	}
	if (ret != 0)
		return ret < -1 ? ret : -EIO; /* many drivers fail with -1, and do not mean EPERM */
	ethdev_count_from_now(device);
	ethdev_limit_frames(device);
	ethdev_apply(device, true);
	if (device->conf->rx_interrupts)
		ret = ethdev_start_interrupts(device);
	if (ret != 0) {
		halt(device);
		return ret;
	}
	for (uint16_t i = 0; i < device->rxq_count; i++)
		if (!device->rxqs[i]->running)
			stop_rxq(device, device->rxqs[i]);
	ethdev_block(device, ETHDEV_HALTED, false);
	ethdev_poll_link(device, true);
	return 0;
}

int
ethdev_restart(struct ethdev_device *device)
{
	if (!ethdev_is(device, ETHDEV_HALTED)) {
		/* The block, then the wait: after this, the device's queues may be freed. */
		ethdev_block(device, ETHDEV_HALTED, true);
		device->rail->host->quiesce(device->rail);
		halt(device);
	}
	return launch(device);
}

static struct ethdev_queue *
new_queue(const struct ethdev_device *device, uint16_t index, int node, size_t held)
{
	size_t size = sizeof(struct ethdev_queue) + held * sizeof(struct rte_mbuf *);
	struct ethdev_queue *queue = tack_alloc_on_node(size, 0, node);

	if (queue == NULL) {
		ETHDEV_LOG(ERR, device, "cannot set up its queues: %s", rte_strerror(ENOMEM));
		return NULL;
	}
	queue->device = device;
	queue->device_id = device->id;
	queue->index = index;
	queue->barred = index > 0 && ethdev_has(device, ETHDEV_MEMIF);
	return queue;
}

static int
make_queues(struct ethdev_device *device, const struct tack_rail_conf *conf)
{
	for (uint16_t i = 0; i < conf->rxq_count; i++) {
		struct tack_rail_rxq *rxq = conf->rxqs[i];
		struct ethdev_queue *queue = new_queue(device, i, rxq->node, ETHDEV_MOST_HELD);

		if (queue == NULL)
			return -ENOMEM;
		device->rxqs[device->rxq_count++] = rxq->queue = queue;
		queue->rx = &rxq->counters;
		queue->pool = rxq->pool;
		queue->asked = rxq->descriptors;
		queue->port_id = conf->port_id;
		queue->running = !rxq->deferred;
		rxq->burst = ethdev_rx_prepare(queue, rxq->offloads);
	}
	for (uint16_t i = 0; i < conf->txq_count; i++) {
		struct tack_rail_txq *txq = conf->txqs[i];
		struct ethdev_queue *queue = new_queue(device, i, txq->node, 0);

		if (queue == NULL)
			return -ENOMEM;
		device->txqs[device->txq_count++] = txq->queue = queue;
		queue->tx = &txq->counters;
		queue->asked = txq->descriptors;
		/* For copies of packets whose own pool has no room for data. */
		queue->pool = conf->rxq_count > 0 ? conf->rxqs[0]->pool : NULL;
		queue->sent_at_look = txq->counters.pointers;
		txq->burst = ethdev_tx_choose(device, txq->offloads);
	}
	return 0;
}

static void
free_queues(struct ethdev_device *device)
{
	if (ethdev_has(device, ETHDEV_HANDS_OVER))
		ethdev_ring_stop(device);
	while (device->rxq_count > 0) {
		struct ethdev_queue *rxq = device->rxqs[--device->rxq_count];

		if (rxq->posted != 0)
			tack_pool_post(rxq->pool, -rxq->posted);
		rte_free(rxq);
	}
	while (device->txq_count > 0) {
		ethdev_budget_stop(device->txqs[--device->txq_count]);
		rte_free(device->txqs[device->txq_count]);
	}
	device->conf = NULL;
}

/* A driver may have made a ring larger than it was asked to. */
static void
report_rings(const struct ethdev_device *device)
{
	bool holds = !ethdev_has(device, ETHDEV_POSTS_NOTHING);

	for (uint16_t i = 0; i < device->rxq_count; i++) {
		struct ethdev_queue *rxq = device->rxqs[i];
		struct rte_eth_rxq_info ring = { 0 };

		rte_eth_rx_queue_info_get(device->id, i, &ring);
		device->conf->rxqs[i]->mbufs = holds ? RTE_MAX(rxq->descriptors, ring.nb_desc) : 0;
		if (holds && !ethdev_has(device, ETHDEV_TACK)) {
			rxq->posted = device->conf->rxqs[i]->mbufs;
			tack_pool_post(rxq->pool, rxq->posted);
		}
	}
	for (uint16_t i = 0; i < device->txq_count; i++) {
		struct rte_eth_txq_info ring = { 0 };

		rte_eth_tx_queue_info_get(device->id, i, &ring);
		device->conf->txqs[i]->mbufs =
			holds ? RTE_MAX(device->txqs[i]->descriptors, ring.nb_desc) : 0;
		if (device->txqs[i]->ring != NULL)
			device->conf->txqs[i]->mbufs = device->txqs[i]->asked;
	}
}

static int
check_reach(const struct ethdev_device *device)
{
	if (ethdev_is(device, ETHDEV_GONE)) {
		ETHDEV_LOG(ERR, device, "it has been removed");
		return -ENODEV;
	}
	if (ethdev_is(device, ETHDEV_RECOVERING)) {
		ETHDEV_LOG(ERR, device, "it is recovering from an error; try again");
		return -EAGAIN;
	}
	return 0;
}

int
ethdev_reset(struct ethdev_device *device)
{
	bool needed = ethdev_is(device, ETHDEV_NEEDS_RESET);
	int ret = check_reach(device);

	if (ret != 0)
		return ret;
	/* First, so that a request which comes during the reset is not lost. */
	ethdev_block(device, ETHDEV_NEEDS_RESET, false);
	ret = rte_eth_dev_reset(device->id);
	/* For a driver without the call, the stop and the next start are all the reset there is. */
	if (ret == -ENOTSUP)
		return 0;
	if (ret != 0) {
		ETHDEV_LOG(ERR, device, "cannot reset it: %s", rte_strerror(-ret));
		if (needed)
			ethdev_block(device, ETHDEV_NEEDS_RESET, true);
		return ret;
	}
	rte_eth_macaddr_get(device->id, &device->address);
	device->holds_link_down = false;
	return 0;
}

int
ethdev_start(struct ethdev_device *device, const struct tack_rail_conf *conf)
{
	int ret =
		ethdev_is(device, ETHDEV_NEEDS_RESET) ? ethdev_reset(device) : check_reach(device);

	/* Ethdev would read no queues at all as a wish for the default number. */
	if (ret != 0 || (conf->rxq_count == 0 && conf->txq_count == 0))
		return ret;
	ethdev_finish_stop(device);
	device->conf = conf;
	memset(device->kernel_counted, 0xff, sizeof(device->kernel_counted));
	ret = make_queues(device, conf);
	if (ret == 0)
		ret = launch(device);
	if (ret == 0)
		report_rings(device);
	for (uint16_t i = 0; ret == 0 && ethdev_needs_budget(device) && i < device->txq_count; i++)
		ret = ethdev_budget_start(device, device->txqs[i]);
	if (ret != 0)
		ethdev_stop(device);
	return ret;
}

void
ethdev_stop(struct ethdev_device *device)
{
	if (!ethdev_is(device, ETHDEV_HALTED))
		halt(device);
	free_queues(device);
}

void
ethdev_finish_stop(struct ethdev_device *device)
{
	if (!ethdev_is(device, ETHDEV_DESTROYED | ETHDEV_RECOVERING) &&
	    rte_eth_devices[device->id].data->dev_started)
		rte_eth_dev_stop(device->id);
}
