/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Rank 0 runs out of heap. The suite is linked so that its calls, and the library's, come here. */

#include <unistd.h>

#include "msg.h"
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

static size_t
all_reserves(void)
{
	return RESERVE_SIZE + msg->engine.reserve.second.size;
}

/* As if it were full of messages that nobody receives. */
static void
spend(struct reserve_part *part)
{
	part->used = part->size;
	part->blocks = 1;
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

/* Messages wait with their sender. A receive that would wait for ever fails, and nothing is lost.
 */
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

/* Rank 1 submits more than rank 0 can keep. Rank 0 returns once its reserve is full. */
static void
flood_without_waiting(void)
{
	char *out = allocate((size_t)FLOOD * LENGTH);
	struct tack_msg_completion none;
	struct tack_msg_op op;

	out_of_heap = rank == 0;
	barrier();
	for (int i = 0; rank == 1 && i < FLOOD; i++) {
		fill(out + (size_t)i * LENGTH, LENGTH, i);
		tack_msg_prep_send(&op, 0, i, out + (size_t)i * LENGTH, LENGTH);
		op.flags = TACK_MSG_QUIET;
		submit(&op, 0);
	}
	while (rank == 0 && stats().unexpected_bytes < RESERVE_SIZE - LENGTH)
		CHECK_EQUAL(tack_msg_wait(msg, &none, 1, 1), 0);
}

/* Replies and collectives must get past the messages that cannot be kept. */
static void
behind_a_flood(void)
{
	char *buffer = filled(LONG_MESSAGE, rank);
	struct tack_msg_completion none;

	flood_without_waiting();
	/* Rank 1 first fills the transport, so that its answers come behind. */
	while (rank == 1 && tack_msg_probe(msg, 0, 0, 0, NULL) == 0)
		CHECK_EQUAL(tack_msg_wait(msg, &none, 1, 1), 0);
	if (rank == 0)
		CHECK_OK(send_to(1, 0, buffer, LONG_MESSAGE));
	if (rank == 1) {
		CHECK_EQUAL(tack_msg_wait(msg, &none, 1, 20), 0);
		CHECK_OK(receive_from(0, 0, buffer, LONG_MESSAGE));
		CHECK(is_filled(buffer, LONG_MESSAGE, 0));
	}
	barrier();
	out_of_heap = false;
	for (int i = 0; rank == 0 && i < FLOOD; i++)
		receive_numbered(1, i);
	barrier();
}

/* Rank 0's barrier cannot fail alone, and waits for rank 1's sends; so one of those fails. */
static void
fails_the_sender(void)
{
	char out[LENGTH];
	int sent = 0, status = 0;
	struct tack_msg_op op;

	out_of_heap = rank == 0;
	barrier();
	for (; rank == 1 && status == 0 && sent < 2 * FLOOD; sent += status == 0) {
		fill(out, LENGTH, sent);
		status = send_to(0, sent, out, LENGTH);
	}
	CHECK(rank != 1 || (status == -ENOMEM && strstr(tack_msg_error(), "rank 0") != NULL));
	tack_msg_prep_broadcast(&op, 1, &sent, sizeof(sent));
	CHECK_OK(run(&op));
	out_of_heap = false;
	if (rank == 1)
		send_numbered(sent, 1);
	for (int i = 0; rank == 0 && i <= sent; i++)
		receive_numbered(1, i);
	barrier();
}

/* Every rank waits in a send to a rank that cannot keep it. */
static void
on_all_ranks(void)
{
	int *counts = allocate(ranks * sizeof(int)), status = 0;
	struct tack_msg_op op;
	char out[LENGTH];

	out_of_heap = true;
	for (int *sent = &counts[rank]; status == 0; *sent += status == 0) {
		fill(out, LENGTH, *sent);
		status = send_to(next_rank, *sent, out, LENGTH);
	}
	CHECK_EQUAL(status, -ENOMEM);
	tack_msg_prep_allgather(&op, counts, &counts[rank], sizeof(int));
	CHECK_OK(run(&op));
	out_of_heap = false;
	for (int i = 0; i < counts[previous_rank]; i++)
		receive_numbered(previous_rank, i);
	barrier();
}

/* A program that never blocks must hear of it too. */
static void
while_polling(void)
{
	struct tack_msg_completion done;
	struct tack_msg_op op;
	int found;

	out_of_heap = rank == 0;
	barrier();
	if (rank == 1)
		send_numbered(0, FLOOD + FLOOD / 2);
	if (rank != 0)
		return;
	while ((found = tack_msg_probe(msg, 1, FLOOD + FLOOD / 2 - 1, TACK_MSG_EXACT, NULL)) == 0)
		continue;
	CHECK_EQUAL(found, -ENOMEM);
	tack_msg_prep_recv(&op, 1, UINT64_MAX, NULL, 0);
	submit(&op, 0);
	while (tack_msg_poll(msg, &done, 1) == 0)
		continue;
	CHECK_EQUAL(done.status, -ENOMEM);
	out_of_heap = false;
	for (int i = 0; i < FLOOD + FLOOD / 2; i++)
		receive_numbered(1, i);
}

/* The reply to each long send comes behind the early message of a collective. */
static void
through_many_collectives(void)
{
	enum {
		SHORT = 30000,
		LONG = 40000
	};
	char *shared = allocate(SHORT), *buffer = filled(LONG, 0);
	struct tack_msg_op op;

	out_of_heap = rank == 0;
	barrier();
	if (rank == 1)
		send_numbered(0, 1);
	for (size_t round = 0; round <= all_reserves() / SHORT; round++) {
		fill(shared, rank == 1 ? SHORT : 0, round);
		if (rank == 0)
			CHECK_OK(send_to(1, 0, buffer, LONG));
		tack_msg_prep_broadcast(&op, 1, shared, SHORT);
		submit(&op, 0);
		if (rank == 1)
			CHECK_OK(receive_from(0, 0, buffer, LONG));
		collect(1, 0);
		CHECK(is_filled(shared, SHORT, round));
	}
	if (rank == 0)
		receive_numbered(1, 0);
}

/* Takes what has come, as far as it can. */
static void
keep_up(void)
{
	do
		CHECK_EQUAL(tack_msg_wait(msg, NULL, 0, 0), 0);
	while (msg->peers[1].starved && !msg->endpoint.out_of_memory);
}

/* Rank 1 never fills the transport, and so has no cause to poll and hear of its pause. */
static void
with_a_slow_sender(void)
{
	const int count = all_reserves() / LENGTH;
	char *out = filled(LENGTH, 1), *in = allocate(LENGTH);
	struct tack_msg_op op;
	int sent = 0;

	out_of_heap = rank == 0;
	for (int i = 0; i < count; i++) {
		tack_msg_prep_send(&op, 0, i, out, LENGTH);
		if (rank == 1)
			submit(&op, 0);
		if (i % 20 == 0)
			meet_outside();
		if (i % 20 == 0 && rank == 0)
			keep_up();
	}
	barrier();
	out_of_heap = false;
	/* If the barrier took a second, the paused sends have failed. */
	for (int i = 0; rank == 1 && i < count; i++)
		sent += next_completion().status == 0;
	tack_msg_prep_broadcast(&op, 1, &sent, sizeof(sent));
	CHECK_OK(run(&op));
	for (int i = 0; rank == 0 && i < sent; i++)
		CHECK(receive_from(1, i, in, LENGTH) == 0 && is_filled(in, LENGTH, 1));
}

/* Each shortage leaves messages in the reserve, and nothing receives them before the next. */
static void
again_and_again(void)
{
	enum {
		EACH = 1500
	};
	struct tack_msg_op op;
	int sent = 0;

	spend(&msg->engine.reserve.first);
	while (sent * sizeof(struct arrival) < all_reserves() - RESERVE_SIZE) {
		out_of_heap = rank == 0;
		meet_outside();
		for (int i = 0; rank == 1 && i < EACH && send_to(0, sent, NULL, 0) == 0; i++)
			sent++;
		tack_msg_prep_broadcast(&op, 1, &sent, sizeof(sent));
		CHECK_OK(run(&op));
		barrier();
		out_of_heap = false;
		/* Rank 1 has now heard of its pause, so its next send waits until that is over. */
		while (rank == 1 && send_to(0, UINT64_MAX, NULL, 0) == -ENOMEM)
			continue;
		if (rank == 0)
			CHECK_OK(receive_from(1, UINT64_MAX, NULL, 0));
	}
	for (int i = 0; rank == 0 && i < sent; i++)
		CHECK_OK(receive_from(1, i, NULL, 0));
}

/*
 * Rank 1 dies with messages in the transport, for which rank 0's reserve has no room. An engine's
 * thread could hear of the pause between two of the sends, and rank 1 would then never die.
 */
static void
die_behind_messages(bool nor_the_second)
{
	struct tack_msg_op op;

	barrier();
	out_of_heap = rank == 0;
	spend(&msg->engine.reserve.first);
	if (nor_the_second)
		spend(&msg->engine.reserve.second);
	meet_outside();
	if (rank == 1) {
		send_numbered(0, 20);
		/* Over verbs, a send that has completed may not have left yet. */
		tack_msg_wait(msg, &(struct tack_msg_completion){ 0 }, 1, on_verbs() ? 1000 : 0);
		die();
	}
	while (tack_msg_peer_status(msg, 1) == 0)
		tack_msg_wait(msg, &(struct tack_msg_completion){ 0 }, 1, 10);
	tack_msg_prep_barrier(&op);
	CHECK_EQUAL(run(&op), -ECONNRESET);
}

static void
hides_no_death(void)
{
	die_behind_messages(false);
	for (int i = 0; rank == 0 && i < 20; i++)
		receive_numbered(1, i);
}

static void
with_nothing_left(void)
{
	die_behind_messages(true);
	CHECK_EQUAL(receive_from(1, 0, NULL, 0), -ECONNRESET);
}

/* Rank 0's collective has failed already, which must not hide that it is the wrong one. */
static void
hides_no_mismatch(void)
{
	struct tack_msg_window *window = new_window(8, 0);
	struct tack_msg_op op;
	int64_t sum = 1;

	out_of_heap = rank == 0;
	tack_msg_prep_allreduce(&op, &sum, &sum, 1, TACK_MSG_INT64, TACK_MSG_SUM);
	CHECK((rank == 0 ? run(&op) : tack_msg_window_destroy(window)) < 0);
	out_of_heap = false;
	CHECK_OK(tack_msg_window_destroy(window));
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
	CHECK(rank != 0 || is_filled(in, OFFERS, 1));
	CHECK(rank != 0 || has_thread() || refusals > 0);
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
	{ "shortage_behind_a_flood", behind_a_flood, OWN_JOB | ON_REQUEST, 2, "unexpected=16m" },
	{ "shortage_fails_the_sender", fails_the_sender, OWN_JOB | ON_REQUEST, 2,
	  "unexpected=32m" },
	{ "lasting_shortage_on_all_ranks", on_all_ranks, OWN_JOB | ON_REQUEST, 2,
	  "unexpected=32m" },
	{ "lasting_shortage_while_polling", while_polling, OWN_JOB | ON_REQUEST, 2,
	  "unexpected=32m" },
	{ "shortage_through_many_collectives", through_many_collectives, OWN_JOB | ON_REQUEST, 2,
	  "eager=32k" },
	{ "shortage_with_a_slow_sender", with_a_slow_sender, OWN_JOB | ON_REQUEST, 2,
	  "unexpected=32m,engine=inline" },
	{ "lasting_shortage_again_and_again", again_and_again, OWN_JOB | ON_REQUEST, 2,
	  "unexpected=16m,engine=inline" },
	{ "shortage_hides_no_death", hides_no_death, OWN_JOB | ON_REQUEST, 2, "engine=inline" },
	{ "shortage_with_nothing_left", with_nothing_left, OWN_JOB | ON_REQUEST, 2,
	  "engine=inline" },
	{ "shortage_hides_no_mismatch", hides_no_mismatch, OWN_JOB, 2, NULL },
	{ "shortage_with_answers_owed", with_answers_owed, OWN_JOB | ON_REQUEST, 2,
	  "eager=0,copies=1" },
	{ NULL, NULL, 0, 0, NULL },
};
