/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The rte_flow operations. Each takes the port's lock, so any thread may call them. */

#include "flow.h"
#include "edit.h"
#include "flow_dump.h"
#include "flow_parse.h"
#include "tack_lock.h"
#include "tack_stats.h"
#include "tack_steer.h"

#include <stdlib.h>

#include <rte_flow_driver.h>

/* An application's handle on a rule. */
struct rte_flow {
	uint32_t id; /* 0 while the slot is free */
	bool counts;
	struct tack_rule_hits base; /* the port's sums when the count began */
};

struct tack_flows {
	uint32_t last_id;
	struct rte_flow slots[TACK_MAX_RULES];
};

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
		if (memcmp(&table->rss[i], rss, sizeof(*rss)) == 0)
			return i;
		if (table->rss[i].types == 0)
			vacant = i;
	}
	if (vacant != 0)
		table->rss[vacant] = *rss;
	return vacant;
}

static void
release_unused_rss(struct tack_steering *table)
{
	bool used[TACK_MAX_RSS] = { false };

	for (uint32_t i = 0; i < table->rule_count; i++)
		used[table->rules[i].rss] = true;
	for (unsigned int i = 1; i < TACK_MAX_RSS; i++)
		if (!used[i])
			memset(&table->rss[i], 0, sizeof(table->rss[i]));
}

/* Slots are taken in turn, so that a stale handle is long recognised as one. */
static uint32_t
next_id(const struct tack_flows *flows)
{
	uint32_t id = flows->last_id + 1;

	while (id == 0 || flows->slots[tack_rule_slot(id)].id != 0)
		id++;
	return id;
}

/* Adds the rule to the end of the table, which the caller then undoes or puts into force. */
static int
append_rule(struct tack_port *port, const struct request *request, struct rte_flow_error *error)
{
	struct tack_steering *table = port->steering;
	struct tack_rule rule = { .id = 0 };
	struct tack_rss rss;
	int ret = check_attributes(request->attr, error);

	if (ret == 0)
		ret = tack_flow_parse_pattern(request->items, &rule, error);
	if (ret == 0)
		ret = tack_flow_parse_actions(table, request->actions, &rule, &rss, error);
	if (ret != 0)
		return ret;
	if (table->rule_count == TACK_MAX_RULES)
		return fail(error, ENOSPC, "a port holds " RTE_STR(TACK_MAX_RULES) " rules");
	if ((rule.actions & TACK_ACTION_RSS) != 0) {
		rule.rss = share_rss(table, &rss);
		if (rule.rss == 0)
			return fail(error, ENOSPC,
				    "action RSS: the rules have too many different ones");
	}
	if (port->flows == NULL)
		port->flows = calloc(1, sizeof(*port->flows));
	if (port->flows == NULL)
		return fail(error, ENOMEM, "no memory for rules");
	rule.id = next_id(port->flows);
	rule.priority = request->attr->priority;
	table->rules[table->rule_count++] = rule;

	const char *fault = tack_steering_check(table, tack_steering_size(table));

	return fault != NULL ? fail(error, ENOSPC, fault) : 0;
}

static int
flow_validate(struct rte_eth_dev *dev, const struct rte_flow_attr *attr,
	      const struct rte_flow_item *items, const struct rte_flow_action *actions,
	      struct rte_flow_error *error)
{
	struct tack_edit edit;

	tack_edit_begin(&edit, dev);

	int ret = append_rule(edit.port, &(struct request){ attr, items, actions }, error);

	tack_edit_undo(&edit);
	tack_port_unlock(edit.port);
	return ret;
}

/* Puts the table's last rule into force, and gives it a handle. */
static struct rte_flow *
install(struct tack_port *port, struct rte_flow_error *error)
{
	const struct tack_rule *rule = &port->steering->rules[port->steering->rule_count - 1];
	struct rte_flow *flow = &port->flows->slots[tack_rule_slot(rule->id)];
	struct tack_rule_hits base = tack_stats_of_rule(port, rule->id);
	int ret = tack_port_steer(port);

	if (ret != 0) {
		fail_to_steer(error, ret);
		return NULL;
	}
	*flow = (struct rte_flow){ rule->id, (rule->actions & TACK_ACTION_COUNT) != 0, base };
	port->flows->last_id = rule->id;
	return flow;
}

static struct rte_flow *
flow_create(struct rte_eth_dev *dev, const struct rte_flow_attr *attr,
	    const struct rte_flow_item *items, const struct rte_flow_action *actions,
	    struct rte_flow_error *error)
{
	struct rte_flow *flow = NULL;
	struct tack_edit edit;

