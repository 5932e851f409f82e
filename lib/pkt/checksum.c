/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Internet checksums, and their status on Rx. Any thread may call it. */

#include "checksum.h"

#include <string.h>

#include <rte_ip.h>
#include <rte_udp.h>
#include <rte_vect.h>

#include "sum.h"
#include "tack_offload.h"
#include "tunnel.h"

#define SUM_IS_GOOD 0xffff
/* Below this, asking whether sums are wide costs more than it saves. */
#define WORTH_WIDENING 128

bool
tack_sums_are_wide(void)
{
#ifdef RTE_ARCH_X86
	/* Unlike rte_cpu_get_flag_enabled(), these run no CPUID, which a hypervisor would trap. */
	return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") &&
	       rte_vect_get_max_simd_bitwidth() >= RTE_VECT_SIMD_256;
#else
	return true;
#endif
}

static uint16_t
sum_piece(const uint8_t *bytes, uint32_t length)
{
	return tack_fold(length >= WORTH_WIDENING && tack_sums_are_wide()
				 ? tack_sum_wide(bytes, length)
				 : tack_sum_narrow(bytes, length));
}

/* rte_raw_cksum_mbuf() loses carries in a segment that begins at an odd offset. */
uint16_t
tack_sum_bytes(const struct rte_mbuf *pkt, uint32_t offset, uint32_t length)
{
	uint64_t sum = 0;

	for (uint32_t done = 0; done < length && pkt != NULL; pkt = pkt->next) {
		if (offset >= pkt->data_len) {
			offset -= pkt->data_len;
			continue;
		}

		uint32_t run = RTE_MIN(length - done, pkt->data_len - offset);
		uint16_t part =
			sum_piece(rte_pktmbuf_mtod_offset(pkt, const uint8_t *, offset), run);

		sum += done % 2 == 0 ? part : rte_bswap16(part);
		done += run;
		offset = 0;
	}
	return tack_fold(sum);
}

uint16_t
tack_sum_l4(const struct rte_mbuf *pkt, const struct tack_datagram *datagram, uint32_t length)
{
	uint32_t address_len = datagram->ipv4 ? sizeof(rte_be32_t) : sizeof(struct in6_addr);
	uint32_t elided = datagram->dst_elided;
	uint64_t dst = tack_sum_bytes(pkt, datagram->dst, address_len - elided);

	if (unlikely(elided != 0))
		dst = (elided % 2 == 0 ? dst : rte_bswap16(dst)) +
		      tack_sum_bytes(pkt, datagram->l3 + offsetof(struct rte_ipv6_hdr, dst_addr),
				     elided);
	return tack_fold(dst + rte_cpu_to_be_32(length) + rte_cpu_to_be_16(datagram->proto) +
			 tack_sum_bytes(pkt, datagram->src, address_len) +
			 tack_sum_bytes(pkt, datagram->l4, length));
}

static uint64_t
l4_status(const struct rte_mbuf *pkt, const struct tack_headers *headers)
{
	struct tack_datagram datagram;
	uint32_t end, length;

	if (!tack_find_datagram(pkt, headers->l3, (headers->layers & TACK_LAYER_IPV4) != 0,
				pkt->pkt_len, &datagram) ||
	    datagram.fragment || datagram.unsure)
		return RTE_MBUF_F_RX_L4_CKSUM_UNKNOWN;
	end = tack_datagram_end(pkt, &datagram);
	if (datagram.proto == IPPROTO_TCP && end >= datagram.l4 + TACK_TCP_LEN) {
		if (end > pkt->pkt_len)
			return RTE_MBUF_F_RX_L4_CKSUM_BAD;
		length = end - datagram.l4;
	} else if (datagram.proto == IPPROTO_UDP) {
		length = tack_read_be16(pkt, datagram.l4 + offsetof(struct rte_udp_hdr, dgram_len));
		/* Over IPv6 only a tunnel may do without a sum (RFC 6935), but any port may be
		 * one's. */
		if (length < TACK_UDP_LEN || datagram.l4 + length > RTE_MIN(end, pkt->pkt_len) ||
		    tack_read_be16(pkt, datagram.l4 + offsetof(struct rte_udp_hdr, dgram_cksum)) ==
			    0)
			return RTE_MBUF_F_RX_L4_CKSUM_UNKNOWN;
	} else {
		return RTE_MBUF_F_RX_L4_CKSUM_UNKNOWN;
	}
	return tack_sum_l4(pkt, &datagram, length) == SUM_IS_GOOD ? RTE_MBUF_F_RX_L4_CKSUM_GOOD
								  : RTE_MBUF_F_RX_L4_CKSUM_BAD;
}

