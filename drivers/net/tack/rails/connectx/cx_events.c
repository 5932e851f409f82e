/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Link changes, removal, Rx wakes and failed queues. Their descriptors share one epoll set, which
 * EAL's interrupt thread serves under the device's lock.
 */

#include <fcntl.h>
#include <string.h>

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "cx_rx.h"
#include "cx_tx.h"

#define SOURCES 4
#define HANDLER_POLL_US 100

void
cx_update_link(struct cx_device *device)
{
	struct cx_link link = { 0 };
	bool changed;

	if (!device->removed)
		link = cx_netdev_link(&device->netdev);
	link.up &= device->settings.enabled;
	changed = link.up != device->link.up || link.speed != device->link.speed;
	device->link = link;
	if (changed)
		device->readings_paid = 0; /* the next may show what the change has cost */
	for (uint16_t i = 0; i < device->sq_count; i++)
		cx_sq_update(device->sqs[i]);
	if (changed)
		device->rail->host->state_changed(device->rail);
}

static void
note_removal(struct cx_device *device)
{
	if (device->removed)
		return;
	TACK_LOG(ERR, "%s: the device has been removed, or has failed for good", device->name);
	device->removed = true;
	/* A descriptor that has hung up stays readable for ever. */
	epoll_ctl(device->events.epoll, EPOLL_CTL_DEL, device->context->async_fd, NULL);
	if (device->events.channel != NULL)
		epoll_ctl(device->events.epoll, EPOLL_CTL_DEL, device->events.channel->fd, NULL);
	for (uint16_t i = 0; i < device->sq_count; i++)
		cx_queue_set_state(&device->sqs[i]->queue, CX_QUEUE_REMOVED, true);
	for (uint16_t i = 0; i < device->rq_count; i++)
		cx_queue_set_state(&device->rqs[i]->queue, CX_QUEUE_REMOVED, true);
	device->link = (struct cx_link){ 0 };
	device->rail->host->state_changed(device->rail);
}

/* Errors of a queue also come as CQEs, and are handled there. */
static void
read_device_events(struct cx_device *device, bool hung_up)
{
	struct ibv_async_event event;
	bool gone = hung_up;

	errno = 0;
	while (ibv_get_async_event(device->context, &event) == 0) {
		gone |= event.event_type == IBV_EVENT_DEVICE_FATAL;
		ibv_ack_async_event(&event);
	}
	if (gone || errno == EIO)
		note_removal(device);
	else
		cx_update_link(device);
}

/* Any message, or the loss of some, is a reason to look. */
static void
read_link_events(struct cx_device *device)
{
	char ignored;

	while (recv(device->events.netlink, &ignored, 1, MSG_DONTWAIT) > 0)
		continue;
	cx_update_link(device);
}

static void
read_wakes(struct cx_device *device)
{
	struct ibv_cq *cq;
	void *queue;

	while (ibv_get_cq_event(device->events.channel, &cq, &queue) == 0) {
		struct cx_rq *rq = container_of(queue, struct cx_rq, queue);

		ibv_ack_cq_events(cq, 1);
		atomic_fetch_add(&rq->arm_serial, 1);
		cx_rq_wake(rq);
	}
}

static void
recover_queues(struct cx_device *device)
{
	struct ibv_device_attr attr;
	eventfd_t ignored;

	eventfd_read(device->events.failures, &ignored);
	/* A removal flushes the queues, and that may be seen before its event. */
	if (ibv_query_device(device->context, &attr) == EIO)
		note_removal(device);
	if (device->removed)
		return;
	for (uint16_t i = 0; i < device->sq_count; i++)
		cx_sq_recover(device->sqs[i]);
	for (uint16_t i = 0; i < device->rq_count; i++)
		cx_rq_recover(device->rqs[i]);
}

static void
on_events(void *argument)
{
	struct cx_device *device = argument;
	const struct cx_events *events = &device->events;
	struct epoll_event ready[SOURCES];
	int count;

	pthread_mutex_lock(&device->lock);
	count = epoll_wait(events->epoll, ready, SOURCES, 0);
	for (int i = 0; i < count; i++) {
		bool hung_up = (ready[i].events & (EPOLLHUP | EPOLLERR)) != 0;

		if (ready[i].data.fd == events->netlink)
			read_link_events(device);
		else if (ready[i].data.fd == events->failures)
			recover_queues(device);
		else if (ready[i].data.fd == device->context->async_fd || hung_up)
			read_device_events(device, hung_up);
		else
			read_wakes(device);
	}
	pthread_mutex_unlock(&device->lock);
}

static int
watch(const struct cx_events *events, int fd)
{
	struct epoll_event event = { .events = EPOLLIN, .data.fd = fd };

	if (fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) != 0 ||
	    epoll_ctl(events->epoll, EPOLL_CTL_ADD, fd, &event) != 0)
		return -errno;
	return 0;
}

static int
open_sources(struct cx_device *device)
{
	struct cx_events *events = &device->events;
	int ret;

	events->netlink = cx_netdev_watch();
	if (events->netlink < 0)
		return events->netlink;
	events->epoll = epoll_create1(EPOLL_CLOEXEC);
	events->failures = eventfd(0, EFD_CLOEXEC);
	if (events->epoll < 0 || events->failures < 0)
		return cx_errno();
	ret = watch(events, events->netlink);
	if (ret == 0)
		ret = watch(events, events->failures);
	return ret == 0 ? watch(events, device->context->async_fd) : ret;
}

static int
join_interrupt_thread(struct cx_device *device)
{
	struct rte_intr_handle *handle = rte_intr_instance_alloc(RTE_INTR_INSTANCE_F_PRIVATE);
	int ret;

	if (handle == NULL)
		return -ENOMEM;
	rte_intr_type_set(handle, RTE_INTR_HANDLE_EXT);
	rte_intr_fd_set(handle, device->events.epoll);
	ret = rte_intr_callback_register(handle, on_events, device);
	if (ret == 0)
		device->events.handle = handle;
	else
		rte_intr_instance_free(handle);
	return ret;
}

int
cx_events_open(struct cx_device *device)
{
	int ret;

	device->events = (struct cx_events){ .epoll = -1, .netlink = -1, .failures = -1 };
	ret = open_sources(device);
	if (ret == 0)
		ret = join_interrupt_thread(device);
	if (ret == 0)
		return 0;
	cx_events_close(device);
	return cx_failed(device->name, "watch for its events", ret);
}

int
cx_events_open_channel(struct cx_device *device)
{
	struct cx_events *events = &device->events;
	int ret;

	if (events->channel != NULL)
		return 0;
	events->channel = ibv_create_comp_channel(device->context);
	ret = events->channel == NULL ? cx_errno() : watch(events, events->channel->fd);
	if (ret == 0)
		return 0;
	if (events->channel != NULL)
		ibv_destroy_comp_channel(events->channel);
	events->channel = NULL;
	return cx_failed(device->name, "set up Rx interrupts", ret);
}

void
cx_events_close(struct cx_device *device)
{
	struct cx_events *events = &device->events;

	if (events->handle != NULL) {
		/* EAL's own way to wait spins on a lock that the handler needs in order to end. */
		while (rte_intr_callback_unregister(events->handle, on_events, device) == -EAGAIN)
			usleep(HANDLER_POLL_US);
		rte_intr_instance_free(events->handle);
	}
	if (events->channel != NULL)
		ibv_destroy_comp_channel(events->channel);
	cx_close_fd(&events->failures);
	cx_close_fd(&events->netlink);
	cx_close_fd(&events->epoll);
}
