/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Checks a packet's Tx request, and says whether a device can be trusted with it. */

#include "request.h"

#include <errno.h>

#include <rte_tcp.h>
#include <rte_udp.h>

#include "tack_offload.h"
#include "tunnel.h"

#define TUNNELLED (RTE_MBUF_F_TX_OUTER_IPV4 | RTE_MBUF_F_TX_OUTER_IPV6 | RTE_MBUF_F_TX_TUNNEL_MASK)
/* With the PPP protocol's number at its shortest. */
#define PPPOE_LEN 7

/* The type of the tunnel that a packet's flags name, if it is one with offloads. */
static uint32_t
named_tunnel(const struct rte_mbuf *pkt)
{
	switch (pkt->ol_flags & RTE_MBUF_F_TX_TUNNEL_MASK) {
	case RTE_MBUF_F_TX_TUNNEL_VXLAN:
		return RTE_PTYPE_TUNNEL_VXLAN;
	case RTE_MBUF_F_TX_TUNNEL_GENEVE:
		return RTE_PTYPE_TUNNEL_GENEVE;
	case RTE_MBUF_F_TX_TUNNEL_GRE:
		return RTE_PTYPE_TUNNEL_GRE;
	default:
		return 0;
	}
}

static int
read_tso_request(const struct rte_mbuf *pkt, struct tack_request *request)
{
	if ((pkt->ol_flags & TUNNELLED) != 0 && named_tunnel(pkt) == 0)
		return -ENOTSUP;
	if ((pkt->ol_flags & TUNNELLED) != 0 && request->outer.l3 == 0)
		return -EINVAL;
	request->written = request->inner.l4 + pkt->l4_len;
	if (pkt->l4_len < TACK_TCP_LEN || pkt->tso_segsz == 0 || request->written > pkt->pkt_len ||
	    request->written > TACK_TX_MAX_HEADERS || request->inner.fragment ||
	    request->written - RTE_ETHER_HDR_LEN + pkt->tso_segsz > UINT16_MAX)
		return -EINVAL;
	if (pkt->pkt_len > request->written)
		request->frames = (pkt->pkt_len - request->written - 1) / pkt->tso_segsz + 1;
	return request->frames <= TACK_TSO_MAX_FRAMES ? 0 : -EINVAL;
}

/* A long l2_len may hide headers whose own sums and lengths cover what the request changes. */
static void
find_wrappers(const struct rte_mbuf *pkt, struct tack_request *request)
{
	struct tack_frame frame = tack_frame_of(pkt);
	struct tack_headers first;
	uint32_t inner = request->inner.l3;

	request->outer_limit = inner;
	tack_parse(&frame, &first);
	if (first.ether_type == RTE_BE16(RTE_ETHER_TYPE_PPPOE_SESSION) &&
	    first.shim + PPPOE_LEN <= inner)
		request->pppoe = first.shim;
	if ((first.layers & (TACK_LAYER_IPV4 | TACK_LAYER_IPV6)) == 0 || first.l4 > inner ||
	    !tack_find_datagram(pkt, first.l3, (first.layers & TACK_LAYER_IPV4) != 0, inner,
				&request->outer) ||
	    request->outer.fragment)
		request->outer.l3 = 0;
}

