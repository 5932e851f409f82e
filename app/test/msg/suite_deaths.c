/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Ranks that die or close. The last rank is the one that goes, unless a case says otherwise. */

#include <signal.h>
#include <unistd.h>

#include "suite.h"

/* The survivors still talk; rank 0 stays until they all have. */
static void
survivors_talk(int survivors)
{
	if (rank != 0) {
		CHECK_OK(send_to(0, 77, NULL, 0));
		await_departure(0);
	}
	for (int peer = 1; rank == 0 && peer < survivors; peer++)
		CHECK_OK(receive_from(peer, 77, NULL, 0));
}

static void
post_all_kinds(int victim, struct tack_msg_queue *queue)
{
	struct tack_msg_op op;

	tack_msg_prep_recv(&op, victim, 1, NULL, 0);
	submit(&op, 0);
	enqueue(queue, &op, 0);
	tack_msg_prep_nop(&op);
	enqueue(queue, &op, TACK_MSG_DRAIN);
	tack_msg_prep_recv(&op, TACK_MSG_ANY_SOURCE, 1, NULL, 0);
	submit(&op, 0);
	tack_msg_prep_send(&op, victim, 1, filled(LONG_MESSAGE, 0), LONG_MESSAGE);
	submit(&op, 0);
}

static void
while_waiting(void)
{
	struct tack_msg_window *window = new_window(64, TACK_MSG_WINDOW_TUNNEL), *none;
	struct tack_msg_queue *queue;
	int victim = ranks - 1;
	struct tack_msg_op op;
	uint64_t word = 0;

	CHECK_OK(tack_msg_queue_create(msg, &queue));
	if (rank != victim)
		post_all_kinds(victim, queue);
	barrier();
	meet_outside();
	if (rank == victim)
		die();
	tack_msg_prep_barrier(&op);
	submit(&op, 0);
	collect(6, -ECONNRESET);
	CHECK_EQUAL(tack_msg_peer_status(msg, victim), -ECONNRESET);
	CHECK_EQUAL(send_to(victim, 1, &word, 8), -ECONNRESET);
	CHECK_EQUAL(receive_from(victim, 1, &word, 8), -ECONNRESET);
	CHECK_EQUAL(tack_msg_probe(msg, victim, 0, 0, NULL), -ECONNRESET);
	tack_msg_prep_fetch_add(&op, window, victim, 0, 1);
	CHECK_EQUAL(run(&op), -ECONNRESET);
	CHECK_EQUAL(tack_msg_window_create(msg, 8, 0, &none), -ECONNRESET);
	CHECK_OK(tack_msg_window_destroy(window));
	survivors_talk(victim);
}

/* Rank 0 dies in the middle of long collectives, at whatever step its timer finds it. */
static void
in_a_collective(void)
{
	const size_t count = LONG_MESSAGE / 4;
	int32_t *values = allocate(count * 4);
	struct tack_msg_op op;
	int status;

	barrier();
	meet_outside();
	if (rank == 0)
		die_after(3000);
	tack_msg_prep_allreduce(&op, values, values, count, TACK_MSG_INT32, TACK_MSG_SUM);
	do
		status = run(&op);
	while (status == 0);
	CHECK_EQUAL(status, -ECONNRESET);
}

/* Long messages both ways and remote accesses are all under way when the peer dies. */
static void
in_a_transfer(void)
{
	struct tack_msg_window *window = new_window(LONG_MESSAGE, TACK_MSG_WINDOW_TUNNEL);
	char *out = filled(LONG_MESSAGE, 3), *in = allocate(LONG_MESSAGE), *got = allocate(8);
	int peer = rank == 0 ? ranks - 1 : 0, failures = 0;
	struct tack_msg_op ops[6];

	meet_outside();
	if (rank != 0 && rank != ranks - 1)
		return;
	if (rank != 0)
		die_after(3000);
	tack_msg_prep_recv(&ops[0], peer, 0, in, LONG_MESSAGE);
	ops[0].user_data = 1;
	tack_msg_prep_send(&ops[1], peer, 0, out, LONG_MESSAGE);
	tack_msg_prep_put(&ops[2], window, peer, 0, out, LONG_MESSAGE);
	tack_msg_prep_get(&ops[3], window, peer, 0, got, 8);
	tack_msg_prep_put(&ops[4], window, peer, TACK_MSG_TUNNEL_XOR, out, 8);
	tack_msg_prep_fence(&ops[5], window);
	while (failures == 0) {
		memset(in, 0, LONG_MESSAGE);
		CHECK_EQUAL(tack_msg_submit(msg, ops, DIM(ops)), DIM(ops));
		for (size_t i = 0; i < DIM(ops); i++) {
			struct tack_msg_completion done = next_completion();

			CHECK(done.status == 0 || done.status == -ECONNRESET);
			CHECK(done.status != 0 || done.user_data == 0 ||
			      is_filled(in, LONG_MESSAGE, 3));
			failures += done.status != 0;
		}
	}
}

