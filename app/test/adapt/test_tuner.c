/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The tuner of one queue, between a modelled sender and device, on a clock that counts nanoseconds.
 */

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "no_eal.h"
#include "tuner_team.h"

#define RUNGS 3
#define RING 512
#define EMPTY_BURST 20
#define WARM_AFTER 4000

struct queue {
	struct tack_tuner tuner;
	struct tack_tuning tuning;
	unsigned int sender[RUNGS]; /* time for a packet, in the burst */
	unsigned int device[RUNGS];
	unsigned int application[RUNGS]; /* and outside it */
	unsigned int interval;		 /* least time between bursts */
	uint16_t burst;
	uint16_t length;
	uint32_t usable;
	uint32_t distance;
	bool forwarding;
	bool resending; /* then rung 0 becomes the fastest after WARM_AFTER packets in a row */
	uint64_t warmth;
	uint64_t run; /* packets in a row on rung 0 */
	uint64_t longest_run;
	uint64_t now;
	uint64_t sent;
	uint64_t completed;
	uint64_t done_at[RING];
	uint64_t device_free_at;
	uint32_t device_time;
	uint64_t samples;
	uint64_t by_rung[RUNGS];
};

static struct queue queue;

static uint64_t
read_clock(void)
{
	return queue.now;
}

static struct tack_adapt *
controller(void)
{
	return &queue.tuner.member->team->adapt;
}

static int
stop(void **state)
{
	(void)state;
	tack_tuning_close(&queue.tuning);
	return 0;
}

static int
start(void **state)
{
	static const char *const names[] = { "a", "b", "c" };

	stop(state);
	queue = (struct queue){
		.tuning = { .ladder = { .count = RUNGS, .quickest = 1, .warming = 1 << 0 },
			    .names = names },
		.sender = { 20, 20, 20 },
		.device = { 90, 70, 40 },
		.burst = 32,
		.length = 64,
		.usable = UINT32_MAX,
		.now = MS,
	};
	return tack_tuner_start(&queue.tuner, &queue.tuning, 0, 0);
}

static uint16_t
enqueue(unsigned int rung)
{
	unsigned int device = queue.warmth >= WARM_AFTER && rung == 0 ? 25 : queue.device[rung];
	uint16_t count;

	while (queue.completed < queue.sent && queue.done_at[queue.completed % RING] <= queue.now)
		queue.completed++;
	count = queue.sent - queue.completed + queue.burst <= RING ? queue.burst : 0;
	queue.now += EMPTY_BURST + count * queue.sender[rung];
	queue.device_free_at = RTE_MAX(queue.device_free_at, queue.now);
	queue.device_free_at += count * device;
	queue.device_time += count * device;
	for (uint16_t i = 0; i < count; i++)
		queue.done_at[queue.sent++ % RING] = queue.device_free_at;
	queue.by_rung[rung] += count;
	queue.run = rung == 0 ? queue.run + count : 0;
	queue.longest_run = RTE_MAX(queue.longest_run, queue.run);
	queue.warmth = queue.resending && rung == 0 ? queue.warmth + count : 0;
	return count;
}

static void
one_burst(void)
{
	bool due = tack_tuner_due(&queue.tuner) && tack_tuner_look(&queue.tuner, read_clock);
	unsigned int rung = queue.tuner.rung == TACK_RUNG_FIXED ? 0 : queue.tuner.rung;
	struct tack_tuner_sample sample = { .begin = queue.now, .usable = queue.usable };

	sample.sent = enqueue(rung);
	if (due) {
		sample.end = queue.now;
		sample.in_flight = queue.sent - queue.completed;
		sample.bytes = queue.sent * queue.length;
		sample.payload = (struct tack_tuner_payload){ 1, queue.resending ? 0 : queue.sent,
							      queue.forwarding };
		sample.distance = queue.tuner.wants_distance ? queue.distance : 0;
		sample.peer_cycles = queue.device_time;
		sample.peer_packets = queue.sent;
		tack_tuner_sample(&queue.tuner, &sample);
		queue.samples++;
	}
	tack_tuner_count(&queue.tuner, queue.burst, sample.sent);
	queue.now += sample.sent * queue.application[rung];
	queue.now = RTE_MAX(queue.now, sample.begin + queue.interval);
}

/* Returns the best rung at the end. */
static unsigned int
run(uint64_t duration)
{
	for (uint64_t end = queue.now + duration; queue.now < end;)
		one_burst();
	return tack_tuning_setting(&queue.tuning, 0);
}

