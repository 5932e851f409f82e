/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Kills ranks at random points of every collective call, and checks what the survivors see.
 *
 *   msg-kills SEED TRIALS OPTIONS
 *
 * Each trial is a job whose ranks repeat one call until it fails. A call that succeeds must have
 * the right result. After its error a survivor stays out of the library until all have had theirs;
 * then it must hear of every death, and still be able to talk to the other survivors.
 */

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tack_msg.h"

#define MAX_RANKS 7
#define MAX_COUNT 9000
#define TRIAL_SECONDS 120
/* Nothing but time shows that a rank died before it came to the meeting. */
#define SHORT_OPEN "timeout_ms=400"

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

enum call {
	OPEN,
	CLOSE,
	BARRIER,
	BROADCAST,
	REDUCE,
	ALLREDUCE,
	ALLGATHER,
	WINDOW_CREATE,
	WINDOW_DESTROY,
	CALLS,
};

static const char *const call_names[CALLS] = {
	"open",	     "close",	  "barrier",	   "broadcast",	     "reduce",
	"allreduce", "allgather", "window create", "window destroy",
};

static struct {
	int number;
	enum call call;
	int ranks;
	int root;
	size_t count;
	unsigned int victims; /* a bit for each */
	long delay_ns[MAX_RANKS];
} trial;

static struct {
	pthread_barrier_t all;
	pthread_barrier_t survivors;
} * meetings;

static struct tack_msg *msg;
static int rank = -1;
static uint64_t mine[MAX_COUNT], result[MAX_COUNT * MAX_RANKS];

static _Noreturn void
fail(const char *what, int line)
{
	fprintf(stderr,
		"trial %d, %s with %d ranks, victims %#x: rank %d, line %d: not so that %s "
		"(last error: %s)\n",
		trial.number, call_names[trial.call], trial.ranks, trial.victims, rank, line, what,
		tack_msg_error());
	_exit(EXIT_FAILURE);
}

static bool
is_victim(int peer)
{
	return (trial.victims >> peer & 1) != 0;
}

/* Starts a victim's timer, the first time that it is called. */
static void
arm(void)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL };
	struct itimerspec when = { .it_value.tv_nsec = trial.delay_ns[rank] };
	static bool armed;
	timer_t timer;

	if (!is_victim(rank) || armed)
		return;
	armed = true;
	CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
	CHECK(timer_settime(timer, 0, &when, NULL) == 0);
}

static uint64_t
word_of(int peer, uint64_t turn, size_t index)
{
	return (turn << 24 | index) * (2 * peer + 1);
}

static void
check_result(enum call call, uint64_t turn)
{
	for (size_t i = 0; i < trial.count; i++) {
		uint64_t sum = 0;

		for (int peer = 0; peer < trial.ranks; peer++) {
			sum += word_of(peer, turn, i);
			CHECK(call != ALLGATHER ||
			      result[peer * trial.count + i] == word_of(peer, turn, i));
		}
		CHECK(call != BROADCAST || mine[i] == word_of(trial.root, turn, i));
		CHECK((call != ALLREDUCE && (call != REDUCE || rank != trial.root)) ||
		      result[i] == sum);
	}
}

static int
run_operation(enum call call, uint64_t turn)
{
	struct tack_msg_op op;
	int status;

	for (size_t i = 0; i < trial.count; i++)
		mine[i] = word_of(rank, turn, i);
	if (call == BROADCAST)
		tack_msg_prep_broadcast(&op, trial.root, mine, trial.count * sizeof(*mine));
	else if (call == REDUCE)
		tack_msg_prep_reduce(&op, trial.root, result, mine, trial.count, TACK_MSG_UINT64,
				     TACK_MSG_SUM);
	else if (call == ALLREDUCE)
		tack_msg_prep_allreduce(&op, result, mine, trial.count, TACK_MSG_UINT64,
					TACK_MSG_SUM);
	else if (call == ALLGATHER)
		tack_msg_prep_allgather(&op, result, mine, trial.count * sizeof(*mine));
	else
		tack_msg_prep_barrier(&op);
	arm();
	status = tack_msg_run(msg, &op, NULL);
	if (status == 0)
		check_result(call, turn);
	return status;
}

static int
use_window(void)
{
	struct tack_msg_window *window;
	int status;

	if (trial.call == WINDOW_CREATE)
		arm();
	status = tack_msg_window_create(msg, 4096, 0, &window);
	CHECK((status == 0) == (window != NULL));
	arm();
	CHECK(tack_msg_window_destroy(window) == 0);
	return status;
}

/* Messages that nobody will take are on their way. */
static void
close_busily(void)
{
	struct tack_msg_op op;

	for (int peer = 0; peer < trial.ranks; peer++) {
		tack_msg_prep_send(&op, peer, 0, mine, trial.count * sizeof(*mine));
		CHECK(tack_msg_submit(msg, &op, 1) == 1);
	}
	arm();
	tack_msg_close(msg);
}

