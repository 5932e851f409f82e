/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * An MPI program for two ranks, whose messages all have one tag and race with their receives. It
 * knows nothing of Tack: under UCX it judges the model's tag matching.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MESSAGES 300
#define BATCH 6
#define MOST_WORDS 16384

static int buffers[MESSAGES][MOST_WORDS];

/* Short, one packet, several packets, and a rendezvous. */
static int
words_in(int message)
{
	static const int words[] = { 2, 600, 1500, MOST_WORDS };

	return words[message % 4];
}

static void
race(int rank)
{
	MPI_Request requests[BATCH];
	unsigned int seed = rank;
	int done;

	for (int i = 0; i < MESSAGES; i++) {
		MPI_Request *request = &requests[i % BATCH];

		for (int j = 0; j < words_in(i); j++)
			buffers[i][j] = rank == 0 ? i + j : -1;
		if (rank == 0)
			MPI_Isend(buffers[i], words_in(i), MPI_INT, 1, 0, MPI_COMM_WORLD, request);
		else
			MPI_Irecv(buffers[i], MOST_WORDS, MPI_INT, 0, 0, MPI_COMM_WORLD, request);
		usleep(rand_r(&seed) % (rank == 0 ? 600 : 400));
		if (rank == 1 && rand_r(&seed) % 4 == 0)
			MPI_Test(request, &done, MPI_STATUS_IGNORE);
		if (i % BATCH == BATCH - 1) {
			MPI_Waitall(BATCH, requests, MPI_STATUSES_IGNORE);
			MPI_Barrier(MPI_COMM_WORLD);
		}
	}
}

int
main(int argc, char **argv)
{
	int rank, wrong = 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	race(rank);
	for (int i = 0; i < MESSAGES; i++)
		for (int j = 0; j < words_in(i); j++)
			wrong += buffers[i][j] != i + j;
	if (rank == 1)
		printf("%d messages, %d wrong words\n", MESSAGES, wrong);
	MPI_Finalize();
	return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
