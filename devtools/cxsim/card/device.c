/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * The thread that plays the cards of one process. It holds the lock for each pass.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "model.h"

/* When idle, spin, then nap, then sleep. Under the cost model a nap would be measured. */
#define SPIN_NS 20e3
#define MODEL_SPIN_NS 5e6
#define NAP_NS 200e6
#define NAP_US 50
#define SLEEP_US 1000

static bool (*kernel_pass)(void);
static struct bell *_Atomic our_bell;

/* Drivers read this one from sysfs, where it has 32 bits. */
static void
out_of_buffer_publish(const struct function *function)
{
	static uint64_t published[MAX_FUNCTIONS];
	char path[PATH_MAX], text[16];
	int fd, length;

	if (published[function->number] == function->count.out_of_buffer)
		return;
	published[function->number] = function->count.out_of_buffer;
	length = snprintf(text, sizeof(text), "%u\n", (uint32_t)function->count.out_of_buffer);
	snprintf(path, sizeof(path), "%s/sys/class/infiniband/mlx5_%d/ports/1/hw_counters/%s",
		 state->tree, function->number, "out_of_buffer");
	fd = openat(AT_FDCWD, path, O_WRONLY | O_CLOEXEC);
	if (fd < 0)
		return;
	if (pwrite(fd, text, length, 0) != length || ftruncate(fd, length) != 0)
		say(function, "cannot write %s", path);
	close(fd);
}

uint64_t
device_tick(const struct context *context)
{
	uint8_t *page = context->uar + MLX5_IB_MMAP_CORE_CLOCK * UAR_PAGES_PER_KIND * UAR_PAGE;
	uint64_t now = htobe64((uint64_t)real_ns());

	__atomic_store_n((uint64_t *)(page + CLOCK_AT), now, __ATOMIC_RELAXED);
	return now;
}

static bool
device_pass(void)
{
	struct context *context;
	struct object *object;
	bool busy = kernel_pass();

	LIST_FOREACH(context, &contexts, entry)
		device_tick(context);
	TAILQ_FOREACH(object, &objects[KIND_QP], entry) {
		busy |= send_pass(object);
		receive_flush(object);
	}
	if (state->settings.time_scale > 0 && !state->settings.virtual_clock)
		busy |= send_under_model();
	for (uint32_t i = 0; i < state->settings.functions; i++) {
		if (function_is_ours(&state->function[i])) {
			busy |= receive_pass(&state->function[i]);
			out_of_buffer_publish(&state->function[i]);
		}
	}
	TAILQ_FOREACH(object, &objects[KIND_WQ], entry)
		receive_flush(object);
	TAILQ_FOREACH(object, &objects[KIND_CQ], entry)
		cq_flush(object);
	notifications_poll();
	return busy;
}

void
bell_ring(struct bell *bell)
{
	/* Count, then flag; doze() goes the other way, so one of us sees the other. */
	bell->rings++;
	if (atomic_exchange(&bell->asleep, false))
		syscall(SYS_futex, &bell->rings, FUTEX_WAKE, 1, NULL, NULL, 0);
}

void
device_sleep_on(struct bell *bell)
{
	our_bell = bell;
}

/* `rings` is the bell's count from before the last pass. */
static void
doze(struct bell *bell, uint32_t rings, long microseconds)
{
	bell->asleep = true;
	syscall(SYS_futex, &bell->rings, FUTEX_WAIT, rings,
		&(struct timespec){ .tv_nsec = microseconds * 1000 }, NULL, 0);
	bell->asleep = false;
}

static void *
device_thread(void *unused)
{
	double last_busy = 0;

	for (;;) {
		struct bell *bell = our_bell;
		uint32_t rings = bell->rings;
		double idle;
		bool busy;

		device_lock();
		busy = device_pass();
		device_unlock();
		if (busy)
			last_busy = real_ns();
		idle = busy ? 0 : real_ns() - last_busy;
		if (state->settings.virtual_clock)
			usleep(SLEEP_US);
		else if (device_lock_is_wanted())
			usleep(NAP_US);
		else if (idle > (state->settings.time_scale > 0 ? MODEL_SPIN_NS : SPIN_NS))
			doze(bell, rings, idle > NAP_NS ? SLEEP_US : NAP_US);
	}
	return unused;
}

int
thread_start(void *(*run)(void *), void *argument, const char *name)
{
	pthread_attr_t attributes;
	pthread_t thread;
	sigset_t signals;
	cpu_set_t cpus;
	int error;

	/* EAL has pinned the calling thread by now: do not inherit that, nor take its signals. */
	memset(&cpus, 0xff, sizeof(cpus));
	sigfillset(&signals);
	pthread_attr_init(&attributes);
	pthread_attr_setaffinity_np(&attributes, sizeof(cpus), &cpus);
	pthread_attr_setsigmask_np(&attributes, &signals);
	error = pthread_create(&thread, &attributes, run, argument);
	pthread_attr_destroy(&attributes);
	if (error != 0)
		return -error;
	pthread_setname_np(thread, name);
	pthread_detach(thread);
	return 0;
}

int
device_start(bool (*before_each_pass)(void))
{
	static struct bell unheard;

	kernel_pass = before_each_pass;
	our_bell = &unheard;
	return thread_start(device_thread, NULL, "cxsim");
}
