/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Hand-off: the queue that polled a packet passes it to the inbox of the queue that wants it.
 * Any queue's burst may add to an inbox, and only its owner's takes from it.
 *
 * A full inbox holds its source up for as long as it stays full, unless its queue has asked to
 * lose packets instead. A packet for a queue with another pool is copied into that pool.
 */

#include <rte_cycles.h>
#include <rte_malloc.h>
#include <rte_ring.h>

#include "memory.h"
#include "tack_handoff.h"
#include "tack_intr.h"
#include "tack_node.h"
#include "tack_notify.h"
#include "tack_queue.h"
#include "tack_strays.h"

/* A source that is held up for this long is worth a line in the log. */
#define HELD_UP_MS 1000
/* A watched poller that makes no burst for this long has paused. */
#define PAUSED_MS 20
/* An inbox's mbufs, if the queue's descriptors leave fewer. */
#define LEAST_INBOX 256U

static uint64_t
cycles(unsigned int milliseconds)
{
	return rte_get_tsc_hz() / MS_PER_S * milliseconds;
}

static void
drop(struct tack_port *port, unsigned int queue, enum tack_loss loss, struct rte_mbuf **pkts,
     unsigned int count)
{
	rte_pktmbuf_free_bulk(pkts, count);
	tack_count_drops(&port->rxqs[queue]->losses[loss], count);
}

static void
hold(struct tack_source *source, unsigned int queue, struct rte_mbuf **pkts, unsigned int count)
{
	uint16_t held = tack_held_count(source);

	memcpy(source->held + held, pkts, count * sizeof(pkts[0]));
	memset(source->held_for + held, (int)queue, count);
	atomic_store_explicit(&source->held_count, held + count, memory_order_relaxed);
}

/* Keeps or loses packets that their queue cannot take now, as that queue prefers. */
static void
put_off(struct tack_source *source, const struct tack_rxq *owner, enum tack_loss loss,
	struct rte_mbuf **pkts, unsigned int count)
{
	if (owner->drop_when_full)
		drop(owner->port, owner->index, loss, pkts, count);
	else
		hold(source, owner->index, pkts, count);
}

/*
 * Replaces packets of other pools by copies in their queue's own. Returns how many are ready, at
 * the front; those from `*unready` on found no mbuf.
 */
static unsigned int
copy_to_pool(const struct tack_source *source, struct tack_rxq *owner, struct rte_mbuf **pkts,
	     unsigned int count, unsigned int *unready)
{
	struct tack_rx_counters *counters = &owner->sources[source->rail_index]->rail.counters;
	unsigned int ready = 0, i;

	for (i = 0; i < count; i++) {
		struct rte_mbuf *pkt = pkts[i];

		if (pkt->pool != owner->pool) {
			pkt = rte_pktmbuf_copy(pkts[i], owner->pool, 0, UINT32_MAX);
			if (pkt == NULL) {
				tack_count_drops(&owner->no_mbuf, 1);
				break;
			}
			rte_pktmbuf_free(pkts[i]);
		}
		if (pkt->nb_segs > 1 && owner->port->data->scattered_rx == 0) {
			rte_pktmbuf_free(pkt);
			tack_count_drops(&counters->drops[TACK_RX_DROP_TOO_LONG], 1);
		} else {
			pkts[ready++] = pkt;
		}
	}
	*unready = i;
	return ready;
}

/* Takes one queue's packets to it. Returns how many of them the poller keeps, as its own. */
static unsigned int
pass(struct tack_rxq *poller, struct tack_source *source, unsigned int queue,
     struct rte_mbuf **pkts, unsigned int count)
{
	struct tack_port *port = poller->port;
	struct tack_rxq *owner = port->rxqs[queue];
	unsigned int ready = count, unready = count, passed;

	if (unlikely((port->running_rxqs & RTE_BIT64(queue)) == 0)) {
		drop(port, queue, TACK_LOSS_QUEUE_STOPPED, pkts, count);
		return 0;
	}
	if (unlikely(port->several_pools))
		ready = copy_to_pool(source, owner, pkts, count, &unready);
	passed = owner == poller ? ready
				 : rte_ring_mp_rts_enqueue_burst(port->inboxes[queue],
								 (void **)pkts, ready, NULL);
	if (owner != poller && source->handed_crossings[queue] != 0)
		atomic_fetch_add_explicit(&owner->handed_across[source->handed_crossings[queue]],
					  passed, memory_order_relaxed);
	if (unlikely(passed < ready))
		put_off(source, owner, TACK_LOSS_HANDOFF_FULL, pkts + passed, ready - passed);
	if (unlikely(unready < count))
		put_off(source, owner, TACK_LOSS_NO_COPY, pkts + unready, count - unready);
	return owner == poller ? ready : 0;
}

