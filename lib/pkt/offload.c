/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The offloads that write to packets. The caller owns the packet; nothing here keeps state. */

#include "tack_offload.h"

#include <errno.h>
#include <string.h>

#include <rte_ip.h>
#include <rte_tcp.h>
#include <rte_udp.h>

#include "checksum.h"

#define ADDRESSES_LEN (2 * RTE_ETHER_ADDR_LEN)
#define ATTACHED (RTE_MBUF_F_INDIRECT | RTE_MBUF_F_EXTERNAL)
#define OUTER_IP (RTE_MBUF_F_TX_OUTER_IPV4 | RTE_MBUF_F_TX_OUTER_IPV6)

/* What one packet asks for, checked. */
struct request {
	uint64_t flags;	  /* the work to do, with what segmentation implies */
	uint32_t written; /* the work writes only below this offset */
	uint32_t frames;
	struct tack_headers headers;
};

/* A place in a chain. */
struct cursor {
	const struct rte_mbuf *segment;
	uint32_t offset;
};

static bool
head_is_writable(const struct rte_mbuf *pkt, uint32_t length)
{
	if (pkt->data_len < length || rte_mbuf_refcnt_read(pkt) != 1 || RTE_MBUF_CLONED(pkt))
		return false;
	return !RTE_MBUF_HAS_EXTBUF(pkt) || rte_mbuf_ext_refcnt_read(pkt->shinfo) == 1;
}

static bool
pool_holds(struct rte_mempool *pool, uint32_t length)
{
	return pool != NULL && rte_pktmbuf_data_room_size(pool) >= RTE_PKTMBUF_HEADROOM + length;
}

/* Pools for clones and for external buffers often have no room for data. */
static struct rte_mempool *
find_pool(struct rte_mbuf *pkt, uint32_t length, struct rte_mempool *spare)
{
	for (; pkt != NULL; pkt = pkt->next) {
		if (pool_holds(pkt->pool, length))
			return pkt->pool;
		if (RTE_MBUF_CLONED(pkt) && pool_holds(rte_mbuf_from_indirect(pkt)->pool, length))
			return rte_mbuf_from_indirect(pkt)->pool;
	}
	return pool_holds(spare, length) ? spare : NULL;
}

/* Copies bytes to a frame's end, and moves the cursor past them. */
static int
append(struct rte_mbuf *frame, struct cursor *from, uint32_t length)
{
	struct rte_mbuf *last = rte_pktmbuf_lastseg(frame);

	while (length != 0 && from->segment != NULL) {
		if (from->offset >= from->segment->data_len) {
			from->offset -= from->segment->data_len;
			from->segment = from->segment->next;
			continue;
		}
		if (rte_pktmbuf_tailroom(last) == 0) {
			last->next = rte_pktmbuf_alloc(frame->pool);
			if (last->next == NULL)
				return -ENOMEM;
			last = last->next;
			frame->nb_segs++;
		}

		uint32_t run = RTE_MIN(length, from->segment->data_len - from->offset);

		run = RTE_MIN(run, (uint32_t)rte_pktmbuf_tailroom(last));
		memcpy(rte_pktmbuf_mtod_offset(last, void *, last->data_len),
		       rte_pktmbuf_mtod_offset(from->segment, const void *, from->offset), run);
		last->data_len += run;
		frame->pkt_len += run;
		from->offset += run;
		length -= run;
	}
	return 0;
}

/* A new packet with the metadata and the first `length` bytes of another. */
static struct rte_mbuf *
copy_front(const struct rte_mbuf *pkt, struct rte_mempool *pool, uint32_t length)
{
	struct rte_mbuf *copy = rte_pktmbuf_alloc(pool);
	struct cursor from = { pkt, 0 };

	if (copy == NULL)
		return NULL;
	copy->ol_flags |= pkt->ol_flags & ~ATTACHED;
	copy->port = pkt->port;
	copy->packet_type = pkt->packet_type;
	copy->vlan_tci = pkt->vlan_tci;
	copy->vlan_tci_outer = pkt->vlan_tci_outer;
	copy->hash = pkt->hash;
	copy->tx_offload = pkt->tx_offload;
	rte_mbuf_dynfield_copy(copy, pkt);
	if (append(copy, &from, length) == 0)
		return copy;
	rte_pktmbuf_free(copy);
	return NULL;
}

