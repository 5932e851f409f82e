/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A team is the Tx queues that share a bottleneck: all those on one card, or one queue of a link.
 * They make trials together, and are judged by their total.
 *
 * A member publishes its tally after each sample, and reads its order at each look. Now and then
 * one of them leads for a moment: it adds up the tallies, steps the controller and writes the
 * orders. A member that finds another leading just goes on, so no burst ever waits.
 */

#ifndef TACK_TUNER_TEAM_H
#define TACK_TUNER_TEAM_H

#include <sys/queue.h>

#include "tuner.h"

#define TACK_PERIODS_PER_SECOND 10000
#define TACK_TEAM_SIZE 256 /* a card's further queues form another team */
#define TACK_TALLY_WORDS (sizeof(struct tack_tally) / sizeof(uint64_t))
#define TACK_NO_RUNG UINT8_MAX

/* An order is a rung, this flag, and a number that rises whenever measuring must begin anew. */
#define TACK_ORDER_RUNG 0xffu
#define TACK_ORDER_TRIAL 0x100u
#define TACK_ORDER_NUMBER_SHIFT 16

/* A queue's place in its team. It lasts as long as the team. */
struct tack_member {
	/* The queue writes these. The sequence is odd while it does. */
	_Atomic uint32_t sequence;
	_Atomic uint64_t tally[TACK_TALLY_WORDS];
	bool choosing; /* it counts among the team's choosers */

	/* The leader writes these, and others read them. */
	_Atomic uint32_t order __rte_cache_aligned;
	_Atomic uint8_t setting;
	_Atomic bool in_trickle;
	_Atomic uint8_t own_rung; /* in place of the team's, or TACK_NO_RUNG */
	struct tack_team *team;

	/* Only for the leader. */
	const struct tack_tuning *rail __rte_cache_aligned; /* NULL while the place is free */
	uint8_t queue;
	uint8_t wire; /* the same for the queues of one rail */
	uint32_t seen_sequence;
	struct tack_tally seen;
	uint64_t begin[TACK_TOTALS]; /* its totals when the phase began */
	uint32_t usable;	     /* all that it has called so since the last decision */
	bool in_cohort;
	bool examined; /* it has been in a cohort since the traffic changed */

	struct tack_adapt_history history;
};

/* Queues with like traffic, on trial apart from the others. See tuner_cohort.c. */
struct tack_cohort {
	bool has_turn;
	uint8_t free_turns;
	uint16_t next_member;
	double next_turn; /* in the time that the team has spent */
	struct tack_adapt adapt;
};

/* What the leader publishes for reports. A reader may see a mix of two periods' figures. */
struct tack_team_figures {
	struct {
		_Atomic float rate, cost;
		_Atomic uint32_t trials;
		uint32_t periods;
	} rungs[TACK_MAX_RUNGS];
	_Atomic float mean_bytes, trial_share, lost_share;
	_Atomic uint32_t usable;
	_Atomic uint16_t queues;
	_Atomic bool flat_out, wire_full, queues_apart;
};

struct tack_team {
	/* Constant. */
	char card[TACK_CARD_NAME_SIZE]; /* empty for a team of one, which needs no `leading` */
	uint64_t period_cycles;
	uint8_t quickest;
	bool ordered;
	uint32_t warming, lapping, lap; /* as in the ladder */

	_Atomic uint32_t choosers; /* members whose mode is auto */

	/* Under the lock of tuner_team.c. */
	LIST_ENTRY(tack_team) entry;
	uint16_t taken; /* places that are not free */

	_Atomic bool leading __rte_cache_aligned;
	_Atomic uint64_t led_at;
	_Atomic uint32_t lead_gap; /* cycles until someone should lead again */

	/* The rest is the leader's. To change the members, the control side takes the lead. */
	uint16_t size __rte_cache_aligned;
	uint16_t order_number;
	uint8_t trial; /* the rung on trial, or TACK_NO_RUNG */
	bool settling; /* the last order's rung has not taken full effect */
	bool spoiled;
	uint64_t periods;
	uint64_t settling_time; /* before this period, and the packets completed in it */
	uint64_t settled_packets;
	double last_rate;		       /* bytes a cycle, in the last period */
	struct tack_adapt_spending by_cohorts; /* in their finished turns */
	struct tack_adapt adapt;
	struct tack_cohort cohort;
	struct tack_team_figures figures;
	struct tack_member *members[];
};

/* tuner_team.c: control side. */

/* Gives the queue a place, unless it has one. NULL if there is no memory. */
struct tack_member *tack_team_join(struct tack_tuning *tuning, uint16_t queue, int node);

/* tuner_lead.c: burst side. */

/* After a sample. `stalled` if that came unusually long after the last, though bursts went on. */
void tack_team_lead(struct tack_team *team, uint64_t now, bool stalled);

/* tuner_orders.c: for the leader. */

/* Steps the controller whose turn it is. Returns true if a member's rung has changed. */
bool tack_team_step(struct tack_team *team, struct tack_adapt_period *period, uint64_t now);
/* Has each member say when its rung has taken full effect. */
void tack_team_resettle(struct tack_team *team);

/* tuner_cohort.c: for the leader, after a period. */

void tack_cohort_take_turns(struct tack_team *team, bool measured);
void tack_cohort_forget(struct tack_team *team);

/* tuner_findings.c: for the leader. */

void tack_figures_add(struct tack_team *team, const struct tack_adapt_period *period);
void tack_figures_forget(struct tack_team *team);

/* What the member has done in this phase. */
static inline uint64_t
tack_member_did(const struct tack_member *member, enum tack_total total)
{
	return member->seen.totals[total] - member->begin[total];
}

static inline bool
tack_member_takes_orders(const struct tack_member *member)
{
	return member->rail != NULL && !member->seen.fixed;
}

/* The rung that the member has between trials, unless its traffic is a trickle. */
static inline uint8_t
tack_member_rung(const struct tack_member *member)
{
	uint8_t own = atomic_load_explicit(&member->own_rung, memory_order_relaxed);

	return own != TACK_NO_RUNG ? own : tack_adapt_best(&member->team->adapt);
}

#endif /* TACK_TUNER_TEAM_H */
