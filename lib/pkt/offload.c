/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The offloads that write to packets. The caller owns the packet; nothing here keeps state. */

#include "tack_offload.h"

#include <errno.h>
#include <string.h>

#include <rte_gtp.h>
#include <rte_ip.h>
#include <rte_tcp.h>
#include <rte_udp.h>

#include "checksum.h"
#include "request.h"

#define ATTACHED (RTE_MBUF_F_INDIRECT | RTE_MBUF_F_EXTERNAL)
#define GRE_HAS_CHECKSUM 0x8000
#define GRE_CHECKSUM_AT 4
#define GTP_LEN 8
#define PPPOE_LENGTH_AT 4

/* A position in a chain. */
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
strip_vlan(struct rte_mbuf **slot)
{
	const uint32_t tagged_len = RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN;
	uint8_t scratch[RTE_VLAN_HLEN];
	struct rte_mbuf *pkt = *slot;

	if (pkt->pkt_len < tagged_len || (pkt->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0)
		return 0;

	const uint8_t *tag = rte_pktmbuf_read(pkt, TACK_ADDRESSES_LEN, sizeof(scratch), scratch);

	if (tag == NULL || (tag[0] << 8 | tag[1]) != RTE_ETHER_TYPE_VLAN)
		return 0;

	uint16_t tci = tag[2] << 8 | tag[3];
	uint32_t l2_type = pkt->packet_type & RTE_PTYPE_L2_MASK;

	if (!head_is_writable(pkt, tagged_len) && take_copy(slot, tagged_len, NULL) != 0)
		return -ENOMEM;
	pkt = *slot;

	uint8_t *start = rte_pktmbuf_mtod(pkt, uint8_t *);

	memmove(start + RTE_VLAN_HLEN, start, TACK_ADDRESSES_LEN);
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

	memmove(start, start + RTE_VLAN_HLEN, TACK_ADDRESSES_LEN);
	memcpy(start + TACK_ADDRESSES_LEN, tag, sizeof(tag));
}

void
tack_tx_insert_vlan(struct rte_mbuf *pkt)
{
	if ((pkt->ol_flags & RTE_MBUF_F_TX_VLAN) == 0)
		return;
	insert_vlan(pkt);
	pkt->ol_flags &= ~RTE_MBUF_F_TX_VLAN;
	pkt->l2_len += RTE_VLAN_HLEN;
}

static void
put(struct rte_mbuf *frame, uint32_t offset, rte_be16_t value)
{
	memcpy(rte_pktmbuf_mtod_offset(frame, void *, offset), &value, sizeof(value));
}

static void
put_be16(struct rte_mbuf *frame, uint32_t offset, uint16_t value)
{
	put(frame, offset, rte_cpu_to_be_16(value));
}

static void
write_ip_checksum(struct rte_mbuf *frame, uint32_t l3, uint32_t length)
{
	uint32_t field = l3 + offsetof(struct rte_ipv4_hdr, hdr_checksum);

	put(frame, field, 0);
	put(frame, field, ~tack_sum_bytes(frame, l3, length));
}

/* Like a NIC, send a packet whose lengths are wrong, rather than judge it. */
static uint32_t
l4_length(const struct rte_mbuf *frame, const struct tack_datagram *datagram, uint32_t least)
{
	uint32_t end = tack_datagram_end(frame, datagram), udp;

	if (end > frame->pkt_len || end < datagram->l4 + least)
		end = frame->pkt_len;
	if (datagram->proto != IPPROTO_UDP)
		return end - datagram->l4;
	udp = tack_read_be16(frame, datagram->l4 + offsetof(struct rte_udp_hdr, dgram_len));
	return udp >= least ? RTE_MIN(udp, end - datagram->l4) : end - datagram->l4;
}

static void
write_l4_checksum(struct rte_mbuf *frame, const struct tack_datagram *datagram)
{
	bool udp = datagram->proto == IPPROTO_UDP;
	uint32_t field = datagram->l4 + (udp ? offsetof(struct rte_udp_hdr, dgram_cksum)
					     : offsetof(struct rte_tcp_hdr, cksum));
	uint16_t checksum;

	put(frame, field, 0);
	checksum = ~tack_sum_l4(frame, datagram,
				l4_length(frame, datagram, udp ? TACK_UDP_LEN : TACK_TCP_LEN));
	put(frame, field, udp && checksum == 0 ? UINT16_MAX : checksum);
}

/* Whether so many bytes of the outer transport's header lie before the inner packet. */
static bool
outer_has(const struct tack_request *request, uint8_t proto, uint32_t length)
{
	return request->outer.l3 != 0 && request->outer.proto == proto &&
	       request->outer.l4 + length <= request->outer_limit;
}

/* A tunnel's own sum, if it has one, covers the bytes that have just changed. */
static void
mend_tunnel_checksum(struct rte_mbuf *frame, const struct tack_request *request)
{
	const struct tack_datagram *outer = &request->outer;

	if (outer_has(request, IPPROTO_UDP, TACK_UDP_LEN) &&
	    ((request->flags & RTE_MBUF_F_TX_OUTER_UDP_CKSUM) != 0 ||
	     tack_read_be16(frame, outer->l4 + offsetof(struct rte_udp_hdr, dgram_cksum)) != 0)) {
		write_l4_checksum(frame, outer);
	} else if (outer_has(request, IPPROTO_GRE, GRE_CHECKSUM_AT + sizeof(rte_be16_t)) &&
		   (tack_read_be16(frame, outer->l4) & GRE_HAS_CHECKSUM) != 0) {
		put(frame, outer->l4 + GRE_CHECKSUM_AT, 0);
		put(frame, outer->l4 + GRE_CHECKSUM_AT,
		    ~tack_sum_bytes(frame, outer->l4, l4_length(frame, outer, GRE_CHECKSUM_AT)));
	}
}

/* Segmentation has changed the header, whatever was asked. */
static void
finish_tunnel(struct rte_mbuf *frame, const struct tack_request *request)
{
	const struct tack_datagram *outer = &request->outer;

	if (outer->ipv4 &&
	    (request->flags & (RTE_MBUF_F_TX_OUTER_IP_CKSUM | RTE_MBUF_F_TX_TCP_SEG)) != 0) {
		uint32_t length =
			rte_ipv4_hdr_len(rte_pktmbuf_mtod_offset(frame, void *, outer->l3));

		write_ip_checksum(frame, outer->l3, RTE_MAX(length, (uint32_t)TACK_IPV4_LEN));
	}
	mend_tunnel_checksum(frame, request);
}

/* The frame's headers must be writable, and in its first segment. */
static void
finish(struct rte_mbuf *frame, const struct tack_request *request)
{
	if ((request->flags & RTE_MBUF_F_TX_IP_CKSUM) != 0)
		write_ip_checksum(frame, request->inner.l3, request->ip_header_len);
	if ((request->flags & RTE_MBUF_F_TX_L4_MASK) != 0)
		write_l4_checksum(frame, &request->inner);
	if (unlikely(request->outer.l3 != 0))
		finish_tunnel(frame, request);
	if ((request->flags & RTE_MBUF_F_TX_VLAN) != 0)
		insert_vlan(frame);
	frame->ol_flags &= ~RTE_MBUF_F_TX_OFFLOAD_MASK;
}

static void
adjust_ip(struct rte_mbuf *frame, const struct tack_datagram *datagram, uint32_t index)
{
	uint32_t l3 = datagram->l3, id = l3 + offsetof(struct rte_ipv4_hdr, packet_id);

	if (datagram->ipv4) {
		put_be16(frame, l3 + offsetof(struct rte_ipv4_hdr, total_length),
			 frame->pkt_len - l3);
		put_be16(frame, id, tack_read_be16(frame, id) + index);
	} else {
		put_be16(frame, l3 + offsetof(struct rte_ipv6_hdr, payload_len),
			 frame->pkt_len - l3 - TACK_IPV6_LEN);
	}
}

static void
adjust_tunnel(struct rte_mbuf *frame, const struct tack_request *request, uint32_t index)
{
	const struct tack_datagram *outer = &request->outer;
	uint32_t gtp = outer->l4 + TACK_UDP_LEN;

	adjust_ip(frame, outer, index);
	if (outer_has(request, IPPROTO_UDP, TACK_UDP_LEN))
		put_be16(frame, outer->l4 + offsetof(struct rte_udp_hdr, dgram_len),
			 frame->pkt_len - outer->l4);
	if (outer_has(request, IPPROTO_UDP, TACK_UDP_LEN + GTP_LEN) &&
	    tack_read_be16(frame, outer->l4 + offsetof(struct rte_udp_hdr, dst_port)) ==
		    RTE_GTPU_UDP_PORT)
		put_be16(frame, gtp + offsetof(struct rte_gtp_hdr, plen),
			 frame->pkt_len - gtp - GTP_LEN);
}

/* Turns a copy of the packet's headers into those of its frame number `index`. */
static void
adjust_headers(struct rte_mbuf *frame, const struct tack_request *request, uint32_t index)
{
	struct rte_tcp_hdr *tcp = rte_pktmbuf_mtod_offset(frame, void *, request->inner.l4);
	uint32_t pppoe_length = request->pppoe + PPPOE_LENGTH_AT;

	adjust_ip(frame, &request->inner, index);
	if (request->outer.l3 != 0)
		adjust_tunnel(frame, request, index);
	if (request->pppoe != 0)
		put_be16(frame, pppoe_length, frame->pkt_len - pppoe_length - sizeof(rte_be16_t));
	tcp->sent_seq =
		rte_cpu_to_be_32(rte_be_to_cpu_32(tcp->sent_seq) + index * frame->tso_segsz);
	if (index != 0)
		tcp->tcp_flags &= ~RTE_TCP_CWR_FLAG;
	if (index != request->frames - 1)
		tcp->tcp_flags &= ~(RTE_TCP_FIN_FLAG | RTE_TCP_PSH_FLAG);
}

/* The checksums read every byte anyway, so a copy costs little, and frames share nothing. */
static int
segment(struct rte_mbuf *pkt, const struct tack_request *request, struct rte_mempool *pool,
	struct rte_mbuf **frames)
{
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
	struct tack_request request;
	int ret = tack_read_request(pkt, &request);

	if (ret != 0)
		return ret;
	if (request.frames > room)
		return -ENOSPC;
	if ((request.flags & RTE_MBUF_F_TX_TCP_SEG) != 0)
		return segment(pkt, &request, find_pool(pkt, request.written, spare), frames);
	if ((pkt->ol_flags & TACK_TX_REQUESTS) != 0) {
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

int
tack_tx_segment(struct rte_mbuf *pkt, struct rte_mempool *pool, struct rte_mbuf **frames)
{
	struct tack_request request;
	const int ret = tack_read_request(pkt, &request);

	if (ret != 0)
		return ret;
	return segment(pkt, &request, pool_holds(pool, request.written) ? pool : NULL, frames);
}

bool
tack_tx_is_writable(const struct rte_mbuf *pkt)
{
	return head_is_writable(pkt, 0) &&
	       ((pkt->ol_flags & RTE_MBUF_F_TX_VLAN) == 0 ||
		(RTE_MBUF_DIRECT(pkt) && rte_pktmbuf_headroom(pkt) >= RTE_VLAN_HLEN));
}

int
tack_tx_copy(struct rte_mbuf *pkt, struct rte_mempool *spare, struct rte_mbuf **copy)
{
	struct rte_mempool *pool =
		find_pool(pkt, RTE_MIN(pkt->data_len, TACK_TX_MAX_HEADERS), spare);

	if (pool == NULL)
		return -ENOTSUP;
	*copy = copy_front(pkt, pool, pkt->pkt_len);
	return *copy != NULL ? 0 : -ENOMEM;
}
