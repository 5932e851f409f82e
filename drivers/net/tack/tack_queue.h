/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The port's queues. Each has a part on every rail, allocated near that rail. A queue's fields
 * belong to its burst; the control path touches them only while the gate halts it.
 */

#ifndef TACK_QUEUE_H
#define TACK_QUEUE_H

#include <rte_spinlock.h>

#include <tack_offload.h>
#include <tack_ptype.h>

#include "tack_gate.h"
#include "tack_place.h"
#include "tack_port.h"

#define TACK_DEFAULT_DESCRIPTORS 1024
/* Packets that are classified and handed off together. */
#define TACK_HANDOFF_BURST 32
/* A Tx backlog takes packets until it has this many mbufs; the last may make many frames. */
#define TACK_BACKLOG_BURST 32
#define TACK_BACKLOG_SIZE (TACK_BACKLOG_BURST + TACK_TSO_MAX_FRAMES)
#define TACK_LEAST_DESCRIPTORS 32

/* How a packet reached its queue. */
enum tack_path {
	TACK_PATH_LOCAL,
	TACK_PATH_REMOTE, /* from a rail on another node */
	TACK_PATH_HANDOFF,
	TACK_PATHS
};

/* Packets that the port itself loses. All count in imissed. */
enum tack_loss {
	TACK_LOSS_HANDOFF_FULL,
	TACK_LOSS_QUEUE_STOPPED,
	TACK_LOSS_NO_COPY, /* no mbuf for a copy: to strip a VLAN tag from, or in the queue's pool
			    */
	TACK_LOSSES
};

enum tack_rx_work {
	TACK_RX_PACKET_TYPES = 1 << 0,
	TACK_RX_CHECKSUMS = 1 << 1,
	TACK_RX_VLAN_STRIP = 1 << 2,
	TACK_RX_NO_CHAINS = 1 << 3, /* the rail was given scatter for a hand-off that has ended */
};

/* An Rx queue of a rail. The port's queue with that number polls it, except under hand-off. */
struct tack_source {
	struct tack_rail_rxq rail;

	const struct tack_rail_ops *ops;
	int node; /* the rail's */
	uint8_t rail_index;
	uint8_t index;
	uint8_t work;  /* TACK_RX_* */
	uint8_t jobs;  /* TACK_JOB_* */
	uint8_t batch; /* the most packets that it hands off, and so may hold, at a time */
	bool running;
	struct tack_ptype_cache types;

	/* Packets that wait for room in another queue's inbox. The rail is not polled meanwhile. */
	_Atomic uint16_t held_count;
	uint64_t held_since; /* TSC when one of them last found room; 0 once that has been logged */
	struct rte_mbuf *held[TACK_HANDOFF_BURST];
	uint8_t held_for[TACK_HANDOFF_BURST];
};

struct tack_rxq {
	/* All that the plain path touches. */
	struct tack_gate gate;
	uint32_t path; /* of the one source */
	tack_burst_t burst;
	void *queue;
	uint64_t packets[TACK_PATHS];

	struct tack_port *port;
	uint64_t bytes;
	struct tack_source *plain; /* the one source, while its rail counts the bytes, or NULL */
	uint64_t plain_bytes;	   /* that count when it began to */
	struct tack_place place;
	struct tack_rx_classify classify;
	struct rte_ring *inbox;
	uint32_t inbox_first; /* packets in it that are older than any in the sources */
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

	/* When it last looked at the watched pollers, and their gates' sequences then. */
	uint64_t watched_at;
	uint32_t watched[TACK_MAX_QUEUES];

	struct tack_source *sources[TACK_MAX_RAILS];
	struct tack_source *polled[TACK_MAX_RAILS * TACK_MAX_QUEUES]; /* nearest first */

	struct {
		_Atomic uint64_t losses[TACK_LOSSES];
		_Atomic uint64_t no_mbuf; /* failed copies into its pool */
	} __rte_cache_aligned;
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

	struct tack_port *port;
	struct tack_place place;
	struct tack_habit turn; /* its lcore's */
	_Atomic uint8_t rail;	/* the one in use */
	uint16_t index;
	uint16_t descriptors;
	bool deferred;
	bool offloading;   /* the application has configured offloads that make or change bytes */
	bool rails_screen; /* they stop at what needs the port, so it need not look first */
	bool in_software;  /* and the rails do not have them all */
	bool placed;	   /* it has chosen a rail since it started */
	int socket;
	uint16_t most_mbufs; /* on its rail and in the backlog */
	struct tack_tx_move move;

	uint64_t moves;
	uint64_t bad_offloads;
	uint64_t flushed; /* from the backlog */
	struct tack_rail_txq *rails[TACK_MAX_RAILS];
	struct tack_shared_txq *shared[TACK_MAX_RAILS]; /* used instead, while started; or NULL */
	struct tack_shared_txq *hosted[TACK_MAX_RAILS]; /* those that it owns, and frees */

	/* Frames that software offloads have made, and the rail has yet to take. */
	struct rte_mempool *spare_pool; /* for packets whose own pool has no room for data */
	_Atomic bool backlogged;
	bool overfull; /* the rail took a backlog at a stop, and may have no room for another */
	uint32_t idle_sequence; /* the gate's, when the backlog timer last looked */
	_Atomic uint16_t backlog_count;
	uint16_t backlog_sent; /* the first so many have been sent by the timer, and await a free */
	struct rte_mbuf *backlog[TACK_BACKLOG_SIZE];
} __rte_cache_aligned;

