/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What the port promises on any rail: order across moves, refusals that count, and plain text. */

#include <ethdev_driver.h>
#include <rte_bus_vdev.h>
#include <rte_ip.h>
#include <rte_tcp.h>

#include "rig.h"

#define TWO_RAILS "link=a@0,link=b@1"
#define SEGMENT 8
#define SEGMENTS 100

static struct rig_path path;

static const struct rte_eth_conf with_tso = {
	.txmode.offloads = RTE_ETH_TX_OFFLOAD_TCP_TSO | RTE_ETH_TX_OFFLOAD_IPV4_CKSUM,
};

/* The receiver polls rail 0 first, so what is left on rail 1 would be overtaken. */
static void
leave_packets_on_rail_1(void)
{
	rig_connect(&path, rig_start(TWO_RAILS ",txq_node=1", 1, &rig_plain),
		    rig_start(TWO_RAILS ",rxq_node=0", 1, &rig_plain));
	wait_until(rig_send(&path, 0, 0, 1) > 0);
}

static void
arrives_in_order_on_rail_0(void)
{
	for (unsigned int i = 0; i < 4; i++)
		rig_send(&path, 0, 0, 1);
	rig_drain(&path);
	wait_until(rig_send(&path, 0, 0, 1) > 0);
	rig_drain(&path);
	assert_int_equal(rig_txq(path.from, 0).rail, 0);
	assert_int_equal(path.total, path.sent[0]);
}

static void
a_queue_that_restarts_on_another_rail_keeps_its_order(__rte_unused void **state)
{
	leave_packets_on_rail_1();
	ok(rte_eth_dev_tx_queue_stop(path.from, 0));
	ok(rte_pmd_tack_set_txq_node(path.from, 0, 0));
	ok(rte_eth_dev_tx_queue_start(path.from, 0));
	arrives_in_order_on_rail_0();
}

static void
a_port_that_restarts_on_another_rail_keeps_its_order(__rte_unused void **state)
{
	leave_packets_on_rail_1();
	ok(rte_eth_dev_stop(path.from));
	ok(rte_pmd_tack_set_txq_node(path.from, 0, 0));
	rig_configure(path.from, 1, RIG_DESCRIPTORS, &rig_plain);
	ok(rte_eth_dev_start(path.from));
	wait_until(rig_rail(path.from, 0).up);
	arrives_in_order_on_rail_0();
}

static void
a_rail_that_is_taken_down_is_not_overtaken(__rte_unused void **state)
{
	leave_packets_on_rail_1();
	ok(rte_pmd_tack_set_rail_enabled(path.from, 1, false));
	arrives_in_order_on_rail_0();
}

static void
a_queue_remembers_its_rail_while_none_is_up(__rte_unused void **state)
{
	uint16_t from = rig_start(TWO_RAILS ",txq_node=0", 1, &rig_plain);
	uint16_t to = rig_probe(TWO_RAILS ",rxq_node=0");

	rig_configure(to, 1, RIG_DESCRIPTORS, &rig_plain);
	ok(rte_pmd_tack_set_rail_enabled(to, 0, false));
	ok(rte_eth_dev_start(to));
	path = (struct rig_path){ .from = from, .to = to };
	wait_until(rig_send(&path, 0, 0, 1) > 0);
	ok(rte_pmd_tack_set_rail_enabled(from, 1, false));
	assert_int_equal(rig_send(&path, 0, 0, 1), 0);
	assert_int_equal(rig_txq(from, 0).rail, 1);
	ok(rte_pmd_tack_set_rail_enabled(to, 0, true));
	wait_until(rig_rail(from, 0).up);
	arrives_in_order_on_rail_0();
}

static void
a_rail_to_a_hung_peer_can_be_left_for_another_peer(__rte_unused void **state)
{
	uint16_t from = rig_start(TWO_RAILS ",txq_node=1", 1, &rig_plain);

	rig_start("link=b", 1, &rig_plain);
	path = (struct rig_path){ .from = from, .to = rig_start("link=a", 1, &rig_plain) };
	wait_until(rig_rail(from, 0).up && rig_rail(from, 1).up);
	wait_until(rig_send(&path, 0, 0, 1) > 0);
	ok(rte_pmd_tack_set_rail_enabled(from, 1, false));
	assert_int_equal(rig_send(&path, 0, 0, 1), RIG_BURST);
	assert_int_equal(rig_txq(from, 0).rail, 0);
}

static void
a_move_waits_for_a_paused_peer_however_long(__rte_unused void **state)
{
	leave_packets_on_rail_1();
	ok(rte_pmd_tack_set_txq_node(path.from, 0, 0));
	/* The queue tires of waiting, and goes on where it is. */
	wait_until(rig_send(&path, 0, 0, 1) > 0);
	assert_int_equal(rig_txq(path.from, 0).rail, 1);
	arrives_in_order_on_rail_0();
}

static unsigned int
receive_all(uint16_t port)
{
	struct rte_mbuf *pkts[RIG_BURST];
	uint16_t count = rte_eth_rx_burst(port, 0, pkts, RIG_BURST);

	rte_pktmbuf_free_bulk(pkts, count);
	return count;
}

