/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * steer=local, with eight Rx queues on two nodes. It runs on links, or on the rails that its two
 * arguments give the sender and the receiver.
 */

#include <pthread.h>
#include <stdlib.h>

#include <rte_flow.h>

#include "rig.h"
#include "tack_local.h"
#include "tack_lock.h"
#include "tack_queue.h"

#define QUEUES 8
#define HALF (RIG_FLOWS / 2)
#define FIXED "rxq_node=[0,0,0,0,1,1,1,1]"
#define NODE_0 0x0f
#define NODE_1 0xf0
#define BOTH_NODES 0xff

static const char *sending_rails = "link=a@0,link=b@1", *receiving_rails = "link=a@0,link=b@1";
static struct rig_path path;
static atomic_bool polling;
static _Atomic unsigned int lcore_nodes[QUEUES];

/* The sender's queue 0 carries half of the flows on rail 0, and queue 1 the rest on rail 1. */
static void
connect_ports(const char *devargs, const struct rte_eth_conf *conf)
{
	char sender[128], receiver[128];

	snprintf(sender, sizeof(sender), "%s,txq_node=[0,1]", sending_rails);
	snprintf(receiver, sizeof(receiver), "%s,steer=local,%s", receiving_rails, devargs);
	rig_connect(&path, rig_start(sender, 2, &rig_plain), rig_start(receiver, QUEUES, conf));
	ok(rte_eth_promiscuous_enable(path.to));
	path.flows_move = true;
	for (unsigned int queue = 0; queue < QUEUES; queue++)
		lcore_nodes[queue] = queue / 4;
}

static void
send_every_flow(void)
{
	wait_until(rig_send(&path, 0, 0, HALF) > 0);
	wait_until(rig_send(&path, 1, HALF, HALF) > 0);
}

static uint16_t
poll_on_its_lcore(uint16_t queue)
{
	rig_become(queue, lcore_nodes[queue]);
	return rig_receive(&path, queue);
}

static bool
polls_all_that_was_sent(void)
{
	uint32_t sent = 0;

	for (uint16_t queue = 0; queue < QUEUES; queue++)
		if (rig_rxq(path.to, queue).started)
			poll_on_its_lcore(queue);
	for (unsigned int flow = 0; flow < RIG_FLOWS; flow++)
		sent += path.sent[flow];
	return path.total == sent;
}

static void
drain(void)
{
	wait_until(polls_all_that_was_sent());
	assert_int_equal(path.faults, 0);
}

/* Sends every flow afresh, and checks which queues get those of each of the sender's queues. */
static void
expect_queues(unsigned int first_half, unsigned int second_half)
{
	unsigned int got[2] = { 0 };

	drain();
	ok(rte_eth_stats_reset(path.to));
	send_every_flow();
	drain();
	for (unsigned int flow = 0; flow < RIG_FLOWS; flow++)
		got[flow / HALF] |= RTE_BIT32(path.queue_of[flow]);
	assert_int_equal(got[0], first_half);
	assert_int_equal(got[1], second_half);
}

static void
expect_no_crossing(void)
{
	assert_int_equal(rig_xstat(path.to, "rx_local_packets"), RIG_FLOWS);
	assert_int_equal(rig_xstat(path.to, "rx_remote_packets"), 0);
	assert_int_equal(rig_xstat(path.to, "rx_handoff_packets"), 0);
}

static unsigned int
waiting(void)
{
	unsigned int packets = 0;

	for (uint16_t queue = 0; queue < QUEUES; queue++)
		packets += RTE_MAX(rte_eth_rx_queue_count(path.to, queue), 0);
	return packets;
}

/* Sends every flow, and waits until the queues have it without polling them. */
static void
leave_every_flow_waiting(unsigned int waiting_before)
{
	send_every_flow();
	wait_until(waiting() == waiting_before + RIG_FLOWS);
}

