/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The rarer ways of writing to a send ring: NOPs, streaming, and a WQE for one packet. That is for
 * chains, TSO, VLAN insertion, cards that need headers inline, and memory that has no key or may
 * not be held. Burst side.
 */

#include <rte_ether.h>
#include <rte_ip.h>
#include <rte_tcp.h>
#include <rte_vect.h>

#include <tack_offload.h>

#include "cx_tx.h"

#define ADDRESS_BYTES (2 * RTE_ETHER_ADDR_LEN)
#define SHORTEST_TCP_HEADERS                                                                       \
	(RTE_ETHER_HDR_LEN + sizeof(struct rte_ipv4_hdr) + sizeof(struct rte_tcp_hdr))
/* So that a packet fits even if the rest of the lap must be skipped. */
#define LONGEST_BOUNCE (CX_FEWEST_BOUNCE_UNITS * CX_BOUNCE_UNIT / 2)

struct plan {
	uint32_t head; /* bytes of the packet that go inline */
	uint32_t tag;  /* bytes that VLAN insertion adds */
	uint16_t mss;  /* 0 without TSO */
	uint8_t checksums;
	uint8_t mbufs;
	bool foreign;	   /* some of it is in memory that the processor may be unable to read */
	uint32_t readable; /* bytes before the first that lies in a dma-buf */
};

static bool
survey_chain(struct cx_sq *sq, const struct rte_mbuf *pkt, struct plan *plan)
{
	uint32_t length = 0;

	for (const struct rte_mbuf *mbuf = pkt; mbuf != NULL; mbuf = mbuf->next) {
		if (plan->mbufs++ == CX_MAX_CHAIN)
			return false;
		if (cx_sq_is_foreign(sq, mbuf)) {
			plan->foreign = true;
			if (sq->keys.last.hidden)
				plan->readable = RTE_MIN(plan->readable, length);
		}
		length += mbuf->data_len;
	}
	return length == pkt->pkt_len && length >= RTE_ETHER_HDR_LEN;
}

/* A packet that is all headers needs only its checksums. */
static bool
plan_tso(const struct cx_sq *sq, const struct rte_mbuf *pkt, uint32_t longest, struct plan *plan)
{
	const uint64_t tunnel = pkt->ol_flags & sq->requests & RTE_MBUF_F_TX_TUNNEL_MASK;
	uint32_t headers = (tunnel != 0 ? pkt->outer_l2_len + pkt->outer_l3_len : 0) + pkt->l2_len +
			   pkt->l3_len + pkt->l4_len;

	if (pkt->tso_segsz == 0 || headers < SHORTEST_TCP_HEADERS || headers > CX_MAX_TSO_HEAD ||
	    headers > pkt->pkt_len || pkt->pkt_len > RTE_MIN(sq->max_tso, (uint32_t)LONGEST_BOUNCE))
		return false;
	plan->checksums = cx_wqe_checksums(tunnel | RTE_MBUF_F_TX_OUTER_IP_CKSUM |
					   RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_TCP_CKSUM);
	if (pkt->pkt_len > headers) {
		plan->head = headers;
		plan->mss = pkt->tso_segsz;
	}
	return RTE_MIN(pkt->pkt_len, headers + pkt->tso_segsz) <= longest;
}

/* Returns false if the packet can never be sent. */
static bool
make_plan(struct cx_sq *sq, const struct rte_mbuf *pkt, uint32_t limit, struct plan *plan)
{
	uint32_t longest = atomic_load_explicit(&sq->max_frame, memory_order_relaxed);
	uint32_t least_head = RTE_MAX(sq->min_inline, CX_L2_INLINE);
	uint64_t requests = pkt->ol_flags & sq->requests;

	/* The tag goes into an inline head: on a ConnectX-5, the card's own insertion upsets PFC.
	 */
	*plan = (struct plan){
		.tag = (requests & RTE_MBUF_F_TX_VLAN) != 0 ? RTE_VLAN_HLEN : 0,
		.checksums = cx_wqe_checksums(requests),
		.readable = pkt->pkt_len,
	};
	longest -= plan->tag;
	if (!survey_chain(sq, pkt, plan))
		return false;
	if ((requests & RTE_MBUF_F_TX_TCP_SEG) != 0 ? !plan_tso(sq, pkt, longest, plan)
						    : pkt->pkt_len > longest)
		return false;
	if (plan->mss != 0)
		return true;
	if (pkt->pkt_len + plan->tag <= CX_MAX_INLINE && pkt->pkt_len <= limit && !plan->foreign)
		plan->head = pkt->pkt_len;
	else if (plan->tag != 0 || sq->min_inline != 0)
		plan->head = RTE_MIN(least_head - plan->tag, pkt->pkt_len);
	return true;
}

