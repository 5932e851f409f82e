/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Finds a frame's headers, trusting none of its bytes. Any thread may call it. */

#include "parse.h"

#include <netinet/in.h>
#include <string.h>

#include <rte_ip.h>

#define MAX_VLAN_TAGS 2
#define MAX_IPV6_EXTENSIONS 8
#define IPV6_EXTENSION_UNIT 8
#define ICMP_LEN 8
#define SCTP_LEN 12
#define ESP_LEN 8
#define MAX_LABELS 16
#define MAX_TRAILER 64 /* padding, a CRC and a tap's timestamp */
#define MPLS_BOTTOM RTE_BE32(0x100)
#define PPPOE_SESSION_START RTE_BE16(0x1100) /* version, type and code */
#define PPP_IPV4 0x21
#define PPP_IPV6 0x57

static inline void
parse_l4(const struct tack_frame *frame, struct tack_headers *headers)
{
	uint32_t left = frame->length - headers->l4;

	switch (headers->ip_proto) {
	case IPPROTO_TCP:
		if (left >= TACK_TCP_LEN) {
			headers->ptype |= RTE_PTYPE_L4_TCP;
			headers->layers |= TACK_LAYER_TCP;
		}
		break;
	case IPPROTO_UDP:
		if (left >= TACK_UDP_LEN) {
			headers->ptype |= RTE_PTYPE_L4_UDP;
			headers->layers |= TACK_LAYER_UDP;
		}
		break;
	case IPPROTO_ICMP:
	case IPPROTO_ICMPV6:
		if (left >= ICMP_LEN) {
			headers->ptype |= RTE_PTYPE_L4_ICMP;
			headers->layers |= TACK_LAYER_OTHER_L4;
		}
		break;
	case IPPROTO_SCTP:
		if (left >= SCTP_LEN) {
			headers->ptype |= RTE_PTYPE_L4_SCTP;
			headers->layers |= TACK_LAYER_OTHER_L4;
		}
		break;
	default:
		headers->ptype |= RTE_PTYPE_L4_NONFRAG;
		if (headers->ip_proto == IPPROTO_ESP && left >= ESP_LEN)
			headers->layers |= TACK_LAYER_OTHER_L4;
	}
}

static inline void
note_fragment(struct tack_headers *headers)
{
	headers->ptype |= RTE_PTYPE_L4_FRAG;
	headers->layers |= TACK_LAYER_FRAGMENT;
}

static inline void
parse_ipv4(const struct tack_frame *frame, struct tack_headers *headers)
{
	struct rte_ipv4_hdr scratch;
	const struct rte_ipv4_hdr *ip = tack_frame_read(frame, headers->l3, sizeof(*ip), &scratch);

	if (ip == NULL || ip->version_ihl >> 4 != 4)
		return;
	uint32_t length = rte_ipv4_hdr_len(ip);

	if (length < TACK_IPV4_LEN || headers->l3 + length > frame->length)
		return;
	headers->ptype |= length == TACK_IPV4_LEN ? RTE_PTYPE_L3_IPV4 : RTE_PTYPE_L3_IPV4_EXT;
	headers->layers |= TACK_LAYER_IPV4;
	headers->ip_proto = ip->next_proto_id;
	headers->l4 = headers->l3 + length;
	if (tack_is_fragment(ip))
		note_fragment(headers);
	else
		parse_l4(frame, headers);
}

static void
parse_extensions(const struct tack_frame *frame, struct tack_headers *headers)
{
	for (unsigned int i = 0; i < MAX_IPV6_EXTENSIONS; i++) {
		uint8_t scratch[2];
		const uint8_t *next = tack_frame_read(frame, headers->l4, sizeof(scratch), scratch);
		bool fragment = headers->ip_proto == IPPROTO_FRAGMENT;

		if (next == NULL)
			return;
		uint32_t length = (fragment ? 1 : next[1] + 1) * IPV6_EXTENSION_UNIT;

		if (headers->l4 + length > frame->length)
			return;
		headers->ip_proto = next[0];
		headers->l4 += length;
		if (fragment) {
			note_fragment(headers);
			return;
		}
		if (!tack_is_extension(headers->ip_proto)) {
			parse_l4(frame, headers);
			return;
		}
	}
}

