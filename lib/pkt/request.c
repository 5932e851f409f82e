/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Checks a packet's Tx request, and says whether a device can be trusted with it. */

#include "request.h"

#include <errno.h>

#include <rte_tcp.h>
#include <rte_udp.h>

#include "tack_offload.h"

#define TUNNELLED (RTE_MBUF_F_TX_OUTER_IPV4 | RTE_MBUF_F_TX_OUTER_IPV6 | RTE_MBUF_F_TX_TUNNEL_MASK)
/* With the PPP protocol's number at its shortest. */
#define PPPOE_LEN 7

static int
read_tso_request(const struct rte_mbuf *pkt, struct tack_request *request)
{
	if ((pkt->ol_flags & TUNNELLED) != 0)
		return -ENOTSUP;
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

	tack_parse(&frame, &first);
	if (first.ether_type == RTE_BE16(RTE_ETHER_TYPE_PPPOE_SESSION) &&
	    first.l3 + PPPOE_LEN <= inner)
		request->pppoe = first.l3;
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
	if (request->flags != RTE_MBUF_F_TX_VLAN)
		ret = read_ip_request(pkt, request);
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

bool
tack_tx_suits_device(const struct rte_mbuf *pkt)
{
	const uint64_t flags = pkt->ol_flags;
	const uint32_t l3 = pkt->l2_len, l4 = l3 + pkt->l3_len;
	const unaligned_uint16_t *words = rte_pktmbuf_mtod(pkt, const unaligned_uint16_t *);
	uint32_t end;
	uint8_t proto;

	if ((flags & TACK_TX_UNOFFERED) != 0)
		return false;
	if ((flags & TACK_TX_REQUESTS & ~RTE_MBUF_F_TX_VLAN) == 0)
		return (flags & RTE_MBUF_F_TX_VLAN) == 0 || pkt->data_len >= RTE_ETHER_HDR_LEN;
	if ((flags & TUNNELLED) != 0 || l4 > pkt->data_len)
		return false;
	if (l3 != RTE_ETHER_HDR_LEN &&
	    (l3 != RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN || (flags & RTE_MBUF_F_TX_VLAN) != 0 ||
	     words[TACK_ADDRESSES_LEN / 2] != RTE_BE16(RTE_ETHER_TYPE_VLAN)))
		return false;
	if ((flags & (RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IPV6)) == RTE_MBUF_F_TX_IPV4) {
		const struct rte_ipv4_hdr *ip = rte_pktmbuf_mtod_offset(pkt, const void *, l3);

		if (pkt->l3_len != TACK_IPV4_LEN ||
		    words[l3 / 2 - 1] != RTE_BE16(RTE_ETHER_TYPE_IPV4) ||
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
		    pkt->l3_len != TACK_IPV6_LEN ||
		    words[l3 / 2 - 1] != RTE_BE16(RTE_ETHER_TYPE_IPV6))
			return false;
		proto = ip->proto;
		end = l4 + rte_be_to_cpu_16(ip->payload_len);
	}
	/* Some devices would sum the padding too. Segmentation writes the lengths itself. */
	return (end == pkt->pkt_len || (flags & RTE_MBUF_F_TX_TCP_SEG) != 0) &&
	       l4_suits_device(pkt, proto, l4, pkt->pkt_len - l4);
}
