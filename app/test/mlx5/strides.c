/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Striding receive queues: what is copied and what is lent, and loans that are kept. */

#include <rte_malloc.h>

#include <rte_pmd_tack.h>

#include "connectx/cx_rx.h"
#include "stream.h"

#define DESCRIPTORS 256
#define JUMBO_MTU 9000

static void
open_striding(struct shape shape)
{
	char devargs[64];

	snprintf(devargs, sizeof(devargs), "%s,%s", shape.devargs,
		 always_striding() ? "" : "mprq=1");
	shape.devargs = devargs;
	shape.descriptors = shape.descriptors != 0 ? shape.descriptors : DESCRIPTORS;
	open_ends(&(struct shape){ .mtu = shape.mtu, .tx_offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS },
		  &shape);
	if (!device_of(B)->rqs[0]->striding)
		skip();
}

static void
strides_copy_short_packets_and_lend_long_ones(void **state)
{
	static const uint32_t lengths[] = { 60, 64, 65, 255, 256, 257, 1000, 1514 };

	open_striding((struct shape){ .devargs = *state });
	for (size_t i = 0; i < RTE_DIM(lengths); i++) {
		const struct spec spec = spec_of_length(lengths[i]);
		struct rte_mbuf *pkt = cross(mbuf_of(rig.pool, &spec, 0));

		assert_mbuf_is(pkt, &spec);
		assert_int_equal(RTE_MBUF_HAS_EXTBUF(pkt) != 0, lengths[i] > 256);
		assert_int_equal(rte_pktmbuf_headroom(pkt), RTE_PKTMBUF_HEADROOM);
	}
	assert_int_equal(xstat_of(B, "rx_lent_packets"), 3);
}

/* Each owner may write all of its buffer. */
static void
scribble_around(struct rte_mbuf *pkt)
{
	memset(pkt->buf_addr, 0xee, rte_pktmbuf_headroom(pkt));
	memset(rte_pktmbuf_mtod_offset(pkt, void *, pkt->data_len), 0xee,
	       rte_pktmbuf_tailroom(pkt));
}

static void
keep_arrivals(struct stream *stream, unsigned int count)
{
	for (const unsigned int end = rig.arrived + count; rig.arrived < end;) {
		unsigned int first = rig.arrived, taken = stream_offer(stream, 8);

		await(first + taken);
		while (first < rig.arrived)
			scribble_around(rig.pkts[first++]);
	}
}

static size_t
heap_in_use(void)
{
	struct rte_malloc_socket_stats stats;
	size_t bytes = 0;

	for (unsigned int i = 0; i < rte_socket_count(); i++) {
		assert_ok(rte_malloc_get_socket_stats(rte_socket_id_by_idx(i), &stats));
		bytes += stats.heap_allocsz_bytes;
	}
	return bytes;
}

static void
strides_that_are_kept_stall_nothing_and_outlive_the_port(void **state)
{
	struct stream stream = stream_of(200, 1514), replay = stream;
	size_t held;

	open_striding((struct shape){ .devargs = *state });
	keep_arrivals(&stream, 4 * DESCRIPTORS);
	assert_in_range(xstat_of(B, "rx_lent_packets"), DESCRIPTORS / 2, 3 * DESCRIPTORS);
	assert_ok(rte_eth_dev_rx_queue_stop(rig.port[B], 0));
	assert_ok(rte_eth_dev_rx_queue_start(rig.port[B], 0));
	keep_arrivals(&stream, DESCRIPTORS);
	restart_link();
	keep_arrivals(&stream, 8);
	assert_int_equal(losses(), 0);
	detach(B);
	held = heap_in_use();
	for (unsigned int i = 0; i < rig.arrived; i++)
		stream_check(&replay, rig.pkts[i]);
	free_arrivals();
	WAIT_FOR(heap_in_use() + (size_t)2 * DESCRIPTORS * CX_STRIDE < held);
}

static void
strides_that_return_are_lent_again(void **state)
{
	struct stream stream = stream_of(300, 1514);

	open_striding((struct shape){ .devargs = *state });
	stream_run(&stream, 20 * DESCRIPTORS, 32);
	assert_int_equal(xstat_of(B, "rx_lent_packets"), stream.sent);
}

/* They take several strides, so fillers end the buffers. Those that cannot be lent are chains. */
static void
strides_take_jumbo_frames(void **state)
{
	struct stream stream = stream_of(60, JUMBO_MTU + RTE_ETHER_HDR_LEN), replay;

	replay = stream;
	open_striding((struct shape){ .devargs = *state,
				      .mtu = JUMBO_MTU,
				      .descriptors = 1024,
				      .rx_offloads = RTE_ETH_RX_OFFLOAD_SCATTER });
	keep_arrivals(&stream, 400);
	assert_in_range(xstat_of(B, "rx_lent_packets"), 100, 399);
	for (unsigned int i = 0; i < rig.arrived; i++)
		stream_check(&replay, rig.pkts[i]);
	assert_int_equal(stats_of(B).ipackets, 400);
}

static void
strides_wait_for_an_empty_pool(void **state)
{
	struct shape shape = { .devargs = *state, .rx_offloads = RTE_ETH_RX_OFFLOAD_SCATTER };
	struct stream stream = stream_of(CX_LONGEST_COPY - 50, CX_LONGEST_COPY);
	struct rte_mbuf *all[4];

	shape.rx_pool = make_pool(RTE_DIM(all), RTE_PKTMBUF_HEADROOM + 100);
	open_striding(shape);
	assert_ok(rte_pktmbuf_alloc_bulk(shape.rx_pool, all, RTE_DIM(all)));
	stream_park(&stream, 100);
	assert_false(stream_poll(&stream));
	assert_true(stats_of(B).rx_nombuf > 0);
	rte_pktmbuf_free_bulk(all, RTE_DIM(all));
	WAIT_FOR(stream_poll(&stream));
	assert_int_equal(losses(), 0);
}

