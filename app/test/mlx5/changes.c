/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Changes of settings and stops, with packets in the rings. */

#include <rte_pmd_tack.h>

#include "connectx/cx_device.h"
#include "stream.h"

#define DESCRIPTORS 512
#define JUMBO_MTU 9000
#define SLOW_PACKETS 150

static struct rte_mempool *
open_scattered(void)
{
	struct shape shape = { .descriptors = DESCRIPTORS,
			       .rx_offloads = RTE_ETH_RX_OFFLOAD_SCATTER };

	attach(B, NULL);
	shape.rx_pool = make_pool(4 * DESCRIPTORS, RTE_MBUF_DEFAULT_BUF_SIZE);
	configure(B, &shape);
	assert_ok(rte_eth_dev_start(rig.port[B]));
	open_end(A, &(struct shape){ 0 });
	wait_for_link();
	return shape.rx_pool;
}

static void
change_at_random(void)
{
	static const uint16_t mtus[] = { RTE_ETHER_MTU, 3000, JUMBO_MTU };

	switch (random_below(3)) {
	case 0:
		assert_ok(rte_eth_dev_set_mtu(rig.port[B], mtus[random_below(RTE_DIM(mtus))]));
		break;
	case 1:
		assert_ok(rte_pmd_tack_set_compression(rig.port[B], random_below(2)));
		break;
	default:
		assert_ok(rte_eth_dev_set_vlan_offload(
			rig.port[B], random_below(2) * RTE_ETH_VLAN_STRIP_OFFLOAD));
		break;
	}
}

/* Some packets wait, a batch may be half read, and others are on their way. */
static void
changes_lose_nothing_and_keep_the_order(void **state __rte_unused)
{
	struct rte_mempool *pool = open_scattered();
	struct stream stream = stream_of(60, 1500);
	struct rte_mbuf *pkts[16];

	for (unsigned int turn = 0; turn < 120; turn++) {
		uint16_t count;

		if (stream.sent - stream.received > 32)
			WAIT_FOR(stream_poll(&stream));
		stream_offer(&stream, random_below(RTE_DIM(pkts)));
		change_at_random();
		count = rte_eth_rx_burst(rig.port[B], 0, pkts, random_below(RTE_DIM(pkts) / 2));
		for (uint16_t i = 0; i < count; i++)
			stream_check(&stream, pkts[i]);
		rte_pktmbuf_free_bulk(pkts, count);
	}
	WAIT_FOR(stream_poll(&stream));
	assert_in_range(rte_mempool_in_use_count(pool), !always_striding(), DESCRIPTORS);
	assert_int_equal(stats_of(B).ipackets, stream.sent);
	assert_int_equal(losses(), 0);
}

static void
carried_packets_take_descriptors_and_a_stop_counts_them(void **state __rte_unused)
{
	struct rte_mempool *pool = open_scattered();
	struct stream stream = stream_of(60, 60);

	need_posted_mbufs();
	stream_park(&stream, 300);
	assert_ok(rte_eth_dev_set_mtu(rig.port[B], JUMBO_MTU));
	assert_in_range(rte_mempool_in_use_count(pool), DESCRIPTORS - 8, DESCRIPTORS);
	assert_int_equal(rte_eth_rx_queue_count(rig.port[B], 0), 300);
	assert_ok(rte_eth_dev_rx_queue_stop(rig.port[B], 0));
	assert_int_equal(xstat_of(B, "rx_flushed_drops"), 300);
	assert_int_equal(stats_of(B).ipackets, 0);
}

static struct ibv_wq *
refuse_wq(struct ibv_context *context __rte_unused, struct ibv_wq_init_attr *attr __rte_unused)
{
	errno = ENOMEM;
	return NULL;
}

static struct ibv_flow *
refuse_flow(struct ibv_qp *qp __rte_unused, struct ibv_flow_attr *attr __rte_unused)
{
	errno = ENOMEM;
	return NULL;
}

static void
a_change_that_the_card_refuses_changes_nothing(void **state __rte_unused)
{
	struct stream stream = stream_of(60, 1500);
	struct verbs_context *verbs, sound;

	need_posted_mbufs();
	open_scattered();
	verbs = verbs_get_ctx(device_of(B)->context);
	sound = *verbs;
	for (unsigned int step = 0; step < 2; step++) {
		stream_park(&stream, 40);
		verbs->create_wq = step == 0 ? refuse_wq : sound.create_wq;
		verbs->ibv_create_flow = refuse_flow;
		assert_int_equal(rte_eth_dev_set_mtu(rig.port[B], JUMBO_MTU), -ENOMEM);
		assert_int_equal(rte_pmd_tack_set_compression(rig.port[B], false), -ENOMEM);
		verbs->create_wq = sound.create_wq;
		verbs->ibv_create_flow = sound.ibv_create_flow;
		stream_run(&stream, 2 * DESCRIPTORS, 32);
	}
	assert_int_equal(losses(), 0);
}

static void
a_pulled_cable_counts_what_the_ring_held(void **state __rte_unused)
{
	struct stream stream = stream_of(60, 700);

	open_link(&(struct shape){ 0 });
	inject("--stall=0");
	assert_int_equal(stream_offer(&stream, 50), 50);
	inject("--link-down=0");
	inject("--resume=0");
	assert_ok(rte_eth_dev_stop(rig.port[A]));
	inject("--link-up=0");
	assert_int_equal(stats_of(A).oerrors, 50);
}

/* The wire then takes about 6 ms for each packet, and nearly a second for all. */
static struct stream
queue_for_a_slow_wire(uint16_t count)
{
	struct stream stream = stream_of(1500, 1500);

	open_link(&(struct shape){ 0 });
	inject("--time-scale=50000");
	while (stream.sent < count)
		assert_int_equal(stream_offer(&stream, 1), 1);
	return stream;
}

static void
a_stop_waits_for_a_card_that_is_only_slow(void **state __rte_unused)
{
	struct stream stream = queue_for_a_slow_wire(SLOW_PACKETS);

	assert_ok(rte_eth_dev_tx_queue_stop(rig.port[A], 0));
	inject("--time-scale=0");
	assert_int_equal(losses(), 0);
	WAIT_FOR(stream_poll(&stream));
}

static void
a_lower_mtu_waits_for_the_longer_frames(void **state __rte_unused)
{
	struct stream stream = queue_for_a_slow_wire(SLOW_PACKETS / 5);

	assert_ok(rte_eth_dev_set_mtu(rig.port[A], 1000));
	inject("--time-scale=0");
	WAIT_FOR(stream_poll(&stream));
}

const struct CMUnitTest change_tests[] = {
	TEST(changes_lose_nothing_and_keep_the_order),
	TEST(carried_packets_take_descriptors_and_a_stop_counts_them),
	TEST(a_change_that_the_card_refuses_changes_nothing),
	TEST(a_pulled_cable_counts_what_the_ring_held),
	TEST(a_stop_waits_for_a_card_that_is_only_slow),
	TEST(a_lower_mtu_waits_for_the_longer_frames),
	TESTS_END,
};
