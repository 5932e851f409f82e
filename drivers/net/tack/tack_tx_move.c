/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Which rail a Tx queue sends on. A queue changes rail only once no packet can overtake another.
 * What that rail takes across sockets is counted here too.
 * All of this belongs to the queue's burst, or to whoever has halted it.
 */

#include <rte_cycles.h>

#include "tack_node.h"
#include "tack_queue.h"
#include "tack_tx_move.h"

/* A wait for a rail ends when it has finished nothing for this long. */
#define DRAIN_MS 1000
/* Each such wait doubles the time until the next, this many times. */
#define MOST_DOUBLINGS 8
/* A rail that has been left is asked for its mbufs at so many bursts, and later at each look. */
#define EAGER_RECLAIMS 1024

static const struct tack_rail_ops *
ops_of(const struct tack_txq *txq, unsigned int rail)
{
	return txq->port->rails[rail].rail.ops;
}

static void
lock_part(const struct tack_txq *txq, unsigned int rail)
{
	if (txq->shared[rail] != NULL)
		rte_spinlock_lock(&txq->shared[rail]->lock);
}

static void
unlock_part(const struct tack_txq *txq, unsigned int rail)
{
	if (txq->shared[rail] != NULL)
		rte_spinlock_unlock(&txq->shared[rail]->lock);
}

int
tack_tx_in_flight(const struct tack_txq *txq, unsigned int rail)
{
	int count;

	lock_part(txq, rail);
	count = ops_of(txq, rail)->txq_in_flight(tack_txq_part(txq, rail)->queue);
	unlock_part(txq, rail);
	return count;
}

int
tack_tx_reclaim(const struct tack_txq *txq, unsigned int rail, uint32_t most)
{
	int count;

	lock_part(txq, rail);
	count = ops_of(txq, rail)->txq_reclaim(tack_txq_part(txq, rail)->queue, most);
	unlock_part(txq, rail);
	return count;
}

static void
add_sent(struct tack_tx_counters *sum, const struct tack_tx_counters *counters, int sign)
{
	sum->inlined += sign * counters->inlined;
	sum->pointers += sign * counters->pointers;
	sum->streamed += sign * counters->streamed;
	sum->bytes += sign * counters->bytes;
}

/* Takes the place of a rail's burst. */
static uint16_t
send_shared(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	struct tack_txq *txq = queue;
	struct tack_shared_txq *shared = txq->shared[tack_txq_rail(txq)];
	struct tack_tx_counters sent = { 0 };

	rte_spinlock_lock(&shared->lock);
	add_sent(&sent, &shared->rail.counters, -1);
	count = shared->rail.burst(shared->rail.queue, pkts, count);
	add_sent(&sent, &shared->rail.counters, 1);
	rte_spinlock_unlock(&shared->lock);
	add_sent(&txq->rails[tack_txq_rail(txq)]->counters, &sent, 1);
	return count;
}

static unsigned int
best_rail(const struct tack_txq *txq)
{
	const struct tack_port *port = txq->port;
	int turn = tack_learned_value(&txq->turn);

	if (port->args.policy == TACK_TOPO_ROUND_ROBIN || turn < 0)
		turn = txq->index;
	return tack_choose_rail(tack_view_from(port, tack_node_of(&txq->node)),
				atomic_load(&port->live_rails), turn);
}

static int
node_of_rail(const struct tack_txq *txq)
{
	const unsigned int rail = tack_txq_rail(txq);
	const struct tack_port_rail *owner = &txq->port->rails[rail];

	return tack_place_node(txq->port, rail,
			       txq->shared[rail] != NULL ? txq->index % owner->conf.txq_count
							 : owner->tx_places[txq->index]);
}

static unsigned int
count_far_pools(const struct tack_txq *txq, struct rte_mbuf **pkts, uint16_t count)
{
	unsigned int far = 0;

	for (uint16_t i = 0; (txq->crossings & TACK_CROSS_POOL) != 0 && i < count; i++)
		far += tack_nodes_differ(tack_pool_node(pkts[i]->pool), node_of_rail(txq));
	return far;
}