static uint64_t
ip_status(const struct rte_mbuf *pkt, const struct tack_headers *headers)
{
	if ((headers->layers & TACK_LAYER_IPV4) == 0)
		return RTE_MBUF_F_RX_IP_CKSUM_UNKNOWN;
	return tack_sum_bytes(pkt, headers->l3, headers->l4 - headers->l3) == SUM_IS_GOOD
		       ? RTE_MBUF_F_RX_IP_CKSUM_GOOD
		       : RTE_MBUF_F_RX_IP_CKSUM_BAD;
}

static uint64_t
status_of(const struct rte_mbuf *pkt, const struct tack_headers *headers)
{
	if ((headers->layers & (TACK_LAYER_IPV4 | TACK_LAYER_IPV6)) == 0)
		return 0;
	return ip_status(pkt, headers) | l4_status(pkt, headers);
}

static __rte_noinline uint64_t
any_status(const struct rte_mbuf *pkt)
{
	struct tack_frame frame = tack_frame_of(pkt);
	struct tack_headers headers;

	tack_parse(&frame, &headers);
	return status_of(pkt, &headers);
}

/* The flags for headers that a device has found good, or 0 if devices may sum such differently. */
static uint64_t
vouched_status(const struct rte_mbuf *pkt, const struct tack_headers *headers)
{
	const uint32_t l3 = headers->ptype & RTE_PTYPE_L3_MASK;
	const struct tack_datagram datagram = { .l3 = headers->l3,
						.ipv4 = l3 == RTE_PTYPE_L3_IPV4 };

	if (l3 != RTE_PTYPE_L3_IPV4 && l3 != RTE_PTYPE_L3_IPV6)
		return 0;
	if ((headers->layers & TACK_LAYER_TCP) == 0 &&
	    ((headers->layers & TACK_LAYER_UDP) == 0 ||
	     tack_read_be16(pkt, headers->l4 + offsetof(struct rte_udp_hdr, dgram_cksum)) == 0 ||
	     headers->l4 + tack_read_be16(pkt,
					  headers->l4 + offsetof(struct rte_udp_hdr, dgram_len)) !=
		     tack_datagram_end(pkt, &datagram)))
		return 0;
	return RTE_MBUF_F_RX_L4_CKSUM_GOOD | (datagram.ipv4 ? RTE_MBUF_F_RX_IP_CKSUM_GOOD : 0);
}

static uint64_t
outer_status(const struct rte_mbuf *pkt, const struct tack_headers *outer, unsigned int work)
{
	uint64_t l4 = (work & TACK_TUNNEL_OUTER_UDP) != 0 ? l4_status(pkt, outer) : 0;

	return (ip_status(pkt, outer) == RTE_MBUF_F_RX_IP_CKSUM_BAD
			? RTE_MBUF_F_RX_OUTER_IP_CKSUM_BAD
			: 0) |
	       (l4 == RTE_MBUF_F_RX_L4_CKSUM_GOOD ? RTE_MBUF_F_RX_OUTER_L4_CKSUM_GOOD : 0) |
	       (l4 == RTE_MBUF_F_RX_L4_CKSUM_BAD ? RTE_MBUF_F_RX_OUTER_L4_CKSUM_BAD : 0);
}

