/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* WQE shapes, ring arithmetic and compressed batches. */

#include <rte_vect.h>

#include <rte_pmd_tack.h>

#include "stream.h"

#define LONGEST_INLINE 924
#define PAST_16_BITS 66000
#define SMALL_ROOM (RTE_PKTMBUF_HEADROOM + 256)

/* Each packet gets its own WQE and CQEs, so every index of both ports wraps. */
static void
every_16_bit_index_wraps(void **state)
{
	struct stream stream = stream_of(60, 90);

	open_link(&(struct shape){ .devargs = *state });
	stream_run(&stream, PAST_16_BITS, 1);
	assert_int_equal(losses(), 0);
}

static void
wqes_of_every_size_meet_the_rings_end(void **state)
{
	struct stream stream = stream_of(60, 1060);

	open_link(&(struct shape){ .devargs = *state });
	for (uint16_t burst = 1; burst <= 128; burst += 9)
		stream_run(&stream, 2 * burst + 100, burst);
	assert_int_equal(losses(), 0);
}

static void
always_inlines_all_that_a_wqe_holds(void **state)
{
	struct stream fits = stream_of(LONGEST_INLINE, LONGEST_INLINE);
	struct stream longer = stream_of(LONGEST_INLINE + 1, LONGEST_INLINE + 1);

	open_link(&(struct shape){ .devargs = *state });
	stream_run(&fits, 40, 32);
	stream_run(&longer, 50, 32);
	assert_int_equal(xstat_of(A, "tx_inline_packets"), 40);
	assert_int_equal(xstat_of(A, "tx_pointer_packets"), 50);
}

/* From more segments than a WQE has pointers, down to two. */
static struct rte_mbuf *
make_chain(const struct spec *spec)
{
	return mbuf_of(rig.pool, spec, 11 + spec->pattern * spec->pattern % 600);
}

static void
chains_of_any_shape_are_sent(void **state)
{
	struct stream stream = stream_of(60, 1100);

	open_link(
		&(struct shape){ .devargs = *state, .tx_offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS });
	stream.make = make_chain;
	stream_run(&stream, 600, 8);
	assert_int_equal(losses(), 0);
}

static void
what_the_card_would_refuse_is_counted(void **state)
{
	struct spec good = spec_of_length(RTE_ETHER_MTU + 18), too_long = good;
	struct rte_mbuf *pkts[5];

	open_link(&(struct shape){ .devargs = *state });
	good.payload -= RTE_VLAN_HLEN;
	good = spec_tagged(&good, 7);
	too_long.payload++;
	for (size_t i = 0; i < RTE_DIM(pkts); i++)
		pkts[i] = mbuf_of(rig.pool, i == 0 ? &too_long : &good, 0);
	pkts[1]->pkt_len = pkts[1]->data_len = 0;
	pkts[2]->pkt_len = pkts[2]->data_len = RTE_ETHER_HDR_LEN - 1;
	pkts[3]->data_len--;
	assert_int_equal(rte_eth_tx_burst(rig.port[A], 0, pkts, RTE_DIM(pkts)), RTE_DIM(pkts));
	await(1);
	assert_mbuf_is(rig.pkts[0], &good);
	assert_int_equal(xstat_of(A, "tx_bad_packet_drops"), 4);
}

static void
an_empty_burst_reclaims_an_idle_tail(void **state)
{
	struct stream stream = stream_of(60, 60);

	open_link(&(struct shape){ .devargs = *state });
	stream_park(&stream, 5);
	assert_int_equal(rte_mempool_in_use_count(rig.pool), 5);
	WAIT_FOR(stream_offer(&stream, 0) == 0 && rte_mempool_in_use_count(rig.pool) == 0);
}

/* A card chooses for itself when to compress. On the model, test_mlx5.py allows no skip. */
static void
need_batches(void)
{
	if (xstat_of(B, "rx_mini_cqes") == 0)
		skip();
}

static void
read_batches_in_pieces(const struct shape *shape)
{
	struct stream stream = stream_of(60, 700);

	open_link(shape);
	for (stream.rx_burst = 1; stream.rx_burst <= 33; stream.rx_burst++) {
		stream_park(&stream, 41 + stream.rx_burst);
		assert_true(stream_poll(&stream));
	}
	assert_int_equal(losses(), 0);
}

static void
batches_span_bursts_in_the_vector_decoder(void **state __rte_unused)
{
	read_batches_in_pieces(&(struct shape){ .descriptors = 128 });
	need_batches();
}

static void
batches_span_bursts_in_the_scalar_decoder(void **state __rte_unused)
{
	uint16_t width = rte_vect_get_max_simd_bitwidth();
	struct rte_eth_burst_mode mode;

	need_posted_mbufs();
	assert_ok(rte_vect_set_max_simd_bitwidth(RTE_VECT_SIMD_DISABLED));
	read_batches_in_pieces(&(struct shape){ .descriptors = 128 });
	assert_ok(rte_vect_set_max_simd_bitwidth(width));
	assert_ok(rte_eth_rx_burst_mode_get(rig.port[B], 0, &mode));
	assert_non_null(strstr(mode.info, "scalar"));
	need_batches();
}

