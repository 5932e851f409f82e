/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* From a steering table to a list of flows; see cx_plan.h. Keeps no state. */

#include <string.h>

#include <netinet/in.h>

#include "cx_format.h"
#include "cx_plan.h"
#include "rail.h"
#include "spread.h"

#define IP_LAYERS (TACK_LAYER_IPV4 | TACK_LAYER_IPV6)
#define L4_LAYERS (TACK_LAYER_TCP | TACK_LAYER_UDP)
#define PLACING (TACK_ACTION_QUEUE | TACK_ACTION_RSS)
/* TCP and UDP, then IP, then anything. */
#define RSS_LEVELS 3
/* Before those, the first two inside a tunnel. */
#define INNER_LEVELS 2

struct planner {
	struct cx_plan *plan;
	const struct cx_table *table;
	bool can_hash;
	bool opens_tunnels;
	bool overflowed;
	unsigned int filter_count;
	struct cx_match filters[CX_MAX_LISTED];
};

static const struct packet_kind {
	uint8_t type;
	uint8_t layers;
	uint8_t depth;
} packet_kinds[] = {
	{ TACK_RSS_IPV4_TCP, TACK_LAYER_IPV4 | TACK_LAYER_TCP, 0 },
	{ TACK_RSS_IPV4_UDP, TACK_LAYER_IPV4 | TACK_LAYER_UDP, 0 },
	{ TACK_RSS_IPV6_TCP, TACK_LAYER_IPV6 | TACK_LAYER_TCP, 0 },
	{ TACK_RSS_IPV6_UDP, TACK_LAYER_IPV6 | TACK_LAYER_UDP, 0 },
	{ TACK_RSS_IPV4, TACK_LAYER_IPV4, 1 },
	{ TACK_RSS_IPV6, TACK_LAYER_IPV6, 1 },
	{ 0, 0, 2 },
};

void
cx_table_copy(struct cx_table *table, const struct tack_steering *steering)
{
	uint32_t slot = TACK_NO_RULE;

	table->steering = *steering;
	table->too_many = tack_rules_count(steering->rules) > CX_MAX_RULES;
	table->rule_count = table->too_many ? 0 : tack_rules_count(steering->rules);
	for (uint32_t i = 0; i < table->rule_count; i++) {
		slot = tack_rules_next(steering->rules, slot);
		tack_rules_get(steering->rules, slot, &table->rules[i]);
	}
}

bool
cx_table_is_current(const struct cx_table *table, const struct tack_steering *steering)
{
	const uint32_t count = tack_rules_count(steering->rules);
	uint32_t slot = TACK_NO_RULE;

	if (memcmp(&table->steering, steering, TACK_STEERING_BYTES) != 0 ||
	    (table->too_many ? count <= CX_MAX_RULES : count != table->rule_count))
		return false;
	for (uint32_t i = 0; i < table->rule_count; i++) {
		struct tack_rule rule;

		slot = tack_rules_next(steering->rules, slot);
		tack_rules_get(steering->rules, slot, &rule);
		if (memcmp(&rule, &table->rules[i], sizeof(rule)) != 0)
			return false;
	}
	return true;
}

/* Narrows a match to the packets that another also takes. Returns false if there are none. */
static bool
intersect(struct cx_match *match, const struct cx_match *other)
{
	const uint8_t *other_key = (const uint8_t *)&other->key;
	const uint8_t *other_mask = (const uint8_t *)&other->mask;
	uint8_t *key = (uint8_t *)&match->key, *mask = (uint8_t *)&match->mask;
	uint8_t conflicts = 0;

	for (size_t i = 0; i < sizeof(match->key); i++) {
		conflicts |= (key[i] ^ other_key[i]) & mask[i] & other_mask[i];
		key[i] |= other_key[i];
		mask[i] |= other_mask[i];
	}
	match->inner_layers |= other->inner_layers;
	if (match->gre_protocol == 0)
		match->gre_protocol = other->gre_protocol;
	/* Only those that the card cannot open are ever named. */
	conflicts |= match->gre_protocol != 0 &&
		     (match->inner_layers != 0 ||
		      (other->gre_protocol != 0 && other->gre_protocol != match->gre_protocol));
	return conflicts == 0 && (match->inner_layers & IP_LAYERS) != IP_LAYERS &&
	       (match->inner_layers & L4_LAYERS) != L4_LAYERS;
}

