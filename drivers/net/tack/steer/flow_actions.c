/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Turns rte_flow actions into a rule's, or says which is refused. Keeps no state. */

#include "flow_parse.h"
#include "flow_refuse.h"
#include "rss.h"

static int
parse_rss(const struct tack_steering *table, const struct rte_flow_action *action,
	  struct tack_rss *rss, struct rte_flow_error *error)
{
	static const struct rte_flow_action_rss defaults;
	const struct rte_flow_action_rss *conf = action->conf != NULL ? action->conf : &defaults;

	if (conf->func != RTE_ETH_HASH_FUNCTION_DEFAULT &&
	    conf->func != RTE_ETH_HASH_FUNCTION_TOEPLITZ &&
	    conf->func != RTE_ETH_HASH_FUNCTION_SYMMETRIC_TOEPLITZ)
		return tack_refuse_action(error, ENOTSUP, action,
					  "the functions are toeplitz and symmetric_toeplitz");
	if (conf->level > 2)
		return tack_refuse_action(error, ENOTSUP, action,
					  "level 2 is the innermost packet");
	if ((conf->types & ~(TACK_RSS_OFFLOADS | TACK_RSS_MODIFIERS)) != 0)
		return tack_refuse_action(error, ENOTSUP, action,
					  "only IP, TCP, UDP, SCTP and ESP can be hashed");
	if (conf->key_len != 0 && (conf->key_len != TACK_RSS_KEY_SIZE || conf->key == NULL))
		return tack_refuse_action(error, EINVAL, action,
					  "a key has " RTE_STR(TACK_RSS_KEY_SIZE) " bytes");
	if (conf->queue_num > TACK_RSS_TABLE_SIZE || (conf->queue_num != 0 && conf->queue == NULL))
		return tack_refuse_action(
			error, EINVAL, action,
			"the list holds up to " RTE_STR(TACK_RSS_TABLE_SIZE) " queues");
	for (uint32_t i = 0; i < conf->queue_num; i++)
		if (conf->queue[i] >= table->queue_count)
			return tack_refuse_action(error, EINVAL, action,
						  "there is no such Rx queue");

	rss->types = tack_rss_types(conf->types |
				    ((conf->types & TACK_RSS_OFFLOADS) == 0 ? RTE_ETH_RSS_IP : 0));
	if (conf->level != 0)
		rss->types =
			(rss->types & ~TACK_RSS_INNER) | (conf->level == 2 ? TACK_RSS_INNER : 0);
	if (conf->func == RTE_ETH_HASH_FUNCTION_SYMMETRIC_TOEPLITZ)
		rss->types |= TACK_RSS_SYMMETRIC;
	memcpy(rss->key, conf->key_len != 0 ? conf->key : table->rss[0].key, sizeof(rss->key));
	if (conf->queue_num != 0)
		tack_rss_spread(rss, conf->queue, conf->queue_num);
	else
		tack_rss_spread(rss, NULL, table->queue_count);
	return 0;
}

/* Returns 0 for an action that is not supported. */
static unsigned int
action_bit(enum rte_flow_action_type type)
{
	switch (type) {
	case RTE_FLOW_ACTION_TYPE_QUEUE:
		return TACK_ACTION_QUEUE;
	case RTE_FLOW_ACTION_TYPE_RSS:
		return TACK_ACTION_RSS;
	case RTE_FLOW_ACTION_TYPE_DROP:
		return TACK_ACTION_DROP;
	case RTE_FLOW_ACTION_TYPE_MARK:
		return TACK_ACTION_MARK;
	case RTE_FLOW_ACTION_TYPE_COUNT:
		return TACK_ACTION_COUNT;
	case RTE_FLOW_ACTION_TYPE_FLAG:
		return TACK_ACTION_FLAG;
	default:
		return 0;
	}
}

static int
parse_action(const struct tack_steering *table, const struct rte_flow_action *action,
	     struct tack_rule *rule, struct tack_rss *rss, struct rte_flow_error *error)
{
	unsigned int bit = action_bit(action->type);

	if (bit == 0)
		return tack_refuse_action(
			error, ENOTSUP, action,
			"only queue, rss, drop, mark, flag and count are supported");
	if ((rule->actions & bit) != 0)
		return tack_refuse_action(error, ENOTSUP, action, "a rule can have it only once");
	if ((bit & TACK_ACTION_FATES) != 0 && (rule->actions & TACK_ACTION_FATES) != 0)
		return tack_refuse_action(error, ENOTSUP, action,
					  "a rule has only one of queue, rss and drop");
	if ((bit == TACK_ACTION_QUEUE || bit == TACK_ACTION_MARK) && action->conf == NULL)
		return tack_refuse_action(error, EINVAL, action, "it has no configuration");
	rule->actions |= bit;
	if (bit == TACK_ACTION_MARK)
		rule->mark = ((const struct rte_flow_action_mark *)action->conf)->id;
	if (bit == TACK_ACTION_QUEUE) {
		const struct rte_flow_action_queue *queue = action->conf;

		if (queue->index >= table->queue_count)
			return tack_refuse_action(error, EINVAL, action,
						  "there is no such Rx queue");
		rule->queue = queue->index;
	}
	return bit == TACK_ACTION_RSS ? parse_rss(table, action, rss, error) : 0;
}

int
tack_flow_parse_actions(const struct tack_steering *table, const struct rte_flow_action *actions,
			struct tack_rule *rule, struct tack_rss *rss, struct rte_flow_error *error)
{
	for (; actions != NULL && actions->type != RTE_FLOW_ACTION_TYPE_END; actions++) {
		if (actions->type == RTE_FLOW_ACTION_TYPE_VOID)
			continue;

		int ret = parse_action(table, actions, rule, rss, error);

		if (ret != 0)
			return ret;
	}
	if (rule->actions == 0)
		return rte_flow_error_set(error, EINVAL, RTE_FLOW_ERROR_TYPE_ACTION_NUM, NULL,
					  "there is no action");
	return 0;
}
