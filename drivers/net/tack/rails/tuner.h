/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Joins a rail's Tx burst to the controller. The burst reads a rung and counts. Every few bursts
 * the tuner looks at the clock, and now and then has the burst time itself and report on its
 * device.
 *
 *	if (likely(!tack_tuner_due(tuner)) || !tack_tuner_look(tuner, rte_rdtsc)) {
 *		sent = send(tuner->rung);
 *	} else {
 *		sample.begin = rte_rdtsc(); sent = send(tuner->rung); sample.end = rte_rdtsc();
 *		...fill in the rest...
 *		tack_tuner_sample(tuner, &sample);
 *	}
 *	tack_tuner_count(tuner, count, sent);
 *
 * Queues that share a device are tuned together, as a team (tuner_team.h). All of it lies in EAL's
 * memory, so a secondary process can read it.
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

#define TACK_MAX_QUEUES 64
#define TACK_MAX_RUNGS TACK_ADAPT_MAX_RUNGS
#define TACK_RUNG_NOTE_SIZE 96
#define TACK_CARD_NAME_SIZE 32
#define TACK_TUNER_RETRY_WEIGHT 8 /* a burst that is refused counts as so many */
#define TACK_TUNER_PAYLOADS 64
#define TACK_TUNER_PAYLOAD_AT 192 /* past any headers */
/* In place of a rung: the user has fixed the setting, and tuner->mode says how. */
#define TACK_RUNG_FIXED UINT8_MAX

enum tack_inline_kind {
	TACK_INLINE_AUTO,
	TACK_INLINE_NEVER,
	TACK_INLINE_ALWAYS,
	TACK_INLINE_STREAM,
	TACK_INLINE_UP_TO,
	TACK_INLINE_RUNG,
};

/* How a queue is to choose, on one rail. */
struct tack_inline_mode {
	uint16_t kind; /* enum tack_inline_kind */
	union {
		uint16_t bytes; /* for TACK_INLINE_UP_TO */
		uint16_t rung;	/* for TACK_INLINE_RUNG */
	};
};

/* The settings that a rail offers. */
struct tack_ladder {
	uint8_t count;	  /* 0: the rail has no choice to make */
	uint8_t first;	  /* where to begin */
	uint8_t quickest; /* the lowest in latency, for a trickle */
	/* Its count of packets in flight is exact, so a ping-pong can be told. */
	bool sees_lone_packets;
	/*
	 * Neighbouring rungs are alike, and rung 0 inlines least. Any rung may then be used, and
	 * one that a sample does not call usable does the same as the next usable one below it.
	 */
	bool ordered;
	/* A bit for each rung that gains, slowly, when buffers are sent again unchanged. */
	uint32_t warming;
	/* A bit for each rung that reaches its rate only once it has sent `lap` bytes. */
	uint32_t lapping;
	uint32_t lap;
	/* inline=never does what the lowest usable rung does, or this one to packets so long. */
	struct {
		uint8_t rung;
		uint16_t from_bytes;
	} never;
	/* Another driver and its devargs that do the same, or empty where it cannot. */
	char notes[TACK_MAX_RUNGS][TACK_RUNG_NOTE_SIZE];
};

struct tack_member;

/* What a rail's Tx queues choose from, and what they have learned. It lasts from open to close. */
struct tack_tuning {
	/* Set by the rail's open. */
	struct tack_ladder ladder;
	/* Queues of rails with one name here share a bottleneck. If empty, each queue has its own.
	 */
	char card[TACK_CARD_NAME_SIZE];

	/* Set by the port, for traces. */
	const char *const *names; /* of the rungs; only the primary process may follow it */
	uint16_t port_id, rail;

	/* The tuner's own. */
	struct tack_member *members[TACK_MAX_QUEUES];
};

/* A word from deep in a buffer. */
struct tack_tuner_payload {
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
	struct tack_tuner_payload payload; /* of its first packet, where a rung is warming */
};

