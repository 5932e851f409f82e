/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * One port over two sockets, with a pool on each. Each lcore sends back what its queue receives,
 * with no thought for NICs; then the program prints what crossed sockets. Its arguments are EAL's.
 * With none, two links stand in for the NICs of two nodes, so it runs on any machine.
 */

#include "ports.h"

#include <unistd.h>

#include <rte_pmd_tack.h>

#define NODES 2
#define DEMO_FLOWS 256
#define DEMO_PACKETS 64000 /* on each wire */

static uint16_t server;

/* Gives each queue the pool of its node. If the nodes are only labels, a pool is given that too. */
static void
start_server(const int *nodes, uint16_t queues, bool labels)
{
	struct rte_mempool *pools[RTE_MAX_LCORE];

	for (uint16_t i = 0; i < queues; i++) {
		char name[RTE_MEMPOOL_NAMESIZE];
		unsigned int sharers = 0;

		for (uint16_t other = 0; other < queues; other++)
			sharers += nodes[other] == nodes[i];
		snprintf(name, sizeof(name), "node%d", nodes[i]);
		pools[i] = rte_mempool_lookup(name);
		if (pools[i] == NULL)
			pools[i] = new_pool(name, sharers, nodes[i]);
		if (labels)
			pools[i]->socket_id = nodes[i];
	}
	start_port_with(server, queues, pools);
}

static void
echo(uint16_t queue)
{
	struct rte_mbuf *packets[BURST];

	send_all(server, queue, packets, rte_eth_rx_burst(server, queue, packets, BURST));
}

static int
serve(__rte_unused void *unused)
{
	while (!stopping)
		echo(rte_lcore_index(rte_lcore_id()));
	return 0;
}

static void
report(void)
{
	struct rte_pmd_tack_rail_info rail;
	struct rte_pmd_tack_rxq_info rxq;
	struct rte_pmd_tack_txq_info txq;

	for (uint16_t i = 0; rte_pmd_tack_get_rail(server, i, &rail) == 0; i++)
		printf("  rail %u on node %d is %s: %" PRIu64 " came in, %" PRIu64 " went out\n", i,
		       rail.node, rail.up ? "up" : "down", rail.rx_packets, rail.tx_packets);
	for (uint16_t i = 0; rte_pmd_tack_get_rxq(server, i, &rxq) == 0; i++) {
		uint64_t remote = rxq.remote_packets + rxq.remote_handoff_packets;

		MUST(rte_pmd_tack_get_txq(server, i, &txq));
		printf("  queue %u on node %d got %" PRIu64 " from its own node and %" PRIu64
		       " from another, and sent %" PRIu64 " on rail %d\n",
		       i, rxq.node, rxq.packets - remote, remote, txq.packets, txq.rail);
		printf("    its pool is on node %d; %" PRIu64 " came in and %" PRIu64
		       " went out by a NIC of another node than that\n",
		       rxq.pool_node, rxq.remote_pool_packets, txq.remote_pool_packets);
	}
}

/* Plays a switch, which spreads flows over the live wires whatever queue each is for. */
static void
offer_traffic(const uint16_t *wires, unsigned int live)
{
	struct rte_mbuf *packets[BURST];
	unsigned int sent = 0, answered = 0;

	MUST(rte_eth_stats_reset(server));
	while (!stopping && answered < live * DEMO_PACKETS) {
		for (; sent < live * DEMO_PACKETS && sent < answered + BURST; sent++) {
			packets[0] = make_packet(sent % DEMO_FLOWS, RTE_ETHER_MIN_LEN);
			send_all(wires[sent % live], 0, packets, 1);
		}
		for (uint16_t i = 0; i < NODES; i++) {
			uint16_t count;

			echo(i);
			count = rte_eth_rx_burst(wires[i], 0, packets, BURST);
			rte_pktmbuf_free_bulk(packets, count);
			answered += count;
		}
	}
	report();
}

static void
demo(void)
{
	struct rte_pmd_tack_rail_info rail;
	uint16_t wires[NODES];
	char devargs[128];

	start_small_eal(1);
	snprintf(devargs, sizeof(devargs),
		 "link=numa%d-0@0,link=numa%d-1@1,steer=local,rxq_node=[0,1],txq_node=[0,1]",
		 getpid(), getpid());
	printf("No arguments, so links stand in for NICs, and the nodes are only labels:\n"
	       "  --vdev net_tack0,%s\n",
	       devargs);
	server = add_port("net_tack0", devargs);
	for (int i = 0; i < NODES; i++) {
		snprintf(devargs, sizeof(devargs), "link=numa%d-%d", getpid(), i);
		wires[i] = add_port(i == 0 ? "net_tack1" : "net_tack2", devargs);
	}
	make_pool(1);
	start_server((const int[]){ 0, 1 }, NODES, true);
	for (int i = 0; i < NODES; i++) {
		start_port(wires[i], 1);
		while (!stopping && rte_pmd_tack_get_rail(server, i, &rail) == 0 && !rail.up)
			rte_delay_us_sleep(1000);
	}
	puts("\nEach NIC feeds its own node's queue, so nothing crosses:");
	offer_traffic(wires, NODES);
	puts("\nWith node 1's NIC down, its queue falls back on the other:");
	MUST(rte_pmd_tack_set_rail_enabled(server, 1, false));
	offer_traffic(wires, 1);
}

int
main(int argc, char **argv)
{
	int nodes[RTE_MAX_LCORE] = { 0 };
	unsigned int lcore;

	if (argc == 1) {
		demo();
		return close_ports();
	}
	start_eal(argc, argv);
	if (rte_eth_dev_get_port_by_name("net_tack0", &server) != 0)
		errx(EXIT_FAILURE,
		     "there is no net_tack0; add it, as in --vdev net_tack0,nic=auto,steer=local");
	RTE_LCORE_FOREACH(lcore)
		nodes[rte_lcore_index((int)lcore)] = (int)rte_lcore_to_socket_id(lcore);
	start_server(nodes, rte_lcore_count(), false);
	puts("Sending packets back until Ctrl-C");
	rte_eal_mp_remote_launch(serve, NULL, CALL_MAIN);
	rte_eal_mp_wait_lcore();
	report();
	return close_ports();
}
