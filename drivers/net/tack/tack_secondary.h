/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A secondary process's bursts, which go by way of the primary's relay. For the queue's lcore. */

#ifndef TACK_SECONDARY_H
#define TACK_SECONDARY_H

#include <rte_mbuf.h>

/* Has the primary start its relay. Returns 0 or a negative errno. */
int tack_secondary_announce(void);

uint16_t tack_secondary_rx_burst(void *queue, struct rte_mbuf **pkts, uint16_t count);
uint16_t tack_secondary_tx_burst(void *queue, struct rte_mbuf **pkts, uint16_t count);

#endif /* TACK_SECONDARY_H */
