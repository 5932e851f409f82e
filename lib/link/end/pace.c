/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Cuts a sender's time into periods for the controller. For the thread that sends. */

#include "pace.h"

#define PERIOD_NS 250000
/* A flood fills the ring twice in less. Slower traffic gains nothing by streaming. */
#define LONGEST_PERIOD_NS 20000000

enum rung {
	PLAIN,
	STREAMED,
	RUNGS
};

void
end_pace_init(struct end_pace *pace)
{
#ifdef __SSE2__
	const struct tack_adapt_config config = { .rungs = RUNGS, .faster_only = true };
#else
	const struct tack_adapt_config config = { .rungs = STREAMED, .faster_only = true };
#endif

	*pace = (struct end_pace){ 0 };
	tack_adapt_init(&pace->adapt, &config);
}

static void
end_period(struct end_pace *pace, uint64_t time, uint64_t packets, uint64_t bytes)
{
	const bool trickle = time > LONGEST_PERIOD_NS, streamed = pace->stream;
	const struct tack_adapt_period period = {
		.time = trickle ? 0 : time,
		.settling = pace->settling_time,
		.settled = pace->settled,
		.completed = packets,
		.bytes = bytes,
		.backlogged = pace->refused,
		.busy = true,
	};

	pace->stream = tack_adapt_step(&pace->adapt, &period) == STREAMED && !trickle;
	pace->settling = pace->stream != streamed;
	pace->settling_time = pace->settled = 0;
}

void
end_pace_look(struct end_pace *pace, uint32_t depth, uint64_t packets, uint64_t bytes)
{
	const uint64_t now = end_now(), time = now - pace->began, sent = packets - pace->packets;

	pace->until_look = END_PACE_STEP;
	/* Until the ring has gone round, the receiver reads what the other rung wrote. */
	if (time <= LONGEST_PERIOD_NS &&
	    (pace->settling ? sent < depth : time < PERIOD_NS || sent < 2 * (uint64_t)depth))
		return;
	if (pace->settling && time <= LONGEST_PERIOD_NS) {
		pace->settling = false;
		pace->settling_time = time;
		pace->settled = sent;
	} else {
		end_period(pace, time, sent, bytes - pace->bytes);
	}
	pace->refused = false;
	pace->began = now;
	pace->packets = packets;
	pace->bytes = bytes;
}
