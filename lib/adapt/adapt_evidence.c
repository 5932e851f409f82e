/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What trials have shown of a rung against the holder, and whether that amounts to a win.
 * It is a sequential test of the mean gain, so two trials settle a wide gap, and a narrow one
 * takes as many as the noise demands. Stepping thread only.
 */

#include <string.h>

#include "adapt_private.h"

#define MEMORY 128	      /* trials; then the older half is forgotten */
#define PATIENCE (MEMORY / 2) /* trials after which a mere possibility is not pursued */
#define PRIOR_TRIALS 3	      /* the weight of the holder's noise in a rung's spread */
#define OUTLIER_SPREADS 3.0f
#define LEAST_OUTLIER 0.05f
#define STRIKING_GAIN 0.08f

#define LEAST_RATE_GAIN 0.01f
#define LEAST_COST_GAIN 0.04f
/* Under LEAST_RATE_GAIN, so that two rungs cannot each beat the other. */
#define LEVEL_RATE_LOSS 0.005f
/* Where the load may set the rate: the trials after which it counts as level, or as higher. */
#define PACED_TRIALS 8
#define PACED_ERRORS 6.0f

struct estimate {
	float mean;
	float spread; /* of one trial */
	float error;  /* of the mean */
};

float
adapt_evidence_mean(const struct tack_adapt_evidence *evidence, enum tack_adapt_signal goal)
{
	return evidence->trials > 0 ? evidence->goal[goal].sum / evidence->trials : 0;
}

/* The rung has had a trial. */
static struct estimate
estimate(const struct tack_adapt *adapt, unsigned int rung, enum tack_adapt_signal goal)
{
	const struct tack_adapt_evidence *evidence = &adapt->evidence[rung];
	const struct tack_adapt_gains *gains = &evidence->goal[goal];
	float noise = adapt->watch[goal].noise;
	float mean = adapt_evidence_mean(evidence, goal);
	float scatter = adapt_max(gains->squares - mean * gains->sum, 0);
	float variance =
		(PRIOR_TRIALS * noise * noise + scatter) / (PRIOR_TRIALS + evidence->trials - 1);

	return (struct estimate){ mean, sqrtf(variance), sqrtf(variance / evidence->trials) };
}

static void
accumulate(struct tack_adapt_evidence *evidence, const float *gain, bool paced)
{
	float kept = evidence->trials == MEMORY ? 0.5f : 1;

	for (unsigned int i = 0; i < TACK_ADAPT_GOALS; i++) {
		struct tack_adapt_gains *gains = &evidence->goal[i];

		gains->sum = gains->sum * kept + gain[i];
		gains->squares = gains->squares * kept + gain[i] * gain[i];
	}
	evidence->trials = (uint8_t)(evidence->trials * kept) + 1;
	evidence->paced = (uint8_t)(evidence->paced * kept) + paced;
}

/* Pulls outliers in. Returns 1 if one was too good, -1 if too bad, or 0; the rate goes first. */
static int
clip(const struct tack_adapt *adapt, unsigned int rung, float *gain)
{
	int side = 0;

	if (adapt->evidence[rung].trials == 0)
		return 0;
	for (unsigned int i = 0; i < TACK_ADAPT_GOALS; i++) {
		struct estimate known = estimate(adapt, rung, i);
		float reach = adapt_max(OUTLIER_SPREADS * known.spread, LEAST_OUTLIER);

		if (side == 0 && fabsf(gain[i] - known.mean) > reach)
			side = gain[i] > known.mean ? 1 : -1;
		gain[i] = adapt_clamp(gain[i], known.mean - reach, known.mean + reach);
	}
	return side;
}

/* One outlier is an accident. Two alike mean that the rung has changed, and replace its past. */
void
adapt_evidence_add(struct tack_adapt *adapt, unsigned int rung, const float *gain, bool paced)
{
	struct tack_adapt_evidence *evidence = &adapt->evidence[rung];
	float clipped[TACK_ADAPT_GOALS], held[TACK_ADAPT_GOALS];
	int side;

	memcpy(clipped, gain, sizeof(clipped));
	side = clip(adapt, rung, clipped);
	for (unsigned int i = 0; i < TACK_ADAPT_GOALS; i++) {
		held[i] = evidence->goal[i].held;
		evidence->goal[i].held = gain[i];
	}
	if (side != 0 && side == evidence->outlier) {
		memset(evidence, 0, sizeof(*evidence));
		accumulate(evidence, held, paced);
		accumulate(evidence, gain, paced);
	} else {
		evidence->outlier = side;
		accumulate(evidence, clipped, paced);
	}
}

/* Turns the evidence for one rung against another into that for the other against the one. */
void
adapt_evidence_mirror(struct tack_adapt_evidence *evidence)
{
	for (unsigned int i = 0; i < TACK_ADAPT_GOALS; i++)
		evidence->goal[i].sum = -evidence->goal[i].sum;
	evidence->outlier = 0;
}

