/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Packet types, checksums, segmentation and VLAN tags: what is offered is done on arrival. */

#include <pcap.h>

#include <rte_mbuf_dyn.h>
#include <rte_tcp.h>

#include "rig.h"

#define TX_CHECKSUMS                                                                               \
	(RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_TCP_CKSUM |                            \
	 RTE_ETH_TX_OFFLOAD_UDP_CKSUM)
#define STRIPPED (RTE_MBUF_F_RX_VLAN | RTE_MBUF_F_RX_VLAN_STRIPPED)

/* For a second opinion, from scapy. */
static void
capture(const struct rte_mbuf *pkt)
{
	const struct pcap_pkthdr record = { .caplen = pkt->pkt_len, .len = pkt->pkt_len };

	if (rig.capture != NULL)
		pcap_dump((u_char *)rig.capture, &record, mbuf_bytes(pkt));
}

static struct spec
random_transport(uint8_t proto, uint32_t longest_payload)
{
	struct spec spec = spec_of(random_below(2) == 0 ? 4 : 6, proto,
				   20 + random_below(longest_payload - 20));

	spec.tags = random_below(4) == 0;
	spec.options = spec.ip == 4 ? random_below(3) : 0;
	return spec;
}

static bool
is_listed(uint32_t type)
{
	uint32_t listed[64];
	int count = rte_eth_dev_get_supported_ptypes(rig.port[B], RTE_PTYPE_ALL_MASK, listed,
						     RTE_DIM(listed));

	assert_in_range(count, 1, RTE_DIM(listed));
	while (count > 0 && listed[count - 1] != type)
		count--;
	return type == 0 || count != 0;
}

/* A NIC may say less: nothing of tags and options, and only TCP, UDP or a fragment above IP. */
static uint32_t
coarse_type(const struct spec *spec)
{
	uint32_t l4 = spec_ptype(spec) & RTE_PTYPE_L4_MASK;

	if (spec->ip == 0)
		return RTE_PTYPE_L2_ETHER;
	return RTE_PTYPE_L2_ETHER |
	       (spec->ip == 4 ? RTE_PTYPE_L3_IPV4_EXT_UNKNOWN : RTE_PTYPE_L3_IPV6_EXT_UNKNOWN) |
	       (l4 == RTE_PTYPE_L4_ICMP || l4 == RTE_PTYPE_L4_SCTP ? RTE_PTYPE_L4_NONFRAG : l4);
}

static void
packet_types_are_right_and_listed(void **state)
{
	static struct spec specs[1000];

	open_link(&(struct shape){ .devargs = *state });
	for (size_t i = 0; i < RTE_DIM(specs); i++) {
		/* Runs of one kind, which caches and compressed reports live on, and mixtures. */
		specs[i] = i % 100 > 60 ? specs[i - 1] : spec_for_wire();
		/* A rail may look no further than one extension header. */
		if (specs[i].ip == 6)
			specs[i].options = specs[i].options != 0 && !specs[i].fragment;
	}
	cross_numbered(specs, RTE_DIM(specs));
	for (unsigned int i = 0; i < rig.arrived; i++) {
		const struct spec *spec = &specs[number_of(rig.pkts[i])];
		uint32_t type = rig.pkts[i]->packet_type;

		if (type != coarse_type(spec))
			assert_int_equal(type, spec_ptype(spec));
		assert_true(is_listed(type & RTE_PTYPE_L2_MASK) &&
			    is_listed(type & RTE_PTYPE_L3_MASK) &&
			    is_listed(type & RTE_PTYPE_L4_MASK));
	}
}

static void
packet_types_agree_with_dpdks_parser(void **state __rte_unused)
{
	open_link(&(struct shape){ 0 });
	for (int i = 0; i < 100; i++) {
		struct spec spec = random_transport(i % 2 == 0 ? IPPROTO_TCP : IPPROTO_UDP, 1400);
		const struct rte_mbuf *pkt = cross(mbuf_of(rig.pool, &spec, 0));
		uint32_t expected = dpdk_ptype(pkt);

		assert_int_equal(RTE_ETH_IS_IPV4_HDR(pkt->packet_type),
				 RTE_ETH_IS_IPV4_HDR(expected));
		if (pkt->packet_type != coarse_type(&spec))
			assert_int_equal(pkt->packet_type, expected);
	}
}

