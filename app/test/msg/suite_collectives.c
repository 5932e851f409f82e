/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Collectives. agree_mpi.c compares every type and reduction with Open MPI. */

#include <math.h>
#include <unistd.h>

#include "suite.h"

/* Short, fewer than the ranks, long enough to be halved, and odd. */
static const size_t counts[] = { 0, 1, 5, 4099 };

static uint64_t *
contribution(size_t count, int of)
{
	return filled(count * 8, count + of);
}

static void
check_sum(const uint64_t *sum, size_t count)
{
	uint64_t *wanted = allocate(count * 8), *part = allocate(count * 8);

	for (int peer = 0; peer < ranks; peer++) {
		fill(part, count * 8, count + peer);
		for (size_t i = 0; i < count; i++)
			wanted[i] += part[i];
	}
	CHECK_OK(memcmp(sum, wanted, count * 8));
}

/* Nobody leaves a barrier before the last has put its mark in every window. */
static void
barriers(void)
{
	struct tack_msg_window *window = new_window(8, 0);
	struct tack_msg_op op;

	for (uint64_t late = 0; late < (uint64_t)ranks; late++) {
		uint64_t mark = late + 1;

		if ((uint64_t)rank == late) {
			usleep(2000);
			for (int peer = 0; peer < ranks; peer++) {
				tack_msg_prep_put(&op, window, peer, 0, &mark, 8);
				CHECK_OK(run(&op));
			}
			CHECK_OK(fence(window));
		}
		barrier();
		CHECK(*(volatile uint64_t *)tack_msg_window_base(window) >= mark);
	}
	CHECK_OK(tack_msg_window_destroy(window));
}

static void
rooted(void)
{
	struct tack_msg_op op;

	for (int turn = 0; turn < 8; turn++) {
		size_t count = counts[turn % DIM(counts)];
		uint64_t *mine = contribution(count, rank), *sum = allocate(count * 8);
		int root = turn * 3 % ranks;

		tack_msg_prep_reduce(&op, root, rank == root ? sum : NULL, mine, count,
				     TACK_MSG_UINT64, TACK_MSG_SUM);
		submit(&op, 0);
		tack_msg_prep_broadcast(&op, root, sum, count * 8);
		submit(&op, 0);
		collect(2, 0);
		check_sum(sum, count);
		CHECK(is_filled(mine, count * 8, count + rank));
	}
}

static void
allreduce(void)
{
	struct tack_msg_op op;

	for (size_t turn = 0; turn < 2 * DIM(counts); turn++) {
		size_t count = counts[turn / 2];
		uint64_t *mine = contribution(count, rank);
		uint64_t *sum = turn % 2 == 0 ? mine : allocate(count * 8);

		tack_msg_prep_allreduce(&op, sum, mine, count, TACK_MSG_UINT64, TACK_MSG_SUM);
		CHECK_OK(run(&op));
		check_sum(sum, count);
	}
}

static void
allgather(void)
{
	struct tack_msg_op op;

	for (size_t turn = 0; turn < DIM(counts); turn++) {
		size_t length = counts[turn] * 3;
		char *all = allocate(length * ranks);

		tack_msg_prep_allgather(&op, all, filled(length, rank), length);
		CHECK_OK(run(&op));
		for (int peer = 0; peer < ranks; peer++)
			CHECK(is_filled(all + peer * length, length, peer));
	}
}

/* A sum of tenths depends on its grouping. */
static void
same_bits(void)
{
	double mine[] = { rank % 2 == 0 ? 0.0 : -0.0, 0.1 * (rank + 1) };
	char *all = allocate(sizeof(mine) * ranks);
	struct tack_msg_op op;

	tack_msg_prep_allreduce(&op, mine, mine, 1, TACK_MSG_DOUBLE, TACK_MSG_MIN);
	CHECK_OK(run(&op));
	tack_msg_prep_allreduce(&op, mine + 1, mine + 1, 1, TACK_MSG_DOUBLE, TACK_MSG_SUM);
	CHECK_OK(run(&op));
	tack_msg_prep_allgather(&op, all, mine, sizeof(mine));
	CHECK_OK(run(&op));
	for (int peer = 1; peer < ranks; peer++)
		CHECK_OK(memcmp(all, all + peer * sizeof(mine), sizeof(mine)));
}