/* What a rank sent before it closed still arrives, but what it only offered does not. */
static void
after_closing(void)
{
	enum {
		COUNT = 100
	};
	struct tack_msg_op op;
	int number;

	if (rank != 0) {
		tack_msg_prep_send(&op, 0, 2, filled(LONG_MESSAGE, 0), LONG_MESSAGE);
		submit(&op, 0);
		for (number = 0; number < COUNT; number++)
			CHECK_OK(send_to(0, 1, &number, sizeof(number)));
		return;
	}
	/* It waits for as long as anybody is left. */
	CHECK_EQUAL(receive_from(TACK_MSG_ANY_SOURCE, 3, NULL, 0), -ECONNRESET);
	for (int peer = 1; peer < ranks; peer++) {
		CHECK_EQUAL(tack_msg_peer_status(msg, peer), -ECONNRESET);
		for (int i = 0; i < COUNT; i++) {
			CHECK_OK(receive_from(peer, 1, &number, sizeof(number)));
			CHECK_EQUAL(number, i);
		}
		CHECK_EQUAL(receive_from(peer, 2, allocate(LONG_MESSAGE), LONG_MESSAGE),
			    -ECONNRESET);
	}
}

/* A receive from any source that is posted too late to see a death still hears of it, once. */
static void
before_any_source(void)
{
	struct tack_msg_completion done;
	struct tack_msg_op op;

	if (rank == ranks - 1) {
		meet_outside();
		die();
	}
	meet_outside();
	await_departure(ranks - 1);
	tack_msg_prep_recv(&op, TACK_MSG_ANY_SOURCE, 1, NULL, 0);
	CHECK_EQUAL(tack_msg_run(msg, &op, &done), -ECONNRESET);
	CHECK_EQUAL(done.peer, ranks - 1);
	submit(&op, 0);
	CHECK_OK(send_to(rank, 1, NULL, 0));
	collect(1, 0);
	survivors_talk(ranks - 1);
}

/* A load through a view of a dead rank's memory returns, and the fence tells. */
static void
behind_a_view(void)
{
	struct tack_msg_window *window = new_window(64, 0);
	char *memory;

	CHECK_OK(tack_msg_window_view(window, ranks - 1, (void **)&memory));
	meet_outside();
	if (rank == ranks - 1)
		die();
	await_departure(ranks - 1);
	CHECK_EQUAL(*(volatile char *)memory, 0);
	CHECK_EQUAL(fence(window), -ECONNRESET);
}

/* All but two die. Probes, receives and receives on queues each name every one of them. */
static void
several_at_once(void)
{
	struct tack_msg_completion done;
	struct tack_msg_queue *queue;
	struct tack_msg_op op;

	meet_outside();
	if (rank >= 2)
		die();
	for (int peer = 2; peer < ranks; peer++)
		await_departure(peer);
	tack_msg_prep_recv(&op, TACK_MSG_ANY_SOURCE, 1, NULL, 0);
	for (int way = 0; way < 3; way++) {
		bool *named = allocate(ranks);

		for (int i = 2; i < ranks; i++) {
			if (way == 0) {
				CHECK_EQUAL(tack_msg_probe(msg, op.peer, 1, op.mask, &done),
					    -ECONNRESET);
			} else if (way == 1) {
				CHECK_EQUAL(tack_msg_run(msg, &op, &done), -ECONNRESET);
			} else {
				CHECK_OK(tack_msg_queue_create(msg, &queue));
				enqueue(queue, &op, 0);
				done = next_completion();
			}
			CHECK(done.status == -ECONNRESET && done.peer >= 2 && !named[done.peer]);
			named[done.peer] = true;
		}
	}
	survivors_talk(2);
}

/* Rank 0 never joins the collective, which is hopeless; the others do not wait for it to. */
static void
with_a_survivor_elsewhere(void)
{
	const size_t count = LONG_MESSAGE / 4;
	int32_t *values = allocate(count * 4);
	int victim = ranks - 1;
	struct tack_msg_op op;
	char name[32];

	tack_msg_prep_allreduce(&op, values, values, count, TACK_MSG_INT32, TACK_MSG_SUM);
	if (rank != 0 && rank != victim)
		submit(&op, 0);
	meet_outside();
	if (rank == victim)
		die();
	if (rank != 0) {
		collect(1, -ECONNRESET);
		CHECK_EQUAL(run(&op), -ECONNRESET);
		snprintf(name, sizeof(name), "rank %d", victim);
		CHECK(strstr(tack_msg_error(), name) != NULL);
	}
	survivors_talk(victim);
}

