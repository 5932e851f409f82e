/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Steps a team's controller, and turns its answer into each member's order. For the leader. */

#include "trace.h"
#include "tuner_team.h"

static bool
is_on_trial(const struct tack_member *member)
{
	return !member->seen.trickle && (!member->team->cohort.has_turn || member->in_cohort);
}

static uint32_t
usable_rungs(const struct tack_team *team, const struct tack_adapt *adapt)
{
	uint32_t usable = 0;

	for (uint16_t i = 0; i < team->size; i++) {
		const struct tack_member *member = team->members[i];

		if (tack_member_takes_orders(member) && (!team->ordered || is_on_trial(member)))
			usable |= member->seen.usable;
	}
	return usable | (team->ordered || usable == 0 ? RTE_BIT32(tack_adapt_best(adapt)) : 0);
}

/* The lowest rung that does the same as this one to the member's packets. */
static uint8_t
fit(const struct tack_member *member, uint8_t rung)
{
	const uint32_t up_to_it = member->usable & (UINT32_MAX >> (31 - rung));

	return member->team->ordered && up_to_it != 0 ? rte_fls_u32(up_to_it) - 1 : rung;
}

static uint8_t
setting_for(const struct tack_member *member)
{
	const struct tack_team *team = member->team;

	if (member->seen.trickle &&
	    (team->ordered || (member->seen.usable >> team->quickest & 1) != 0))
		return team->quickest;
	return fit(member, tack_member_rung(member));
}

/* `decision` is the controller's, if it has just made one that concerns the member. */
static void
update_setting(struct tack_member *member, const struct tack_adapt_decision *decision, uint64_t now)
{
	const uint8_t from = atomic_load_explicit(&member->setting, memory_order_relaxed);
	const bool trickle = member->seen.trickle;
	struct tack_adapt_decision change = { .rate_ratio = 1, .cost_ratio = 1 };

	/* It narrows only at a decision, or each restart would change the setting and back. */
	member->usable = (decision != NULL ? 0 : member->usable) | member->seen.usable;
	if (trickle != atomic_exchange_explicit(&member->in_trickle, trickle, memory_order_relaxed))
		change.reason = trickle ? TACK_ADAPT_TRICKLE : TACK_ADAPT_RESUMED;
	else if (decision != NULL)
		change = *decision;
	else if (trickle)
		change.reason = setting_for(member) == member->team->quickest
					? TACK_ADAPT_TRICKLE
					: TACK_ADAPT_UNAVAILABLE;
	else
		change.reason = TACK_ADAPT_JOINED;
	change.from = from;
	change.to = setting_for(member);
	if (change.to == from)
		return;
	change.period = member->team->periods;
	change.time = now;
	tack_adapt_history_add(&member->history, &change);
	atomic_store_explicit(&member->setting, change.to, memory_order_relaxed);
	tack_trace_rung(member->rail->port_id, member->rail->rail, member->queue,
			member->rail->names[from], member->rail->names[change.to],
			tack_adapt_reason_name(change.reason));
}

static uint32_t
order_for(const struct tack_member *member)
{
	const struct tack_team *team = member->team;
	const uint32_t number = (uint32_t)team->order_number << TACK_ORDER_NUMBER_SHIFT;

	if (team->trial != TACK_NO_RUNG && tack_member_takes_orders(member) && is_on_trial(member))
		return number | TACK_ORDER_TRIAL | fit(member, team->trial);
	return number | atomic_load_explicit(&member->setting, memory_order_relaxed);
}

void
tack_team_resettle(struct tack_team *team)
{
	team->order_number++;
	for (uint16_t i = 0; i < team->size; i++)
		atomic_store_explicit(&team->members[i]->order, order_for(team->members[i]),
				      memory_order_relaxed);
}

static bool
follow_controller(struct tack_team *team, const struct tack_adapt_decision *decision, uint64_t now)
{
	const bool cohort = team->cohort.has_turn;
	bool differs = false, apart = false;

	for (uint16_t i = 0; i < team->size; i++) {
		struct tack_member *member = team->members[i];
		const bool concerned = decision != NULL && (!cohort || member->in_cohort);

		if (concerned)
			atomic_store_explicit(&member->own_rung,
					      cohort ? decision->to : TACK_NO_RUNG,
					      memory_order_relaxed);
		if (!tack_member_takes_orders(member))
			continue;
		update_setting(member, concerned ? decision : NULL, now);
		differs |= order_for(member) !=
			   atomic_load_explicit(&member->order, memory_order_relaxed);
		apart |= tack_member_rung(member) != tack_adapt_best(&team->adapt);
	}
	atomic_store_explicit(&team->figures.queues_apart, apart, memory_order_relaxed);
	return differs;
}

bool
tack_team_step(struct tack_team *team, struct tack_adapt_period *period, uint64_t now)
{
	struct tack_adapt *adapt = team->cohort.has_turn ? &team->cohort.adapt : &team->adapt;
	const uint32_t decisions = adapt->decisions, workloads = team->adapt.workloads;
	unsigned int rung;
	bool differs;

	period->unavailable = ~usable_rungs(team, adapt);
	if (!team->cohort.has_turn)
		tack_figures_add(team, period);
	rung = tack_adapt_step(adapt, period);
	team->trial = rung != tack_adapt_best(adapt) ? rung : TACK_NO_RUNG;
	team->periods++;
	differs = follow_controller(team, adapt->decisions != decisions ? &adapt->decision : NULL,
				    now);
	if (team->adapt.workloads != workloads)
		tack_cohort_forget(team);
	tack_cohort_take_turns(team, period->time != 0);
	if (team->adapt.workloads != workloads)
		tack_figures_forget(team);
	return differs;
}
