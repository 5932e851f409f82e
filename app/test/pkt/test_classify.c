/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The classifier against rte_softrss, the RSS specification, and a walk through every rule. */

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>

#include <rte_vect.h>

#include "tack_classify.h"
#include "units.h"

#define QUEUES 7
#define DEFAULT_QUEUE 5
#define ALL_JOBS                                                                                   \
	(TACK_JOB_QUEUE | TACK_JOB_HASH | TACK_JOB_ADDRESS | TACK_JOB_VLAN | TACK_JOB_ACTIONS)

struct verdict {
	const struct tack_rule *rule;
	uint32_t hash;
	uint8_t queue;
	bool hashed;
};

static struct tack_steering table;

static void
reset_table(void)
{
	tack_steering_init(&table);
	table.queue_count = QUEUES;
	tack_rss_spread(&table.rss[0], NULL, QUEUES);
}

static struct tack_classifier *
compile(void)
{
	struct tack_classifier *classifier = NULL;
	const char *why = NULL;

	if (tack_classifier_create(&table, tack_steering_size(&table), &classifier, &why) != 0)
		fail_msg("%s", why);
	return classifier;
}

static void
assert_refused(size_t length, const char *word)
{
	struct tack_classifier *classifier = NULL;
	const char *why = "";

	assert_int_equal(tack_classifier_create(&table, length, &classifier, &why), -EINVAL);
	if (strstr(why, word) == NULL)
		fail_msg("'%s' does not say '%s'", why, word);
}

static struct tack_flow_key
key_of(const struct spec *spec)
{
	struct tack_flow_key key = { .dst_mac = spec->dst, .src_mac = spec->src };
	size_t address_len = spec->ip == 4 ? 4 : 16;

	key.ether_type = htons(spec->ip == 4 ? 0x0800 : spec->ip == 6 ? 0x86dd : LOCAL_ETHER_TYPE);
	key.vlan_tci = spec->tags != 0 ? htons(spec->tci[0]) : 0;
	key.layers = spec->tags != 0 ? TACK_LAYER_VLAN : 0;
	if (spec->ip == 0)
		return key;
	key.layers |= spec->ip == 4 ? TACK_LAYER_IPV4 : TACK_LAYER_IPV6;
	memcpy(key.src_ip, spec->src_ip, address_len);
	memcpy(key.dst_ip, spec->dst_ip, address_len);
	key.flow_label = spec->ip == 6 ? htonl(spec->flow_label) : 0;
	key.ip_proto = spec->proto;
	key.ip_tos = spec->tos;
	key.ip_ttl = spec->ttl;
	if (spec->fragment || (spec->proto != IPPROTO_TCP && spec->proto != IPPROTO_UDP))
		return key;
	key.layers |= spec->proto == IPPROTO_TCP ? TACK_LAYER_TCP : TACK_LAYER_UDP;
	key.src_port = htons(spec->src_port);
	key.dst_port = htons(spec->dst_port);
	key.tcp_flags = spec->proto == IPPROTO_TCP ? spec->tcp_flags : 0;
	return key;
}

static const struct tack_rule *
walk_rules(const struct spec *spec)
{
	struct tack_flow_key key = key_of(spec);
	const struct tack_rule *best = NULL;

	for (const struct tack_rule *rule = table.rules; rule < table.rules + table.rule_count;
	     rule++) {
		size_t i = 0;

		while (i < sizeof(key) &&
		       (((uint8_t *)&key)[i] & ((const uint8_t *)&rule->mask)[i]) ==
			       ((const uint8_t *)&rule->key)[i])
			i++;
		if (i == sizeof(key) && (best == NULL || rule->priority < best->priority))
			best = rule;
	}
	return best;
}

