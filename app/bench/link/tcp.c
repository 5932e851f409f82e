/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A turn of real TCP. Each end has a network namespace, and in it a tap for each link. It runs
 * iperf3 on its own CPU, and meanwhile moves packets between the tap and the port, or sleeps while
 * tack-tap does that. The client's end leads. See end.h for threading.
 */

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <jansson.h>

#include "bench.h"
#include "end.h"

#define MIB_PER_TICK 16
#define IDLE_POLLS_PER_LOOK 64
#define FOLLOWER_SLEEP_US 5000

static char *
address_of(unsigned int link, unsigned int end)
{
	return bench_format("198.18.%u.%u", link, 1 + end);
}

static pid_t
start_iperf(const char **argv, int output)
{
	return end_start_program(argv, output, STDERR_FILENO);
}

static bool
has_iperf(void)
{
	const int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
	const pid_t pid = start_iperf((const char *[]){ "iperf3", "--version", NULL }, nowhere);
	int status;

	close(nowhere);
	return pid > 0 && waitpid(pid, &status, 0) == pid && status == 0;
}

int
tcp_open(struct end *end, unsigned int link)
{
	struct port *port = &end->ports[link];
	char *address;
	int ret;

	if (!end->has_namespace && !has_iperf())
		return end_fail(end, "it needs iperf3");
	if (!end->has_namespace && unshare(CLONE_NEWNET) != 0)
		return end_fail(end, "it needs root, or 'unshare -r', for a network namespace: %s",
				strerror(errno));
	end->has_namespace = true;
	address = address_of(link, end->index);
	if (end->plan->links[link].setup.tack_taps) {
		ret = tap_program_start(end, link, address);
	} else {
		ret = tap_open(&end->taps[link], port->id, port->pool, address,
			       !port->lacks_offloads);
		if (ret != 0)
			ret = end_fail(end, "cannot make a tap: %s", strerror(-ret));
	}
	free(address);
	return ret;
}

/* Returns how many packets moved. If none, iperf3 gets the CPU. */
static int
pump(struct end *end, struct tap *tap)
{
	const int moved = tap_pump(tap);

	if (moved == 0)
		sched_yield();
	return moved >= 0 ? moved : end_fail(end, "the tap failed: %s", strerror(-moved));
}

static int
pump_until_exit(struct end *end, struct tap *tap, pid_t client)
{
	uint64_t packets = 0, packets_then = 0, then = bench_now_ns();

	for (unsigned int idle = 0;;) {
		const int moved = pump(end, tap);

		if (moved < 0)
			return moved;
		packets += moved;
		if (moved != 0 || ++idle % IDLE_POLLS_PER_LOOK != 0)
			continue;
		if (waitpid(client, NULL, WNOHANG) != 0)
			return 0;
		if (packets != packets_then) {
			packets_then = packets;
			then = bench_now_ns();
		} else if (bench_now_ns() - then > END_PATIENCE_S * BENCH_NS_PER_S) {
			return turn_fail_stalled(end, packets);
		}
	}
}

static int
read_report(struct end *end, int file)
{
	json_t *report = lseek(file, 0, SEEK_SET) == 0 ? json_loadfd(file, 0, NULL) : NULL;
	const char *error = "it gave no report";
	double rate = 0;
	int ret = 0;

	json_unpack(report, "{s:{s:{s:F}}}", "end", "sum_received", "bits_per_second", &rate);
	if (json_unpack(report, "{s:s}", "error", &error) == 0 || rate <= 0)
		ret = end_fail(end, "iperf3 failed: %s", error);
	end->board->outcome.gbits = rate / 1e9;
	json_decref(report);
	return ret;
}

int
tcp_lead(struct end *end, const struct order *order)
{
	const struct turn *turn = &order->turn;
	char *server = address_of(turn->link, 1 - end->index);
	char *size = bench_format("%uM", turn->phase_ticks * MIB_PER_TICK);
	const int report = memfd_create("iperf3", MFD_CLOEXEC);
	const bool by_program = end->tap_programs[turn->link] != 0;
	pid_t client;
	int ret = 0;

	turn_lead_in(end->board);
	client = start_iperf((const char *[]){ "iperf3", "-J", "-c", server, "-n", size, NULL },
			     report);
	if (client < 0)
		ret = end_fail(end, "cannot start iperf3: %s", strerror(errno));
	else if (by_program)
		waitpid(client, NULL, 0);
	else
		ret = pump_until_exit(end, &end->taps[turn->link], client);
	if (ret == 0)
		ret = read_report(end, report);
	if (ret == 0 && port_drops(&end->ports[turn->link]) != 0)
		ret = port_fail_dropped(end, &end->ports[turn->link]);
	if (ret == 0)
		turn_lead_out(end->board);
	if (ret == 0 && by_program)
		ret = tap_program_measure_idle(end, turn->link);
	close(report);
	free(size);
	free(server);
	return ret;
}

static int
serve(struct end *end, unsigned int link)
{
	turn_follow_in(end->board);
	while (atomic_load(&end->board->signals.leader.stage) == STAGE_RUN) {
		if (end->tap_programs[link] != 0)
			usleep(FOLLOWER_SLEEP_US);
		else if (pump(end, &end->taps[link]) < 0)
			return -EIO;
	}
	turn_follow_out(end->board);
	return 0;
}

int
tcp_follow(struct end *end, const struct order *order)
{
	int output[2], ret;
	pid_t server;
	char first;

	if (pipe2(output, O_CLOEXEC) != 0)
		return end_fail(end, "cannot make a pipe: %s", strerror(errno));
	server = start_iperf((const char *[]){ "iperf3", "-s", "-i0", "--forceflush", NULL },
			     output[1]);
	close(output[1]);
	/* It says nothing before it listens. */
	if (read(output[0], &first, 1) == 1)
		ret = serve(end, order->turn.link);
	else
		ret = end_fail(end, "iperf3's server did not start");
	if (server > 0) {
		kill(server, SIGKILL);
		waitpid(server, NULL, 0);
	}
	close(output[0]);
	return ret;
}