bool
cx_plan_tie(const struct cx_flow *a, const struct cx_flow *b)
{
	struct cx_match shared = a->match;

	return a->level == b->level && intersect(&shared, &b->match);
}

/* Spells layers out as an EtherType and a protocol, so that intersect sees their conflicts. */
static struct cx_match
match_layers(uint8_t layers)
{
	struct cx_match match = { .key.layers = layers, .mask.layers = layers };

	if ((layers & IP_LAYERS) != 0) {
		match.key.ether_type =
			rte_cpu_to_be_16((layers & TACK_LAYER_IPV4) != 0 ? RTE_ETHER_TYPE_IPV4
									 : RTE_ETHER_TYPE_IPV6);
		match.mask.ether_type = UINT16_MAX;
	}
	if ((layers & L4_LAYERS) != 0) {
		match.key.ip_proto = (layers & TACK_LAYER_TCP) != 0 ? IPPROTO_TCP : IPPROTO_UDP;
		match.mask.ip_proto = UINT8_MAX;
	}
	return match;
}

/* Does the mask take in anything at or after the IP header? */
static bool
looks_into_ip(const struct tack_flow_key *mask)
{
	static const uint8_t none[sizeof(mask->src_ipv6)];

	return memcmp(mask->src_ipv6, none, sizeof(none)) != 0 ||
	       memcmp(mask->dst_ipv6, none, sizeof(none)) != 0 ||
	       (mask->src_ipv4 | mask->dst_ipv4 | mask->flow_label | mask->ip_proto | mask->ip_tos |
		(mask->layers & L4_LAYERS)) != 0;
}

const char *
cx_plan_match_obstacle(const struct tack_rule *rule)
{
	const struct tack_flow_key *mask = &rule->mask.outer;
	const uint8_t layers = rule->key.outer.layers;

	if (tack_key_looks_inside(&rule->mask))
		return "the card is given no rules on tunnels";
	if ((mask->traits & (TACK_TRAIT_MPLS | TACK_TRAIT_PPPOE)) != 0 ||
	    ((layers & IP_LAYERS) != 0 && tack_is_shim(rule->key.outer.ether_type)))
		return "verbs cannot look into MPLS or PPPoE";
	if ((mask->fragment | mask->traits | (mask->layers & TACK_LAYER_FRAGMENT)) != 0)
		return "verbs cannot match fragments";
	if ((layers & TACK_LAYER_OTHER_L4) != 0)
		return "verbs cannot match SCTP, ICMP or ESP";
	if (mask->ip_ttl != 0)
		return "verbs cannot match the TTL or the hop limit";
	if ((mask->tcp_flags | mask->tcp_offset) != 0)
		return "verbs cannot match TCP's flags";
	if (mask->layers != layers)
		return "verbs cannot match the absence of a header";
	if ((layers & IP_LAYERS) == IP_LAYERS || (layers & L4_LAYERS) == L4_LAYERS ||
	    ((layers & L4_LAYERS) == 0 && (mask->src_port | mask->dst_port) != 0))
		return "verbs has no word for these headers together";
	/* It takes any mask on the tag, and only that, to mean that there is one. */
	if (((layers & TACK_LAYER_VLAN) != 0) != (mask->vlan_tci != 0))
		return "verbs matches a VLAN tag only by some of its bits";
	if ((layers & IP_LAYERS) == 0 && looks_into_ip(mask))
		return "verbs needs an ipv4 or ipv6 item before tcp or udp";
	return NULL;
}

/* Counting needs more than verbs' flows give, and a tag has 24 bits, of which two values are taken.
 */