static void
unequal_lengths(void)
{
	int32_t values[2] = { 0 };
	struct tack_msg_op op;

	tack_msg_prep_allreduce(&op, values, values, rank == 1 ? 2 : 1, TACK_MSG_INT32,
				TACK_MSG_OR);
	CHECK_EQUAL(run(&op), -EMSGSIZE);
}

/* Wherever a NaN or a zero of the other sign lies, the result has the same bits. */
static void
extremes(void)
{
	struct tack_msg_op op;

	for (int turn = 0; turn < 2 * ranks; turn++) {
		bool odd_one = rank == turn / 2, most = turn % 2 == 1;
		double zero = most ? 0.0 : -0.0, wanted[] = { NAN, zero, NAN };
		double wide[] = { odd_one ? NAN : 1.0 * rank, odd_one ? zero : -zero,
				  odd_one ? NAN : -NAN };
		float narrow[DIM(wide)];

		for (size_t i = 0; i < DIM(wide); i++)
			narrow[i] = (float)wide[i];
		tack_msg_prep_allreduce(&op, wide, wide, DIM(wide), TACK_MSG_DOUBLE,
					most ? TACK_MSG_MAX : TACK_MSG_MIN);
		CHECK_OK(run(&op));
		tack_msg_prep_allreduce(&op, narrow, narrow, DIM(wide), TACK_MSG_FLOAT,
					op.reduction);
		CHECK_OK(run(&op));
		for (size_t i = 0; i < DIM(wide); i++) {
			CHECK(isnan(wanted[i]) ? isnan(wide[i]) && isnan(narrow[i])
					       : wide[i] == 0 && narrow[i] == 0);
			CHECK_EQUAL(!signbit(wide[i]), !signbit(wanted[i]));
			CHECK_EQUAL(!signbit(narrow[i]), !signbit(wanted[i]));
		}
	}
}

struct choice {
	uint8_t opcode;
	uint8_t type;
	uint8_t reduction;
	int root;
	size_t count;
};

/* Changes one thing, and returns the error that this must give; 0 if it does not apply. */
static int
vary(struct choice *choice, uint64_t dice)
{
	bool reduces =
		choice->opcode == TACK_MSG_OP_REDUCE || choice->opcode == TACK_MSG_OP_ALLREDUCE;
	bool has_root =
		choice->opcode == TACK_MSG_OP_REDUCE || choice->opcode == TACK_MSG_OP_BROADCAST;
	unsigned int step = dice / 5 % 1000;

	switch (dice % 5) {
	case 0:
		choice->opcode = TACK_MSG_OP_BARRIER +
				 (choice->opcode - TACK_MSG_OP_BARRIER + 1 + step % 4) % 5;
		return -EINVAL;
	case 1:
		choice->root = (choice->root + 1 + (int)step % (ranks - 1)) % ranks;
		return has_root ? -EINVAL : 0;
	case 2:
		choice->type = TACK_MSG_DOUBLE;
		return reduces ? -EINVAL : 0;
	case 3:
		choice->reduction = TACK_MSG_MAX;
		return reduces ? -EINVAL : 0;
	default:
		choice->count = choice->count > 1000 ? step : 4000 + step;
		return choice->opcode != TACK_MSG_OP_BARRIER ? -EMSGSIZE : 0;
	}
}

static int
run_choice(const struct choice *choice, void *dst, const void *src)
{
	struct tack_msg_op op;

	if (choice->opcode == TACK_MSG_OP_BARRIER)
		tack_msg_prep_barrier(&op);
	else if (choice->opcode == TACK_MSG_OP_BROADCAST)
		tack_msg_prep_broadcast(&op, choice->root, dst, choice->count * 8);
	else if (choice->opcode == TACK_MSG_OP_ALLGATHER)
		tack_msg_prep_allgather(&op, dst, src, choice->count * 8);
	else if (choice->opcode == TACK_MSG_OP_REDUCE)
		tack_msg_prep_reduce(&op, choice->root, dst, src, choice->count, choice->type,
				     choice->reduction);
	else
		tack_msg_prep_allreduce(&op, dst, src, choice->count, choice->type,
					choice->reduction);
	return run(&op);
}