static struct tack_adapt_decision
latest(void)
{
	struct tack_adapt_decision decision;

	assert_int_equal(tack_tuning_history(&queue.tuning, 0, &decision, 1), 1);
	return decision;
}

static unsigned int
changes(void)
{
	return queue.tuner.member->history.written - 1;
}

static void
finds_the_rung_that_a_full_device_takes_fastest(void **state)
{
	(void)state;
	assert_int_equal(run(5 * MS), 2);
	assert_int_equal(latest().reason, TACK_ADAPT_FASTER);
	assert_float_equal(latest().rate_ratio, queue.device[latest().from] / 40.0, 0.05);
	run(195 * MS);
	assert_true(queue.sent > 0.97 * 200 * MS / 40);
}

static void
sees_a_cost_that_lands_in_the_application(void **state)
{
	(void)state;
	queue.application[0] = 100;
	queue.application[1] = queue.application[2] = 130;
	assert_int_equal(run(100 * MS), 0);
	assert_int_equal(latest().reason, TACK_ADAPT_START);
	assert_true(queue.samples < queue.sent / queue.burst / 2);
}

static void
counts_both_ends_under_a_paced_load(void **state)
{
	(void)state;
	queue.interval = 10000;
	queue.sender[1] = 25;
	queue.sender[2] = 100;
	assert_int_equal(run(20 * MS), 1);
	assert_int_equal(latest().reason, TACK_ADAPT_CHEAPER);
	assert_float_equal(latest().cost_ratio, 95.0 / 110, 0.02);
}

/* Either end loses its core in the middle of every trial of the best rung. */
static void
a_pause_does_not_count_against_a_rung(void **state)
{
	uint64_t *clocks[] = { &queue.now, &queue.device_free_at };

	for (unsigned int end = 0; end < 2; end++) {
		start(state);
		for (unsigned int pauses = 0; pauses < 5 && run(1) != 2;) {
			if (queue.tuner.rung == 2 && queue.by_rung[2] >= 2 * RING) {
				*clocks[end] += 3 * MS;
				pauses++;
				while (queue.tuner.rung == 2 && run(1) != 2)
					continue;
				run(MS / 20);
				queue.by_rung[2] = 0;
				assert_true(controller()->evidence[2].goal[TACK_ADAPT_RATE].sum >=
					    0);
			}
		}
		assert_int_equal(run(20 * MS), 2);
	}
}

static void
learns_from_floods_of_any_length(void **state)
{
	for (uint64_t flood = MS / 20; flood < 10 * MS; flood = flood * 3 / 2) {
		start(state);
		for (uint64_t sending = 0; sending < 30 * MS; sending += flood) {
			run(flood);
			queue.now += flood % 7 * MS + MS / 2;
		}
		assert_int_equal(run(1), 2);
		assert_int_equal(latest().reason, TACK_ADAPT_FASTER);
		assert_in_range(changes(), 1, 2);
	}
}

/* Clumps at random moments, which every rung sends as they come. */
static void
a_rate_that_the_application_sets_is_never_called_faster(void **state)
{
	struct tack_adapt_decision made[TACK_ADAPT_HISTORY];

	for (unsigned int seed = 0; seed < 10; seed++) {
		start(state);
		srand48(seed);
		queue.interval = 3200;
		for (unsigned int rung = 0; rung < RUNGS; rung++)
			queue.sender[rung] = 5, queue.device[rung] = rung == 2 ? 20 : 40;
		while (queue.now < 1000 * MS) {
			one_burst();
			if (drand48() < 1.0 / 48)
				queue.now -= log(1 - drand48()) * MS / (1 + 10 * seed);
		}
		for (unsigned int i = tack_tuning_history(&queue.tuning, 0, made, RTE_DIM(made));
		     i-- > 1;)
			assert_int_equal(made[i].reason, TACK_ADAPT_CHEAPER);
		assert_int_equal(run(1), 2);
	}
}

static void
a_gain_that_lands_in_the_application_is_found(void **state)
{
	(void)state;
	queue.application[0] = queue.application[2] = 200;
	queue.application[1] = 150;
	queue.device[1] = 100;
	assert_int_equal(run(30 * MS), 1);
	assert_int_equal(latest().reason, TACK_ADAPT_FASTER);
}

