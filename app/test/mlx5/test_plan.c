/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Random steering tables: a card that follows the plan must agree with lib/pkt's classifier. */

#include <stdlib.h>
#include <string.h>

#include <tack_classify.h>

#include "connectx/cx_plan.h"
#include "frames.h"
#include "rail.h"

#define QUEUES 8
#define ALL_BUT_VLAN (TACK_JOB_QUEUE | TACK_JOB_HASH | TACK_JOB_ADDRESS | TACK_JOB_ACTIONS)

static struct tack_steering table;
static struct cx_plan plan;
static struct tack_matcher *matcher;

static const struct rte_ether_addr addresses[] = {
	{ { 0x02, 0, 0, 0, 0, 1 } },
	{ { 0x02, 0, 0, 0, 0, 2 } },
	{ { 0x01, 0, 0x5e, 0, 0, 1 } },
	{ { 0x33, 0x33, 0, 0, 0, 1 } },
	{ { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff } },
};

/* From few values, so that rules overlap and packets hit them. */
static struct spec
likely_spec(void)
{
	static const uint8_t versions[] = { 0, 4, 4, 6 };
	static const uint8_t protocols[] = { IPPROTO_TCP, IPPROTO_UDP, IPPROTO_GRE };
	struct spec spec = spec_of(versions[random_below(4)], protocols[random_below(3)], 30);

	spec.dst = addresses[random_below(RTE_DIM(addresses))];
	spec.tags = random_below(2);
	spec.tci[0] = random_below(2);
	spec.dst_ip[0] = random_below(2);
	spec.dst_port = 1 + random_below(2);
	return spec;
}

static struct tack_flow_key
key_of(const struct spec *spec)
{
	struct tack_flow_key key = {
		.dst_mac = spec->dst,
		.ether_type = RTE_BE16(LOCAL_ETHER_TYPE),
		.vlan_tci = spec->tags != 0 ? rte_cpu_to_be_16(spec->tci[0]) : 0,
		.layers = spec->tags != 0 ? TACK_LAYER_VLAN : 0,
	};

	if (spec->ip == 0)
		return key;
	key.ether_type =
		rte_cpu_to_be_16(spec->ip == 4 ? RTE_ETHER_TYPE_IPV4 : RTE_ETHER_TYPE_IPV6);
	key.layers |= spec->ip == 4 ? TACK_LAYER_IPV4 : TACK_LAYER_IPV6;
	*(spec->ip == 4 ? (uint8_t *)&key.dst_ipv4 : key.dst_ipv6) = spec->dst_ip[0];
	key.ip_proto = spec->proto;
	if (spec->proto != IPPROTO_GRE) {
		key.layers |= spec->proto == IPPROTO_TCP ? TACK_LAYER_TCP : TACK_LAYER_UDP;
		key.dst_port = rte_cpu_to_be_16(spec->dst_port);
	}
	return key;
}

static void
apply_mask(struct tack_flow_key *key, const struct tack_flow_key *mask)
{
	for (size_t i = 0; i < sizeof(*key); i++)
		((uint8_t *)key)[i] &= ((const uint8_t *)mask)[i];
}

static void
enforce(const struct tack_rule *rule)
{
	tack_rules_enforce(table.rules, tack_rules_add(table.rules, rule));
	table.rule_actions |= rule->actions;
}

static void
make_plan(void)
{
	static struct cx_table copy;

	cx_table_copy(&copy, &table);
	cx_plan_make(&plan, &copy, ~0U, true);
}

/* One that verbs can express. */
static void
add_rule(void)
{
	static const uint8_t fates[] = { 0, TACK_ACTION_QUEUE, TACK_ACTION_RSS, TACK_ACTION_DROP };
	struct tack_rule made, *rule = &made;
	struct spec spec = likely_spec();
	unsigned int depth = random_below(4);

	*rule = (struct tack_rule){
		.key.outer = key_of(&spec),
		.mark = random_below(3),
		.priority = random_below(3),
		.actions = fates[random_below(4)] | TACK_ACTION_MARK * random_below(2),
		.queue = random_below(QUEUES),
		.rss = 1,
	};
	memset(&rule->mask.outer.dst_mac, 0xff, random_below(3) == 0 ? random_below(7) : 0);
	rule->mask.outer.ether_type = random_below(2) * UINT16_MAX;
	if (spec.tags != 0) {
		rule->mask.outer.layers = TACK_LAYER_VLAN;
		rule->mask.outer.vlan_tci = UINT16_MAX;
	}
	if (depth > 0 && spec.ip != 0) {
		rule->mask.outer.layers |=
			rule->key.outer.layers & (TACK_LAYER_IPV4 | TACK_LAYER_IPV6);
		*(spec.ip == 4 ? (uint8_t *)&rule->mask.outer.dst_ipv4
			       : rule->mask.outer.dst_ipv6) = random_below(2);
		rule->mask.outer.ip_proto = random_below(2) * UINT8_MAX;
	}
	if (depth > 1 && rule->key.outer.dst_port != 0) {
		rule->mask.outer.layers = rule->key.outer.layers;
		rule->mask.outer.dst_port = random_below(3) > 0 ? UINT16_MAX : 0;
	}
	apply_mask(&rule->key.outer, &rule->mask.outer);
	if (rule->actions == 0)
		rule->actions = TACK_ACTION_MARK;
	enforce(rule);
}

