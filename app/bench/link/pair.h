/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The supervisor's handle on the two ends. It runs no EAL and sleeps during turns, so it can
 * always end them and clean up. For one thread.
 */
#ifndef LINK_PAIR_H
#define LINK_PAIR_H

#include <sys/types.h>

#include "protocol.h"

struct pair {
	struct plan plan;
	char *folder;
	struct board *board;
	pid_t pids[2];
	int sockets[2];
	uint64_t turns;
	char failure[2 * REASON_SIZE];
};

/* Finds or adds a link, and returns its index. -ENOSPC when the ports run out. */
int plan_link(struct plan *plan, const struct link *wanted);

/* The rest say why when they fail; the pair is then good only for pair_stop. */

/* Starts the ends of pair->plan and brings its links up. A link that cannot be set up gets a
 * refusal, which is no failure.
 */
int pair_start(struct pair *pair);

/* Leaves the figures in pair->board->outcome. */
int pair_take_turn(struct pair *pair, const struct turn *turn);

/* Leaves the counts in pair->board->usage. */
int pair_count_usage(struct pair *pair);

/* Removes the processes and their files. With the last pair, a signal that came meanwhile acts. */
void pair_stop(struct pair *pair);

/* The rate between the ends of two ticks. */
double outcome_mpps(const struct outcome *outcome, unsigned int from, unsigned int to);

#endif
