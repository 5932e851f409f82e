/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The Toeplitz hash with a key worked into tables, which never change: threads may share them. */

#ifndef TACK_PKT_TOEPLITZ_H
#define TACK_PKT_TOEPLITZ_H

#include <rte_mbuf.h>

#include "parse.h"
#include "tack_classify.h"

/* Two IPv6 addresses and two ports. */
#define TACK_TUPLE_MAX 36
#define TACK_TUPLE_IPV4 12

struct tack_toeplitz;

/*
 * Places the plain packets to which a hash applies, and returns a bit for each of those. Entries
 * for the others are left with rubbish.
 */
typedef uint64_t (*tack_place_plain_t)(const struct tack_toeplitz *toeplitz,
				       struct rte_mbuf *const *pkts, unsigned int count,
				       struct tack_placement *placement);

struct tack_toeplitz {
	const struct tack_rss *rss;
	tack_place_plain_t place_plain;
	/* Matrix i + j takes the tuple's byte i to its share of the hash's byte j, highest first.
	 */
	uint64_t matrices[TACK_TUPLE_IPV4 + sizeof(uint32_t) - 1];
	/* Each byte's share of the hash, by its position in the tuple and its value. */
	uint32_t shares[TACK_TUPLE_MAX][UINT8_MAX + 1];
};

/* `rss` must outlive the tables. */
void tack_toeplitz_init(struct tack_toeplitz *toeplitz, const struct tack_rss *rss);

/* Returns whether a hash applies. */
bool tack_toeplitz_key(const struct tack_toeplitz *toeplitz, const struct tack_flow_key *key,
		       uint32_t *hash);

/* Returns NULL if this CPU, or EAL's limit on vectors, rules it out. */
tack_place_plain_t tack_toeplitz_gfni(void);

#endif /* TACK_PKT_TOEPLITZ_H */
