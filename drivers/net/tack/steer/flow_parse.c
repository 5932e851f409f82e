/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Turns an rte_flow pattern and actions into a rule, or says which is refused. Keeps no state. */

#include <stdio.h>

#include "flow_parse.h"
#include "rss.h"
#include "tack_port.h"

#define MAX_FIELDS 5
#define MESSAGE_SIZE 160

/* Bytes of a header that go into the key as they are. */
struct field {
	uint8_t at;
	uint8_t size;
	uint8_t key_at;
};

#define FIELD(header, member, key_member)                                                          \
	{                                                                                          \
		offsetof(struct header, member), RTE_SIZEOF_FIELD(struct header, member),          \
			offsetof(struct tack_flow_key, key_member)                                 \
	}

/* Each item begins with its header. */
union item_bytes {
	struct rte_flow_item_eth eth;
	struct rte_flow_item_vlan vlan;
	struct rte_flow_item_ipv6 ipv6;
	uint8_t bytes[sizeof(struct rte_flow_item_ipv6)];
};

static const struct item_kind {
	enum rte_flow_item_type type;
	const void *default_mask;
	size_t size;
	unsigned int depth; /* items come in rising order of it */
	uint8_t layer;
	rte_be16_t ether_type; /* what the item implies, or 0 */
	uint8_t ip_proto;
	const char *refusal; /* for any other field */
	struct field fields[MAX_FIELDS];
} item_kinds[] = {
	{
		.type = RTE_FLOW_ITEM_TYPE_ETH,
		.default_mask = &rte_flow_item_eth_mask,
		.size = sizeof(struct rte_flow_item_eth),
		.depth = 1,
		.refusal = "only dst, src, type and has_vlan can be matched",
		.fields = {
			FIELD(rte_ether_hdr, dst_addr, dst_mac),
			FIELD(rte_ether_hdr, src_addr, src_mac),
			FIELD(rte_ether_hdr, ether_type, ether_type),
		},
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_VLAN,
		.default_mask = &rte_flow_item_vlan_mask,
		.size = sizeof(struct rte_flow_item_vlan),
		.depth = 2,
		.layer = TACK_LAYER_VLAN,
		.refusal = "only tci and inner_type can be matched",
		.fields = {
			FIELD(rte_vlan_hdr, vlan_tci, vlan_tci),
			FIELD(rte_vlan_hdr, eth_proto, ether_type),
		},
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_IPV4,
		.default_mask = &rte_flow_item_ipv4_mask,
		.size = sizeof(struct rte_flow_item_ipv4),
		.depth = 3,
		.layer = TACK_LAYER_IPV4,
		.ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV4),
		.refusal = "only src, dst, proto, tos and ttl can be matched",
		.fields = {
			FIELD(rte_ipv4_hdr, src_addr, src_ip),
			FIELD(rte_ipv4_hdr, dst_addr, dst_ip),
			FIELD(rte_ipv4_hdr, next_proto_id, ip_proto),
			FIELD(rte_ipv4_hdr, type_of_service, ip_tos),
			FIELD(rte_ipv4_hdr, time_to_live, ip_ttl),
		},
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_IPV6,
		.default_mask = &rte_flow_item_ipv6_mask,
		.size = sizeof(struct rte_flow_item_ipv6),
		.depth = 3,
		.layer = TACK_LAYER_IPV6,
		.ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV6),
		.refusal = "only src, dst, proto, tc, flow and hop can be matched",
		.fields = {
			FIELD(rte_ipv6_hdr, src_addr, src_ip),
			FIELD(rte_ipv6_hdr, dst_addr, dst_ip),
			FIELD(rte_ipv6_hdr, vtc_flow, flow_label),
			FIELD(rte_ipv6_hdr, proto, ip_proto),
			FIELD(rte_ipv6_hdr, hop_limits, ip_ttl),
		},
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_UDP,
		.default_mask = &rte_flow_item_udp_mask,
		.size = sizeof(struct rte_flow_item_udp),
		.depth = 4,
		.layer = TACK_LAYER_UDP,
		.ip_proto = IPPROTO_UDP,
		.refusal = "only src and dst can be matched",
		.fields = {
			FIELD(rte_udp_hdr, src_port, src_port),
			FIELD(rte_udp_hdr, dst_port, dst_port),
		},
	},
	{
		.type = RTE_FLOW_ITEM_TYPE_TCP,
		.default_mask = &rte_flow_item_tcp_mask,
		.size = sizeof(struct rte_flow_item_tcp),
		.depth = 4,
		.layer = TACK_LAYER_TCP,
		.ip_proto = IPPROTO_TCP,
		.refusal = "only src, dst and flags can be matched",
		.fields = {
			FIELD(rte_tcp_hdr, src_port, src_port),
			FIELD(rte_tcp_hdr, dst_port, dst_port),
			FIELD(rte_tcp_hdr, tcp_flags, tcp_flags),
		},
	},
};