static struct verdict
judge(const struct spec *spec)
{
	struct verdict verdict = { .rule = walk_rules(spec), .queue = DEFAULT_QUEUE };
	unsigned int actions = verdict.rule != NULL ? verdict.rule->actions : 0;
	const struct tack_rss *rss =
		&table.rss[(actions & TACK_ACTION_RSS) != 0 ? verdict.rule->rss : 0];
	uint32_t types = rss->types;
	struct hashed v4 = { types & TACK_RSS_IPV4, types & TACK_RSS_IPV4_TCP,
			     types & TACK_RSS_IPV4_UDP };
	struct hashed v6 = { types & TACK_RSS_IPV6, types & TACK_RSS_IPV6_TCP,
			     types & TACK_RSS_IPV6_UDP };

	verdict.hashed = spec_hash(spec, spec->ip == 4 ? v4 : v6, rss->key, &verdict.hash);
	if (verdict.hashed || (actions & TACK_ACTION_RSS) != 0)
		verdict.queue = rss->table[verdict.hash % TACK_RSS_TABLE_SIZE];
	if ((actions & TACK_ACTION_QUEUE) != 0)
		verdict.queue = verdict.rule->queue;
	return verdict;
}

static void
check_sender(const struct tack_classifier *classifier, const struct spec *specs, uint16_t count)
{
	struct rte_mbuf *pkts[TACK_CLASSIFY_BURST] = { NULL }, before[TACK_CLASSIFY_BURST];
	struct tack_placement placement;

	for (uint16_t i = 0; i < count; i++) {
		pkts[i] = mbuf_of(pool, &specs[i], i % 4 == 0 ? random_cut() : 0);
		/* Left over from the port that received it, and nothing to a sender. */
		pkts[i]->ol_flags |= RTE_MBUF_F_RX_VLAN_STRIPPED;
		memcpy(&before[i], pkts[i], sizeof(before[i]));
	}
	tack_classify_tx(classifier, pkts, count, DEFAULT_QUEUE, &placement);
	assert_true(count == TACK_CLASSIFY_BURST || placement.hashed >> count == 0);
	for (uint16_t i = 0; i < count; i++) {
		struct verdict verdict = judge(&specs[i]);

		assert_int_equal(placement.queue[i], verdict.queue);
		assert_int_equal(placement.hashed >> i & 1, verdict.hashed);
		if (verdict.hashed)
			assert_int_equal(placement.hash[i], verdict.hash);
		assert_memory_equal(&before[i], pkts[i], sizeof(before[i]));
	}
	rte_pktmbuf_free_bulk(pkts, count);
}

/* Half the time, as a NIC that strips tags would hand it over. */
static struct rte_mbuf *
received_mbuf(const struct spec *spec)
{
	struct spec bare = *spec;

	if (spec->tags == 0 || random_below(2) == 0)
		return mbuf_of(pool, spec, random_cut());
	bare.tags--;
	bare.tci[0] = spec->tci[1];

	struct rte_mbuf *pkt = mbuf_of(pool, &bare, random_cut());

	pkt->ol_flags |= RTE_MBUF_F_RX_VLAN | RTE_MBUF_F_RX_VLAN_STRIPPED;
	pkt->vlan_tci = spec->tci[0];
	return pkt;
}

static void
check_receiver(const struct tack_classifier *classifier, const struct spec *specs, uint16_t count)
{
	static struct tack_rule_hits hits[TACK_MAX_RULES], expected[TACK_MAX_RULES];
	struct tack_rx_classify rx = { .jobs = ALL_JOBS,
				       .default_queue = DEFAULT_QUEUE,
				       .hits = hits };
	struct rte_mbuf *pkts[200];
	uint8_t queues[200];
	uint16_t at = 0;

	for (uint16_t i = 0; i < count; i++)
		pkts[i] = received_mbuf(&specs[i]);

	uint16_t kept = tack_classify_rx(classifier, &rx, pkts, count, queues);

	for (uint16_t i = 0; i < count; i++) {
		struct verdict verdict = judge(&specs[i]);
		unsigned int actions = verdict.rule != NULL ? verdict.rule->actions : 0;

		if ((actions & TACK_ACTION_COUNT) != 0) {
			expected[tack_rule_slot(verdict.rule->id)].packets++;
			expected[tack_rule_slot(verdict.rule->id)].bytes +=
				frame_of(&specs[i])->length;
		}
		if ((actions & TACK_ACTION_DROP) != 0)
			continue;
		assert_true(at < kept);
		assert_int_equal(queues[at], verdict.queue);
		assert_int_equal((pkts[at]->ol_flags & RTE_MBUF_F_RX_RSS_HASH) != 0,
				 verdict.hashed);
		if (verdict.hashed)
			assert_int_equal(pkts[at]->hash.rss, verdict.hash);
		assert_int_equal((pkts[at]->ol_flags & RTE_MBUF_F_RX_FDIR_ID) != 0,
				 (actions & TACK_ACTION_MARK) != 0);
		if ((actions & TACK_ACTION_MARK) != 0)
			assert_int_equal(pkts[at]->hash.fdir.hi, verdict.rule->mark);
		at++;
	}
	assert_int_equal(kept, at);
	assert_int_equal(rx.rule_drops, count - kept);
	assert_memory_equal(hits, expected, sizeof(hits));
	rte_pktmbuf_free_bulk(pkts, kept);
}

