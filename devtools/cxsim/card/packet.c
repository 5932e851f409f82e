/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Parses frames, checks and fills in checksums, and hashes. No state.
 */
#include "packet.h"

#include <endian.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <string.h>

#include "formats.h"

#define IPV4_AT(field) offsetof(struct iphdr, field)
#define IPV6_AT(field) offsetof(struct ip6_hdr, field)
#define TCP_AT(field) offsetof(struct tcphdr, field)
#define TCP_OFFSET_AT 12
#define TCP_CWR 0x80
#define FLOW_LABEL_MASK 0xfffff
#define VXLAN_PORT 4789
#define VXLAN_SIZE 8
#define GENEVE_PORT 6081
#define GENEVE_SIZE 8
#define GRE_SIZE 4
#define GRE_OPTIONAL 0xb0 /* checksum, key and sequence number: a word each */

/* Headers need not be aligned, so they are read by offset. */
static uint16_t
get16(const uint8_t *at)
{
	return at[0] << 8 | at[1];
}

static uint32_t
get32(const uint8_t *at)
{
	return (uint32_t)get16(at) << 16 | get16(at + 2);
}

static void
put16(uint8_t *at, uint16_t value)
{
	at[0] = value >> 8;
	at[1] = value;
}

static void
parse_ipv4(struct packet *p)
{
	const uint8_t *ip = p->bytes + p->l3;
	uint32_t size;

	if (p->l3 + sizeof(struct iphdr) > p->length || ip[0] >> 4 != 4)
		return;
	size = (ip[0] & 15) * 4;
	if (size < sizeof(struct iphdr) || p->l3 + size > p->length)
		return;
	p->fields.ip_version = 4;
	p->fields.protocol = ip[IPV4_AT(protocol)];
	p->fields.traffic_class = ip[IPV4_AT(tos)];
	memcpy(p->fields.source, ip + IPV4_AT(saddr), 4);
	memcpy(p->fields.destination, ip + IPV4_AT(daddr), 4);
	p->fragment = (get16(ip + IPV4_AT(frag_off)) & (IP_MF | IP_OFFMASK)) != 0;
	p->l4 = p->l3 + size;
}

static void
parse_ipv6(struct packet *p)
{
	const uint8_t *ip = p->bytes + p->l3;
	uint8_t next;

	if (p->l3 + sizeof(struct ip6_hdr) > p->length || ip[0] >> 4 != 6)
		return;
	p->fields.ip_version = 6;
	p->fields.traffic_class = get32(ip) >> 20;
	p->fields.flow_label = htobe32(get32(ip) & FLOW_LABEL_MASK);
	memcpy(p->fields.source, ip + IPV6_AT(ip6_src), 16);
	memcpy(p->fields.destination, ip + IPV6_AT(ip6_dst), 16);
	p->l4 = p->l3 + sizeof(struct ip6_hdr);
	next = ip[IPV6_AT(ip6_nxt)];
	while (!p->fragment && p->l4 + 8 <= p->length &&
	       (next == IPPROTO_HOPOPTS || next == IPPROTO_DSTOPTS || next == IPPROTO_FRAGMENT)) {
		p->fragment = next == IPPROTO_FRAGMENT;
		next = p->bytes[p->l4];
		p->l4 += (p->bytes[p->l4 + 1] + 1) * 8;
	}
	p->fields.protocol = next;
}

static void
parse_ports(struct packet *p)
{
	uint32_t size = sizeof(struct udphdr);

	if (p->fields.protocol == IPPROTO_GRE && p->l4 + GRE_SIZE <= p->length)
		memcpy(&p->fields.gre_protocol, p->bytes + p->l4 + 2, 2);
	if (p->fields.protocol == IPPROTO_TCP) {
		if (p->l4 + sizeof(struct tcphdr) > p->length)
			return;
		size = (p->bytes[p->l4 + TCP_OFFSET_AT] >> 4) * 4;
		if (size < sizeof(struct tcphdr))
			return;
	} else if (p->fields.protocol != IPPROTO_UDP) {
		return;
	}
	if (p->l4 + size > p->length)
		return;
	p->payload = p->l4 + size;
	p->fields.has_ports = 1;
	memcpy(&p->fields.source_port, p->bytes + p->l4, 2);
	memcpy(&p->fields.destination_port, p->bytes + p->l4 + 2, 2);
}

