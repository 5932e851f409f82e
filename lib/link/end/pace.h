/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Chooses between plain and streaming stores for one ring. Which is faster depends on how far apart
 * the two cores are, so the controller tries both. For the thread that sends.
 */

#ifndef TACK_LINK_PACE_H
#define TACK_LINK_PACE_H

#include <time.h>

#include <tack_adapt.h>

#define END_NS_PER_S UINT64_C(1000000000)
/* Packets between two looks at the clock. A refused burst counts as one. */
#define END_PACE_STEP 256

struct end_pace {
	bool stream;
	bool refused; /* in this period */
	bool settling;
	int32_t until_look;
	uint64_t began, packets, bytes; /* the period's start, and the totals then */
	uint64_t settling_time, settled;
	struct tack_adapt adapt;
};

static inline uint64_t
end_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * END_NS_PER_S + (uint64_t)now.tv_nsec;
}

void end_pace_init(struct end_pace *pace);

/* When `until_look` has run out. It is given the running totals of what has been sent. */
void end_pace_look(struct end_pace *pace, uint32_t depth, uint64_t packets, uint64_t bytes);

#endif /* TACK_LINK_PACE_H */