/* A survivor that has destroyed a window does not cut off one that still uses it. */
static void
before_a_window_ends(void)
{
	struct tack_msg_window *window = new_window(64, 0);
	struct tack_msg_op op;

	meet_outside();
	if (rank == ranks - 1)
		die();
	if (rank == 0) {
		CHECK_OK(tack_msg_window_destroy(window));
		CHECK_OK(send_to(1, 0, NULL, 0));
	} else if (rank == 1) {
		CHECK_OK(receive_from(0, 0, NULL, 0));
		tack_msg_prep_put(&op, window, 0, 0, "too late", 8);
		CHECK_OK(run(&op));
	}
	survivors_talk(ranks - 1);
}

/* Rank 1 dies with payloads held back: some asked for and matched, some asked for, some neither. */
static void
with_payloads_held_back(void)
{
	enum {
		COUNT = 30,
		LENGTH = 1000
	};
	char *buffer = filled(LENGTH, 1);
	struct tack_msg_op op;
	int arrived = 0;

	for (int i = 0; rank == 1 && i < COUNT; i++) {
		tack_msg_prep_send(&op, 0, i, buffer, LENGTH);
		submit(&op, 0);
	}
	barrier();
	while (rank == 0 && tack_msg_probe(msg, 1, COUNT - 1, TACK_MSG_EXACT, NULL) == 0)
		continue;
	meet_outside();
	for (int i = 0; rank == 0 && i < COUNT; i++) {
		tack_msg_prep_recv(&op, 1, i, allocate(LENGTH), LENGTH);
		submit(&op, (uintptr_t)op.dst);
		if (i == COUNT / 3) {
			meet_outside();
			await_departure(1);
		}
	}
	if (rank != 0)
		meet_outside();
	if (rank == 1)
		die();
	for (int i = 0; rank == 0 && i < COUNT; i++) {
		struct tack_msg_completion done = next_completion();

		CHECK(done.status == -ECONNRESET ||
		      (done.status == 0 &&
		       is_filled((void *)(uintptr_t)done.user_data, LENGTH, 1)));
		arrived += done.status == 0;
	}
	CHECK(rank != 0 || (arrived > 0 && arrived < COUNT));
}

/* Rank 0 makes no call until rank 1's process has gone, with its queue pairs. Rank 2 closes. */
static void
causes(void)
{
	pid_t victim = getpid();
	struct tack_msg_op op;

	tack_msg_prep_broadcast(&op, 1, &victim, sizeof(victim));
	CHECK_OK(run(&op));
	meet_outside();
	if (rank == 1)
		die();
	if (rank != 0)
		return;
	while (kill(victim, 0) == 0)
		usleep(1000);
	await_departure(1);
	CHECK(strstr(tack_msg_error(), "rank 1 is gone (retries exceeded") != NULL);
	await_departure(2);
	CHECK(strstr(tack_msg_error(), "rank 2 is gone (it has closed)") != NULL);
}

const struct test_case death_cases[] = {
	{ "death_while_waiting", while_waiting, OWN_JOB, 2, NULL },
	{ "death_in_a_collective", in_a_collective, OWN_JOB, 2, NULL },
	{ "death_in_a_transfer", in_a_transfer, OWN_JOB, 2, NULL },
	{ "death_in_a_stream", in_a_transfer, OWN_JOB, 2, "direct_copy=0" },
	{ "death_before_any_source", before_any_source, OWN_JOB, 3, NULL },
	{ "death_behind_a_view", behind_a_view, OWN_JOB | NEEDS_VERBS, 2, NULL },
	{ "death_of_several_at_once", several_at_once, OWN_JOB, 4, NULL },
	{ "death_with_a_survivor_elsewhere", with_a_survivor_elsewhere, OWN_JOB, 3, NULL },
	{ "death_before_a_window_ends", before_a_window_ends, OWN_JOB, 3, NULL },
	{ "death_with_payloads_held_back", with_payloads_held_back, OWN_JOB, 2,
	  "unexpected=8k,engine=inline" },
	{ "death_has_a_cause", causes, OWN_JOB | ONLY_VERBS, 3, "engine=inline" },
	{ "death_by_closing", after_closing, OWN_JOB, 2, NULL },
	{ NULL, NULL, 0, 0, NULL },
};
