/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Runs traffic that shifts from case to case without a break. It shows whether auto beats every
 * fixed setting over the whole run, and how soon it recovers from each change.
 */

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "bench.h"
#include "suite.h"

#define CASE_NAME "shifting"
#define PHASE_TICKS 40
/* Auto has recovered once it keeps this share of the best fixed setting's rate, over a window. */
#define RECOVERED_SHARE 0.95
#define WINDOW_TICKS 3

_Static_assert(PHASE_TICKS <= MAX_TICKS / MAX_PHASES, "a turn's marks must fit the board");

struct runner {
	struct turn turn;
	struct series *row;
	/* This round's. */
	struct outcome outcome;
	enum placement placement;
	/* Each tick's rate, over all rounds. */
	struct series ticks[MAX_TICKS];
};

static const char *
objection_to(const struct suite *suite, const struct contender *contender)
{
	const char *reason = NULL;

	if (contender->setup.medium == MEDIUM_RING || contender->setup.medium == MEDIUM_BARE ||
	    contender->setup.rx_queues > 1)
		return "shifting traffic needs a link with one queue";
	for (size_t i = 0; i < suite->case_count && reason == NULL; i++)
		reason = contender_objection(contender, &suite->cases[i]);
	return reason;
}

static int
make_phases(const struct suite *suite, struct turn *turn, bool *jumbo)
{
	if (suite->case_count > MAX_PHASES) {
		bench_error("the suite %s takes at most %d cases", suite->name, MAX_PHASES);
		return -EINVAL;
	}
	*turn = (struct turn){ .phase_count = suite->case_count, .phase_ticks = PHASE_TICKS };
	for (size_t i = 0; i < suite->case_count; i++) {
		if (suite->cases[i].round_trip || suite->cases[i].crossings != 0 ||
		    suite->cases[i].offloads != OFFLOADS_NONE) {
			bench_error("the suite %s takes no round trips, chains or offloads",
				    suite->name);
			return -EINVAL;
		}
		turn->phases[i] = &suite->cases[i];
		*jumbo |= suite->cases[i].jumbo;
	}
	return 0;
}

static int
plan_turns(struct suite *suite, const char *case_name, struct plan *plan, struct turn *turns)
{
	struct link wanted = { 0 };
	struct turn turn;
	int count = 0;

	if (make_phases(suite, &turn, &wanted.jumbo) != 0)
		return -EINVAL;
	*plan = suite->settings->plan;
	for (size_t i = 0; i < suite->contenders.count; i++) {
		const struct contender *contender = &suite->contenders.items[i];
		const char *reason = objection_to(suite, contender);
		struct series *row = suite_series(suite, case_name, contender, "Mpps");

		if (reason != NULL) {
			series_skip(row, reason);
			continue;
		}
		wanted.setup = contender->setup;

		int link = plan_link(plan, &wanted);

		if (link < 0 || count == MAX_LINKS) {
			bench_error("the suite %s takes at most %d contenders", suite->name,
				    MAX_LINKS);
			return -ENOSPC;
		}
		turn.contender = contender;
		turn.link = link;
		turns[count++] = turn;
	}
	return count;
}

int
suite_start_phased(struct suite *suite, const char *case_name, struct pair *pair,
		   struct turn turns[MAX_LINKS])
{
	int planned = plan_turns(suite, case_name, &pair->plan, turns), count = 0;

	if (planned < 0)
		return planned;
	if (pair_start(pair) != 0) {
		pair_stop(pair);
		return -EIO;
	}
	for (int i = 0; i < planned; i++) {
		const char *refusal = pair->plan.links[turns[i].link].refusal;

		if (refusal[0] == '\0')
			turns[count++] = turns[i];
		else
			series_skip(suite_series(suite, case_name, turns[i].contender, "Mpps"),
				    refusal);
	}
	return count;
}

static double
phase_mpps(const struct runner *runner, unsigned int phase)
{
	return outcome_mpps(&runner->outcome, phase * PHASE_TICKS, (phase + 1) * PHASE_TICKS);
}

static void
record(struct runner *runner, unsigned int round)
{
	const unsigned int phases = runner->turn.phase_count;
	double log_sum = 0;

	/* The geometric mean, or the case with the smallest packets would decide alone. */
	for (unsigned int phase = 0; phase < phases; phase++)
		log_sum += log(phase_mpps(runner, phase));
	series_add(runner->row, round, runner->placement, exp(log_sum / phases));
	for (unsigned int tick = 0; tick < phases * PHASE_TICKS; tick++)
		series_add(&runner->ticks[tick], round, runner->placement,
			   outcome_mpps(&runner->outcome, tick, tick + 1));
}

