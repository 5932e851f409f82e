/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The port= rail through rail.h, over a fake NIC. The test plays the port. */

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <rte_cycles.h>
#include <rte_eal.h>
#include <rte_string_fns.h>

#include <tack_steering.h>

#include "fake_nic.h"
#include "rail.h"
#include "rails/ethdev/ethdev_kind.h"

#define POOL_SIZE 1023
#define PORT_ID 9
#define QUEUES 4

static const struct tack_rail_ops *const ops = &tack_ethdev_rail;
static const struct rte_ether_addr port_address = { { 2, 0, 0, 0, 0, 1 } };
static struct tack_rail_rxq rxqs[QUEUES];
static struct tack_rail_txq txqs[QUEUES];
static struct tack_rail_settings settings;
static struct tack_rail_conf conf;
static struct tack_steering table;
static struct tack_rail rail;
static struct rte_mempool *pool;
static atomic_uint changes, quiesces;
static uint16_t id;

static void
note_change(struct tack_rail *changed __rte_unused)
{
	changes++;
}

static void
note_quiesce(struct tack_rail *quiet __rte_unused)
{
	quiesces++;
}

static int
open_rail(struct tack_rail *opened, const char *name)
{
	static const struct tack_rail_host host = { .state_changed = note_change,
						    .quiesce = note_quiesce };

	*opened = (struct tack_rail){ .ops = ops, .host = &host, .node = SOCKET_ID_ANY };
	snprintf(opened->name, sizeof(opened->name), "%s", name);
	return ops->open(opened, &(struct tack_rail_options){ 0 });
}

static int
set_up(void **state __rte_unused)
{
	fake_nic_create();
	id = fake.dev->data->port_id;
	conf = (struct tack_rail_conf){ .rxq_count = QUEUES,
					.txq_count = QUEUES,
					.port_id = PORT_ID };
	for (unsigned int i = 0; i < QUEUES; i++) {
		rxqs[i] = (struct tack_rail_rxq){ .pool = pool, .node = 5, .descriptors = 128 };
		txqs[i] = (struct tack_rail_txq){ .node = 5, .descriptors = FAKE_TX_RING };
		conf.rxqs[i] = &rxqs[i];
		conf.txqs[i] = &txqs[i];
	}
	tack_steering_init(&table);
	table.queue_count = QUEUES;
	table.addresses[0] = port_address;
	settings = (struct tack_rail_settings){ port_address, .mtu = 1500, .enabled = true };
	return open_rail(&rail, "4A:00.0") != 0 || ops->set(&rail, &settings) != 0;
}

static int
tear_down(void **state __rte_unused)
{
	if (rail.priv != NULL)
		ops->close(&rail);
	if (rte_eth_dev_is_valid_port(id))
		rte_eth_dev_close(id);
	return rte_mempool_avail_count(pool) != POOL_SIZE;
}

static int
steer(void)
{
	return ops->steer(&rail, &table, true);
}

static void
start(void)
{
	assert_int_equal(steer(), 0);
	assert_int_equal(ops->start(&rail, &conf), 0);
}

static struct tack_rail_state
rail_state(void)
{
	struct tack_rail_state state;

	ops->get_state(&rail, &state);
	return state;
}

/* Offers packets of 60, 61, ... bytes on queue 0. Those in the mask ask for the impossible. */
static unsigned int
offer(uint16_t count, uint64_t spoiled)
{
	struct rte_mbuf *pkts[64];
	uint16_t taken;

	assert_int_equal(rte_pktmbuf_alloc_bulk(pool, pkts, count), 0);
	for (uint16_t i = 0; i < count; i++) {
		rte_pktmbuf_append(pkts[i], 60 + i);
		pkts[i]->ol_flags = (spoiled >> i & 1) != 0 ? RTE_MBUF_F_TX_TCP_CKSUM : 0;
	}
	taken = txqs[0].burst(txqs[0].queue, pkts, count);
	rte_pktmbuf_free_bulk(pkts + taken, count - taken);
	return taken;
}

static unsigned int
poll_queue(void)
{
	struct rte_mbuf *pkts[8];
	uint16_t count = rxqs[0].burst(rxqs[0].queue, pkts, RTE_DIM(pkts));

	for (uint16_t i = 0; i < count; i++)
		assert_int_equal(pkts[i]->port, PORT_ID);
	rte_pktmbuf_free_bulk(pkts, count);
	return count;
}