static int
read_ip_request(const struct rte_mbuf *pkt, struct tack_request *request)
{
	struct tack_datagram *inner = &request->inner;
	uint64_t asked = request->flags & RTE_MBUF_F_TX_L4_MASK;
	bool ipv4 = (pkt->ol_flags & (RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM)) != 0;
	bool ipv6 = (pkt->ol_flags & RTE_MBUF_F_TX_IPV6) != 0;
	uint32_t l3 = pkt->l2_len, l4;

	if (asked == RTE_MBUF_F_TX_SCTP_CKSUM)
		return -ENOTSUP;
	if ((pkt->ol_flags & TUNNELLED) != 0)
		l3 += pkt->outer_l2_len + pkt->outer_l3_len;
	l4 = l3 + pkt->l3_len;
	if (ipv4 == ipv6 || pkt->l3_len < (ipv4 ? TACK_IPV4_LEN : TACK_IPV6_LEN) ||
	    l3 < RTE_ETHER_HDR_LEN || l4 > pkt->pkt_len)
		return -EINVAL;
	if (!tack_find_datagram(pkt, l3, ipv4, l4, inner) && asked != 0)
		return -EINVAL;
	if (ipv4) {
		request->ip_header_len = (tack_read_be16(pkt, l3) >> 8 & RTE_IPV4_HDR_IHL_MASK) *
					 RTE_IPV4_IHL_MULTIPLIER;
		if (request->ip_header_len > pkt->l3_len)
			return -EINVAL;
		request->ip_header_len = RTE_MAX(request->ip_header_len, (uint32_t)TACK_IPV4_LEN);
	}
	inner->l4 = request->written = l4;
	inner->proto = asked == RTE_MBUF_F_TX_UDP_CKSUM ? IPPROTO_UDP : IPPROTO_TCP;
	/* The sum covers all of the fragments, so it was made before they were, and is left alone.
	 */
	if (inner->fragment)
		request->flags &= ~RTE_MBUF_F_TX_L4_MASK;
	else if (asked != 0)
		request->written += inner->proto == IPPROTO_UDP ? TACK_UDP_LEN : TACK_TCP_LEN;
	if (l3 >= RTE_ETHER_HDR_LEN + PPPOE_LEN)
		find_wrappers(pkt, request);
	return (request->flags & RTE_MBUF_F_TX_TCP_SEG) != 0 ? read_tso_request(pkt, request) : 0;
}

/* What the tunnel carries need not be IP, so only the outer lengths count. */
static int
read_outer_request(const struct rte_mbuf *pkt, struct tack_request *request)
{
	const bool ipv4 =
		(pkt->ol_flags & (RTE_MBUF_F_TX_OUTER_IPV4 | RTE_MBUF_F_TX_OUTER_IP_CKSUM)) != 0;
	const bool ipv6 = (pkt->ol_flags & RTE_MBUF_F_TX_OUTER_IPV6) != 0;
	const bool udp = (request->flags & RTE_MBUF_F_TX_OUTER_UDP_CKSUM) != 0;
	const uint32_t l3 = pkt->outer_l2_len, l4 = l3 + pkt->outer_l3_len;
	const uint32_t end = l4 + (udp ? TACK_UDP_LEN : 0);

	if (ipv4 == ipv6 || l3 < RTE_ETHER_HDR_LEN ||
	    pkt->outer_l3_len < (ipv4 ? TACK_IPV4_LEN : TACK_IPV6_LEN) || end > pkt->pkt_len ||
	    (request->inner.l3 != 0 && end > request->inner.l3) ||
	    !tack_find_datagram(pkt, l3, ipv4, l4, &request->outer))
		return -EINVAL;
	request->outer_limit = RTE_MAX(request->outer_limit, end);
	request->written = RTE_MAX(request->written, end);
	if (request->outer.fragment) {
		request->outer_limit = 0;
		return (request->flags & RTE_MBUF_F_TX_TCP_SEG) != 0 ? -EINVAL : 0;
	}
	return 0;
}

int
tack_read_request(const struct rte_mbuf *pkt, struct tack_request *request)
{
	int ret = 0;

	*request = (struct tack_request){
		.flags = pkt->ol_flags & TACK_TX_REQUESTS,
		.written = RTE_ETHER_HDR_LEN,
		.frames = 1,
	};
	if ((pkt->ol_flags & TACK_TX_UNOFFERED) != 0)
		return -ENOTSUP;
	if (request->flags == 0)
		return 0;
	if ((request->flags & RTE_MBUF_F_TX_TCP_SEG) != 0) {
		request->flags &= ~RTE_MBUF_F_TX_L4_MASK;
		request->flags |= RTE_MBUF_F_TX_TCP_CKSUM;
		if ((pkt->ol_flags & RTE_MBUF_F_TX_IPV4) != 0)
			request->flags |= RTE_MBUF_F_TX_IP_CKSUM;
	}
	if ((request->flags & ~(RTE_MBUF_F_TX_VLAN | TACK_TX_OUTER)) != 0)
		ret = read_ip_request(pkt, request);
	if (ret == 0 && (request->flags & TACK_TX_OUTER) != 0)
		ret = read_outer_request(pkt, request);
	return ret == 0 && request->written > pkt->pkt_len ? -EINVAL : ret;
}

