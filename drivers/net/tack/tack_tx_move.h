/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Which rail a Tx queue sends on. For the queue's burst, or whoever has halted it. */

#ifndef TACK_TX_MOVE_H
#define TACK_TX_MOVE_H

#include "tack_queue.h"

/* The rail's operations of those names, under the lock of a shared queue. Either may fail. */
int tack_tx_in_flight(const struct tack_txq *txq, unsigned int rail);
int tack_tx_reclaim(const struct tack_txq *txq, unsigned int rail, uint32_t most);
/* Begins on the rail that the queue last used, or on the best. */
void tack_tx_first_rail(struct tack_txq *txq);
/* Takes up the part that it now has on its rail. */
void tack_tx_renew_rail(struct tack_txq *txq);
/* Moves to the best rail, if it can. Returns false while the queue must wait for the old one. */
bool tack_tx_move(struct tack_txq *txq);
/* Calls a function that sends on the present rail, and counts what crosses sockets. */
uint16_t tack_tx_count_crossings(struct tack_txq *txq, tack_burst_t burst, void *queue,
				 struct rte_mbuf **pkts, uint16_t count);
/*
 * At a look. Every packet's pool is checked from when one of these is on another node than the
 * rail, until none has been since the last look.
 */
void tack_tx_look_at_pool(struct tack_txq *txq, const struct rte_mbuf *pkt);
/* Frees what the rails that the queue has left have finished with. */
void tack_tx_reclaim_left(struct tack_txq *txq);

#endif /* TACK_TX_MOVE_H */