bool
tack_rx_tunnel(struct rte_mbuf *pkt, unsigned int work)
{
	const struct tack_frame frame = tack_frame_of(pkt);
	struct tack_headers outer;
	struct tack_tunnel tunnel;
	uint64_t inner = 0;

	tack_parse(&frame, &outer);
	if (!tack_parse_tunnel(&frame, &outer, &tunnel))
		return false;
	if ((work & TACK_TUNNEL_TYPES) != 0)
		pkt->packet_type = tack_tunnel_ptype(&outer, &tunnel);
	if ((work & TACK_TUNNEL_VOUCHED) != 0)
		inner = vouched_status(pkt, &tunnel.inner);
	if ((work & TACK_TUNNEL_INNER_SUMS) != 0 && inner == 0)
		inner = status_of(pkt, &tunnel.inner);
	pkt->ol_flags &= ~(RTE_MBUF_F_RX_IP_CKSUM_MASK | RTE_MBUF_F_RX_L4_CKSUM_MASK |
			   RTE_MBUF_F_RX_OUTER_IP_CKSUM_BAD | RTE_MBUF_F_RX_OUTER_L4_CKSUM_MASK);
	pkt->ol_flags |= inner | outer_status(pkt, &outer, work);
	return true;
}

/* The status of plain TCP or UDP that is sound and in one piece, or else 0. */
static __rte_always_inline uint64_t
plain_status(const struct rte_mbuf *pkt, const bool wide)
{
	const struct rte_ipv4_hdr *ip = tack_plain_ipv4(pkt);

	if (ip == NULL || tack_is_fragment(ip) || tack_fold(tack_sum_ipv4(ip)) != SUM_IS_GOOD)
		return 0;

	const struct rte_udp_hdr *udp = (const void *)(ip + 1);
	uint32_t l3_length = rte_be_to_cpu_16(ip->total_length);
	uint32_t length = l3_length - sizeof(*ip);
	bool tcp = ip->next_proto_id == IPPROTO_TCP;

	if ((!tcp && ip->next_proto_id != IPPROTO_UDP) ||
	    l3_length < sizeof(*ip) + (tcp ? TACK_TCP_LEN : TACK_UDP_LEN) ||
	    RTE_ETHER_HDR_LEN + l3_length > pkt->data_len ||
	    (!tcp && rte_be_to_cpu_16(udp->dgram_len) != length))
		return 0;
	if (!tcp && udp->dgram_cksum == 0)
		return RTE_MBUF_F_RX_IP_CKSUM_GOOD;
	if (tack_fold(tack_sum((const uint8_t *)udp - 2 * sizeof(ip->src_addr),
			       2 * sizeof(ip->src_addr) + length, wide) +
		      rte_cpu_to_be_32(length + ip->next_proto_id)) != SUM_IS_GOOD)
		return 0;
	return RTE_MBUF_F_RX_IP_CKSUM_GOOD | RTE_MBUF_F_RX_L4_CKSUM_GOOD;
}

static __rte_always_inline void
set_statuses(struct rte_mbuf **pkts, uint16_t count, const bool wide)
{
	for (uint16_t i = 0; i < count; i++) {
		uint64_t status = plain_status(pkts[i], wide);

		pkts[i]->ol_flags &= ~(RTE_MBUF_F_RX_IP_CKSUM_MASK | RTE_MBUF_F_RX_L4_CKSUM_MASK);
		pkts[i]->ol_flags |= likely(status != 0) ? status : any_status(pkts[i]);
	}
}

static TACK_WIDE void
set_statuses_wide(struct rte_mbuf **pkts, uint16_t count)
{
	set_statuses(pkts, count, true);
}

void
tack_rx_checksums(struct rte_mbuf **pkts, uint16_t count)
{
	if (tack_sums_are_wide())
		set_statuses_wide(pkts, count);
	else
		set_statuses(pkts, count, false);
}

