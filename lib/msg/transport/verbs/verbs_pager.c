/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Views of remote windows over verbs. A view is local memory whose pages a thread fetches on a
 * fault; a twin keeps them as they came. A fence writes back the bytes that differ, so writers of
 * one page do not undo each other, and drops the pages. Without userfaultfd, or if its pages are
 * locked, a view is fetched whole instead, at first and after each fence.
 *
 * The caller, the engine and that thread all come here. The faulting thread may be the engine, so
 * the pager has its own queue pairs. One lock guards it all; its holder touches only pages that are
 * present.
 */

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "verbs.h"

#define BOUNCE_SIZE ((size_t)64 << 10) /* at least a page */

struct view {
	LIST_ENTRY(view) entry;
	struct window_memory *window;
	int peer;
	int error;     /* it is lost, and all later fences say so */
	size_t length; /* of the part */
	size_t span;   /* in whole pages */
	char *memory;  /* the twin follows it */
	bool faults;
	bool present[];
};

struct pager {
	struct endpoint *endpoint;
	pthread_mutex_t lock;
	LIST_HEAD(, view) views;
	size_t page;
	char *bounce;
	struct region *region;
	unsigned int in_flight;
	int faults; /* the userfaultfd; -1 if there is none, and so no thread */
	int stop;
	pthread_t thread;
};

static void
await_all(struct pager *pager, struct view *view)
{
	struct verbs *verbs = pager->endpoint->state;
	struct ibv_wc wc;

	while (pager->in_flight > 0) {
		int count = ibv_poll_cq(verbs->pager_cq, 1, &wc);

		if (count == 0) {
			sched_yield();
			continue;
		}
		pager->in_flight--;
		if (count < 0 || wc.status != IBV_WC_SUCCESS)
			view->error = -ECONNRESET;
	}
}

/* Moves bytes between an offset in the part and the same place, modulo its size, in the bounce. */
static void
post(struct pager *pager, struct view *view, enum ibv_wr_opcode opcode, size_t at, size_t length)
{
	const struct part_address *part = &view->window->parts[view->peer].address;
	struct verbs *verbs = pager->endpoint->state;
	struct ibv_sge local = { (uintptr_t)pager->bounce + at % BOUNCE_SIZE, length,
				 pager->region->mrs[0]->lkey };
	struct ibv_send_wr *bad, wr = {
		.opcode = opcode,
		.sg_list = &local,
		.num_sge = 1,
		.wr.rdma = { part->base + at, part->keys[0] },
	};

	if (pager->in_flight == VERBS_PEER_WORKS)
		await_all(pager, view);
	if (ibv_post_send(verbs->peers[view->peer].pager_lane, &wr, &bad) == 0)
		pager->in_flight++;
	else
		view->error = -EIO;
}

/* Fetches whole pages into the twin. What cannot be had reads as zeroes. */
static char *
fetch(struct pager *pager, struct view *view, size_t at, size_t length)
{
	char *bytes = pager->bounce + at % BOUNCE_SIZE;

	memset(bytes, 0, length);
	if (at < view->length && view->error == 0)
		post(pager, view, IBV_WR_RDMA_READ, at, MIN(length, view->length - at));
	await_all(pager, view);
	memset(&view->present[at / pager->page], true, length / pager->page);
	return memcpy(view->memory + view->span + at, bytes, length);
}

static void
fetch_whole(struct pager *pager, struct view *view)
{
	for (size_t at = 0; at < view->span; at += BOUNCE_SIZE) {
		size_t length = MIN(BOUNCE_SIZE, view->span - at);

		memcpy(view->memory + at, fetch(pager, view, at, length), length);
	}
}

static void
serve_fault(struct pager *pager, uintptr_t address)
{
	struct uffdio_copy copy = { .dst = address - address % pager->page, .len = pager->page };
	struct uffdio_range range = { copy.dst, copy.len };
	struct view *view;

	pthread_mutex_lock(&pager->lock);
	LIST_FOREACH(view, &pager->views, entry) {
		size_t at = copy.dst - (uintptr_t)view->memory;

		if (at >= view->span)
			continue;
		if (!view->present[at / pager->page]) {
			fetch(pager, view, at, pager->page);
			pager->endpoint->page_faults++;
		}
		copy.src = (uintptr_t)view->memory + view->span + at;
		/* Two threads may have faulted on the page. */
		if (ioctl(pager->faults, UFFDIO_COPY, &copy) == 0)
			break;
		view->present[at / pager->page] = errno == EEXIST;
		ioctl(pager->faults, UFFDIO_WAKE, &range);
	}
	pthread_mutex_unlock(&pager->lock);
}

