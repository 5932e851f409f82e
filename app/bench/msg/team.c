/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Starting a contender's workers, giving them turns and ending them. For one thread. */

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "bench.h"
#include "team.h"

#define PATIENCE_S 60
#define EXIT_NOT_FOUND 127

/* The peers' workers are not installed, so that Tack's packages need neither UCX nor MPI. */
static char *
find_program(const char *name)
{
	char *self = realpath("/proc/self/exe", NULL), *path;

	if (self == NULL)
		return NULL;
	path = bench_format("%s/bench/msg/%s", dirname(self), name);
	free(self);
	if (access(path, X_OK) == 0)
		return path;
	free(path);
	return NULL;
}

/* The peers keep to shared memory, and mpirun's own traffic to the loopback device. */
static _Noreturn void
run_program(const struct entrant *entrant, const char *program, const char *board, int rank)
{
	static const char *const settings[][2] = {
		{ "OMPI_MCA_btl", "self,vader" },
		{ "OMPI_MCA_mpi_yield_when_idle", "0" },
		{ "OMPI_MCA_mtl", "ofi" },
		{ "OMPI_MCA_mtl_ofi_provider_include", "tack" },
		{ "OMPI_MCA_oob_tcp_if_include", "lo" },
		{ "OMPI_MCA_osc", "^ucx" },
		{ "OMPI_MCA_pml_ucx_devices", "any" },
		{ "OMPI_MCA_pml_ucx_tls", "any" },
	};

	for (size_t i = 0; i < BENCH_DIM(settings); i++)
		setenv(settings[i][0], settings[i][1], 1);
	setenv("UCX_TLS", entrant->single_copy ? "sm,self" : "posix,sysv,self", 1);
	setenv("OMPI_MCA_btl_vader_single_copy_mechanism", entrant->single_copy ? "cma" : "none",
	       1);
	setenv("FI_PROVIDER", "tack", 1);
	setenv("FI_PROVIDER_PATH",
	       bench_format("%s/../../../lib/fabric", dirname(bench_format("%s", program))), 1);
	if (entrant->pml == NULL)
		execl(program, program, board, rank == 0 ? "0" : "1", NULL);
	else
		execlp("mpirun", "mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to",
		       "none", "--stdin", "none", "--mca", "pml", entrant->pml, "-n", "2", program,
		       board, NULL);
	_exit(EXIT_NOT_FOUND);
}

static pid_t
spawn(const struct team *team, const struct entrant *entrant, const char *program, int rank)
{
	pid_t child = fork();

	if (child != 0)
		return child;
	prctl(PR_SET_PDEATHSIG, SIGTERM);
	/* Only results belong on stdout. */
	dup2(STDERR_FILENO, STDOUT_FILENO);
	if (program != NULL)
		run_program(entrant, program,
			    bench_format("/proc/%d/fd/%d", (int)getppid(), team->board_fd), rank);
	entrant->worker(team->board, rank, entrant->options);
	_exit(EXIT_SUCCESS);
}

static void
notice_exits(struct team *team)
{
	for (int rank = 0; rank < 2; rank++) {
		int status;

		if (team->pids[rank] <= 0 || waitpid(team->pids[rank], &status, WNOHANG) <= 0)
			continue;
		team->pids[rank] = 0;
		team->absent = WIFEXITED(status) && WEXITSTATUS(status) == EXIT_NOT_FOUND
				       ? "its program or mpirun cannot be run"
				       : "a worker failed";
	}
}

static void
await_workers(struct team *team)
{
	for (int answers = 0, seconds = 0; answers < 2 && team->absent == NULL;) {
		struct timespec deadline;

		clock_gettime(CLOCK_MONOTONIC, &deadline);
		deadline.tv_sec++;
		if (sem_clockwait(&team->board->done, CLOCK_MONOTONIC, &deadline) == 0)
			answers++;
		else if (++seconds > PATIENCE_S)
			team->absent = "its workers do not answer";
		else
			notice_exits(team);
	}
}

static bool
make_board(struct team *team, const struct entrant *entrant, const unsigned int cpus[2])
{
	struct board *board = MAP_FAILED;

	team->board_fd = memfd_create("tack-bench", MFD_CLOEXEC);
	if (team->board_fd < 0)
		return false;
	if (ftruncate(team->board_fd, sizeof(*board)) == 0)
		board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED,
			     team->board_fd, 0);
	if (board == MAP_FAILED) {
		close(team->board_fd);
		return false;
	}
	for (int rank = 0; rank < 2; rank++) {
		sem_init(&board->start[rank], 1, 0);
		board->cpus[rank] = cpus[rank];
	}
	sem_init(&board->done, 1, 0);
	snprintf(board->job, sizeof(board->job), "bench-%s-%d", entrant->name, (int)getpid());
	team->board = board;
	return true;
}

void
team_start(struct team *team, const struct entrant *entrant, const unsigned int cpus[2])
{
	char *program = entrant->program != NULL ? find_program(entrant->program) : NULL;

	if (entrant->program != NULL && program == NULL)
		team->absent =
			"it runs only from a build tree made with libucx-dev and libopenmpi-dev";
	else if (!make_board(team, entrant, cpus))
		team->absent = "there is no shared memory";
	for (int rank = 0; rank < (entrant->pml != NULL ? 1 : 2) && team->absent == NULL; rank++) {
		team->pids[rank] = spawn(team, entrant, program, rank);
		if (team->pids[rank] < 0)
			team->absent = "its workers cannot be started";
	}
	free(program);
	await_workers(team);
}

static void
announce(struct team *team, const struct turn *turn)
{
	team->board->turn = *turn;
	sem_post(&team->board->start[0]);
	sem_post(&team->board->start[1]);
}

void
team_take_turn(struct team *team, const struct turn *turn)
{
	announce(team, turn);
	await_workers(team);
}

void
team_end(struct team *team)
{
	if (team->board == NULL)
		return;
	announce(team, &(struct turn){ .repetitions = 0 });
	for (int rank = 0; rank < 2; rank++) {
		if (team->pids[rank] <= 0)
			continue;
		if (team->absent != NULL)
			kill(team->pids[rank], SIGTERM);
		waitpid(team->pids[rank], NULL, 0);
	}
	munmap(team->board, sizeof(*team->board));
	close(team->board_fd);
	team->board = NULL;
}
