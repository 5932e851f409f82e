/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Turning the library's completions into the program's, and sleeping. provider.h has the threading
 * rules. */

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "provider.h"

/* Requests and multi-receives take one message for each poll of the library. */
#define MOST_POLLS 32
#define SPIN_US 200
/* From so many ranks on, what a peer has left behind does not keep its rank. */
#define RANKS_SHORT (TACK_MSG_MAX_RANKS / 4)

static inline void
describe(const struct pending *receive, const struct tack_msg_completion *done,
	 struct fi_cq_tagged_entry *entry)
{
	entry->op_context = receive->context;
	entry->flags = receive->flags | data_flag_of(done);
	entry->len = MIN(done->length, receive->length);
	entry->buf = receive->iov_count != 0 ? receive->iov[0].iov_base : receive->bytes;
	entry->data = done->data;
	entry->tag = done->tag;
}

static void
report_receive(struct endpoint *endpoint, const struct pending *receive,
	       const struct tack_msg_completion *done)
{
	struct report report = { .error = -done->status,
				 .source = done->peer >= 0 ? endpoint->partners[done->peer].source
							   : FI_ADDR_NOTAVAIL };

	describe(receive, done, &report.entry);
	if (done->status == -EMSGSIZE) {
		report.error = FI_ETRUNC;
		report.overflow = done->length - receive->length;
	}
	tfi_report(endpoint, &report, receive->wanted || (receive->flags & FI_MULTI_RECV) != 0);
}

static void
end_receive(struct endpoint *endpoint, struct pending *receive,
	    const struct tack_msg_completion *done)
{
	if (receive->iov_count != 0 && (done->status == 0 || done->status == -EMSGSIZE))
		tfi_scatter(receive->iov, receive->iov_count, receive->copy, done->length);
	report_receive(endpoint, receive, done);
	TAILQ_REMOVE(&endpoint->receives, receive, entry);
	pending_free(endpoint, receive);
}

/* Does the same for the commonest receive, straight into the entries that the program is reading.
 */
static inline __attribute__((always_inline)) bool
end_receive_quickly(struct endpoint *endpoint, const struct tack_msg_completion *done)
{
	struct pending *receive = (struct pending *)(uintptr_t)done->user_data;
	struct queue *queue = endpoint->rx.queue;

	if (receive->kind != PENDING_RECEIVE || done->status != 0 || receive->copy != NULL ||
	    (TACK_MSG_LABEL(done->flags) & LABEL_FLUSHED) != 0 || !receive->wanted ||
	    endpoint->counters[COUNT_RECV] != NULL || queue == NULL ||
	    queue->outlet == queue->outlet_end || queue->head != queue->tail)
		return false;
	TAILQ_REMOVE(&endpoint->receives, receive, entry);
	pending_free(endpoint, receive);
	describe(receive, done, queue->outlet++);
	return true;
}

/* A failure gives the buffer back too. */
static void
advance_multi(struct endpoint *endpoint, struct pending *multi,
	      const struct tack_msg_completion *done)
{
	size_t used = MIN(done->length, multi->length);
	bool last = done->status != 0 || multi->error != 0 ||
		    multi->length - used < MAX(endpoint->min_multi, 1);

	if (last)
		multi->flags |= FI_MULTI_RECV;
	report_receive(endpoint, multi, done);
	multi->bytes += used;
	multi->length -= used;
	if (last) {
		TAILQ_REMOVE(&endpoint->multis, multi, entry);
		pending_free(endpoint, multi);
	}
}

static void
end_part(struct endpoint *endpoint, struct pending *pending, const struct tack_msg_completion *done)
{
	struct report report = { .entry = { .op_context = pending->context,
					    .flags = pending->flags },
				 .source = FI_ADDR_NOTAVAIL };

	/* Only a reply has data here. */
	if (pending->error == 0)
		pending->error = done->status != 0 ? -done->status : (int)done->data;
	if (pending->parts != 0)
		return;
	if (pending->iov_count != 0 && pending->error == 0)
		tfi_scatter(pending->iov, pending->iov_count, pending->copy, pending->length);
	if ((pending->flags & FI_SEND) == 0)
		endpoint->requests--;
	report.error = pending->error;
	tfi_report(endpoint, &report, pending->wanted);
	pending_free(endpoint, pending);
}

