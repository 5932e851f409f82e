/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Finds what a tunnel carries, trusting none of the frame's bytes. Any thread may call it. */

#include "tunnel.h"

#include <netinet/in.h>
#include <string.h>

#include <rte_udp.h>

#define WORD 4
#define UDP_TUNNEL_LEN 8 /* of each such header, without options */
#define GPE_VERSION 0x30
#define GPE_HAS_PROTO 0x04
#define GENEVE_VERSION 0xc0
#define GENEVE_OPTION_WORDS 0x3f
/* In GRE's first byte; each of the first three adds a word. */
#define GRE_CHECKSUM 0x80
#define GRE_KEY 0x20
#define GRE_SEQUENCE 0x10
#define GRE_ROUTING 0x40
#define GRE_VERSION 0x07 /* in the second */
#define ERSPAN_2_LEN 8
#define ERSPAN_3_LEN 12
#define ERSPAN_3_FRAME_TYPE 0x7c /* in its last byte but one */
#define ERSPAN_3_IP 0x08
#define ERSPAN_3_EXTENDED 0x01 /* in its last */
#define ERSPAN_3_EXTENSION_LEN 8
#define GTP_VERSION_AND_TYPE 0xf0
#define GTP_1 0x30
#define GTP_EXTENDED 0x04
#define GTP_OPTIONS 0x07 /* any of them adds one word */
#define GTP_USER_DATA 0xff
#define GTP_SESSION_CONTAINER 0x85
#define GTP_MAX_EXTENSIONS 8
#define INNER_L4_SHIFT 16

/* Each reader has the header's first word, and returns its length, or 0 if it is no such header. */

/* draft-ietf-nvo3-vxlan-gpe. */
static uint32_t
read_vxlan_gpe(struct tack_tunnel *tunnel)
{
	static const rte_be16_t types[] = {
		[1] = RTE_BE16(RTE_ETHER_TYPE_IPV4),
		[2] = RTE_BE16(RTE_ETHER_TYPE_IPV6),
		[3] = RTE_BE16(RTE_ETHER_TYPE_TEB),
		[5] = RTE_BE16(RTE_ETHER_TYPE_MPLS),
	};
	const uint8_t *word = tunnel->key.start;

	if ((word[0] & GPE_HAS_PROTO) == 0)
		tunnel->carries = RTE_BE16(RTE_ETHER_TYPE_TEB);
	else if (word[3] < RTE_DIM(types))
		tunnel->carries = types[word[3]];
	return (word[0] & GPE_VERSION) != 0 ? 0 : UDP_TUNNEL_LEN;
}

/* RFC 8926. */
static uint32_t
read_geneve(struct tack_tunnel *tunnel)
{
	const uint8_t *word = tunnel->key.start;

	memcpy(&tunnel->carries, word + 2, sizeof(tunnel->carries));
	tunnel->elaborate = (word[0] & GENEVE_OPTION_WORDS) != 0;
	return (word[0] & GENEVE_VERSION) != 0
		       ? 0
		       : UDP_TUNNEL_LEN + (word[0] & GENEVE_OPTION_WORDS) * WORD;
}

/* 3GPP TS 29.281. Each extension header begins with its length, and ends with the next's type. */
static uint32_t
read_gtpu(const struct tack_frame *frame, struct tack_tunnel *tunnel)
{
	const uint8_t *word = tunnel->key.start;
	uint32_t end = tunnel->header + UDP_TUNNEL_LEN + ((word[0] & GTP_OPTIONS) != 0 ? WORD : 0);

	if ((word[0] & GTP_VERSION_AND_TYPE) != GTP_1)
		return 0;
	for (unsigned int i = 0; (word[0] & GTP_EXTENDED) != 0; i++) {
		uint8_t type, front[3];

		if (!tack_frame_copy(frame, end - 1, &type, sizeof(type)))
			return 0;
		if (type == 0)
			break;
		if (i == GTP_MAX_EXTENSIONS || !tack_frame_copy(frame, end, front, sizeof(front)) ||
		    front[0] == 0)
			return 0;
		if (type == GTP_SESSION_CONTAINER) {
			tunnel->key.has_session = 1;
			memcpy(tunnel->key.session, front + 1, sizeof(tunnel->key.session));
		}
		end += front[0] * WORD;
	}
	if (word[1] == GTP_USER_DATA)
		tunnel->carries = tack_ip_type_at(frame, end);
	return end - tunnel->header;
}