/* The message lasts until this thread's next refusal. */
static int
refuse(struct rte_flow_error *error, int code, enum rte_flow_error_type type, const void *cause,
       const char *reason)
{
	static _Thread_local char message[MESSAGE_SIZE];
	bool item = type == RTE_FLOW_ERROR_TYPE_ITEM;
	int number = item ? (int)((const struct rte_flow_item *)cause)->type
			  : (int)((const struct rte_flow_action *)cause)->type;
	const char *name = NULL;
	const void *source = (const void *)(uintptr_t)number;

	if (rte_flow_conv(item ? RTE_FLOW_CONV_OP_ITEM_NAME_PTR : RTE_FLOW_CONV_OP_ACTION_NAME_PTR,
			  &name, sizeof(name), source, NULL) >= 0 &&
	    name != NULL)
		snprintf(message, sizeof(message), "%s %s: %s", item ? "item" : "action", name,
			 reason);
	else
		snprintf(message, sizeof(message), "%s %d: %s", item ? "item" : "action", number,
			 reason);
	return rte_flow_error_set(error, code, type, cause, message);
}

static int
refuse_item(struct rte_flow_error *error, int code, const struct rte_flow_item *item,
	    const char *reason)
{
	return refuse(error, code, RTE_FLOW_ERROR_TYPE_ITEM, item, reason);
}

static int
refuse_action(struct rte_flow_error *error, int code, const struct rte_flow_action *action,
	      const char *reason)
{
	return refuse(error, code, RTE_FLOW_ERROR_TYPE_ACTION, action, reason);
}

/* Adds one item's demands to the rule's. Returns false if no packet could meet both. */
static bool
merge(struct tack_rule *rule, const struct tack_rule *demands)
{
	const uint8_t *new_key = (const uint8_t *)&demands->key;
	const uint8_t *new_mask = (const uint8_t *)&demands->mask;
	uint8_t *key = (uint8_t *)&rule->key, *mask = (uint8_t *)&rule->mask;

	for (size_t i = 0; i < sizeof(rule->key); i++) {
		if (((key[i] ^ new_key[i]) & mask[i] & new_mask[i]) != 0)
			return false;
		key[i] |= new_key[i] & new_mask[i];
		mask[i] |= new_mask[i];
	}
	return true;
}

