/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Packets of which a CQE says too little, or the wrong thing. */

#include <rte_ip.h>
#include <rte_vxlan.h>

#include "stream.h"

#define CHECKSUMS (RTE_MBUF_F_RX_IP_CKSUM_MASK | RTE_MBUF_F_RX_L4_CKSUM_MASK)
#define RUN 24

static struct rte_ipv4_hdr *
ip_of(struct rte_mbuf *pkt)
{
	return rte_pktmbuf_mtod_offset(pkt, struct rte_ipv4_hdr *, RTE_ETHER_HDR_LEN);
}

/* Sound TCP over IPv6, in VXLAN over IPv4 whose UDP checksum is wrong. */
static struct rte_mbuf *
make_tunneled(void)
{
	const struct rte_vxlan_hdr vxlan = { .vx_flags = RTE_BE32(0x08000000) };
	const struct spec inner = spec_of(6, IPPROTO_TCP, 10);
	struct spec outer = spec_of(4, IPPROTO_UDP, sizeof(vxlan) + frame_of(&inner)->length);
	struct rte_udp_hdr *udp;
	struct rte_mbuf *pkt;

	outer.dst_port = RTE_VXLAN_DEFAULT_PORT;
	pkt = mbuf_of(rig.pool, &outer, 0);
	udp = (struct rte_udp_hdr *)(ip_of(pkt) + 1);
	memcpy(udp + 1, &vxlan, sizeof(vxlan));
	memcpy(RTE_PTR_ADD(udp + 1, sizeof(vxlan)), frame_of(&inner)->bytes,
	       outer.payload - sizeof(vxlan));
	udp->dgram_cksum = 0;
	/* Never 0, which would mean none. */
	udp->dgram_cksum = rte_ipv4_udptcp_cksum(ip_of(pkt), udp) == 1 ? 2 : 1;
	return pkt;
}

static void
a_tunnel_is_described_by_its_outer_headers(void **state)
{
	struct rte_mbuf *pkts[RUN];

	open_link(&(struct shape){ .devargs = *state, .rx_offloads = RTE_ETH_RX_OFFLOAD_CHECKSUM });
	for (unsigned int i = 0; i < RUN; i++)
		pkts[i] = make_tunneled();
	send_from(A, 0, pkts, RUN);
	await(RUN);
	for (unsigned int i = 0; i < RUN; i++) {
		assert_true(RTE_ETH_IS_IPV4_HDR(rig.pkts[i]->packet_type));
		assert_int_equal(rig.pkts[i]->packet_type & RTE_PTYPE_L4_MASK, RTE_PTYPE_L4_UDP);
		assert_int_equal(rig.pkts[i]->ol_flags & CHECKSUMS,
				 RTE_MBUF_F_RX_IP_CKSUM_GOOD | RTE_MBUF_F_RX_L4_CKSUM_BAD);
	}
}

static void
the_type_names_the_tags_that_remain(void **state __rte_unused)
{
	static const uint32_t types[] = { RTE_PTYPE_L2_ETHER, RTE_PTYPE_L2_ETHER_VLAN,
					  RTE_PTYPE_L2_ETHER_QINQ };
	struct spec spec = spec_of(4, IPPROTO_TCP, 30);

	open_link(&(struct shape){ .rx_offloads = RTE_ETH_RX_OFFLOAD_CHECKSUM });
	for (spec.tags = 0; spec.tags < RTE_DIM(types); spec.tags++) {
		const struct rte_mbuf *pkt = cross(mbuf_of(rig.pool, &spec, 0));

		assert_int_equal(pkt->packet_type & RTE_PTYPE_L2_MASK, types[spec.tags]);
		assert_int_equal(pkt->ol_flags & CHECKSUMS,
				 RTE_MBUF_F_RX_IP_CKSUM_GOOD | RTE_MBUF_F_RX_L4_CKSUM_GOOD);
	}
}

/* The sum covers all of the IP packet, as the card's does, and not just the datagram. */
static void
a_sum_over_the_wrong_length_is_not_good(void **state __rte_unused)
{
	const struct spec spec = spec_of(4, IPPROTO_UDP, 60);
	struct rte_udp_hdr *udp;
	struct rte_mbuf *pkt;

	open_link(&(struct shape){ .rx_offloads = RTE_ETH_RX_OFFLOAD_CHECKSUM });
	pkt = mbuf_of(rig.pool, &spec, 0);
	udp = (struct rte_udp_hdr *)(ip_of(pkt) + 1);
	udp->dgram_len = RTE_BE16(sizeof(*udp) + 40);
	udp->dgram_cksum = 0;
	udp->dgram_cksum = rte_ipv4_udptcp_cksum(ip_of(pkt), udp);
	assert_int_not_equal(cross(pkt)->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK,
			     RTE_MBUF_F_RX_L4_CKSUM_GOOD);
}

static void
the_longest_advertised_frame_arrives(void **state)
{
	struct spec spec;

	open_link(&(struct shape){ .devargs = *state });
	spec = spec_of_length(RTE_ETHER_MTU + rig.info[A].max_rx_pktlen - rig.info[A].max_mtu -
			      RTE_VLAN_HLEN);
	spec = spec_tagged(&spec, 7);
	assert_mbuf_is(cross(mbuf_of(rig.pool, &spec, 0)), &spec);
}

/* The interface keeps its larger MTU. With scatter, the frame ends in the third of four buffers. */
static void
a_frame_beyond_the_ports_mtu_is_counted(void **state)
{
	const struct spec longest = spec_of_length(1200 + 18), longer = spec_of_length(1200 + 19);
	struct shape shape = { 0 };

	if (strcmp(*state, "scatter") == 0) {
		shape.rx_offloads = RTE_ETH_RX_OFFLOAD_SCATTER;
		shape.rx_pool = make_pool(1023, RTE_PKTMBUF_HEADROOM + 512);
	}
	open_ends(&(struct shape){ 0 }, &shape);
	assert_ok(rte_eth_dev_set_mtu(rig.port[B], 1200));
	send_from(A, 0, &(struct rte_mbuf *){ mbuf_of(rig.pool, &longer, 0) }, 1);
	assert_mbuf_is(cross(mbuf_of(rig.pool, &longest, 0)), &longest);
	assert_int_equal(xstat_of(B, "rx_too_long_drops"), 1);
}

const struct CMUnitTest header_tests[] = {
	TEST_WITH(a_tunnel_is_described_by_its_outer_headers, "cqe_comp=1"),
	TEST_WITH(a_tunnel_is_described_by_its_outer_headers, "cqe_comp=0"),
	TEST(the_type_names_the_tags_that_remain),
	TEST(a_sum_over_the_wrong_length_is_not_good),
	TEST_WITH(the_longest_advertised_frame_arrives, "inline=never"),
	TEST_WITH(a_frame_beyond_the_ports_mtu_is_counted, "whole"),
	TEST_WITH(a_frame_beyond_the_ports_mtu_is_counted, "scatter"),
	TESTS_END,
};
