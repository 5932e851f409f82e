/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Packet types: the parser against built frames and DPDK's, and the cache against the parser. */

#include <string.h>

#include "tack_ptype.h"
#include "units.h"

static uint32_t
parsed_type(const uint8_t *bytes, uint32_t length, uint32_t cut)
{
	struct rte_mbuf *pkt = mbuf_of_bytes(pool, bytes, length, cut);

	tack_ptype_burst(&pkt, 1);

	uint32_t type = pkt->packet_type;

	rte_pktmbuf_free(pkt);
	return type;
}

static void
types_are_as_built_and_as_listed(void **state __rte_unused)
{
	for (int i = 0; i < 20000; i++) {
		struct spec spec = spec_random();
		const struct frame *frame = frame_of(&spec);
		uint32_t type = parsed_type(frame->bytes, frame->length, random_cut()), listed = 0;

		assert_int_equal(type, spec_ptype(&spec));
		for (const uint32_t *known = tack_ptypes; *known != RTE_PTYPE_UNKNOWN; known++)
			if (*known == (type & RTE_PTYPE_L2_MASK) ||
			    *known == (type & RTE_PTYPE_L3_MASK) ||
			    *known == (type & RTE_PTYPE_L4_MASK))
				listed |= *known;
		assert_int_equal(listed, type);
	}
}

static void
types_agree_with_dpdk(void **state __rte_unused)
{
	for (int i = 0; i < 5000; i++) {
		struct spec spec = spec_random();

		/* DPDK's parser names no other protocol, and wants 802.1ad for two tags. */
		spec.proto = i % 2 == 0 ? IPPROTO_TCP : IPPROTO_UDP;
		spec.tags %= 2;

		struct rte_mbuf *pkt = mbuf_of(pool, &spec, 0);

		tack_ptype_burst(&pkt, 1);
		assert_int_equal(pkt->packet_type, dpdk_ptype(pkt));
		rte_pktmbuf_free(pkt);
	}
}

static void
a_cut_header_is_not_reported(void **state __rte_unused)
{
	for (int i = 0; i < 300; i++) {
		struct spec spec =
			spec_of(i % 2 == 0 ? 4 : 6, i % 3 == 0 ? IPPROTO_TCP : IPPROTO_UDP, 0);
		const struct frame *frame = frame_of(&spec);

		for (uint32_t length = 0; length <= frame->length; length++) {
			uint32_t whole = (length >= frame->l3 ? RTE_PTYPE_L2_MASK : 0) |
					 (length >= frame->l4 ? RTE_PTYPE_L3_MASK : 0) |
					 (length >= frame->payload_at ? RTE_PTYPE_L4_MASK : 0);

			assert_int_equal(parsed_type(frame->bytes, length, random_cut()),
					 spec_ptype(&spec) & whole);
		}
	}
}

#define LABELLED_AT (RTE_ETHER_HDR_LEN + 4)

/* The layer 3 that is found in some bytes under one label. */
static uint32_t
l3_under_label(const uint8_t *bytes, uint32_t length)
{
	uint8_t frame[LABELLED_AT + 1000] = { [12] = 0x88, 0x47, 0, 1, 1, 64 };

	memcpy(frame + LABELLED_AT, bytes, length);
	return parsed_type(frame, LABELLED_AT + length, random_cut()) & RTE_PTYPE_L3_MASK;
}

/* Were it IP, its "addresses" would take in fields that change from packet to packet. */
static void
ethernet_under_a_label_is_not_taken_for_ip(void **state __rte_unused)
{
	static const uint8_t addresses[][RTE_ETHER_ADDR_LEN] = {
		{ 0x46, 0x1b, 0xc3, 0x07, 0x9a, 0x11 },
		{ 0x48, 0x21, 0x00, 0x40, 0x12, 0x34 },
		{ 0x64, 0x9d, 0x99, 0xb1, 0x26, 0x0e },
		{ 0x6c, 0x3b, 0x6b, 0x10, 0x00, 0x20 },
	};

	for (size_t i = 0; i < 20 * RTE_DIM(addresses); i++) {
		struct spec spec = spec_of(4, IPPROTO_UDP, 200 + random_below(500));
		struct frame *frame = frame_of(&spec);

		memcpy(frame->bytes, addresses[i % RTE_DIM(addresses)], RTE_ETHER_ADDR_LEN);
		frame->bytes[RTE_ETHER_ADDR_LEN] = 0x02;
		assert_int_equal(l3_under_label(frame->bytes, frame->length), 0);
	}
}

