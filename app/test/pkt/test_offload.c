/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The software offloads against frames built whole, on chains and on buffers with other owners. */

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>

#include "tack_offload.h"
#include "tack_ptype.h"
#include "units.h"

static struct rte_mbuf *frames[TACK_TSO_MAX_FRAMES];

static struct spec
random_transport(void)
{
	struct spec spec =
		spec_of(random_below(2) == 0 ? 4 : 6,
			random_below(2) == 0 ? IPPROTO_TCP : IPPROTO_UDP, random_below(3000));

	spec.tags = random_below(2);
	spec.options = random_below(3);
	return spec;
}

static int
offload(struct rte_mbuf *pkt)
{
	return tack_tx_offload(pkt, NULL, frames, RTE_DIM(frames));
}

static uint64_t
status_of(const struct frame *frame, uint32_t length)
{
	struct rte_mbuf *pkt = mbuf_of_bytes(pool, frame->bytes, length, random_cut());

	pkt->ol_flags = RTE_MBUF_F_RX_IP_CKSUM_NONE | RTE_MBUF_F_RX_L4_CKSUM_NONE;
	tack_rx_checksums(&pkt, 1);

	uint64_t status = pkt->ol_flags;

	rte_pktmbuf_free(pkt);
	return status;
}

static void
rx_status_finds_each_flipped_bit(void **state __rte_unused)
{
	for (int i = 0; i < 5000; i++) {
		struct spec spec = random_transport();
		struct frame *frame = frame_of(&spec);
		uint64_t ip = spec.ip == 4 ? RTE_MBUF_F_RX_IP_CKSUM_GOOD : 0;

		/* Padding is no part of the sum. */
		random_bytes(frame->bytes + frame->length, 20);
		assert_int_equal(status_of(frame, frame->length + random_below(20)),
				 ip | RTE_MBUF_F_RX_L4_CKSUM_GOOD);
		if (spec.payload != 0)
			assert_int_equal(
				status_of(frame, frame->length - 1),
				ip | (spec.proto == IPPROTO_TCP ? RTE_MBUF_F_RX_L4_CKSUM_BAD : 0));

		uint32_t at = random_below(frame->length - frame->l4);

		/* With a wrong length, UDP may have no sum to check. */
		frame->bytes[frame->l4 + (at == 4 || at == 5 ? 0 : at)] ^= 1 << i % 8;
		assert_int_equal(status_of(frame, frame->length), ip | RTE_MBUF_F_RX_L4_CKSUM_BAD);
		frame->bytes[frame->l3 + 1] ^= 1 << i % 8;
		assert_int_equal(status_of(frame, frame->length) & RTE_MBUF_F_RX_IP_CKSUM_MASK,
				 spec.ip == 4 ? RTE_MBUF_F_RX_IP_CKSUM_BAD : 0);
	}
}

static void
rx_status_claims_nothing_that_it_cannot_check(void **state __rte_unused)
{
	for (int ip = 4; ip <= 6; ip += 2) {
		struct spec spec = spec_of(ip, IPPROTO_UDP, 30);
		struct frame *frame = frame_of(&spec);

		memset(frame->bytes + frame_l4_checksum_at(frame, &spec), 0, 2);
		assert_int_equal(status_of(frame, frame->length),
				 ip == 4 ? RTE_MBUF_F_RX_IP_CKSUM_GOOD : 0);
		spec.fragment = true;
		frame = frame_of(&spec);
		assert_int_equal(status_of(frame, frame->length) & RTE_MBUF_F_RX_L4_CKSUM_MASK, 0);
	}
}

static void
a_udp_sum_of_zero_is_sent_as_ones(void **state __rte_unused)
{
	struct spec spec = spec_of(4, IPPROTO_UDP, 10);

	spec.src_port = 0;

	const struct frame *frame = frame_of(&spec);
	uint32_t at = frame_l4_checksum_at(frame, &spec);

	spec.src_port = frame->bytes[at] << 8 | frame->bytes[at + 1];
	assert_int_equal(offload(mbuf_asking_checksums(pool, &spec, 0)), 1);
	assert_memory_equal(mbuf_bytes(frames[0]) + at, "\xff\xff", 2);
	rte_pktmbuf_free(frames[0]);
}

