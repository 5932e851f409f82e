/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Tagged messages. Most cases send to the next rank and receive from the previous one. */

#include <sched.h>

#include "suite.h"

static void
exchange(size_t length, bool expected)
{
	char *in = allocate(length), *out = filled(length, length + rank);
	struct tack_msg_op send, receive;

	tack_msg_prep_send(&send, next_rank, length, out, length);
	tack_msg_prep_recv(&receive, previous_rank, length, in, length + 1);
	submit(expected ? &receive : &send, expected);
	barrier();
	submit(expected ? &send : &receive, !expected);
	for (int i = 0; i < 2; i++) {
		struct tack_msg_completion done = next_completion();

		CHECK_OK(done.status);
		CHECK_EQUAL(done.peer, done.user_data == 1 ? previous_rank : next_rank);
		CHECK(done.user_data == 0 || (done.length == length && done.tag == length));
	}
	CHECK(is_filled(in, length, length + previous_rank));
	CHECK_EQUAL(in[length], 0);
}

static void
lengths(void)
{
	static const size_t all[] = { 0,    1,	  7,	8,     9,     16,    17,	  1024,
				      1025, 8192, 8193, 32768, 32769, 65536, LONG_MESSAGE };

	for (size_t i = 0; i < 2 * DIM(all); i++)
		exchange(all[i / 2], i % 2 == 0);
}

static void
streamed(void)
{
	lengths();
	CHECK(stats().streamed_bytes >= 2 * LONG_MESSAGE);
	CHECK_EQUAL(stats().helped_bytes, 0);
}

static void
fixed_boundary(void)
{
	for (size_t length = 2000; length <= 2001; length++) {
		uint64_t before = stats().rendezvous_sends;

		exchange(length, true);
		CHECK_EQUAL(stats().rendezvous_sends - before, length > 2000);
	}
	CHECK_EQUAL(stats().eager_limit, 2000);
}

/* Whichever wins, the controller must try both protocols on a length between the extremes. */
static void
learned_boundary(void)
{
	enum {
		LENGTH = 6000
	};
	char *in = allocate(LENGTH), *out = filled(LENGTH, 1);
	uint64_t before = stats().rendezvous_sends;
	struct tack_msg_op op;
	int sends;

	if (rank != 0)
		return;
	for (sends = 0; stats().rendezvous_sends == before; sends++) {
		tack_msg_prep_recv(&op, rank, 0, in, LENGTH);
		submit(&op, 0);
		CHECK_OK(send_to(rank, 0, out, LENGTH));
		collect(1, 0);
	}
	CHECK(sends > 1 && is_filled(in, LENGTH, 1));
}

static void
masks_and_order(void)
{
	const uint64_t high = UINT64_C(0xabcd) << 48;
	const struct {
		uint64_t tag, mask, takes;
	} receives[] = {
		{ high | 2, TACK_MSG_EXACT, 1 },
		{ high, UINT64_C(0xffff) << 48, 0 },
		{ 0, 0, 2 },
		{ high | 2, TACK_MSG_EXACT, 4 },
		{ 0xf1, 1, 3 },
	};
	const uint64_t tags[] = { high | 1, high | 2, high | 2, 7, high | 2 };
	uint64_t got[DIM(receives)];
	struct tack_msg_op op;

	for (int step = 0; step < 4; step++) {
		/* Receives first, and then messages first. */
		for (uint64_t i = 0; i < DIM(tags) && (step == 1 || step == 2); i++)
			CHECK_OK(send_to(next_rank, tags[i], &i, sizeof(i)));
		for (size_t i = 0; i < DIM(receives) && (step == 0 || step == 3); i++) {
			tack_msg_prep_recv(&op, i % 2 == 0 ? previous_rank : TACK_MSG_ANY_SOURCE,
					   receives[i].tag, &got[i], sizeof(got[i]));
			op.mask = receives[i].mask;
			submit(&op, i);
		}
		for (size_t i = 0; i < DIM(receives) && step % 2 == 1; i++) {
			struct tack_msg_completion done = next_completion();

			CHECK_EQUAL(got[done.user_data], receives[done.user_data].takes);
			CHECK_EQUAL(done.tag, tags[got[done.user_data]]);
			CHECK_EQUAL(done.peer, previous_rank);
		}
		barrier();
	}
}