static void
ip_under_a_label_may_be_padded_cut_or_damaged(void **state __rte_unused)
{
	for (int i = 0; i < 200; i++) {
		struct spec spec =
			spec_of(i % 2 == 0 ? 4 : 6, i % 3 == 0 ? IPPROTO_TCP : IPPROTO_UDP, 300);
		struct frame *frame = frame_of(&spec);
		const uint32_t l3 = spec_ptype(&spec) & RTE_PTYPE_L3_MASK;
		const uint32_t length = frame->length - frame->l3;
		uint8_t *ip = frame->bytes + frame->l3;

		assert_int_equal(l3_under_label(ip, 64 + random_below(length)), l3);
		ip[10] ^= 1;
		assert_int_equal(l3_under_label(ip, length + random_below(32)), l3);
	}
}

static void
assert_cache_agrees(struct tack_ptype_cache *cache, const uint8_t *bytes, uint32_t length)
{
	struct rte_mbuf *pkt = mbuf_of_bytes(pool, bytes, length, 0);

	pkt->packet_type = tack_ptype(cache, bytes, length);
	tack_ptype_deepen(&pkt, 1);
	assert_int_equal(pkt->packet_type, parsed_type(bytes, length, 0));
	rte_pktmbuf_free(pkt);
}

/* Warms the cache with one frame, then shows it one with a changed bit or another length. */
static void
the_cache_notices_every_change(void **state __rte_unused)
{
	struct tack_ptype_cache cache = { 0 };

	for (int i = 0; i < 60000; i++) {
		struct spec spec = spec_random();
		struct frame *frame = frame_of(&spec);
		uint32_t length =
			random_below(4) == 0 ? random_below(frame->length) : frame->length;

		for (int warm = random_below(12); warm > 0; warm--)
			assert_cache_agrees(&cache, frame->bytes, length);
		if (random_below(2) == 0)
			frame->bytes[12 + random_below(24)] ^= 1 << random_below(8);
		else
			length = random_below(frame->length + 1);
		assert_cache_agrees(&cache, frame->bytes, length);
	}
}

static void
steady_traffic_is_served_from_the_cache(void **state __rte_unused)
{
	static const uint8_t versions[] = { 0, 4, 6 };
	struct tack_ptype_cache cache = { 0 };

	for (int kind = 0; kind < 6; kind++) {
		for (int i = 0; i < 20; i++) {
			struct spec spec = spec_of(versions[kind % 3], IPPROTO_UDP, 50 + i);

			spec.tags = kind / 3;

			const struct frame *frame = frame_of(&spec);

			/* Only a hit can return a type that was planted. */
			if (i >= 10)
				cache.type = RTE_PTYPE_TUNNEL_GRE;
			assert_int_equal(tack_ptype(&cache, frame->bytes, frame->length),
					 i >= 10 ? RTE_PTYPE_TUNNEL_GRE : spec_ptype(&spec));
		}
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		UNIT(types_are_as_built_and_as_listed),
		UNIT(types_agree_with_dpdk),
		UNIT(a_cut_header_is_not_reported),
		UNIT(ethernet_under_a_label_is_not_taken_for_ip),
		UNIT(ip_under_a_label_may_be_padded_cut_or_damaged),
		UNIT(the_cache_notices_every_change),
		UNIT(steady_traffic_is_served_from_the_cache),
	};

	return cmocka_run_group_tests(tests, start_eal, stop_eal);
}
