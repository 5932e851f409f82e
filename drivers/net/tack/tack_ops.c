/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The ethdev operations on a whole port, and the tables of all operations. Any thread may call
 * them; those that touch what can change take the port's lock.
 */

#include <rte_cycles.h>

#include <tack_ptype.h>

#include "report/telemetry.h"
#include "rte_pmd_tack.h"
#include "steer/filter.h"
#include "steer/flow.h"
#include "steer/rss.h"
#include "tack_card.h"
#include "tack_control.h"
#include "tack_create.h"
#include "tack_intr.h"
#include "tack_lock.h"
#include "tack_ops.h"
#include "tack_queue.h"
#include "tack_queue_ops.h"
#include "tack_rails.h"
#include "tack_rx.h"
#include "tack_rx_plan.h"
#include "tack_stats.h"
#include "tack_tx.h"

#define SOFTWARE_RX_OFFLOADS                                                                       \
	(RTE_ETH_RX_OFFLOAD_CHECKSUM | RTE_ETH_RX_OFFLOAD_VLAN_STRIP |                             \
	 RTE_ETH_RX_OFFLOAD_VLAN_FILTER | RTE_ETH_RX_OFFLOAD_TIMESTAMP | TACK_RX_TUNNEL_OFFLOADS)
#define SOFTWARE_TX_OFFLOADS                                                                       \
	(RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM |                            \
	 RTE_ETH_TX_OFFLOAD_TCP_CKSUM | RTE_ETH_TX_OFFLOAD_TCP_TSO |                               \
	 RTE_ETH_TX_OFFLOAD_VLAN_INSERT | RTE_ETH_TX_OFFLOAD_OUTER_UDP_CKSUM |                     \
	 TACK_TX_TUNNEL_OFFLOADS)
#define BURST_SIZE 32

static void
add_offload_info(const struct tack_port *port, struct rte_eth_dev_info *info)
{
	info->rx_offload_capa = port->caps.rx_offloads;
	info->tx_offload_capa = port->caps.tx_offloads;
	info->max_lro_pkt_size = port->caps.max_lro_size;
	if (port->args.soft_offloads) {
		info->rx_offload_capa |= SOFTWARE_RX_OFFLOADS;
		info->tx_offload_capa |= SOFTWARE_TX_OFFLOADS;
		return;
	}
	info->rx_offload_capa &= ~port->caps.soft_rx_offloads;
	if (!tack_has_device_clock(port))
		info->rx_offload_capa &= ~RTE_ETH_RX_OFFLOAD_TIMESTAMP;
}

static void
add_steering_info(struct rte_eth_dev_info *info)
{
	info->rx_offload_capa |= RTE_ETH_RX_OFFLOAD_RSS_HASH;
	/* Applications give a queue the port's offloads, this one even with no RSS. */
	info->rx_queue_offload_capa |= RTE_ETH_RX_OFFLOAD_RSS_HASH;
	TACK_OFFER_TOEPLITZ(info);
	info->dev_capa |= RTE_ETH_DEV_CAPA_FLOW_RULE_KEEP;
	info->flow_type_rss_offloads = TACK_RSS_OFFLOADS | TACK_RSS_MODIFIERS;
	info->hash_key_size = TACK_RSS_KEY_SIZE;
	info->reta_size = TACK_RSS_TABLE_SIZE;
}

static int
info_get(struct rte_eth_dev *dev, struct rte_eth_dev_info *info)
{
	const struct tack_port *port = tack_port_of(dev);
	const struct tack_rail_caps *caps = &port->caps;
	const struct rte_eth_dev_portconf preferred = {
		.burst_size = BURST_SIZE,
		.ring_size = RTE_MIN(TACK_DEFAULT_DESCRIPTORS, caps->max_descriptors),
		.nb_queues = 1,
	};
	const struct rte_eth_desc_lim limits = {
		.nb_max = caps->max_descriptors,
		.nb_min = 1,
		.nb_align = 1,
		.nb_seg_max = caps->max_tso_segments,
		.nb_mtu_seg_max = caps->max_segments,
	};

	/* Where a rail has fewer, hand-off feeds the other Rx queues, and Tx queues share. */
	info->max_rx_queues = TACK_MAX_QUEUES;
	info->max_tx_queues = caps->max_tx_queues > 0 ? TACK_MAX_QUEUES : 0;
	info->max_mac_addrs = TACK_MAX_ADDRESSES;
	info->min_rx_bufsize = RTE_ETHER_MIN_LEN;
	info->min_mtu = RTE_ETHER_MIN_MTU;
	info->max_mtu = caps->max_mtu;
	info->max_rx_pktlen = caps->max_mtu + caps->frame_overhead;
	info->rx_desc_lim = info->tx_desc_lim = limits;
	info->default_rxportconf = info->default_txportconf = preferred;
	add_offload_info(port, info);
	add_steering_info(info);
	info->speed_capa = atomic_load(&port->speeds);
	return 0;
}

