/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The port's Tx burst and its backlog. For the queue's lcore, unless a function says otherwise. */

#ifndef TACK_TX_H
#define TACK_TX_H

#include "tack_queue.h"

uint16_t tack_tx_burst(void *queue, struct rte_mbuf **pkts, uint16_t count);
uint16_t tack_tx_prepare(void *queue, struct rte_mbuf **pkts, uint16_t count);
int tack_tx_done_cleanup(void *queue, uint32_t most);
int tack_tx_descriptor_status(void *queue, uint16_t offset);

/* While halted, from any thread. Offers the backlog to the rail. */
void tack_tx_rescue_backlog(struct tack_txq *txq);
/* Likewise, just before the rail goes down: it takes the backlog even if it is full. */
void tack_tx_part_with_backlog(struct tack_txq *txq);
/* While halted. Delivers the backlog if the rail can take it at all; else drops and counts it. */
void tack_tx_empty_backlog(struct tack_txq *txq);

/*
 * For the relay, during a visit and with the passage busy. It counts its rounds. Returns whether
 * any packet has left the passage.
 */
bool tack_tx_relayed(struct tack_txq *txq, uint32_t round);
/* With the queue halted: sends what a secondary has left in the passage, or counts it as lost. */
void tack_tx_empty_passage(struct tack_txq *txq);

#endif /* TACK_TX_H */
