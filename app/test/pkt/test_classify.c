/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The classifier against rte_softrss, the RSS specification, and a walk through every rule. */

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>

#include <rte_vect.h>

#include "reference.h"
#include "tack_classify.h"
#include "toeplitz.h"
#include "units.h"

#define QUEUES 7
#define DEFAULT_QUEUE 5
#define MOST_RULES 12000
#define ALL_JOBS                                                                                   \
	(TACK_JOB_QUEUE | TACK_JOB_HASH | TACK_JOB_ADDRESS | TACK_JOB_VLAN | TACK_JOB_ACTIONS)

/* A rule as the test knows it. */
struct listed {
	struct tack_rule rule;
	uint32_t slot;
};

struct verdict {
	const struct listed *listed;
	uint32_t hash;
	uint8_t queue;
	bool hashed;
};

static struct tack_steering table;
static struct listed list[MOST_RULES]; /* oldest first */
static uint32_t list_count;
static struct tack_matcher *matcher;

static void
reset_table(void)
{
	tack_rules_free(table.rules);
	list_count = 0;
	tack_steering_init(&table);
	table.queue_count = QUEUES;
	tack_rss_spread(&table.rss[0], NULL, QUEUES);
}

static struct tack_classifier *
compile(void)
{
	struct tack_classifier *classifier = NULL;
	const char *why = NULL;

	if (tack_classifier_create(&table, &classifier, &why) != 0)
		fail_msg("%s", why);
	return classifier;
}

/* As a link's sender has it. */
static int
import(size_t length, struct tack_classifier **classifier, const char **why)
{
	const struct tack_peer_steering peer = {
		&table, length, table.rules != NULL ? tack_rules_file(table.rules) : -1, 1
	};

	return tack_classifier_import(&peer, classifier, why);
}

static void
assert_refused(size_t length, const char *word)
{
	struct tack_classifier *classifier = NULL;
	const char *why = "";

	assert_int_equal(import(length, &classifier, &why), -EINVAL);
	if (strstr(why, word) == NULL)
		fail_msg("'%s' does not say '%s'", why, word);
}

static const struct listed *
walk_rules(const struct spec *spec)
{
	const union tack_key key = key_of(spec);
	const struct listed *best = NULL;

	for (const struct listed *listed = list; listed < list + list_count; listed++) {
		const struct tack_rule *rule = &listed->rule;
		size_t i = 0;

		while (i < TACK_KEY_WORDS &&
		       (key.words[i] & rule->mask.words[i]) == rule->key.words[i])
			i++;
		if (i == TACK_KEY_WORDS && (best == NULL || rule->priority < best->rule.priority))
			best = listed;
	}
	return best;
}

static struct verdict
judge(const struct spec *spec)
{
	struct verdict verdict = { .listed = walk_rules(spec), .queue = DEFAULT_QUEUE };
	const struct tack_rule *rule =
		verdict.listed != NULL ? &verdict.listed->rule : &(struct tack_rule){ .mark = 0 };
	const struct tack_rss *rss =
		&table.rss[(rule->actions & TACK_ACTION_RSS) != 0 ? rule->rss : 0];

	verdict.hashed = soft_hash(spec, rss, &verdict.hash);
	if (verdict.hashed || (rule->actions & TACK_ACTION_RSS) != 0)
		verdict.queue = rss->table[verdict.hash % TACK_RSS_TABLE_SIZE];
	if ((rule->actions & TACK_ACTION_QUEUE) != 0)
		verdict.queue = rule->queue;
	return verdict;
}