uint16_t
tack_tx_count_crossings(struct tack_txq *txq, tack_burst_t burst, void *queue,
			struct rte_mbuf **pkts, uint16_t count)
{
	const struct tack_tx_counters *counters = &txq->rails[tack_txq_rail(txq)]->counters;
	uint64_t before = counters->inlined + counters->pointers, sent, far;
	uint16_t taken;

	/* First, since the rail may free what it takes. */
	far = count_far_pools(txq, pkts, count);
	taken = burst(queue, pkts, count);
	txq->saw_far_pool |= far > 0;
	far -= count_far_pools(txq, pkts + taken, count - taken);
	/* It takes bad packets too, and sends none of those. */
	sent = counters->inlined + counters->pointers - before;
	far = RTE_MIN(far, sent);
	txq->crossed[txq->crossings] += far;
	txq->crossed[txq->crossings & ~TACK_CROSS_POOL] += sent - far;
	return taken;
}

/* Takes the place of a rail's burst. */
static uint16_t
send_across(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	struct tack_txq *txq = queue;
	const struct tack_rail_txq *part = txq->rails[tack_txq_rail(txq)];

	if (txq->shared[tack_txq_rail(txq)] != NULL)
		return tack_tx_count_crossings(txq, send_shared, txq, pkts, count);
	return tack_tx_count_crossings(txq, part->burst, part->queue, pkts, count);
}

/* Also after a change of the queue's node or its lcore's. */
static void
use_rail(struct tack_txq *txq, unsigned int rail)
{
	atomic_store_explicit(&txq->rail, rail, memory_order_relaxed);
	txq->asked = txq->offloading && txq->port->rails[rail].rail.caps.takes_requests
			     ? txq->rails[rail]
			     : NULL;
	txq->near_pool = NULL;
	txq->crossings &= TACK_CROSS_POOL;
	if (tack_nodes_differ(node_of_rail(txq), tack_node_of(&txq->node)))
		txq->crossings |= TACK_CROSS_RAIL;
	if (tack_lcore_is_remote(&txq->node))
		txq->crossings |= TACK_CROSS_LCORE;
	txq->burst = txq->shared[rail] != NULL ? send_shared : txq->rails[rail]->burst;
	if (txq->crossings != 0)
		txq->burst = send_across;
	txq->queue = txq->burst == txq->rails[rail]->burst ? txq->rails[rail]->queue : txq;
}

void
tack_tx_look_at_pool(struct tack_txq *txq, const struct rte_mbuf *pkt)
{
	bool far = txq->saw_far_pool ||
		   tack_nodes_differ(tack_pool_node(pkt->pool), node_of_rail(txq));

	txq->saw_far_pool = false;
	txq->crossings = far ? TACK_CROSS_POOL : 0;
	use_rail(txq, tack_txq_rail(txq));
	txq->near_pool = far ? NULL : pkt->pool;
}

void
tack_tx_renew_rail(struct tack_txq *txq)
{
	use_rail(txq, tack_txq_rail(txq));
}

void
tack_tx_first_rail(struct tack_txq *txq)
{
	unsigned int last = txq->port->last_rails[txq->index];

	txq->move = (struct tack_tx_move){ 0 };
	use_rail(txq, last != 0 ? last - 1 : best_rail(txq));
}

/* Those in flight, less what other queues have added to a shared one since the wait began. */
static int
left_to_drain(struct tack_txq *txq)
{
	unsigned int rail = tack_txq_rail(txq);
	const struct tack_rail_txq *part = tack_txq_part(txq, rail);
	uint64_t taken;
	int count;

	lock_part(txq, rail);
	count = ops_of(txq, rail)->txq_in_flight(part->queue);
	taken = part->counters.inlined + part->counters.pointers;
	unlock_part(txq, rail);
	if (txq->move.draining == 0)
		txq->move.mark = taken;
	return (int)RTE_MAX(count - (int64_t)(taken - txq->move.mark), 0);
}

static uint64_t
peer_of(const struct tack_txq *txq, unsigned int rail)
{
	return atomic_load_explicit(&txq->port->rails[rail].peer, memory_order_relaxed);
}

