/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Builds frames byte by byte from the RFCs, slowly and plainly. For one thread. */

#include "frames.h"

#include <stdlib.h>
#include <string.h>

#include <rte_net.h>
#include <rte_tcp.h>
#include <rte_thash.h>

uint32_t
random_below(uint32_t limit)
{
	static unsigned short seed[3] = { 1, 2, 3 };

	return (uint32_t)jrand48(seed) * (uint64_t)limit >> 32;
}

void
random_bytes(void *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		((uint8_t *)bytes)[i] = random_below(256);
}

struct spec
spec_of(uint8_t ip, uint8_t proto, uint32_t payload)
{
	struct spec spec;

	random_bytes(&spec, sizeof(spec));
	spec.dst.addr_bytes[0] = spec.src.addr_bytes[0] = RTE_ETHER_LOCAL_ADMIN_ADDR;
	spec.tags = spec.options = 0;
	spec.fragment = false;
	spec.flow_label &= 0xfffff;
	spec.ip = ip;
	spec.proto = proto;
	spec.payload = payload;
	return spec;
}

struct spec
spec_random(void)
{
	static const uint8_t versions[] = { 4, 4, 4, 6, 6, 0 };
	static const uint8_t protos[] = { IPPROTO_TCP,	IPPROTO_TCP,  IPPROTO_UDP, IPPROTO_UDP,
					  IPPROTO_ICMP, IPPROTO_SCTP, IPPROTO_PIM };
	uint8_t ip = versions[random_below(RTE_DIM(versions))];
	uint8_t proto = protos[random_below(RTE_DIM(protos))];
	struct spec spec = spec_of(ip, proto, 12 + random_below(100));

	spec.tags = random_below(4) == 0 ? 1 + random_below(2) : 0;
	spec.options = random_below(5) == 0 ? 1 + random_below(3) : 0;
	spec.fragment = random_below(8) == 0;
	return spec;
}

uint32_t
spec_ptype(const struct spec *spec)
{
	static const uint32_t l2[] = { RTE_PTYPE_L2_ETHER, RTE_PTYPE_L2_ETHER_VLAN,
				       RTE_PTYPE_L2_ETHER_QINQ };
	static const uint32_t l4[256] = {
		[IPPROTO_TCP] = RTE_PTYPE_L4_TCP,
		[IPPROTO_UDP] = RTE_PTYPE_L4_UDP,
		[IPPROTO_ICMP] = RTE_PTYPE_L4_ICMP,
		[IPPROTO_SCTP] = RTE_PTYPE_L4_SCTP,
	};
	uint32_t type = l2[spec->tags];

	if (spec->ip == 0)
		return type;
	if (spec->ip == 4)
		type |= spec->options != 0 ? RTE_PTYPE_L3_IPV4_EXT : RTE_PTYPE_L3_IPV4;
	else
		type |= spec->options != 0 || spec->fragment ? RTE_PTYPE_L3_IPV6_EXT
							     : RTE_PTYPE_L3_IPV6;
	if (spec->fragment)
		return type | RTE_PTYPE_L4_FRAG;
	return type | (l4[spec->proto] != 0 ? l4[spec->proto] : RTE_PTYPE_L4_NONFRAG);
}

bool
spec_hash(const struct spec *spec, struct hashed hashed, const uint8_t *key, uint32_t *hash)
{
	bool ports = !spec->fragment && ((spec->proto == IPPROTO_TCP && hashed.tcp) ||
					 (spec->proto == IPPROTO_UDP && hashed.udp));
	size_t words = spec->ip == 4 ? 1 : 4;
	uint32_t tuple[9], aligned_key[10];

	if (spec->ip == 0 || (!ports && !hashed.addresses))
		return false;
	memcpy(tuple, spec->src_ip, 4 * words);
	memcpy(tuple + words, spec->dst_ip, 4 * words);
	for (size_t i = 0; i < 2 * words; i++)
		tuple[i] = rte_be_to_cpu_32(tuple[i]);
	tuple[2 * words] = (uint32_t)spec->src_port << 16 | spec->dst_port;
	memcpy(aligned_key, key, sizeof(aligned_key));
	*hash = rte_softrss(tuple, 2 * words + ports, (const uint8_t *)aligned_key);
	return true;
}

struct spec
spec_segment(const struct spec *spec, uint32_t mss, uint32_t index)
{
	struct spec part = *spec;

	part.payload = RTE_MIN(mss, spec->payload - index * mss);
	part.pattern += index * mss;
	part.sequence += index * mss;
	part.ip_id += index;
	if (index != 0)
		part.tcp_flags &= ~RTE_TCP_CWR_FLAG;
	if ((index + 1) * mss < spec->payload)
		part.tcp_flags &= ~(RTE_TCP_FIN_FLAG | RTE_TCP_PSH_FLAG);
	return part;
}

