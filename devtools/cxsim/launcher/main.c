/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * cxsim runs a command with software ConnectX functions underneath libibverbs. This file starts
 * the command, passes on its signals and status, and sees that nothing is left behind.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launcher.h"

#define LIBRARY "libcxsim.so"

static const int passed_signals[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM };
static char program[PATH_MAX];
static const char *control_link;

static void
counters_print(FILE *to)
{
	for (uint32_t i = 0; i < state->settings.functions; i++) {
#define PRINT_COUNTER(name)                                                                        \
	fprintf(to, "mlx5_%u " #name " %" PRIu64 "\n", i, state->function[i].count.name);
		COUNTERS(PRINT_COUNTER)
	}
}

static void
clean_up(void)
{
	char target[PATH_MAX] = "";

	if (control_link != NULL && readlink(control_link, target, sizeof(target) - 1) > 0 &&
	    strcmp(target, tree_path("state")) == 0)
		unlink(control_link);
	tree_remove();
}

static int janitor_pipe;
static pid_t janitor;

static void
janitor_finish(void)
{
	close(janitor_pipe);
	waitpid(janitor, NULL, 0);
}

/* A process of its own cleans up when our end of a pipe closes, so that SIGKILL leaves nothing. */
static void
janitor_start(void)
{
	int ends[2];
	char byte;

	if (pipe2(ends, O_CLOEXEC) != 0 || (janitor = fork()) < 0) {
		clean_up();
		err(EXIT_CXSIM, "cannot start a process");
	}
	if (janitor == 0) {
		setsid();
		dup2(ends[0], STDIN_FILENO);
		closefrom(STDOUT_FILENO);
		while (read(STDIN_FILENO, &byte, 1) > 0)
			;
		clean_up();
		_exit(EXIT_SUCCESS);
	}
	close(ends[0]);
	janitor_pipe = ends[1];
}

static void
machine_build(const char *control)
{
	const char *base = getenv("TMPDIR");
	char library[PATH_MAX + sizeof(LIBRARY)];

	snprintf(library, sizeof(library), "%s/" LIBRARY, dirname(strdupa(program)));
	if (access(library, R_OK) != 0)
		err(EXIT_CXSIM, "%s", library);
	/* LD_PRELOAD cannot quote, and libibverbs keeps sysfs paths in 256 bytes. */
	if (base == NULL || base[0] != '/' || strpbrk(base, " :") != NULL || strlen(base) > 128)
		base = "/tmp";
	snprintf(state->tree, sizeof(state->tree), "%s/cxsim-XXXXXX", base);
	if (mkdtemp(state->tree) == NULL)
		err(EXIT_CXSIM, "cannot make a folder in %s", base);
	control_link = control;
	janitor_start();
	atexit(janitor_finish);
	tree_link(LIBRARY, library);
	tree_fill();
	topology_write();
	if (state_attach(tree_path("state")) != 0)
		err(EXIT_CXSIM, "cannot map %s", tree_path("state"));
	if (control != NULL && symlink(tree_path("state"), control) != 0)
		err(EXIT_CXSIM, "--control %s", control);
}

static void
variable_append(const char *name, const char *value)
{
	const char *old = getenv(name);
	char *joined;

	if (old == NULL || old[0] == '\0')
		setenv(name, value, 1);
	else if (asprintf(&joined, "%s:%s", old, value) >= 0)
		setenv(name, joined, 1);
}

static _Noreturn void
command_exec(char **command, const sigset_t *mask, pid_t parent)
{
	struct rlimit limit;

	if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
		_exit(EXIT_CXSIM);
	if (state->settings.memlock != UINT32_MAX && getrlimit(RLIMIT_MEMLOCK, &limit) == 0) {
		limit.rlim_cur = MIN(state->settings.memlock, limit.rlim_max);
		setrlimit(RLIMIT_MEMLOCK, &limit);
	}
	setenv("CXSIM", program, 1);
	setenv(STATE_VARIABLE, tree_path("state"), 1);
	setenv("SYSFS_PATH", tree_path("sys"), 1);
	setenv("SYSFS_PCI_DEVICES", tree_path("sys/bus/pci/devices"), 1);
	setenv("HWLOC_XMLFILE", tree_path("topology.xml"), 1);
	variable_append("LD_PRELOAD", tree_path(LIBRARY));
	variable_append("ASAN_OPTIONS", "verify_asan_link_order=0");
	sigprocmask(SIG_SETMASK, mask, NULL);
	execvp(command[0], command);
	warn("%s", command[0]);
	_exit(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

/* Returns the wait status. */
static int
command_run(char **command)
{
	pid_t parent = getpid(), child;
	sigset_t watched, before;
	siginfo_t info;
	int status;

	sigemptyset(&watched);
	sigaddset(&watched, SIGCHLD);
	for (size_t i = 0; i < COUNT_OF(passed_signals); i++)
		sigaddset(&watched, passed_signals[i]);
	sigprocmask(SIG_BLOCK, &watched, &before);
	child = fork();
	if (child < 0)
		err(EXIT_CXSIM, "cannot start %s", command[0]);
	if (child == 0)
		command_exec(command, &before, parent);
	while (waitpid(child, &status, WNOHANG) != child) {
		/* What the terminal sends has reached the command already. */
		if (sigwaitinfo(&watched, &info) > 0 && info.si_signo != SIGCHLD &&
		    (info.si_code != SI_KERNEL || info.si_signo == SIGHUP))
			kill(child, info.si_signo);
	}
	return status;
}

static void
die_by(int number)
{
	sigset_t set;

	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	signal(number, SIG_DFL);
	sigemptyset(&set);
	sigaddset(&set, number);
	sigprocmask(SIG_UNBLOCK, &set, NULL);
	raise(number);
}

int
main(int argc, char **argv)
{
	struct invocation invocation = { 0 };
	int status;

	argv[0] = program_invocation_short_name;
	options_parse(argc, argv, &invocation);
	if (invocation.command == NULL) {
		if (invocation.counters)
			counters_print(stdout);
		return EXIT_SUCCESS;
	}
	if (realpath("/proc/self/exe", program) == NULL)
		err(EXIT_CXSIM, "/proc/self/exe");
	signal(SIGCHLD, SIG_DFL);
	if (invocation.join == NULL)
		machine_build(invocation.control);
	status = command_run(invocation.command);
	if (invocation.counters)
		counters_print(stderr);
	if (WIFEXITED(status))
		return WEXITSTATUS(status);
	if (invocation.join == NULL)
		janitor_finish();
	die_by(WTERMSIG(status));
	return EXIT_CXSIM;
}
