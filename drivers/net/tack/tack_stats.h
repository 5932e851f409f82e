/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Statistics, gathered from the queues and their rails. Read and reset under the port's lock. */

#ifndef TACK_STATS_H
#define TACK_STATS_H

#include <ethdev_driver.h>

#include <tack_classify.h>

#include "compat.h"
#include "tack_devargs.h"

enum tack_rx_stat {
	TACK_RX_PACKETS,
	TACK_RX_BYTES,
	TACK_RX_NO_MBUF,
	TACK_RX_FULL_CQES,
	TACK_RX_MINI_CQES,
	TACK_RX_LOCAL,
	TACK_RX_REMOTE,
	TACK_RX_HANDOFF,
	TACK_RX_CROSSED,
	TACK_RX_REMOTE_HANDOFF,
	TACK_RX_REMOTE_POOL,
	TACK_RX_REMOTE_LCORE,
	TACK_RX_LENT,
	TACK_RX_EXCHANGED,
	TACK_RX_ADDRESS_FILTERED,
	TACK_RX_VLAN_FILTERED,
	TACK_RX_RULE_DROPPED,
	TACK_RX_HANDOFF_FULL, /* the first that counts in imissed */
	TACK_RX_QUEUE_STOPPED,
	TACK_RX_NO_COPY,
	TACK_RX_RAIL_DROPS,						  /* by enum tack_rx_drop */
	TACK_RX_RAIL_PACKETS = TACK_RX_RAIL_DROPS + TACK_RX_DROP_REASONS, /* by rail */
	TACK_RX_STATS = TACK_RX_RAIL_PACKETS + TACK_MAX_RAILS
};

enum tack_tx_stat {
	TACK_TX_PACKETS,
	TACK_TX_BYTES,
	TACK_TX_INLINED,
	TACK_TX_STREAMED,
	TACK_TX_POINTERS,
	TACK_TX_EXCHANGED,
	TACK_TX_MOVES,
	TACK_TX_CROSSED,
	TACK_TX_REMOTE,
	TACK_TX_REMOTE_POOL,
	TACK_TX_REMOTE_LCORE,
	TACK_TX_BAD_OFFLOAD, /* the first that counts in oerrors */
	TACK_TX_RAIL_DROPS,  /* by enum tack_tx_drop */
	TACK_TX_RAIL_PACKETS = TACK_TX_RAIL_DROPS + TACK_TX_DROP_REASONS, /* by rail */
	TACK_TX_STATS = TACK_TX_RAIL_PACKETS + TACK_MAX_RAILS
};

/* The Rx queue and the Tx queue with one number, or a sum of such. */
struct tack_counts {
	uint64_t rx[TACK_RX_STATS];
	uint64_t tx[TACK_TX_STATS];
};

/* Added to what bursts count: a reset subtracts from these, and a released queue adds to them. */
struct tack_stats_offsets {
	struct tack_counts queues[TACK_MAX_QUEUES];
	uint64_t cards[TACK_MAX_RAILS][TACK_CARD_COUNTERS];
};

struct tack_port;

/* Fetches the counters that devices keep. */
void tack_stats_update(struct tack_port *port);
void tack_stats_of_queue(const struct tack_port *port, uint16_t index, struct tack_counts *counts);
void tack_stats_of_port(const struct tack_port *port, struct tack_counts *counts);
/* One of the counters that a rail's card keeps, or 0 if it has none of that name. */
uint64_t tack_stats_of_card(const struct tack_port *port, unsigned int rail, const char *name);
/* Keep a queue's counts as it is released. */
void tack_stats_retire_rxq(struct tack_port *port, uint16_t index);
void tack_stats_retire_txq(struct tack_port *port, uint16_t index);
/* Keeps each Tx queue's counts its own, when two are about to exchange their parts on a rail. */
void tack_stats_trade_tx(struct tack_port *port, uint16_t a, uint16_t b, unsigned int rail);

uint64_t tack_counts_missed(const struct tack_counts *counts);
uint64_t tack_counts_rx_errors(const struct tack_counts *counts);
uint64_t tack_counts_tx_errors(const struct tack_counts *counts);

/* Ethdev operations. */
int tack_stats_get(TACK_STATS_PARAMETERS);
int tack_stats_reset(struct rte_eth_dev *dev);
int tack_xstats_get(struct rte_eth_dev *dev, struct rte_eth_xstat *xstats, unsigned int size);
int tack_xstats_get_names(struct rte_eth_dev *dev, struct rte_eth_xstat_name *names,
			  unsigned int size);

#endif /* TACK_STATS_H */
