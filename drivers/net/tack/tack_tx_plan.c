/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Sets Tx queues up on their rails, and starts and halts them. It runs under the port's lock. */

#include <rte_cycles.h>

#include "memory.h"
#include "tack_inline.h"
#include "tack_lock.h"
#include "tack_node.h"
#include "tack_queue.h"
#include "tack_tx.h"
#include "tack_tx_move.h"
#include "tack_tx_plan.h"

/* Before a trade, a device that finishes nothing is waited for this long. */
#define TRADE_PATIENCE_MS 20

/*
 * All or nothing: the offloads depend on each other, and a backlog must suit every rail. But rails
 * that segment keep the plain packets, and the port takes the tunnels that they cannot do.
 */
bool
tack_tx_in_software(const struct tack_port *port)
{
	uint64_t lacking = port->data->dev_conf.txmode.offloads & ~port->caps.tx_offloads;

	if ((port->caps.tx_offloads & RTE_ETH_TX_OFFLOAD_TCP_TSO) != 0)
		lacking &= ~(TACK_TX_TUNNEL_OFFLOADS | RTE_ETH_TX_OFFLOAD_OUTER_UDP_CKSUM);
	return lacking != 0;
}

static int
share_queues(struct tack_port *port, unsigned int rail, uint16_t count)
{
	TACK_PORT_LOG(NOTICE, port, "%s has %u of the %u Tx queues, so they share under a lock",
		      port->rails[rail].rail.name, count, port->data->nb_tx_queues);
	for (uint16_t i = 0; i < port->data->nb_tx_queues; i++) {
		struct tack_txq *host = port->txqs[i % count];

		if (host->hosted[rail] == NULL)
			host->hosted[rail] = tack_alloc_on_node(
				sizeof(*host->hosted[rail]), 0,
				tack_home_node(port, rail, SOCKET_ID_ANY, host->socket));
		if (host->hosted[rail] == NULL) {
			TACK_PORT_LOG(ERR, port, "no memory for Tx queue %u", i);
			return -ENOMEM;
		}
		port->txqs[i]->shared[rail] = host->hosted[rail];
	}
	return 0;
}

void
tack_tx_unshare(struct tack_port *port)
{
	for (uint16_t i = 0; i < port->data->nb_tx_queues; i++)
		memset(port->txqs[i]->shared, 0, sizeof(port->txqs[i]->shared));
}

/* The mbufs that a backlog of software offloads may hold. */
static unsigned int
backlog_mbufs(const struct tack_port *port)
{
	uint64_t offloads = port->data->dev_conf.txmode.offloads;

	if (!tack_tx_in_software(port))
		return 0;
	if ((offloads & (RTE_ETH_TX_OFFLOAD_TCP_TSO | TACK_TX_TUNNEL_TSO)) != 0)
		return TACK_BACKLOG_SIZE;
	if ((offloads & RTE_ETH_TX_OFFLOAD_MULTI_SEGS) != 0)
		return TACK_BACKLOG_BURST + RTE_MIN(port->caps.max_segments, TACK_TSO_MAX_FRAMES);
	return TACK_BACKLOG_BURST;
}

/* The backlog counts against the queue's descriptors, unless those are too few to share. */
static uint16_t
descriptors_on_rail(const struct tack_txq *txq)
{
	unsigned int backlog = backlog_mbufs(txq->port);

	if (txq->descriptors >= 2 * backlog + TACK_LEAST_DESCRIPTORS)
		return txq->descriptors - backlog;
	return RTE_MAX(txq->descriptors, TACK_LEAST_DESCRIPTORS);
}

int
tack_tx_configure(struct tack_port *port, unsigned int rail)
{
	struct tack_rail_conf *conf = &port->rails[rail].conf;
	uint64_t offloads = port->data->dev_conf.txmode.offloads & port->caps.tx_offloads;
	bool shared;

	if (tack_tx_in_software(port))
		offloads = port->caps.tx_offloads & RTE_ETH_TX_OFFLOAD_MULTI_SEGS;
	if (port->rails[rail].rail.caps.takes_requests)
		offloads |= port->data->dev_conf.txmode.offloads & ~TACK_TX_PLAIN_OFFLOADS;
	conf->txq_count =
		RTE_MIN(port->data->nb_tx_queues, port->rails[rail].rail.caps.max_tx_queues);
	shared = conf->txq_count < port->data->nb_tx_queues;
	if (shared && share_queues(port, rail, conf->txq_count) != 0)
		return -ENOMEM;
	for (uint16_t i = 0; i < conf->txq_count; i++) {
		const struct tack_txq *txq = port->txqs[i];
		struct tack_rail_txq *part = tack_txq_part(txq, rail);

		part->offloads = offloads;
		part->deferred = txq->deferred && !shared;
		part->descriptors = descriptors_on_rail(txq);
		part->port_segments =
			(port->data->dev_conf.txmode.offloads & RTE_ETH_TX_OFFLOAD_TCP_TSO) != 0;
		part->mbufs = 0;
		part->frames_pool = NULL;
		part->node = tack_home_node(port, rail, shared ? SOCKET_ID_ANY : port->txq_nodes[i],
					    txq->socket);
		tack_tuner_set_mode(&part->tuner, tack_inline_on_rail(port, i, rail));
		if (tack_tuner_start(&part->tuner, &port->rails[rail].rail.tuning, i, part->node) !=
		    0) {
			TACK_PORT_LOG(ERR, port, "no memory for Tx queue %u", i);
			return -ENOMEM;
		}
		conf->txqs[i] = part;
	}
	return 0;
}

