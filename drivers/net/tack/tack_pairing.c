/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Pairs the port's queues with a device's by their nodes. Each trade puts one more queue at home
 * and takes none away, so the pairs come to rest. It runs under the port's lock.
 */

#include "tack_pairing.h"
#include "tack_node.h"
#include "tack_queue.h"
#include "tack_steer.h"
#include "tack_tx_plan.h"

void
tack_pairing_reset(struct tack_port *port)
{
	for (unsigned int rail = 0; rail < port->rail_count; rail++)
		for (uint8_t i = 0; i < TACK_MAX_QUEUES; i++)
			port->rails[rail].rx_users[i] = port->rails[rail].tx_places[i] = i;
}

/* Whether the user of one device's queue belongs on another's node, and that one's user does not.
 */
static bool
should_trade(int user, int place, int other_user, int other_place)
{
	return user != place && user == other_place && other_user != other_place;
}

/* A device's Rx queue keeps the pool and the size that it was set up with. */
static bool
are_alike(const struct tack_rxq *a, const struct tack_rxq *b)
{
	return a->pool == b->pool && a->descriptors == b->descriptors &&
	       a->drop_when_full == b->drop_when_full;
}

static bool
trade_rx(struct tack_port *port, unsigned int rail)
{
	uint8_t *users = port->rails[rail].rx_users;
	const unsigned int count = port->rails[rail].conf.rxq_count;

	for (unsigned int a = 0; a < count; a++) {
		for (unsigned int b = 0; b < count; b++) {
			const struct tack_rxq *one = port->rxqs[users[a]],
					      *other = port->rxqs[users[b]];

			/* A stop of the device's queue would lose the other's packets. */
			if (((port->running_rxqs >> one->index ^
			      port->running_rxqs >> other->index) &
			     1) != 0 ||
			    !are_alike(one, other) ||
			    !should_trade(tack_node_of(&one->node), tack_place_node(port, rail, a),
					  tack_node_of(&other->node),
					  tack_place_node(port, rail, b)))
				continue;
			RTE_SWAP(users[a], users[b]);
			return true;
		}
	}
	return false;
}

static bool
may_trade_tx(const struct tack_txq *txq, unsigned int rail)
{
	return txq->shared[rail] == NULL &&
	       txq->port->data->tx_queue_state[txq->index] == RTE_ETH_QUEUE_STATE_STARTED;
}

static bool
trade_tx(struct tack_port *port, unsigned int rail)
{
	const uint8_t *places = port->rails[rail].tx_places;

	for (uint16_t a = 0; a < port->data->nb_tx_queues; a++) {
		for (uint16_t b = 0; b < port->data->nb_tx_queues; b++) {
			struct tack_txq *one = port->txqs[a], *other = port->txqs[b];

			if (!may_trade_tx(one, rail) || !may_trade_tx(other, rail) ||
			    one->descriptors != other->descriptors ||
			    !should_trade(tack_node_of(&one->node),
					  tack_place_node(port, rail, places[a]),
					  tack_node_of(&other->node),
					  tack_place_node(port, rail, places[b])))
				continue;
			tack_tx_trade(one, other, rail);
			return true;
		}
	}
	return false;
}

/* Under hand-off the nearest queue polls each of the device's, and none has one of its own. */
static void
pair_rx(struct tack_port *port, unsigned int rail)
{
	struct tack_port_rail *owner = &port->rails[rail];
	uint8_t before[TACK_MAX_QUEUES];

	memcpy(before, owner->rx_users, sizeof(before));
	while (!owner->hands_off && trade_rx(port, rail))
		continue;
	if (memcmp(before, owner->rx_users, sizeof(before)) == 0 || tack_steer_again(port) == 0)
		return;
	memcpy(owner->rx_users, before, sizeof(before));
	tack_steer_again(port);
}

void
tack_pairing_follow(struct tack_port *port)
{
	for (unsigned int rail = 0; port->started && rail < port->rail_count; rail++) {
		if (port->args.queue_nodes[rail].count == 0)
			continue;
		pair_rx(port, rail);
		while (trade_tx(port, rail))
			continue;
	}
}