const char *
cx_plan_action_obstacle(const struct tack_rule *rule)
{
	if ((rule->actions & TACK_ACTION_COUNT) != 0)
		return "verbs cannot count";
	if ((rule->actions & (TACK_ACTION_FLAG | TACK_ACTION_MARK)) == TACK_ACTION_FLAG)
		return "verbs has no flag without a mark";
	if ((rule->actions & TACK_ACTION_MARK) != 0 && rule->mark >= CX_FLOW_TAG_MASK - 1)
		return "the card's marks end at 0xfffffd";
	return NULL;
}

/* Returns false if no packet can match. */
static bool
match_rule(const struct tack_rule *rule, struct cx_match *match)
{
	struct cx_match layers = match_layers(rule->key.outer.layers);

	*match = (struct cx_match){ .key = rule->key.outer, .mask = rule->mask.outer };
	return intersect(match, &layers);
}

/* Adds a flow once for each address that the filter passes. */
static void
add_filtered(struct planner *planner, const struct cx_flow *flow)
{
	struct cx_plan *plan = planner->plan;

	for (unsigned int i = 0; i < planner->filter_count; i++) {
		struct cx_flow filtered = *flow;

		if (!intersect(&filtered.match, &planner->filters[i]))
			continue;
		if (plan->count == CX_MAX_FLOWS)
			planner->overflowed = true;
		else
			plan->flows[plan->count++] = filtered;
	}
}

/* Adds a flow once for each such tunnel that its packets may be in. Returns whether any is. */
static bool
add_tunneled(struct planner *planner, const struct cx_flow *flow, bool opened)
{
	static const struct tunnel {
		bool opened; /* by the card */
		uint8_t proto;
		uint16_t port, gre_protocol;
	} tunnels[] = {
		{ true, IPPROTO_UDP, TACK_VXLAN_PORT, 0 },
		{ true, IPPROTO_UDP, TACK_GENEVE_PORT, 0 },
		{ true, IPPROTO_GRE, 0, 0 },
		{ false, IPPROTO_UDP, TACK_GTPU_PORT, 0 },
		{ false, IPPROTO_UDP, TACK_VXLAN_GPE_PORT, 0 },
		{ false, IPPROTO_GRE, 0, TACK_ERSPAN_2 },
		{ false, IPPROTO_GRE, 0, TACK_ERSPAN_3 },
		{ false, IPPROTO_IPIP, 0, 0 },
		{ false, IPPROTO_IPV6, 0, 0 },
	};
	bool any = false;

	for (size_t i = 0; i < 2 * RTE_DIM(tunnels); i++) {
		const struct tunnel *kind = &tunnels[i / 2];
		struct cx_match tunnel =
			match_layers((i % 2 == 0 ? TACK_LAYER_IPV4 : TACK_LAYER_IPV6) |
				     (kind->port != 0 ? TACK_LAYER_UDP : 0));
		struct cx_flow tunneled = *flow;

		tunnel.key.dst_port = rte_cpu_to_be_16(kind->port);
		tunnel.mask.dst_port = kind->port != 0 ? UINT16_MAX : 0;
		tunnel.key.ip_proto = kind->proto;
		tunnel.mask.ip_proto = UINT8_MAX;
		tunnel.gre_protocol = rte_cpu_to_be_16(kind->gre_protocol);
		if (kind->opened != opened || !intersect(&tunneled.match, &tunnel))
			continue;
		add_filtered(planner, &tunneled);
		any = true;
	}
	return any;
}

