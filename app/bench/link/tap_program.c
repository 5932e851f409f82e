/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* An end that runs tack-tap, as a user would, in place of a port. See end.h for threading. */

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "bench.h"
#include "end.h"

/* Two of the ticks at which an idle link looks at its peer. */
#define IDLE_US 200000

static struct ifreq
device_of(unsigned int link)
{
	struct ifreq request = { 0 };

	snprintf(request.ifr_name, sizeof(request.ifr_name), "tack%u", link);
	return request;
}

/* Waits until the device exists and has these flags. */
static int
await_device(struct end *end, unsigned int link, int flags)
{
	const uint64_t deadline = bench_now_ns() + END_PATIENCE_S * BENCH_NS_PER_S;
	const int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifreq request = device_of(link);
	int ret = 0;

	while (ret == 0 && (ioctl(control, SIOCGIFFLAGS, &request) != 0 ||
			    (request.ifr_flags & flags) != flags)) {
		if (waitpid(end->tap_programs[link], NULL, WNOHANG) != 0)
			ret = end_fail(end, "tack-tap has ended; --verbose shows why");
		else if (bench_now_ns() > deadline)
			ret = end_fail(end, "tack-tap's link did not come up in %d s",
				       END_PATIENCE_S);
		usleep(1000);
	}
	close(control);
	return ret;
}

static pid_t
start(const struct end *end, const char *program, unsigned int link)
{
	const int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
	const struct ifreq request = device_of(link);
	char *name = bench_format("%s/%u", end->folder, link);
	const pid_t pid =
		end_start_program((const char *[]){ program, name, request.ifr_name, NULL },
				  nowhere, end->plan->verbose ? STDERR_FILENO : nowhere);

	free(name);
	close(nowhere);
	return pid;
}

int
tap_program_start(struct end *end, unsigned int link, const char *address)
{
	char *self = realpath("/proc/self/exe", NULL);
	char *program = bench_format("%s/tack-tap", self != NULL ? dirname(self) : "/usr/bin");
	struct ifreq request = device_of(link);
	const pid_t pid = access(program, X_OK) == 0 ? start(end, program, link) : -1;
	int ret = pid > 0 ? 0 : end_fail(end, "cannot start %s: %s", program, strerror(errno));

	free(program);
	free(self);
	if (ret != 0)
		return ret;
	end->tap_programs[link] = pid;
	if (await_device(end, link, 0) != 0)
		return -EIO;
	ret = tap_bring_up(&request, address);
	return ret == 0 ? 0 : end_fail(end, "cannot bring a tap up: %s", strerror(-ret));
}

int
tap_program_await_link(struct end *end, unsigned int link)
{
	return await_device(end, link, IFF_RUNNING);
}

static bool
read_cpu_time(pid_t pid, uint64_t *ns)
{
	struct timespec time;
	clockid_t clock;

	if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) != 0)
		return false;
	*ns = time.tv_sec * BENCH_NS_PER_S + time.tv_nsec;
	return true;
}

int
tap_program_measure_idle(struct end *end, unsigned int link)
{
	const uint64_t began = bench_now_ns();
	uint64_t before, after;

	if (!read_cpu_time(end->tap_programs[link], &before) || usleep(IDLE_US) != 0 ||
	    !read_cpu_time(end->tap_programs[link], &after))
		return end_fail(end, "cannot read tack-tap's CPU time");
	end->board->outcome.idle_percent = 100.0 * (after - before) / (bench_now_ns() - began);
	return 0;
}