struct spec
spec_tagged(const struct spec *spec, uint16_t tci)
{
	struct spec tagged = *spec;

	tagged.tags++;
	tagged.tci[0] = tci;
	tagged.tci[1] = spec->tci[0];
	return tagged;
}

static void
set(struct frame *frame, uint32_t at, uint64_t value, unsigned int width)
{
	for (unsigned int i = 0; i < width; i++)
		frame->bytes[at + i] = value >> 8 * (width - 1 - i);
}

static void
put(struct frame *frame, uint64_t value, unsigned int width)
{
	set(frame, frame->length, value, width);
	frame->length += width;
}

static void
put_bytes(struct frame *frame, const void *bytes, size_t length)
{
	memcpy(frame->bytes + frame->length, bytes, length);
	frame->length += length;
}

static uint32_t
sum(const uint8_t *bytes, uint32_t length, uint32_t total)
{
	for (uint32_t i = 0; i < length; i++)
		total += i % 2 == 0 ? bytes[i] << 8 : bytes[i];
	while (total > 0xffff)
		total = (total >> 16) + (total & 0xffff);
	return total;
}

static void
put_ipv4(struct frame *frame, const struct spec *spec)
{
	/* A fragment is a first one or a last one. */
	uint16_t fragment = spec->ip_id % 2 == 0 ? 0x2000 : 1 << spec->ip_id % 13;

	put(frame, 0x45 + spec->options, 1);
	put(frame, spec->tos, 1);
	put(frame, spec->ip_id, 4);
	put(frame, spec->fragment ? fragment : spec->ttl % 2 * 0x4000, 2);
	put(frame, spec->ttl, 1);
	put(frame, spec->proto << 16, 3);
	put_bytes(frame, spec->src_ip, 4);
	put_bytes(frame, spec->dst_ip, 4);
	for (unsigned int i = 0; i < spec->options; i++)
		put(frame, 0x01010101, 4);
}

static void
put_ipv6(struct frame *frame, const struct spec *spec)
{
	uint8_t after_options = spec->fragment ? IPPROTO_FRAGMENT : spec->proto;

	put(frame, 6 << 28 | spec->tos << 20 | spec->flow_label, 4);
	put(frame, spec->options != 0 ? IPPROTO_HOPOPTS : after_options, 3);
	put(frame, spec->ttl, 1);
	put_bytes(frame, spec->src_ip, 16);
	put_bytes(frame, spec->dst_ip, 16);
	for (unsigned int i = 1; i <= spec->options; i++) {
		put(frame, i < spec->options ? IPPROTO_DSTOPTS : after_options, 1);
		put(frame, (uint64_t)0x01010c << 32, 7);
		put(frame, 0, 8);
	}
	if (spec->fragment)
		put(frame, (uint64_t)spec->proto << 56 | (uint64_t)1 << 32 | spec->ip_id, 8);
}

static void
put_l4(struct frame *frame, const struct spec *spec)
{
	if (spec->proto != IPPROTO_TCP && spec->proto != IPPROTO_UDP)
		return;
	put(frame, spec->src_port, 2);
	put(frame, spec->dst_port, 2);
	if (spec->proto == IPPROTO_UDP) {
		put(frame, (8 + spec->payload) << 16, 4);
		return;
	}
	put(frame, (uint64_t)spec->sequence << 32 | 1, 8);
	put(frame, 0x5000 | spec->tcp_flags, 2);
	put(frame, (uint64_t)0xffff << 32, 6);
}

uint32_t
frame_l4_checksum_at(const struct frame *frame, const struct spec *spec)
{
	return frame->l4 + (spec->proto == IPPROTO_TCP ? 16 : 6);
}

static void
set_lengths_and_checksums(struct frame *frame, const struct spec *spec)
{
	uint32_t address_len = spec->ip == 4 ? 4 : 16, l4_len = frame->length - frame->l4;

	if (spec->ip == 4) {
		set(frame, frame->l3 + 2, frame->length - frame->l3, 2);
		set(frame, frame->l3 + 10, ~sum(frame->bytes + frame->l3, frame->l4 - frame->l3, 0),
		    2);
	} else {
		set(frame, frame->l3 + 4, frame->length - frame->l3 - 40, 2);
	}
	if (frame->payload_at == frame->l4)
		return;

	uint32_t total = sum(spec->src_ip, address_len, spec->proto + l4_len);

	total = sum(frame->bytes + frame->l4, l4_len, sum(spec->dst_ip, address_len, total));
	if (spec->proto == IPPROTO_UDP && total == 0xffff)
		total = 0;
	set(frame, frame_l4_checksum_at(frame, spec), ~total, 2);
}

