/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Remote memory. */

#include <sys/mman.h>
#include <unistd.h>

#include "suite.h"

static void
settle(struct tack_msg_window *window)
{
	CHECK_OK(fence(window));
	barrier();
}

static void
put_and_get(void)
{
	static const size_t lengths[] = { 0, 1, 13, 8192, 8193, LONG_MESSAGE };
	struct tack_msg_window *window = new_window(LONG_MESSAGE + 4 + rank, 0);
	char *base = tack_msg_window_base(window);
	struct tack_msg_op op;

	CHECK_EQUAL(tack_msg_window_size(window, next_rank), LONG_MESSAGE + 4 + next_rank);
	for (size_t i = 0; i < DIM(lengths); i++) {
		size_t length = lengths[i];
		char *back = allocate(length);

		/* The fence between them holds the get back. */
		tack_msg_prep_put(&op, window, next_rank, 3, filled(length, i + rank), length);
		submit(&op, 0);
		tack_msg_prep_fence(&op, window);
		submit(&op, 0);
		tack_msg_prep_get(&op, window, next_rank, 3, back, length);
		submit(&op, 0);
		collect(3, 0);
		CHECK(is_filled(back, length, i + rank));
		barrier();
		CHECK(is_filled(base + 3, length, i + previous_rank));
		CHECK(base[2] == 0 && base[3 + length] == 0);
		barrier();
	}
	CHECK_OK(tack_msg_window_destroy(window));
}

static void
buffers_in_a_window(void)
{
	struct tack_msg_window *window = new_window(3 * LONG_MESSAGE, 0);
	char *base = tack_msg_window_base(window);
	struct tack_msg_op op;

	fill(base, LONG_MESSAGE, rank);
	tack_msg_prep_put(&op, window, next_rank, LONG_MESSAGE, base, LONG_MESSAGE);
	submit(&op, 0);
	tack_msg_prep_recv(&op, previous_rank, 0, base + 2 * LONG_MESSAGE, LONG_MESSAGE);
	submit(&op, 0);
	CHECK_OK(send_to(next_rank, 0, base, LONG_MESSAGE));
	collect(2, 0);
	settle(window);
	CHECK(is_filled(base + LONG_MESSAGE, LONG_MESSAGE, previous_rank));
	CHECK(is_filled(base + 2 * LONG_MESSAGE, LONG_MESSAGE, previous_rank));
	CHECK_OK(tack_msg_window_destroy(window));
}

/* Every ticket is drawn once, and one rank wins the swap. */
static void
contend(unsigned int flags)
{
	enum {
		EACH = 100
	};
	struct tack_msg_window *window = new_window(16, flags);
	uint64_t tickets[EACH], totals[2] = { 0 }, all = (uint64_t)EACH * ranks;
	struct tack_msg_completion done;
	struct tack_msg_op op;

	for (int i = 0; i < EACH; i++) {
		tack_msg_prep_fetch_add(&op, window, 0, 8, 1);
		op.dst = &tickets[i];
		submit(&op, i);
	}
	for (int i = 0; i < EACH; i++) {
		done = next_completion();
		CHECK(done.status == 0 && done.value == tickets[done.user_data]);
		totals[0] += done.value;
	}
	tack_msg_prep_compare_swap(&op, window, 0, 0, 0, rank + 1);
	CHECK_OK(tack_msg_run(msg, &op, &done));
	totals[1] = done.value == 0;
	tack_msg_prep_allreduce(&op, totals, totals, 2, TACK_MSG_UINT64, TACK_MSG_SUM);
	CHECK_OK(run(&op));
	CHECK(totals[0] == all * (all - 1) / 2 && totals[1] == 1);
	tack_msg_prep_get(&op, window, 0, 0, totals, sizeof(totals));
	CHECK_OK(run(&op));
	CHECK(totals[0] == (done.value == 0 ? (uint64_t)rank + 1 : done.value) && totals[1] == all);
	CHECK_OK(tack_msg_window_destroy(window));
}

static void
atomics(void)
{
	contend(0);
	contend(TACK_MSG_WINDOW_TUNNEL);
}

