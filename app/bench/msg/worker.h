/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What tack-bench msg and its workers share. Each contender is a pair of pinned processes, which
 * sleep between their turns. The semaphores hand the board from one side to the other.
 */

#ifndef BENCH_MSG_WORKER_H
#define BENCH_MSG_WORKER_H

#include <semaphore.h>
#include <stddef.h>

#include "placement.h"

#define STREAM_WINDOW 64 /* the most messages between replies */
#define STREAM_LENGTH(size) ((size) < (1 << 20) ? STREAM_WINDOW : 4)
#define MAX_MESSAGE ((size_t)16 << 20)
#define MAX_DECOYS 1000
#define DATA_TAG 1
#define REPLY_TAG 2
#define FIRST_DECOY_TAG 100
#define DECOY_MASK (~(UINT64_C(1) << 32)) /* as Open MPI's over libfabric */

#define STRIPE_DATA 8
#define STRIPE_PARITY 2
#define STRIPE_MEMBERS (STRIPE_DATA + STRIPE_PARITY)
#define STRIPE_BLOCK ((size_t)64 << 10)

/* What one repetition is. */
enum pattern {
	PATTERN_PING_PONG, /* a round trip */
	PATTERN_STREAM,	   /* a window of messages, and an empty reply */
	PATTERN_EXCHANGE,  /* a message each way, at once */
	PATTERN_BARRIER,
	PATTERN_ALLREDUCE, /* a sum of doubles */
	PATTERN_ENCODE,	   /* a stripe's parity, from data that is in place */
	PATTERN_STRIPE,	   /* placing a stripe's data and its parity */
	PATTERN_COUNT,
};

struct turn {
	enum pattern pattern;
	size_t size;
	unsigned int decoys;	  /* receives that are posted first, and never match */
	unsigned int repetitions; /* 0 ends the workers */
};

struct board {
	struct placement_probe probe;
	_Atomic unsigned int probes_done;
	sem_t start[2];
	sem_t done;
	unsigned int cpus[2];
	char job[64];
	struct turn turn;
	uint64_t elapsed_ns;
	double before_ns;
	double after_ns;
	_Atomic unsigned int addresses_ready;
	char addresses[2][4096]; /* for a library with no launcher */
};

/* One side of a contender. */
struct worker {
	struct board *board;
	int rank;
	char *out;
	char *in;
	uint64_t serial; /* the same on both sides; the data follows from it */
	/* NULL for a pattern that the contender lacks. */
	void (*run[PATTERN_COUNT])(struct worker *worker, size_t size, unsigned int repetitions);
	void (*post_decoys)(struct worker *worker, unsigned int count);
	void (*cancel_decoys)(struct worker *worker, unsigned int count);
};

/* Maps the board that a path names, or ends the process. */
struct board *worker_find_board(const char *path);

/* Takes turns until told to stop. */
void worker_serve(struct worker *worker);

/* These write and read every word. Wrong data ends the process. */
void worker_fill(void *bytes, size_t size, uint64_t seed);
void worker_check(const void *bytes, size_t size, uint64_t seed);
/* Likewise, before and after an allreduce. */
void worker_fill_terms(struct worker *worker, size_t size);
void worker_check_sums(const struct worker *worker, size_t size);

_Noreturn void worker_fail(const char *what, const char *why);

/* The workers that are part of tack-bench itself. */
void worker_tack(struct board *board, int rank, const char *options);
void worker_tack_single(struct board *board, int rank, const char *options);
void worker_isal(struct board *board, int rank, const char *options);

#endif