/* Swaps the packet for a copy whose first segment holds `length` bytes. */
static int
take_copy(struct rte_mbuf **pkt, uint32_t length, struct rte_mempool *spare)
{
	struct rte_mempool *pool = find_pool(*pkt, length, spare);

	if (pool == NULL)
		return -ENOTSUP;

	struct rte_mbuf *copy = copy_front(*pkt, pool, (*pkt)->pkt_len);

	if (copy == NULL)
		return -ENOMEM;
	rte_pktmbuf_free(*pkt);
	*pkt = copy;
	return 0;
}

static int
strip_vlan(struct rte_mbuf **place)
{
	const uint32_t tagged_len = RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN;
	uint8_t scratch[RTE_VLAN_HLEN];
	struct rte_mbuf *pkt = *place;

	if (pkt->pkt_len < tagged_len || (pkt->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0)
		return 0;

	const uint8_t *tag = rte_pktmbuf_read(pkt, ADDRESSES_LEN, sizeof(scratch), scratch);

	if (tag == NULL || (tag[0] << 8 | tag[1]) != RTE_ETHER_TYPE_VLAN)
		return 0;

	uint16_t tci = tag[2] << 8 | tag[3];
	uint32_t l2_type = pkt->packet_type & RTE_PTYPE_L2_MASK;

	if (!head_is_writable(pkt, tagged_len) && take_copy(place, tagged_len, NULL) != 0)
		return -ENOMEM;
	pkt = *place;

	uint8_t *start = rte_pktmbuf_mtod(pkt, uint8_t *);

	memmove(start + RTE_VLAN_HLEN, start, ADDRESSES_LEN);
	rte_pktmbuf_adj(pkt, RTE_VLAN_HLEN);
	pkt->vlan_tci = tci;
	pkt->ol_flags |= RTE_MBUF_F_RX_VLAN | RTE_MBUF_F_RX_VLAN_STRIPPED;
	if (l2_type == RTE_PTYPE_L2_ETHER_VLAN)
		pkt->packet_type ^= l2_type ^ RTE_PTYPE_L2_ETHER;
	else if (l2_type == RTE_PTYPE_L2_ETHER_QINQ)
		pkt->packet_type ^= l2_type ^ RTE_PTYPE_L2_ETHER_VLAN;
	return 0;
}

uint16_t
tack_rx_strip_vlans(struct rte_mbuf **pkts, uint16_t count)
{
	uint16_t kept = 0;

	for (uint16_t i = 0; i < count; i++) {
		if (strip_vlan(&pkts[i]) == 0)
			pkts[kept++] = pkts[i];
		else
			rte_pktmbuf_free(pkts[i]);
	}
	return kept;
}

static void
insert_vlan(struct rte_mbuf *pkt)
{
	const rte_be16_t tag[] = { RTE_BE16(RTE_ETHER_TYPE_VLAN), rte_cpu_to_be_16(pkt->vlan_tci) };

	rte_pktmbuf_prepend(pkt, RTE_VLAN_HLEN);

	char *start = rte_pktmbuf_mtod(pkt, char *);

	memmove(start, start + RTE_VLAN_HLEN, ADDRESSES_LEN);
	memcpy(start + ADDRESSES_LEN, tag, sizeof(tag));
}

static int
read_tso_request(const struct rte_mbuf *pkt, struct request *request)
{
	if ((pkt->ol_flags & (OUTER_IP | RTE_MBUF_F_TX_TUNNEL_MASK)) != 0)
		return -ENOTSUP;
	request->written = request->headers.l4 + pkt->l4_len;
	if (pkt->l4_len < TACK_TCP_LEN || pkt->tso_segsz == 0 || request->written > pkt->pkt_len ||
	    pkt->l3_len + pkt->l4_len + pkt->tso_segsz > UINT16_MAX)
		return -EINVAL;
	if (pkt->pkt_len > request->written)
		request->frames = (pkt->pkt_len - request->written - 1) / pkt->tso_segsz + 1;
	return request->frames <= TACK_TSO_MAX_FRAMES ? 0 : -EINVAL;
}

static int
read_ip_request(const struct rte_mbuf *pkt, struct request *request)
{
	struct tack_headers *headers = &request->headers;
	uint64_t l4 = request->flags & RTE_MBUF_F_TX_L4_MASK;
	bool ipv4 = (pkt->ol_flags & (RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM)) != 0;
	bool ipv6 = (pkt->ol_flags & RTE_MBUF_F_TX_IPV6) != 0;

	if (l4 == RTE_MBUF_F_TX_SCTP_CKSUM)
		return -ENOTSUP;
	if (ipv4 == ipv6 || pkt->l3_len < (ipv4 ? TACK_IPV4_LEN : TACK_IPV6_LEN))
		return -EINVAL;
	headers->layers = ipv4 ? TACK_LAYER_IPV4 : TACK_LAYER_IPV6;
	headers->l3 = pkt->l2_len;
	if ((pkt->ol_flags & OUTER_IP) != 0)
		headers->l3 += pkt->outer_l2_len + pkt->outer_l3_len;
	if (headers->l3 < RTE_ETHER_HDR_LEN)
		return -EINVAL;
	headers->l4 = headers->l3 + pkt->l3_len;
	headers->final_dst = headers->l3 + (ipv4 ? offsetof(struct rte_ipv4_hdr, dst_addr)
						 : offsetof(struct rte_ipv6_hdr, dst_addr));
	headers->ip_proto = l4 == RTE_MBUF_F_TX_UDP_CKSUM ? IPPROTO_UDP : IPPROTO_TCP;
	request->written = headers->l4;
	if (l4 != 0)
		request->written += l4 == RTE_MBUF_F_TX_UDP_CKSUM ? TACK_UDP_LEN : TACK_TCP_LEN;
	if (ipv6 && pkt->l3_len > TACK_IPV6_LEN) {
		struct tack_frame frame = tack_frame_of(pkt);
		struct tack_headers found = { .l3 = headers->l3 };

		tack_parse_ipv6(&frame, &found);
		if (found.final_dst != 0 &&
		    found.final_dst + sizeof(struct in6_addr) <= headers->l4)
			headers->final_dst = found.final_dst;
	}
	return (request->flags & RTE_MBUF_F_TX_TCP_SEG) != 0 ? read_tso_request(pkt, request) : 0;
}

static int
read_request(const struct rte_mbuf *pkt, struct request *request)
{
	*request = (struct request){
		.flags = pkt->ol_flags & TACK_TX_REQUESTS,
		.written = RTE_ETHER_HDR_LEN,
		.frames = 1,
	};
	if ((pkt->ol_flags & TACK_TX_UNOFFERED) != 0)
		return -ENOTSUP;
	if ((request->flags & RTE_MBUF_F_TX_TCP_SEG) != 0) {
		request->flags &= ~RTE_MBUF_F_TX_L4_MASK;
		request->flags |= RTE_MBUF_F_TX_TCP_CKSUM;
		if ((pkt->ol_flags & (RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM)) != 0)
			request->flags |= RTE_MBUF_F_TX_IP_CKSUM;
	}
	if (request->flags == 0)
		return 0;

	int ret = request->flags != RTE_MBUF_F_TX_VLAN ? read_ip_request(pkt, request) : 0;

	if (ret == 0 && (request->written > pkt->pkt_len || request->written > TACK_TX_MAX_HEADERS))
		return -EINVAL;
	return ret;
}

int
tack_tx_check(const struct rte_mbuf *pkt)
{
	struct request request;

	return read_request(pkt, &request);
}

/* `length` is what the frame holds from `l4` on. */
static inline bool
l4_suits_device(const struct rte_mbuf *pkt, uint8_t proto, uint32_t l4, uint32_t length)
{
	const struct rte_tcp_hdr *tcp = rte_pktmbuf_mtod_offset(pkt, const void *, l4);
	const struct rte_udp_hdr *udp = (const void *)tcp;
	uint64_t asked = pkt->ol_flags & RTE_MBUF_F_TX_L4_MASK;

	if ((pkt->ol_flags & RTE_MBUF_F_TX_TCP_SEG) != 0)
		return proto == IPPROTO_TCP && pkt->l4_len >= TACK_TCP_LEN &&
		       l4 + pkt->l4_len <= pkt->data_len &&
		       pkt->l4_len == (tcp->data_off >> 4) * 4 && pkt->tso_segsz != 0 &&
		       length > pkt->l4_len && (asked == 0 || asked == RTE_MBUF_F_TX_TCP_CKSUM);
	if (asked == RTE_MBUF_F_TX_TCP_CKSUM)
		return proto == IPPROTO_TCP && l4 + TACK_TCP_LEN <= pkt->data_len;
	return asked == RTE_MBUF_F_TX_UDP_CKSUM && proto == IPPROTO_UDP &&
	       l4 + TACK_UDP_LEN <= pkt->data_len && rte_be_to_cpu_16(udp->dgram_len) == length;
}

bool
tack_tx_suits_device(const struct rte_mbuf *pkt)
{
	const uint64_t flags = pkt->ol_flags;
	const uint32_t l3 = pkt->l2_len, l4 = l3 + pkt->l3_len;
	const unaligned_uint16_t *words = rte_pktmbuf_mtod(pkt, const unaligned_uint16_t *);
	uint32_t end;
	uint8_t proto;

	if ((flags & TACK_TX_UNOFFERED) != 0)
		return false;
	if ((flags & TACK_TX_REQUESTS & ~RTE_MBUF_F_TX_VLAN) == 0)
		return (flags & RTE_MBUF_F_TX_VLAN) == 0 || pkt->data_len >= RTE_ETHER_HDR_LEN;
	if ((flags & (OUTER_IP | RTE_MBUF_F_TX_TUNNEL_MASK)) != 0 || l4 > pkt->data_len)
		return false;
	if (l3 != RTE_ETHER_HDR_LEN &&
	    (l3 != RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN || (flags & RTE_MBUF_F_TX_VLAN) != 0 ||
	     words[ADDRESSES_LEN / 2] != RTE_BE16(RTE_ETHER_TYPE_VLAN)))
		return false;
	if ((flags & (RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IPV6)) == RTE_MBUF_F_TX_IPV4) {
		const struct rte_ipv4_hdr *ip = rte_pktmbuf_mtod_offset(pkt, const void *, l3);

		if (pkt->l3_len != TACK_IPV4_LEN ||
		    words[l3 / 2 - 1] != RTE_BE16(RTE_ETHER_TYPE_IPV4) ||
		    ip->version_ihl != RTE_IPV4_VHL_DEF)
			return false;
		if ((flags & (RTE_MBUF_F_TX_L4_MASK | RTE_MBUF_F_TX_TCP_SEG)) == 0)
			return true;
		if (tack_is_fragment(ip))
			return false;
		proto = ip->next_proto_id;
		end = l3 + rte_be_to_cpu_16(ip->total_length);
	} else {
		const struct rte_ipv6_hdr *ip = rte_pktmbuf_mtod_offset(pkt, const void *, l3);

		if ((flags & (RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IPV6 | RTE_MBUF_F_TX_IP_CKSUM)) !=
			    RTE_MBUF_F_TX_IPV6 ||
		    pkt->l3_len != TACK_IPV6_LEN ||
		    words[l3 / 2 - 1] != RTE_BE16(RTE_ETHER_TYPE_IPV6))
			return false;
		proto = ip->proto;
		end = l4 + rte_be_to_cpu_16(ip->payload_len);
	}
	/* Some devices would sum the padding too. Segmentation writes the lengths itself. */
	return (end == pkt->pkt_len || (flags & RTE_MBUF_F_TX_TCP_SEG) != 0) &&
	       l4_suits_device(pkt, proto, l4, pkt->pkt_len - l4);
}

static void
write_l4_checksum(struct rte_mbuf *pkt, const struct request *request)
{
	const struct tack_headers *headers = &request->headers;
	bool udp = headers->ip_proto == IPPROTO_UDP;
	char *field = rte_pktmbuf_mtod_offset(pkt, char *, headers->l4) +
		      (udp ? offsetof(struct rte_udp_hdr, dgram_cksum)
			   : offsetof(struct rte_tcp_hdr, cksum));
	uint32_t end = tack_ip_end(pkt, headers);
	uint16_t checksum = 0;

	/* Like a NIC, send a packet whose IP length is wrong, rather than judge it. */
	if (end > pkt->pkt_len || end < request->written)
		end = pkt->pkt_len;
	memcpy(field, &checksum, sizeof(checksum));
	checksum = ~tack_sum_l4(pkt, headers, end - headers->l4);
	if (udp && checksum == 0)
		checksum = UINT16_MAX;
	memcpy(field, &checksum, sizeof(checksum));
}

/* The frame's headers must be writable, and in its first segment. */
static void
finish(struct rte_mbuf *frame, const struct request *request)
{
	if ((request->flags & RTE_MBUF_F_TX_IP_CKSUM) != 0) {
		struct rte_ipv4_hdr *ip =
			rte_pktmbuf_mtod_offset(frame, struct rte_ipv4_hdr *, request->headers.l3);

		ip->hdr_checksum = 0;
		ip->hdr_checksum = ~tack_sum_bytes(frame, request->headers.l3, frame->l3_len);
	}
	if ((request->flags & RTE_MBUF_F_TX_L4_MASK) != 0)
		write_l4_checksum(frame, request);
	if ((request->flags & RTE_MBUF_F_TX_VLAN) != 0)
		insert_vlan(frame);
	frame->ol_flags &= ~RTE_MBUF_F_TX_OFFLOAD_MASK;
}

/* Turns a copy of the packet's headers into those of its frame number `index`. */
static void
adjust_headers(struct rte_mbuf *frame, const struct request *request, uint32_t index)
{
	const struct tack_headers *headers = &request->headers;
	void *l3 = rte_pktmbuf_mtod_offset(frame, void *, headers->l3);
	struct rte_tcp_hdr *tcp = rte_pktmbuf_mtod_offset(frame, struct rte_tcp_hdr *, headers->l4);

	if ((headers->layers & TACK_LAYER_IPV4) != 0) {
		struct rte_ipv4_hdr *ip = l3;

		ip->total_length = rte_cpu_to_be_16(frame->pkt_len - headers->l3);
		ip->packet_id = rte_cpu_to_be_16(rte_be_to_cpu_16(ip->packet_id) + index);
	} else {
		struct rte_ipv6_hdr *ip = l3;

		ip->payload_len = rte_cpu_to_be_16(frame->pkt_len - headers->l3 - TACK_IPV6_LEN);
	}
	tcp->sent_seq =
		rte_cpu_to_be_32(rte_be_to_cpu_32(tcp->sent_seq) + index * frame->tso_segsz);
	if (index != 0)
		tcp->tcp_flags &= ~RTE_TCP_CWR_FLAG;
	if (index != request->frames - 1)
		tcp->tcp_flags &= ~(RTE_TCP_FIN_FLAG | RTE_TCP_PSH_FLAG);
}

/* The checksums read every byte anyway, so a copy costs little, and frames share nothing. */
static int
segment(struct rte_mbuf *pkt, const struct request *request, struct rte_mempool *spare,
	struct rte_mbuf **frames)
{
	struct rte_mempool *pool = find_pool(pkt, request->written, spare);
	struct cursor payload = { pkt, request->written };

	if (pool == NULL)
		return -ENOTSUP;
	for (uint32_t i = 0; i < request->frames; i++) {
		frames[i] = copy_front(pkt, pool, request->written);
		if (frames[i] == NULL || append(frames[i], &payload, pkt->tso_segsz) != 0) {
			rte_pktmbuf_free_bulk(frames, i + 1);
			return -ENOMEM;
		}
		adjust_headers(frames[i], request, i);
		finish(frames[i], request);
	}
	rte_pktmbuf_free(pkt);
	return request->frames;
}

int
tack_tx_offload(struct rte_mbuf *pkt, struct rte_mempool *spare, struct rte_mbuf **frames,
		uint16_t room)
{
	struct request request;
	int ret = read_request(pkt, &request);

	if (ret != 0)
		return ret;
	if (request.frames > room)
		return -ENOSPC;
	if ((request.flags & RTE_MBUF_F_TX_TCP_SEG) != 0)
		return segment(pkt, &request, spare, frames);
	if (request.flags != 0) {
		bool cramped = (request.flags & RTE_MBUF_F_TX_VLAN) != 0 &&
			       rte_pktmbuf_headroom(pkt) < RTE_VLAN_HLEN;

		if (cramped || !head_is_writable(pkt, request.written))
			ret = take_copy(&pkt, request.written, spare);
		if (ret != 0)
			return ret;
		finish(pkt, &request);
	}
	frames[0] = pkt;
	return 1;
}
