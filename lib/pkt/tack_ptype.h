/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Packet types. A layer is reported if its whole header, less TCP's options, lies in the frame.
 * A cache belongs to one thread; the rest keeps no state.
 */

#ifndef TACK_PTYPE_H
#define TACK_PTYPE_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include <rte_branch_prediction.h>
#include <rte_mbuf.h>
#include <rte_vect.h>

/* Bytes that must be readable at a frame's start, however short the frame is. */
#define TACK_PTYPE_HEAD 64
/* The 16 bytes from the EtherType on settle the type of all common packets. */
#define TACK_PTYPE_WINDOW 12

/*
 * Every type that a port reports, then RTE_PTYPE_UNKNOWN. The first few come only from
 * tack_rx_tunnel(). The two L3 types that end in EXT_UNKNOWN
 * come only from a NIC, which gives L2_ETHER with them, whatever the tags.
 */
#define TACK_TUNNEL_PTYPES 16
#define TACK_PTYPE_COUNT (TACK_TUNNEL_PTYPES + 15)
extern const uint32_t tack_ptypes[TACK_PTYPE_COUNT + 1];

/* Sets each mbuf's packet_type. Headers may span segments. */
void tack_ptype_burst(struct rte_mbuf **pkts, uint16_t count);

/* What recent packets looked like. All zero is a valid start. */
struct tack_ptype_cache {
	uint64_t mask[2];
	uint64_t value[2];
	uint32_t longer_than; /* inverted, so that a zeroed cache matches nothing */
	uint32_t type;
	uint8_t run; /* misses in a row that had this type */
} __rte_aligned(16);

uint32_t tack_ptype_miss(struct tack_ptype_cache *cache, const void *frame, uint32_t length);

/*
 * The type of a frame of `length` bytes, for a rail's Rx loop. It is safe on bytes that a peer is
 * changing. It differs from tack_ptype_burst() only in giving no L4 type when an IPv6 extension
 * header begins beyond the head.
 */
static inline uint32_t
tack_ptype(struct tack_ptype_cache *cache, const void *frame, uint32_t length)
{
	const void *window = (const uint8_t *)frame + TACK_PTYPE_WINDOW;
#ifdef RTE_ARCH_X86
	__m128i change = _mm_xor_si128(_mm_loadu_si128(window), *(const __m128i *)cache->value);
	int same = _mm_testz_si128(change, *(const __m128i *)cache->mask);
#else
	uint64_t seen[2];

	memcpy(seen, window, sizeof(seen));
	int same = (((seen[0] ^ cache->value[0]) & cache->mask[0]) |
		    ((seen[1] ^ cache->value[1]) & cache->mask[1])) == 0;
#endif
	if (likely(same != 0 && length > ~cache->longer_than))
		return cache->type;
	return tack_ptype_miss(cache, frame, length);
}

/*
 * For a loop with no cycle to spare: it gives every packet the cached type and adds it to the
 * guess, with no branch or call. Ending the guess corrects the packets if any was different.
 */
struct tack_ptype_guess {
	uint64_t __attribute__((vector_size(16))) value, changes;
	uint32_t shortest;
	uint32_t type; /* RTE_PTYPE_UNKNOWN if types are not wanted; then the guess needs no end */
};

static inline struct tack_ptype_guess
tack_ptype_guess_begin(const struct tack_ptype_cache *cache, bool wanted)
{
	return (struct tack_ptype_guess){
		.value = { cache->value[0], cache->value[1] },
		.shortest = UINT32_MAX,
		.type = wanted ? cache->type : RTE_PTYPE_UNKNOWN,
	};
}

static inline void
tack_ptype_guess_add(struct tack_ptype_guess *guess, const void *frame, uint32_t length)
{
	uint64_t __attribute__((vector_size(16))) window;

	memcpy(&window, (const uint8_t *)frame + TACK_PTYPE_WINDOW, sizeof(window));
	guess->changes |= window ^ guess->value;
	guess->shortest = RTE_MIN(guess->shortest, length);
}

/* The packets have one segment each, with TACK_PTYPE_HEAD readable bytes. */
static inline void
tack_ptype_guess_end(const struct tack_ptype_guess *guess, struct tack_ptype_cache *cache,
		     struct rte_mbuf **pkts, uint32_t count)
{
	if (((guess->changes[0] & cache->mask[0]) | (guess->changes[1] & cache->mask[1])) == 0 &&
	    guess->shortest > ~cache->longer_than)
		return;
	for (uint32_t i = 0; i < count; i++)
		pkts[i]->packet_type = tack_ptype(cache, rte_pktmbuf_mtod(pkts[i], const void *),
						  pkts[i]->data_len);
}

#endif /* TACK_PTYPE_H */
