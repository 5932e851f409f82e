/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Teams whose members run on real threads, and come and go. What they choose is tested on cxsim's
 * cost model, in test_on_the_model.py.
 */

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "no_eal.h"
#include "tuner_team.h"

#define RUNGS 3
#define BURST 32
#define THREADS 4

struct lcore {
	struct tack_tuner tuner;
	uint64_t sent;
};

static const char *const names[] = { "a", "b", "c" };
static const unsigned int packet_ns[RUNGS] = { 30, 20, 10 };

/* It moves by the work of any thread, like a card that takes one burst at a time. */
static _Atomic uint64_t card_time;
static atomic_bool over;

static uint64_t
read_clock(void)
{
	return card_time;
}

static struct tack_tuning
rail_on(const char *card)
{
	struct tack_tuning tuning = { .ladder = { .count = RUNGS, .ordered = true },
				      .names = names };

	memcpy(tuning.card, card, strlen(card));
	return tuning;
}

static void
one_burst(struct lcore *lcore)
{
	struct tack_tuner *tuner = &lcore->tuner;
	const bool timed = tack_tuner_due(tuner) && tack_tuner_look(tuner, read_clock);
	const unsigned int time = BURST * packet_ns[tuner->rung % RUNGS];
	const uint64_t begin = atomic_fetch_add(&card_time, time);

	lcore->sent += BURST;
	if (timed)
		tack_tuner_sample(tuner, &(struct tack_tuner_sample){ .begin = begin,
								      .end = begin + time,
								      .sent = BURST,
								      .bytes = lcore->sent * 64,
								      .usable = (1 << RUNGS) - 1 });
	tack_tuner_count(tuner, BURST + 1, BURST);
}

static void *
send_until_over(void *lcore)
{
	while (!over)
		one_burst(lcore);
	return NULL;
}

static void
rails_of_one_card_form_one_team(void **state)
{
	struct tack_tuning rails[] = { rail_on("x"), rail_on("x"), rail_on("y"), rail_on("") };
	struct tack_tuner tuners[RTE_DIM(rails)][2] = { 0 };

	(void)state;
	for (size_t rail = 0; rail < RTE_DIM(rails); rail++)
		for (uint16_t queue = 0; queue < 2; queue++)
			assert_int_equal(
				tack_tuner_start(&tuners[rail][queue], &rails[rail], queue, 0), 0);
	assert_ptr_equal(tuners[0][0].member->team, tuners[1][1].member->team);
	assert_ptr_not_equal(tuners[0][0].member->team, tuners[2][0].member->team);
	assert_ptr_not_equal(tuners[3][0].member->team, tuners[3][1].member->team);
	for (size_t rail = 0; rail < RTE_DIM(rails); rail++)
		tack_tuning_close(&rails[rail]);
	assert_int_equal(allocations, 0);
}

static void
queues_beyond_a_full_team_form_another(void **state)
{
	static struct tack_tuning rails[TACK_TEAM_SIZE / TACK_MAX_QUEUES + 1];
	struct tack_tuner tuner = { 0 };

	(void)state;
	for (size_t rail = 0; rail < RTE_DIM(rails); rail++) {
		rails[rail] = rail_on("x");
		for (uint16_t queue = 0; queue < TACK_MAX_QUEUES; queue++)
			assert_int_equal(tack_tuner_start(&tuner, &rails[rail], queue, 0), 0);
	}
	assert_int_equal(rails[0].members[0]->team->size, TACK_TEAM_SIZE);
	assert_int_equal(tuner.member->team->size, TACK_MAX_QUEUES);
	for (size_t rail = 0; rail < RTE_DIM(rails); rail++)
		tack_tuning_close(&rails[rail]);
	assert_int_equal(allocations, 0);
}

static void
a_late_queue_starts_on_what_the_team_has_learned(void **state)
{
	struct tack_tuning first = rail_on("x"), second = rail_on("x");
	struct lcore lcores[2] = { 0 };

	(void)state;
	tack_tuner_start(&lcores[0].tuner, &first, 0, 0);
	for (uint64_t end = card_time + 10 * MS; card_time < end;)
		one_burst(&lcores[0]);
	tack_tuner_start(&lcores[1].tuner, &second, 0, 0);
	assert_int_equal(lcores[1].tuner.rung, RUNGS - 1);
	tack_tuning_close(&first);
	assert_int_equal(tack_tuning_setting(&second, 0), RUNGS - 1);
	tack_tuning_close(&second);
}

static void
a_fixed_queue_teaches_nothing_while_the_choosers_are_silent(void **state)
{
	struct tack_tuning stopped = rail_on("x"), running = rail_on("x");
	struct tack_findings before, after;
	struct lcore lcores[2] = { 0 };

	(void)state;
	tack_tuner_start(&lcores[0].tuner, &stopped, 0, 0);
	for (uint64_t end = card_time + 10 * MS; card_time < end;)
		one_burst(&lcores[0]);
	tack_tuning_findings(&stopped, 0, &before);
	tack_tuner_set_mode(&lcores[1].tuner,
			    (struct tack_inline_mode){ .kind = TACK_INLINE_RUNG, .rung = 1 });
	tack_tuner_start(&lcores[1].tuner, &running, 0, 0);
	for (uint64_t end = card_time + 200 * MS; card_time < end;)
		one_burst(&lcores[1]);
	tack_tuning_findings(&stopped, 0, &after);
	assert_int_equal(tack_tuning_setting(&stopped, 0), RUNGS - 1);
	assert_memory_equal(after.rungs, before.rungs, sizeof(after.rungs));
	tack_tuning_close(&stopped);
	tack_tuning_close(&running);
}

/* It ends once the team has found the best rung, and is chiefly for the sanitizers. */
static void
another_port_may_come_and_go_while_threads_send(void **state)
{
	struct tack_tuning rail = rail_on("x");
	static struct lcore lcores[THREADS];
	pthread_t threads[THREADS];
	struct tack_findings found;

	(void)state;
	for (uint16_t i = 0; i < THREADS; i++)
		tack_tuner_start(&lcores[i].tuner, &rail, i, 0);
	for (uint16_t i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, send_until_over, &lcores[i]), 0);
	for (int round = 0; round < 200; round++) {
		struct tack_tuning other = rail_on("x");
		struct lcore visitor = { 0 };

		tack_tuner_start(&visitor.tuner, &other, 0, 0);
		for (int burst = 0; burst < 200; burst++)
			one_burst(&visitor);
		tack_tuning_findings(&other, 0, &found);
		tack_tuning_close(&other);
	}
	do
		tack_tuning_findings(&rail, 0, &found);
	while (found.best != RUNGS - 1);
	over = true;
	for (uint16_t i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	assert_int_equal(rail.members[0]->team->size, THREADS + 1);
	assert_int_equal(rail.members[0]->team->choosers, THREADS);
	tack_tuning_close(&rail);
	assert_int_equal(allocations, 0);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(rails_of_one_card_form_one_team),
		cmocka_unit_test(queues_beyond_a_full_team_form_another),
		cmocka_unit_test(a_late_queue_starts_on_what_the_team_has_learned),
		cmocka_unit_test(a_fixed_queue_teaches_nothing_while_the_choosers_are_silent),
		cmocka_unit_test(another_port_may_come_and_go_while_threads_send),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