/* Some ranks differ in one respect. All get the error, and the next collective is sound. */
static void
mismatches(void)
{
	const size_t most = 5000;
	uint64_t *src = allocate(most * 8), *dst = allocate(most * 8 * ranks), random = ranks;
	struct tack_msg_op op;

	for (int turn = 0; turn < (on_verbs() ? 30 : 150); turn++) {
		struct choice usual = { TACK_MSG_OP_BARRIER + turn % 5, TACK_MSG_UINT64,
					TACK_MSG_SUM, 0, 0 },
			      other;
		int first = (int)(next_random(&random) % ranks), error;
		int odd_ones = 1 + (int)(next_random(&random) % (ranks - 1));
		int64_t sum = turn;

		usual.root = (int)(next_random(&random) % ranks);
		usual.count = counts[next_random(&random) % DIM(counts)];
		other = usual;
		error = vary(&other, next_random(&random));
		CHECK_EQUAL(
			run_choice((rank + first) % ranks < odd_ones ? &other : &usual, dst, src),
			error);
		tack_msg_prep_allreduce(&op, &sum, &sum, 1, TACK_MSG_INT64, TACK_MSG_SUM);
		CHECK_OK(run(&op));
		CHECK_EQUAL(sum, turn * ranks);
	}
}

/* The library's own collectives match neither the caller's, nor those of another window. */
static void
window_mismatches(void)
{
	struct tack_msg_window *windows[] = { new_window(8, 0), new_window(8, 0), NULL };
	int *all = allocate(ranks * sizeof(int)), zero = 0;
	struct tack_msg_op op;

	tack_msg_prep_allgather(&op, all, &zero, sizeof(zero));
	CHECK_EQUAL(rank == 1 ? tack_msg_window_create(msg, 8, 0, &windows[2]) : run(&op), -EINVAL);
	tack_msg_prep_barrier(&op);
	CHECK_EQUAL(rank == 1 ? tack_msg_window_destroy(windows[0]) : run(&op), -EINVAL);
	CHECK_EQUAL(tack_msg_window_destroy(windows[rank % 2]), -EINVAL);
	windows[2] = new_window(8, TACK_MSG_WINDOW_TUNNEL);
	tack_msg_prep_fetch_add(&op, windows[2], next_rank, 0, 1);
	CHECK_OK(run(&op));
	for (size_t i = 0; i < DIM(windows); i++)
		CHECK_OK(tack_msg_window_destroy(windows[i]));
}

/* Rank 0 posts last, and from then until all have the result, nobody calls the library. */
static void
offloaded(void)
{
	const size_t count = 4099;
	uint64_t *sum = allocate(count * 8);
	static const char yes = 1;
	volatile char finished = 0;
	struct tack_msg_queue *queue;
	struct tack_msg_op ops[2];

	CHECK_OK(tack_msg_queue_create(msg, &queue));
	tack_msg_prep_allreduce(&ops[0], sum, contribution(count, rank), count, TACK_MSG_UINT64,
				TACK_MSG_SUM);
	tack_msg_prep_copy(&ops[1], (void *)&finished, &yes, 1);
	ops[1].flags = TACK_MSG_DRAIN;
	if (rank != 0)
		CHECK_EQUAL(tack_msg_queue_submit(queue, ops, 2), 2);
	CHECK_EQUAL(finished, 0);
	meet_outside();
	if (rank == 0)
		CHECK_EQUAL(tack_msg_queue_submit(queue, ops, 2), 2);
	while (finished == 0)
		usleep(100);
	atomic_thread_fence(memory_order_acquire);
	check_sum(sum, count);
	meet_outside();
	collect(2, 0);
	CHECK_OK(tack_msg_queue_destroy(queue));
}

const struct test_case collective_cases[] = {
	{ "collective_barrier", barriers, 0, 1, NULL },
	{ "collective_reduce_and_broadcast", rooted, 0, 1, NULL },
	{ "collective_allreduce", allreduce, 0, 1, NULL },
	{ "collective_allgather", allgather, 0, 1, NULL },
	{ "collective_same_bits", same_bits, 0, 1, NULL },
	{ "collective_unequal_lengths", unequal_lengths, 0, 2, NULL },
	{ "collective_extremes", extremes, 0, 2, NULL },
	{ "collective_mismatches", mismatches, 0, 2, NULL },
	{ "collective_window_mismatches", window_mismatches, 0, 2, NULL },
	{ "collective_offloaded", offloaded, NEEDS_THREAD | NEEDS_FORK, 1, NULL },
	{ NULL, NULL, 0, 0, NULL },
};