/* What a queue's samples add up to. Each but the first two is the sum of what they say. */
enum tack_total {
	TACK_TOTAL_TIME, /* cycles, less those in which the application was silent */
	TACK_TOTAL_SAMPLES,
	TACK_TOTAL_BUSY_SAMPLES, /* before which bursts took much of the time */
	TACK_TOTAL_SENT,
	TACK_TOTAL_COMPLETED,
	TACK_TOTAL_BYTES,
	TACK_TOTAL_SHORT_BURSTS,
	TACK_TOTAL_TIMED_CYCLES,
	TACK_TOTAL_TIMED_PACKETS,
	TACK_TOTAL_PEER_CYCLES,
	TACK_TOTAL_PEER_PACKETS,
	TACK_TOTALS
};

/* What a queue tells its team after each sample. */
struct tack_tally {
	uint64_t totals[TACK_TOTALS];
	uint32_t usable; /* 0 until its first sample */
	uint32_t turn;	 /* the most packets that the device may take from it at a stretch */
	uint32_t wire_speed;
	uint16_t settled; /* the number of the last order whose rung has taken full effect */
	uint8_t changes;  /* it counts those of the work that the figures may not show */
	uint8_t breaks;	  /* and events that spoil a period */
	bool fixed;
	bool trickle; /* its rate is low, or its packets are lone */
	bool warming;
};

/* What the tuner knows from looking at the clock. */
struct tack_tuner_looks {
	uint64_t time; /* these three are of the last look */
	uint64_t packets;
	uint64_t short_bursts;
	uint64_t usual_gap;
	uint64_t packet_gap;  /* cycles a packet before the last look; 0 if the ring was full */
	uint64_t flood_began; /* at the end of the last silence */
	uint64_t usual_flood;
	uint64_t next_sample;
	float trickle_evidence; /* in packets; it is for the opposite of `slow` */
	uint8_t more_frames;	/* that each packet of the last sample stood for, beyond one */
	uint8_t bursts;		/* from the last look to the next */
	bool slow;		/* the rate is that of a trickle */
	bool sampling;
	bool silence; /* since the last sample */
};

/* Whether each packet leaves alone, and is read before the next. Counts are of samples. */
struct tack_tuner_lone {
	uint16_t mask;	   /* all ones if so, else 0 */
	uint16_t evidence; /* in a row, for the opposite */
	uint16_t proof;	   /* so many make it so; 0 if the rail cannot tell */
	uint16_t stay;	   /* since it became so */
};

/* The burst alone writes it, but for wanted_mode. */
struct tack_tuner {
	/* For the rail. They change at a start, a look or a sample. */
	uint8_t rung;
	bool wants_distance; /* the next sample should have one */
	struct tack_inline_mode mode;

	int32_t countdown; /* bursts until the next look */
	struct tack_tuner_lone lone;
	uint32_t applied_mode;
	_Atomic uint32_t wanted_mode;
	uint64_t packets;
	uint64_t short_bursts;

	struct tack_member *member; /* NULL if there is no choice to make */
	uint64_t period_cycles;
	uint32_t order; /* the last that it took */
	uint32_t random;
	struct tack_tuner_looks looks;

	struct tack_tally tally;
	uint64_t last[TACK_TOTALS]; /* the running counts behind the totals, at the last sample */
	uint64_t usual_interval;    /* between samples */
	uint64_t packets_at_order;
	uint64_t bytes_at_order;

	uint8_t unchanged; /* rises as buffers are seen unchanged, and falls as they are not */
	bool resending;
	int8_t distance_run; /* readings in a row far above the usual, or below if negative */
	uint32_t usual_distance;
	struct tack_tuner_payload payloads[TACK_TUNER_PAYLOADS];
};

/* What was measured on one rung since the traffic last changed. */
struct tack_rung_figures {
	float rate; /* packets a second, of all the team's queues; 0 if it was not measured */
	float cost; /* cycles a packet, a link's receiver's included; 0 if unknown */
	uint32_t trials;
};

