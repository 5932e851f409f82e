/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Adds up a team's tallies, and cuts them into periods for the controller. For the leader. */

#include <stdlib.h>

#include "tuner_team.h"

/* A period is stretched until it holds enough packets; these times are in periods. */
#define ENOUGH_PACKETS 128
#define FEW_PACKETS 16
#define FEW_PACKETS_TIME 4
#define LONGEST_PERIOD 20
#define LONGEST_SETTLING 30
#define LONGEST_STALL 10

/* A card may serve its queues in any order, so these count rounds of all that they hold. */
#define SETTLING_ROUNDS 1.25
#define MOST_SETTLING_ROUNDS 4
#define PERIOD_ROUNDS 2
#define SLOW_MEMBERS 32 /* one part in so many of the packets need not have settled */

/* Shares of the last period's rate under which a trial ends at once, or after one period. */
#define FAR_BEHIND 0.7
#define BEHIND 0.85

#define FULL_WIRE 0.97
#define WIRE_OVERHEAD 24 /* preamble, CRC and gap */

/* What the team has done since the phase began. */
struct span {
	uint64_t total[TACK_TOTALS];
	/* The members' times, weighted by their packets: each has its own ends and silences. */
	double time;
	uint64_t unsettled; /* packets of members that have not settled */
	uint64_t round;	    /* the turns of those that have sent; 0 in a team of one */
	uint64_t wire_speed;
	uint16_t queues;
	bool has_chooser; /* among those queues */
	bool warming;
	bool lacks_peer_cost;
};

/* What the tallies say beside their totals. */
struct news {
	bool changed;
	bool broken;
	bool orders_differ;
};

/* Returns false if there is none that is new and whole. */
static bool
read_tally(struct tack_member *member, struct tack_tally *tally)
{
	/* Acquires, paired with publish() in tuner.c. */
	const uint32_t sequence = atomic_load_explicit(&member->sequence, memory_order_acquire);
	uint64_t words[TACK_TALLY_WORDS];

	if (sequence == member->seen_sequence || sequence % 2 != 0)
		return false;
	for (size_t i = 0; i < TACK_TALLY_WORDS; i++)
		words[i] = atomic_load_explicit(&member->tally[i], memory_order_acquire);
	if (atomic_load_explicit(&member->sequence, memory_order_relaxed) != sequence)
		return false;
	member->seen_sequence = sequence;
	memcpy(tally, words, sizeof(words));
	return true;
}

static struct news
gather(struct tack_team *team)
{
	struct news news = { 0 };

	for (uint16_t i = 0; i < team->size; i++) {
		struct tack_member *member = team->members[i];
		const struct tack_tally *old = &member->seen;
		struct tack_tally new;

		if (member->rail == NULL || !read_tally(member, &new))
			continue;
		news.changed |= new.changes != old->changes;
		news.broken |= new.breaks != old->breaks;
		news.orders_differ |= new.usable != old->usable || new.trickle != old->trickle;
		member->seen = new;
	}
	return news;
}

/* The packets in the span that count: not those of a trickle. */
static uint64_t
sent_by(const struct tack_member *member)
{
	return member->rail != NULL && !member->seen.trickle
		       ? tack_member_did(member, TACK_TOTAL_SENT)
		       : 0;
}

static void
add_member(struct span *span, const struct tack_member *member, uint64_t *wires)
{
	const double time = (double)tack_member_did(member, TACK_TOTAL_TIME);
	/* Its samples do not fall on the span's ends. One that was mostly silent counts as it is.
	 */
	const double stretch = 2 * time > span->time ? span->time / time : 1;
	const uint64_t sent = (uint64_t)((double)sent_by(member) * stretch);

	for (unsigned int i = 0; i < TACK_TOTALS; i++) {
		const bool flows =
			i == TACK_TOTAL_SENT || i == TACK_TOTAL_COMPLETED || i == TACK_TOTAL_BYTES;

		span->total[i] +=
			flows ? (uint64_t)((double)tack_member_did(member, i) * stretch + 0.5)
			      : tack_member_did(member, i);
	}
	if (member->seen.settled != member->team->order_number)
		span->unsettled += sent;
	if (member->team->size > 1)
		span->round += member->seen.turn;
	if ((*wires >> member->wire & 1) == 0)
		span->wire_speed += member->seen.wire_speed;
	*wires |= RTE_BIT64(member->wire);
	span->queues++;
	span->has_chooser |= tack_member_takes_orders(member);
	span->warming |= member->seen.warming;
	span->lacks_peer_cost |= member->seen.totals[TACK_TOTAL_PEER_PACKETS] != 0 &&
				 tack_member_did(member, TACK_TOTAL_PEER_PACKETS) == 0;
}

