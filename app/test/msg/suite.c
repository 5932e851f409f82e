/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Runs the messaging suite, and prints a line for each case.
 *
 *   msg-suite RANKS OPTIONS [CASE...]      forks its ranks; with RANKS 0, a launcher has
 *
 * With SUITE_RANKS_PER_HOST set, so many ranks in a row get the same host= option.
 *
 * Cases share a job where they can, since opening one is slow under emulation.
 */

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "suite.h"

#define MAX_CASES 256

struct tack_msg *msg;
int rank, ranks, next_rank, previous_rank;

static const struct test_case *running;
static struct {
	pthread_barrier_t barrier;
	atomic_bool doomed[TACK_MSG_MAX_RANKS];
	atomic_bool skipped;
} * board;

void
check_failed(long long got, long long wanted, const char *text, const char *file, int line)
{
	fprintf(stderr, "%s:%d: rank %d in %s: %s is %lld, not %lld (last error: %s)\n", file, line,
		rank, running != NULL ? running->name : "set-up", text, got, wanted,
		tack_msg_error());
	_exit(EXIT_FAILURE);
}

void
die(void)
{
	board->doomed[rank] = true;
	for (;;)
		raise(SIGKILL);
}

void
die_after(unsigned int microseconds)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL };
	struct itimerspec when = { .it_value.tv_nsec = 1000L * microseconds };
	timer_t timer;

	board->doomed[rank] = true;
	CHECK_OK(timer_create(CLOCK_MONOTONIC, &event, &timer));
	CHECK_OK(timer_settime(timer, 0, &when, NULL));
}

void
meet_outside(void)
{
	pthread_barrier_wait(&board->barrier);
}

static void
run_case(const struct test_case *test)
{
	bool skip = ((test->flags & NEEDS_THREAD) != 0 && !has_thread()) ||
		    ((test->flags & NEEDS_VERBS) != 0 && !on_verbs()) ||
		    ((test->flags & ONLY_VERBS) != 0 && (!on_verbs() || is_mixed())) ||
		    ((test->flags & NEEDS_CACHE) != 0 && !has_cache());
	struct tack_msg_completion left_over;

	running = test;
	alarm(CASE_SECONDS);
	if (!skip)
		test->run();
	if ((test->flags & OWN_JOB) != 0) {
		board->skipped = skip;
		return;
	}
	barrier();
	CHECK_EQUAL(tack_msg_poll(msg, &left_over, 1), 0);
	barrier();
	free_allocations();
	if (rank == 0)
		printf("%s %s\n", skip ? "skip" : "ok", test->name);
}

static void
run_rank(const char *job, const char *options, const struct test_case **cases, int count)
{
	char with_host[600];

	alarm(CASE_SECONDS);
	snprintf(with_host, sizeof(with_host), "%s,host=%d", options, host_option());
	CHECK_OK(tack_msg_open(job, rank, ranks, with_host, &msg));
	rank = tack_msg_rank(msg);
	ranks = tack_msg_size(msg);
	next_rank = (rank + 1) % ranks;
	previous_rank = (rank + ranks - 1) % ranks;
	for (int i = 0; i < count; i++)
		if (ranks >= cases[i]->min_ranks)
			run_case(cases[i]);
	tack_msg_close(msg);
	free_allocations();
}

static void
kill_the_rest(const pid_t *pids)
{
	for (int other = 0; other < ranks; other++)
		if (pids[other] != 0)
			kill(pids[other], SIGKILL);
}

/*
 * After a rank has failed, the others may be waiting for it outside the library. The first to be
 * reaped need not be the first to have failed, so all are reported but those that we kill.
 */
static bool
reap(pid_t *pids)
{
	bool passed = true, killed = false;
	int status;
	pid_t pid;

	while ((pid = waitpid(-1, &status, passed || killed ? 0 : WNOHANG)) >= 0) {
		int ended = 0;

		if (pid == 0) {
			kill_the_rest(pids);
			killed = true;
			continue;
		}
		while (pids[ended] != pid)
			ended++;
		pids[ended] = 0;
		if (status == (board->doomed[ended] ? SIGKILL : 0) || (killed && status == SIGKILL))
			continue;
		fprintf(stderr, "rank %d ended with status %#x\n", ended, status);
		passed = false;
	}
	return passed;
}

static bool
run_job(const char *options, const struct test_case **cases, int count)
{
	char job[32], all_options[512];
	pid_t pids[TACK_MSG_MAX_RANKS] = { 0 };
	pthread_barrierattr_t shared;

	snprintf(job, sizeof(job), "suite-%d", (int)getpid());
	snprintf(all_options, sizeof(all_options), "%s,%s", options,
		 cases[0]->options != NULL ? cases[0]->options : "");
	memset(board, 0, sizeof(*board));
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&board->barrier, &shared, ranks);
	for (rank = 0; rank < ranks; rank++) {
		pids[rank] = fork();
		CHECK(pids[rank] >= 0);
		if (pids[rank] == 0) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			if ((cases[0]->flags & SMALL_PAGES) != 0)
				CHECK_OK(prctl(PR_SET_THP_DISABLE, 1UL, 0UL, 0UL, 0UL));
			run_rank(job, all_options, cases, count);
			exit(EXIT_SUCCESS);
		}
	}
	return reap(pids);
}

static bool
is_chosen(const struct test_case *test, char **names)
{
	if (ranks == 0 ? (test->flags & (OWN_JOB | NEEDS_FORK)) != 0 : ranks < test->min_ranks)
		return false;
	if (*names == NULL)
		return (test->flags & ON_REQUEST) == 0;
	for (; *names != NULL; names++)
		if (strncmp(test->name, *names, strlen(*names)) == 0)
			return true;
	return false;
}

static int
choose_cases(const struct test_case **cases, char **names, unsigned int own_job)
{
	static const struct test_case *const lists[] = {
		tag_cases,	 queue_cases,	 remote_cases,	claim_cases,	collective_cases,
		parity_cases,	 guard_cases,	 death_cases,	limit_cases,	shortage_cases,
		copy_cases,	 cost_cases,	 process_cases, card_tag_cases, card_atomic_cases,
		card_wait_cases, inlining_cases, dmabuf_cases,	cache_cases,	mixed_cases,
	};
	int count = 0;

	for (size_t i = 0; i < DIM(lists); i++)
		for (const struct test_case *test = lists[i]; test->name != NULL; test++)
			if ((test->flags & OWN_JOB) == own_job && is_chosen(test, names))
				cases[count++] = test;
	return count;
}

int
main(int argc, char **argv)
{
	const struct test_case *cases[MAX_CASES];
	bool passed = true;
	int count;

	if (argc < 3) {
		fputs("usage: msg-suite RANKS OPTIONS [CASE...]\n", stderr);
		return EXIT_FAILURE;
	}
	setlinebuf(stdout);
	ranks = atoi(argv[1]);
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	CHECK(board != MAP_FAILED && ranks >= 0 && ranks <= TACK_MSG_MAX_RANKS);
	count = choose_cases(cases, argv + 3, 0);
	if (ranks == 0) {
		run_rank(NULL, argv[2], cases, count);
		return EXIT_SUCCESS;
	}
	if (count > 0)
		passed = run_job(argv[2], cases, count);
	count = choose_cases(cases, argv + 3, OWN_JOB);
	for (int i = 0; i < count && passed; i++) {
		passed = run_job(argv[2], &cases[i], 1);
		if (passed)
			printf("%s %s\n", board->skipped ? "skip" : "ok", cases[i]->name);
	}
	return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
