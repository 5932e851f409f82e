/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Checksums, segmentation, packet types and RSS inside VXLAN, GENEVE and GRE. */

#include <string.h>

#include <rte_ip.h>
#include <rte_udp.h>

#include "rig.h"

#define TX_OFFLOADS                                                                                \
	(RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_TCP_CKSUM |                            \
	 RTE_ETH_TX_OFFLOAD_UDP_CKSUM | RTE_ETH_TX_OFFLOAD_OUTER_IPV4_CKSUM |                      \
	 RTE_ETH_TX_OFFLOAD_OUTER_UDP_CKSUM | RTE_ETH_TX_OFFLOAD_VXLAN_TNL_TSO |                   \
	 RTE_ETH_TX_OFFLOAD_GENEVE_TNL_TSO | RTE_ETH_TX_OFFLOAD_GRE_TNL_TSO |                      \
	 RTE_ETH_TX_OFFLOAD_MULTI_SEGS)
#define RX_OFFLOADS                                                                                \
	(RTE_ETH_RX_OFFLOAD_CHECKSUM | RTE_ETH_RX_OFFLOAD_OUTER_IPV4_CKSUM |                       \
	 RTE_ETH_RX_OFFLOAD_OUTER_UDP_CKSUM)
#define STATUS                                                                                     \
	(RTE_MBUF_F_RX_IP_CKSUM_MASK | RTE_MBUF_F_RX_L4_CKSUM_MASK |                               \
	 RTE_MBUF_F_RX_OUTER_IP_CKSUM_BAD | RTE_MBUF_F_RX_OUTER_L4_CKSUM_MASK)
#define IP_SUM_AT offsetof(struct rte_ipv4_hdr, hdr_checksum)
#define UDP_SUM_AT offsetof(struct rte_udp_hdr, dgram_cksum)
#define GRE_SUM_AT 4
#define ROUNDS 200

static const struct kind {
	uint16_t port; /* 0 for GRE */
	uint8_t length;
	uint8_t type_at; /* where it names an IP version, if it carries no Ethernet header */
	uint8_t header[16];
	uint64_t flag;
	uint32_t ptype;
} kinds[] = {
	{ 4789,
	  8,
	  0,
	  { 0x08, 0, 0, 0, 0, 0, 7 },
	  RTE_MBUF_F_TX_TUNNEL_VXLAN,
	  RTE_PTYPE_TUNNEL_VXLAN },
	{ 6081,
	  8,
	  0,
	  { 0, 0, 0x65, 0x58, 0, 0, 7 },
	  RTE_MBUF_F_TX_TUNNEL_GENEVE,
	  RTE_PTYPE_TUNNEL_GENEVE },
	{ 6081,
	  16,
	  2,
	  { 2, 0, 0, 0, 0, 0, 7, 0, 1, 2, 3, 1 },
	  RTE_MBUF_F_TX_TUNNEL_GENEVE,
	  RTE_PTYPE_TUNNEL_GENEVE },
	{ 0, 4, 2, { 0 }, RTE_MBUF_F_TX_TUNNEL_GRE, RTE_PTYPE_TUNNEL_GRE },
	{ 0,
	  8,
	  0,
	  { 0x20, 0, 0x65, 0x58, 0, 0, 7 },
	  RTE_MBUF_F_TX_TUNNEL_GRE,
	  RTE_PTYPE_TUNNEL_NVGRE },
	{ 0, 12, 2, { 0xa0 }, RTE_MBUF_F_TX_TUNNEL_GRE, RTE_PTYPE_TUNNEL_GRE },
};

struct tunneled {
	const struct kind *kind;
	struct spec outer, inner;
	bool summed; /* UDP's checksum is not 0 */
};

/* A frame with right sums. Offsets are from its start. */
static struct {
	uint32_t length, outer_l3, outer_l4, l3, l4, payload_at, sum_at;
	uint8_t bytes[2 * RTE_ETHER_MAX_LEN + 4096];
} built;

