/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Tack as a contender, with its engine inside the progress call. One thread in each process. */

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "bench.h"
#include "patterns.h"
#include "tack_msg.h"

static struct tack_msg *msg;
static unsigned int batch = STREAM_WINDOW; /* operations for each call */
static struct tack_msg *members;	   /* a job with a rank for each block */
static struct tack_msg_store *store;
static struct tack_msg_op holding[STREAM_WINDOW];
static unsigned int held, started;

static void
must(int result)
{
	if (result < 0)
		worker_fail("tack", tack_msg_error());
}

static void
submit(const struct tack_msg_op *ops, unsigned int count)
{
	for (int taken; count > 0; ops += taken, count -= taken)
		must(taken = tack_msg_submit(msg, ops, MIN(count, batch)));
}

static void
collect(unsigned int count, int status)
{
	struct tack_msg_completion done[STREAM_WINDOW];

	while (count > 0) {
		int got = tack_msg_wait(msg, done, MIN(count, batch), -1);

		for (int i = 0; i < got; i++)
			if (done[i].status != status)
				worker_fail("tack", strerror(-done[i].status));
		count -= got;
	}
}

/* Short messages that follow each other are submitted together. */
static void
hold(size_t size)
{
	started++;
	if (++held < batch && size <= TACK_MSG_MAX_INJECT)
		return;
	submit(holding, held);
	held = 0;
}

static void
start_send(int peer, const void *bytes, size_t size, int tag)
{
	tack_msg_prep_send(&holding[held], peer, tag, bytes, size);
	hold(size);
}

static void
start_receive(int peer, void *bytes, size_t size, int tag)
{
	tack_msg_prep_recv(&holding[held], peer, tag, bytes, size);
	hold(size);
}

static void
wait_for_all(void)
{
	submit(holding, held);
	collect(started, 0);
	held = started = 0;
}

static void
send_now(int peer, const void *bytes, size_t size, int tag)
{
	start_send(peer, bytes, size, tag);
	wait_for_all();
}

static void
receive_now(int peer, void *bytes, size_t size, int tag)
{
	start_receive(peer, bytes, size, tag);
	wait_for_all();
}

static void
repeat(struct tack_msg *context, const struct tack_msg_op *op, unsigned int repetitions)
{
	while (repetitions-- > 0)
		must(tack_msg_run(context, op, NULL));
}

static void
barrier(struct worker *worker, size_t size, unsigned int repetitions)
{
	struct tack_msg_op op;

	(void)worker;
	(void)size;
	tack_msg_prep_barrier(&op);
	repeat(msg, &op, repetitions);
}

static void
allreduce(struct worker *worker, size_t size, unsigned int repetitions)
{
	struct tack_msg_op op;

	tack_msg_prep_allreduce(&op, worker->in, worker->out, size / sizeof(double),
				TACK_MSG_DOUBLE, TACK_MSG_SUM);
	while (repetitions-- > 0) {
		worker_fill_terms(worker, size);
		must(tack_msg_run(msg, &op, NULL));
		worker_check_sums(worker, size);
	}
}

static void
post_decoys(struct worker *worker, unsigned int count)
{
	struct tack_msg_op op;

	for (unsigned int i = 0; i < count; i++) {
		tack_msg_prep_recv_masked(&op, 1 - worker->rank, FIRST_DECOY_TAG + i, DECOY_MASK,
					  worker->in, 8);
		submit(&op, 1);
	}
}

static void
cancel_decoys(struct worker *worker, unsigned int count)
{
	(void)worker;
	for (unsigned int i = 0; i < count; i++)
		must(tack_msg_cancel(msg, 0));
	collect(count, -ECANCELED);
}

/* The other members only lend their memory, and sleep until rank 0 ends. */
static void
open_store(const struct worker *worker)
{
	struct tack_msg_store_layout layout = {
		.data = STRIPE_DATA,
		.parity = STRIPE_PARITY,
		.block_size = STRIPE_BLOCK,
		.stripes = 1,
	};
	char *job = bench_format("bench-store-%d", (int)getpid());
	struct tack_msg_window *window;
	int rank = STRIPE_MEMBERS - 1;
	struct tack_msg_op op;

	while (rank > 0 && fork() != 0)
		rank--;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	must(tack_msg_open(job, rank, STRIPE_MEMBERS, NULL, &members));
	free(job);
	must(tack_msg_window_create(members, STRIPE_BLOCK, 0, &window));
	if (rank != 0)
		for (;;)
			pause();
	must(tack_msg_store_create(window, &layout, &store));
	tack_msg_prep_store_write(&op, store, 0, worker->out, 1);
	repeat(members, &op, 1);
}

static void
use_store(struct worker *worker, const void *data, unsigned int repetitions)
{
	struct tack_msg_op op;

	if (worker->rank != 0)
		return;
	if (store == NULL)
		open_store(worker);
	if (data != NULL)
		tack_msg_prep_store_write(&op, store, 0, data, 1);
	else
		tack_msg_prep_store_encode(&op, store, 0, 1);
	repeat(members, &op, repetitions);
}

static void
encode(struct worker *worker, size_t size, unsigned int repetitions)
{
	(void)size;
	use_store(worker, NULL, repetitions);
}

static void
write_stripe(struct worker *worker, size_t size, unsigned int repetitions)
{
	(void)size;
	use_store(worker, worker->out, repetitions);
}

void
worker_tack(struct board *board, int rank, const char *options)
{
	struct worker worker = {
		.board = board,
		.rank = rank,
		.run = { ping_pong, stream, exchange, barrier, allreduce, encode, write_stripe },
		.post_decoys = post_decoys,
		.cancel_decoys = cancel_decoys,
	};

	must(tack_msg_open(board->job, rank, 2, options, &msg));
	worker_serve(&worker);
	tack_msg_close(members);
	tack_msg_close(msg);
}

void
worker_tack_single(struct board *board, int rank, const char *options)
{
	batch = 1;
	worker_tack(board, rank, options);
}
