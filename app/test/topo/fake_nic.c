/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The fake NIC's driver. Only its link is read from a second thread. */

#include <string.h>

#include <rte_malloc.h>

#include <dev_driver.h>

#include "compat.h"
#include "fake_nic.h"

#define MAX_MTU 9000

struct fake_nic fake;

static int
succeed(struct rte_eth_dev *dev __rte_unused)
{
	return 0;
}

static int
start(struct rte_eth_dev *dev __rte_unused)
{
	return fake.refuses_start ? -EIO : 0;
}

static int
reset(struct rte_eth_dev *dev __rte_unused)
{
	fake.resets++;
	return 0;
}

static int
close_device(struct rte_eth_dev *dev __rte_unused)
{
	rte_pktmbuf_free(fake.kept);
	return 0;
}

static int
get_info(struct rte_eth_dev *dev __rte_unused, struct rte_eth_dev_info *info)
{
	info->max_rx_queues = info->max_tx_queues = 128;
	info->max_mac_addrs = 1;
	info->max_mtu = MAX_MTU;
	info->max_rx_pktlen = MAX_MTU + RTE_ETHER_HDR_LEN;
	info->rx_offload_capa = RTE_ETH_RX_OFFLOAD_IPV4_CKSUM | RTE_ETH_RX_OFFLOAD_RSS_HASH |
				RTE_ETH_RX_OFFLOAD_TIMESTAMP;
	info->tx_offload_capa = RTE_ETH_TX_OFFLOAD_TCP_CKSUM | RTE_ETH_TX_OFFLOAD_MULTI_SEGS |
				RTE_ETH_TX_OFFLOAD_SECURITY;
	info->tx_desc_lim.nb_mtu_seg_max = 8;
	info->tx_desc_lim.nb_seg_max = 255;
	info->hash_key_size = FAKE_KEY_SIZE;
	info->reta_size = FAKE_TABLE_SIZE;
	info->flow_type_rss_offloads = RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_NONFRAG_IPV4_TCP;
	return 0;
}

static int
update_link(struct rte_eth_dev *dev, int wait __rte_unused)
{
	struct rte_eth_link link = { .link_speed = 25000, .link_status = !fake.link_is_down };

	return rte_eth_linkstatus_set(dev, &link);
}

static int
set_up_rxq(struct rte_eth_dev *dev, uint16_t queue, uint16_t size __rte_unused,
	   unsigned int node __rte_unused, const struct rte_eth_rxconf *conf __rte_unused,
	   struct rte_mempool *pool)
{
	dev->data->rx_queues[queue] = &fake;
	fake.pool = pool;
	return 0;
}

static int
set_up_txq(struct rte_eth_dev *dev, uint16_t queue, uint16_t size __rte_unused,
	   unsigned int node __rte_unused, const struct rte_eth_txconf *conf __rte_unused)
{
	dev->data->tx_queues[queue] = &fake;
	return 0;
}

static int
get_stats(TACK_STATS_PARAMETERS)
{
	RTE_SET_USED(dev);
	RTE_SET_USED(TACK_QUEUE_STATS);
	*stats = fake.stats;
	return 0;
}

static int
set_address(struct rte_eth_dev *dev __rte_unused, struct rte_ether_addr *address __rte_unused)
{
	return 0;
}

static int
set_mtu(struct rte_eth_dev *dev __rte_unused, uint16_t mtu)
{
	return mtu > 2000 ? -EBUSY : 0;
}

static int
set_hash(struct rte_eth_dev *dev __rte_unused, struct rte_eth_rss_conf *conf)
{
	if (conf->rss_key_len != FAKE_KEY_SIZE)
		return -EINVAL;
	memcpy(fake.key, conf->rss_key, FAKE_KEY_SIZE);
	fake.rss_types = conf->rss_hf;
	return 0;
}