static void
parse_ipv6(const struct tack_frame *frame, struct tack_headers *headers)
{
	uint8_t scratch[offsetof(struct rte_ipv6_hdr, src_addr)];
	const uint8_t *ip = tack_frame_read(frame, headers->l3, sizeof(scratch), scratch);

	if (ip == NULL || ip[0] >> 4 != 6 || headers->l3 + TACK_IPV6_LEN > frame->length)
		return;
	headers->layers |= TACK_LAYER_IPV6;
	headers->ip_proto = ip[offsetof(struct rte_ipv6_hdr, proto)];
	headers->l4 = headers->l3 + TACK_IPV6_LEN;
	if (tack_is_extension(headers->ip_proto)) {
		headers->ptype |= RTE_PTYPE_L3_IPV6_EXT;
		parse_extensions(frame, headers);
	} else {
		headers->ptype |= RTE_PTYPE_L3_IPV6;
		parse_l4(frame, headers);
	}
}

/* A packet that is yet to be segmented may give its length as 0. */
static bool
fills(uint32_t room, uint32_t header, rte_be16_t length)
{
	return length == 0 || room - header - rte_be_to_cpu_16(length) <= MAX_TRAILER;
}

/* These two also accept a packet that a tap has cut short, if something else speaks for it. */
static bool
looks_like_ipv4(const struct tack_frame *frame, uint32_t at)
{
	struct rte_ipv4_hdr ip[3]; /* room for options */

	if (!tack_frame_copy(frame, at, ip, sizeof(*ip)))
		return false;
	if (fills(frame->length - at, 0, ip->total_length))
		return true;
	const uint32_t length = rte_ipv4_hdr_len(ip);

	return tack_frame_copy(frame, at, ip, length) && rte_raw_cksum(ip, length) == UINT16_MAX;
}

static bool
looks_like_ipv6(const struct tack_frame *frame, uint32_t at)
{
	struct rte_ipv6_hdr ip;

	return tack_frame_copy(frame, at, &ip, sizeof(ip)) &&
	       (fills(frame->length - at, sizeof(ip), ip.payload_len) || ip.proto == IPPROTO_TCP ||
		ip.proto == IPPROTO_UDP);
}

/*
 * Nothing names what a stack of labels carries, and Ethernet's first address may begin like IP
 * (RFC 4928). Hashed as IP, one flow of such a pseudowire would be strewn over all the queues.
 */
static __rte_noinline rte_be16_t
type_under_labels(const struct tack_frame *frame, uint32_t at)
{
	const rte_be16_t type = tack_ip_type_at(frame, at);

	if (type == RTE_BE16(RTE_ETHER_TYPE_IPV4))
		return looks_like_ipv4(frame, at) ? type : 0;
	return type != 0 && looks_like_ipv6(frame, at) ? type : 0;
}

/* These two step over a shim, and return the EtherType of the IP behind it, or 0. */

/* RFC 3032. */
static rte_be16_t
parse_mpls(const struct tack_frame *frame, struct tack_headers *headers)
{
	rte_be32_t entry;

	for (unsigned int i = 0; i < MAX_LABELS; i++) {
		if (!tack_frame_copy(frame, headers->l3, &entry, sizeof(entry)))
			break;
		headers->traits |= i == 0 ? TACK_TRAIT_MPLS : TACK_TRAIT_SECOND_LABEL;
		headers->l3 += TACK_MPLS_LEN;
		if ((entry & MPLS_BOTTOM) != 0)
			return type_under_labels(frame, headers->l3);
	}
	return 0;
}

