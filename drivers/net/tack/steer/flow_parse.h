/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Turns an rte_flow request into a rule. It keeps no state. The functions return 0, or a negative
 * errno having filled in `error`.
 */

#ifndef TACK_FLOW_PARSE_H
#define TACK_FLOW_PARSE_H

#include <rte_flow.h>

#include <tack_steering.h>

/* Fills in a zeroed rule's key and mask. */
int tack_flow_parse_pattern(const struct rte_flow_item *items, struct tack_rule *rule,
			    struct rte_flow_error *error);
/* Fills in its actions, and `rss` if it has that one. */
int tack_flow_parse_actions(const struct tack_steering *table,
			    const struct rte_flow_action *actions, struct tack_rule *rule,
			    struct tack_rss *rss, struct rte_flow_error *error);

#endif /* TACK_FLOW_PARSE_H */