/* draft-foschiano-erspan. Returns where its header ends, even if beyond the frame. */
static uint32_t
read_erspan(const struct tack_frame *frame, uint32_t at, struct tack_tunnel *tunnel)
{
	const bool third = tunnel->carries == RTE_BE16(TACK_ERSPAN_3);
	uint8_t last[2] = { 0 };

	tunnel->elaborate = true;
	tunnel->carries = RTE_BE16(RTE_ETHER_TYPE_TEB);
	/* The first type has no sequence number, and no header. */
	if (!third)
		return at + ((tunnel->key.start[0] & GRE_SEQUENCE) != 0 ? ERSPAN_2_LEN : 0);
	tack_frame_copy(frame, at + ERSPAN_3_LEN - sizeof(last), last, sizeof(last));
	at += ERSPAN_3_LEN + ((last[1] & ERSPAN_3_EXTENDED) != 0 ? ERSPAN_3_EXTENSION_LEN : 0);
	if ((last[0] & ERSPAN_3_FRAME_TYPE) != 0)
		tunnel->carries = (last[0] & ERSPAN_3_FRAME_TYPE) == ERSPAN_3_IP
					  ? tack_ip_type_at(frame, at)
					  : 0;
	return at;
}

/* RFCs 2784 and 2890. */
static uint32_t
read_gre(const struct tack_frame *frame, struct tack_tunnel *tunnel)
{
	const uint8_t *word = tunnel->key.start;
	uint32_t end = tunnel->header + WORD + ((word[0] & GRE_CHECKSUM) != 0 ? WORD : 0);

	if ((word[0] & GRE_ROUTING) != 0 || (word[1] & GRE_VERSION) != 0)
		return 0;
	memcpy(&tunnel->carries, word + 2, sizeof(tunnel->carries));
	tunnel->elaborate = (word[0] & (GRE_CHECKSUM | GRE_SEQUENCE)) != 0;
	if ((word[0] & GRE_KEY) != 0) {
		tack_frame_copy(frame, end, &tunnel->key.id, WORD);
		end += WORD;
	}
	end += (word[0] & GRE_SEQUENCE) != 0 ? WORD : 0;
	if (tunnel->carries == RTE_BE16(TACK_ERSPAN_2) ||
	    tunnel->carries == RTE_BE16(TACK_ERSPAN_3))
		end = read_erspan(frame, end, tunnel);
	return end - tunnel->header;
}

static enum tack_tunnel_kind
find_kind(const struct tack_frame *frame, const struct tack_headers *outer)
{
	rte_be16_t port = 0;

	if ((outer->ptype & RTE_PTYPE_L4_MASK) == RTE_PTYPE_L4_NONFRAG) {
		if (outer->ip_proto == IPPROTO_IPIP || outer->ip_proto == IPPROTO_IPV6)
			return TACK_TUNNEL_IP;
		return outer->ip_proto == IPPROTO_GRE ? TACK_TUNNEL_GRE : TACK_TUNNEL_NONE;
	}
	if ((outer->layers & TACK_LAYER_UDP) != 0)
		tack_frame_copy(frame, outer->l4 + offsetof(struct rte_udp_hdr, dst_port), &port,
				sizeof(port));
	switch (rte_be_to_cpu_16(port)) {
	case TACK_VXLAN_PORT:
		return TACK_TUNNEL_VXLAN;
	case TACK_VXLAN_GPE_PORT:
		return TACK_TUNNEL_VXLAN_GPE;
	case TACK_GENEVE_PORT:
		return TACK_TUNNEL_GENEVE;
	case TACK_GTPU_PORT:
		return TACK_TUNNEL_GTPU;
	default:
		return TACK_TUNNEL_NONE;
	}
}

/* Returns whether the tunnel's own header is whole. */
static bool
read_header(const struct tack_frame *frame, const struct tack_headers *outer,
	    struct tack_tunnel *tunnel)
{
	const bool udp = outer->ip_proto == IPPROTO_UDP;
	uint32_t length;

	tunnel->header = tunnel->payload = outer->l4 + (udp ? TACK_UDP_LEN : 0);
	if (tunnel->key.kind == TACK_TUNNEL_IP) {
		tunnel->ptype = RTE_PTYPE_TUNNEL_IP;
		tunnel->carries = outer->ip_proto == IPPROTO_IPIP ? RTE_BE16(RTE_ETHER_TYPE_IPV4)
								  : RTE_BE16(RTE_ETHER_TYPE_IPV6);
		return true;
	}
	if (!tack_frame_copy(frame, tunnel->header, tunnel->key.start, WORD) ||
	    (udp && !tack_frame_copy(frame, tunnel->header + WORD, &tunnel->key.id, WORD)))
		return false;
	switch (tunnel->key.kind) {
	case TACK_TUNNEL_VXLAN: /* RFC 7348. Like a NIC, it goes by the port alone. */
		tunnel->ptype = RTE_PTYPE_TUNNEL_VXLAN;
		tunnel->carries = RTE_BE16(RTE_ETHER_TYPE_TEB);
		length = UDP_TUNNEL_LEN;
		break;
	case TACK_TUNNEL_VXLAN_GPE:
		tunnel->ptype = RTE_PTYPE_TUNNEL_VXLAN_GPE;
		length = read_vxlan_gpe(tunnel);
		break;
	case TACK_TUNNEL_GENEVE:
		tunnel->ptype = RTE_PTYPE_TUNNEL_GENEVE;
		length = read_geneve(tunnel);
		break;
	case TACK_TUNNEL_GTPU:
		tunnel->ptype = RTE_PTYPE_TUNNEL_GTPU;
		length = read_gtpu(frame, tunnel);
		break;
	default:
		tunnel->ptype = RTE_PTYPE_TUNNEL_GRE;
		length = read_gre(frame, tunnel);
	}
	tunnel->payload += length;
	return length != 0 && tunnel->payload <= frame->length;
}