static void
hashes_are_those_of_the_specification(void **state __rte_unused)
{
	struct spec v4 = spec_of(4, IPPROTO_TCP, 10), v6 = spec_of(6, IPPROTO_TCP, 10);
	const uint32_t expected[2][2] = { { 0x323e8fc2, 0x2cc18cd5 }, { 0x51ccc178, 0x40207d3d } };

	inet_pton(AF_INET, "66.9.149.187", v4.src_ip);
	inet_pton(AF_INET, "161.142.100.80", v4.dst_ip);
	inet_pton(AF_INET6, "3ffe:2501:200:1fff::7", v6.src_ip);
	inet_pton(AF_INET6, "3ffe:2501:200:3::1", v6.dst_ip);
	v4.src_port = v6.src_port = 2794;
	v4.dst_port = v6.dst_port = 1766;
	for (int ports = 0; ports < 2; ports++) {
		struct rte_mbuf *pkts[] = { mbuf_of(pool, &v4, 0), mbuf_of(pool, &v6, 0) };
		struct tack_placement placement;

		reset_table();
		table.rss[0].types = ports != 0 ? TACK_RSS_ALL : TACK_RSS_IPV4 | TACK_RSS_IPV6;

		struct tack_classifier *classifier = compile();

		tack_classify_tx(classifier, pkts, 2, 0, &placement);
		assert_memory_equal(placement.hash, expected[ports], sizeof(expected[ports]));
		rte_pktmbuf_free_bulk(pkts, 2);
		tack_classifier_free(classifier);
	}
}

static void
randomise_rss(struct tack_rss *rss, uint32_t types)
{
	rss->types = types;
	random_bytes(rss->key, sizeof(rss->key));
	for (int i = 0; i < TACK_RSS_TABLE_SIZE; i++)
		rss->table[i] = random_below(QUEUES);
}

static void
rss_agrees_with_softrss_on_both_paths(void **state __rte_unused)
{
	struct spec specs[200];

	for (int round = 0; round < 640; round++) {
		rte_vect_set_max_simd_bitwidth(round / 64 % 2 == 0 ? RTE_VECT_SIMD_DISABLED
								   : RTE_VECT_SIMD_256);
		reset_table();
		randomise_rss(&table.rss[0], round % 64);

		struct tack_classifier *classifier = compile();

		for (size_t i = 0; i < RTE_DIM(specs); i++)
			specs[i] = spec_random();
		check_sender(classifier, specs, round % (TACK_CLASSIFY_BURST + 1));
		check_receiver(classifier, specs, random_below(RTE_DIM(specs)));
		tack_classifier_free(classifier);
	}
}