static void
learn_nodes(void)
{
	for (uint16_t queue = 0; queue < QUEUES; queue++)
		wait_until(poll_on_its_lcore(queue) == 0 &&
			   rig_rxq(path.to, queue).node == (int)lcore_nodes[queue]);
	/* The interrupt thread would see to it soon; a report does so at once. */
	rig_rail(path.to, 0);
}

static void
set_rail(uint16_t rail, bool up)
{
	ok(rte_pmd_tack_set_rail_enabled(path.to, rail, up));
	/* A card does not show its peer that it has been held down. */
	ok(rte_pmd_tack_set_rail_enabled(path.from, rail, up));
	wait_until(rig_rail(path.from, rail).up == up && rig_rail(path.to, rail).up == up);
}

static void
set_reta(const uint16_t *queues, unsigned int count)
{
	struct rte_eth_rss_reta_entry64 reta[TACK_RSS_TABLE_SIZE / RTE_ETH_RETA_GROUP_SIZE];

	for (unsigned int i = 0; i < TACK_RSS_TABLE_SIZE; i++) {
		reta[i / RTE_ETH_RETA_GROUP_SIZE].mask = UINT64_MAX;
		reta[i / RTE_ETH_RETA_GROUP_SIZE].reta[i % RTE_ETH_RETA_GROUP_SIZE] =
			queues[i % count];
	}
	ok(rte_eth_dev_rss_reta_update(path.to, reta, TACK_RSS_TABLE_SIZE));
	ok(rte_eth_dev_rss_reta_query(path.to, reta, TACK_RSS_TABLE_SIZE));
	for (unsigned int i = 0; i < count; i++)
		assert_int_equal(reta[0].reta[i], queues[i]);
}

static void
nothing_crosses_between_eight_lcores(__rte_unused void **state)
{
	connect_ports("", &rig_rss);
	learn_nodes();
	expect_queues(NODE_0, NODE_1);
	expect_no_crossing();
	path.flows_move = false;
	for (unsigned int i = 0; i < 20; i++)
		expect_queues(NODE_0, NODE_1);
}

static void
traffic_goes_on_while_a_rail_is_down(__rte_unused void **state)
{
	uint16_t before[RIG_FLOWS];

	connect_ports(FIXED, &rig_rss);
	expect_queues(NODE_0, NODE_1);
	memcpy(before, path.queue_of, sizeof(before));
	set_rail(1, false);
	expect_queues(BOTH_NODES, BOTH_NODES);
	assert_int_equal(rig_xstat(path.to, "rx_rail0_packets"), RIG_FLOWS);
	set_rail(1, true);
	expect_queues(NODE_0, NODE_1);
	expect_no_crossing();
	assert_memory_equal(before, path.queue_of, sizeof(before));
}

static void
a_rail_with_no_queue_feeds_the_others(__rte_unused void **state)
{
	connect_ports("rxq_node=[0,0,0,0,0,0,0,0]", &rig_rss);
	expect_queues(BOTH_NODES, BOTH_NODES);
	assert_int_equal(rig_xstat(path.to, "rx_remote_packets"), HALF);
}

static void
a_stopped_queue_s_flows_stay_on_its_node(__rte_unused void **state)
{
	connect_ports(FIXED, &rig_rss);
	ok(rte_eth_dev_rx_queue_stop(path.to, 5));
	expect_queues(NODE_0, NODE_1 & ~RTE_BIT32(5));
	expect_no_crossing();
	ok(rte_eth_dev_rx_queue_stop(path.to, 4));
	ok(rte_eth_dev_rx_queue_stop(path.to, 6));
	ok(rte_eth_dev_rx_queue_stop(path.to, 7));
	expect_queues(NODE_0, NODE_0);
	ok(rte_eth_dev_rx_queue_start(path.to, 6));
	expect_queues(NODE_0, RTE_BIT32(6));
	expect_no_crossing();
}