static void
any_source(void)
{
	enum {
		EACH = 50
	};
	int *seen = allocate(ranks * sizeof(int)), number;
	struct tack_msg_completion done;
	struct tack_msg_op op;

	for (number = 0; number < EACH; number++)
		CHECK_OK(send_to(0, 5, &number, sizeof(number)));
	for (int i = 0; rank == 0 && i < EACH * ranks; i++) {
		tack_msg_prep_recv(&op, TACK_MSG_ANY_SOURCE, 5, &number, sizeof(number));
		CHECK_OK(tack_msg_run(msg, &op, &done));
		CHECK_EQUAL(number, seen[done.peer]++);
	}
}

static void
truncation(void)
{
	static const size_t sent[] = { 100, 100, LONG_MESSAGE, LONG_MESSAGE };
	static const size_t room[] = { 99, 0, LONG_MESSAGE - 1, 0 };
	struct tack_msg_completion done;
	struct tack_msg_op op;

	for (size_t i = 0; i < DIM(sent); i++) {
		char *in = allocate(sent[i]);

		tack_msg_prep_send(&op, next_rank, i, filled(sent[i], i), sent[i]);
		submit(&op, 0);
		tack_msg_prep_recv(&op, previous_rank, i, in, room[i]);
		CHECK_EQUAL(tack_msg_run(msg, &op, &done), -EMSGSIZE);
		CHECK_EQUAL(done.length, sent[i]);
		CHECK(is_filled(in, room[i], i) && in[room[i]] == 0);
		collect(1, 0);
	}
}

static void
probe(void)
{
	struct tack_msg_completion found;
	struct tack_msg_op op;

	CHECK_EQUAL(tack_msg_probe(msg, TACK_MSG_ANY_SOURCE, 0, 0, &found), 0);
	barrier();
	tack_msg_prep_send(&op, next_rank, 0x21, filled(LONG_MESSAGE, 1), LONG_MESSAGE);
	submit(&op, 0);
	CHECK_OK(send_to(next_rank, 0x22, "abc", 3));
	while (tack_msg_probe(msg, previous_rank, 0x22, TACK_MSG_EXACT, &found) == 0)
		CHECK_OK(sched_yield());
	CHECK_EQUAL(found.length, 3);
	CHECK_EQUAL(tack_msg_probe(msg, TACK_MSG_ANY_SOURCE, 0x20, 0xf0, &found), 1);
	CHECK(found.tag == 0x21 && found.length == LONG_MESSAGE && found.peer == previous_rank);
	CHECK_OK(receive_from(found.peer, found.tag, allocate(found.length), found.length));
	CHECK_OK(receive_from(previous_rank, 0x22, allocate(3), 3));
	CHECK_EQUAL(tack_msg_probe(msg, TACK_MSG_ANY_SOURCE, 0, 0, NULL), 0);
	collect(1, 0);
}

static void
cancel(void)
{
	char first = 0, second = 0;
	struct tack_msg_op op;

	tack_msg_prep_recv(&op, previous_rank, 1, &first, 1);
	submit(&op, 10);
	op.dst = &second;
	submit(&op, 11);
	CHECK_EQUAL(tack_msg_cancel(msg, 12), -ENOENT);
	CHECK_OK(tack_msg_cancel(msg, 10));
	collect(1, -ECANCELED);
	barrier();
	CHECK_OK(send_to(next_rank, 1, "x", 1));
	CHECK_EQUAL(next_completion().user_data, 11);
	CHECK(first == 0 && second == 'x');
	CHECK_EQUAL(tack_msg_cancel(msg, 11), -ENOENT);
}

