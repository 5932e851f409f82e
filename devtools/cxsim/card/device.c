/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * The thread that plays the cards of one process. It holds the lock for each pass.
 */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "model.h"

/* When idle, spin, then nap, then sleep. Under the cost model a nap would be measured. */
#define SPIN_NS 20e3
#define MODEL_SPIN_NS 5e6
#define NAP_NS 200e6
#define NAP_US 50
#define SLEEP_US 1000

static void (*kernel_pass)(void);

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
	bool busy = false;

	kernel_pass();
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

static void *
device_thread(void *unused)
{
	double last_busy = 0;

	for (;;) {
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
			usleep(idle > NAP_NS ? SLEEP_US : NAP_US);
	}
	return unused;
}

int
device_start(void (*before_each_pass)(void))
{
	pthread_attr_t attributes;
	pthread_t thread;
	sigset_t signals;
	cpu_set_t cpus;
	int error;

	kernel_pass = before_each_pass;
	/* EAL has pinned the calling thread by now: do not inherit that, nor take its signals. */
	memset(&cpus, 0xff, sizeof(cpus));
	sigfillset(&signals);
	pthread_attr_init(&attributes);
	pthread_attr_setaffinity_np(&attributes, sizeof(cpus), &cpus);
	pthread_attr_setsigmask_np(&attributes, &signals);
	error = pthread_create(&thread, &attributes, device_thread, NULL);
	pthread_attr_destroy(&attributes);
	if (error != 0)
		return -error;
	pthread_setname_np(thread, "cxsim");
	pthread_detach(thread);
	return 0;
}