static void *
serve_faults(void *argument)
{
	struct pager *pager = argument;
	struct pollfd fds[] = { { pager->faults, POLLIN, 0 }, { pager->stop, POLLIN, 0 } };
	struct uffd_msg event;

	pthread_setname_np(pthread_self(), "tack-msg-pager");
	while (poll(fds, 2, -1) < 0 || fds[1].revents == 0)
		if (read(pager->faults, &event, sizeof(event)) == sizeof(event) &&
		    event.event == UFFD_EVENT_PAGEFAULT)
			serve_fault(pager, event.arg.pagefault.address);
	return NULL;
}

static void
start_serving(struct pager *pager)
{
	const int flags = O_CLOEXEC | O_NONBLOCK;
	struct uffdio_api api = { .api = UFFD_API };

	pager->faults = (int)syscall(SYS_userfaultfd, flags);
	/* Most kernels allow an ordinary user only the faults of plain loads and stores. */
	if (pager->faults < 0)
		pager->faults = (int)syscall(SYS_userfaultfd, flags | UFFD_USER_MODE_ONLY);
	if (pager->faults < 0)
		return;
	pager->stop = eventfd(0, EFD_CLOEXEC);
	if (pager->stop >= 0 && ioctl(pager->faults, UFFDIO_API, &api) == 0 &&
	    tmsg_thread_start(&pager->thread, serve_faults, pager, -1) == 0)
		return;
	if (pager->stop >= 0)
		close(pager->stop);
	close(pager->faults);
	pager->faults = -1;
}

static int
start(struct pager *pager)
{
	if (pager->bounce == NULL)
		pager->bounce = tmsg_pages(BOUNCE_SIZE);
	if (pager->bounce != NULL)
		pager->region = tmsg_region_create(pager->endpoint->state, pager->bounce,
						   BOUNCE_SIZE, IBV_ACCESS_LOCAL_WRITE);
	if (pager->region == NULL)
		return tmsg_fail_system(-errno, "cannot register a buffer for pages");
	if (pager->endpoint->options->page_faults)
		start_serving(pager);
	return 0;
}

static struct view *
view_create(struct pager *pager, struct window_memory *window, int peer)
{
	size_t span = tmsg_whole_pages(window->parts[peer].size);
	struct view *view = calloc(1, sizeof(*view) + span / pager->page * sizeof(bool));
	char *memory = tmsg_pages(2 * span);
	struct uffdio_register missing = { .range = { (uintptr_t)memory, span },
					   .mode = UFFDIO_REGISTER_MODE_MISSING };

	if (view == NULL || memory == NULL) {
		tmsg_pages_free(memory, 2 * span);
		free(view);
		return NULL;
	}
	view->window = window;
	view->peer = peer;
	view->length = window->parts[peer].size;
	view->span = span;
	view->memory = memory;
	/* Nobody would serve a child's faults, and it would read zeroes. */
	madvise(memory, 2 * span, MADV_DONTFORK);
	/* Under mlockall() pages are there from the start, and cannot be dropped. */
	view->faults = pager->faults >= 0 && madvise(memory, span, MADV_DONTNEED) == 0 &&
		       ioctl(pager->faults, UFFDIO_REGISTER, &missing) == 0;
	if (!view->faults)
		fetch_whole(pager, view);
	LIST_INSERT_HEAD(&pager->views, view, entry);
	return view;
}

static struct pager *
lock_pager(const struct endpoint *self)
{
	struct pager *pager = ((struct verbs *)self->state)->pager;

	pthread_mutex_lock(&pager->lock);
	return pager;
}