static void
strides_keep_what_came_before_a_lower_mtu(void **state)
{
	struct stream stream = stream_of(1300, 1514);

	open_striding((struct shape){ .devargs = *state });
	stream_park(&stream, 70);
	assert_ok(rte_eth_dev_set_mtu(rig.port[B], 1200));
	assert_int_equal(stream_offer(&stream, 5), 5);
	stream.lossy = true;
	WAIT_FOR(stream_poll(&stream));
	assert_int_equal(stream.received, 70);
	assert_int_equal(xstat_of(B, "rx_too_long_drops"), 5);
}

static void
strides_are_carried_over_a_change_of_compression(void **state)
{
	struct stream stream = stream_of(60, 1514);

	open_striding((struct shape){ .devargs = *state });
	for (unsigned int turn = 0; turn < 4; turn++) {
		stream_park(&stream, DESCRIPTORS - 10 * turn);
		assert_ok(rte_pmd_tack_set_compression(rig.port[B], turn % 2 != 0));
		WAIT_FOR(stream_poll(&stream));
	}
	assert_int_equal(losses(), 0);
}

/* The ring has a buffer more than its descriptors, but the queue may hold no more mbufs. */
static void
strides_beyond_the_descriptors_are_counted_at_a_change(void **state)
{
	struct stream stream = stream_of(60, 1514);

	open_striding((struct shape){ .devargs = *state });
	stream_park(&stream, DESCRIPTORS);
	assert_int_equal(stream_offer(&stream, 10), 10);
	WAIT_FOR(device_of(B)->rail->ops->rxq_waiting(device_of(B)->rqs[0]) == DESCRIPTORS + 10);
	assert_ok(rte_pmd_tack_set_compression(rig.port[B], !device_of(B)->rqs[0]->compressed));
	stream.lossy = true;
	WAIT_FOR(stream_poll(&stream));
	assert_int_equal(stream.received, DESCRIPTORS);
	assert_int_equal(xstat_of(B, "rx_flushed_drops"), 10);
}

/* Copies go between the loans, and fast free trusts those. */
static void
strides_return_from_a_queue_with_fast_free(void **state)
{
	struct stream stream = stream_of(60, 600);
	const struct cx_strides *strides;

	open_striding((struct shape){ .devargs = *state,
				      .tx_offloads = RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE });
	strides = device_of(B)->rqs[0]->strides;
	for (unsigned int round = 0; round < 40; round++) {
		struct rte_mbuf *pkts[16];

		stream_park(&stream, RTE_DIM(pkts));
		assert_int_equal(rte_eth_rx_burst(rig.port[B], 0, pkts, RTE_DIM(pkts)),
				 RTE_DIM(pkts));
		send_from(B, 0, pkts, RTE_DIM(pkts));
		WAIT_FOR(poll_port(A) == RTE_DIM(pkts));
		for (unsigned int i = 0; i < rig.arrived; i++)
			stream_check(&stream, rig.pkts[i]);
		free_arrivals();
	}
	assert_in_range(xstat_of(B, "rx_lent_packets"), 1, stream.sent - 1);
	assert_ok(rte_eth_dev_tx_queue_stop(rig.port[B], 0));
	for (uint32_t i = 0; i < strides->count; i++)
		assert_true(cx_stride_buffer_is_free(&strides->buffers[i]));
}

/* Small frames are all copied anyway, and they still are after the MTU has grown. */
static void
auto_uses_strides_only_where_nothing_shows(void **state __rte_unused)
{
	struct stream stream = stream_of(60, 1514);

	need_posted_mbufs();
	open_link(&(struct shape){ 0 });
	assert_false(device_of(B)->rqs[0]->striding);
	assert_ok(rte_eth_dev_set_mtu(rig.port[B], 200));
	restart_link();
	assert_int_equal(device_of(B)->rqs[0]->striding, device_of(B)->can.strides != 0);
	assert_ok(rte_eth_dev_set_mtu(rig.port[B], RTE_ETHER_MTU));
	stream_run(&stream, 300, 32);
	assert_int_equal(xstat_of(B, "rx_lent_packets"), 0);
}

#define STRIDING(test) TEST_WITH(test, "cqe_comp=1"), TEST_WITH(test, "cqe_comp=0")

const struct CMUnitTest stride_tests[] = {
	STRIDING(strides_copy_short_packets_and_lend_long_ones),
	STRIDING(strides_that_are_kept_stall_nothing_and_outlive_the_port),
	STRIDING(strides_that_return_are_lent_again),
	STRIDING(strides_take_jumbo_frames),
	STRIDING(strides_wait_for_an_empty_pool),
	STRIDING(strides_keep_what_came_before_a_lower_mtu),
	STRIDING(strides_are_carried_over_a_change_of_compression),
	STRIDING(strides_beyond_the_descriptors_are_counted_at_a_change),
	TEST_WITH(strides_return_from_a_queue_with_fast_free, "inline=never"),
	TEST_WITH(strides_return_from_a_queue_with_fast_free, "inline=always"),
	TEST(auto_uses_strides_only_where_nothing_shows),
	TESTS_END,
};
