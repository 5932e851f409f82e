/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What the controller promises whatever it is fed, and its record of decisions. */

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "model.h"

static const struct workload rising = { .mpps = { 5, 8, 10 }, .noise = 0.02, .bytes = 64 };
static const struct tack_adapt_config three_rungs = { .rungs = 3 };

static struct tack_adapt_decision
latest(const struct tack_adapt *adapt)
{
	return adapt->decision;
}

static void
assert_latest(const struct tack_adapt *adapt, const char *reason, unsigned int rung)
{
	assert_string_equal(tack_adapt_reason_name(latest(adapt).reason), reason);
	assert_int_equal(latest(adapt).to, rung);
	assert_int_equal(tack_adapt_best(adapt), rung);
}

static void
refuses_rungs_that_do_not_exist(void **state)
{
	const struct tack_adapt_config bad[] = {
		{ .rungs = 0 },
		{ .rungs = TACK_ADAPT_MAX_RUNGS + 1 },
		{ .rungs = 3, .first = 3 },
	};
	struct tack_adapt adapt;

	(void)state;
	for (size_t i = 0; i < sizeof(bad) / sizeof(bad[0]); i++)
		assert_int_equal(tack_adapt_init(&adapt, &bad[i]), -EINVAL);
}

static void
records_what_it_measured(void **state)
{
	struct model model;

	(void)state;
	model_start(&model, &(struct tack_adapt_config){ .rungs = 2 });
	assert_latest(&model.adapt, "start", 0);
	model_run(&model, &rising, 10 * MS);
	assert_latest(&model.adapt, "faster", 1);
	assert_int_equal(latest(&model.adapt).from, 0);
	assert_int_equal(latest(&model.adapt).mean_bytes, 64);
	assert_int_equal(latest(&model.adapt).trials, 2);
	assert_float_equal(latest(&model.adapt).rate_ratio, 1.6, 0.1);
}

static void
a_stall_changes_nothing(void **state)
{
	const struct tack_adapt_period stalled = { .time = MS, .cost = MS, .backlogged = true };
	struct model model;

	(void)state;
	model_start(&model, &three_rungs);
	model_run(&model, &rising, 20 * MS);
	for (unsigned int i = 0; i < 1000; i++)
		assert_int_equal(tack_adapt_step(&model.adapt, &stalled), 2);
}

static void
leaves_a_withdrawn_rung_and_returns_to_it(void **state)
{
	struct workload without = rising;
	struct model model;

	(void)state;
	without.unavailable = 1 << 2;
	model_start(&model, &three_rungs);
	model_run(&model, &rising, 20 * MS);
	model_run(&model, &without, 1);
	assert_int_equal(latest(&model.adapt).reason, TACK_ADAPT_UNAVAILABLE);
	assert_int_equal(model_run(&model, &without, 50 * MS).used, 1 << 0 | 1 << 1);
	assert_int_equal(tack_adapt_best(&model.adapt), 1);
	model_run(&model, &rising, 2 * MS);
	assert_latest(&model.adapt, "faster", 2);
}

/* Of any magnitude, 0 included. */
static uint64_t
any_number(struct model *model)
{
	return exp2(model_uniform(model) * 70 - 6);
}

static void
any_periods_give_an_available_rung_and_replay_alike(void **state)
{
	(void)state;
	for (unsigned int seed = 0; seed < 128; seed++) {
		const struct tack_adapt_config config = { .seed = seed,
							  .rungs = seed % TACK_ADAPT_MAX_RUNGS + 1,
							  .ordered = seed >= 64 };
		uint32_t all = UINT32_MAX >> (32 - config.rungs), unavailable = 0;
		struct tack_adapt twin;
		struct model model;

		model_start(&model, &config);
		twin = model.adapt;
		for (unsigned int step = 0; step < 2000; step++) {
			struct tack_adapt_period period = { .backlogged = step % 64 < 32 };
			unsigned int rung;

			period.time = any_number(&model);
			period.settling = any_number(&model);
			period.completed = any_number(&model);
			period.bytes = any_number(&model);
			period.cost = any_number(&model);
			period.busy = model_uniform(&model) < 0.1;
			if (model_uniform(&model) < 0.02)
				unavailable = model_uniform(&model) * UINT32_MAX;
			period.unavailable = unavailable;
			rung = tack_adapt_step(&model.adapt, &period);
			assert_int_equal(rung, tack_adapt_step(&twin, &period));
			assert_true(rung < config.rungs);
			assert_true((all & ~unavailable) == 0 || (unavailable >> rung & 1) == 0);
			assert_true(isfinite(latest(&twin).rate_ratio));
		}
	}
}

struct race {
	struct tack_adapt_history history;
	atomic_bool over;
};

/* The fields of a decision follow from its number. */
static void *
decide_without_pause(void *argument)
{
	struct race *race = argument;

	for (uint64_t step = 0; !atomic_load(&race->over); step++) {
		const struct tack_adapt_decision decision = { .period = step,
							      .to = (step + 1) % 31 };

		tack_adapt_history_add(&race->history, &decision);
	}
	return NULL;
}

static void
another_thread_reads_whole_decisions_in_order(void **state)
{
	struct tack_adapt_decision seen[TACK_ADAPT_HISTORY + 1];
	static struct race race;
	unsigned int faults = 0, count;
	pthread_t writer;

	(void)state;
	assert_int_equal(pthread_create(&writer, NULL, decide_without_pause, &race), 0);
	for (unsigned int reads = 0; reads < 300000;) {
		count = tack_adapt_history_read(&race.history, seen, TACK_ADAPT_HISTORY + 1);
		if (count == 0)
			continue;
		reads++;
		for (unsigned int i = 0; i < count; i++)
			faults += seen[i].period != seen[0].period + i ||
				  seen[i].to != (seen[i].period + 1) % 31;
	}
	atomic_store(&race.over, true);
	pthread_join(writer, NULL);
	assert_int_equal(faults, 0);
	assert_int_equal(tack_adapt_history_read(&race.history, seen, TACK_ADAPT_HISTORY + 1),
			 TACK_ADAPT_HISTORY);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(refuses_rungs_that_do_not_exist),
		cmocka_unit_test(records_what_it_measured),
		cmocka_unit_test(a_stall_changes_nothing),
		cmocka_unit_test(leaves_a_withdrawn_rung_and_returns_to_it),
		cmocka_unit_test(any_periods_give_an_available_rung_and_replay_alike),
		cmocka_unit_test(another_thread_reads_whole_decisions_in_order),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