static void
copy_out(uint8_t *to, const struct rte_mbuf *pkt, uint32_t offset, uint32_t length)
{
	const void *from = rte_pktmbuf_read(pkt, offset, length, to);

	if (from != to)
		memcpy(to, from, length);
}

/* Writes the Ethernet segment and the head, and returns the segment after them. */
static struct mlx5_wqe_data_seg *
write_head(struct cx_wqe *wqe, const struct rte_mbuf *pkt, const struct plan *plan)
{
	uint8_t *head = RTE_PTR_ADD(wqe, offsetof(struct cx_wqe, eth.head));

	wqe->eth = (struct cx_eth_segment){
		.checksums = plan->checksums,
		.mss = rte_cpu_to_be_16(plan->mss),
		.head_length = rte_cpu_to_be_16(plan->head + plan->tag),
	};
	if (plan->head != 0)
		copy_out(head + plan->tag, pkt, 0, plan->head);
	if (plan->tag != 0) {
		const rte_be16_t tag[] = { RTE_BE16(RTE_ETHER_TYPE_VLAN),
					   rte_cpu_to_be_16(pkt->vlan_tci) };

		memmove(head, head + sizeof(tag), ADDRESS_BYTES);
		memcpy(head + ADDRESS_BYTES, tag, sizeof(tag));
	}
	return wqe->data +
	       (plan->head + plan->tag + CX_SEGMENT - 1 - sizeof(wqe->eth.head)) / CX_SEGMENT;
}

/* Points at all after the head. Returns the WQE's end, or NULL for want of a key or of segments. */
static struct mlx5_wqe_data_seg *
point_at_chain(struct cx_sq *sq, struct cx_wqe *wqe, struct mlx5_wqe_data_seg *segment,
	       const struct rte_mbuf *mbuf, uint32_t skip)
{
	for (; mbuf != NULL; mbuf = mbuf->next) {
		const void *data = rte_pktmbuf_mtod_offset(mbuf, const void *, skip);

		/* This passes over empty mbufs too: to the card, a length of 0 means 2 GB. */
		if (skip >= mbuf->data_len) {
			skip -= mbuf->data_len;
			continue;
		}
		if (segment == wqe->data + CX_DATA_SEGMENTS ||
		    !cx_keys_find(&sq->keys, data, mbuf->data_len - skip))
			return NULL;
		cx_wqe_point(segment++, data, mbuf->data_len - skip, sq->keys.last.lkey);
		skip = 0;
	}
	return segment;
}

/* Copies all after the head to the bounce ring and points at it, if there is room. */
static bool
point_at_copy(struct cx_sq *sq, struct mlx5_wqe_data_seg *segment, const struct rte_mbuf *pkt,
	      uint32_t skip)
{
	uint32_t length = pkt->pkt_len - skip;
	uint32_t units = (length + CX_BOUNCE_UNIT - 1) / CX_BOUNCE_UNIT;
	uint16_t first = sq->posted.bounce;
	uint8_t *copy;

	if ((first & (sq->bounce_units - 1)) + units > sq->bounce_units)
		first = RTE_ALIGN_CEIL(first, sq->bounce_units);
	if ((uint16_t)(first + units - sq->done.bounce) > sq->bounce_units)
		return false;
	copy = sq->bounce + (size_t)(first & (sq->bounce_units - 1)) * CX_BOUNCE_UNIT;
	copy_out(copy, pkt, skip, length);
	cx_wqe_point(segment, copy, length, rte_cpu_to_be_32(sq->bounce_mr->lkey));
	sq->posted.bounce = first + units;
	return true;
}