static void
it_owns_the_device_and_gives_it_back(void **state __rte_unused)
{
	struct rte_ether_addr own = rail.address;
	struct tack_rail second;

	assert_int_equal(rte_eth_dev_count_avail(), 0);
	assert_int_equal(open_rail(&second, FAKE_NIC_NAME), -EBUSY);
	assert_int_equal(open_rail(&second, "4b:00.0"), -ENODEV);
	start();
	assert_memory_equal(fake.dev->data->mac_addrs, &port_address, sizeof(own));
	assert_int_equal(rte_eth_promiscuous_get(id), 1);
	ops->stop(&rail);
	ops->close(&rail);
	assert_int_equal(rte_eth_dev_count_avail(), 1);
	assert_memory_equal(fake.dev->data->mac_addrs, &own, sizeof(own));
	assert_int_equal(rte_eth_promiscuous_get(id), 0);
	assert_int_equal(rte_eth_dev_start(id), 0);
	assert_int_equal(open_rail(&second, FAKE_NIC_NAME), -EBUSY);
	assert_int_equal(rte_eth_dev_stop(id), 0);
}

static void
it_passes_on_what_the_device_has(void **state __rte_unused)
{
	assert_int_equal(rail.caps.rx_offloads, RTE_ETH_RX_OFFLOAD_IPV4_CKSUM);
	assert_int_equal(rail.caps.tx_offloads,
			 RTE_ETH_TX_OFFLOAD_TCP_CKSUM | RTE_ETH_TX_OFFLOAD_MULTI_SEGS);
	assert_int_equal(rail.caps.max_rx_queues, TACK_MAX_QUEUES);
	assert_int_equal(rail.caps.max_segments, 8);
	assert_int_equal(rail.caps.max_tso_segments, 255);
	assert_int_equal(rail.caps.frame_overhead, RTE_ETHER_HDR_LEN);
	assert_int_equal(rail.caps.max_mtu, 9000);
	assert_int_equal(rail.node, 3);
	rxqs[2].offloads = RTE_ETH_RX_OFFLOAD_IPV4_CKSUM;
	start();
	assert_int_equal(fake.dev->data->dev_conf.rxmode.offloads, RTE_ETH_RX_OFFLOAD_IPV4_CKSUM);
	settings.mtu = 1800;
	assert_int_equal(ops->set(&rail, &settings), 0);
	settings.mtu = 4000;
	assert_int_equal(ops->set(&rail, &settings), -EBUSY);
	assert_int_equal(fake.dev->data->mtu, 1800 + 2 * RTE_VLAN_HLEN);
}

static void
it_claims_only_the_rss_that_it_reads_back(void **state __rte_unused)
{
	struct tack_rss *rss = &table.rss[0];

	rss->types = TACK_RSS_IPV4 | TACK_RSS_IPV4_TCP;
	tack_rss_spread(rss, NULL, QUEUES);
	start();
	assert_int_equal(steer(), TACK_JOB_QUEUE | TACK_JOB_HASH);
	assert_memory_equal(fake.key, rss->key, TACK_RSS_KEY_SIZE);
	assert_int_equal(fake.rss_types, RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_NONFRAG_IPV4_TCP);
	assert_int_equal(fake.table[FAKE_TABLE_SIZE - 1], 3);

	/* A queue rule, a table too fine for the device, a table that it ignores, a type it lacks.
	 */
	table.rule_actions = TACK_ACTION_QUEUE;
	assert_int_equal(steer(), TACK_JOB_HASH);
	table.rule_actions = 0;
	tack_rss_spread(rss, NULL, 3);
	assert_int_equal(steer(), TACK_JOB_HASH);
	tack_rss_spread(rss, NULL, 2);
	fake.ignores_table = true;
	assert_int_equal(steer(), TACK_JOB_HASH);
	fake.ignores_table = false;
	assert_int_equal(steer(), TACK_JOB_QUEUE | TACK_JOB_HASH);
	rss->types |= TACK_RSS_IPV6;
	assert_int_equal(steer(), 0);
}

static bool
device_spreads(void)
{
	steer();
	return fake.table[FAKE_TABLE_SIZE - 1] != 0;
}

static void
the_device_parts_no_flow_that_the_port_keeps_whole(void **state __rte_unused)
{
	table.rss[0].types = TACK_RSS_IPV4;
	tack_rss_spread(&table.rss[0], NULL, QUEUES);
	start();
	table.rss[0].types |= TACK_RSS_INNER;
	assert_false(device_spreads());
	table.rss[0].types = TACK_RSS_IPV4;
	assert_true(device_spreads());

	table.rule_actions = TACK_ACTION_RSS;
	table.rss[1].types = TACK_RSS_IPV4 | TACK_RSS_INNER;
	assert_false(device_spreads());
	table.rss[1].types = TACK_RSS_IPV4 | TACK_RSS_NO_DST_IP;
	assert_true(device_spreads());
	table.rss[1].types = TACK_RSS_IPV4 | TACK_RSS_SYMMETRIC;
	assert_false(device_spreads());
	for (unsigned int i = 2; i < TACK_RSS_KEY_SIZE; i++)
		table.rss[0].key[i] = table.rss[0].key[i - 2];
	assert_true(device_spreads());
}

