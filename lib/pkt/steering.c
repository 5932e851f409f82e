/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Defaults and checks for a steering table. The table's owner locks it. */

#include "tack_steering.h"

#include <assert.h>
#include <string.h>

#include "match.h"

#define ACTIONS (TACK_ACTION_FATES | TACK_ACTION_MARK | TACK_ACTION_COUNT)
#define FILTERS                                                                                    \
	(TACK_FILTER_PROMISCUOUS | TACK_FILTER_ALL_MULTICAST | TACK_FILTER_VLAN |                  \
	 TACK_FILTER_ISOLATED)

/* A peer reads these, so a change here is a change of the link protocol. */
static_assert(sizeof(struct tack_flow_key) == 64, "layout of a key");
static_assert(sizeof(struct tack_rule) == 144, "layout of a rule");
static_assert(offsetof(struct tack_steering, rules) == 10572, "layout of a table");

void
tack_rss_init(struct tack_rss *rss)
{
	/* The key of the RSS specification's examples, which most NICs start with. */
	static const uint8_t usual_key[TACK_RSS_KEY_SIZE] = {
		0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67, 0x25, 0x3d, 0x43, 0xa3,
		0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb, 0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3,
		0x80, 0x30, 0xf2, 0x0c, 0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa,
	};

	*rss = (struct tack_rss){ .types = 0 };
	memcpy(rss->key, usual_key, sizeof(usual_key));
}

void
tack_steering_init(struct tack_steering *table)
{
	memset(table, 0, offsetof(struct tack_steering, rules));
	table->filters = TACK_FILTER_PROMISCUOUS;
	tack_rss_init(&table->rss[0]);
}

void
tack_rss_spread(struct tack_rss *rss, const uint16_t *queues, unsigned int count)
{
	memset(rss->table, 0, sizeof(rss->table));
	for (unsigned int i = 0; i < TACK_RSS_TABLE_SIZE && count != 0; i++)
		rss->table[i] = queues != NULL ? queues[i % count] : i % count;
}

static bool
has_queue(const struct tack_steering *table, uint8_t queue)
{
	return queue < table->queue_count || queue == 0;
}

static const char *
check_rss(const struct tack_steering *table, const struct tack_rss *rss)
{
	uint8_t highest = 0;

	if ((rss->types & ~(TACK_RSS_ALL | TACK_RSS_INNER)) != 0)
		return "an RSS type is unknown";
	for (unsigned int i = 0; i < TACK_RSS_TABLE_SIZE; i++)
		highest = RTE_MAX(highest, rss->table[i]);
	return has_queue(table, highest) ? NULL : "an RSS table names a queue that does not exist";
}

static const char *
check_rule(const struct tack_steering *table, const struct tack_rule *rule)
{
	unsigned int fate = rule->actions & TACK_ACTION_FATES;

	if ((rule->actions & ~ACTIONS) != 0)
		return "a rule has an unknown action";
	if ((fate & (fate - 1)) != 0)
		return "a rule has more than one of queue, rss and drop";
	if (!has_queue(table, rule->queue))
		return "a rule names a queue that does not exist";
	if (rule->rss >= TACK_MAX_RSS)
		return "a rule names an RSS table that does not exist";
	if (!tack_rule_matches(rule, &rule->key))
		return "a rule's key has bits outside its mask";
	return NULL;
}

static const char *
check_rules(const struct tack_steering *table)
{
	bool slot_taken[TACK_MAX_RULES] = { false };
	struct tack_masks masks = { .count = 0 };

	for (uint32_t i = 0; i < table->rule_count; i++) {
		const struct tack_rule *rule = &table->rules[i];
		const char *fault = check_rule(table, rule);

		if (fault != NULL)
			return fault;
		if (slot_taken[tack_rule_slot(rule->id)])
			return "two rules share a slot";
		slot_taken[tack_rule_slot(rule->id)] = true;
		if (tack_masks_add(&masks, &rule->mask) < 0)
			return "the rules have more than " RTE_STR(
				TACK_MAX_MASKS) " different masks";
	}
	return NULL;
}

const char *
tack_steering_check(const struct tack_steering *table, size_t length)
{
	if (length < offsetof(struct tack_steering, rules) || table->rule_count > TACK_MAX_RULES ||
	    length != tack_steering_size(table))
		return TACK_WRONG_LENGTH;
	if (table->queue_count > TACK_STEERING_MAX_QUEUES)
		return "the table has too many queues";
	if (table->multicast_count > TACK_MAX_MULTICAST)
		return "the table has too many multicast addresses";
	if ((table->filters & ~FILTERS) != 0 || table->confined > 1)
		return "a filter is unknown";
	for (unsigned int i = 0; i < TACK_MAX_RSS; i++) {
		const char *fault = check_rss(table, &table->rss[i]);

		if (fault != NULL)
			return fault;
	}
	return check_rules(table);
}

unsigned int
tack_steering_jobs(const struct tack_steering *table)
{
	unsigned int jobs = 0;

	if (table->rss[0].types != 0)
		jobs |= TACK_JOB_QUEUE | TACK_JOB_HASH;
	if (table->confined != 0)
		jobs |= TACK_JOB_QUEUE;
	if ((table->filters & TACK_FILTER_PROMISCUOUS) == 0)
		jobs |= TACK_JOB_ADDRESS;
	if ((table->filters & TACK_FILTER_VLAN) != 0)
		jobs |= TACK_JOB_VLAN;
	if ((table->filters & TACK_FILTER_ISOLATED) != 0)
		jobs = (jobs & ~(TACK_JOB_ADDRESS | TACK_JOB_VLAN)) | TACK_JOB_ACTIONS;
	for (uint32_t i = 0; i < table->rule_count; i++) {
		unsigned int actions = table->rules[i].actions;

		if ((actions & TACK_ACTION_QUEUE) != 0)
			jobs |= TACK_JOB_QUEUE;
		if ((actions & TACK_ACTION_RSS) != 0)
			jobs |= TACK_JOB_QUEUE | TACK_JOB_HASH;
		if ((actions & (TACK_ACTION_DROP | TACK_ACTION_MARK | TACK_ACTION_COUNT)) != 0)
			jobs |= TACK_JOB_ACTIONS;
	}
	if (table->queue_count <= 1)
		jobs &= ~TACK_JOB_QUEUE;
	return jobs;
}
