/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Runs each case against each contender. A round gives every such cell one short turn, in shuffled
 * order, with a case's turns kept together so that its ratios compare like with like.
 */

#include <errno.h>
#include <limits.h>
#include <stdlib.h>

#include "bench.h"
#include "suite.h"

/* The first round is longer, since it also faults the pages in. */
#define WARM_ROUND_MS 30

struct cell {
	/* Without a contender, the cell is not run. */
	struct turn turn;
	struct pair *pair;
	struct series *row, *p99_row;
	/* Where the cores were in its last labelled turn, and the turns that followed a move. */
	enum placement last_placement;
	struct series after_move;
};

/* As many cases as DPDK has ports for. */
struct batch {
	const struct suite *suite;
	size_t first_case, case_count;
	/* By case, then contender. */
	struct cell *cells;
	struct pair pair;
	/* For links that exchange or lend buffers, which beside the peers' ports would copy. */
	struct pair apart;
	uint64_t random;
};

static const char *
unit_of(const struct workload *workload, const struct contender *contender)
{
	if (contender->setup.medium == MEDIUM_RING)
		return "cycles";
	if (workload->offloads == OFFLOADS_TSO)
		return "Gbit/s";
	return workload->round_trip ? "ns" : "Mpps";
}

/* Auto with lending is worth its time only where nobody reads the payload. */
static bool
is_left_out(const struct suite *suite, const struct contender *contender,
	    const struct workload *workload)
{
	if (suite->contenders_named)
		return false;
	return contender_objection(contender, workload) != NULL ||
	       (contender->group == GROUP_AUTO && contender->lends && !workload->heads_only);
}

static int
plan_cell(struct batch *batch, struct cell *cell, const struct workload *workload,
	  const struct contender *contender)
{
	const struct settings *settings = batch->suite->settings;
	struct link wanted = {
		.setup = contender->setup,
		.jumbo = workload->jumbo,
		.offloads = workload->offloads,
		.tcp = workload->tcp,
	};
	int link = 0;

	cell->pair = setup_attaches(&contender->setup) ? &batch->apart : &batch->pair;
	if (is_left_out(batch->suite, contender, workload) ||
	    contender_objection(contender, workload) != NULL)
		return 0;
	/* A controller keeps to one case, as it would in an application with steady traffic. */
	if (contender->setup.medium == MEDIUM_TACK && contender->group != GROUP_FIXED)
		wanted.reserved_for = workload;
	if (contender->setup.medium != MEDIUM_BARE)
		link = plan_link(&cell->pair->plan, &wanted);
	if (link < 0)
		return link;
	cell->last_placement = PLACEMENT_MIXED;
	cell->turn = (struct turn){
		.contender = contender,
		.link = link,
		.phases = { workload },
		.phase_count = 1,
		.phase_ticks = settings->warm_ms + settings->turn_ms,
		.warm_ticks = settings->warm_ms,
	};
	return 0;
}

static int
plan_batch(struct batch *batch)
{
	const struct suite *suite = batch->suite;
	const size_t width = suite->contenders.count;

	batch->apart.plan = batch->pair.plan = suite->settings->plan;
	for (size_t c = 0; batch->first_case + c < suite->case_count; c++) {
		unsigned int links_before = batch->pair.plan.link_count;
		unsigned int apart_before = batch->apart.plan.link_count;
		int ret = 0;

		for (size_t i = 0; i < width && ret == 0; i++)
			ret = plan_cell(batch, &batch->cells[c * width + i],
					&suite->cases[batch->first_case + c],
					&suite->contenders.items[i]);
		if (ret != 0) {
			batch->pair.plan.link_count = links_before;
			batch->apart.plan.link_count = apart_before;
			break;
		}
		batch->case_count++;
	}
	if (batch->case_count != 0)
		return 0;
	bench_error("these contenders need more than DPDK's %d ports", MAX_LINKS);
	return -ENOSPC;
}

/* Gives a cell its rows, now that it is known whether its link came up. */
static void
open_cell(struct batch *batch, struct cell *cell, const struct workload *workload,
	  const struct contender *contender)
{
	const char *reason = contender_objection(contender, workload);

	if (is_left_out(batch->suite, contender, workload))
		return;
	cell->row =
		suite_series(batch->suite, workload->name, contender, unit_of(workload, contender));
	if (reason == NULL && contender->setup.medium != MEDIUM_BARE)
		reason = cell->pair->plan.links[cell->turn.link].refusal;
	if (reason != NULL && reason[0] != '\0') {
		series_skip(cell->row, reason);
		cell->turn.contender = NULL;
	} else if (workload->round_trip) {
		char *name = bench_format("%s p99", workload->name);

		cell->p99_row = suite_series(batch->suite, name, contender, "ns");
		free(name);
	}
}

static void
record_growth(const struct suite *suite, const struct cell *cell, const double *figures,
	      unsigned int round, enum placement placement)
{
	static const struct {
		const char *name, *unit;
	} rows[GROWTH_FIGURES] = {
		[GROWTH_RATE] = { "creating them all", "k/s" },
		[GROWTH_EARLY_RATE] = { "creating from 10,000 on", "k/s" },
		[GROWTH_LATE_RATE] = { "creating the last 10,000", "k/s" },
		[GROWTH_BYTES] = { "memory of a rule", "bytes" },
	};

	for (unsigned int i = 0; i < GROWTH_FIGURES; i++)
		series_add(suite_series(suite, rows[i].name, cell->turn.contender, rows[i].unit),
			   round, placement, figures[i]);
}