static int
check_configuration(const struct tack_port *port)
{
	const struct rte_eth_conf *conf = &port->data->dev_conf;

	if ((conf->rxmode.mq_mode & ~RTE_ETH_MQ_RX_RSS_FLAG) != 0 ||
	    conf->txmode.mq_mode != RTE_ETH_MQ_TX_NONE) {
		TACK_PORT_LOG(ERR, port, "DCB and VMDq are not supported");
		return -ENOTSUP;
	}
	if ((conf->link_speeds & RTE_ETH_LINK_SPEED_FIXED) != 0) {
		TACK_PORT_LOG(ERR, port, "the link's speed cannot be fixed");
		return -ENOTSUP;
	}
	if (conf->lpbk_mode != 0) {
		TACK_PORT_LOG(ERR, port,
			      "lpbk_mode is not supported; a port with no rail loops back");
		return -ENOTSUP;
	}
	for (unsigned int i = 0; conf->intr_conf.rxq != 0 && i < port->rail_count; i++) {
		if (!port->rails[i].rail.caps.rx_interrupts) {
			TACK_PORT_LOG(ERR, port, "%s has no Rx interrupts",
				      port->rails[i].rail.name);
			return -ENOTSUP;
		}
	}
	return tack_flow_fits(port, port->data->nb_rx_queues) ? tack_rss_check(port) : -EBUSY;
}

static int
register_timestamps(struct tack_port *port)
{
	if ((port->data->dev_conf.rxmode.offloads & RTE_ETH_RX_OFFLOAD_TIMESTAMP) == 0 ||
	    rte_mbuf_dyn_rx_timestamp_register(&port->timestamps.offset, &port->timestamps.flag) ==
		    0)
		return 0;
	TACK_PORT_LOG(ERR, port, "mbufs have no room for timestamps");
	return -ENOSPC;
}

static int
read_clock(struct rte_eth_dev *dev, uint64_t *clock)
{
	struct tack_port *port = tack_port_of(dev);
	struct tack_rail *rail = &port->rails[0].rail;
	int ret;

	if (!tack_has_device_clock(port)) {
		*clock = rte_rdtsc();
		return 0;
	}
	if (rte_eal_process_type() != RTE_PROC_PRIMARY)
		return -ENOTSUP;
	tack_port_lock(dev);
	ret = rail->ops->read_clock != NULL ? rail->ops->read_clock(rail, clock) : -ENODEV;
	tack_port_unlock(port);
	return ret;
}

static int
configure(struct rte_eth_dev *dev)
{
	const struct rte_eth_conf *conf = &dev->data->dev_conf;
	struct tack_port *port = tack_port_lock(dev);
	struct tack_rail_settings old = port->settings, settings = old;
	int ret = check_configuration(port);

	settings.mtu = conf->rxmode.mtu;
	settings.vlan_strip = (conf->rxmode.offloads & RTE_ETH_RX_OFFLOAD_VLAN_STRIP) != 0;
	if (ret == 0)
		ret = register_timestamps(port);
	if (ret == 0)
		ret = tack_port_set(port, &settings);
	if (ret == 0) {
		ret = tack_intr_setup(port, conf->intr_conf.rxq != 0 ? dev->data->nb_rx_queues : 0);
		if (ret != 0)
			tack_port_set(port, &old);
	}
	if (ret == 0) {
		dev->data->scattered_rx = (conf->rxmode.offloads & RTE_ETH_RX_OFFLOAD_SCATTER) != 0;
		port->interrupts = conf->intr_conf;
		/* The next start puts the table into force. */
		port->steering->queue_count = dev->data->nb_rx_queues;
		tack_rss_configure(port);
		tack_filter_configure(port);
	}
	tack_port_unlock(port);
	return ret;
}

