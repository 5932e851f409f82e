/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Hears from the kernel, by userfaultfd, when addresses lose their pages: to munmap(), mremap(),
 * madvise(), brk() or a mapping on top, whoever calls those and however.
 *
 * Such a call waits until the watcher's thread has read its event. So that thread never allocates,
 * and whoever holds the lock must neither allocate nor free. One other thread calls these.
 */

#ifndef MSG_WATCHER_H
#define MSG_WATCHER_H

#include "os.h"

#define KNOWN_MAPPINGS 32

struct span {
	uintptr_t start;
	uintptr_t end;
};

struct known_mapping {
	struct span span;
	bool watched; /* or else it cannot be */
};

/* Starts zeroed but for the first two. */
struct watcher {
	pthread_mutex_t lock;
	/* On its thread, with the lock held. */
	void (*changed)(struct watcher *watcher, struct span span);

	bool running;
	int events;
	int stop;
	pthread_t thread;
	/* These only spare a reading of /proc, and may be out of date. */
	struct known_mapping known[KNOWN_MAPPINGS];
	unsigned int known_count;
	atomic_bool unmapped; /* something has been, since */
};

/* False if this memory cannot be watched. The first success starts the thread. */
bool tmsg_watcher_add(struct watcher *watcher, struct span span);
/* Whether another thread has made a change that the next holder of the lock may not see. */
bool tmsg_watcher_is_behind(const struct watcher *watcher);
/* Has it look again at memory that could not be watched. */
void tmsg_watcher_forget(struct watcher *watcher);
void tmsg_watcher_stop(struct watcher *watcher);

static inline bool
span_holds(struct span outer, struct span inner)
{
	return outer.start <= inner.start && inner.end <= outer.end;
}

#endif /* MSG_WATCHER_H */
