/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Packets of every length and make cross whole and in order, and the counters say so. */

#include <string.h>

#include <rte_malloc.h>

#include "rig.h"

#define LONGEST (RTE_ETHER_MTU + RTE_ETHER_HDR_LEN)
#define SHORTEST (RTE_ETHER_MIN_LEN - RTE_ETHER_CRC_LEN)
#define JUMBO_MTU 9600
#define FLOOD 3000

#define IN_EACH_MODE(test)                                                                         \
	TEST_WITH(test, "inline=auto"), TEST_WITH(test, "inline=never"),                           \
		TEST_WITH(test, "inline=always,cqe_comp=0"), TEST_WITH(test, "inline=stream"),     \
		TEST_WITH(test, "inline=200")

static void
every_length_crosses_and_is_counted(void **state)
{
	static struct spec specs[LONGEST - SHORTEST + 1];
	uint64_t bytes = 0;

	open_link(&(struct shape){ .devargs = *state });
	for (size_t i = 0; i < RTE_DIM(specs); i++) {
		specs[i] = spec_of_length(SHORTEST + i * 611 % RTE_DIM(specs));
		bytes += SHORTEST + i;
	}
	cross_numbered(specs, RTE_DIM(specs));
	for (unsigned int i = 0; i < RTE_DIM(specs); i++)
		assert_int_equal(number_of(rig.pkts[i]), i);

	struct rte_eth_stats sent = stats_of(A), received = stats_of(B);

	assert_int_equal(sent.opackets, RTE_DIM(specs));
	assert_int_equal(received.ipackets, RTE_DIM(specs));
	assert_int_equal(sent.obytes, bytes);
	assert_int_equal(received.ibytes, bytes);
	assert_int_equal(xstat_of(B, "rx_q0_bytes"), bytes);
	assert_int_equal(losses(), 0);
	assert_int_equal(xstat_of(A, "tx_inline_packets") + xstat_of(A, "tx_pointer_packets"),
			 sent.opackets);
	assert_int_equal(xstat_of(B, "rx_full_cqes") + xstat_of(B, "rx_mini_cqes"), sent.opackets);
	if (strstr(*state, "cqe_comp=0") != NULL)
		assert_int_equal(xstat_of(B, "rx_mini_cqes"), 0);
}

static void
short_frames_cross_as_they_are_or_padded(void **state)
{
	open_link(&(struct shape){ .devargs = *state });
	for (uint32_t payload = RTE_VLAN_HLEN; payload < SHORTEST - RTE_ETHER_HDR_LEN; payload++) {
		struct spec spec = spec_of(0, 0, payload);
		const struct rte_mbuf *pkt = cross(mbuf_of(rig.pool, &spec, 0));
		const struct frame *frame = frame_of(&spec);

		assert_true(pkt->pkt_len == frame->length || pkt->pkt_len == SHORTEST);
		assert_memory_equal(mbuf_bytes(pkt), frame->bytes, frame->length);
	}
}

static void
chains_cross_up_to_the_stated_segments(void **state)
{
	open_link(
		&(struct shape){ .devargs = *state, .tx_offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS });

	const struct rte_eth_desc_lim *limits = &rig.info[A].tx_desc_lim;
	unsigned int most = RTE_MIN(limits->nb_seg_max, (uint16_t)128);

	for (unsigned int segments = 2; segments <= most; segments++) {
		uint32_t cut = LONGEST / segments;
		struct spec spec = spec_of_length(cut * segments);
		struct rte_mbuf *pkt = mbuf_of(rig.pool, &spec, cut);

		assert_int_equal(pkt->nb_segs, segments);
		assert_mbuf_is(cross(pkt), &spec);
	}
	assert_int_equal(losses(), 0);
}

static void
empty_segments_are_passed_over(void **state)
{
	open_link(
		&(struct shape){ .devargs = *state, .tx_offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS });

	struct spec spec = spec_of_length(900);
	const uint8_t *bytes = frame_of(&spec)->bytes;
	struct rte_mbuf *pkt = mbuf_of_bytes(rig.pool, bytes, 400, 0);

	assert_ok(rte_pktmbuf_chain(pkt, mbuf_of_bytes(rig.pool, bytes, 0, 0)));
	assert_ok(rte_pktmbuf_chain(pkt, mbuf_of_bytes(rig.pool, bytes + 400, 500, 0)));
	assert_ok(rte_pktmbuf_chain(pkt, mbuf_of_bytes(rig.pool, bytes, 0, 0)));
	assert_mbuf_is(cross(pkt), &spec);
}

