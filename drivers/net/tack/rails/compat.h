/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Every difference between the versions of DPDK that the driver builds on. */

#ifndef TACK_COMPAT_H
#define TACK_COMPAT_H

#include <pthread.h>
#include <stdlib.h>

#include <bus_vdev_driver.h>
#include <ethdev_driver.h>
#include <rte_telemetry.h>
#include <rte_version.h>

#if RTE_VERSION >= RTE_VERSION_NUM(25, 11, 0, 0)
#define TACK_STATS_PARAMETERS                                                                      \
	struct rte_eth_dev *dev, struct rte_eth_stats *stats, struct eth_queue_stats *queue_stats
#define TACK_QUEUE_STATS queue_stats
#define TACK_QUEUE_STATS_TYPE struct eth_queue_stats
#define TACK_STATS_ARGUMENTS(dev, queue_stats) dev, &(struct rte_eth_stats){ 0 }, queue_stats
#define TACK_QUEUE_COUNT_TYPE int
#else
#define TACK_STATS_PARAMETERS struct rte_eth_dev *dev, struct rte_eth_stats *stats
#define TACK_QUEUE_STATS stats
#define TACK_QUEUE_STATS_TYPE struct rte_eth_stats
#define TACK_STATS_ARGUMENTS(dev, queue_stats) dev, queue_stats
#define TACK_QUEUE_COUNT_TYPE uint32_t
#endif

/* From 25.11 ethdev calls these unchecked, but fills them in only for a primary process. */
static inline void
tack_refuse_queue_queries(__rte_unused struct rte_eth_dev *dev)
{
#if RTE_VERSION >= RTE_VERSION_NUM(25, 11, 0, 0)
	dev->rx_queue_count = dev->tx_queue_count = rte_eth_queue_count_dummy;
	dev->rx_descriptor_status = dev->tx_descriptor_status = rte_eth_descriptor_status_dummy;
	dev->recycle_tx_mbufs_reuse = rte_eth_recycle_tx_mbufs_reuse_dummy;
	dev->recycle_rx_descriptors_refill = rte_eth_recycle_rx_descriptors_refill_dummy;
#endif
}

/* Whether a port's driver has that call. From 25.11 ethdev puts a dummy where it has none. */
#if RTE_VERSION >= RTE_VERSION_NUM(25, 11, 0, 0)
#define TACK_HAS_CALL(id, call, dummy)                                                             \
	(rte_eth_fp_ops[id].call != NULL && rte_eth_fp_ops[id].call != (dummy))
#else
#define TACK_HAS_CALL(id, call, dummy) (rte_eth_fp_ops[id].call != NULL)
#endif

/* The vdev driver that was registered before this one, or NULL. */
static inline struct rte_vdev_driver *
tack_earlier_driver(struct rte_vdev_driver *driver)
{
#if RTE_VERSION >= RTE_VERSION_NUM(26, 7, 0, 0)
	TAILQ_HEAD(drivers, rte_driver);
	struct rte_driver *earlier = TAILQ_PREV(&driver->driver, drivers, next);

	return earlier != NULL ? container_of(earlier, struct rte_vdev_driver, driver) : NULL;
#else
	TAILQ_HEAD(drivers, rte_vdev_driver);

	return TAILQ_PREV(driver, drivers, next);
#endif
}

#if RTE_VERSION >= RTE_VERSION_NUM(23, 11, 0, 0)
#define TACK_OFFER_TOEPLITZ(info) ((info)->rss_algo_capa |= RTE_ETH_HASH_ALGO_CAPA_MASK(TOEPLITZ))
#else
#define TACK_OFFER_TOEPLITZ(info) ((void)0)
#endif

#if RTE_VERSION >= RTE_VERSION_NUM(24, 3, 0, 0)
#define TACK_PTYPES_PARAMETERS __rte_unused struct rte_eth_dev *dev, size_t *count
#define TACK_PTYPES_SET_COUNT(value) (*count = (value))
#else
#define TACK_PTYPES_PARAMETERS __rte_unused struct rte_eth_dev *dev
#define TACK_PTYPES_SET_COUNT(value) ((void)0)
#endif

#if RTE_VERSION < RTE_VERSION_NUM(23, 3, 0, 0)
#define rte_tel_data_add_dict_uint rte_tel_data_add_dict_u64
#endif

/* Starts a thread that keeps off the lcores' CPUs. Returns 0 or a negative errno. */
#if RTE_VERSION >= RTE_VERSION_NUM(23, 11, 0, 0)
#define TACK_THREAD_RESULT uint32_t
static inline int
tack_thread_create(pthread_t *thread, const char *name, rte_thread_func run, void *context)
{
	rte_thread_t created;
	int error = rte_thread_create_internal_control(&created, name, run, context);

	*thread = error == 0 ? (pthread_t)created.opaque_id : 0;
	return -abs(error);
}
#else
#define TACK_THREAD_RESULT void *
static inline int
tack_thread_create(pthread_t *thread, const char *name, void *(*run)(void *), void *context)
{
	return rte_ctrl_thread_create(thread, name, NULL, run, context);
}
#endif

#endif /* TACK_COMPAT_H */