static int
get_hash(struct rte_eth_dev *dev __rte_unused, struct rte_eth_rss_conf *conf)
{
	memcpy(conf->rss_key, fake.key, FAKE_KEY_SIZE);
	conf->rss_hf = fake.rss_types;
	return 0;
}

static int
set_table(struct rte_eth_dev *dev __rte_unused, struct rte_eth_rss_reta_entry64 *groups,
	  uint16_t size)
{
	for (unsigned int i = 0; i < size && !fake.ignores_table; i++)
		fake.table[i] = groups[i / 64].reta[i % 64];
	return 0;
}

static int
get_table(struct rte_eth_dev *dev __rte_unused, struct rte_eth_rss_reta_entry64 *groups,
	  uint16_t size)
{
	for (unsigned int i = 0; i < size; i++)
		groups[i / 64].reta[i % 64] = fake.table[i];
	return 0;
}

static uint16_t
receive(void *queue __rte_unused, struct rte_mbuf **pkts, uint16_t count)
{
	count = RTE_MIN(count, fake.waiting);
	if (rte_pktmbuf_alloc_bulk(fake.pool, pkts, count) != 0)
		return 0;
	for (uint16_t i = 0; i < count; i++)
		rte_pktmbuf_append(pkts[i], 100);
	fake.waiting -= count;
	return count;
}

static uint16_t
send_packets(void *queue __rte_unused, struct rte_mbuf **pkts, uint16_t count)
{
	count = RTE_MIN(count, FAKE_TX_RING - fake.stuck);
	if (fake.stalls)
		fake.stuck += count;
	else
		fake.stats.opackets += count;
	rte_pktmbuf_free_bulk(pkts, count);
	return count;
}

/* Refuses a checksum request without header lengths. */
static uint16_t
prepare(void *queue __rte_unused, struct rte_mbuf **pkts, uint16_t count)
{
	for (uint16_t i = 0; i < count; i++)
		if (pkts[i]->ol_flags != 0 && pkts[i]->l3_len == 0)
			return i;
	return count;
}

static int
descriptor_status(void *queue __rte_unused, uint16_t offset)
{
	return offset < fake.stuck ? RTE_ETH_TX_DESC_FULL : RTE_ETH_TX_DESC_DONE;
}

static const struct eth_dev_ops ops = {
	.dev_configure = succeed,
	.dev_start = start,
	.dev_stop = succeed,
	.dev_close = close_device,
	.dev_reset = reset,
	.dev_infos_get = get_info,
	.link_update = update_link,
	.rx_queue_setup = set_up_rxq,
	.tx_queue_setup = set_up_txq,
	.stats_get = get_stats,
	.mac_addr_set = set_address,
	.mtu_set = set_mtu,
	.promiscuous_enable = succeed,
	.promiscuous_disable = succeed,
	.allmulticast_enable = succeed,
	.allmulticast_disable = succeed,
	.rss_hash_update = set_hash,
	.rss_hash_conf_get = get_hash,
	.reta_update = set_table,
	.reta_query = get_table,
};

void
fake_nic_create(void)
{
	static const struct rte_driver driver = { .name = "net_fake" };
	static struct rte_device device = { .name = FAKE_NIC_NAME, .driver = &driver };
	struct rte_eth_dev *dev = rte_eth_dev_allocate(FAKE_NIC_NAME);

	memset(&fake, 0, sizeof(fake));
	fake.dev = dev;
	dev->device = &device;
	dev->dev_ops = &ops;
	dev->rx_pkt_burst = receive;
	dev->tx_pkt_burst = send_packets;
	dev->tx_pkt_prepare = prepare;
	dev->tx_descriptor_status = descriptor_status;
	dev->data->numa_node = 3;
	dev->data->mac_addrs = rte_zmalloc(NULL, sizeof(struct rte_ether_addr), 0);
	rte_eth_random_addr(dev->data->mac_addrs->addr_bytes);
	rte_eth_dev_probing_finish(dev);
}