static void
match_then_data(void)
{
	char *in = allocate(LONG_MESSAGE);
	struct tack_msg_completion done;
	struct tack_msg_op op;

	for (size_t length = 8; length != 0; length = length == 8 ? LONG_MESSAGE : 0) {
		tack_msg_prep_recv(&op, previous_rank, 9, in, LONG_MESSAGE);
		op.flags = TACK_MSG_REPORT_MATCH;
		submit(&op, 1);
		CHECK_OK(send_to(next_rank, 9, filled(length, 2), length));
		done = next_completion();
		CHECK(done.length == length && done.tag == 9 && done.peer == previous_rank);
		CHECK_EQUAL(done.flags, length == 8 ? 0 : TACK_MSG_MORE);
		if (done.flags != 0)
			done = next_completion();
		CHECK(done.status == 0 && done.flags == 0 && is_filled(in, length, 2));
	}
}

/* Posting, cancelling and arrival race; the receives that stand must get the messages in turn. */
static void
races(void)
{
	enum {
		COUNT = 600
	};
	uint64_t *got = allocate(sizeof(uint64_t) * 2 * COUNT), random = rank, sent = 0, turn = 0;
	bool *cancelled = allocate(2 * COUNT);
	unsigned int posted = 0, standing = 0;
	struct tack_msg_op op;

	while (sent < COUNT || standing < COUNT) {
		uint64_t dice = next_random(&random), victim = posted - 1 - (dice >> 8) % 4;

		if (dice % 8 < 3 && sent < COUNT) {
			CHECK_OK(send_to(next_rank, 3, &sent, sizeof(sent)));
			sent++;
		} else if (dice % 8 < 7 && standing < COUNT) {
			tack_msg_prep_recv(&op, dice & 16 ? previous_rank : TACK_MSG_ANY_SOURCE, 3,
					   &got[posted], sizeof(*got));
			op.mask = dice & 32 ? TACK_MSG_EXACT : 1;
			submit(&op, posted++);
			standing++;
		} else if (posted - standing < COUNT && tack_msg_cancel(msg, victim) == 0) {
			cancelled[victim] = true;
			standing--;
		}
	}
	for (unsigned int i = 0; i < posted; i++) {
		struct tack_msg_completion done = next_completion();

		CHECK_EQUAL(done.status, cancelled[done.user_data] ? -ECANCELED : 0);
	}
	for (unsigned int i = 0; i < posted; i++)
		if (!cancelled[i])
			CHECK_EQUAL(got[i], turn++);
}

static void
small_first_part(void)
{
	int got[8];
	struct tack_msg_op op;

	for (int i = 0; i < 8; i++) {
		tack_msg_prep_recv(&op, previous_rank, i, &got[i], sizeof(int));
		submit(&op, i);
	}
	barrier();
	/* The engine holds the oldest four, so it misses the youngest and matches the oldest. */
	for (int i = 7; i >= 0; i--)
		CHECK_OK(send_to(next_rank, i, &i, sizeof(i)));
	collect(8, 0);
	CHECK(stats().engine_misses == 4 && stats().engine_matches == 4);
	barrier();
	masks_and_order();
	races();
	barrier();
}

static void
credits(void)
{
	enum {
		COUNT = 400,
		LENGTH = 200,
		BUDGET = 16384
	};
	char *out = filled(COUNT * LENGTH, 4), *in = allocate(COUNT * LENGTH);
	struct tack_msg_op op;

	for (int i = 0; i < COUNT; i++) {
		tack_msg_prep_send(&op, next_rank, i, out + i * LENGTH, LENGTH);
		submit(&op, 0);
	}
	/* Collectives have their own credits, and leave a few bytes of their own. */
	while (stats().unexpected_bytes < BUDGET * 3 / 4 || stats().credit_stalls == 0)
		tack_msg_poll(msg, NULL, 0);
	barrier();
	CHECK(stats().unexpected_bytes <= BUDGET + 1024 && stats().eager_sends < COUNT / 4);
	barrier();
	for (int i = 0; i < COUNT; i++) {
		tack_msg_prep_recv(&op, previous_rank, 0, in + i * LENGTH, LENGTH);
		op.mask = 0;
		CHECK_OK(run(&op));
	}
	collect(COUNT, 0);
	CHECK(is_filled(in, COUNT * LENGTH, 4));
	barrier();
}

