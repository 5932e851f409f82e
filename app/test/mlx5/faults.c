/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Error completions, a pulled cable and removal. These need cxsim, with A on 0 and B on 1. */

#include <stdatomic.h>

#include "stream.h"

static struct stream
open_lossy_stream(const struct shape *shape)
{
	struct stream stream = stream_of(60, 700);

	stream.lossy = true;
	open_link(shape);
	return stream;
}

static void
assert_recovered(struct stream *stream)
{
	uint64_t lost = losses();

	stream_run(stream, 1200, 32);
	assert_int_equal(losses(), lost);
	assert_int_equal(stream->received + lost, stream->sent);
}

/* One packet to a WQE, so that the count of the lost is exact. */
static void
a_tx_error_loses_only_what_was_in_flight(void **state)
{
	struct stream stream = open_lossy_stream(&(struct shape){ .devargs = *state });

	inject("--tx-error=0:150:4:3");
	stream_run(&stream, 1000, 1);
	assert_in_range(xstat_of(A, "tx_device_error_drops"), 3, 3 * 128);
	assert_int_equal(losses(), xstat_of(A, "tx_device_error_drops"));
	assert_recovered(&stream);
}

static void
a_tx_error_in_a_multi_packet_wqe_is_recovered(void **state)
{
	struct stream stream = open_lossy_stream(&(struct shape){ .devargs = *state });

	inject("--tx-error=0:150:2:3");
	stream_run(&stream, 1000, 32);
	assert_in_range(xstat_of(A, "tx_device_error_drops"), 3, 3 * 128);
	assert_recovered(&stream);
}

static void
an_rx_length_error_loses_one_packet(void **state)
{
	struct stream stream = open_lossy_stream(&(struct shape){ .devargs = *state });

	inject("--rx-error=1:37:1:10");
	stream_run(&stream, 1000, 32);
	assert_int_equal(xstat_of(B, "rx_too_long_drops"), 10);
	assert_int_equal(losses(), 10);
	assert_recovered(&stream);
}

/* The card counts nothing that comes while the queue is broken, so only the first loss is known. */
static void
survive_fatal_rx_errors(const struct shape *shape)
{
	static const char *const errors[] = { "--rx-error=1:40:4", "--rx-error=1:40:2",
					      "--rx-error=1:40:4" };
	struct stream stream = open_lossy_stream(shape);

	for (size_t i = 0; i < RTE_DIM(errors); i++) {
		inject(errors[i]);
		stream_run(&stream, 41, 41);
		assert_int_equal(xstat_of(B, "rx_device_error_drops"), i + 1);
		assert_recovered(&stream);
	}
}

static void
a_fatal_rx_error_resets_the_queue(void **state)
{
	survive_fatal_rx_errors(&(struct shape){ .devargs = *state });
}

static void
a_fatal_rx_error_resets_a_scattered_queue(void **state __rte_unused)
{
	survive_fatal_rx_errors(&(struct shape){
		.descriptors = 1024,
		.rx_offloads = RTE_ETH_RX_OFFLOAD_SCATTER,
		.rx_pool = make_pool(4095, RTE_PKTMBUF_HEADROOM + 512),
	});
}

static void
a_stop_counts_what_a_stalled_card_holds(void **state)
{
	struct stream stream = open_lossy_stream(&(struct shape){ .devargs = *state });

	inject("--stall=0");
	while (stream_offer(&stream, 32) != 0)
		continue;
	assert_in_range(stream.sent, 64, 256);
	assert_ok(rte_eth_dev_tx_queue_stop(rig.port[A], 0));
	inject("--resume=0");
	assert_int_equal(xstat_of(A, "tx_flushed_drops"), stream.sent);
	assert_true(rte_mempool_full(rig.pool));
	assert_ok(rte_eth_dev_tx_queue_start(rig.port[A], 0));
	assert_recovered(&stream);
}

static atomic_uint link_events;

static int
count_event(uint16_t port __rte_unused, enum rte_eth_event_type type __rte_unused, void *counter,
	    void *result __rte_unused)
{
	atomic_fetch_add((atomic_uint *)counter, 1);
	return 0;
}

static void
a_pulled_cable_raises_events_and_refuses_packets(void **state __rte_unused)
{
	struct stream stream = open_lossy_stream(&(struct shape){ .link_events = true });

	assert_ok(rte_eth_dev_callback_register(rig.port[A], RTE_ETH_EVENT_INTR_LSC, count_event,
						&link_events));
	inject("--link-down=0");
	WAIT_FOR(link_events >= 1 && !link_is_up(A));
	assert_int_equal(stream_offer(&stream, 8), 0);
	link_events = 0;
	inject("--link-up=0");
	WAIT_FOR(link_events >= 1 && link_is_up(A) && link_is_up(B));
	assert_recovered(&stream);
	rte_eth_dev_callback_unregister(rig.port[A], RTE_ETH_EVENT_INTR_LSC, count_event,
					&link_events);
}

/* It cannot be undone, so this comes last. B goes inside a batch, and A with a full ring. */
static void
removal_gives_every_mbuf_back(void **state __rte_unused)
{
	struct stream stream = open_lossy_stream(&(struct shape){ .devargs = "inline=never" });

	stream_park(&stream, 100);
	rig.arrived = rte_eth_rx_burst(rig.port[B], 0, rig.pkts, 11);
	inject("--stall=0");
	assert_int_equal(stream_offer(&stream, 50), 50);
	inject("--remove=0");
	inject("--remove=1");
	WAIT_FOR(rte_eth_dev_is_removed(rig.port[A]) && rte_eth_dev_is_removed(rig.port[B]));

	assert_int_equal(stream_offer(&stream, 8), 0);
	assert_int_equal(poll_port(B), 11);
	assert_true(rte_mempool_full(rig.pool));
	assert_in_range(xstat_of(A, "tx_device_error_drops"), 50, 50 + 31);
	assert_int_equal(xstat_of(B, "rx_device_error_drops"), 89);
	assert_ok(rte_eth_dev_stop(rig.port[A]));
	assert_int_not_equal(rte_eth_dev_start(rig.port[A]), 0);
}

const struct CMUnitTest fault_tests[] = {
	BOTH_WAYS(a_tx_error_loses_only_what_was_in_flight),
	BOTH_WAYS(a_tx_error_in_a_multi_packet_wqe_is_recovered),
	TEST_WITH(an_rx_length_error_loses_one_packet, "cqe_comp=1"),
	TEST_WITH(an_rx_length_error_loses_one_packet, "cqe_comp=0"),
	TEST_WITH(a_fatal_rx_error_resets_the_queue, "cqe_comp=1"),
	TEST_WITH(a_fatal_rx_error_resets_the_queue, "cqe_comp=0"),
	TEST(a_fatal_rx_error_resets_a_scattered_queue),
	BOTH_WAYS(a_stop_counts_what_a_stalled_card_holds),
	TEST(a_pulled_cable_raises_events_and_refuses_packets),
	TEST(removal_gives_every_mbuf_back),
	TESTS_END,
};
