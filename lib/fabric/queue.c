/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Completion queues, which grow as needed. Errors keep their place among the rest. Any thread. */

#include <stdio.h>
#include <sys/eventfd.h>

#include "provider.h"

#define FIRST_ROOM 256

static inline bool
is_empty(const struct queue *queue)
{
	return queue->head == queue->tail && !queue->overrun;
}

static ssize_t
take_reports(struct queue *queue, char *entries, size_t count, fi_addr_t *sources)
{
	size_t taken = 0;

	for (; queue->head != queue->tail; queue->head++, taken++) {
		const struct report *report = &queue->reports[queue->head & queue->mask];

		if (unlikely(report->error != 0))
			return taken != 0 ? (ssize_t)taken : -FI_EAVAIL;
		if (taken == count)
			return (ssize_t)taken;
		if (likely(queue->entry_size == sizeof(report->entry)))
			((struct fi_cq_tagged_entry *)entries)[taken] = report->entry;
		else
			memcpy(entries + taken * queue->entry_size, &report->entry,
			       queue->entry_size);
		if (sources != NULL)
			sources[taken] = report->source;
	}
	/* Starting over keeps the few entries in use in the cache. */
	queue->head = queue->tail = 0;
	if (taken != 0)
		return (ssize_t)taken;
	return unlikely(queue->overrun) ? -FI_EOVERRUN : -FI_EAGAIN;
}

static ssize_t
queue_readfrom(struct fid_cq *cq, void *entries, size_t count, fi_addr_t *sources)
{
	struct queue *queue = (struct queue *)cq;
	ssize_t taken;

	domain_lock(queue->domain);
	tfi_progress(queue->domain);
	taken = take_reports(queue, entries, count, sources);
	domain_unlock(queue->domain);
	return taken;
}

static inline ssize_t
read_tagged(struct queue *queue, struct fi_cq_tagged_entry *entries, size_t count)
{
	ssize_t taken = is_empty(queue) ? 0 : take_reports(queue, (char *)entries, count, NULL);

	if (unlikely(taken < 0))
		return taken;
	queue->outlet = entries + taken;
	queue->outlet_end = entries + count;
	poll_domain(queue->domain);
	taken = queue->outlet - entries;
	queue->outlet_end = queue->outlet;
	if (taken != 0)
		return taken;
	return is_empty(queue) ? -FI_EAGAIN : take_reports(queue, (char *)entries, count, NULL);
}

static __attribute__((noinline)) ssize_t
poll_and_read(struct queue *queue, void *entries, size_t count)
{
	ssize_t taken;

	if (queue->entry_size != sizeof(*queue->outlet))
		return queue_readfrom(&queue->fid, entries, count, NULL);
	domain_lock(queue->domain);
	taken = read_tagged(queue, entries, count);
	/* Under a lock, the next read may be another thread's. */
	if (!queue->domain->locks)
		queue->just_read = taken > 0;
	domain_unlock(queue->domain);
	return taken;
}

/*
 * Programs read until there is nothing, and only then act on what they got. The read that tells
 * them so need not poll again.
 */
static ssize_t
queue_read(struct fid_cq *cq, void *entries, size_t count)
{
	struct queue *queue = (struct queue *)cq;

	if (!queue->just_read || !is_empty(queue))
		return poll_and_read(queue, entries, count);
	queue->just_read = false;
	return -FI_EAGAIN;
}

/* The structure has grown with libfabric, so this writes only what the program's has. */
static void
describe_error(const struct queue *queue, const struct report *report,
	       struct fi_cq_err_entry *entry)
{
	bool sized = queue->domain->fabric->fid.api_version >= FI_VERSION(1, 5);

	memcpy(entry, &report->entry, sizeof(report->entry));
	entry->olen = report->overflow;
	entry->err = report->error;
	entry->prov_errno = report->error;
	if (sized && entry->err_data_size != 0)
		entry->err_data_size = 0;
	else
		entry->err_data = NULL;
}

