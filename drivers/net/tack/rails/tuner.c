/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A Tx queue's own part of tuning: when to look at the clock and to sample, and what to tell its
 * team. tuner.h says which thread may call what.
 */

#include <stdlib.h>

#include <rte_cycles.h>

#include "tuner_team.h"

/* Times are in periods of 100 us, or parts of one. */
#define LOOKS_PER_PERIOD 20
#define MOST_BURSTS_PER_LOOK 15	  /* bounds how long a fall in the rate goes unseen */
#define BURSTS_PER_IDLE_LOOK 4096 /* while nobody needs this queue's samples */
#define SAMPLES_PER_PERIOD 4
#define MOST_SAMPLES_PER_PERIOD 25
#define PACKETS_PER_SAMPLE 192
#define SAMPLES_PER_FLOOD 6
#define LONGEST_FLOOD 6 /* that is remembered */
#define SILENCES_PER_PERIOD 5
#define SILENT_GAPS 8	  /* so many usual gaps between looks make a silence */
#define STALL_INTERVALS 6 /* and so many usual intervals between samples a stall */

#define WARMING_PACKETS 6144 /* what it takes for the receiver's caches to hold the buffers */
#define RESENDING_RUN 4
#define MOVED_RUN 6 /* distances in a row that are twice the usual, or half */
#define BUSY 0.3    /* of its time in bursts, at which a sender is taken not to be paced */

/* Packets a period: a trickle begins under 20,000 a second, and ends above twice that. */
#define TRICKLE_RATE 2.0f
#define TRICKLE_END_RATE 4.0f
#define TRICKLE_PROOF 160.0f /* packets short of the one rate, or beyond the other */
#define MOST_FROM_ONE_GAP 64.0f
/* TCP at 10 Gbit/s is no trickle, so a TSO packet counts once more for each so many bytes. */
#define FRAME_BYTES 10240

/* A look delays its packet, so far fewer than one in a hundred lone ones may meet one. */
#define BURSTS_PER_LONE_LOOK 2048
#define LONE_PROOF 12
#define MOST_LONE_PROOF 768
#define CROWD_PROOF 2
#define LONG_STAY 4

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

static void
publish(struct tack_tuner *tuner)
{
	struct tack_member *member = tuner->member;
	uint32_t sequence = atomic_load_explicit(&member->sequence, memory_order_relaxed);
	uint64_t words[TACK_TALLY_WORDS];

	memcpy(words, &tuner->tally, sizeof(words));
	atomic_store_explicit(&member->sequence, sequence + 1, memory_order_relaxed);
	/* Releases, paired with read_tally(): whoever sees a new word also sees the odd sequence.
	 */
	for (size_t i = 0; i < TACK_TALLY_WORDS; i++)
		atomic_store_explicit(&member->tally[i], words[i], memory_order_release);
	atomic_store_explicit(&member->sequence, sequence + 2, memory_order_release);
}

static void
apply_mode(struct tack_tuner *tuner)
{
	struct tack_member *member = tuner->member;
	bool choosing;

	tuner->applied_mode = atomic_load_explicit(&tuner->wanted_mode, memory_order_relaxed);
	tuner->mode = unpack_mode(tuner->applied_mode);
	choosing = tuner->mode.kind == TACK_INLINE_AUTO;
	if (choosing)
		tuner->rung = member != NULL ? atomic_load(&member->setting) : 0;
	else
		tuner->rung =
			tuner->mode.kind == TACK_INLINE_RUNG ? tuner->mode.rung : TACK_RUNG_FIXED;
	tuner->countdown = 0;
	tuner->looks.sampling = true;
	tuner->looks.silence = true;
	if (member == NULL)
		return;
	atomic_fetch_add(&member->team->choosers, choosing - member->choosing);
	member->choosing = choosing;
	tuner->order = atomic_load_explicit(&member->order, memory_order_relaxed);
	tuner->tally.fixed = !choosing;
	tuner->tally.breaks++;
	publish(tuner);
}

int
tack_tuner_start(struct tack_tuner *tuner, struct tack_tuning *tuning, uint16_t queue, int node)
{
	struct tack_member *member = NULL;
	uint64_t words[TACK_TALLY_WORDS];

	if (tuning->ladder.count > 0) {
		member = tack_team_join(tuning, queue, node);
		if (member == NULL)
			return -ENOMEM;
		/* Totals only grow, so they go on from where the last queue in this place left. */
		for (size_t i = 0; i < TACK_TALLY_WORDS; i++)
			words[i] = atomic_load_explicit(&member->tally[i], memory_order_relaxed);
		memcpy(&tuner->tally, words, sizeof(words));
	}
	tuner->member = member;
	tuner->period_cycles = rte_get_tsc_hz() / TACK_PERIODS_PER_SECOND;
	tuner->random = queue;
	tuner->looks = (struct tack_tuner_looks){
		.packets = tuner->packets,
		.usual_flood = LONGEST_FLOOD * tuner->period_cycles,
		.bursts = 1,
	};
	tuner->looks.slow = tuner->tally.trickle;
	tuner->lone =
		(struct tack_tuner_lone){ .proof = tuning->ladder.sees_lone_packets ? LONE_PROOF
										    : 0 };
	tuner->usual_interval = tuner->period_cycles / SAMPLES_PER_PERIOD;
	apply_mode(tuner);
	return 0;
}