static int64_t
fold(uint64_t operation, int64_t a, int64_t b)
{
	if (operation == TACK_MSG_TUNNEL_ADD)
		return (int64_t)((uint64_t)a + (uint64_t)b);
	if (operation == TACK_MSG_TUNNEL_AND)
		return a & b;
	if (operation == TACK_MSG_TUNNEL_OR)
		return a | b;
	if (operation == TACK_MSG_TUNNEL_XOR)
		return a ^ b;
	return (a < b) == (operation == TACK_MSG_TUNNEL_MIN) ? a : b;
}

static void
tunneled(void)
{
	enum {
		WORDS = 1500 /* more than a packet */
	};
	struct tack_msg_window *window = new_window((WORDS + 1) * 8, TACK_MSG_WINDOW_TUNNEL);
	int64_t *base = tack_msg_window_base(window), *theirs = allocate(WORDS * 8);
	struct tack_msg_op op;

	for (uint64_t how = TACK_MSG_TUNNEL_ADD; how <= TACK_MSG_TUNNEL_MAX;
	     how += TACK_MSG_TUNNEL_ADD) {
		int64_t *wanted = filled(WORDS * 8, 99);

		fill(base + 1, WORDS * 8, 99);
		barrier();
		tack_msg_prep_put(&op, window, 0, how | 8, filled(WORDS * 8, rank), WORDS * 8);
		CHECK_OK(run(&op));
		settle(window);
		for (int peer = 0; rank == 0 && peer < ranks; peer++) {
			fill(theirs, WORDS * 8, peer);
			for (int i = 0; i < WORDS; i++)
				wanted[i] = fold(how, wanted[i], theirs[i]);
		}
		CHECK(base[0] == 0 && memcmp(base + 1, wanted, WORDS * 8) == 0);
	}
	CHECK_OK(tack_msg_window_destroy(window));
}

/* All ranks store to alternate bytes of the same pages, and none may undo another's. */
static void
use_view(bool faults)
{
	const size_t page = sysconf(_SC_PAGESIZE), size = 20 * page + 100, first = size - 300;
	struct tack_msg_window *window = new_window(size, 0);
	struct tack_msg_stats before = stats();
	size_t stores = 0;
	char *memory;

	fill(tack_msg_window_base(window), first, 7);
	barrier();
	CHECK_OK(tack_msg_window_view(window, 0, (void **)&memory));
	for (int turn = 1; turn <= 2; turn++) {
		CHECK(is_filled(memory, page, 7));
		for (size_t at = first + rank; at < size; at += ranks, stores++)
			memory[at] = (char)(turn + rank);
		settle(window);
		CHECK_OK(fence(window));
		for (size_t at = first; at < size; at++)
			CHECK_EQUAL(memory[at], turn + (at - first) % ranks);
		settle(window);
	}
	if (on_verbs() && rank != 0) {
		/* In each turn three pages before the fences, and two after. */
		CHECK_EQUAL(stats().page_faults - before.page_faults, faults ? 10 : 0);
		CHECK_EQUAL(stats().page_writeback - before.page_writeback, stores);
	}
	CHECK(is_filled(memory, first, 7));
	CHECK_OK(tack_msg_window_destroy(window));
}

static void
view(void)
{
	use_view(true);
}

static void
view_without_faults(void)
{
	use_view(false);
}

enum locking {
	LOCK_LAST_PAGE,
	LOCK_ALL_LATER,
	LOCK_ALL_FIRST,
};

/* Locking keeps a fence from dropping pages. To lock all of them takes a privilege. */
static void
view_locked(void)
{
	const size_t page = sysconf(_SC_PAGESIZE), words = page / 8;

	for (int how = 0; how <= (on_verbs() ? LOCK_ALL_FIRST : LOCK_LAST_PAGE); how++) {
		struct tack_msg_window *window = new_window(3 * page, 0);
		volatile uint64_t *ours = tack_msg_window_base(window), *theirs;

		if (how == LOCK_ALL_FIRST)
			CHECK_OK(mlockall(MCL_FUTURE));
		CHECK_OK(tack_msg_window_view(window, next_rank, (void **)&theirs));
		CHECK(theirs[0] == 0 && theirs[2 * words] == 0);
		if (how == LOCK_LAST_PAGE)
			CHECK_OK(mlock((void *)(theirs + 2 * words), page));
		if (how == LOCK_ALL_LATER)
			CHECK_OK(mlockall(MCL_CURRENT));
		barrier();
		for (uint64_t turn = 1; turn <= 3; turn++) {
			for (size_t at = 0; at < 3 * words; at += words) {
				ours[at] = 1000 * turn;
				theirs[at + 1] = turn % 2;
			}
			settle(window);
			CHECK_OK(fence(window));
			for (size_t at = 0; at < 3 * words; at += words) {
				CHECK_EQUAL(theirs[at], 1000 * turn);
				CHECK_EQUAL(ours[at + 1], turn % 2);
			}
			barrier();
		}
		CHECK_OK(munlockall());
		CHECK_OK(tack_msg_window_destroy(window));
	}
}

