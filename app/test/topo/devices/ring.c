/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* port= over DPDK's ring driver, which passes the sender's own mbufs. */

#include "devices.h"

static void
a_ring_delivers_mbufs_of_the_queues_own_pool(void **state __rte_unused)
{
	struct rte_mempool *tx = new_pool(63), *rx = new_pool(7);
	struct rte_mbuf *hoard[7], *shared = frame(rx, 100);
	uint16_t port;

	attach("net_ring0", "");
	port = start(attach("net_tack0", "port=net_ring0"), rx);
	rte_pktmbuf_refcnt_update(shared, 1);
	send_one(port, shared);
	assert_int_equal(drain(port, rx), 1);
	rte_pktmbuf_free(shared);
	/* With no mbuf for a copy, packets wait. */
	assert_ok(rte_pktmbuf_alloc_bulk(rx, hoard, RTE_DIM(hoard)));
	send_many(port, tx, 100, 20);
	assert_int_equal(drain(port, rx), 1);
	rte_pktmbuf_free_bulk(hoard, RTE_DIM(hoard));
	assert_int_equal(drain(port, rx), 21);
}

static void
a_ring_keeps_to_the_mtu_and_admits_what_it_cannot_tell(void **state __rte_unused)
{
	struct rte_mempool *pool = new_pool(63);
	uint16_t port;

	attach("net_ring0", "");
	port = start(attach("net_tack0", "port=net_ring0"), pool);
	send_many(port, pool, 1522, 2);
	send_many(port, pool, 1523, 3);
	assert_int_equal(rte_eth_rx_queue_count(port, 0), -ENOTSUP);
	assert_int_equal(rte_eth_rx_descriptor_status(port, 0, 0), -ENOTSUP);
	assert_int_equal(rte_eth_tx_descriptor_status(port, 0, 0), -ENOTSUP);
	assert_int_equal(rte_eth_tx_done_cleanup(port, 0, 0), -ENOTSUP);
	WAIT_FOR(drain(port, pool) == 2 && stats_of(port).ierrors == 3);
}

static uint16_t
open_ring(struct rte_mempool *pool)
{
	uint16_t port = attach("net_tack0", "port=net_ring0");

	assert_ok(try_start(port, with_mtu(9000), 1, RING, pool));
	return port;
}

static void
count_pool(struct rte_mempool *pool __rte_unused, void *count)
{
	++*(unsigned int *)count;
}

static unsigned int
pools_in_process(void)
{
	unsigned int count = 0;

	rte_mempool_walk(count_pool, &count);
	return count;
}

static void
a_ring_that_is_not_read_drains_no_pool(void **state __rte_unused)
{
	struct rte_mempool *small = new_pool(127), *large = new_pool(2047);
	uint16_t port;

	attach("net_ring0", "");
	port = open_ring(large);
	for (unsigned int length = 100; length < 4000; length += 3000) {
		unsigned int sent = fill(port, small, length, UINT_MAX);

		assert_in_range(rte_mempool_in_use_count(small), 1, small->size / 2);
		assert_true(sent > small->size);
		expect_numbered(port, length, sent);
		sent = fill(port, large, length, UINT_MAX);
		assert_int_equal(rte_mempool_in_use_count(large), RING);
		expect_numbered(port, length, sent);
	}
}

static void
a_ring_counts_the_mbufs_behind_clones(void **state __rte_unused)
{
	struct rte_mempool *small = new_pool(63), *clones = new_pool(2047);
	uint16_t port;

	attach("net_ring0", "");
	port = open_ring(clones);
	for (unsigned int i = 0; i < 100; i++) {
		struct rte_mbuf *pkt = frame(small, 100);

		send_one(port, rte_pktmbuf_clone(pkt, clones));
		rte_pktmbuf_free(pkt);
		assert_true(rte_mempool_in_use_count(small) <= small->size / 2);
	}
	assert_int_equal(drain(port, clones), 100);
}

static void
a_ring_keeps_the_packets_of_a_sender_that_stops_but_not_its_mbufs(void **state __rte_unused)
{
	struct rte_mempool *rx = new_pool(63), *tx = new_pool(255);
	const unsigned int pools_before = pools_in_process();
	uint16_t device = attach("net_ring0", ""), port = open_ring(rx);

	assert_int_equal(fill(port, tx, 3000, 50), 50);
	assert_ok(rte_eth_dev_tx_queue_stop(port, 0));
	assert_true(rte_mempool_full(tx));
	expect_numbered(port, 3000, 50);

	assert_ok(rte_eth_dev_tx_queue_start(port, 0));
	assert_int_equal(fill(port, tx, 100, 200), 200);
	assert_ok(rte_eth_dev_stop(port));
	assert_true(rte_mempool_full(tx));
	assert_ok(rte_eth_dev_start(port));
	expect_numbered(port, 100, 200);
	assert_ok(rte_eth_dev_stop(port));
	assert_int_equal(pools_in_process(), pools_before);

	/* The reader is no Tack port, and the sender's pool is gone. */
	assert_ok(rte_eth_dev_start(port));
	assert_int_equal(fill(port, tx, 100, 50), 50);
	assert_ok(rte_eth_dev_stop(port));
	assert_ok(rte_eth_dev_close(port));
	assert_true(rte_mempool_full(tx));
	free_last_pool();
	expect_numbered(start(device, rx), 100, 50);
}

