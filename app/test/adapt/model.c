/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* See model.h. */

#include <math.h>
#include <stdlib.h>

#include "model.h"

#define PERIOD 100000
#define RING 512 /* packets, unmeasured after a switch */

void
model_start(struct model *model, const struct tack_adapt_config *config)
{
	*model = (struct model){ .random = config->seed * 7919 + 1, .rung = config->first };
	model->trace_at = model_uniform(model) * 1e6;
	if (tack_adapt_init(&model->adapt, config) != 0)
		abort();
}

double
model_uniform(struct model *model)
{
	model->random = model->random * UINT64_C(6364136223846793005) + 1442695040888963407;
	return (double)(model->random >> 11) / (double)(UINT64_C(1) << 53);
}

static double
jitter(struct model *model, double deviation)
{
	double radius = sqrt(-2 * log(1 - model_uniform(model)));

	return exp(deviation * radius * cos(2 * M_PI * model_uniform(model)));
}

static struct tack_adapt_period
one_period(struct model *model, const struct workload *load, double mpps)
{
	double packets = mpps * PERIOD / 1000 * jitter(model, load->noise);

	if (model_uniform(model) < load->interrupted)
		packets *= 1 - model_uniform(model) / 2;
	if (load->trace != NULL)
		packets *= load->trace[model->trace_at++ % load->trace_length] / 100.0;
	return (struct tack_adapt_period){
		.time = PERIOD,
		.settling = model->switched ? fmin(RING * 1000 / mpps, 2 * PERIOD) : 0,
		.completed = packets,
		.bytes = (uint64_t)packets * load->bytes,
		.cost = packets * load->cost[model->rung] * jitter(model, load->noise),
		.unavailable = load->unavailable,
		.backlogged = load->backlogged,
		.busy = load->offered == 0 || mpps<load->offered, .saturated = load->wire> 0 &&
						      packets > 0.97 * load->wire * PERIOD / 1000,
	};
}

struct outcome
model_run(struct model *model, const struct workload *load, double duration)
{
	struct outcome outcome = { 0 };
	double now = 0;

	while (now < duration) {
		unsigned int best = tack_adapt_best(&model->adapt), rung = model->rung;
		double capacity = load->mpps[rung];
		double mpps = load->offered > 0 ? fmin(load->offered, capacity) : capacity;
		struct tack_adapt_period period = one_period(model, load, mpps);
		double time = period.time + period.settling;

		period.changed = load->announced && now == 0;
		now += time;
		outcome.mpps += mpps * time;
		model->rung = tack_adapt_step(&model->adapt, &period);
		model->switched = model->rung != rung;
		outcome.used |= UINT32_C(1) << model->rung;
		if (tack_adapt_best(&model->adapt) != best) {
			outcome.changes++;
			outcome.last_change = now;
		}
	}
	outcome.mpps /= now;
	return outcome;
}
