/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A port's flow rules. One thread at a time changes them, a rule at a time, while any number of
 * threads match packets and never wait. They lie in a file that a link's peer can map, but not
 * write, so a change holds at both ends as soon as it is made.
 */

#ifndef TACK_RULES_H
#define TACK_RULES_H

#include "tack_flow_key.h"

#define TACK_MAX_RULES 1048576
/* Different masks among the rules. A packet costs at most one look-up for each. */
#define TACK_MAX_MASKS 64
/* A rule keeps one slot, which can index its counters. A freed one rests for a while. */
#define TACK_RULE_SLOTS (TACK_MAX_RULES + 4096)
#define TACK_NO_RULE UINT32_MAX

/* A rule has at most one of QUEUE, RSS and DROP. With none, the port's RSS places the packet. */
enum tack_action {
	TACK_ACTION_QUEUE = 1 << 0,
	TACK_ACTION_RSS = 1 << 1,
	TACK_ACTION_DROP = 1 << 2,
	TACK_ACTION_MARK = 1 << 3,
	TACK_ACTION_COUNT = 1 << 4,
	TACK_ACTION_FLAG = 1 << 5,
	TACK_ACTION_FATES = TACK_ACTION_QUEUE | TACK_ACTION_RSS | TACK_ACTION_DROP,
	/* Those that the receiver does. */
	TACK_ACTION_DEEDS =
		TACK_ACTION_DROP | TACK_ACTION_MARK | TACK_ACTION_COUNT | TACK_ACTION_FLAG,
};

/* One rule acts on a packet: that with the lowest priority, and of those the oldest. */
struct tack_rule {
	union tack_key key; /* zero outside the mask */
	union tack_key mask;
	uint32_t mark;
	uint32_t priority;
	uint8_t actions; /* at least one */
	uint8_t queue;
	uint8_t rss; /* index into the steering table's rss[] */
	uint8_t reserved[5];
};

/* What the rules need between them: a bit for each action, queue and RSS. */
struct tack_rule_needs {
	uint64_t actions;
	uint64_t queues;
	uint64_t rss;
};

struct tack_rules;

/* Returns NULL for want of memory. Only the parts that rules use take any. */
struct tack_rules *tack_rules_create(void);
/* Accepts NULL. No thread of this process may be matching. */
void tack_rules_free(struct tack_rules *rules);
/* The file for a peer, or -1 if the rules had to lie in private memory. */
int tack_rules_file(const struct tack_rules *rules);

/* Returns the limit that one more such rule would pass, or NULL. */
const char *tack_rules_obstacle(const struct tack_rules *rules, const struct tack_rule *rule);
/* Lists a rule that has no obstacle, and returns its slot. No packet meets it yet. */
uint32_t tack_rules_add(struct tack_rules *rules, const struct tack_rule *rule);
/* Every search that begins later finds it. */
void tack_rules_enforce(struct tack_rules *rules, uint32_t slot);
/* No search that begins later does. */
void tack_rules_remove(struct tack_rules *rules, uint32_t slot);
/* Leaves one rule, or TACK_NO_RULE, out of the list and its count, while packets still meet it. */
void tack_rules_pass_over(struct tack_rules *rules, uint32_t slot);

/* These accept NULL, which has no rules. */
uint32_t tack_rules_count(const struct tack_rules *rules);
struct tack_rule_needs tack_rules_needs(const struct tack_rules *rules);
/* The list, oldest first. TACK_NO_RULE comes before it and after it. */
uint32_t tack_rules_next(const struct tack_rules *rules, uint32_t slot);
/* A number that no other rule of this process has had, or 0 if the slot has no rule. */
uint64_t tack_rules_serial(const struct tack_rules *rules, uint32_t slot);

void tack_rules_get(const struct tack_rules *rules, uint32_t slot, struct tack_rule *rule);

#endif /* TACK_RULES_H */
