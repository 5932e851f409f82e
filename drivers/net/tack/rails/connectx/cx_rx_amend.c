/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Settles in software what a CQE leaves open, or may have wrong. Burst side. */

#include <rte_ip.h>
#include <rte_udp.h>

#include <tack_flow_key.h>
#include <tack_offload.h>
#include <tack_ptype.h>

#include "cx_rx.h"

static inline bool
is_tag(rte_be16_t type)
{
	return type == RTE_BE16(RTE_ETHER_TYPE_VLAN) || type == RTE_BE16(RTE_ETHER_TYPE_QINQ);
}

/* The EtherType that ends at this offset. */
static inline rte_be16_t
type_before(const struct rte_mbuf *pkt, uint32_t offset)
{
	return *rte_pktmbuf_mtod_offset(pkt, const unaligned_uint16_t *,
					offset - sizeof(rte_be16_t));
}

/*
 * For TCP or UDP. Options and extension headers may hold the address that the sum is meant to
 * cover, and UDP has a length of its own.
 */
static inline bool
has_bare_headers(const struct rte_mbuf *pkt)
{
	uint32_t l3 = RTE_ETHER_HDR_LEN, l4, payload;
	const struct rte_udp_hdr *udp;
	uint8_t protocol;

	while (unlikely(is_tag(type_before(pkt, l3))) && l3 + RTE_VLAN_HLEN <= pkt->data_len)
		l3 += RTE_VLAN_HLEN;
	if (type_before(pkt, l3) == RTE_BE16(RTE_ETHER_TYPE_IPV4)) {
		const struct rte_ipv4_hdr *ip = rte_pktmbuf_mtod_offset(pkt, const void *, l3);

		l4 = l3 + sizeof(*ip);
		if (l4 + sizeof(*udp) > pkt->data_len || ip->version_ihl != RTE_IPV4_VHL_DEF)
			return false;
		protocol = ip->next_proto_id;
		payload = rte_be_to_cpu_16(ip->total_length) - sizeof(*ip);
	} else {
		const struct rte_ipv6_hdr *ip = rte_pktmbuf_mtod_offset(pkt, const void *, l3);

		l4 = l3 + sizeof(*ip);
		if (l4 + sizeof(*udp) > pkt->data_len)
			return false;
		protocol = ip->proto;
		payload = rte_be_to_cpu_16(ip->payload_len);
	}
	udp = rte_pktmbuf_mtod_offset(pkt, const void *, l4);
	/* What a sum of 0 means is software's to say, so that all rails agree. */
	return protocol == IPPROTO_TCP ||
	       (protocol == IPPROTO_UDP && rte_be_to_cpu_16(udp->dgram_len) == payload &&
		udp->dgram_cksum != 0);
}

/* For TCP or UDP: whether there may be a tag before IP, or a tunnel after it. */
static inline bool
has_more_layers(const struct rte_mbuf *pkt)
{
	const uint8_t *ip = rte_pktmbuf_mtod_offset(pkt, const uint8_t *, RTE_ETHER_HDR_LEN);
	const bool ipv4 = ip[0] == RTE_IPV4_VHL_DEF;
	const uint32_t end = RTE_ETHER_HDR_LEN + offsetof(struct rte_udp_hdr, dgram_len) +
			     (ipv4 ? sizeof(struct rte_ipv4_hdr) : sizeof(struct rte_ipv6_hdr));

	if (is_tag(type_before(pkt, RTE_ETHER_HDR_LEN)))
		return true;
	if ((pkt->packet_type & RTE_PTYPE_L4_MASK) != RTE_PTYPE_L4_UDP)
		return false;
	return (!ipv4 &&
		(ip[0] >> 4 != 6 || ip[offsetof(struct rte_ipv6_hdr, proto)] != IPPROTO_UDP)) ||
	       end > pkt->data_len || tack_is_tunnel_port(type_before(pkt, end));
}

static inline void
amend_outer(const struct cx_rq *rq, struct rte_mbuf **pkts, uint16_t count)
{
	/* A clear check bit does not say that a sum is bad. */
	if ((rq->unmet & CX_CHECKS) != 0) {
		tack_rx_checksums(pkts, count);
	} else if ((rq->unmet & CX_NEEDS_BARE_HEADERS) != 0) {
		for (uint16_t i = 0; i < count; i++)
			if (unlikely(!has_bare_headers(pkts[i])))
				tack_rx_checksums(&pkts[i], 1);
	}
	if ((rq->unmet & CX_NEEDS_PARSING) != 0) {
		tack_ptype_burst(pkts, count);
	} else if ((rq->unmet & CX_NEEDS_NO_TAG) != 0) {
		for (uint16_t i = 0; i < count; i++)
			if (unlikely(has_more_layers(pkts[i])))
				tack_ptype_burst(&pkts[i], 1);
	}
}

void
cx_rx_amend(const struct cx_rq *rq, struct rte_mbuf **pkts, uint16_t count)
{
	if (rq->flow_tag != 0 && rq->flow_tag != CX_FLOW_TAG_MASK) {
		for (uint16_t i = 0; i < count; i++) {
			pkts[i]->ol_flags |= RTE_MBUF_F_RX_FDIR | RTE_MBUF_F_RX_FDIR_ID;
			pkts[i]->hash.fdir.hi = rq->flow_tag - 1;
		}
	}
	if ((rq->unmet & CX_NEEDS_TIMESTAMP) != 0)
		tack_stamp(&rq->timestamps, pkts, count, rte_be_to_cpu_64(rq->timestamp));
	if (likely((rq->unmet & CX_NEEDS_LOOK_INSIDE) == 0)) {
		amend_outer(rq, pkts, count);
		return;
	}
	/* A CQE says neither which tunnel it is, nor whether the outer sums are good. */
	for (uint16_t i = 0; i < count; i++)
		if (!tack_rx_tunnel(pkts[i], rq->tunnel_work | ((rq->unmet & CX_INNER_IS_GOOD) != 0
									? TACK_TUNNEL_VOUCHED
									: 0)))
			amend_outer(rq, &pkts[i], 1);
}