/* What a queue's team has found. */
struct tack_findings {
	struct tack_rung_figures rungs[TACK_MAX_RUNGS];
	uint32_t usable;   /* a bit for each rung that the team can tell from the others */
	uint8_t best;	   /* for the team; its figures are those of the settings in use */
	bool own_setting;  /* this queue does better on another rung than the team's */
	bool queues_apart; /* any of the team's does */
	bool flat_out;	   /* the device or the sending sets the rate, and not the application */
	bool wire_full;
	bool trickle;	   /* this queue's traffic */
	uint16_t queues;   /* that were sending */
	float mean_bytes;  /* of their packets */
	float trial_share; /* of the time of sending */
	float lost_share;  /* of the packets that the best rung alone would have sent */
};

/* Control side. */

/*
 * Readies a queue, while no burst runs. It keeps its mode, and what was learned under that index.
 * Returns 0 or -ENOMEM.
 */
int tack_tuner_start(struct tack_tuner *tuner, struct tack_tuning *tuning, uint16_t queue,
		     int node);
/* Forgets what was learned. None of the rail's queues may burst again without a start. */
void tack_tuning_close(struct tack_tuning *tuning);

/* Any thread, at any time. In force from the next burst. A zeroed tuner's mode is auto. */
void tack_tuner_set_mode(struct tack_tuner *tuner, struct tack_inline_mode mode);

/* Any thread or process, while neither of the first two runs for that rail. */

/* The rung that auto uses between trials, or TACK_RUNG_FIXED if there is no choice. */
uint8_t tack_tuning_setting(const struct tack_tuning *tuning, uint16_t queue);
/* Up to max of the latest changes of that, oldest first. Their times are the TSC's. */
unsigned int tack_tuning_history(const struct tack_tuning *tuning, uint16_t queue,
				 struct tack_adapt_decision *decisions, unsigned int max);
void tack_tuning_findings(const struct tack_tuning *tuning, uint16_t queue,
			  struct tack_findings *findings);

/* Burst side. */

static inline bool
tack_tuner_due(const struct tack_tuner *tuner)
{
	return atomic_load_explicit(&tuner->wanted_mode, memory_order_relaxed) !=
		       tuner->applied_mode ||
	       tuner->countdown <= 0;
}

/*
 * For a burst that is due and not empty. If it returns true the rung and the mode may have changed,
 * and the burst should be timed. One that is sure to send nothing need not be.
 */
bool tack_tuner_look(struct tack_tuner *tuner, uint64_t (*clock)(void));

/* May change the rung. */
void tack_tuner_sample(struct tack_tuner *tuner, const struct tack_tuner_sample *sample);

/* Take it before the burst, which may free the packet. */
static inline struct tack_tuner_payload
tack_tuner_payload(const struct rte_mbuf *mbuf)
{
	struct tack_tuner_payload payload = { 0 };

	if (mbuf->data_len >= TACK_TUNER_PAYLOAD_AT + sizeof(payload.word)) {
		const char *at = rte_pktmbuf_mtod_offset(mbuf, const char *, TACK_TUNER_PAYLOAD_AT);

		payload.buffer = (uint32_t)(uintptr_t)at;
		payload.received = mbuf->port != RTE_MBUF_PORT_INVALID;
		memcpy(&payload.word, at, sizeof(payload.word));
	}
	return payload;
}

static inline void
tack_tuner_count(struct tack_tuner *tuner, uint16_t offered, uint16_t sent)
{
	tuner->packets += sent;
	/* Retries may come at another pace than bursts, and must not pass for a silence. */
	tuner->countdown -= sent != 0 ? 1 : offered != 0 ? TACK_TUNER_RETRY_WEIGHT : 0;
	/* Looks at lone packets are far apart, and a flood must not wait that many bursts. */
	tuner->countdown -= (sent & ~1u & tuner->lone.mask) * TACK_TUNER_RETRY_WEIGHT;
	tuner->short_bursts += sent < offered;
}

#endif /* TACK_TUNER_H */
