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

#include "tack_flow_key.h"
#include <rte_vect.h>

/* Bytes that must be readable at a frame's start, however short the frame is. */
#define TACK_PTYPE_HEAD 64
/* The 16 bytes from the EtherType on settle the type of all common packets. */
#define TACK_PTYPE_WINDOW 12
/* VXLAN over IPv4, around an Ethernet header and one byte. */
#define TACK_SHORTEST_UDP_TUNNEL 65
/* The destination port in untagged IPv4 with no option. */
#define TACK_PLAIN_PORT_AT 36

/*
 * Every type that a port reports, then RTE_PTYPE_UNKNOWN. The two L3 types that end in EXT_UNKNOWN
 * come only from a NIC, which gives L2_ETHER with them, whatever the tags.
 */
#define TACK_PTYPE_COUNT 37
extern const uint32_t tack_ptypes[TACK_PTYPE_COUNT + 1];

/* Sets each mbuf's packet_type. Headers may span segments. */
void tack_ptype_burst(struct rte_mbuf **pkts, uint16_t count);

/* Completes the types that tack_ptype() has given mbufs. */
void tack_ptype_deepen(struct rte_mbuf *const *pkts, uint32_t count);

typedef rte_be16_t tack_ports_t __attribute__((vector_size(16)));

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
 * changing. It opens no tunnel, and leaves out what begins beyond the head.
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
	tack_ports_t tunnels; /* not 0 once a tunnel's port has been where plain UDP has it */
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

static __rte_always_inline void
tack_ptype_guess_add(struct tack_ptype_guess *guess, const void *frame, uint32_t length)
{
	const tack_ports_t tunnel_ports = { RTE_BE16(TACK_GTPU_PORT), RTE_BE16(TACK_VXLAN_PORT),
					    RTE_BE16(TACK_VXLAN_GPE_PORT),
					    RTE_BE16(TACK_GENEVE_PORT) };
	uint64_t __attribute__((vector_size(16))) window;
	rte_be16_t port;

	memcpy(&window, (const uint8_t *)frame + TACK_PTYPE_WINDOW, sizeof(window));
	guess->changes |= window ^ guess->value;
	guess->shortest = RTE_MIN(guess->shortest, length);
	/* A loop for the shortest frames is spared this, and no other gains a branch. */
	if (__builtin_constant_p(length < TACK_SHORTEST_UDP_TUNNEL) &&
	    length < TACK_SHORTEST_UDP_TUNNEL)
		return;
	memcpy(&port, (const uint8_t *)frame + TACK_PLAIN_PORT_AT, sizeof(port));
	guess->tunnels |= (tack_ports_t)(tunnel_ports == port);
}

/* The packets have one segment each, with TACK_PTYPE_HEAD readable bytes. */
static inline void
tack_ptype_guess_end(const struct tack_ptype_guess *guess, struct tack_ptype_cache *cache,
		     struct rte_mbuf **pkts, uint32_t count)
{
	const uint32_t plain_udp = RTE_PTYPE_L2_ETHER | RTE_PTYPE_L3_IPV4 | RTE_PTYPE_L4_UDP;
	uint64_t tunnels;

	memcpy(&tunnels, &guess->tunnels, sizeof(tunnels));
	if (((guess->changes[0] & cache->mask[0]) | (guess->changes[1] & cache->mask[1])) != 0 ||
	    guess->shortest <= ~cache->longer_than) {
		for (uint32_t i = 0; i < count; i++)
			pkts[i]->packet_type = tack_ptype(
				cache, rte_pktmbuf_mtod(pkts[i], const void *), pkts[i]->data_len);
	} else if (guess->type == plain_udp
			   ? tunnels == 0
			   : (guess->type & RTE_PTYPE_L4_MASK) == RTE_PTYPE_L4_TCP) {
		return;
	}
	tack_ptype_deepen(pkts, count);
}

#endif /* TACK_PTYPE_H */