/* Sorts packets by queue, passes the others on, and returns how many stay in `pkts`. */
static uint16_t
distribute(struct tack_rxq *rxq, struct tack_source *source, struct rte_mbuf **pkts,
	   const uint8_t *queues, uint16_t count)
{
	struct rte_mbuf *sorted[TACK_MAX_QUEUES][TACK_HANDOFF_BURST];
	uint8_t counts[TACK_MAX_QUEUES] = { 0 };
	struct tack_port *port = rxq->port;
	uint64_t own = RTE_BIT64(rxq->index), wanted = 0;
	unsigned int kept = 0;

	for (uint16_t i = 0; i < count; i++) {
		sorted[queues[i]][counts[queues[i]]++] = pkts[i];
		wanted |= RTE_BIT64(queues[i]);
	}
	if ((wanted & ~own) == 0 && !port->several_pools)
		return count;

	for (uint64_t left = wanted; left != 0; left &= left - 1) {
		unsigned int queue = rte_bsf64(left);

		kept += pass(rxq, source, queue, sorted[queue], counts[queue]);
	}
	if (port->rx_interrupts)
		tack_intr_wake(port, wanted & ~own);
	memcpy(pkts, sorted[rxq->index], kept * sizeof(pkts[0]));
	return kept;
}

uint16_t
tack_handoff(struct tack_rxq *rxq, struct tack_source *source, struct rte_mbuf **pkts,
	     const uint8_t *queues, uint16_t count)
{
	count = distribute(rxq, source, pkts, queues, count);
	if (unlikely(tack_held_count(source) > 0))
		source->held_since = rte_rdtsc();
	return count;
}

/* Puts packets back in front of those that the source holds. */
static void
hold_first(struct tack_source *source, unsigned int queue, struct rte_mbuf **pkts,
	   unsigned int count)
{
	uint16_t held = tack_held_count(source);

	memmove(source->held + count, source->held, held * sizeof(pkts[0]));
	memmove(source->held_for + count, source->held_for, held);
	memcpy(source->held, pkts, count * sizeof(pkts[0]));
	memset(source->held_for, (int)queue, count);
	atomic_store_explicit(&source->held_count, held + count, memory_order_relaxed);
}

uint16_t
tack_handoff_retry(struct tack_rxq *rxq, struct tack_source *source, struct rte_mbuf **pkts,
		   uint16_t room)
{
	struct rte_mbuf *held[TACK_HANDOFF_BURST];
	uint8_t queues[TACK_HANDOFF_BURST];
	uint16_t count = tack_held_count(source), own, kept;

	memcpy(held, source->held, sizeof(held));
	memcpy(queues, source->held_for, sizeof(queues));
	atomic_store_explicit(&source->held_count, 0, memory_order_relaxed);
	/* Some are this queue's own if it has just taken the source over, or had no mbufs. */
	own = distribute(rxq, source, held, queues, count);
	kept = RTE_MIN(own, room);
	memcpy(pkts, held, kept * sizeof(pkts[0]));
	hold_first(source, rxq->index, held + kept, own - kept);

	if (tack_held_count(source) < count) {
		source->held_since = rte_rdtsc();
	} else if (source->held_since != 0 &&
		   rte_rdtsc() - source->held_since > cycles(HELD_UP_MS)) {
		source->held_since = 0;
		for (uint16_t i = 0; i < count; i++)
			atomic_fetch_or(&rxq->port->holding_rxqs, RTE_BIT64(queues[i]));
		tack_port_notify(rxq->port, TACK_EVENT_HELD_UP);
	}
	return kept;
}

void
tack_handoff_redirect(struct tack_port *port)
{
	for (unsigned int rail = 0; rail < port->rail_count; rail++) {
		for (uint16_t i = 0; i < port->rails[rail].conf.rxq_count; i++) {
			struct tack_source *source = port->rxqs[i]->sources[rail];
			struct tack_rx_classify placing = { .jobs = TACK_JOB_QUEUE,
							    .default_queue = source->index,
							    .matcher = port->matchers[i] };

			tack_classify_rx(port->tables.rails[rail], &placing, source->held,
					 tack_held_count(source), source->held_for);
		}
	}
}

void
tack_handoff_log(struct tack_port *port)
{
	for (uint64_t left = atomic_exchange(&port->holding_rxqs, 0); left != 0; left &= left - 1)
		TACK_PORT_LOG(
			WARNING, port,
			"Rx queue %u has taken nothing for a second, and holds up the packets "
			"behind its own; poll it, stop it, or give it rx_drop_en",
			rte_bsf64(left));
}

void
tack_handoff_watch(struct tack_rxq *rxq)
{
	struct tack_port *port = rxq->port;
	uint64_t own = RTE_BIT64(rxq->index), paused = 0;

	if ((atomic_load(&port->paused_rxqs) & own) != 0) {
		atomic_fetch_and(&port->paused_rxqs, ~own);
		tack_port_notify(port, TACK_EVENT_REPLAN);
	}
	if ((port->watched_pollers & ~own) == 0 ||
	    rte_rdtsc() - rxq->watched_at < cycles(PAUSED_MS))
		return;
	rxq->watched_at = rte_rdtsc();
	for (uint64_t left = port->watched_pollers & ~own; left != 0; left &= left - 1) {
		unsigned int queue = rte_bsf64(left);
		uint32_t sequence = atomic_load(&port->rxqs[queue]->gate.sequence);

		if (sequence == rxq->watched[queue])
			paused |= RTE_BIT64(queue);
		rxq->watched[queue] = sequence;
	}
	/* One that sleeps is woken for its rails. */
	paused &= ~atomic_load(&port->armed_rxqs);
	if (paused != 0) {
		atomic_fetch_or(&port->paused_rxqs, paused);
		tack_port_notify(port, TACK_EVENT_REPLAN);
	}
}