/* The frame must hold an Ethernet header. Up to two VLAN tags are skipped; rules see the first. */
void
packet_parse(struct packet *p, uint8_t *bytes, uint32_t length)
{
	uint16_t type = get16(bytes + ADDRESSES_SIZE);

	*p = (struct packet){ .bytes = bytes, .length = length, .l3 = ETH_HLEN };
	memcpy(p->fields.destination_mac, bytes, ETH_ALEN);
	memcpy(p->fields.source_mac, bytes + ETH_ALEN, ETH_ALEN);
	if (type == ETH_P_8021Q && length >= ETH_HLEN + VLAN_SIZE) {
		p->fields.tagged = 1;
		p->fields.vlan = htobe16(get16(bytes + ETH_HLEN));
	}
	for (int tags = 0; tags < 2 && p->l3 + VLAN_SIZE <= length; tags++) {
		if (type != ETH_P_8021Q && type != ETH_P_8021AD)
			break;
		type = get16(bytes + p->l3 + 2);
		p->l3 += VLAN_SIZE;
	}
	p->fields.ether_type = htobe16(type);
	if (type == ETH_P_IP)
		parse_ipv4(p);
	else if (type == ETH_P_IPV6)
		parse_ipv6(p);
	if (p->fields.ip_version != 0 && !p->fragment)
		parse_ports(p);
}

/* Returns the EtherType of what a tunnel carries, and where that begins; or 0. */
static uint16_t
tunnel_payload(const struct packet *p, uint32_t *at)
{
	uint16_t port = p->payload != 0 ? be16toh(p->fields.destination_port) : 0;

	*at = p->l4;
	if (p->fragment)
		return 0;
	if (p->fields.protocol == IPPROTO_IPIP || p->fields.protocol == IPPROTO_IPV6)
		return p->fields.protocol == IPPROTO_IPIP ? ETH_P_IP : ETH_P_IPV6;
	if (p->fields.protocol == IPPROTO_GRE && p->l4 + GRE_SIZE <= p->length) {
		*at += GRE_SIZE + 4 * __builtin_popcount(p->bytes[p->l4] & GRE_OPTIONAL);
		return get16(p->bytes + p->l4 + 2);
	}
	if (p->fields.protocol != IPPROTO_UDP)
		return 0;
	*at = p->payload + VXLAN_SIZE;
	if (port == GENEVE_PORT && p->payload + GENEVE_SIZE <= p->length) {
		*at = p->payload + GENEVE_SIZE + 4 * (p->bytes[p->payload] & 0x3f);
		return get16(p->bytes + p->payload + 2);
	}
	return port == VXLAN_PORT ? ETH_P_TEB : 0;
}

uint8_t
packet_inner(const struct packet *p, struct packet *inner)
{
	uint32_t at;
	uint16_t type = tunnel_payload(p, &at);

	if (type == ETH_P_IP || type == ETH_P_IPV6) {
		*inner = (struct packet){ .bytes = p->bytes, .length = p->length, .l3 = at };
		(type == ETH_P_IP ? parse_ipv4 : parse_ipv6)(inner);
		if (inner->fields.ip_version != 0 && !inner->fragment)
			parse_ports(inner);
	} else if (type == ETH_P_TEB && at + ETH_HLEN <= p->length) {
		packet_parse(inner, p->bytes + at, p->length - at);
	} else {
		return 0;
	}
	return TUNNEL_FOUND | (p->fields.ip_version == 6 ? TUNNEL_OVER_IPV6 : 0);
}

/* The Internet checksum of the bytes and a seed; 0 over a correct header. */
static uint16_t
checksum(const uint8_t *bytes, uint32_t length, uint64_t seed)
{
	uint64_t sum = seed;
	uint32_t i = 0;

	for (; i + 4 <= length; i += 4)
		sum += get32(bytes + i);
	for (; i < length; i++)
		sum += bytes[i] << (i % 2 == 0 ? 8 : 0);
	while (sum > UINT16_MAX)
		sum = (sum & UINT16_MAX) + (sum >> 16);
	return ~sum;
}

/* Where the IP header says that the datagram ends; padding may follow. */
static uint32_t
datagram_end(const struct packet *p)
{
	const uint8_t *ip = p->bytes + p->l3;

	if (p->fields.ip_version == 4)
		return p->l3 + get16(ip + IPV4_AT(tot_len));
	return p->l3 + sizeof(struct ip6_hdr) + get16(ip + IPV6_AT(ip6_plen));
}

static bool
l4_is_whole(const struct packet *p)
{
	return p->payload != 0 && datagram_end(p) >= p->payload && datagram_end(p) <= p->length;
}

