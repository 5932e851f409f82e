/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Checksums behind routes and inside tunnels. Each frame begins as a plain one between the first
 * sender and the last receiver, so its sum is right by the RFCs whatever is put around it.
 */

#include <errno.h>
#include <string.h>

#include <rte_ip.h>

#include "tack_offload.h"
#include "units.h"

#define L3 RTE_ETHER_HDR_LEN
#define ROUNDS 200

enum detour {
	LOOSE_ROUTE,
	STRICT_ROUTE,
	SPENT_ROUTE,
	ROUTE_0,
	ROUTE_2,
	ROUTE_3,
	ROUTE_4,
	SPENT_ROUTE_4,
	HOME_ADDRESS,
	WHOLE_FRAGMENT,
	AUTHENTICATION,
	DETOURS
};

enum wrapper {
	VXLAN,
	VXLAN_WITH_SUM,
	GTP,
	GRE_WITH_SUM,
	IP_IN_IP,
	PPPOE,
	WRAPPERS
};

static struct rte_mbuf *frames[TACK_TSO_MAX_FRAMES];

static void
put16(uint8_t *at, uint32_t value)
{
	at[0] = value >> 8;
	at[1] = value;
}

static void
put_sum(uint8_t *field, const uint8_t *bytes, uint32_t length, uint32_t more)
{
	put16(field, 0);
	for (uint32_t i = 0; i < length; i++)
		more += bytes[i] << (i % 2 == 0 ? 8 : 0);
	put16(field, 0xffff - ((more - 1) % 0xffff + 1));
}

/* Opens a gap of zeros. */
static uint8_t *
insert(struct frame *frame, uint32_t at, uint32_t length)
{
	memmove(frame->bytes + at + length, frame->bytes + at, frame->length - at);
	frame->length += length;
	frame->l3 += at <= frame->l3 ? length : 0;
	frame->l4 += length;
	frame->payload_at += length;
	return memset(frame->bytes + at, 0, length);
}

static void
mend_ip(struct frame *frame, uint32_t l3)
{
	uint8_t *ip = frame->bytes + l3;

	if (ip[0] >> 4 == 6) {
		put16(ip + 4, frame->length - l3 - 40);
		return;
	}
	put16(ip + 2, frame->length - l3);
	put_sum(ip + 10, ip, (ip[0] & 0xf) * 4, 0);
}

/* Moves the tail of an address into a header, and leaves that of a stop on the way. */
static void
divert(uint8_t *address, uint8_t *to, size_t length)
{
	memcpy(to, address, length);
	address[length - 1] ^= 0x55;
}

static uint8_t *
extend(struct frame *frame, uint8_t proto, uint32_t length)
{
	uint8_t *header = insert(frame, frame->l4, length);

	header[0] = frame->bytes[L3 + 6];
	header[1] = proto == IPPROTO_AH ? length / 4 - 2 : length / 8 - 1;
	frame->bytes[L3 + 6] = proto;
	return header;
}

static uint8_t *
route(struct frame *frame, uint8_t type, uint8_t left, uint32_t length)
{
	uint8_t *header = extend(frame, IPPROTO_ROUTING, length);

	header[2] = type;
	header[3] = left;
	memset(header + 8, 0x21, length - 8);
	return header;
}

