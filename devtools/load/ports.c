/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The ports, the pool and the packets that every job of connectx-load uses. One thread. */

#include <stdlib.h>
#include <string.h>

#include <rte_cycles.h>
#include <rte_ethdev.h>
#include <rte_ip.h>
#include <rte_string_fns.h>
#include <rte_udp.h>

#include "load.h"

struct headers {
	struct rte_ether_hdr ether;
	struct rte_ipv4_hdr ip;
	struct rte_udp_hdr udp;
} __attribute__((packed, aligned(2)));

static struct rte_mempool *pool;

uint64_t
after_ms(uint64_t ms)
{
	return rte_rdtsc() + rte_get_tsc_hz() / MS_PER_S * ms;
}

void
start_port(uint16_t port, uint16_t queues, uint16_t descriptors, bool fast_free)
{
	struct rte_eth_conf conf = {
		.txmode.offloads = fast_free ? RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE : 0,
	};
	uint64_t deadline = after_ms(PATIENCE_S * MS_PER_S);
	struct rte_eth_link link;

	require(rte_eth_dev_configure(port, 1, queues, &conf) == 0 &&
			rte_eth_rx_queue_setup(port, 0, descriptors, 0, NULL, pool) == 0,
		"configure a port");
	for (uint16_t queue = 0; queue < queues; queue++)
		require(rte_eth_tx_queue_setup(port, queue, descriptors, 0, NULL) == 0,
			"set up a Tx queue");
	require(rte_eth_dev_start(port) == 0, "start a port");
	while (rte_eth_link_get_nowait(port, &link) != 0 || link.link_status == 0) {
		require(rte_rdtsc() < deadline, "get a link");
		rte_delay_us_sleep(1000);
	}
}

/* UDP to a unicast address; port 1's, if `to_peer`. */
static void
write_headers(struct rte_mempool *owner __rte_unused, void *to_peer, void *mbuf,
	      unsigned int index __rte_unused)
{
	struct headers *headers = rte_pktmbuf_mtod((struct rte_mbuf *)mbuf, struct headers *);
	struct rte_ether_addr peer = { { 0x02, 0, 0, 0, 0, 0x01 } };
	struct rte_ipv4_hdr ip = {
		.version_ihl = RTE_IPV4_VHL_DEF,
		.total_length = RTE_BE16(SMALL_PACKET - sizeof(headers->ether)),
		.time_to_live = 1,
		.next_proto_id = IPPROTO_UDP,
		.src_addr = RTE_BE32(RTE_IPV4(198, 18, 0, 1)),
		.dst_addr = RTE_BE32(RTE_IPV4(198, 18, 0, 2)),
	};

	if (*(bool *)to_peer)
		rte_eth_macaddr_get(1, &peer);
	ip.hdr_checksum = rte_ipv4_cksum(&ip);
	*headers = (struct headers){
		.ether = { peer, { { 0x02 } }, RTE_BE16(RTE_ETHER_TYPE_IPV4) },
		.ip = ip,
		.udp = { RTE_BE16(9), RTE_BE16(9),
			 RTE_BE16(SMALL_PACKET - offsetof(struct headers, udp)), 0 },
	};
}

void
create_pool(unsigned int mbufs, bool to_peer)
{
	pool = rte_pktmbuf_pool_create("load", mbufs, 256, 0, RTE_MBUF_DEFAULT_BUF_SIZE,
				       SOCKET_ID_ANY);
	require(pool != NULL, "create a pool");
	rte_mempool_obj_iter(pool, write_headers, &to_peer);
}

struct traffic
traffic_from(char *sizes)
{
	struct traffic traffic = { 0 };
	char *words[MOST_SIZES];

	traffic.size_count = rte_strsplit(sizes, strlen(sizes), words, MOST_SIZES, ',');
	for (unsigned int i = 0; i < traffic.size_count; i++) {
		traffic.sizes[i] = strtoul(words[i], NULL, 0);
		require(traffic.sizes[i] <= RTE_ETHER_MAX_LEN, "send a packet that long");
	}
	return traffic;
}

void
make_packets(struct traffic *traffic, struct rte_mbuf **pkts, uint16_t count)
{
	require(rte_pktmbuf_alloc_bulk(pool, pkts, count) == 0, "allocate mbufs");
	for (uint16_t i = 0; i < count; i++) {
		pkts[i]->pkt_len = pkts[i]->data_len = traffic->sizes[traffic->turn];
		if (++traffic->turn == traffic->size_count)
			traffic->turn = 0;
	}
}