static void
make_table(unsigned int rules)
{
	tack_rules_free(table.rules);
	tack_steering_init(&table);
	table.rules = tack_rules_create();
	table.queue_count = QUEUES;
	table.filters = random_below(4) | (random_below(4) == 0 ? TACK_FILTER_ISOLATED : 0);
	table.addresses[random_below(4)] = table.addresses[5] = addresses[0];
	table.multicast[table.multicast_count++] = addresses[2];
	for (unsigned int i = 0; i < 2; i++) {
		table.rss[i].types = i + random_below(TACK_RSS_COMMON + 1 - i);
		random_bytes(table.rss[i].key, TACK_RSS_KEY_SIZE);
		for (unsigned int entry = 0; entry < TACK_RSS_TABLE_SIZE; entry++)
			table.rss[i].table[entry] = random_below(QUEUES);
	}
	while (tack_rules_count(table.rules) < rules)
		add_rule();
}

/* The flow that a card would take, or NULL. No two of a level may both match. */
static const struct cx_flow *
winner(const struct spec *spec)
{
	const struct cx_flow *by_level[CX_LEVELS] = { NULL };

	for (const struct cx_flow *flow = plan.flows; flow < plan.flows + plan.count; flow++) {
		struct tack_flow_key key = key_of(spec);

		apply_mask(&key, &flow->match.mask);
		if (memcmp(&key, &flow->match.key, sizeof(key)) != 0)
			continue;
		assert_in_range(flow->level, 0, CX_LEVELS - 1);
		assert_null(by_level[flow->level]);
		by_level[flow->level] = flow;
	}
	for (unsigned int level = 0; level < CX_LEVELS; level++)
		if (by_level[level] != NULL)
			return by_level[level];
	return NULL;
}

static void
assert_same_place(const struct spec *spec, const struct cx_flow *flow, const struct rte_mbuf *pkt,
		  uint8_t queue)
{
	const struct tack_rss *rss = &table.rss[flow->target.rss];
	const uint8_t type = flow->target.type;
	struct hashed fields = {
		.addresses = (type & (TACK_RSS_IPV4 | TACK_RSS_IPV6)) != 0,
		.tcp = (type & (TACK_RSS_IPV4_TCP | TACK_RSS_IPV6_TCP)) != 0,
		.udp = (type & (TACK_RSS_IPV4_UDP | TACK_RSS_IPV6_UDP)) != 0,
	};
	uint32_t hash = 0;

	assert_int_equal(type != 0, (pkt->ol_flags & RTE_MBUF_F_RX_RSS_HASH) != 0);
	if (type != 0) {
		assert_true(spec_hash(spec, fields, rss->key, &hash));
		assert_int_equal(hash, pkt->hash.rss);
	}
	assert_int_equal(queue, flow->target.queue == CX_WHOLE_TABLE
					? rss->table[hash % TACK_RSS_TABLE_SIZE]
					: flow->target.queue);
	assert_int_equal(flow->tag,
			 (pkt->ol_flags & RTE_MBUF_F_RX_FDIR_ID) != 0 ? pkt->hash.fdir.hi + 1 : 0);
}

static void
assert_same_fate(const struct tack_classifier *classifier, const struct spec *spec)
{
	struct tack_rx_classify rx = { .jobs = ALL_BUT_VLAN, .matcher = matcher };
	const struct cx_flow *flow = winner(spec);
	struct frame *frame = frame_of(spec);
	struct rte_mbuf mbuf = { .buf_addr = frame->bytes, .nb_segs = 1 }, *pkt = &mbuf;
	uint8_t queue;

	mbuf.pkt_len = mbuf.data_len = mbuf.buf_len = frame->length;
	/* A second reference keeps a dropped packet away from its pool, which it does not have. */
	rte_mbuf_refcnt_set(pkt, 2);
	if (tack_classify_rx(classifier, &rx, &pkt, 1, &queue) == 0) {
		bool isolated = (table.filters & TACK_FILTER_ISOLATED) != 0;

		assert_true(flow == NULL ? rx.address_drops != 0 || isolated
					 : rx.address_drops == 0 && flow->drop);
		return;
	}
	assert_true(flow != NULL && !flow->drop);
	if (flow != NULL)
		assert_same_place(spec, flow, pkt, queue);
}

