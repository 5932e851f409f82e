/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* watcher.h has the purpose and the threading rules. */

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tack_shm.h"
#include "watcher.h"

/* Only a sign of Linux 5.18 or later, which is sure to count the changes that are under way. */
#ifndef UFFD_FEATURE_EXACT_ADDRESS
#define UFFD_FEATURE_EXACT_ADDRESS (1 << 11)
#endif

static void
report(struct watcher *watcher, const struct uffd_msg *event)
{
	struct span span = { event->arg.remove.start, event->arg.remove.end };

	if (event->event == UFFD_EVENT_REMAP)
		span = (struct span){ event->arg.remap.from,
				      event->arg.remap.from + event->arg.remap.len };
	if (event->event != UFFD_EVENT_REMOVE)
		watcher->unmapped = true;
	watcher->changed(watcher, span);
}

/* Its system calls are bare, since a preloaded library's might allocate. */
static void *
listen_for_changes(void *argument)
{
	struct watcher *watcher = argument;
	struct pollfd fds[] = { { watcher->stop, POLLIN, 0 }, { watcher->events, POLLIN, 0 } };
	struct uffd_msg event;

	pthread_setname_np(pthread_self(), "tack-msg-watch");
	while (syscall(SYS_ppoll, fds, 2, NULL, NULL, 0) < 0 || fds[0].revents == 0) {
		/* The reading lets the changer go on, so the lock comes first. */
		pthread_mutex_lock(&watcher->lock);
		while (syscall(SYS_read, watcher->events, &event, sizeof(event)) == sizeof(event))
			report(watcher, &event);
		pthread_mutex_unlock(&watcher->lock);
	}
	/* A thread that ends drops its stack's pages, and must not wait for itself to hear that. */
	syscall(SYS_close, watcher->events);
	return NULL;
}

static bool
start(struct watcher *watcher)
{
	struct uffdio_api api = {
		.api = UFFD_API,
		.features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP |
			    UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EXACT_ADDRESS,
	};

	/* A child's copy would keep our memory watched, with nobody to listen. */
	watcher->events = tack_shm_close_on_fork(
		(int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY));
	if (watcher->events < 0)
		return false;
	watcher->stop = eventfd(0, EFD_CLOEXEC);
	watcher->running =
		watcher->stop >= 0 && ioctl(watcher->events, UFFDIO_API, &api) == 0 &&
		tmsg_thread_start(&watcher->thread, listen_for_changes, watcher, -1) == 0;
	if (!watcher->running)
		tack_shm_fds_close(&(struct tack_shm_fds){ 2, { watcher->events, watcher->stop } });
	return watcher->running;
}

/* No page is ever protected, so no fault comes of this. */
static bool
subscribe(const struct watcher *watcher, struct span span)
{
	struct uffdio_register request = { .range = { span.start, span.end - span.start },
					   .mode = UFFDIO_REGISTER_MODE_WP };

	return ioctl(watcher->events, UFFDIO_REGISTER, &request) == 0;
}

/*
 * Finds the mappings that hold a span. Only private anonymous ones will do, since a file can lose
 * its pages with no event. They are watched whole: that of a part would be split in two, and the
 * program's mremap() of it would then fail.
 */
static struct known_mapping
survey(struct span span)
{
	static const char anonymous[] = " rw-p 00000000 00:00 0 ";
	FILE *maps = fopen("/proc/thread-self/maps", "re");
	struct known_mapping found = { { span.start, span.start }, true };
	char *line = NULL, *rest;
	size_t size = 0;

	while (maps != NULL && found.span.end < span.end && getline(&line, &size, maps) > 0) {
		uintptr_t start = strtoul(line, &rest, 16), end = strtoul(rest + 1, &rest, 16);

		if (end <= span.start)
			continue;
		found.watched &=
			start <= found.span.end && strncmp(rest, anonymous, strlen(anonymous)) == 0;
		found.span = (struct span){ MIN(start, found.span.start), end };
	}
	free(line);
	if (maps != NULL)
		fclose(maps);
	return found.span.end >= span.end ? found : (struct known_mapping){ span, false };
}

bool
tmsg_watcher_add(struct watcher *watcher, struct span span)
{
	size_t page = tmsg_whole_pages(1);
	struct known_mapping found;

	if (!watcher->running && !start(watcher))
		return false;
	if (atomic_exchange(&watcher->unmapped, false))
		tmsg_watcher_forget(watcher);
	span = (struct span){ span.start / page * page, roundup(span.end, page) };
	for (unsigned int i = 0; i < MIN(watcher->known_count, KNOWN_MAPPINGS); i++)
		if (span_holds(watcher->known[i].span, span))
			return watcher->known[i].watched && subscribe(watcher, span);
	found = survey(span);
	found.watched = found.watched && subscribe(watcher, found.span);
	watcher->known[watcher->known_count++ % KNOWN_MAPPINGS] = found;
	return found.watched;
}

/*
 * The kernel frees addresses before it tells of that, so a third thread may have mapped them anew.
 * Meanwhile it refuses this request, which is otherwise just invalid.
 */
bool
tmsg_watcher_is_behind(const struct watcher *watcher)
{
	struct uffdio_writeprotect nothing = { 0 };

	return watcher->running && ioctl(watcher->events, UFFDIO_WRITEPROTECT, &nothing) != 0 &&
	       errno != EINVAL;
}

void
tmsg_watcher_forget(struct watcher *watcher)
{
	watcher->known_count = 0;
}

void
tmsg_watcher_stop(struct watcher *watcher)
{
	if (!watcher->running)
		return;
	eventfd_write(watcher->stop, 1);
	pthread_join(watcher->thread, NULL);
	close(watcher->stop);
	watcher->running = false;
}