/* A pointer needs no fence, and takes atomics. */
static void
pointer(void)
{
	struct tack_msg_window *window = new_window(64, 0);
	_Atomic uint64_t *counter;
	int status = tack_msg_window_pointer(window, 0, (void **)&counter);

	CHECK_EQUAL(status, on_verbs() && rank != 0 ? -ENOTSUP : 0);
	CHECK_EQUAL(counter == NULL, status != 0);
	for (int i = 0; status == 0 && i < 1000; i++)
		++*counter;
	barrier();
	CHECK(status != 0 || *counter == 1000 * (uint64_t)(on_verbs() ? 1 : ranks));
	CHECK_OK(tack_msg_window_destroy(window));
}

/* Emulated NICs acknowledge only what is in memory, so this can but count the fence's reads. */
static void
fence_reads_back(void)
{
	struct tack_msg_window *window = new_window(LONG_MESSAGE, 0);
	struct tack_msg_stats before;
	struct tack_msg_op op;

	tack_msg_prep_put(&op, window, next_rank, 0, filled(LONG_MESSAGE, 0), LONG_MESSAGE);
	CHECK_OK(run(&op));
	before = stats();
	CHECK_OK(fence(window));
	for (unsigned int nic = 0; tack_msg_nic(msg, nic) != NULL; nic++)
		CHECK(stats().nic_bytes[nic] > before.nic_bytes[nic]);
	CHECK_OK(tack_msg_window_destroy(window));
}

static void
refusals(void)
{
	struct tack_msg_window *window = new_window(64, 0), *none;
	uint64_t word = 0;
	struct tack_msg_op op;

	tack_msg_prep_put(&op, window, next_rank, 57, &word, 8);
	CHECK_EQUAL(run(&op), -ERANGE);
	tack_msg_prep_get(&op, window, next_rank, UINT64_MAX - 3, &word, 8);
	CHECK_EQUAL(run(&op), -ERANGE);
	tack_msg_prep_fetch_add(&op, window, next_rank, 64, 1);
	CHECK_EQUAL(run(&op), -ERANGE);
	op.offset = 4;
	CHECK_EQUAL(run(&op), -EINVAL);
	tack_msg_prep_put(&op, window, next_rank, TACK_MSG_TUNNEL_ADD, &word, 8);
	CHECK_EQUAL(run(&op), -EACCES);
	op.offset = TACK_MSG_TUNNEL_BITS;
	CHECK_EQUAL(run(&op), -EINVAL);
	CHECK_EQUAL(tack_msg_window_pointer(window, ranks, (void **)&none), -EINVAL);
	CHECK_EQUAL(tack_msg_window_create(msg, rank == ranks - 1 ? SIZE_MAX : 8, 0, &none),
		    -EINVAL);
	CHECK_OK(tack_msg_window_destroy(window));
	CHECK_OK(tack_msg_window_destroy(new_window(0, 0)));
}

const struct test_case remote_cases[] = {
	{ "remote_put_and_get", put_and_get, 0, 1, NULL },
	{ "remote_buffers_in_a_window", buffers_in_a_window, 0, 1, NULL },
	{ "remote_atomics", atomics, 0, 1, NULL },
	{ "remote_tunneled", tunneled, 0, 1, NULL },
	{ "remote_pointer", pointer, 0, 1, NULL },
	{ "remote_view", view, 0, 1, NULL },
	{ "remote_view_locked", view_locked, 0, 2, NULL },
	{ "remote_fence_reads_back", fence_reads_back, NEEDS_VERBS, 2, NULL },
	{ "remote_refusals", refusals, 0, 1, NULL },
	{ "remote_no_faults", view_without_faults, OWN_JOB, 1, "page_faults=0" },
	{ NULL, NULL, 0, 0, NULL },
};
