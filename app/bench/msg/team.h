/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Starting a contender's workers, giving them turns and ending them. For one thread. */

#ifndef BENCH_MSG_TEAM_H
#define BENCH_MSG_TEAM_H

#include <stdbool.h>
#include <sys/types.h>

#include "results.h"
#include "worker.h"

struct entrant {
	const char *name;
	enum role role;
	const char *cases; /* a shell pattern */
	/* A function of this program, or else a program in the build tree. */
	void (*worker)(struct board *board, int rank, const char *options);
	const char *program;
	const char *pml; /* not NULL: mpirun starts the program, with this messaging layer */
	const char *options;
	bool single_copy; /* a peer may have the kernel copy long messages */
};

/* Starts zeroed. */
struct team {
	struct board *board;
	int board_fd;
	pid_t pids[2];
	const char *absent; /* why it cannot take part, or NULL */
};

/* On failure these two set `absent`. */
void team_start(struct team *team, const struct entrant *entrant, const unsigned int cpus[2]);
void team_take_turn(struct team *team, const struct turn *turn);

void team_end(struct team *team);

#endif