/* The holder's rate stays as it was, and routine trials of so slow a rung are far apart. */
static void
a_change_of_distance_is_answered_at_once(void **state)
{
	for (unsigned int seed = 0; seed < 20; seed++) {
		start(state);
		controller()->random = seed;
		queue.device[0] = queue.device[1] = 200;
		queue.distance = 440;
		assert_int_equal(run((100 + seed) * MS), 2);
		queue.device[1] = 25;
		queue.distance = 150;
		assert_int_equal(run(2 * MS), 1);
	}
}

/* A noisy neighbour keeps the controller surveying, until it has spent all that it may. */
static void
a_move_is_answered_though_noise_has_spent_the_budget(void **state)
{
	for (unsigned int seed = 0; seed < 10; seed++) {
		start(state);
		controller()->random = seed;
		queue.distance = 440;
		for (unsigned int i = 0; i <= 40 + 2 * seed; i++) {
			queue.device[0] = queue.device[1] = i % 2 == 0 ? 200 : 400;
			queue.device[2] = queue.device[0] / 5;
			run(3 * MS);
		}
		assert_int_equal(run(0), 2);
		queue.device[1] = 25;
		queue.distance = 150;
		assert_int_equal(run(3 * MS), 1);
	}
}

static void
a_lapping_rung_is_judged_after_its_lap(void **state)
{
	(void)state;
	queue.device[0] = 45;
	queue.tuning.ladder.warming = 0;
	queue.tuning.ladder.first = 2;
	tack_tuning_close(&queue.tuning);
	queue.tuner = (struct tack_tuner){ 0 };
	tack_tuner_start(&queue.tuner, &queue.tuning, 0, 0);
	queue.resending = true;
	assert_int_equal(run(20 * MS), 2);
	queue.tuner.member->team->lapping = 1 << 0;
	queue.tuner.member->team->lap = WARM_AFTER * 64;
	assert_int_equal(run(20 * MS), 0);
}

static void
start_on_rung_0_that_laps(uint8_t first, uint32_t packets)
{
	tack_tuning_close(&queue.tuning);
	queue.tuning.ladder = (struct tack_ladder){
		.count = RUNGS, .first = first, .lapping = 1 << 0, .lap = packets * 64
	};
	queue.tuner = (struct tack_tuner){ 0 };
	tack_tuner_start(&queue.tuner, &queue.tuning, 0, 0);
}

static void
a_trial_is_not_given_up_during_its_lap(void **state __rte_unused)
{
	start_on_rung_0_that_laps(2, WARM_AFTER);
	queue.resending = true;
	queue.device[0] = 30;
	/* While it is cold it is the sender that is slow, as with misses on the ring. */
	for (const uint64_t end = queue.now + 50 * MS; queue.now < end; one_burst())
		queue.sender[0] = queue.warmth < WARM_AFTER - 100 ? 90 : 20;
	assert_int_equal(run(0), 0);
}

static void
the_page_faults_of_the_first_lap_cause_no_change(void **state __rte_unused)
{
	start_on_rung_0_that_laps(0, 20000);
	queue.device[0] = 25;
	for (const uint64_t end = queue.now + 30 * MS; queue.now < end; one_burst())
		queue.sender[0] = queue.by_rung[0] < 19000 ? 400 : 20;
	assert_int_equal(changes(), 0);
}

static void
a_forwarded_buffer_counts_as_changed(void **state)
{
	(void)state;
	queue.resending = true;
	run(10 * MS);
	assert_true(queue.tuner.resending);
	queue.forwarding = true;
	run(10 * MS);
	assert_false(queue.tuner.resending);
}

static void
waits_for_a_warming_rung_only_if_buffers_are_unchanged(void **state)
{
	for (unsigned int seed = 0; seed < 50; seed++) {
		start(state);
		controller()->random = seed;
		assert_int_equal(run(10 * MS), 2);
		queue.longest_run = 0;
		assert_int_equal(run(40 * MS), 2);
		assert_in_range(queue.longest_run, 1, WARM_AFTER);
		queue.resending = true;
		assert_int_equal(run(10 * MS), 0);
		queue.resending = false;
		assert_int_equal(run(10 * MS), 2);
	}
}

/* The device's backlog hides the slow sender at first, and retries must not hide it for long. */
static void
cuts_a_lost_trial_short(void **state)
{
	uint64_t before;

	(void)state;
	queue.sender[0] = 400;
	assert_int_equal(run(20 * MS), 2);
	before = queue.by_rung[0];
	while (queue.tuner.rung != 0)
		one_burst();
	while (queue.tuner.rung == 0)
		one_burst();
	assert_true(queue.by_rung[0] - before < RING);
}

