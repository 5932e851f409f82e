/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* boundary.h says what this learns, and who may call it. */

#include "boundary.h"

/* After a change, sends of the old kind are still under way for this share of a period. */
#define SETTLING_SHARE 4
#define LONGEST_GAP_NS UINT64_C(30000)
#define LEFT_OUT_NS 1000 /* what stands in for a longer one */

/* The lowest rung that admits a length above the floor. */
static unsigned int
rung_of(const struct boundary *boundary, size_t length)
{
	return 32 - __builtin_clz((length - 1) / boundary->floor);
}

void
tmsg_boundary_init(struct boundary *boundary, const struct boundary_config *config)
{
	struct tack_adapt_config ladder = { .seed = config->seed, .ordered = true };

	if (config->fixed != OPTION_AUTO || config->highest <= config->lowest) {
		boundary->limit = MIN((size_t)config->fixed, config->highest);
		boundary->floor = MIN(boundary->limit, config->lowest);
		return;
	}
	boundary->limit = MIN(config->first, config->highest);
	boundary->floor = config->lowest;
	boundary->ceiling = config->highest;
	boundary->period_sends = config->period_sends;
	boundary->sends = -config->period_sends / SETTLING_SHARE;
	boundary->last = now_ns();
	ladder.rungs = rung_of(boundary, boundary->ceiling) + 1;
	ladder.first = rung_of(boundary, boundary->limit);
	tack_adapt_init(&boundary->adapt, &ladder);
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
	boundary->period.completed = boundary->period_sends;
	/* Callers wait for their messages, so the rate shows the whole cost, at both ends. */
	boundary->period.backlogged = true;
	boundary->period.unavailable = ~distinct_rungs(boundary);
	boundary->needed = 0;
	limit = boundary->floor << tack_adapt_step(&boundary->adapt, &boundary->period);
	boundary->period = (struct tack_adapt_period){ 0 };
	boundary->sends = limit == boundary->limit ? 0 : -boundary->period_sends / SETTLING_SHARE;
	boundary->limit = limit;
}

/* True if the send ends a period, or the settling before one. */
static bool
add_send(struct boundary *boundary, size_t length)
{
	boundary->needed |= UINT32_C(1) << rung_of(boundary, length);
	if (++boundary->sends > 0)
		boundary->period.bytes += length;
	return boundary->sends == 0 || boundary->sends == boundary->period_sends;
}

static void
end_run(struct boundary *boundary)
{
	if (boundary->sends == 0)
		boundary->period.settling = boundary->time;
	else
		end_period(boundary, boundary->time);
	boundary->time = 0;
}

void
tmsg_boundary_count(struct boundary *boundary, size_t length)
{
	if (!add_send(boundary, length))
		return;
	boundary->time = now_ns() - boundary->last;
	boundary->last += boundary->time;
	end_run(boundary);
}

void
tmsg_boundary_sent(struct boundary *boundary, size_t length, uint64_t now)
{
	uint64_t gap = now - boundary->last;

	boundary->time += gap <= LONGEST_GAP_NS ? gap : LEFT_OUT_NS;
	boundary->last = now;
	if (add_send(boundary, length))
		end_run(boundary);
}

void
tmsg_boundary_released(struct boundary *boundary, uint64_t now)
{
	/* To wait for a receiver that is late is a cost of the rendezvous, up to a point. */
	boundary->time += MIN(now - boundary->last, LONGEST_GAP_NS);
	boundary->last = now;
}

size_t
tmsg_boundary_best(const struct boundary *boundary)
{
	if (boundary->ceiling == 0)
		return boundary->limit;
	return boundary->floor << tack_adapt_best(&boundary->adapt);
}
