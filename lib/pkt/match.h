/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Finds packets' rules: first among recent flows, and then by one hash look-up for each different
 * mask. A matcher belongs to one thread. It writes nothing to the rules, and is safe whatever they
 * hold.
 */

#ifndef TACK_PKT_MATCH_H
#define TACK_PKT_MATCH_H

#include "rule_memory.h"
#include "tack_classify.h"

struct tack_verdict {
	alignas(16) union tack_deed deed;
	uint32_t slot;	/* or TACK_NO_RULE */
	uint32_t epoch; /* the matcher's own */
};

/*
 * For up to TACK_CLASSIFY_BURST packets. With `received`, a VLAN tag that was stripped into the
 * mbuf still counts. Returns the version of the rules.
 */
uint64_t tack_match(struct tack_matcher *matcher, const struct tack_rule_memory *memory,
		    struct rte_mbuf *const *pkts, unsigned int count, bool received,
		    struct tack_verdict *verdicts);

/*
 * For packets that have their rule's slot in hash.fdir.hi. Returns false if the rules have changed
 * since that version.
 */
bool tack_match_known(const struct tack_rule_memory *memory, uint64_t version,
		      struct rte_mbuf *const *pkts, unsigned int count,
		      struct tack_verdict *verdicts);

#endif /* TACK_PKT_MATCH_H */
