/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Queues: their counts and sizes, starting and stopping them, and what they tell of themselves. */

#include "rig.h"

static void
the_last_tx_queue_reaches_a_peer_with_one_rx_queue(void **state __rte_unused)
{
	need(TRAIT_PEER_LINK);
	attach(A, NULL);

	uint16_t txqs = rig.info[A].max_tx_queues;

	detach(A);
	open_ends(&(struct shape){ .txqs = txqs }, &(struct shape){ 0 });
	assert_traffic_flows(A, txqs - 1);
	assert_traffic_flows(A, 0);
}

static void
each_tx_queue_delivers_and_counts_its_own(void **state __rte_unused)
{
	open_link(&(struct shape){ .rxqs = 4, .txqs = 4 });
	for (uint16_t txq = 0; txq < 4; txq++) {
		assert_int_equal(queue_packets(A, "tx", txq), 0);
		assert_traffic_flows(A, txq);
		assert_int_equal(queue_packets(A, "tx", txq), stats_of(B).ipackets / (txq + 1));
	}
}

static void
a_port_may_only_send_or_only_receive(void **state __rte_unused)
{
	open_ends(&(struct shape){ .no_rx = true }, &(struct shape){ .no_tx = true });
	assert_traffic_flows(A, 0);
}

static void
the_largest_and_smallest_rings_work(void **state)
{
	attach(A, NULL);

	const struct rte_eth_desc_lim limits = rig.info[A].tx_desc_lim;

	detach(A);
	open_ends(&(struct shape){ .devargs = *state, .descriptors = limits.nb_max, .no_rx = true },
		  &(struct shape){ .descriptors = limits.nb_max });
	assert_traffic_flows(A, 0);
	detach(A);
	detach(B);
	open_link(&(struct shape){ .devargs = *state, .descriptors = limits.nb_min });
	for (int i = 0; i < 200; i++) {
		struct spec spec = spec_of_length(RTE_ETHER_MIN_LEN + random_below(1400));

		assert_mbuf_is(cross(mbuf_of(rig.pool, &spec, 0)), &spec);
	}
}

static void
assert_queue_states(uint8_t expected)
{
	struct rte_eth_rxq_info rx;
	struct rte_eth_txq_info tx;

	assert_ok(rte_eth_rx_queue_info_get(rig.port[B], 0, &rx));
	assert_ok(rte_eth_tx_queue_info_get(rig.port[A], 0, &tx));
	assert_int_equal(rx.queue_state, expected);
	assert_int_equal(tx.queue_state, expected);
}

static bool
a_packet_arrives(const struct spec *spec)
{
	fill(0, spec, 1);
	return poll_port(B) != 0;
}

static void
deferred_queues_wait_for_their_start(void **state __rte_unused)
{
	struct spec spec = spec_of_length(100);

	open_link(&(struct shape){ .deferred = true });
	for (int i = 0; i < 3; i++) {
		struct rte_mbuf *pkt = mbuf_of(rig.pool, &spec, 0);

		assert_queue_states(RTE_ETH_QUEUE_STATE_STOPPED);
		assert_int_equal(rte_eth_tx_burst(rig.port[A], 0, &pkt, 1), 0);
		rte_pktmbuf_free(pkt);
		assert_ok(rte_eth_dev_rx_queue_start(rig.port[B], 0));
		assert_ok(rte_eth_dev_tx_queue_start(rig.port[A], 0));
		assert_queue_states(RTE_ETH_QUEUE_STATE_STARTED);
		assert_traffic_flows(A, 0);
		assert_ok(rte_eth_dev_tx_queue_stop(rig.port[A], 0));
		assert_ok(rte_eth_dev_rx_queue_stop(rig.port[B], 0));
	}
}

static void
a_stopped_rx_queue_counts_its_packets_and_holds_up_no_other(void **state __rte_unused)
{
	struct spec specs[32];
	const unsigned int count = 1000;

	need(TRAIT_DROP_COUNTS);
	open_link(&(struct shape){ .rxqs = 2, .txqs = 2, .rss = RSS_ALL });
	for (size_t i = 0; i < RTE_DIM(specs); i++)
		specs[i] = spec_of_length(100);
	cross_numbered(specs, RTE_DIM(specs));

	struct spec for_queue[2];

	for (size_t i = 0; i < RTE_DIM(specs); i++)
		for_queue[rig.queues[i]] = specs[number_of(rig.pkts[i])];
	free_arrivals();
	assert_ok(rte_eth_dev_rx_queue_stop(rig.port[B], 1));
	for (unsigned int i = 0; i < count; i++)
		assert_false(gets_through(&for_queue[1], &for_queue[0]));
	WAIT_FOR(losses() == count);
	free_arrivals();
	assert_ok(rte_eth_dev_rx_queue_start(rig.port[B], 1));
	WAIT_FOR(a_packet_arrives(&for_queue[1]));
	assert_int_equal(rig.queues[0], 1);
}