/* From a half of `most` to all of it, or a rail's every nth burst could always be the timed one. */
static uint64_t
up_to(struct tack_tuner *tuner, uint64_t most)
{
	tuner->random = tuner->random * 1664525 + 1013904223;
	return most - (((tuner->random >> 16) * (most + 1)) >> 17);
}

static uint64_t
least_silence(const struct tack_tuner *tuner)
{
	return RTE_MAX(SILENT_GAPS * tuner->looks.usual_gap,
		       tuner->period_cycles / SILENCES_PER_PERIOD);
}

/*
 * Floods that are short need samples that are close, since the ends of each go unmeasured. Single
 * packets that go to and fro need them far apart, or they would make up the 99th percentile.
 */
static uint64_t
sample_spacing(const struct tack_tuner *tuner, uint64_t now)
{
	const struct tack_tuner_looks *looks = &tuner->looks;
	const uint64_t flood = RTE_MAX(looks->usual_flood, now - looks->flood_began);
	uint64_t spacing = RTE_MIN(PACKETS_PER_SAMPLE * looks->packet_gap, tuner->period_cycles);

	spacing = RTE_MAX(spacing, tuner->period_cycles / SAMPLES_PER_PERIOD);
	spacing = RTE_MIN(spacing, flood / SAMPLES_PER_FLOOD);
	return RTE_MAX(spacing, tuner->period_cycles / MOST_SAMPLES_PER_PERIOD);
}

/* The two rates lie apart, and one silence proves little, so that steady traffic rests. */
static void
watch_trickle(struct tack_tuner *tuner, uint64_t gap)
{
	struct tack_tuner_looks *looks = &tuner->looks;
	const float packets =
		(float)(tuner->packets - looks->packets) * (float)(1 + looks->more_frames);
	const float periods = (float)gap / (float)tuner->period_cycles;

	if (looks->slow)
		looks->trickle_evidence += packets - TRICKLE_END_RATE * periods;
	else if (tuner->short_bursts == looks->short_bursts)
		looks->trickle_evidence +=
			RTE_MIN(TRICKLE_RATE * periods - packets, MOST_FROM_ONE_GAP);
	else
		looks->trickle_evidence = 0;
	looks->trickle_evidence = RTE_MAX(looks->trickle_evidence, 0.0f);
	if (looks->trickle_evidence >= TRICKLE_PROOF) {
		looks->trickle_evidence = 0;
		looks->slow = !looks->slow;
		looks->sampling = true;
	}
}

/* Finds silences, in which the application sent nothing or was descheduled. */
static void
note_time(struct tack_tuner *tuner, uint64_t now)
{
	struct tack_tuner_looks *looks = &tuner->looks;
	const uint64_t gap = RTE_MAX(now - looks->time, UINT64_C(1));
	const uint64_t silence = least_silence(tuner);
	const uint64_t most_bursts = RTE_MIN(2 * looks->bursts + 1, MOST_BURSTS_PER_LOOK);
	uint64_t bursts = looks->bursts * (tuner->period_cycles / LOOKS_PER_PERIOD) / gap;

	if (gap > silence) {
		uint64_t flood = looks->time - looks->flood_began;

		if (looks->time != 0)
			looks->usual_flood =
				(looks->usual_flood +
				 RTE_MIN(flood, LONGEST_FLOOD * tuner->period_cycles)) /
				2;
		looks->flood_began = now;
		looks->silence = true;
	}
	looks->sampling |= looks->silence || now >= looks->next_sample;
	looks->usual_gap = (7 * looks->usual_gap + RTE_MIN(gap, 2 * silence)) / 8;
	if (tuner->short_bursts != looks->short_bursts)
		looks->packet_gap = 0;
	else if (gap <= silence && tuner->packets != looks->packets)
		looks->packet_gap = gap / (tuner->packets - looks->packets);
	watch_trickle(tuner, gap);
	bursts = RTE_MIN(bursts, most_bursts);
	looks->bursts = RTE_MAX(bursts, UINT64_C(1));
	looks->time = now;
	looks->packets = tuner->packets;
	looks->short_bursts = tuner->short_bursts;
}

