/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Finds a frame's headers, trusting none of its bytes. Any thread may call it. */

#include "parse.h"

#include <netinet/in.h>
#include <string.h>

#include <rte_ip.h>
#include <rte_tcp.h>

#define MAX_VLAN_TAGS 2
#define MAX_IPV6_EXTENSIONS 8
#define IPV6_EXTENSION_UNIT 8
#define ICMP_LEN 8
#define SCTP_LEN 12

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
		if (left >= ICMP_LEN)
			headers->ptype |= RTE_PTYPE_L4_ICMP;
		break;
	case IPPROTO_SCTP:
		if (left >= SCTP_LEN)
			headers->ptype |= RTE_PTYPE_L4_SCTP;
		break;
	default:
		headers->ptype |= RTE_PTYPE_L4_NONFRAG;
	}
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
		headers->ptype |= RTE_PTYPE_L4_FRAG;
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
			headers->ptype |= RTE_PTYPE_L4_FRAG;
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

static inline void
parse_l3(const struct tack_frame *frame, struct tack_headers *headers)
{
	if (headers->ether_type == RTE_BE16(RTE_ETHER_TYPE_IPV4))
		parse_ipv4(frame, headers);
	else if (headers->ether_type == RTE_BE16(RTE_ETHER_TYPE_IPV6))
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

static inline void
read_ip_fields(const struct tack_frame *frame, const struct tack_headers *headers,
	       struct tack_flow_key *key)
{
	uint8_t scratch[TACK_IPV6_LEN];

	if ((headers->layers & TACK_LAYER_IPV4) != 0) {
		const struct rte_ipv4_hdr *ip =
			tack_frame_read(frame, headers->l3, sizeof(*ip), scratch);

		memcpy(key->src_ip, &ip->src_addr, sizeof(ip->src_addr));
		memcpy(key->dst_ip, &ip->dst_addr, sizeof(ip->dst_addr));
		key->ip_tos = ip->type_of_service;
		key->ip_ttl = ip->time_to_live;
	} else if ((headers->layers & TACK_LAYER_IPV6) != 0) {
		const struct rte_ipv6_hdr *ip =
			tack_frame_read(frame, headers->l3, sizeof(*ip), scratch);

		memcpy(key->src_ip, &ip->src_addr, sizeof(key->src_ip));
		memcpy(key->dst_ip, &ip->dst_addr, sizeof(key->dst_ip));
		key->ip_tos = rte_be_to_cpu_32(ip->vtc_flow) >> RTE_IPV6_HDR_TC_SHIFT;
		key->flow_label = ip->vtc_flow & RTE_BE32(RTE_IPV6_HDR_FL_MASK);
		key->ip_ttl = ip->hop_limits;
	}
}

void
tack_read_key(const struct tack_frame *frame, const struct tack_headers *headers,
	      struct tack_flow_key *key)
{
	uint8_t scratch[TACK_TCP_LEN];

	key->ether_type = headers->ether_type;
	key->vlan_tci = headers->vlan_tci;
	key->layers = headers->layers;
	key->ip_proto = headers->ip_proto;
	read_ip_fields(frame, headers, key);
	if ((headers->layers & (TACK_LAYER_TCP | TACK_LAYER_UDP)) == 0)
		return;

	bool tcp = (headers->layers & TACK_LAYER_TCP) != 0;
	const uint8_t *l4 =
		tack_frame_read(frame, headers->l4, tcp ? TACK_TCP_LEN : TACK_UDP_LEN, scratch);

	memcpy((uint8_t *)key + offsetof(struct tack_flow_key, src_port), l4,
	       sizeof(key->src_port) + sizeof(key->dst_port));
	if (tcp)
		key->tcp_flags = l4[offsetof(struct rte_tcp_hdr, tcp_flags)];
}

/* Flattened, the parser keeps the headers in registers. */
__attribute__((flatten)) void
tack_parse_key(const struct rte_mbuf *pkt, struct tack_flow_key *key)
{
	struct tack_frame frame = tack_frame_of(pkt);
	struct tack_headers headers;
	uint8_t scratch[2 * RTE_ETHER_ADDR_LEN];

	memset(key, 0, sizeof(*key));
	tack_parse(&frame, &headers);
	if (headers.ptype == RTE_PTYPE_UNKNOWN)
		return;
	memcpy(key, tack_frame_read(&frame, 0, 2 * RTE_ETHER_ADDR_LEN, scratch),
	       2 * RTE_ETHER_ADDR_LEN);
	tack_read_key(&frame, &headers, key);
}