/* The checksums are scapy's. */
static void
a_routing_header_names_the_destination_that_is_summed(void **state __rte_unused)
{
	static const struct {
		uint8_t route[4];
		uint8_t checksum[2];
	} cases[] = {
		{ { 0x11, 0x04, 0x00, 0x02 }, { 0x42, 0xfe } },
		{ { 0x11, 0x04, 0x04, 0x01 }, { 0x42, 0xff } },
	};
	const uint8_t udp[] = { 0, 1, 0, 2, 0, 10, 0, 0, 'a', 'b' };

	for (size_t i = 0; i < RTE_DIM(cases); i++) {
		struct spec spec = spec_of(6, IPPROTO_ROUTING, 40 + sizeof(udp));
		struct frame *frame = frame_of(&spec);
		uint8_t *route = frame->bytes + frame->l4;

		inet_pton(AF_INET6, "2001:db8::1", route - 32);
		inet_pton(AF_INET6, "2001:db8::2", route - 16);
		memcpy(route, cases[i].route, sizeof(cases[i].route));
		inet_pton(AF_INET6, "2001:db8::3", route + 8);
		inet_pton(AF_INET6, "2001:db8::4", route + 24);
		memcpy(route + 40, udp, sizeof(udp));

		struct rte_mbuf *pkt = mbuf_of_bytes(pool, frame->bytes, frame->length, 0);

		pkt->ol_flags = RTE_MBUF_F_TX_IPV6 | RTE_MBUF_F_TX_UDP_CKSUM;
		pkt->l2_len = frame->l3;
		pkt->l3_len = 80;
		assert_int_equal(offload(pkt), 1);
		assert_memory_equal(mbuf_bytes(pkt) + frame->length - 4, cases[i].checksum, 2);
		tack_rx_checksums(&pkt, 1);
		assert_int_equal(pkt->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK,
				 RTE_MBUF_F_RX_L4_CKSUM_GOOD);
		rte_pktmbuf_free(pkt);
	}
}

static void
free_nothing(void *address __rte_unused, void *argument __rte_unused)
{
}

static struct rte_mbuf *
external_twin(const struct rte_mbuf *pkt, struct rte_mempool *from)
{
	static uint8_t buffer[UINT16_MAX];
	static struct rte_mbuf_ext_shared_info info = { .free_cb = free_nothing };
	struct rte_mbuf *twin = rte_pktmbuf_alloc(from);

	assert_non_null(twin);
	memcpy(buffer, mbuf_bytes(pkt), pkt->pkt_len);
	rte_mbuf_ext_refcnt_set(&info, 1);
	rte_pktmbuf_attach_extbuf(twin, buffer, (uintptr_t)buffer, sizeof(buffer), &info);
	twin->pkt_len = twin->data_len = pkt->pkt_len;
	twin->ol_flags |= pkt->ol_flags;
	twin->tx_offload = pkt->tx_offload;
	twin->vlan_tci = pkt->vlan_tci;
	twin->packet_type = pkt->packet_type;
	return twin;
}

/* A packet's other owner, and what that owner must still see afterwards. */
struct witness {
	struct rte_mbuf *pkt;
	uint64_t flags;
	uint32_t length;
	uint8_t bytes[FRAME_ROOM];
};

/* Gives the packet a second owner in one of the ways there are, or none. */
static struct rte_mbuf *
share(struct rte_mbuf *pkt, struct witness *witness)
{
	unsigned int way = random_below(7);

	witness->pkt = NULL;
	if (way >= 5) {
		struct rte_mbuf *twin = external_twin(pkt, pool);

		rte_pktmbuf_free(pkt);
		pkt = twin;
	}
	if (way == 2) {
		rte_pktmbuf_refcnt_update(pkt, 1);
		witness->pkt = pkt;
	} else if (way == 3) {
		witness->pkt = pkt;
		pkt = rte_pktmbuf_clone(pkt, pool);
	} else if (way == 4 || way == 5) {
		witness->pkt = rte_pktmbuf_clone(pkt, pool);
	}
	if (witness->pkt != NULL) {
		witness->flags = witness->pkt->ol_flags;
		witness->length = witness->pkt->pkt_len;
		memcpy(witness->bytes, mbuf_bytes(witness->pkt), witness->length);
	}
	return pkt;
}