static void
follows_a_trickle_and_its_end(void **state)
{
	(void)state;
	assert_int_equal(run(10 * MS), 2);
	queue.burst = 1;
	queue.interval = MS;
	assert_int_equal(run(500 * MS), 1);
	assert_int_equal(latest().reason, TACK_ADAPT_TRICKLE);
	queue.burst = 32;
	queue.interval = 0;
	assert_int_equal(run(MS), 2);
}

static void
bulk_tcp_is_neither_a_trickle_nor_lone(void **state)
{
	for (unsigned int length = 9000; length <= 63000; length += 54000) {
		start(state);
		queue.tuning.ladder.sees_lone_packets = true;
		assert_int_equal(tack_tuner_start(&queue.tuner, &queue.tuning, 0, 0), 0);
		queue.burst = 1;
		queue.length = length;
		queue.interval = MS / 15;
		assert_int_equal(run(1000 * MS), length == 9000 ? 1 : 2);
	}
}

static void
a_trickle_is_seen_within_twenty_packets(void **state)
{
	for (unsigned int seed = 0; seed < 20; seed++) {
		start(state);
		queue.burst = 1;
		queue.sender[0] = queue.sender[1] = queue.sender[2] = 1;
		assert_int_equal(run(10 * MS + seed * 100), 2);
		queue.interval = 100 * MS;
		assert_int_equal(run(20 * queue.interval), 1);
	}
}

static void
rests_at_any_steady_low_rate(void **state)
{
	for (double rate = 5000; rate < 100000; rate *= 1.2) {
		start(state);
		srand48((long)rate);
		queue.burst = 1;
		queue.device[0] = queue.device[1] = queue.device[2];
		while (queue.now < 4000 * MS) {
			one_burst();
			queue.now -= log(1 - drand48()) * 1e9 / rate;
		}
		assert_in_range(changes(), rate < 18000, rate < 25000);
	}
}

static void
start_seeing_lone_packets(void **state)
{
	start(state);
	queue.tuning.ladder.sees_lone_packets = true;
	tack_tuner_start(&queue.tuner, &queue.tuning, 0, 0);
	assert_int_equal(run(10 * MS), 2);
	queue.burst = 1;
}

static void
leaves_lone_packets_alone_until_a_flood(void **state)
{
	uint64_t sent, quickest, samples;

	start_seeing_lone_packets(state);
	queue.interval = 300;
	assert_int_equal(run(3 * MS), 1);
	assert_int_equal(latest().reason, TACK_ADAPT_TRICKLE);
	sent = queue.sent, quickest = queue.by_rung[1], samples = queue.samples;
	run(200 * MS);
	assert_int_equal(queue.by_rung[1] - quickest, queue.sent - sent);
	assert_true(queue.samples - samples < (queue.sent - sent) / 1000);
	queue.burst = 32;
	queue.interval = 0;
	assert_int_equal(run(MS / 10), 2);
	assert_int_equal(latest().reason, TACK_ADAPT_RESUMED);
}

static void
single_packets_that_queue_up_are_not_lone(void **state)
{
	start_seeing_lone_packets(state);
	queue.interval = 300;
	assert_int_equal(run(10 * MS), 1);
	queue.interval = 0;
	assert_int_equal(run(5 * MS), 2);
}

static void
packets_that_are_lone_by_chance_cause_few_changes(void **state)
{
	start_seeing_lone_packets(state);
	srand48(1);
	while (queue.now < 500 * MS) {
		queue.burst = drand48() < 0.4 ? 2 : 1;
		queue.interval = 500;
		one_burst();
	}
	assert_in_range(changes(), 1, 10);
}

static void
keeps_off_an_unusable_rung(void **state)
{
	(void)state;
	queue.usable = 1 << 0 | 1 << 1;
	assert_int_equal(run(50 * MS), 1);
	assert_int_equal(queue.by_rung[2], 0);
	queue.usable = UINT32_MAX;
	assert_int_equal(run(5 * MS), 2);
}

