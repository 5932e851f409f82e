/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Each Tx queue's inline mode: what the user asked for, what that means on each rail, and what the
 * queue does now. Under the port's lock. A secondary process may call those that change nothing.
 */

#ifndef TACK_INLINE_H
#define TACK_INLINE_H

#include "tack_port.h"

/* Whether one of the port's rails can follow the mode, or none has a choice to make. */
bool tack_inline_suits(const struct tack_port *port, struct tack_inline_mode mode);

/* The queue's mode, as the rail's tuner takes it. A rung that the rail lacks leaves it auto. */
struct tack_inline_mode tack_inline_on_rail(const struct tack_port *port, uint16_t queue,
					    unsigned int rail);

void tack_inline_set(struct tack_port *port, uint16_t queue, struct tack_inline_mode mode);

/* Where a Tx queue is tuned now: on the rail of its last burst. */
struct tack_inline_view {
	unsigned int rail;
	const struct tack_tuning *tuning;
	const char *const *names; /* of its rungs */
	uint16_t index;		  /* in the tuning */
	bool choosing;
	uint8_t rung; /* chosen or given; TACK_RUNG_FIXED for any other mode, or with no ladder */
};

struct tack_inline_view tack_inline_view(const struct tack_port *port, uint16_t queue);

/* Fixes a queue that is choosing at its present setting. */
void tack_inline_hold(struct tack_port *port, uint16_t queue);

#endif /* TACK_INLINE_H */
