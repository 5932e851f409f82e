/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Which rung to try, and when. Trials are paid for by the time that they lose, from two budgets:
 * a routine one keeps every rung under review, and an urgent one, which may be spent in a rush,
 * answers jumps and pursues likely winners. Stepping thread only.
 */

#include "adapt_private.h"

#define ROUTINE_SHARE 0.02f
/* A controller that rests has half that share after so many trials, and at last an eighth. */
#define CALM_TRIALS 4
#define MOST_CALM (7 * CALM_TRIALS)
#define URGENT_SHARE 0.015f
#define URGENT_RESERVE 32 /* periods; undecided rungs may use half */
#define OVERDRAFT 4	  /* reserves, for a change that is certain */
#define LEAST_LOSS 0.1f	  /* even an equal rung costs two switches */
#define FORMER_WEIGHT 2	  /* workloads and placements come back */
#define CEILING_MEMORY 32 /* periods */
#define CEILING_PROOF 2

/* SplitMix64's step and mix. */
static bool
toss(struct tack_adapt *adapt)
{
	uint64_t bits = adapt->random += UINT64_C(0x9e3779b97f4a7c15);

	bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
	return ((bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb)) >> 63;
}

static unsigned int
rungs_from_holder(const struct tack_adapt *adapt, unsigned int rung)
{
	const uint32_t between = ((UINT32_C(1) << rung) - 1) ^ ((UINT32_C(1) << adapt->holder) - 1);

	return adapt->config.ordered ? __builtin_popcount(between & adapt->available) : 1;
}

void
adapt_schedule_note_ceiling(struct tack_adapt *adapt, bool saturated)
{
	if (saturated)
		adapt->ceiling += adapt->ceiling < CEILING_MEMORY;
	else
		adapt->ceiling -= adapt->ceiling > 0;
}

/* At a ceiling a higher rung could only cost more, so it is not even tried. */
static uint32_t
rivals(const struct tack_adapt *adapt)
{
	if (adapt->config.ordered && adapt->ceiling >= CEILING_PROOF)
		return adapt->available & ((UINT32_C(1) << adapt->holder) - 1);
	return adapt->available & ~(UINT32_C(1) << adapt->holder);
}

/* Marks every rival; on an ordered ladder, the ends and those 1, 2, 4... rungs away. */
void
adapt_schedule_survey(struct tack_adapt *adapt)
{
	adapt->unsurveyed = 0;
	for (unsigned int rung = 0; rung < adapt->config.rungs; rung++) {
		unsigned int gap = rungs_from_holder(adapt, rung);

		if ((gap & (gap - 1)) == 0 || rung == 0 || adapt->available >> rung == 1 ||
		    rung == adapt->former)
			adapt->unsurveyed |= UINT32_C(1) << rung;
	}
}

void
adapt_schedule_earn(struct tack_adapt *adapt, float time)
{
	const float share = ROUTINE_SHARE * CALM_TRIALS / (CALM_TRIALS + adapt->calm);

	/* A little routine credit is kept, since a trial that is due waits for a toss. */
	adapt->routine_debt = adapt_max(adapt->routine_debt - share * time, -share * 4 * time);
	adapt->urgent_debt = adapt_max(adapt->urgent_debt - URGENT_SHARE * time, 0);
}

/* The trial lost this share of its time. */
void
adapt_schedule_charge(struct tack_adapt *adapt, float loss)
{
	float *debt = adapt->urgent ? &adapt->urgent_debt : &adapt->routine_debt;

	*debt += adapt_clamp(loss, LEAST_LOSS, 1) *
		 adapt_max(adapt->trial_time, adapt->period_time / 2);
	adapt->tried_at[adapt->rival] = adapt->steps;
	adapt->calm += adapt->config.rests && !adapt->urgent && adapt->calm < MOST_CALM;
}

static float
staleness(const struct tack_adapt *adapt, unsigned int rung)
{
	float age = adapt->steps - adapt->tried_at[rung];

	return rung == adapt->former ? age * FORMER_WEIGHT : age / rungs_from_holder(adapt, rung);
}

/* Long strides first: a win there saves the short ones. */
static float
survey_rank(const struct tack_adapt *adapt, unsigned int rung)
{
	return rung == adapt->former ? TACK_ADAPT_MAX_RUNGS : rungs_from_holder(adapt, rung);
}

/* The gain that the rung may yet prove to have, so that the likeliest winner gets the trials. */
static float
hope(const struct tack_adapt *adapt, unsigned int rung)
{
	const struct tack_adapt_evidence *evidence = &adapt->evidence[rung];

	/* If the device keeps its rate on several lower rungs, go straight to the lowest. */
	if (rung < adapt->holder && adapt_evidence_device_limits(adapt, rung))
		return rungs_from_holder(adapt, rung);
	return adapt_evidence_mean(evidence, TACK_ADAPT_RATE) +
	       adapt_evidence_mean(evidence, TACK_ADAPT_COST) / 4 +
	       2 * adapt->watch[TACK_ADAPT_RATE].noise / sqrtf(evidence->trials);
}

/* Makes the candidate that ranks highest the rival. */
static bool
pick(struct tack_adapt *adapt, uint32_t candidates,
     float (*rank)(const struct tack_adapt *, unsigned int))
{
	float highest = -INFINITY;

	for (uint32_t left = candidates; left != 0; left &= left - 1) {
		unsigned int rung = __builtin_ctz(left);
		float value = rank(adapt, rung);

		if (value > highest) {
			highest = value;
			adapt->rival = rung;
		}
	}
	return candidates != 0;
}

/* Chooses the rival and the budget, if a trial is due. */
bool
adapt_schedule_trial(struct tack_adapt *adapt)
{
	float reserve = URGENT_RESERVE * adapt->period_time;
	uint32_t with[ADAPT_STRIKING + 1] = { 0 };

	for (uint32_t left = rivals(adapt); left != 0; left &= left - 1) {
		unsigned int rung = __builtin_ctz(left);

		with[adapt_evidence_prospect(adapt, rung)] |= UINT32_C(1) << rung;
	}
	adapt->urgent = true;
	/* Noise that passes for jumps may have spent the reserve, which is slow to earn back. */
	if (adapt->urgent_debt <= (adapt->overdraws ? OVERDRAFT : 1) * reserve &&
	    (pick(adapt, with[ADAPT_STRIKING], hope) ||
	     pick(adapt, adapt->unsurveyed & rivals(adapt), survey_rank)))
		return true;
	adapt->overdraws = false;
	/* Random gaps keep trials from falling into step with a periodic load. */
	if (toss(adapt))
		return false;
	if (adapt->routine_debt <= 0) {
		adapt->urgent = false;
		return pick(adapt, with[ADAPT_STRIKING], hope) ||
		       pick(adapt, rivals(adapt), staleness);
	}
	return adapt->urgent_debt <= reserve / 2 && pick(adapt, with[ADAPT_UNDECIDED], hope);
}

bool
adapt_schedule_is_idle(const struct tack_adapt *adapt)
{
	for (uint32_t left = rivals(adapt); left != 0; left &= left - 1)
		if (adapt_evidence_prospect(adapt, __builtin_ctz(left)) != ADAPT_NO_PROSPECT)
			return false;
	return (adapt->unsurveyed & rivals(adapt)) == 0;
}
