/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* port=NAME@[NODE,...] over rings, which show which of the device's queues a packet took. */

#include <rte_eth_ring.h>

#include "rig.h"
#include "tack_lock.h"

#define QUEUES 4

static struct rte_ring *in[QUEUES], *out[QUEUES];

static uint16_t
start_on_rings(const char *more, const struct rte_eth_conf *conf)
{
	static unsigned int devices;
	char name[16], text[128];

	snprintf(name, sizeof(name), "card%u", devices++);
	for (unsigned int i = 0; i < 2 * QUEUES; i++) {
		snprintf(text, sizeof(text), "%s-%u", name, i);
		(i < QUEUES ? in : out)[i % QUEUES] = rte_ring_create(text, 256, SOCKET_ID_ANY, 0);
	}
	assert_true(rte_eth_from_rings(name, in, QUEUES, out, QUEUES, 0) >= 0);
	snprintf(text, sizeof(text), "port=net_ring_%s@[0,1],%s", name, more);
	return rig_start(text, QUEUES, conf);
}

/* Sends one packet, and returns the device's queue that it came out of. */
static unsigned int
tx_place(uint16_t port, uint16_t queue)
{
	struct rte_mbuf *pkt = rig_packet(0, 0, IPPROTO_UDP);
	unsigned int place = 0;

	wait_until(rte_eth_tx_burst(port, queue, &pkt, 1) == 1);
	while (rte_ring_dequeue(out[place], (void **)&pkt) != 0)
		assert_true(++place < QUEUES);
	rte_pktmbuf_free(pkt);
	return place;
}

/* Puts a packet in a device's queue, and returns the port's that gets it. Queue n is on nodes[n].
 */
static unsigned int
rx_user(uint16_t port, unsigned int place, const unsigned int *nodes)
{
	struct rte_mbuf *pkt = rig_packet(place, 0, IPPROTO_UDP);
	unsigned int queue = QUEUES - 1;

	ok(rte_ring_enqueue(in[place], pkt));
	wait_until((queue = (queue + 1) % QUEUES, rig_become(queue, nodes[queue]),
		    rte_eth_rx_burst(port, queue, &pkt, 1) == 1));
	rte_pktmbuf_free(pkt);
	return queue;
}

static bool
all_are_home(uint16_t port, const unsigned int *nodes, uint64_t *sent)
{
	unsigned int home = 0, places = 0, users = 0;

	for (uint16_t i = 0; i < QUEUES; i++) {
		unsigned int user = rx_user(port, i, nodes), place;

		rig_become(i, nodes[i]);
		place = tx_place(port, i);
		home += nodes[user] == i % 2 && place % 2 == nodes[i];
		places |= 1 << place;
		users |= 1 << user;
	}
	++*sent;
	return home == QUEUES && places == 0xf && users == 0xf;
}

static void
queues_follow_their_lcores_to_a_queue_of_that_node(__rte_unused void **state)
{
	static const unsigned int layouts[][QUEUES] = { { 1, 1, 0, 0 }, { 0, 0, 1, 1 } };
	uint16_t port = start_on_rings("", &rig_plain);

	for (size_t i = 0; i < RTE_DIM(layouts); i++) {
		uint64_t sent = 0;

		ok(rte_eth_stats_reset(port));
		wait_until(all_are_home(port, layouts[i], &sent));
		for (uint16_t queue = 0; queue < QUEUES; queue++)
			assert_int_equal(rig_txq(port, queue).packets, sent);
		ok(rte_eth_stats_reset(port));
		assert_true(all_are_home(port, layouts[i], &sent));
		assert_int_equal(rig_xstat(port, "rx_local_packets"), QUEUES);
		assert_int_equal(rig_xstat(port, "tx_remote_packets"), 0);
	}
}

