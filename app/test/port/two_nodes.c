/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * For a machine with an lcore and a NIC on each of two nodes. Sets a port up as most applications
 * do, naming its socket for every queue, and reports where packets and memory ended up.
 */

#include <linux/mempolicy.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <rte_launch.h>
#include <rte_memzone.h>

#include "rte_pmd_tack.h"
#include "tack_queue.h"

#define NODES 2
#define BURST 32
#define POOL_SIZE 8191
#define DESCRIPTORS 256
#define PATIENCE_MS 10000

static uint16_t port_id;
static struct rte_mempool *pool;

static int
use_queue(__rte_unused void *unused)
{
	uint16_t queue = rte_lcore_id();
	struct rte_pmd_tack_rxq_info rxq;
	struct rte_mbuf *pkts[BURST];

	/* A burst that meets the other queue's new plan does nothing, and so learns no node. */
	do
		rte_pktmbuf_free_bulk(pkts, rte_eth_rx_burst(port_id, queue, pkts, BURST));
	while (rte_pmd_tack_get_rxq(port_id, queue, &rxq) == 0 &&
	       rxq.node == RTE_PMD_TACK_ANY_NODE);
	if (rte_pktmbuf_alloc_bulk(pool, pkts, BURST) != 0)
		return -1;
	for (unsigned int i = 0; i < BURST; i++)
		memset(rte_pktmbuf_append(pkts[i], RTE_ETHER_MIN_LEN), 2, RTE_ETHER_MIN_LEN);
	return rte_eth_tx_burst(port_id, queue, pkts, BURST) == BURST ? 0 : -1;
}

/* The kernel's word on two pieces of memory: their node, or -1 if they differ. */
static int
node_of(const void *first, const void *second)
{
	int nodes[] = { -1, -1 };

	syscall(SYS_get_mempolicy, &nodes[0], NULL, 0, first, MPOL_F_NODE | MPOL_F_ADDR);
	syscall(SYS_get_mempolicy, &nodes[1], NULL, 0, second, MPOL_F_NODE | MPOL_F_ADDR);
	return nodes[0] == nodes[1] ? nodes[0] : -1;
}

/* A NIC's descriptors. Its driver may keep its own notes wherever the main lcore is. */
static const void *
ring_of(uint16_t nic, const char *name)
{
	char full_name[RTE_MEMZONE_NAMESIZE];
	const struct rte_memzone *zone;

	snprintf(full_name, sizeof(full_name), "eth_p%u_q0_%s", nic, name);
	zone = rte_memzone_lookup(full_name);
	return zone != NULL ? zone->addr : NULL;
}

static void
report(uint16_t queue)
{
	const struct tack_port *port = tack_port_of(&rte_eth_devices[port_id]);
	struct rte_pmd_tack_rxq_info rxq;
	struct rte_pmd_tack_txq_info txq;
	struct rte_eth_stats stats;
	uint16_t rx_nic, tx_nic;

	/* Rails go to their pollers a moment after those have learned their nodes. */
	for (int ms = 0; ms < PATIENCE_MS; ms++) {
		rte_pmd_tack_get_rxq(port_id, queue, &rxq);
		if (rxq.rail_mask == RTE_BIT32(queue))
			break;
		rte_delay_us_sleep(1000);
	}
	rte_pmd_tack_get_txq(port_id, queue, &txq);
	if (rxq.rail < 0 ||
	    rte_eth_dev_get_port_by_name(port->rails[rxq.rail].rail.name, &rx_nic) != 0 ||
	    rte_eth_dev_get_port_by_name(port->rails[txq.rail].rail.name, &tx_nic) != 0 ||
	    rte_eth_stats_get(tx_nic, &stats) != 0)
		return;
	printf("queue %u: Rx node %d polls rail %d in memory on node %d; ", queue, rxq.node,
	       rxq.rail, node_of(port->rxqs[queue]->polled[0], ring_of(rx_nic, "rx_ring")));
	printf("Tx node %d sent %" PRIu64 " by the NIC on node %d from memory on node %d\n",
	       txq.node, stats.opackets, rte_eth_dev_socket_id(tx_nic),
	       node_of(tack_txq_part(port->txqs[queue], txq.rail), ring_of(tx_nic, "tx_ring")));
}

static int
start_port(void)
{
	const struct rte_eth_conf conf = {
		.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS,
		.rx_adv_conf.rss_conf.rss_hf = RTE_ETH_RSS_IP,
	};
	int socket = rte_eth_dev_socket_id(port_id);
	struct rte_pmd_tack_rail_info rail;

	pool = rte_pktmbuf_pool_create("pool", POOL_SIZE, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, socket);
	if (pool == NULL || rte_eth_dev_configure(port_id, NODES, NODES, &conf) != 0)
		return -1;
	for (uint16_t i = 0; i < NODES; i++)
		if (rte_eth_rx_queue_setup(port_id, i, DESCRIPTORS, socket, NULL, pool) != 0 ||
		    rte_eth_tx_queue_setup(port_id, i, DESCRIPTORS, socket, NULL) != 0)
			return -1;
	if (rte_eth_dev_start(port_id) != 0)
		return -1;
	for (uint16_t i = 0; i < NODES; i++)
		while (rte_pmd_tack_get_rail(port_id, i, &rail) == 0 && !rail.up)
			rte_delay_us_sleep(1000);
	return 0;
}

int
main(int argc, char **argv)
{
	if (rte_eal_init(argc, argv) < 0 ||
	    rte_eth_dev_get_port_by_name("net_tack0", &port_id) != 0 || start_port() != 0)
		return EXIT_FAILURE;
	rte_eal_mp_remote_launch(use_queue, NULL, CALL_MAIN);
	rte_eal_mp_wait_lcore();
	for (uint16_t i = 0; i < NODES; i++)
		report(i);
	rte_eth_dev_stop(port_id);
	rte_eal_cleanup();
	return EXIT_SUCCESS;
}
