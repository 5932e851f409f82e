/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Packet types: the cache's slow half, and whole bursts. A cache belongs to one thread. */

#include "tack_ptype.h"

#include <netinet/in.h>

#include "tunnel.h"

/*
 * Misses in a row with one type before the cache takes it. On mixed traffic the cache thus stays
 * empty, and its test stays predictable.
 */
#define RUN_TO_CACHE 6

const uint32_t tack_ptypes[TACK_PTYPE_COUNT + 1] = {
	RTE_PTYPE_TUNNEL_VXLAN,
	RTE_PTYPE_TUNNEL_GENEVE,
	RTE_PTYPE_TUNNEL_VXLAN_GPE,
	RTE_PTYPE_TUNNEL_GRE,
	RTE_PTYPE_TUNNEL_NVGRE,
	RTE_PTYPE_TUNNEL_GTPU,
	RTE_PTYPE_TUNNEL_IP,
	RTE_PTYPE_INNER_L2_ETHER,
	RTE_PTYPE_INNER_L2_ETHER_VLAN,
	RTE_PTYPE_INNER_L2_ETHER_QINQ,
	RTE_PTYPE_INNER_L3_IPV4,
	RTE_PTYPE_INNER_L3_IPV4_EXT,
	RTE_PTYPE_INNER_L3_IPV6,
	RTE_PTYPE_INNER_L3_IPV6_EXT,
	RTE_PTYPE_INNER_L4_TCP,
	RTE_PTYPE_INNER_L4_UDP,
	RTE_PTYPE_INNER_L4_SCTP,
	RTE_PTYPE_INNER_L4_ICMP,
	RTE_PTYPE_INNER_L4_FRAG,
	RTE_PTYPE_INNER_L4_NONFRAG,
	RTE_PTYPE_L2_ETHER,
	RTE_PTYPE_L2_ETHER_VLAN,
	RTE_PTYPE_L2_ETHER_QINQ,
	RTE_PTYPE_L2_ETHER_MPLS,
	RTE_PTYPE_L2_ETHER_PPPOE,
	RTE_PTYPE_L3_IPV4,
	RTE_PTYPE_L3_IPV4_EXT,
	RTE_PTYPE_L3_IPV6,
	RTE_PTYPE_L3_IPV6_EXT,
	RTE_PTYPE_L3_IPV4_EXT_UNKNOWN,
	RTE_PTYPE_L3_IPV6_EXT_UNKNOWN,
	RTE_PTYPE_L4_TCP,
	RTE_PTYPE_L4_UDP,
	RTE_PTYPE_L4_SCTP,
	RTE_PTYPE_L4_ICMP,
	RTE_PTYPE_L4_FRAG,
	RTE_PTYPE_L4_NONFRAG,
	RTE_PTYPE_UNKNOWN,
};

/* Offsets in the window, when there is no VLAN tag. */
enum {
	AT_VERSION = 2,
	AT_IPV4_FRAGMENT = 8,
	AT_IPV6_PROTO = 8,
	AT_IPV4_PROTO = 11,
	WINDOW_SIZE = 16,
};

/*
 * The type of untagged TCP or UDP with no option, extension or fragment, or else 0. It has no
 * branch, since on mixed traffic each would be a coin toss.
 */
