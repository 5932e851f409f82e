/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Finds runs of packets with one plain request, and sums them in place. */

#include "tack_run.h"

#include <rte_tcp.h>
#include <rte_udp.h>

#include "checksum.h"
#include "sum.h"

#define ASKING (TACK_TX_REQUESTS | TACK_TX_UNOFFERED)
#define ATTACHED (RTE_MBUF_F_INDIRECT | RTE_MBUF_F_EXTERNAL)
#define TRANSPORT_AT (RTE_ETHER_HDR_LEN + TACK_IPV4_LEN)

static bool
may_stay_uncut(const struct rte_mbuf *pkt, uint32_t longest_uncut, uint32_t longest_frame)
{
	const uint32_t tag = (pkt->ol_flags & RTE_MBUF_F_TX_VLAN) != 0 ? RTE_VLAN_HLEN : 0;
	const uint32_t headers = pkt->l2_len + pkt->l3_len + pkt->l4_len;

	return pkt->pkt_len + tag <= longest_uncut &&
	       headers + tag + pkt->tso_segsz <= longest_frame &&
	       pkt->pkt_len - headers <= (uint32_t)pkt->tso_segsz * TACK_TSO_MAX_FRAMES;
}

static enum tack_run_kind
kind_of(const struct rte_mbuf *pkt, uint32_t longest_uncut, uint32_t longest_frame)
{
	const bool cut = (pkt->ol_flags & RTE_MBUF_F_TX_TCP_SEG) != 0;
	bool in_place;

	if ((pkt->ol_flags & ASKING) == 0)
		return TACK_RUN_READY;
	if ((cut && !may_stay_uncut(pkt, longest_uncut, longest_frame)) ||
	    !tack_tx_suits_device(pkt))
		return TACK_RUN_OTHER;
	in_place = (pkt->ol_flags & RTE_MBUF_F_TX_VLAN) == 0 && tack_tx_is_writable(pkt);
	if (cut)
		return in_place ? TACK_RUN_UNCUT : TACK_RUN_BY_COPY;
	return in_place ? TACK_RUN_SUMS : TACK_RUN_OTHER;
}

static bool
ask_alike(const struct rte_mbuf *a, const struct rte_mbuf *b)
{
	return ((a->ol_flags ^ b->ol_flags) & RTE_MBUF_F_TX_OFFLOAD_MASK) == 0 &&
	       a->l2_len == b->l2_len &&
	       ((a->ol_flags & RTE_MBUF_F_TX_TCP_SEG) == 0 || a->tso_segsz == b->tso_segsz);
}

/*
 * The usual run is untagged IPv4 in buffers of their own. This counts the packets that are just
 * like the first, with few branches; those that it does not count may still belong to the run.
 */
static __rte_always_inline uint16_t
count_usual(struct rte_mbuf **pkts, uint16_t count, const bool udp)
{
	const uint64_t flags = pkts[0]->ol_flags & RTE_MBUF_F_TX_OFFLOAD_MASK;
	const uint64_t lengths = RTE_ETHER_HDR_LEN | TACK_IPV4_LEN << RTE_MBUF_L3_LEN_OFS;
	/* From the EtherType on: that and the version, then the fragment's fields and protocol. */
	const uint32_t version = RTE_BE32(RTE_ETHER_TYPE_IPV4 << 16 | RTE_IPV4_VHL_DEF << 8);
	const uint32_t proto = rte_cpu_to_be_32(udp ? IPPROTO_UDP : IPPROTO_TCP);
	uint16_t i;

	for (i = 0; i < count; i++) {
		const struct rte_mbuf *pkt = pkts[i];
		const uint8_t *frame = rte_pktmbuf_mtod(pkt, const uint8_t *);
		const struct rte_ipv4_hdr *ip = (const void *)(frame + RTE_ETHER_HDR_LEN);
		const struct rte_udp_hdr *header = (const void *)(ip + 1);
		const uint32_t length = pkt->data_len;

		if ((pkt->ol_flags & (RTE_MBUF_F_TX_OFFLOAD_MASK | ATTACHED)) != flags ||
		    (pkt->tx_offload & RTE_LEN2MASK(RTE_MBUF_L4_LEN_OFS, uint64_t)) != lengths ||
		    length != pkt->pkt_len || rte_mbuf_refcnt_read(pkt) != 1 ||
		    length < TRANSPORT_AT + (udp ? TACK_UDP_LEN : TACK_TCP_LEN))
			break;
		if ((tack_sum_word(frame + 2 * RTE_ETHER_ADDR_LEN, 4) & RTE_BE32(0xffffff00)) !=
			    version ||
		    (tack_sum_word((const uint8_t *)&ip->fragment_offset, 4) &
		     RTE_BE32(0x3fff00ff)) != proto ||
		    rte_be_to_cpu_16(ip->total_length) != length - RTE_ETHER_HDR_LEN ||
		    (udp && rte_be_to_cpu_16(header->dgram_len) != length - TRANSPORT_AT))
			break;
	}
	return i;
}

static void
describe(const struct rte_mbuf *pkt, struct tack_run *run)
{
	const bool cut = run->kind == TACK_RUN_UNCUT;
	const uint64_t l4 = cut ? RTE_MBUF_F_TX_TCP_CKSUM : pkt->ol_flags & RTE_MBUF_F_TX_L4_MASK;

	run->segment_size = cut ? pkt->tso_segsz : 0;
	run->l3 = pkt->l2_len;
	run->proto = l4 == 0 ? 0 : l4 == RTE_MBUF_F_TX_UDP_CKSUM ? IPPROTO_UDP : IPPROTO_TCP;
	run->ipv4 = (pkt->ol_flags & RTE_MBUF_F_TX_IPV4) != 0;
	run->ip_sum = run->ipv4 && (cut || (pkt->ol_flags & RTE_MBUF_F_TX_IP_CKSUM) != 0);
}