/* Adds a flow once for each way of hashing inside a tunnel. Returns the level after those. */
static unsigned int
add_inner(struct planner *planner, const struct cx_flow *flow, uint32_t types,
	  uint8_t unhashed_queue)
{
	struct cx_flow closed = *flow;
	unsigned int next_level = flow->level;

	if (!planner->opens_tunnels || (types & TACK_RSS_INNER) == 0)
		return next_level;
	/* If spread by their outer headers, the flows inside could lose their order. */
	closed.target = (struct cx_target){ .queue = unhashed_queue };
	if (flow->target.queue == CX_WHOLE_TABLE && add_tunneled(planner, &closed, false))
		next_level++;
	for (const struct packet_kind *kind = packet_kinds; kind->type != 0; kind++) {
		struct cx_flow hashed = *flow;

		hashed.match.inner_layers = kind->layers;
		hashed.level += kind->depth;
		hashed.target.type = kind->type | TACK_RSS_INNER;
		if ((kind->type & types) != 0 && add_tunneled(planner, &hashed, true))
			next_level = hashed.level + 1;
	}
	return next_level;
}

/*
 * Adds a flow once for each way in which its packets are hashed, from its own level on. Returns the
 * level after those.
 */
static unsigned int
add_hashed(struct planner *planner, const struct cx_flow *flow, uint8_t unhashed_queue)
{
	uint32_t types =
		planner->can_hash ? planner->table->steering.rss[flow->target.rss].types : 0;
	unsigned int next_level = add_inner(planner, flow, types, unhashed_queue),
		     depth = RSS_LEVELS;

	for (const struct packet_kind *kind = packet_kinds;; kind++) {
		struct cx_match layers = match_layers(kind->layers);
		struct cx_flow hashed = *flow;

		if ((kind->type & ~types) != 0 || !intersect(&hashed.match, &layers))
			continue;
		next_level += kind->depth != depth;
		depth = kind->depth;
		hashed.level = next_level - 1;
		hashed.target.type = kind->type;
		if (kind->type == 0)
			hashed.target = (struct cx_target){ .queue = unhashed_queue };
		add_filtered(planner, &hashed);
		/* Nothing is left for the later kinds. */
		if ((kind->layers & ~flow->match.key.layers) == 0)
			return next_level;
	}
}

/* Returns the level after the rule's own. */
static unsigned int
add_rule(struct planner *planner, const struct tack_rule *rule, struct cx_flow flow)
{
	unsigned int actions = rule->actions;

	if ((planner->plan->steers & TACK_JOB_ACTIONS) == 0)
		actions &= PLACING;
	if ((actions & TACK_ACTION_DROP) != 0) {
		flow.drop = true;
		add_filtered(planner, &flow);
		return flow.level + 1;
	}
	flow.tag = (actions & TACK_ACTION_MARK) != 0 ? rule->mark + 1 : 0;
	flow.target.queue = (actions & TACK_ACTION_QUEUE) != 0 ? rule->queue : CX_WHOLE_TABLE;
	if ((actions & TACK_ACTION_RSS) == 0)
		return add_hashed(planner, &flow,
				  (actions & TACK_ACTION_QUEUE) != 0
					  ? rule->queue
					  : tack_steering_unplaced(&planner->table->steering, 0));
	flow.target.rss = rule->rss;
	return add_hashed(planner, &flow, planner->table->steering.rss[rule->rss].table[0]);
}

/*
 * Only a port tells TCP or UDP from its fragments, so a rule with none gets a flow for the even
 * ports and one for the odd. UNCONFIRMED: that a card does not take a fragment's ports to be 0.
 */
static unsigned int
add_whole_packets(struct planner *planner, const struct tack_rule *rule, struct cx_flow flow)
{
	unsigned int next_level;

	if ((rule->key.outer.layers & L4_LAYERS) == 0 ||
	    (rule->mask.outer.src_port | rule->mask.outer.dst_port) != 0)
		return add_rule(planner, rule, flow);
	flow.match.mask.dst_port = RTE_BE16(1);
	next_level = add_rule(planner, rule, flow);
	flow.match.key.dst_port = RTE_BE16(1);
	return RTE_MAX(next_level, add_rule(planner, rule, flow));
}

/*
 * The card sees no IP inside MPLS or PPPoE, so a rule that drops might take the packets of a better
 * one. They are let through to the port, which watches for them. Returns the level after that.
 */
