/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Learns up to which length messages go eagerly; for the engine. A rung is a power of two, a period
 * is a run of the sends that a rung could affect, and the rung that gets them out sooner wins.
 */

#include "engine.h"

#define LOWEST_LIMIT ((size_t)1024)
#define FIRST_LIMIT ((size_t)8192)
#define PERIOD_SENDS 32
/* After a change, messages of the old protocol are still under way. */
#define SETTLING_SENDS 8

/* The lowest rung that admits a length above LOWEST_LIMIT. */
static unsigned int
rung_of(size_t length)
{
	return 32 - __builtin_clz((length - 1) / LOWEST_LIMIT);
}

void
tmsg_boundary_init(struct boundary *boundary, int fixed, size_t ceiling, uint64_t seed)
{
	struct tack_adapt_config config = {
		.seed = seed,
		.rungs = rung_of(ceiling) + 1,
		.first = rung_of(MIN(FIRST_LIMIT, ceiling)),
		.ordered = true,
	};

	if (fixed != OPTION_AUTO) {
		boundary->limit = MIN((size_t)fixed, ceiling);
		boundary->floor = MIN(boundary->limit, LOWEST_LIMIT);
		return;
	}
	tack_adapt_init(&boundary->adapt, &config);
	boundary->limit = LOWEST_LIMIT << config.first;
	boundary->floor = LOWEST_LIMIT;
	boundary->ceiling = ceiling;
	boundary->sends = -SETTLING_SENDS;
	boundary->began = now_ns();
}

/*
 * Rungs with no message between them behave alike, so one stands for all: the best, or the lowest.
 */
static uint32_t
distinct_rungs(const struct boundary *boundary)
{
	uint32_t best = UINT32_C(1) << tack_adapt_best(&boundary->adapt);
	uint32_t lowest = boundary->needed | 1;
	uint32_t like_best = UINT32_C(1) << (31 - __builtin_clz(lowest & (2 * best - 1)));

	return (lowest & ~like_best) | best;
}

static void
end_period(struct boundary *boundary, uint64_t time)
{
	size_t limit;

	boundary->period.time = time;
	boundary->period.completed = PERIOD_SENDS;
	/* Callers wait for their messages, so the rate shows the whole cost, at both ends. */
	boundary->period.backlogged = true;
	boundary->period.unavailable = ~distinct_rungs(boundary);
	boundary->needed = 0;
	limit = LOWEST_LIMIT << tack_adapt_step(&boundary->adapt, &boundary->period);
	boundary->period = (struct tack_adapt_period){ 0 };
	boundary->sends = limit == boundary->limit ? 0 : -SETTLING_SENDS;
	boundary->limit = limit;
}

void
tmsg_boundary_count(struct boundary *boundary, size_t length)
{
	uint64_t now;

	boundary->needed |= UINT32_C(1) << rung_of(length);
	if (++boundary->sends > 0)
		boundary->period.bytes += length;
	if (boundary->sends != 0 && boundary->sends != PERIOD_SENDS)
		return;
	now = now_ns();
	if (boundary->sends == 0)
		boundary->period.settling = now - boundary->began;
	else
		end_period(boundary, now - boundary->began);
	boundary->began = now;
}

size_t
tmsg_boundary_best(const struct boundary *boundary)
{
	if (boundary->ceiling == 0)
		return boundary->limit;
	return LOWEST_LIMIT << tack_adapt_best(&boundary->adapt);
}
