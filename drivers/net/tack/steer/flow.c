/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The rte_flow operations. Each takes the port's lock, so any thread may call them. */

#include "flow.h"
#include "edit.h"
#include "flow_dump.h"
#include "flow_parse.h"
#include "tack_hits.h"
#include "tack_lock.h"
#include "tack_steer.h"

#include <assert.h>
#include <stdlib.h>

#include <rte_flow_driver.h>

/* A handle is no address, but a rule's serial number above its slot. So a stale one is known. */
#define SLOT_BITS 21
static_assert(TACK_RULE_SLOTS <= 1 << SLOT_BITS, "a handle can name any slot");

/* What an application asks for. */
struct request {
	const struct rte_flow_attr *attr;
	const struct rte_flow_item *items;
	const struct rte_flow_action *actions;
};

static int
fail(struct rte_flow_error *error, int code, const char *message)
{
	return rte_flow_error_set(error, code, RTE_FLOW_ERROR_TYPE_UNSPECIFIED, NULL, message);
}

static int
fail_to_steer(struct rte_flow_error *error, int ret)
{
	return fail(error, -ret, "the port could not take the new rules; its log says why");
}

static int
check_attributes(const struct rte_flow_attr *attr, struct rte_flow_error *error)
{
	if (attr == NULL)
		return rte_flow_error_set(error, EINVAL, RTE_FLOW_ERROR_TYPE_ATTR, NULL,
					  "there are no attributes");
	if (attr->transfer != 0)
		return rte_flow_error_set(error, ENOTSUP, RTE_FLOW_ERROR_TYPE_ATTR_TRANSFER, attr,
					  "transfer is not supported");
	if (attr->egress != 0)
		return rte_flow_error_set(error, ENOTSUP, RTE_FLOW_ERROR_TYPE_ATTR_EGRESS, attr,
					  "egress is not supported");
	if (attr->ingress == 0)
		return rte_flow_error_set(error, EINVAL, RTE_FLOW_ERROR_TYPE_ATTR_INGRESS, attr,
					  "a rule must be for ingress");
	if (attr->group != 0)
		return rte_flow_error_set(error, ENOTSUP, RTE_FLOW_ERROR_TYPE_ATTR_GROUP, attr,
					  "the only group is 0");
	return 0;
}

/* Returns the index of an equal RSS, or else of a copy, or 0 if there is no room for one. */
static uint8_t
share_rss(struct tack_steering *table, const struct tack_rss *rss)
{
	uint8_t vacant = 0;

	for (uint8_t i = TACK_MAX_RSS - 1; i > 0; i--) {
		if (table->rss[i].types != 0 && memcmp(&table->rss[i], rss, sizeof(*rss)) == 0)
			return i;
		if (table->rss[i].types == 0)
			vacant = i;
	}
	if (vacant != 0)
		table->rss[vacant] = *rss;
	return vacant;
}

/* Makes the table ask for no more than its rules need. */
static void
fit_table_to_rules(struct tack_steering *table)
{
	const struct tack_rule_needs needs = tack_rules_needs(table->rules);

	table->rule_actions = needs.actions;
	for (unsigned int i = 1; i < TACK_MAX_RSS; i++)
		if ((needs.rss & RTE_BIT64(i)) == 0 && table->rss[i].types != 0)
			memset(&table->rss[i], 0, sizeof(table->rss[i]));
}

/* It may add to the table's RSS, which the caller then undoes or puts into force. */
static int
make_rule(struct tack_steering *table, const struct request *request, struct tack_rule *rule,
	  struct rte_flow_error *error)
{
	const char *obstacle;
	struct tack_rss rss;
	int ret = check_attributes(request->attr, error);

	*rule = (struct tack_rule){ .priority = ret == 0 ? request->attr->priority : 0 };
	if (ret == 0)
		ret = tack_flow_parse_pattern(request->items, rule, error);
	if (ret == 0)
		ret = tack_flow_parse_actions(table, request->actions, rule, &rss, error);
	if (ret != 0)
		return ret;
	obstacle = table->rules != NULL ? tack_rules_obstacle(table->rules, rule) : NULL;
	if (obstacle != NULL)
		return fail(error, ENOSPC, obstacle);
	if ((rule->actions & TACK_ACTION_RSS) == 0)
		return 0;
	rule->rss = share_rss(table, &rss);
	return rule->rss != 0
		       ? 0
		       : fail(error, ENOSPC, "action RSS: the rules have too many different ones");
}

static int
flow_validate(struct rte_eth_dev *dev, const struct rte_flow_attr *attr,
	      const struct rte_flow_item *items, const struct rte_flow_action *actions,
	      struct rte_flow_error *error)
{
	struct tack_edit edit;
	struct tack_rule rule;
	const int ret = make_rule(tack_edit_begin(&edit, dev),
				  &(struct request){ attr, items, actions }, &rule, error);