struct frame *
frame_of(const struct spec *spec)
{
	static struct frame frame;

	frame.length = 0;
	put_bytes(&frame, &spec->dst, RTE_ETHER_ADDR_LEN);
	put_bytes(&frame, &spec->src, RTE_ETHER_ADDR_LEN);
	for (unsigned int i = 0; i < spec->tags; i++)
		put(&frame, 0x81000000 | spec->tci[i], 4);
	put(&frame, spec->ip == 4 ? 0x0800 : spec->ip == 6 ? 0x86dd : LOCAL_ETHER_TYPE, 2);
	frame.l3 = frame.length;
	if (spec->ip == 4)
		put_ipv4(&frame, spec);
	else if (spec->ip == 6)
		put_ipv6(&frame, spec);
	frame.l4 = frame.length;
	if (spec->ip != 0)
		put_l4(&frame, spec);
	frame.payload_at = frame.length;
	assert_true(frame.length + spec->payload <= FRAME_ROOM);
	for (uint32_t i = 0; i < spec->payload; i++)
		frame.bytes[frame.length++] = (spec->pattern + i) * 2654435761U >> 24;
	if (spec->ip != 0)
		set_lengths_and_checksums(&frame, spec);
	return &frame;
}

struct rte_mbuf *
mbuf_of_bytes(struct rte_mempool *pool, const uint8_t *bytes, uint32_t length, uint32_t cut)
{
	struct rte_mbuf *head = NULL;

	do {
		struct rte_mbuf *segment = rte_pktmbuf_alloc(pool);

		assert_non_null(segment);

		uint32_t run = RTE_MIN(length, (uint32_t)rte_pktmbuf_tailroom(segment));

		run = cut != 0 && cut < run ? cut : run;
		memcpy(rte_pktmbuf_mtod(segment, void *), bytes, run);
		segment->pkt_len = segment->data_len = run;
		bytes += run;
		length -= run;
		if (head == NULL)
			head = segment;
		else
			assert_int_equal(rte_pktmbuf_chain(head, segment), 0);
	} while (length != 0);
	return head;
}

struct rte_mbuf *
mbuf_of(struct rte_mempool *pool, const struct spec *spec, uint32_t cut)
{
	const struct frame *frame = frame_of(spec);

	return mbuf_of_bytes(pool, frame->bytes, frame->length, cut);
}

struct rte_mbuf *
mbuf_asking_checksums(struct rte_mempool *pool, const struct spec *spec, uint32_t cut)
{
	struct frame *frame = frame_of(spec);

	if (spec->ip == 4)
		set(frame, frame->l3 + 10, 0, 2);
	set(frame, frame_l4_checksum_at(frame, spec), 0xbad, 2);

	struct rte_mbuf *pkt = mbuf_of_bytes(pool, frame->bytes, frame->length, cut);

	pkt->l2_len = frame->l3;
	pkt->l3_len = frame->l4 - frame->l3;
	pkt->l4_len = frame->payload_at - frame->l4;
	pkt->ol_flags |=
		spec->ip == 4 ? RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM : RTE_MBUF_F_TX_IPV6;
	pkt->ol_flags |=
		spec->proto == IPPROTO_TCP ? RTE_MBUF_F_TX_TCP_CKSUM : RTE_MBUF_F_TX_UDP_CKSUM;
	return pkt;
}

const uint8_t *
mbuf_bytes(const struct rte_mbuf *pkt)
{
	static uint8_t bytes[FRAME_ROOM];
	const char *fault = NULL;

	if (rte_mbuf_check(pkt, 1, &fault) != 0)
		fail_msg("unsound mbuf: %s", fault);
	assert_in_range(pkt->pkt_len, 0, sizeof(bytes));
	return rte_pktmbuf_read(pkt, 0, pkt->pkt_len, bytes);
}

void
assert_mbuf_is(const struct rte_mbuf *pkt, const struct spec *spec)
{
	const struct frame *frame = frame_of(spec);

	assert_int_equal(pkt->pkt_len, frame->length);
	assert_memory_equal(mbuf_bytes(pkt), frame->bytes, frame->length);
}

uint32_t
dpdk_ptype(const struct rte_mbuf *pkt)
{
	struct rte_net_hdr_lens lengths;
	const uint32_t type = rte_net_get_ptype(pkt, &lengths, RTE_PTYPE_ALL_MASK);

	/* DPDK 26.07 ORs a single tag's type into Ethernet's, which gives QinQ's. */
	if (lengths.l2_len == RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN)
		return (type & ~RTE_PTYPE_L2_MASK) | RTE_PTYPE_L2_ETHER_VLAN;
	return type;
}