static unsigned int
spare_shims(struct planner *planner, const struct cx_flow *dropping)
{
	static const uint16_t types[] = { RTE_ETHER_TYPE_MPLS, RTE_ETHER_TYPE_MPLSM,
					  RTE_ETHER_TYPE_PPPOE_SESSION };
	unsigned int next_level = dropping->level;

	for (size_t i = 0; i < RTE_DIM(types); i++) {
		const struct cx_match shim = { .key.ether_type = rte_cpu_to_be_16(types[i]),
					       .mask.ether_type = UINT16_MAX };
		struct cx_flow spared = *dropping;

		spared.target.queue = tack_steering_unplaced(&planner->table->steering, 0);
		if (!intersect(&spared.match, &shim))
			continue;
		add_filtered(planner, &spared);
		next_level = dropping->level + 1;
	}
	return next_level;
}

/* Into the order in which they win. */
static void
sort_rules(const struct cx_table *table, const struct tack_rule **sorted)
{
	for (uint32_t i = 0; i < table->rule_count; i++) {
		uint32_t at = i;

		for (; at > 0 && sorted[at - 1]->priority > table->rules[i].priority; at--)
			sorted[at] = sorted[at - 1];
		sorted[at] = &table->rules[i];
	}
}

/* Where the port's own RSS begins. */
static unsigned int
default_level(const struct planner *planner)
{
	bool inner = planner->opens_tunnels &&
		     (planner->table->steering.rss[0].types & TACK_RSS_INNER) != 0;

	return CX_LEVELS - RSS_LEVELS - (inner ? INNER_LEVELS : 0);
}

/* Each rule goes below the earlier ones that it overlaps. Returns an obstacle, or NULL. */
static const char *
add_rules(struct planner *planner)
{
	const struct tack_rule *sorted[CX_MAX_RULES] = { NULL };
	uint8_t next_level[CX_MAX_RULES] = { 0 };
	bool wants_ip = false; /* an earlier rule does, in MPLS and PPPoE too */

	for (uint32_t i = 0; i < planner->table->rule_count; i++)
		if (cx_plan_match_obstacle(&planner->table->rules[i]) != NULL)
			return cx_plan_match_obstacle(&planner->table->rules[i]);
	if (planner->table->too_many)
		return "there are more than " RTE_STR(CX_MAX_RULES) " rules";
	sort_rules(planner->table, sorted);
	for (uint32_t i = 0; i < planner->table->rule_count; i++) {
		struct cx_flow flow = { 0 };
		struct cx_match shared;

		if (!match_rule(sorted[i], &flow.match))
			continue;
		for (uint32_t j = 0; j < i; j++)
			if (match_rule(sorted[j], &shared) && intersect(&shared, &flow.match))
				flow.level = RTE_MAX(flow.level, next_level[j]);
		if ((sorted[i]->actions & TACK_ACTION_DROP) == 0)
			wants_ip |= (sorted[i]->key.outer.layers & IP_LAYERS) != 0 &&
				    sorted[i]->mask.outer.ether_type == 0;
		else if (wants_ip && (planner->plan->steers & TACK_JOB_ACTIONS) != 0)
			flow.level = spare_shims(planner, &flow);
		next_level[i] = add_whole_packets(planner, sorted[i], flow);
		if (next_level[i] > default_level(planner))
			return "overlapping rules need more priorities than the card has";
	}
	return NULL;
}

static void
add_default(struct planner *planner)
{
	const struct cx_flow flow = {
		.target.queue = CX_WHOLE_TABLE,
		.level = default_level(planner),
	};

	add_hashed(planner, &flow, tack_steering_unplaced(&planner->table->steering, 0));
}

static void
list_address(struct rte_ether_addr *addresses, unsigned int *count,
	     const struct rte_ether_addr *address)
{
	for (unsigned int i = 0; i < *count; i++)
		if (rte_is_same_ether_addr(&addresses[i], address))
			return;
	if (!rte_is_zero_ether_addr(address))
		addresses[(*count)++] = *address;
}

