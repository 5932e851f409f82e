/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Learns up to which length sends should go one way rather than another. A rung is a power of two,
 * a period is a run of the sends that a rung could affect, and the rung that gets them out sooner
 * wins. For the engine.
 */

#ifndef MSG_BOUNDARY_H
#define MSG_BOUNDARY_H

#include "options.h"
#include "os.h"
#include "tack_adapt.h"

/* The lengths are powers of two. */
struct boundary_config {
	size_t lowest;
	size_t first;
	size_t highest;
	int period_sends;
	int fixed; /* a limit that is never to change, or OPTION_AUTO */
	uint64_t seed;
};

struct boundary {
	size_t limit;
	size_t floor;	/* the limit is never lower */
	size_t ceiling; /* 0 if the limit is fixed */
	int period_sends;
	int sends;	 /* in this period; negative while a new rung settles */
	uint32_t needed; /* a bit for each rung that is the lowest to admit one of those */
	uint64_t last;	 /* when the clock was last read */
	uint64_t time;	 /* of this period, until then */
	struct tack_adapt_period period;
	struct tack_adapt adapt;
};

void tmsg_boundary_init(struct boundary *boundary, const struct boundary_config *config);
/* Counts a send whose length lies above the floor and within the ceiling, and seldom reads the
 * clock. */
void tmsg_boundary_count(struct boundary *boundary, size_t length);
/*
 * The same, for sends that are worth a reading each. None takes long, so a long gap before one is
 * an application's own time, at this end or the other, and is left out.
 */
void tmsg_boundary_sent(struct boundary *boundary, size_t length, uint64_t now);
/* Such a send has had to wait for its receiver, who has now released it. */
void tmsg_boundary_released(struct boundary *boundary, uint64_t now);
size_t tmsg_boundary_best(const struct boundary *boundary);

static inline bool
boundary_affects(const struct boundary *boundary, size_t length)
{
	return length > boundary->floor && length <= boundary->ceiling;
}

#endif /* MSG_BOUNDARY_H */
