/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Work that rails and bursts leave for EAL's interrupt thread: link state and its events, new plans
 * for Rx queues that have moved, and Tx backlogs. One eventfd serves every port of the process.
 */

#include <sys/eventfd.h>
#include <unistd.h>

#include <rte_alarm.h>
#include <rte_interrupts.h>

#include "tack_queue.h"

#define BACKLOG_PERIOD_US 5000
#define DELIVERY_POLL_US 100

static pthread_mutex_t users_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned int users;
static struct rte_intr_handle *doorbell;
static int doorbell_fd = -1;
/* The port whose application is being called back. */
static _Atomic uint16_t delivering = RTE_MAX_ETHPORTS;

void
tack_port_notify(struct tack_port *port, enum tack_event event)
{
	if ((atomic_load(&port->events) & event) == 0 &&
	    (atomic_fetch_or(&port->events, event) & event) == 0)
		eventfd_write(doorbell_fd, 1);
}

static void
log_change(const struct tack_port *port, unsigned int rail, const struct tack_rail_state *state)
{
	TACK_PORT_LOG(INFO, port, "rail %u is %s: %s", rail, state->up ? "up" : "down",
		      state->detail);
}

void
tack_port_refresh(struct tack_port *port)
{
	struct rte_eth_link link = { .link_duplex = RTE_ETH_LINK_FULL_DUPLEX };
	uint64_t speed = 0;
	uint32_t live = 0, speeds = 0;

	for (unsigned int i = 0; i < port->rail_count; i++) {
		struct tack_port_rail *owner = &port->rails[i];
		struct tack_rail_state state = { 0 };
		uint64_t peer = 0;

		owner->rail.ops->get_state(&owner->rail, &state);
		state.up &= port->started && port->settings.enabled && owner->enabled;
		if (state.up != owner->state.up)
			log_change(port, i, &state);
		owner->state = state;
		owner->reported_reset &= state.needs_reset;
		memcpy(&peer, &state.peer, sizeof(state.peer));
		atomic_store(&owner->peer, peer);
		speeds |= rte_eth_speed_bitflag(state.speed, RTE_ETH_LINK_FULL_DUPLEX);
		if (state.up) {
			live |= RTE_BIT32(i);
			speed += state.speed;
		}
	}
	atomic_store(&port->speeds, speeds);
	link.link_status = live != 0 ? RTE_ETH_LINK_UP : RTE_ETH_LINK_DOWN;
	link.link_speed = RTE_MIN(speed, RTE_ETH_SPEED_NUM_UNKNOWN);

	if (atomic_load(&port->live_rails) != live) {
		port->link_dropped |= live == 0;
		/* The rails, then the stage; a Tx burst takes them in the other order. */
		atomic_store(&port->live_rails, live);
		for (uint16_t i = 0; port->started && i < port->data->nb_tx_queues; i++)
			tack_gate_set(&port->txqs[i]->gate, TACK_STAGE_MOVE);
		tack_port_notify(port, TACK_EVENT_STATE);
		tack_port_notify(port, TACK_EVENT_BACKLOG);
	}
	/* Last, so that whoever sees the link up can send on it. */
	rte_eth_linkstatus_set(&rte_eth_devices[port->data->port_id], &link);
}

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
	if ((events & TACK_EVENT_PLACE) != 0)
		tack_rx_replan(port);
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
	eventfd_t rings;

	eventfd_read(doorbell_fd, &rings);
	for (uint16_t port_id = 0; port_id < RTE_MAX_ETHPORTS; port_id++)
		while (serve_port(port_id, &busy))
			continue;
	/* Come back once the thread has seen to its other work. */
	if (busy)
		eventfd_write(doorbell_fd, 1);
}

static void
free_doorbell(void)
{
	if (doorbell_fd >= 0)
		close(doorbell_fd);
	rte_intr_instance_free(doorbell);
	doorbell = NULL;
	doorbell_fd = -1;
}

static int
make_doorbell(void)
{
	int ret;

	doorbell_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (doorbell_fd < 0)
		return -errno;
	doorbell = rte_intr_instance_alloc(RTE_INTR_INSTANCE_F_PRIVATE);
	if (doorbell == NULL || rte_intr_fd_set(doorbell, doorbell_fd) != 0 ||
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
