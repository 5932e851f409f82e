/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Opening, binding and closing endpoints. Any thread. */

#include <errno.h>
#include <sys/epoll.h>

#include "provider.h"

#define MIN_MULTI_RECV 64
#define CLOSE_PATIENCE_MS 10000

static const uint64_t counted_flags[COUNTED] = {
	[COUNT_SEND] = FI_SEND,
	[COUNT_RECV] = FI_RECV,
	[COUNT_READ] = FI_READ,
	[COUNT_WRITE] = FI_WRITE,
	[COUNT_REMOTE_READ] = FI_REMOTE_READ,
	[COUNT_REMOTE_WRITE] = FI_REMOTE_WRITE,
};

static int
bind_side(struct side *side, struct queue *queue, uint64_t flags)
{
	if (side->queue != NULL)
		return -FI_EINVAL;
	side->queue = queue;
	side->forced = (flags & FI_SELECTIVE_COMPLETION) != 0 ? 0 : FI_COMPLETION;
	side->flags |= side->forced;
	queue->users++;
	return 0;
}

static int
bind_counter(struct endpoint *endpoint, struct counter *counter, uint64_t flags)
{
	for (int what = 0; what < COUNTED; what++) {
		if ((flags & counted_flags[what]) == 0)
			continue;
		if (endpoint->counters[what] != NULL)
			return -FI_EINVAL;
		endpoint->counters[what] = counter;
		counter->users++;
	}
	return 0;
}

static int
bind_object(struct endpoint *endpoint, struct fid *other, uint64_t flags)
{
	int error = 0;

	switch (other->fclass) {
	case FI_CLASS_AV:
		if (endpoint->vector != NULL)
			return -FI_EINVAL;
		endpoint->vector = (struct vector *)other;
		endpoint->vector->users++;
		return 0;
	case FI_CLASS_CQ:
		if ((flags & FI_TRANSMIT) != 0)
			error = bind_side(&endpoint->tx, (struct queue *)other, flags);
		if ((flags & FI_RECV) != 0 && error == 0)
			error = bind_side(&endpoint->rx, (struct queue *)other, flags);
		return error;
	case FI_CLASS_CNTR:
		return bind_counter(endpoint, (struct counter *)other, flags);
	case FI_CLASS_EQ:
		return 0;
	default:
		return -FI_EINVAL;
	}
}

static int
endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct endpoint *endpoint = (struct endpoint *)fid;
	int error;

	domain_lock(endpoint->domain);
	error = endpoint->enabled ? -FI_EOPBADSTATE : bind_object(endpoint, other, flags);
	domain_unlock(endpoint->domain);
	return error;
}

static int
enable(struct endpoint *endpoint)
{
	struct epoll_event readable = { .events = EPOLLIN };
	int error = 0;

	if (endpoint->enabled)
		return 0;
	if (endpoint->vector == NULL)
		return -FI_ENOAV;
	for (size_t slot = 0; slot < endpoint->vector->count && error == 0; slot++)
		error = tfi_vector_introduce(endpoint, slot);
	if (error == 0 && ((endpoint->caps & (FI_RMA | FI_ATOMIC)) != 0 ||
			   (endpoint->tx.flags & FI_DELIVERY_COMPLETE) != 0))
		error = tfi_listen(endpoint);
	if (error != 0)
		return error;
	if (epoll_ctl(endpoint->domain->events, EPOLL_CTL_ADD, tack_msg_descriptor(endpoint->msg),
		      &readable) != 0)
		return -errno;
	endpoint->enabled = true;
	LIST_INSERT_HEAD(&endpoint->domain->endpoints, endpoint, in_domain);
	/* A thread that is asleep already has not asked this one to wake it. */
	while (endpoint->domain->locks && tack_msg_arm(endpoint->msg) == -EAGAIN)
		tfi_progress(endpoint->domain);
	return 0;
}

static int
default_flags(struct endpoint *endpoint, bool setting, uint64_t *flags)
{
	bool sending = (*flags & FI_TRANSMIT) != 0;
	struct side *side = sending ? &endpoint->tx : &endpoint->rx;
	uint64_t wanted = *flags & ~(FI_TRANSMIT | FI_RECV);

	if (sending == ((*flags & FI_RECV) != 0))
		return -FI_EINVAL;
	if (setting && (wanted & ~(sending ? TX_FLAGS : RX_FLAGS)) != 0)
		return -FI_EBADFLAGS;
	if (setting)
		side->flags = wanted | side->forced;
	else
		*flags = side->flags;
	return 0;
}

static int
endpoint_control(struct fid *fid, int command, void *argument)
{
	struct endpoint *endpoint = (struct endpoint *)fid;
	int error = -FI_ENOSYS;

	domain_lock(endpoint->domain);
	if (command == FI_ENABLE)
		error = enable(endpoint);
	else if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
		error = default_flags(endpoint, command == FI_SETOPSFLAG, argument);
	domain_unlock(endpoint->domain);
	return error;
}

/* What has come is dropped meanwhile, or two that close would wait for each other. */
static bool
owes_nothing(const void *subject)
{
	struct endpoint *endpoint = (struct endpoint *)subject;

	if (endpoint->owed != 0)
		tfi_discard_all(endpoint, TACK_MSG_ANY_SOURCE);
	return endpoint->owed == 0;
}

/*
 * Injected messages wait here until their receiver has room, closes or dies. If that may be an
 * endpoint of this domain, the program may have to act first.
 */
