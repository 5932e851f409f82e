/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The benchmark's figures count only if its check notices every wrong packet. One thread. */

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include <rte_ip.h>

#include "bench.h"
#include "traffic.h"

#define COUNT 3
#define FIRST 1000
#define ROOM 9216

static struct workload workload;
static struct rte_mbuf mbufs[COUNT], *pkts[COUNT];
static _Alignas(64) uint8_t buffers[COUNT][ROOM];

static void
write_case(const char *name, const struct capture *capture)
{
	struct traffic traffic;

	workload_free(&workload);
	assert_int_equal(workload_init(&workload, name, capture), 0);
	for (unsigned int i = 0; i < COUNT; i++) {
		mbufs[i] = (struct rte_mbuf){ .buf_addr = buffers[i] };
		pkts[i] = &mbufs[i];
	}
	traffic_start(&traffic, &workload, FIRST);
	traffic_write(&traffic, pkts, COUNT);
}

static bool
passes(void)
{
	struct traffic traffic;

	traffic_start(&traffic, &workload, FIRST);
	return traffic_check(&traffic, pkts, COUNT);
}

/* Flips a bit in each byte of the second packet's buffer in turn. */
static void
expect_checked_bytes(unsigned int count)
{
	assert_true(passes());
	for (unsigned int at = 0; at < count + 128; at++) {
		buffers[1][at] ^= 1 << at % 8;
		assert_int_equal(passes(), at >= count);
		buffers[1][at] ^= 1 << at % 8;
	}
}

static void
every_byte_of_a_packet_is_checked_and_no_other(void **state __rte_unused)
{
	static const unsigned int lens[] = { 64, 65, 95, 96, 97, 127, 128, 129, 570, 1500, 9014 };

	for (size_t i = 0; i < 2 * BENCH_DIM(lens); i++) {
		char *name = bench_format("%u%s", lens[i / 2], i % 2 == 0 ? "" : "+flows");

		write_case(name, NULL);
		free(name);
		assert_int_equal(mbufs[1].pkt_len, lens[i / 2]);
		expect_checked_bytes(lens[i / 2]);
	}
	write_case("1500+heads", NULL);
	expect_checked_bytes(64);
	write_case("imix", NULL);
	expect_checked_bytes(mbufs[1].pkt_len);
}

static void
wrong_lengths_and_order_are_noticed(void **state __rte_unused)
{
	write_case("300", NULL);
	mbufs[2].pkt_len++;
	assert_false(passes());
	write_case("300", NULL);
	mbufs[0].data_len--;
	assert_false(passes());
	write_case("300", NULL);
	RTE_SWAP(pkts[0], pkts[1]);
	assert_false(passes());
}

static void
flows_may_overtake_each_other_but_not_repeat(void **state __rte_unused)
{
	write_case("64+flows", NULL);
	RTE_SWAP(pkts[0], pkts[1]);
	assert_true(passes());
	pkts[2] = pkts[0];
	assert_false(passes());
}

static void
a_capture_repeats_and_is_checked(void **state __rte_unused)
{
	uint8_t bytes[100];
	struct captured_packet packets[] = { { 0, 42 }, { 42, 58 } };
	const struct capture capture = { bytes, sizeof(bytes), packets, 2, 58 };

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = i;
	write_case("capture", &capture);
	assert_memory_equal(buffers[1], bytes + 42, 58);
	assert_memory_equal(buffers[2], bytes, 42);
	expect_checked_bytes(58);
}

static void
a_checksum_is_judged_by_its_status_and_all_else_by_its_bytes(void **state __rte_unused)
{
	write_case("100+csum", NULL);
	traffic_make_sums(pkts, COUNT);
	assert_false(passes());
	buffers[1][99] ^= 1;
	traffic_verify_sums(pkts, COUNT);
	assert_int_equal(mbufs[1].ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK, 0);
	buffers[1][99] ^= 1;
	assert_false(passes());
	traffic_verify_sums(pkts, COUNT);
	for (unsigned int at = 0; at < 100; at++) {
		buffers[1][at] ^= 1;
		assert_int_equal(passes(), at == 40 || at == 41);
		buffers[1][at] ^= 1;
	}
}

static void
a_tso_packet_must_arrive_as_one(void **state __rte_unused)
{
	write_case("9100+tso", NULL);
	assert_false(passes());
	for (unsigned int i = 0; i < COUNT; i++)
		mbufs[i].ol_flags = RTE_MBUF_F_RX_LRO;
	assert_true(passes());
	buffers[2][9099] ^= 1;
	assert_false(passes());
	buffers[2][9099] ^= 1;
	mbufs[2].tso_segsz--;
	assert_false(passes());
}

static void
imix_is_seven_four_one_and_valid_ipv4(void **state __rte_unused)
{
	struct rte_ipv4_hdr ip;

	write_case("imix", NULL);
	assert_in_range(workload.mean_len, 351, 353);
	memcpy(&ip, buffers[0] + 14, sizeof(ip));
	assert_int_equal(rte_raw_cksum(&ip, sizeof(ip)), UINT16_MAX);
	assert_int_equal(rte_be_to_cpu_16(ip.total_length) + 14, mbufs[0].pkt_len);
}

static void
a_bare_copy_is_checked_too(void **state __rte_unused)
{
	write_case("100", NULL);
	for (unsigned int i = 0; i < 4; i++) {
		struct bare_cursor out = { buffers[0], 4096, 0, i % 2 == 1 }, in = out;
		struct traffic writer, reader;

		traffic_start(&writer, &workload, i * FIRST);
		reader = writer;
		traffic_write_bare(&writer, &out, COUNT);
		buffers[0][128 + 99] ^= i / 2;
		assert_int_equal(traffic_check_bare(&reader, &in, COUNT), i < 2);
		assert_int_equal(in.position, COUNT * 128);
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_byte_of_a_packet_is_checked_and_no_other),
		cmocka_unit_test(wrong_lengths_and_order_are_noticed),
		cmocka_unit_test(flows_may_overtake_each_other_but_not_repeat),
		cmocka_unit_test(a_capture_repeats_and_is_checked),
		cmocka_unit_test(a_checksum_is_judged_by_its_status_and_all_else_by_its_bytes),
		cmocka_unit_test(a_tso_packet_must_arrive_as_one),
		cmocka_unit_test(imix_is_seven_four_one_and_valid_ipv4),
		cmocka_unit_test(a_bare_copy_is_checked_too),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
