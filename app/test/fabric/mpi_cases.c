/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Legal MPI programs that strain a transport. Each argument names one, and rank 0 prints "ok" and
 * that name. All but `pairs` and `killed` are for two ranks.
 */

#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define MANY 100000
#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__))

static int rank, size;
static char *program;
static MPI_Request requests[MANY];
static int numbers[MANY];

static void
fail(int line)
{
	fprintf(stderr, "rank %d: the check in line %d has failed\n", rank, line);
	MPI_Abort(WORLD, 3);
}

/* More than the credits, by both kinds of send, and only after a barrier the receives. */
static void
flood(void)
{
	enum {
		COUNT = 3000,
		WORDS = 256
	};
	static int messages[COUNT][WORDS];

	for (int i = 0; rank == 0 && i < COUNT; i++) {
		messages[i][WORDS - 1] = i;
		requests[i] = MPI_REQUEST_NULL;
		if (i % 2 == 0)
			MPI_Isend(messages[i], WORDS, MPI_INT, 1, 1, WORLD, &requests[i]);
		else
			MPI_Send(messages[i], WORDS, MPI_INT, 1, 1, WORLD);
	}
	MPI_Barrier(WORLD);
	for (int i = 0; rank == 1 && i < COUNT; i++)
		MPI_Irecv(messages[i], WORDS, MPI_INT, 0, 1, WORLD, &requests[i]);
	MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
	for (int i = 0; i < COUNT; i++)
		CHECK(messages[i][WORDS - 1] == i);
}

static void
many(void)
{
	for (int i = 0; rank == 1 && i < MANY; i++)
		MPI_Irecv(&numbers[i], 1, MPI_INT, 0, 1, WORLD, &requests[i]);
	MPI_Barrier(WORLD);
	for (int i = 0; rank == 0 && i < MANY; i++) {
		numbers[i] = i;
		MPI_Isend(&numbers[i], 1, MPI_INT, 1, 1, WORLD, &requests[i]);
	}
	MPI_Waitall(MANY, requests, MPI_STATUSES_IGNORE);
	for (int i = 0; i < MANY; i++)
		CHECK(numbers[i] == i);
}

static void
huge(void)
{
	const int count = (1 << 27) + 1, step = 1 << 12;
	double *reals = calloc(count, sizeof(*reals));

	if (reals == NULL)
		abort();
	for (int i = 0; rank == 0 && i < count; i += step)
		reals[i] = i + 1;
	if (rank == 0)
		MPI_Send(reals, count, MPI_DOUBLE, 1, 1, WORLD);
	else
		MPI_Recv(reals, count, MPI_DOUBLE, 0, 1, WORLD, MPI_STATUS_IGNORE);
	for (int i = 0; i < count; i++)
		CHECK(reals[i] == (i % step == 0 ? i + 1 : 0));
	free(reals);
}

/* One rank makes a file, and the other stays out of MPI until it is there. */
static void
await_outside(int maker)
{
	if (rank == maker)
		close(creat("done", 0600));
	while (rank != maker && unlink("done") != 0)
		usleep(1000);
}

/* The sender computes after more than a ring's worth of short messages, and after a long one. */
static void
absent(void)
{
	static char bytes[1000];

	for (int i = 0; i < 200; i++) {
		if (rank == 0)
			MPI_Send(bytes, sizeof(bytes), MPI_BYTE, 1, 1, WORLD);
		else if (i != 0 || usleep(100000) == 0)
			MPI_Recv(bytes, sizeof(bytes), MPI_BYTE, 0, 1, WORLD, MPI_STATUS_IGNORE);
	}
	await_outside(1);
	for (int i = 0; i < MANY; i++)
		numbers[i] = rank == 0 ? i : -1;
	if (rank == 0)
		MPI_Isend(numbers, MANY, MPI_INT, 1, 1, WORLD, requests);
	else
		MPI_Recv(numbers, MANY, MPI_INT, 0, 1, WORLD, MPI_STATUS_IGNORE);
	await_outside(1);
	if (rank == 0)
		MPI_Wait(requests, MPI_STATUS_IGNORE);
	for (int i = 0; i < MANY; i++)
		CHECK(numbers[i] == i);
}

static void *
chat(void *tag)
{
	for (int i = 0, echo; i < 200; i++) {
		MPI_Sendrecv(&i, 1, MPI_INT, 1 - rank, *(int *)tag, &echo, 1, MPI_INT, 1 - rank,
			     *(int *)tag, WORLD, MPI_STATUS_IGNORE);
		CHECK(echo == i);
	}
	return NULL;
}