static void
the_application_s_table_says_which_queues_take_part(__rte_unused void **state)
{
	connect_ports(FIXED, &rig_rss);
	set_reta((const uint16_t[]){ 1, 2, 6, 7 }, 4);
	expect_queues(0x06, 0xc0);
	set_reta((const uint16_t[]){ 3 }, 1);
	expect_queues(0x08, 0x08);
}

static void
a_rule_outranks_the_node(__rte_unused void **state)
{
	const struct rte_flow_item_udp port = { .hdr.src_port = RTE_BE16(1000) };
	const struct rte_flow_item_udp mask = { .hdr.src_port = UINT16_MAX };
	const struct rte_flow_item pattern[] = {
		{ .type = RTE_FLOW_ITEM_TYPE_ETH },
		{ .type = RTE_FLOW_ITEM_TYPE_IPV4 },
		{ .type = RTE_FLOW_ITEM_TYPE_UDP, .spec = &port, .mask = &mask },
		{ .type = RTE_FLOW_ITEM_TYPE_END },
	};
	const struct rte_flow_action actions[] = {
		{ RTE_FLOW_ACTION_TYPE_QUEUE, &(struct rte_flow_action_queue){ 6 } },
		{ RTE_FLOW_ACTION_TYPE_END, NULL },
	};

	connect_ports(FIXED, &rig_rss);
	assert_non_null(rte_flow_create(path.to, &(struct rte_flow_attr){ .ingress = 1 }, pattern,
					actions, &(struct rte_flow_error){ 0 }));
	expect_queues(NODE_0 | RTE_BIT32(6), NODE_1);
	assert_int_equal(path.queue_of[0], 6);
	assert_int_equal(rig_xstat(path.to, "rx_remote_packets"), 1);
}

static void
packets_with_no_hash_stay_on_their_node(__rte_unused void **state)
{
	struct rte_eth_conf only_tcp = rig_rss;
	const struct rte_eth_conf *confs[] = { &only_tcp, &rig_plain };

	only_tcp.rx_adv_conf.rss_conf.rss_hf = RTE_ETH_RSS_NONFRAG_IPV4_TCP;
	for (size_t i = 0; i < RTE_DIM(confs); i++) {
		connect_ports(FIXED, confs[i]);
		send_every_flow();
		drain();
		expect_no_crossing();
		rig_teardown(NULL);
	}
}

/* Polls in the order that lets a moved flow overtake itself: last, the queue that it has left. */
static void
drain_with_last(uint16_t last)
{
	for (unsigned int round = 0; round < 10; round++)
		for (uint16_t queue = 0; queue < QUEUES; queue++)
			if (queue != last)
				poll_on_its_lcore(queue);
	drain();
}

static void
flows_of_a_queue_that_changes_node_stay_in_order(__rte_unused void **state)
{
	connect_ports(FIXED, &rig_rss);
	leave_every_flow_waiting(0);
	ok(rte_pmd_tack_set_rxq_node(path.to, 3, 1));
	leave_every_flow_waiting(RIG_FLOWS);
	drain_with_last(3);
	expect_queues(0x07, 0xf8);
}

static void
flows_stay_in_order_when_a_rail_returns(__rte_unused void **state)
{
	connect_ports(FIXED, &rig_rss);
	set_rail(1, false);
	leave_every_flow_waiting(0);
	set_rail(1, true);
	wait_until(rig_send(&path, 0, 0, HALF) > 0);
	drain_with_last(7);
	expect_queues(NODE_0, NODE_1);
}

