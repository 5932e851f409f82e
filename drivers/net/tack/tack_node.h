/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Which NUMA node a queue is on, which rail is nearest to it, and where its memory goes. Any thread
 * may call what is not marked otherwise.
 */

#ifndef TACK_NODE_H
#define TACK_NODE_H

#include <rte_memzone.h>

#include "tack_port.h"

/* A fact about the thread that makes a queue's bursts. The burst writes it; others read `value`. */
struct tack_learned {
	_Atomic int value;   /* or -1, as SOCKET_ID_ANY is, while unknown */
	uint16_t mismatches; /* looks in a row that found another */
	uint16_t patience;   /* how many of those make a change */
};

struct tack_queue_node {
	_Atomic int fixed; /* the user's choice or SOCKET_ID_ANY, under the port's lock */
	struct tack_learned learned;
};

/* The distance between two nodes, or a negative errno. */
typedef int tack_distance_t(const struct tack_topo *topo, unsigned int from, unsigned int to);

static inline int
tack_learned_value(const struct tack_learned *learned)
{
	return atomic_load_explicit(&learned->value, memory_order_relaxed);
}

static inline int
tack_node_of(const struct tack_queue_node *node)
{
	int fixed = atomic_load_explicit(&node->fixed, memory_order_relaxed);

	return fixed != SOCKET_ID_ANY ? fixed : tack_learned_value(&node->learned);
}

static inline bool
tack_nodes_differ(int a, int b)
{
	return a != b && a != SOCKET_ID_ANY && b != SOCKET_ID_ANY;
}

/* Whether the user has fixed the queue's node, and its bursts come from another. */
static inline bool
tack_lcore_is_remote(const struct tack_queue_node *node)
{
	return tack_nodes_differ(tack_node_of(node), tack_learned_value(&node->learned));
}

/* A pool that was made for any node is where EAL found room. An external heap has no node. */
static inline int
tack_pool_node(const struct rte_mempool *pool)
{
	int node = pool->socket_id != SOCKET_ID_ANY ? pool->socket_id : pool->mz->socket_id;

	return node >= 0 && node < TACK_MAX_NODES ? node : SOCKET_ID_ANY;
}

static inline const struct tack_node_view *
tack_view_from(const struct tack_port *port, int node)
{
	return &port->views[1 + node];
}

/* The node of one of a rail's own queues. */
static inline int
tack_place_node(const struct tack_port *port, unsigned int rail, unsigned int index)
{
	const struct tack_queue_nodes *places = &port->args.queue_nodes[rail];

	return places->count > 0 ? places->nodes[index % places->count]
				 : port->rails[rail].rail.node;
}

/* Whether a queue's node decides which of a device's queues it should have. */
static inline bool
tack_pairs_queues(const struct tack_port *port)
{
	for (unsigned int rail = 0; rail < port->rail_count; rail++)
		if (port->args.queue_nodes[rail].count > 0)
			return true;
	return false;
}

/* Forgets what was learned. */
void tack_node_init(struct tack_queue_node *node, int fixed);

void tack_learned_init(struct tack_learned *learned);

/* For the function below. */
bool tack_learned_doubt(struct tack_learned *learned, int value);

/* Burst side. Notes what a look has found, and returns whether the value has changed. */
static inline bool
tack_learned_observe(struct tack_learned *learned, int value)
{
	if (unlikely(value != tack_learned_value(learned)) && value != SOCKET_ID_ANY)
		return tack_learned_doubt(learned, value);
	learned->mismatches = 0;
	return false;
}

/* The calling thread's node, below TACK_MAX_NODES, or SOCKET_ID_ANY. */
int tack_thread_node(void);

/* Burst side. The calling lcore's turn among those of a node, or -1 if it is no lcore. */
int tack_lcore_turn(struct tack_port *port, int node);

/* The number of one of the bits that are set, taking them in turn; there must be one. */
unsigned int tack_deal(uint64_t bits, unsigned int turn);

/* The nearest of some rails, given as bits; there must be one. Ties go by turn. */
unsigned int tack_nearest_rail(const struct tack_node_view *view, uint32_t rails,
			       unsigned int turn);

/* The rail for a Tx queue: its own if that is live or none is, else the nearest live one. */
unsigned int tack_choose_rail(const struct tack_node_view *view, uint32_t live, unsigned int turn);

/* Not in a burst. The node if EAL has memory there, else SOCKET_ID_ANY. */
int tack_memory_node(int node);

/* Likewise. Where a queue's part on a rail belongs, given its fixed node and its socket. */
int tack_home_node(const struct tack_port *port, unsigned int rail, int fixed, int socket);

/* In the probe. Fills in port->views. With no `measure`, all other nodes are equally far. */
void tack_views_fill(struct tack_port *port, tack_distance_t *measure,
		     const struct tack_topo *topo);

#endif /* TACK_NODE_H */
