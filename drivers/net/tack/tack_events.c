/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Does the work that rails and bursts leave with tack_port_notify(): link state and its events, new
 * plans for Rx queues that have moved, and Tx backlogs. It runs on EAL's interrupt thread.
 */

#include <unistd.h>

#include <rte_alarm.h>
#include <rte_interrupts.h>

#include "tack_events.h"
#include "tack_handoff.h"
#include "tack_lock.h"
#include "tack_notify.h"
#include "tack_pairing.h"
#include "tack_queue.h"
#include "tack_rails.h"
#include "tack_rx_plan.h"
#include "tack_tx_plan.h"

#define BACKLOG_PERIOD_US 5000
#define DELIVERY_POLL_US 100

/* The lock guards the two after it. */
static pthread_mutex_t users_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned int users;
static struct rte_intr_handle *doorbell;
/* The port whose application is being called back. */
static _Atomic uint16_t delivering = RTE_MAX_ETHPORTS;

static void
backlog_timer(void *port_id)
{
	bool again = false, busy = false;
	struct tack_port *port = tack_port_try((uintptr_t)port_id, &busy);

	if (busy)
		rte_eal_alarm_set(BACKLOG_PERIOD_US, backlog_timer, port_id);
	if (port == NULL)
		return;
	port->backlog_timer_set = false;
	/* The event, then the queues' flags; a Tx burst sets them in the other order. */
	atomic_fetch_and(&port->events, ~TACK_EVENT_BACKLOG);
	for (uint16_t i = 0; port->started && i < port->data->nb_tx_queues; i++)
		again |= tack_tx_rescue(port->txqs[i]);
	if (again)
		tack_port_notify(port, TACK_EVENT_BACKLOG);
	tack_port_unlock(port);
}

/* The event stays set until the timer runs, so that bursts ring at most once a period. */
static void
set_backlog_timer(struct tack_port *port)
{
	void *port_id = (void *)(uintptr_t)port->data->port_id;

	if (port->backlog_timer_set)
		return;
	port->backlog_timer_set = rte_eal_alarm_set(BACKLOG_PERIOD_US, backlog_timer, port_id) == 0;
	if (!port->backlog_timer_set)
		atomic_fetch_and(&port->events, ~TACK_EVENT_BACKLOG);
}

/* Returns the event that the application is owed, or RTE_ETH_EVENT_UNKNOWN. */
static enum rte_eth_event_type
take_report(struct tack_port *port)
{
	const struct rte_eth_intr_conf *wanted = &port->interrupts;
	bool up = atomic_load(&port->live_rails) != 0;
	/* A link that changed and changed back between two looks is still worth an event. */
	bool changed = up != port->reported_up || port->link_dropped;

	port->reported_up = up;
	port->link_dropped = false;
	if (changed && wanted->lsc != 0)
		return RTE_ETH_EVENT_INTR_LSC;
	if (!port->reported_removed && wanted->rmv != 0 && tack_port_is_removed(port)) {
		port->reported_removed = true;
		return RTE_ETH_EVENT_INTR_RMV;
	}
	for (unsigned int i = 0; i < port->rail_count; i++) {
		struct tack_port_rail *owner = &port->rails[i];

		if (owner->state.needs_reset && !owner->reported_reset) {
			owner->reported_reset = true;
			return RTE_ETH_EVENT_INTR_RESET;
		}
		/* This says that the whole port is of no more use. */
		if (owner->state.failed && !port->reported_failed && tack_port_is_removed(port)) {
			port->reported_failed = true;
			return RTE_ETH_EVENT_RECOVERY_FAILED;
		}
	}
	return RTE_ETH_EVENT_UNKNOWN;
}

/* Returns whether it called the application back, after which there may be more to do. */
static bool
serve_port(uint16_t port_id, bool *busy)
{
	struct tack_port *port = tack_port_try(port_id, busy);
	enum rte_eth_event_type report;
	uint32_t events;

	if (port == NULL)
		return false;
	events = atomic_fetch_and(&port->events, TACK_EVENT_BACKLOG);
	if ((events & TACK_EVENT_STATE) != 0)
		tack_port_refresh(port);
	if ((events & TACK_EVENT_REPLAN) != 0) {
		tack_pairing_follow(port);
		tack_rx_replan(port);
	}
	if ((events & TACK_EVENT_BACKLOG) != 0)
		set_backlog_timer(port);
	if ((events & TACK_EVENT_HELD_UP) != 0)
		tack_handoff_log(port);
	report = take_report(port);
	if (report != RTE_ETH_EVENT_UNKNOWN)
		atomic_store(&delivering, port_id);
	tack_port_unlock(port);
	if (report == RTE_ETH_EVENT_UNKNOWN)
		return false;

	/* Without the lock: the application's callback may wait for its own threads. */
	rte_eth_dev_callback_process(&rte_eth_devices[port_id], report, NULL);
	atomic_store(&delivering, RTE_MAX_ETHPORTS);
	return true;
}

static void
serve(__rte_unused void *unused)
{
	bool busy = false;

	tack_notify_clear();
	for (uint16_t port_id = 0; port_id < RTE_MAX_ETHPORTS; port_id++)
		while (serve_port(port_id, &busy))
			continue;
	/* Come back once the thread has seen to its other work. */
	if (busy)
		tack_notify_ring();
}

static void
free_doorbell(void)
{
	tack_notify_close();
	rte_intr_instance_free(doorbell);
	doorbell = NULL;
}

static int
make_doorbell(void)
{
	int ret, fd = tack_notify_open();

	if (fd < 0)
		return fd;
	doorbell = rte_intr_instance_alloc(RTE_INTR_INSTANCE_F_PRIVATE);
	if (doorbell == NULL || rte_intr_fd_set(doorbell, fd) != 0 ||
	    rte_intr_type_set(doorbell, RTE_INTR_HANDLE_EXT) != 0)
		ret = -ENOMEM;
	else
		ret = rte_intr_callback_register(doorbell, serve, NULL);
	if (ret != 0)
		free_doorbell();
	return ret;
}

int
tack_events_attach(void)
{
	int ret;

	pthread_mutex_lock(&users_lock);
	ret = doorbell != NULL ? 0 : make_doorbell();
	if (ret == 0)
		users++;
	else
		TACK_LOG(ERR, "cannot watch for link events: %s", rte_strerror(-ret));
	pthread_mutex_unlock(&users_lock);
	return ret;
}

void
tack_events_detach(uint16_t port_id)
{
	while (atomic_load(&delivering) == port_id && rte_thread_is_intr() == 0)
		usleep(DELIVERY_POLL_US);
	rte_eal_alarm_cancel(backlog_timer, (void *)(uintptr_t)port_id);

	pthread_mutex_lock(&users_lock);
	/* If the handler is running, perhaps below this very call, the next port inherits it. */
	if (--users == 0 && rte_intr_callback_unregister(doorbell, serve, NULL) > 0)
		free_doorbell();
	pthread_mutex_unlock(&users_lock);
}