static void
warn_of_small_buffers(const struct tack_port *port)
{
	for (uint16_t i = 0; port->data->scattered_rx == 0 && i < port->data->nb_rx_queues; i++) {
		int room = rte_pktmbuf_data_room_size(port->rxqs[i]->pool) - RTE_PKTMBUF_HEADROOM;

		if (room < port->settings.mtu + RTE_ETHER_HDR_LEN) {
			TACK_PORT_LOG(WARNING, port,
				      "the MTU is %u, but without scattered Rx queue %u takes "
				      "frames of at most %d bytes",
				      port->settings.mtu, i, room);
			return;
		}
	}
}

static int
start(struct rte_eth_dev *dev)
{
	struct tack_port *port = tack_port_lock(dev);
	int ret = tack_port_start(port);

	if (ret == 0)
		warn_of_small_buffers(port);
	tack_port_unlock(port);
	return ret;
}

static int
stop(struct rte_eth_dev *dev)
{
	struct tack_port *port = tack_port_lock(dev);

	tack_port_stop(port);
	tack_port_unlock(port);
	return 0;
}

/* Ethdev has stopped the port. Its settings and queues stay. Returns the first failure. */
static int
reset(struct rte_eth_dev *dev)
{
	struct tack_port *port = tack_port_lock(dev);
	int ret = 0;

	tack_rails_retire(port);
	for (unsigned int i = 0; i < port->rail_count; i++) {
		struct tack_rail *rail = &port->rails[i].rail;
		int failure = rail->ops->reset != NULL ? rail->ops->reset(rail) : 0;

		ret = ret != 0 ? ret : failure;
		/* Even a request that follows at once is a new one. */
		port->rails[i].reported_reset &= failure != 0;
	}
	tack_port_refresh(port);
	tack_port_unlock(port);
	return ret;
}

/* Applies settings that were copied from a locked port, and unlocks it. */
static int
commit(struct tack_port *port, const struct tack_rail_settings *settings)
{
	int ret = tack_port_set(port, settings);

	tack_port_unlock(port);
	return ret;
}

static int
set_link(struct rte_eth_dev *dev, bool up)
{
	struct tack_port *port = tack_port_lock(dev);
	struct tack_rail_settings settings = port->settings;

	settings.enabled = up;
	return commit(port, &settings);
}

static int
set_link_up(struct rte_eth_dev *dev)
{
	return set_link(dev, true);
}

static int
set_link_down(struct rte_eth_dev *dev)
{
	return set_link(dev, false);
}

static int
mtu_set(struct rte_eth_dev *dev, uint16_t mtu)
{
	struct tack_port *port = tack_port_lock(dev);
	struct tack_rail_settings settings = port->settings;
	int ret;

	settings.mtu = mtu;
	ret = tack_port_set(port, &settings);
	if (ret == 0 && port->started)
		warn_of_small_buffers(port);
	tack_port_unlock(port);
	return ret;
}

/*
 * Parsing costs more than a port= rail itself, and an application cannot count on types that it
 * has not asked about. So until it does, packets keep those that their device gave them.
 */
static void
note_interest_in_types(struct tack_port *port)
{
	struct tack_rail_settings settings = port->settings;

	if (settings.types_asked || rte_eal_process_type() != RTE_PROC_PRIMARY)
		return;
	settings.types_asked = true;
	if (tack_port_set(port, &settings) == 0 && !port->caps.packet_types)
		tack_rx_replan(port);
}

static int
ptypes_set(struct rte_eth_dev *dev, uint32_t mask)
{
	struct tack_port *port = tack_port_lock(dev);
	struct tack_rail_settings settings;

	if (mask != RTE_PTYPE_UNKNOWN)
		note_interest_in_types(port);
	settings = port->settings;
	settings.packet_types = mask != RTE_PTYPE_UNKNOWN;
	return commit(port, &settings);
}

static const uint32_t *
ptypes_get(TACK_PTYPES_PARAMETERS)
{
	struct tack_port *port = tack_port_lock(dev);

	note_interest_in_types(port);
	tack_port_unlock(port);
	TACK_PTYPES_SET_COUNT(TACK_PTYPE_COUNT);
	return tack_ptypes;
}