static bool
has_used_a_rail(const struct tack_txq *txq)
{
	return txq->has_chosen || txq->port->last_rails[txq->index] != 0;
}

/* Whether packets on the best rail could overtake those on the present one. */
static bool
could_overtake(const struct tack_txq *txq, unsigned int best)
{
	uint64_t peer = peer_of(txq, tack_txq_rail(txq));

	if (!has_used_a_rail(txq))
		return false;
	/* A peer still reads what a rail accepted before it went down. */
	return tack_txq_is_live(txq) || (peer != 0 && peer == peer_of(txq, best));
}

enum verdict {
	MOVE_NOW,
	MOVE_SOON,  /* and send nothing meanwhile */
	MOVE_LATER, /* and go on with the old rail */
};

static enum verdict
drain(struct tack_txq *txq)
{
	struct tack_tx_move *move = &txq->move;
	uint64_t now = rte_rdtsc(), patience = rte_get_tsc_hz() * DRAIN_MS / MS_PER_S;
	int left;

	/* This also asks the device for a report. */
	tack_tx_reclaim(txq, tack_txq_rail(txq), 0);
	left = left_to_drain(txq);
	if (left == 0)
		return MOVE_NOW;
	if (now < move->next_wait && tack_txq_is_live(txq))
		return MOVE_LATER;
	if (move->draining == 0 || left < move->draining) {
		move->draining = left;
		move->since = now;
	}
	if (now - move->since <= patience)
		return MOVE_SOON;
	/* A device that finishes nothing has stalled. */
	if (peer_of(txq, tack_txq_rail(txq)) == 0)
		return MOVE_NOW;
	if (!tack_txq_is_live(txq))
		return MOVE_SOON;
	/* A peer may only have paused one Rx queue, and its others are not to suffer for that. */
	move->draining = 0;
	move->next_wait = now + (patience << move->failed_waits);
	move->failed_waits = RTE_MIN(move->failed_waits + 1, MOST_DOUBLINGS);
	return MOVE_LATER;
}

bool
tack_tx_move(struct tack_txq *txq)
{
	unsigned int old = tack_txq_rail(txq), best;
	enum verdict verdict = MOVE_NOW;

	/* Clear, then read the rails: otherwise a change in between would be lost. */
	tack_gate_clear(&txq->gate, TACK_STAGE_MOVE);
	use_rail(txq, old);
	/* With no rail up there is nowhere to go, and it must remember where its packets are. */
	if (atomic_load(&txq->port->live_rails) == 0 && has_used_a_rail(txq))
		return true;
	best = best_rail(txq);
	if (best != old && could_overtake(txq, best))
		verdict = drain(txq);
	if (verdict != MOVE_NOW) {
		tack_gate_set(&txq->gate, TACK_STAGE_MOVE);
		txq->has_chosen |= verdict == MOVE_LATER;
		return verdict == MOVE_LATER;
	}
	txq->move = (struct tack_tx_move){ .left_rails = txq->move.left_rails & ~RTE_BIT32(best) };
	if (best != old && txq->has_chosen) {
		txq->moves++;
		txq->move.left_rails |= RTE_BIT32(old);
		txq->move.reclaims = EAGER_RECLAIMS;
		tack_gate_set(&txq->gate, TACK_STAGE_RECLAIM);
	}
	use_rail(txq, best);
	txq->has_chosen = true;
	return true;
}

void
tack_tx_reclaim_left(struct tack_txq *txq)
{
	struct tack_tx_move *move = &txq->move;

	for (uint32_t left = move->left_rails; left != 0; left &= left - 1) {
		unsigned int rail = rte_bsf32(left);

		/* Asked first, so that the call below frees the last of them. */
		if (tack_tx_in_flight(txq, rail) <= 0)
			move->left_rails &= ~RTE_BIT32(rail);
		tack_tx_reclaim(txq, rail, 0);
	}
	move->reclaims -= move->reclaims > 0;
	if (move->left_rails == 0 || move->reclaims == 0)
		tack_gate_clear(&txq->gate, TACK_STAGE_RECLAIM);
}
