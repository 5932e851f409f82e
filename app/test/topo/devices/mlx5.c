/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* port= over DPDK's mlx5 driver, which has cxsim's functions 0 and 1. */

#include <pthread.h>

#include "devices.h"

#define TSO_BURST 8

static uint16_t a, b;

static struct rte_mempool *
open_cards(struct rte_eth_conf sender, struct rte_eth_conf receiver, uint16_t ring)
{
	struct rte_mempool *pool = new_pool(8191);

	a = attach("net_tack0", "port=c0:00.0");
	b = attach("net_tack1", "port=c1:00.0");
	assert_ok(try_start(a, sender, 1, RING, pool));
	assert_ok(try_start(b, receiver, 1, ring, pool));
	WAIT_FOR(is_up(a) && is_up(b));
	return pool;
}

static void
cxsim(const char *options)
{
	char command[64];

	snprintf(command, sizeof(command), "\"$CXSIM\" %s", options);
	assert_ok(system(command));
}

static void
mlx5_carries_two_tags_beyond_the_mtu_and_counts_more(void **state __rte_unused)
{
	struct rte_mempool *pool = open_cards(with_mtu(1600), (struct rte_eth_conf){ 0 }, RING);

	send_many(a, pool, 1623, 1);
	send_many(a, pool, 1523, 2);
	send_many(a, pool, 1522, 4);
	WAIT_FOR(drain(b, pool) == 4 && stats_of(b).ierrors == 2);
	assert_int_equal(stats_of(a).oerrors, 1);
}

static void
mlx5_takes_an_mtu_that_outgrows_its_buffers(void **state __rte_unused)
{
	struct rte_mempool *pool = open_cards(with_mtu(9000), with_mtu(1500), RING);

	send_many(a, pool, 100, 3);
	WAIT_FOR(rte_eth_rx_queue_count(b, 0) == 3);
	assert_ok(rte_eth_dev_set_mtu(b, 9000));
	WAIT_FOR(is_up(b));
	send_many(a, pool, 9022, 5);
	WAIT_FOR(drain(b, pool) == 5);
	assert_int_equal(stats_of(b).imissed, 3);
}

static void
mlx5_counts_what_a_pulled_cable_loses(void **state __rte_unused)
{
	struct rte_mempool *pool = open_cards(with_mtu(1500), with_mtu(1500), RING);

	cxsim("--stall 0");
	send_many(a, pool, 100, 50);
	cxsim("--link-down 0");
	cxsim("--resume 0");
	WAIT_FOR(!is_up(a) && stats_of(a).oerrors == 50);
	cxsim("--link-up 0");
	WAIT_FOR(is_up(a) && is_up(b));
	assert_int_equal(rte_eth_tx_done_cleanup(a, 0, 0), -ENOTSUP);
}

static void
mlx5_holds_no_more_than_asked_and_looks_full_when_it_is(void **state __rte_unused)
{
	struct rte_mempool *pool = open_cards(with_mtu(9000), with_mtu(9000), 400);
	struct rte_eth_rxq_info info;

	assert_ok(rte_eth_rx_queue_info_get(b, 0, &info));
	assert_int_equal(info.nb_desc, 400);
	assert_in_range(rte_mempool_in_use_count(pool), 1, RING + 400);
	send_many(a, pool, 9000, 100);
	WAIT_FOR(stats_of(b).imissed > 0 && rte_eth_rx_queue_count(b, 0) == 400);
	WAIT_FOR(drain(b, pool) + stats_of(b).imissed == 100);
}

static void
mlx5_drains_no_pool_while_the_card_stalls(void **state __rte_unused)
{
	struct rte_mempool *small = new_pool(127);
	unsigned int sent;

	open_cards(with_mtu(1500), with_mtu(1500), 2 * RING);
	cxsim("--stall 0");
	sent = fill(a, small, 1000, UINT_MAX);
	assert_true(sent > small->size);
	assert_true(rte_mempool_in_use_count(small) <= small->size / 2);
	cxsim("--resume 0");
	expect_numbered(b, 1000, sent);
}

static void
mlx5_drains_no_pool_after_a_greater_mtu(void **state __rte_unused)
{
	struct rte_mempool *small = new_pool(127);
	unsigned int sent;

	open_cards(with_mtu(1500), with_mtu(9000), 4 * RING);
	assert_ok(rte_eth_dev_set_mtu(a, 9000));
	WAIT_FOR(is_up(a));
	cxsim("--stall 0");
	sent = fill(a, small, 9000, UINT_MAX);
	assert_true(rte_mempool_in_use_count(small) <= small->size / 2);
	cxsim("--resume 0");
	expect_numbered(b, 9000, sent);
}