/* True if it has taken away a receive that is to be posted again. */
static bool
dispatch(struct endpoint *endpoint, const struct tack_msg_completion *done)
{
	struct pending *pending = (struct pending *)(uintptr_t)done->user_data;
	enum pending_kind kind = pending->kind;

	pending->parts--;
	if ((TACK_MSG_LABEL(done->flags) & LABEL_FLUSHED) != 0)
		tfi_acknowledge(endpoint, done->peer, false);
	if (kind == PENDING_RECEIVE) {
		end_receive(endpoint, pending, done);
	} else if (kind == PENDING_SEND) {
		end_part(endpoint, pending, done);
	} else if (kind == PENDING_MULTI) {
		advance_multi(endpoint, pending, done);
	} else if (pending->parts == 0) {
		if (kind == PENDING_TARGET)
			tfi_target_done(endpoint, pending, done->status);
		if (kind == PENDING_SERVICE) {
			endpoint->listening = false;
			tfi_serve(endpoint, done);
		}
		pending_free(endpoint, pending);
	}
	return kind == PENDING_MULTI || kind == PENDING_SERVICE;
}

/* A receive that is always posted would slow the matching of all others. */
static void
look_for_requests(struct endpoint *endpoint)
{
	struct tack_msg_op op;

	prep_own_receive(&op, TACK_MSG_ANY_SOURCE, TAG_REQUEST, NULL, 0);
	if (tack_msg_claim(endpoint->msg, &op, NULL, NULL) > 0)
		tfi_listen(endpoint);
}

static void
post_again(struct endpoint *endpoint)
{
	tfi_post_multis(endpoint);
	if (endpoint->inbox != NULL)
		tfi_listen(endpoint);
}

static bool
waits_behind_multi(const struct endpoint *endpoint, int rank)
{
	const struct pending *receive;

	TAILQ_FOREACH(receive, &endpoint->multis, entry)
		if (receive->peer == rank)
			break;
	return receive != NULL;
}

void
tfi_reap(struct endpoint *endpoint)
{
	int size = tack_msg_size(endpoint->msg);

	for (int rank = 1; rank < size; rank++) {
		struct partner *partner = &endpoint->partners[rank];

		if (partner->slots != 0 || tack_msg_peer_transport(endpoint->msg, rank) == NULL ||
		    waits_behind_multi(endpoint, rank))
			continue;
		if (tack_msg_reap_peer(endpoint->msg, rank) == rank)
			*partner = (struct partner){ .source = FI_ADDR_NOTAVAIL };
		else if (partner->removed && size >= RANKS_SHORT &&
			 tack_msg_peer_status(endpoint->msg, rank) != 0)
			tfi_discard_all(endpoint, rank);
	}
}

void
tfi_do_chores(struct endpoint *endpoint)
{
	if (endpoint->inbox == NULL)
		look_for_requests(endpoint);
	post_again(endpoint);
	tfi_reap(endpoint);
}

static __attribute__((noinline)) void
digest_from(struct endpoint *endpoint, struct tack_msg_completion *done, int first, int count)
{
	for (int polls = 1;; polls++, first = 0) {
		bool again = count == POLL_BATCH;

		for (int i = first; i < count; i++)
			again |= !end_receive_quickly(endpoint, &done[i]) &&
				 dispatch(endpoint, &done[i]);
		if (!again)
			return;
		post_again(endpoint);
		if (polls == MOST_POLLS)
			return;
		count = tack_msg_poll(endpoint->msg, done, POLL_BATCH);
	}
}

