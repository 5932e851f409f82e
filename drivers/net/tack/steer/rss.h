/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The ethdev operations on RSS. Any thread; each takes the port's lock unless it is given the port.
 */

#ifndef TACK_RSS_H
#define TACK_RSS_H

#include "tack_port.h"

#define TACK_RSS_OFFLOADS                                                                          \
	(RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP | RTE_ETH_RSS_SCTP | RTE_ETH_RSS_ESP)
/* These change how those types are hashed. */
#define TACK_RSS_MODIFIERS                                                                         \
	(RTE_ETH_RSS_LEVEL_MASK | RTE_ETH_RSS_L3_SRC_ONLY | RTE_ETH_RSS_L3_DST_ONLY |              \
	 RTE_ETH_RSS_L4_SRC_ONLY | RTE_ETH_RSS_L4_DST_ONLY)

/* TACK_RSS_* bits from RTE_ETH_RSS_* ones. */
uint32_t tack_rss_types(uint64_t offloads);
int tack_rss_check(const struct tack_port *port);
void tack_rss_configure(struct tack_port *port);

int tack_rss_hash_update(struct rte_eth_dev *dev, struct rte_eth_rss_conf *conf);
int tack_rss_hash_get(struct rte_eth_dev *dev, struct rte_eth_rss_conf *conf);
int tack_reta_update(struct rte_eth_dev *dev, struct rte_eth_rss_reta_entry64 *reta, uint16_t size);
int tack_reta_query(struct rte_eth_dev *dev, struct rte_eth_rss_reta_entry64 *reta, uint16_t size);

#endif /* TACK_RSS_H */