static void
record(struct batch *batch, struct cell *cell, unsigned int round)
{
	const struct outcome *outcome = &cell->pair->board->outcome;
	const struct workload *workload = cell->turn.phases[0];
	enum placement placement = suite_placement(batch->suite, cell->pair);
	const struct rule_set *rules = cell->turn.contender->setup.rules;
	double value;

	if (cell->p99_row != NULL) {
		value = outcome->median_ns;
		series_add(cell->p99_row, round, placement, outcome->p99_ns);
	} else if (cell->turn.contender->setup.medium == MEDIUM_RING) {
		value = outcome->cycles;
	} else if (workload->tcp) {
		value = outcome->gbits;
	} else {
		value = outcome_mpps(outcome, cell->turn.warm_ticks, cell->turn.phase_ticks);
		if (workload->offloads == OFFLOADS_TSO)
			value *= workload->mean_len * CHAR_BIT / 1e3;
	}
	series_add(cell->row, round, placement, value);
	if (rules != NULL && rules->grows_to != 0)
		record_growth(batch->suite, cell, outcome->growth, round, placement);
	if (cell->turn.contender->setup.tack_taps)
		series_add(suite_series(batch->suite, "idle", cell->turn.contender, "%"), round,
			   placement, outcome->idle_percent);
	if (placement == PLACEMENT_MIXED)
		return;
	if (cell->last_placement != PLACEMENT_MIXED && cell->last_placement != placement)
		series_add(&cell->after_move, round, placement, value);
	cell->last_placement = placement;
}

static int
run_cell(struct batch *batch, struct cell *cell, unsigned int round)
{
	struct turn turn = cell->turn;
	int ret;

	if (turn.contender == NULL)
		return 0;
	if (round == 0 && turn.phase_ticks < WARM_ROUND_MS && !turn.phases[0]->tcp)
		turn.phase_ticks = WARM_ROUND_MS;
	ret = pair_take_turn(cell->pair, &turn);
	if (ret == 0 && round != 0)
		record(batch, cell, round);
	return ret;
}

static int
run_round(struct batch *batch, unsigned int round)
{
	const size_t width = batch->suite->contenders.count;
	unsigned int *cases = bench_alloc((batch->case_count + width) * sizeof(*cases));
	unsigned int *contenders = cases + batch->case_count;
	int ret = 0;

	bench_shuffle(cases, batch->case_count, &batch->random);
	for (size_t c = 0; c < batch->case_count && ret == 0; c++) {
		bench_shuffle(contenders, width, &batch->random);
		for (size_t i = 0; i < width && ret == 0; i++)
			ret = run_cell(batch, &batch->cells[cases[c] * width + contenders[i]],
				       round);
	}
	free(cases);
	return ret;
}

/* Pools, over all cases, auto's first turns after the cores moved. */
static void
derive_after_move(const struct suite *suite, struct cell *cell, struct series *const *rows)
{
	const struct contender *contender = cell->turn.contender;
	char *label = bench_format("%s / best fixed", contender->name);
	const struct series_name name = { "after the cores move", label, "ratio", ROLE_DERIVED };

	cell->after_move.name = cell->row->name;
	for (enum placement placement = 0; placement < PLACEMENT_MIXED; placement++) {
		const struct series *best =
			suite_best(suite, rows, contender, GROUP_FIXED, placement);

		if (best != NULL && series_turns(&cell->after_move, placement) != 0)
			suite_compare(results_series(suite->results, &name), &cell->after_move,
				      best, placement);
	}
	free(label);
}

static void
derive_case(const struct suite *suite, struct cell *cells)
{
	const size_t width = suite->contenders.count;
	struct series **rows = bench_alloc(width * sizeof(*rows));

	for (size_t i = 0; i < width; i++)
		rows[i] = cells[i].row;
	suite_derive(suite, rows);
	for (size_t i = 0; i < width; i++) {
		if (cells[i].after_move.count != 0 && cells[i].turn.contender->group == GROUP_AUTO)
			derive_after_move(suite, &cells[i], rows);
		free(cells[i].after_move.samples);
	}
	free(rows);
}

static int
run_batch(struct batch *batch)
{
	const struct suite *suite = batch->suite;
	const size_t width = suite->contenders.count;
	struct pace pace = {
		.suite = suite,
		.from = (double)batch->first_case / suite->case_count,
		.to = (double)(batch->first_case + batch->case_count) / suite->case_count,
	};
	bool any_runs = false;
	int ret = pair_start(&batch->pair);
	const bool two_pairs = ret == 0 && batch->apart.plan.link_count != 0;

	if (two_pairs)
		ret = pair_start(&batch->apart);
	for (size_t i = 0; i < batch->case_count * width && ret == 0; i++) {
		open_cell(batch, &batch->cells[i], &suite->cases[batch->first_case + i / width],
			  &suite->contenders.items[i % width]);
		any_runs |= batch->cells[i].turn.contender != NULL;
	}
	for (unsigned int round = 0; ret == 0 && any_runs && pace_allows(&pace, round); round++)
		ret = run_round(batch, round);
	if (two_pairs)
		pair_stop(&batch->apart);
	pair_stop(&batch->pair);
	for (size_t c = 0; c < batch->case_count; c++)
		derive_case(suite, &batch->cells[c * width]);
	return ret;
}

int
suite_run_cases(struct suite *suite)
{
	int ret = 0;

	for (size_t done = 0; done < suite->case_count && ret == 0;) {
		struct batch batch = {
			.suite = suite,
			.first_case = done,
			.cells = bench_alloc(suite->case_count * suite->contenders.count *
					     sizeof(struct cell)),
			.random = bench_now_ns(),
		};

		ret = plan_batch(&batch);
		if (ret == 0)
			ret = run_batch(&batch);
		done += batch.case_count;
		free(batch.cells);
	}
	return ret;
}