/* Far beyond the credits, the last message can be probed and taken first, and the rest keep order.
 */
static void
last_first(void)
{
	enum {
		COUNT = 150,
		LENGTH = 700
	};
	char *out = filled(COUNT * LENGTH, 5), *in = allocate(COUNT * LENGTH);
	struct tack_msg_completion done;
	struct tack_msg_queue *queue;
	struct tack_msg_op op;

	CHECK_OK(tack_msg_queue_create(msg, &queue));
	for (int i = 0; i < 2 * COUNT; i++) {
		int number = i % COUNT;

		tack_msg_prep_send(&op, next_rank, number, out + number * LENGTH,
				   number % 3 == 2 ? 0 : LENGTH);
		op.flags = i < COUNT ? 0 : TACK_MSG_TO_QUEUE;
		submit(&op, 0);
	}
	while (tack_msg_probe(msg, previous_rank, COUNT - 1, TACK_MSG_EXACT, &done) == 0)
		CHECK_OK(sched_yield());
	CHECK_OK(receive_from(previous_rank, COUNT - 1, NULL, 0));
	for (int i = 0; i < COUNT - 1; i++) {
		tack_msg_prep_recv_masked(&op, previous_rank, 0, 0, in, LENGTH);
		CHECK_OK(tack_msg_run(msg, &op, &done));
		CHECK_EQUAL(done.tag, i);
		CHECK_OK(memcmp(in, out + i * LENGTH, done.length));
	}
	for (int i = COUNT - 1; i >= 0; i--) {
		tack_msg_prep_recv(&op, previous_rank, i, in + i * LENGTH, LENGTH);
		enqueue(queue, &op, TACK_MSG_DRAIN);
	}
	collect(3 * COUNT, 0);
	for (int i = 0; i < COUNT; i++)
		CHECK(i % 3 == 2 || memcmp(in + i * LENGTH, out + i * LENGTH, LENGTH) == 0);
	barrier();
}

/* A rank that only sends still sees its credits come back, so its sends need no receives. */
static void
credits_come_back(void)
{
	for (int round = 0; round < 20; round++) {
		for (int i = 0; rank == 1 && i < 10; i++)
			CHECK_OK(send_to(0, i, NULL, 0));
		meet_outside();
		for (int i = 0; rank == 0 && i < 10; i++)
			CHECK_OK(receive_from(1, i, NULL, 0));
		meet_outside();
	}
	barrier();
}

/* As earlier messages are taken, held-back ones follow, and their sends end without a receive. */
static void
payloads_follow(void)
{
	enum {
		COUNT = 200,
		LEFT = 8,
		LENGTH = 300
	};
	char *out = filled(COUNT * LENGTH, 6), in[LENGTH];
	struct tack_msg_op op;

	for (int i = 0; i < COUNT; i++) {
		tack_msg_prep_send(&op, next_rank, i, out + i * LENGTH, i % 4 == 3 ? 0 : LENGTH);
		submit(&op, 0);
	}
	barrier();
	for (int i = 0; i < COUNT; i++) {
		size_t room = i % 4 == 1 ? LENGTH - 1 : LENGTH;

		if (i == COUNT - LEFT)
			collect(COUNT, 0);
		CHECK_EQUAL(receive_from(previous_rank, i, in, room),
			    room < LENGTH ? -EMSGSIZE : 0);
		CHECK(i % 4 == 3 || memcmp(in, out + i * LENGTH, room) == 0);
		CHECK(stats().unexpected_bytes <= 2 * 8192);
	}
	barrier();
}

/* Among receives with one user_data the oldest goes, however far back it is. */
static void
cancel_among_many(void)
{
	enum {
		COUNT = 120,
		NAMES = 30
	};
	struct tack_msg_op op;

	for (int i = 0; i < COUNT; i++) {
		tack_msg_prep_recv(&op, rank, i, NULL, 0);
		submit(&op, i % NAMES);
	}
	for (int lap = 0; lap < COUNT / NAMES; lap += 2) {
		for (int name = NAMES - 1; name >= 0; name--) {
			CHECK_OK(tack_msg_cancel(msg, name));
			collect(1, -ECANCELED);
			CHECK_OK(send_to(rank, (lap + 1) * NAMES + name, NULL, 0));
			collect(1, 0);
		}
	}
	CHECK_EQUAL(tack_msg_cancel(msg, 0), -ENOENT);
}