/* Segmentation ignores this field, so senders put anything there. */
static void
write_ip_length(struct rte_mbuf *pkt, const struct tack_run *run)
{
	struct rte_ipv4_hdr *ipv4 = rte_pktmbuf_mtod_offset(pkt, void *, run->l3);
	struct rte_ipv6_hdr *ipv6 = (void *)ipv4;

	if (run->ipv4)
		ipv4->total_length = rte_cpu_to_be_16(pkt->pkt_len - run->l3);
	else
		ipv6->payload_len = rte_cpu_to_be_16(pkt->pkt_len - run->l3 - TACK_IPV6_LEN);
}

void
tack_run_find(struct rte_mbuf **pkts, uint16_t count, uint32_t longest_uncut,
	      uint32_t longest_frame, struct tack_run *run)
{
	const enum tack_run_kind kind = kind_of(pkts[0], longest_uncut, longest_frame);
	const bool alike = kind == TACK_RUN_SUMS || kind == TACK_RUN_UNCUT;
	uint16_t found = 1;

	*run = (struct tack_run){ .kind = kind };
	if (alike)
		describe(pkts[0], run);
	if (kind == TACK_RUN_SUMS && run->ipv4 && run->proto != 0 && count > 1 &&
	    run->l3 == RTE_ETHER_HDR_LEN)
		found = RTE_MAX(run->proto == IPPROTO_UDP ? count_usual(pkts, count, true)
							  : count_usual(pkts, count, false),
				found);
	while (kind == TACK_RUN_READY && found < count && (pkts[found]->ol_flags & ASKING) == 0)
		found++;
	while (kind != TACK_RUN_BY_COPY && found < count &&
	       (!alike || ask_alike(pkts[0], pkts[found])) &&
	       kind_of(pkts[found], longest_uncut, longest_frame) == kind)
		found++;
	for (uint16_t i = 0; kind == TACK_RUN_UNCUT && i < found; i++)
		write_ip_length(pkts[i], run);
	run->count = found;
}

/* Only the mbuf's lengths count here, since a peer may still be able to change a lent header. */
static __rte_always_inline void
sum_packets(const struct tack_run run, struct rte_mbuf **pkts, uint64_t chosen, bool undone,
	    const bool wide)
{
	const uint32_t l4 = run.l3 + (run.ipv4 ? TACK_IPV4_LEN : TACK_IPV6_LEN);
	/* The addresses end both kinds of IP header. */
	const uint32_t addresses = 2 * (run.ipv4 ? sizeof(rte_be32_t) : sizeof(struct in6_addr));
	const bool udp = run.proto == IPPROTO_UDP;
	const uint32_t field_at = l4 + (udp ? offsetof(struct rte_udp_hdr, dgram_cksum)
					    : offsetof(struct rte_tcp_hdr, cksum));

	for (; chosen != 0; chosen &= chosen - 1) {
		struct rte_mbuf *pkt = pkts[rte_bsf64(chosen)];
		uint8_t *frame = rte_pktmbuf_mtod(pkt, uint8_t *);
		struct rte_ipv4_hdr *ip = (void *)(frame + run.l3);
		const uint32_t length = pkt->pkt_len - l4;
		uint64_t sum = rte_cpu_to_be_32(length + run.proto);
		uint16_t field;

		/* Old fields are taken out of the sums: to clear them would stall the loads. */
		if (run.proto != 0 && undone) {
			field = tack_fold(sum + tack_sum_narrow(frame + l4 - addresses, addresses));
			memcpy(frame + field_at, &field, sizeof(field));
		} else if (run.proto != 0) {
			sum += tack_sum_word(frame + field_at, sizeof(field)) ^ UINT16_MAX;
			sum += likely(pkt->data_len == pkt->pkt_len)
				       ? tack_sum(frame + l4 - addresses, addresses + length, wide)
				       : tack_sum_bytes(pkt, l4 - addresses, addresses + length);
			field = ~tack_fold(sum);
			field = udp && unlikely(field == 0) ? UINT16_MAX : field;
			memcpy(frame + field_at, &field, sizeof(field));
		}
		if (run.ip_sum)
			ip->hdr_checksum =
				~tack_fold(tack_sum_ipv4(ip) + (ip->hdr_checksum ^ UINT16_MAX));
	}
}

static __rte_always_inline struct tack_run
usual_run(const struct tack_run *run, uint8_t proto)
{
	return (struct tack_run){
		.l3 = RTE_ETHER_HDR_LEN, .proto = proto, .ipv4 = true, .ip_sum = run->ip_sum
	};
}

static TACK_WIDE void
sum_wide(const struct tack_run *run, struct rte_mbuf **pkts, uint64_t chosen, bool undone)
{
	if (!run->ipv4 || run->l3 != RTE_ETHER_HDR_LEN || run->proto == 0)
		sum_packets(*run, pkts, chosen, undone, true);
	else if (undone)
		sum_packets(usual_run(run, run->proto), pkts, chosen, true, true);
	else if (run->proto == IPPROTO_UDP)
		sum_packets(usual_run(run, IPPROTO_UDP), pkts, chosen, false, true);
	else
		sum_packets(usual_run(run, IPPROTO_TCP), pkts, chosen, false, true);
}

void
tack_run_sum(const struct tack_run *run, struct rte_mbuf **pkts, uint64_t chosen, bool undone)
{
	if (tack_sums_are_wide())
		sum_wide(run, pkts, chosen, undone);
	else
		sum_packets(*run, pkts, chosen, undone, false);
}