/* The time from a phase's start to the first window at this rate; the whole phase if none is. */
static double
time_to_reach(const struct outcome *outcome, unsigned int phase, double mpps)
{
	const unsigned int first = phase * PHASE_TICKS, last = first + PHASE_TICKS;
	unsigned int tick = first;

	while (tick + WINDOW_TICKS <= last &&
	       outcome_mpps(outcome, tick, tick + WINDOW_TICKS) < mpps)
		tick++;
	if (tick + WINDOW_TICKS > last)
		tick = last;
	return outcome->marks[tick].ns - outcome->marks[first].ns;
}

/* The best rate of a fixed setting in this round, or zero unless all had the subject's placement.
 */
static double
best_fixed_mpps(const struct runner *runners, int count, const struct runner *subject,
		unsigned int phase)
{
	double best = 0;

	for (int i = 0; i < count; i++) {
		const struct contender *contender = runners[i].turn.contender;

		if (contender->group != GROUP_FIXED ||
		    (contender->lends && !subject->turn.contender->lends))
			continue;
		if (runners[i].placement != subject->placement)
			return 0;
		best = fmax(best, phase_mpps(&runners[i], phase));
	}
	return best;
}

static void
record_recovery(const struct suite *suite, const struct runner *runners, int count,
		const struct runner *subject, unsigned int round)
{
	for (unsigned int phase = 0; phase < subject->turn.phase_count; phase++) {
		double best = best_fixed_mpps(runners, count, subject, phase);

		if (best == 0)
			return;

		char *label = bench_format("%s, to %s", subject->turn.contender->name,
					   subject->turn.phases[phase]->name);
		const struct series_name name = { "recovery", label, "ns", ROLE_DERIVED };

		series_add(results_series(suite->results, &name), round, subject->placement,
			   time_to_reach(&subject->outcome, phase, RECOVERED_SHARE * best));
		free(label);
	}
}

static int
run_round(const struct suite *suite, struct pair *pair, struct runner *runners, int count,
	  unsigned int round)
{
	uint64_t random = bench_now_ns();
	unsigned int order[MAX_LINKS];

	bench_shuffle(order, count, &random);
	for (int i = 0; i < count; i++) {
		struct runner *runner = &runners[order[i]];
		int ret = pair_take_turn(pair, &runner->turn);

		if (ret != 0)
			return ret;
		if (round == 0)
			continue;
		runner->outcome = pair->board->outcome;
		runner->placement = suite_placement(suite, pair);
		record(runner, round);
	}
	for (int i = 0; i < count && round != 0; i++)
		if (runners[i].turn.contender->group == GROUP_AUTO)
			record_recovery(suite, runners, count, &runners[i], round);
	return 0;
}

static void
write_time_series(FILE *out, const struct runner *runner, enum placement placement)
{
	size_t turns = series_turns(runner->row, placement);

	for (unsigned int tick = 0; turns != 0 && tick < runner->turn.phase_count * PHASE_TICKS;
	     tick++) {
		results_write_field(out, runner->turn.phases[tick / PHASE_TICKS]->name);
		fputc(',', out);
		results_write_field(out, runner->turn.contender->name);
		fprintf(out, ",Mpps,%.8g,%s,%zu,%u\n",
			series_quantile(&runner->ticks[tick], placement, 0.5),
			placement_name(placement), turns, tick * TICK_NS);
	}
}

static void
finish(const struct suite *suite, struct runner *runners, int count)
{
	struct series **rows = bench_alloc(suite->contenders.count * sizeof(*rows));
	FILE *out = suite->settings->time_series;

	if (out != NULL)
		fputs("case,contender,unit,median,placement,turns,time_ns\n", out);
	for (int i = 0; i < count; i++) {
		rows[runners[i].turn.contender - suite->contenders.items] = runners[i].row;
		for (enum placement placement = 0; out != NULL && placement < PLACEMENT_COUNT;
		     placement++)
			write_time_series(out, &runners[i], placement);
		for (unsigned int tick = 0; tick < MAX_TICKS; tick++)
			free(runners[i].ticks[tick].samples);
	}
	suite_derive(suite, rows);
	free(rows);
}

int
suite_run_shifting(struct suite *suite)
{
	struct pace pace = { .suite = suite, .to = 1 };
	struct turn turns[MAX_LINKS];
	struct pair pair = { 0 };
	int count = suite_start_phased(suite, CASE_NAME, &pair, turns), ret = 0;

	if (count < 0)
		return count;

	struct runner *runners = bench_alloc(count * sizeof(*runners));

	for (int i = 0; i < count; i++) {
		runners[i].turn = turns[i];
		runners[i].row = suite_series(suite, CASE_NAME, turns[i].contender, "Mpps");
	}
	for (unsigned int round = 0; ret == 0 && count != 0 && pace_allows(&pace, round); round++)
		ret = run_round(suite, &pair, runners, count, round);
	pair_stop(&pair);
	finish(suite, runners, count);
	free(runners);
	return ret;
}