static void
measure_span(const struct tack_team *team, struct span *span)
{
	uint64_t wires = 0;
	double sent = 0;

	*span = (struct span){ 0 };
	for (uint16_t i = 0; i < team->size; i++) {
		const double own = (double)sent_by(team->members[i]);

		sent += own;
		span->time += own * (double)tack_member_did(team->members[i], TACK_TOTAL_TIME);
	}
	span->time /= RTE_MAX(sent, 1.0);
	for (uint16_t i = 0; i < team->size; i++)
		if (sent_by(team->members[i]) != 0)
			add_member(span, team->members[i], &wires);
}

static void
begin_phase(struct tack_team *team, bool settling)
{
	for (uint16_t i = 0; i < team->size; i++)
		memcpy(team->members[i]->begin, team->members[i]->seen.totals,
		       sizeof(team->members[i]->begin));
	team->settling = settling;
	team->spoiled = false;
	team->settling_time = team->settled_packets = 0;
	if (settling)
		tack_team_resettle(team);
}

static bool
lasts(const struct tack_team *team, const struct span *span, double periods)
{
	return span->time >= periods * (double)team->period_cycles;
}

static bool
covers(const struct span *span, double rounds)
{
	return (double)span->total[TACK_TOTAL_COMPLETED] >= rounds * (double)span->round;
}

static bool
has_settled(const struct tack_team *team, const struct span *span)
{
	if (lasts(team, span, LONGEST_SETTLING) && covers(span, MOST_SETTLING_ROUNDS))
		return true;
	return span->unsettled * SLOW_MEMBERS < span->total[TACK_TOTAL_SENT] &&
	       covers(span, SETTLING_ROUNDS);
}

static bool
is_busy(const struct span *span)
{
	return span->total[TACK_TOTAL_BUSY_SAMPLES] * 2 * span->queues >
	       span->total[TACK_TOTAL_SAMPLES];
}

/* The bytes in so many of the span's packets. */
static double
bytes_in(const struct span *span, uint64_t packets)
{
	return (double)span->total[TACK_TOTAL_BYTES] / (double)span->total[TACK_TOTAL_SENT] *
	       (double)packets;
}

/* Whether so many packets in the span fall below a share of the last period's rate. */
static bool
is_behind(const struct tack_team *team, const struct span *span, uint64_t packets, double share)
{
	return bytes_in(span, packets) < share * team->last_rate * span->time;
}

static bool
is_long_enough(const struct tack_team *team, const struct span *span)
{
	const uint64_t completed = span->total[TACK_TOTAL_COMPLETED];
	const bool paced = span->total[TACK_TOTAL_SHORT_BURSTS] == 0 && !is_busy(span) &&
			   !is_behind(team, span, completed, BEHIND);
	unsigned int periods = completed >= ENOUGH_PACKETS ? 1 : FEW_PACKETS_TIME;

	/* A paced load is judged by its cost, and the receiver times only some of its bursts. */
	if (completed < FEW_PACKETS || (paced && span->lacks_peer_cost))
		periods = LONGEST_PERIOD;
	return lasts(team, span, periods) && covers(span, PERIOD_ROUNDS);
}

/* A trial is lost once either end, working flat out on the new rung, cannot keep the old rate. */
static bool
has_fallen_behind(const struct tack_team *team, const struct span *span)
{
	const uint64_t sent = span->total[TACK_TOTAL_SENT];
	const uint64_t completed = span->total[TACK_TOTAL_COMPLETED];
	const double share = lasts(team, span, 1) ? BEHIND : FAR_BEHIND;

	if (team->trial == TACK_NO_RUNG || span->warming || !lasts(team, span, 1.0 / 3) ||
	    RTE_MIN(sent, completed) < ENOUGH_PACKETS / 2 || !covers(span, SETTLING_ROUNDS) ||
	    span->queues < atomic_load_explicit(&team->figures.queues, memory_order_relaxed))
		return false;
	/* Such a rung is slow until its lap is done, and would otherwise never get that far. */
	if (team->settling && (team->lapping >> team->trial & 1) != 0)
		return false;
	if (!team->settling && (double)completed < BEHIND * (double)sent)
		return is_behind(team, span, completed, share);
	return is_behind(team, span, sent, share) && span->total[TACK_TOTAL_SHORT_BURSTS] == 0 &&
	       is_busy(span);
}

