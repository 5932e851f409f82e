/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The rules' table: at its limit, while it changes under a reader, and as a peer's nonsense. */

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <tack_shm.h>

#include "match.h"
#include "units.h"

#define QUEUES 4

static struct tack_rules *rules;
static struct tack_matcher *matcher;

static int
make_rules(void **state __rte_unused)
{
	rules = tack_rules_create();
	matcher = tack_matcher_create();
	return rules != NULL && matcher != NULL ? 0 : -1;
}

static int
free_rules(void **state)
{
	tack_rules_free(rules);
	tack_matcher_free(matcher);
	return check_pool(state);
}

/* For the sources that agree with `source` under the mask. */
static struct tack_rule
rule_for(uint32_t source, uint32_t mask, uint32_t mark)
{
	return (struct tack_rule){ .key.outer.src_ipv4 = source & mask,
				   .mask.outer.src_ipv4 = mask,
				   .mark = mark,
				   .actions = TACK_ACTION_MARK };
}

static uint32_t
add(struct tack_rule rule)
{
	const uint32_t slot = tack_rules_add(rules, &rule);

	tack_rules_enforce(rules, slot);
	return slot;
}

static struct rte_mbuf *
packet_from(uint32_t source)
{
	struct spec spec = spec_of(4, IPPROTO_UDP, 30);

	memcpy(spec.src_ip, &source, sizeof(source));
	return mbuf_of(pool, &spec, 0);
}

/* 0 if it has no rule. */
static uint32_t
mark_of(uint32_t source)
{
	struct rte_mbuf *pkt = packet_from(source);
	struct tack_verdict verdict;

	tack_match(matcher, tack_rules_memory(rules), &pkt, 1, true, &verdict);
	rte_pktmbuf_free(pkt);
	return verdict.deed.mark;
}

static void
a_full_table_finds_its_rules_and_refuses_another(void **state __rte_unused)
{
	const struct tack_rule extra = rule_for(0, UINT32_MAX, 1);

	for (uint32_t i = 1; i <= TACK_MAX_RULES; i++)
		assert_int_equal(add(rule_for(i, UINT32_MAX, i)), i - 1);
	assert_non_null(strstr(tack_rules_obstacle(rules, &extra), "1048576 rules"));
	for (uint32_t i = 0; i <= TACK_MAX_RULES; i += 61)
		assert_int_equal(mark_of(i), i);
	/* Enough to use slots again. */
	for (uint32_t i = 1; i <= 20000; i++) {
		tack_rules_remove(rules, i - 1);
		assert_null(tack_rules_obstacle(rules, &extra));
		assert_in_range(add(rule_for(-i, UINT32_MAX, i)), 0, TACK_RULE_SLOTS - 1);
	}
	for (uint32_t i = 1; i <= 40000; i++) {
		assert_int_equal(mark_of(i), i <= 20000 ? 0 : i);
		assert_int_equal(mark_of(-i), i <= 20000 ? i : 0);
	}
}

static atomic_bool done;
static atomic_uint bursts;

/*
 * Source 1 always has a rule, which is replaced up to once in each burst, under the same mask or
 * another. Meanwhile other rules make the index grow.
 */
static void *
keep_changing(void *first)
{
	uint32_t slot = *(uint32_t *)first;

	for (uint32_t i = 1; !done; i++) {
		const uint32_t next = add(rule_for(1, 0xff | (i / 2 % 3) << 8, 7));

		tack_rules_remove(rules, slot);
		slot = next;
		if (i < 100000)
			add(rule_for(i << 8 | 2, UINT32_MAX - i % 16 * 4, 8));
		for (const uint32_t seen = bursts; bursts == seen && !done;)
			continue;
	}
	return NULL;
}