static inline uint32_t
common_type(const uint8_t *window, uint32_t length)
{
	static const struct {
		uint16_t type;
		uint16_t length;
	} l4s[UINT8_MAX + 1] = {
		[IPPROTO_TCP] = { RTE_PTYPE_L4_TCP, TACK_TCP_LEN },
		[IPPROTO_UDP] = { RTE_PTYPE_L4_UDP, TACK_UDP_LEN },
	};
	/* By a bit of the IP version. */
	static const struct {
		rte_be32_t mask, start;
		rte_be16_t fragment;
		uint8_t type, proto_at;
		uint32_t length;
	} l3s[] = {
		{ RTE_BE32(0xffffff00), RTE_BE32(0x08004500), RTE_BE16(0x3fff),
		  RTE_PTYPE_L2_ETHER | RTE_PTYPE_L3_IPV4, AT_IPV4_PROTO,
		  RTE_ETHER_HDR_LEN + TACK_IPV4_LEN },
		{ RTE_BE32(0xfffff000), RTE_BE32(0x86dd6000), 0,
		  RTE_PTYPE_L2_ETHER | RTE_PTYPE_L3_IPV6, AT_IPV6_PROTO,
		  RTE_ETHER_HDR_LEN + TACK_IPV6_LEN },
	};
	unsigned int v6 = window[AT_VERSION] >> 5 & 1;
	uint8_t proto = window[l3s[v6].proto_at];
	rte_be32_t start;
	rte_be16_t fragment;

	memcpy(&start, window, sizeof(start));
	memcpy(&fragment, window + AT_IPV4_FRAGMENT, sizeof(fragment));
	uint32_t odd = ((start & l3s[v6].mask) ^ l3s[v6].start) | (fragment & l3s[v6].fragment);

	if (odd != 0 || l4s[proto].type == 0 || length < l3s[v6].length + l4s[proto].length)
		return 0;
	return l3s[v6].type | l4s[proto].type;
}

/* Fills the cache, if the window alone settles this type. */
static void
remember(struct tack_ptype_cache *cache, const uint8_t *head, const struct tack_headers *headers)
{
	uint8_t mask[WINDOW_SIZE] = { 0xff, 0xff };
	uint8_t *inner;
	uint32_t l3_type = headers->ptype & RTE_PTYPE_L3_MASK;
	uint32_t shortest = headers->l3;

	if (headers->ptype == RTE_PTYPE_UNKNOWN || tack_is_shim(headers->ether_type) ||
	    headers->l3 > RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN)
		return;
	inner = mask + (headers->l3 - RTE_ETHER_HDR_LEN);
	inner[0] = inner[1] = 0xff;
	if (l3_type == RTE_PTYPE_L3_IPV4 || l3_type == RTE_PTYPE_L3_IPV4_EXT) {
		inner[AT_VERSION] = inner[AT_IPV4_FRAGMENT + 1] = inner[AT_IPV4_PROTO] = 0xff;
		inner[AT_IPV4_FRAGMENT] = 0x3f;
	} else if (l3_type == RTE_PTYPE_L3_IPV6) {
		inner[AT_VERSION] = 0xf0;
		inner[AT_IPV6_PROTO] = 0xff;
	} else if (headers->ether_type == RTE_BE16(RTE_ETHER_TYPE_IPV4) ||
		   headers->ether_type == RTE_BE16(RTE_ETHER_TYPE_IPV6) ||
		   tack_is_vlan(headers->ether_type)) {
		return;
	}
	if (l3_type != 0) {
		/* A cut L4 header would be whole in a longer frame. */
		if ((headers->ptype & RTE_PTYPE_L4_MASK) == 0)
			return;
		shortest = headers->l4 +
			   ((headers->layers & TACK_LAYER_UDP) != 0 ? TACK_UDP_LEN : TACK_TCP_LEN);
	}
	memcpy(cache->mask, mask, sizeof(mask));
	memcpy(cache->value, head + TACK_PTYPE_WINDOW, sizeof(cache->value));
	cache->longer_than = ~(shortest - 1);
}

static __rte_noinline uint32_t
parse_head(struct tack_ptype_cache *cache, const void *bytes, uint32_t length)
{
	uint8_t head[TACK_PTYPE_HEAD];
	struct tack_frame frame = { head, NULL, RTE_MIN(length, sizeof(head)), length };
	struct tack_headers headers;

	/* Copy, then parse: otherwise a peer could change a field between two reads of it. */
	memcpy(head, bytes, sizeof(head));
	rte_compiler_barrier();
	tack_parse(&frame, &headers);
	cache->run = headers.ptype == cache->type ? RTE_MIN(cache->run + 1, RUN_TO_CACHE) : 0;
	cache->type = headers.ptype;
	if (cache->run >= RUN_TO_CACHE)
		remember(cache, head, &headers);
	return headers.ptype;
}

