/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A long run of traffic that shifts at random. Any packet that is lost or wrong fails its turn;
 * this adds that neither process may grow or count a drop.
 */

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "suite.h"

#define CASE_NAME "soak"
#define MIN_PHASE_TICKS 2
#define MAX_PHASE_TICKS (MAX_TICKS / MAX_PHASES)

static const struct {
	const char *name;
	const char *unit;
	/* Stacks and buffers are touched a page at a time, long after the start. */
	int64_t allowed;
} growths[RESOURCE_COUNT] = {
	[RESOURCE_PRIVATE_KIB] = { "growth in private memory", "KiB", 512 },
	[RESOURCE_MAPPED_KIB] = { "growth in address space", "KiB", 512 },
	[RESOURCE_HEAP_KIB] = { "growth in DPDK's heap", "KiB", 0 },
	[RESOURCE_DESCRIPTORS] = { "growth in descriptors", "count", 0 },
	[RESOURCE_MAPPINGS] = { "growth in mappings", "count", 0 },
	[RESOURCE_MBUFS] = { "growth in mbufs in use", "count", 0 },
	[RESOURCE_DROPS] = { "drops", "count", 0 },
};

struct soak {
	const struct suite *suite;
	struct pair pair;
	struct turn turns[MAX_LINKS];
	int turn_count;
	uint64_t random;
	uint64_t packets;
	/* After the round that warms up. */
	int64_t resources[2][RESOURCE_COUNT];
};

/* Totals span both placements. */
static void
add_total(const struct soak *soak, const char *what, const char *unit, double value)
{
	const struct series_name name = { CASE_NAME, what, unit, ROLE_DERIVED };

	series_add(results_series(soak->suite->results, &name), 0, PLACEMENT_MIXED, value);
}

static int
take_turn(struct soak *soak, struct turn *turn, unsigned int round)
{
	const struct outcome *outcome = &soak->pair.board->outcome;
	unsigned int order[MAX_PHASES];
	int ret;

	bench_shuffle(order, turn->phase_count, &soak->random);
	for (unsigned int i = 0; i < turn->phase_count; i++)
		turn->phases[i] = &soak->suite->cases[order[i]];
	if (round != 0)
		turn->phase_ticks = MIN_PHASE_TICKS + bench_random(&soak->random) %
							      (MAX_PHASE_TICKS - MIN_PHASE_TICKS);
	ret = pair_take_turn(&soak->pair, turn);
	if (ret != 0)
		return ret;
	soak->packets += outcome->packets;
	series_add(suite_series(soak->suite, CASE_NAME, turn->contender, "Mpps"), round,
		   suite_placement(soak->suite, &soak->pair),
		   outcome_mpps(outcome, 0, turn->phase_count * turn->phase_ticks));
	return 0;
}

static int
judge(const struct soak *soak)
{
	int ret = 0;

	for (unsigned int kind = 0; kind < RESOURCE_COUNT; kind++) {
		int64_t growth = INT64_MIN;

		for (unsigned int end = 0; end < 2; end++) {
			int64_t before = kind == RESOURCE_DROPS ? 0 : soak->resources[end][kind];
			int64_t change = soak->pair.board->resources[end][kind] - before;

			growth = change > growth ? change : growth;
		}
		add_total(soak, growths[kind].name, growths[kind].unit, growth);
		if (growth > growths[kind].allowed) {
			bench_error("the soak failed: %s: %" PRId64 " (%s)", growths[kind].name,
				    growth, growths[kind].unit);
			ret = -ENOMEM;
		}
	}
	return ret;
}

static int
run_rounds(struct soak *soak)
{
	struct pace pace = { .suite = soak->suite, .to = 1 };
	int ret = 0;

	for (unsigned int round = 0; ret == 0 && pace_allows(&pace, round); round++) {
		for (int i = 0; i < soak->turn_count && ret == 0; i++)
			ret = take_turn(soak, &soak->turns[i], round);
		if (ret == 0)
			ret = pair_count_usage(&soak->pair);
		if (round == 0)
			memcpy(soak->resources, soak->pair.board->resources,
			       sizeof(soak->resources));
	}
	if (ret != 0)
		return ret;
	add_total(soak, "length", "ns", bench_now_ns() - pace.start_ns);
	add_total(soak, "packets checked", "count", soak->packets);
	return judge(soak);
}

int
suite_run_soak(struct suite *suite)
{
	struct soak soak = { .suite = suite, .random = 1 };
	int ret = 0;

	soak.turn_count = suite_start_phased(suite, CASE_NAME, &soak.pair, soak.turns);
	if (soak.turn_count < 0)
		return soak.turn_count;
	if (soak.turn_count != 0)
		ret = run_rounds(&soak);
	pair_stop(&soak.pair);
	return ret;
}
