/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Keeps a flow in order when steer=local moves it to another Rx queue. The queue that gives it up
 * *owes* what it has received so far, and the queue that takes it returns nothing until then.
 * Each function says whether it is for a burst, or for a holder of the port's lock who has halted
 * the Rx queues.
 */

#ifndef TACK_ORDER_H
#define TACK_ORDER_H

#include "tack_queue.h"

/* While halted. Before the moves of one change. */
void tack_order_begin(struct tack_port *port);
/*
 * While halted, before the rails are told. Notes that flows go from one queue to another. Returns
 * false if the two would then wait for each other, so that this move must be made later.
 */
bool tack_order_move(struct tack_port *port, unsigned int from, unsigned int to);
/*
 * While halted, once the rails have the change. Works out what the queues owe, and returns whether
 * any does. In a hurry, the calling thread is taken to be done with the packets that it has.
 */
bool tack_order_count(struct tack_port *port, bool hurry);
/* While halted. Nobody waits for these queues, which have stopped. */
void tack_order_forget(struct tack_port *port, uint64_t rxqs);

/* Burst side, under TACK_STAGE_ORDER. Whether the queue may receive now; then what it did. */
bool tack_order_admits(struct tack_rxq *rxq);
void tack_order_received(struct tack_rxq *rxq, uint16_t count);

/* Burst side. The application is busy with a burst's packets until that thread asks for more. */
static inline void
tack_order_note_holder(struct tack_rxq *rxq, uint16_t count)
{
	/* Pairs with the acquire in is_settled(). */
	atomic_store_explicit(&rxq->order.holder, count > 0 ? (uintptr_t)pthread_self() : 0,
			      memory_order_release);
}

#endif /* TACK_ORDER_H */
