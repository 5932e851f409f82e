/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What a team has measured, for reports. The leader writes it; tuner.h says who may read it. */

#include "tuner_team.h"

#define MEMORY 32 /* periods */

#define STORE(field, value) atomic_store_explicit(&(field), value, memory_order_relaxed)
#define LOAD(field) atomic_load_explicit(&(field), memory_order_relaxed)

static void
blend(_Atomic float *mean, double value, uint32_t weight)
{
	const float old = LOAD(*mean);

	if (value > 0)
		STORE(*mean, old == 0 ? (float)value : old + ((float)value - old) / (float)weight);
}

void
tack_figures_add(struct tack_team *team, const struct tack_adapt_period *period)
{
	const bool trial = team->trial != TACK_NO_RUNG;
	const unsigned int rung = trial ? team->trial : tack_adapt_best(&team->adapt);
	const double hz = (double)team->period_cycles * TACK_PERIODS_PER_SECOND;
	const double packets = (double)period->completed;
	const struct tack_adapt_spending *own = &team->adapt.spent, *others = &team->by_cohorts;
	struct tack_team_figures *figures = &team->figures;
	uint32_t weight;

	STORE(figures->usable, ~period->unavailable);
	if (period->time == 0 || packets == 0)
		return;
	weight = figures->rungs[rung].periods =
		RTE_MIN(figures->rungs[rung].periods + 1, (uint32_t)MEMORY);
	blend(&figures->rungs[rung].rate, packets * hz / (double)period->time, weight);
	blend(&figures->rungs[rung].cost, (double)period->cost / packets, weight);
	STORE(figures->rungs[rung].trials, LOAD(figures->rungs[rung].trials) + trial);
	if (trial)
		return;
	blend(&figures->mean_bytes, (double)period->bytes / packets, weight);
	STORE(figures->flat_out, period->backlogged || period->busy);
	STORE(figures->wire_full, period->saturated);
	if (own->all > 0) {
		STORE(figures->trial_share,
		      (own->trials + others->trials) / (own->all + others->all));
		STORE(figures->lost_share, (own->lost + others->lost) / (own->all + others->all));
	}
}

void
tack_figures_forget(struct tack_team *team)
{
	for (unsigned int rung = 0; rung < TACK_MAX_RUNGS; rung++) {
		STORE(team->figures.rungs[rung].rate, 0);
		STORE(team->figures.rungs[rung].cost, 0);
		STORE(team->figures.rungs[rung].trials, 0);
		team->figures.rungs[rung].periods = 0;
	}
}

uint8_t
tack_tuning_setting(const struct tack_tuning *tuning, uint16_t queue)
{
	if (tuning->members[queue] != NULL)
		return LOAD(tuning->members[queue]->setting);
	return tuning->ladder.count > 0 ? tuning->ladder.first : TACK_RUNG_FIXED;
}

unsigned int
tack_tuning_history(const struct tack_tuning *tuning, uint16_t queue,
		    struct tack_adapt_decision *decisions, unsigned int max)
{
	const struct tack_member *member = tuning->members[queue];

	return member != NULL ? tack_adapt_history_read(&member->history, decisions, max) : 0;
}

void
tack_tuning_findings(const struct tack_tuning *tuning, uint16_t queue,
		     struct tack_findings *findings)
{
	const struct tack_member *member = tuning->members[queue];
	const struct tack_team_figures *figures;

	*findings = (struct tack_findings){ .best = tuning->ladder.first };
	if (member == NULL)
		return;
	figures = &member->team->figures;
	for (unsigned int rung = 0; rung < tuning->ladder.count; rung++)
		findings->rungs[rung] = (struct tack_rung_figures){
			.rate = LOAD(figures->rungs[rung].rate),
			.cost = LOAD(figures->rungs[rung].cost),
			.trials = LOAD(figures->rungs[rung].trials),
		};
	findings->usable = LOAD(figures->usable);
	findings->best = tack_adapt_best(&member->team->adapt);
	findings->own_setting = tack_member_rung(member) != findings->best;
	findings->queues_apart = LOAD(figures->queues_apart);
	findings->flat_out = LOAD(figures->flat_out);
	findings->wire_full = LOAD(figures->wire_full);
	findings->trickle = LOAD(member->in_trickle);
	findings->queues = LOAD(figures->queues);
	findings->mean_bytes = LOAD(figures->mean_bytes);
	findings->trial_share = LOAD(figures->trial_share);
	findings->lost_share = LOAD(figures->lost_share);
}
