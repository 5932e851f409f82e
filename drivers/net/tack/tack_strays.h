/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A stray is a packet that a device has steered without seeing the headers that count, such as the
 * IP inside MPLS. Most ports never get one, so a device is trusted, and its queues are watched. The
 * first strays wait, with their queue, until the port has taken over all the rail's steering. That
 * lasts until the port stops.
 */

#ifndef TACK_STRAYS_H
#define TACK_STRAYS_H

#include "tack_queue.h"

/* The jobs that depend on a packet's inner headers. */
#define TACK_STEERING_JOBS (TACK_JOB_QUEUE | TACK_JOB_HASH | TACK_JOB_ACTIONS)

/* Those of a rail's jobs that the port need not do again. */
static inline unsigned int
tack_trusted_jobs(const struct tack_port_rail *owner)
{
	return owner->strayed ? owner->steers & ~TACK_STEERING_JOBS : owner->steers;
}

static inline uint16_t
tack_stray_count(const struct tack_source *source)
{
	return atomic_load_explicit(&source->stray_count, memory_order_relaxed);
}

/* The rest is for the plan, with the bursts halted. */

/* Notes whether the rail has had strays. */
void tack_strays_notice(struct tack_port *port, unsigned int rail);
/* Gives a source its burst, which is the rail's own unless strays could come or are waiting. */
void tack_strays_plan(const struct tack_port *port, struct tack_source *source);
/* Frees and counts those that wait. */
void tack_strays_discard(struct tack_source *source);

#endif /* TACK_STRAYS_H */
