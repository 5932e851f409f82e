/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Rx interrupts. The eventfds belong to the port, so they stay valid as peers come and go and
 * across a stop and a start. Arming and disarming are burst-side calls.
 */

#include <sys/eventfd.h>
#include <unistd.h>

#include <rte_interrupts.h>
#include <rte_ring.h>

#include "tack_intr.h"
#include "tack_queue.h"
#include "tack_strays.h"

static void
release(struct tack_port *port, struct rte_eth_dev *dev)
{
	if (dev->intr_handle != NULL) {
		rte_intr_free_epoll_fd(dev->intr_handle);
		rte_intr_vec_list_free(dev->intr_handle);
		rte_intr_instance_free(dev->intr_handle);
		dev->intr_handle = NULL;
	}
	while (port->rx_eventfd_count > 0)
		close(port->rx_eventfds[--port->rx_eventfd_count]);
	port->rx_interrupts = false;
	atomic_store(&port->armed_rxqs, 0);
}

static int
fill(struct tack_port *port, struct rte_intr_handle *handle, uint16_t count)
{
	if (handle == NULL || rte_intr_type_set(handle, RTE_INTR_HANDLE_VDEV) != 0 ||
	    rte_intr_fd_set(handle, -1) != 0 ||
	    rte_intr_efd_counter_size_set(handle, sizeof(eventfd_t)) != 0 ||
	    rte_intr_nb_efd_set(handle, count) != 0 ||
	    rte_intr_max_intr_set(handle, count + RTE_INTR_VEC_RXTX_OFFSET) != 0 ||
	    rte_intr_vec_list_alloc(handle, NULL, count) != 0)
		return -rte_errno;
	for (uint16_t i = 0; i < count; i++) {
		int fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);

		if (fd < 0)
			return -errno;
		port->rx_eventfds[port->rx_eventfd_count++] = fd;
		if (rte_intr_efds_index_set(handle, i, fd) != 0 ||
		    rte_intr_vec_list_index_set(handle, i, RTE_INTR_VEC_RXTX_OFFSET + i) != 0)
			return -rte_errno;
	}
	return 0;
}

int
tack_intr_setup(struct tack_port *port, uint16_t count)
{
	struct rte_eth_dev *dev = &rte_eth_devices[port->data->port_id];
	int ret;

	if (count == port->rx_eventfd_count)
		return 0;
	release(port, dev);
	if (count == 0)
		return 0;
	dev->intr_handle = rte_intr_instance_alloc(RTE_INTR_INSTANCE_F_PRIVATE);
	ret = fill(port, dev->intr_handle, count);
	if (ret != 0) {
		TACK_PORT_LOG(ERR, port, "cannot set up Rx interrupts: %s", rte_strerror(-ret));
		release(port, dev);
	}
	port->rx_interrupts = ret == 0;
	return ret;
}

void
tack_intr_wake(struct tack_port *port, uint64_t rxqs)
{
	/* The packets, then the armed bits; tack_rx_intr_enable() takes them in the other order. */
	atomic_thread_fence(memory_order_seq_cst);
	if ((atomic_load_explicit(&port->armed_rxqs, memory_order_relaxed) & rxqs) == 0)
		return;
	for (rxqs &= atomic_fetch_and(&port->armed_rxqs, ~rxqs); rxqs != 0; rxqs &= rxqs - 1)
		eventfd_write(port->rx_eventfds[rte_bsf64(rxqs)], 1);
}

/* Returns 1 if the port itself holds packets that the queue must attend to, 0, or an error. */
static int
arm_sources(struct tack_rxq *rxq, bool arm)
{
	bool waiting = rxq->inbox != NULL && rte_ring_empty(rxq->inbox) == 0;

	for (unsigned int i = 0; i < rxq->polled_count; i++) {
		const struct tack_source *source = rxq->polled[i];
		int ret = source->ops->rxq_arm(source->rail.queue, arm);

		if (ret < 0)
			return ret;
		waiting |= tack_held_count(source) + tack_stray_count(source) > 0;
	}
	return waiting;
}

static int
arm_queue(struct rte_eth_dev *dev, uint16_t index, bool arm)
{
	struct tack_port *port = tack_port_of(dev);
	struct tack_rxq *rxq = port->rxqs[index];
	int ret;

	if (!port->rx_interrupts)
		return -ENOTSUP;
	if (arm)
		atomic_fetch_or(&port->armed_rxqs, RTE_BIT64(index));
	else
		atomic_fetch_and(&port->armed_rxqs, ~RTE_BIT64(index));
	/* A halted queue is woken when it runs again, and then arms its sources. */
	if (!tack_gate_visit(&rxq->gate))
		return 0;
	ret = arm_sources(rxq, arm);
	tack_gate_end_visit(&rxq->gate);
	if (ret > 0)
		tack_intr_wake(port, RTE_BIT64(index));
	return RTE_MIN(ret, 0);
}

int
tack_rx_intr_enable(struct rte_eth_dev *dev, uint16_t index)
{
	return arm_queue(dev, index, true);
}

int
tack_rx_intr_disable(struct rte_eth_dev *dev, uint16_t index)
{
	return arm_queue(dev, index, false);
}