static void
randomise_rules(const struct spec *specs, uint32_t spec_count, uint32_t rule_count)
{
	static const uint8_t fates[] = { 0, TACK_ACTION_QUEUE, TACK_ACTION_RSS, TACK_ACTION_DROP };
	uint32_t mask_count = 1 + random_below(TACK_MAX_MASKS);
	uint8_t masks[TACK_MAX_MASKS][sizeof(struct tack_flow_key)] = { { 0 } };

	for (uint32_t i = 0; i < mask_count; i++)
		for (int bytes = 1 + random_below(i % 2 == 0 ? 6 : 100); bytes > 0; bytes--)
			masks[i][random_below(sizeof(masks[i]))] = random_below(256);
	for (table.rule_count = 0; table.rule_count < rule_count; table.rule_count++) {
		struct tack_rule *rule = &table.rules[table.rule_count];

		*rule = (struct tack_rule){ .key = key_of(&specs[random_below(spec_count)]) };
		memcpy(&rule->mask, masks[random_below(mask_count)], sizeof(rule->mask));
		for (size_t i = 0; i < sizeof(rule->key); i++)
			((uint8_t *)&rule->key)[i] &= ((uint8_t *)&rule->mask)[i];
		rule->id = table.rule_count * 4099;
		rule->priority = random_below(4);
		rule->actions = fates[random_below(4)];
		rule->actions |= random_below(4) * TACK_ACTION_MARK;
		rule->mark = random_below(UINT32_MAX);
		rule->queue = random_below(QUEUES);
		rule->rss = random_below(TACK_MAX_RSS);
	}
}

static void
rules_agree_with_a_walk_through_them(void **state __rte_unused)
{
	struct spec specs[200];

	for (int round = 0; round < 300; round++) {
		reset_table();
		for (int i = 0; i < TACK_MAX_RSS; i++)
			randomise_rss(&table.rss[i],
				      random_below(2) * random_below(TACK_RSS_ALL + 1));
		for (size_t i = 0; i < RTE_DIM(specs); i++)
			specs[i] = spec_random();
		randomise_rules(specs, RTE_DIM(specs),
				round % 50 == 0 ? TACK_MAX_RULES : round % 50);

		struct tack_classifier *classifier = compile();

		check_sender(classifier, specs, TACK_CLASSIFY_BURST);
		check_receiver(classifier, specs, RTE_DIM(specs));
		tack_classifier_free(classifier);
	}
}

static bool
passes(const struct spec *spec, unsigned int jobs)
{
	struct tack_classifier *classifier = compile();
	struct tack_rx_classify rx = { .jobs = jobs };
	struct rte_mbuf *pkt = received_mbuf(spec);
	uint16_t kept = tack_classify_rx(classifier, &rx, &pkt, 1, NULL);

	assert_int_equal(jobs == TACK_JOB_VLAN ? rx.vlan_drops : rx.address_drops, 1 - kept);
	rte_pktmbuf_free_bulk(&pkt, kept);
	tack_classifier_free(classifier);
	return kept != 0;
}

static void
the_address_filter_passes_only_what_is_listed(void **state __rte_unused)
{
	struct spec spec = spec_random();

	reset_table();
	assert_true(passes(&spec, TACK_JOB_ADDRESS));
	table.filters = 0;
	memset(&spec.dst, 0, sizeof(spec.dst));
	assert_false(passes(&spec, TACK_JOB_ADDRESS));
	assert_true(passes(&spec, TACK_JOB_VLAN));
	memset(&spec.dst, 0xff, sizeof(spec.dst));
	assert_true(passes(&spec, TACK_JOB_ADDRESS));
	for (int i = 0; i < TACK_MAX_ADDRESSES + TACK_MAX_MULTICAST; i++) {
		bool group = i >= TACK_MAX_ADDRESSES;

		spec = spec_random();
		spec.dst.addr_bytes[0] |= group;
		table.filters = TACK_FILTER_ALL_MULTICAST;
		assert_int_equal(passes(&spec, TACK_JOB_ADDRESS), group);
		table.filters = 0;
		assert_false(passes(&spec, TACK_JOB_ADDRESS));
		*(group ? &table.multicast[table.multicast_count++] : &table.addresses[i]) =
			spec.dst;
		assert_true(passes(&spec, TACK_JOB_ADDRESS));
	}
}