static void
queues_describe_themselves(void **state __rte_unused)
{
	struct rte_mempool *pool = make_pool(2047, RTE_MBUF_DEFAULT_BUF_SIZE);
	struct rte_eth_burst_mode mode;
	struct rte_eth_rxq_info rx;
	struct rte_eth_txq_info tx;

	open_link(&(struct shape){
		.descriptors = 512, .rx_pool = pool, .rx_offloads = RTE_ETH_RX_OFFLOAD_CHECKSUM });
	assert_ok(rte_eth_rx_queue_info_get(rig.port[B], 0, &rx));
	assert_ok(rte_eth_tx_queue_info_get(rig.port[B], 0, &tx));
	assert_ptr_equal(rx.mp, pool);
	assert_int_equal(rx.nb_desc, 512);
	assert_int_equal(tx.nb_desc, 512);
	assert_int_equal(rx.conf.offloads,
			 RTE_ETH_RX_OFFLOAD_CHECKSUM | (rig.lro ? RTE_ETH_RX_OFFLOAD_TCP_LRO : 0));
	assert_ok(rte_eth_rx_burst_mode_get(rig.port[B], 0, &mode));
	assert_string_not_equal(mode.info, "");
	assert_ok(rte_eth_tx_burst_mode_get(rig.port[B], 0, &mode));
	assert_string_not_equal(mode.info, "");
}

static bool
nothing_is_in_flight(void)
{
	poll_port(B);
	for (uint16_t offset = 0; offset < 256; offset++)
		if (rte_eth_tx_descriptor_status(rig.port[A], 0, offset) != RTE_ETH_TX_DESC_DONE)
			return false;
	return true;
}

static void
descriptor_status_follows_the_packets(void **state)
{
	struct spec spec = spec_of_length(300);

	need(TRAIT_RING_STATUS);
	open_link(&(struct shape){ .devargs = *state });
	assert_int_equal(rte_eth_rx_queue_count(rig.port[B], 0), 0);
	assert_int_equal(rte_eth_rx_descriptor_status(rig.port[B], 0, 0), RTE_ETH_RX_DESC_AVAIL);
	assert_int_equal(fill(0, &spec, 10), 10);
	WAIT_FOR(rte_eth_rx_queue_count(rig.port[B], 0) == 10);
	assert_int_equal(rte_eth_rx_descriptor_status(rig.port[B], 0, 9), RTE_ETH_RX_DESC_DONE);
	assert_int_equal(rte_eth_rx_descriptor_status(rig.port[B], 0, 10), RTE_ETH_RX_DESC_AVAIL);
	assert_int_equal(rte_eth_rx_descriptor_status(rig.port[B], 0, 256), -EINVAL);
	await(10);
	assert_int_equal(rte_eth_rx_queue_count(rig.port[B], 0), 0);
	WAIT_FOR(nothing_is_in_flight());
	if (rig.lacks[TRAIT_BACKPRESSURE])
		return;

	unsigned int taken = fill(0, &spec, 3000);

	assert_int_equal(rte_eth_tx_descriptor_status(rig.port[A], 0, 200), RTE_ETH_TX_DESC_FULL);
	await(10 + taken);
	WAIT_FOR(nothing_is_in_flight());
}

static void
a_port_can_be_reconfigured_again_and_again(void **state __rte_unused)
{
	struct shape shape = { .rx_pool = make_pool(4095, RTE_MBUF_DEFAULT_BUF_SIZE) };

	open_link(&shape);
	for (int round = 0; round < 6; round++) {
		shape.rxqs = shape.txqs = RTE_MIN(1 + round * 2 % 3, rig.info[A].max_tx_queues);
		shape.rss = round % 2 == 0 ? RSS_ALL : 0;
		assert_ok(rte_eth_dev_stop(rig.port[A]));
		assert_ok(rte_eth_dev_stop(rig.port[B]));
		for (int end = B; end >= A; end--) {
			configure(end, &shape);
			assert_ok(rte_eth_dev_start(rig.port[end]));
		}
		wait_for_link();
		assert_traffic_flows(A, shape.txqs - 1);
		assert_traffic_flows(B, 0);
	}
}

const struct CMUnitTest queue_tests[] = {
	TEST(the_last_tx_queue_reaches_a_peer_with_one_rx_queue),
	TEST(each_tx_queue_delivers_and_counts_its_own),
	TEST(a_port_may_only_send_or_only_receive),
	BOTH_WAYS(the_largest_and_smallest_rings_work),
	TEST(deferred_queues_wait_for_their_start),
	TEST(a_stopped_rx_queue_counts_its_packets_and_holds_up_no_other),
	TEST(queues_describe_themselves),
	BOTH_WAYS(descriptor_status_follows_the_packets),
	TEST(a_port_can_be_reconfigured_again_and_again),
	TESTS_END,
};
