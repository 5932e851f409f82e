/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A port: one ethdev over one or more rails. It lives in EAL memory, so that a secondary process
 * can read it; such a process follows no pointer to a function or to the primary's heap.
 *
 * The functions here need the port's lock unless they say otherwise. Those that return int give
 * 0 or a negative errno, and have logged the cause.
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

/* Work for the interrupt thread. */
enum tack_event {
	TACK_EVENT_STATE = 1 << 0,   /* a rail's state has changed */
	TACK_EVENT_PLACE = 1 << 1,   /* an Rx queue has changed its node */
	TACK_EVENT_BACKLOG = 1 << 2, /* a Tx queue holds frames that its rail refused */
	TACK_EVENT_HELD_UP = 1 << 3, /* an Rx queue's full inbox holds a rail up */
};

/* A rail, and what the port keeps about it. */
struct tack_port_rail {
	struct tack_rail rail;
	struct tack_port *port;
	unsigned int kind;     /* in tack_kinds */
	unsigned int if_index; /* of the interface that it has claimed, or 0 */
	int claim;
	struct tack_rail_conf conf;
	struct tack_rail_state state;
	unsigned int steers; /* TACK_JOB_* */
	bool hands_off;	     /* as last planned */
	bool enabled;
	bool reported_reset;
	_Atomic uint64_t peer; /* state.peer, for Tx bursts */
	/* For each of its Rx queues, the port's Rx queue that polls it. */
	_Atomic uint8_t pollers[TACK_MAX_QUEUES];
};

/* The rails as seen from one NUMA node. */
struct tack_node_view {
	uint8_t distances[TACK_MAX_RAILS];
	uint8_t chosen; /* a bit for each rail that the node's Tx queues use while it is up */
};

struct tack_port {
	/* Bursts read these. They change only while the Rx queues are paused or stopped. */
	struct tack_classifier *classifier;
	struct rte_ring *inboxes[TACK_MAX_QUEUES]; /* for hand-off; NULL until it is needed */
	uint64_t running_rxqs;
	uint64_t watched_pollers; /* Rx queues that poll for others, and must hold none up */
	bool several_pools;	  /* the Rx queues do not all have the same one */
	bool rx_interrupts;

	/* Constant after the probe. */
	struct rte_eth_dev_data *data;
	unsigned int rail_count;
	struct tack_rail_caps caps; /* what every rail has */
	struct tack_devargs args;
	struct tack_node_view views[1 + TACK_MAX_NODES]; /* the first is from an unknown node */

	_Atomic uint32_t live_rails; /* a bit for each that is up */
	_Atomic uint32_t speeds;     /* theirs, as RTE_ETH_LINK_SPEED_* */
	/* Lcores take turns at equally near rails, in the order in which they first send. */
	_Atomic uint8_t turns_taken[1 + TACK_MAX_NODES];
	uint16_t lcore_turns[RTE_MAX_LCORE]; /* one more than the turn, or 0 */

	struct {
		_Atomic uint32_t events;
		_Atomic uint64_t armed_rxqs;
		_Atomic uint64_t paused_rxqs;  /* watched pollers that have stopped polling */
		_Atomic uint64_t holding_rxqs; /* for TACK_EVENT_HELD_UP */
	} __rte_cache_aligned;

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
	struct tack_flows *flows; /* on the heap; NULL until the first rule */

	struct tack_rule_hits *rule_hits[TACK_MAX_QUEUES]; /* in software, by polling queue */
	struct tack_stats_offsets offsets;
	bool started;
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

/* tack_port.c */

/* Locks a port for an ethdev operation. Each process has its own locks. */
struct tack_port *tack_port_lock(const struct rte_eth_dev *dev);
/* Locks a port that may be closing, or not be Tack's; then it returns NULL. */
struct tack_port *tack_port_find(uint16_t port_id);
/*
 * Likewise for the interrupt thread, for which the lock's holder may be waiting inside a device's
 * driver. It gives up after a moment, and then sets `busy`.
 */
struct tack_port *tack_port_try(uint16_t port_id, bool *busy);
void tack_port_unlock(const struct tack_port *port);
/* Needs no lock. Sets what tack_port_find() finds: the port, or NULL. */
void tack_port_publish(uint16_t port_id, struct tack_port *port);

/* Gives every rail new settings and stores them. On failure the old ones stay. */
int tack_port_set(struct tack_port *port, const struct tack_rail_settings *settings);
int tack_port_enable_rail(struct tack_port *port, unsigned int rail, bool enabled);
/* Puts port->steering into force. On failure the old table stays in force. */
int tack_port_steer(struct tack_port *port);
/* Adds up a rule's matches. What earlier rules in its slot matched is included. */
struct tack_rule_hits tack_port_rule_hits(struct tack_port *port, uint32_t rule_id);

int tack_port_start(struct tack_port *port);
void tack_port_stop(struct tack_port *port);

/* Needs no lock. Returns once the bursts that had begun have ended. */
void tack_port_quiesce(struct tack_port *port);

/* tack_rails.c */

/* Chooses and opens the rails of port->args. On failure none is open. */
int tack_rails_open(struct tack_port *port);
void tack_rails_close(struct tack_port *port);
/* The MTU to begin with, for which no interface of the kernel's has to change. */
uint16_t tack_rails_first_mtu(const struct tack_port *port);
/* While stopped. Closes the rails that are gone, unless all are, and puts absent ones there. */
void tack_rails_retire(struct tack_port *port);
/* Whether every rail is gone for good. */
bool tack_port_is_removed(const struct tack_port *port);

/* tack_nodes.c */

/* Whether nic=auto may take a NIC. */
struct tack_verdict {
	bool given;
	int error;
	struct tack_topo_error why;
};

/* Gives a topology to free, or NULL if none is needed. */
int tack_nodes_load(const struct tack_port *port, struct tack_topo **topo);
/* Adds the rails of nic=auto to port->args. Gives each NIC that it considers a verdict, once. */
int tack_nodes_choose_nics(struct tack_port *port, const struct tack_topo *topo,
			   struct tack_verdict *verdicts);
/* Fills in port->views for the open rails. */
void tack_nodes_survey(struct tack_port *port, const struct tack_topo *topo);

/* tack_events.c */

/* Bracket a published port's life. Call them without its lock. */
int tack_events_attach(void);
void tack_events_detach(uint16_t port_id);
/* Needs no lock, and suits a burst. */
void tack_port_notify(struct tack_port *port, enum tack_event event);
/* Reads the rails' states, and updates the link and the Tx queues. */
void tack_port_refresh(struct tack_port *port);

/* tack_intr.c */

/* Gives each Rx queue an eventfd, or with a count of 0 takes them away. */
int tack_intr_setup(struct tack_port *port, uint16_t count);
/* Needs no lock, and suits a burst. Wakes those of the Rx queues that are armed. */
void tack_intr_wake(struct tack_port *port, uint64_t rxqs);
int tack_rx_intr_enable(struct rte_eth_dev *dev, uint16_t index);
int tack_rx_intr_disable(struct rte_eth_dev *dev, uint16_t index);

/* tack_ops.c */

extern const struct eth_dev_ops tack_primary_ops;
extern const struct eth_dev_ops tack_secondary_ops;

/* tack_telemetry.c */

void tack_telemetry_register(void);
/* Copies as much of a text as fits, in the form that telemetry can carry. Returns the rest. */
const char *tack_telemetry_text(char out[RTE_TEL_MAX_STRING_LEN], const char *text);

/* tack_ethdev.c */

int tack_dev_close(struct rte_eth_dev *dev);

#endif /* TACK_PORT_H */