/* Cycles a packet at both ends, or 0 if an end that reports them has no figure this time. */
static double
packet_cost(const struct span *span)
{
	const uint64_t *total = span->total;
	double cost;

	if (span->lacks_peer_cost)
		return 0;
	cost = (double)total[TACK_TOTAL_TIMED_CYCLES] / (double)total[TACK_TOTAL_TIMED_PACKETS];
	if (total[TACK_TOTAL_PEER_PACKETS] != 0)
		cost += (double)total[TACK_TOTAL_PEER_CYCLES] /
			(double)total[TACK_TOTAL_PEER_PACKETS];
	return cost;
}

static bool
wire_is_full(const struct tack_team *team, const struct span *span)
{
	const uint64_t packets = span->total[TACK_TOTAL_COMPLETED];
	double bits = 8 * (bytes_in(span, packets) + (double)(WIRE_OVERHEAD * packets));
	double seconds = span->time / (double)team->period_cycles / TACK_PERIODS_PER_SECOND;

	return span->wire_speed != 0 && bits > FULL_WIRE * seconds * (double)span->wire_speed * 1e6;
}

static void
end_period(struct tack_team *team, const struct span *span, uint64_t now)
{
	const bool spoiled = team->spoiled;
	struct tack_adapt_period period = {
		.time = spoiled ? 0 : (uint64_t)span->time,
		.settling = team->settling_time,
		.settled = team->settled_packets,
		/* A backlog that grows or shrinks flatters one of the two. */
		.completed =
			RTE_MIN(span->total[TACK_TOTAL_SENT], span->total[TACK_TOTAL_COMPLETED]),
		.saturated = wire_is_full(team, span),
		.busy = is_busy(span),
	};

	period.bytes = bytes_in(span, period.completed);
	period.cost = packet_cost(span) * (double)period.completed;
	period.backlogged = span->total[TACK_TOTAL_SHORT_BURSTS] != 0 || period.saturated;
	team->last_rate = (double)period.bytes / span->time;
	atomic_store_explicit(&team->figures.queues, span->queues, memory_order_relaxed);
	begin_phase(team, tack_team_step(team, &period, now) || spoiled);
}

static void
end_settling(struct tack_team *team, const struct span *span)
{
	/* A short stall here is as likely to be the last rung's slow backlog, and so its cost. */
	const bool counts = !team->spoiled || !lasts(team, span, LONGEST_STALL);

	begin_phase(team, false);
	if (counts) {
		team->settling_time = span->time;
		team->settled_packets = span->total[TACK_TOTAL_COMPLETED];
	}
}

static void
lead(struct tack_team *team, uint64_t now, bool stalled)
{
	const struct news news = gather(team);
	struct span span;

	if (news.changed || news.broken || news.orders_differ) {
		tack_team_step(team, &(struct tack_adapt_period){ .changed = news.changed }, now);
		begin_phase(team, true);
		return;
	}
	team->spoiled |= stalled;
	measure_span(team, &span);
	if (span.queues == 0)
		return;
	/* Queues that follow no orders would make every rung look the same. */
	if (!span.has_chooser) {
		if (is_long_enough(team, &span))
			begin_phase(team, team->settling);
		return;
	}
	if (has_fallen_behind(team, &span) || (!team->settling && is_long_enough(team, &span)))
		end_period(team, &span, now);
	else if (team->settling && has_settled(team, &span))
		end_settling(team, &span);
}

void
tack_team_lead(struct tack_team *team, uint64_t now, bool stalled)
{
	uint64_t since, gap;

	if (team->card[0] == '\0') {
		lead(team, now, stalled);
		return;
	}
	/* Another lcore's sample may have ended a little later than this one. */
	since = llabs((int64_t)(now - atomic_load_explicit(&team->led_at, memory_order_relaxed)));
	gap = atomic_load_explicit(&team->lead_gap, memory_order_relaxed);
	/* Acquire and release, paired with each other and with take_lead() in tuner_team.c. */
	if (since < gap || atomic_exchange_explicit(&team->leading, true, memory_order_acquire))
		return;
	atomic_store_explicit(&team->led_at, now, memory_order_relaxed);
	/* While one queue waits its turn, the others lead. */
	lead(team, now, stalled && since > gap + team->period_cycles);
	atomic_store_explicit(&team->leading, false, memory_order_release);
}