static void
clones_and_second_references_cross(void **state)
{
	open_link(&(struct shape){ .devargs = *state });
	for (int i = 0; i < 100; i++) {
		struct spec spec = spec_of_length(SHORTEST + random_below(LONGEST - SHORTEST));
		struct rte_mbuf *kept = mbuf_of(rig.pool, &spec, 0);
		struct rte_mbuf *pkts[] = { rte_pktmbuf_clone(kept, rig.pool), kept, kept };

		rte_pktmbuf_refcnt_update(kept, 2);
		free_arrivals();
		send_from(A, 0, pkts, RTE_DIM(pkts));
		await(RTE_DIM(pkts));
		for (size_t j = 0; j < RTE_DIM(pkts); j++)
			assert_mbuf_is(rig.pkts[j], &spec);
		assert_mbuf_is(kept, &spec);
		rte_pktmbuf_free(kept);
	}
}

static void
free_buffer(void *buffer, void *freed)
{
	rte_free(buffer);
	++*(unsigned int *)freed;
}

static void
external_buffers_cross_and_are_freed_once(void **state)
{
	static unsigned int freed;
	const unsigned int count = 100;

	freed = 0;
	open_link(&(struct shape){ .devargs = *state });
	for (unsigned int i = 0; i < count; i++) {
		struct spec spec = spec_of_length(SHORTEST + random_below(LONGEST - SHORTEST));
		const struct frame *frame = frame_of(&spec);
		struct rte_mbuf *pkt = rte_pktmbuf_alloc(rig.pool);
		uint16_t size = RTE_MBUF_DEFAULT_BUF_SIZE;
		void *buffer = rte_malloc(NULL, size, 0);

		assert_non_null(buffer);

		struct rte_mbuf_ext_shared_info *info =
			rte_pktmbuf_ext_shinfo_init_helper(buffer, &size, free_buffer, &freed);

		rte_pktmbuf_attach_extbuf(pkt, buffer, rte_malloc_virt2iova(buffer), size, info);
		memcpy(buffer, frame->bytes, frame->length);
		pkt->pkt_len = pkt->data_len = frame->length;
		assert_mbuf_is(cross(pkt), &spec);
	}
	free_arrivals();
	detach(A);
	assert_int_equal(freed, count);
}

static void
received_packets_can_be_sent_back(void **state)
{
	struct rte_mbuf *pkts[64];
	struct spec specs[RTE_DIM(pkts)];

	open_link(&(struct shape){ .devargs = *state });
	for (size_t i = 0; i < RTE_DIM(specs); i++)
		specs[i] = spec_of_length(i % 2 == 0 ? LONGEST : SHORTEST);
	cross_numbered(specs, RTE_DIM(specs));
	memcpy(pkts, rig.pkts, sizeof(pkts));
	rig.arrived = 0;
	send_from(B, 0, pkts, RTE_DIM(pkts));
	WAIT_FOR(poll_port(A) == RTE_DIM(pkts));
	for (size_t i = 0; i < RTE_DIM(specs); i++)
		assert_mbuf_is(rig.pkts[i], &specs[i]);
}

static void
a_full_ring_gives_a_short_count_and_loses_nothing(void **state)
{
	struct spec spec = spec_of_length(1000);

	need(TRAIT_BACKPRESSURE);
	open_link(&(struct shape){ .devargs = *state });

	unsigned int taken = fill(0, &spec, FLOOD);

	/* The ring holds about as many as were asked for: some applications do not retry. */
	assert_in_range(taken, 250, FLOOD - 1);
	await(taken);
	for (unsigned int i = 0; i < taken; i++)
		assert_int_equal(number_of(rig.pkts[i]), i);
	assert_int_equal(losses(), 0);
	assert_traffic_flows(A, 0);
}

static void
a_stop_under_load_counts_what_it_discards(void **state)
{
	struct spec spec = spec_of_length(1000);

	need(TRAIT_DROP_COUNTS);
	open_link(&(struct shape){ .devargs = *state });

	unsigned int taken = fill(0, &spec, 200);

	WAIT_FOR(poll_port(B) != 0);
	/* Nobody counts what a cable brings to a port that has stopped. */
	if (rig.lacks[TRAIT_BACKPRESSURE])
		WAIT_FOR(rig.arrived + rte_eth_rx_queue_count(rig.port[B], 0) == taken);
	assert_ok(rte_eth_dev_stop(rig.port[B]));
	assert_ok(rte_eth_dev_stop(rig.port[A]));
	/* Neither end can tell what the other has counted. */
	assert_in_range(losses(), taken - rig.arrived, 2 * (taken - rig.arrived));
}

