/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Turns a Tx queue's samples into periods for the controller. Its only clock is the samples'.
 * tack_tuner.h says which thread may call what.
 */

#include <stdlib.h>

#include <rte_common.h>
#include <rte_cycles.h>

#include "tuner.h"

#define PERIODS_PER_SECOND 10000
#define SAMPLES_PER_PERIOD 4
#define MOST_STRIDE 2048 /* bounds how long a fall in the rate goes unseen */
#define FIXED_STRIDE (1 << 20)

/* A period is stretched until it holds enough packets; these times are in periods. */
#define ENOUGH_PACKETS 128
#define FEW_PACKETS 16
#define FEW_PACKETS_TIME 4
#define LONGEST_PERIOD 20
#define LONGEST_SETTLING 30
#define LONGEST_PAUSE 10

#define WARMING_PACKETS 6144 /* what it takes for the receiver's caches to hold the buffers */
#define RESENDING_RUN 4
#define MOVED_RUN 6 /* distances in a row that are twice the usual, or half */

/* Shares of the last period's rate under which a trial ends at once, or after one period. */
#define FAR_BEHIND 0.7
#define BEHIND 0.85
#define BUSY 0.3 /* of its time in bursts, at which a sender is taken not to be paced */

#define TRICKLE_PACKETS 2 /* fewer in a period's time: 20,000 a second */
#define UNUSUAL_GAPS 6
#define FULL_WIRE 0.97
#define WIRE_OVERHEAD 24 /* preamble, CRC and gap */

enum phase {
	STARTING, /* no sample yet */
	SETTLING, /* the last rung's packets are still on their way */
	MEASURING,
};

static struct tack_inline_mode
unpack_mode(uint32_t word)
{
	return (struct tack_inline_mode){ .kind = word >> 16, .bytes = word & UINT16_MAX };
}

void
tack_tuner_set_mode(struct tack_tuner *tuner, struct tack_inline_mode mode)
{
	atomic_store_explicit(&tuner->wanted_mode, (uint32_t)mode.kind << 16 | mode.bytes,
			      memory_order_relaxed);
}

static bool
is_choosing(const struct tack_tuner *tuner, struct tack_inline_mode mode)
{
	return mode.kind == TACK_INLINE_AUTO && tuner->ladder.count > 0;
}

struct tack_tuner_status
tack_tuner_status(const struct tack_tuner *tuner)
{
	struct tack_tuner_status status = {
		.mode = unpack_mode(
			atomic_load_explicit(&tuner->wanted_mode, memory_order_relaxed)),
		.rung = TACK_RUNG_FIXED,
		.name = "",
		.note = "",
	};

	if (is_choosing(tuner, status.mode)) {
		status.rung = tack_adapt_best(&tuner->adapt);
		status.name = tuner->ladder.names[status.rung];
		status.note = tuner->ladder.notes[status.rung];
	}
	return status;
}

unsigned int
tack_tuner_history(const struct tack_tuner *tuner, struct tack_adapt_decision *decisions,
		   unsigned int max)
{
	return tuner->ladder.count > 0 ? tack_adapt_history(&tuner->adapt, decisions, max) : 0;
}

/* Tells the controller that the period under way is void. */
static void
abandon_period(struct tack_tuner *tuner, bool changed)
{
	const struct tack_adapt_period nothing = { .unavailable = ~tuner->usable,
						   .changed = changed };

	tuner->rung = tack_adapt_step(&tuner->adapt, &nothing);
}

void
tack_tuner_apply_mode(struct tack_tuner *tuner)
{
	tuner->applied_mode = atomic_load_explicit(&tuner->wanted_mode, memory_order_relaxed);
	tuner->mode = unpack_mode(tuner->applied_mode);
	if (is_choosing(tuner, tuner->mode))
		abandon_period(tuner, false);
	else
		tuner->rung = tuner->mode.kind == TACK_INLINE_AUTO ? 0 : TACK_RUNG_FIXED;
	tuner->phase = STARTING;
	tuner->countdown = 0;
}

