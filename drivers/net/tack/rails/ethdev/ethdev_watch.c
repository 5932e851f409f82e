/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Follows the link, the failures and the removal of a port= rail's device. It runs on EAL's
 * interrupt thread, and on whichever thread raises the device's events.
 *
 * The link is polled: many drivers have no interrupt for it, and some have one that never comes.
 * Unlike an EAL alarm, the timer needs no memory to go on.
 */

#include <sys/timerfd.h>
#include <unistd.h>

#include <ethdev_driver.h>
#include <rte_errno.h>
#include <rte_interrupts.h>

#include "ethdev_rail.h"

#define POLL_NS 20000000

static const enum rte_eth_event_type events[] = {
	RTE_ETH_EVENT_DESTROY,	      RTE_ETH_EVENT_INTR_RMV,	      RTE_ETH_EVENT_INTR_RESET,
	RTE_ETH_EVENT_ERR_RECOVERING, RTE_ETH_EVENT_RECOVERY_SUCCESS, RTE_ETH_EVENT_RECOVERY_FAILED,
};

/*
 * A callback cannot be unregistered from a port that is gone. So it is left in place with no
 * argument, and looks its device up here. This lock comes before a device's.
 */
static pthread_mutex_t watched_lock = PTHREAD_MUTEX_INITIALIZER;
static struct ethdev_device *watched[RTE_MAX_ETHPORTS];

bool
ethdev_read_link(struct ethdev_device *device)
{
	bool was_down = ethdev_is(device, ETHDEV_LINK_DOWN), down;
	uint32_t old_speed = device->speed;
	struct rte_eth_link link;

	if (ethdev_is(device, ETHDEV_OUT_OF_REACH))
		return false;
	if (rte_eth_dev_is_removed(device->id) != 0) {
		ethdev_block(device, ETHDEV_REMOVED, true);
		return true;
	}
	if (ethdev_is(device, ETHDEV_HALTED))
		return false;
	down = rte_eth_link_get_nowait(device->id, &link) != 0 ||
	       link.link_status == RTE_ETH_LINK_DOWN;
	if (ethdev_has(device, ETHDEV_MEMIF) && !(down && was_down))
		ethdev_memif_follow(device, !down);
	if (down != was_down) {
		ethdev_block(device, ETHDEV_LINK_DOWN, down);
		/* What the change has lost shows at the next reading. */
		device->kernel_time = 0;
	}
	device->speed = down ? RTE_ETH_SPEED_NUM_NONE : link.link_speed;
	return down != was_down || device->speed != old_speed;
}

/* A driver closes a device before it tells anyone, but ethdev lets it close only a stopped one. */
static bool
look(struct ethdev_device *device)
{
	if (ethdev_is(device, ETHDEV_IDLE) || !rte_eth_devices[device->id].data->dev_started)
		return false;
	if (atomic_exchange(&device->recovered, false))
		ethdev_apply(device, true);
	ethdev_drain_stopped(device);
	return ethdev_read_link(device);
}

static void
on_tick(void *argument)
{
	struct ethdev_device *device = argument;
	uint64_t ticks;
	bool changed;

	/* The lock's holder may be in a driver that waits for this very thread. */
	if (read(rte_intr_fd_get(device->timer), &ticks, sizeof(ticks)) < 0 ||
	    pthread_mutex_trylock(&device->lock) != 0)
		return;
	changed = look(device);
	pthread_mutex_unlock(&device->lock);
	if (changed)
		device->rail->host->state_changed(device->rail);
}

void
ethdev_poll_link(const struct ethdev_device *device, bool poll)
{
	struct timespec period = { .tv_nsec = poll ? POLL_NS : 0 };

	timerfd_settime(rte_intr_fd_get(device->timer), 0, &(struct itimerspec){ period, period },
			NULL);
}

/* A driver may raise an error's events from inside any call, so those wait for nothing. */
static void
follow(struct ethdev_device *device, enum rte_eth_event_type event)
{
	switch (event) {
	case RTE_ETH_EVENT_INTR_RESET:
		ethdev_block(device, ETHDEV_NEEDS_RESET, true);
		break;
	case RTE_ETH_EVENT_ERR_RECOVERING:
		ethdev_block(device, ETHDEV_RECOVERING, true);
		break;
	case RTE_ETH_EVENT_RECOVERY_SUCCESS:
		device->recovered = true;
		ethdev_block(device, ETHDEV_RECOVERING | ETHDEV_NEEDS_RESET, false);
		break;
	case RTE_ETH_EVENT_RECOVERY_FAILED:
		ethdev_block(device, ETHDEV_FAILED, true);
		ethdev_block(device, ETHDEV_RECOVERING, false);
		break;
	case RTE_ETH_EVENT_DESTROY:
		watched[device->id] = NULL;
		pthread_mutex_lock(&device->lock);
		ethdev_block(device, ETHDEV_DESTROYED, true);
		ethdev_poll_link(device, false);
		pthread_mutex_unlock(&device->lock);
		/* fall through */
	default:
		/* The block, then the wait: after this, the device's queues may be freed. */
		ethdev_block(device, ETHDEV_REMOVED, true);
		device->rail->host->quiesce(device->rail);
	}
	device->rail->host->state_changed(device->rail);
}

static int
on_event(uint16_t id, enum rte_eth_event_type event, void *argument __rte_unused,
	 void *result __rte_unused)
{
	if (event == RTE_ETH_EVENT_DESTROY)
		ethdev_forget_mbufs(id);
	pthread_mutex_lock(&watched_lock);
	if (watched[id] != NULL)
		follow(watched[id], event);
	pthread_mutex_unlock(&watched_lock);
	return 0;
}

static void
set_watched(struct ethdev_device *device, bool watch)
{
	pthread_mutex_lock(&watched_lock);
	if (watch || watched[device->id] == device)
		watched[device->id] = watch ? device : NULL;
	pthread_mutex_unlock(&watched_lock);
}

static int
make_timer(struct ethdev_device *device)
{
	int fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC), ret = -ENOMEM;

	if (fd < 0)
		return -errno;
	device->timer = rte_intr_instance_alloc(RTE_INTR_INSTANCE_F_PRIVATE);
	if (device->timer != NULL && rte_intr_fd_set(device->timer, fd) == 0 &&
	    rte_intr_type_set(device->timer, RTE_INTR_HANDLE_EXT) == 0)
		ret = rte_intr_callback_register(device->timer, on_tick, device);
	if (ret != 0) {
		rte_intr_instance_free(device->timer);
		close(fd);
	}
	return ret;
}

int
ethdev_watch(struct ethdev_device *device)
{
	int ret = 0;

	for (size_t i = 0; ret == 0 && i < RTE_DIM(events); i++)
		ret = rte_eth_dev_callback_register(device->id, events[i], on_event, NULL);
	if (ret == 0)
		ret = make_timer(device);
	if (ret == 0)
		set_watched(device, true);
	else
		ETHDEV_LOG(ERR, device, "cannot follow its link: %s", rte_strerror(-ret));
	return ret;
}

void
ethdev_unwatch(struct ethdev_device *device)
{
	set_watched(device, false);
	rte_intr_callback_unregister_sync(device->timer, on_tick, device);
	close(rte_intr_fd_get(device->timer));
	rte_intr_instance_free(device->timer);
}
