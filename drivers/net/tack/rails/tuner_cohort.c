/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Queues with unlike traffic may do best on unlike rungs: one whose lcore has time to spare can
 * copy, and leave the card's reads to one that has none. So once the team has settled, a cohort of
 * like queues gets a turn at trials of its own, and keeps a rung that raises the team's total. For
 * the leader.
 */

#include "tuner_team.h"

#define FREE_TURNS 4	 /* after a change of traffic; later ones are paid for */
#define TURN_SHARE 0.002 /* of the time, that those may lose */
#define LEAST_LOSS 0.02	 /* of a turn's time */
#define LONGEST_TURN 256 /* periods */
#define LIKE_RATES 1.2

static bool
is_candidate(const struct tack_member *member)
{
	return tack_member_takes_orders(member) && !member->seen.trickle &&
	       tack_member_did(member, TACK_TOTAL_SENT) != 0;
}

static double
rate_of(const struct tack_member *member)
{
	return (double)tack_member_did(member, TACK_TOTAL_SENT) /
	       (double)tack_member_did(member, TACK_TOTAL_TIME);
}

static bool
are_alike(const struct tack_member *a, const struct tack_member *b)
{
	return a->seen.usable == b->seen.usable && tack_member_rung(a) == tack_member_rung(b) &&
	       rate_of(a) < LIKE_RATES * rate_of(b) && rate_of(b) < LIKE_RATES * rate_of(a);
}

/* The next sending member in turn; while turns are free, only one that has had none. */
static const struct tack_member *
next_candidate(struct tack_team *team, bool is_free)
{
	for (uint16_t left = team->size; left > 0; left--) {
		const struct tack_member *member =
			team->members[team->cohort.next_member++ % team->size];

		if (is_candidate(member) && !(is_free && member->examined))
			return member;
	}
	return NULL;
}

/* Returns false if that would be all the queues on the team's rung, which its own trials cover. */
static bool
form_cohort(struct tack_team *team, const struct tack_member *first)
{
	bool others = tack_member_rung(first) != tack_adapt_best(&team->adapt);

	for (uint16_t i = 0; i < team->size; i++) {
		struct tack_member *member = team->members[i];

		member->in_cohort = is_candidate(member) && are_alike(member, first);
		member->examined |= member->in_cohort;
		others |= is_candidate(member) && !member->in_cohort;
	}
	return others;
}

static void
begin_turn(struct tack_team *team)
{
	struct tack_cohort *cohort = &team->cohort;
	const bool is_free = team->adapt.spent.all < cohort->next_turn;
	const struct tack_member *first;

	if ((is_free && cohort->free_turns == 0) || !tack_adapt_is_settled(&team->adapt))
		return;
	first = next_candidate(team, is_free);
	if (first == NULL || !form_cohort(team, first))
		return;
	cohort->free_turns -= is_free;
	cohort->has_turn = true;
	tack_adapt_init(&cohort->adapt, &(struct tack_adapt_config){
						.seed = team->periods,
						.rungs = team->adapt.config.rungs,
						.first = tack_member_rung(first),
						.ordered = team->ordered,
						/* A small part's losses would pass for none. */
						.faster_only = true,
					});
}

static void
end_turn(struct tack_team *team)
{
	struct tack_cohort *cohort = &team->cohort;
	const struct tack_adapt_spending *spent = &cohort->adapt.spent;
	const struct tack_adapt_period gap = {
		.unavailable = ~team->adapt.available,
		.changed = tack_adapt_best(&cohort->adapt) != cohort->adapt.config.first,
	};

	cohort->has_turn = false;
	cohort->next_turn =
		team->adapt.spent.all + RTE_MAX(spent->lost, LEAST_LOSS * spent->all) / TURN_SHARE;
	team->by_cohorts.all += spent->all;
	team->by_cohorts.trials += spent->trials;
	team->by_cohorts.lost += spent->lost;
	tack_adapt_step(&team->adapt, &gap);
}

void
tack_cohort_take_turns(struct tack_team *team, bool measured)
{
	const struct tack_adapt *adapt = &team->cohort.adapt;

	if (team->size == 1 || team->trial != TACK_NO_RUNG)
		return;
	if (!team->cohort.has_turn) {
		if (measured)
			begin_turn(team);
	} else if (tack_adapt_is_settled(adapt) || adapt->workloads != 0 ||
		   adapt->steps > LONGEST_TURN) {
		end_turn(team);
	}
}

void
tack_cohort_forget(struct tack_team *team)
{
	team->cohort.free_turns = FREE_TURNS;
	for (uint16_t i = 0; i < team->size; i++)
		team->members[i]->examined = false;
}
