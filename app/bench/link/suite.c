/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What the suites share: their pace, their rows and the figures derived from those. */

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "suite.h"

bool
pace_allows(struct pace *pace, unsigned int round)
{
	const struct suite *suite = pace->suite;
	unsigned int rounds = suite->settings->rounds;
	double done;

	if (round <= 1) {
		pace->start_ns = bench_now_ns();
		done = 0;
	} else if (rounds != 0) {
		done = (round - 1.0) / rounds;
	} else {
		done = (bench_now_ns() - pace->start_ns) /
		       (BENCH_NS_PER_S * suite->seconds * (pace->to - pace->from));
	}
	bench_progress(suite->name, pace->from + fmin(done, 1) * (pace->to - pace->from));
	return done < 1;
}

struct series *
suite_series(const struct suite *suite, const char *case_name, const struct contender *contender,
	     const char *unit)
{
	struct series_name name = { case_name, contender->name, unit, ROLE_OTHER };

	if (contender->setup.medium == MEDIUM_RING)
		name.role = ROLE_DERIVED;
	else if (contender->group == GROUP_PEERS)
		name.role = ROLE_PEER;
	else if (contender->group == GROUP_AUTO || contender->group == GROUP_EXCHANGE)
		name.role = ROLE_SUBJECT;
	return results_series(suite->results, &name);
}

enum placement
suite_placement(const struct suite *suite, const struct pair *pair)
{
	const struct outcome *outcome = &pair->board->outcome;
	enum placement placement = placement_of(outcome->before_ns, outcome->after_ns);

	if (placement != PLACEMENT_MIXED)
		results_add_round_trip(suite->results, placement, outcome->before_ns);
	return placement;
}

const struct series *
suite_best(const struct suite *suite, struct series *const *rows, const struct contender *contender,
	   enum group group, enum placement placement)
{
	const struct series *best = NULL;

	for (size_t i = 0; i < suite->contenders.count; i++) {
		const struct contender *other = &suite->contenders.items[i];

		/* The controller may pick lending only where the user allows it. */
		if (rows[i] != NULL && other->group == group &&
		    (contender->lends || !other->lends) && series_beats(rows[i], best, placement))
			best = rows[i];
	}
	return best;
}

static void
compare_samples(struct series *out, const struct series *row, const struct sample *ours,
		const struct sample *theirs)
{
	double value = ours->value / theirs->value;

	if (strcmp(row->name.unit, "cycles") == 0)
		value = ours->value - theirs->value;
	else if (strcmp(row->name.unit, "ns") == 0)
		value = 1 / value;
	series_add(out, ours->round, ours->placement, value);
}

void
suite_compare(struct series *out, const struct series *row, const struct series *base,
	      enum placement placement)
{
	size_t at = 0;

	for (size_t i = 0; base != NULL && i < row->count; i++) {
		const struct sample *ours = &row->samples[i];

		while (at < base->count && base->samples[at].round < ours->round)
			at++;
		if (at < base->count && base->samples[at].round == ours->round &&
		    base->samples[at].placement == placement && ours->placement == placement)
			compare_samples(out, row, ours, &base->samples[at]);
	}
}

static void
derive(const struct suite *suite, const struct series *row, const struct series *base,
       const char *base_name, enum placement placement)
{
	if (base == NULL || series_turns(row, placement) == 0)
		return;

	bool difference = strcmp(row->name.unit, "cycles") == 0;
	char *label =
		bench_format("%s %c %s", row->name.contender, difference ? '-' : '/', base_name);
	const struct series_name name = { row->name.case_name, label,
					  difference ? "cycles" : "ratio", ROLE_DERIVED };

	suite_compare(results_series(suite->results, &name), row, base, placement);
	free(label);
}

static void
derive_for(const struct suite *suite, struct series *const *rows, size_t index,
	   enum placement placement)
{
	const struct contender *contender = &suite->contenders.items[index];

	if (contender->group == GROUP_AUTO) {
		derive(suite, rows[index],
		       suite_best(suite, rows, contender, GROUP_FIXED, placement), "best fixed",
		       placement);
		derive(suite, rows[index],
		       suite_best(suite, rows, contender, GROUP_LIMIT, placement), "limit",
		       placement);
	}
	for (size_t i = 0; contender->baseline != NULL && i < suite->contenders.count; i++)
		if (strcmp(suite->contenders.items[i].name, contender->baseline) == 0)
			derive(suite, rows[index], rows[i], contender->baseline, placement);
}

void
suite_derive(const struct suite *suite, struct series *const *rows)
{
	for (size_t i = 0; i < suite->contenders.count; i++)
		for (enum placement placement = 0; placement < PLACEMENT_COUNT; placement++)
			if (rows[i] != NULL)
				derive_for(suite, rows, i, placement);
}
