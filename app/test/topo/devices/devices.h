/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What the tests of port= rails over DPDK's own drivers share. */

#ifndef DEVICES_H
#define DEVICES_H

#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>
#include <ethdev_driver.h>
#include <rte_cycles.h>
#include <rte_ip.h>
#include <rte_tcp.h>

#define PATIENCE_S 30
#define RING 256
#define MSS 1400
#define TSO_FRAMES 46

#define assert_ok(call) assert_int_equal(call, 0)
#define WAIT_FOR(condition)                                                                        \
	for (uint64_t began = rte_get_timer_cycles(); !(condition); usleep(200))                   \
		if (rte_get_timer_cycles() - began > PATIENCE_S * rte_get_timer_hz())              \
	fail_msg("timed out waiting for %s", #condition)
#define TEST(test) cmocka_unit_test_teardown(test, dismantle)

struct tcp_headers {
	struct rte_ether_hdr ether;
	struct rte_ipv4_hdr ip;
	struct rte_tcp_hdr tcp;
} __attribute__((packed, aligned(2)));

extern const char *folder;

struct rte_mempool *new_pool(unsigned int mbufs);
void free_last_pool(void);
/* A "%s" in the devargs is the folder. */
uint16_t attach(const char *name, const char *devargs);
int dismantle(void **state);
int try_start(uint16_t port, struct rte_eth_conf conf, uint16_t queues, uint16_t ring,
	      struct rte_mempool *pool);
uint16_t start(uint16_t port, struct rte_mempool *pool);
bool is_up(uint16_t port);
struct rte_eth_stats stats_of(uint16_t port);
/* A broadcast, in as many mbufs as it takes. */
struct rte_mbuf *frame(struct rte_mempool *pool, unsigned int length);
/* Each number follows the last in the TCP stream. */
struct rte_mbuf *tso_packet(struct rte_mempool *pool, uint32_t number);
void send_one(uint16_t port, struct rte_mbuf *pkt);
void send_many(uint16_t port, struct rte_mempool *pool, unsigned int length, unsigned int count);
/* A packet at a time. Returns how many have arrived in this test. */
unsigned int drain(uint16_t port, struct rte_mempool *pool);
/* Sends numbered packets until the queue is full, and returns how many it took. */
unsigned int fill(uint16_t port, struct rte_mempool *pool, unsigned int length, unsigned int most);
void expect_numbered(uint16_t port, unsigned int length, unsigned int count);
struct rte_eth_conf with_mtu(uint16_t mtu);

/* Each returns how many of its tests failed. */
int test_ring(void);
int test_memif(void);
int test_virtio(void);
int test_mlx5(void);

#endif