void
tack_tuner_start(struct tack_tuner *tuner, const struct tack_ladder *ladder)
{
	const struct tack_adapt_config config = {
		.seed = (uintptr_t)tuner,
		.rungs = ladder->count,
		.first = ladder->first,
		.quickest = ladder->quickest,
		.ordered = ladder->ordered,
	};

	tuner->ladder = *ladder;
	if (tack_adapt_init(&tuner->adapt, &config) != 0)
		tuner->ladder.count = 0;
	tuner->packets = 0;
	tuner->short_bursts = 0;
	tuner->usable = UINT32_MAX;
	tuner->stride = 1;
	tuner->period_cycles = rte_get_tsc_hz() / PERIODS_PER_SECOND;
	tuner->usual_gap = tuner->period_cycles / SAMPLES_PER_PERIOD;
	tack_tuner_apply_mode(tuner);
}

static struct tack_tuner_mark
mark_of(const struct tack_tuner *tuner, const struct tack_tuner_sample *sample)
{
	uint64_t sent = tuner->packets + sample->sent;

	return (struct tack_tuner_mark){
		.time = sample->end,
		.sent = sent,
		.completed = sent - RTE_MIN(sent, (uint64_t)sample->in_flight),
		.bytes = sample->bytes,
		.short_bursts = tuner->short_bursts,
		.peer_cycles = sample->peer_cycles,
		.peer_packets = sample->peer_packets,
	};
}

static void
begin(struct tack_tuner *tuner, enum phase phase, const struct tack_tuner_mark *now)
{
	tuner->period = (struct tack_tuner_period){ .begin = *now };
	tuner->phase = phase;
}

/* Spaces the samples evenly in time. A pause spoils the period: an end was idle or descheduled. */
static void
pace(struct tack_tuner *tuner, uint64_t now)
{
	uint64_t unusual = RTE_MAX(UNUSUAL_GAPS * tuner->usual_gap, tuner->period_cycles);
	uint64_t gap = RTE_MAX(now - tuner->last_time, UINT64_C(1));
	uint64_t traffic = tuner->counted_from - tuner->countdown;
	uint64_t stride = traffic * (tuner->period_cycles / SAMPLES_PER_PERIOD) / gap;

	tuner->period.spoiled |= gap > unusual;
	tuner->usual_gap = (7 * tuner->usual_gap + RTE_MIN(gap, 2 * unusual)) / 8;
	tuner->stride = RTE_MIN(stride, (uint64_t)MOST_STRIDE);
}

/* Learns whether the application sends its buffers again unchanged. True if that has changed. */
static bool
watch_buffers(struct tack_tuner *tuner, struct tack_tuner_glimpse glimpse)
{
	uint32_t hash = (glimpse.buffer * UINT32_C(0x9e3779b1)) >> 16;
	struct tack_tuner_glimpse *known = &tuner->glimpses[hash % TACK_TUNER_GLIMPSES];
	bool was_resending = tuner->resending;

	if (glimpse.buffer == 0)
		return false;
	if (known->buffer == glimpse.buffer && known->word == glimpse.word && !glimpse.received)
		tuner->unchanged += tuner->unchanged < RESENDING_RUN;
	else if (known->buffer == glimpse.buffer)
		tuner->unchanged -= tuner->unchanged > 0;
	*known = glimpse;
	if (tuner->unchanged == 0 || tuner->unchanged == RESENDING_RUN)
		tuner->resending = tuner->unchanged != 0;
	return tuner->resending != was_resending;
}

/* Whether either end has moved to another core. Some rungs run as fast as before, and hide that. */
static bool
has_moved(struct tack_tuner *tuner, uint32_t distance)
{
	const uint64_t usual = tuner->usual_distance;
	const int side = distance > 2 * usual ? 1 : distance < usual / 2 ? -1 : 0;

	if (distance == 0)
		return false;
	tuner->distance_run = side + (tuner->distance_run * side > 0 ? tuner->distance_run : 0);
	tuner->wants_distance = side != 0;
	if (side == 0)
		tuner->usual_distance = (7 * usual + distance) / 8;
	if (abs(tuner->distance_run) < MOVED_RUN)
		return false;
	tuner->distance_run = 0;
	tuner->usual_distance = distance;
	return usual != 0;
}

