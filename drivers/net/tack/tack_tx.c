/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The port's Tx burst: the nearest live rail's, after any offloads that software must do.
 *
 * An offload cannot be undone, and may make many frames of one packet. So the burst takes such
 * packets into a backlog, and takes no more until the rail has emptied that.
 */

#include <rte_cycles.h>

#include "tack_queue.h"

#define LEAST_DESCRIPTORS 32
/* A rail that finishes nothing for this long is left without waiting for the rest. */
#define DRAIN_MS 1000
#define OFFLOAD_BURST (TACK_BACKLOG_SIZE - TACK_TSO_MAX_FRAMES)

static unsigned int
rail_of(const struct tack_txq *txq)
{
	return atomic_load_explicit(&txq->rail, memory_order_relaxed);
}

static const struct tack_rail_ops *
ops_of(const struct tack_txq *txq, unsigned int rail)
{
	return txq->port->rails[rail].rail.ops;
}

static bool
rail_is_live(const struct tack_txq *txq)
{
	return (atomic_load(&txq->port->live_rails) & RTE_BIT32(rail_of(txq))) != 0;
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

static int
in_flight(const struct tack_txq *txq)
{
	unsigned int rail = rail_of(txq);
	int count;

	lock_part(txq, rail);
	count = ops_of(txq, rail)->txq_in_flight(tack_txq_part(txq, rail)->queue);
	unlock_part(txq, rail);
	return RTE_MAX(count, 0);
}

static int
reclaim(const struct tack_txq *txq, unsigned int rail, uint32_t most)
{
	int count;

	lock_part(txq, rail);
	count = ops_of(txq, rail)->txq_reclaim(tack_txq_part(txq, rail)->queue, most);
	unlock_part(txq, rail);
	return RTE_MAX(count, 0);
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
	struct tack_shared_txq *shared = txq->shared[rail_of(txq)];
	struct tack_tx_counters sent = { 0 };

	rte_spinlock_lock(&shared->lock);
	add_sent(&sent, &shared->rail.counters, -1);
	count = shared->rail.burst(shared->rail.queue, pkts, count);
	add_sent(&sent, &shared->rail.counters, 1);
	rte_spinlock_unlock(&shared->lock);
	add_sent(&txq->rails[rail_of(txq)]->counters, &sent, 1);
	return count;
}

static unsigned int
best_rail(const struct tack_txq *txq)
{
	const struct tack_port *port = txq->port;
	int turn = tack_habit_value(&txq->turn);

	if (port->args.policy == TACK_TOPO_ROUND_ROBIN || turn < 0)
		turn = txq->index;
	return tack_choose_rail(tack_view_from(port, tack_place_node(&txq->place)),
				atomic_load(&port->live_rails), turn);
}

static void
use_rail(struct tack_txq *txq, unsigned int rail)
{
	atomic_store_explicit(&txq->rail, rail, memory_order_relaxed);
	txq->burst = txq->shared[rail] != NULL ? send_shared : txq->rails[rail]->burst;
	txq->queue = txq->shared[rail] != NULL ? txq : txq->rails[rail]->queue;
}

/* Those in flight, less what other queues have added to a shared one since the wait began. */
static int
left_to_drain(struct tack_txq *txq)
{
	unsigned int rail = rail_of(txq);
	const struct tack_rail_txq *part = tack_txq_part(txq, rail);
	uint64_t taken;
	int count;

	lock_part(txq, rail);
	count = ops_of(txq, rail)->txq_in_flight(part->queue);
	taken = part->counters.inlined + part->counters.pointers;
	unlock_part(txq, rail);
	if (txq->draining == 0)
		txq->drain_mark = taken;
	return (int)RTE_MAX(count - (int64_t)(taken - txq->drain_mark), 0);
}

/* Whether later packets can take another rail without overtaking those on this one. */
static bool
has_drained(struct tack_txq *txq)
{
	int left = rail_is_live(txq) ? left_to_drain(txq) : 0;
	uint64_t now = rte_rdtsc();

	if (txq->draining == 0 || left < txq->draining) {
		txq->draining = left;
		txq->drain_since = now;
	}
	return left == 0 || now - txq->drain_since > rte_get_tsc_hz() * DRAIN_MS / MS_PER_S;
}

/* Moves to the best rail. Returns false while the old one drains. */
static bool
move(struct tack_txq *txq)
{
	unsigned int best;

	/* Clear, then read the rails: otherwise a change in between would be lost. */
	tack_gate_clear(&txq->gate, TACK_STAGE_MOVE);
	best = best_rail(txq);
	if (best != rail_of(txq) && txq->placed) {
		if (!has_drained(txq)) {
			tack_gate_set(&txq->gate, TACK_STAGE_MOVE);
			return false;
		}
		reclaim(txq, rail_of(txq), 0);
		txq->moves++;
	}
	use_rail(txq, best);
	txq->placed = true;
	txq->draining = 0;
	return true;
}

/* Returns whether the backlog is empty now. */
static bool
send_backlog(struct tack_txq *txq)
{
	uint16_t sent = 0, taken = 1;

	while (sent < txq->backlog_count && taken > 0) {
		taken = txq->burst(txq->queue, txq->backlog + sent, txq->backlog_count - sent);
		sent += taken;
	}
	txq->backlog_count -= sent;
	memmove(txq->backlog, txq->backlog + sent, txq->backlog_count * sizeof(txq->backlog[0]));

	bool backlogged = txq->backlog_count > 0;

	if (backlogged != atomic_load_explicit(&txq->backlogged, memory_order_relaxed)) {
		/* The flag, then the event; the backlog timer takes them in the other order. */
		atomic_store(&txq->backlogged, backlogged);
		if (backlogged)
			tack_port_notify(txq->port, TACK_EVENT_BACKLOG);
	}
	return !backlogged;
}

/* Makes frames of as many packets as fit the empty backlog, and returns how many it took. */
static uint16_t
fill_backlog(struct tack_txq *txq, struct rte_mbuf **pkts, uint16_t count)
{
	uint16_t taken;

	for (taken = 0; taken < count && txq->backlog_count < OFFLOAD_BURST; taken++) {
		struct rte_mbuf **end = txq->backlog + txq->backlog_count;
		struct rte_mbuf *pkt = pkts[taken];
		int frames = 1;

		if ((pkt->ol_flags & TACK_TX_REQUESTS) == 0)
			*end = pkt;
		else
			frames = tack_tx_offload(pkt, txq->spare_pool, end, TACK_TSO_MAX_FRAMES);
		if (frames == -ENOMEM) {
			/* The mbufs that it needs may be waiting to be freed. */
			reclaim(txq, rail_of(txq), 0);
			break;
		}
		if (frames < 0) {
			rte_pktmbuf_free(pkt);
			txq->bad_offloads++;
		} else {
			txq->backlog_count += frames;
		}
	}
	return taken;
}

static uint16_t
send_offloaded(struct tack_txq *txq, struct rte_mbuf **pkts, uint16_t count)
{
	uint16_t done = 0;

	/* An empty burst lets the rail free what it has sent. */
	if (count == 0)
		txq->burst(txq->queue, pkts, 0);
	while (send_backlog(txq) && done < count) {
		uint16_t ready = 0, taken;

		while (done + ready < count &&
		       (pkts[done + ready]->ol_flags & TACK_TX_REQUESTS) == 0)
			ready++;
		if (ready > 0) {
			taken = txq->burst(txq->queue, pkts + done, ready);
			if (taken < ready)
				return done + taken;
		} else {
			taken = rail_is_live(txq) ? fill_backlog(txq, pkts + done, count - done)
						  : 0;
			if (taken == 0)
				break;
		}
		done += taken;
	}
	return done;
}

/* Returns whether the queue has a new node, or a new lcore on the same one. */
static bool
look_around(struct tack_txq *txq)
{
	int node = tack_thread_node();
	bool moved = tack_habit_observe(&txq->place.learned, node);

	if (atomic_load_explicit(&txq->place.fixed, memory_order_relaxed) != SOCKET_ID_ANY)
		node = tack_place_node(&txq->place);
	return tack_habit_observe(&txq->turn, tack_lcore_turn(txq->port, node)) || moved;
}

static __rte_noinline uint16_t
send_staged(struct tack_txq *txq, struct rte_mbuf **pkts, uint16_t count, uint32_t sequence)
{
	uint32_t stages = tack_gate_stages(&txq->gate);

	if ((stages & TACK_STAGE_HALTED) != 0)
		return 0;
	if (tack_gate_take_look(&txq->gate, stages, sequence) && look_around(txq))
		stages |= TACK_STAGE_MOVE;
	if ((stages & TACK_STAGE_MOVE) != 0 && !move(txq))
		return 0;
	if ((stages & TACK_STAGE_OFFLOAD) != 0)
		return send_offloaded(txq, pkts, count);
	return txq->burst(txq->queue, pkts, count);
}

uint16_t
tack_tx_burst(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	struct tack_txq *txq = queue;
	uint32_t sequence = tack_gate_enter(&txq->gate);

	if (likely(tack_gate_is_plain(&txq->gate, sequence)))
		count = txq->burst(txq->queue, pkts, count);
	else
		count = send_staged(txq, pkts, count, sequence);
	tack_gate_leave(&txq->gate, sequence);
	return count;
}

uint16_t
tack_tx_prepare(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	const struct tack_txq *txq = queue;

	for (uint16_t i = 0; i < count; i++) {
		int ret = pkts[i]->nb_segs > txq->port->caps.max_segments ? -EINVAL
									  : tack_tx_check(pkts[i]);

		if (ret != 0) {
			rte_errno = -ret;
			return i;
		}
	}
	return count;
}

int
tack_tx_done_cleanup(void *queue, uint32_t most)
{
	struct tack_txq *txq = queue;
	uint32_t freed = 0;

	if (!tack_gate_visit(&txq->gate))
		return 0;
	send_backlog(txq);
	for (unsigned int i = 0; i < txq->port->rail_count && (most == 0 || freed < most); i++)
		freed += reclaim(txq, i, most == 0 ? 0 : most - freed);
	tack_gate_end_visit(&txq->gate);
	return (int)freed;
}

int
tack_tx_descriptor_status(void *queue, uint16_t offset)
{
	struct tack_txq *txq = queue;
	int used;

	if (offset >= txq->descriptors)
		return -EINVAL;
	if (!tack_gate_visit(&txq->gate))
		return RTE_ETH_TX_DESC_UNAVAIL;
	used = in_flight(txq) + txq->backlog_count;
	tack_gate_end_visit(&txq->gate);
	/* Offsets count from the tail, so the packets in flight are the last. */
	return offset + used >= txq->descriptors ? RTE_ETH_TX_DESC_FULL : RTE_ETH_TX_DESC_DONE;
}

/* All or nothing: the offloads depend on each other, and a backlog must suit every rail. */
bool
tack_tx_in_software(const struct tack_port *port)
{
	return (port->data->dev_conf.txmode.offloads & ~port->caps.tx_offloads) != 0;
}

static int
share_queues(struct tack_port *port, unsigned int rail, uint16_t count)
{
	TACK_PORT_LOG(NOTICE, port, "%s has %u of the %u Tx queues, so they share under a lock",
		      port->rails[rail].rail.name, count, port->data->nb_tx_queues);
	for (uint16_t i = 0; i < port->data->nb_tx_queues; i++) {
		struct tack_txq *host = port->txqs[i % count];

		if (host->hosted[rail] == NULL)
			host->hosted[rail] =
				tack_alloc(sizeof(*host->hosted[rail]),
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

int
tack_tx_configure(struct tack_port *port, unsigned int rail)
{
	struct tack_rail_conf *conf = &port->rails[rail].conf;
	uint64_t offloads = port->data->dev_conf.txmode.offloads;
	bool shared;

	if (tack_tx_in_software(port))
		offloads = port->caps.tx_offloads & RTE_ETH_TX_OFFLOAD_MULTI_SEGS;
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
		part->descriptors = RTE_MAX(txq->descriptors, LEAST_DESCRIPTORS);
		part->node = tack_home_node(port, rail, shared ? SOCKET_ID_ANY : port->txq_nodes[i],
					    txq->socket);
		tack_tuner_set_mode(&part->tuner, port->inline_modes[i]);
		conf->txqs[i] = part;
	}
	return 0;
}

void
tack_tx_begin(struct tack_txq *txq)
{
	struct tack_port *port = txq->port;

	tack_place_init(&txq->place, port->txq_nodes[txq->index]);
	tack_habit_init(&txq->turn);
	txq->placed = false;
	txq->draining = 0;
	txq->spare_pool = port->rxqs[0] != NULL ? port->rxqs[0]->sources[0]->rail.pool : NULL;
	use_rail(txq, best_rail(txq));
	tack_gate_clear(&txq->gate, TACK_STAGE_OFFLOAD);
	tack_gate_set(&txq->gate,
		      TACK_STAGE_MOVE | (tack_tx_in_software(port) ? TACK_STAGE_OFFLOAD : 0));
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
	halt(txq, TACK_STAGE_STOPPED);
	rte_pktmbuf_free_bulk(txq->backlog, txq->backlog_count);
	txq->flushed += txq->backlog_count;
	txq->backlog_count = 0;
	atomic_store(&txq->backlogged, false);
	txq->port->data->tx_queue_state[txq->index] = RTE_ETH_QUEUE_STATE_STOPPED;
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
		if (move(txq))
			send_backlog(txq);
		tack_gate_clear(&txq->gate, TACK_STAGE_PAUSED);
	}
	txq->idle_sequence = sequence;
	return atomic_load(&txq->backlogged);
}
