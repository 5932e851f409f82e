/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The tuner between a modelled sender and device, on a clock that counts nanoseconds. */

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <rte_cycles.h>

#include "tuner.h"

#define MS UINT64_C(1000000)
#define RUNGS 3
#define RING 512
#define EMPTY_BURST 20
#define WARM_AFTER 4000

struct queue {
	struct tack_tuner tuner;
	unsigned int sender[RUNGS]; /* time for a packet, in the burst */
	unsigned int device[RUNGS];
	unsigned int application[RUNGS]; /* and outside it */
	unsigned int interval;		 /* least time between bursts */
	uint16_t burst;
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

/* In place of EAL's, which needs EAL. */
uint64_t
rte_get_tsc_hz(void)
{
	return 1000 * MS;
}

static int
start(void **state)
{
	static const struct tack_ladder ladder = { .count = RUNGS,
						   .quickest = 1,
						   .warming = 1 << 0,
						   .names = { "a", "b", "c" },
						   .notes = { [2] = "note" } };

	(void)state;
	queue = (struct queue){ .sender = { 20, 20, 20 },
				.device = { 90, 70, 40 },
				.burst = 32,
				.usable = UINT32_MAX };
	tack_tuner_start(&queue.tuner, &ladder);
	queue.tuner.adapt.random = 1; /* in place of the address, which differs between runs */
	return 0;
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
	bool due = tack_tuner_due(&queue.tuner);
	unsigned int rung = queue.tuner.rung == TACK_RUNG_FIXED ? 0 : queue.tuner.rung;
	struct tack_tuner_sample sample = { .begin = queue.now, .usable = queue.usable };

	sample.sent = enqueue(rung);
	if (due) {
		sample.end = queue.now;
		sample.in_flight = queue.sent - queue.completed;
		sample.bytes = queue.sent * 64;
		sample.glimpse = (struct tack_tuner_glimpse){ 1, queue.resending ? 0 : queue.sent,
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
	return tack_tuner_status(&queue.tuner).rung;
}

static struct tack_adapt_decision
latest(void)
{
	struct tack_adapt_decision decision;

	assert_int_equal(tack_tuner_history(&queue.tuner, &decision, 1), 1);
	return decision;
}

static void
finds_the_rung_that_a_full_device_takes_fastest(void **state)
{
	(void)state;
	assert_int_equal(run(5 * MS), 2);
	assert_int_equal(latest().reason, TACK_ADAPT_FASTER);
	assert_float_equal(latest().rate_ratio, queue.device[latest().from] / 40.0, 0.05);
	assert_string_equal(tack_tuner_status(&queue.tuner).name, "c");
	assert_string_equal(tack_tuner_status(&queue.tuner).note, "note");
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

/* Either end loses its core in every trial of the best rung but a few. */
static void
leaves_out_pauses(void **state)
{
	uint64_t *clocks[] = { &queue.now, &queue.device_free_at };

	for (unsigned int end = 0; end < 2; end++) {
		unsigned int pauses = 0;

		start(state);
		while (pauses < 5) {
			one_burst();
			if (queue.tuner.rung == 2 && queue.by_rung[2] >= 2 * RING) {
				*clocks[end] += 3 * MS;
				pauses++;
				run(3 * MS + MS / 20);
				queue.by_rung[2] = 0;
				assert_int_equal(queue.tuner.adapt.evidence[2].trials, 0);
			}
		}
		assert_int_equal(run(20 * MS), 2);
	}
}

/* The holder's rate stays as it was, and routine trials of so slow a rung are far apart. */
static void
a_change_of_distance_is_answered_at_once(void **state)
{
	for (unsigned int seed = 0; seed < 20; seed++) {
		start(state);
		queue.tuner.adapt.random = seed;
		queue.device[0] = queue.device[1] = 200;
		queue.distance = 440;
		assert_int_equal(run((100 + seed) * MS), 2);
		queue.device[1] = 25;
		queue.distance = 150;
		assert_int_equal(run(2 * MS), 1);
	}
}

static void
a_lapping_rung_is_judged_after_its_lap(void **state)
{
	(void)state;
	queue.device[0] = 45;
	queue.tuner.ladder.warming = 0;
	queue.tuner.adapt.holder = 2;
	queue.tuner.adapt.best = 2;
	queue.resending = true;
	assert_int_equal(run(20 * MS), 2);
	queue.tuner.ladder.lapping = 1 << 0;
	queue.tuner.ladder.lap = WARM_AFTER * 64;
	assert_int_equal(run(20 * MS), 0);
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
		queue.tuner.adapt.random = seed;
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
	struct tack_ladder ladder = queue.tuner.ladder;

	(void)state;
	assert_int_equal(run(10 * MS), 2);
	tack_tuner_set_mode(&queue.tuner, (struct tack_inline_mode){ TACK_INLINE_UP_TO, 300 });
	assert_int_equal(tack_tuner_status(&queue.tuner).mode.bytes, 300);
	assert_true(tack_tuner_due(&queue.tuner));
	assert_int_equal(queue.tuner.rung, TACK_RUNG_FIXED);
	assert_int_equal(queue.tuner.mode.bytes, 300);
	assert_int_equal(run(10 * MS), TACK_RUNG_FIXED);
	assert_int_equal(queue.tuner.rung, TACK_RUNG_FIXED);

	tack_tuner_set_mode(&queue.tuner, (struct tack_inline_mode){ TACK_INLINE_AUTO, 0 });
	one_burst();
	assert_int_equal(queue.tuner.rung, 2);

	tack_tuner_set_mode(&queue.tuner, (struct tack_inline_mode){ TACK_INLINE_NEVER, 0 });
	tack_tuner_start(&queue.tuner, &ladder);
	assert_int_equal(queue.tuner.mode.kind, TACK_INLINE_NEVER);
}

static void
a_rail_with_no_ladder_is_left_alone(void **state)
{
	struct tack_adapt_decision decision;

	(void)state;
	tack_tuner_start(&queue.tuner, &(struct tack_ladder){ 0 });
	assert_int_equal(run(10 * MS), TACK_RUNG_FIXED);
	assert_int_equal(queue.by_rung[0], queue.sent);
	assert_int_equal(tack_tuner_history(&queue.tuner, &decision, 1), 0);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(finds_the_rung_that_a_full_device_takes_fastest, start),
		cmocka_unit_test_setup(sees_a_cost_that_lands_in_the_application, start),
		cmocka_unit_test_setup(counts_both_ends_under_a_paced_load, start),
		cmocka_unit_test(leaves_out_pauses),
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

	return cmocka_run_group_tests(tests, NULL, NULL);
}
