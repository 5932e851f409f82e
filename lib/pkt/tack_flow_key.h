/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What a rule can match in a packet. The fields of a header that the packet lacks are zero.
 * A link's peer reads keys, so their layout is part of the link protocol. It is plain data.
 */

#ifndef TACK_FLOW_KEY_H
#define TACK_FLOW_KEY_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include <rte_byteorder.h>
#include <rte_ether.h>

/* The UDP ports that lead into tunnels. */
#define TACK_GTPU_PORT 2152
#define TACK_VXLAN_PORT 4789
#define TACK_VXLAN_GPE_PORT 4790
#define TACK_GENEVE_PORT 6081
/* GRE's protocols for ERSPAN. The first serves type I too. */
#define TACK_ERSPAN_2 0x88be
#define TACK_ERSPAN_3 0x22eb

/* The headers that a packet has in full. A fragment has no transport. */
enum tack_layer {
	TACK_LAYER_VLAN = 1 << 0,
	TACK_LAYER_IPV4 = 1 << 1,
	TACK_LAYER_IPV6 = 1 << 2,
	TACK_LAYER_TCP = 1 << 3,
	TACK_LAYER_UDP = 1 << 4,
	TACK_LAYER_OTHER_L4 = 1 << 5, /* SCTP, ICMP or ESP, as the protocol says */
	TACK_LAYER_FRAGMENT = 1 << 6,
	TACK_LAYERS_IP = TACK_LAYER_IPV4 | TACK_LAYER_IPV6,
};

/* What fewer rules ask about. */
enum tack_trait {
	TACK_TRAIT_ETHER = 1 << 0, /* a tunnel may carry none */
	TACK_TRAIT_MPLS = 1 << 1,
	TACK_TRAIT_SECOND_LABEL = 1 << 2,
	TACK_TRAIT_PPPOE = 1 << 3,
	TACK_TRAIT_OFFSET_1_UP = 1 << 4, /* the ranges of IPv4's fragment offset that are in use */
	TACK_TRAIT_OFFSET_8_UP = 1 << 5,
};

/* One packet's own headers. Those that most rules name share the first two words. */
struct tack_flow_key {
	rte_be32_t src_ipv4;
	rte_be32_t dst_ipv4;
	/* Ports, ICMP's type and code, or an SPI; also of a first fragment. */
	rte_be16_t src_port;
	rte_be16_t dst_port;
	uint8_t ip_ttl;	  /* or hop limit */
	uint8_t ip_proto; /* after IPv6's extension headers */
	uint8_t ip_tos;	  /* or traffic class */
	uint8_t layers;

	struct rte_ether_addr dst_mac;
	rte_be16_t ether_type; /* after up to two VLAN tags */
	struct rte_ether_addr src_mac;
	rte_be16_t vlan_tci; /* of the outer tag */
	rte_be32_t flow_label;
	rte_be16_t fragment; /* IPv4's flags and offset */
	uint8_t tcp_offset;
	uint8_t tcp_flags;
	uint8_t src_ipv6[16];
	uint8_t dst_ipv6[16];
	rte_be32_t labels[2]; /* MPLS's entries, from the top */
	rte_be16_t pppoe_session;
	rte_be16_t ppp_proto;
	uint8_t traits;
	uint8_t reserved[3];
};

enum tack_tunnel_kind {
	TACK_TUNNEL_NONE,
	TACK_TUNNEL_VXLAN,
	TACK_TUNNEL_VXLAN_GPE,
	TACK_TUNNEL_GENEVE,
	TACK_TUNNEL_GRE, /* with NVGRE and ERSPAN */
	TACK_TUNNEL_GTPU,
	TACK_TUNNEL_IP,
};

/* A tunnel's own header. */
struct tack_tunnel_key {
	uint8_t start[4]; /* as it lies: flags, and a protocol or a type of message */
	rte_be32_t id;	  /* the word that has the VNI, the TEID or the key */
	uint8_t kind;
	uint8_t has_session; /* GTP-U's PDU session container, */
	uint8_t session[2];  /* whose type and QFI are here */
	uint8_t reserved[4];
};

#define TACK_KEY_WORDS 24

union tack_key {
	struct {
		struct tack_flow_key outer;
		struct tack_tunnel_key tunnel; /* the first, if there are several */
		struct tack_flow_key inner;
	};
	uint64_t words[TACK_KEY_WORDS];
};

static inline bool
tack_is_tunnel_port(rte_be16_t port)
{
	return port == RTE_BE16(TACK_GTPU_PORT) || port == RTE_BE16(TACK_VXLAN_PORT) ||
	       port == RTE_BE16(TACK_VXLAN_GPE_PORT) || port == RTE_BE16(TACK_GENEVE_PORT);
}

/* MPLS or PPPoE. The IP that those carry counts as the packet's own. */
static inline bool
tack_is_shim(rte_be16_t ether_type)
{
	return ether_type == RTE_BE16(RTE_ETHER_TYPE_MPLS) ||
	       ether_type == RTE_BE16(RTE_ETHER_TYPE_MPLSM) ||
	       ether_type == RTE_BE16(RTE_ETHER_TYPE_PPPOE_SESSION);
}

/* Whether a mask takes in a tunnel, or anything inside one. */
static inline bool
tack_key_looks_inside(const union tack_key *mask)
{
	uint64_t bits = 0;

	for (size_t i = sizeof(mask->outer) / sizeof(bits); i < TACK_KEY_WORDS; i++)
		bits |= mask->words[i];
	return bits != 0;
}

#endif /* TACK_FLOW_KEY_H */