static void
what_was_not_asked_for_is_not_done(void **state)
{
	open_link(&(struct shape){ .devargs = *state });
	for (int i = 0; i < 50; i++) {
		struct spec spec = random_transport(i % 2 == 0 ? IPPROTO_TCP : IPPROTO_UDP, 1400);
		struct frame *frame = frame_of(&spec);

		frame->bytes[frame_l4_checksum_at(frame, &spec)] ^= 0x55;

		const struct rte_mbuf *pkt =
			cross(mbuf_of_bytes(rig.pool, frame->bytes, frame->length, 0));

		assert_int_equal(pkt->pkt_len, frame->length);
		assert_memory_equal(mbuf_bytes(pkt), frame->bytes, frame->length);
		assert_int_equal(pkt->ol_flags & (STRIPPED | RTE_MBUF_F_RX_FDIR_ID), 0);
	}
}

static void
checksums_cover_chains_and_jumbos(void **state)
{
	open_link(&(struct shape){
		.devargs = *state,
		.mtu = 9000,
		.rx_offloads = RTE_ETH_RX_OFFLOAD_CHECKSUM | RTE_ETH_RX_OFFLOAD_SCATTER,
		.tx_offloads = TX_CHECKSUMS | RTE_ETH_TX_OFFLOAD_MULTI_SEGS,
	});
	for (int i = 0; i < 20; i++) {
		struct spec spec = random_transport(i % 2 == 0 ? IPPROTO_TCP : IPPROTO_UDP, 8900);
		/* Segments of odd length swap the bytes of the next one's sum. */
		const struct rte_mbuf *pkt =
			cross(mbuf_asking_checksums(rig.pool, &spec, 1001 + i / 2));

		capture(pkt);
		assert_mbuf_is(pkt, &spec);
		assert_int_equal(pkt->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK,
				 RTE_MBUF_F_RX_L4_CKSUM_GOOD);

		struct frame *frame = frame_of(&spec);

		frame->bytes[frame->length - 1] ^= 1;
		pkt = cross(mbuf_of_bytes(rig.pool, frame->bytes, frame->length, 0));
		assert_int_equal(pkt->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK,
				 RTE_MBUF_F_RX_L4_CKSUM_BAD);
	}
}

static void
rx_checksum_status_tells_good_from_bad(void **state __rte_unused)
{
	open_link(&(struct shape){ .rx_offloads = RTE_ETH_RX_OFFLOAD_CHECKSUM });
	for (int i = 0; i < 300; i++) {
		struct spec spec = random_transport(i % 2 == 0 ? IPPROTO_TCP : IPPROTO_UDP, 1400);
		struct frame *frame = frame_of(&spec);
		bool bad_l4 = i % 3 == 1, bad_ip = i % 3 == 2 && spec.ip == 4;

		frame->bytes[frame->length - 1] ^= bad_l4;
		frame->bytes[frame->l3 + 1] ^= bad_ip;

		uint64_t flags =
			cross(mbuf_of_bytes(rig.pool, frame->bytes, frame->length, 0))->ol_flags;

		if (spec.ip == 4)
			assert_int_equal(flags & RTE_MBUF_F_RX_IP_CKSUM_MASK,
					 bad_ip ? RTE_MBUF_F_RX_IP_CKSUM_BAD
						: RTE_MBUF_F_RX_IP_CKSUM_GOOD);
		if (!bad_ip)
			assert_int_equal(flags & RTE_MBUF_F_RX_L4_CKSUM_MASK,
					 bad_l4 ? RTE_MBUF_F_RX_L4_CKSUM_BAD
						: RTE_MBUF_F_RX_L4_CKSUM_GOOD);
	}
}

static void
tx_checksums_are_filled_in(void **state)
{
	open_link(&(struct shape){ .devargs = *state, .tx_offloads = TX_CHECKSUMS });
	for (int i = 0; i < 100; i++) {
		struct spec spec = random_transport(i % 2 == 0 ? IPPROTO_TCP : IPPROTO_UDP, 1400);

		capture(cross(mbuf_asking_checksums(rig.pool, &spec, 0)));
		assert_mbuf_is(rig.pkts[0], &spec);
	}
}