/* Half the stride to one and a half, or a rail's every nth burst could always be the timed one. */
static int32_t
next_countdown(struct tack_tuner *tuner)
{
	tuner->random = tuner->random * 1664525 + 1013904223;
	return tuner->stride / 2 + 1 + (((tuner->random >> 16) * tuner->stride) >> 16);
}

static bool
is_on_trial(const struct tack_tuner *tuner)
{
	return tuner->rung != tack_adapt_best(&tuner->adapt);
}

static bool
is_warming(const struct tack_tuner *tuner)
{
	return tuner->resending && (tuner->ladder.warming >> tuner->rung & 1) != 0;
}

static bool
has_settled(const struct tack_tuner *tuner, const struct tack_tuner_mark *now)
{
	const struct tack_tuner_mark *then = &tuner->period.begin;

	if (now->time - then->time > LONGEST_SETTLING * tuner->period_cycles)
		return true;
	if (is_on_trial(tuner) && (tuner->ladder.lapping >> tuner->rung & 1) != 0 &&
	    now->bytes - then->bytes < tuner->ladder.lap)
		return false;
	return now->completed > then->sent + (is_warming(tuner) ? WARMING_PACKETS : 0);
}

static uint64_t
completed_since(const struct tack_tuner_mark *then, const struct tack_tuner_mark *now)
{
	return now->completed - RTE_MIN(now->completed, then->completed);
}

static bool
is_busy(const struct tack_tuner_period *period, const struct tack_tuner_mark *now)
{
	return (double)period->timed_cycles * (now->sent - period->begin.sent) >
	       BUSY * period->timed_packets * (now->time - period->begin.time);
}

static bool
lacks_peer_cost(const struct tack_tuner_period *period, const struct tack_tuner_mark *now)
{
	return now->peer_packets != 0 && now->peer_packets == period->begin.peer_packets;
}

static bool
is_long_enough(const struct tack_tuner *tuner, const struct tack_tuner_mark *now)
{
	const struct tack_tuner_period *period = &tuner->period;
	uint64_t completed = completed_since(&period->begin, now);
	uint64_t time = now->time - period->begin.time;
	unsigned int periods = completed >= ENOUGH_PACKETS ? 1 : FEW_PACKETS_TIME;
	bool paced = now->short_bursts == period->begin.short_bursts && !is_busy(period, now) &&
		     completed > BEHIND * tuner->last_rate * time;

	/* A paced load is judged by its cost, and the receiver times only some of its bursts. */
	if (completed < FEW_PACKETS || (paced && lacks_peer_cost(period, now)))
		periods = LONGEST_PERIOD;
	return time >= periods * tuner->period_cycles;
}

/* A trial is lost once either end, working flat out on the new rung, cannot keep the old rate. */
static bool
has_fallen_behind(const struct tack_tuner *tuner, const struct tack_tuner_mark *now)
{
	const struct tack_tuner_mark *then = &tuner->period.begin;
	uint64_t time = now->time - then->time, sent = now->sent - then->sent;
	uint64_t completed = completed_since(then, now);
	double needed =
		(time < tuner->period_cycles ? FAR_BEHIND : BEHIND) * tuner->last_rate * time;

	if (!is_on_trial(tuner) || is_warming(tuner) || time < tuner->period_cycles / 3 ||
	    RTE_MIN(sent, completed) < ENOUGH_PACKETS / 2)
		return false;
	if (tuner->phase == MEASURING && completed < BEHIND * sent)
		return completed < needed;
	return sent < needed && now->short_bursts == then->short_bursts &&
	       is_busy(&tuner->period, now);
}

/* Cycles a packet at both ends, or 0 if an end that reports them has no figure this time. */
static double
packet_cost(const struct tack_tuner_period *period, const struct tack_tuner_mark *now)
{
	uint32_t peer_packets = now->peer_packets - period->begin.peer_packets;
	uint32_t peer_cycles = now->peer_cycles - period->begin.peer_cycles;
	double cost;

	if (period->timed_packets == 0 || lacks_peer_cost(period, now))
		return 0;
	cost = (double)period->timed_cycles / period->timed_packets;
	return peer_packets == 0 ? cost : cost + (double)peer_cycles / peer_packets;
}

