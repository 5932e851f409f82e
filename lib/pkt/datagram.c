/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Finds the addresses that a transport's checksum covers. It trusts none of the packet's bytes. */

#include "datagram.h"

#include <netinet/in.h>

#define IPV4_ADDRESS_LEN 4
#define IPV6_ADDRESS_LEN 16
#define EXTENSION_UNIT 8
#define AUTHENTICATION_UNIT 4
/* Bounds the work that one packet can cause. */
#define MAX_EXTENSIONS 64

enum ipv4_option {
	OPTION_END = 0,
	OPTION_NOP = 1,
	OPTION_LOOSE_ROUTE = 131,
	OPTION_STRICT_ROUTE = 137,
};

enum ipv6_option {
	OPTION_PAD1 = 0,
	OPTION_HOME_ADDRESS = 201,
};

enum routing_type {
	ROUTING_SOURCE = 0,
	ROUTING_MOBILE = 2,
	ROUTING_RPL = 3,
	ROUTING_SEGMENTS = 4,
};

static uint8_t
read_byte(const struct rte_mbuf *pkt, uint32_t offset)
{
	uint8_t scratch;
	const uint8_t *byte = rte_pktmbuf_read(pkt, offset, 1, &scratch);

	return byte != NULL ? *byte : 0;
}

/* RFC 791: until its pointer has passed its end, a source route ends in the destination. */
static void
read_ipv4_options(const struct rte_mbuf *pkt, struct tack_datagram *datagram)
{
	for (uint32_t at = datagram->l3 + TACK_IPV4_LEN, length; at < datagram->l4; at += length) {
		uint8_t type = read_byte(pkt, at);

		if (type == OPTION_END)
			return;
		length = type == OPTION_NOP ? 1 : read_byte(pkt, at + 1);
		if ((type != OPTION_NOP && length < 2) || at + length > datagram->l4) {
			datagram->unsure = true;
			return;
		}
		if (type != OPTION_LOOSE_ROUTE && type != OPTION_STRICT_ROUTE)
			continue;

		uint8_t pointer = read_byte(pkt, at + 2);

		if (length % IPV4_ADDRESS_LEN != 3 || pointer == 0 ||
		    pointer % IPV4_ADDRESS_LEN != 0)
			datagram->unsure = true;
		else if (pointer < length)
			datagram->dst = at + length - IPV4_ADDRESS_LEN;
		return;
	}
}

/* RFC 8200, 8.1: while a routing header has segments left, the last stop is in it. */
static void
read_route(const struct rte_mbuf *pkt, struct tack_datagram *datagram, uint32_t length)
{
	uint32_t at = datagram->l4, from_end = IPV6_ADDRESS_LEN;
	uint8_t type = read_byte(pkt, at + 2), elided = 0;

	if (read_byte(pkt, at + 3) == 0)
		return;
	if (type == ROUTING_RPL) {
		/* RFC 6554: the last address lacks CmprE bytes, and Pad bytes follow it. */
		elided = read_byte(pkt, at + 4) & 0xf;
		from_end += (read_byte(pkt, at + 5) >> 4) - elided;
	}
	if (length < EXTENSION_UNIT + from_end ||
	    (type != ROUTING_SOURCE && type != ROUTING_MOBILE && type != ROUTING_RPL &&
	     type != ROUTING_SEGMENTS)) {
		datagram->unsure = true;
		return;
	}
	/* RFC 8754 lists the segments backwards. */
	datagram->dst = at + (type == ROUTING_SEGMENTS ? EXTENSION_UNIT : length - from_end);
	datagram->dst_elided = elided;
}

/* RFC 6275, 6.3: a mobile node's transport knows only its home address. */
static void
read_destination_options(const struct rte_mbuf *pkt, struct tack_datagram *datagram,
			 uint32_t length)
{
	uint32_t end = datagram->l4 + length;

	for (uint32_t at = datagram->l4 + 2; at < end; at += length) {
		uint8_t type = read_byte(pkt, at);

		length = type == OPTION_PAD1 ? 1 : 2 + read_byte(pkt, at + 1);
		if (at + length > end ||
		    (type == OPTION_HOME_ADDRESS && length != 2 + IPV6_ADDRESS_LEN))
			datagram->unsure = true;
		else if (type == OPTION_HOME_ADDRESS)
			datagram->src = at + 2;
	}
}

static inline bool
is_extension(const struct tack_datagram *datagram)
{
	return datagram->proto == IPPROTO_AH ||
	       (!datagram->ipv4 && tack_is_extension(datagram->proto));
}

static bool
pass_extensions(const struct rte_mbuf *pkt, uint32_t limit, struct tack_datagram *datagram)
{
	for (unsigned int i = 0; is_extension(datagram) && !datagram->fragment; i++) {
		uint32_t at = datagram->l4, units = read_byte(pkt, at + 1);
		uint32_t length = (units + 1) * EXTENSION_UNIT;

		if (datagram->proto == IPPROTO_FRAGMENT)
			length = EXTENSION_UNIT;
		else if (datagram->proto == IPPROTO_AH)
			length = (units + 2) * AUTHENTICATION_UNIT;
		if (i == MAX_EXTENSIONS || at + length > limit)
			return false;
		if (datagram->proto == IPPROTO_ROUTING)
			read_route(pkt, datagram, length);
		else if (datagram->proto == IPPROTO_DSTOPTS)
			read_destination_options(pkt, datagram, length);
		else if (datagram->proto == IPPROTO_FRAGMENT) /* RFC 6946: one may be the whole */
			datagram->fragment =
				(tack_read_be16(pkt, at + 2) & RTE_IPV6_FRAG_USED_MASK) != 0;
		datagram->proto = read_byte(pkt, at);
		datagram->l4 += length;
	}
	return true;
}

bool
tack_find_datagram(const struct rte_mbuf *pkt, uint32_t l3, bool ipv4, uint32_t limit,
		   struct tack_datagram *datagram)
{
	*datagram = (struct tack_datagram){ .l3 = l3, .ipv4 = ipv4 };
	if (ipv4) {
		struct rte_ipv4_hdr scratch;
		const struct rte_ipv4_hdr *ip =
			rte_pktmbuf_read(pkt, l3, sizeof(scratch), &scratch);

		if (ip == NULL)
			return false;
		datagram->l4 = l3 + RTE_MAX(rte_ipv4_hdr_len(ip), TACK_IPV4_LEN);
		datagram->src = l3 + offsetof(struct rte_ipv4_hdr, src_addr);
		datagram->dst = l3 + offsetof(struct rte_ipv4_hdr, dst_addr);
		datagram->proto = ip->next_proto_id;
		datagram->fragment = tack_is_fragment(ip);
		if (datagram->l4 > limit)
			return false;
		read_ipv4_options(pkt, datagram);
	} else {
		datagram->l4 = l3 + TACK_IPV6_LEN;
		datagram->src = l3 + offsetof(struct rte_ipv6_hdr, src_addr);
		datagram->dst = l3 + offsetof(struct rte_ipv6_hdr, dst_addr);
		datagram->proto = read_byte(pkt, l3 + offsetof(struct rte_ipv6_hdr, proto));
	}
	return pass_extensions(pkt, limit, datagram);
}
