/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Event queues. Programs open one as a matter of course, but all that could report to it is done
 * at once here, so it stays empty. Any thread.
 */

#include <poll.h>

#include "provider.h"

static ssize_t
events_sread(struct fid_eq *eq, uint32_t *event, void *entry, size_t room, int timeout_ms,
	     uint64_t flags)
{
	(void)eq, (void)event, (void)entry, (void)room, (void)flags;
	poll(NULL, 0, timeout_ms);
	return -FI_EAGAIN;
}

static ssize_t
events_read(struct fid_eq *eq, uint32_t *event, void *entry, size_t room, uint64_t flags)
{
	return events_sread(eq, event, entry, room, 0, flags);
}

static ssize_t
events_readerr(struct fid_eq *eq, struct fi_eq_err_entry *entry, uint64_t flags)
{
	return events_read(eq, NULL, entry, sizeof(*entry), flags);
}

static const char *
events_strerror(struct fid_eq *eq, int error, const void *data, char *text, size_t room)
{
	(void)eq, (void)data, (void)text, (void)room;
	return fi_strerror(error);
}

static int
events_close(struct fid *fid)
{
	free(fid);
	return 0;
}

static struct fi_ops fid_ops = FID_OPS(events_close, UNSUPPORTED, UNSUPPORTED);

static struct fi_ops_eq events_ops = {
	.size = sizeof(struct fi_ops_eq),
	.read = events_read,
	.readerr = events_readerr,
	.write = UNSUPPORTED,
	.sread = events_sread,
	.strerror = events_strerror,
};

int
tfi_event_queue_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq,
		     void *context)
{
	(void)fabric;
	if ((attr->flags & FI_WRITE) != 0 ||
	    (attr->wait_obj != FI_WAIT_NONE && attr->wait_obj != FI_WAIT_UNSPEC))
		return -FI_ENOSYS;
	*eq = malloc(sizeof(**eq));
	if (*eq == NULL)
		return -FI_ENOMEM;
	**eq = (struct fid_eq){ { FI_CLASS_EQ, context, &fid_ops }, &events_ops };
	return 0;
}
