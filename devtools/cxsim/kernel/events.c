/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Tells this process of link changes, removal and queue errors: through each context's
 * asynchronous events, and to listeners on route netlink. Call with the lock held.
 */
#include <errno.h>
#include <poll.h>
#include <rdma/ib_user_verbs.h>
#include <sys/socket.h>
#include <unistd.h>

#include "kernel.h"

#define MAX_LISTENERS 64

static int listeners[MAX_LISTENERS];
static unsigned int listener_count;
static bool started;

/* What this process has been told. */
static struct {
	bool carrier, removed;
	unsigned int losses;
} told[MAX_FUNCTIONS];

static bool
pair_event_was_read(uint64_t element)
{
	struct object *qp;

	TAILQ_FOREACH(qp, &objects[KIND_PAIR], entry) {
		if (qp->user_handle == element) {
			qp->pair->events_read++;
			return true;
		}
	}
	return false;
}

/* Counts an event that a driver has read. False if its queue is gone: the kernel withdraws it. */
bool
event_was_read(const void *event, size_t size)
{
	bool completion = size == sizeof(struct ib_uverbs_comp_event_desc);
	struct ib_uverbs_async_event_desc copy = { 0 };
	struct object *cq;

	memcpy(&copy, event, MIN(size, sizeof(copy)));
	if (!completion && copy.event_type == IBV_EVENT_QP_LAST_WQE_REACHED)
		return pair_event_was_read(copy.element);
	if (!completion && copy.event_type != IBV_EVENT_CQ_ERR)
		return true;
	TAILQ_FOREACH(cq, &objects[KIND_CQ], entry) {
		if (cq->user_handle == copy.element) {
			cq->cq.completion_events_read += completion;
			cq->cq.async_events_read += !completion;
			return true;
		}
	}
	return false;
}

static void
listeners_prune(void)
{
	for (unsigned int i = listener_count; i-- > 0;) {
		if (poll(&(struct pollfd){ .fd = listeners[i] }, 1, 0) > 0) {
			close(listeners[i]);
			listeners[i] = listeners[--listener_count];
		}
	}
}

/* Returns a socket on which link messages will arrive, or a negative errno. */
int
link_listener_open(void)
{
	int ends[2];

	listeners_prune();
	if (listener_count == MAX_LISTENERS)
		return -ENOBUFS;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
		return -errno;
	listeners[listener_count++] = ends[1];
	return ends[0];
}

static void
listeners_notify(const struct function *function, bool carrier)
{
	struct link_message message;

	link_message_fill(&message, function, carrier);
	for (unsigned int i = 0; i < listener_count; i++)
		send(listeners[i], &message, sizeof(message), MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void
carrier_announce(const struct function *function, bool carrier)
{
	struct context *context;

	if (told[function->number].carrier == carrier)
		return;
	told[function->number].carrier = carrier;
	LIST_FOREACH(context, &contexts, entry) {
		if (context->function == function)
			context_notify(context, 1,
				       carrier ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
	}
	listeners_notify(function, carrier);
}

/* The kernel frees the objects, reports the event, and hangs up. */
static void
removal_announce(const struct function *function)
{
	struct context *context;

	told[function->number].removed = true;
	LIST_FOREACH(context, &contexts, entry) {
		if (context->function != function)
			continue;
		objects_release(context);
		/* Once from the driver and once from uverbs. */
		context_notify(context, 0, IBV_EVENT_DEVICE_FATAL);
		context_notify(context, 0, IBV_EVENT_DEVICE_FATAL);
		if (context->events >= 0)
			shutdown(context->events, SHUT_RDWR);
	}
	listeners_notify(function, false);
}

void
events_poll(void)
{
	for (uint32_t i = 0; i < state->settings.functions; i++) {
		const struct function *function = &state->function[i];
		unsigned int losses = function->carrier_losses;

		if (told[i].removed)
			continue;
		if (function->removed) {
			removal_announce(function);
			continue;
		}
		if (told[i].losses != losses)
			carrier_announce(function, false);
		told[i].losses = losses;
		carrier_announce(function, has_carrier(function));
	}
}

static bool
kernel_pass(void)
{
	events_poll();
	return rdma_pass();
}

void
events_forget(void)
{
	started = false;
	listener_count = 0;
}

int
events_start(void)
{
	int error;

	if (started)
		return 0;
	for (uint32_t i = 0; i < state->settings.functions; i++) {
		told[i].carrier = has_carrier(&state->function[i]);
		told[i].removed = state->function[i].removed;
		told[i].losses = state->function[i].carrier_losses;
	}
	error = device_start(kernel_pass);
	started = error == 0;
	return error;
}