static ssize_t
queue_readerr(struct fid_cq *cq, struct fi_cq_err_entry *entry, uint64_t flags)
{
	struct queue *queue = (struct queue *)cq;
	bool found;

	(void)flags;
	domain_lock(queue->domain);
	found = queue->head != queue->tail && queue->reports[queue->head & queue->mask].error != 0;
	if (found)
		describe_error(queue, &queue->reports[queue->head++ & queue->mask], entry);
	domain_unlock(queue->domain);
	return found ? 1 : -FI_EAGAIN;
}

static bool
has_news(const void *subject)
{
	const struct queue *queue = subject;

	return !is_empty(queue) || atomic_load(&queue->signaled);
}

static ssize_t
queue_sreadfrom(struct fid_cq *cq, void *entries, size_t count, fi_addr_t *sources,
		const void *condition, int timeout_ms)
{
	struct queue *queue = (struct queue *)cq;
	ssize_t taken;

	(void)condition;
	if (queue->waiter.events < 0)
		return -FI_ENOSYS;
	domain_lock(queue->domain);
	tfi_wait(queue->domain, &queue->waiter, has_news, queue, timeout_ms);
	atomic_store(&queue->signaled, false);
	taken = take_reports(queue, entries, count, sources);
	domain_unlock(queue->domain);
	return taken;
}

static ssize_t
queue_sread(struct fid_cq *cq, void *entries, size_t count, const void *condition, int timeout_ms)
{
	return queue_sreadfrom(cq, entries, count, NULL, condition, timeout_ms);
}

/* It comes from another thread, even where the domain has no lock. */
static int
queue_signal(struct fid_cq *cq)
{
	struct queue *queue = (struct queue *)cq;

	if (queue->waiter.events < 0)
		return -FI_ENOSYS;
	atomic_store(&queue->signaled, true);
	eventfd_write(queue->waiter.signal, 1);
	return 0;
}

static const char *
queue_strerror(struct fid_cq *cq, int error, const void *data, char *text, size_t room)
{
	const char *why =
		error == FI_ECONNRESET ? "the peer has died or closed" : fi_strerror(error);

	(void)cq;
	(void)data;
	if (text == NULL || room == 0)
		return why;
	snprintf(text, room, "%s", why);
	return text;
}

static int
queue_control(struct fid *fid, int command, void *argument)
{
	return tfi_waiter_control(&((struct queue *)fid)->waiter, command, argument);
}

static int
queue_close(struct fid *fid)
{
	struct queue *queue = (struct queue *)fid;

	if (queue->users != 0)
		return -FI_EBUSY;
	queue->domain->users--;
	tfi_waiter_close(&queue->waiter);
	free(queue->reports);
	free(queue);
	return 0;
}

static struct fi_ops fid_ops = FID_OPS(queue_close, UNSUPPORTED, queue_control);

static struct fi_ops_cq queue_ops = {
	.size = sizeof(struct fi_ops_cq),
	.read = queue_read,
	.readfrom = queue_readfrom,
	.readerr = queue_readerr,
	.sread = queue_sread,
	.sreadfrom = queue_sreadfrom,
	.signal = queue_signal,
	.strerror = queue_strerror,
};

int
tfi_queue_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq,
	       void *context)
{
	static const size_t entry_sizes[] = {
		[FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
		[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
		[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
	};
	struct queue *queue;
	int error;

	if ((unsigned int)attr->format > FI_CQ_FORMAT_TAGGED || (attr->flags & ~FI_AFFINITY) != 0)
		return -FI_EINVAL;
	queue = calloc(1, sizeof(*queue));
	if (queue == NULL)
		return -FI_ENOMEM;
	queue->fid = (struct fid_cq){ { FI_CLASS_CQ, context, &fid_ops }, &queue_ops };
	queue->domain = (struct domain *)domain;
	queue->domain->users++;
	queue->entry_size = entry_sizes[attr->format];
	queue->mask = FIRST_ROOM / 2 - 1;
	error = tfi_waiter_open(&queue->waiter, queue->domain, attr->wait_obj);
	if (error == 0 && !tfi_queue_grow(queue))
		error = -FI_ENOMEM;
	if (error != 0)
		queue_close(&queue->fid.fid);
	else
		*cq = &queue->fid;
	return error;
}