static void
hear_of_every_death(void)
{
	struct tack_msg_completion done;
	struct tack_msg_op op;

	tack_msg_prep_recv(&op, TACK_MSG_ANY_SOURCE, 1, NULL, 0);
	for (unsigned int named = 0; named != trial.victims; named |= 1U << done.peer) {
		CHECK(tack_msg_run(msg, &op, &done) == -ECONNRESET);
		CHECK(is_victim(done.peer) && tack_msg_peer_status(msg, done.peer) == -ECONNRESET);
	}
}

static void
talk_to_survivors(void)
{
	struct tack_msg_op op;

	for (int i = 0; i < 2 * trial.ranks; i++) {
		int peer = i % trial.ranks;

		if (i < trial.ranks)
			tack_msg_prep_send(&op, peer, 2, NULL, 0);
		else
			tack_msg_prep_recv(&op, peer, 2, NULL, 0);
		CHECK(tack_msg_run(msg, &op, NULL) == (is_victim(peer) ? -ECONNRESET : 0));
	}
}

static void
play(const char *job, const char *options)
{
	int status;

	if (trial.call == OPEN)
		arm();
	status = tack_msg_open(job, rank, trial.ranks, options, &msg);
	CHECK(status == 0 || trial.call == OPEN);
	if (trial.call != OPEN)
		pthread_barrier_wait(&meetings->all);
	if (trial.call == CLOSE) {
		close_busily();
		return;
	}
	for (uint64_t turn = 1; status == 0; turn++)
		status = trial.call >= WINDOW_CREATE ? use_window()
						     : run_operation(trial.call, turn);
	if (is_victim(rank))
		return;
	CHECK(msg == NULL || status == -ECONNRESET);
	pthread_barrier_wait(&meetings->survivors);
	if (trial.call != OPEN) {
		hear_of_every_death();
		CHECK(run_operation(BARRIER, 0) == -ECONNRESET);
		talk_to_survivors();
	}
	tack_msg_close(msg);
}

static void
draw_trial(unsigned int *seed)
{
	static const size_t counts[] = { 1, 300, MAX_COUNT };
	int victims;

	trial.call = trial.number % CALLS;
	trial.ranks = 2 + rand_r(seed) % (MAX_RANKS - 1);
	trial.root = rand_r(seed) % trial.ranks;
	trial.count = counts[rand_r(seed) % 3];
	trial.victims = 0;
	victims = 1 + rand_r(seed) % (trial.ranks / 2);
	while (victims-- > 0)
		trial.victims |= 1U << rand_r(seed) % trial.ranks;
	/* From a microsecond to some milliseconds, with each order of size as likely. */
	for (int peer = 0; peer < trial.ranks; peer++) {
		long least = 1000L << rand_r(seed) % 13;

		trial.delay_ns[peer] = least + rand_r(seed) % least;
	}
}

static void
run_trial(const char *options)
{
	char job[48], all_options[512];
	pthread_barrierattr_t shared;
	pid_t pids[MAX_RANKS] = { 0 };
	int status;

	snprintf(job, sizeof(job), "kills-%d", (int)getpid());
	snprintf(all_options, sizeof(all_options), "%s,%s", trial.call == OPEN ? SHORT_OPEN : "",
		 options);
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&meetings->all, &shared, trial.ranks);
	pthread_barrier_init(&meetings->survivors, &shared,
			     trial.ranks - __builtin_popcount(trial.victims));
	for (rank = 0; rank < trial.ranks; rank++) {
		pids[rank] = fork();
		CHECK(pids[rank] >= 0);
		if (pids[rank] != 0)
			continue;
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		alarm(TRIAL_SECONDS);
		play(job, all_options);
		while (is_victim(rank))
			pause();
		exit(EXIT_SUCCESS);
	}
	for (int left = trial.ranks; left > 0; left--) {
		pid_t pid = wait(&status);

		for (rank = 0; pids[rank] != pid; rank++)
			CHECK(rank + 1 < trial.ranks);
		CHECK(status != SIGALRM);
		CHECK(status == (is_victim(rank) ? SIGKILL : 0));
	}
}

int
main(int argc, char **argv)
{
	unsigned int seed;

	if (argc != 4) {
		fputs("usage: msg-kills SEED TRIALS OPTIONS\n", stderr);
		return EXIT_FAILURE;
	}
	seed = atoi(argv[1]);
	meetings = mmap(NULL, sizeof(*meetings), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			-1, 0);
	CHECK(meetings != MAP_FAILED);
	for (trial.number = 0; trial.number < atoi(argv[2]); trial.number++) {
		draw_trial(&seed);
		run_trial(argv[3]);
	}
	printf("%d trials passed\n", trial.number);
	return EXIT_SUCCESS;
}
