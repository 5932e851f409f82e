/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Joins a rail's Tx burst to the controller. The burst reads a rung and counts; now and then it
 * is asked to time itself and report on its device.
 *
 *	if (likely(!tack_tuner_due(tuner))) {
 *		sent = send(tuner->rung);
 *	} else {
 *		sample.begin = rte_rdtsc(); sent = send(tuner->rung); sample.end = rte_rdtsc();
 *		...fill in the rest...
 *		tack_tuner_sample(tuner, &sample);
 *	}
 *	tack_tuner_count(tuner, count, sent);
 *
 * It holds no pointers, so a secondary process can read it.
 */

#ifndef TACK_TUNER_H
#define TACK_TUNER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include <rte_branch_prediction.h>
#include <rte_mbuf.h>

#include <tack_adapt.h>

#define TACK_MAX_RUNGS TACK_ADAPT_MAX_RUNGS
#define TACK_RUNG_NAME_SIZE 24
#define TACK_RUNG_NOTE_SIZE 96
#define TACK_TUNER_BURST_WEIGHT 3 /* traffic is packets, plus this for each burst */
#define TACK_TUNER_GLIMPSES 64
#define TACK_TUNER_GLIMPSE_AT 192 /* past any headers */
/* In place of a rung: the user has fixed the setting, and tuner->mode says how. */
#define TACK_RUNG_FIXED UINT8_MAX

enum tack_inline_kind {
	TACK_INLINE_AUTO,
	TACK_INLINE_NEVER,
	TACK_INLINE_ALWAYS,
	TACK_INLINE_STREAM,
	TACK_INLINE_UP_TO,
};

/* A value of the inline devarg. */
struct tack_inline_mode {
	uint16_t kind;	/* enum tack_inline_kind */
	uint16_t bytes; /* for TACK_INLINE_UP_TO */
};

/* The settings that a rail offers. */
struct tack_ladder {
	uint8_t count;	  /* 0: the rail has no choice to make */
	uint8_t first;	  /* where to begin */
	uint8_t quickest; /* the lowest in latency, for a trickle */
	bool ordered;	  /* neighbouring rungs are alike, and rung 0 inlines least */
	/* A bit for each rung that gains, slowly, when buffers are sent again unchanged. */
	uint32_t warming;
	/* A bit for each rung that reaches its rate only once it has sent `lap` bytes. */
	uint32_t lapping;
	uint32_t lap;
	char names[TACK_MAX_RUNGS][TACK_RUNG_NAME_SIZE];
	/* More for the user, such as the equivalent devargs of another driver; may be empty. */
	char notes[TACK_MAX_RUNGS][TACK_RUNG_NOTE_SIZE];
};

/* A word from deep in a buffer. */
struct tack_tuner_glimpse {
	uint32_t buffer; /* 0: none */
	uint32_t word;
	bool received; /* a port wrote it, even if with the same bytes as before */
};

/* One timed burst, and the state of the device after it. */
struct tack_tuner_sample {
	uint64_t begin; /* TSC */
	uint64_t end;
	uint32_t sent;	    /* by this burst */
	uint32_t in_flight; /* packets that the device has not finished with */
	uint64_t bytes;	    /* sent since the start, this burst included */
	/* What the receiver has spent on some of the packets: running totals, or 0. */
	uint32_t peer_cycles;
	uint32_t peer_packets;
	uint32_t usable;		   /* a bit for each rung that may be used now */
	uint32_t wire_speed;		   /* Mbit/s, or 0 where there is no wire */
	uint32_t distance;		   /* cycles to fetch a line that the peer wrote, or 0 */
	struct tack_tuner_glimpse glimpse; /* of its first packet, where a rung is warming */
};

/* Running totals at one sample. Private to the tuner, as is the period. */
struct tack_tuner_mark {
	uint64_t time;
	uint64_t sent;
	uint64_t completed;
	uint64_t bytes;
	uint64_t short_bursts;
	uint32_t peer_cycles;
	uint32_t peer_packets;
};

struct tack_tuner_period {
	struct tack_tuner_mark begin;
	uint64_t settling; /* cycles between the switch of rung and the beginning */
	uint64_t settled;  /* packets completed in them */
	uint64_t timed_cycles;
	uint32_t timed_packets;
	bool spoiled;
};