/* `elided` is for RPL. */
static void
add_detour(struct frame *frame, enum detour detour, unsigned int elided)
{
	uint8_t *ip = frame->bytes + L3, *header;
	unsigned int pad = elided % 8;

	switch (detour) {
	case LOOSE_ROUTE:
	case STRICT_ROUTE:
	case SPENT_ROUTE:
		header = insert(frame, frame->l4, 12);
		memcpy(header, (uint8_t[]){ 1, detour == STRICT_ROUTE ? 137 : 131, 11, 8, 9 }, 5);
		ip[0] += 3;
		if (detour == SPENT_ROUTE)
			header[3] = 12;
		else
			divert(ip + 16, header + 8, 4);
		break;
	case ROUTE_0:
		divert(ip + 24, route(frame, 0, 2, 40) + 24, 16);
		break;
	case ROUTE_2:
		divert(ip + 24, route(frame, 2, 1, 24) + 8, 16);
		break;
	case ROUTE_3:
		header = route(frame, 3, 2, 8 + 16 + 16 - elided + pad);
		header[4] = elided;
		header[5] = pad << 4;
		divert(ip + 24 + elided, header + 24, 16 - elided);
		break;
	case ROUTE_4:
		divert(ip + 24, route(frame, 4, 1, 40) + 8, 16);
		break;
	case SPENT_ROUTE_4:
		route(frame, 4, 0, 40);
		break;
	case HOME_ADDRESS:
		header = extend(frame, IPPROTO_DSTOPTS, 24);
		memcpy(header + 2, (uint8_t[]){ 0, 1, 1, 0, 201, 16 }, 6);
		divert(ip + 8, header + 8, 16);
		break;
	case WHOLE_FRAGMENT:
		extend(frame, IPPROTO_FRAGMENT, 8);
		break;
	default:
		extend(frame, IPPROTO_AH, 24);
	}
	mend_ip(frame, L3);
}

/* An outer IPv4 header, and `length` bytes after it. Returns those. */
static uint8_t *
add_outer_ip(struct frame *frame, uint8_t proto, uint32_t length, uint16_t id)
{
	uint8_t *ip = insert(frame, L3, 20 + length);

	put16(frame->bytes + L3 - 2, RTE_ETHER_TYPE_IPV4);
	memcpy(ip, (uint8_t[]){ 0x45, 0, 0, 0, id >> 8, id, 0, 0, 64, proto,
				0,    0, 0, 0, 0,	1,  0, 0, 0,  2 },
	       20);
	mend_ip(frame, L3);
	return ip + 20;
}

static void
wrap(struct frame *frame, enum wrapper wrapper, uint16_t id)
{
	uint8_t ether[L3], *header;
	uint32_t inner = frame->length - L3;

	memcpy(ether, frame->bytes, L3);
	if (wrapper == PPPOE) {
		header = insert(frame, L3, 8);
		put16(header - 2, RTE_ETHER_TYPE_PPPOE_SESSION);
		put16(header + 4, inner + 2);
	} else if (wrapper == IP_IN_IP) {
		add_outer_ip(frame, IPPROTO_IPIP, 0, id);
	} else if (wrapper == GRE_WITH_SUM) {
		header = add_outer_ip(frame, IPPROTO_GRE, 8, id);
		header[0] = 0x80;
		put_sum(header + 4, header, 8 + inner, 0);
	} else {
		uint32_t length = 16 + (wrapper == GTP ? 0 : L3);

		header = add_outer_ip(frame, IPPROTO_UDP, length, id);
		put16(header + 2, wrapper == GTP ? 2152 : 4789);
		put16(header + 4, length + inner);
		if (wrapper == GTP)
			put16(header + 10, inner);
		else
			memcpy(header + 16, ether, L3);
		if (wrapper == VXLAN_WITH_SUM)
			put_sum(header + 6, header, length + inner,
				1 + 2 + IPPROTO_UDP + length + inner);
		if (wrapper == VXLAN_WITH_SUM && header[6] == 0 && header[7] == 0)
			put16(header + 6, 0xffff);
	}
}

static uint64_t
l4_status(const struct frame *frame)
{
	struct rte_mbuf *pkt = mbuf_of_bytes(pool, frame->bytes, frame->length, random_cut());
	uint64_t status;

	tack_rx_checksums(&pkt, 1);
	status = pkt->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK;
	/* Whatever a device has said. */
	pkt->ol_flags = RTE_MBUF_F_RX_IP_CKSUM_GOOD | RTE_MBUF_F_RX_L4_CKSUM_BAD;
	tack_rx_recheck(&pkt, 1, RTE_MBUF_F_RX_L4_CKSUM_MASK);
	assert_int_equal(pkt->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK, status);
	rte_pktmbuf_free(pkt);
	return status;
}

