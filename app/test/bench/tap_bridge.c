/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Joins the first port to a new tap until SIGTERM, for test_tcp.py. The port sends with offloads,
 * and receives with them or with none. One thread.
 *
 *   tap-bridge EAL-OPTION... -- ADDRESS offloads|plain
 */

#include <err.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tap.h"

#define DESCRIPTORS 1024
#define MBUFS 16383

static volatile sig_atomic_t ending;

static void
end(int number)
{
	ending = number;
}

static void
must(int ret, const char *what)
{
	if (ret < 0)
		errx(EXIT_FAILURE, "cannot %s: %s", what, strerror(-ret));
}

static void
start_port(struct rte_mempool *pool, bool offloads)
{
	struct rte_eth_conf conf = { .txmode.offloads = TAP_TX_OFFLOADS };
	struct rte_eth_dev_info info;

	must(rte_eth_dev_info_get(0, &info), "find a port");
	conf.rxmode.offloads = offloads ? TAP_RX_OFFLOADS : 0;
	conf.rxmode.max_lro_pkt_size = info.max_lro_pkt_size;
	must(rte_eth_dev_configure(0, 1, 1, &conf), "configure");
	must(rte_eth_rx_queue_setup(0, 0, DESCRIPTORS, SOCKET_ID_ANY, NULL, pool), "set Rx up");
	must(rte_eth_tx_queue_setup(0, 0, DESCRIPTORS, SOCKET_ID_ANY, NULL), "set Tx up");
	must(rte_eth_promiscuous_enable(0), "hear the tap's address");
	must(rte_eth_dev_start(0), "start");
}

int
main(int argc, char **argv)
{
	const int used = rte_eal_init(argc, argv);
	struct rte_eth_stats stats;
	struct rte_mempool *pool;
	struct tap tap;

	if (used < 0 || argc - used != 3)
		errx(EXIT_FAILURE, "usage: tap-bridge EAL-OPTION... -- ADDRESS offloads|plain");
	signal(SIGTERM, end);
	pool = rte_pktmbuf_pool_create("tap", MBUFS, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE,
				       SOCKET_ID_ANY);
	must(pool == NULL ? -rte_errno : 0, "make a pool");
	start_port(pool, strcmp(argv[used + 2], "offloads") == 0);
	must(tap_open(&tap, 0, pool, argv[used + 1], true), "make a tap");
	puts("ready");
	while (ending == 0) {
		const int moved = tap_pump(&tap);

		must(moved, "move packets");
		if (moved == 0)
			usleep(50);
	}
	must(rte_eth_stats_get(0, &stats), "read the counters");
	printf("uncut %" PRIu64 ", errors %" PRIu64 "\n", tap.uncut, stats.ierrors + stats.oerrors);
	return 0;
}
