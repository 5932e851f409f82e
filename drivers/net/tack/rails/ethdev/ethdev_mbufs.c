/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The mbufs that the device of a port= rail holds: how many its rings take, and getting them back
 * from a driver that keeps them until it is closed. Control side; a pool or a port may be destroyed
 * on any thread, so the list of leftovers has a lock of its own.
 */

#include <string.h>

#include <ethdev_driver.h>
#include <rte_errno.h>

#include "ethdev_rail.h"

/* Drivers free and refill in batches that need rings of this size. */
#define LEAST_RX_RING 32
#define LEAST_TX_RING 64
/* Virtio does not tell the size of its rings, and fills no more than that. This is the usual. */
#define VIRTIO_RING 256

/* Devices that were given back, and may still hold mbufs of these pools. */
static struct leftovers {
	const struct rte_mempool *pools[TACK_MAX_QUEUES];
	const void *first_rxq; /* these two show whether anyone has set the device up since */
	uint8_t conf[sizeof(struct rte_eth_conf)];
} leftovers[RTE_MAX_ETHPORTS];
static pthread_mutex_t leftovers_lock = PTHREAD_MUTEX_INITIALIZER;

/* The largest ring within `asked` that the device takes, or else its smallest. */
static uint16_t
ring_size(const struct ethdev_device *device, const struct rte_eth_desc_lim *limits, uint16_t asked,
	  uint16_t least)
{
	unsigned int align = RTE_MAX(limits->nb_align, 1), size = asked;

	if (ethdev_has(device, ETHDEV_TACK))
		return asked;
	/* Many drivers that state no alignment refuse any other size, or round it up. */
	if (align == 1 && !ethdev_has(device, ETHDEV_POSTS_NOTHING | ETHDEV_VIRTIO))
		size = rte_align32prevpow2(size);
	least = RTE_MAX(least, limits->nb_min);
	size = RTE_MAX((unsigned int)RTE_ALIGN_MUL_FLOOR(size, align),
		       (unsigned int)RTE_ALIGN_MUL_CEIL(least, align));
	return limits->nb_max != 0 ? RTE_MIN(size, limits->nb_max) : size;
}

/* Virtio frees its rings' mbufs when it negotiates its features again, and at no other time. */
static bool
empty_virtio(struct ethdev_device *device)
{
	const struct rte_eth_dev_data *data = rte_eth_devices[device->id].data;
	const uint64_t sums = RTE_ETH_TX_OFFLOAD_TCP_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
	struct rte_eth_conf plain = { .rxmode.mtu = data->mtu }, other = plain;

	if (!data->dev_configured)
		return false;
	other.txmode.offloads = device->info.tx_offload_capa & sums;
	other.intr_conf.rxq = other.txmode.offloads == 0;
	/* At least one of the two differs from what it has. */
	if (rte_eth_dev_configure(device->id, data->nb_rx_queues, data->nb_tx_queues, &other) !=
		    0 ||
	    rte_eth_dev_configure(device->id, data->nb_rx_queues, data->nb_tx_queues, &plain) != 0)
		return false;
	memset(device->stock, 0, sizeof(device->stock));
	return true;
}

static bool
stock_fits(const struct ethdev_device *device)
{
	for (uint16_t i = 0; i < TACK_MAX_QUEUES; i++) {
		const struct tack_rail_rxq *rxq =
			i < device->rxq_count ? device->conf->rxqs[i] : NULL;
		const struct ethdev_stock *stock = &device->stock[i];

		if (rxq == NULL ? stock->pool != NULL
				: stock->pool != rxq->pool || stock->asked != rxq->descriptors)
			return false;
	}
	return true;
}

/* Returns the first Rx queue whose pool cannot fill all of its rings, or NULL. */
static const struct ethdev_queue *
find_starved(const struct ethdev_device *device, unsigned int *needed)
{
	for (uint16_t i = 0; i < device->rxq_count; i++) {
		*needed = 0;
		for (uint16_t other = 0; other < device->rxq_count; other++)
			if (device->rxqs[other]->pool == device->rxqs[i]->pool)
				*needed += device->rxqs[other]->descriptors;
		if (rte_mempool_avail_count(device->rxqs[i]->pool) < *needed)
			return device->rxqs[i];
	}
	return NULL;
}

static int
check_pools(struct ethdev_device *device)
{
	const struct ethdev_queue *starved;
	unsigned int needed;

	if (ethdev_has(device, ETHDEV_VIRTIO) && find_starved(device, &needed) != NULL)
		for (uint16_t i = 0; i < device->rxq_count; i++)
			device->rxqs[i]->descriptors =
				RTE_MIN(device->rxqs[i]->descriptors, VIRTIO_RING);
	starved = find_starved(device, &needed);
	if (starved == NULL)
		return 0;
	ETHDEV_LOG(ERR, device, "its Rx rings need %u mbufs of pool %s, which has %u free", needed,
		   starved->pool->name, rte_mempool_avail_count(starved->pool));
	return -ENOMEM;
}

