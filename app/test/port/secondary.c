/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A secondary process that tries everything on port 0, which is forwarding in the primary. */

#include <stdlib.h>

#include <rte_ethdev.h>
#include <rte_flow.h>

#include "rte_pmd_tack.h"

#define EXPECT(condition) ((condition) ? 0 : fprintf(stderr, "not true: %s\n", #condition) > 0)

static int
check_reading(void)
{
	struct rte_pmd_tack_txq_info txq;
	struct rte_eth_burst_mode mode;
	struct rte_eth_stats stats;
	struct rte_eth_link link;
	uint64_t clock;

	return EXPECT(rte_eth_stats_get(0, &stats) == 0 && stats.ipackets > 0) +
	       EXPECT(rte_eth_link_get(0, &link) == 0 && link.link_status == RTE_ETH_LINK_UP) +
	       EXPECT(rte_eth_read_clock(0, &clock) == 0) +
	       EXPECT(rte_eth_rx_burst_mode_get(0, 0, &mode) == 0) +
	       EXPECT(rte_eth_tx_burst_mode_get(0, 0, &mode) == 0) +
	       EXPECT(rte_pmd_tack_get_txq(0, 0, &txq) == 0 && txq.packets > 0) +
	       EXPECT(rte_pmd_tack_dump_history(0, stdout) == 0);
}

static int
check_refusals(void)
{
	return EXPECT(rte_eth_rx_queue_count(0, 0) == -ENOTSUP) +
	       EXPECT(rte_eth_tx_done_cleanup(0, 0, 0) == -ENOTSUP) +
	       EXPECT(rte_eth_dev_stop(0) == -ENOTSUP) +
	       EXPECT(rte_eth_dev_set_link_down(0) == -ENOTSUP) +
	       EXPECT(rte_eth_dev_set_mtu(0, RTE_ETHER_MIN_MTU) == -ENOTSUP) +
	       EXPECT(rte_flow_flush(0, NULL) < 0) +
	       EXPECT(rte_pmd_tack_set_inline(0, 0, "never") == -EPERM);
}

/* It asks for TSO, and has no headers. */
static int
check_preparing(void)
{
	struct rte_mbuf mbuf = { .nb_segs = 1, .ol_flags = RTE_MBUF_F_TX_TCP_SEG }, *pkt = &mbuf;

	return EXPECT(rte_eth_tx_prepare(0, 0, &pkt, 1) == 0);
}

int
main(int argc, char **argv)
{
	int failures;

	if (rte_eal_init(argc, argv) < 0)
		return EXIT_FAILURE;
	failures = check_reading() + check_refusals() + check_preparing();
	failures += EXPECT(rte_eth_dev_close(0) == 0);
	rte_eal_cleanup();
	return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
