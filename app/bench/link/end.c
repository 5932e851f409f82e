/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* An end's life: it starts EAL, then obeys the supervisor's orders. See end.h for threading. */

#include <dlfcn.h>
#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <rte_eal.h>
#include <rte_errno.h>

#include "bench.h"
#include "end.h"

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

/* Does not sleep between turns, since a hypervisor tends to move a CPU that went idle. */
static bool
next_order(struct end *end, struct order *order)
{
	uint64_t sleep_at = bench_now_ns() + STAY_AWAKE_NS;
	ssize_t size;

	do {
		sched_yield();
		size = recv(end->socket, order, sizeof(*order),
			    bench_now_ns() < sleep_at ? MSG_DONTWAIT : 0);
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
