/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The port's queues. Each has a part on every rail, allocated near that rail. A queue's fields
 * belong to its burst; the control path touches them only while the gate halts it. Counters,
 * and the fields that are atomic, may be read from any thread.
 */

#ifndef TACK_QUEUE_H
#define TACK_QUEUE_H

#include <rte_spinlock.h>

#include <tack_offload.h>
#include <tack_ptype.h>

#include "tack_gate.h"
#include "tack_node.h"
#include "tack_passage.h"
#include "tack_port.h"

#define TACK_DEFAULT_DESCRIPTORS 1024
/* Packets that are classified and handed off together. */
#define TACK_HANDOFF_BURST 32
/* The longest burst on a source that is watched for strays. */
#define TACK_WATCHED_BURST 256
/* A Tx backlog takes packets until it has this many mbufs; the last may make many frames. */
#define TACK_BACKLOG_BURST 32
#define TACK_BACKLOG_SIZE (TACK_BACKLOG_BURST + TACK_TSO_MAX_FRAMES)
#define TACK_LEAST_DESCRIPTORS 32

/* The ways in which a packet crosses sockets. Counters are kept for each set of these. */
enum tack_crossing {
	TACK_CROSS_RAIL = 1 << 0,  /* its rail is on another node than its queue */
	TACK_CROSS_POOL = 1 << 1,  /* its pool is on another node than its rail */
	TACK_CROSS_LCORE = 1 << 2, /* its lcore is on another node than its queue */
	TACK_CROSSING_SETS = 1 << 3
};

/* Packets that the port itself loses. All count in imissed. */
enum tack_loss {
	TACK_LOSS_HANDOFF_FULL,
	TACK_LOSS_QUEUE_STOPPED,
	TACK_LOSS_NO_COPY, /* no mbuf to strip a VLAN tag in, or none in the queue's pool */
	TACK_LOSSES
};

enum tack_rx_work {
	TACK_RX_PACKET_TYPES = 1 << 0,
	TACK_RX_CHECKSUMS = 1 << 1,
	TACK_RX_VLAN_STRIP = 1 << 2,
	TACK_RX_NO_CHAINS = 1 << 3, /* the rail was given scatter for a hand-off that has ended */
	TACK_RX_TIMESTAMPS = 1 << 4,
	TACK_RX_TUNNELS = 1 << 5,
};

/*
 * An Rx queue of a rail. The port's queue with that number polls it, except under hand-off.
 * The burst that polls it writes from `types` on; the plan writes what comes before.
 */
struct tack_source {
	struct tack_rail_rxq rail;

	tack_burst_t burst; /* the rail's, or one that watches it */
	void *queue;
	struct tack_rxq *poller;
	const struct tack_rail_ops *ops;
	int node; /* the rail's */
	uint8_t rail_index;
	uint8_t index;
	uint8_t work;	     /* TACK_RX_* */
	uint8_t tunnel_work; /* TACK_TUNNEL_* */
	uint8_t jobs;	     /* TACK_JOB_* */
	uint8_t batch;	     /* the most packets that it hands off, and so may hold, at a time */
	bool running;
	bool watched;	       /* see tack_strays.h */
	uint64_t trusted_flag; /* a packet with this in its ol_flags is no stray */
	uint8_t handed_crossings[TACK_MAX_QUEUES]; /* of what it hands off to each queue */
	struct tack_ptype_cache types;
	uint8_t crossings;   /* of what its poller keeps */
	uint64_t owed_until; /* its count of packets at which its poller owes none of them */

	/* Packets that wait for room in another queue's inbox. The rail is not polled meanwhile. */
	_Atomic uint16_t held_count;
	uint64_t held_since; /* TSC when one of them last found room; 0 once that has been logged */
	struct rte_mbuf *held[TACK_HANDOFF_BURST];
	uint8_t held_for[TACK_HANDOFF_BURST];

	/* Likewise, these wait for a new plan. */
	_Atomic uint16_t stray_count;
	struct rte_mbuf *strays[TACK_WATCHED_BURST];
};