static bool
deliver_what_is_owed(struct endpoint *endpoint)
{
	struct domain *domain = endpoint->domain;
	bool has_siblings = LIST_NEXT(LIST_FIRST(&domain->endpoints), in_domain) != NULL;

	tfi_do_chores(endpoint);
	if (tfi_wait_alone(domain, owes_nothing, endpoint, has_siblings ? CLOSE_PATIENCE_MS : -1))
		return true;
	FI_WARN(&tfi_provider, FI_LOG_EP_CTRL,
		"cannot close yet: nobody has received %u injected messages\n", endpoint->owed);
	return false;
}

static int
endpoint_close(struct fid *fid)
{
	struct endpoint *endpoint = (struct endpoint *)fid;
	struct queue *queues[] = { endpoint->tx.queue, endpoint->rx.queue };
	struct domain *domain = endpoint->domain;

	domain_lock(domain);
	endpoint->tx.queue = endpoint->rx.queue = NULL;
	if (endpoint->enabled && !deliver_what_is_owed(endpoint)) {
		endpoint->tx.queue = queues[0];
		endpoint->rx.queue = queues[1];
		domain_unlock(domain);
		return -FI_EBUSY;
	}
	if (endpoint->enabled) {
		epoll_ctl(domain->events, EPOLL_CTL_DEL, tack_msg_descriptor(endpoint->msg), NULL);
		LIST_REMOVE(endpoint, in_domain);
	}
	tack_msg_close(endpoint->msg);
	tfi_pendings_free(endpoint);
	for (int i = 0; i < 2; i++)
		if (queues[i] != NULL)
			queues[i]->users--;
	for (int what = 0; what < COUNTED; what++)
		if (endpoint->counters[what] != NULL)
			endpoint->counters[what]->users--;
	if (endpoint->vector != NULL)
		endpoint->vector->users--;
	domain_unlock(domain);
	domain->users--;
	free(endpoint->inbox);
	free(endpoint->ranks);
	free(endpoint);
	return 0;
}

static int
endpoint_getopt(fid_t fid, int level, int name, void *value, size_t *room)
{
	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return -FI_ENOPROTOOPT;
	if (*room < sizeof(size_t))
		return -FI_ETOOSMALL;
	*(size_t *)value = ((struct endpoint *)fid)->min_multi;
	*room = sizeof(size_t);
	return 0;
}

static int
endpoint_setopt(fid_t fid, int level, int name, const void *value, size_t size)
{
	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return -FI_ENOPROTOOPT;
	if (size != sizeof(size_t))
		return -FI_EINVAL;
	((struct endpoint *)fid)->min_multi = *(const size_t *)value;
	return 0;
}

static int
endpoint_getname(fid_t fid, void *name, size_t *room)
{
	struct tack_msg_address address;
	int error = tack_msg_get_address(((struct endpoint *)fid)->msg, &address);
	size_t size = MIN(*room, sizeof(address));

	if (error != 0)
		return tfi_failed(error);
	if (size != 0)
		memcpy(name, &address, size);
	*room = sizeof(address);
	return size < sizeof(address) ? -FI_ETOOSMALL : 0;
}

static struct fi_ops fid_ops = FID_OPS(endpoint_close, endpoint_bind, endpoint_control);

static struct fi_ops_ep endpoint_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = tfi_cancel,
	.getopt = endpoint_getopt,
	.setopt = endpoint_setopt,
	.tx_ctx = UNSUPPORTED,
	.rx_ctx = UNSUPPORTED,
	.rx_size_left = UNSUPPORTED,
	.tx_size_left = UNSUPPORTED,
};

static struct fi_ops_cm naming_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = UNSUPPORTED,
	.getname = endpoint_getname,
	.getpeer = UNSUPPORTED,
	.connect = UNSUPPORTED,
	.listen = UNSUPPORTED,
	.accept = UNSUPPORTED,
	.reject = UNSUPPORTED,
	.shutdown = UNSUPPORTED,
	.join = UNSUPPORTED,
};

int
tfi_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
		  void *context)
{
	uint64_t tx_flags = info->tx_attr != NULL ? info->tx_attr->op_flags : 0,
		 rx_flags = info->rx_attr != NULL ? info->rx_attr->op_flags : 0;
	struct endpoint *endpoint;
	int error;

	if ((tx_flags & ~TX_FLAGS) != 0 || (rx_flags & ~RX_FLAGS) != 0)
		return -FI_EBADFLAGS;
	endpoint = calloc(1, sizeof(*endpoint));
	if (endpoint == NULL)
		return -FI_ENOMEM;
	error = tack_msg_open_alone(NULL, &endpoint->msg);
	if (error != 0) {
		free(endpoint);
		return tfi_failed(error);
	}
	endpoint->fid = (struct fid_ep){
		.fid = { FI_CLASS_EP, context, &fid_ops },
		.ops = &endpoint_ops,
		.cm = &naming_ops,
		.msg = &tfi_untagged_ops,
		.rma = &tfi_rma_ops,
		.tagged = &tfi_tagged_ops,
		.atomic = &tfi_atomic_ops,
	};
	endpoint->domain = (struct domain *)domain;
	endpoint->domain->users++;
	endpoint->caps = info->caps;
	endpoint->tx.flags = tx_flags;
	endpoint->rx.flags = rx_flags;
	endpoint->min_multi = MIN_MULTI_RECV;
	TAILQ_INIT(&endpoint->receives);
	TAILQ_INIT(&endpoint->multis);
	for (int rank = 0; rank < TACK_MSG_MAX_RANKS; rank++)
		endpoint->partners[rank].source = FI_ADDR_NOTAVAIL;
	*ep = &endpoint->fid;
	return 0;
}
