/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* See reference.h. */

#include "reference.h"

#include <arpa/inet.h>
#include <string.h>

#include <rte_thash.h>

static void
add_transport(const struct spec *spec, const struct frame *frame, struct tack_flow_key *key)
{
	const bool tcp = spec->proto == IPPROTO_TCP, udp = spec->proto == IPPROTO_UDP;

	if (spec->fragment)
		key->layers |= TACK_LAYER_FRAGMENT;
	else if (tcp || udp)
		key->layers |= tcp ? TACK_LAYER_TCP : TACK_LAYER_UDP;
	else if (spec->proto != IPPROTO_PIM)
		key->layers |= TACK_LAYER_OTHER_L4;
	else
		return;
	if ((key->traits & TACK_TRAIT_OFFSET_1_UP) != 0)
		return;
	memcpy(&key->src_port, frame->bytes + frame->l4, 2);
	memcpy(&key->dst_port, frame->bytes + frame->l4 + 2, 2);
	key->tcp_offset = tcp ? frame->bytes[frame->l4 + 12] : 0;
	key->tcp_flags = tcp ? frame->bytes[frame->l4 + 13] : 0;
}

union tack_key
key_of(const struct spec *spec)
{
	const struct frame *frame = frame_of(spec);
	union tack_key whole = { .words = { 0 } };
	struct tack_flow_key *key = &whole.outer;

	key->dst_mac = spec->dst;
	key->src_mac = spec->src;
	key->traits = TACK_TRAIT_ETHER;
	key->ether_type = htons(spec->ip == 4 ? 0x0800 : spec->ip == 6 ? 0x86dd : LOCAL_ETHER_TYPE);
	key->vlan_tci = spec->tags != 0 ? htons(spec->tci[0]) : 0;
	key->layers = spec->tags != 0 ? TACK_LAYER_VLAN : 0;
	if (spec->ip == 0)
		return whole;
	if (spec->ip == 4) {
		key->layers |= TACK_LAYER_IPV4;
		memcpy(&key->src_ipv4, spec->src_ip, 4);
		memcpy(&key->dst_ipv4, spec->dst_ip, 4);
		memcpy(&key->fragment, frame->bytes + frame->l3 + 6, 2);
		key->traits |= (ntohs(key->fragment) % 0x2000 >= 1) * TACK_TRAIT_OFFSET_1_UP |
			       (ntohs(key->fragment) % 0x2000 >= 8) * TACK_TRAIT_OFFSET_8_UP;
	} else {
		key->layers |= TACK_LAYER_IPV6;
		memcpy(key->src_ipv6, spec->src_ip, 16);
		memcpy(key->dst_ipv6, spec->dst_ip, 16);
		key->flow_label = htonl(spec->flow_label);
	}
	key->ip_proto = spec->proto;
	key->ip_tos = spec->tos;
	key->ip_ttl = spec->ttl;
	add_transport(spec, frame, key);
	return whole;
}

/* Appends a source and a destination to a hash's input, as the types ask. */
static size_t
put_pair(uint8_t *to, const uint8_t *src, const uint8_t *dst, size_t length, uint32_t types,
	 uint32_t no_src, uint32_t no_dst)
{
	const bool has_src = (types & no_src) == 0, has_dst = (types & no_dst) == 0;

	for (size_t i = 0; i < length; i++) {
		if ((types & TACK_RSS_SYMMETRIC) != 0)
			to[i] = to[length + i] = (has_src * src[i]) ^ (has_dst * dst[i]);
		else if (has_src && has_dst)
			to[i] = src[i], to[length + i] = dst[i];
		else
			to[i] = (has_src * src[i]) ^ (has_dst * dst[i]);
	}
	return length * ((types & TACK_RSS_SYMMETRIC) != 0 ? 2 : has_src + has_dst);
}

bool
soft_hash(const struct spec *spec, const struct tack_rss *rss, uint32_t *hash)
{
	const bool v4 = spec->ip == 4;
	const uint32_t by_proto[256] = {
		[IPPROTO_TCP] = v4 ? TACK_RSS_IPV4_TCP : TACK_RSS_IPV6_TCP,
		[IPPROTO_UDP] = v4 ? TACK_RSS_IPV4_UDP : TACK_RSS_IPV6_UDP,
		[IPPROTO_SCTP] = v4 ? TACK_RSS_IPV4_SCTP : TACK_RSS_IPV6_SCTP,
		[IPPROTO_ESP] = TACK_RSS_ESP,
	};
	const uint32_t transport = spec->fragment ? 0 : rss->types & by_proto[spec->proto];
	const struct frame *frame = frame_of(spec);
	const uint8_t *l4 = frame->bytes + frame->l4;
	uint32_t words[9] = { 0 }, key[TACK_RSS_KEY_SIZE / 4];
	uint8_t *input = (uint8_t *)words;

	if (spec->ip == 0 ||
	    (transport == 0 && (rss->types & (v4 ? TACK_RSS_IPV4 : TACK_RSS_IPV6)) == 0))
		return false;
	input += put_pair(input, spec->src_ip, spec->dst_ip, v4 ? 4 : 16, rss->types,
			  TACK_RSS_NO_SRC_IP, TACK_RSS_NO_DST_IP);
	if (transport == TACK_RSS_ESP)
		memcpy(input, l4, 4);
	else if (transport != 0)
		put_pair(input, l4, l4 + 2, 2, rss->types, TACK_RSS_NO_SRC_PORT,
			 TACK_RSS_NO_DST_PORT);
	for (size_t i = 0; i < RTE_DIM(words); i++)
		words[i] = ntohl(words[i]);
	memcpy(key, rss->key, sizeof(key));
	*hash = rte_softrss(words, RTE_DIM(words), (const uint8_t *)key);
	return true;
}