static struct tunneled
random_tunneled(uint8_t proto, uint32_t longest_payload)
{
	struct tunneled packet = { .kind = &kinds[random_below(RTE_DIM(kinds))] };

	packet.inner = spec_of(random_below(2) == 0 ? 4 : 6, proto,
			       20 + random_below(longest_payload - 20));
	packet.inner.options = packet.inner.ip == 4 && random_below(4) == 0;
	packet.outer = spec_of(random_below(2) == 0 ? 4 : 6,
			       packet.kind->port != 0 ? IPPROTO_UDP : IPPROTO_GRE, 0);
	packet.outer.dst_port = packet.kind->port;
	packet.outer.tags = random_below(4) == 0;
	packet.summed = packet.kind->port != 0 && random_below(3) == 0;
	return packet;
}

static void
put_sum(uint32_t offset, uint16_t sum)
{
	memcpy(built.bytes + offset, &sum, sizeof(sum));
}

static void
sum_tunnel(const struct tunneled *packet)
{
	const void *l3 = built.bytes + built.outer_l3, *l4 = built.bytes + built.outer_l4;

	if (packet->kind->port != 0)
		put_sum(built.outer_l4 + UDP_SUM_AT, 0);
	if (packet->summed)
		put_sum(built.outer_l4 + UDP_SUM_AT, packet->outer.ip == 4
							     ? rte_ipv4_udptcp_cksum(l3, l4)
							     : rte_ipv6_udptcp_cksum(l3, l4));
	if (packet->kind->port == 0 && (packet->kind->header[0] & 0x80) != 0) {
		put_sum(built.outer_l4 + GRE_SUM_AT, 0);
		put_sum(built.outer_l4 + GRE_SUM_AT,
			~rte_raw_cksum(l4, built.length - built.outer_l4));
	}
}

static void
build(const struct tunneled *packet)
{
	const struct kind *kind = packet->kind;
	const uint32_t skipped = kind->type_at != 0 ? RTE_ETHER_HDR_LEN : 0;
	struct spec outer = packet->outer;
	const struct frame *frame;
	uint32_t header, shift;

	outer.payload = kind->length + frame_of(&packet->inner)->length - skipped;
	frame = frame_of(&outer);
	header = frame->length - outer.payload;
	built.length = frame->length;
	built.outer_l3 = frame->l3;
	built.outer_l4 = frame->l4;
	memcpy(built.bytes, frame->bytes, header);
	memcpy(built.bytes + header, kind->header, kind->length);

	frame = frame_of(&packet->inner);
	shift = header + kind->length - skipped;
	memcpy(built.bytes + shift + skipped, frame->bytes + skipped, frame->length - skipped);
	if (kind->type_at != 0)
		memcpy(built.bytes + header + kind->type_at, frame->bytes + skipped - 2, 2);
	built.l3 = shift + frame->l3;
	built.l4 = shift + frame->l4;
	built.payload_at = shift + frame->payload_at;
	built.sum_at = shift + frame_l4_checksum_at(frame, &packet->inner);
	sum_tunnel(packet);
}

static struct rte_mbuf *
mbuf_of_built(uint32_t cut)
{
	return mbuf_of_bytes(rig.pool, built.bytes, built.length, cut);
}

/* With spoilt sums, and flags that ask for the outer ones and perhaps the inner. */
static struct rte_mbuf *
mbuf_asking(const struct tunneled *packet, bool inner)
{
	uint64_t flags = packet->kind->flag;
	struct rte_mbuf *pkt;

	build(packet);
	flags |= packet->outer.ip == 4 ? RTE_MBUF_F_TX_OUTER_IPV4 | RTE_MBUF_F_TX_OUTER_IP_CKSUM
				       : RTE_MBUF_F_TX_OUTER_IPV6;
	if (packet->outer.ip == 4)
		put_sum(built.outer_l3 + IP_SUM_AT, 1);
	if (packet->summed) {
		flags |= RTE_MBUF_F_TX_OUTER_UDP_CKSUM;
		put_sum(built.outer_l4 + UDP_SUM_AT, 0);
	}
	if (inner) {
		flags |= packet->inner.ip == 4 ? RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM
					       : RTE_MBUF_F_TX_IPV6;
		flags |= packet->inner.proto == IPPROTO_TCP ? RTE_MBUF_F_TX_TCP_CKSUM
							    : RTE_MBUF_F_TX_UDP_CKSUM;
		put_sum(built.sum_at, 1);
		if (packet->inner.ip == 4)
			put_sum(built.l3 + IP_SUM_AT, 1);
	}
	/* DPDK's mlx5 takes chains of at most 40. */
	pkt = mbuf_of_built(
		random_below(3) == 0 ? RTE_MAX(70U, built.length / 32U) + random_below(100) : 0);
	pkt->ol_flags = flags;
	pkt->outer_l2_len = built.outer_l3;
	pkt->outer_l3_len = built.outer_l4 - built.outer_l3;
	pkt->l2_len = inner ? built.l3 - built.outer_l4 : 0;
	pkt->l3_len = inner ? built.l4 - built.l3 : 0;
	pkt->l4_len = inner ? built.payload_at - built.l4 : 0;
	return pkt;
}