/* RFC 2516. */
static rte_be16_t
parse_pppoe(const struct tack_frame *frame, struct tack_headers *headers)
{
	rte_be16_t start, proto;

	if (!tack_frame_copy(frame, headers->l3, &start, sizeof(start)) ||
	    start != PPPOE_SESSION_START ||
	    !tack_frame_copy(frame, headers->l3 + TACK_PPPOE_LEN, &proto, sizeof(proto)))
		return 0;
	headers->traits |= TACK_TRAIT_PPPOE;
	headers->l3 += TACK_PPPOE_LEN + (tack_ppp_proto(proto) == proto ? 2 : 1);
	if (tack_ppp_proto(proto) == RTE_BE16(PPP_IPV4))
		return RTE_BE16(RTE_ETHER_TYPE_IPV4);
	return tack_ppp_proto(proto) == RTE_BE16(PPP_IPV6) ? RTE_BE16(RTE_ETHER_TYPE_IPV6) : 0;
}

static inline void
parse_l3(const struct tack_frame *frame, struct tack_headers *headers)
{
	rte_be16_t type = headers->ether_type;

	headers->shim = headers->l3;
	if (unlikely(tack_is_shim(type))) {
		const bool pppoe = type == RTE_BE16(RTE_ETHER_TYPE_PPPOE_SESSION);

		type = pppoe ? parse_pppoe(frame, headers) : parse_mpls(frame, headers);
		if (headers->l3 != headers->shim && headers->ptype != RTE_PTYPE_UNKNOWN)
			headers->ptype = pppoe ? RTE_PTYPE_L2_ETHER_PPPOE : RTE_PTYPE_L2_ETHER_MPLS;
	}
	if (type == RTE_BE16(RTE_ETHER_TYPE_IPV4))
		parse_ipv4(frame, headers);
	else if (type == RTE_BE16(RTE_ETHER_TYPE_IPV6))
		parse_ipv6(frame, headers);
}

static __rte_always_inline void
parse_ethernet(const struct tack_frame *frame, uint32_t offset, struct tack_headers *headers)
{
	rte_be16_t scratch[2];
	const void *bytes = tack_frame_read(frame, offset + 2 * RTE_ETHER_ADDR_LEN, 2, scratch);

	*headers = (struct tack_headers){ .l3 = offset + RTE_ETHER_HDR_LEN };
	if (bytes == NULL)
		return;
	headers->ptype = RTE_PTYPE_L2_ETHER;
	headers->traits = TACK_TRAIT_ETHER;
	memcpy(&headers->ether_type, bytes, sizeof(headers->ether_type));
	for (unsigned int i = 0; i < MAX_VLAN_TAGS && tack_is_vlan(headers->ether_type); i++) {
		const struct rte_vlan_hdr *tag =
			tack_frame_read(frame, headers->l3, RTE_VLAN_HLEN, scratch);

		if (tag == NULL)
			return;
		if (i == 0)
			headers->vlan_tci = tag->vlan_tci;
		headers->ptype = i == 0 ? RTE_PTYPE_L2_ETHER_VLAN : RTE_PTYPE_L2_ETHER_QINQ;
		headers->layers = TACK_LAYER_VLAN;
		headers->ether_type = tag->eth_proto;
		headers->l3 += RTE_VLAN_HLEN;
	}
	parse_l3(frame, headers);
}

__attribute__((flatten)) void
tack_parse(const struct tack_frame *frame, struct tack_headers *headers)
{
	parse_ethernet(frame, 0, headers);
}

void
tack_parse_at(const struct tack_frame *frame, uint32_t offset, rte_be16_t ether_type,
	      struct tack_headers *headers)
{
	if (ether_type == RTE_BE16(RTE_ETHER_TYPE_TEB)) {
		parse_ethernet(frame, offset, headers);
		return;
	}
	*headers = (struct tack_headers){ .l3 = offset, .ether_type = ether_type };
	parse_l3(frame, headers);
}
