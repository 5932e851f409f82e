/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The port's Rx burst, and the questions about an Rx queue. For the queue's lcore, though a second
 * thread may ask the questions.
 */

#ifndef TACK_RX_H
#define TACK_RX_H

#include "tack_queue.h"

uint16_t tack_rx_burst(void *queue, struct rte_mbuf **pkts, uint16_t count);
/* Also while halted. Puts the nearest first, and notes how their packets cross sockets. */
void tack_rx_place_sources(struct tack_rxq *rxq);
int tack_rx_waiting(void *queue);
int tack_rx_descriptor_status(void *queue, uint16_t offset);

/* For the queue's lcore. */
int tack_rx_monitor(void *queue, struct rte_power_monitor_cond *condition);

/* For the relay, during a visit and with the passage busy. It counts its rounds. */
uint16_t tack_rx_relayed(struct tack_rxq *rxq, struct rte_mbuf **pkts, uint16_t count,
			 uint32_t round);

#endif /* TACK_RX_H */
