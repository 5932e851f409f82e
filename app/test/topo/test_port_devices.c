/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * port= rails over DPDK's own drivers, through ethdev. The arguments are EAL's, then "--" and a
 * folder for sockets. Under cxsim, with functions 0 and 1 given to mlx5, it tests that driver.
 *
 * Memif and virtio can leave stale handles with EAL's interrupt thread when they are removed. So
 * each test of theirs needs a process, chosen by TEST_FILTER, and EAL is not cleaned up.
 */

#include <limits.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>
#include <ethdev_driver.h>
#include <rte_cycles.h>

#define PATIENCE_S 30
#define RING 256
#define MOST 8

#define assert_ok(call) assert_int_equal(call, 0)
#define WAIT_FOR(condition)                                                                        \
	for (uint64_t began = rte_get_timer_cycles(); !(condition); usleep(200))                   \
		if (rte_get_timer_cycles() - began > PATIENCE_S * rte_get_timer_hz())              \
	fail_msg("timed out waiting for %s", #condition)

static const char *folder;
static char vdevs[MOST][RTE_ETH_NAME_MAX_LEN];
static struct rte_mempool *pools[MOST];
static unsigned int vdev_count, pool_count, arrived;
static atomic_uint heard[RTE_ETH_EVENT_MAX];

static struct rte_mempool *
new_pool(unsigned int mbufs)
{
	char name[RTE_MEMPOOL_NAMESIZE];

	snprintf(name, sizeof(name), "pool%u", pool_count);
	pools[pool_count] =
		rte_pktmbuf_pool_create(name, mbufs, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0);
	assert_non_null(pools[pool_count]);
	return pools[pool_count++];
}

/* A "%s" in the devargs is the folder. */
static uint16_t
attach(const char *name, const char *devargs)
{
	char text[256];
	uint16_t id;

	snprintf(text, sizeof(text), devargs, folder);
	assert_ok(rte_eal_hotplug_add("vdev", name, text));
	snprintf(vdevs[vdev_count++], sizeof(vdevs[0]), "%s", name);
	assert_ok(rte_eth_dev_get_port_by_name(name, &id));
	return id;
}

static int
dismantle(void **state __rte_unused)
{
	unsigned int missing = 0;
	uint16_t id;

	while (vdev_count > 0) {
		if (rte_eth_dev_get_port_by_name(vdevs[--vdev_count], &id) == 0)
			rte_eth_dev_stop(id);
		rte_eal_hotplug_remove("vdev", vdevs[vdev_count]);
	}
	while (pool_count > 0) {
		missing += rte_mempool_in_use_count(pools[--pool_count]);
		rte_mempool_free(pools[pool_count]);
	}
	arrived = 0;
	return missing != 0;
}

static int
try_start(uint16_t port, struct rte_eth_conf conf, uint16_t queues, uint16_t ring,
	  struct rte_mempool *pool)
{
	assert_ok(rte_eth_dev_configure(port, queues, queues, &conf));
	for (uint16_t i = 0; i < queues; i++) {
		assert_ok(rte_eth_rx_queue_setup(port, i, ring, SOCKET_ID_ANY, NULL, pool));
		assert_ok(rte_eth_tx_queue_setup(port, i, ring, SOCKET_ID_ANY, NULL));
	}
	return rte_eth_dev_start(port);
}

static uint16_t
start(uint16_t port, struct rte_mempool *pool)
{
	assert_ok(try_start(port, (struct rte_eth_conf){ 0 }, 1, RING, pool));
	return port;
}

static bool
is_up(uint16_t port)
{
	struct rte_eth_link link;

	return rte_eth_link_get_nowait(port, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
}

static struct rte_eth_stats
stats_of(uint16_t port)
{
	struct rte_eth_stats stats;

	assert_ok(rte_eth_stats_get(port, &stats));
	return stats;
}

/* A broadcast, in as many mbufs as it takes. */
static struct rte_mbuf *
frame(struct rte_mempool *pool, unsigned int length)
{
	struct rte_mbuf *head = NULL;

	for (unsigned int part; length > 0; length -= part) {
		struct rte_mbuf *pkt = rte_pktmbuf_alloc(pool);

		part = RTE_MIN(length, (unsigned int)RTE_MBUF_DEFAULT_DATAROOM);
		memset(rte_pktmbuf_append(pkt, part), 0xff, part);
		if (head == NULL)
			head = pkt;
		else
			rte_pktmbuf_chain(head, pkt);
	}
	return head;
}

static void
send_one(uint16_t port, struct rte_mbuf *pkt)
{
	WAIT_FOR(rte_eth_tx_burst(port, 0, &pkt, 1) == 1);
}

static void
send_many(uint16_t port, struct rte_mempool *pool, unsigned int length, unsigned int count)
{
	while (count-- > 0)
		send_one(port, frame(pool, length));
}

/* A packet at a time. Returns how many have arrived in this test. */
static unsigned int
drain(uint16_t port, struct rte_mempool *pool)
{
	for (uint16_t queue = 0; queue < rte_eth_devices[port].data->nb_rx_queues; queue++) {
		for (struct rte_mbuf *pkt; rte_eth_rx_burst(port, queue, &pkt, 1) == 1; arrived++) {
			assert_ptr_equal(pkt->pool, pool);
			assert_int_equal(rte_mbuf_refcnt_read(pkt), 1);
			assert_int_equal(pkt->ol_flags & RTE_MBUF_F_TX_OFFLOAD_MASK, 0);
			rte_pktmbuf_free(pkt);
		}
	}
	return arrived;
}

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

/* Sends numbered packets until the queue is full, and returns how many it took. */
static unsigned int
fill(uint16_t port, struct rte_mempool *pool, unsigned int length, unsigned int most)
{
	for (unsigned int sent = 0; sent < most; sent++) {
		struct rte_mbuf *pkt;

		assert_true(rte_mempool_avail_count(pool) >= 2);
		pkt = frame(pool, length);
		*rte_pktmbuf_mtod_offset(pkt, uint32_t *, 16) = sent;
		if (rte_eth_tx_burst(port, 0, &pkt, 1) == 0) {
			rte_pktmbuf_free(pkt);
			return sent;
		}
	}
	return most;
}

static void
expect_numbered(uint16_t port, unsigned int length, unsigned int count)
{
	struct rte_mbuf *pkt;

	for (unsigned int i = 0; i < count; i++) {
		uint8_t last;

		WAIT_FOR(rte_eth_rx_burst(port, 0, &pkt, 1) == 1);
		assert_int_equal(pkt->pkt_len, length);
		assert_int_equal(*rte_pktmbuf_mtod_offset(pkt, uint32_t *, 16), i);
		assert_int_equal(*(const uint8_t *)rte_pktmbuf_read(pkt, length - 1, 1, &last),
				 0xff);
		rte_pktmbuf_free(pkt);
	}
	assert_int_equal(rte_eth_rx_burst(port, 0, &pkt, 1), 0);
}

static struct rte_eth_conf
with_mtu(uint16_t mtu)
{
	return (struct rte_eth_conf){ .rxmode = { .mtu = mtu,
						  .offloads = RTE_ETH_RX_OFFLOAD_SCATTER },
				      .txmode.offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS };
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
	rte_mempool_free(pools[--pool_count]);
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

/* A server with four queues, and a client with one. */
static void
open_memif(uint16_t *port, uint16_t *peer, struct rte_mempool *pool)
{
	attach("net_memif0", "role=server,socket-abstract=no,socket=%s/memif");
	/* Memif would take the same name for the server's own socket. */
	*peer = attach("net_memif1", "role=client,socket-abstract=no,socket=%s/./memif");
	*port = attach("net_tack0", "port=net_memif0");
	assert_ok(try_start(*port, (struct rte_eth_conf){ 0 }, 4, RING, pool));
	start(*peer, pool);
	WAIT_FOR(is_up(*port) && is_up(*peer));
}

static void
memifs_spare_queues_carry_nothing(void **state __rte_unused)
{
	struct rte_mempool *pool = new_pool(63);
	struct rte_mbuf *pkt = frame(pool, 100);
	uint16_t port, peer;

	open_memif(&port, &peer, pool);
	send_many(peer, pool, 100, 10);
	assert_int_equal(drain(port, pool), 10);
	/* This gives the server its buffers. */
	drain(peer, pool);
	assert_int_equal(rte_eth_tx_burst(port, 3, &pkt, 1), 0);
	send_one(port, pkt);
}

static void
a_stopped_queue_on_memif_drops_and_counts(void **state __rte_unused)
{
	struct rte_mempool *pool = new_pool(63);
	uint16_t port, peer;

	open_memif(&port, &peer, pool);
	for (uint16_t i = 0; i < 4; i++)
		assert_ok(rte_eth_dev_rx_queue_stop(port, i));
	send_many(peer, pool, 100, 3000);
	WAIT_FOR(stats_of(port).imissed == 3000);
	assert_ok(rte_eth_dev_rx_queue_start(port, 0));
	assert_int_equal(drain(port, pool), 0);
}

/* Of 30 packets in two slots each, the peer reads 10. Then one of the two stops. */
static void
leave_unread(uint16_t port, uint16_t peer, struct rte_mempool *pool, uint16_t stopping)
{
	struct rte_mbuf *pkts[10];

	WAIT_FOR(is_up(port) && is_up(peer));
	/* A client's first poll gives the server its buffers. */
	drain(peer, pool);
	send_many(port, pool, 3000, 30);
	assert_int_equal(rte_eth_rx_burst(peer, 0, pkts, RTE_DIM(pkts)), RTE_DIM(pkts));
	rte_pktmbuf_free_bulk(pkts, RTE_DIM(pkts));
	assert_ok(rte_eth_dev_stop(stopping));
	WAIT_FOR(!is_up(port) && !is_up(peer));
	assert_int_equal(stats_of(port).oerrors, 20);
}

/* The state has two letters: the port's role, and whether it or its peer stops. */
static void
what_memif_leaves_unread_is_counted(void **state)
{
	const char *how = *state;
	struct rte_mempool *pool = new_pool(63);
	uint16_t server = attach("net_memif0", "role=server,socket-abstract=no,socket=%s/memif");
	uint16_t client = attach("net_memif1", "role=client,socket-abstract=no,socket=%s/./memif");
	uint16_t port = attach("net_tack0", how[0] == 's' ? "port=net_memif0" : "port=net_memif1");
	uint16_t peer = how[0] == 's' ? client : server;
	struct rte_eth_conf conf = { .txmode.offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS };

	assert_ok(try_start(how[0] == 's' ? port : peer, conf, 1, RING, pool));
	assert_ok(try_start(how[0] == 's' ? peer : port, conf, 1, RING, pool));
	leave_unread(port, peer, pool, how[1] == 'i' ? port : peer);
}

static void
a_memif_client_that_never_polled_has_lost_nothing(void **state __rte_unused)
{
	uint16_t port, peer;

	open_memif(&port, &peer, new_pool(63));
	assert_ok(rte_eth_dev_stop(port));
	assert_int_equal(stats_of(port).oerrors, 0);
}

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

#define TEST(test) cmocka_unit_test_teardown(test, dismantle)
#define UNREAD(name, how)                                                                          \
	{                                                                                          \
		name, what_memif_leaves_unread_is_counted, NULL, NULL, (char[])                    \
		{                                                                                  \
			how                                                                        \
		}                                                                                  \
	}

int
main(int argc, char **argv)
{
	const struct CMUnitTest virtual[] = {
		TEST(a_ring_delivers_mbufs_of_the_queues_own_pool),
		TEST(a_ring_keeps_to_the_mtu_and_admits_what_it_cannot_tell),
		TEST(a_ring_that_is_not_read_drains_no_pool),
		TEST(a_ring_counts_the_mbufs_behind_clones),
		TEST(a_ring_keeps_the_packets_of_a_sender_that_stops_but_not_its_mbufs),
		TEST(a_ring_reader_with_no_mbufs_keeps_none_of_a_sender_that_stops),
		TEST(a_ring_passes_on_no_request_that_the_port_does_not_offer),
		TEST(traffic_avoids_a_device_in_trouble_and_the_application_hears),
		cmocka_unit_test(memifs_spare_queues_carry_nothing),
		cmocka_unit_test(a_stopped_queue_on_memif_drops_and_counts),
		UNREAD("unread_when_a_server_stops", "si"),
		UNREAD("unread_when_its_client_stops", "sp"),
		UNREAD("unread_when_a_client_stops", "ci"),
		UNREAD("unread_when_its_server_stops", "cp"),
		cmocka_unit_test(a_memif_client_that_never_polled_has_lost_nothing),
		TEST(virtio_gives_its_mbufs_back_for_a_new_pool_and_at_the_close),
		TEST(virtio_tags_a_shared_packet_without_writing_to_it),
		TEST(virtio_drains_no_pool),
		cmocka_unit_test(virtio_does_not_sleep_through_a_packet),
	};
	const struct CMUnitTest mlx5[] = {
		TEST(mlx5_carries_two_tags_beyond_the_mtu_and_counts_more),
		TEST(mlx5_takes_an_mtu_that_outgrows_its_buffers),
		TEST(mlx5_counts_what_a_pulled_cable_loses),
		TEST(mlx5_holds_no_more_than_asked_and_looks_full_when_it_is),
		TEST(mlx5_drains_no_pool_while_the_card_stalls),
		TEST(mlx5_stops_a_queue),
		TEST(mlx5_loses_nothing_while_its_filters_change),
		TEST(mlx5_may_be_detached_under_a_stopped_port),
	};
	int failed;

	folder = argv[argc - 1];
	if (rte_eal_init(argc, argv) < 0)
		return EXIT_FAILURE;
	cmocka_set_test_filter(getenv("TEST_FILTER"));
	if (getenv("CXSIM") == NULL) {
		failed = cmocka_run_group_tests(virtual, NULL, NULL);
	} else {
		/* Before any rail's listener. */
		rte_eth_dev_callback_register(0, RTE_ETH_EVENT_DESTROY, linger, NULL);
		failed = cmocka_run_group_tests(mlx5, NULL, NULL);
	}
	return failed;
}