int
ethdev_plan_rings(struct ethdev_device *device)
{
	const struct tack_rail_conf *conf = device->conf;
	bool stocked = ethdev_has(device, ETHDEV_VIRTIO) && stock_fits(device);
	int ret = 0;

	for (uint16_t i = 0; i < device->txq_count; i++)
		device->txqs[i]->descriptors = ring_size(device, &device->info.tx_desc_lim,
							 conf->txqs[i]->descriptors, LEAST_TX_RING);
	for (uint16_t i = 0; i < device->rxq_count; i++)
		device->rxqs[i]->descriptors =
			stocked ? device->stock[i].mbufs
				: ring_size(device, &device->info.rx_desc_lim,
					    conf->rxqs[i]->descriptors, LEAST_RX_RING);
	if (stocked)
		return 0;
	if (ethdev_has(device, ETHDEV_VIRTIO) && device->stock[0].pool != NULL)
		empty_virtio(device);
	/* A Tack port knows better whether it posts buffers, and checks for itself. */
	if (!ethdev_has(device, ETHDEV_POSTS_NOTHING | ETHDEV_TACK))
		ret = check_pools(device);
	return ret;
}

void
ethdev_note_stock(struct ethdev_device *device)
{
	memset(device->stock, 0, sizeof(device->stock));
	for (uint16_t i = 0; i < device->rxq_count; i++)
		device->stock[i] = (struct ethdev_stock){ device->rxqs[i]->pool,
							  device->conf->rxqs[i]->descriptors,
							  device->rxqs[i]->descriptors };
}

static bool
is_left_with(uint16_t id, const struct rte_mempool *pool)
{
	const struct leftovers *left = &leftovers[id];
	const struct rte_eth_dev_data *data = rte_eth_devices[id].data;
	bool listed = false;

	pthread_mutex_lock(&leftovers_lock);
	for (size_t i = 0; i < RTE_DIM(left->pools); i++)
		listed |= left->pools[i] == pool;
	listed = listed && !data->dev_started && data->owner.id == RTE_ETH_DEV_NO_OWNER &&
		 data->nb_rx_queues > 0 && data->rx_queues[0] == left->first_rxq &&
		 memcmp((const uint8_t *)&data->dev_conf, left->conf, sizeof(left->conf)) == 0;
	pthread_mutex_unlock(&leftovers_lock);
	return listed;
}

/* The application never listed the device, so it does not know to close it before the pool goes. */
static void
on_pool_event(enum rte_mempool_event event, struct rte_mempool *pool, void *argument __rte_unused)
{
	for (uint16_t id = 0; event == RTE_MEMPOOL_EVENT_DESTROY && id < RTE_MAX_ETHPORTS; id++) {
		if (!is_left_with(id, pool) || rte_mempool_full(pool))
			continue;
		TACK_LOG(INFO, "closing port %u, which may hold mbufs of pool %s", id, pool->name);
		rte_eth_dev_close(id);
	}
}

void
ethdev_take_mbufs_back(struct ethdev_device *device)
{
	const struct rte_eth_dev_data *data = rte_eth_devices[device->id].data;
	struct leftovers *left = &leftovers[device->id];

	if (ethdev_has(device, ETHDEV_FREES_AT_STOP) ||
	    (ethdev_has(device, ETHDEV_VIRTIO) && !ethdev_is(device, ETHDEV_OUT_OF_REACH) &&
	     empty_virtio(device)) ||
	    device->stock[0].pool == NULL || data->nb_rx_queues == 0)
		return;
	pthread_mutex_lock(&leftovers_lock);
	for (size_t i = 0; i < RTE_DIM(left->pools); i++)
		left->pools[i] = device->stock[i].pool;
	left->first_rxq = data->rx_queues[0];
	memcpy(left->conf, &data->dev_conf, sizeof(left->conf));
	pthread_mutex_unlock(&leftovers_lock);
	if (rte_mempool_event_callback_register(on_pool_event, NULL) != 0 && rte_errno != EEXIST)
		rte_eth_dev_close(device->id);
}

void
ethdev_forget_mbufs(uint16_t id)
{
	pthread_mutex_lock(&leftovers_lock);
	memset(&leftovers[id], 0, sizeof(leftovers[id]));
	pthread_mutex_unlock(&leftovers_lock);
}
