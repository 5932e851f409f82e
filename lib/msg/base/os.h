/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Clocks, sleeping, threads and error text. Any thread may call these. */

#ifndef MSG_OS_H
#define MSG_OS_H

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#define CACHE_LINE 64
#define HOST_ID_SIZE 112
#define NS_PER_MS UINT64_C(1000000)

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define container_of(pointer, type, member) ((type *)(((char *)(pointer)) - offsetof(type, member)))

/* Sets the line that tack_msg_error() gives, and returns the error. */
int tmsg_fail(int error, const char *format, ...) __attribute__((format(printf, 2, 3), cold));

/* The same, with the error's own text after a colon. */
int tmsg_fail_system(int error, const char *what) __attribute__((cold));

/* The failure of a call on a context that a forked child has inherited. */
int tmsg_fail_inherited(void) __attribute__((cold));

/* Sleeps while the word, which may be shared with other processes, holds this value. */
void tmsg_futex_wait(_Atomic uint32_t *word, uint32_t value, int timeout_ms);
void tmsg_futex_wake(_Atomic uint32_t *word);

/* Wakes whoever polls a pipe. */
void tmsg_bell_ring(int bell);

/* The CPUs on which this thread may run. */
void tmsg_own_cpus(cpu_set_t *cpus);

/* A number that no other context is likely to have. */
uint64_t tmsg_nonce(void);

/* The name tells containers apart, and the boot id machines that share a name. */
void tmsg_identify_host(char host[HOST_ID_SIZE]);

/* Starts a thread that takes no signals, on one CPU if cpu is not negative. */
int tmsg_thread_start(pthread_t *thread, void *(*run)(void *), void *argument, int cpu);

/* Zeroed private pages that cost nothing until touched, or NULL. */
void *tmsg_pages(size_t size);
void tmsg_pages_free(void *pages, size_t size);

/* Rounds up to whole pages, at least one. */
size_t tmsg_whole_pages(size_t size);

static inline uint64_t
clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * 1000 * NS_PER_MS + now.tv_nsec;
}

static inline uint64_t
now_ns(void)
{
	return clock_ns(CLOCK_MONOTONIC);
}

/*
 * The sleeper sets the word, then looks for work once more; the waker publishes work, then calls.
 */
static inline void
wake_if_asleep(_Atomic uint32_t *asleep)
{
	if (unlikely(atomic_load(asleep) != 0) && atomic_exchange(asleep, 0) != 0)
		tmsg_futex_wake(asleep);
}

/* memcpy() without a call for the commonest lengths, and with no demands on an empty buffer. */
static inline void
copy_bytes(void *dst, const void *src, size_t length)
{
	if (length >= 8 && length <= 16) {
		memcpy(dst, src, 8);
		if (length > 8)
			memcpy((char *)dst + length - 8, (const char *)src + length - 8, 8);
	} else if (length != 0) {
		memcpy(dst, src, length);
	}
}

static inline bool
range_fits(uint64_t offset, uint64_t length, uint64_t size)
{
	return offset <= size && length <= size - offset;
}

#endif /* MSG_OS_H */
