/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* An end's life: it starts EAL, then obeys the supervisor's orders. See end.h for threading. */

#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <rte_eal.h>
#include <rte_errno.h>

#include "bench.h"
#include "end.h"
#include "library.h"

#define LIBRARY_UPDATE_MS 10
#define STAY_AWAKE_NS (2 * BENCH_NS_PER_MS)

static int
start_eal(struct end *end)
{
	const struct plan *plan = end->plan;
	char *words =
		bench_format("tack-bench --lcores=0@%u,1@%u -m %u --file-prefix=end%u "
			     "--no-pci --no-huge --no-shconf --no-telemetry "
			     "--single-file-segments --log-level=%s",
			     plan->cpus[end->index], plan->cpus[1 - end->index],
			     ports_memory_mib(plan), end->index, plan->verbose ? "info" : "error");
	static char *argv[16];
	int argc = 0;

	while (words != NULL)
		argv[argc++] = strsep(&words, " ");
	/* Even with --no-shconf, EAL makes a folder for itself. */
	setenv("RUNTIME_DIRECTORY", end->folder, 1);
	end_capture_log(plan);
	/* Not EAL's -d, which refuses a build tree under /tmp, though this program runs from it. */
	if (plan->driver != NULL && dlopen(plan->driver, RTLD_NOW | RTLD_GLOBAL) == NULL)
		return end_fail(end, "cannot load the driver: %s", dlerror());
	if (rte_eal_init(argc, argv) < 0)
		return end_fail(end, "cannot start DPDK: %s", rte_strerror(rte_errno));
	return ports_make_pools(end);
}

pid_t
end_start_program(const char **argv, int output, int errors)
{
	/* fork() would leave all private memory to be copied at its next write. */
	const pid_t pid = vfork(); /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */

	if (pid == 0) {
		/* NOLINTBEGIN(clang-analyzer-unix.Vfork): these are bare system calls */
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		dup2(output, STDOUT_FILENO);
		dup2(errors, STDERR_FILENO);
		execvp(argv[0], (void *)argv);
		/* NOLINTEND(clang-analyzer-unix.Vfork) */
		_exit(EXIT_FAILURE);
	}
	return pid;
}

/* Does not sleep between turns, since a hypervisor tends to move a CPU that went idle. */
static bool
next_order(struct end *end, struct order *order)
{
	uint64_t sleep_at = bench_now_ns() + STAY_AWAKE_NS;
	ssize_t size;

	do {
		const int sleep_ms = libraries_update(end) ? LIBRARY_UPDATE_MS : -1;

		sched_yield();
		if (bench_now_ns() >= sleep_at)
			poll(&(struct pollfd){ end->socket, POLLIN, 0 }, 1, sleep_ms);
		size = recv(end->socket, order, sizeof(*order), MSG_DONTWAIT);
	} while (size < 0 && (errno == EAGAIN || errno == EINTR));
	return size == sizeof(*order);
}

static int
carry_out(struct end *end, const struct order *order)
{
	switch (order->kind) {
	case ORDER_OPEN:
		if (port_open(end, order->turn.link) != 0)
			return -EIO;
		return end->plan->links[order->turn.link].tcp ? tcp_open(end, order->turn.link) : 0;
	case ORDER_AWAIT_LINK:
		return port_await_link(end, order->turn.link);
	case ORDER_SEND:
		if (order->turn.phases[0]->tcp)
			return tcp_lead(end, order);
		if (order->turn.phases[0]->round_trip)
			return round_trip_lead(end, order);
		if (order->turn.phases[0]->crossings != 0)
			return chain_lead(end, order);
		return turn_send(end, order);
	case ORDER_RECEIVE:
		if (order->turn.phases[0]->tcp)
			return tcp_follow(end, order);
		if (order->turn.phases[0]->round_trip)
			return round_trip_follow(end, order);
		if (order->turn.phases[0]->crossings != 0)
			return chain_follow(end, order);
		return turn_receive(end, order);
	case ORDER_LOOP_BACK:
		return turn_loop_back(end, order);
	case ORDER_COUNT_RESOURCES:
		return resources_count(end);
	}
	return end_fail(end, "unknown order %d", order->kind);
}

void
end_main(struct end *end)
{
	struct order order;

	start_eal(end);
	while (send(end->socket, &end->reply, sizeof(end->reply), MSG_NOSIGNAL) > 0 &&
	       next_order(end, &order)) {
		end_forget_errors(end);
		carry_out(end, &order);
	}
	_exit(EXIT_SUCCESS);
}