/* Spoils the frame's inner checksum, and asks for it. With `mss`, for TSO. */
static struct rte_mbuf *
asking(struct frame *frame, const struct spec *spec, uint16_t mss)
{
	struct rte_mbuf *pkt;

	frame->bytes[frame_l4_checksum_at(frame, spec)] ^= 0x40;
	pkt = mbuf_of_bytes(pool, frame->bytes, frame->length, random_cut());
	frame->bytes[frame_l4_checksum_at(frame, spec)] ^= 0x40;
	pkt->ol_flags =
		spec->ip == 4 ? RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM : RTE_MBUF_F_TX_IPV6;
	pkt->ol_flags |=
		spec->proto == IPPROTO_UDP ? RTE_MBUF_F_TX_UDP_CKSUM : RTE_MBUF_F_TX_TCP_CKSUM;
	pkt->ol_flags |= mss != 0 ? RTE_MBUF_F_TX_TCP_SEG : 0;
	pkt->tx_offload = rte_mbuf_tx_offload(frame->l3, frame->l4 - frame->l3,
					      frame->payload_at - frame->l4, mss, 0, 0, 0);
	assert_false(tack_tx_suits_device(pkt));
	return pkt;
}

static void
expect(struct rte_mbuf *pkt, const struct frame *frame)
{
	assert_int_equal(pkt->pkt_len, frame->length);
	assert_memory_equal(mbuf_bytes(pkt), frame->bytes, frame->length);
	rte_pktmbuf_free(pkt);
}

static void
expect_offloaded(struct rte_mbuf *pkt, const struct frame *frame)
{
	assert_int_equal(tack_tx_offload(pkt, NULL, frames, 1), 1);
	expect(frames[0], frame);
}

static struct spec
transport(uint8_t ip)
{
	return spec_of(ip, random_below(2) == 0 ? IPPROTO_TCP : IPPROTO_UDP, 1 + random_below(900));
}

static uint16_t
mss_for(const struct spec *spec)
{
	return spec->proto == IPPROTO_TCP && random_below(2) == 0 ? 100 + random_below(300) : 0;
}

static void
a_sum_names_the_ends_of_the_route(void **state __rte_unused)
{
	for (unsigned int i = 0; i < ROUNDS * DETOURS; i++) {
		enum detour detour = i % DETOURS;
		struct spec spec = transport(detour <= SPENT_ROUTE ? 4 : 6);
		struct frame *frame = frame_of(&spec);
		unsigned int elided = random_below(16), mss = mss_for(&spec);
		int count;

		add_detour(frame, detour, elided);
		assert_int_equal(l4_status(frame), RTE_MBUF_F_RX_L4_CKSUM_GOOD);
		count = tack_tx_offload(asking(frame, &spec, mss), NULL, frames, RTE_DIM(frames));
		assert_int_equal(count, mss != 0 ? (spec.payload + mss - 1) / mss : 1);
		for (int j = 0; j < count; j++) {
			struct spec part = mss != 0 ? spec_segment(&spec, mss, j) : spec;

			frame = frame_of(&part);
			add_detour(frame, detour, elided);
			expect(frames[j], frame);
		}
		frame->bytes[frame->length - 1] ^= 1;
		assert_int_equal(l4_status(frame), RTE_MBUF_F_RX_L4_CKSUM_BAD);
	}
}

static void
a_route_that_cannot_be_read_leaves_the_sum_unknown(void **state __rte_unused)
{
	struct spec spec = transport(6);
	struct frame *frame = frame_of(&spec);

	route(frame, 253, 1, 24);
	mend_ip(frame, L3);
	assert_int_equal(l4_status(frame), RTE_MBUF_F_RX_L4_CKSUM_UNKNOWN);
	spec = transport(4);
	frame = frame_of(&spec);
	add_detour(frame, LOOSE_ROUTE, 0);
	frame->bytes[L3 + 22] = 40;
	assert_int_equal(l4_status(frame), RTE_MBUF_F_RX_L4_CKSUM_UNKNOWN);
}

