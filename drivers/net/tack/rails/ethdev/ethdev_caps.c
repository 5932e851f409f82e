/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What the device of a port= rail can do, from what its driver says and what is known of it.
 * Control side.
 */

#include <string.h>

#include "ethdev_rail.h"

/* What the port knows how to use. */
#define RX_OFFLOADS                                                                                \
	(RTE_ETH_RX_OFFLOAD_CHECKSUM | RTE_ETH_RX_OFFLOAD_SCATTER | RTE_ETH_RX_OFFLOAD_VLAN_STRIP)
#define TX_OFFLOADS (ETHDEV_TX_REQUESTS | RTE_ETH_TX_OFFLOAD_MULTI_SEGS)

#define SOFTWARE (ETHDEV_POSTS_NOTHING | ETHDEV_IGNORES_MTU | ETHDEV_FREES_AT_STOP)

/* By the start of the driver's name. */
static const struct {
	const char *name;
	unsigned int traits;
} drivers[] = {
	{ "mlx5_", ETHDEV_MLX5 | ETHDEV_FREES_AT_STOP },
	{ "net_af_packet", SOFTWARE },
	{ "net_e1000_em", ETHDEV_ONE_QUEUE },
	{ "net_memif", SOFTWARE | ETHDEV_MEMIF },
	{ "net_null", SOFTWARE | ETHDEV_ANY_LENGTH | ETHDEV_KEEPS_PACKETS },
	{ "net_pcap", SOFTWARE | ETHDEV_ANY_LENGTH | ETHDEV_KEEPS_PACKETS },
	{ "net_ring", SOFTWARE | ETHDEV_HANDS_OVER | ETHDEV_KEEPS_PACKETS },
	{ "net_tack", ETHDEV_TACK | ETHDEV_FREES_AT_STOP },
	{ "net_vhost", SOFTWARE },
	{ "net_virtio", ETHDEV_VIRTIO | ETHDEV_IGNORES_MTU },
};

static unsigned int
traits_of(const char *driver)
{
	for (size_t i = 0; i < RTE_DIM(drivers); i++)
		if (strncmp(driver, drivers[i].name, strlen(drivers[i].name)) == 0)
			return drivers[i].traits;
	return 0;
}

static uint32_t
greatest_mtu(const struct rte_eth_dev_info *info)
{
	/* A driver that states no MTU limit has one through its longest frame. */
	if (info->max_mtu == UINT16_MAX && info->max_rx_pktlen >= RTE_ETHER_MIN_LEN)
		return RTE_MIN(info->max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN,
			       (uint32_t)UINT16_MAX);
	return info->max_mtu != 0 ? info->max_mtu : RTE_ETHER_MTU;
}

/* A NIC's driver counts the CRC in its longest frame, and leaves room for two tags or fewer. */
static uint16_t
mtu_margin(const struct ethdev_device *device)
{
	int64_t overhead = (int64_t)device->info.max_rx_pktlen - RTE_ETHER_CRC_LEN -
			   greatest_mtu(&device->info);

	if (ethdev_has(device, ETHDEV_IGNORES_MTU | ETHDEV_TACK) || overhead >= TACK_FRAME_OVERHEAD)
		return 0;
	return TACK_FRAME_OVERHEAD - RTE_MAX(overhead, RTE_ETHER_HDR_LEN);
}

uint16_t
ethdev_mtu_for(const struct ethdev_device *device, uint16_t mtu)
{
	return RTE_MIN((uint32_t)mtu + device->mtu_margin, greatest_mtu(&device->info));
}

void
ethdev_limit_frames(struct ethdev_device *device)
{
	uint32_t rx = ethdev_mtu_for(device, device->settings.mtu) - device->mtu_margin +
		      TACK_FRAME_OVERHEAD;
	/* Between programs, as on a link, it is the receiver's MTU that counts. */
	uint32_t tx = ethdev_has(device, ETHDEV_IGNORES_MTU | ETHDEV_TACK) ? TACK_MAX_FRAME : rx;

	if (ethdev_has(device, ETHDEV_ANY_LENGTH))
		rx = tx = UINT32_MAX;
	atomic_store_explicit(&device->longest_rx, rx, memory_order_relaxed);
	atomic_store_explicit(&device->longest_tx, tx, memory_order_relaxed);
}

static uint16_t
segment_limit(const struct rte_eth_dev_info *info, uint16_t stated)
{
	if ((info->tx_offload_capa & RTE_ETH_TX_OFFLOAD_MULTI_SEGS) == 0)
		return 1;
	return stated != 0 ? stated : UINT16_MAX;
}

void
ethdev_survey(struct ethdev_device *device)
{
	const struct rte_eth_dev_info *info = &device->info;
	uint16_t descriptors = RTE_MIN(info->rx_desc_lim.nb_max, info->tx_desc_lim.nb_max);
	struct tack_rail_caps *caps = &device->rail->caps;

	device->traits = traits_of(info->driver_name);
	device->mtu_margin = mtu_margin(device);
	device->shortest_tx = ethdev_has(device, ETHDEV_POSTS_NOTHING) ? 1 : RTE_ETHER_HDR_LEN;
	device->sums_ip = (info->tx_offload_capa & RTE_ETH_TX_OFFLOAD_IPV4_CKSUM) != 0;
	*caps = (struct tack_rail_caps){
		.rx_offloads = info->rx_offload_capa & RX_OFFLOADS,
		.tx_offloads = info->tx_offload_capa & TX_OFFLOADS,
		.max_rx_queues = RTE_MIN(info->max_rx_queues, TACK_MAX_QUEUES),
		.max_tx_queues = RTE_MIN(info->max_tx_queues, TACK_MAX_QUEUES),
		.max_descriptors = descriptors != 0 ? descriptors : UINT16_MAX,
		.max_segments = segment_limit(info, info->tx_desc_lim.nb_mtu_seg_max),
		.max_tso_segments = segment_limit(info, info->tx_desc_lim.nb_seg_max),
		.max_mtu = RTE_MIN(greatest_mtu(info), (uint32_t)TACK_MAX_MTU),
		.rx_interrupts = ethdev_has_interrupts(device),
		.posts_rx_buffers = !ethdev_has(device, ETHDEV_POSTS_NOTHING),
		.stops_at_unoffered = true,
	};
	caps->frame_overhead = ethdev_mtu_for(device, caps->max_mtu) - device->mtu_margin +
			       TACK_FRAME_OVERHEAD - caps->max_mtu;
	if (ethdev_has(device, ETHDEV_TACK))
		caps->frame_overhead = info->max_rx_pktlen - info->max_mtu;
	if (ethdev_has(device, ETHDEV_ONE_QUEUE))
		caps->max_rx_queues = caps->max_tx_queues = 1;
	/* These tag in software, and lose a shared mbuf. Virtio cannot even stop stripping. */
	if (ethdev_has(device, ETHDEV_POSTS_NOTHING | ETHDEV_VIRTIO))
		caps->rx_offloads &= ~RTE_ETH_RX_OFFLOAD_VLAN_STRIP;
	if (ethdev_has(device, ETHDEV_POSTS_NOTHING))
		caps->tx_offloads &= ~RTE_ETH_TX_OFFLOAD_VLAN_INSERT;
	device->max_segments =
		ethdev_has(device, ETHDEV_ANY_LENGTH) ? UINT16_MAX : caps->max_segments;
	device->max_tso_segments = caps->max_tso_segments;
}