static void
an_offload_that_is_not_offered_is_dropped_and_counted(__rte_unused void **state)
{
	static const uint64_t requests[] = { RTE_MBUF_F_TX_MACSEC, RTE_MBUF_F_TX_QINQ,
					     RTE_MBUF_F_TX_UDP_SEG, RTE_MBUF_F_TX_SCTP_CKSUM };
	const struct rte_eth_conf *confs[] = { &rig_plain, &with_tso };

	for (size_t i = 0; i < RTE_DIM(confs); i++) {
		uint16_t port = rig_start("", 1, confs[i]);
		struct rte_mbuf *pkts[2 * RTE_DIM(requests) + 1];
		unsigned int received = 0;

		rig_connect(&path, port, port);
		for (size_t at = 0; at < RTE_DIM(pkts); at++) {
			pkts[at] = rig_packet(0, at, IPPROTO_UDP);
			pkts[at]->ol_flags = at % 2 == 1 ? requests[at / 2] : 0;
		}
		assert_int_equal(rte_eth_tx_burst(port, 0, pkts, RTE_DIM(pkts)), RTE_DIM(pkts));
		assert_int_equal(rig_xstat(port, "tx_bad_offload_drops"), RTE_DIM(requests));
		wait_until((received += receive_all(port)) >= RTE_DIM(requests) + 1);
		assert_int_equal(received, RTE_DIM(requests) + 1);
	}
}

/* Sends packets that software cuts up, until the queue is full. Returns how many frames. */
static unsigned int
fill_with_segments(uint16_t port, struct rte_mempool *pool)
{
	const unsigned int headers =
		RTE_ETHER_HDR_LEN + sizeof(struct rte_ipv4_hdr) + sizeof(struct rte_tcp_hdr);

	for (unsigned int frames = 0;; frames += SEGMENTS) {
		struct rte_mbuf *model = rig_packet(0, 0, IPPROTO_TCP);
		struct rte_mbuf *pkt = rte_pktmbuf_copy(model, pool, 0, headers);

		rte_pktmbuf_free(model);
		memset(rte_pktmbuf_append(pkt, SEGMENT * SEGMENTS), 0, SEGMENT * SEGMENTS);
		pkt->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_TCP_SEG;
		pkt->tx_offload =
			rte_mbuf_tx_offload(RTE_ETHER_HDR_LEN, sizeof(struct rte_ipv4_hdr),
					    sizeof(struct rte_tcp_hdr), SEGMENT, 0, 0, 0);
		if (rte_eth_tx_burst(port, 0, &pkt, 1) == 0) {
			rte_pktmbuf_free(pkt);
			return frames;
		}
		if (rig_xstat(port, "tx_bad_offload_drops") != 0)
			return frames;
	}
}

static void
a_stop_delivers_the_frames_of_a_packet_that_did_not_fit(__rte_unused void **state)
{
	unsigned int frames, received = 0;
	struct rte_eth_txq_info info;

	rig_connect(&path, rig_start("link=a,inline=never", 1, &with_tso),
		    rig_start("link=a", 1, &rig_plain));
	frames = fill_with_segments(path.from, rig_pool);
	ok(rte_eth_tx_queue_info_get(path.from, 0, &info));
	assert_in_range(rte_mempool_in_use_count(rig_pool), 1, info.nb_desc);
	ok(rte_eth_dev_stop(path.from));
	assert_int_equal(rte_mempool_in_use_count(rig_pool), 0);
	assert_int_equal(rig_xstat(path.from, "tx_errors"), 0);
	wait_until((received += receive_all(path.to)) == frames);
}

static void
no_number_of_restarts_loses_frames(__rte_unused void **state)
{
	unsigned int frames = 0, received = 0;

	rig_connect(&path, rig_start("link=a", 1, &with_tso), rig_start("link=a", 1, &rig_plain));
	for (unsigned int round = 0; round < 10; round++) {
		frames += fill_with_segments(path.from, rig_pool);
		ok(rte_eth_dev_tx_queue_stop(path.from, 0));
		ok(rte_eth_dev_tx_queue_start(path.from, 0));
	}
	assert_int_equal(rig_xstat(path.from, "tx_errors"), 0);
	wait_until((received += receive_all(path.to)) == frames);
}

static void
a_packet_that_its_pool_can_never_cut_up_is_counted(__rte_unused void **state)
{
	struct rte_mempool *pool =
		rte_pktmbuf_pool_create("few", SEGMENTS / 2, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0);

	rig_connect(&path, rig_start("link=a", 1, &with_tso), rig_start("link=a", 1, &rig_plain));
	assert_int_equal(fill_with_segments(path.from, pool), 0);
	assert_int_equal(rig_xstat(path.from, "tx_bad_offload_drops"), 1);
	assert_true(rte_mempool_full(pool));
	rte_mempool_free(pool);
}

