/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The offloads that the library does for a peer which does not take them. For any thread. */

#include <arpa/inet.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <stddef.h>

#include <link_format.h>

#include "frame.h"

#define HEAD_SIZE 128
#define TAG_SIZE 4
#define TCP_DATA_OFFSET 12
#define TCP_FLAGS 13
#define TCP_CWR 0x80

static uint16_t
get16(const uint8_t *at)
{
	return (uint16_t)(at[0] << 8 | at[1]);
}

static void
put16(uint8_t *at, uint32_t value)
{
	at[0] = (uint8_t)(value >> 8);
	at[1] = (uint8_t)value;
}

static uint16_t
checksum_offset(uint8_t protocol, uint32_t bytes)
{
	if (protocol == IPPROTO_TCP && bytes >= sizeof(struct tcphdr))
		return FRAME_TCP_CHECKSUM;
	return protocol == IPPROTO_UDP && bytes >= sizeof(struct udphdr) ? FRAME_UDP_CHECKSUM : 0;
}

bool
frame_find_headers(const void *frame, uint32_t length, struct frame_headers *headers)
{
	uint8_t head[HEAD_SIZE] = { 0 }, protocol;
	uint32_t at = ETHER_HDR_LEN, size;
	const uint8_t *ip;
	uint16_t type;

	memcpy(head, frame, link_min(length, sizeof(head)));
	/* Or the compiler might read the frame again, after the checks. */
	atomic_signal_fence(memory_order_seq_cst);
	while (((type = get16(head + at - ETHER_TYPE_LEN)) == ETH_P_8021Q ||
		type == ETH_P_8021AD) &&
	       at + TAG_SIZE + sizeof(struct ip6_hdr) <= sizeof(head))
		at += TAG_SIZE;
	ip = head + at;
	*headers = (struct frame_headers){ .ip = at, .ipv6 = type == ETH_P_IPV6 };
	if (headers->ipv6) {
		size = sizeof(struct ip6_hdr);
		protocol = ip[offsetof(struct ip6_hdr, ip6_nxt)];
		headers->plain =
			at + size + get16(ip + offsetof(struct ip6_hdr, ip6_plen)) == length;
	} else {
		const uint16_t fragment = get16(ip + offsetof(struct iphdr, frag_off));

		size = (ip[0] & 0xf) * sizeof(uint32_t);
		protocol = (fragment & (IP_MF | IP_OFFMASK)) == 0
				   ? ip[offsetof(struct iphdr, protocol)]
				   : IPPROTO_FRAGMENT;
		headers->plain = size == sizeof(struct iphdr) &&
				 at + get16(ip + offsetof(struct iphdr, tot_len)) == length;
	}
	if ((!headers->ipv6 && type != ETH_P_IP) || size < sizeof(struct iphdr) ||
	    at + size > length)
		return false;
	headers->transport = at + size;
	headers->checksum_offset = checksum_offset(protocol, length - at - size);
	return true;
}

static uint16_t
fold(uint64_t sum)
{
	while (sum > UINT16_MAX)
		sum = (sum & UINT16_MAX) + (sum >> 16);
	return (uint16_t)sum;
}

/* Writes the checksum of some bytes into a field among them. A sum has no byte order. */
static void
write_checksum(const uint8_t *bytes, uint32_t length, uint8_t *field, bool never_zero)
{
	uint64_t sum = 0;
	uint32_t word;
	uint16_t result;
	size_t at;

	for (at = 0; at + sizeof(word) <= length; at += sizeof(word)) {
		memcpy(&word, bytes + at, sizeof(word));
		sum += word;
	}
	word = 0;
	memcpy(&word, bytes + at, length - at);
	result = (uint16_t)~fold(sum + word);
	if (result == 0 && never_zero)
		result = UINT16_MAX;
	memcpy(field, &result, sizeof(result));
}

