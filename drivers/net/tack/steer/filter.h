/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The ethdev operations on address and VLAN filters. Any thread; each takes the port's lock. */

#ifndef TACK_FILTER_H
#define TACK_FILTER_H

#include "tack_port.h"

/* With the lock. The filters' part in dev_configure. */
void tack_filter_configure(struct tack_port *port);

int tack_promiscuous_enable(struct rte_eth_dev *dev);
int tack_promiscuous_disable(struct rte_eth_dev *dev);
int tack_allmulticast_enable(struct rte_eth_dev *dev);
int tack_allmulticast_disable(struct rte_eth_dev *dev);
int tack_mac_set(struct rte_eth_dev *dev, struct rte_ether_addr *address);
int tack_mac_add(struct rte_eth_dev *dev, struct rte_ether_addr *address, uint32_t index,
		 uint32_t pool);
void tack_mac_remove(struct rte_eth_dev *dev, uint32_t index);
int tack_multicast_set(struct rte_eth_dev *dev, struct rte_ether_addr *list, uint32_t count);
int tack_vlan_filter_set(struct rte_eth_dev *dev, uint16_t id, int on);
int tack_vlan_offload_set(struct rte_eth_dev *dev, int mask);

#endif /* TACK_FILTER_H */
