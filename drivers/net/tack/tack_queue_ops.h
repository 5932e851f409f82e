/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The ethdev operations on single queues. Any thread may call them, but not in a burst. */

#ifndef TACK_QUEUE_OPS_H
#define TACK_QUEUE_OPS_H

#include <ethdev_driver.h>

int tack_rxq_setup(struct rte_eth_dev *dev, uint16_t index, uint16_t descriptors,
		   unsigned int socket, const struct rte_eth_rxconf *conf,
		   struct rte_mempool *pool);
int tack_txq_setup(struct rte_eth_dev *dev, uint16_t index, uint16_t descriptors,
		   unsigned int socket, const struct rte_eth_txconf *conf);
void tack_rxq_release(struct rte_eth_dev *dev, uint16_t index);
void tack_txq_release(struct rte_eth_dev *dev, uint16_t index);
int tack_rxq_start(struct rte_eth_dev *dev, uint16_t index);
int tack_rxq_stop(struct rte_eth_dev *dev, uint16_t index);
int tack_txq_start(struct rte_eth_dev *dev, uint16_t index);
int tack_txq_stop(struct rte_eth_dev *dev, uint16_t index);
void tack_rxq_info(struct rte_eth_dev *dev, uint16_t index, struct rte_eth_rxq_info *info);
void tack_txq_info(struct rte_eth_dev *dev, uint16_t index, struct rte_eth_txq_info *info);
int tack_rxq_burst_mode(struct rte_eth_dev *dev, uint16_t index, struct rte_eth_burst_mode *mode);
int tack_txq_burst_mode(struct rte_eth_dev *dev, uint16_t index, struct rte_eth_burst_mode *mode);

#endif /* TACK_QUEUE_OPS_H */