static void
a_rule_that_is_replaced_leaves_no_gap(void **state __rte_unused)
{
	struct tack_verdict verdicts[8];
	struct rte_mbuf *pkts[RTE_DIM(verdicts)];
	uint32_t first = add(rule_for(1, 0xff, 7)), wrong = 0;
	cpu_set_t anywhere;
	pthread_t thread;

	for (size_t i = 0; i < RTE_DIM(pkts); i++)
		pkts[i] = packet_from(i % 2);
	assert_int_equal(pthread_create(&thread, NULL, keep_changing, &first), 0);
	/* EAL has bound this thread, and so the new one, to one CPU. */
	memset(&anywhere, 0xff, sizeof(anywhere));
	pthread_setaffinity_np(thread, sizeof(anywhere), &anywhere);
	for (; bursts < 300000; bursts++) {
		tack_match(matcher, tack_rules_memory(rules), pkts, RTE_DIM(pkts), true, verdicts);
		for (size_t i = 0; i < RTE_DIM(pkts); i++)
			wrong += verdicts[i].deed.mark != i % 2 * 7;
	}
	done = true;
	pthread_join(thread, NULL);
	rte_pktmbuf_free_bulk(pkts, RTE_DIM(pkts));
	assert_int_equal(wrong, 0);
}

static void
a_peer_cannot_write_the_rules(void **state __rte_unused)
{
	const int file = tack_rules_file(rules);

	assert_ptr_equal(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), MAP_FAILED);
	assert_int_equal(errno, EPERM);
	assert_int_equal(pwrite(file, "x", 1, 0), -1);
	assert_int_equal(ftruncate(file, 0), -1);
}

static void
nonsense_places_packets_only_on_queues_that_exist(void **state __rte_unused)
{
	const struct tack_rule_memory *own = tack_rules_memory(rules);
	struct tack_rule_memory *memory = (void *)(uintptr_t)own;
	struct rte_mbuf *pkts[TACK_CLASSIFY_BURST];
	struct tack_classifier *classifier = NULL;
	struct tack_placement placement;
	struct tack_steering table;
	struct tack_peer_steering peer = { &table, TACK_STEERING_BYTES, -1, 1 };

	tack_steering_init(&table);
	table.queue_count = QUEUES;
	table.rule_actions = UINT32_MAX;
	peer.rules_file = tack_shm_file_create("short", sizeof(*memory) - 1);
	assert_int_equal(tack_classifier_import(&peer, &classifier, NULL), -EINVAL);
	close(peer.rules_file);
	peer.rules_file = tack_rules_file(rules);
	assert_int_equal(tack_classifier_import(&peer, &classifier, NULL), 0);
	for (uint32_t i = 0; i < RTE_DIM(pkts); i++) {
		pkts[i] = packet_from(i);
		add(rule_for(i, UINT32_MAX, i));
	}
	for (int round = 0; round < 600; round++) {
		random_bytes((void *)&memory->records[random_below(RTE_DIM(pkts))].deed, 8);
		if (round >= 200)
			random_bytes(&memory->buckets[TACK_LEAST_BUCKETS + random_below(1000)],
				     320);
		if (round >= 400)
			random_bytes(RTE_PTR_ADD(memory, random_below(round % 2 == 0 ? 32 : 13000)),
				     8);
		memory->version++;
		memory->masks_version++;
		tack_classify_tx(classifier, 0, pkts, RTE_DIM(pkts), 0, &placement);
		for (uint32_t i = 0; i < RTE_DIM(pkts); i++)
			assert_in_range(placement.queue[i], 0, QUEUES - 1);
	}
	rte_pktmbuf_free_bulk(pkts, RTE_DIM(pkts));
	tack_classifier_free(classifier);
}

#define WITH_RULES(test) cmocka_unit_test_setup_teardown(test, make_rules, free_rules)

int
main(void)
{
	const struct CMUnitTest tests[] = {
		WITH_RULES(a_full_table_finds_its_rules_and_refuses_another),
		WITH_RULES(a_rule_that_is_replaced_leaves_no_gap),
		WITH_RULES(a_peer_cannot_write_the_rules),
		WITH_RULES(nonsense_places_packets_only_on_queues_that_exist),
	};

	return cmocka_run_group_tests(tests, start_eal, stop_eal);
}
