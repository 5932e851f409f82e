/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Makes an Rx queue wait for the one that its flows come from. The header names the threads. */

#include <rte_cycles.h>
#include <rte_ring.h>

#include "tack_lock.h"
#include "tack_notify.h"
#include "tack_order.h"

/* A queue that is not polled is waited for this long; less if it has asked to hold no other up. */
#define PATIENCE_MS 1000
#define DROPPER_PATIENCE_MS 20
/* A holder that is no thread's name: the plain path does not say who has its packets. */
#define SOME_THREAD 1

void
tack_order_begin(struct tack_port *port)
{
	for (uint16_t i = 0; i < port->data->nb_rx_queues; i++) {
		port->rxqs[i]->order.awaited &= atomic_load(&port->owing_rxqs);
		tack_gate_set(&port->rxqs[i]->gate, TACK_STAGE_ORDER);
	}
}

/* Directly, or through others. */
static bool
waits_for(const struct tack_port *port, unsigned int queue, unsigned int other)
{
	uint64_t reached = port->rxqs[queue]->order.awaited, followed = 0;

	while (reached != followed) {
		unsigned int next = rte_bsf64(reached & ~followed);

		followed |= RTE_BIT64(next);
		reached |= port->rxqs[next]->order.awaited;
	}
	return (reached & RTE_BIT64(other)) != 0;
}

bool
tack_order_move(struct tack_port *port, unsigned int from, unsigned int to)
{
	struct tack_rx_order *giver = &port->rxqs[from]->order;

	if ((port->running_rxqs & RTE_BIT64(from)) == 0)
		return true;
	if (waits_for(port, from, to))
		return false;
	port->rxqs[to]->order.awaited |= RTE_BIT64(from) | giver->awaited;
	giver->deadline = UINT64_MAX;
	atomic_store(&giver->drained, false);
	atomic_fetch_or(&port->owing_rxqs, RTE_BIT64(from));
	return true;
}

static bool
is_counted(const struct tack_rxq *rxq)
{
	return rxq->order.deadline != UINT64_MAX;
}

static uint64_t
taken_from(const struct tack_source *source)
{
	return source->rail.counters.full_cqes + source->rail.counters.mini_cqes;
}

/* The count at which all that waits now will have been taken, even if the source never empties. */
static uint64_t
end_of_debt(const struct tack_port *port, const struct tack_source *source)
{
	int waiting = source->ops->rxq_waiting(source->rail.queue);

	if (tack_posts_buffers(port, source->rail_index, source->index))
		return taken_from(source) + (waiting >= 0 ? waiting : source->rail.mbufs);
	/* Others may read a ring for each sending queue, in turn, and count only so far. */
	if (waiting < 0 || waiting >= source->rail.descriptors)
		return UINT64_MAX;
	return taken_from(source) + (uint64_t)waiting * TACK_MAX_QUEUES;
}

/* `idle` says that a burst has just found nothing. */
static bool
has_drained(struct tack_rxq *rxq, bool idle)
{
	bool drained = rxq->inbox_first == 0;

	for (unsigned int i = 0; i < rxq->polled_count; i++) {
		struct tack_source *source = rxq->polled[i];
		int waiting;

		/* What a hand-off has yet to take from its rail will go by the new table. */
		if ((source->jobs & TACK_JOB_QUEUE) != 0 ||
		    taken_from(source) >= source->owed_until)
			continue;
		waiting = source->ops->rxq_waiting(source->rail.queue);
		if (waiting == 0 || (waiting < 0 && idle))
			source->owed_until = 0;
		else
			drained = false;
	}
	return drained;
}

static void
count_debt(struct tack_rxq *rxq)
{
	unsigned int patience = rxq->drop_when_full ? DROPPER_PATIENCE_MS : PATIENCE_MS;

	for (unsigned int i = 0; i < rxq->polled_count; i++)
		rxq->polled[i]->owed_until = end_of_debt(rxq->port, rxq->polled[i]);
	if (rxq->plain != NULL)
		atomic_store(&rxq->order.holder, SOME_THREAD);
	atomic_store(&rxq->order.drained, has_drained(rxq, false));
	rxq->order.deadline = rte_rdtsc() + rte_get_tsc_hz() / MS_PER_S * patience;
}

/* Whether the application is done with all that a queue owed, as far as `thread` is concerned. */
static bool
is_settled(const struct tack_rxq *rxq, uintptr_t thread)
{
	uintptr_t holder;

	if (rte_rdtsc() > rxq->order.deadline)
		return true;
	/* This, then the holder; tack_order_received() writes them in the other order. */
	if (!atomic_load(&rxq->order.drained))
		return false;
	holder = atomic_load_explicit(&rxq->order.holder, memory_order_acquire);
	return holder == 0 || holder == thread;
}

/* Returns the queues that still owe. One that waits keeps its debt, and so passes the wait on. */
static uint64_t
settle(struct tack_port *port, uintptr_t thread)
{
	uint64_t owing = atomic_load(&port->owing_rxqs), before;

	do {
		before = owing;
		for (uint64_t left = before; left != 0; left &= left - 1) {
			const struct tack_rxq *rxq = port->rxqs[rte_bsf64(left)];

			if ((rxq->order.awaited & owing) == 0 && is_settled(rxq, thread)) {
				owing &= ~RTE_BIT64(rxq->index);
				tack_order_forget(port, RTE_BIT64(rxq->index));
			}
		}
	} while (owing != before);
	return owing;
}

bool
tack_order_count(struct tack_port *port, bool hurry)
{
	for (uint64_t left = atomic_load(&port->owing_rxqs); left != 0; left &= left - 1) {
		struct tack_rxq *rxq = port->rxqs[rte_bsf64(left)];

		tack_port_stand_in(port);
		if (!is_counted(rxq))
			count_debt(rxq);
		tack_port_stand_down(port);
		if (hurry && atomic_load(&rxq->order.holder) == SOME_THREAD)
			atomic_store(&rxq->order.holder, 0);
	}
	return settle(port, hurry ? (uintptr_t)pthread_self() : 0) != 0;
}

void
tack_order_forget(struct tack_port *port, uint64_t rxqs)
{
	atomic_fetch_and(&port->owing_rxqs, ~rxqs);
}

bool
tack_order_admits(struct tack_rxq *rxq)
{
	struct tack_port *port = rxq->port;
	uint64_t owing = settle(port, (uintptr_t)pthread_self());

	if ((owing & rxq->order.awaited) != 0)
		return false;
	if (port->resteer_at == 0 && (owing & RTE_BIT64(rxq->index)) == 0)
		tack_gate_clear(&rxq->gate, TACK_STAGE_ORDER);
	else if (port->resteer_at != 0 && owing == 0 && rte_rdtsc() >= port->resteer_at)
		tack_port_notify(port, TACK_EVENT_STATE);
	return true;
}

void
tack_order_received(struct tack_rxq *rxq, uint16_t count)
{
	tack_order_note_holder(rxq, count);
	if ((atomic_load(&rxq->port->owing_rxqs) & RTE_BIT64(rxq->index)) != 0 && is_counted(rxq) &&
	    !atomic_load(&rxq->order.drained) && has_drained(rxq, count == 0))
		atomic_store(&rxq->order.drained, true);
}
