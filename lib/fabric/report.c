/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Telling the program of what has ended, or failed. provider.h has the threading rules. */

#include <sys/eventfd.h>

#include "provider.h"

/* info.c fills in the rest. */
struct fi_provider tfi_provider = { .version = FI_VERSION(0, 1), .name = "tack" };

ssize_t
tfi_unsupported(void)
{
	return -FI_ENOSYS;
}

int
tfi_failed(int error)
{
	if (error != -FI_EAGAIN)
		FI_WARN(&tfi_provider, FI_LOG_CORE, "%s\n", tack_msg_error());
	return error;
}

void
tfi_wake(struct waiter *waiter)
{
	waiter->armed = false;
	eventfd_write(waiter->signal, 1);
}

bool
tfi_queue_grow(struct queue *queue)
{
	size_t room = 2 * (queue->mask + 1), used = 0;
	struct report *larger = calloc(room, sizeof(*larger));

	if (larger == NULL) {
		queue->overrun = true;
		return false;
	}
	while (queue->head != queue->tail)
		larger[used++] = queue->reports[queue->head++ & queue->mask];
	free(queue->reports);
	queue->reports = larger;
	queue->mask = room - 1;
	queue->head = 0;
	queue->tail = used;
	return true;
}

void
tfi_count(struct counter *counter, int error)
{
	if (counter == NULL)
		return;
	if (error != 0)
		counter->errors++;
	else
		counter->value++;
	if (counter->waiter.armed)
		tfi_wake(&counter->waiter);
}

static enum counted
counted_as(uint64_t flags)
{
	if ((flags & (FI_SEND | FI_RECV)) != 0)
		return (flags & FI_SEND) != 0 ? COUNT_SEND : COUNT_RECV;
	if ((flags & (FI_READ | FI_WRITE)) != 0)
		return (flags & FI_READ) != 0 ? COUNT_READ : COUNT_WRITE;
	return (flags & FI_REMOTE_READ) != 0 ? COUNT_REMOTE_READ : COUNT_REMOTE_WRITE;
}

void
tfi_report(struct endpoint *endpoint, const struct report *report, bool wanted)
{
	uint64_t flags = report->entry.flags;
	struct queue *queue = (flags & (FI_SEND | FI_READ | FI_WRITE)) != 0 ? endpoint->tx.queue
									    : endpoint->rx.queue;
	struct report *place;

	if ((flags & FI_PEEK) == 0)
		tfi_count(endpoint->counters[counted_as(flags)], report->error);
	if (queue == NULL || (!wanted && report->error == 0) || (place = report_new(queue)) == NULL)
		return;
	*place = *report;
	place->entry.flags &= ~FI_PEEK;
}