static bool
is_sound(const struct tack_frame *frame, const struct tack_headers *inner)
{
	if ((inner->layers & TACK_LAYERS_IP) != 0)
		return (inner->ptype & RTE_PTYPE_L4_MASK) != 0;
	return (inner->traits & TACK_TRAIT_ETHER) != 0 && inner->shim < frame->length &&
	       !tack_is_vlan(inner->ether_type) &&
	       inner->ether_type != RTE_BE16(RTE_ETHER_TYPE_IPV4) &&
	       inner->ether_type != RTE_BE16(RTE_ETHER_TYPE_IPV6);
}

bool
tack_parse_tunnel(const struct tack_frame *frame, const struct tack_headers *outer,
		  struct tack_tunnel *tunnel)
{
	*tunnel = (struct tack_tunnel){ .key.kind = find_kind(frame, outer) };
	if (tunnel->key.kind == TACK_TUNNEL_NONE)
		return false;
	if (!read_header(frame, outer, tunnel)) {
		tunnel->key = (struct tack_tunnel_key){ 0 };
		return false;
	}
	tack_parse_at(frame, tunnel->payload, tunnel->carries, &tunnel->inner);
	return is_sound(frame, &tunnel->inner);
}

/* RFC 7637. */
static bool
is_nvgre(const struct tack_tunnel *tunnel)
{
	return tunnel->key.kind == TACK_TUNNEL_GRE && !tunnel->elaborate &&
	       (tunnel->key.start[0] & GRE_KEY) != 0 &&
	       tunnel->carries == RTE_BE16(RTE_ETHER_TYPE_TEB);
}

uint32_t
tack_tunnel_ptype(const struct tack_headers *outer, const struct tack_tunnel *tunnel)
{
	static const uint32_t l2s[RTE_PTYPE_L2_MASK + 1] = {
		[RTE_PTYPE_L2_ETHER] = RTE_PTYPE_INNER_L2_ETHER,
		[RTE_PTYPE_L2_ETHER_VLAN] = RTE_PTYPE_INNER_L2_ETHER_VLAN,
		[RTE_PTYPE_L2_ETHER_QINQ] = RTE_PTYPE_INNER_L2_ETHER_QINQ,
		[RTE_PTYPE_L2_ETHER_MPLS] = RTE_PTYPE_INNER_L2_ETHER,
		[RTE_PTYPE_L2_ETHER_PPPOE] = RTE_PTYPE_INNER_L2_ETHER,
	};
	static const uint32_t l3s[(RTE_PTYPE_L3_MASK >> 4) + 1] = {
		[RTE_PTYPE_L3_IPV4 >> 4] = RTE_PTYPE_INNER_L3_IPV4,
		[RTE_PTYPE_L3_IPV4_EXT >> 4] = RTE_PTYPE_INNER_L3_IPV4_EXT,
		[RTE_PTYPE_L3_IPV6 >> 4] = RTE_PTYPE_INNER_L3_IPV6,
		[RTE_PTYPE_L3_IPV6_EXT >> 4] = RTE_PTYPE_INNER_L3_IPV6_EXT,
	};
	const uint32_t inner = tunnel->inner.ptype;
	/* A tunnel that IP carries takes the place of a transport. */
	const uint32_t absent = outer->ip_proto != IPPROTO_UDP ? RTE_PTYPE_L4_MASK : 0;

	RTE_BUILD_BUG_ON(RTE_PTYPE_L4_NONFRAG << INNER_L4_SHIFT != RTE_PTYPE_INNER_L4_NONFRAG);
	return (outer->ptype & ~absent) |
	       (is_nvgre(tunnel) ? RTE_PTYPE_TUNNEL_NVGRE : tunnel->ptype) |
	       l2s[inner & RTE_PTYPE_L2_MASK] | l3s[(inner & RTE_PTYPE_L3_MASK) >> 4] |
	       (inner & RTE_PTYPE_L4_MASK) << INNER_L4_SHIFT;
}