unsigned int
cx_plan_addresses(const struct cx_table *table, struct rte_ether_addr addresses[CX_MAX_LISTED])
{
	unsigned int count = 1;

	memset(&addresses[0], 0xff, sizeof(addresses[0]));
	for (unsigned int i = 0; i < TACK_MAX_ADDRESSES; i++)
		list_address(addresses, &count, &table->steering.addresses[i]);
	for (unsigned int i = 0; i < table->steering.multicast_count; i++)
		list_address(addresses, &count, &table->steering.multicast[i]);
	return count;
}

static void
list_filters(struct planner *planner)
{
	bool all_multicast = (planner->table->steering.filters & TACK_FILTER_ALL_MULTICAST) != 0;
	struct rte_ether_addr addresses[CX_MAX_LISTED];
	unsigned int count = cx_plan_addresses(planner->table, addresses);
	struct cx_match *filter = planner->filters;

	if ((planner->table->steering.filters & (TACK_FILTER_PROMISCUOUS | TACK_FILTER_ISOLATED)) !=
	    0) {
		planner->filter_count = 1;
		return;
	}
	if (all_multicast) {
		filter->key.dst_mac.addr_bytes[0] = RTE_ETHER_GROUP_ADDR;
		filter++->mask.dst_mac.addr_bytes[0] = RTE_ETHER_GROUP_ADDR;
	}
	for (unsigned int i = 0; i < count; i++) {
		if (all_multicast && rte_is_multicast_ether_addr(&addresses[i]))
			continue;
		filter->key.dst_mac = addresses[i];
		memset(&filter++->mask.dst_mac, 0xff, sizeof(addresses[i]));
	}
	planner->filter_count = filter - planner->filters;
}

static bool
verbs_can_act(const struct cx_table *table)
{
	for (uint32_t i = 0; i < table->rule_count; i++)
		if (cx_plan_action_obstacle(&table->rules[i]) != NULL)
			return false;
	return true;
}

uint32_t
cx_plan_rss_types(const struct cx_table *table)
{
	uint32_t types = 0;

	for (unsigned int i = 0; i < TACK_MAX_RSS; i++)
		types |= table->steering.rss[i].types;
	return types;
}

void
cx_plan_make(struct cx_plan *plan, const struct cx_table *table, unsigned int wanted, bool can_hash)
{
	const unsigned int placing = TACK_JOB_QUEUE | TACK_JOB_HASH;
	const bool isolated = (table->steering.filters & TACK_FILTER_ISOLATED) != 0;
	const bool places = (wanted & placing) == placing && can_hash;
	const bool may_spread = tack_device_may_spread(&table->steering);
	struct planner planner = { .plan = plan, .table = table, .can_hash = can_hash };

	static_assert(CX_MAX_LISTED * RTE_DIM(packet_kinds) <= CX_MAX_FLOWS, "room without rules");
	list_filters(&planner);
	planner.opens_tunnels = places;
	planner.can_hash &= places || may_spread;
	plan->count = 0;
	/* No flow can ask for frames without a tag, so the VLAN filter is never the card's. */
	plan->steers = TACK_JOB_ADDRESS | placing;
	if ((wanted & TACK_JOB_ACTIONS) != 0 && verbs_can_act(table))
		plan->steers |= TACK_JOB_ACTIONS;
	if (places || isolated)
		plan->obstacle = add_rules(&planner);
	else
		plan->obstacle = can_hash ? "the port hands packets off" : "the card has no RSS";
	if (plan->obstacle == NULL && !isolated)
		add_default(&planner);
	if (plan->obstacle == NULL && planner.overflowed)
		plan->obstacle =
			"the rules and addresses need more than " RTE_STR(CX_MAX_FLOWS) " flows";
	if (plan->obstacle == NULL) {
		plan->steers &= places ? ~0U : ~placing;
		return;
	}
	/* The card still spreads packets, so that software has few of them to move. */
	plan->steers = TACK_JOB_ADDRESS;
	plan->count = 0;
	planner.opens_tunnels = false;
	planner.can_hash &= may_spread;
	if (!isolated)
		add_default(&planner);
}