/* Only an lcore may free to a bucket pool, and the timer's thread is none. */
static void
the_timer_sends_a_backlog_of_any_pool(__rte_unused void **state)
{
	struct rte_mempool *pool = rte_pktmbuf_pool_create_by_ops(
		"bucket", 2048, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0, "bucket");
	unsigned int frames, received = 0;

	if (pool == NULL)
		skip();
	rig_connect(&path, rig_start("link=a", 1, &with_tso), rig_start("link=a", 1, &rig_plain));
	frames = fill_with_segments(path.from, pool);
	wait_until((received += receive_all(path.to)) == frames);
	rig_teardown(NULL);
	assert_true(rte_mempool_full(pool));
	rte_mempool_free(pool);
}

static void
a_refused_configuration_changes_nothing(__rte_unused void **state)
{
	uint8_t key[3] = { 0 };
	struct rte_eth_conf conf = rig_rss;
	uint16_t port = rig_probe("");

	conf.intr_conf.rxq = 1;
	conf.rx_adv_conf.rss_conf.rss_key = key;
	conf.rx_adv_conf.rss_conf.rss_key_len = sizeof(key);
	assert_int_equal(rte_eth_dev_configure(port, 2, 2, &conf), -EINVAL);
	assert_null(rte_eth_devices[port].intr_handle);

	conf = (struct rte_eth_conf){ .link_speeds =
					      RTE_ETH_LINK_SPEED_FIXED | RTE_ETH_LINK_SPEED_10G };
	assert_int_equal(rte_eth_dev_configure(port, 1, 1, &conf), -ENOTSUP);
}

/* As testpmd's --rx-offloads=0x80000 does with one queue. */
static void
a_queue_may_ask_for_a_hash_without_rss(__rte_unused void **state)
{
	const struct rte_eth_rxconf conf = { .offloads = RTE_ETH_RX_OFFLOAD_RSS_HASH };
	uint16_t port = rig_probe("");

	ok(rte_eth_dev_configure(port, 1, 1, &rig_plain));
	ok(rte_eth_rx_queue_setup(port, 0, 0, SOCKET_ID_ANY, &conf, rig_pool));
}

static void
burst_mode_names_only_what_is_in_use(__rte_unused void **state)
{
	struct rte_eth_rss_conf no_rss = { 0 };
	struct rte_eth_burst_mode mode;
	uint16_t port;

	if (rte_vdev_init("net_ring0", "") != 0)
		skip();
	port = rig_start("port=net_ring0", 2, &rig_rss);
	ok(rte_eth_tx_burst_mode_get(port, 0, &mode));
	assert_null(strstr(mode.info, "inline"));
	ok(rte_eth_rx_burst_mode_get(port, 0, &mode));
	assert_null(strstr(mode.info, "completions"));
	assert_non_null(strstr(mode.info, "hand-off"));
	ok(rte_eth_dev_rss_hash_update(port, &no_rss));
	ok(rte_eth_rx_burst_mode_get(port, 0, &mode));
	assert_null(strstr(mode.info, "hand-off"));
	rig_teardown(NULL);
	rte_vdev_uninit("net_ring0");
}

static void
the_global_device_syntax_works(__rte_unused void **state)
{
	ok(rte_dev_probe("bus=vdev,name=net_tack9/class=eth/driver=net_tack,lend=1"));
	ok(rte_vdev_uninit("net_tack9"));
}

static void
a_name_cannot_forge_a_line_of_the_log(__rte_unused void **state)
{
	rig_keep_log();
	assert_int_not_equal(rte_vdev_init("net_tack\nforged", "lend=7"), 0);
	assert_int_equal(rig_logged("net_tack?forged: lend cannot be"), 1);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_queue_that_restarts_on_another_rail_keeps_its_order),
		RIG_TEST(a_port_that_restarts_on_another_rail_keeps_its_order),
		RIG_TEST(a_rail_that_is_taken_down_is_not_overtaken),
		RIG_TEST(a_queue_remembers_its_rail_while_none_is_up),
		RIG_TEST(a_rail_to_a_hung_peer_can_be_left_for_another_peer),
		RIG_TEST(a_move_waits_for_a_paused_peer_however_long),
		RIG_TEST(an_offload_that_is_not_offered_is_dropped_and_counted),
		RIG_TEST(a_stop_delivers_the_frames_of_a_packet_that_did_not_fit),
		RIG_TEST(no_number_of_restarts_loses_frames),
		RIG_TEST(a_packet_that_its_pool_can_never_cut_up_is_counted),
		RIG_TEST(a_refused_configuration_changes_nothing),
		RIG_TEST(a_queue_may_ask_for_a_hash_without_rss),
		RIG_TEST(burst_mode_names_only_what_is_in_use),
		RIG_TEST(the_global_device_syntax_works),
		RIG_TEST(a_name_cannot_forge_a_line_of_the_log),
		RIG_TEST(the_timer_sends_a_backlog_of_any_pool),
	};

	rig_begin();
	return rig_end(cmocka_run_group_tests(tests, NULL, NULL));
}