/* `packets` is how many the queue has sent so far. Returns true if there was a new order. */
static bool
take_order(struct tack_tuner *tuner, uint64_t packets)
{
	const uint32_t order = atomic_load_explicit(&tuner->member->order, memory_order_relaxed);

	if (order == tuner->order)
		return false;
	tuner->order = order;
	if (!tuner->tally.fixed)
		tuner->rung = order & TACK_ORDER_RUNG;
	/* The new rung may be far slower. */
	tuner->looks.bursts = 1;
	tuner->packets_at_order = packets;
	tuner->bytes_at_order = tuner->last[TACK_TOTAL_BYTES];
	return true;
}

/* A queue with a fixed setting still counts towards the total by which the others are judged. */
static bool
is_needed(const struct tack_tuner *tuner)
{
	return tuner->member != NULL &&
	       atomic_load_explicit(&tuner->member->team->choosers, memory_order_relaxed) != 0;
}

bool
tack_tuner_look(struct tack_tuner *tuner, uint64_t (*clock)(void))
{
	struct tack_tuner_looks *looks = &tuner->looks;

	if (atomic_load_explicit(&tuner->wanted_mode, memory_order_relaxed) != tuner->applied_mode)
		apply_mode(tuner);
	if (!is_needed(tuner)) {
		tuner->countdown = BURSTS_PER_IDLE_LOOK;
		return looks->sampling;
	}
	note_time(tuner, clock());
	looks->sampling |= take_order(tuner, tuner->packets) || tuner->lone.mask != 0;
	tuner->countdown = looks->sampling ? 0 : (int32_t)up_to(tuner, looks->bursts);
	return looks->sampling;
}

