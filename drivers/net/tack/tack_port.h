/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A port: one ethdev over one or more rails. It lives in EAL memory, so that a secondary process
 * can read it; such a process follows no pointer to a function or to the primary's heap.
 *
 * A field is written under the port's lock, unless its comment names another writer.
 */

#ifndef TACK_PORT_H
#define TACK_PORT_H

#include <pthread.h>

#include <ethdev_driver.h>

#include <tack_classify.h>

#include "logs.h"
#include "rail.h"
#include "tack_devargs.h"
#include "tack_stats.h"

#define TACK_PORT_LOG(level, port, format, ...)                                                    \
	TACK_LOG(level, "%s: " format, (port)->data->name, ##__VA_ARGS__)

/* A rail, and what the port keeps about it. rail.h says who writes what in `rail`. */
struct tack_port_rail {
	struct tack_rail rail;
	struct tack_port *port;
	unsigned int kind;     /* in tack_kinds */
	unsigned int if_index; /* of the interface that it has claimed, or 0 */
	int claim;	       /* the descriptor that holds it, or -1 */
	struct tack_rail_conf conf;
	struct tack_rail_state state;
	unsigned int steers; /* TACK_JOB_* */
	bool hands_off;	     /* as last planned */
	bool strayed;	     /* see tack_strays.h */
	bool enabled;
	bool reported_reset;
	_Atomic uint64_t peer; /* state.peer, for Tx bursts */
	/* For each of its Rx queues, the port's that polls it. The rail's wake reads this. */
	_Atomic uint8_t pollers[TACK_MAX_QUEUES];
	/* See tack_pairing.h. Bursts read them, and they change only while those are halted. */
	uint8_t rx_users[TACK_MAX_QUEUES];  /* the port's queue that each of its own serves */
	uint8_t tx_places[TACK_MAX_QUEUES]; /* its own queue that each of the port's sends on */
};

/* The rails as seen from one NUMA node. */
struct tack_node_view {
	uint8_t distances[TACK_MAX_RAILS];
	uint8_t chosen; /* a bit for each rail that the node's Tx queues use while it is up */
};

/* The steering that is in force. */
struct tack_tables {
	struct tack_classifier *common; /* as the application has asked */
	/* While started. They are `common` itself, except under steer=local. */
	struct tack_classifier *rails[TACK_MAX_RAILS];
};

struct tack_port {
	/* Bursts read these. They change only while the Rx queues are paused or stopped. */
	struct tack_tables tables;
	uint64_t resteer_at; /* the TSC from which steer=local has more to do, or 0 */
	struct rte_ring *inboxes[TACK_MAX_QUEUES]; /* for hand-off; NULL until it is needed */
	uint64_t running_rxqs;
	uint64_t watched_pollers; /* Rx queues that poll for others, and must hold none up */
	bool several_pools;	  /* the Rx queues do not all have the same one */
	bool rx_interrupts;
	struct tack_timestamps timestamps;

	/* Constant after the probe. */
	struct rte_eth_dev_data *data;
	unsigned int rail_count;
	struct tack_rail_caps caps; /* what every rail has */
	struct tack_devargs args;
	_Atomic uint32_t *relay_asleep; /* a futex that all ports share */
	uint64_t probed_tsc, probed_ns; /* one moment, on the TSC and on CLOCK_MONOTONIC */
	struct tack_node_view views[1 + TACK_MAX_NODES]; /* the first is from an unknown node */

	/* These are read with no lock. */
	struct tack_dmabufs *_Atomic dmabufs; /* NULL until the first */
	_Atomic uint32_t live_rails;	      /* a bit for each that is up */
	_Atomic uint32_t speeds;	      /* theirs, as RTE_ETH_LINK_SPEED_* */

	/* Tx bursts write these: lcores take turns at equally near rails, as they first send. */
	_Atomic uint8_t turns_taken[1 + TACK_MAX_NODES];
	uint16_t lcore_turns[RTE_MAX_LCORE]; /* one more than the turn, or 0 */

	/* Any thread changes these, with no lock. */
	struct {
		_Atomic uint32_t events; /* enum tack_event; the interrupt thread clears them */
		_Atomic uint64_t armed_rxqs;
		_Atomic uint64_t paused_rxqs;  /* watched pollers that have stopped polling */
		_Atomic uint64_t holding_rxqs; /* for TACK_EVENT_HELD_UP */
		_Atomic uint64_t owing_rxqs;   /* see tack_order.h */
	} __rte_cache_aligned;

	/* These two change under both the port's lock and queues_lock. */
	struct tack_rxq *rxqs[TACK_MAX_QUEUES];
	struct tack_txq *txqs[TACK_MAX_QUEUES];
	pthread_mutex_t queues_lock; /* lets a rail quiesce without the port's lock */
	int rx_eventfds[TACK_MAX_QUEUES];
	uint16_t rx_eventfd_count;

	/* What the user has asked for since the probe; it outlives the queues. */
	struct tack_rail_settings settings;
	struct tack_inline_mode inline_mode;
	struct tack_inline_mode inline_modes[TACK_MAX_QUEUES];
	int rxq_nodes[TACK_MAX_QUEUES];
	int txq_nodes[TACK_MAX_QUEUES];
	uint8_t last_rails[TACK_MAX_QUEUES]; /* one more than a stopped Tx queue's rail, or 0 */
	struct rte_eth_intr_conf interrupts; /* ethdev writes its own copy under no lock */
	struct tack_steering *steering;

	/* See tack_hits.h. Each Rx queue's burst writes its own. They are NULL until needed. */
	struct tack_matcher *matchers[TACK_MAX_QUEUES];
	struct tack_rule_hits *rule_hits[TACK_MAX_QUEUES];
	struct tack_rule_hits *hits_at_reset;
	struct tack_stats_offsets offsets;
	uint8_t resteer_failures; /* in a row */
	bool started;

	/* What the interrupt thread has told the application, and has yet to do. */
	bool reported_up;
	bool link_dropped; /* since the last report */
	bool reported_removed;
	bool reported_failed;
	bool backlog_timer_set;

	struct tack_port_rail rails[TACK_MAX_RAILS];
};

static inline struct tack_port *
tack_port_of(const struct rte_eth_dev *dev)
{
	return dev->data->dev_private;
}

/* Several devices have several clocks, so then the port stamps packets itself, by the TSC. */
static inline bool
tack_has_device_clock(const struct tack_port *port)
{
	return port->rail_count == 1 &&
	       (port->caps.rx_offloads & RTE_ETH_RX_OFFLOAD_TIMESTAMP) != 0;
}

#endif /* TACK_PORT_H */
