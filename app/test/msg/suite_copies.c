/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* How long messages are copied on one host, and which rings are polled. */

#include "msg.h"
#include "shm/shm.h"
#include "suite.h"

#define TRAIN 3

static void
pass_one(char *buffer, uint64_t seed)
{
	if (rank == 0) {
		fill(buffer, LONG_MESSAGE, seed);
		CHECK_OK(send_to(1, 0, buffer, LONG_MESSAGE));
	} else if (rank == 1) {
		CHECK_OK(receive_from(0, 0, buffer, LONG_MESSAGE));
		CHECK(is_filled(buffer, LONG_MESSAGE, seed));
	}
}

/* Whether the kernel lets rank 1 copy from rank 0, and a case may look into the engine. */
static bool
has_a_choice(void)
{
	struct tack_msg_op op;
	uint64_t denied;

	pass_one(allocate(LONG_MESSAGE), 0);
	denied = stats().direct_copy_denied;
	tack_msg_prep_broadcast(&op, 1, &denied, sizeof(denied));
	CHECK_OK(run(&op));
	return !on_verbs() && !has_thread() && denied == 0;
}

static void
one_copy(void)
{
	CHECK(!has_a_choice() || stats().streamed_bytes == 0);
}

/* The sender relays the start of one message, and stays away until all have arrived. */
static void
sender_leaves_a_relay(void)
{
	char *buffers[TRAIN];
	struct tack_msg_op op;
	uint64_t before;

	if (!has_a_choice())
		return;
	before = stats().streamed_bytes;
	for (int i = 0; i < TRAIN; i++) {
		buffers[i] = filled(LONG_MESSAGE, rank == 0 ? i : TRAIN);
		tack_msg_prep_send(&op, 1, i, buffers[i], LONG_MESSAGE);
		if (rank == 0)
			submit(&op, 0);
	}
	meet_outside();
	for (int i = 0; i < TRAIN && rank == 1; i++) {
		CHECK_EQUAL(tack_msg_probe(msg, 0, i, TACK_MSG_EXACT, NULL) >= 0, 1);
		tack_msg_prep_recv(&op, 0, i, buffers[i], LONG_MESSAGE);
		submit(&op, 0);
		if (i != 0)
			continue;
		meet_outside();
		meet_outside();
	}
	if (rank != 1) {
		meet_outside();
		while (rank == 0 && stats().streamed_bytes == before)
			tack_msg_poll(msg, NULL, 0);
		meet_outside();
	}
	collect(rank == 1 ? TRAIN : 0, 0);
	meet_outside();
	collect(rank == 0 ? TRAIN : 0, 0);
	for (int i = 0; i < TRAIN && rank == 1; i++)
		CHECK(is_filled(buffers[i], LONG_MESSAGE, i));
	/* The sends' names are used again, behind pieces that are no longer wanted. */
	pass_one(buffers[0], 7);
}

static void
all_ways_are_tried(void)
{
	char *buffer = allocate(LONG_MESSAGE);
	unsigned int tried = 0;
	struct tack_msg_op op;

	if (!has_a_choice())
		return;
	for (int i = 0; tried != (1U << (WAYS - !HAS_UNCACHED_STORES)) - 1; i++) {
		CHECK(i < 100000);
		pass_one(buffer, i);
		for (int range = 0; range < COPY_CHOICES; range++)
			tried |= 1U << msg->endpoint.shm->choices[range].way;
		tack_msg_prep_broadcast(&op, 1, &tried, sizeof(tried));
		CHECK_OK(run(&op));
	}
}

static void
idle_rings_rest(void)
{
	if (on_verbs() || has_thread())
		return;
	for (int round = 0; round < 2; round++) {
		CHECK_OK(send_to(0, round, NULL, 0));
		for (int peer = 0; rank == 0 && peer < ranks; peer++)
			CHECK_OK(receive_from(peer, round, NULL, 0));
		CHECK(rank != 0 || msg->endpoint.shm->polled_count > 0);
		while (rank == 0 && msg->endpoint.shm->polled_count > 0)
			CHECK_OK(tack_msg_wait(msg, NULL, 0, 10));
		meet_outside();
	}
}

const struct test_case copy_cases[] = {
	{ "copy_once", one_copy, OWN_JOB, 2, "copies=1" },
	{ "copy_without_the_sender", sender_leaves_a_relay, OWN_JOB, 2, "copies=2" },
	{ "copy_all_ways_are_tried", all_ways_are_tried, OWN_JOB, 2, NULL },
	{ "idle_rings_rest", idle_rings_rest, OWN_JOB, 1, NULL },
	{ NULL, NULL, 0, 0, NULL },
};