/* Learns whether the application sends its buffers again unchanged. True if that has changed. */
static bool
watch_buffers(struct tack_tuner *tuner, struct tack_tuner_payload payload)
{
	uint32_t hash = (payload.buffer * UINT32_C(0x9e3779b1)) >> 16;
	struct tack_tuner_payload *known = &tuner->payloads[hash % TACK_TUNER_PAYLOADS];
	bool was_resending = tuner->resending;

	if (payload.buffer == 0)
		return false;
	if (known->buffer == payload.buffer && known->word == payload.word && !payload.received)
		tuner->unchanged += tuner->unchanged < RESENDING_RUN;
	else if (known->buffer == payload.buffer)
		tuner->unchanged -= tuner->unchanged > 0;
	*known = payload;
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

/*
 * A packet that goes alone waits for nothing but its own latency, at any rate, so a trial could
 * only harm it. Traffic that is lone now and then must prove that for ever longer.
 */
static void
watch_lone(struct tack_tuner_lone *lone, bool alone)
{
	const bool was = lone->mask != 0;

	lone->stay += was && alone && lone->stay < LONG_STAY;
	lone->evidence = alone != was && lone->proof != 0 ? lone->evidence + 1 : 0;
	if (lone->evidence == 0 || lone->evidence < (was ? CROWD_PROOF : lone->proof))
		return;
	if (was)
		lone->proof = lone->stay == LONG_STAY ? LONE_PROOF
						      : RTE_MIN(2 * lone->proof, MOST_LONE_PROOF);
	lone->mask = ~lone->mask;
	lone->evidence = lone->stay = 0;
}

static bool
rung_is_in(const struct tack_tuner *tuner, uint32_t rungs)
{
	return !tuner->tally.fixed && (rungs >> tuner->rung & 1) != 0;
}

/*
 * Adds what has happened since the last sample to the totals, unless a silence lies between.
 * Returns true if the device has stalled meanwhile.
 */
static bool
add_up(struct tack_tuner *tuner, const struct tack_tuner_sample *sample)
{
	const struct tack_team *team = tuner->member->team;
	const uint64_t sent = tuner->packets + sample->sent, timed = sample->end - sample->begin;
	const uint64_t completed = sent - RTE_MIN(sent, (uint64_t)sample->in_flight);
	const uint64_t stall =
		RTE_MAX(STALL_INTERVALS * tuner->usual_interval, tuner->period_cycles);
	const uint64_t now[TACK_TOTALS] = {
		[TACK_TOTAL_TIME] = sample->end,
		[TACK_TOTAL_SENT] = sent,
		[TACK_TOTAL_COMPLETED] = RTE_MAX(completed, tuner->last[TACK_TOTAL_COMPLETED]),
		[TACK_TOTAL_BYTES] = sample->bytes,
		[TACK_TOTAL_SHORT_BURSTS] = tuner->short_bursts,
		[TACK_TOTAL_PEER_CYCLES] = sample->peer_cycles,
		[TACK_TOTAL_PEER_PACKETS] = sample->peer_packets,
	};
	uint64_t more[TACK_TOTALS];

	for (unsigned int i = 0; i < TACK_TOTALS; i++)
		more[i] = now[i] - tuner->last[i];
	memcpy(tuner->last, now, sizeof(now));
	if (more[TACK_TOTAL_SENT] != 0)
		tuner->looks.more_frames =
			RTE_MIN(more[TACK_TOTAL_BYTES] / FRAME_BYTES / more[TACK_TOTAL_SENT],
				(uint64_t)UINT8_MAX);
	if (tuner->looks.silence || sample->sent == 0 || (int64_t)more[TACK_TOTAL_TIME] <= 0 ||
	    sample->end - tuner->looks.time > least_silence(tuner)) {
		/* Caches go cold in a silence. */
		tuner->tally.breaks += tuner->tally.warming;
		return false;
	}
	more[TACK_TOTAL_PEER_CYCLES] &= UINT32_MAX;
	more[TACK_TOTAL_PEER_PACKETS] &= UINT32_MAX;
	more[TACK_TOTAL_TIMED_CYCLES] = timed;
	more[TACK_TOTAL_TIMED_PACKETS] = sample->sent;
	more[TACK_TOTAL_SAMPLES] = 1;
	more[TACK_TOTAL_BUSY_SAMPLES] = (double)(timed * more[TACK_TOTAL_SENT]) >
					BUSY * (double)(sample->sent * more[TACK_TOTAL_TIME]);
	/* The first lap faults the ring's pages in, and any other rung would beat that. */
	tuner->tally.breaks += sample->bytes < team->lap && rung_is_in(tuner, team->lapping) &&
			       (more[TACK_TOTAL_BUSY_SAMPLES] | more[TACK_TOTAL_SHORT_BURSTS]) != 0;
	for (unsigned int i = 0; i < TACK_TOTALS; i++)
		tuner->tally.totals[i] += more[i];
	tuner->usual_interval =
		(7 * tuner->usual_interval + RTE_MIN(more[TACK_TOTAL_TIME], 2 * stall)) / 8;
	return more[TACK_TOTAL_TIME] > stall;
}

/* Whether the device has finished with all that was sent before the last order. */
static bool
has_settled(const struct tack_tuner *tuner)
{
	const struct tack_team *team = tuner->member->team;

	if ((tuner->order & TACK_ORDER_TRIAL) != 0 && rung_is_in(tuner, team->lapping) &&
	    tuner->last[TACK_TOTAL_BYTES] - tuner->bytes_at_order < team->lap)
		return false;
	return tuner->last[TACK_TOTAL_COMPLETED] >
	       tuner->packets_at_order + (tuner->tally.warming ? WARMING_PACKETS : 0);
}

void
tack_tuner_sample(struct tack_tuner *tuner, const struct tack_tuner_sample *sample)
{
	struct tack_tuner_looks *looks = &tuner->looks;
	struct tack_tally *tally = &tuner->tally;
	const uint64_t completed = tally->totals[TACK_TOTAL_COMPLETED];
	struct tack_team *team;
	bool stalled;

	if (!is_needed(tuner)) {
		looks->sampling = false;
		return;
	}
	/* A full ring moves in steps, so all samples are put just after one, on a burst that sent.
	 */
	if (sample->sent == 0 && sample->usable == tally->usable)
		return;
	team = tuner->member->team;
	watch_lone(&tuner->lone,
		   sample->sent == 1 && sample->in_flight <= 1 && looks->more_frames == 0);
	tally->trickle = looks->slow || tuner->lone.mask != 0;
	tally->changes += watch_buffers(tuner, sample->payload);
	tally->changes += has_moved(tuner, sample->distance);
	tally->warming = tuner->resending && rung_is_in(tuner, team->warming);
	stalled = add_up(tuner, sample);
	tally->usable = sample->usable;
	/* A card that empties a queue in one go leaves little in flight at the next sample. */
	tally->turn = RTE_MAX((uint64_t)sample->in_flight,
			      tally->totals[TACK_TOTAL_COMPLETED] - completed);
	tally->wire_speed = sample->wire_speed;
	if (has_settled(tuner))
		tally->settled = tuner->order >> TACK_ORDER_NUMBER_SHIFT;
	publish(tuner);
	tack_team_lead(team, sample->end, stalled);
	take_order(tuner, tuner->packets + sample->sent);

	tuner->wants_distance |= tally->totals[TACK_TOTAL_SAMPLES] % SAMPLES_PER_PERIOD == 0;
	looks->sampling = looks->silence = false;
	looks->next_sample = sample->end + up_to(tuner, sample_spacing(tuner, sample->end) * 5 / 4);
	tuner->countdown = (int32_t)up_to(tuner, tuner->lone.mask != 0 && tuner->lone.evidence == 0
							 ? BURSTS_PER_LONE_LOOK
							 : looks->bursts);
}