void
frame_finish(uint8_t *copy, const struct tack_link_packet *packet)
{
	uint8_t *start = copy + packet->checksum_start;

	/* To UDP, 0 means that there is none. */
	write_checksum(start, packet->length - packet->checksum_start,
		       start + packet->checksum_offset,
		       packet->checksum_offset == FRAME_UDP_CHECKSUM);
}

bool
frame_plan_cut(const struct tack_link_packet *packet, struct frame_cut *cut)
{
	const struct frame_headers *headers = &cut->headers;
	const uint32_t start = packet->checksum_start;
	uint32_t size;

	if (!frame_find_headers(packet->data, packet->length, &cut->headers) ||
	    packet->checksum_offset != FRAME_TCP_CHECKSUM || start < headers->transport ||
	    packet->length - headers->ip - (headers->ipv6 ? sizeof(struct ip6_hdr) : 0) >
		    UINT16_MAX)
		return false;
	/* Extension headers may lie between, but no tunnel. */
	if ((!headers->ipv6 || headers->checksum_offset != 0) &&
	    (start != headers->transport || headers->checksum_offset != FRAME_TCP_CHECKSUM))
		return false;
	size = (((const uint8_t *)packet->data)[start + TCP_DATA_OFFSET] >> 4) * sizeof(uint32_t);
	if (size < sizeof(struct tcphdr) || start + size > packet->length)
		return false;
	cut->packet = packet;
	cut->header_bytes = start + size;
	cut->frames = packet->length == cut->header_bytes
			      ? 1
			      : (packet->length - cut->header_bytes - 1) / packet->segment_size + 1;
	return frame_cut_length(cut, 0) <= LINK_MAX_FRAME;
}

uint32_t
frame_cut_length(const struct frame_cut *cut, uint32_t index)
{
	const struct tack_link_packet *packet = cut->packet;

	return link_min(packet->length - index * packet->segment_size,
			cut->header_bytes + packet->segment_size);
}

static void
amend_ip(uint8_t *ip, const struct frame_headers *headers, uint32_t length, uint32_t index)
{
	uint8_t *const id = ip + offsetof(struct iphdr, id);
	uint8_t *const checksum = ip + offsetof(struct iphdr, check);

	if (headers->ipv6) {
		put16(ip + offsetof(struct ip6_hdr, ip6_plen), length - headers->transport);
		return;
	}
	put16(ip + offsetof(struct iphdr, tot_len), length - headers->ip);
	put16(id, get16(id) + index);
	put16(checksum, 0);
	write_checksum(ip, headers->transport - headers->ip, checksum, false);
}

void
frame_cut(uint8_t *to, const struct frame_cut *cut, uint32_t index)
{
	const struct tack_link_packet *packet = cut->packet;
	const uint32_t length = frame_cut_length(cut, index), before = index * packet->segment_size;
	const uint32_t start = packet->checksum_start;
	uint8_t *const tcp = to + start, *const checksum = tcp + FRAME_TCP_CHECKSUM;
	uint32_t sequence;

	memcpy(to, packet->data, cut->header_bytes);
	memcpy(to + cut->header_bytes, (const uint8_t *)packet->data + cut->header_bytes + before,
	       length - cut->header_bytes);
	amend_ip(to + cut->headers.ip, &cut->headers, length, index);
	memcpy(&sequence, tcp + offsetof(struct tcphdr, seq), sizeof(sequence));
	sequence = htonl(ntohl(sequence) + before);
	memcpy(tcp + offsetof(struct tcphdr, seq), &sequence, sizeof(sequence));
	if (index != 0)
		tcp[TCP_FLAGS] &= ~TCP_CWR;
	if (index + 1 != cut->frames)
		tcp[TCP_FLAGS] &= ~(TH_FIN | TH_PUSH);
	/* The pseudo-header's sum loses the whole length, and gains this frame's. */
	put16(checksum, fold((uint64_t)get16(checksum) + UINT16_MAX - (packet->length - start) +
			     length - start));
	write_checksum(tcp, length - start, checksum, false);
}