int
tack_tx_check(const struct rte_mbuf *pkt)
{
	struct tack_request request;

	return tack_read_request(pkt, &request);
}

/* `length` is what the frame holds from `l4` on. */
static inline bool
l4_suits_device(const struct rte_mbuf *pkt, uint8_t proto, uint32_t l4, uint32_t length)
{
	const struct rte_tcp_hdr *tcp = rte_pktmbuf_mtod_offset(pkt, const void *, l4);
	const struct rte_udp_hdr *udp = (const void *)tcp;
	uint64_t asked = pkt->ol_flags & RTE_MBUF_F_TX_L4_MASK;

	if ((pkt->ol_flags & RTE_MBUF_F_TX_TCP_SEG) != 0)
		return proto == IPPROTO_TCP && pkt->l4_len >= TACK_TCP_LEN &&
		       l4 + pkt->l4_len <= pkt->data_len &&
		       pkt->l4_len == (tcp->data_off >> 4) * 4 && pkt->tso_segsz != 0 &&
		       length > pkt->l4_len && (asked == 0 || asked == RTE_MBUF_F_TX_TCP_CKSUM);
	if (asked == RTE_MBUF_F_TX_TCP_CKSUM)
		return proto == IPPROTO_TCP && l4 + TACK_TCP_LEN <= pkt->data_len;
	return asked == RTE_MBUF_F_TX_UDP_CKSUM && proto == IPPROTO_UDP &&
	       l4 + TACK_UDP_LEN <= pkt->data_len && rte_be_to_cpu_16(udp->dgram_len) == length;
}

/* The IP header lies at `l3`, after this EtherType, and in the first segment. */
static inline bool
ip_suits_device(const struct rte_mbuf *pkt, uint32_t l3, rte_be16_t type)
{
	const uint64_t flags = pkt->ol_flags;
	const uint32_t l4 = l3 + pkt->l3_len;
	uint32_t end;
	uint8_t proto;

	if ((flags & (RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IPV6)) == RTE_MBUF_F_TX_IPV4) {
		const struct rte_ipv4_hdr *ip = rte_pktmbuf_mtod_offset(pkt, const void *, l3);

		if (pkt->l3_len != TACK_IPV4_LEN || type != RTE_BE16(RTE_ETHER_TYPE_IPV4) ||
		    ip->version_ihl != RTE_IPV4_VHL_DEF)
			return false;
		if ((flags & (RTE_MBUF_F_TX_L4_MASK | RTE_MBUF_F_TX_TCP_SEG)) == 0)
			return true;
		if (tack_is_fragment(ip))
			return false;
		proto = ip->next_proto_id;
		end = l3 + rte_be_to_cpu_16(ip->total_length);
	} else {
		const struct rte_ipv6_hdr *ip = rte_pktmbuf_mtod_offset(pkt, const void *, l3);

		if ((flags & (RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IPV6 | RTE_MBUF_F_TX_IP_CKSUM)) !=
			    RTE_MBUF_F_TX_IPV6 ||
		    pkt->l3_len != TACK_IPV6_LEN || type != RTE_BE16(RTE_ETHER_TYPE_IPV6))
			return false;
		proto = ip->proto;
		end = l4 + rte_be_to_cpu_16(ip->payload_len);
	}
	/* Some devices would sum the padding too. Segmentation writes the lengths itself. */
	return (end == pkt->pkt_len || (flags & RTE_MBUF_F_TX_TCP_SEG) != 0) &&
	       l4_suits_device(pkt, proto, l4, pkt->pkt_len - l4);
}

