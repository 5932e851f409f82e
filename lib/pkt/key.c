/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Copies into a key the fields of the headers that the parser has found. Any thread may call it. */

#include "key.h"

#include <rte_tcp.h>

#include "tunnel.h"

#define PORTS_LEN 4
#define PPPOE_SESSION_AT 2

static inline void
read_l2(const struct tack_frame *frame, uint32_t offset, const struct tack_headers *headers,
	struct tack_flow_key *key)
{
	if ((headers->traits & TACK_TRAIT_ETHER) != 0) {
		tack_frame_copy(frame, offset, &key->dst_mac, RTE_ETHER_ADDR_LEN);
		tack_frame_copy(frame, offset + RTE_ETHER_ADDR_LEN, &key->src_mac,
				RTE_ETHER_ADDR_LEN);
	}
	if ((headers->traits & TACK_TRAIT_MPLS) != 0)
		tack_frame_copy(frame, headers->shim, &key->labels[0], TACK_MPLS_LEN);
	if ((headers->traits & TACK_TRAIT_SECOND_LABEL) != 0)
		tack_frame_copy(frame, headers->shim + TACK_MPLS_LEN, &key->labels[1],
				TACK_MPLS_LEN);
	if ((headers->traits & TACK_TRAIT_PPPOE) != 0) {
		tack_frame_copy(frame, headers->shim + PPPOE_SESSION_AT, &key->pppoe_session, 2);
		tack_frame_copy(frame, headers->shim + TACK_PPPOE_LEN, &key->ppp_proto, 2);
		key->ppp_proto = tack_ppp_proto(key->ppp_proto);
	}
}

/* These two return whether a transport's header would follow. */
static inline bool
read_ipv4(const struct tack_frame *frame, const struct tack_headers *headers,
	  struct tack_flow_key *key)
{
	struct rte_ipv4_hdr scratch;
	const struct rte_ipv4_hdr *ip = tack_frame_read(frame, headers->l3, sizeof(*ip), &scratch);
	const uint16_t offset = rte_be_to_cpu_16(ip->fragment_offset) & RTE_IPV4_HDR_OFFSET_MASK;

	key->src_ipv4 = ip->src_addr;
	key->dst_ipv4 = ip->dst_addr;
	key->ip_tos = ip->type_of_service;
	key->ip_ttl = ip->time_to_live;
	key->fragment = ip->fragment_offset;
	key->traits |= (offset >= 1 ? TACK_TRAIT_OFFSET_1_UP : 0) |
		       (offset >= 8 ? TACK_TRAIT_OFFSET_8_UP : 0);
	return offset == 0;
}

static inline bool
read_ipv6(const struct tack_frame *frame, const struct tack_headers *headers,
	  struct tack_flow_key *key)
{
	struct rte_ipv6_hdr scratch;
	const struct rte_ipv6_hdr *ip = tack_frame_read(frame, headers->l3, sizeof(*ip), &scratch);
	struct rte_ipv6_fragment_ext fragment = { 0 };

	memcpy(key->src_ipv6, &ip->src_addr, sizeof(key->src_ipv6));
	memcpy(key->dst_ipv6, &ip->dst_addr, sizeof(key->dst_ipv6));
	key->ip_tos = rte_be_to_cpu_32(ip->vtc_flow) >> RTE_IPV6_HDR_TC_SHIFT;
	key->flow_label = ip->vtc_flow & RTE_BE32(RTE_IPV6_HDR_FL_MASK);
	key->ip_ttl = ip->hop_limits;
	if ((headers->layers & TACK_LAYER_FRAGMENT) != 0)
		tack_frame_copy(frame, headers->l4 - sizeof(fragment), &fragment, sizeof(fragment));
	return (fragment.frag_data & RTE_BE16(RTE_IPV6_EHDR_FO_MASK)) == 0;
}

/* The key is zeroed, and the packet begins at `offset`. */
static inline void
read_packet(const struct tack_frame *frame, uint32_t offset, const struct tack_headers *headers,
	    struct tack_flow_key *key)
{
	const uint8_t ported =
		TACK_LAYER_TCP | TACK_LAYER_UDP | TACK_LAYER_OTHER_L4 | TACK_LAYER_FRAGMENT;

	key->ether_type = headers->ether_type;
	key->vlan_tci = headers->vlan_tci;
	key->layers = headers->layers;
	key->traits = headers->traits;
	key->ip_proto = headers->ip_proto;
	read_l2(frame, offset, headers, key);
	if ((headers->layers & TACK_LAYERS_IP) == 0 ||
	    !((headers->layers & TACK_LAYER_IPV4) != 0 ? read_ipv4(frame, headers, key)
						       : read_ipv6(frame, headers, key)) ||
	    (headers->layers & ported) == 0)
		return;
	tack_frame_copy(frame, headers->l4,
			RTE_PTR_ADD(key, offsetof(struct tack_flow_key, src_port)), PORTS_LEN);
	if (headers->ip_proto == IPPROTO_TCP)
		tack_frame_copy(frame, headers->l4 + offsetof(struct rte_tcp_hdr, data_off),
				RTE_PTR_ADD(key, offsetof(struct tack_flow_key, tcp_offset)), 2);
}

void
tack_read_key(const struct rte_mbuf *pkt, bool inside, union tack_key *key)
{
	const struct tack_frame frame = tack_frame_of(pkt);
	struct tack_headers outer;
	struct tack_tunnel tunnel;

	key->outer = (struct tack_flow_key){ 0 };
	tack_parse(&frame, &outer);
	read_packet(&frame, 0, &outer, &key->outer);
	if (!inside)
		return;
	key->inner = (struct tack_flow_key){ 0 };
	if (tack_parse_tunnel(&frame, &outer, &tunnel))
		read_packet(&frame, tunnel.payload, &tunnel.inner, &key->inner);
	key->tunnel = tunnel.key;
}