static void
a_tunnels_sums_and_lengths_follow_its_inner_packet(void **state __rte_unused)
{
	for (unsigned int i = 0; i < ROUNDS * WRAPPERS; i++) {
		enum wrapper wrapper = i % WRAPPERS;
		struct spec spec = transport(random_below(2) == 0 ? 4 : 6);
		struct frame *frame = frame_of(&spec);
		unsigned int mss = mss_for(&spec);
		struct rte_mbuf *pkt;
		int count;

		wrap(frame, wrapper, i);
		pkt = asking(frame, &spec, mss);
		/* The other way to say where the inner headers are. */
		if (mss == 0 && wrapper == VXLAN_WITH_SUM) {
			pkt->ol_flags |= RTE_MBUF_F_TX_TUNNEL_VXLAN;
			pkt->ol_flags |= random_below(2) == 0 ? RTE_MBUF_F_TX_OUTER_IPV4 : 0;
			pkt->outer_l2_len = L3;
			pkt->outer_l3_len = 20;
			pkt->l2_len -= L3 + 20;
		}
		count = tack_tx_offload(pkt, NULL, frames, RTE_DIM(frames));
		assert_true(count > 0);
		for (int j = 0; j < count; j++) {
			struct spec part = mss != 0 ? spec_segment(&spec, mss, j) : spec;

			frame = frame_of(&part);
			wrap(frame, wrapper, i + j);
			expect(frames[j], frame);
		}
	}
}

static void
udp_sums_its_own_length(void **state __rte_unused)
{
	for (unsigned int i = 0; i < ROUNDS; i++) {
		struct spec spec = spec_of(i % 2 == 0 ? 4 : 6, IPPROTO_UDP, 30 + i);
		struct frame *frame = frame_of(&spec);

		memset(frame->bytes + frame->length, 0x77, 9);
		frame->length += 1 + i % 9;
		mend_ip(frame, L3);
		assert_int_equal(l4_status(frame), RTE_MBUF_F_RX_L4_CKSUM_GOOD);
		expect_offloaded(asking(frame, &spec, 0), frame);
		put16(frame->bytes + frame->l4 + 4, i % 4 < 2 ? 7 : 1000);
		assert_int_equal(l4_status(frame), RTE_MBUF_F_RX_L4_CKSUM_UNKNOWN);
	}
}

static void
a_fragments_bytes_are_left_alone(void **state __rte_unused)
{
	for (uint8_t ip = 4; ip <= 6; ip += 2) {
		struct spec spec = spec_of(ip, IPPROTO_TCP, 500);
		struct frame *frame = frame_of(&spec);
		struct rte_mbuf *pkt;

		put16(ip == 4 ? frame->bytes + L3 + 6 : extend(frame, IPPROTO_FRAGMENT, 8) + 2, 8);
		mend_ip(frame, L3);
		assert_int_equal(l4_status(frame), RTE_MBUF_F_RX_L4_CKSUM_UNKNOWN);
		pkt = asking(frame, &spec, 100);
		assert_int_equal(tack_tx_check(pkt), -EINVAL);
		pkt->ol_flags &= ~RTE_MBUF_F_TX_TCP_SEG;
		frame->bytes[frame_l4_checksum_at(frame, &spec)] ^= 0x40;
		expect_offloaded(pkt, frame);
	}
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		UNIT(a_sum_names_the_ends_of_the_route),
		UNIT(a_route_that_cannot_be_read_leaves_the_sum_unknown),
		UNIT(a_tunnels_sums_and_lengths_follow_its_inner_packet),
		UNIT(udp_sums_its_own_length),
		UNIT(a_fragments_bytes_are_left_alone),
	};

	return cmocka_run_group_tests(tests, start_eal, stop_eal);
}
