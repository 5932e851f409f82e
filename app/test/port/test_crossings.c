/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What is counted as crossing sockets, by rail, pool and lcore, and the advice that follows. */

#include "report/crossings.h"
#include "rig.h"
#include "tack_gate.h"

#define TWO_NODES "link=a@0,link=b@1"

static struct rig_path path;
static struct rte_mempool *far_pool;

static void
connect_ports(const char *sender, const char *receiver, uint16_t queues)
{
	rig_connect(&path, rig_start(sender, queues, &rig_plain),
		    rig_start(receiver, queues, &rig_plain));
}

static void
pass_a_burst(uint16_t queue)
{
	wait_until(rig_send(&path, queue, 0, RIG_BURST) > 0);
	rig_drain(&path);
}

/* In bursts: those that crossed at all, by rail, by pool and by lcore. */
static void
expect_bursts(uint16_t port, const char *way, const unsigned int counts[4])
{
	static const char *const names[] = { "crossed", "remote", "remote_pool", "remote_lcore" };
	char name[RTE_ETH_XSTATS_NAME_SIZE];

	for (size_t i = 0; i < RTE_DIM(names); i++) {
		snprintf(name, sizeof(name), "%s_%s_packets", way, names[i]);
		if (rig_xstat(port, name) != (uint64_t)counts[i] * RIG_BURST)
			fail_msg("%s is %" PRIu64, name, rig_xstat(port, name));
	}
}

#define EXPECT(port, way, ...) expect_bursts(port, way, (const unsigned int[]){ __VA_ARGS__ })

static void
expect_advice(uint16_t port, const char *expected)
{
	char text[TACK_ADVICE_LINES * (TACK_ADVICE_LENGTH + 1) + 1] = "";
	struct tack_advice advice;
	int length = 0;

	ok(tack_crossings_advise(port, &advice));
	for (unsigned int i = 0; i < advice.count; i++)
		length += sprintf(text + length, "%s\n", advice.lines[i]);
	assert_string_equal(text, expected);
}

static void
nothing_is_counted_on_one_node_or_none(__rte_unused void **state)
{
	connect_ports("link=a", "link=a@0", 1);
	pass_a_burst(0);
	EXPECT(path.from, "tx", 0, 0, 0, 0);
	EXPECT(path.to, "rx", 0, 0, 0, 0);
	expect_advice(path.to, "Nothing has crossed sockets\n");
	expect_advice(path.from,
		      "No rail has a node, so no crossing is seen; NAME@NODE gives it one\n");
}

static void
a_pool_on_another_node_is_not_local(__rte_unused void **state)
{
	char *text = NULL;
	size_t size;
	FILE *file = open_memstream(&text, &size);

	rig_become(1, 1);
	connect_ports("link=a@1", "link=a@1", 3);
	/* The first look, which has no packet, must not hide the pool. */
	rte_eth_tx_burst(path.from, 0, NULL, 0);
	pass_a_burst(0);
	EXPECT(path.from, "tx", 1, 0, 1, 0);
	EXPECT(path.to, "rx", 1, 0, 1, 0);
	ok(rte_pmd_tack_dump(path.to, file));
	fclose(file);
	assert_non_null(strstr(text, "   0.0%    0.0%   100.0%      0.0%"));
	free(text);
	expect_advice(
		path.to,
		"100% of the packets received crossed sockets: 0% by rail, 100% by pool, 0% by "
		"lcore\n"
		"Pool rig of Rx queues 0-2 is on node 0, the rail on 1: create a pool there\n");
	expect_advice(
		path.from,
		"100% of the packets sent crossed sockets: 0% by rail, 100% by pool, 0% by lcore\n"
		"Packets were sent from a pool of another node than their rail's: let each lcore "
		"use its own node's pool\n");
}

static void
each_sent_packet_counts_by_its_own_pool(__rte_unused void **state)
{
	uint64_t far = 0;

	connect_ports("link=a@0,inline=always", "link=a", 1);
	/* Until the ring is full, so that the rail refuses some. */
	for (uint16_t taken = RIG_BURST - 1; taken == RIG_BURST - 1;) {
		struct rte_mbuf *pkts[RIG_BURST - 1];

		for (size_t i = 0; i < RTE_DIM(pkts); i++) {
			pkts[i] = rte_pktmbuf_alloc(i % 2 == 0 ? far_pool : rig_pool);
			memset(rte_pktmbuf_append(pkts[i], RIG_FRAME), 0, RIG_FRAME);
		}
		taken = rte_eth_tx_burst(path.from, 0, pkts, RTE_DIM(pkts));
		rte_pktmbuf_free_bulk(pkts + taken, RTE_DIM(pkts) - taken);
		far += (taken + 1) / 2;
	}
	assert_int_equal(rig_xstat(path.from, "tx_remote_pool_packets"), far);
	assert_int_equal(rig_txq(path.from, 0).crossed_packets, far);
}