static void
queues_that_swap_flows_do_so_in_two_steps(__rte_unused void **state)
{
	uint16_t before[RIG_FLOWS];

	connect_ports(FIXED, &rig_rss);
	set_reta((const uint16_t[]){ 0, 1 }, 2);
	expect_queues(0x03, 0x03);
	memcpy(before, path.queue_of, sizeof(before));
	leave_every_flow_waiting(0);
	set_reta((const uint16_t[]){ 1, 0 }, 2);
	leave_every_flow_waiting(RIG_FLOWS);
	drain();
	/* The bursts themselves ask for the second step. */
	wait_until(poll_on_its_lcore(0) + poll_on_its_lcore(1) == 0 &&
		   tack_port_of(&rte_eth_devices[path.to])->resteer_at == 0);
	expect_queues(0x03, 0x03);
	for (unsigned int flow = 0; flow < RIG_FLOWS; flow++)
		assert_int_equal(path.queue_of[flow], 1 - before[flow]);

	/* With nothing waiting, both are done when the call returns. */
	set_reta((const uint16_t[]){ 0, 1 }, 2);
	expect_queues(0x03, 0x03);
	assert_memory_equal(before, path.queue_of, sizeof(before));
}

static void
a_queue_that_is_not_polled_is_not_awaited_for_ever(__rte_unused void **state)
{
	connect_ports(FIXED ",rx_drop=1", &rig_rss);
	leave_every_flow_waiting(0);
	ok(rte_pmd_tack_set_rxq_node(path.to, 3, 1));
	wait_until(poll_on_its_lcore(0) > 0);
}

static int
refuse_to_steer(__rte_unused struct tack_rail *rail, __rte_unused const struct tack_steering *table,
		__rte_unused bool queues)
{
	return -ENOMEM;
}

static void
a_change_that_a_rail_refuses_is_made_later(__rte_unused void **state)
{
	static struct tack_rail_ops refusing;
	const struct tack_rail_ops *ops;
	struct tack_port *port;

	connect_ports(FIXED, &rig_rss);
	port = tack_port_lock(&rte_eth_devices[path.to]);
	ops = port->rails[1].rail.ops;
	refusing = *ops;
	refusing.steer = refuse_to_steer;
	port->rails[1].rail.ops = &refusing;
	tack_port_unlock(port);
	ok(rte_pmd_tack_set_rxq_node(path.to, 3, 1));
	expect_queues(NODE_0, NODE_1);

	tack_port_lock(&rte_eth_devices[path.to])->rails[1].rail.ops = ops;
	tack_port_unlock(port);
	wait_until(poll_on_its_lcore(0) == 0 && port->resteer_at == 0);
	expect_queues(0x07, 0xf8);
}

static void *
poll_two_queues(void *first)
{
	while (polling)
		if (poll_on_its_lcore((uintptr_t)first) + poll_on_its_lcore((uintptr_t)first + 4) ==
		    0)
			sched_yield();
	return NULL;
}

static void
flows_stay_in_order_under_random_changes(__rte_unused void **state)
{
	pthread_t threads[QUEUES / 2];
	unsigned int seed = 1;

	connect_ports("", &rig_rss);
	polling = true;
	for (uintptr_t i = 0; i < RTE_DIM(threads); i++)
		ok(pthread_create(&threads[i], NULL, poll_two_queues, (void *)i));
	for (unsigned int round = 0; round < 60; round++) {
		uint16_t queue = rand_r(&seed) % QUEUES, table[16];

		for (unsigned int i = 0; i < 4; i++)
			send_every_flow();
		for (size_t i = 0; i < RTE_DIM(table); i++)
			table[i] = rand_r(&seed) % QUEUES;
		if (round % 4 == 0)
			set_reta(table, RTE_DIM(table));
		else if (round % 4 == 1)
			lcore_nodes[queue] ^= 1;
		else
			ok(rte_pmd_tack_set_rxq_node(path.to, queue, rand_r(&seed) % 3 - 1));
	}
	polling = false;
	for (size_t i = 0; i < RTE_DIM(threads); i++)
		pthread_join(threads[i], NULL);
	drain();
}

