/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Clocks, sleeping, threads and error text. Any thread may call these. */

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os.h"
#include "tack_msg.h"
#include "tack_shm.h"

static _Thread_local char error_line[320];

const char *
tack_msg_error(void)
{
	return error_line;
}

int
tmsg_fail(int error, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(error_line, sizeof(error_line), format, arguments);
	va_end(arguments);
	for (char *c = error_line; *c != '\0'; c++)
		if (iscntrl((unsigned char)*c))
			*c = '?';
	return error;
}

int
tmsg_fail_system(int error, const char *what)
{
	return tmsg_fail(error, "%s: %s", what, tack_shm_strerror(error));
}

void
tmsg_futex_wait(_Atomic uint32_t *word, uint32_t value, int timeout_ms)
{
	struct timespec timeout = { timeout_ms / 1000, timeout_ms % 1000 * NS_PER_MS };

	syscall(SYS_futex, word, FUTEX_WAIT, value, &timeout, NULL, 0);
}

void
tmsg_futex_wake(_Atomic uint32_t *word)
{
	syscall(SYS_futex, word, FUTEX_WAKE, 1, NULL, NULL, 0);
}

void
tmsg_bell_ring(int bell)
{
	/* If the pipe is full, it rings already. */
	while (write(bell, "", 1) < 0 && errno == EINTR)
		continue;
}

void
tmsg_own_cpus(cpu_set_t *cpus)
{
	if (sched_getaffinity(0, sizeof(*cpus), cpus) != 0)
		memset(cpus, 0xff, sizeof(*cpus));
}

uint64_t
tmsg_nonce(void)
{
	uint64_t random;

	if (getrandom(&random, sizeof(random), GRND_NONBLOCK) == sizeof(random))
		return random;
	return now_ns() ^ (uint64_t)getpid() << 40;
}

void
tmsg_identify_host(char host[HOST_ID_SIZE])
{
	int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
	ssize_t used = fd >= 0 ? read(fd, host, HOST_ID_SIZE / 3) : 0;

	if (fd >= 0)
		close(fd);
	used = MAX(used, 0);
	gethostname(host + used, HOST_ID_SIZE - used);
}

int
tmsg_thread_start(pthread_t *thread, void *(*run)(void *), void *argument, int cpu)
{
	pthread_attr_t attributes;
	sigset_t signals;
	cpu_set_t cpus;
	int error;

	pthread_attr_init(&attributes);
	sigfillset(&signals);
	error = pthread_attr_setsigmask_np(&attributes, &signals);
	if (error == 0 && cpu >= 0) {
		CPU_ZERO(&cpus);
		CPU_SET(cpu, &cpus);
		error = pthread_attr_setaffinity_np(&attributes, sizeof(cpus), &cpus);
	}
	if (error == 0)
		error = pthread_create(thread, &attributes, run, argument);
	pthread_attr_destroy(&attributes);
	if (error == EINVAL)
		return tmsg_fail(-EINVAL, "CPU %d is not available for the engine", cpu);
	return error == 0 ? 0 : tmsg_fail_system(-error, "cannot start a thread");
}

void *
tmsg_pages(size_t size)
{
	void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return pages == MAP_FAILED ? NULL : pages;
}

void
tmsg_pages_free(void *pages, size_t size)
{
	if (pages != NULL)
		munmap(pages, size);
}

size_t
tmsg_whole_pages(size_t size)
{
	size_t page = sysconf(_SC_PAGESIZE);

	return roundup(MAX(size, 1), page);
}

int
tmsg_fail_inherited(void)
{
	return tmsg_fail(-EPERM,
			 "the context was opened before a fork(), and only the parent may use it");
}
