/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A secondary process's side of a queue's passage. For the queue's lcore. */

#include <rte_errno.h>

#include "pool.h"
#include "tack_queue.h"
#include "tack_relay.h"
#include "tack_secondary.h"

int
tack_secondary_announce(void)
{
	struct rte_mp_msg message = { .name = TACK_RELAY_MESSAGE };

	return rte_mp_sendmsg(&message) == 0 ? 0 : -rte_errno;
}

/* The relay is no lcore, and uses the pool beside this process's. */
static bool
suits_relay(const struct tack_port *port, const struct rte_mempool *pool, bool allocates)
{
	static atomic_bool said;

	if (tack_pool_any_thread_may_free(pool) &&
	    !(allocates && (pool->flags & RTE_MEMPOOL_F_SC_GET) != 0))
		return true;
	if (!atomic_exchange(&said, true))
		TACK_PORT_LOG(
			ERR, port,
			"a secondary process cannot use pool %s, which is not for many threads",
			pool->name);
	return false;
}

static bool
is_closed(const struct tack_passage *passage)
{
	return atomic_load_explicit(&passage->state, memory_order_relaxed) == TACK_PASSAGE_CLOSED;
}

static void
open_passage(const struct tack_port *port, struct tack_gate *gate, struct tack_passage *passage)
{
	/* The stage first, so that whatever ends this process, the primary's bursts will look. */
	tack_gate_set(gate, TACK_STAGE_RELAYED);
	atomic_store(&passage->state, TACK_PASSAGE_OPEN);
	tack_relay_wake(port);
}

uint16_t
tack_secondary_rx_burst(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	struct tack_rxq *rxq = queue;

	if (unlikely(is_closed(&rxq->passage))) {
		if ((tack_gate_stages(&rxq->gate) & TACK_STAGE_STOPPED) != 0 ||
		    !suits_relay(rxq->port, rxq->pool, true))
			return 0;
		open_passage(rxq->port, &rxq->gate, &rxq->passage);
	}
	return tack_passage_take(&rxq->passage, pkts, count);
}

/* The packet or a copy of it, or NULL if it cannot be taken now. */
static struct rte_mbuf *
make_public(struct tack_txq *txq, struct rte_mbuf *pkt)
{
	struct rte_mbuf *copy;

	for (const struct rte_mbuf *segment = pkt; segment != NULL; segment = segment->next) {
		if (likely(segment->pool == txq->passage.good_pool))
			continue;
		if (!suits_relay(txq->port, segment->pool, false))
			return NULL;
		txq->passage.good_pool = segment->pool;
	}
	if (likely(!tack_mbuf_is_private(pkt)))
		return pkt;
	if (tack_tx_copy(pkt, txq->spare_pool, &copy) != 0)
		return NULL;
	rte_pktmbuf_free(pkt);
	return copy;
}

uint16_t
tack_secondary_tx_burst(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	struct tack_txq *txq = queue;
	struct tack_passage *passage = &txq->passage;
	const uint32_t head = atomic_load_explicit(&passage->head, memory_order_relaxed);
	const uint32_t depth = RTE_MIN(txq->descriptors, TACK_PASSAGE_SLOTS);
	uint16_t taken;

	if ((tack_gate_stages(&txq->gate) & TACK_STAGE_STOPPED) != 0 ||
	    atomic_load(&txq->port->live_rails) == 0)
		return 0;
	if (unlikely(is_closed(passage)))
		open_passage(txq->port, &txq->gate, passage);
	count = RTE_MIN(count, depth - tack_passage_count(passage));
	for (taken = 0; taken < count; taken++) {
		struct rte_mbuf *pkt = make_public(txq, pkts[taken]);

		if (unlikely(pkt == NULL))
			break;
		*tack_passage_slot(passage, head + taken) = pkt;
	}
	if (taken != 0) {
		/* Pairs with send_passage(): the slots, then the head. */
		atomic_store(&passage->head, head + taken);
		tack_relay_wake(txq->port);
	}
	return taken;
}