static void
a_dry_rx_pool_loses_nothing_silently(void **state)
{
	struct rte_mempool *rx_pool = make_pool(1023, RTE_MBUF_DEFAULT_BUF_SIZE);
	struct spec spec = spec_of_length(500);
	void *hoard[1023];

	need(TRAIT_DROP_COUNTS);
	open_ends(&(struct shape){ .devargs = *state }, &(struct shape){ .rx_pool = rx_pool });
	assert_traffic_flows(A, 0);

	unsigned int hoarded = rte_mempool_avail_count(rx_pool);

	assert_ok(rte_mempool_get_bulk(rx_pool, hoard, hoarded));

	unsigned int taken = fill(0, &spec, 200);

	WAIT_FOR(poll_port(B) == taken || stats_of(B).rx_nombuf != 0);
	rte_mempool_put_bulk(rx_pool, hoard, hoarded);
	WAIT_FOR(poll_port(B) + losses() == taken);
	assert_traffic_flows(A, 0);
}

static bool
sender_is_done_with(const struct rte_mempool *pool)
{
	assert_true(rte_eth_tx_done_cleanup(rig.port[A], 0, 0) >= 0);
	poll_port(B);
	return rte_mempool_in_use_count(pool) == 0;
}

static void
pools_come_and_go_while_running(void **state)
{
	need(TRAIT_RING_STATUS);
	open_link(&(struct shape){ .devargs = *state });
	for (int i = 0; i < 3; i++) {
		struct rte_mempool *late = rte_pktmbuf_pool_create(
			"late", 63, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
		struct spec spec = spec_of_length(LONGEST);

		assert_non_null(late);
		for (int j = 0; j < 5; j++)
			assert_mbuf_is(cross(mbuf_of(late, &spec, 0)), &spec);
		free_arrivals();
		WAIT_FOR(sender_is_done_with(late));
		rte_mempool_free(late);
	}
}

static void
assert_jumbos_cross(uint32_t mtu)
{
	for (uint32_t length = mtu + RTE_ETHER_HDR_LEN; length > LONGEST; length -= 509) {
		struct spec spec = spec_of_length(length);

		assert_mbuf_is(cross(mbuf_of(rig.pool, &spec, 0)), &spec);
	}
}

static struct shape
jumbo_shape(const char *devargs, uint16_t mtu)
{
	return (struct shape){
		.devargs = devargs,
		.mtu = mtu,
		.rx_offloads = RTE_ETH_RX_OFFLOAD_SCATTER,
		.tx_offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS,
	};
}

static void
an_mtu_given_in_configure_takes_effect(void **state)
{
	struct shape shape = jumbo_shape(*state, JUMBO_MTU);

	open_link(&shape);
	assert_jumbos_cross(JUMBO_MTU);
}

static void
an_mtu_set_afterwards_takes_effect(void **state)
{
	struct shape shape = jumbo_shape(*state, 0);
	uint16_t mtu;

	for (int end = B; end >= A; end--) {
		attach(end, shape.devargs);
		configure(end, &shape);
		mtu = rig.info[end].max_mtu;
		assert_int_equal(rte_eth_dev_set_mtu(rig.port[end], mtu + 1), -EINVAL);
		assert_ok(rte_eth_dev_set_mtu(rig.port[end], mtu));
		assert_ok(rte_eth_dev_start(rig.port[end]));
	}
	wait_for_link();
	assert_ok(rte_eth_dev_get_mtu(rig.port[B], &mtu));
	assert_int_equal(mtu, rig.info[B].max_mtu);
	assert_jumbos_cross(mtu);
}

static void
a_jumbo_fits_one_large_buffer_without_scatter(void **state)
{
	struct rte_mempool *large = make_pool(1023, 10240);
	struct spec spec = spec_of_length(9000);

	open_link(&(struct shape){ .devargs = *state, .mtu = 9000, .rx_pool = large });

	const struct rte_mbuf *pkt = cross(mbuf_of(large, &spec, 0));

	assert_int_equal(pkt->nb_segs, 1);
	assert_mbuf_is(pkt, &spec);
}

static void
a_frame_too_long_for_the_receiver_is_counted(void **state)
{
	struct shape sender = jumbo_shape(*state, JUMBO_MTU);
	struct spec jumbo = spec_of_length(5000), longest = spec_of_length(LONGEST);

	need(TRAIT_LENGTH_CHECK);
	open_ends(&sender, &(struct shape){ .devargs = *state });
	assert_false(gets_through(&jumbo, &longest));
	WAIT_FOR(losses() == 1);
	/* A tag is no part of the MTU. */
	jumbo = spec_tagged(&longest, 5);
	assert_true(gets_through(&jumbo, &longest));
}

static void
the_mtu_changes_while_running(void **state)
{
	struct shape shape = jumbo_shape(*state, JUMBO_MTU);
	struct spec jumbo = spec_of_length(5000), longest = spec_of_length(LONGEST);

	need(TRAIT_LENGTH_CHECK);
	open_link(&shape);
	assert_ok(rte_eth_dev_set_mtu(rig.port[B], RTE_ETHER_MTU));
	wait_for_link();
	assert_false(gets_through(&jumbo, &longest));
	assert_ok(rte_eth_dev_set_mtu(rig.port[B], JUMBO_MTU));
	wait_for_link();
	assert_jumbos_cross(JUMBO_MTU);
	assert_int_equal(losses(), 1);
}

static bool
has_freed_singly(unsigned int *freed, unsigned int count)
{
	int now = rte_eth_tx_done_cleanup(rig.port[A], 0, 1);

	assert_in_range(now, 0, 1);
	*freed += now;
	return *freed == count;
}

static void
sent_mbufs_are_freed_on_demand(void **state __rte_unused)
{
	struct spec spec = spec_of_length(300);
	struct rte_mbuf *pkts[10];
	unsigned int freed = 0;

	need(TRAIT_RING_STATUS);
	open_link(&(struct shape){ .devargs = "inline=never" });
	for (unsigned int i = 0; i < RTE_DIM(pkts); i++)
		pkts[i] = mbuf_of(rig.pool, &spec, 0);
	/* In one burst, since a second would free what a quick device had finished. */
	assert_int_equal(rte_eth_tx_burst(rig.port[A], 0, pkts, 10), 10);
	/* Not poll_port(), which has the sender free them. */
	WAIT_FOR((rig.arrived += rte_eth_rx_burst(rig.port[B], 0, rig.pkts + rig.arrived, 10)) ==
		 10);

	unsigned int held = rte_mempool_in_use_count(rig.pool);

	/* Another port may copy what it is given. */
	if (strstr(rig.devargs[A], "port=") == NULL)
		assert_int_equal(held, xstat_of(A, "tx_pointer_packets"));
	WAIT_FOR(has_freed_singly(&freed, held));
	assert_true(rte_mempool_full(rig.pool));
}

static void
counters_can_be_reset(void **state __rte_unused)
{
	open_link(&(struct shape){ 0 });
	assert_traffic_flows(A, 0);

	uint64_t count = stats_of(B).ipackets;

	assert_ok(rte_eth_stats_reset(rig.port[A]));
	assert_ok(rte_eth_xstats_reset(rig.port[B]));
	assert_int_equal(stats_of(A).obytes + stats_of(B).ipackets + xstat_of(B, "rx_full_cqes"),
			 0);
	assert_traffic_flows(A, 0);
	assert_int_equal(stats_of(A).opackets, count);
	assert_int_equal(xstat_of(B, "rx_q0_packets"), count);
}

static void
fast_free_returns_every_mbuf(void **state)
{
	open_link(&(struct shape){ .devargs = *state,
				   .tx_offloads = RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE });
	for (int i = 0; i < 20; i++)
		assert_traffic_flows(A, 0);
}

const struct CMUnitTest traffic_tests[] = {
	IN_EACH_MODE(every_length_crosses_and_is_counted),
	IN_EACH_MODE(short_frames_cross_as_they_are_or_padded),
	IN_EACH_MODE(chains_cross_up_to_the_stated_segments),
	BOTH_WAYS(empty_segments_are_passed_over),
	IN_EACH_MODE(clones_and_second_references_cross),
	IN_EACH_MODE(external_buffers_cross_and_are_freed_once),
	BOTH_WAYS(received_packets_can_be_sent_back),
	BOTH_WAYS(a_full_ring_gives_a_short_count_and_loses_nothing),
	BOTH_WAYS(a_stop_under_load_counts_what_it_discards),
	BOTH_WAYS(a_dry_rx_pool_loses_nothing_silently),
	BOTH_WAYS(pools_come_and_go_while_running),
	IN_EACH_MODE(an_mtu_given_in_configure_takes_effect),
	BOTH_WAYS(an_mtu_set_afterwards_takes_effect),
	BOTH_WAYS(a_jumbo_fits_one_large_buffer_without_scatter),
	BOTH_WAYS(a_frame_too_long_for_the_receiver_is_counted),
	TEST_WITH(the_mtu_changes_while_running, "inline=auto"),
	TEST(sent_mbufs_are_freed_on_demand),
	TEST(counters_can_be_reset),
	BOTH_WAYS(fast_free_returns_every_mbuf),
	TESTS_END,
};