/* See tack_order.h. Other queues' bursts read all of it; the queue's own writes the atomic fields.
 */
struct tack_rx_order {
	uint64_t awaited;	  /* the queues that it waits for, while they owe */
	uint64_t deadline;	  /* the TSC until which it is waited for */
	_Atomic uintptr_t holder; /* the thread that its last burst gave packets, or 0 */
	_Atomic bool drained;	  /* its bursts have returned all that it owes */
};

struct tack_rxq {
	/* All that the plain path touches. */
	struct tack_gate gate;
	uint32_t crossings; /* of the one source */
	tack_burst_t burst;
	void *queue;
	uint64_t packets[TACK_CROSSING_SETS]; /* from its sources */

	struct tack_port *port;
	uint64_t handed; /* packets from its inbox */
	uint64_t bytes;
	struct tack_source *plain; /* the one source, while its rail counts the bytes, or NULL */
	uint64_t plain_bytes;	   /* that count when it began to */
	struct tack_queue_node node;
	struct tack_rx_order order;
	struct tack_rx_classify classify;
	struct rte_ring *inbox; /* any Rx queue's burst adds to it */
	uint32_t inbox_first;	/* packets in it that are older than any in the sources */
	uint32_t turn;
	uint16_t index;
	uint16_t descriptors;
	uint16_t polled_count;
	uint16_t most_mbufs; /* on its rails and in hand-off, as last planned */
	bool deferred;
	bool drop_when_full;
	int socket; /* as the application gave it */
	int inbox_node;
	struct rte_mempool *pool;
	/* Copies, since a report may come after a stopped port's pool has been freed. */
	int pool_node;
	char pool_name[RTE_MEMPOOL_NAMESIZE];

	/* When it last looked at the watched pollers, and their gates' sequences then. */
	uint64_t watched_at;
	uint32_t watched[TACK_MAX_QUEUES];

	struct tack_source *sources[TACK_MAX_RAILS];
	struct tack_source *polled[TACK_MAX_RAILS * TACK_MAX_QUEUES]; /* nearest first */

	/* Any Rx queue's burst adds to these. */
	struct {
		_Atomic uint64_t losses[TACK_LOSSES];
		_Atomic uint64_t no_mbuf; /* failed copies into its pool */
		_Atomic uint64_t handed_across[TACK_CROSSING_SETS]; /* but for the empty set */
	} __rte_cache_aligned;

	struct tack_passage passage;
};

/*
 * A Tx queue of a rail that has fewer than the port, whose queues therefore share it. Each of them
 * copies the counts of its own bursts; drops count for the queue with this one's number.
 */
struct tack_shared_txq {
	struct tack_rail_txq rail;
	rte_spinlock_t lock;
};

/* A Tx queue's way from one rail to another. Times are the TSC's. */
struct tack_tx_move {
	int draining;	    /* packets that it waits for on the rail that it is leaving */
	uint64_t since;	    /* when that number last fell */
	uint64_t mark;	    /* packets that the rail's queue had taken when the wait began */
	uint64_t next_wait; /* it goes on sending on the old rail until then */
	uint8_t failed_waits;
	uint8_t left_rails; /* a bit for each that may still hold its mbufs */
	uint16_t reclaims;  /* bursts that have yet to ask those */
};

struct tack_txq {
	/* All that the plain path touches. */
	struct tack_gate gate;
	tack_burst_t burst;
	void *queue;
	uint64_t port_flags; /* a packet with one of these ol_flags may need the port's work */
	struct tack_rail_txq *asked; /* the queue on its rail, if that takes requests; or NULL */

	struct tack_port *port;
	struct tack_queue_node node;
	struct tack_learned turn; /* its lcore's */
	_Atomic uint8_t rail;	  /* the one in use */
	uint16_t index;
	uint16_t descriptors;
	bool deferred;
	bool offloading;   /* the application has configured offloads that make or change bytes */
	bool rails_screen; /* they stop at what needs the port, so it need not look first */
	bool in_software;  /* and the rails do not have them all */
	bool tunnels;	   /* the rails are set up for those */
	bool has_chosen;   /* it has chosen a rail since it started */
	int socket;
	uint16_t most_mbufs; /* on its rail and in the backlog */
	struct tack_tx_move move;