static void
hear(const struct witness *witness)
{
	if (witness->pkt == NULL)
		return;
	assert_int_equal(witness->pkt->ol_flags, witness->flags);
	assert_int_equal(witness->pkt->pkt_len, witness->length);
	assert_memory_equal(mbuf_bytes(witness->pkt), witness->bytes, witness->length);
	rte_pktmbuf_free(witness->pkt);
}

static void
tx_offloads_make_the_frames_as_built(void **state __rte_unused)
{
	static struct witness witness;

	for (int i = 0; i < 6000; i++) {
		struct spec spec = random_transport();
		uint32_t mss =
			spec.proto == IPPROTO_TCP && i % 3 != 0 ? 40 + random_below(2500) : 0;
		struct rte_mbuf *pkt = mbuf_asking_checksums(pool, &spec, random_cut());
		uint32_t count = mss != 0 && spec.payload != 0 ? (spec.payload + mss - 1) / mss : 1;

		pkt->tso_segsz = mss;
		if (mss != 0)
			pkt->ol_flags ^= RTE_MBUF_F_TX_TCP_SEG | i % 2 * RTE_MBUF_F_TX_TCP_CKSUM;
		if (random_below(2) == 0) {
			pkt->ol_flags |= RTE_MBUF_F_TX_VLAN;
			pkt->vlan_tci = i;
			spec = spec_tagged(&spec, i);
		}
		pkt = share(pkt, &witness);
		assert_int_equal(tack_tx_check(pkt), 0);
		assert_int_equal(offload(pkt), count);
		for (uint32_t j = 0; j < count; j++) {
			struct spec part = mss != 0 ? spec_segment(&spec, mss, j) : spec;

			assert_mbuf_is(frames[j], &part);
			assert_int_equal(frames[j]->ol_flags & TACK_TX_REQUESTS, 0);
		}
		rte_pktmbuf_free_bulk(frames, count);
		hear(&witness);
	}
}

static void
only_plain_requests_suit_a_device(void **state __rte_unused)
{
	for (int i = 0; i < 2000; i++) {
		struct spec spec = random_transport();
		struct rte_mbuf *pkt = mbuf_asking_checksums(pool, &spec, 0);
		const struct frame *frame = frame_of(&spec);
		bool tagged = spec.tags == 0 || frame->bytes[12] == RTE_ETHER_TYPE_VLAN >> 8;
		uint64_t flags = pkt->ol_flags;

		assert_int_equal(tack_tx_suits_device(pkt), spec.options == 0 && tagged);
		pkt->ol_flags = flags | RTE_MBUF_F_TX_TUNNEL_VXLAN;
		assert_false(tack_tx_suits_device(pkt));
		pkt->ol_flags = flags ^ RTE_MBUF_F_TX_SCTP_CKSUM;
		assert_false(tack_tx_suits_device(pkt));
		pkt->ol_flags = RTE_MBUF_F_TX_QINQ;
		assert_false(tack_tx_suits_device(pkt));
		assert_int_equal(offload(pkt), -ENOTSUP);
		pkt->ol_flags = flags;
		pkt->l2_len += 4;
		assert_false(tack_tx_suits_device(pkt));
		rte_pktmbuf_free(pkt);
	}
}

static void
a_short_pool_leaves_the_packet_as_it_was(void **state __rte_unused)
{
	struct rte_mempool *bare = rte_pktmbuf_pool_create("bare", 1, 0, 0, 0, SOCKET_ID_ANY);
	struct rte_mempool *small = rte_pktmbuf_pool_create("small", 7, 0, 0, 1024, SOCKET_ID_ANY);
	struct spec spec = spec_of(6, IPPROTO_TCP, 60000);
	struct rte_mbuf *whole = mbuf_asking_checksums(pool, &spec, 0);
	struct rte_mbuf *pkt = external_twin(whole, bare);

	pkt->ol_flags |= RTE_MBUF_F_TX_TCP_SEG;
	pkt->tso_segsz = 1000;
	assert_int_equal(offload(pkt), -ENOTSUP);
	assert_int_equal(tack_tx_offload(pkt, small, frames, 60), -ENOMEM);
	assert_int_equal(rte_mempool_in_use_count(small), 0);
	assert_int_equal(tack_tx_offload(pkt, pool, frames, 59), -ENOSPC);
	assert_int_equal(tack_tx_offload(pkt, pool, frames, 60), 60);
	spec = spec_segment(&spec, 1000, 59);
	assert_mbuf_is(frames[59], &spec);
	assert_int_equal(rte_mempool_in_use_count(bare), 0);
	rte_pktmbuf_free_bulk(frames, 60);
	rte_pktmbuf_free(whole);
	rte_mempool_free(bare);
	rte_mempool_free(small);
}