/* The fields that are no whole bytes of the key. Clears from the mask what it has dealt with. */
static void
take_odd_fields(enum rte_flow_item_type type, const union item_bytes *spec, union item_bytes *mask,
		struct tack_rule *demands)
{
	if (type == RTE_FLOW_ITEM_TYPE_ETH) {
		/* The key has the type after the tags, so a tag's own type only says "tagged". */
		bool tag = demands->mask.ether_type == UINT16_MAX &&
			   (demands->key.ether_type == RTE_BE16(RTE_ETHER_TYPE_VLAN) ||
			    demands->key.ether_type == RTE_BE16(RTE_ETHER_TYPE_QINQ));

		if (tag)
			demands->mask.ether_type = 0;
		if (tag || mask->eth.has_vlan != 0)
			demands->mask.layers |= TACK_LAYER_VLAN;
		if (tag || spec->eth.has_vlan != 0)
			demands->key.layers |= TACK_LAYER_VLAN;
		/* Only padding and reserved bits remain. */
		memset(mask, 0, sizeof(*mask));
	} else if (type == RTE_FLOW_ITEM_TYPE_IPV6) {
		demands->key.ip_tos =
			rte_be_to_cpu_32(demands->key.flow_label) >> RTE_IPV6_HDR_TC_SHIFT;
		demands->mask.ip_tos =
			rte_be_to_cpu_32(demands->mask.flow_label) >> RTE_IPV6_HDR_TC_SHIFT;
		demands->mask.flow_label &= RTE_BE32(RTE_IPV6_HDR_FL_MASK);
	}
}

/* As rte_flow has it, a field of `last` that is 0, or equal to the spec's, asks for no range. */
static bool
has_range(const struct rte_flow_item *item, const struct item_kind *kind, const uint8_t *mask)
{
	const uint8_t *spec = item->spec, *last = item->last;

	for (const struct field *field = kind->fields;
	     last != NULL && field < kind->fields + MAX_FIELDS; field++) {
		uint8_t set = 0, differs = 0;

		for (size_t i = field->at; i < (size_t)field->at + field->size; i++) {
			set |= last[i];
			differs |= (last[i] ^ spec[i]) & mask[i];
		}
		if (set != 0 && differs != 0)
			return true;
	}
	return false;
}

static int
take_fields(const struct rte_flow_item *item, const struct item_kind *kind,
	    struct tack_rule *demands, struct rte_flow_error *error)
{
	static const uint8_t zeros[sizeof(union item_bytes)];
	union item_bytes spec, mask;

	memcpy(&spec, item->spec, kind->size);
	memcpy(&mask, item->mask != NULL ? item->mask : kind->default_mask, kind->size);
	if (has_range(item, kind, mask.bytes))
		return refuse_item(error, ENOTSUP, item, "ranges are not supported; use a mask");
	for (const struct field *field = kind->fields; field < kind->fields + MAX_FIELDS; field++) {
		memcpy((uint8_t *)&demands->key + field->key_at, spec.bytes + field->at,
		       field->size);
		memcpy((uint8_t *)&demands->mask + field->key_at, mask.bytes + field->at,
		       field->size);
		memset(mask.bytes + field->at, 0, field->size);
	}
	take_odd_fields(item->type, &spec, &mask, demands);
	if (memcmp(mask.bytes, zeros, kind->size) != 0)
		return refuse_item(error, ENOTSUP, item, kind->refusal);
	return 0;
}

static int
parse_item(const struct rte_flow_item *item, const struct item_kind *kind, struct tack_rule *rule,
	   struct rte_flow_error *error)
{
	struct tack_rule demands = { .key.layers = kind->layer, .mask.layers = kind->layer };

	if (item->spec == NULL && item->last != NULL)
		return refuse_item(error, EINVAL, item, "last needs a spec");

	int ret = item->spec != NULL ? take_fields(item, kind, &demands, error) : 0;

	if (ret != 0)
		return ret;
	if (!merge(rule, &demands) ||
	    (kind->ether_type != 0 &&
	     (kind->ether_type & rule->mask.ether_type) != rule->key.ether_type) ||
	    (kind->ip_proto != 0 && (kind->ip_proto & rule->mask.ip_proto) != rule->key.ip_proto))
		return refuse_item(error, EINVAL, item, "it contradicts an earlier item");
	return 0;
}

int
tack_flow_parse_pattern(const struct rte_flow_item *items, struct tack_rule *rule,
			struct rte_flow_error *error)
{
	unsigned int depth = 0;

