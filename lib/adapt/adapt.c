/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The controller's steps. One rung, the holder, carries the traffic. A trial is one period on a
 * rival between two on the holder, so a drift in the load favours neither.
 * tack_adapt.h has the threading rules.
 */

#include <errno.h>
#include <string.h>

#include "adapt_private.h"

/* A packet's fixed work, as bytes. It keeps a shuffled mix of sizes from passing for noise. */
#define PACKET_WEIGHT 256
#define WARM_PERIODS 4 /* to learn the noise before the first trial */
#define CLEAR_LOSS 0.1f

enum phase {
	HOLDING,
	TRYING,	 /* the period now running is the rival's */
	CLOSING, /* it is the holder's, after the rival's */
};

static bool
is_available(const struct tack_adapt *adapt, unsigned int rung)
{
	return (adapt->available >> rung & 1) != 0;
}

static uint32_t
all_rungs(const struct tack_adapt *adapt)
{
	return UINT32_MAX >> (TACK_ADAPT_MAX_RUNGS - adapt->config.rungs);
}

static void
announce(struct tack_adapt *adapt, unsigned int rung, enum tack_adapt_reason reason,
	 const struct tack_adapt_evidence *evidence)
{
	struct tack_adapt_decision decision = {
		.period = adapt->steps,
		.rate_ratio = 1,
		.cost_ratio = 1,
		.mean_bytes = adapt_clamp(adapt->last.value[TACK_ADAPT_SIZE] + 0.5f, 0, INT32_MAX),
		.reason = reason,
		.from = tack_adapt_best(adapt),
		.to = rung,
	};

	if (evidence != NULL) {
		decision.rate_ratio = adapt_ratio(adapt_evidence_mean(evidence, TACK_ADAPT_RATE));
		decision.cost_ratio = adapt_ratio(-adapt_evidence_mean(evidence, TACK_ADAPT_COST));
		decision.trials = evidence->trials;
	}
	adapt->decision = decision;
	adapt->decisions++;
	atomic_store_explicit(&adapt->best, rung, memory_order_relaxed);
}

int
tack_adapt_init(struct tack_adapt *adapt, const struct tack_adapt_config *config)
{
	if (config->rungs > TACK_ADAPT_MAX_RUNGS || config->first >= config->rungs)
		return -EINVAL;
	*adapt = (struct tack_adapt){
		.config = *config,
		.random = config->seed,
		.best = config->first,
		.holder = config->first,
		.former = config->first,
	};
	/* The first period makes the others available, and so due for a trial. */
	adapt->available = UINT32_C(1) << config->first;
	announce(adapt, adapt->holder, TACK_ADAPT_START, NULL);
	return 0;
}

unsigned int
tack_adapt_best(const struct tack_adapt *adapt)
{
	return atomic_load_explicit(&adapt->best, memory_order_relaxed);
}

static void
start_again(struct tack_adapt *adapt)
{
	memset(adapt->evidence, 0, sizeof(adapt->evidence));
	adapt->calm = 0;
	adapt_schedule_survey(adapt);
}

static void
forget_workload(struct tack_adapt *adapt)
{
	adapt->workloads++;
	start_again(adapt);
}

/* The rival has won. Rungs that clearly lost to the old holder need no survey against the new. */
static void
promote(struct tack_adapt *adapt, enum tack_adapt_reason reason)
{
	struct tack_adapt_evidence won = adapt->evidence[adapt->rival];
	uint32_t beaten = UINT32_C(1) << adapt->holder;

	announce(adapt, adapt->rival, reason, &won);
	for (unsigned int rung = 0; rung < adapt->config.rungs; rung++)
		if (adapt_evidence_mean(&adapt->evidence[rung], TACK_ADAPT_RATE) < -CLEAR_LOSS)
			beaten |= UINT32_C(1) << rung;
	adapt->former = adapt->holder;
	adapt->holder = adapt->rival;
	start_again(adapt);
	adapt->unsurveyed &= ~beaten;
	/* Kept, or a rung that lost slowly on rate could win straight back on cost. */
	adapt_evidence_mirror(&won);
	adapt->evidence[adapt->former] = won;
	adapt->tried_at[adapt->former] = adapt->steps;
	adapt_watch_rebase(adapt, &adapt->trial);
	adapt->has_last = false;
}

static float
mean_of_known(float a, float b)
{
	return a > 0 && b > 0 ? (a + b) / 2 : a + b;
}

/*
 * The holder's two periods as one. If they disagree while it is flat out, the slower was probably
 * interrupted.
 */
static struct tack_adapt_sample
baseline(const struct tack_adapt *adapt, const struct tack_adapt_sample *after)
{
	struct tack_adapt_sample both = adapt->last;
	float step = adapt_excess(after->value[TACK_ADAPT_RATE], both.value[TACK_ADAPT_RATE]);

	both.flat_out &= after->flat_out;
	if (both.flat_out && adapt_watch_differs(&adapt->watch[TACK_ADAPT_RATE], step))
		return step > 0 ? *after : both;
	for (unsigned int i = 0; i < TACK_ADAPT_GOALS; i++)
		both.value[i] = mean_of_known(both.value[i], after->value[i]);
	both.backlogged |= after->backlogged;
	return both;
}

