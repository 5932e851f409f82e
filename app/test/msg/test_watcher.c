/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The watcher of memory, in the cases that need a second thread or process. */

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "watcher.h"

#define SIZE ((size_t)1 << 20)

static struct watcher watcher;
static struct span heard, watched;
static pthread_barrier_t locked;

static void
hear(struct watcher *unused, struct span span)
{
	(void)unused;
	if (span.start == watched.start)
		heard = span;
}

static void
watch_new_memory(void)
{
	char *memory = tmsg_pages(SIZE);

	alarm(60);
	watcher = (struct watcher){ .lock = PTHREAD_MUTEX_INITIALIZER, .changed = hear };
	watched = (struct span){ (uintptr_t)memory, (uintptr_t)memory + SIZE };
	if (tmsg_watcher_add(&watcher, watched))
		return;
	assert_false(watcher.running);
	print_message("needs userfaultfd, and Linux 5.18\n");
	skip();
}

static void *
unmap_later(void *unused)
{
	pthread_barrier_wait(&locked);
	pthread_barrier_wait(&locked);
	syscall(SYS_munmap, watched.start, SIZE);
	return unused;
}

static void
a_change_that_is_yet_to_be_heard_shows(void **state)
{
	pthread_t thread;
	bool behind;

	(void)state;
	watch_new_memory();
	assert_false(tmsg_watcher_is_behind(&watcher));
	pthread_barrier_init(&locked, NULL, 2);
	assert_int_equal(pthread_create(&thread, NULL, unmap_later, NULL), 0);
	pthread_barrier_wait(&locked);
	pthread_mutex_lock(&watcher.lock);
	pthread_barrier_wait(&locked);
	while (msync((void *)watched.start, SIZE, MS_ASYNC) == 0)
		sched_yield();
	behind = tmsg_watcher_is_behind(&watcher);
	pthread_mutex_unlock(&watcher.lock);
	pthread_join(thread, NULL);
	assert_true(behind && !tmsg_watcher_is_behind(&watcher));
	tmsg_watcher_stop(&watcher);
	assert_int_equal(heard.end, watched.end);
}

static void
a_child_does_not_keep_memory_watched(void **state)
{
	pid_t child;

	(void)state;
	watch_new_memory();
	child = fork();
	if (child == 0)
		_exit((int)alarm(100) + pause());
	tmsg_watcher_stop(&watcher);
	assert_int_equal(munmap((void *)watched.start, SIZE), 0);
	kill(child, SIGKILL);
	assert_int_equal(waitpid(child, NULL, 0), child);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_change_that_is_yet_to_be_heard_shows),
		cmocka_unit_test(a_child_does_not_keep_memory_watched),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