	if (items == NULL)
		return rte_flow_error_set(error, EINVAL, RTE_FLOW_ERROR_TYPE_ITEM_NUM, NULL,
					  "there is no pattern");
	for (const struct rte_flow_item *item = items; item->type != RTE_FLOW_ITEM_TYPE_END;
	     item++) {
		size_t i = 0;

		if (item->type == RTE_FLOW_ITEM_TYPE_VOID)
			continue;
		while (i < RTE_DIM(item_kinds) && item_kinds[i].type != item->type)
			i++;
		if (i == RTE_DIM(item_kinds))
			return refuse_item(error, ENOTSUP, item,
					   "only eth, vlan, ipv4, ipv6, udp and tcp are supported");
		if (item_kinds[i].depth <= depth)
			return refuse_item(error, ENOTSUP, item,
					   "the order is eth, vlan, ipv4 or ipv6, udp or tcp, each "
					   "at most once");
		depth = item_kinds[i].depth;

		int ret = parse_item(item, &item_kinds[i], rule, error);

		if (ret != 0)
			return ret;
	}
	return 0;
}

static int
parse_rss(const struct tack_steering *table, const struct rte_flow_action *action,
	  struct tack_rss *rss, struct rte_flow_error *error)
{
	static const struct rte_flow_action_rss defaults;
	const struct rte_flow_action_rss *conf = action->conf != NULL ? action->conf : &defaults;

	if (conf->func != RTE_ETH_HASH_FUNCTION_DEFAULT &&
	    conf->func != RTE_ETH_HASH_FUNCTION_TOEPLITZ)
		return refuse_action(error, ENOTSUP, action, "the only function is toeplitz");
	if (conf->level > 2)
		return refuse_action(error, ENOTSUP, action,
				     "only one tunnel is opened; use level 2");
	if ((conf->types & ~(TACK_RSS_OFFLOADS | RTE_ETH_RSS_LEVEL_MASK)) != 0)
		return refuse_action(error, ENOTSUP, action, "only IP, TCP and UDP can be hashed");
	if (conf->key_len != 0 && (conf->key_len != TACK_RSS_KEY_SIZE || conf->key == NULL))
		return refuse_action(error, EINVAL, action,
				     "a key has " RTE_STR(TACK_RSS_KEY_SIZE) " bytes");
	if (conf->queue_num > TACK_RSS_TABLE_SIZE || (conf->queue_num != 0 && conf->queue == NULL))
		return refuse_action(
			error, EINVAL, action,
			"the list holds up to " RTE_STR(TACK_RSS_TABLE_SIZE) " queues");
	for (uint32_t i = 0; i < conf->queue_num; i++)
		if (conf->queue[i] >= table->queue_count)
			return refuse_action(error, EINVAL, action, "there is no such Rx queue");

	rss->types = tack_rss_types((conf->types & TACK_RSS_OFFLOADS) != 0
					    ? conf->types & TACK_RSS_OFFLOADS
					    : RTE_ETH_RSS_IP);
	if (conf->level == 2)
		rss->types |= TACK_RSS_INNER;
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
		return refuse_action(error, ENOTSUP, action,
				     "only queue, rss, drop, mark and count are supported");
	if ((rule->actions & bit) != 0)
		return refuse_action(error, ENOTSUP, action, "a rule can have it only once");
	if ((bit & TACK_ACTION_FATES) != 0 && (rule->actions & TACK_ACTION_FATES) != 0)
		return refuse_action(error, ENOTSUP, action,
				     "a rule has only one of queue, rss and drop");
	if ((bit == TACK_ACTION_QUEUE || bit == TACK_ACTION_MARK) && action->conf == NULL)
		return refuse_action(error, EINVAL, action, "it has no configuration");
	rule->actions |= bit;
	if (bit == TACK_ACTION_MARK)
		rule->mark = ((const struct rte_flow_action_mark *)action->conf)->id;
	if (bit == TACK_ACTION_QUEUE) {
		const struct rte_flow_action_queue *queue = action->conf;

		if (queue->index >= table->queue_count)
			return refuse_action(error, EINVAL, action, "there is no such Rx queue");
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