static void
the_device_never_filters_out_a_wanted_address(void **state __rte_unused)
{
	table.filters = 0;
	start();
	assert_true(rte_eth_promiscuous_get(id) == 0 && rte_eth_allmulticast_get(id) == 0);
	table.multicast_count = 1;
	steer();
	assert_true(rte_eth_promiscuous_get(id) == 0 && rte_eth_allmulticast_get(id) == 1);
	rte_eth_random_addr(table.addresses[7].addr_bytes);
	steer();
	assert_int_equal(rte_eth_promiscuous_get(id), 1);
}

static void
it_counts_packets_and_every_loss(void **state __rte_unused)
{
	const struct tack_tx_counters *tx = &txqs[0].counters;
	const struct tack_rx_counters *rx = &rxqs[0].counters;

	fake.stats.imissed = 1000;
	start();
	fake.waiting = 50;
	assert_int_equal(poll_queue(), 8);
	assert_true(rx->full_cqes == 8 && rx->bytes == 800);
	assert_int_equal(offer(1, 0), 1);
	assert_int_equal(ops->txq_in_flight(txqs[0].queue), 0);
	fake.stalls = true;
	assert_int_equal(offer(62, 0), 62);
	assert_int_equal(offer(5, 0), 2);
	assert_int_equal(tx->bytes, 60 + (60 + 121) * 31 + 60 + 61);
	assert_int_equal(ops->txq_in_flight(txqs[0].queue), FAKE_TX_RING);
	fake.stats.imissed += 5;
	fake.stats.ierrors += 6;
	ops->update_counters(&rail);
	ops->stop(&rail);
	assert_int_equal(rx->drops[TACK_RX_DROP_NO_BUFFER], 5);
	assert_int_equal(rx->drops[TACK_RX_DROP_DEVICE_ERROR], 6);
	assert_int_equal(rx->drops[TACK_RX_DROP_FLUSHED], 42);
	assert_int_equal(tx->drops[TACK_TX_DROP_FLUSHED], FAKE_TX_RING);
}

static void
a_packet_that_the_driver_refuses_is_counted(void **state __rte_unused)
{
	txqs[0].offloads = RTE_ETH_TX_OFFLOAD_TCP_CKSUM;
	start();
	assert_int_equal(offer(8, 0x8d), 8);
	assert_int_equal(fake.stats.opackets, 4);
	assert_int_equal(txqs[0].counters.bytes, 61 + 64 + 65 + 66);
	assert_int_equal(txqs[0].counters.drops[TACK_TX_DROP_BAD_PACKET], 4);
}

static void
set_link(bool up)
{
	changes = 0;
	fake.link_is_down = !up;
	for (unsigned int ms = 0; changes == 0 && ms < 60000; ms++)
		rte_delay_us_sleep(1000);
	assert_int_equal(changes, 1);
	assert_int_equal(rail_state().up, up);
}

static void
it_follows_the_link(void **state __rte_unused)
{
	fake.refuses_start = true;
	assert_int_equal(ops->start(&rail, &conf), -EIO);
	assert_false(rail_state().up);
	fake.refuses_start = false;
	start();
	assert_int_equal(rail_state().speed, 25000);
	set_link(false);
	fake.waiting = 1;
	assert_true(offer(4, 0) == 0 && poll_queue() == 1);
	set_link(true);
	assert_int_equal(offer(4, 0), 4);
	settings.enabled = false;
	assert_int_equal(ops->set(&rail, &settings), 0);
	fake.waiting = 1;
	assert_true(!rail_state().up && offer(4, 0) == 0 && poll_queue() == 0);
}

static void
it_outlives_the_device(void **state __rte_unused)
{
	start();
	fake.waiting = 8;
	quiesces = changes = 0;
	rte_eth_dev_callback_process(fake.dev, RTE_ETH_EVENT_INTR_RMV, NULL);
	assert_true(quiesces == 1 && changes == 1 && rail_state().removed);
	assert_true(offer(4, 0) == 0 && poll_queue() == 0);
	assert_true(rte_eth_dev_stop(id) == 0 && rte_eth_dev_close(id) == 0);

	/* Its successor has the same number, and is none of the rail's business. */
	fake_nic_create();
	assert_int_equal(fake.dev->data->port_id, id);
	fake.dev->data->dev_started = 1;
	ops->stop(&rail);
	assert_int_equal(ops->start(&rail, &conf), -ENODEV);
	ops->close(&rail);
	assert_int_equal(fake.dev->data->dev_started, 1);
	fake.dev->data->dev_started = 0;
}

