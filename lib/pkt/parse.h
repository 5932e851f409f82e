/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The one parser behind packet types, rules, RSS and checksum status. It keeps no state. */

#ifndef TACK_PKT_PARSE_H
#define TACK_PKT_PARSE_H

#include <stdbool.h>
#include <stdint.h>

#include <rte_ip.h>
#include <rte_mbuf.h>

#include "tack_steering.h"

/* Lengths of fixed headers. */
#define TACK_IPV4_LEN 20
#define TACK_IPV6_LEN 40
#define TACK_TCP_LEN 20
#define TACK_UDP_LEN 8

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
	uint32_t l3;
	uint32_t l4;
	rte_be16_t ether_type;
	rte_be16_t vlan_tci;
	uint8_t layers;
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

static inline bool
tack_is_fragment(const struct rte_ipv4_hdr *ip)
{
	return (ip->fragment_offset & RTE_BE16(RTE_IPV4_HDR_MF_FLAG | RTE_IPV4_HDR_OFFSET_MASK)) !=
	       0;
}

void tack_parse(const struct tack_frame *frame, struct tack_headers *headers);
/* From an offset, at which an EtherType says what lies. RTE_ETHER_TYPE_TEB is Ethernet. */
void tack_parse_at(const struct tack_frame *frame, uint32_t offset, rte_be16_t ether_type,
		   struct tack_headers *headers);
/* Fills in a zeroed key, all but Ethernet's addresses. */
void tack_read_key(const struct tack_frame *frame, const struct tack_headers *headers,
		   struct tack_flow_key *key);
void tack_parse_key(const struct rte_mbuf *pkt, struct tack_flow_key *key);

#endif /* TACK_PKT_PARSE_H */