struct tack_tuner {
	/* For the burst. They change in tack_tuner_start, and around a burst that is due. */
	uint8_t rung;
	struct tack_inline_mode mode;

	int32_t countdown; /* traffic until the next sample */
	uint32_t applied_mode;
	_Atomic uint32_t wanted_mode;
	uint64_t packets;
	uint64_t short_bursts;

	uint8_t phase;
	uint32_t usable;
	uint32_t stride; /* traffic between samples, on average */
	int32_t counted_from;
	uint32_t random;
	uint64_t period_cycles;
	uint64_t last_time; /* at the last sample */
	double last_rate;   /* packets a cycle, in the last period */
	uint64_t usual_gap; /* between samples */
	struct tack_tuner_period period;
	uint8_t unchanged; /* rises as buffers are seen unchanged, and falls as they are not */
	bool resending;
	bool wants_distance; /* for the burst: the next sample should have one */
	int8_t distance_run; /* readings in a row far above the usual, or below if negative */
	uint32_t usual_distance;
	struct tack_tuner_glimpse glimpses[TACK_TUNER_GLIMPSES];
	struct tack_adapt adapt;
	struct tack_ladder ladder;
};

/* What a queue is set to, for the user. */
struct tack_tuner_status {
	struct tack_inline_mode mode;
	uint8_t rung; /* the best one, not one on trial; TACK_RUNG_FIXED if none is being chosen */
	const char *name; /* these two are empty then; they point into the tuner */
	const char *note;
};

/* Any thread, at any time. In force from the next burst. A zeroed tuner's mode is auto. */
void tack_tuner_set_mode(struct tack_tuner *tuner, struct tack_inline_mode mode);

/* Any thread or process, except during tack_tuner_start. */
struct tack_tuner_status tack_tuner_status(const struct tack_tuner *tuner);

/* Likewise. Up to max of the latest decisions, oldest first; their rungs index ladder.names. */
unsigned int tack_tuner_history(const struct tack_tuner *tuner,
				struct tack_adapt_decision *decisions, unsigned int max);

/* No burst may be running. Keeps the mode, and forgets what was learned. */
void tack_tuner_start(struct tack_tuner *tuner, const struct tack_ladder *ladder);

/* Burst side. May change the rung. */
void tack_tuner_sample(struct tack_tuner *tuner, const struct tack_tuner_sample *sample);

/* Only for tack_tuner_due. */
void tack_tuner_apply_mode(struct tack_tuner *tuner);

/* When this returns true the rung and the mode may have changed, so read them after it. */
static inline bool
tack_tuner_due(struct tack_tuner *tuner)
{
	if (unlikely(atomic_load_explicit(&tuner->wanted_mode, memory_order_relaxed) !=
		     tuner->applied_mode))
		tack_tuner_apply_mode(tuner);
	return tuner->countdown <= 0;
}

/* Take it before the burst, which may free the packet. */
static inline struct tack_tuner_glimpse
tack_tuner_glimpse(const struct rte_mbuf *mbuf)
{
	struct tack_tuner_glimpse glimpse = { 0 };

	if (mbuf->data_len >= TACK_TUNER_GLIMPSE_AT + sizeof(glimpse.word)) {
		const char *at = rte_pktmbuf_mtod_offset(mbuf, const char *, TACK_TUNER_GLIMPSE_AT);

		glimpse.buffer = (uint32_t)(uintptr_t)at;
		glimpse.received = mbuf->port != RTE_MBUF_PORT_INVALID;
		memcpy(&glimpse.word, at, sizeof(glimpse.word));
	}
	return glimpse;
}

static inline void
tack_tuner_count(struct tack_tuner *tuner, uint16_t offered, uint16_t sent)
{
	tuner->packets += sent;
	/* Retries on a full ring take no time to speak of, so they bring no sample nearer. */
	tuner->countdown -= sent != 0 ? sent + TACK_TUNER_BURST_WEIGHT : 0;
	tuner->short_bursts += sent < offered;
}

#endif /* TACK_TUNER_H */