static void
the_plan_agrees_with_the_classifier(void **state __rte_unused)
{
	unsigned int taken_on = 0;

	matcher = tack_matcher_create();
	for (unsigned int round = 0; round < 400; round++) {
		struct tack_classifier *classifier;

		make_table(random_below(7));
		make_plan();
		if (plan.steers != ALL_BUT_VLAN) {
			assert_true(tack_rules_count(table.rules) > 1);
			continue;
		}
		taken_on++;
		assert_int_equal(tack_classifier_create(&table, &classifier, NULL), 0);
		for (unsigned int i = 0; i < 200; i++) {
			struct spec spec = likely_spec();

			assert_same_fate(classifier, &spec);
		}
		tack_classifier_free(classifier);
	}
	tack_matcher_free(matcher);
	assert_in_range(taken_on, 280, 399);
}

static unsigned int
steers_with(struct tack_rule rule)
{
	make_table(0);
	enforce(&rule);
	make_plan();
	return plan.steers;
}

static void
what_verbs_cannot_express_is_left_to_software(void **state __rte_unused)
{
	const uint8_t ip = TACK_LAYER_IPV4, udp = ip | TACK_LAYER_UDP;
	const struct tack_rule matches[] = {
		{ .key.outer.layers = ip, .mask.outer = { .layers = ip, .ip_ttl = 1 } },
		{ .key.outer.layers = udp, .mask.outer = { .layers = udp, .tcp_flags = 1 } },
		{ .key.outer.layers = TACK_LAYER_VLAN, .mask.outer.layers = TACK_LAYER_VLAN },
		{ .mask.outer.layers = TACK_LAYER_VLAN },
		{ .mask.outer.ip_proto = 1 },
		{ .mask.outer.fragment = 1 },
		{ .mask.outer.traits = TACK_TRAIT_MPLS },
		{ .mask.tunnel.kind = UINT8_MAX },
	};
	const struct tack_rule actions[] = {
		{ .actions = TACK_ACTION_COUNT | TACK_ACTION_DROP },
		{ .actions = TACK_ACTION_MARK, .mark = 0xfffffe },
		{ .actions = TACK_ACTION_FLAG },
	};

	for (size_t i = 0; i < RTE_DIM(matches); i++)
		assert_int_equal(steers_with(matches[i]), TACK_JOB_ADDRESS);
	for (size_t i = 0; i < RTE_DIM(actions); i++) {
		assert_int_equal(steers_with(actions[i]), ALL_BUT_VLAN & ~TACK_JOB_ACTIONS);
		for (uint32_t flow = 0; flow < plan.count; flow++)
			assert_true(!plan.flows[flow].drop && plan.flows[flow].tag == 0);
	}
}

/* When the port chooses the queues, and has a second RSS of these types. */
static bool
card_spreads(uint32_t types)
{
	static struct cx_table copy;
	bool spreads = false;

	table.rss[0].types = TACK_RSS_IPV4;
	table.rss[1].types = TACK_RSS_IPV4 | types;
	cx_table_copy(&copy, &table);
	cx_plan_make(&plan, &copy, 0, true);
	for (uint32_t flow = 0; flow < plan.count; flow++)
		spreads |= plan.flows[flow].target.queue == CX_WHOLE_TABLE;
	return spreads;
}

static void
the_card_parts_no_flow_that_the_port_keeps_whole(void **state __rte_unused)
{
	make_table(0);
	table.filters = TACK_FILTER_PROMISCUOUS;
	assert_true(card_spreads(TACK_RSS_NO_DST_IP));
	assert_false(card_spreads(TACK_RSS_INNER));
	assert_false(card_spreads(TACK_RSS_SYMMETRIC));
	memset(table.rss[0].key, 0x6d, TACK_RSS_KEY_SIZE);
	assert_true(card_spreads(TACK_RSS_SYMMETRIC));
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_plan_agrees_with_the_classifier),
		cmocka_unit_test(what_verbs_cannot_express_is_left_to_software),
		cmocka_unit_test(the_card_parts_no_flow_that_the_port_keeps_whole),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
