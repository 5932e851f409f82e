/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The one parser behind packet types, rules, RSS and checksum status. It keeps no state. */

#ifndef TACK_PKT_PARSE_H
#define TACK_PKT_PARSE_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

#include <rte_ip.h>
#include <rte_mbuf.h>
#include <rte_udp.h>

#include "tack_flow_key.h"

/* Lengths of fixed headers. */
#define TACK_IPV4_LEN 20
#define TACK_IPV6_LEN 40
#define TACK_TCP_LEN 20
#define TACK_UDP_LEN 8
#define TACK_MPLS_LEN 4
#define TACK_PPPOE_LEN 6

#define TACK_FRAGMENT_BITS RTE_BE16(RTE_IPV4_HDR_MF_FLAG | RTE_IPV4_HDR_OFFSET_MASK)

typedef uint64_t tack_any_uint64 __attribute__((aligned(1), may_alias));
typedef uint32_t tack_any_uint32 __attribute__((aligned(1), may_alias));

/* Over the packets of a burst whose bits are set. */
#define TACK_FOR_EACH_BIT(i, set)                                                                  \
	for (uint64_t i##_left = (set), i; i##_left != 0 && ((i) = rte_bsf64(i##_left), true);     \
	     i##_left &= i##_left - 1)

/* A frame of which `head_length` bytes lie at `head`, and the rest, if known, in a chain. */
struct tack_frame {
	const uint8_t *head;
	const struct rte_mbuf *chain;
	uint32_t head_length;
	uint32_t length;
};

/* Offsets are from the frame's start, and valid only for the layers found. */
struct tack_headers {
	uint32_t ptype;
	uint32_t shim; /* after the tags, where MPLS or PPPoE would begin */
	uint32_t l3;
	uint32_t l4;
	rte_be16_t ether_type;
	rte_be16_t vlan_tci;
	uint8_t layers;
	uint8_t traits;
	uint8_t ip_proto;
};

static inline struct tack_frame
tack_frame_of(const struct rte_mbuf *pkt)
{
	return (struct tack_frame){
		.head = rte_pktmbuf_mtod(pkt, const uint8_t *),
		.chain = pkt,
		.head_length = pkt->data_len,
		.length = pkt->pkt_len,
	};
}

/* Returns the bytes where they lie, or gathered in `scratch`, or NULL if they cannot be had. */
static inline const void *
tack_frame_read(const struct tack_frame *frame, uint32_t offset, uint32_t length, void *scratch)
{
	if (likely(offset + length <= frame->head_length))
		return frame->head + offset;
	if (frame->chain == NULL)
		return NULL;
	return rte_pktmbuf_read(frame->chain, offset, length, scratch);
}

/* Returns false, and leaves `to` as it is, if they cannot be had. */
static inline bool
tack_frame_copy(const struct tack_frame *frame, uint32_t offset, void *to, uint32_t length)
{
	const void *bytes = tack_frame_read(frame, offset, length, to);

	if (bytes != NULL)
		memmove(to, bytes, length);
	return bytes != NULL;
}

/* The EtherType of the IP header there, by its version, or 0. */
static inline rte_be16_t
tack_ip_type_at(const struct tack_frame *frame, uint32_t offset)
{
	uint8_t first = 0;

	tack_frame_copy(frame, offset, &first, sizeof(first));
	if (first >> 4 == 4)
		return RTE_BE16(RTE_ETHER_TYPE_IPV4);
	return first >> 4 == 6 ? RTE_BE16(RTE_ETHER_TYPE_IPV6) : 0;
}

/* From the two bytes that begin PPP. An odd first one is all of a compressed protocol. */
static inline rte_be16_t
tack_ppp_proto(rte_be16_t bytes)
{
	return (bytes & RTE_BE16(0x100)) != 0 ? rte_cpu_to_be_16(rte_be_to_cpu_16(bytes) >> 8)
					      : bytes;
}

static inline bool
tack_is_vlan(rte_be16_t ether_type)
{
	return ether_type == RTE_BE16(RTE_ETHER_TYPE_VLAN) ||
	       ether_type == RTE_BE16(RTE_ETHER_TYPE_QINQ);
}

static inline bool
tack_is_extension(uint8_t proto)
{
	return proto == IPPROTO_HOPOPTS || proto == IPPROTO_ROUTING || proto == IPPROTO_FRAGMENT ||
	       proto == IPPROTO_DSTOPTS;
}

/* A plain packet is untagged IPv4 with no option, and holds this much in its first segment. */
#define TACK_PLAIN_LENGTH (RTE_ETHER_HDR_LEN + TACK_IPV4_LEN + TACK_TCP_LEN)

/* Returns a plain packet's IPv4 header, or NULL. */
static inline const struct rte_ipv4_hdr *
tack_plain_ipv4(const struct rte_mbuf *pkt)
{
	const struct rte_ether_hdr *ether = rte_pktmbuf_mtod(pkt, const struct rte_ether_hdr *);
	const struct rte_ipv4_hdr *ip = (const void *)(ether + 1);

	if (pkt->data_len < TACK_PLAIN_LENGTH ||
	    ether->ether_type != RTE_BE16(RTE_ETHER_TYPE_IPV4) ||
	    ip->version_ihl != RTE_IPV4_VHL_DEF)
		return NULL;
	return ip;
}

/* For a plain packet: whether it is TCP, or UDP that, if that matters, leads into no tunnel. */
static inline bool
tack_is_bare_transport(const struct rte_mbuf *pkt, bool tunnels_matter)
{
	const struct rte_ipv4_hdr *ip =
		rte_pktmbuf_mtod_offset(pkt, const void *, RTE_ETHER_HDR_LEN);
	const struct rte_udp_hdr *udp = (const void *)(ip + 1);

	return ip->next_proto_id == IPPROTO_TCP ||
	       (ip->next_proto_id == IPPROTO_UDP &&
		!(tunnels_matter && tack_is_tunnel_port(udp->dst_port)));
}

static inline bool
tack_is_fragment(const struct rte_ipv4_hdr *ip)
{
	return (ip->fragment_offset & TACK_FRAGMENT_BITS) != 0;
}

void tack_parse(const struct tack_frame *frame, struct tack_headers *headers);
/* From an offset, at which an EtherType says what lies. RTE_ETHER_TYPE_TEB is Ethernet. */
void tack_parse_at(const struct tack_frame *frame, uint32_t offset, rte_be16_t ether_type,
		   struct tack_headers *headers);

#endif /* TACK_PKT_PARSE_H */
