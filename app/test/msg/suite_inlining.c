/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* How the verbs transport sends short packets. */

#include <unistd.h>

#include "suite.h"
#include "verbs/verbs.h"

#define HEADER 16
#define BATCH 64

/* Rank 0 sends a batch to rank 1, which checks it. */
static void
send_batch(size_t length)
{
	char bytes[256];

	for (int i = 0; i < BATCH && rank < 2; i++) {
		fill(bytes, length, rank == 0 ? i : 0);
		CHECK_OK(rank == 0 ? send_to(1, 0, bytes, length)
				   : receive_from(0, 0, bytes, length));
		CHECK(is_filled(bytes, length, i));
	}
}

static void
fixed_limit(void)
{
	CHECK_EQUAL(stats().inline_limit, 100);
	send_batch(100 - HEADER);
	if (rank == 0) {
		CHECK(stats().inline_packets == BATCH && stats().pointer_packets == 0);
		CHECK_EQUAL(stats().signaled_packets, BATCH / 16);
	}
	send_batch(101 - HEADER);
	if (rank == 0) {
		CHECK(stats().inline_packets == BATCH && stats().pointer_packets == BATCH);
		CHECK_EQUAL(stats().signaled_packets, BATCH / 16 + BATCH);
	}
	barrier();
}

/* Whichever wins, the controller must try both ways on a length that starts by pointer. */
static void
learned_limit(void)
{
	const int most_batches = 2000;
	bool tried_both = false;
	struct tack_msg_op op;

	for (int batch = 0; !tried_both; batch++) {
		struct tack_msg_stats before = stats();

		CHECK(batch < most_batches);
		send_batch(200);
		tried_both = stats().inline_packets - before.inline_packets > BATCH / 2;
		CHECK(rank != 0 || batch > 0 || stats().pointer_packets >= BATCH);
		tack_msg_prep_broadcast(&op, 0, &tried_both, sizeof(tried_both));
		CHECK_OK(run(&op));
	}
}

/* The last few find no room and have asked for no completion. The close must still deliver them. */
static void
close_behind_unsignaled(void)
{
	const int count = VERBS_RECEIVES + 5;
	int number;

	for (number = 0; rank == 0 && number < count; number++)
		CHECK_OK(send_to(1, 0, &number, sizeof(number)));
	meet_outside();
	if (rank != 1)
		return;
	/* Time for a close that does not wait to show itself. */
	usleep(300000);
	for (int i = 0; i < count; i++) {
		CHECK_OK(receive_from(0, 0, &number, sizeof(number)));
		CHECK_EQUAL(number, i);
	}
}

const struct test_case inlining_cases[] = {
	{ "inline_fixed_limit", fixed_limit, OWN_JOB | ONLY_VERBS, 2, "inline=100" },
	{ "inline_learned_limit", learned_limit, OWN_JOB | ONLY_VERBS, 2, NULL },
	{ "inline_close", close_behind_unsignaled, OWN_JOB | ONLY_VERBS, 2, "engine=inline" },
	{ NULL, NULL, 0, 0, NULL },
};