static void
threads(void)
{
	int tags[] = { 0, 1 }, level;
	pthread_t other;

	MPI_Query_thread(&level);
	CHECK(level == MPI_THREAD_MULTIPLE);
	if (pthread_create(&other, NULL, chat, &tags[1]) != 0)
		abort();
	chat(&tags[0]);
	pthread_join(other, NULL);
}

static void
spawn(void)
{
	int number = 7;
	MPI_Comm child;

	MPI_Comm_spawn(program, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, WORLD, &child,
		       MPI_ERRCODES_IGNORE);
	if (rank == 0) {
		MPI_Sendrecv_replace(&number, 1, MPI_INT, 0, 1, 0, 1, child, MPI_STATUS_IGNORE);
		CHECK(number == 8);
	}
	MPI_Comm_disconnect(&child);
}

static void
answer(MPI_Comm parent)
{
	int number;

	MPI_Recv(&number, 1, MPI_INT, 0, 1, parent, MPI_STATUS_IGNORE);
	number++;
	MPI_Send(&number, 1, MPI_INT, 0, 1, parent);
	MPI_Comm_disconnect(&parent);
}

static void
window(void)
{
	long cell = 0, one = 1;
	MPI_Win win;

	MPI_Win_create(&cell, sizeof(cell), sizeof(cell), MPI_INFO_NULL, WORLD, &win);
	MPI_Win_fence(0, win);
	MPI_Accumulate(&one, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_SUM, win);
	MPI_Win_fence(0, win);
	MPI_Win_free(&win);
	CHECK(cell == (rank == 0 ? 2 : 0));
}

static void
pairs(void)
{
	static int in[MANY];

	for (int count = 1; count <= MANY; count *= 10) {
		for (int step = 0; step < size; step++) {
			int from = (rank + size - step) % size;

			for (int i = 0; i < count; i++)
				numbers[i] = i * size + rank;
			MPI_Sendrecv(numbers, count, MPI_INT, (rank + step) % size, 1, in, count,
				     MPI_INT, from, 1, WORLD, MPI_STATUS_IGNORE);
			for (int i = 0; i < count; i++)
				CHECK(in[i] == i * size + from);
		}
	}
}

/* The last rank dies. The others cannot finalize, so each reports and leaves. */
static void
killed(void)
{
	const int victim = size - 1;

	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	pairs();
	MPI_Irecv(numbers, 1, MPI_INT, victim, 2, WORLD, &requests[0]);
	MPI_Isend(numbers + 1, MANY - 1, MPI_INT, victim, 3, WORLD, &requests[1]);
	if (rank != victim)
		MPI_Send(NULL, 0, MPI_INT, victim, 4, WORLD);
	for (int i = 0; rank == victim && i < victim; i++)
		MPI_Recv(NULL, 0, MPI_INT, i, 4, WORLD, MPI_STATUS_IGNORE);
	if (rank == victim)
		raise(SIGKILL);
	CHECK(MPI_Wait(&requests[0], MPI_STATUS_IGNORE) != MPI_SUCCESS);
	CHECK(MPI_Wait(&requests[1], MPI_STATUS_IGNORE) != MPI_SUCCESS);
	CHECK(MPI_Recv(numbers, 1, MPI_INT, victim, 2, WORLD, MPI_STATUS_IGNORE) != MPI_SUCCESS);
	CHECK(MPI_Ssend(numbers, 1, MPI_INT, victim, 2, WORLD) != MPI_SUCCESS);
	printf("ok killed\n");
	fflush(stdout);
	_exit(0);
}

int
main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = { { "flood", flood },   { "many", many },	    { "huge", huge },
		      { "absent", absent }, { "threads", threads }, { "spawn", spawn },
		      { "window", window }, { "pairs", pairs },	    { "killed", killed } };
	int level = argc > 1 && strcmp(argv[1], "threads") == 0 ? MPI_THREAD_MULTIPLE
								: MPI_THREAD_SINGLE;
	MPI_Comm parent;

	program = argv[0];
	MPI_Init_thread(&argc, &argv, level, &level);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &size);
	MPI_Comm_get_parent(&parent);
	if (parent != MPI_COMM_NULL)
		answer(parent);
	for (int i = 1; i < argc; i++) {
		for (size_t c = 0; c < sizeof(cases) / sizeof(cases[0]); c++) {
			if (strcmp(argv[i], cases[c].name) != 0)
				continue;
			cases[c].run();
			MPI_Barrier(WORLD);
			if (rank == 0)
				printf("ok %s\n", argv[i]);
		}
	}
	MPI_Finalize();
	return 0;
}
