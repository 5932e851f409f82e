/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The network parts a store's living members in two, with shared memory standing in for verbs. Rank
 * 0 acts for the lower side and the last member for the upper, one at a time. Whatever one side is
 * told that it has written, neither may then read anything else.
 */

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "msg.h"
#include "unmapped.h"

#define BLOCK 64
#define JOB_SECONDS 120

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

/* What the ranks share, outside the library. */
static struct {
	atomic_int ready, turn;
	atomic_int fuse; /* transfers until the cut; negative before it is lit */
	char written;
} * board;

static int data, parity, lower, delay, rank;
static struct tack_msg *msg;
static struct tack_msg_store *store;

static _Noreturn void
fail(const char *text, int line)
{
	fprintf(stderr, "%d+%d, %d cut off after %d transfers, rank %d, line %d: %s\n", data,
		parity, lower, delay, rank, line, text);
	_exit(EXIT_FAILURE);
}

bool
unmapped_is_dead(int peer)
{
	if (board->fuse <= 0)
		return board->fuse == 0 && (peer < lower) != (rank < lower);
	board->fuse--;
	return false;
}

/* The byte lies on rank 0. */
static bool
write_byte(char byte)
{
	struct tack_msg_op op;
	int status;

	tack_msg_prep_store_update(&op, store, 0, &byte, 1);
	status = tack_msg_run(msg, &op, NULL);
	CHECK(status == 0 || status == -ENODATA);
	if (status == 0)
		board->written = byte;
	return status == 0;
}

/* Rank 0's 'b' is the one write that may fail and yet take effect. */
static bool
read_byte(void)
{
	struct tack_msg_op op;
	char byte = 0;
	int status;

	tack_msg_prep_store_read(&op, store, 0, &byte, 1);
	status = tack_msg_run(msg, &op, NULL);
	CHECK(status == 0 || status == -ENODATA);
	CHECK(status != 0 || byte == board->written || (byte == 'b' && board->written == 'a'));
	return status == 0;
}

/* A side needs enough members, and the other side must lack them. */
static void
use_side(int ours, char byte)
{
	int theirs = data + parity - ours;

	CHECK(read_byte() || ours < data);
	CHECK(write_byte(byte) == (ours >= data && theirs < data));
	CHECK(read_byte() || ours < data);
}

static void
await_turn(int turn)
{
	while (board->turn < turn)
		usleep(200);
}

static void
run_rank(const char *job)
{
	struct tack_msg_store_layout layout = { data, parity, BLOCK, 1, NULL, 0 };
	struct tack_msg_window *window;
	int ranks = data + parity;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm(JOB_SECONDS);
	CHECK(tack_msg_open(job, rank, ranks, "engine=inline", &msg) == 0);
	CHECK(tack_msg_window_create(msg, BLOCK, 0, &window) == 0);
	unmap_window(window);
	CHECK(tack_msg_store_create(window, &layout, &store) == 0);
	for (board->ready++; board->ready < ranks;)
		tack_msg_wait(msg, &(struct tack_msg_completion){ 0 }, 1, 1);
	if (rank == 0) {
		CHECK(write_byte('a'));
		board->fuse = delay;
		if (delay != 0)
			write_byte('b');
		board->fuse = 0;
		board->turn = 1;
		await_turn(2);
		use_side(lower, 'd');
		board->turn = 3;
	} else if (rank == ranks - 1) {
		await_turn(1);
		use_side(ranks - lower, 'c');
		board->turn = 2;
		await_turn(3);
		read_byte();
		board->turn = 4;
	}
	await_turn(4);
	_exit(EXIT_SUCCESS);
}

static void
run_job(void)
{
	static int jobs;
	char job[32];
	int status;

	memset(board, 0, sizeof(*board));
	board->fuse = -1;
	snprintf(job, sizeof(job), "cut-%d-%d", (int)getpid(), jobs++);
	for (rank = 0; rank < data + parity; rank++) {
		pid_t pid = fork();

		CHECK(pid >= 0);
		if (pid == 0)
			run_rank(job);
	}
	while (wait(&status) > 0)
		if (status != 0)
			exit(EXIT_FAILURE);
}

int
main(void)
{
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	CHECK(board != MAP_FAILED);
	for (data = 3; data > 0; data--)
		for (parity = 1; parity <= 2; parity++)
			for (lower = 1; lower < data + parity; lower++)
				run_job();
	/* At each transfer of an update, which leaves out two of the members. */
	data = 3;
	parity = lower = 1;
	for (delay = 1; delay < 32; delay++)
		run_job();
	return EXIT_SUCCESS;
}
