/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Starts the two ends, gives them orders and watches over them. See pair.h for threading. */

#include <errno.h>
#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench.h"
#include "end.h"
#include "pair.h"

/* Longer than an end's own patience, so that its better message comes first. */
#define REPLY_PATIENCE_S (4 * END_PATIENCE_S)
#define POLL_MS 250
/* Leaves room for the sockets' names within a socket address. */
#define MAX_TMPDIR_LEN 60
#define BOTH_ENDS 3u

static const int fatal_signals[] = { SIGHUP, SIGINT, SIGPIPE, SIGTERM };
static struct sigaction earlier_actions[BENCH_DIM(fatal_signals)];
static volatile sig_atomic_t caught_signal;
static unsigned int running_pairs;

static unsigned int
ports_of(const struct link *link)
{
	return link->setup.medium == MEDIUM_RING ? 2 : 1;
}

int
plan_link(struct plan *plan, const struct link *wanted)
{
	unsigned int ports = ports_of(wanted);

	for (unsigned int i = 0; i < plan->link_count; i++) {
		const struct link *link = &plan->links[i];

		if (setup_equals(&link->setup, &wanted->setup) && link->jumbo == wanted->jumbo &&
		    link->offloads == wanted->offloads && link->tcp == wanted->tcp &&
		    link->reserved_for == wanted->reserved_for)
			return i;
		ports += ports_of(link);
	}
	if (ports > MAX_LINKS)
		return -ENOSPC;
	plan->links[plan->link_count] = *wanted;
	return plan->link_count++;
}

static void
note_signal(int number)
{
	caught_signal = number;
}

static void
catch_signals(void)
{
	const struct sigaction action = { .sa_handler = note_signal };

	for (size_t i = 0; i < BENCH_DIM(fatal_signals); i++) {
		sigaction(fatal_signals[i], NULL, &earlier_actions[i]);
		if (earlier_actions[i].sa_handler != SIG_IGN)
			sigaction(fatal_signals[i], &action, NULL);
	}
}

static void
release_signals(void)
{
	for (size_t i = 0; i < BENCH_DIM(fatal_signals); i++)
		sigaction(fatal_signals[i], &earlier_actions[i], NULL);
}

static int __attribute__((format(printf, 3, 4)))
fail(struct pair *pair, int error, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(pair->failure, sizeof(pair->failure), format, args);
	va_end(args);
	return -error;
}

static int
explain_death(struct pair *pair, unsigned int end)
{
	int status = 0;

	/* Its socket has closed; this only makes sure that the wait is short. */
	kill(pair->pids[end], SIGKILL);
	waitpid(pair->pids[end], &status, 0);
	pair->pids[end] = 0;
	if (WIFSIGNALED(status))
		return fail(pair, EPIPE, "the end on CPU %u died: %s", pair->plan.cpus[end],
			    strsignal(WTERMSIG(status)));
	return fail(pair, EPIPE, "the end on CPU %u exited with status %d", pair->plan.cpus[end],
		    WEXITSTATUS(status));
}

/* Waits for the ends in the mask. -EIO means that one replied with a failure. */
static int
await_replies(struct pair *pair, unsigned int ends)
{
	/* Counting polls, not time, lets a run be suspended and resumed. */
	for (unsigned int polls = 0; ends != 0; polls++) {
		struct pollfd fds[2] = { { pair->sockets[0], POLLIN, 0 },
					 { pair->sockets[1], POLLIN, 0 } };
		struct reply reply;

		poll(fds, 2, POLL_MS);
		if (caught_signal != 0)
			return fail(pair, EINTR, "interrupted");
		if (polls > REPLY_PATIENCE_S * 1000 / POLL_MS)
			return fail(pair, ETIMEDOUT, "an end did not answer in %d s",
				    REPLY_PATIENCE_S);
		for (unsigned int end = 0; end < 2; end++) {
			if (fds[end].revents == 0)
				continue;
			if (recv(fds[end].fd, &reply, sizeof(reply), 0) != sizeof(reply))
				return explain_death(pair, end);
			if (reply.failure[0] != '\0')
				return fail(pair, EIO, "%s", reply.failure);
			ends &= ~(1u << end);
		}
	}
	return 0;
}

/* An end that has died shows up in await_replies. */
static void
give_order(struct pair *pair, unsigned int end, enum order_kind kind, const struct turn *turn)
{
	/* No turn reaches 2^36 packets. */
	const struct order order = { kind, *turn, pair->turns << 36 };

	send(pair->sockets[end], &order, sizeof(order), MSG_NOSIGNAL);
}

static int
fork_end(struct pair *pair, unsigned int index)
{
	pid_t supervisor = getpid(), pid;
	int sockets[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) != 0)
		return fail(pair, errno, "cannot make a socket: %s", strerror(errno));
	pair->sockets[index] = sockets[0];
	fflush(NULL);
	pid = fork();
	if (pid == 0) {
		struct end end = { index, &pair->plan, pair->folder, pair->board,
				   .socket = sockets[1] };

		release_signals();
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		if (getppid() != supervisor)
			_exit(EXIT_FAILURE);
		/* Whatever a driver prints must stay out of the results. */
		dup2(STDERR_FILENO, STDOUT_FILENO);
		end_main(&end);
	}

	int ret = pid > 0 ? 0 : fail(pair, errno, "cannot start a process: %s", strerror(errno));

	close(sockets[1]);
	pair->pids[index] = pid;
	return ret;
}