static uint64_t
any_ip_status(const struct rte_mbuf *pkt)
{
	const struct tack_frame frame = tack_frame_of(pkt);
	struct tack_headers headers;

	if (tack_read_be16(pkt, 2 * RTE_ETHER_ADDR_LEN) == RTE_ETHER_TYPE_IPV6)
		return RTE_MBUF_F_RX_IP_CKSUM_UNKNOWN;
	tack_parse(&frame, &headers);
	return ip_status(pkt, &headers);
}

void
tack_rx_ip_checksums(struct rte_mbuf **pkts, uint16_t count)
{
	for (uint16_t i = 0; i < count; i++) {
		const struct rte_ipv4_hdr *ip = tack_plain_ipv4(pkts[i]);

		pkts[i]->ol_flags |= ip != NULL && tack_fold(tack_sum_ipv4(ip)) == SUM_IS_GOOD
					     ? RTE_MBUF_F_RX_IP_CKSUM_GOOD
					     : any_ip_status(pkts[i]);
	}
}

/* Whether a device's word is enough: it calls the packet good, and every device sums such alike. */
static inline bool
is_plainly_good(const struct rte_mbuf *pkt, uint64_t wanted)
{
	const unaligned_uint16_t *type =
		rte_pktmbuf_mtod_offset(pkt, const unaligned_uint16_t *, 2 * RTE_ETHER_ADDR_LEN);
	uint64_t good = RTE_MBUF_F_RX_L4_CKSUM_GOOD;
	const struct rte_udp_hdr *udp;
	uint32_t length;
	uint8_t proto;

	if (pkt->data_len < TACK_PLAIN_LENGTH ||
	    (pkt->packet_type & (RTE_PTYPE_TUNNEL_MASK | RTE_PTYPE_INNER_L3_MASK)) != 0)
		return false;
	if (tack_is_vlan(*type))
		type += RTE_VLAN_HLEN / sizeof(*type);

	const struct rte_ipv4_hdr *ipv4 = (const void *)(type + 1);
	const struct rte_ipv6_hdr *ipv6 = (const void *)(type + 1);

	if (*type == RTE_BE16(RTE_ETHER_TYPE_IPV4) && ipv4->version_ihl == RTE_IPV4_VHL_DEF &&
	    !tack_is_fragment(ipv4)) {
		good |= RTE_MBUF_F_RX_IP_CKSUM_GOOD;
		proto = ipv4->next_proto_id;
		length = rte_be_to_cpu_16(ipv4->total_length) - TACK_IPV4_LEN;
		udp = (const void *)(ipv4 + 1);
	} else if (*type == RTE_BE16(RTE_ETHER_TYPE_IPV6) &&
		   pkt->data_len >=
			   RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN + TACK_IPV6_LEN + TACK_UDP_LEN) {
		proto = ipv6->proto;
		length = rte_be_to_cpu_16(ipv6->payload_len);
		udp = (const void *)(ipv6 + 1);
	} else {
		return false;
	}
	return (pkt->ol_flags & wanted) == (good & wanted) &&
	       (proto == IPPROTO_TCP || (proto == IPPROTO_UDP && udp->dgram_cksum != 0 &&
					 rte_be_to_cpu_16(udp->dgram_len) == length));
}

void
tack_rx_recheck(struct rte_mbuf **pkts, uint16_t count, uint64_t wanted)
{
	for (uint16_t i = 0; i < count; i++) {
		uint64_t flags = pkts[i]->ol_flags;

		if (likely(is_plainly_good(pkts[i], wanted)))
			continue;
		tack_rx_checksums(&pkts[i], 1);
		/* Between virtual devices a sum may be left undone on purpose. */
		if ((flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) == RTE_MBUF_F_RX_L4_CKSUM_NONE)
			pkts[i]->ol_flags |= RTE_MBUF_F_RX_L4_CKSUM_NONE;
	}
}