static void
assert_is(const struct rte_mbuf *pkt, const struct tunneled *packet)
{
	build(packet);
	assert_int_equal(pkt->pkt_len, built.length);
	assert_memory_equal(mbuf_bytes(pkt), built.bytes, built.length);
}

static void
tunnels_get_their_checksums(void **state)
{
	open_link(&(struct shape){ .devargs = *state, .tx_offloads = TX_OFFLOADS });
	for (unsigned int i = 0; i < ROUNDS; i++) {
		struct tunneled packet =
			random_tunneled(i % 2 == 0 ? IPPROTO_TCP : IPPROTO_UDP, 1200);
		struct rte_mbuf *pkt = mbuf_asking(&packet, i % 5 != 0);

		assert_int_equal(rte_eth_tx_prepare(rig.port[A], 0, &pkt, 1), 1);
		assert_is(cross(pkt), &packet);
	}
}

static void
tunnels_are_segmented(void **state __rte_unused)
{
	open_link(&(struct shape){ .tx_offloads = TX_OFFLOADS });
	for (unsigned int i = 0; i < ROUNDS / 2; i++) {
		const struct tunneled packet = random_tunneled(IPPROTO_TCP, 4000);
		const uint32_t mss = 300 + random_below(900);
		struct rte_mbuf *pkt = mbuf_asking(&packet, true);

		pkt->ol_flags |= RTE_MBUF_F_TX_TCP_SEG;
		pkt->tso_segsz = mss;
		free_arrivals();
		send_from(A, 0, &pkt, 1);
		await((packet.inner.payload + mss - 1) / mss);
		for (unsigned int index = 0; index < rig.arrived; index++) {
			struct tunneled part = packet;

			part.inner = spec_segment(&packet.inner, mss, index);
			part.outer.ip_id += index;
			assert_is(rig.pkts[index], &part);
		}
	}
}

static uint32_t
type_of(const struct tunneled *packet)
{
	uint32_t outer = spec_ptype(&packet->outer);
	uint32_t l3 =
		packet->inner.options != 0 ? RTE_PTYPE_INNER_L3_IPV4_EXT : RTE_PTYPE_INNER_L3_IPV4;

	return (packet->kind->port != 0 ? outer : outer & ~RTE_PTYPE_L4_MASK) |
	       packet->kind->ptype | (packet->kind->type_at == 0 ? RTE_PTYPE_INNER_L2_ETHER : 0) |
	       (packet->inner.ip == 4 ? l3 : RTE_PTYPE_INNER_L3_IPV6) |
	       (packet->inner.proto == IPPROTO_TCP ? RTE_PTYPE_INNER_L4_TCP
						   : RTE_PTYPE_INNER_L4_UDP);
}

