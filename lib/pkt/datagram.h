/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What an IP packet's options and extension headers mean for its transport's checksum. */

#ifndef TACK_PKT_DATAGRAM_H
#define TACK_PKT_DATAGRAM_H

#include "parse.h"

/* Offsets are from the frame's start. */
struct tack_datagram {
	uint32_t l3;
	uint32_t l4;
	uint32_t src;	    /* the first sender's address */
	uint32_t dst;	    /* the last receiver's, less its first `dst_elided` bytes */
	uint8_t dst_elided; /* these are as in the IPv6 header's destination */
	uint8_t proto;
	bool ipv4;
	bool fragment;
	bool unsure; /* of the addresses: a route cannot be read */
};

/*
 * Follows the headers from `l3`, which must have a whole fixed header before `limit`. That lies
 * within the packet. Returns false if they go on beyond it. It stops at a fragment's header.
 */
bool tack_find_datagram(const struct rte_mbuf *pkt, uint32_t l3, bool ipv4, uint32_t limit,
			struct tack_datagram *datagram);

/* Bytes beyond the packet read as 0. */
static inline uint16_t
tack_read_be16(const struct rte_mbuf *pkt, uint32_t offset)
{
	uint8_t scratch[2];
	const uint8_t *bytes = rte_pktmbuf_read(pkt, offset, sizeof(scratch), scratch);

	return bytes != NULL ? bytes[0] << 8 | bytes[1] : 0;
}

/* Where the IP header says that its packet ends. Ethernet's padding lies beyond. */
static inline uint32_t
tack_datagram_end(const struct rte_mbuf *pkt, const struct tack_datagram *datagram)
{
	if (datagram->ipv4)
		return datagram->l3 +
		       tack_read_be16(pkt,
				      datagram->l3 + offsetof(struct rte_ipv4_hdr, total_length));
	return datagram->l3 + TACK_IPV6_LEN +
	       tack_read_be16(pkt, datagram->l3 + offsetof(struct rte_ipv6_hdr, payload_len));
}

#endif /* TACK_PKT_DATAGRAM_H */
