/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Rx interrupts of a port= rail. The device's descriptors change with each start, and the port's
 * must not, so EAL's interrupt thread waits on the former and passes each wake on.
 */

#include <sys/epoll.h>
#include <unistd.h>

#include <ethdev_driver.h>
#include <rte_errno.h>
#include <rte_interrupts.h>

#include "ethdev_rail.h"

bool
ethdev_has_interrupts(const struct ethdev_device *device)
{
	return rte_eth_devices[device->id].dev_ops->rx_queue_intr_enable != NULL;
}

/* It takes no lock, since a stop waits for it with the lock held. */
static void
pass_wakes_on(void *argument)
{
	const struct ethdev_device *device = argument;
	struct rte_epoll_event events[TACK_MAX_QUEUES];
	int count = rte_epoll_wait(rte_intr_fd_get(device->wakes), events, RTE_DIM(events), 0);

	/* Queues may share a vector, which then bears only the first one's name. */
	for (int i = 0; i < count; i++) {
		const struct ethdev_queue *rxq = events[i].epdata.data;

		for (uint16_t other = 0; other < device->rxq_count; other++)
			if (device->rxqs[other]->wake_fd == rxq->wake_fd)
				device->rail->host->wake(device->rail, other);
	}
}

static int
listen_to_queues(struct ethdev_device *device, int epoll)
{
	int ret = 0;

	for (uint16_t i = 0; ret == 0 && i < device->rxq_count; i++) {
		ret = rte_eth_dev_rx_intr_ctl_q(device->id, i, epoll, RTE_INTR_EVENT_ADD,
						device->rxqs[i]);
		if (ret == 0)
			device->rxqs[i]->wake_fd = rte_eth_dev_rx_intr_ctl_q_get_fd(device->id, i);
	}
	return ret;
}

int
ethdev_start_interrupts(struct ethdev_device *device)
{
	int epoll = epoll_create1(EPOLL_CLOEXEC), ret = -errno;

	if (epoll >= 0) {
		device->wakes = rte_intr_instance_alloc(RTE_INTR_INSTANCE_F_PRIVATE);
		if (device->wakes == NULL)
			close(epoll);
		ret = -ENOMEM;
	}
	if (device->wakes != NULL) {
		rte_intr_fd_set(device->wakes, epoll);
		rte_intr_type_set(device->wakes, RTE_INTR_HANDLE_EXT);
		ret = listen_to_queues(device, epoll);
	}
	if (ret == 0)
		ret = rte_intr_callback_register(device->wakes, pass_wakes_on, device);
	if (ret != 0)
		ETHDEV_LOG(ERR, device, "cannot use its Rx interrupts: %s", rte_strerror(-ret));
	return ret;
}

void
ethdev_stop_interrupts(struct ethdev_device *device)
{
	if (device->wakes == NULL)
		return;
	rte_intr_callback_unregister_sync(device->wakes, pass_wakes_on, device);
	/* Unlike a call for each queue, this suits shared vectors and a start that failed midway.
	 */
	if (!ethdev_is(device, ETHDEV_DESTROYED) && rte_eth_devices[device->id].intr_handle != NULL)
		rte_intr_free_epoll_fd(rte_eth_devices[device->id].intr_handle);
	close(rte_intr_fd_get(device->wakes));
	rte_intr_instance_free(device->wakes);
	device->wakes = NULL;
}

int
ethdev_rxq_arm(void *queue, bool arm)
{
	struct ethdev_queue *rxq = queue;
	struct tack_rail *rail = rxq->device->rail;
	int ret;

	if (ethdev_is(rxq->device, ETHDEV_IDLE))
		return 0;
	if (!arm) {
		/* Mlx5 says -EAGAIN if the interrupt has not come. */
		ret = rte_eth_dev_rx_intr_disable(rxq->device_id, rxq->index);
		return ret == -EAGAIN ? 0 : ret;
	}
	ret = rte_eth_dev_rx_intr_enable(rxq->device_id, rxq->index);
	/* Most devices raise nothing for packets that came before. */
	if (ret == 0 && ethdev_rxq_has_packets(rxq))
		rail->host->wake(rail, rxq->index);
	return ret;
}