static void
tso_cuts_packets_into_frames(void **state)
{
	open_link(&(struct shape){
		.devargs = *state,
		.tx_offloads = TX_CHECKSUMS | RTE_ETH_TX_OFFLOAD_TCP_TSO |
			       RTE_ETH_TX_OFFLOAD_MULTI_SEGS | RTE_ETH_TX_OFFLOAD_VLAN_INSERT,
	});
	for (int i = 0; i < 12; i++) {
		struct spec spec = random_transport(IPPROTO_TCP, i % 4 == 0 ? 64000 : 6000);
		uint32_t mss = 536 + random_below(880), count = (spec.payload + mss - 1) / mss;

		/* No last frame so short that a NIC would pad it. */
		spec.payload = RTE_MAX(spec.payload, (count - 1) * mss + 10);
		spec.tcp_flags = RTE_TCP_ACK_FLAG | RTE_TCP_PSH_FLAG | RTE_TCP_FIN_FLAG;

		struct rte_mbuf *pkt = mbuf_asking_checksums(rig.pool, &spec, 0);

		pkt->ol_flags |= RTE_MBUF_F_TX_TCP_SEG;
		pkt->tso_segsz = mss;
		if (i % 3 == 0 && spec.tags == 0) {
			pkt->ol_flags |= RTE_MBUF_F_TX_VLAN;
			pkt->vlan_tci = 100 + i;
			spec = spec_tagged(&spec, 100 + i);
		}
		free_arrivals();
		send_from(A, 0, &pkt, 1);
		await(count);
		for (uint32_t j = 0; j < count; j++) {
			struct spec part = spec_segment(&spec, mss, j);

			capture(rig.pkts[j]);
			assert_mbuf_is(rig.pkts[j], &part);
		}
	}
	assert_int_equal(losses(), 0);
}

static void
tx_prepare_stops_at_a_request_that_cannot_be_met(void **state __rte_unused)
{
	struct spec spec = spec_of(4, IPPROTO_TCP, 1000);

	open_link(&(struct shape){ .tx_offloads = TX_CHECKSUMS | RTE_ETH_TX_OFFLOAD_TCP_TSO });

	struct rte_mbuf *pkts[] = { mbuf_asking_checksums(rig.pool, &spec, 0),
				    mbuf_asking_checksums(rig.pool, &spec, 0) };

	pkts[1]->ol_flags |= RTE_MBUF_F_TX_TCP_SEG;
	assert_int_equal(rte_eth_tx_prepare(rig.port[A], 0, pkts, 2), 1);
	assert_int_equal(rte_errno, EINVAL);
	pkts[1]->ol_flags = RTE_MBUF_F_TX_QINQ;
	assert_int_equal(rte_eth_tx_prepare(rig.port[A], 0, pkts, 2), 1);
	assert_int_equal(rte_errno, ENOTSUP);
	rte_pktmbuf_free_bulk(pkts, 2);
}

/* As a switch floods: one buffer, and a clone with another tag for each port. */
static void
clones_get_their_own_tags_and_the_original_stays(void **state)
{
	struct spec spec = spec_of_length(700);

	open_link(&(struct shape){ .devargs = *state,
				   .tx_offloads = RTE_ETH_TX_OFFLOAD_VLAN_INSERT });

	struct rte_mbuf *original = mbuf_of(rig.pool, &spec, 0), *pkts[8];

	for (size_t i = 0; i < RTE_DIM(pkts); i++) {
		pkts[i] = rte_pktmbuf_clone(original, rig.pool);
		pkts[i]->ol_flags |= i != 3 ? RTE_MBUF_F_TX_VLAN : 0;
		pkts[i]->vlan_tci = 0x2000 + i;
	}
	send_from(A, 0, pkts, RTE_DIM(pkts));
	await(RTE_DIM(pkts));
	for (size_t i = 0; i < RTE_DIM(pkts); i++) {
		struct spec tagged = spec_tagged(&spec, 0x2000 + i);

		assert_mbuf_is(rig.pkts[i], i != 3 ? &tagged : &spec);
	}
	assert_mbuf_is(original, &spec);
	rte_pktmbuf_free(original);
}