static inline enum tack_path
tack_rx_path(const struct tack_rxq *rxq, const struct tack_source *source)
{
	return tack_nodes_differ(source->node, tack_place_node(&rxq->place)) ? TACK_PATH_REMOTE
									     : TACK_PATH_LOCAL;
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

/* tack_queue.c: ethdev operations */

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

/* tack_rx.c: burst side */

uint16_t tack_rx_burst(void *queue, struct rte_mbuf **pkts, uint16_t count);
/* Also while halted. Puts the nearest first. */
void tack_rx_sort_sources(struct tack_rxq *rxq);
int tack_rx_waiting(void *queue);
int tack_rx_descriptor_status(void *queue, uint16_t offset);

/* tack_handoff.c */

/*
 * Burst side. Of up to TACK_HANDOFF_BURST packets from a source, keeps the queue's own at the front
 * of `pkts` and returns how many. The rest go to their queues' inboxes, or the source holds them.
 */
uint16_t tack_handoff(struct tack_rxq *rxq, struct tack_source *source, struct rte_mbuf **pkts,
		      const uint8_t *queues, uint16_t count);
/* Burst side. Likewise for what the source holds; `pkts` has room for `room`. */
uint16_t tack_handoff_retry(struct tack_rxq *rxq, struct tack_source *source,
			    struct rte_mbuf **pkts, uint16_t room);
/* Burst side. Has other queues take over from a watched poller that has paused, and back. */
void tack_handoff_watch(struct tack_rxq *rxq);
/* While halted. Makes the queue's inbox, or an empty one anew if its node or size has changed. */
int tack_handoff_prepare(struct tack_rxq *rxq);
/* While halted. A source's batch, given the queue whose pool it uses. */
unsigned int tack_handoff_batch(const struct tack_rxq *rxq);
/* While halted. The most mbufs that hand-off holds for the queue. */
unsigned int tack_handoff_mbufs(const struct tack_rxq *rxq);
/* While halted. Frees an inbox, which must be empty. */
void tack_handoff_release(struct tack_rxq *rxq);
/* With the port's lock. Names the queues that hold rails up. */
void tack_handoff_log(struct tack_port *port);
/* While halted. These drop and count. */
void tack_handoff_empty_inbox(struct tack_rxq *rxq);
void tack_handoff_empty_source(struct tack_port *port, struct tack_source *source);

/* tack_rx_plan.c: with the port's lock */

/* Fills in a rail's Rx queues for its start. */
void tack_rx_configure(struct tack_port *port, unsigned int rail);
/* Refuses a pool that is smaller than what several rails would post from it. */
int tack_rx_check_pools(const struct tack_port *port);
/* The most mbufs that a queue's rails keep posted. */
unsigned int tack_rx_posted(const struct tack_rxq *rxq);
/* Halts every Rx queue of a started port, so that what their bursts read can be changed. */
void tack_rx_pause(struct tack_port *port);
/* Works out what each Rx queue polls and does. On failure it must be called again. */
int tack_rx_plan(struct tack_port *port);
void tack_rx_resume(struct tack_port *port);
/* The three above, after a change that cannot make the plan fail. */
void tack_rx_replan(struct tack_port *port);
/* Before the rails stop. */
void tack_rx_end(struct tack_port *port);

/* tack_tx.c: burst side */

uint16_t tack_tx_burst(void *queue, struct rte_mbuf **pkts, uint16_t count);
uint16_t tack_tx_prepare(void *queue, struct rte_mbuf **pkts, uint16_t count);
int tack_tx_done_cleanup(void *queue, uint32_t most);
int tack_tx_descriptor_status(void *queue, uint16_t offset);

/* While halted, from any thread. Offers the backlog to the rail. */
void tack_tx_rescue_backlog(struct tack_txq *txq);
/* Likewise, just before the rail goes down: it takes the backlog even if it is full. */
void tack_tx_part_with_backlog(struct tack_txq *txq);
/* While halted. Delivers the backlog if the rail can take it at all; else drops and counts it. */
void tack_tx_empty_backlog(struct tack_txq *txq);

/* tack_tx_move.c: burst side, or while halted */

/* The rail's operations of those names, under the lock of a shared queue. Either may fail. */
int tack_tx_in_flight(const struct tack_txq *txq, unsigned int rail);
int tack_tx_reclaim(const struct tack_txq *txq, unsigned int rail, uint32_t most);
/* Begins on the rail that the queue last used, or on the best. */
void tack_tx_first_rail(struct tack_txq *txq);
/* Moves to the best rail, if it can. Returns false while the queue must wait for the old one. */
bool tack_tx_move(struct tack_txq *txq);
/* Frees what the rails that the queue has left have finished with. */
void tack_tx_reclaim_left(struct tack_txq *txq);

/* tack_tx_plan.c: with the port's lock */

bool tack_tx_in_software(const struct tack_port *port);
/* Fills in a rail's Tx queues for its start. */
int tack_tx_configure(struct tack_port *port, unsigned int rail);
/* Once the queue runs on every rail. */
void tack_tx_begin(struct tack_txq *txq);
/* Halts the queue, and empties its backlog. */
void tack_tx_end(struct tack_txq *txq);
/* Bracket the taking down of a rail, so that it gets all that its queues have accepted. */
void tack_tx_leave_rail(struct tack_port *port, unsigned int rail);
void tack_tx_resume(struct tack_port *port);
/* After the rails stop. */
void tack_tx_unshare(struct tack_port *port);
/* Sends the backlog of a queue that the application has left alone. Returns whether any remains. */
bool tack_tx_rescue(struct tack_txq *txq);

#endif /* TACK_QUEUE_H */
