/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The order in which receives and messages meet must not change the cost of each. A case compares
 * the CPU time of the worst order with that of the best, where a search would be hundreds of times
 * dearer. These run only when named, with engine=inline.
 */

#include <time.h>

#include "suite.h"

#define COUNT 30000
#define MAX_RATIO 25
#define LAST_TAG UINT64_MAX

struct pattern {
	bool one_tag; /* for all, from two senders; otherwise one sender counts up */
	bool any_source;
	uint64_t mask;
	bool queued;
};

static struct tack_msg_queue *queue;

static double
cpu_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void
check_ratio(const double seconds[2])
{
	if (seconds[1] > MAX_RATIO * seconds[0])
		fprintf(stderr, "%.4f s in the best order, %.4f s in the worst\n", seconds[0],
			seconds[1]);
	CHECK(seconds[1] <= MAX_RATIO * seconds[0]);
}

static int
sender_of(const struct pattern *pattern, int number)
{
	return pattern->one_tag && number < COUNT / 2 ? 1 : 0;
}

static void
send_share(const struct pattern *pattern)
{
	struct tack_msg_op op;

	for (int i = 0; i < COUNT; i++) {
		tack_msg_prep_send(&op, 0, pattern->one_tag ? 7 : i, NULL, 0);
		op.flags = pattern->queued ? TACK_MSG_TO_QUEUE : 0;
		if (sender_of(pattern, i) == rank)
			CHECK_OK(run(&op));
	}
	CHECK_OK(send_to(0, LAST_TAG, NULL, 0));
}

/* The messages come in the order of their numbers. */
static void
let_all_arrive(const struct pattern *pattern)
{
	CHECK_OK(send_to(1, 0, NULL, 0));
	CHECK_OK(receive_from(1, LAST_TAG, NULL, 0));
	send_share(pattern);
	CHECK_OK(receive_from(0, LAST_TAG, NULL, 0));
}

static void
post_all(const struct pattern *pattern, bool reversed)
{
	struct tack_msg_op op;

	for (int turn = 0; turn < COUNT; turn++) {
		int i = reversed ? COUNT - 1 - turn : turn;

		tack_msg_prep_recv_masked(
			&op, pattern->any_source ? TACK_MSG_ANY_SOURCE : sender_of(pattern, i),
			pattern->one_tag ? 7 : i, pattern->mask, NULL, 0);
		if (pattern->queued)
			enqueue(queue, &op, 0);
		else
			submit(&op, i);
	}
}

static double
match_all(const struct pattern *pattern, bool messages_first, bool reversed)
{
	double start = cpu_seconds();

	if (rank == 1) {
		CHECK_OK(receive_from(0, 0, NULL, 0));
		send_share(pattern);
	} else if (rank == 0) {
		if (messages_first)
			let_all_arrive(pattern);
		post_all(pattern, reversed);
		if (!messages_first)
			let_all_arrive(pattern);
		collect(COUNT, 0);
	}
	barrier();
	return cpu_seconds() - start;
}

static void
matching(void)
{
	static const struct pattern patterns[] = {
		{ .one_tag = true, .mask = TACK_MSG_EXACT },
		{ .one_tag = true, .mask = UINT64_C(1) << 63 },
		{ .one_tag = true, .mask = TACK_MSG_EXACT, .queued = true },
		{ .mask = TACK_MSG_EXACT, .any_source = true },
		{ .mask = UINT32_MAX },
	};

	CHECK_OK(tack_msg_queue_create(msg, &queue));
	for (size_t i = 0; i < 2 * DIM(patterns); i++) {
		double seconds[2];

		for (int reversed = 0; reversed < 2; reversed++)
			seconds[reversed] = match_all(&patterns[i / 2], i % 2 == 0, reversed);
		if (rank == 0)
			check_ratio(seconds);
	}
}

/* Each cancelled receive is replaced, and a search for one that does not exist follows. */
static void
cancelling(void)
{
	const struct pattern plain = { .mask = TACK_MSG_EXACT };
	struct tack_msg_op op;
	double seconds[2];

	tack_msg_prep_recv(&op, 0, 0, NULL, 0);
	for (int worst = 0; rank == 0 && worst < 2; worst++) {
		seconds[worst] = -cpu_seconds();
		post_all(&plain, false);
		for (int turn = 0; turn < 2 * COUNT; turn++) {
			int victim = worst ? turn / COUNT * COUNT + COUNT - 1 - turn % COUNT : turn;

			CHECK_OK(tack_msg_cancel(msg, victim));
			CHECK_EQUAL(next_completion().user_data, victim);
			CHECK(!worst || tack_msg_cancel(msg, victim) == -ENOENT);
			if (turn < COUNT)
				submit(&op, COUNT + turn);
		}
		seconds[worst] += cpu_seconds();
	}
	if (rank == 0)
		check_ratio(seconds);
}

/* Queues wait for one counter: all for its first value, or each for another. */
static void
waiting(void)
{
	enum {
		WAITERS = COUNT / 2
	};
	struct tack_msg_queue *waiter;
	struct tack_msg_op op;
	double seconds[2];

	for (int worst = 0; rank == 0 && worst < 2; worst++) {
		seconds[worst] = -cpu_seconds();
		CHECK_OK(tack_msg_queue_create(msg, &queue));
		for (int i = 0; i < WAITERS; i++) {
			CHECK_OK(tack_msg_queue_create(msg, &waiter));
			tack_msg_prep_wait(&op, queue, worst ? 1 + i * 7919L % WAITERS : 1);
			enqueue(waiter, &op, 0);
		}
		tack_msg_prep_nop(&op);
		for (int i = 0; i < WAITERS; i++) {
			enqueue(queue, &op, 0);
			collect(2, 0);
		}
		seconds[worst] += cpu_seconds();
	}
	if (rank == 0)
		check_ratio(seconds);
}

const struct test_case cost_cases[] = {
	{ "cost_of_matching", matching, OWN_JOB | ON_REQUEST, 2, "unexpected=16m" },
	{ "cost_of_cancelling", cancelling, OWN_JOB | ON_REQUEST, 1, NULL },
	{ "cost_of_waiting", waiting, OWN_JOB | ON_REQUEST, 1, NULL },
	{ NULL, NULL, 0, 0, NULL },
};
