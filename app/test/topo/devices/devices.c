/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Ports, pools and traffic for the tests, and their removal after each. */

#include "devices.h"

#define MOST 8

const char *folder;
static char vdevs[MOST][RTE_ETH_NAME_MAX_LEN];
static struct rte_mempool *pools[MOST];
static unsigned int vdev_count, pool_count, arrived;

struct rte_mempool *
new_pool(unsigned int mbufs)
{
	char name[RTE_MEMPOOL_NAMESIZE];

	snprintf(name, sizeof(name), "pool%u", pool_count);
	pools[pool_count] =
		rte_pktmbuf_pool_create(name, mbufs, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0);
	assert_non_null(pools[pool_count]);
	return pools[pool_count++];
}

void
free_last_pool(void)
{
	rte_mempool_free(pools[--pool_count]);
}

uint16_t
attach(const char *name, const char *devargs)
{
	char text[256];
	uint16_t id;

	snprintf(text, sizeof(text), devargs, folder);
	assert_ok(rte_eal_hotplug_add("vdev", name, text));
	snprintf(vdevs[vdev_count++], sizeof(vdevs[0]), "%s", name);
	assert_ok(rte_eth_dev_get_port_by_name(name, &id));
	return id;
}

int
dismantle(void **state __rte_unused)
{
	unsigned int missing = 0;
	uint16_t id;

	while (vdev_count > 0) {
		if (rte_eth_dev_get_port_by_name(vdevs[--vdev_count], &id) == 0)
			rte_eth_dev_stop(id);
		rte_eal_hotplug_remove("vdev", vdevs[vdev_count]);
	}
	while (pool_count > 0) {
		missing += rte_mempool_in_use_count(pools[--pool_count]);
		rte_mempool_free(pools[pool_count]);
	}
	arrived = 0;
	return missing != 0;
}

int
try_start(uint16_t port, struct rte_eth_conf conf, uint16_t queues, uint16_t ring,
	  struct rte_mempool *pool)
{
	assert_ok(rte_eth_dev_configure(port, queues, queues, &conf));
	for (uint16_t i = 0; i < queues; i++) {
		assert_ok(rte_eth_rx_queue_setup(port, i, ring, SOCKET_ID_ANY, NULL, pool));
		assert_ok(rte_eth_tx_queue_setup(port, i, ring, SOCKET_ID_ANY, NULL));
	}
	return rte_eth_dev_start(port);
}

uint16_t
start(uint16_t port, struct rte_mempool *pool)
{
	assert_ok(try_start(port, (struct rte_eth_conf){ 0 }, 1, RING, pool));
	return port;
}

bool
is_up(uint16_t port)
{
	struct rte_eth_link link;

	return rte_eth_link_get_nowait(port, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
}

struct rte_eth_stats
stats_of(uint16_t port)
{
	struct rte_eth_stats stats;

	assert_ok(rte_eth_stats_get(port, &stats));
	return stats;
}

struct rte_mbuf *
frame(struct rte_mempool *pool, unsigned int length)
{
	struct rte_mbuf *head = NULL;

	for (unsigned int part; length > 0; length -= part) {
		struct rte_mbuf *pkt = rte_pktmbuf_alloc(pool);

		part = RTE_MIN(length, (unsigned int)RTE_MBUF_DEFAULT_DATAROOM);
		memset(rte_pktmbuf_append(pkt, part), 0xff, part);
		if (head == NULL)
			head = pkt;
		else
			rte_pktmbuf_chain(head, pkt);
	}
	return head;
}

struct rte_mbuf *
tso_packet(struct rte_mempool *pool, uint32_t number)
{
	struct rte_mbuf *pkt = frame(pool, sizeof(struct tcp_headers) + TSO_FRAMES * MSS);
	struct tcp_headers *headers = rte_pktmbuf_mtod(pkt, struct tcp_headers *);

	headers->ether.ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV4);
	headers->ip = (struct rte_ipv4_hdr){
		.version_ihl = RTE_IPV4_VHL_DEF,
		.total_length = rte_cpu_to_be_16(pkt->pkt_len - sizeof(headers->ether)),
		.next_proto_id = IPPROTO_TCP,
	};
	headers->tcp = (struct rte_tcp_hdr){
		.sent_seq = rte_cpu_to_be_32(number * TSO_FRAMES * MSS),
		.data_off = sizeof(headers->tcp) << 2,
	};
	pkt->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_TCP_SEG;
	pkt->tx_offload = rte_mbuf_tx_offload(sizeof(headers->ether), sizeof(headers->ip),
					      sizeof(headers->tcp), MSS, 0, 0, 0);
	return pkt;
}

void
send_one(uint16_t port, struct rte_mbuf *pkt)
{
	WAIT_FOR(rte_eth_tx_burst(port, 0, &pkt, 1) == 1);
}

void
send_many(uint16_t port, struct rte_mempool *pool, unsigned int length, unsigned int count)
{
	while (count-- > 0)
		send_one(port, frame(pool, length));
}

unsigned int
drain(uint16_t port, struct rte_mempool *pool)
{
	for (uint16_t queue = 0; queue < rte_eth_devices[port].data->nb_rx_queues; queue++) {
		for (struct rte_mbuf *pkt; rte_eth_rx_burst(port, queue, &pkt, 1) == 1; arrived++) {
			assert_ptr_equal(pkt->pool, pool);
			assert_int_equal(rte_mbuf_refcnt_read(pkt), 1);
			assert_int_equal(pkt->ol_flags & RTE_MBUF_F_TX_OFFLOAD_MASK, 0);
			rte_pktmbuf_free(pkt);
		}
	}
	return arrived;
}

unsigned int
fill(uint16_t port, struct rte_mempool *pool, unsigned int length, unsigned int most)
{
	for (unsigned int sent = 0; sent < most; sent++) {
		struct rte_mbuf *pkt;

		assert_true(rte_mempool_avail_count(pool) > length / RTE_MBUF_DEFAULT_DATAROOM + 1);
		pkt = frame(pool, length);
		*rte_pktmbuf_mtod_offset(pkt, uint32_t *, 16) = sent;
		if (rte_eth_tx_burst(port, 0, &pkt, 1) == 0) {
			rte_pktmbuf_free(pkt);
			return sent;
		}
	}
	return most;
}

void
expect_numbered(uint16_t port, unsigned int length, unsigned int count)
{
	struct rte_mbuf *pkt;

	for (unsigned int i = 0; i < count; i++) {
		uint8_t last;

		WAIT_FOR(rte_eth_rx_burst(port, 0, &pkt, 1) == 1);
		assert_int_equal(pkt->pkt_len, length);
		assert_int_equal(*rte_pktmbuf_mtod_offset(pkt, uint32_t *, 16), i);
		assert_int_equal(*(const uint8_t *)rte_pktmbuf_read(pkt, length - 1, 1, &last),
				 0xff);
		rte_pktmbuf_free(pkt);
	}
	assert_int_equal(rte_eth_rx_burst(port, 0, &pkt, 1), 0);
}

struct rte_eth_conf
with_mtu(uint16_t mtu)
{
	return (struct rte_eth_conf){ .rxmode = { .mtu = mtu,
						  .offloads = RTE_ETH_RX_OFFLOAD_SCATTER },
				      .txmode.offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS };
}