/* Spoils some of the sums, and returns the flags that say so. */
static uint64_t
spoil(const struct tunneled *packet)
{
	const bool l4 = random_below(4) == 0, ip = random_below(4) == 0;
	uint64_t flags = l4 ? RTE_MBUF_F_RX_L4_CKSUM_BAD : RTE_MBUF_F_RX_L4_CKSUM_GOOD;

	built.bytes[built.length - 1] ^= l4;
	if (packet->inner.ip == 4) {
		built.bytes[built.l3 + IP_SUM_AT] ^= ip;
		flags |= ip ? RTE_MBUF_F_RX_IP_CKSUM_BAD : RTE_MBUF_F_RX_IP_CKSUM_GOOD;
	}
	sum_tunnel(packet);
	if (packet->outer.ip == 4 && random_below(4) == 0) {
		built.bytes[built.outer_l3 + IP_SUM_AT] ^= 1;
		flags |= RTE_MBUF_F_RX_OUTER_IP_CKSUM_BAD;
	}
	if (!packet->summed)
		return flags;
	if (random_below(2) == 0)
		return flags | RTE_MBUF_F_RX_OUTER_L4_CKSUM_GOOD;
	built.bytes[built.outer_l4] ^= 1;
	return flags | RTE_MBUF_F_RX_OUTER_L4_CKSUM_BAD;
}

static void
tunnels_are_described_inside_and_out(void **state)
{
	const struct spec plain = spec_of(4, IPPROTO_UDP, 100);

	open_ends(&(struct shape){ 0 },
		  &(struct shape){ .devargs = *state, .rx_offloads = RX_OFFLOADS });
	assert_int_equal(
		rte_eth_dev_get_supported_ptypes(rig.port[B], RTE_PTYPE_TUNNEL_MASK, NULL, 0), 7);
	for (unsigned int i = 0; i < ROUNDS; i++) {
		struct tunneled packet =
			random_tunneled(i % 2 == 0 ? IPPROTO_TCP : IPPROTO_UDP, 1200);
		const struct rte_mbuf *pkt;
		uint64_t flags;

		build(&packet);
		flags = spoil(&packet);
		pkt = cross(mbuf_of_built(0));
		assert_int_equal(pkt->packet_type, type_of(&packet));
		assert_int_equal(pkt->ol_flags & STATUS, flags);
	}
	assert_int_equal(cross(mbuf_of(rig.pool, &plain, 0))->ol_flags & STATUS,
			 RTE_MBUF_F_RX_IP_CKSUM_GOOD | RTE_MBUF_F_RX_L4_CKSUM_GOOD);
}

static void
assert_hashed_as(const struct spec *spec, struct hashed hashed, const uint8_t *key)
{
	uint32_t hash;

	assert_true(spec_hash(spec, hashed, key, &hash));
	assert_int_equal(rig.pkts[0]->hash.rss, hash);
	assert_true((rig.pkts[0]->ol_flags & RTE_MBUF_F_RX_RSS_HASH) != 0);
	assert_int_equal(rig.queues[0], hash % 2);
}

static void
tunnels_are_hashed_by_what_they_carry(void **state)
{
	const struct hashed hashed = { .addresses = true, .tcp = true };
	uint8_t key[KEY_SIZE];

	random_bytes(key, sizeof(key));
	open_ends(&(struct shape){ 0 }, &(struct shape){ .devargs = *state,
							 .rxqs = 2,
							 .key = key,
							 .rss = RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP |
								RTE_ETH_RSS_LEVEL_INNERMOST });
	for (unsigned int i = 0; i < ROUNDS / 2; i++) {
		struct tunneled packet =
			random_tunneled(i % 2 == 0 ? IPPROTO_TCP : IPPROTO_UDP, 100);

		build(&packet);
		cross(mbuf_of_built(0));
		assert_hashed_as(&packet.inner, hashed, key);
		cross(mbuf_of(rig.pool, &packet.inner, 0));
		assert_hashed_as(&packet.inner, hashed, key);
		if (packet.kind->type_at != 0)
			continue;
		/* With no IP inside, the outer headers count. */
		built.bytes[built.l3 - 2] = 0x99;
		cross(mbuf_of_built(0));
		assert_hashed_as(&packet.outer, hashed, key);
	}
}

const struct CMUnitTest tunnel_tests[] = {
	BOTH_WAYS(tunnels_get_their_checksums),
	TEST(tunnels_are_segmented),
	TEST(tunnels_are_described_inside_and_out),
	TEST(tunnels_are_hashed_by_what_they_carry),
	TESTS_END,
};
