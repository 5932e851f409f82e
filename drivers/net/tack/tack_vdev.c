/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The driver as the vdev bus sees it: a port's probe and removal, in either kind of process. It
 * runs on the thread that calls the bus.
 */

#include <bus_vdev_driver.h>
#include <ethdev_driver.h>

#include "report/telemetry.h"
#include "tack_create.h"
#include "tack_devargs.h"
#include "tack_lock.h"
#include "tack_notify.h"
#include "tack_ops.h"
#include "tack_rx.h"
#include "tack_secondary.h"
#include "tack_tx.h"
#include "trace.h"

static int
attach_secondary(struct rte_vdev_device *vdev)
{
	const char *name = rte_vdev_device_name(vdev);
	const int ret = tack_secondary_announce();
	struct rte_eth_dev *dev;

	if (ret != 0) {
		TACK_LOG(ERR, "%s: cannot reach the primary process: %s", name, strerror(-ret));
		return ret;
	}
	dev = rte_eth_dev_attach_secondary(name);
	if (dev == NULL) {
		TACK_LOG(ERR, "%s: the primary process has no such port", name);
		return -ENODEV;
	}
	dev->device = &vdev->device;
	dev->dev_ops = &tack_secondary_ops;
	dev->rx_pkt_burst = tack_secondary_rx_burst;
	dev->tx_pkt_burst = tack_secondary_tx_burst;
	dev->tx_pkt_prepare = tack_tx_prepare;
	tack_refuse_queue_queries(dev);
	tack_port_publish(dev->data->port_id, tack_port_of(dev));
	rte_eth_dev_probing_finish(dev);
	return 0;
}

static TACK_QUEUE_COUNT_TYPE
rx_queue_count(void *queue)
{
	return tack_rx_waiting(queue);
}

static int
probe(struct rte_vdev_device *vdev)
{
	const char *name = rte_vdev_device_name(vdev);
	char error[TACK_ERROR_SIZE];
	struct tack_devargs args;
	struct rte_eth_dev *dev;
	int ret;

	if (rte_eal_process_type() != RTE_PROC_PRIMARY)
		return attach_secondary(vdev);
	ret = tack_devargs_parse(&args, rte_vdev_device_args(vdev), error);
	if (ret != 0) {
		TACK_LOG(ERR, "%s: %s", name, error);
		return ret;
	}
	if (args.unused[0] != '\0')
		TACK_LOG(NOTICE, "%s: these devargs of DPDK's mlx5 driver do nothing here: %s",
			 name, args.unused);
	dev = rte_eth_dev_allocate(name);
	if (dev == NULL)
		return -ENOSPC;
	dev->device = &vdev->device;
	ret = tack_port_create(dev, &args);
	if (ret != 0) {
		rte_eth_dev_release_port(dev);
		return ret;
	}

	vdev->device.numa_node = dev->data->numa_node;
	dev->dev_ops = &tack_primary_ops;
	dev->rx_pkt_burst = tack_rx_burst;
	dev->tx_pkt_burst = tack_tx_burst;
	dev->tx_pkt_prepare = tack_tx_prepare;
	dev->rx_queue_count = rx_queue_count;
	dev->rx_descriptor_status = tack_rx_descriptor_status;
	dev->tx_descriptor_status = tack_tx_descriptor_status;
	tack_port_publish(dev->data->port_id, tack_port_of(dev));
	/* A rail that rang before the port could be found would never ring again. */
	atomic_store(&tack_port_of(dev)->events, 0);
	tack_port_notify(tack_port_of(dev), TACK_EVENT_STATE);
	rte_eth_dev_probing_finish(dev);
	return 0;
}

/* NULL once the application has closed the port. */
static struct rte_eth_dev *
port_of_device(const struct rte_vdev_device *vdev)
{
	for (uint16_t i = 0; i < RTE_MAX_ETHPORTS; i++)
		if (rte_eth_devices[i].device == &vdev->device)
			return &rte_eth_devices[i];
	return NULL;
}

static int
remove_device(struct rte_vdev_device *vdev)
{
	struct rte_eth_dev *dev = port_of_device(vdev);

	if (dev == NULL)
		return 0;
	tack_dev_close(dev);
	return rte_eth_dev_release_port(dev);
}

/* Returns the first failure, after trying every rail. */
static int
unmap_rails(struct tack_port *port, unsigned int count, void *address, uint64_t iova, size_t length)
{
	int ret = 0;

	for (unsigned int i = 0; i < count; i++) {
		struct tack_rail *rail = &port->rails[i].rail;
		int failure = 0;

		if (rail->ops->dma_unmap != NULL)
			failure = rail->ops->dma_unmap(rail, address, iova, length);
		ret = ret != 0 ? ret : failure;
	}
	return ret;
}

static int
map_rails(struct tack_port *port, void *address, uint64_t iova, size_t length)
{
	for (unsigned int i = 0; i < port->rail_count; i++) {
		struct tack_rail *rail = &port->rails[i].rail;
		int ret = 0;

		if (rail->ops->dma_map != NULL)
			ret = rail->ops->dma_map(rail, address, iova, length);
		if (ret != 0) {
			unmap_rails(port, i, address, iova, length);
			return ret;
		}
	}
	return 0;
}

/* The bus wants -1 and rte_errno. */
static int
change_mapping(struct rte_vdev_device *vdev, bool map, void *address, uint64_t iova, size_t length)
{
	struct rte_eth_dev *dev = port_of_device(vdev);
	int ret = dev == NULL ? -ENODEV : -ENOTSUP;

	if (dev != NULL && rte_eal_process_type() == RTE_PROC_PRIMARY) {
		struct tack_port *port = tack_port_lock(dev);

		ret = map ? map_rails(port, address, iova, length)
			  : unmap_rails(port, port->rail_count, address, iova, length);
		tack_port_unlock(port);
	}
	if (ret == 0)
		return 0;
	rte_errno = -ret;
	return -1;
}

static int
dma_map(struct rte_vdev_device *vdev, void *address, uint64_t iova, size_t length)
{
	return change_mapping(vdev, true, address, iova, length);
}

static int
dma_unmap(struct rte_vdev_device *vdev, void *address, uint64_t iova, size_t length)
{
	return change_mapping(vdev, false, address, iova, length);
}

static struct rte_vdev_driver tack_driver = {
	.probe = probe,
	.remove = remove_device,
	.dma_map = dma_map,
	.dma_unmap = dma_unmap,
};

/*
 * RTE_PMD_REGISTER_VDEV, and then telemetry. EAL loads an installed Tack even after another was
 * linked in or given with -d. The bus gives every port to the first copy, so a later one must
 * not take over the telemetry commands, nor register the trace points again.
 */
RTE_INIT(tack_register)
{
	struct rte_vdev_driver *earlier = &tack_driver;

	tack_driver.driver.name = "net_tack";
	rte_vdev_register(&tack_driver);
	while ((earlier = tack_earlier_driver(earlier)) != NULL)
		if (strcmp(earlier->driver.name, tack_driver.driver.name) == 0)
			return;
	tack_telemetry_register();
	tack_trace_register();
}
