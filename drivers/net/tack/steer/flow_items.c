/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The table of items; see flow_items.h. Any thread may read it. */

#include <netinet/in.h>

#include "flow_items.h"

#define USUAL(item)                                                                                \
	.default_mask = &rte_flow_item_##item##_mask, .size = sizeof(rte_flow_item_##item##_mask)
/* Each item begins with its header. */
#define BYTES(at, size, member)                                                                    \
	{                                                                                          \
		at, size, offsetof(struct tack_flow_key, member)                                   \
	}
#define TUNNEL(at, size, member)                                                                   \
	{                                                                                          \
		at, size, offsetof(struct tack_tunnel_key, member)                                 \
	}
#define FIELD(header, own, member)                                                                 \
	BYTES(offsetof(struct header, own), RTE_SIZEOF_FIELD(struct header, own), member)

/* For the items that rte_flow gives no default mask. */
static const struct rte_flow_item_pppoe pppoe_session = { .session_id = UINT16_MAX };
static const rte_be32_t whole_key = UINT32_MAX;
static const struct rte_flow_item_gre_opt gre_key = { .key.key = UINT32_MAX };

static const struct tack_item_kind kinds[] = {
	{
		.type = RTE_FLOW_ITEM_TYPE_ETH,
		.depth = TACK_DEPTH_ETHER,
		USUAL(eth),
		.refusal = "only dst, src, type and has_vlan can be matched",
		.trait = TACK_TRAIT_ETHER,
		.fields = { FIELD(rte_ether_hdr, dst_addr, dst_mac), FIELD(rte_ether_hdr, src_addr, src_mac), FIELD(rte_ether_hdr, ether_type, ether_type), },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_VLAN,
		.depth = TACK_DEPTH_VLAN,
		USUAL(vlan),
		.refusal = "only tci and inner_type can be matched",
		.layer = TACK_LAYER_VLAN,
		.fields = { FIELD(rte_vlan_hdr, vlan_tci, vlan_tci), FIELD(rte_vlan_hdr, eth_proto, ether_type), },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_MPLS,
		.depth = TACK_DEPTH_SHIM,
		USUAL(mpls),
		.trait = TACK_TRAIT_MPLS,
		.fields = { BYTES(0, 4, labels[0]) },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_MPLS,
		.depth = TACK_DEPTH_SECOND_SHIM,
		USUAL(mpls),
		.trait = TACK_TRAIT_SECOND_LABEL,
		.fields = { BYTES(0, 4, labels[1]) },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_PPPOES,
		.depth = TACK_DEPTH_SHIM,
		.default_mask = &pppoe_session,
		.size = sizeof(pppoe_session),
		.refusal = "only the session can be matched",
		.trait = TACK_TRAIT_PPPOE,
		.ether_type = RTE_BE16(RTE_ETHER_TYPE_PPPOE_SESSION),
		.fields = { BYTES(2, 2, pppoe_session) },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_PPPOE_PROTO_ID,
		.depth = TACK_DEPTH_SECOND_SHIM,
		USUAL(pppoe_proto_id),
		.trait = TACK_TRAIT_PPPOE,
		.fields = { BYTES(0, 2, ppp_proto) },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_IPV4,
		.depth = TACK_DEPTH_IP,
		USUAL(ipv4),
		.refusal = "only src, dst, proto, tos, ttl and fragment_offset can be matched",
		.layer = TACK_LAYER_IPV4,
		.ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV4),
		.fields = { FIELD(rte_ipv4_hdr, src_addr, src_ipv4), FIELD(rte_ipv4_hdr, dst_addr, dst_ipv4), FIELD(rte_ipv4_hdr, next_proto_id, ip_proto), FIELD(rte_ipv4_hdr, type_of_service, ip_tos), FIELD(rte_ipv4_hdr, time_to_live, ip_ttl), FIELD(rte_ipv4_hdr, fragment_offset, fragment), },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_IPV6,
		.depth = TACK_DEPTH_IP,
		USUAL(ipv6),
		.refusal = "only src, dst, proto, tc, flow, hop and has_frag_ext can be matched",
		.layer = TACK_LAYER_IPV6,
		.ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV6),
		.fields = { FIELD(rte_ipv6_hdr, src_addr, src_ipv6), FIELD(rte_ipv6_hdr, dst_addr, dst_ipv6), FIELD(rte_ipv6_hdr, vtc_flow, flow_label), FIELD(rte_ipv6_hdr, proto, ip_proto), FIELD(rte_ipv6_hdr, hop_limits, ip_ttl), },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_UDP,
		.depth = TACK_DEPTH_TRANSPORT,
		USUAL(udp),
		.refusal = "only src and dst can be matched",
		.layer = TACK_LAYER_UDP,
		.ip_proto = IPPROTO_UDP,
		.fields = { FIELD(rte_udp_hdr, src_port, src_port), FIELD(rte_udp_hdr, dst_port, dst_port), },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_TCP,
		.depth = TACK_DEPTH_TRANSPORT,
		USUAL(tcp),
		.refusal = "only src, dst, flags and data_off can be matched",
		.layer = TACK_LAYER_TCP,
		.ip_proto = IPPROTO_TCP,
		.fields = { FIELD(rte_tcp_hdr, src_port, src_port), FIELD(rte_tcp_hdr, dst_port, dst_port), FIELD(rte_tcp_hdr, data_off, tcp_offset), FIELD(rte_tcp_hdr, tcp_flags, tcp_flags), },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_SCTP,
		.depth = TACK_DEPTH_TRANSPORT,
		USUAL(sctp),
		.refusal = "only src and dst can be matched",
		.layer = TACK_LAYER_OTHER_L4,
		.ip_proto = IPPROTO_SCTP,
		.fields = { FIELD(rte_sctp_hdr, src_port, src_port), FIELD(rte_sctp_hdr, dst_port, dst_port), },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_ICMP,
		.depth = TACK_DEPTH_TRANSPORT,
		USUAL(icmp),
		.refusal = "only type and code can be matched",
		.layer = TACK_LAYER_OTHER_L4,
		.ip_proto = IPPROTO_ICMP,
		.fields = { BYTES(0, 2, src_port) },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_ICMP6,
		.depth = TACK_DEPTH_TRANSPORT,
		USUAL(icmp6),
		.refusal = "only type and code can be matched",
		.layer = TACK_LAYER_OTHER_L4,
		.ip_proto = IPPROTO_ICMPV6,
		.fields = { BYTES(0, 2, src_port) },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_ESP,
		.depth = TACK_DEPTH_TRANSPORT,
		USUAL(esp),
		.refusal = "only spi can be matched",
		.layer = TACK_LAYER_OTHER_L4,
		.ip_proto = IPPROTO_ESP,
		.fields = { BYTES(0, 4, src_port) },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_VXLAN,
		.depth = TACK_DEPTH_TUNNEL,
		USUAL(vxlan),
		.tunnel = TACK_TUNNEL_VXLAN,
		.ip_proto = IPPROTO_UDP,
		.dst_port = RTE_BE16(TACK_VXLAN_PORT),
		.fields = { TUNNEL(0, 8, start) },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_VXLAN_GPE,
		.depth = TACK_DEPTH_TUNNEL,
		USUAL(vxlan_gpe),
		.tunnel = TACK_TUNNEL_VXLAN_GPE,
		.ip_proto = IPPROTO_UDP,
		.dst_port = RTE_BE16(TACK_VXLAN_GPE_PORT),
		.fields = { TUNNEL(0, 8, start) },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_GENEVE,
		.depth = TACK_DEPTH_TUNNEL,
		USUAL(geneve),
		.tunnel = TACK_TUNNEL_GENEVE,
		.ip_proto = IPPROTO_UDP,
		.dst_port = RTE_BE16(TACK_GENEVE_PORT),
		.fields = { TUNNEL(0, 8, start) },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_GTP,
		.depth = TACK_DEPTH_TUNNEL,
		USUAL(gtp),
		.tunnel = TACK_TUNNEL_GTPU,
		.ip_proto = IPPROTO_UDP,
		.dst_port = RTE_BE16(TACK_GTPU_PORT),
		.fields = { TUNNEL(0, 8, start) },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_GTPU,
		.depth = TACK_DEPTH_TUNNEL,
		USUAL(gtp),
		.tunnel = TACK_TUNNEL_GTPU,
		.ip_proto = IPPROTO_UDP,
		.dst_port = RTE_BE16(TACK_GTPU_PORT),
		.fields = { TUNNEL(0, 8, start) },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_GTP_PSC,
		.depth = TACK_DEPTH_TUNNEL_OPTION,
		USUAL(gtp_psc),
		.refusal = "only pdu_t and qfi can be matched",
		.tunnel = TACK_TUNNEL_GTPU,
		.ip_proto = IPPROTO_UDP,
		.dst_port = RTE_BE16(TACK_GTPU_PORT),
		.fields = { TUNNEL(1, 2, session) },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_GRE,
		.depth = TACK_DEPTH_TUNNEL,
		USUAL(gre),
		.tunnel = TACK_TUNNEL_GRE,
		.ip_proto = IPPROTO_GRE,
		.fields = { TUNNEL(0, 4, start) },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_NVGRE,
		.depth = TACK_DEPTH_TUNNEL,
		USUAL(nvgre),
		.tunnel = TACK_TUNNEL_GRE,
		.ip_proto = IPPROTO_GRE,
		.fields = { TUNNEL(0, 8, start) },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_GRE_KEY,
		.depth = TACK_DEPTH_TUNNEL_OPTION,
		.default_mask = &whole_key,
		.size = sizeof(whole_key),
		.tunnel = TACK_TUNNEL_GRE,
		.ip_proto = IPPROTO_GRE,
		.fields = { TUNNEL(0, 4, id) },
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_GRE_OPTION,
		.depth = TACK_DEPTH_TUNNEL_OPTION,
		.default_mask = &gre_key,
		.size = sizeof(gre_key),
		.refusal = "only the key can be matched",
		.tunnel = TACK_TUNNEL_GRE,
		.ip_proto = IPPROTO_GRE,
		.fields = { TUNNEL(offsetof(struct rte_flow_item_gre_opt, key), 4, id) },
	},
};

const struct tack_item_kind *
tack_item_kind(enum rte_flow_item_type type, enum tack_depth depth)
{
	const struct tack_item_kind *first = NULL;

	for (const struct tack_item_kind *kind = kinds; kind < kinds + RTE_DIM(kinds); kind++) {
		if (kind->type == type && kind->depth > depth)
			return kind;
		if (kind->type == type && first == NULL)
			first = kind;
	}
	return first;
}