static void
it_takes_no_more_mbufs_than_asked_and_needs_them_at_the_start(void **state __rte_unused)
{
	rxqs[0].descriptors = 1000;
	rxqs[1].descriptors = 1;
	start();
	assert_true(rxqs[0].mbufs == 512 && rxqs[1].mbufs == 32 && rxqs[2].mbufs == 128);
	ops->stop(&rail);
	rxqs[1].descriptors = 256;
	assert_int_equal(ops->start(&rail, &conf), -ENOMEM);
}

static void
a_device_that_keeps_mbufs_is_closed_before_their_pool_goes(void **state __rte_unused)
{
	for (int keeps = 0; keeps <= 1; keeps++) {
		struct rte_mempool *brief =
			rte_pktmbuf_pool_create("brief", 255, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0);

		rxqs[1].pool = brief;
		start();
		fake.kept = keeps != 0 ? rte_pktmbuf_alloc(brief) : NULL;
		ops->close(&rail);
		assert_true(rte_eth_dev_is_valid_port(id));
		rte_mempool_free(brief);
		assert_int_equal(rte_eth_dev_is_valid_port(id), keeps == 0);
		if (keeps == 0)
			assert_true(open_rail(&rail, FAKE_NIC_NAME) == 0 &&
				    ops->set(&rail, &settings) == 0);
	}
}

static void
a_recovering_device_is_left_alone_and_then_catches_up(void **state __rte_unused)
{
	start();
	rte_eth_dev_callback_process(fake.dev, RTE_ETH_EVENT_ERR_RECOVERING, NULL);
	fake.waiting = 1;
	assert_true(!rail_state().up && offer(4, 0) == 0 && poll_queue() == 0);
	table.filters = 0;
	steer();
	assert_int_equal(rte_eth_promiscuous_get(id), 1);
	settings.mtu++;
	assert_int_equal(ops->set(&rail, &settings), -EAGAIN);
	rte_eth_dev_callback_process(fake.dev, RTE_ETH_EVENT_RECOVERY_SUCCESS, NULL);
	assert_true(rail_state().up && offer(4, 0) == 4 && poll_queue() == 1);
	/* The poll that sees the link go has caught up first. */
	set_link(false);
	assert_int_equal(rte_eth_promiscuous_get(id), 0);

	rte_eth_dev_callback_process(fake.dev, RTE_ETH_EVENT_ERR_RECOVERING, NULL);
	ops->stop(&rail);
	assert_int_equal(fake.dev->data->dev_started, 1);
	rte_eth_dev_callback_process(fake.dev, RTE_ETH_EVENT_RECOVERY_SUCCESS, NULL);
	start();
}

static void
a_device_that_asks_for_a_reset_gets_one(void **state __rte_unused)
{
	start();
	for (unsigned int turn = 1; turn <= 2; turn++) {
		rte_eth_dev_callback_process(fake.dev, RTE_ETH_EVENT_INTR_RESET, NULL);
		assert_true(rail_state().needs_reset && !rail_state().up && offer(4, 0) == 0);
		ops->stop(&rail);
		if (turn == 1)
			assert_int_equal(ops->reset(&rail), 0);
		start();
		assert_true(fake.resets == turn && rail_state().up && !rail_state().needs_reset);
	}
}

#define RAIL_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int
main(void)
{
	const struct CMUnitTest tests[] = {
		RAIL_TEST(it_owns_the_device_and_gives_it_back),
		RAIL_TEST(it_passes_on_what_the_device_has),
		RAIL_TEST(it_claims_only_the_rss_that_it_reads_back),
		RAIL_TEST(the_device_parts_no_flow_that_the_port_keeps_whole),
		RAIL_TEST(the_device_never_filters_out_a_wanted_address),
		RAIL_TEST(it_counts_packets_and_every_loss),
		RAIL_TEST(a_packet_that_the_driver_refuses_is_counted),
		RAIL_TEST(it_follows_the_link),
		RAIL_TEST(it_outlives_the_device),
		RAIL_TEST(it_takes_no_more_mbufs_than_asked_and_needs_them_at_the_start),
		RAIL_TEST(a_device_that_keeps_mbufs_is_closed_before_their_pool_goes),
		RAIL_TEST(a_recovering_device_is_left_alone_and_then_catches_up),
		RAIL_TEST(a_device_that_asks_for_a_reset_gets_one),
	};
	char line[] =
		"test --no-pci --no-huge --no-shconf --no-telemetry -m64 --log-level=lib.eal:4";
	char *words[8];
	int failed;

	if (rte_eal_init(rte_strsplit(line, sizeof(line), words, RTE_DIM(words), ' '), words) < 0)
		return EXIT_FAILURE;
	pool = rte_pktmbuf_pool_create("pool", POOL_SIZE, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE,
				       SOCKET_ID_ANY);
	failed = cmocka_run_group_tests(tests, NULL, NULL);
	rte_eal_cleanup();
	return failed;
}
