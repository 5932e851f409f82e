/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Turns a steering table into a list of verbs flows. It is pure: it touches no device.
 *
 * A flow has one match and one set of hashed fields, so the address filter, the rules and RSS's
 * packet types multiply. A flow beats those of a higher level. Flows of one level never overlap.
 */

#ifndef CX_PLAN_H
#define CX_PLAN_H

#include <tack_steering.h>

/* Half of a card's 16 priorities, so that a new list can go in beside the old. */
#define CX_LEVELS 8
/* A change may write all the flows again. Larger tables are left to software. */
#define CX_MAX_RULES 256
#define CX_MAX_FLOWS 2048
#define CX_WHOLE_TABLE UINT8_MAX

/* A port's table, with a copy of its rules. */
struct cx_table {
	struct tack_steering steering;
	bool too_many; /* then none is copied */
	uint32_t rule_count;
	struct tack_rule rules[CX_MAX_RULES]; /* oldest first */
};

/* Where a flow leads. */
struct cx_target {
	uint8_t rss;   /* gives the key and perhaps the table */
	uint8_t type;  /* one tack_rss_type, perhaps with TACK_RSS_INNER, or 0 for no hash */
	uint8_t queue; /* or CX_WHOLE_TABLE */
};

struct cx_match {
	struct tack_flow_key key;
	struct tack_flow_key mask;
	uint16_t inner_layers;	 /* that the packet in a tunnel must have */
	rte_be16_t gre_protocol; /* or 0 for any */
};

struct cx_flow {
	struct cx_match match;
	struct cx_target target;
	uint8_t level;
	bool drop;
	uint32_t tag; /* one more than the mark, or 0 */
};

struct cx_plan {
	unsigned int steers;  /* TACK_JOB_* */
	const char *obstacle; /* why the card does not match the rules, or NULL */
	uint32_t count;
	struct cx_flow flows[CX_MAX_FLOWS];
};

void cx_table_copy(struct cx_table *table, const struct tack_steering *steering);
/* Whether that would change nothing. */
bool cx_table_is_current(const struct cx_table *table, const struct tack_steering *steering);

/* Takes on as many of the TACK_JOB_* bits in `wanted` as verbs can express. An isolated table
 * gets flows for its rules alone, whatever is wanted, and none if the plan has an obstacle. */
void cx_plan_make(struct cx_plan *plan, const struct cx_table *table, unsigned int wanted,
		  bool can_hash);

/* What keeps a rule's match off the card, and what its drop, mark or count; or NULL. */
const char *cx_plan_match_obstacle(const struct tack_rule *rule);
const char *cx_plan_action_obstacle(const struct tack_rule *rule);
/* The types of the port's RSS and of the rules', together. */
uint32_t cx_plan_rss_types(const struct cx_table *table);

/* Could a packet match both, with neither the winner? */
bool cx_plan_tie(const struct cx_flow *a, const struct cx_flow *b);

/* The addresses that pass the filter, each once. Returns how many. */
#define CX_MAX_LISTED (1 + TACK_MAX_ADDRESSES + TACK_MAX_MULTICAST)
unsigned int cx_plan_addresses(const struct cx_table *table,
			       struct rte_ether_addr addresses[CX_MAX_LISTED]);

#endif /* CX_PLAN_H */