static void
the_vlan_filter_looks_at_the_outer_id(void **state __rte_unused)
{
	reset_table();
	table.filters |= TACK_FILTER_VLAN;
	table.vlans[100 / 8] = 1 << 100 % 8;
	for (int i = 0; i < 500; i++) {
		static const uint16_t ids[] = { 0, 100, 101, 4095 };
		struct spec spec = spec_random();
		uint16_t id = ids[random_below(4)];

		spec.tags = random_below(3);
		spec.tci[0] = id | random_below(16) << 12;
		spec.tci[1] = 100;
		assert_int_equal(passes(&spec, TACK_JOB_VLAN), spec.tags == 0 || id <= 100);
	}
}

static void
jobs_are_only_those_needed(void **state __rte_unused)
{
	reset_table();
	assert_int_equal(tack_steering_jobs(&table), 0);
	table.rules[table.rule_count++] = (struct tack_rule){ .actions = TACK_ACTION_COUNT };
	assert_int_equal(tack_steering_jobs(&table), TACK_JOB_ACTIONS);
	table.rules[0].actions = TACK_ACTION_QUEUE;
	assert_int_equal(tack_steering_jobs(&table), TACK_JOB_QUEUE);
	table.rss[0].types = TACK_RSS_IPV4;
	table.queue_count = 1;
	table.filters = TACK_FILTER_VLAN;
	assert_int_equal(tack_steering_jobs(&table),
			 TACK_JOB_HASH | TACK_JOB_ADDRESS | TACK_JOB_VLAN);
}

#define ASSERT_REFUSES(change, word)                                                               \
	do {                                                                                       \
		reset_table();                                                                     \
		table.rules[table.rule_count++] = (struct tack_rule){ .id = 0 };                   \
		table.rules[table.rule_count++] = (struct tack_rule){ .id = 1 };                   \
		size_t length = tack_steering_size(&table);                                        \
		(change);                                                                          \
		assert_refused(length, word);                                                      \
	} while (0)

static void
an_unsound_table_is_refused_with_its_fault(void **state __rte_unused)
{
	ASSERT_REFUSES(length = 0, "length");
	ASSERT_REFUSES(length--, "length");
	ASSERT_REFUSES(length = SIZE_MAX, "length");
	ASSERT_REFUSES(table.rule_count = UINT32_MAX, "length");
	ASSERT_REFUSES(table.queue_count = TACK_STEERING_MAX_QUEUES + 1, "queues");
	ASSERT_REFUSES(table.multicast_count = TACK_MAX_MULTICAST + 1, "multicast");
	ASSERT_REFUSES(table.filters = 0x80, "filter");
	ASSERT_REFUSES(table.rss[3].types = 0x80, "RSS type");
	ASSERT_REFUSES(table.rss[TACK_MAX_RSS - 1].table[511] = QUEUES, "queue");
	ASSERT_REFUSES(table.rules[1].queue = QUEUES, "queue");
	ASSERT_REFUSES(table.rules[1].rss = TACK_MAX_RSS, "RSS table");
	ASSERT_REFUSES(table.rules[1].actions = 0x20, "action");
	ASSERT_REFUSES(table.rules[1].actions = TACK_ACTION_QUEUE | TACK_ACTION_DROP, "one of");
	ASSERT_REFUSES(table.rules[1].key.ip_ttl = 1, "mask");
	ASSERT_REFUSES(table.rules[1].id = TACK_MAX_RULES, "slot");
	for (table.rule_count = 0; table.rule_count <= TACK_MAX_MASKS; table.rule_count++)
		table.rules[table.rule_count] =
			(struct tack_rule){ .id = table.rule_count,
					    .mask.ip_ttl = table.rule_count };
	assert_refused(tack_steering_size(&table), "64 different masks");
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		UNIT(hashes_are_those_of_the_specification),
		UNIT(rss_agrees_with_softrss_on_both_paths),
		UNIT(rules_agree_with_a_walk_through_them),
		UNIT(the_address_filter_passes_only_what_is_listed),
		UNIT(the_vlan_filter_looks_at_the_outer_id),
		UNIT(jobs_are_only_those_needed),
		UNIT(an_unsound_table_is_refused_with_its_fault),
	};

	return cmocka_run_group_tests(tests, start_eal, stop_eal);
}