static bool
is_unoffered(const struct cx_sq *sq, const struct rte_mbuf *pkt)
{
	return (pkt->ol_flags & TACK_TX_SCREENED & ~sq->requests) != 0 ||
	       (pkt->ol_flags & RTE_MBUF_F_TX_L4_MASK) == RTE_MBUF_F_TX_SCTP_CKSUM;
}

enum fate {
	HOLD,
	COPY,
	REFUSE,
};

/* For a packet that the card can reach. HOLD has put it on the queue's account. */
static enum fate
decide(struct cx_sq *sq, const struct rte_mbuf *pkt, const struct plan *plan)
{
	if (plan->mbufs <= sq->descriptors) {
		if (plan->mbufs > cx_sq_free_descriptors(sq))
			return REFUSE;
		if (tack_pool_take_packet(&sq->account, pkt))
			return HOLD;
	}
	if (!plan->foreign)
		return COPY;
	/* It cannot be copied, and a queue that holds nothing has no completion to wait for. */
	return sq->posted.held != sq->freed ? REFUSE : HOLD;
}

static bool
drop(struct tack_tx_counters *counters, struct rte_mbuf *pkt)
{
	tack_count_drops(&counters->drops[TACK_TX_DROP_BAD_PACKET], 1);
	rte_pktmbuf_free(pkt);
	return true;
}

bool
cx_tx_send(struct cx_sq *sq, struct rte_mbuf *pkt, uint32_t inline_limit)
{
	struct tack_tx_counters *counters = &sq->txq->counters;
	struct mlx5_wqe_data_seg *data, *end;
	struct cx_wqe *wqe = is_unoffered(sq, pkt) ? NULL : cx_wqe_open(sq);
	struct plan plan;
	enum fate fate = COPY;

	if (wqe == NULL)
		return false;
	if (unlikely(!make_plan(sq, pkt, inline_limit, &plan) || plan.head > plan.readable))
		return drop(counters, pkt);
	end = data = write_head(wqe, pkt, &plan);
	if (plan.head == pkt->pkt_len) {
		counters->inlined++;
	} else {
		end = point_at_chain(sq, wqe, data, pkt, plan.head);
		if (end != NULL)
			fate = decide(sq, pkt, &plan);
		else if (plan.readable < pkt->pkt_len)
			return drop(counters, pkt);
		if (fate == REFUSE || (fate == COPY && !point_at_copy(sq, data, pkt, plan.head)))
			return false;
		end = fate == HOLD ? end : data + 1;
		counters->pointers++;
	}
	counters->bytes += pkt->pkt_len + plan.tag;
	if (fate == HOLD) {
		cx_sq_note_mbuf(sq, pkt, plan.mbufs == 1 && RTE_MBUF_DIRECT(pkt));
		sq->held[sq->posted.held++ & sq->held_mask] = pkt;
	} else {
		rte_pktmbuf_free(pkt);
	}
	sq->posted.packets++;
	cx_wqe_post(sq, wqe, plan.mss != 0 ? MLX5_OPCODE_TSO : MLX5_OPCODE_SEND, end);
	return true;
}

__rte_noinline void
cx_wqe_post_nop(struct cx_sq *sq)
{
	cx_wqe_seal(sq, (struct mlx5_wqe_ctrl_seg *)cx_sq_next_block(sq), MLX5_OPCODE_NOP, 1,
		    false);
}

/* Copies whole blocks, past the cache where the processor allows. */
__rte_noinline void
cx_wqe_stream(uint8_t *blocks, const struct cx_wqe *wqe, uint32_t segments)
{
	segments = RTE_ALIGN_CEIL(segments, CX_BLOCK_SEGMENTS);
#ifdef RTE_ARCH_X86
	for (uint32_t i = 0; i < segments; i++)
		_mm_stream_si128((__m128i *)blocks + i, _mm_load_si128((const __m128i *)wqe + i));
#else
	memcpy(blocks, wqe, segments * CX_SEGMENT);
#endif
}