static void
a_retried_packet_is_tagged_only_once(void **state __rte_unused)
{
	struct spec spec = spec_of_length(200), tagged = spec_tagged(&spec, 9);
	struct rte_mbuf *pkts[2000];

	need(TRAIT_BACKPRESSURE);
	open_link(&(struct shape){ .tx_offloads = RTE_ETH_TX_OFFLOAD_VLAN_INSERT });
	for (size_t i = 0; i < RTE_DIM(pkts); i++) {
		pkts[i] = mbuf_of(rig.pool, &spec, 0);
		pkts[i]->ol_flags |= RTE_MBUF_F_TX_VLAN;
		pkts[i]->vlan_tci = 9;
	}
	send_from(A, 0, pkts, RTE_DIM(pkts));
	await(RTE_DIM(pkts));
	for (size_t i = 0; i < RTE_DIM(pkts); i++)
		assert_mbuf_is(rig.pkts[i], &tagged);
}

static void
vlan_stripping_can_be_turned_on_and_off(void **state)
{
	open_link(
		&(struct shape){ .devargs = *state, .rx_offloads = RTE_ETH_RX_OFFLOAD_VLAN_STRIP });
	for (int i = 0; i < 12; i++) {
		struct spec bare = spec_of_length(100 + 100 * i),
			    tagged = spec_tagged(&bare, 0xa000 + i);
		bool strip = i / 3 % 2 == 0;

		if (i % 3 == 0)
			assert_ok(rte_eth_dev_set_vlan_offload(
				rig.port[B], strip ? RTE_ETH_VLAN_STRIP_OFFLOAD : 0));
		wait_for_link();

		const struct rte_mbuf *pkt = cross(mbuf_of(rig.pool, &tagged, 0));

		assert_mbuf_is(pkt, strip ? &bare : &tagged);
		assert_int_equal(pkt->ol_flags & STRIPPED, strip ? STRIPPED : 0);
		if (strip) {
			assert_int_equal(pkt->vlan_tci, 0xa000 + i);
			assert_int_equal(pkt->packet_type & RTE_PTYPE_L2_MASK, RTE_PTYPE_L2_ETHER);
		}
		assert_int_equal(cross(mbuf_of(rig.pool, &bare, 0))->ol_flags & STRIPPED, 0);
	}
}

static uint64_t
clock_of(enum end end)
{
	uint64_t clock;

	assert_ok(rte_eth_read_clock(rig.port[end], &clock));
	return clock;
}

/* Runs of like packets, which a NIC would report together. */
static void
timestamps_grow_and_agree_with_the_clock(void **state __rte_unused)
{
	const struct spec spec = spec_of_length(100);
	struct rte_mbuf *pkts[20];
	uint64_t flag;
	int offset;

	open_ends(&(struct shape){ 0 },
		  &(struct shape){ .rx_offloads = RTE_ETH_RX_OFFLOAD_TIMESTAMP });
	assert_ok(rte_mbuf_dyn_rx_timestamp_register(&offset, &flag));
	for (int turn = 0; turn < 3; turn++) {
		const uint64_t before = clock_of(B);
		uint64_t last = before + 1;

		for (size_t i = 0; i < RTE_DIM(pkts); i++)
			pkts[i] = mbuf_of(rig.pool, &spec, 0);
		send_from(A, 0, pkts, RTE_DIM(pkts));
		await(RTE_DIM(pkts));
		for (unsigned int i = 0; i < rig.arrived; i++) {
			uint64_t stamp = *RTE_MBUF_DYNFIELD(rig.pkts[i], offset, uint64_t *);

			assert_true((rig.pkts[i]->ol_flags & flag) != 0);
			assert_in_range(stamp, last, clock_of(B));
			last = stamp;
		}
		free_arrivals();
	}
}

const struct CMUnitTest offload_tests[] = {
	TEST(timestamps_grow_and_agree_with_the_clock),
	BOTH_WAYS(packet_types_are_right_and_listed),
	TEST(packet_types_agree_with_dpdks_parser),
	BOTH_WAYS(what_was_not_asked_for_is_not_done),
	BOTH_WAYS(checksums_cover_chains_and_jumbos),
	TEST(rx_checksum_status_tells_good_from_bad),
	BOTH_WAYS(tx_checksums_are_filled_in),
	BOTH_WAYS(tso_cuts_packets_into_frames),
	TEST(tx_prepare_stops_at_a_request_that_cannot_be_met),
	BOTH_WAYS(clones_get_their_own_tags_and_the_original_stays),
	TEST(a_retried_packet_is_tagged_only_once),
	BOTH_WAYS(vlan_stripping_can_be_turned_on_and_off),
	TESTS_END,
};
