/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Sets Tx queues up on their rails, and starts and halts them. The caller holds the port's lock. */

#ifndef TACK_TX_PLAN_H
#define TACK_TX_PLAN_H

#include "tack_queue.h"

bool tack_tx_in_software(const struct tack_port *port);
/* Fills in a rail's Tx queues for its start. */
int tack_tx_configure(struct tack_port *port, unsigned int rail);
/* Once the queue runs on every rail. */
void tack_tx_begin(struct tack_txq *txq);
/* Halts the queue, and empties its backlog. */
void tack_tx_end(struct tack_txq *txq);
/* Bracket the taking down of a rail, so that it gets all that its queues have accepted. */
void tack_tx_leave_rail(struct tack_port *port, unsigned int rail);
void tack_tx_resume(struct tack_port *port);
/* After the rails stop. */
void tack_tx_unshare(struct tack_port *port);
/* Sends the backlog of a queue that the application has left alone. Returns whether any remains. */
bool tack_tx_rescue(struct tack_txq *txq);

/* Two started queues exchange their parts on a rail, once those have sent what they hold. */
void tack_tx_trade(struct tack_txq *a, struct tack_txq *b, unsigned int rail);

#endif /* TACK_TX_PLAN_H */