static bool
wire_is_full(const struct tack_tuner *tuner, const struct tack_adapt_period *period, uint32_t speed)
{
	double bits = 8.0 * (double)(period->bytes + WIRE_OVERHEAD * period->completed);
	double seconds = (double)period->time / (double)tuner->period_cycles / PERIODS_PER_SECOND;

	return speed != 0 && bits > FULL_WIRE * seconds * speed * 1e6;
}

static void
end_period(struct tack_tuner *tuner, const struct tack_tuner_mark *now, uint32_t wire_speed)
{
	const struct tack_tuner_mark *then = &tuner->period.begin;
	uint64_t sent = now->sent - then->sent;
	uint8_t rung = tuner->rung;
	struct tack_adapt_period period = {
		.time = now->time - then->time,
		.settling = tuner->period.settling,
		.settled = tuner->period.settled,
		/* A backlog that grows or shrinks flatters one of the two. */
		.completed = RTE_MIN(sent, completed_since(then, now)),
		.unavailable = ~tuner->usable,
		.backlogged = now->short_bursts != then->short_bursts,
	};
	bool settle;

	period.bytes = (double)(now->bytes - then->bytes) / sent * period.completed;
	period.cost = packet_cost(&tuner->period, now) * period.completed;
	period.saturated = wire_is_full(tuner, &period, wire_speed);
	period.backlogged |= period.saturated;
	period.trickle =
		!period.backlogged && sent * tuner->period_cycles < TRICKLE_PACKETS * period.time;
	tuner->last_rate = (double)period.completed / period.time;
	if (tuner->period.spoiled)
		period.time = 0;
	tuner->rung = tack_adapt_step(&tuner->adapt, &period);
	tuner->wants_distance = true;
	/* Caches go cold in a pause. */
	settle = tuner->rung != rung || (tuner->period.spoiled && is_warming(tuner));
	begin(tuner, settle ? SETTLING : MEASURING, now);
	/* The new rung may be far slower. */
	if (tuner->rung != rung)
		tuner->stride /= 3;
}

static void
end_settling(struct tack_tuner *tuner, const struct tack_tuner_mark *now)
{
	const struct tack_tuner_period settling = tuner->period;
	uint64_t time = now->time - settling.begin.time;

	begin(tuner, MEASURING, now);
	/* A short pause here is as likely to be the last rung's slow backlog, and so its cost. */
	if (!settling.spoiled || time < LONGEST_PAUSE * tuner->period_cycles) {
		tuner->period.settling = time;
		tuner->period.settled = completed_since(&settling.begin, now);
	}
}

static void
observe(struct tack_tuner *tuner, const struct tack_tuner_sample *sample,
	const struct tack_tuner_mark *now)
{
	pace(tuner, now->time);
	tuner->period.timed_cycles += sample->end - sample->begin;
	tuner->period.timed_packets += sample->sent;
	if (has_fallen_behind(tuner, now) ||
	    (tuner->phase == MEASURING && is_long_enough(tuner, now)))
		end_period(tuner, now, sample->wire_speed);
	else if (tuner->phase == SETTLING && has_settled(tuner, now))
		end_settling(tuner, now);
}

void
tack_tuner_sample(struct tack_tuner *tuner, const struct tack_tuner_sample *sample)
{
	struct tack_tuner_mark now = mark_of(tuner, sample);
	bool changed;

	if (!is_choosing(tuner, tuner->mode)) {
		tuner->countdown = FIXED_STRIDE;
		return;
	}
	/* A full ring moves in steps, so all marks are put just after one, on a burst that sent. */
	if (sample->sent == 0 && sample->usable == tuner->usable)
		return;
	changed = watch_buffers(tuner, sample->glimpse);
	changed |= has_moved(tuner, sample->distance);
	if (changed || tuner->phase == STARTING || sample->usable != tuner->usable ||
	    now.time < tuner->last_time) {
		tuner->usable = sample->usable;
		abandon_period(tuner, changed);
		begin(tuner, SETTLING, &now);
	} else {
		observe(tuner, sample, &now);
	}
	tuner->last_time = now.time;
	tuner->countdown = next_countdown(tuner);
	tuner->counted_from = tuner->countdown;
}