static void
a_mode_holds_from_the_next_burst(void **state)
{
	(void)state;
	assert_int_equal(run(10 * MS), 2);
	tack_tuner_set_mode(&queue.tuner,
			    (struct tack_inline_mode){ .kind = TACK_INLINE_UP_TO, .bytes = 300 });
	one_burst();
	assert_int_equal(queue.tuner.rung, TACK_RUNG_FIXED);
	assert_int_equal(queue.tuner.mode.bytes, 300);
	run(10 * MS);
	assert_int_equal(queue.tuner.rung, TACK_RUNG_FIXED);

	tack_tuner_set_mode(&queue.tuner,
			    (struct tack_inline_mode){ .kind = TACK_INLINE_RUNG, .rung = 1 });
	queue.by_rung[0] = queue.by_rung[2] = 0;
	run(10 * MS);
	assert_int_equal(queue.by_rung[0] + queue.by_rung[2], 0);

	tack_tuner_set_mode(&queue.tuner, (struct tack_inline_mode){ .kind = TACK_INLINE_AUTO });
	one_burst();
	assert_int_equal(queue.tuner.rung, 2);
}

static void
a_new_queue_in_its_place_keeps_what_was_learned(void **state)
{
	struct tack_findings found;
	unsigned int before;

	(void)state;
	assert_int_equal(run(20 * MS), 2);
	before = changes();
	queue.tuner = (struct tack_tuner){ 0 };
	queue.sent = queue.completed = queue.device_time = 0;
	assert_int_equal(tack_tuner_start(&queue.tuner, &queue.tuning, 0, 0), 0);
	assert_int_equal(queue.tuner.rung, 2);
	assert_int_equal(run(20 * MS), 2);
	assert_int_equal(changes(), before);
	tack_tuning_findings(&queue.tuning, 0, &found);
	for (unsigned int rung = 0; rung < RUNGS; rung++)
		assert_float_equal(found.rungs[rung].rate * queue.device[rung] / 1e9, 1, 0.03);
}

static void
a_rail_with_no_ladder_is_left_alone(void **state)
{
	struct tack_adapt_decision decision;

	(void)state;
	stop(state);
	queue.tuning.ladder.count = 0;
	tack_tuner_start(&queue.tuner, &queue.tuning, 0, 0);
	assert_int_equal(run(10 * MS), TACK_RUNG_FIXED);
	assert_int_equal(queue.by_rung[0], queue.sent);
	assert_int_equal(tack_tuning_history(&queue.tuning, 0, &decision, 1), 0);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(finds_the_rung_that_a_full_device_takes_fastest, start),
		cmocka_unit_test_setup(sees_a_cost_that_lands_in_the_application, start),
		cmocka_unit_test_setup(counts_both_ends_under_a_paced_load, start),
		cmocka_unit_test(a_pause_does_not_count_against_a_rung),
		cmocka_unit_test(learns_from_floods_of_any_length),
		cmocka_unit_test(a_rate_that_the_application_sets_is_never_called_faster),
		cmocka_unit_test(bulk_tcp_is_neither_a_trickle_nor_lone),
		cmocka_unit_test(a_trickle_is_seen_within_twenty_packets),
		cmocka_unit_test(rests_at_any_steady_low_rate),
		cmocka_unit_test(a_move_is_answered_though_noise_has_spent_the_budget),
		cmocka_unit_test_setup(a_trial_is_not_given_up_during_its_lap, start),
		cmocka_unit_test_setup(the_page_faults_of_the_first_lap_cause_no_change, start),
		cmocka_unit_test(leaves_lone_packets_alone_until_a_flood),
		cmocka_unit_test(single_packets_that_queue_up_are_not_lone),
		cmocka_unit_test(packets_that_are_lone_by_chance_cause_few_changes),
		cmocka_unit_test_setup(a_gain_that_lands_in_the_application_is_found, start),
		cmocka_unit_test_setup(a_new_queue_in_its_place_keeps_what_was_learned, start),
		cmocka_unit_test_setup(a_change_of_distance_is_answered_at_once, start),
		cmocka_unit_test_setup(a_lapping_rung_is_judged_after_its_lap, start),
		cmocka_unit_test_setup(a_forwarded_buffer_counts_as_changed, start),
		cmocka_unit_test_setup(waits_for_a_warming_rung_only_if_buffers_are_unchanged,
				       start),
		cmocka_unit_test_setup(cuts_a_lost_trial_short, start),
		cmocka_unit_test_setup(follows_a_trickle_and_its_end, start),
		cmocka_unit_test_setup(keeps_off_an_unusable_rung, start),
		cmocka_unit_test_setup(a_mode_holds_from_the_next_burst, start),
		cmocka_unit_test_setup(a_rail_with_no_ladder_is_left_alone, start),
	};

	return cmocka_run_group_tests(tests, NULL, stop);
}