	tack_edit_undo(&edit);
	tack_port_unlock(edit.port);
	return ret;
}

static struct rte_flow *
handle_of(const struct tack_rules *rules, uint32_t slot)
{
	return (void *)(uintptr_t)(tack_rules_serial(rules, slot) << SLOT_BITS | slot);
}

static uint32_t
slot_of(const struct rte_flow *flow)
{
	return (uintptr_t)flow % (1u << SLOT_BITS);
}

/* The port is made ready for a rule before any packet meets it. A failure undoes the edit. */
static struct rte_flow *
install(const struct tack_edit *edit, const struct tack_rule *rule, struct rte_flow_error *error)
{
	struct tack_port *port = edit->port;
	struct tack_rules *rules =
		edit->before.rules != NULL ? edit->before.rules : tack_rules_create();
	uint32_t slot;
	int ret;

	if (rules == NULL) {
		tack_edit_undo(edit);
		fail(error, ENOMEM, "no memory for rules");
		return NULL;
	}
	slot = tack_rules_add(rules, rule);
	port->steering->rules = rules;
	port->steering->rule_actions |= rule->actions;
	ret = (rule->actions & TACK_ACTION_COUNT) != 0 ? tack_hits_reset(port, slot) : 0;
	if (ret == 0)
		ret = tack_steer_rules(port);
	if (ret == 0) {
		tack_rules_enforce(rules, slot);
		return handle_of(rules, slot);
	}
	tack_rules_remove(rules, slot);
	tack_edit_undo(edit);
	tack_steer_rules(port);
	if (edit->before.rules == NULL)
		tack_rules_free(rules);
	fail_to_steer(error, ret);
	return NULL;
}

static struct rte_flow *
flow_create(struct rte_eth_dev *dev, const struct rte_flow_attr *attr,
	    const struct rte_flow_item *items, const struct rte_flow_action *actions,
	    struct rte_flow_error *error)
{
	struct rte_flow *flow = NULL;
	struct tack_edit edit;
	struct tack_rule rule;

	if (make_rule(tack_edit_begin(&edit, dev), &(struct request){ attr, items, actions }, &rule,
		      error) == 0)
		flow = install(&edit, &rule, error);
	tack_port_unlock(edit.port);
	return flow;
}

static int
check_handle(const struct tack_port *port, const struct rte_flow *flow,
	     struct rte_flow_error *error)
{
	const struct tack_rules *rules = port->steering->rules;

	if (tack_rules_serial(rules, slot_of(flow)) != 0 && handle_of(rules, slot_of(flow)) == flow)
		return 0;
	return rte_flow_error_set(error, ENOENT, RTE_FLOW_ERROR_TYPE_HANDLE, flow,
				  "the port has no such rule");
}

static int
remove_all(const struct tack_edit *edit)
{
	int ret;

	edit->port->steering->rules = NULL;
	fit_table_to_rules(edit->port->steering);
	ret = tack_port_steer(edit->port);
	if (ret != 0) {
		tack_edit_undo(edit);
		return ret;
	}
	tack_rules_free(edit->before.rules);
	return 0;
}

/* Devices go first, since only they can refuse. */
static int
remove_one(const struct tack_edit *edit, uint32_t slot)
{
	struct tack_port *port = edit->port;
	struct tack_rules *rules = port->steering->rules;
	int ret;

	tack_rules_pass_over(rules, slot);
	ret = tack_steer_rules(port);
	tack_rules_pass_over(rules, TACK_NO_RULE);
	if (ret != 0) {
		tack_steer_rules(port);
		return ret;
	}
	tack_rules_remove(rules, slot);
	fit_table_to_rules(port->steering);
	/* A table that asks for too much does no harm. */
	if (tack_port_steer(port) != 0)
		tack_edit_undo(edit);
	return 0;
}

static int
flow_destroy(struct rte_eth_dev *dev, struct rte_flow *flow, struct rte_flow_error *error)
{
	struct tack_edit edit;
	const struct tack_steering *table = tack_edit_begin(&edit, dev);
	int ret = check_handle(edit.port, flow, error);

	if (ret == 0) {
		ret = tack_rules_count(table->rules) == 1 ? remove_all(&edit)
							  : remove_one(&edit, slot_of(flow));
		if (ret != 0)
			fail_to_steer(error, ret);
	}
	tack_port_unlock(edit.port);
	return ret;
}

static int
flow_flush(struct rte_eth_dev *dev, struct rte_flow_error *error)
{
	struct tack_edit edit;
	int ret;

	tack_edit_begin(&edit, dev);
	ret = remove_all(&edit);
	tack_port_unlock(edit.port);
	return ret != 0 ? fail_to_steer(error, ret) : 0;
}

