/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Learns each signal's level and noise on the holder, and sees jumps. Stepping thread only. */

#include <stdlib.h>

#include "adapt_private.h"

#define NOISE_MEMORY 32 /* periods */
#define LEVEL_MEMORY 64
#define LEAST_NOISE 0.003f
#define JUMP_NOISES 3.0f

/* Interrupts, neighbours and cold caches move the rate and the cost for a while, but not the size.
 */
static const struct {
	float least;
	int periods;
} jumps[TACK_ADAPT_SIGNALS] = {
	[TACK_ADAPT_RATE] = { 0.3f, 6 },
	[TACK_ADAPT_COST] = { 0.5f, 8 },
	[TACK_ADAPT_SIZE] = { 0.2f, 2 },
};

/* Is this step more than noise? */
bool
adapt_watch_differs(const struct tack_adapt_watch *watch, float excess)
{
	return fabsf(excess) > JUMP_NOISES * watch->noise;
}

void
adapt_watch_rebase(struct tack_adapt *adapt, const struct tack_adapt_sample *sample)
{
	for (unsigned int i = 0; i < TACK_ADAPT_SIGNALS; i++) {
		adapt->watch[i].level = sample->value[i];
		adapt->watch[i].run = 0;
	}
}

static void
learn_noise(struct tack_adapt *adapt, const struct tack_adapt_sample *sample)
{
	if (adapt->watched < NOISE_MEMORY)
		adapt->watched++;
	for (unsigned int i = 0; i < TACK_ADAPT_SIGNALS; i++) {
		struct tack_adapt_watch *watch = &adapt->watch[i];
		float step = fabsf(adapt_excess(sample->value[i], adapt->last.value[i]));

		/* Clipped, so that a jump does not pass for noise and hide itself. */
		step = adapt_clamp(step, LEAST_NOISE, 3 * watch->noise + 0.05f);
		watch->noise += (step - watch->noise) / adapt->watched;
	}
}

static void
follow(struct tack_adapt_watch *watch, float value, float least)
{
	float excess = adapt_excess(value, watch->level);
	int side = excess > 0 ? 1 : -1;

	if (value == 0)
		return;
	if (watch->level == 0) {
		watch->level = value;
	} else if (fabsf(excess) > least && adapt_watch_differs(watch, excess)) {
		watch->run = watch->run * side > 0 ? watch->run + side : side;
	} else {
		watch->run = 0;
		watch->level += (value - watch->level) / LEVEL_MEMORY;
	}
}

/* Takes a period on the holder, and says whether the workload or the placement has changed. */
bool
adapt_watch_jumped(struct tack_adapt *adapt, const struct tack_adapt_sample *sample)
{
	bool jumped = false;
	struct tack_adapt_watch *rate = &adapt->watch[TACK_ADAPT_RATE];

	if (adapt->has_last)
		learn_noise(adapt, sample);
	/* A rate that the load sets, before and after, says nothing of the rungs. */
	if (rate->run != 0 && !sample->flat_out && !adapt->was_flat_out)
		*rate = (struct tack_adapt_watch){ .noise = rate->noise };
	for (unsigned int i = 0; i < TACK_ADAPT_SIGNALS; i++) {
		follow(&adapt->watch[i], sample->value[i], jumps[i].least);
		jumped |= abs(adapt->watch[i].run) >= jumps[i].periods;
	}
	if (jumped)
		adapt_watch_rebase(adapt, sample);
	if (rate->run == 0)
		adapt->was_flat_out = sample->flat_out;
	return jumped;
}