static void
batches_span_bursts_with_scatter(void **state __rte_unused)
{
	read_batches_in_pieces(&(struct shape){
		.descriptors = 1024,
		.rx_offloads = RTE_ETH_RX_OFFLOAD_SCATTER,
		.rx_pool = make_pool(4095, SMALL_ROOM),
	});
	need_batches();
}

/* The pool has three mbufs more than the ring, and the test keeps what it receives. */
static void
empty_the_pool_inside_a_batch(struct shape shape, uint16_t room)
{
	struct stream stream = stream_of(60, 200);

	shape.rx_pool = make_pool(shape.descriptors + 3, room);
	open_ends(&(struct shape){ 0 }, &shape);
	stream_park(&stream, 60);
	while (rig.arrived < 60) {
		uint16_t count = rte_eth_rx_burst(rig.port[B], 0, rig.pkts + rig.arrived, 5);

		assert_int_equal(count, 5);
		for (; count > 0; count--)
			stream_check(&stream, rig.pkts[rig.arrived++]);
	}
	need_batches();
	assert_true(rte_mempool_empty(shape.rx_pool));
	assert_true(stats_of(B).rx_nombuf > 0);

	free_arrivals();
	assert_true(stream_poll(&stream));
	for (unsigned int lap = 0; lap < 5; lap++)
		stream_run(&stream, 50, 32);
	assert_int_equal(losses(), 0);
}

static void
a_pool_that_empties_inside_a_batch_loses_nothing(void **state __rte_unused)
{
	need_posted_mbufs();
	empty_the_pool_inside_a_batch((struct shape){ .descriptors = 64 },
				      RTE_MBUF_DEFAULT_BUF_SIZE);
}

static void
a_pool_that_empties_inside_a_scattered_batch_loses_nothing(void **state __rte_unused)
{
	need_posted_mbufs();
	empty_the_pool_inside_a_batch(
		(struct shape){ .descriptors = 512, .rx_offloads = RTE_ETH_RX_OFFLOAD_SCATTER },
		SMALL_ROOM);
}

static void
a_stop_inside_a_batch_counts_the_rest(void **state __rte_unused)
{
	struct stream stream = stream_of(60, 60);

	open_link(&(struct shape){ 0 });
	stream_park(&stream, 100);
	rig.arrived = rte_eth_rx_burst(rig.port[B], 0, rig.pkts, 11);
	assert_ok(rte_eth_dev_rx_queue_stop(rig.port[B], 0));
	assert_int_equal(xstat_of(B, "rx_flushed_drops"), 89);
	assert_ok(rte_eth_dev_rx_queue_start(rig.port[B], 0));
	stream.next = stream.received = stream.sent;
	stream_run(&stream, 1200, 32);
}

static void
compression_changes_while_running(void **state __rte_unused)
{
	struct stream stream = stream_of(60, 60);
	struct rte_eth_burst_mode mode;

	open_link(&(struct shape){ .devargs = "cqe_comp=0" });
	assert_ok(rte_eth_rx_burst_mode_get(rig.port[B], 0, &mode));
	assert_string_equal(mode.info, always_striding() ? "striding, full completions"
							 : "scalar, full completions");
	assert_ok(rte_eth_tx_burst_mode_get(rig.port[B], 0, &mode));
	assert_null(strstr(mode.info, "scalar"));
	stream_park(&stream, 20);
	assert_ok(rte_pmd_tack_set_compression(rig.port[B], true));
	stream_run(&stream, 600, 32);
	need_batches();
	assert_ok(rte_pmd_tack_set_compression(rig.port[B], false));
	assert_ok(rte_eth_xstats_reset(rig.port[B]));
	stream.received = stream.sent;
	stream_run(&stream, 600, 32);
	assert_int_equal(xstat_of(B, "rx_full_cqes"), 600);
}

#define EVERY_WAY(test)                                                                            \
	BOTH_WAYS(test), TEST_WITH(test, "inline=stream"), TEST_WITH(test, "inline=300"),          \
		TEST_WITH(test, "inline=300,min_inline=18"),                                       \
		TEST_WITH(test, "inline=never,min_inline=70")

const struct CMUnitTest ring_tests[] = {
	TEST_WITH(every_16_bit_index_wraps, "inline=never"),
	TEST_WITH(every_16_bit_index_wraps, "inline=always,cqe_comp=0"),
	EVERY_WAY(wqes_of_every_size_meet_the_rings_end),
	TEST_WITH(always_inlines_all_that_a_wqe_holds, "inline=always"),
	TEST_WITH(always_inlines_all_that_a_wqe_holds, "inline=stream,min_inline=18"),
	EVERY_WAY(chains_of_any_shape_are_sent),
	BOTH_WAYS(what_the_card_would_refuse_is_counted),
	TEST_WITH(an_empty_burst_reclaims_an_idle_tail, "inline=never"),
	TEST(batches_span_bursts_in_the_vector_decoder),
	TEST(batches_span_bursts_in_the_scalar_decoder),
	TEST(batches_span_bursts_with_scatter),
	TEST(a_pool_that_empties_inside_a_batch_loses_nothing),
	TEST(a_pool_that_empties_inside_a_scattered_batch_loses_nothing),
	TEST(a_stop_inside_a_batch_counts_the_rest),
	TEST(compression_changes_while_running),
	TESTS_END,
};