uint32_t
tack_ptype_miss(struct tack_ptype_cache *cache, const void *frame, uint32_t length)
{
	uint32_t type = common_type((const uint8_t *)frame + TACK_PTYPE_WINDOW, length);
	uint32_t run = (cache->run + 1) & -(uint32_t)(type == cache->type);

	cache->longer_than = 0;
	if (unlikely(type == 0 || run >= RUN_TO_CACHE))
		return parse_head(cache, frame, length);
	cache->run = run;
	cache->type = type;
	return type;
}

static __rte_noinline uint32_t
parse_whole(const struct rte_mbuf *pkt)
{
	const struct tack_frame frame = tack_frame_of(pkt);
	struct tack_headers outer;
	struct tack_tunnel tunnel;

	tack_parse(&frame, &outer);
	return tack_parse_tunnel(&frame, &outer, &tunnel) ? tack_tunnel_ptype(&outer, &tunnel)
							  : outer.ptype;
}

static inline bool
leads_to_tunnel(const struct rte_mbuf *pkt, uint32_t udp)
{
	rte_be16_t port;

	if (unlikely(pkt->data_len < udp + TACK_UDP_LEN))
		return true;
	memcpy(&port, rte_pktmbuf_mtod_offset(pkt, const void *, udp + sizeof(port)), sizeof(port));
	return tack_is_tunnel_port(port);
}

/* Whether a packet may have more layers than the type that its head gave. */
static inline bool
may_go_deeper(const struct rte_mbuf *pkt, uint32_t type)
{
	static const uint8_t l2_lengths[RTE_PTYPE_L2_MASK + 1] = {
		[RTE_PTYPE_L2_ETHER] = RTE_ETHER_HDR_LEN,
		[RTE_PTYPE_L2_ETHER_VLAN] = RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN,
		[RTE_PTYPE_L2_ETHER_QINQ] = RTE_ETHER_HDR_LEN + 2 * RTE_VLAN_HLEN,
	};
	const uint32_t l2_length = l2_lengths[type & RTE_PTYPE_L2_MASK];
	const uint32_t l3 = type & RTE_PTYPE_L3_MASK, l4 = type & RTE_PTYPE_L4_MASK;

	if (likely(type == (RTE_PTYPE_L2_ETHER | RTE_PTYPE_L3_IPV4 | RTE_PTYPE_L4_UDP)))
		return leads_to_tunnel(pkt, RTE_ETHER_HDR_LEN + TACK_IPV4_LEN);
	if (l4 == 0)
		return l3 != 0 || l2_length == 0;
	if (l4 != RTE_PTYPE_L4_UDP)
		return l4 == RTE_PTYPE_L4_NONFRAG;
	if (l2_length == 0 || (l3 != RTE_PTYPE_L3_IPV4 && l3 != RTE_PTYPE_L3_IPV6))
		return true;
	return leads_to_tunnel(
		pkt, l2_length + (l3 == RTE_PTYPE_L3_IPV4 ? TACK_IPV4_LEN : TACK_IPV6_LEN));
}

void
tack_ptype_deepen(struct rte_mbuf *const *pkts, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		if (unlikely(may_go_deeper(pkts[i], pkts[i]->packet_type)))
			pkts[i]->packet_type = parse_whole(pkts[i]);
}

void
tack_ptype_burst(struct rte_mbuf **pkts, uint16_t count)
{
	for (uint16_t i = 0; i < count; i++) {
		struct rte_mbuf *pkt = pkts[i];
		uint32_t type = 0;

		if (likely(pkt->data_len >= TACK_PTYPE_WINDOW + WINDOW_SIZE))
			type = common_type(
				rte_pktmbuf_mtod_offset(pkt, const uint8_t *, TACK_PTYPE_WINDOW),
				pkt->pkt_len);
		pkt->packet_type =
			unlikely(type == 0 || may_go_deeper(pkt, type)) ? parse_whole(pkt) : type;
	}
}