/* Any mix of layers, but no tunnel. */
static struct spec
any_spec(void)
{
	struct spec spec = spec_random();

	if (random_below(10) == 0)
		spec.proto = IPPROTO_ESP;
	spec.dst_port |= 0x8000;
	return spec;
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
	tack_classify_tx(classifier, 0, pkts, count, DEFAULT_QUEUE, &placement);
	assert_true(count == TACK_CLASSIFY_BURST || placement.hashed >> count == 0);
	for (uint16_t i = 0; i < count; i++) {
		struct verdict verdict = judge(&specs[i]);

		assert_int_equal(placement.queue[i], verdict.queue);
		assert_int_equal(placement.hashed >> i & 1, verdict.hashed);
		if (verdict.hashed)
			assert_int_equal(placement.hash[i], verdict.hash);
		if (placement.rules_version != 0)
			assert_int_equal(placement.rules[i], verdict.listed != NULL
								     ? verdict.listed->slot
								     : TACK_NO_RULE);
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
	static struct tack_rule_hits hits[2 * MOST_RULES], expected[2 * MOST_RULES];
	struct tack_rx_classify rx = {
		.jobs = ALL_JOBS, .default_queue = DEFAULT_QUEUE, .hits = hits, .matcher = matcher
	};
	struct rte_mbuf *pkts[200];
	uint8_t queues[200];
	uint16_t at = 0;

	for (uint16_t i = 0; i < count; i++)
		pkts[i] = received_mbuf(&specs[i]);

	uint16_t kept = tack_classify_rx(classifier, &rx, pkts, count, queues);

	for (uint16_t i = 0; i < count; i++) {
		struct verdict verdict = judge(&specs[i]);
		unsigned int actions = verdict.listed != NULL ? verdict.listed->rule.actions : 0;

		if ((actions & TACK_ACTION_COUNT) != 0) {
			expected[verdict.listed->slot].packets++;
			expected[verdict.listed->slot].bytes += frame_of(&specs[i])->length;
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
		assert_int_equal((pkts[at]->ol_flags & RTE_MBUF_F_RX_FDIR) != 0,
				 (actions & (TACK_ACTION_MARK | TACK_ACTION_FLAG)) != 0);
		if ((actions & TACK_ACTION_MARK) != 0)
			assert_int_equal(pkts[at]->hash.fdir.hi, verdict.listed->rule.mark);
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
		table.rss[0].types = ports != 0 ? TACK_RSS_COMMON : TACK_RSS_IPV4 | TACK_RSS_IPV6;

		struct tack_classifier *classifier = compile();

		tack_classify_tx(classifier, 0, pkts, 2, 0, &placement);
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
		randomise_rss(&table.rss[0], round < 256 ? (uint32_t)round % 64
							 : random_below(TACK_RSS_KNOWN + 1));

		struct tack_classifier *classifier = compile();

		for (size_t i = 0; i < RTE_DIM(specs); i++)
			specs[i] = any_spec();
		check_sender(classifier, specs, round % (TACK_CLASSIFY_BURST + 1));
		check_receiver(classifier, specs, random_below(RTE_DIM(specs)));
		tack_classifier_free(classifier);
	}
}

/* On a processor with GFNI, nothing else runs this code. */
static void
rss_without_gfni_agrees_with_softrss(void **state __rte_unused)
{
	static struct tack_toeplitz toeplitz;
	struct tack_placement placement;
	struct tack_rss rss;
	uint32_t hash = 0;

	rte_vect_set_max_simd_bitwidth(RTE_VECT_SIMD_256);
	if (tack_toeplitz_vector(false) == NULL)
		skip();
	for (unsigned int count = 1; count <= TACK_CLASSIFY_BURST; count++) {
		struct spec specs[TACK_CLASSIFY_BURST];
		struct rte_mbuf *pkts[TACK_CLASSIFY_BURST];

		for (unsigned int i = 0; i < count; i++) {
			specs[i] = spec_of(4, IPPROTO_TCP, 10);
			pkts[i] = mbuf_of(pool, &specs[i], 0);
		}
		randomise_rss(&rss, random_below(TACK_RSS_KNOWN) | TACK_RSS_IPV4);
		tack_toeplitz_init(&toeplitz, &rss);
		assert_int_equal(tack_toeplitz_vector(false)(&toeplitz, pkts, count, &placement),
				 RTE_LEN2MASK(count, uint64_t));
		for (unsigned int i = 0; i < count; i++) {
			assert_true(soft_hash(&specs[i], &rss, &hash));
			assert_int_equal(placement.hash[i], hash);
		}
		rte_pktmbuf_free_bulk(pkts, count);
	}
}

/* A third of the sets keep to what the quick path for plain packets can read. */
static void
randomise_masks(union tack_key *masks, uint32_t count, uint32_t style)
{
	const size_t narrow = offsetof(struct tack_flow_key, dst_mac);

	memset(masks, 0, count * sizeof(masks[0]));
	for (uint32_t i = 0; i < count; i++) {
		for (int bytes = 1 + random_below(i % 2 == 0 ? 6 : 100); bytes > 0; bytes--)
			((uint8_t *)&masks[i])[random_below(style == 0	 ? narrow
							    : style == 1 ? sizeof(masks[i].outer)
									 : sizeof(masks[i]))] =
				random_below(256);
		if (random_below(4) == 0)
			masks[i].outer.ether_type = masks[i].outer.vlan_tci = UINT16_MAX;
	}
}

static void
add_random_rule(const struct spec *like, const union tack_key *mask)
{
	static const uint8_t fates[] = { 0, TACK_ACTION_QUEUE, TACK_ACTION_RSS, TACK_ACTION_DROP };
	struct tack_rule *rule = &list[list_count].rule, stored;

	*rule = (struct tack_rule){ .key = key_of(like), .mask = *mask };
	for (size_t i = 0; i < TACK_KEY_WORDS; i++)
		rule->key.words[i] &= mask->words[i];
	rule->priority = random_below(8) == 0 ? UINT32_MAX : random_below(4);
	while (rule->actions == 0)
		rule->actions = fates[random_below(4)] | random_below(8) * TACK_ACTION_MARK;
	rule->mark = random_below(UINT32_MAX);
	rule->queue = random_below(QUEUES);
	rule->rss = 1 + random_below(3);
	assert_null(tack_rules_obstacle(table.rules, rule));
	list[list_count].slot = tack_rules_add(table.rules, rule);
	tack_rules_enforce(table.rules, list[list_count].slot);
	tack_rules_get(table.rules, list[list_count++].slot, &stored);
	assert_memory_equal(&stored, rule, sizeof(stored));
}

static void
remove_random_rules(uint32_t percent)
{
	uint32_t kept = 0, slot = TACK_NO_RULE;

	for (uint32_t i = 0; i < list_count; i++) {
		if (random_below(100) < percent)
			tack_rules_remove(table.rules, list[i].slot);
		else
			list[kept++] = list[i];
	}
	list_count = kept;
	assert_int_equal(tack_rules_count(table.rules), kept);
	for (uint32_t i = 0; i <= kept; i++) {
		slot = tack_rules_next(table.rules, slot);
		assert_int_equal(slot, i < kept ? list[i].slot : TACK_NO_RULE);
	}
}

/* Each is like an earlier one but for a field, which a cache must not overlook. */
static void
make_near_specs(struct spec *specs, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct spec *spec = &specs[i];
		uint8_t *fields[] = { &spec->tos,
				      &spec->ttl,
				      &spec->tcp_flags,
				      &spec->src_ip[random_below(4)],
				      &spec->dst_ip[random_below(4)],
				      &spec->dst.addr_bytes[3],
				      &spec->src.addr_bytes[5],
				      (uint8_t *)&spec->src_port + random_below(2) };

		*spec = i % 4 == 0 ? any_spec() : specs[random_below(i)];
		*fields[random_below(RTE_DIM(fields))] ^= 1 << random_below(8);
		if (random_below(8) == 0)
			spec->proto = spec->proto == IPPROTO_TCP ? IPPROTO_UDP : IPPROTO_TCP;
	}
}

/* Both ends keep one classifier throughout, and see each packet twice: searched, then cached. */
static void
rules_agree_with_a_walk_through_creates_and_destroys(void **state __rte_unused)
{
	union tack_key masks[TACK_MAX_MASKS];
	struct spec specs[200];

	for (uint32_t round = 0; round < 120; round++) {
		const bool large = round % 40 == 0 || round == 3;
		const uint32_t mask_count = 1 + random_below(round % 2 == 0 ? TACK_MAX_MASKS : 2);
		struct tack_classifier *ours, *peers = NULL;

		reset_table();
		table.rules = tack_rules_create();
		table.rule_actions = TACK_ACTION_FATES | TACK_ACTION_DEEDS;
		for (int i = 0; i < 4; i++)
			randomise_rss(&table.rss[i], i == 0 && random_below(2) == 0
							     ? 0
							     : 1 + random_below(TACK_RSS_KNOWN));
		ours = compile();
		assert_int_equal(import(TACK_STEERING_BYTES, &peers, NULL), 0);
		make_near_specs(specs, RTE_DIM(specs));
		randomise_masks(masks, mask_count, round % 3);
		for (int step = 0; step < 6; step++) {
			const uint32_t wanted = large ? MOST_RULES : list_count + random_below(60);

			while (step % 2 == 0 && list_count < wanted) {
				const struct spec stranger = any_spec();

				add_random_rule(large && list_count % 8 != 0
							? &stranger
							: &specs[random_below(RTE_DIM(specs))],
						&masks[random_below(mask_count)]);
			}
			remove_random_rules(step % 2 * random_below(101));
			for (int again = 0; again < 2; again++) {
				check_sender(peers, specs, TACK_CLASSIFY_BURST);
				check_receiver(ours, specs, RTE_DIM(specs));
			}
		}
		tack_classifier_free(ours);
		tack_classifier_free(peers);
	}
	reset_table();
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
	table.rule_actions = TACK_ACTION_COUNT;
	assert_int_equal(tack_steering_jobs(&table), TACK_JOB_ACTIONS);
	table.rule_actions = TACK_ACTION_QUEUE;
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
		size_t length = TACK_STEERING_BYTES;                                               \
		(change);                                                                          \
		assert_refused(length, word);                                                      \
	} while (0)

static void
an_unsound_table_is_refused_with_its_fault(void **state __rte_unused)
{
	ASSERT_REFUSES(length = 0, "length");
	ASSERT_REFUSES(length--, "length");
	ASSERT_REFUSES(length = SIZE_MAX, "length");
	ASSERT_REFUSES(table.queue_count = TACK_STEERING_MAX_QUEUES + 1, "queues");
	ASSERT_REFUSES(table.multicast_count = TACK_MAX_MULTICAST + 1, "multicast");
	ASSERT_REFUSES(table.filters = 0x80, "filter");
	ASSERT_REFUSES(table.rss[3].types = TACK_RSS_KNOWN + 1, "RSS type");
	ASSERT_REFUSES(table.rss[TACK_MAX_RSS - 1].table[511] = QUEUES, "queue");
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		UNIT(hashes_are_those_of_the_specification),
		UNIT(rss_agrees_with_softrss_on_both_paths),
		UNIT(rss_without_gfni_agrees_with_softrss),
		UNIT(rules_agree_with_a_walk_through_creates_and_destroys),
		UNIT(the_address_filter_passes_only_what_is_listed),
		UNIT(the_vlan_filter_looks_at_the_outer_id),
		UNIT(jobs_are_only_those_needed),
		UNIT(an_unsound_table_is_refused_with_its_fault),
	};
	int failed;

	matcher = tack_matcher_create();
	failed = cmocka_run_group_tests(tests, start_eal, stop_eal);
	tack_matcher_free(matcher);
	return failed;
}
