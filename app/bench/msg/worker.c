/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A worker's turn: probe, warm up, measure, and probe again. One thread. */

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bench.h"
#include "worker.h"

/* As a program that was built for its machine would be. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORIZED
#endif

void
worker_fail(const char *what, const char *why)
{
	bench_error("%s: %s", what, why);
	_exit(EXIT_FAILURE);
}

struct board *
worker_find_board(const char *path)
{
	int fd = path != NULL ? open(path, O_RDWR | O_CLOEXEC) : -1;
	struct board *board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (board == MAP_FAILED)
		worker_fail("no board", "only tack-bench msg can start this program");
	close(fd);
	return board;
}

static double
probe(struct worker *worker, unsigned int number)
{
	struct board *board = worker->board;
	double round_trip = 0;

	if (worker->rank == 0) {
		round_trip = placement_round_trip(&board->probe);
		board->probes_done = number;
	}
	while (board->probes_done < number)
		placement_echo(&board->probe);
	return round_trip;
}

VECTORIZED void
worker_fill(void *bytes, size_t size, uint64_t seed)
{
	for (size_t i = 0; i < size / sizeof(seed); i++)
		((uint64_t *)bytes)[i] = seed + i;
}

VECTORIZED void
worker_check(const void *bytes, size_t size, uint64_t seed)
{
	uint64_t wrong = 0;

	for (size_t i = 0; i < size / sizeof(seed); i++)
		wrong |= ((const uint64_t *)bytes)[i] ^ (seed + i);
	if (wrong != 0)
		worker_fail("a contender failed", "the wrong data arrived");
}

VECTORIZED void
worker_fill_terms(struct worker *worker, size_t size)
{
	double *terms = (double *)worker->out, first = (double)(++worker->serial + worker->rank);

	for (int i = 0; i < (int)(size / sizeof(double)); i++)
		terms[i] = first + i;
}

VECTORIZED void
worker_check_sums(const struct worker *worker, size_t size)
{
	const double *sums = (const double *)worker->in, first = (double)(2 * worker->serial + 1);
	int64_t wrong = 0;

	for (int i = 0; i < (int)(size / sizeof(double)); i++)
		wrong += sums[i] != first + 2 * i;
	if (wrong != 0)
		worker_fail("a contender failed", "a sum is wrong");
}

static void
take_turn(struct worker *worker, const struct turn *turn, unsigned int number)
{
	struct board *board = worker->board;
	double before, after;
	uint64_t began, ended;

	if (turn->decoys != 0)
		worker->post_decoys(worker, turn->decoys);
	worker->run[turn->pattern](worker, turn->size, turn->repetitions / 4 + 1);
	before = probe(worker, 2 * number - 1);
	began = bench_now_ns();
	worker->run[turn->pattern](worker, turn->size, turn->repetitions);
	ended = bench_now_ns();
	after = probe(worker, 2 * number);
	if (turn->decoys != 0)
		worker->cancel_decoys(worker, turn->decoys);
	if (worker->rank == 0) {
		board->elapsed_ns = ended - began;
		board->before_ns = before;
		board->after_ns = after;
	}
}

void
worker_serve(struct worker *worker)
{
	struct board *board = worker->board;

	if (placement_pin(board->cpus[worker->rank]) != 0)
		worker_fail("cannot pin a worker", strerror(errno));
	worker->out = malloc(MAX_MESSAGE);
	worker->in = malloc(MAX_MESSAGE);
	if (worker->out == NULL || worker->in == NULL)
		worker_fail("cannot start a worker", strerror(ENOMEM));
	worker_fill(worker->out, MAX_MESSAGE, 1);
	worker_fill(worker->in, MAX_MESSAGE, 1);
	for (unsigned int number = 1;; number++) {
		sem_post(&board->done);
		while (sem_wait(&board->start[worker->rank]) != 0)
			continue;
		if (board->turn.repetitions == 0)
			break;
		take_turn(worker, &board->turn, number);
	}
	free(worker->out);
	free(worker->in);
}
