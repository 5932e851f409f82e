/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Makes teams, and gives queues their places in them. Control side, of any port. */

#include <pthread.h>

#include <rte_cycles.h>
#include <rte_malloc.h>
#include <rte_string_fns.h>

#include "memory.h"
#include "tuner_team.h"

/* Each lead reads a line from every member, so a large team leads less often. */
#define LEAD_GAP_US 8
#define LEAD_GAP_US_PER_MEMBER 2

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, tack_team) card_teams;

/* Another port's burst may be leading, but only for microseconds. */
static void
take_lead(struct tack_team *team)
{
	while (atomic_exchange_explicit(&team->leading, true, memory_order_acquire))
		sched_yield();
}

static void
give_up_lead(struct tack_team *team)
{
	/* Pairs with the exchange above, and that in tack_team_lead(). */
	atomic_store_explicit(&team->leading, false, memory_order_release);
}

static struct tack_team *
create_team(const struct tack_tuning *tuning, uint16_t queue, int node)
{
	const struct tack_ladder *ladder = &tuning->ladder;
	const size_t places = tuning->card[0] != '\0' ? TACK_TEAM_SIZE : 1;
	struct tack_team *team =
		tack_alloc_on_node(sizeof(*team) + places * sizeof(team->members[0]), 0, node);
	const struct tack_adapt_config config = {
		.seed = queue,
		.rungs = ladder->count,
		.first = ladder->first,
		.ordered = ladder->ordered,
		/* Between cores, the best rung can change with no sign on the one in use. */
		.rests = places > 1,
	};

	if (team == NULL)
		return NULL;
	rte_strlcpy(team->card, tuning->card, sizeof(team->card));
	team->period_cycles = rte_get_tsc_hz() / TACK_PERIODS_PER_SECOND;
	team->quickest = ladder->quickest;
	team->ordered = ladder->ordered;
	team->warming = ladder->warming;
	team->lapping = ladder->lapping;
	team->lap = ladder->lap;
	team->trial = TACK_NO_RUNG;
	tack_adapt_init(&team->adapt, &config);
	tack_cohort_forget(team);
	if (places > 1)
		LIST_INSERT_HEAD(&card_teams, team, entry);
	return team;
}

static void
destroy_team(struct tack_team *team)
{
	if (team->card[0] != '\0')
		LIST_REMOVE(team, entry);
	for (uint16_t i = 0; i < team->size; i++)
		rte_free(team->members[i]);
	rte_free(team);
}

static struct tack_team *
find_team(const char *card)
{
	struct tack_team *team;

	LIST_FOREACH(team, &card_teams, entry)
		if (strcmp(team->card, card) == 0 && team->taken < TACK_TEAM_SIZE)
			break;
	return team;
}

/* The number that the rail's other queues have, or else the first that no queue has. */
static uint8_t
wire_of(const struct tack_team *team, const struct tack_tuning *rail)
{
	uint64_t taken = 0;

	for (uint16_t i = 0; i < team->size; i++) {
		if (team->members[i]->rail == rail)
			return team->members[i]->wire;
		if (team->members[i]->rail != NULL)
			taken |= RTE_BIT64(team->members[i]->wire);
	}
	return rte_bsf64(~taken | RTE_BIT64(63));
}

/* With the lead taken. */
static struct tack_member *
add_member(struct tack_team *team, const struct tack_tuning *tuning, uint16_t queue, int node)
{
	const uint8_t rung = tack_adapt_best(&team->adapt), wire = wire_of(team, tuning);
	const struct tack_adapt_decision start = {
		.period = team->periods,
		.time = rte_rdtsc(),
		.rate_ratio = 1,
		.cost_ratio = 1,
		.reason = TACK_ADAPT_START,
		.from = rung,
		.to = rung,
	};
	struct tack_member *member;
	uint16_t place = 0;

	while (place < team->size && team->members[place]->rail != NULL)
		place++;
	member = place < team->size ? team->members[place]
				    : tack_alloc_on_node(sizeof(*member), 0, node);
	if (member == NULL)
		return NULL;
	*member = (struct tack_member){
		.order = (uint32_t)team->order_number << TACK_ORDER_NUMBER_SHIFT | rung,
		.setting = rung,
		.own_rung = TACK_NO_RUNG,
		.team = team,
		.rail = tuning,
		.queue = queue,
		.wire = wire,
	};
	tack_adapt_history_add(&member->history, &start);
	team->members[place] = member;
	team->size += place == team->size;
	team->taken++;
	atomic_store_explicit(&team->lead_gap,
			      (LEAD_GAP_US + LEAD_GAP_US_PER_MEMBER * team->size) *
				      (rte_get_tsc_hz() / US_PER_S),
			      memory_order_relaxed);
	return member;
}

struct tack_member *
tack_team_join(struct tack_tuning *tuning, uint16_t queue, int node)
{
	struct tack_team *team;

	if (tuning->members[queue] != NULL)
		return tuning->members[queue];
	pthread_mutex_lock(&lock);
	team = find_team(tuning->card);
	if (team == NULL)
		team = create_team(tuning, queue, node);
	if (team != NULL) {
		take_lead(team);
		tuning->members[queue] = add_member(team, tuning, queue, node);
		give_up_lead(team);
		if (team->taken == 0)
			destroy_team(team);
	}
	pthread_mutex_unlock(&lock);
	return tuning->members[queue];
}

static void
leave(struct tack_member *member)
{
	struct tack_team *team = member->team;

	atomic_fetch_sub(&team->choosers, member->choosing);
	take_lead(team);
	member->rail = NULL;
	give_up_lead(team);
	if (--team->taken == 0)
		destroy_team(team);
}

void
tack_tuning_close(struct tack_tuning *tuning)
{
	pthread_mutex_lock(&lock);
	for (uint16_t queue = 0; queue < TACK_MAX_QUEUES; queue++) {
		if (tuning->members[queue] != NULL)
			leave(tuning->members[queue]);
		tuning->members[queue] = NULL;
	}
	pthread_mutex_unlock(&lock);
}