static void
a_ring_reader_with_no_mbufs_keeps_none_of_a_sender_that_stops(void **state __rte_unused)
{
	struct rte_mempool *rx = new_pool(7), *tx = new_pool(63);
	struct rte_mbuf *hoard[7], *pkts[8];
	uint16_t port;

	attach("net_ring0", "");
	port = open_ring(rx);
	assert_ok(rte_pktmbuf_alloc_bulk(rx, hoard, RTE_DIM(hoard)));
	assert_int_equal(fill(port, tx, 100, 20), 20);
	assert_int_equal(rte_eth_rx_burst(port, 0, pkts, RTE_DIM(pkts)), 0);
	rte_pktmbuf_free_bulk(hoard, RTE_DIM(hoard));
	assert_ok(rte_eth_dev_tx_queue_stop(port, 0));
	assert_true(rte_mempool_full(tx));
	expect_numbered(port, 100, 20);
}

static void
a_ring_passes_on_no_request_that_the_port_does_not_offer(void **state __rte_unused)
{
	struct rte_mempool *pool = new_pool(63);
	struct rte_mbuf *pkts[] = { frame(pool, 100), frame(pool, 100), frame(pool, 100) };
	uint16_t port;

	attach("net_ring0", "");
	port = start(attach("net_tack0", "port=net_ring0"), pool);
	pkts[1]->ol_flags = RTE_MBUF_F_TX_QINQ;
	assert_int_equal(rte_eth_tx_burst(port, 0, pkts, 3), 3);
	assert_int_equal(drain(port, pool), 2);
	assert_int_equal(stats_of(port).oerrors, 1);
}

static atomic_uint heard[RTE_ETH_EVENT_MAX];

static int
hear(uint16_t port __rte_unused, enum rte_eth_event_type event, void *argument __rte_unused,
     void *result __rte_unused)
{
	heard[event]++;
	return 0;
}

static void
raise_event(uint16_t device, enum rte_eth_event_type event)
{
	rte_eth_dev_callback_process(&rte_eth_devices[device], event, NULL);
}

static bool
sends_on(uint16_t port, uint16_t device, struct rte_mempool *pool)
{
	uint64_t before = stats_of(device).opackets;

	send_many(port, pool, 100, 1);
	drain(port, pool);
	return stats_of(device).opackets > before;
}

static void
traffic_avoids_a_device_in_trouble_and_the_application_hears(void **state __rte_unused)
{
	struct rte_mempool *pool = new_pool(63);
	uint16_t first = attach("net_ring0", ""), second = attach("net_ring1", "");
	uint16_t port = start(attach("net_tack0", "port=net_ring0,port=net_ring1"), pool);

	assert_ok(rte_eth_dev_callback_register(port, RTE_ETH_EVENT_INTR_RESET, hear, NULL));
	assert_ok(rte_eth_dev_callback_register(port, RTE_ETH_EVENT_RECOVERY_FAILED, hear, NULL));
	for (unsigned int turn = 1; turn <= 2; turn++) {
		WAIT_FOR(sends_on(port, first, pool));
		raise_event(first, RTE_ETH_EVENT_INTR_RESET);
		WAIT_FOR(sends_on(port, second, pool) && heard[RTE_ETH_EVENT_INTR_RESET] == turn);
		assert_ok(rte_eth_dev_reset(port));
		start(port, pool);
	}
	raise_event(first, RTE_ETH_EVENT_ERR_RECOVERING);
	WAIT_FOR(sends_on(port, second, pool));
	raise_event(first, RTE_ETH_EVENT_RECOVERY_SUCCESS);
	raise_event(second, RTE_ETH_EVENT_RECOVERY_FAILED);
	WAIT_FOR(sends_on(port, first, pool));
	assert_int_equal(heard[RTE_ETH_EVENT_RECOVERY_FAILED], 0);
	raise_event(first, RTE_ETH_EVENT_RECOVERY_FAILED);
	WAIT_FOR(heard[RTE_ETH_EVENT_RECOVERY_FAILED] == 1 && !is_up(port));
}

int
test_ring(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_ring_delivers_mbufs_of_the_queues_own_pool),
		TEST(a_ring_keeps_to_the_mtu_and_admits_what_it_cannot_tell),
		TEST(a_ring_that_is_not_read_drains_no_pool),
		TEST(a_ring_counts_the_mbufs_behind_clones),
		TEST(a_ring_keeps_the_packets_of_a_sender_that_stops_but_not_its_mbufs),
		TEST(a_ring_reader_with_no_mbufs_keeps_none_of_a_sender_that_stops),
		TEST(a_ring_passes_on_no_request_that_the_port_does_not_offer),
		TEST(traffic_avoids_a_device_in_trouble_and_the_application_hears),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
