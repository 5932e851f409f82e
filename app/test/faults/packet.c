/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Packets in which every byte can be checked against the label that they carry. */

#include <string.h>

#include <rte_ip.h>
#include <rte_tcp.h>
#include <rte_udp.h>

#include "end.h"

#define L4_AT (sizeof(struct rte_ether_hdr) + sizeof(struct rte_ipv4_hdr))
#define MAX_LENGTH 65535
/* An uncut packet is up to so many times as long as its label says. */
#define MOST_STRETCH 40

static bool
is_uncut(const struct label *label)
{
	return end.lro && label->number % 5 == 0 && label->length > MSS &&
	       label->length <= USUAL_LONGEST;
}

static uint32_t
length_of(const struct label *label)
{
	return label->length * (is_uncut(label) && label->number % 3 == 0
					? 1 + label->number / 15 % MOST_STRETCH
					: 1);
}

static size_t
label_at(bool uncut)
{
	return L4_AT + (uncut ? sizeof(struct rte_tcp_hdr) : sizeof(struct rte_udp_hdr));
}

/* As it should arrive. */
static void
write_frame(uint8_t *frame, const struct label *label)
{
	const struct rte_ether_hdr ether = { .dst_addr = { { 2, 0, 0, 0, 0, 1 } },
					     .ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV4) };
	const uint32_t length = length_of(label);
	struct rte_ipv4_hdr ip = {
		.version_ihl = RTE_IPV4_VHL_DEF,
		.total_length = rte_cpu_to_be_16(length - sizeof(ether)),
		.next_proto_id = is_uncut(label) ? IPPROTO_TCP : IPPROTO_UDP,
		.src_addr = rte_cpu_to_be_32(RTE_IPV4(198u, 18, label->txq, label->number % FLOWS)),
		.dst_addr = RTE_BE32(RTE_IPV4(198u, 19, 0, 1)),
	};
	const struct rte_udp_hdr udp = {
		.dgram_len = rte_cpu_to_be_16(length - sizeof(ether) - sizeof(ip)),
	};
	const struct rte_tcp_hdr tcp = { .data_off = sizeof(tcp) << 2,
					 .cksum = rte_ipv4_phdr_cksum(&ip, 0) };
	const uint64_t step = UINT64_C(0x9e3779b97f4a7c15);
	uint64_t word = (label->number << 24 ^ label->life << 8 ^ label->txq) * step;

	for (size_t at = 0; at < length; at += sizeof(word), word += step)
		memcpy(frame + at, &word, sizeof(word));
	ip.hdr_checksum = is_uncut(label) ? rte_ipv4_cksum(&ip) : 0;
	memcpy(frame, &ether, sizeof(ether));
	memcpy(frame + sizeof(ether), &ip, sizeof(ip));
	memcpy(frame + L4_AT, is_uncut(label) ? (const void *)&tcp : &udp,
	       label_at(is_uncut(label)) - L4_AT);
	memcpy(frame + label_at(is_uncut(label)), label, sizeof(*label));
}

void
packet_ask_for_tso(struct rte_mbuf *pkt)
{
	rte_pktmbuf_mtod_offset(pkt, struct rte_tcp_hdr *, L4_AT)->cksum = 0;
	pkt->ol_flags |= RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_TCP_SEG;
	pkt->tx_offload = rte_mbuf_tx_offload(RTE_ETHER_HDR_LEN, sizeof(struct rte_ipv4_hdr),
					      sizeof(struct rte_tcp_hdr), MSS, 0, 0, 0);
}

struct rte_mbuf *
packet_make(struct rte_mempool *pool, const struct label *label)
{
	const uint16_t length = length_of(label);
	uint8_t frame[MAX_LENGTH];
	struct rte_mbuf *first = NULL;

	write_frame(frame, label);
	for (uint16_t done = 0, step; done < length; done += step) {
		struct rte_mbuf *segment = rte_pktmbuf_alloc(pool);

		if (segment == NULL) {
			rte_pktmbuf_free(first);
			return NULL;
		}
		step = RTE_MIN(length - done, rte_pktmbuf_tailroom(segment));
		memcpy(rte_pktmbuf_append(segment, step), frame + done, step);
		if (first == NULL)
			first = segment;
		else
			MUST(rte_pktmbuf_chain(first, segment));
	}
	if (first != NULL && is_uncut(label))
		packet_ask_for_tso(first);
	return first;
}

bool
packet_is_sound(const struct rte_mbuf *pkt, struct label *label)
{
	uint8_t gathered[MAX_LENGTH], expected[MAX_LENGTH];
	const bool uncut = (pkt->ol_flags & RTE_MBUF_F_RX_LRO) != 0;
	const uint8_t *frame;
	const char *reason;

	if (pkt->pkt_len < SHORTEST || pkt->pkt_len > MAX_LENGTH ||
	    rte_mbuf_check(pkt, 1, &reason) != 0)
		return false;
	frame = rte_pktmbuf_read(pkt, 0, pkt->pkt_len, gathered);
	memcpy(label, frame + label_at(uncut), sizeof(*label));
	if (length_of(label) != pkt->pkt_len || uncut != is_uncut(label) ||
	    (uncut && pkt->tso_segsz != MSS) || label->txq >= MAX_QUEUES)
		return false;
	write_frame(expected, label);
	return memcmp(frame, expected, pkt->pkt_len) == 0;
}
