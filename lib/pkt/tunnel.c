/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Finds what a tunnel carries, trusting none of the frame's bytes. Any thread may call it. */

#include "tunnel.h"

#include <netinet/in.h>
#include <string.h>

#include <rte_udp.h>

#define WORD 4
#define VXLAN_LEN 8
#define GENEVE_LEN 8
#define GENEVE_VERSION 0xc0
#define GENEVE_OPTION_WORDS 0x3f
/* In GRE's first byte; each of the first three adds a word. */
#define GRE_CHECKSUM 0x80
#define GRE_KEY 0x20
#define GRE_SEQUENCE 0x10
#define GRE_ROUTING 0x40
#define GRE_VERSION 0x07 /* in the second */
#define INNER_L4_SHIFT 16

/* A reader gets the header's first word, and returns its length, or 0 if it is no such header. */
typedef uint32_t (*reader_t)(const uint8_t word[WORD], struct tack_tunnel *tunnel);

/* RFC 7348. Like a NIC, it goes by the port alone. */
static uint32_t
read_vxlan(const uint8_t word[WORD] __rte_unused, struct tack_tunnel *tunnel)
{
	tunnel->carries = RTE_BE16(RTE_ETHER_TYPE_TEB);
	return VXLAN_LEN;
}

/* RFC 8926. */
static uint32_t
read_geneve(const uint8_t word[WORD], struct tack_tunnel *tunnel)
{
	memcpy(&tunnel->carries, word + 2, sizeof(tunnel->carries));
	tunnel->elaborate = (word[0] & GENEVE_OPTION_WORDS) != 0;
	return (word[0] & GENEVE_VERSION) != 0
		       ? 0
		       : GENEVE_LEN + (word[0] & GENEVE_OPTION_WORDS) * WORD;
}

/* RFCs 2784 and 2890. */
static uint32_t
read_gre(const uint8_t word[WORD], struct tack_tunnel *tunnel)
{
	if ((word[0] & GRE_ROUTING) != 0 || (word[1] & GRE_VERSION) != 0)
		return 0;
	memcpy(&tunnel->carries, word + 2, sizeof(tunnel->carries));
	tunnel->elaborate = (word[0] & (GRE_CHECKSUM | GRE_SEQUENCE)) != 0;
	return WORD * (1 + __builtin_popcount(word[0] & (GRE_CHECKSUM | GRE_KEY | GRE_SEQUENCE)));
}

static const struct kind {
	uint8_t proto;
	rte_be16_t port; /* of UDP's destination */
	uint32_t ptype;
	reader_t read;
} kinds[] = {
	{ IPPROTO_UDP, RTE_BE16(TACK_VXLAN_PORT), RTE_PTYPE_TUNNEL_VXLAN, read_vxlan },
	{ IPPROTO_UDP, RTE_BE16(TACK_GENEVE_PORT), RTE_PTYPE_TUNNEL_GENEVE, read_geneve },
	{ IPPROTO_GRE, 0, RTE_PTYPE_TUNNEL_GRE, read_gre },
};

static const struct kind *
find_kind(const struct tack_frame *frame, const struct tack_headers *outer, uint32_t *header)
{
	const uint32_t l4 = outer->ptype & RTE_PTYPE_L4_MASK;
	rte_be16_t port = 0, scratch;

	*header = outer->l4;
	if (l4 == RTE_PTYPE_L4_UDP) {
		const void *bytes =
			tack_frame_read(frame, outer->l4 + offsetof(struct rte_udp_hdr, dst_port),
					sizeof(port), &scratch);

		if (bytes == NULL)
			return NULL;
		memcpy(&port, bytes, sizeof(port));
		*header += TACK_UDP_LEN;
	} else if (l4 != RTE_PTYPE_L4_NONFRAG) {
		return NULL;
	}
	for (const struct kind *kind = kinds; kind < kinds + RTE_DIM(kinds); kind++)
		if (kind->proto == outer->ip_proto && kind->port == port)
			return kind;
	return NULL;
}

bool
tack_parse_tunnel(const struct tack_frame *frame, const struct tack_headers *outer,
		  struct tack_tunnel *tunnel)
{
	uint8_t scratch[WORD];
	uint32_t header, length;
	const struct kind *kind = find_kind(frame, outer, &header);
	const uint8_t *word = kind != NULL ? tack_frame_read(frame, header, WORD, scratch) : NULL;

	if (word == NULL)
		return false;
	*tunnel = (struct tack_tunnel){ .ptype = kind->ptype, .header = header };
	length = kind->read(word, tunnel);
	if (length == 0 || header + length > frame->length)
		return false;
	tunnel->payload = header + length;
	tack_parse_at(frame, tunnel->payload, tunnel->carries, &tunnel->inner);
	return true;
}

uint32_t
tack_tunnel_ptype(const struct tack_headers *outer, const struct tack_tunnel *tunnel)
{
	static const uint32_t l2s[RTE_PTYPE_L2_MASK + 1] = {
		[RTE_PTYPE_L2_ETHER] = RTE_PTYPE_INNER_L2_ETHER,
		[RTE_PTYPE_L2_ETHER_VLAN] = RTE_PTYPE_INNER_L2_ETHER_VLAN,
		[RTE_PTYPE_L2_ETHER_QINQ] = RTE_PTYPE_INNER_L2_ETHER_QINQ,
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
	return (outer->ptype & ~absent) | tunnel->ptype | l2s[inner & RTE_PTYPE_L2_MASK] |
	       l3s[(inner & RTE_PTYPE_L3_MASK) >> 4] |
	       (inner & RTE_PTYPE_L4_MASK) << INNER_L4_SHIFT;
}

bool
tack_parse_inner_key(const struct rte_mbuf *pkt, struct tack_flow_key *key)
{
	const struct tack_frame frame = tack_frame_of(pkt);
	struct tack_headers outer;
	struct tack_tunnel tunnel;

	tack_parse(&frame, &outer);
	if (!tack_parse_tunnel(&frame, &outer, &tunnel))
		return false;
	memset(key, 0, sizeof(*key));
	tack_read_key(&frame, &tunnel.inner, key);
	return true;
}
