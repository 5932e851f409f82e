/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The ethdev operations that edit a port's steering table: filters, RSS and flow rules. Each takes
 * the port's lock, unless it is given the port itself. A failure leaves the old table in force.
 */

#ifndef TACK_FLOW_H
#define TACK_FLOW_H

#include <rte_flow.h>

#include "tack_port.h"

#define TACK_RSS_OFFLOADS (RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP)

/* A change to a table, with all that is needed to undo it except the rules themselves. */
struct tack_edit {
	struct tack_port *port;
	uint8_t before[offsetof(struct tack_steering, rules)];
};

/* tack_filter.c */

/* Locks the port, and returns its table. */
struct tack_steering *tack_edit_begin(struct tack_edit *edit, struct rte_eth_dev *dev);
void tack_edit_undo(const struct tack_edit *edit);
/* Puts the table into force or undoes the change, and unlocks the port. */
int tack_edit_end(const struct tack_edit *edit);

/* The table's parts in dev_infos_get and dev_configure. The next start puts it into force. */
void tack_steering_info(struct rte_eth_dev_info *info);
int tack_steering_fits(const struct tack_port *port);
void tack_steering_configure(struct tack_port *port);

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

/* tack_rss.c */

/* TACK_RSS_* bits from RTE_ETH_RSS_* ones. */
uint32_t tack_rss_types(uint64_t offloads);
int tack_rss_check(const struct tack_port *port);
void tack_rss_configure(struct tack_port *port);

int tack_rss_hash_update(struct rte_eth_dev *dev, struct rte_eth_rss_conf *conf);
int tack_rss_hash_get(struct rte_eth_dev *dev, struct rte_eth_rss_conf *conf);
int tack_reta_update(struct rte_eth_dev *dev, struct rte_eth_rss_reta_entry64 *reta, uint16_t size);
int tack_reta_query(struct rte_eth_dev *dev, struct rte_eth_rss_reta_entry64 *reta, uint16_t size);

/* tack_flow_parse.c: these return 0, or a negative errno having filled in `error` */

/* Fills in a zeroed rule's key and mask. */
int tack_flow_parse_pattern(const struct rte_flow_item *items, struct tack_rule *rule,
			    struct rte_flow_error *error);
/* Fills in its actions, and `rss` if it has that one. */
int tack_flow_parse_actions(const struct tack_steering *table,
			    const struct rte_flow_action *actions, struct tack_rule *rule,
			    struct tack_rss *rss, struct rte_flow_error *error);

/* tack_flow.c */

int tack_flow_ops_get(struct rte_eth_dev *dev, const struct rte_flow_ops **ops);
/* Whether the rules would stay sound with this many Rx queues. Logs why not. */
bool tack_flow_fits(const struct tack_port *port, uint16_t queue_count);

#endif /* TACK_FLOW_H */