void
tack_tx_begin(struct tack_txq *txq)
{
	struct tack_port *port = txq->port;
	unsigned int mbufs = descriptors_on_rail(txq);

	for (unsigned int rail = 0; rail < port->rail_count; rail++)
		mbufs = RTE_MAX(mbufs, (unsigned int)tack_txq_part(txq, rail)->mbufs);
	txq->most_mbufs = RTE_MIN(mbufs + backlog_mbufs(port), (unsigned int)UINT16_MAX);
	txq->in_software = tack_tx_in_software(port);
	txq->offloading = (port->data->dev_conf.txmode.offloads & ~TACK_TX_PLAIN_OFFLOADS) != 0;
	txq->tunnels = (port->data->dev_conf.txmode.offloads & port->caps.tx_offloads &
			TACK_TX_TUNNEL_OFFLOADS) != 0;
	txq->rails_screen = port->caps.stops_at_unoffered && !txq->offloading && !txq->in_software;
	txq->port_flags =
		TACK_TX_SCREENED | (txq->offloading ? TACK_TX_REQUESTS : RTE_MBUF_F_TX_SCTP_CKSUM);
	txq->spare_pool = port->rxqs[0] != NULL ? port->rxqs[0]->pool : NULL;

	tack_node_init(&txq->node, port->txq_nodes[txq->index]);
	tack_learned_init(&txq->turn);
	txq->has_chosen = false;
	tack_tx_first_rail(txq);
	tack_gate_set(&txq->gate, TACK_STAGE_MOVE);
	tack_gate_open(&txq->gate);
	port->data->tx_queue_state[txq->index] = RTE_ETH_QUEUE_STATE_STARTED;
}

static void
halt(struct tack_txq *txq, enum tack_stage stage)
{
	tack_gate_set(&txq->gate, stage);
	tack_gate_barrier();
	tack_gate_wait(&txq->gate);
}

void
tack_tx_end(struct tack_txq *txq)
{
	struct tack_port *port = txq->port;

	halt(txq, TACK_STAGE_STOPPED);
	if (tack_backlog_count(txq) > 0 || tack_passage_count(&txq->passage) > 0) {
		tack_port_stand_in(port);
		tack_tx_move(txq);
		if (tack_passage_count(&txq->passage) > 0)
			tack_tx_empty_passage(txq);
		tack_tx_empty_backlog(txq);
		tack_port_stand_down(port);
	}
	if (txq->has_chosen)
		port->last_rails[txq->index] = 1 + tack_txq_rail(txq);
	port->data->tx_queue_state[txq->index] = RTE_ETH_QUEUE_STATE_STOPPED;
}

void
tack_tx_leave_rail(struct tack_port *port, unsigned int rail)
{
	if (!port->started || port->rails[rail].rail.ops->txq_take_last == NULL)
		return;
	for (uint16_t i = 0; i < port->data->nb_tx_queues; i++) {
		struct tack_txq *txq = port->txqs[i];

		if (!txq->offloading || tack_txq_rail(txq) != rail)
			continue;
		halt(txq, TACK_STAGE_PAUSED);
		tack_port_stand_in(port);
		if (tack_txq_rail(txq) == rail)
			tack_tx_part_with_backlog(txq);
		tack_port_stand_down(port);
	}
}

void
tack_tx_resume(struct tack_port *port)
{
	for (uint16_t i = 0; port->started && i < port->data->nb_tx_queues; i++)
		tack_gate_clear(&port->txqs[i]->gate, TACK_STAGE_PAUSED);
}

bool
tack_tx_rescue(struct tack_txq *txq)
{
	uint32_t sequence = atomic_load(&txq->gate.sequence);

	/* With no rail to send on, the next change of state brings the timer back. */
	if (!atomic_load(&txq->backlogged) || atomic_load(&txq->port->live_rails) == 0)
		return false;
	if (sequence == txq->idle_sequence) {
		halt(txq, TACK_STAGE_PAUSED);
		tack_port_stand_in(txq->port);
		if (tack_tx_move(txq))
			tack_tx_rescue_backlog(txq);
		tack_port_stand_down(txq->port);
		tack_gate_clear(&txq->gate, TACK_STAGE_PAUSED);
	}
	txq->idle_sequence = sequence;
	return atomic_load(&txq->backlogged);
}

static int
in_flight_while_halted(const struct tack_txq *txq, unsigned int rail)
{
	int count;

	tack_port_stand_in(txq->port);
	count = tack_tx_in_flight(txq, rail);
	tack_port_stand_down(txq->port);
	return count;
}

/* So that no packet overtakes another. Some devices never report their last few. */
static void
wait_for_part(const struct tack_txq *txq, unsigned int rail)
{
	int left = in_flight_while_halted(txq, rail);

	for (unsigned int idle = 0; left > 0 && idle < TRADE_PATIENCE_MS; idle++) {
		int before = left;

		rte_delay_us_sleep(US_PER_S / MS_PER_S);
		left = in_flight_while_halted(txq, rail);
		if (left < before)
			idle = 0;
	}
}

void
tack_tx_trade(struct tack_txq *a, struct tack_txq *b, unsigned int rail)
{
	uint8_t *places = a->port->rails[rail].tx_places;

	halt(a, TACK_STAGE_PAUSED);
	halt(b, TACK_STAGE_PAUSED);
	wait_for_part(a, rail);
	wait_for_part(b, rail);
	tack_stats_trade_tx(a->port, a->index, b->index, rail);
	RTE_SWAP(a->rails[rail], b->rails[rail]);
	RTE_SWAP(places[a->index], places[b->index]);
	tack_tx_renew_rail(a);
	tack_tx_renew_rail(b);
	tack_gate_clear(&a->gate, TACK_STAGE_PAUSED);
	tack_gate_clear(&b->gate, TACK_STAGE_PAUSED);
}