/* More than a ring holds, in both directions, with every protocol under way at once. */
static void
flood(void)
{
	enum {
		COUNT = 60
	};
	static const size_t sizes[] = { 8, 5000, 40, 1000, 70000, 8000 };
	struct tack_msg_op op;
	char *in[COUNT];

	for (size_t i = 0; i < COUNT; i++) {
		size_t length = sizes[i % DIM(sizes)];

		tack_msg_prep_send(&op, next_rank, 0, filled(length, i), length);
		submit(&op, 0);
	}
	for (size_t i = 0; i < COUNT; i++) {
		in[i] = allocate(sizes[i % DIM(sizes)]);
		tack_msg_prep_recv(&op, previous_rank, 0, in[i], sizes[i % DIM(sizes)]);
		submit(&op, 0);
	}
	collect(2 * COUNT, 0);
	for (size_t i = 0; i < COUNT; i++)
		CHECK(is_filled(in[i], sizes[i % DIM(sizes)], i));
}

static void
several_nics(void)
{
	struct tack_msg_stats before = stats();

	exchange(4 * LONG_MESSAGE, true);
	CHECK(tack_msg_nic(msg, 1) != NULL && tack_msg_nic(msg, 2) == NULL);
	for (int nic = 0; nic < 2; nic++)
		CHECK(stats().nic_bytes[nic] - before.nic_bytes[nic] >= LONG_MESSAGE);
}

static void
one_nic_each(void)
{
	char theirs[64] = "";

	CHECK(tack_msg_nic(msg, 1) == NULL);
	CHECK_OK(send_to(next_rank, 0, tack_msg_nic(msg, 0), strlen(tack_msg_nic(msg, 0))));
	CHECK_OK(receive_from(previous_rank, 0, theirs, sizeof(theirs) - 1));
	CHECK(rank == 0 || strcmp(theirs, tack_msg_nic(msg, 0)) != 0);
}

const struct test_case tag_cases[] = {
	{ "tag_lengths", lengths, 0, 1, NULL },
	{ "tag_masks_and_order", masks_and_order, 0, 1, NULL },
	{ "tag_any_source", any_source, 0, 1, NULL },
	{ "tag_truncation", truncation, 0, 1, NULL },
	{ "tag_probe", probe, 0, 1, NULL },
	{ "tag_cancel", cancel, 0, 1, NULL },
	{ "tag_many_to_cancel", cancel_among_many, 0, 1, NULL },
	{ "tag_match_then_data", match_then_data, 0, 1, NULL },
	{ "tag_races", races, 0, 1, NULL },
	{ "tag_flood", flood, 0, 1, NULL },
	{ "tag_learned_boundary", learned_boundary, 0, 1, NULL },
	{ "tag_fixed_boundary", fixed_boundary, OWN_JOB, 1, "eager=2000" },
	{ "tag_streamed", streamed, OWN_JOB, 1, "direct_copy=0" },
	{ "tag_small_first_part", small_first_part, OWN_JOB, 1, "engine_tags=4" },
	{ "tag_credits", credits, OWN_JOB, 1, "unexpected=16k" },
	{ "tag_credits_come_back", credits_come_back, OWN_JOB, 2, "unexpected=8k,engine=inline" },
	{ "tag_payloads_follow", payloads_follow, OWN_JOB, 1, "unexpected=8k" },
	{ "tag_last_first", last_first, OWN_JOB, 1, "unexpected=8k" },
	{ "nics_share_a_message", several_nics, ON_REQUEST, 2, NULL },
	{ "nics_differ_by_rank", one_nic_each, ON_REQUEST, 2, NULL },
	{ NULL, NULL, 0, 0, NULL },
};