static int
query_count(struct tack_port *port, uint32_t slot, const struct rte_flow_action *action,
	    struct rte_flow_query_count *count, struct rte_flow_error *error)
{
	struct tack_rule_hits hits;
	struct tack_rule rule;

	tack_rules_get(port->steering->rules, slot, &rule);
	while (action != NULL && action->type == RTE_FLOW_ACTION_TYPE_VOID)
		action++;
	if (action == NULL || action->type != RTE_FLOW_ACTION_TYPE_COUNT || count == NULL)
		return rte_flow_error_set(error, ENOTSUP, RTE_FLOW_ERROR_TYPE_ACTION, action,
					  "only action COUNT can be queried");
	if ((rule.actions & TACK_ACTION_COUNT) == 0)
		return rte_flow_error_set(error, EINVAL, RTE_FLOW_ERROR_TYPE_ACTION, action,
					  "action COUNT: the rule does not have it");
	hits = tack_hits_read(port, slot, count->reset != 0);
	count->hits_set = count->bytes_set = 1;
	count->hits = hits.packets;
	count->bytes = hits.bytes;
	return 0;
}

static int
flow_query(struct rte_eth_dev *dev, struct rte_flow *flow, const struct rte_flow_action *action,
	   void *data, struct rte_flow_error *error)
{
	struct tack_port *port = tack_port_lock(dev);
	int ret = check_handle(port, flow, error);

	if (ret == 0)
		ret = query_count(port, slot_of(flow), action, data, error);
	tack_port_unlock(port);
	return ret;
}

/* Another driver's port gets all that its device does, so the kernel would be left nothing. */
static bool
would_starve_kernel(const struct tack_port *port)
{
	for (unsigned int i = 0; i < port->rail_count; i++)
		if (port->rails[i].if_index != 0 && tack_kind(port->rails[i].kind)->has_own_driver)
			return true;
	return false;
}

static int
flow_isolate(struct rte_eth_dev *dev, int on, struct rte_flow_error *error)
{
	struct tack_edit edit;
	struct tack_steering *table = tack_edit_begin(&edit, dev);
	int ret;

	if (on != 0 && would_starve_kernel(edit.port)) {
		tack_port_unlock(edit.port);
		return fail(error, ENOTSUP,
			    "a port= rail cannot share its NIC with the kernel; use nic=");
	}
	table->filters &= ~TACK_FILTER_ISOLATED;
	table->filters |= on != 0 ? TACK_FILTER_ISOLATED : 0;
	ret = tack_edit_end(&edit);
	return ret != 0 ? fail_to_steer(error, ret) : 0;
}

static int
flow_dump(struct rte_eth_dev *dev, struct rte_flow *flow, FILE *file, struct rte_flow_error *error)
{
	char *text = NULL;
	size_t length;
	/* The caller's file may block, and must not do so under the lock. */
	FILE *memory = open_memstream(&text, &length);
	struct tack_port *port;
	int ret;

	if (memory == NULL)
		return fail(error, ENOMEM, "no memory for the dump");
	port = tack_port_lock(dev);
	ret = flow == NULL ? 0 : check_handle(port, flow, error);
	if (ret == 0)
		tack_flow_dump(port, flow == NULL ? TACK_NO_RULE : slot_of(flow), memory);
	tack_port_unlock(port);
	if (fclose(memory) != 0 && ret == 0)
		ret = fail(error, ENOMEM, "no memory for the dump");
	if (ret == 0 && (file == NULL || fputs(text, file) == EOF))
		ret = fail(error, EIO, "cannot write the dump");
	free(text);
	return ret;
}

int
tack_flow_ops_get(__rte_unused struct rte_eth_dev *dev, const struct rte_flow_ops **ops)
{
	static const struct rte_flow_ops flow_ops = {
		.validate = flow_validate,
		.create = flow_create,
		.destroy = flow_destroy,
		.flush = flow_flush,
		.query = flow_query,
		.isolate = flow_isolate,
		.dev_dump = flow_dump,
	};

	*ops = &flow_ops;
	return 0;
}

bool
tack_flow_fits(const struct tack_port *port, uint16_t queue_count)
{
	const struct tack_steering *table = port->steering;
	const uint64_t queues = tack_rules_needs(table->rules).queues;
	uint8_t highest = queues != 0 ? rte_fls_u64(queues) - 1 : 0;

	for (unsigned int i = 1; i < TACK_MAX_RSS; i++)
		for (unsigned int entry = 0; entry < TACK_RSS_TABLE_SIZE; entry++)
			highest = RTE_MAX(highest, table->rss[i].table[entry]);
	if (highest == 0 || highest < queue_count)
		return true;
	TACK_PORT_LOG(ERR, port, "a flow rule uses Rx queue %u; destroy it first", highest);
	return false;
}