static uint8_t *
l4_checksum_field(const struct packet *p)
{
	bool tcp = p->fields.protocol == IPPROTO_TCP;

	return p->bytes + p->l4 + (tcp ? TCP_AT(th_sum) : offsetof(struct udphdr, uh_sum));
}

static uint16_t
l4_checksum(const struct packet *p)
{
	uint32_t length = datagram_end(p) - p->l4;
	uint64_t pseudo_header = p->fields.protocol + length;

	for (size_t i = 0; i < sizeof(p->fields.source); i += 4)
		pseudo_header +=
			(uint64_t)get32(p->fields.source + i) + get32(p->fields.destination + i);
	return checksum(p->bytes + p->l4, length, pseudo_header);
}

static uint16_t
l4_type(const struct packet *p)
{
	bool udp = p->fields.protocol == IPPROTO_UDP;
	bool waived = udp && p->fields.ip_version == 4 && get16(l4_checksum_field(p)) == 0;
	uint16_t good = l4_is_whole(p) && (waived || l4_checksum(p) == 0) ? TYPE_L4_GOOD : 0;

	if (udp)
		return good | TYPE_UDP;
	if ((p->bytes[p->l4 + TCP_AT(th_flags)] & TH_ACK) == 0)
		return good | TYPE_TCP_NO_ACK;
	return good | (datagram_end(p) > p->payload ? TYPE_TCP_DATA_ACK : TYPE_TCP_EMPTY_ACK);
}

uint16_t
packet_type(const struct packet *p)
{
	uint16_t type = TYPE_L2_GOOD;

	if (p->fields.ip_version == 6)
		type |= TYPE_IPV6 | TYPE_L3_GOOD;
	if (p->fields.ip_version == 4) {
		type |= TYPE_IPV4;
		if (checksum(p->bytes + p->l3, p->l4 - p->l3, 0) == 0)
			type |= TYPE_L3_GOOD;
	}
	if (p->fragment)
		type |= TYPE_FRAGMENT;
	return p->payload != 0 ? type | l4_type(p) : type;
}

void
packet_checksum(const struct packet *p, uint8_t which)
{
	uint8_t *ip = p->bytes + p->l3;

	if ((which & CHECKSUM_L3) != 0 && p->fields.ip_version == 4) {
		put16(ip + IPV4_AT(check), 0);
		put16(ip + IPV4_AT(check), checksum(ip, p->l4 - p->l3, 0));
	}
	if ((which & CHECKSUM_L4) != 0 && l4_is_whole(p)) {
		uint16_t sum;

		put16(l4_checksum_field(p), 0);
		sum = l4_checksum(p);
		if (sum == 0 && p->fields.protocol == IPPROTO_UDP)
			sum = UINT16_MAX;
		put16(l4_checksum_field(p), sum);
	}
}

void
packet_resize(const struct packet *p, uint32_t index)
{
	uint8_t *ip = p->bytes + p->l3;

	if (p->fields.ip_version == 4) {
		put16(ip + IPV4_AT(tot_len), p->length - p->l3);
		put16(ip + IPV4_AT(id), get16(ip + IPV4_AT(id)) + index);
	} else {
		put16(ip + IPV6_AT(ip6_plen), p->length - p->l3 - sizeof(struct ip6_hdr));
	}
	if (p->fields.protocol == IPPROTO_UDP)
		put16(p->bytes + p->l4 + offsetof(struct udphdr, uh_ulen), p->length - p->l4);
}

void
packet_resegment(const struct packet *p, uint32_t index, uint32_t offset, bool last)
{
	uint8_t *tcp = p->bytes + p->l4;
	uint32_t sequence = get32(tcp + TCP_AT(th_seq)) + offset;

	packet_resize(p, index);
	put16(tcp + TCP_AT(th_seq), sequence >> 16);
	put16(tcp + TCP_AT(th_seq) + 2, sequence);
	if (index > 0)
		tcp[TCP_AT(th_flags)] &= ~TCP_CWR;
	if (!last)
		tcp[TCP_AT(th_flags)] &= ~(TH_FIN | TH_PUSH);
}

uint32_t
toeplitz(const uint8_t key[RSS_KEY_SIZE], const uint8_t *input, uint32_t length)
{
	uint32_t hash = 0;

	for (uint32_t i = 0; i < length; i++) {
		uint64_t window = (uint64_t)get32(key + i) << 8 | key[i + 4];

		for (unsigned int bits = input[i]; bits != 0; bits &= bits - 1)
			hash ^= window >> (__builtin_ctz(bits) + 1);
	}
	return hash;
}
