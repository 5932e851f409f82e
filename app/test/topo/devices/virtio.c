/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* port= over virtio-user, with DPDK's vhost driver for a peer. */

#include "devices.h"

static uint16_t
open_virtio(uint16_t *peer, struct rte_mempool *peer_pool)
{
	*peer = start(attach("net_vhost0", "iface=%s/vhost"), peer_pool);
	attach("net_virtio_user0", "path=%s/vhost");
	return attach("net_tack0", "port=net_virtio_user0");
}

static void
virtio_gives_its_mbufs_back_for_a_new_pool_and_at_the_close(void **state __rte_unused)
{
	struct rte_mempool *other = new_pool(63), *small = new_pool(RING - 1);
	struct rte_mempool *first = new_pool(2 * RING), *second = new_pool(2 * RING);
	uint16_t peer, port = open_virtio(&peer, other);

	assert_int_equal(try_start(port, (struct rte_eth_conf){ 0 }, 1, RING, small), -ENOMEM);
	start(port, first);
	assert_ok(rte_eth_dev_stop(port));
	start(port, second);
	assert_true(rte_mempool_full(first));
	send_many(peer, other, 100, 5);
	WAIT_FOR(drain(port, second) == 5);
	assert_ok(rte_eth_dev_stop(port));
	assert_ok(rte_eth_dev_close(port));
	assert_true(rte_mempool_full(second));
}

static void
virtio_tags_a_shared_packet_without_writing_to_it(void **state __rte_unused)
{
	struct rte_eth_conf conf = { .txmode.offloads = RTE_ETH_TX_OFFLOAD_VLAN_INSERT };
	struct rte_mempool *pool = new_pool(2 * RING);
	struct rte_mbuf *pkt = frame(pool, 100);
	uint16_t peer, port = open_virtio(&peer, pool);

	assert_ok(try_start(port, conf, 1, RING, pool));
	pkt->ol_flags = RTE_MBUF_F_TX_VLAN;
	rte_pktmbuf_refcnt_update(pkt, 1);
	send_one(port, pkt);
	assert_int_equal(stats_of(port).oerrors, 0);
	WAIT_FOR(drain(peer, pool) == 1);
	assert_true(stats_of(peer).ibytes == 104 && pkt->pkt_len == 100);
	rte_pktmbuf_free(pkt);
}

/* The driver keeps what it has sent until it needs the descriptors, and all that is unread. */
static void
virtio_drains_no_pool(void **state __rte_unused)
{
	struct rte_mempool *rx = new_pool(2 * RING), *small = new_pool(127);
	uint16_t peer, port = start(open_virtio(&peer, rx), rx);

	for (unsigned int turn = 0; turn < 3; turn++) {
		const unsigned int sent = fill(port, small, 100, UINT_MAX);

		assert_true(sent > small->size);
		assert_true(rte_mempool_in_use_count(small) <= small->size / 2);
		expect_numbered(peer, 100, sent);
	}
	assert_ok(rte_eth_dev_stop(port));
	assert_ok(rte_eth_dev_close(port));
}

/* In its ordinary mode one descriptor stands for a short chain. */
static void
virtio_drains_no_pool_of_long_frames(void **state __rte_unused)
{
	struct rte_mempool *rx = new_pool(2 * RING), *small = new_pool(127);
	uint16_t port, peer = start(attach("net_vhost0", "iface=%s/vhost"), rx);

	attach("net_virtio_user0", "path=%s/vhost,in_order=0");
	port = attach("net_tack0", "port=net_virtio_user0");
	assert_ok(try_start(port, with_mtu(1500), 1, RING, rx));
	for (unsigned int length = 3000; length <= 9000; length += 3000) {
		const unsigned int sent = fill(port, small, length, UINT_MAX);

		assert_true(sent > small->size);
		assert_true(rte_mempool_in_use_count(small) <= small->size / 2);
		expect_numbered(peer, length, sent);
	}
	assert_ok(rte_eth_dev_stop(port));
	assert_ok(rte_eth_dev_close(port));
}

static void
virtio_does_not_sleep_through_a_packet(void **state __rte_unused)
{
	struct rte_mempool *pool = new_pool(2 * RING);
	uint16_t peer, port = open_virtio(&peer, pool);
	struct rte_epoll_event event;

	assert_ok(try_start(port, (struct rte_eth_conf){ .intr_conf.rxq = 1 }, 1, RING, pool));
	assert_ok(
		rte_eth_dev_rx_intr_ctl_q(port, 0, RTE_EPOLL_PER_THREAD, RTE_INTR_EVENT_ADD, NULL));
	assert_ok(rte_eth_dev_rx_intr_disable(port, 0));
	send_many(peer, pool, 100, 1);
	assert_ok(rte_eth_dev_rx_intr_enable(port, 0));
	WAIT_FOR(rte_epoll_wait(RTE_EPOLL_PER_THREAD, &event, 1, 10) == 1);
	assert_int_equal(drain(port, pool), 1);
	assert_ok(
		rte_eth_dev_rx_intr_ctl_q(port, 0, RTE_EPOLL_PER_THREAD, RTE_INTR_EVENT_DEL, NULL));
}

int
test_virtio(void)
{
	const struct CMUnitTest tests[] = {
		TEST(virtio_gives_its_mbufs_back_for_a_new_pool_and_at_the_close),
		TEST(virtio_tags_a_shared_packet_without_writing_to_it),
		TEST(virtio_drains_no_pool),
		TEST(virtio_drains_no_pool_of_long_frames),
		cmocka_unit_test(virtio_does_not_sleep_through_a_packet),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
