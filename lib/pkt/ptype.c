/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Packet types: the cache's slow half, and whole bursts. A cache belongs to one thread. */

#include "tack_ptype.h"

#include <netinet/in.h>

#include "parse.h"

/*
 * Misses in a row with one type before the cache takes it. On mixed traffic the cache thus stays
 * empty, and its test stays predictable.
 */
#define RUN_TO_CACHE 6

const uint32_t tack_ptypes[TACK_PTYPE_COUNT + 1] = {
	RTE_PTYPE_TUNNEL_VXLAN,
	RTE_PTYPE_TUNNEL_GENEVE,
	RTE_PTYPE_TUNNEL_GRE,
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
	uint8_t *inner = mask + (headers->l3 - RTE_ETHER_HDR_LEN);
	uint32_t l3_type = headers->ptype & RTE_PTYPE_L3_MASK;
	uint32_t shortest = headers->l3;

	if (headers->ptype == RTE_PTYPE_UNKNOWN || inner > mask + RTE_VLAN_HLEN)
		return;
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

void
tack_ptype_burst(struct rte_mbuf **pkts, uint16_t count)
{
	for (uint16_t i = 0; i < count; i++) {
		struct tack_frame frame = tack_frame_of(pkts[i]);
		struct tack_headers headers = { 0 };

		if (likely(frame.head_length >= TACK_PTYPE_WINDOW + WINDOW_SIZE))
			headers.ptype = common_type(frame.head + TACK_PTYPE_WINDOW, frame.length);
		if (unlikely(headers.ptype == 0))
			tack_parse(&frame, &headers);
		pkts[i]->packet_type = headers.ptype;
	}
}