void
tfi_digest(struct endpoint *endpoint, struct tack_msg_completion done[POLL_BATCH], int count)
{
	int i = 0;

	while (i < count && end_receive_quickly(endpoint, &done[i]))
		i++;
	if (i < count || count == POLL_BATCH)
		digest_from(endpoint, done, i, count);
}

void
tfi_progress(struct domain *domain)
{
	poll_domain(domain);
}

int
tfi_waiter_open(struct waiter *waiter, const struct domain *domain, enum fi_wait_obj kind)
{
	struct epoll_event readable = { .events = EPOLLIN };

	*waiter = (struct waiter){ .events = -1, .signal = -1 };
	if (kind == FI_WAIT_NONE)
		return 0;
	if (kind != FI_WAIT_UNSPEC && kind != FI_WAIT_FD && kind != FI_WAIT_YIELD)
		return -FI_ENOSYS;
	waiter->events = epoll_create1(EPOLL_CLOEXEC);
	if (waiter->events >= 0)
		waiter->signal = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (waiter->signal < 0 ||
	    epoll_ctl(waiter->events, EPOLL_CTL_ADD, waiter->signal, &readable) != 0 ||
	    epoll_ctl(waiter->events, EPOLL_CTL_ADD, domain->events, &readable) != 0)
		return -errno;
	return 0;
}

void
tfi_waiter_close(const struct waiter *waiter)
{
	if (waiter->events >= 0)
		close(waiter->events);
	if (waiter->signal >= 0)
		close(waiter->signal);
}

int
tfi_waiter_control(const struct waiter *waiter, int command, void *argument)
{
	if (command == FI_GETWAITOBJ)
		*(enum fi_wait_obj *)argument = waiter->events >= 0 ? FI_WAIT_FD : FI_WAIT_NONE;
	else if (command == FI_GETWAIT && waiter->events >= 0)
		*(int *)argument = waiter->events;
	else
		return command == FI_GETWAIT ? -FI_ENODATA : -FI_ENOSYS;
	return 0;
}

bool
tfi_arm(struct domain *domain, struct waiter *waiter)
{
	struct endpoint *endpoint;
	eventfd_t signals;

	eventfd_read(waiter->signal, &signals);
	waiter->armed = true;
	LIST_FOREACH(endpoint, &domain->endpoints, in_domain) {
		tfi_do_chores(endpoint);
		if (tack_msg_arm(endpoint->msg) != 0)
			return false;
	}
	return true;
}

static int64_t
now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

bool
tfi_wait(struct domain *domain, struct waiter *waiter, bool (*holds)(const void *),
	 const void *subject, int timeout_ms)
{
	int64_t began = now_us();

	for (tfi_progress(domain); !holds(subject); tfi_progress(domain)) {
		int64_t waited = now_us() - began, left = timeout_ms * INT64_C(1000) - waited;
		bool sleeps;

		if (timeout_ms >= 0 && left <= 0)
			return false;
		sleeps = waited >= SPIN_US && waiter->events >= 0 && tfi_arm(domain, waiter) &&
			 !holds(subject);
		domain_unlock(domain);
		if (sleeps)
			poll(&(struct pollfd){ waiter->events, POLLIN, 0 }, 1,
			     timeout_ms < 0 ? -1 : (int)howmany(left, 1000));
		domain_lock(domain);
	}
	return true;
}

bool
tfi_wait_alone(struct domain *domain, bool (*holds)(const void *), const void *subject,
	       int timeout_ms)
{
	struct waiter waiter;
	bool held;

	if (tfi_waiter_open(&waiter, domain, FI_WAIT_FD) != 0) {
		tfi_waiter_close(&waiter);
		tfi_waiter_open(&waiter, domain, FI_WAIT_NONE);
	}
	held = tfi_wait(domain, &waiter, holds, subject, timeout_ms);
	tfi_waiter_close(&waiter);
	return held;
}