/* There is no negotiation to wait for: a link is down for as long as its peer is absent. */
static int
link_update(struct rte_eth_dev *dev, __rte_unused int wait)
{
	struct tack_port *port;

	if (rte_eal_process_type() != RTE_PROC_PRIMARY)
		return 0;
	port = tack_port_lock(dev);
	tack_port_refresh(port);
	tack_port_unlock(port);
	return 0;
}

static int
is_removed(struct rte_eth_dev *dev)
{
	struct tack_port *port = tack_port_lock(dev);
	bool removed = tack_port_is_removed(port);

	tack_port_unlock(port);
	return removed;
}

/* Telemetry serves this too. */
static int
priv_dump(struct rte_eth_dev *dev, FILE *file)
{
	char *text = NULL;
	size_t size;
	FILE *memory = open_memstream(&text, &size);
	int ret;

	if (memory == NULL)
		return -ENOMEM;
	ret = rte_pmd_tack_dump(dev->data->port_id, memory);
	if (fclose(memory) != 0)
		ret = -ENOMEM;
	for (const char *rest = text; ret == 0 && *rest != '\0';) {
		char part[RTE_TEL_MAX_STRING_LEN];

		rest = tack_telemetry_text(part, rest);
		fputs(part, file);
	}
	free(text);
	return ret;
}

/* These follow no pointer that is private to the primary process. */
#define SHARED_OPS                                                                                 \
	.eth_dev_priv_dump = priv_dump, .dev_close = tack_dev_close, .dev_infos_get = info_get,    \
	.dev_supported_ptypes_get = ptypes_get, .link_update = link_update,                        \
	.is_removed = is_removed, .stats_get = tack_stats_get, .stats_reset = tack_stats_reset,    \
	.xstats_get = tack_xstats_get, .xstats_get_names = tack_xstats_get_names,                  \
	.xstats_reset = tack_stats_reset, .rxq_info_get = tack_rxq_info,                           \
	.txq_info_get = tack_txq_info, .rx_burst_mode_get = tack_rxq_burst_mode,                   \
	.tx_burst_mode_get = tack_txq_burst_mode, .rss_hash_conf_get = tack_rss_hash_get,          \
	.reta_query = tack_reta_query, .fw_version_get = tack_firmware_get,                        \
	.read_clock = read_clock

/* Ethdev refuses with -ENOTSUP whatever is missing here. */
const struct eth_dev_ops tack_secondary_ops = { SHARED_OPS };

const struct eth_dev_ops tack_primary_ops = {
	SHARED_OPS,
	.dev_configure = configure,
	.dev_start = start,
	.dev_stop = stop,
	.dev_reset = reset,
	.dev_set_link_up = set_link_up,
	.dev_set_link_down = set_link_down,
	.dev_ptypes_set = ptypes_set,
	.mtu_set = mtu_set,
	.get_monitor_addr = tack_rx_monitor,
	.rx_queue_setup = tack_rxq_setup,
	.tx_queue_setup = tack_txq_setup,
	.rx_queue_release = tack_rxq_release,
	.tx_queue_release = tack_txq_release,
	.rx_queue_start = tack_rxq_start,
	.rx_queue_stop = tack_rxq_stop,
	.tx_queue_start = tack_txq_start,
	.tx_queue_stop = tack_txq_stop,
	.rx_queue_intr_enable = tack_rx_intr_enable,
	.rx_queue_intr_disable = tack_rx_intr_disable,
	.tx_done_cleanup = tack_tx_done_cleanup,
	.promiscuous_enable = tack_promiscuous_enable,
	.promiscuous_disable = tack_promiscuous_disable,
	.allmulticast_enable = tack_allmulticast_enable,
	.allmulticast_disable = tack_allmulticast_disable,
	.mac_addr_set = tack_mac_set,
	.mac_addr_add = tack_mac_add,
	.mac_addr_remove = tack_mac_remove,
	.set_mc_addr_list = tack_multicast_set,
	.vlan_filter_set = tack_vlan_filter_set,
	.vlan_offload_set = tack_vlan_offload_set,
	.rss_hash_update = tack_rss_hash_update,
	.reta_update = tack_reta_update,
	.flow_ctrl_get = tack_pause_get,
	.flow_ctrl_set = tack_pause_set,
	.flow_ops_get = tack_flow_ops_get,
};