static void
an_lcore_of_another_node_than_the_set_one_is_seen(__rte_unused void **state)
{
	connect_ports("link=a@0,txq_node=0", "link=a@0,rxq_node=0", 1);
	pass_a_burst(0);
	rig_become(1, 1);
	for (unsigned int i = 0; i < 3 * TACK_BURSTS_PER_LOOK; i++)
		pass_a_burst(0);
	ok(rte_eth_stats_reset(path.from));
	ok(rte_eth_stats_reset(path.to));
	pass_a_burst(0);
	EXPECT(path.from, "tx", 1, 0, 0, 1);
	EXPECT(path.to, "rx", 1, 0, 0, 1);
	assert_int_equal(rig_rxq(path.to, 0).lcore_node, 1);
	expect_advice(path.to, "100% of the packets received crossed sockets: 0% by rail, 0% by "
			       "pool, 100% by lcore\n"
			       "An lcore of node 1 serves Rx queue 0, set to node 0: use an lcore "
			       "there, or unset it\n");

	/* Then the queue is with its lcore, and it is the rail that is far. */
	ok(rte_pmd_tack_set_txq_node(path.from, 0, RTE_PMD_TACK_ANY_NODE));
	ok(rte_pmd_tack_set_rxq_node(path.to, 0, RTE_PMD_TACK_ANY_NODE));
	pass_a_burst(0);
	EXPECT(path.from, "tx", 2, 1, 0, 1);
	EXPECT(path.to, "rx", 2, 1, 0, 1);
	expect_advice(
		path.from,
		"100% of the packets sent crossed sockets: 50% by rail, 0% by pool, 50% by lcore\n"
		"Node 1 has queues but no rail: add a rail there, or use lcores of a rail's "
		"node\n");
}

static void
a_tx_queue_counts_what_it_sends_on_a_far_rail(__rte_unused void **state)
{
	connect_ports(TWO_NODES, TWO_NODES, 1);
	pass_a_burst(0);
	ok(rte_pmd_tack_set_rail_enabled(path.from, 0, false));
	pass_a_burst(0);
	assert_int_equal(rig_xstat(path.from, "tx_remote_packets"), RIG_BURST);
	assert_int_equal(rig_xstat(path.from, "tx_q0_remote_packets"), RIG_BURST);
	ok(rte_eth_stats_reset(path.from));
	expect_advice(path.from,
		      "Rail 0 is down, so the queues of node 0 use another node's: bring it up\n");
	ok(rte_pmd_tack_set_rail_enabled(path.from, 0, true));
	wait_until(rig_rail(path.from, 0).up);
	pass_a_burst(0);
	EXPECT(path.from, "tx", 0, 0, 0, 0);
}

static void
round_robin_is_named(__rte_unused void **state)
{
	connect_ports(TWO_NODES ",policy=round_robin", TWO_NODES, 2);
	pass_a_burst(1);
	expect_advice(
		path.from,
		"100% of the packets sent crossed sockets: 100% by rail, 100% by pool, 0% by "
		"lcore\n"
		"With policy=round_robin Tx queues take rails of other nodes: use policy=local\n");
}

static void
a_hand_off_to_another_node_crosses(__rte_unused void **state)
{
	uint16_t to = rig_probe(TWO_NODES ",steer=handoff,rxq_node=[0,0,1]");
	uint64_t strays;

	rig_configure(to, 3, RIG_DESCRIPTORS, &rig_rss);
	ok(rte_eth_rx_queue_setup(to, 2, RIG_DESCRIPTORS, SOCKET_ID_ANY, NULL, far_pool));
	ok(rte_eth_dev_start(to));
	rig_connect(&path, rig_start(TWO_NODES, 1, &rig_plain), to);
	pass_a_burst(0);
	strays = rig_rxq(to, 2).packets;
	assert_true(strays > 0 && rig_rxq(to, 1).handoff_packets > 0);
	assert_int_equal(rig_xstat(to, "rx_crossed_packets"), strays);
	assert_int_equal(rig_xstat(to, "rx_q2_remote_handoff_packets"), strays);
	assert_int_equal(rig_xstat(to, "rx_remote_pool_packets"), strays);
	ok(rte_eth_stats_reset(to));
	expect_advice(
		to,
		"With steer=handoff each rail feeds the Rx queues of every node: use steer=local\n"
		"An lcore of node 0 serves Rx queue 2, set to node 1: use an lcore there, or unset "
		"it\n");
}

static void
long_advice_is_whole_and_ascii(__rte_unused void **state)
{
	uint16_t to = rig_probe("link=a@0,link=b@1,link=c@127");
	struct tack_advice advice;

	ok(rte_eth_dev_configure(to, 64, 0, &rig_plain));
	for (uint16_t i = 0; i < 64; i++) {
		ok(rte_eth_rx_queue_setup(to, i, 32, SOCKET_ID_ANY, NULL, far_pool));
		ok(rte_pmd_tack_set_rxq_node(to, i, i % 2 == 0 ? 127 : 2 + i));
	}
	ok(rte_eth_dev_start(to));
	for (uint16_t i = 0; i < 64; i++)
		rte_eth_rx_burst(to, i, NULL, 0);
	ok(tack_crossings_advise(to, &advice));
	assert_string_equal(advice.lines[0],
			    "Pool caf?? with a long name of Rx queues 0,2,4,6,8 "
			    "and more is on node 1, the rail on 127: create a pool there");
	assert_int_equal(advice.count, TACK_ADVICE_LINES);
	assert_string_equal(advice.lines[TACK_ADVICE_LINES - 1], "There is more; mend these first");
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(nothing_is_counted_on_one_node_or_none),
		RIG_TEST(a_pool_on_another_node_is_not_local),
		RIG_TEST(each_sent_packet_counts_by_its_own_pool),
		RIG_TEST(an_lcore_of_another_node_than_the_set_one_is_seen),
		RIG_TEST(a_tx_queue_counts_what_it_sends_on_a_far_rail),
		RIG_TEST(round_robin_is_named),
		RIG_TEST(a_hand_off_to_another_node_crosses),
		RIG_TEST(long_advice_is_whole_and_ascii),
	};

	rig_begin();
	far_pool = rte_pktmbuf_pool_create("caf\xc3\xa9 with a long name", 2047, 0, 0,
					   RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
	far_pool->socket_id = 1; /* which the machine need not have */
	return rig_end(cmocka_run_group_tests(tests, NULL, NULL));
}