static void
a_trade_keeps_each_queues_counts_and_stops(__rte_unused void **state)
{
	static const unsigned int nodes[QUEUES] = { 1, 0, 0, 1 };
	uint16_t port = start_on_rings("rxq_node=[1,0,0,1],txq_node=[0,1,0,1]", &rig_plain);
	struct rte_mbuf *pkt = NULL;

	for (unsigned int i = 0; i < 3; i++)
		assert_int_equal(tx_place(port, 0), 0);
	ok(rte_pmd_tack_set_txq_node(port, 0, 1));
	ok(rte_pmd_tack_set_txq_node(port, 1, 0));
	assert_int_equal(rig_txq(port, 0).packets, 3);
	assert_int_equal(rig_txq(port, 1).packets, 0);
	ok(rte_eth_dev_tx_queue_stop(port, 1));
	assert_int_equal(tx_place(port, 0), 1);

	/* Rx queue 0 has the device's second queue, and stops only that. */
	ok(rte_eth_dev_rx_queue_stop(port, 0));
	assert_int_equal(rx_user(port, 0, nodes), 1);
	ok(rte_ring_enqueue(in[1], rig_packet(0, 0, IPPROTO_UDP)));
	assert_int_equal(rte_eth_rx_burst(port, 1, &pkt, 1), 0);
	ok(rte_eth_dev_rx_queue_start(port, 0));
	wait_until(rte_eth_rx_burst(port, 0, &pkt, 1) + rig_xstat(port, "rx_missed_errors") == 1);
	rte_pktmbuf_free(pkt);
}

static struct tack_port *watched;
static unsigned int guarded, unguarded;

/* A quiesce takes this lock. */
static int
watch_in_flight(__rte_unused void *queue)
{
	if (pthread_mutex_trylock(&watched->queues_lock) != 0) {
		guarded++;
	} else {
		unguarded++;
		pthread_mutex_unlock(&watched->queues_lock);
	}
	return 0;
}

/* After a quiesce, a device that is reset or closed takes its queues away. */
static void
a_quiesce_waits_for_a_trade_that_asks_the_device(__rte_unused void **state)
{
	uint16_t port = start_on_rings("txq_node=[0,1,0,1]", &rig_plain);
	const struct tack_rail_ops *own;
	static struct tack_rail_ops ops;

	watched = tack_port_find(port);
	own = watched->rails[0].rail.ops;
	ops = *own;
	ops.txq_in_flight = watch_in_flight;
	watched->rails[0].rail.ops = &ops;
	tack_port_unlock(watched);
	ok(rte_pmd_tack_set_txq_node(port, 0, 1));
	ok(rte_pmd_tack_set_txq_node(port, 1, 0));
	tack_port_find(port)->rails[0].rail.ops = own;
	tack_port_unlock(watched);
	assert_int_equal(unguarded, 0);
	assert_true(guarded > 0);
}

static void
discard(uint16_t port, uint16_t queue)
{
	struct rte_mbuf *pkts[RIG_BURST];

	rte_pktmbuf_free_bulk(pkts, rte_eth_rx_burst(port, queue, pkts, RIG_BURST));
}

static void
a_hand_off_polls_each_queue_from_its_node(__rte_unused void **state)
{
	static const unsigned int nodes[QUEUES] = { 1, 1, 0, 0 };
	uint16_t port = start_on_rings("rxq_node=[1,1,0,0]", &rig_rss);

	for (unsigned int i = 0; i < QUEUES; i++) {
		unsigned int queue = 0;

		ok(rte_ring_enqueue(in[i], rig_packet(0, 0, IPPROTO_UDP)));
		wait_until(
			(discard(port, queue = (queue + 1) % QUEUES), rte_ring_empty(in[i]) != 0));
		assert_int_equal(nodes[queue], i % 2);
		assert_int_equal(rig_xstat(port, "rx_remote_packets"), 0);
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(queues_follow_their_lcores_to_a_queue_of_that_node),
		RIG_TEST(a_trade_keeps_each_queues_counts_and_stops),
		RIG_TEST(a_quiesce_waits_for_a_trade_that_asks_the_device),
		RIG_TEST(a_hand_off_polls_each_queue_from_its_node),
	};

	rig_begin();
	return rig_end(cmocka_run_group_tests(tests, NULL, NULL));
}