/* The most mbufs in one of the queue's frames. */
static unsigned int
segments_of(const struct tack_rxq *rxq)
{
	const struct tack_port *port = rxq->port;
	unsigned int room = rte_pktmbuf_data_room_size(rxq->pool) - RTE_PKTMBUF_HEADROOM;

	if (port->data->scattered_rx == 0 && !port->several_pools)
		return 1;
	return (port->settings.mtu + TACK_FRAME_OVERHEAD + room - 1) / room;
}

/* The queue's equal share of the mbufs that posted buffers leave in its pool. */
static unsigned int
share_of_pool(const struct tack_rxq *rxq)
{
	unsigned int sharers = 1, posted = tack_rx_posted(rxq);

	for (uint16_t i = 0; i < rxq->port->data->nb_rx_queues; i++) {
		const struct tack_rxq *other = rxq->port->rxqs[i];

		if (other != rxq && other->pool == rxq->pool) {
			sharers++;
			posted += tack_rx_posted(other);
		}
	}
	return (rxq->pool->size - RTE_MIN(posted, rxq->pool->size)) / sharers;
}

/* Held packets take a quarter of a pool at most, or two pools could wait for each other. */
unsigned int
tack_handoff_batch(const struct tack_rxq *rxq)
{
	unsigned int packets = share_of_pool(rxq) / (4 * rxq->port->rail_count * segments_of(rxq));

	return packets == 0 ? 1 : RTE_MIN(packets, (unsigned int)TACK_HANDOFF_BURST);
}

static unsigned int
mbufs_held_by_sources(const struct tack_rxq *rxq)
{
	return rxq->port->rail_count * tack_handoff_batch(rxq) * segments_of(rxq);
}

unsigned int
tack_handoff_mbufs(const struct tack_rxq *rxq)
{
	if (rxq->inbox == NULL)
		return 0;
	return rte_ring_get_capacity(rxq->inbox) * segments_of(rxq) + mbufs_held_by_sources(rxq);
}

/* In packets: what the queue's descriptors leave, but all inboxes never take over half a pool. */
static unsigned int
inbox_capacity(const struct tack_rxq *rxq)
{
	unsigned int taken = tack_rx_posted(rxq) + mbufs_held_by_sources(rxq);
	unsigned int mbufs = RTE_MAX(rxq->descriptors, taken + LEAST_INBOX) - taken;

	mbufs = RTE_MIN(mbufs, share_of_pool(rxq) / 2);
	return RTE_MAX(mbufs / segments_of(rxq), 1U);
}

int
tack_handoff_prepare(struct tack_rxq *rxq)
{
	unsigned int capacity = inbox_capacity(rxq);
	int node = tack_node_of(&rxq->node);
	struct rte_ring *inbox;

	if (node == SOCKET_ID_ANY)
		node = rxq->socket;
	if (rxq->inbox != NULL &&
	    (rte_ring_empty(rxq->inbox) == 0 ||
	     (rxq->inbox_node == node && rte_ring_get_capacity(rxq->inbox) == capacity)))
		return 0;
	inbox = tack_alloc_on_node(rte_ring_get_memsize(rte_align32pow2(capacity + 1)), 0, node);
	if (inbox == NULL)
		return rxq->inbox != NULL ? 0 : -ENOMEM;
	/* Relaxed tail sync: a producer never waits for another that was descheduled. */
	rte_ring_init(inbox, "tack_inbox", capacity,
		      RING_F_MP_RTS_ENQ | RING_F_SC_DEQ | RING_F_EXACT_SZ);
	rte_ring_set_prod_htd_max(inbox, UINT32_MAX);
	rte_free(rxq->inbox);
	rxq->inbox = inbox;
	rxq->inbox_node = node;
	rxq->port->inboxes[rxq->index] = inbox;
	return 0;
}

void
tack_handoff_release(struct tack_rxq *rxq)
{
	rte_free(rxq->inbox);
	rxq->inbox = rxq->port->inboxes[rxq->index] = NULL;
}

void
tack_handoff_empty_inbox(struct tack_rxq *rxq)
{
	struct rte_mbuf *pkt;

	while (rxq->inbox != NULL && rte_ring_sc_dequeue(rxq->inbox, (void **)&pkt) == 0)
		drop(rxq->port, rxq->index, TACK_LOSS_QUEUE_STOPPED, &pkt, 1);
	rxq->inbox_first = 0;
}

void
tack_handoff_empty_source(struct tack_port *port, struct tack_source *source)
{
	for (uint16_t i = 0; i < tack_held_count(source); i++)
		drop(port, source->held_for[i], TACK_LOSS_QUEUE_STOPPED, &source->held[i], 1);
	atomic_store(&source->held_count, 0);
	tack_strays_discard(source);
}
