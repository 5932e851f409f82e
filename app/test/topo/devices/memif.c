/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* port= over memif, as its server and as its client. */

#include "devices.h"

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

#define UNREAD(name, how)                                                                          \
	{                                                                                          \
		name, what_memif_leaves_unread_is_counted, NULL, NULL, (char[])                    \
		{                                                                                  \
			how                                                                        \
		}                                                                                  \
	}

int
test_memif(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(memifs_spare_queues_carry_nothing),
		cmocka_unit_test(a_stopped_queue_on_memif_drops_and_counts),
		UNREAD("unread_when_a_server_stops", "si"),
		UNREAD("unread_when_its_client_stops", "sp"),
		UNREAD("unread_when_a_client_stops", "ci"),
		UNREAD("unread_when_its_server_stops", "cp"),
		cmocka_unit_test(a_memif_client_that_never_polled_has_lost_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
