/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Gives the card as much of a steering table as it can take, and says what is left to software and
 * why. The card matches all the rules or none. Control side, with the device's lock.
 */

#include "cx_device.h"
#include "cx_plan.h"

typedef const char *obstacle_t(const struct tack_rule *rule);

/* The first rule that has one, or the number of rules. */
static uint32_t
first_with(const struct cx_table *table, obstacle_t *obstacle)
{
	uint32_t rule = 0;

	while (rule < table->rule_count && obstacle(&table->rules[rule]) == NULL)
		rule++;
	return rule;
}

/* Without flows of their own, an isolated port's rules would need the kernel's packets too. */
static bool
is_stranded(const struct cx_device *device)
{
	return (device->table->steering.filters & TACK_FILTER_ISOLATED) != 0 &&
	       device->plan->obstacle != NULL;
}

/* With a `shortfall`, the card is to place nothing, and that is the reason. */
static int
plan_and_apply(struct cx_device *device, bool places, const char *shortfall)
{
	cx_plan_make(device->plan, device->table, places && shortfall == NULL ? ~0U : 0,
		     device->can.rss);
	if (device->removed)
		return 0;
	if (is_stranded(device))
		return -ENOTSUP;
	if (places && shortfall != NULL && device->plan->obstacle != NULL)
		device->plan->obstacle = shortfall;
	return cx_flows_apply(device);
}

/* Once for each new reason, and only of flows that are in the card. */
static void
log_fall_back(struct cx_device *device)
{
	const struct cx_table *table = device->table;
	const uint32_t acting = first_with(table, cx_plan_action_obstacle);
	const char *obstacle = table->steering.rule_actions != 0 ? device->plan->obstacle : NULL;
	const char *what = "the flow rules run";

	if (obstacle == NULL && acting < table->rule_count) {
		obstacle = cx_plan_action_obstacle(&table->rules[acting]);
		what = "the flow rules drop, mark and count";
	}
	if (obstacle != NULL && obstacle != device->logged_obstacle)
		TACK_LOG(NOTICE, "%s: %s in software, since %s; see flow dump", device->name, what,
			 obstacle);
	device->logged_obstacle = obstacle;
}

static const char *
hash_obstacle(const struct cx_device *device, uint32_t types)
{
	if ((types & TACK_RSS_INNER) != 0 && !device->can.inner_rss)
		return "the card cannot hash inside tunnels";
	return (types & TACK_RSS_INPUTS) != 0 ? "the card is given no symmetric or one-sided hash"
					      : NULL;
}

int
cx_rules_apply(struct cx_device *device, bool places)
{
	const uint32_t types = cx_plan_rss_types(device->table);
	const bool inner = (types & TACK_RSS_INNER) != 0;
	int ret = plan_and_apply(device, places, hash_obstacle(device, types));

	if (ret != 0 && !is_stranded(device) && (device->table->rule_count > 0 || inner))
		ret = plan_and_apply(device, places, "the card has refused their flows");
	if (ret != 0 && is_stranded(device))
		TACK_LOG(ERR, "%s: an isolated port's rules must run on the card, but %s",
			 device->name, device->plan->obstacle);
	else if (ret != 0)
		cx_failed(device->name, "create flows", ret);
	else if (places && device->rq_count > 0)
		log_fall_back(device);
	return ret;
}

static void
blame(const struct cx_table *table, uint32_t rule, obstacle_t *obstacle, const char *where,
      const char *otherwise, char text[TACK_RAIL_TEXT_SIZE])
{
	const uint32_t first = first_with(table, obstacle);

	if (obstacle(&table->rules[rule]) != NULL)
		snprintf(text, TACK_RAIL_TEXT_SIZE, "%s: %s", where, obstacle(&table->rules[rule]));
	else if (first < table->rule_count)
		snprintf(text, TACK_RAIL_TEXT_SIZE, "%s, because of rule %u: %s", where, first,
			 obstacle(&table->rules[first]));
	else
		snprintf(text, TACK_RAIL_TEXT_SIZE, "%s: %s", where, otherwise);
}

void
cx_rules_explain(const struct cx_device *device, uint32_t rule, char text[TACK_RAIL_TEXT_SIZE])
{
	const struct cx_table *table = device->table;
	const struct cx_plan *plan = device->plan;
	const bool acts = !table->too_many && (table->rules[rule].actions & TACK_ACTION_DEEDS) != 0;

	if (table->too_many)
		snprintf(text, TACK_RAIL_TEXT_SIZE, "in software: %s", plan->obstacle);
	else if (plan->obstacle != NULL)
		blame(table, rule, cx_plan_match_obstacle, "in software", plan->obstacle, text);
	else if ((plan->steers & TACK_JOB_QUEUE) == 0)
		snprintf(text, TACK_RAIL_TEXT_SIZE, "matched on the card, and placed in software");
	else if (acts && (plan->steers & TACK_JOB_ACTIONS) == 0)
		blame(table, rule, cx_plan_action_obstacle,
		      "placed on the card, with drop, mark and count in software", "", text);
	else
		snprintf(text, TACK_RAIL_TEXT_SIZE, "on the card");
}
