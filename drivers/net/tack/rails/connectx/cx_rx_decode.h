/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Writes a packet's report into its mbuf: field by field, or with two vector stores. No state. */

#ifndef CX_RX_DECODE_H
#define CX_RX_DECODE_H

#include <string.h>

#include <rte_vect.h>

#include "cx_rx.h"

#define CX_SAME_OFFSET(field)                                                                      \
	(offsetof(struct rte_mbuf, field) - offsetof(struct rte_mbuf, data_off) ==                 \
	 offsetof(struct cx_rx_fields, field))
static_assert(CX_SAME_OFFSET(ol_flags) && CX_SAME_OFFSET(packet_type) && CX_SAME_OFFSET(pkt_len) &&
		      CX_SAME_OFFSET(data_len) && CX_SAME_OFFSET(vlan_tci) && CX_SAME_OFFSET(hash),
	      "cx_rx_fields mirrors the mbuf");

/* Returns the packet's length. */
static inline uint32_t
cx_decode_one(const struct cx_rx_fields *fields, struct cx_mini_cqe mini, struct rte_mbuf *mbuf)
{
	uint32_t length = rte_be_to_cpu_32(mini.length);

	memcpy(tack_mbuf_fields(mbuf), fields, offsetof(struct cx_rx_fields, packet_type));
	mbuf->packet_type = fields->packet_type;
	mbuf->pkt_len = length;
	mbuf->data_len = length;
	mbuf->vlan_tci = fields->vlan_tci;
	mbuf->hash.rss = rte_be_to_cpu_32(mini.hash);
	return length;
}

#if defined(RTE_ARCH_X86)
#define CX_VECTOR_NAME "SSSE3"
#elif defined(RTE_ARCH_ARM64) && RTE_BYTE_ORDER == RTE_LITTLE_ENDIAN
#define CX_VECTOR_NAME "NEON"
#endif

#ifdef CX_VECTOR_NAME

typedef uint32_t cx_words __attribute__((vector_size(16)));

/* Moves a mini CQE's bytes to where pkt_len, data_len and hash lie, and clears the rest. */
static inline cx_words
cx_spread_mini(const struct cx_mini_cqe *mini)
{
	enum {
		NONE = 0xff
	};
	static const uint8_t order[16] __rte_aligned(16) = {
		NONE, NONE, NONE, NONE, 7, 6, 5, 4, 7, 6, NONE, NONE, 3, 2, 1, 0,
	};
#ifdef RTE_ARCH_X86
	return (cx_words)_mm_shuffle_epi8(_mm_loadl_epi64((const __m128i *)mini),
					  _mm_load_si128((const __m128i *)order));
#else
	return (cx_words)vqtbl1q_u8(vcombine_u8(vld1_u8((const uint8_t *)mini), vdup_n_u8(0)),
				    vld1q_u8(order));
#endif
}

/* Decodes up to a slot of mini CQEs, and returns the sum of their lengths. */
static inline uint32_t
cx_decode_vector(const struct cx_rx_fields *fields, const struct cx_mini_cqe *minis,
		 struct rte_mbuf *const *mbufs, size_t count)
{
	cx_words halves[2], sum = { 0 };

	memcpy(halves, fields, sizeof(halves));
#pragma GCC unroll 8
	for (size_t i = 0; i < CX_MINIS_PER_SLOT; i++) {
		if (i >= count)
			break;

		cx_words *to = tack_mbuf_fields(mbufs[i]);
		cx_words own = cx_spread_mini(&minis[i]) | halves[1];

		memcpy(to, &halves[0], sizeof(own));
		memcpy(to + 1, &own, sizeof(own));
		sum += own;
	}
	return sum[1];
}

#endif /* CX_VECTOR_NAME */

#endif /* CX_RX_DECODE_H */
