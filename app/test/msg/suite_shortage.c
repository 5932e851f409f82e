/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Rank 0 runs out of heap. The suite is linked so that its calls, and the library's, come here. */

#include <unistd.h>

#include "suite.h"

#define LENGTH 1000
/* More than the library's reserve holds. */
#define FLOOD 9000

static atomic_bool out_of_heap;
static atomic_uint refusals;
static atomic_int countdown; /* to a single refusal */

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);

static bool
refuse(void)
{
	if (!out_of_heap && (countdown == 0 || --countdown != 0))
		return false;
	refusals++;
	errno = ENOMEM;
	return true;
}

void *
__wrap_malloc(size_t size)
{
	return refuse() ? NULL : __real_malloc(size);
}

void *
__wrap_calloc(size_t count, size_t size)
{
	return refuse() ? NULL : __real_calloc(count, size);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void
send_numbered(int first, int count)
{
	char out[LENGTH];

	for (int i = first; i < first + count; i++) {
		fill(out, LENGTH, i);
		CHECK_OK(send_to(0, i, out, LENGTH));
	}
}

static void
receive_numbered(int peer, int number)
{
	char in[LENGTH];

	CHECK_OK(receive_from(peer, number, in, LENGTH));
	CHECK(is_filled(in, LENGTH, number));
}

/* Messages, cancelling and collectives go on; what must allocate fails on all ranks, and once. */
static void
for_a_while(void)
{
	enum {
		COUNT = 60
	};
	struct tack_msg_window *window;
	struct tack_msg_queue *queue;
	struct tack_msg_op op;
	int64_t sum = 1;

	out_of_heap = rank == 0;
	barrier();
	if (rank != 0)
		send_numbered(0, COUNT);
	barrier();
	for (int peer = 1; rank == 0 && peer < ranks; peer++)
		for (int i = COUNT - 1; i >= 0; i--)
			receive_numbered(peer, i);
	tack_msg_prep_recv(&op, rank, 0, NULL, 0);
	for (int i = 0; i < COUNT; i++)
		submit(&op, i);
	for (int i = COUNT - 1; i >= 0; i--)
		CHECK_OK(tack_msg_cancel(msg, i));
	collect(COUNT, -ECANCELED);
	CHECK(rank != 0 || tack_msg_queue_create(msg, &queue) == -ENOMEM);
	CHECK_EQUAL(tack_msg_window_create(msg, 8, 0, &window), -ENOMEM);
	tack_msg_prep_allreduce(&op, &sum, &sum, 1, TACK_MSG_INT64, TACK_MSG_SUM);
	CHECK_EQUAL(run(&op), -ENOMEM);

	out_of_heap = false;
	sum = 1;
	CHECK_OK(run(&op));
	CHECK_EQUAL(sum, ranks);
	CHECK_OK(tack_msg_window_destroy(new_window(8, 0)));
}

/* Messages wait in the transport. A receive that would wait for ever fails, and nothing is lost. */
static void
beyond_the_reserve(void)
{
	char in[LENGTH];

	out_of_heap = rank == 0;
	barrier();
	if (rank == 1)
		send_numbered(0, FLOOD);
	if (rank != 0)
		return;
	CHECK_EQUAL(receive_from(1, FLOOD - 1, in, LENGTH), -ENOMEM);
	out_of_heap = false;
	for (int i = FLOOD - 1; i >= 0; i--)
		receive_numbered(1, i);
}

/* Rank 0 owes rank 1 more answers than its ring holds, and has nowhere to keep them. */
static void
with_answers_owed(void)
{
	enum {
		OFFERS = 5000
	};
	char *in = allocate(OFFERS), *out = filled(OFFERS, 1);
	struct tack_msg_op op;

	for (int i = 0; rank == 1 && i < OFFERS; i++) {
		tack_msg_prep_send(&op, 0, i, out + i, 1);
		submit(&op, 0);
	}
	if (rank == 1)
		CHECK_OK(send_to(0, OFFERS, NULL, 0));
	if (rank == 0)
		CHECK_OK(receive_from(1, OFFERS, NULL, 0));
	meet_outside();
	out_of_heap = rank == 0;
	for (int i = 0; rank == 0 && i < OFFERS; i++) {
		tack_msg_prep_recv(&op, 1, i, in + i, 1);
		submit(&op, 0);
	}
	meet_outside();
	if (rank <= 1)
		collect(OFFERS, 0);
	out_of_heap = false;
	CHECK(rank != 0 || (is_filled(in, OFFERS, 1) && (has_thread() || refusals > 0)));
	barrier();
}

/* Opens a second context, which may fail, and has the first do all that allocates. */
static void
use_everything(void)
{
	struct tack_msg_window *window;
	int64_t sums[64] = { 0 };
	static size_t count;
	struct tack_msg *other;
	struct tack_msg_op op;
	char job[32];
	int status;

	snprintf(job, sizeof(job), "shortage-%d", (int)getppid());
	if (tack_msg_open(job, rank, ranks, "timeout_ms=100", &other) == 0)
		tack_msg_close(other);
	status = tack_msg_window_create(msg, 8, 0, &window);
	CHECK(status == 0 || status == -ENOMEM);
	CHECK_OK(tack_msg_window_destroy(window));
	/* Each is longer than the last, and so needs new room. */
	tack_msg_prep_allreduce(&op, sums, sums, ++count, TACK_MSG_INT64, TACK_MSG_SUM);
	status = run(&op);
	CHECK(count < DIM(sums) && (status == 0 || status == -ENOMEM));
	if (rank == 1)
		send_numbered(0, 3);
	barrier();
	for (int i = 2; rank == 0 && i >= 0; i--)
		receive_numbered(1, i);
}

/* The first allocation fails; then, in a new turn, the second; until a turn has too few. */
static void
at_each_allocation(void)
{
	struct tack_msg_op op;
	int left = 0;

	for (int turn = 1; left == 0; turn++) {
		countdown = rank == 0 ? turn : 0;
		use_everything();
		left = atomic_exchange(&countdown, 0);
		tack_msg_prep_broadcast(&op, 0, &left, sizeof(left));
		CHECK_OK(run(&op));
	}
	CHECK(rank != 0 || refusals > 0);
}

const struct test_case shortage_cases[] = {
	{ "shortage_for_a_while", for_a_while, OWN_JOB, 2, NULL },
	{ "shortage_at_each_allocation", at_each_allocation, OWN_JOB | ON_REQUEST, 2, NULL },
	{ "shortage_beyond_the_reserve", beyond_the_reserve, OWN_JOB | ON_REQUEST, 2,
	  "unexpected=16m" },
	{ "shortage_with_answers_owed", with_answers_owed, OWN_JOB | ON_REQUEST, 2, "eager=0" },
	{ NULL, NULL, 0, 0, NULL },
};