	/* While any of these is set, `burst` also counts the packets that cross. */
	uint8_t crossings;		     /* TACK_CROSS_POOL stands for "some may" */
	bool saw_far_pool;		     /* since the last look */
	const struct rte_mempool *near_pool; /* one that needs no second look, or NULL */
	uint64_t crossed[TACK_CROSSING_SETS];

	uint64_t moves;
	uint64_t bad_offloads;
	uint64_t flushed; /* from the backlog */
	struct tack_rail_txq *rails[TACK_MAX_RAILS];
	struct tack_shared_txq *shared[TACK_MAX_RAILS]; /* used instead, while started; or NULL */
	struct tack_shared_txq *hosted[TACK_MAX_RAILS]; /* those that it owns, and frees */

	/* Frames that software offloads have made, and the rail has yet to take. */
	struct rte_mempool *spare_pool; /* for packets whose own pool has no room for data */
	uint64_t backlog_summed;	/* Rx flags that hold for all of them */
	_Atomic bool backlogged;
	bool overfull; /* the rail took a backlog at a stop, and may have no room for another */
	uint32_t idle_sequence; /* the backlog timer's: the gate's sequence at its last look */
	_Atomic uint16_t backlog_count;
	uint16_t backlog_sent; /* the first so many have been sent by the timer, and await a free */
	struct rte_mbuf *backlog[TACK_BACKLOG_SIZE];

	struct tack_passage passage;
} __rte_cache_aligned;

/* Of a packet that goes from a source to a queue. It lands in the pools of both. */
static inline unsigned int
tack_rx_crossings(const struct tack_rxq *rxq, const struct tack_source *source)
{
	bool far_pool = tack_nodes_differ(source->node, rxq->pool_node) ||
			tack_nodes_differ(source->node, rxq->port->rxqs[source->index]->pool_node);

	return (tack_nodes_differ(source->node, tack_node_of(&rxq->node)) ? TACK_CROSS_RAIL : 0) |
	       (far_pool ? TACK_CROSS_POOL : 0) |
	       (tack_lcore_is_remote(&rxq->node) ? TACK_CROSS_LCORE : 0);
}

/* The rail's queue that a Tx queue sends on. */
static inline struct tack_rail_txq *
tack_txq_part(const struct tack_txq *txq, unsigned int rail)
{
	return txq->shared[rail] != NULL ? &txq->shared[rail]->rail : txq->rails[rail];
}

static inline unsigned int
tack_txq_rail(const struct tack_txq *txq)
{
	return atomic_load_explicit(&txq->rail, memory_order_relaxed);
}

static inline bool
tack_txq_is_live(const struct tack_txq *txq)
{
	return (atomic_load(&txq->port->live_rails) & RTE_BIT32(tack_txq_rail(txq))) != 0;
}

/* These two counts have one writer; a query may read them from another thread. */
static inline uint16_t
tack_held_count(const struct tack_source *source)
{
	return atomic_load_explicit(&source->held_count, memory_order_relaxed);
}

static inline uint16_t
tack_backlog_count(const struct tack_txq *txq)
{
	return atomic_load_explicit(&txq->backlog_count, memory_order_relaxed);
}

static inline bool
tack_posts_buffers(const struct tack_port *port, unsigned int rail, uint16_t index)
{
	const struct tack_rail_caps *caps = &port->rails[rail].rail.caps;

	return caps->posts_rx_buffers && index < caps->max_rx_queues;
}

/* The most mbufs that a queue's rails keep posted. */
static inline unsigned int
tack_rx_posted(const struct tack_rxq *rxq)
{
	unsigned int mbufs = 0;

	for (unsigned int rail = 0; rail < TACK_MAX_RAILS && rxq->sources[rail] != NULL; rail++)
		if (tack_posts_buffers(rxq->port, rail, rxq->index))
			mbufs += rxq->sources[rail]->rail.mbufs;
	return mbufs;
}

#endif /* TACK_QUEUE_H */