bool
tack_tx_suits_device(const struct rte_mbuf *pkt)
{
	const uint64_t flags = pkt->ol_flags;
	const uint32_t l3 = pkt->l2_len;
	const unaligned_uint16_t *words = rte_pktmbuf_mtod(pkt, const unaligned_uint16_t *);

	if ((flags & TACK_TX_SCREENED) != 0)
		return false;
	if ((flags & TACK_TX_REQUESTS & ~RTE_MBUF_F_TX_VLAN) == 0)
		return (flags & RTE_MBUF_F_TX_VLAN) == 0 || pkt->data_len >= RTE_ETHER_HDR_LEN;
	if ((flags & TUNNELLED) != 0 || l3 + pkt->l3_len > pkt->data_len)
		return false;
	if (l3 != RTE_ETHER_HDR_LEN &&
	    (l3 != RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN || (flags & RTE_MBUF_F_TX_VLAN) != 0 ||
	     words[TACK_ADDRESSES_LEN / 2] != RTE_BE16(RTE_ETHER_TYPE_VLAN)))
		return false;
	return ip_suits_device(pkt, l3, words[l3 / 2 - 1]);
}

/* Bare IP after at most one tag, whose lengths are the frame's, and which has no UDP checksum. */
static bool
outer_suits_device(const struct rte_mbuf *pkt, const struct tack_headers *outer)
{
	const uint64_t flags = pkt->ol_flags;
	const uint32_t l3_type = outer->ptype & RTE_PTYPE_L3_MASK;
	const struct tack_datagram datagram = { .l3 = outer->l3,
						.ipv4 = l3_type == RTE_PTYPE_L3_IPV4 };
	const struct rte_udp_hdr *udp = rte_pktmbuf_mtod_offset(pkt, const void *, outer->l4);
	const bool cut = (flags & RTE_MBUF_F_TX_TCP_SEG) != 0;

	if ((!datagram.ipv4 && l3_type != RTE_PTYPE_L3_IPV6) ||
	    (outer->l3 != RTE_ETHER_HDR_LEN &&
	     (outer->l3 != RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN || (flags & RTE_MBUF_F_TX_VLAN) != 0 ||
	      tack_read_be16(pkt, TACK_ADDRESSES_LEN) != RTE_ETHER_TYPE_VLAN)))
		return false;
	if ((flags & RTE_MBUF_F_TX_OUTER_IP_CKSUM) != 0 &&
	    (!datagram.ipv4 || (flags & RTE_MBUF_F_TX_OUTER_IPV6) != 0 ||
	     pkt->outer_l2_len != outer->l3 || pkt->outer_l3_len != TACK_IPV4_LEN))
		return false;
	if (outer->ip_proto == IPPROTO_UDP &&
	    (udp->dgram_cksum != 0 ||
	     (!cut && outer->l4 + rte_be_to_cpu_16(udp->dgram_len) != pkt->pkt_len)))
		return false;
	return cut || tack_datagram_end(pkt, &datagram) == pkt->pkt_len;
}

bool
tack_tx_suits_tunnel_device(const struct rte_mbuf *pkt)
{
	const uint64_t flags = pkt->ol_flags;
	const uint32_t l3 = pkt->outer_l2_len + pkt->outer_l3_len + pkt->l2_len;
	const struct tack_frame head = { rte_pktmbuf_mtod(pkt, const uint8_t *), NULL,
					 pkt->data_len, pkt->data_len };
	struct tack_headers outer;
	struct tack_tunnel tunnel;

	if ((flags & (TACK_TX_UNOFFERED | RTE_MBUF_F_TX_OUTER_UDP_CKSUM)) != 0)
		return false;
	tack_parse(&head, &outer);
	if (!tack_parse_tunnel(&head, &outer, &tunnel) || tunnel.ptype != named_tunnel(pkt) ||
	    tunnel.elaborate || !outer_suits_device(pkt, &outer))
		return false;
	if ((flags & TACK_TX_REQUESTS & ~(RTE_MBUF_F_TX_VLAN | TACK_TX_OUTER)) == 0)
		return true;
	return l3 == tunnel.inner.l3 && l3 <= tunnel.payload + RTE_ETHER_HDR_LEN &&
	       l3 + pkt->l3_len <= pkt->data_len &&
	       ip_suits_device(pkt, l3, tunnel.inner.ether_type);
}
