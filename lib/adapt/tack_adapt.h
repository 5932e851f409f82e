/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The controller: from what one period measured, it picks the rung for the next.
 * It has no clock, allocates nothing and holds no pointers, so it may live in shared memory,
 * and the same seed and periods always give the same rungs.
 *
 * One thread at a time calls these functions. Any thread or process may call tack_adapt_best()
 * and tack_adapt_history_read() meanwhile.
 */

#ifndef TACK_ADAPT_H
#define TACK_ADAPT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define TACK_ADAPT_MAX_RUNGS 32
#define TACK_ADAPT_HISTORY 16

struct tack_adapt_config {
	uint64_t seed;
	uint8_t rungs;	  /* 1 to TACK_ADAPT_MAX_RUNGS */
	uint8_t first;	  /* where to start */
	bool ordered;	  /* neighbours behave alike, and lower rungs ask less of the CPU */
	bool rests;	  /* routine trials grow rare while nothing changes */
	bool faster_only; /* nothing but a higher rate is a reason to move */
};

/* What was measured on the rung that the last step returned. Times are in any one unit. */
struct tack_adapt_period {
	uint64_t time;	      /* 0 for a spoiled period, which is ignored */
	uint64_t settling;    /* time left unmeasured before it, after a change of rung */
	uint64_t settled;     /* what was completed in that time; 0 if unknown */
	uint64_t completed;   /* packets or messages */
	uint64_t bytes;	      /* in those */
	uint64_t cost;	      /* processor time spent on them, at both ends; 0 if unknown */
	uint32_t unavailable; /* a bit for each rung that the next period cannot use */
	bool backlogged;      /* the device refused work */
	bool busy;	      /* the sender spent much of its time sending */
	bool saturated;	      /* at a ceiling that no rung can raise, such as a wire's rate */
	bool changed;	      /* the caller knows of a change that the figures may not show */
};

enum tack_adapt_reason {
	TACK_ADAPT_START,
	TACK_ADAPT_FASTER,	 /* the new rung completed more */
	TACK_ADAPT_CHEAPER,	 /* it completed as much in fewer cycles */
	TACK_ADAPT_DEVICE_LIMIT, /* it is lower, and the device completed as much */
	TACK_ADAPT_UNAVAILABLE,	 /* the old rung was withdrawn */
	/* The rest are for a caller that overrules the controller. */
	TACK_ADAPT_TRICKLE, /* so little traffic that only latency matters */
	TACK_ADAPT_RESUMED, /* the trickle ended */
	TACK_ADAPT_JOINED,  /* it took up what others on its device had learned */
};

/* A change of the best rung. Trials are not recorded. */
struct tack_adapt_decision {
	uint64_t period;  /* steps taken before it */
	uint64_t time;	  /* for the caller to fill in */
	float rate_ratio; /* new rung over old; 1 where nothing was compared */
	float cost_ratio;
	uint32_t mean_bytes;
	uint8_t reason; /* enum tack_adapt_reason */
	uint8_t from;
	uint8_t to;
	uint8_t trials; /* behind the ratios */
};

/* Running totals of time. */
struct tack_adapt_spending {
	double all;
	double trials;
	double lost; /* in which the best rung would have made up for what trials completed less */
};

/* The structures from here on are private, and here only so that callers can embed them. */

enum tack_adapt_signal {
	TACK_ADAPT_RATE,
	TACK_ADAPT_COST,
	TACK_ADAPT_SIZE,
	TACK_ADAPT_SIGNALS
};

/* The signals before this one are compared between rungs; all are watched for jumps. */
#define TACK_ADAPT_GOALS TACK_ADAPT_SIZE

struct tack_adapt_sample {
	float value[TACK_ADAPT_SIGNALS];
	bool backlogged;
	bool flat_out; /* the device or the sending set the rate, and not the load */
};

/* One signal on the best rung. */
struct tack_adapt_watch {
	float level;
	float noise; /* mean relative step between two periods */
	int8_t run;  /* periods in a row far above the level, or below if negative */
};

/* A rung's relative gains over the best one in one goal; positive is better. */
struct tack_adapt_gains {
	float sum;
	float squares;
	float held; /* the last trial's, if that was an outlier */
};

struct tack_adapt_evidence {
	struct tack_adapt_gains goal[TACK_ADAPT_GOALS];
	uint8_t trials;
	uint8_t paced;	/* of those, trials beside which the holder was not flat out */
	int8_t outlier; /* 1 if the held trial was far better than the rest, -1 if far worse */
	bool backlogged;
};

struct tack_adapt_history {
	_Atomic uint64_t begun;
	_Atomic uint64_t written;
	_Atomic uint64_t
		words[TACK_ADAPT_HISTORY][sizeof(struct tack_adapt_decision) / sizeof(uint64_t)];
};

struct tack_adapt {
	struct tack_adapt_config config;
	uint64_t random;
	uint64_t steps;
	uint32_t available;
	uint32_t unsurveyed;  /* rungs to try as soon as possible */
	_Atomic uint8_t best; /* the holder, for other threads */
	uint8_t holder;	      /* the rung that trials challenge */
	uint8_t former;	      /* the holder before it */
	uint8_t rival;
	uint8_t phase;
	uint8_t watched;   /* periods behind the noise figures, up to their memory */
	uint8_t calm;	   /* routine trials since the last change, up to a limit */
	bool was_flat_out; /* when the rate was last at its level */
	uint8_t ceiling; /* rises with the holder's saturated periods, and falls with its others */
	bool urgent;	 /* which budget pays for this trial */
	bool overdraws;	 /* the caller has told of a change, which is not yet answered */
	bool has_last;
	float routine_debt; /* time lost to trials and not yet earned back */
	float urgent_debt;
	float period_time;
	float trial_time; /* with the settling before and after */
	float trial_work;
	struct tack_adapt_sample last; /* on the holder */
	struct tack_adapt_sample trial;
	struct tack_adapt_watch watch[TACK_ADAPT_SIGNALS];
	uint64_t tried_at[TACK_ADAPT_MAX_RUNGS];
	struct tack_adapt_evidence evidence[TACK_ADAPT_MAX_RUNGS];
	/* Callers may read these. */
	struct tack_adapt_decision decision; /* the latest */
	uint32_t decisions;
	uint32_t workloads; /* how often it has forgotten all, since the work had changed */
	struct tack_adapt_spending spent;
};

/* Returns 0, or -EINVAL if the configuration names a rung that does not exist. */
int tack_adapt_init(struct tack_adapt *adapt, const struct tack_adapt_config *config);

/*
 * Takes the period that just ended and returns the rung for the next. When that differs from
 * the last, let the old rung's work drain before measuring again.
 */
unsigned int tack_adapt_step(struct tack_adapt *adapt, const struct tack_adapt_period *period);

/* The rung in use between trials. */
unsigned int tack_adapt_best(const struct tack_adapt *adapt);

/* Whether it has tried what it should at once, and no rung looks like winning. */
bool tack_adapt_is_settled(const struct tack_adapt *adapt);

/* A zeroed history is empty. */
void tack_adapt_history_add(struct tack_adapt_history *history,
			    const struct tack_adapt_decision *decision);

/* Copies up to max of the latest decisions, oldest first, and returns how many. */
unsigned int tack_adapt_history_read(const struct tack_adapt_history *history,
				     struct tack_adapt_decision *decisions, unsigned int max);

/* One lower-case word, for logs and telemetry. */
const char *tack_adapt_reason_name(enum tack_adapt_reason reason);

#endif /* TACK_ADAPT_H */
