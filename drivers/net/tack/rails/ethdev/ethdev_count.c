/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Losses that the device of a port= rail counts. It does not say which queue lost a packet, so the
 * first one takes them all. The lock is held.
 */

#include <net/if.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <rte_cycles.h>

#include "ethdev_rail.h"
#include "ethtool.h"

/* Each reading costs a card dozens of firmware commands. */
#define KERNEL_PERIOD_MS 100

/* What a ConnectX drops at its port. DPDK's statistics have none of it, and its xstats not all. */
static const struct {
	const char *name;
	bool tx;
	int reason;
} kernel_counters[ETHDEV_KERNEL_COUNTERS] = {
	{ "rx_discards_phy", false, TACK_RX_DROP_NO_BUFFER },
	{ "rx_oversize_pkts_phy", false, TACK_RX_DROP_TOO_LONG },
	{ "rx_crc_errors_phy", false, TACK_RX_DROP_DEVICE_ERROR },
	{ "tx_discards_phy", true, TACK_TX_DROP_DEVICE_ERROR },
	{ "tx_errors_phy", true, TACK_TX_DROP_DEVICE_ERROR },
};

/* Leaves the values that it cannot read. */
static void
read_kernel(struct ethdev_device *device, uint64_t *values)
{
	const char *names[ETHDEV_KERNEL_COUNTERS];
	struct tack_ethtool_index index = { 0 };
	char interface[IF_NAMESIZE];
	int fd;

	device->kernel_time = rte_get_timer_cycles();
	if (!ethdev_has(device, ETHDEV_MLX5) ||
	    if_indextoname(device->info.if_index, interface) == NULL)
		return;
	fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return;
	for (size_t i = 0; i < RTE_DIM(names); i++)
		names[i] = kernel_counters[i].name;
	tack_ethtool_read(fd, interface, &index, names, values, RTE_DIM(names));
	close(fd);
}

/* Someone may have reset the device's counters. */
static uint64_t
growth(uint64_t before, uint64_t now)
{
	return now >= before ? now - before : now;
}

static void
count(const struct ethdev_device *device, bool tx, int reason, uint64_t before, uint64_t now)
{
	if (tx && device->txq_count > 0)
		tack_count_drops(&device->txqs[0]->tx->drops[reason], growth(before, now));
	else if (!tx && device->rxq_count > 0)
		tack_count_drops(&device->rxqs[0]->rx->drops[reason], growth(before, now));
}

static void
count_kernel(struct ethdev_device *device)
{
	uint64_t now[ETHDEV_KERNEL_COUNTERS];

	memcpy(now, device->kernel_counted, sizeof(now));
	read_kernel(device, now);
	for (size_t i = 0; i < RTE_DIM(now); i++)
		if (device->kernel_counted[i] != UINT64_MAX)
			count(device, kernel_counters[i].tx, kernel_counters[i].reason,
			      device->kernel_counted[i], now[i]);
	memcpy(device->kernel_counted, now, sizeof(now));
}

static void
count_driver(struct ethdev_device *device)
{
	const struct rte_eth_stats *before = &device->counted;
	struct rte_eth_stats now;

	if (rte_eth_stats_get(device->id, &now) != 0)
		return;
	count(device, false, TACK_RX_DROP_NO_BUFFER, before->imissed, now.imissed);
	count(device, false, TACK_RX_DROP_DEVICE_ERROR, before->ierrors, now.ierrors);
	count(device, true, TACK_TX_DROP_DEVICE_ERROR, before->oerrors, now.oerrors);
	/* The burst writes this one too, but only over drivers that count none. */
	if (device->rxq_count > 0 && now.rx_nombuf != before->rx_nombuf)
		device->rxqs[0]->rx->no_mbuf += growth(before->rx_nombuf, now.rx_nombuf);
	device->finished +=
		growth(before->opackets, now.opackets) + growth(before->oerrors, now.oerrors);
	device->counted = now;
}

void
ethdev_count_from_now(struct ethdev_device *device)
{
	device->finished = 0;
	if (rte_eth_stats_get(device->id, &device->counted) != 0)
		memset(&device->counted, 0, sizeof(device->counted));
	count_kernel(device);
	device->kernel_time = 0;
	for (uint16_t i = 0; i < device->txq_count; i++)
		device->txqs[i]->sent_at_start = device->txqs[i]->tx->pointers;
}

void
ethdev_count(struct ethdev_device *device)
{
	if (ethdev_is(device, ETHDEV_IDLE))
		return;
	count_driver(device);
	if (rte_get_timer_cycles() - device->kernel_time >
	    rte_get_timer_hz() / MS_PER_S * KERNEL_PERIOD_MS)
		count_kernel(device);
}

/* Lost is what the device took and never counted, as far as its rings are still busy. */
void
ethdev_count_last(struct ethdev_device *device)
{
	uint64_t busy[TACK_MAX_QUEUES], unsent = 0;

	for (uint16_t i = 0; i < device->txq_count; i++) {
		busy[i] = ethdev_txq_settle(device->txqs[i]);
		unsent += device->txqs[i]->tx->pointers - device->txqs[i]->sent_at_start;
	}
	count_driver(device);
	count_kernel(device);
	unsent -= RTE_MIN(unsent, device->finished);
	for (uint16_t i = 0; i < device->txq_count; i++) {
		uint64_t lost = RTE_MIN(unsent, busy[i]);

		tack_count_drops(&device->txqs[i]->tx->drops[TACK_TX_DROP_FLUSHED], lost);
		unsent -= lost;
	}
}