/* The ring has room for more mbufs than the budget has. */
static void
mlx5_drains_no_pool_of_tso_packets(void **state __rte_unused)
{
	struct rte_mempool *small = new_pool(TSO_BURST * 32);
	struct rte_eth_conf conf = with_mtu(1500);
	struct rte_mbuf *pkts[TSO_BURST], *pkt;
	uint16_t sent;

	conf.txmode.offloads |= RTE_ETH_TX_OFFLOAD_TCP_TSO | RTE_ETH_TX_OFFLOAD_IPV4_CKSUM;
	open_cards(conf, with_mtu(1500), 4 * RING);
	for (uint32_t i = 0; i < TSO_BURST; i++)
		pkts[i] = tso_packet(small, i);
	cxsim("--stall 0");
	sent = rte_eth_tx_burst(a, 0, pkts, TSO_BURST);
	rte_pktmbuf_free_bulk(pkts + sent, TSO_BURST - sent);
	cxsim("--resume 0");
	assert_true(sent > TSO_BURST / 2 + 1);
	assert_true(rte_mempool_in_use_count(small) <= small->size / 2);
	for (uint32_t i = 0; i < sent * TSO_FRAMES; i++) {
		const struct tcp_headers *headers;

		WAIT_FOR(rte_eth_rx_burst(b, 0, &pkt, 1) == 1);
		headers = rte_pktmbuf_mtod(pkt, struct tcp_headers *);
		assert_int_equal(pkt->pkt_len, sizeof(*headers) + MSS);
		assert_int_equal(rte_be_to_cpu_32(headers->tcp.sent_seq), i * MSS);
		assert_int_equal(rte_pktmbuf_mtod(pkt, uint8_t *)[pkt->pkt_len - 1], 0xff);
		rte_pktmbuf_free(pkt);
	}
}

static void
mlx5_stops_a_queue(void **state __rte_unused)
{
	struct rte_mempool *pool = open_cards(with_mtu(1500), (struct rte_eth_conf){ 0 }, RING);

	assert_ok(rte_eth_dev_rx_queue_stop(b, 0));
	send_many(a, pool, 100, 600);
	WAIT_FOR(stats_of(b).imissed == 600);
	assert_ok(rte_eth_dev_rx_queue_start(b, 0));
	send_many(a, pool, 100, 1);
	WAIT_FOR(drain(b, pool) == 1);
}

static atomic_uint toggles;

static void *
toggle_filters(void *argument __rte_unused)
{
	for (; toggles < 40; toggles++)
		(toggles % 2 == 0 ? rte_eth_promiscuous_disable : rte_eth_promiscuous_enable)(b);
	return NULL;
}

static void
mlx5_loses_nothing_while_its_filters_change(void **state __rte_unused)
{
	struct rte_mempool *pool = open_cards(with_mtu(1500), with_mtu(1500), RING);
	unsigned int sent = 0;
	pthread_t thread;

	assert_ok(pthread_create(&thread, NULL, toggle_filters, NULL));
	for (; toggles < 40; sent++, drain(b, pool))
		send_many(a, pool, 100, 1);
	assert_ok(pthread_join(thread, NULL));
	WAIT_FOR(drain(b, pool) + stats_of(b).imissed == sent);
}

/* Long enough for several polls of the link to find the driver's state gone. */
static int
linger(uint16_t port __rte_unused, enum rte_eth_event_type event __rte_unused,
       void *argument __rte_unused, void *result __rte_unused)
{
	return usleep(100000);
}

/* The last test: the device is gone afterwards. */
static void
mlx5_may_be_detached_under_a_stopped_port(void **state __rte_unused)
{
	open_cards(with_mtu(1500), with_mtu(1500), RING);
	assert_ok(rte_eth_dev_stop(a));
	assert_ok(rte_eal_hotplug_remove("pci", "0000:c0:00.0"));
	assert_int_not_equal(rte_eth_dev_start(a), 0);
}

int
test_mlx5(void)
{
	const struct CMUnitTest tests[] = {
		TEST(mlx5_carries_two_tags_beyond_the_mtu_and_counts_more),
		TEST(mlx5_takes_an_mtu_that_outgrows_its_buffers),
		TEST(mlx5_counts_what_a_pulled_cable_loses),
		TEST(mlx5_holds_no_more_than_asked_and_looks_full_when_it_is),
		TEST(mlx5_drains_no_pool_while_the_card_stalls),
		TEST(mlx5_drains_no_pool_after_a_greater_mtu),
		TEST(mlx5_drains_no_pool_of_tso_packets),
		TEST(mlx5_stops_a_queue),
		TEST(mlx5_loses_nothing_while_its_filters_change),
		TEST(mlx5_may_be_detached_under_a_stopped_port),
	};

	/* Before any rail's listener. */
	rte_eth_dev_callback_register(0, RTE_ETH_EVENT_DESTROY, linger, NULL);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