/* The test is repeated after every trial, and few trials say little of the spread. */
static bool
proven(struct estimate gain, float least, unsigned int trials)
{
	float errors = trials < 4 ? 4.5f : 3.5f;

	return gain.mean > least && gain.mean > least / 2 + errors * gain.error;
}

/*
 * A holder that is not flat out may still be the limit, by what it costs the application. But the
 * load's own ups and downs are far likelier, and are not normal noise, so that takes more proof.
 */
static bool
is_faster(const struct tack_adapt_evidence *evidence, struct estimate rate)
{
	if (4 * evidence->paced > evidence->trials &&
	    (evidence->trials < PACED_TRIALS || rate.mean < PACED_ERRORS * rate.error))
		return false;
	return proven(rate, LEAST_RATE_GAIN, evidence->trials);
}

/* A backlog shows that the rate is the device's own; otherwise its noise may be the load's. */
static bool
rates_are_level(const struct tack_adapt_evidence *evidence, struct estimate rate)
{
	if (rate.error < LEAST_RATE_GAIN)
		return rate.mean > -LEVEL_RATE_LOSS;
	return !evidence->backlogged && evidence->trials >= PACED_TRIALS && rate.mean > -rate.error;
}

/* While an ordered ladder's device is the limit, climbing must buy a higher rate. */
bool
adapt_evidence_device_limits(const struct tack_adapt *adapt, unsigned int rung)
{
	return adapt->config.ordered && adapt->evidence[rung].backlogged;
}

bool
adapt_evidence_wins(const struct tack_adapt *adapt, unsigned int rung,
		    enum tack_adapt_reason *reason)
{
	const struct tack_adapt_evidence *evidence = &adapt->evidence[rung];
	struct estimate rate = estimate(adapt, rung, TACK_ADAPT_RATE);
	struct estimate cost = estimate(adapt, rung, TACK_ADAPT_COST);

	if (evidence->trials < 2 || evidence->outlier < 0)
		return false;
	*reason = TACK_ADAPT_FASTER;
	if (is_faster(evidence, rate))
		return true;
	if (adapt->config.faster_only || !rates_are_level(evidence, rate))
		return false;
	if (adapt_evidence_device_limits(adapt, rung)) {
		*reason = TACK_ADAPT_DEVICE_LIMIT;
		return rung < adapt->holder && rate.mean - 2 * rate.error > -LEVEL_RATE_LOSS;
	}
	*reason = TACK_ADAPT_CHEAPER;
	return proven(cost, LEAST_COST_GAIN, evidence->trials);
}

static bool
last_trial_was_striking(const struct tack_adapt *adapt, unsigned int rung)
{
	const struct tack_adapt_evidence *evidence = &adapt->evidence[rung];
	const struct tack_adapt_watch *watch = adapt->watch;
	float rate = evidence->goal[TACK_ADAPT_RATE].held;
	float cost = evidence->goal[TACK_ADAPT_COST].held;

	if (evidence->trials > 1 && evidence->outlier == 0)
		return false;
	if (adapt_watch_differs(&watch[TACK_ADAPT_RATE], rate))
		return rate > LEAST_OUTLIER;
	return !adapt->config.faster_only && cost > STRIKING_GAIN &&
	       adapt_watch_differs(&watch[TACK_ADAPT_COST], cost);
}

enum adapt_prospect
adapt_evidence_prospect(const struct tack_adapt *adapt, unsigned int rung)
{
	const struct tack_adapt_evidence *evidence = &adapt->evidence[rung];
	struct estimate rate, cost;
	float best_case;

	if (evidence->trials == 0)
		return ADAPT_NO_PROSPECT;
	if (last_trial_was_striking(adapt, rung))
		return ADAPT_STRIKING;
	rate = estimate(adapt, rung, TACK_ADAPT_RATE);
	cost = estimate(adapt, rung, TACK_ADAPT_COST);
	if (rate.mean > LEAST_RATE_GAIN && rate.mean > 2 * rate.error)
		return ADAPT_UNDECIDED;
	best_case = rate.mean + 2 * rate.error;
	if (evidence->trials >= PATIENCE || best_case < -LEVEL_RATE_LOSS)
		return ADAPT_NO_PROSPECT;
	if (best_case > 2 * LEAST_RATE_GAIN)
		return ADAPT_UNDECIDED;
	if (adapt->config.faster_only)
		return ADAPT_NO_PROSPECT;
	if (adapt_evidence_device_limits(adapt, rung) ? rung < adapt->holder
						      : cost.mean > LEAST_COST_GAIN)
		return ADAPT_UNDECIDED;
	return ADAPT_NO_PROSPECT;
}