#define ASSERT_CHECK(change, error)                                                                \
	do {                                                                                       \
		struct rte_mbuf *pkt = mbuf_asking_checksums(pool, &spec, 0);                      \
		pkt->ol_flags |= RTE_MBUF_F_TX_TCP_SEG;                                            \
		pkt->tso_segsz = 100;                                                              \
		(change);                                                                          \
		assert_int_equal(tack_tx_check(pkt), error);                                       \
		rte_pktmbuf_free(pkt);                                                             \
	} while (0)

static void
wrong_requests_are_refused(void **state __rte_unused)
{
	struct spec spec = spec_of(4, IPPROTO_TCP, 2 * TACK_TSO_MAX_FRAMES);

	ASSERT_CHECK(pkt->tso_segsz = 2, 0);
	ASSERT_CHECK(pkt->tso_segsz = 1, -EINVAL);
	ASSERT_CHECK(pkt->tso_segsz = 0, -EINVAL);
	ASSERT_CHECK(pkt->l2_len = 0, -EINVAL);
	ASSERT_CHECK(pkt->l3_len = 19, -EINVAL);
	ASSERT_CHECK(pkt->l3_len = 300, -EINVAL);
	ASSERT_CHECK(pkt->l4_len = 19, -EINVAL);
	ASSERT_CHECK(rte_pktmbuf_trim(pkt, spec.payload + 1), -EINVAL);
	ASSERT_CHECK(pkt->ol_flags |= RTE_MBUF_F_TX_IPV6, -EINVAL);
	ASSERT_CHECK(pkt->ol_flags = RTE_MBUF_F_TX_UDP_CKSUM, -EINVAL);
	ASSERT_CHECK(pkt->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_SCTP_CKSUM, -ENOTSUP);
	ASSERT_CHECK(pkt->ol_flags |= RTE_MBUF_F_TX_TUNNEL_GTP, -ENOTSUP);
	ASSERT_CHECK(pkt->ol_flags |= RTE_MBUF_F_TX_TUNNEL_VXLAN, -EINVAL);
	ASSERT_CHECK(pkt->ol_flags |= RTE_MBUF_F_TX_OUTER_IP_CKSUM, -EINVAL);
	ASSERT_CHECK(pkt->ol_flags |= RTE_MBUF_F_TX_QINQ, -ENOTSUP);
}

static void
stripping_moves_the_outer_tag_to_the_mbuf(void **state __rte_unused)
{
	static struct witness witness;

	for (int i = 0; i < 5000; i++) {
		struct spec bare = spec_random();

		bare.tags %= 2;

		bool tag = bare.tags != 0 || i % 2 == 0;
		struct spec sent = tag ? spec_tagged(&bare, i) : bare;
		struct rte_mbuf *pkt = mbuf_of(pool, &sent, random_cut());

		tack_ptype_burst(&pkt, 1);
		pkt = share(pkt, &witness);
		assert_int_equal(tack_rx_strip_vlans(&pkt, 1), 1);
		assert_mbuf_is(pkt, &bare);
		assert_int_equal(pkt->packet_type, spec_ptype(&bare));
		assert_int_equal((pkt->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0, tag);
		assert_int_equal(pkt->vlan_tci, tag ? i : 0);
		rte_pktmbuf_free(pkt);
		hear(&witness);
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		UNIT(rx_status_finds_each_flipped_bit),
		UNIT(rx_status_claims_nothing_that_it_cannot_check),
		UNIT(a_udp_sum_of_zero_is_sent_as_ones),
		UNIT(a_routing_header_names_the_destination_that_is_summed),
		UNIT(tx_offloads_make_the_frames_as_built),
		UNIT(only_plain_requests_suit_a_device),
		UNIT(a_short_pool_leaves_the_packet_as_it_was),
		UNIT(wrong_requests_are_refused),
		UNIT(stripping_moves_the_outer_tag_to_the_mbuf),
	};

	return cmocka_run_group_tests(tests, start_eal, stop_eal);
}
