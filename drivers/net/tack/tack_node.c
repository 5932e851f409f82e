/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Learns queues' NUMA nodes, and chooses rails and memory by them. The header names the threads. */

#include <sched.h>

#include <rte_lcore.h>
#include <rte_malloc.h>

#include "tack_node.h"

#define UNKNOWN SOCKET_ID_ANY
#define FIRST_PATIENCE 2
#define MOST_PATIENCE 4096

/* On the scale of firmware's distances between nodes, for where it gives none. */
#define SAME_NODE 10
#define UNKNOWN_NODE 15
#define OTHER_NODE 20

void
tack_learned_init(struct tack_learned *learned)
{
	atomic_store(&learned->value, UNKNOWN);
	learned->mismatches = 0;
	learned->patience = FIRST_PATIENCE;
}

void
tack_node_init(struct tack_queue_node *node, int fixed)
{
	atomic_store(&node->fixed, fixed);
	tack_learned_init(&node->learned);
}

int
tack_thread_node(void)
{
	unsigned int node = rte_socket_id();

	/* EAL gives no node to a foreign thread, nor to an lcore whose CPUs span several. */
	if (node == (unsigned int)SOCKET_ID_ANY) {
		if (rte_socket_count() == 1)
			node = rte_socket_id_by_idx(0);
		else if (getcpu(NULL, &node) != 0)
			return SOCKET_ID_ANY;
	}
	return node < TACK_MAX_NODES ? (int)node : SOCKET_ID_ANY;
}

bool
tack_learned_doubt(struct tack_learned *learned, int value)
{
	if (tack_learned_value(learned) != UNKNOWN) {
		if (++learned->mismatches < learned->patience)
			return false;
		/* A queue that several threads share must come to rest. */
		learned->patience = RTE_MIN(2 * learned->patience, MOST_PATIENCE);
		learned->mismatches = 0;
	}
	atomic_store(&learned->value, value);
	return true;
}

int
tack_lcore_turn(struct tack_port *port, int node)
{
	unsigned int lcore = rte_lcore_id();

	if (lcore >= RTE_MAX_LCORE)
		return -1;
	if (port->lcore_turns[lcore] == 0)
		port->lcore_turns[lcore] = 1 + atomic_fetch_add(&port->turns_taken[1 + node], 1);
	return port->lcore_turns[lcore] - 1;
}

unsigned int
tack_deal(uint64_t bits, unsigned int turn)
{
	for (turn %= __builtin_popcountll(bits); turn > 0; turn--)
		bits &= bits - 1;
	return rte_bsf64(bits);
}

unsigned int
tack_nearest_rail(const struct tack_node_view *view, uint32_t rails, unsigned int turn)
{
	unsigned int least = view->distances[rte_bsf32(rails)];
	uint32_t nearest = 0;

	for (; rails != 0; rails &= rails - 1) {
		unsigned int rail = rte_bsf32(rails);

		if (view->distances[rail] < least) {
			least = view->distances[rail];
			nearest = 0;
		}
		if (view->distances[rail] == least)
			nearest |= RTE_BIT32(rail);
	}
	return tack_deal(nearest, turn);
}

unsigned int
tack_choose_rail(const struct tack_node_view *view, uint32_t live, unsigned int turn)
{
	/* Dealt over live and dead alike, so that a failure moves only that rail's queues. */
	unsigned int own = tack_deal(view->chosen, turn);

	if (live == 0 || (live & RTE_BIT32(own)) != 0)
		return own;
	return tack_nearest_rail(view, live, turn);
}

int
tack_memory_node(int node)
{
	for (unsigned int i = 0; i < rte_socket_count(); i++) {
		if (rte_socket_id_by_idx(i) == node) {
			/* Only an attempt tells whether the heap there can grow. */
			void *probe = rte_malloc_socket(NULL, 1, 0, node);
			bool has_memory = probe != NULL;

			rte_free(probe);
			return has_memory ? node : SOCKET_ID_ANY;
		}
	}
	return SOCKET_ID_ANY;
}

int
tack_home_node(const struct tack_port *port, unsigned int rail, int fixed, int socket)
{
	int near_rail = port->rail_count > 1 ? port->rails[rail].rail.node : SOCKET_ID_ANY;

	if (fixed != SOCKET_ID_ANY)
		return tack_memory_node(fixed);
	/* A queue mostly uses its part on a rail when its lcore is on that rail's node. */
	return tack_memory_node(near_rail != SOCKET_ID_ANY ? near_rail : socket);
}

static uint8_t
distance(tack_distance_t *measure, const struct tack_topo *topo, int from, int to)
{
	int known;

	if (from == SOCKET_ID_ANY || to == SOCKET_ID_ANY)
		return UNKNOWN_NODE;
	if (from == to)
		return SAME_NODE;
	known = measure != NULL ? measure(topo, from, to) : -ENOENT;
	if (known < 0)
		return OTHER_NODE;
	return known <= SAME_NODE ? SAME_NODE + 1 : RTE_MIN(known, UINT8_MAX);
}

/* A rail is as near as its nearest queue. */
static uint8_t
rail_distance(const struct tack_port *port, tack_distance_t *measure, const struct tack_topo *topo,
	      int from, unsigned int rail)
{
	uint8_t least = distance(measure, topo, from, tack_place_node(port, rail, 0));

	for (unsigned int i = 1; i < port->args.queue_nodes[rail].count; i++)
		least = RTE_MIN(least,
				distance(measure, topo, from, tack_place_node(port, rail, i)));
	return least;
}

static uint8_t
nearest_rails(const struct tack_port *port, const struct tack_node_view *view)
{
	unsigned int nearest = tack_nearest_rail(view, RTE_BIT32(port->rail_count) - 1, 0);
	uint8_t rails = 0;

	for (unsigned int i = 0; i < port->rail_count; i++)
		if (view->distances[i] == view->distances[nearest])
			rails |= RTE_BIT32(i);
	return rails;
}

/*
 * policy=local keeps to the nearest rails. round_robin takes all that the user has named, or with
 * merge=sys all that there are; otherwise nic=auto and merge= mean those of the nearest node.
 */
static bool
deals_over_all(const struct tack_devargs *args)
{
	if (args->policy != TACK_TOPO_ROUND_ROBIN || args->group_count > 0)
		return false;
	return args->merge == TACK_TOPO_SYS || (!args->auto_nics && !args->merge_given);
}

void
tack_views_fill(struct tack_port *port, tack_distance_t *measure, const struct tack_topo *topo)
{
	for (int node = SOCKET_ID_ANY; node < TACK_MAX_NODES; node++) {
		struct tack_node_view *view = &port->views[1 + node];

		for (unsigned int i = 0; i < port->rail_count; i++)
			view->distances[i] = rail_distance(port, measure, topo, node, i);
		view->chosen = deals_over_all(&port->args) ? RTE_BIT32(port->rail_count) - 1
							   : nearest_rails(port, view);
	}
}
