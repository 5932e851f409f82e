/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The Toeplitz hash with a key worked into tables, which never change: threads may share them. */

#ifndef TACK_PKT_TOEPLITZ_H
#define TACK_PKT_TOEPLITZ_H

#include <rte_mbuf.h>

#include "parse.h"
#include "tack_classify.h"

/* The bytes that may be hashed: two addresses, two ports, and an SPI. */
#define TACK_TUPLE(address_len) (2 * (address_len) + 8)
/* Tunnels within tunnels that are opened. */
#define TACK_MAX_DEPTH 4

/* A byte's share of the hash, by its value. */
typedef uint32_t tack_shares_t[UINT8_MAX + 1];

struct tack_toeplitz;

/*
 * Places the plain packets to which one of TACK_RSS_COMMON applies, and returns a bit for each of
 * those. Entries for the others are left with rubbish.
 */
typedef uint64_t (*tack_place_plain_t)(const struct tack_toeplitz *toeplitz,
				       struct rte_mbuf *const *pkts, unsigned int count,
				       struct tack_placement *placement);

struct tack_toeplitz {
	const struct tack_rss *rss;
	tack_place_plain_t place_plain;
	/* By a word of IPv4's tuple, a byte of the hash from the lowest, and one of the word. */
	uint64_t matrices[3][4][4];
	/* By a byte of that tuple, a nibble from the lower, a byte of the hash, and a value. */
	uint8_t nibbles[12][2][4][16];
	tack_shares_t ipv4[TACK_TUPLE(4)];
	tack_shares_t ipv6[TACK_TUPLE(16)];
};

/* `rss` must outlive the tables. */
void tack_toeplitz_init(struct tack_toeplitz *toeplitz, const struct tack_rss *rss);

/*
 * Finds the hash and the queue of each packet in a set, and returns those to which a hash applies.
 * The other entries, also beyond `count`, are left with rubbish.
 */
uint64_t tack_toeplitz_place(const struct tack_toeplitz *toeplitz, struct rte_mbuf *const *pkts,
			     unsigned int count, uint64_t set, struct tack_placement *placement);

/* Returns NULL if this CPU, or EAL's limit on vectors, rules it out. */
tack_place_plain_t tack_toeplitz_vector(bool may_use_gfni);

#endif /* TACK_PKT_TOEPLITZ_H */