static void
close_trial(struct tack_adapt *adapt, const struct tack_adapt_sample *after)
{
	const struct tack_adapt_sample base = baseline(adapt, after);
	const float *theirs = adapt->trial.value, *ours = base.value;
	const float rate = theirs[TACK_ADAPT_RATE];
	float gain[TACK_ADAPT_GOALS] = {
		[TACK_ADAPT_RATE] = adapt_excess(rate, ours[TACK_ADAPT_RATE]),
		[TACK_ADAPT_COST] = adapt_excess(ours[TACK_ADAPT_COST], theirs[TACK_ADAPT_COST]),
	};
	/* Under a paced load a trial loses no packets, but it may still waste cycles. */
	float waste = (theirs[TACK_ADAPT_COST] - ours[TACK_ADAPT_COST]) * rate;
	float loss = 1 - adapt->trial_work / adapt->trial_time / ours[TACK_ADAPT_RATE];
	bool limited = base.flat_out || adapt->trial.flat_out;
	enum tack_adapt_reason reason;

	/* Against a mean of two, a load that comes in clumps would count against every rival. */
	if (!base.flat_out)
		gain[TACK_ADAPT_RATE] = (adapt_excess(rate, adapt->last.value[TACK_ADAPT_RATE]) +
					 adapt_excess(rate, after->value[TACK_ADAPT_RATE])) /
					2;
	adapt->spent.trials += adapt->trial_time;
	adapt->spent.lost += limited ? adapt_clamp(loss, 0, 1) * adapt->trial_time : 0;
	adapt_schedule_charge(adapt, loss > CLEAR_LOSS ? loss : waste);
	adapt->unsurveyed &= ~(UINT32_C(1) << adapt->rival);
	adapt_evidence_add(adapt, adapt->rival, gain, !base.flat_out);
	adapt->evidence[adapt->rival].backlogged = base.backlogged && adapt->trial.backlogged;
	adapt->last = *after;
	if (adapt_evidence_wins(adapt, adapt->rival, &reason))
		promote(adapt, reason);
}

/* Gives up any trial, and forgets the last period, which the next will not adjoin. */
static void
interrupt(struct tack_adapt *adapt)
{
	if (adapt->phase != HOLDING)
		adapt_schedule_charge(adapt, 0.5f);
	adapt->phase = HOLDING;
	adapt->has_last = false;
}

static void
hold(struct tack_adapt *adapt, const struct tack_adapt_sample *sample)
{
	if (adapt_watch_jumped(adapt, sample)) {
		interrupt(adapt);
		forget_workload(adapt);
	}
	adapt->has_last = true;
	if (adapt->phase == CLOSING)
		close_trial(adapt, sample);
	else
		adapt->last = *sample;
	adapt->phase = HOLDING;
	adapt->trial_time = 0;
	adapt->trial_work = 0;
	if (adapt->has_last && adapt->watched >= WARM_PERIODS && adapt_schedule_trial(adapt))
		adapt->phase = TRYING;
}

static void
measure(struct tack_adapt *adapt, const struct tack_adapt_period *period)
{
	float work = (float)period->bytes + (float)period->completed * PACKET_WEIGHT;
	float time = (float)period->time + (float)period->settling;
	struct tack_adapt_sample sample = { .backlogged = period->backlogged,
					    .flat_out = period->backlogged || period->busy };

	sample.value[TACK_ADAPT_RATE] = work / period->time;
	sample.value[TACK_ADAPT_COST] = period->cost / work;
	sample.value[TACK_ADAPT_SIZE] = (float)period->bytes / period->completed;
	adapt->spent.all += time;
	adapt_schedule_earn(adapt, time);
	adapt->trial_time += period->settling;
	adapt->trial_work += period->settled != 0 ? work / period->completed * period->settled
						  : work / period->time * period->settling;
	if (adapt->phase == TRYING) {
		adapt->trial = sample;
		adapt->trial_time += period->time;
		adapt->trial_work += work;
		adapt->phase = CLOSING;
	} else {
		adapt->period_time = period->time;
		adapt_schedule_note_ceiling(adapt, period->saturated);
		hold(adapt, &sample);
	}
}

/* The former holder if it can be had, or else the nearest rung. */
static unsigned int
substitute(const struct tack_adapt *adapt)
{
	uint32_t below = adapt->available & ((UINT32_C(1) << adapt->holder) - 1);

	if (is_available(adapt, adapt->former))
		return adapt->former;
	return below != 0 ? 31 - __builtin_clz(below) : __builtin_ctz(adapt->available);
}

/* Returns false if the period's rung is gone, which leaves its figures meaningless. */
static bool
update_ladder(struct tack_adapt *adapt, uint32_t unavailable)
{
	uint32_t available = all_rungs(adapt) & ~unavailable;
	unsigned int withdrawn = adapt->holder;

	if (available == 0)
		return false;
	adapt->unsurveyed |= available & ~adapt->available;
	adapt->available = available;
	if (is_available(adapt, adapt->holder))
		return adapt->phase == HOLDING || is_available(adapt, adapt->rival);
	adapt->holder = substitute(adapt);
	adapt->former = withdrawn;
	start_again(adapt);
	announce(adapt, adapt->holder, TACK_ADAPT_UNAVAILABLE, NULL);
	return false;
}

unsigned int
tack_adapt_step(struct tack_adapt *adapt, const struct tack_adapt_period *period)
{
	bool usable = update_ladder(adapt, period->unavailable) && !period->changed;

	adapt->overdraws |= period->changed;
	if (period->changed)
		forget_workload(adapt);
	if (!usable || period->time == 0 || period->completed == 0)
		interrupt(adapt);
	else
		measure(adapt, period);
	adapt->steps++;
	return adapt->phase == TRYING ? adapt->rival : tack_adapt_best(adapt);
}

bool
tack_adapt_is_settled(const struct tack_adapt *adapt)
{
	return adapt->phase == HOLDING && adapt_schedule_is_idle(adapt);
}
