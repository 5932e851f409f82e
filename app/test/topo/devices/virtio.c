/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* port= over virtio-user, with DPDK's vhost driver for a peer. */

#include "devices.h"

#define SHORT_CHAIN 3000
#define STREAM_PACKETS 1000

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

/* Reads what has come, and returns how far the TCP stream has got. Short chains lie between. */
static uint32_t
read_stream(uint16_t peer, uint32_t *position)
{
	for (struct rte_mbuf *pkt; rte_eth_rx_burst(peer, 0, &pkt, 1) == 1; rte_pktmbuf_free(pkt)) {
		const struct tcp_headers *headers = rte_pktmbuf_mtod(pkt, struct tcp_headers *);

		if (pkt->pkt_len == SHORT_CHAIN)
			continue;
		assert_int_equal(rte_be_to_cpu_32(headers->tcp.sent_seq), *position);
		*position += pkt->pkt_len - sizeof(*headers);
	}
	return *position;
}

static void
stream_over_virtio(const char *devargs, uint64_t offloads, uint16_t ring, unsigned int mbufs)
{
	struct rte_mempool *rx = new_pool(16 * RING), *pool = new_pool(mbufs);
	uint16_t port, peer = start(attach("net_vhost0", "iface=%s/vhost,tso=1"), rx);
	struct rte_eth_conf conf = with_mtu(1500);
	uint32_t position = 0;

	attach("net_virtio_user0", devargs);
	port = attach("net_tack0", "port=net_virtio_user0");
	conf.txmode.offloads |= RTE_ETH_TX_OFFLOAD_TCP_TSO | offloads;
	assert_ok(try_start(port, conf, 1, ring, rx));
	for (uint32_t number = 0, turn = 0; number < STREAM_PACKETS; turn++) {
		struct rte_mbuf *pkt =
			turn % 7 % 3 == 0 ? tso_packet(pool, number++) : frame(pool, SHORT_CHAIN);

		/* The peer reads only when the ring is full. */
		WAIT_FOR(rte_eth_tx_burst(port, 0, &pkt, 1) == 1 ||
			 (read_stream(peer, &position), false));
	}
	/* An empty burst sends what is left of the port's frames. */
	WAIT_FOR((rte_eth_tx_burst(port, 0, NULL, 0),
		  read_stream(peer, &position) == STREAM_PACKETS * TSO_FRAMES * MSS));
	assert_ok(rte_eth_dev_stop(port));
	assert_ok(rte_eth_dev_close(port));
}

static void
virtio_streams_chains_longer_than_its_ring(void **state __rte_unused)
{
	stream_over_virtio("path=%s/vhost,queue_size=32", 0, 32, 255);
}

/* No packet fits the budget, so each is copied. */
static void
virtio_streams_copies_over_a_packed_ring(void **state __rte_unused)
{
	stream_over_virtio("path=%s/vhost,packed_vq=1,in_order=0", 0, RING, 63);
}

/* It has no IPv4 checksum, so the port cuts the packets. */
static void
virtio_streams_frames_that_the_pool_lacks_mbufs_for(void **state __rte_unused)
{
	stream_over_virtio("path=%s/vhost", RTE_ETH_TX_OFFLOAD_IPV4_CKSUM, RING, 127);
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
		TEST(virtio_streams_chains_longer_than_its_ring),
		TEST(virtio_streams_copies_over_a_packed_ring),
		TEST(virtio_streams_frames_that_the_pool_lacks_mbufs_for),
		cmocka_unit_test(virtio_does_not_sleep_through_a_packet),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
