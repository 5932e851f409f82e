/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What every messaging contender does. As in a real program, the sender writes each word of a
 * message and the receiver reads it. A worker defines the functions that are declared here, and
 * they are compiled in, so that nobody pays for a call through a pointer. One thread.
 */

#ifndef BENCH_MSG_PATTERNS_H
#define BENCH_MSG_PATTERNS_H

#include "worker.h"

static void start_send(int peer, const void *bytes, size_t size, int tag);
static void start_receive(int peer, void *bytes, size_t size, int tag);
static void wait_for_all(void);
static void send_now(int peer, const void *bytes, size_t size, int tag);
static void receive_now(int peer, void *bytes, size_t size, int tag);

static void
ping_pong(struct worker *worker, size_t size, unsigned int repetitions)
{
	int peer = 1 - worker->rank;

	for (unsigned int trip = 0; trip < 2 * repetitions; trip++) {
		worker->serial++;
		if (worker->rank == (int)(trip % 2)) {
			worker_fill(worker->out, size, worker->serial);
			send_now(peer, worker->out, size, DATA_TAG);
		} else {
			receive_now(peer, worker->in, size, DATA_TAG);
			worker_check(worker->in, size, worker->serial);
		}
	}
}

static void
stream(struct worker *worker, size_t size, unsigned int repetitions)
{
	const size_t count = STREAM_LENGTH(size);

	for (; repetitions-- > 0; worker->serial += count) {
		for (size_t i = 0; i < count && worker->rank == 0; i++) {
			worker_fill(worker->out + i * size, size, worker->serial + i);
			start_send(1, worker->out + i * size, size, DATA_TAG);
		}
		for (size_t i = 0; i < count && worker->rank == 1; i++)
			start_receive(0, worker->in + i * size, size, DATA_TAG);
		wait_for_all();
		for (size_t i = 0; i < count && worker->rank == 1; i++)
			worker_check(worker->in + i * size, size, worker->serial + i);
		if (worker->rank == 0)
			receive_now(1, worker->in, 0, REPLY_TAG);
		else
			send_now(0, worker->out, 0, REPLY_TAG);
	}
}

static void
exchange(struct worker *worker, size_t size, unsigned int repetitions)
{
	int peer = 1 - worker->rank;

	for (; repetitions-- > 0; worker->serial += 2) {
		start_receive(peer, worker->in, size, DATA_TAG);
		worker_fill(worker->out, size, worker->serial + worker->rank);
		start_send(peer, worker->out, size, DATA_TAG);
		wait_for_all();
		worker_check(worker->in, size, worker->serial + peer);
	}
}

#endif