static void
a_rail_that_cannot_steer_hands_off_within_its_node(__rte_unused void **state)
{
	char devargs[128];
	uint16_t to;

	snprintf(devargs, sizeof(devargs), "%s,steer=local," FIXED, receiving_rails);
	to = rig_probe(devargs);
	tack_port_of(&rte_eth_devices[to])->rails[1].rail.caps.max_rx_queues = 1;
	rig_configure(to, QUEUES, RIG_DESCRIPTORS, &rig_rss);
	ok(rte_eth_dev_start(to));
	snprintf(devargs, sizeof(devargs), "%s,txq_node=[0,1]", sending_rails);
	rig_connect(&path, rig_start(devargs, 2, &rig_plain), to);
	ok(rte_eth_promiscuous_enable(path.to));
	path.flows_move = true;
	expect_queues(NODE_0, NODE_1);
	assert_true(rig_xstat(to, "rx_handoff_packets") > 0);
	assert_int_equal(rig_xstat(to, "rx_remote_handoff_packets"), 0);
	assert_int_equal(rig_xstat(to, "rx_remote_packets"), 0);

	/* Old packets wait in queue 7's inbox as its flows go to others. */
	leave_every_flow_waiting(0);
	for (uint16_t queue = 4; queue < 7; queue++)
		poll_on_its_lcore(queue);
	ok(rte_pmd_tack_set_rxq_node(to, 7, 0));
	send_every_flow();
	drain_with_last(7);
}

static void
shares_are_even_and_few_entries_move(__rte_unused void **state)
{
	uint8_t reta[TACK_RSS_TABLE_SIZE], entries[TACK_RSS_TABLE_SIZE], before[sizeof(reta)];
	unsigned int shares[QUEUES] = { 0 };
	struct tack_port *port;

	connect_ports(FIXED, &rig_rss);
	port = tack_port_of(&rte_eth_devices[path.to]);
	for (unsigned int i = 0; i < TACK_RSS_TABLE_SIZE; i++)
		reta[i] = entries[i] = i % QUEUES;
	tack_local_spread(port, 1, BOTH_NODES, reta, entries);
	memcpy(before, entries, sizeof(before));
	tack_local_spread(port, 1, BOTH_NODES & ~RTE_BIT32(5), reta, entries);
	for (unsigned int i = 0; i < TACK_RSS_TABLE_SIZE; i++) {
		assert_int_equal(entries[i] != before[i], before[i] == 5);
		shares[entries[i]]++;
	}
	assert_memory_equal(shares, ((unsigned int[]){ 0, 0, 0, 0, 170, 0, 171, 171 }),
			    sizeof(shares));
}

int
main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(nothing_crosses_between_eight_lcores),
		RIG_TEST(traffic_goes_on_while_a_rail_is_down),
		RIG_TEST(a_rail_with_no_queue_feeds_the_others),
		RIG_TEST(a_stopped_queue_s_flows_stay_on_its_node),
		RIG_TEST(the_application_s_table_says_which_queues_take_part),
		RIG_TEST(a_rule_outranks_the_node),
		RIG_TEST(packets_with_no_hash_stay_on_their_node),
		RIG_TEST(flows_of_a_queue_that_changes_node_stay_in_order),
		RIG_TEST(flows_stay_in_order_when_a_rail_returns),
		RIG_TEST(queues_that_swap_flows_do_so_in_two_steps),
		RIG_TEST(a_queue_that_is_not_polled_is_not_awaited_for_ever),
		RIG_TEST(a_change_that_a_rail_refuses_is_made_later),
		RIG_TEST(flows_stay_in_order_under_random_changes),
		RIG_TEST(a_rail_that_cannot_steer_hands_off_within_its_node),
		RIG_TEST(shares_are_even_and_few_entries_move),
	};

	if (argc == 3) {
		sending_rails = argv[1];
		receiving_rails = argv[2];
	}
	rig_begin();
	return rig_end(cmocka_run_group_tests(tests, NULL, NULL));
}
