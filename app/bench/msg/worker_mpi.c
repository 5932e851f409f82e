/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Open MPI as a contender: a program of its own, which mpirun starts twice. Errors abort it. */

#include <mpi.h>
#include <stdlib.h>

#include "patterns.h"

#define WORLD MPI_COMM_WORLD

static MPI_Request decoys[MAX_DECOYS], requests[STREAM_WINDOW];
static int started;

static void
start_send(int peer, const void *bytes, size_t size, int tag)
{
	MPI_Isend(bytes, (int)size, MPI_BYTE, peer, tag, WORLD, &requests[started++]);
}

static void
start_receive(int peer, void *bytes, size_t size, int tag)
{
	MPI_Irecv(bytes, (int)size, MPI_BYTE, peer, tag, WORLD, &requests[started++]);
}

static void
wait_for_all(void)
{
	MPI_Waitall(started, requests, MPI_STATUSES_IGNORE);
	started = 0;
}

static void
send_now(int peer, const void *bytes, size_t size, int tag)
{
	MPI_Send(bytes, (int)size, MPI_BYTE, peer, tag, WORLD);
}

static void
receive_now(int peer, void *bytes, size_t size, int tag)
{
	MPI_Recv(bytes, (int)size, MPI_BYTE, peer, tag, WORLD, MPI_STATUS_IGNORE);
}

static void
barrier(struct worker *worker, size_t size, unsigned int repetitions)
{
	(void)worker;
	(void)size;
	while (repetitions-- > 0)
		MPI_Barrier(WORLD);
}

static void
allreduce(struct worker *worker, size_t size, unsigned int repetitions)
{
	while (repetitions-- > 0) {
		worker_fill_terms(worker, size);
		MPI_Allreduce(worker->out, worker->in, (int)(size / sizeof(double)), MPI_DOUBLE,
			      MPI_SUM, WORLD);
		worker_check_sums(worker, size);
	}
}

static void
post_decoys(struct worker *worker, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		MPI_Irecv(worker->in, 8, MPI_BYTE, 1 - worker->rank, FIRST_DECOY_TAG + (int)i,
			  WORLD, &decoys[i]);
}

static void
cancel_decoys(struct worker *worker, unsigned int count)
{
	(void)worker;
	for (unsigned int i = 0; i < count; i++)
		MPI_Cancel(&decoys[i]);
	MPI_Waitall((int)count, decoys, MPI_STATUSES_IGNORE);
}

int
main(int argc, char **argv)
{
	struct worker worker = {
		.board = worker_find_board(argv[1]),
		.run = { ping_pong, stream, exchange, barrier, allreduce },
		.post_decoys = post_decoys,
		.cancel_decoys = cancel_decoys,
	};

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &worker.rank);
	worker_serve(&worker);
	MPI_Finalize();
	return EXIT_SUCCESS;
}