int
tmsg_pager_view(struct endpoint *self, struct window_memory *window, int peer, void **memory)
{
	struct pager *pager = lock_pager(self);
	int error = pager->region == NULL ? start(pager) : 0;
	struct view *view;

	LIST_FOREACH(view, &pager->views, entry)
		if (view->window == window && view->peer == peer)
			break;
	if (view == NULL && error == 0)
		view = view_create(pager, window, peer);
	if (view != NULL)
		*memory = view->memory;
	else if (error == 0)
		error = tmsg_fail_system(-ENOMEM, "cannot make a view of the window");
	pthread_mutex_unlock(&pager->lock);
	return error;
}

/* False if the page was not changed. */
static bool
write_back_page(struct pager *pager, struct view *view, size_t at)
{
	const char *now = view->memory, *then = view->memory + view->span;
	size_t end = MIN(at + pager->page, view->length);

	if (memcmp(now + at, then + at, end - at) == 0)
		return false;
	memcpy(pager->bounce + at % BOUNCE_SIZE, now + at, end - at);
	while (at < end) {
		size_t first = at;

		while (at < end && now[at] != then[at])
			at++;
		if (at > first)
			post(pager, view, IBV_WR_RDMA_WRITE, first, at - first);
		pager->endpoint->stats->page_writeback += at - first;
		at++;
	}
	await_all(pager, view);
	return true;
}

/* Pages that have been locked since the view was made cannot be dropped, so it stops faulting. */
static void
drop_pages(struct pager *pager, struct view *view)
{
	struct uffdio_range range = { (uintptr_t)view->memory, view->span };

	if (madvise(view->memory, 2 * view->span, MADV_DONTNEED) == 0)
		memset(view->present, false, view->span / pager->page);
	else if (ioctl(pager->faults, UFFDIO_UNREGISTER, &range) == 0)
		view->faults = false;
	else
		view->error = -errno;
}

static int
sync_view(struct pager *pager, struct view *view)
{
	bool wrote = false;

	for (size_t at = 0; at < view->length; at += pager->page)
		if (view->present[at / pager->page] && write_back_page(pager, view, at))
			wrote = true;
	/* Only a read behind them shows that writes have reached the target's memory. */
	if (wrote) {
		post(pager, view, IBV_WR_RDMA_READ, 0, 1);
		await_all(pager, view);
	}
	if (view->faults)
		drop_pages(pager, view);
	if (!view->faults && view->error == 0)
		fetch_whole(pager, view);
	return view->error;
}

int
tmsg_pager_sync(struct endpoint *self, struct window_memory *window)
{
	struct pager *pager = lock_pager(self);
	struct view *view;
	int first = 0;

	LIST_FOREACH(view, &pager->views, entry) {
		int error = view->window == window ? sync_view(pager, view) : 0;

		first = first != 0 ? first : error;
	}
	pthread_mutex_unlock(&pager->lock);
	return first;
}

void
tmsg_pager_forget(struct endpoint *self, struct window_memory *window)
{
	struct pager *pager = lock_pager(self);
	struct view *view, *next;

	for (view = LIST_FIRST(&pager->views); view != NULL; view = next) {
		next = LIST_NEXT(view, entry);
		if (view->window != window)
			continue;
		LIST_REMOVE(view, entry);
		tmsg_pages_free(view->memory, 2 * view->span);
		free(view);
	}
	pthread_mutex_unlock(&pager->lock);
}

struct pager *
tmsg_pager_create(struct endpoint *self)
{
	struct pager *pager = malloc(sizeof(*pager));

	if (pager != NULL)
		*pager = (struct pager){
			.endpoint = self,
			.lock = PTHREAD_MUTEX_INITIALIZER,
			.page = tmsg_whole_pages(1),
			.faults = -1,
		};
	return pager;
}

void
tmsg_pager_destroy(struct pager *pager)
{
	if (pager == NULL)
		return;
	if (pager->faults >= 0) {
		eventfd_write(pager->stop, 1);
		pthread_join(pager->thread, NULL);
		close(pager->stop);
		close(pager->faults);
	}
	tmsg_region_destroy(pager->region);
	tmsg_pages_free(pager->bounce, BOUNCE_SIZE);
	free(pager);
}
