/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What the controller's files share. All of it runs on the stepping thread. */

#ifndef ADAPT_PRIVATE_H
#define ADAPT_PRIVATE_H

#include <math.h>

#include "tack_adapt.h"

/* What a rung's evidence calls for, in rising order of haste. */
enum adapt_prospect {
	ADAPT_NO_PROSPECT,
	ADAPT_UNDECIDED, /* more trials may show a win */
	ADAPT_STRIKING,	 /* one trial won by far; a second would settle it */
};

static inline float
adapt_max(float a, float b)
{
	return a > b ? a : b;
}

static inline float
adapt_clamp(float value, float low, float high)
{
	return value > high ? high : adapt_max(value, low);
}

/* How far a exceeds b, over their mean: symmetric, and within -2 to 2. 0 is unknown. */
static inline float
adapt_excess(float a, float b)
{
	return a > 0 && b > 0 ? 2 * (a - b) / (a + b) : 0;
}

/* The inverse of adapt_excess(): a over b. */
static inline float
adapt_ratio(float excess)
{
	return (2 + excess) / adapt_max(2 - excess, 1e-3f);
}

/* adapt_evidence.c */
void adapt_evidence_add(struct tack_adapt *adapt, unsigned int rung, const float *gain, bool paced);
void adapt_evidence_mirror(struct tack_adapt_evidence *evidence);
float adapt_evidence_mean(const struct tack_adapt_evidence *evidence, enum tack_adapt_signal goal);
bool adapt_evidence_wins(const struct tack_adapt *adapt, unsigned int rung,
			 enum tack_adapt_reason *reason);
bool adapt_evidence_device_limits(const struct tack_adapt *adapt, unsigned int rung);
enum adapt_prospect adapt_evidence_prospect(const struct tack_adapt *adapt, unsigned int rung);

/* adapt_schedule.c */
void adapt_schedule_survey(struct tack_adapt *adapt);
void adapt_schedule_note_ceiling(struct tack_adapt *adapt, bool saturated);
void adapt_schedule_earn(struct tack_adapt *adapt, float time);
void adapt_schedule_charge(struct tack_adapt *adapt, float loss);
bool adapt_schedule_trial(struct tack_adapt *adapt);
bool adapt_schedule_is_idle(const struct tack_adapt *adapt);

/* adapt_watch.c */
bool adapt_watch_jumped(struct tack_adapt *adapt, const struct tack_adapt_sample *sample);
void adapt_watch_rebase(struct tack_adapt *adapt, const struct tack_adapt_sample *sample);
bool adapt_watch_differs(const struct tack_adapt_watch *watch, float excess);

#endif /* ADAPT_PRIVATE_H */