	tack_edit_begin(&edit, dev);
	if (append_rule(edit.port, &(struct request){ attr, items, actions }, error) == 0)
		flow = install(edit.port, error);
	if (flow == NULL)
		tack_edit_undo(&edit);
	tack_port_unlock(edit.port);
	return flow;
}

static int
check_handle(const struct tack_port *port, const struct rte_flow *flow,
	     struct rte_flow_error *error)
{
	if (port->flows != NULL) {
		uintptr_t offset = (uintptr_t)flow - (uintptr_t)port->flows->slots;

		if (offset < sizeof(port->flows->slots) && offset % sizeof(*flow) == 0 &&
		    flow->id != 0)
			return 0;
	}
	return rte_flow_error_set(error, ENOENT, RTE_FLOW_ERROR_TYPE_HANDLE, flow,
				  "the port has no such rule");
}

/* The other rules keep their order, since it settles ties. */
static int
remove_rule(const struct tack_edit *edit, uint32_t id)
{
	struct tack_steering *table = edit->port->steering;
	struct tack_rule *at = table->rules;

	while (at->id != id)
		at++;

	struct tack_rule removed = *at;
	size_t later = (table->rules + --table->rule_count - at) * sizeof(*at);

	memmove(at, at + 1, later);
	release_unused_rss(table);

	int ret = tack_port_steer(edit->port);

	if (ret != 0) {
		memmove(at + 1, at, later);
		*at = removed;
		tack_edit_undo(edit);
	}
	return ret;
}

static int
flow_destroy(struct rte_eth_dev *dev, struct rte_flow *flow, struct rte_flow_error *error)
{
	struct tack_edit edit;

	tack_edit_begin(&edit, dev);

	int ret = check_handle(edit.port, flow, error);

	if (ret == 0) {
		ret = remove_rule(&edit, flow->id);
		if (ret == 0)
			flow->id = 0;
		else
			fail_to_steer(error, ret);
	}
	tack_port_unlock(edit.port);
	return ret;
}

static int
flow_flush(struct rte_eth_dev *dev, struct rte_flow_error *error)
{
	struct tack_edit edit;
	struct tack_steering *table = tack_edit_begin(&edit, dev);

	table->rule_count = 0;
	release_unused_rss(table);

	int ret = tack_port_steer(edit.port);

	if (ret != 0)
		tack_edit_undo(&edit);
	else if (edit.port->flows != NULL)
		memset(edit.port->flows->slots, 0, sizeof(edit.port->flows->slots));
	tack_port_unlock(edit.port);
	return ret != 0 ? fail_to_steer(error, ret) : 0;
}

static int
query_count(struct tack_port *port, struct rte_flow *flow, const struct rte_flow_action *action,
	    struct rte_flow_query_count *count, struct rte_flow_error *error)
{
	while (action != NULL && action->type == RTE_FLOW_ACTION_TYPE_VOID)
		action++;
	if (action == NULL || action->type != RTE_FLOW_ACTION_TYPE_COUNT || count == NULL)
		return rte_flow_error_set(error, ENOTSUP, RTE_FLOW_ERROR_TYPE_ACTION, action,
					  "only action COUNT can be queried");
	if (!flow->counts)
		return rte_flow_error_set(error, EINVAL, RTE_FLOW_ERROR_TYPE_ACTION, action,
					  "action COUNT: the rule does not have it");

	struct tack_rule_hits sum = tack_stats_of_rule(port, flow->id);

	count->hits_set = count->bytes_set = 1;
	count->hits = sum.packets - flow->base.packets;
	count->bytes = sum.bytes - flow->base.bytes;
	if (count->reset != 0)
		flow->base = sum;
	return 0;
}

static int
flow_query(struct rte_eth_dev *dev, struct rte_flow *flow, const struct rte_flow_action *action,
	   void *data, struct rte_flow_error *error)
{
	struct tack_port *port = tack_port_lock(dev);
	int ret = check_handle(port, flow, error);

	if (ret == 0)
		ret = query_count(port, flow, action, data, error);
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
		tack_flow_dump(port, flow == NULL ? 0 : flow->id, memory);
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
	uint8_t highest = 0;

	for (uint32_t i = 0; i < table->rule_count; i++)
		highest = RTE_MAX(highest, table->rules[i].queue);
	for (unsigned int i = 1; i < TACK_MAX_RSS; i++)
		for (unsigned int entry = 0; entry < TACK_RSS_TABLE_SIZE; entry++)
			highest = RTE_MAX(highest, table->rss[i].table[entry]);
	if (highest == 0 || highest < queue_count)
		return true;
	TACK_PORT_LOG(ERR, port, "a flow rule uses Rx queue %u; destroy it first", highest);
	return false;
}