static int
make_folder(struct pair *pair)
{
	const char *parent = getenv("TMPDIR");

	/* The path goes into devargs, which cannot quote. */
	if (parent == NULL || parent[0] != '/' || strlen(parent) > MAX_TMPDIR_LEN ||
	    strpbrk(parent, ",=@[] ") != NULL)
		parent = "/tmp";
	/* An arena needs a tmpfs, and killed ends leave it behind. */
	for (unsigned int i = 0; i < pair->plan.link_count; i++)
		if (setup_exchanges(&pair->plan.links[i].setup))
			parent = "/dev/shm";
	pair->folder = bench_format("%s/tack-bench-XXXXXX", parent);
	if (mkdtemp(pair->folder) != NULL)
		return 0;

	int ret = fail(pair, errno, "cannot make a folder in %s: %s", parent, strerror(errno));

	free(pair->folder);
	pair->folder = NULL;
	return ret;
}

static int
start_ends(struct pair *pair)
{
	void *board = mmap(NULL, sizeof(*pair->board), PROT_READ | PROT_WRITE,
			   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int ret;

	if (board == MAP_FAILED)
		return fail(pair, errno, "cannot map shared memory: %s", strerror(errno));
	pair->board = board;
	ret = make_folder(pair);
	for (unsigned int end = 0; end < 2 && ret == 0; end++)
		ret = fork_end(pair, end);
	return ret == 0 ? await_replies(pair, BOTH_ENDS) : ret;
}

/* Gives an order to a link's server end, then to its client end if it has one. */
static int
order_link(struct pair *pair, unsigned int index, enum order_kind kind)
{
	struct link *link = &pair->plan.links[index];
	unsigned int ends = link->setup.medium == MEDIUM_RING ? 1 : 2;
	int ret = 0;

	for (unsigned int i = 0; i < ends && ret == 0 && link->refusal[0] == '\0'; i++) {
		unsigned int end = setup_server(&link->setup) ^ i;

		give_order(pair, end, kind, &(struct turn){ .link = index });
		ret = await_replies(pair, 1u << end);
	}
	if (ret != -EIO)
		return ret;
	snprintf(link->refusal, sizeof(link->refusal), "%.*s", REASON_SIZE - 1, pair->failure);
	return 0;
}

static int
report(const struct pair *pair, int ret)
{
	if (ret != 0)
		bench_error("%s", pair->failure);
	return ret;
}

int
pair_start(struct pair *pair)
{
	pair->sockets[0] = -1;
	pair->sockets[1] = -1;
	if (running_pairs++ == 0)
		catch_signals();

	int ret = start_ends(pair);

	for (unsigned int i = 0; i < pair->plan.link_count && ret == 0; i++) {
		ret = order_link(pair, i, ORDER_OPEN);
		if (ret == 0)
			ret = order_link(pair, i, ORDER_AWAIT_LINK);
	}
	return report(pair, ret);
}

int
pair_take_turn(struct pair *pair, const struct turn *turn)
{
	const struct contender *contender = turn->contender;
	unsigned int server = setup_server(&contender->setup);
	unsigned int sender = contender->server_sends ? server : 1 - server;
	int ret;

	memset(&pair->board->signals, 0, sizeof(pair->board->signals));
	pair->board->outcome.packets = 0;
	pair->turns++;
	if (contender->setup.medium == MEDIUM_RING) {
		give_order(pair, server, ORDER_LOOP_BACK, turn);
		ret = await_replies(pair, 1u << server);
	} else {
		give_order(pair, sender, ORDER_SEND, turn);
		give_order(pair, 1 - sender, ORDER_RECEIVE, turn);
		ret = await_replies(pair, BOTH_ENDS);
	}
	if (ret == 0 || ret == -EINTR)
		return report(pair, ret);
	bench_error("%s, case %s: %s", contender->name,
		    turn->phase_count == 1 ? turn->phases[0]->name : "shifting", pair->failure);
	return ret;
}

int
pair_count_usage(struct pair *pair)
{
	for (unsigned int end = 0; end < 2; end++)
		give_order(pair, end, ORDER_COUNT_RESOURCES, &(struct turn){ 0 });
	return report(pair, await_replies(pair, BOTH_ENDS));
}

static int
remove_entry(const char *path, const struct stat *status __rte_unused, int type __rte_unused,
	     struct FTW *walk __rte_unused)
{
	remove(path);
	return 0;
}

void
pair_stop(struct pair *pair)
{
	/* No orderly close: memif can crash in one, and an end may be stuck. */
	for (unsigned int end = 0; end < 2; end++)
		if (pair->pids[end] > 0)
			kill(pair->pids[end], SIGKILL);
	for (unsigned int end = 0; end < 2; end++) {
		while (pair->pids[end] > 0 && waitpid(pair->pids[end], NULL, 0) < 0 &&
		       errno == EINTR)
			continue;
		if (pair->sockets[end] >= 0)
			close(pair->sockets[end]);
	}
	if (pair->folder != NULL)
		nftw(pair->folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
	free(pair->folder);
	if (pair->board != NULL)
		munmap(pair->board, sizeof(*pair->board));
	if (--running_pairs != 0)
		return;
	release_signals();
	if (caught_signal != 0)
		raise(caught_signal);
}

double
outcome_mpps(const struct outcome *outcome, unsigned int from, unsigned int to)
{
	const struct mark *marks = outcome->marks;

	return 1e3 * (marks[to].packets - marks[from].packets) / (marks[to].ns - marks[from].ns);
}
