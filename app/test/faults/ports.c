/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The ports' life, and the report on them. */

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include <rte_malloc.h>

#include "end.h"

#define POOL_SIZE 4095
#define POOL_CACHE 32

struct rte_mempool *
make_pool(const char *name)
{
	struct rte_mempool *pool = rte_pktmbuf_pool_create(
		name, POOL_SIZE, POOL_CACHE, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);

	MUST(pool == NULL ? -rte_errno : 0);
	return pool;
}

static void
configure(uint16_t port)
{
	struct rte_eth_conf conf = {
		.rxmode = { .mq_mode = end.rss ? RTE_ETH_MQ_RX_RSS : RTE_ETH_MQ_RX_NONE,
			    .mtu = end.mtu,
			    .offloads = end.mtu > RTE_ETHER_MTU ? RTE_ETH_RX_OFFLOAD_SCATTER : 0 },
		.txmode.offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS,
		.rx_adv_conf.rss_conf.rss_hf = end.rss ? RTE_ETH_RSS_IP : 0,
		.intr_conf.rxq = end.sleeps,
	};

	if (end.lro) {
		conf.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_TCP_LRO | RTE_ETH_RX_OFFLOAD_SCATTER;
		conf.rxmode.max_lro_pkt_size = UINT16_MAX;
		conf.txmode.offloads |= RTE_ETH_TX_OFFLOAD_TCP_TSO;
	}
	MUST(rte_eth_dev_configure(port, end.rxqs, end.txqs, &conf));
	for (uint16_t i = 0; i < end.rxqs; i++)
		MUST(rte_eth_rx_queue_setup(port, i, end.descriptors, SOCKET_ID_ANY, NULL,
					    end.rx_pool));
	for (uint16_t i = 0; i < end.txqs; i++)
		MUST(rte_eth_tx_queue_setup(port, i, end.descriptors, rte_eth_dev_socket_id(port),
					    NULL));
}

void
ports_open(void)
{
	end.open = rte_eth_dev_get_port_by_name("net_tack0", &end.in) == 0;
	if (!end.open)
		return;
	configure(end.in);
	if (rte_eth_dev_get_port_by_name("net_tack1", &end.out) == 0)
		configure(end.out);
	else
		end.out = end.in;
}

static void
on_both(int (*operation)(uint16_t port))
{
	MUST(operation(end.in));
	if (end.out != end.in)
		MUST(operation(end.out));
}

void
ports_start(void)
{
	on_both(rte_eth_dev_start);
	end.started = true;
	end.stopped_rxqs = 0;
	end.stopped_txqs = 0;
}

void
ports_stop(void)
{
	if (end.started)
		on_both(rte_eth_dev_stop);
	end.started = false;
	traffic_drop_backlogs();
}

void
ports_close(void)
{
	ports_stop();
	if (end.open)
		on_both(rte_eth_dev_close);
	end.open = false;
}

/* The totals of one direction: the names that begin so, without those of single queues. */
static void
print_xstats(uint16_t port, const char *direction)
{
	const int count = rte_eth_xstats_get_names(port, NULL, 0);
	struct rte_eth_xstat_name *names = calloc(count, sizeof(*names));
	struct rte_eth_xstat *values = calloc(count, sizeof(*values));

	MUST(rte_eth_xstats_get_names(port, names, count));
	MUST(rte_eth_xstats_get(port, values, count));
	for (int i = 0; i < count; i++) {
		const char *name = names[i].name;

		if (strncmp(name, direction, strlen(direction)) == 0 &&
		    strpbrk(name, "0123456789") == NULL)
			printf("\"%s\": %" PRIu64 ", ", name, values[i].value);
	}
	free(names);
	free(values);
}

static bool
is_up(uint16_t port)
{
	struct rte_eth_link link;

	MUST(rte_eth_link_get_nowait(port, &link));
	return link.link_status == RTE_ETH_LINK_UP;
}

static size_t
heap_in_use(void)
{
	struct rte_malloc_socket_stats stats;
	size_t bytes = 0;

	for (unsigned int i = 0; i < rte_socket_count(); i++)
		if (rte_malloc_get_socket_stats(rte_socket_id_by_idx(i), &stats) == 0)
			bytes += stats.heap_allocsz_bytes;
	return bytes;
}

void
ports_report(void)
{
	printf("{");
	if (end.open) {
		print_xstats(end.in, "rx_");
		print_xstats(end.out, "tx_");
	}
	printf("\"up\": %d, \"rx_mbufs\": %u, \"tx_mbufs\": %u, \"held\": %u, \"heap\": %zu}\n",
	       end.open && is_up(end.in) && is_up(end.out), rte_mempool_in_use_count(end.rx_pool),
	       rte_mempool_in_use_count(end.tx_pool), end.held_count, heap_in_use());
	fflush(stdout);
}
