/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Rx interrupts: the eventfds on which the Rx queues' lcores sleep. */

#ifndef TACK_INTR_H
#define TACK_INTR_H

#include "tack_port.h"

/* With the port's lock. Gives each Rx queue an eventfd, or with a count of 0 takes them away. */
int tack_intr_setup(struct tack_port *port, uint16_t count);
/* Needs no lock, and suits a burst. Wakes those of the Rx queues that are armed. */
void tack_intr_wake(struct tack_port *port, uint64_t rxqs);
/* Ethdev operations, on the queue's lcore. */
int tack_rx_intr_enable(struct rte_eth_dev *dev, uint16_t index);
int tack_rx_intr_disable(struct rte_eth_dev *dev, uint16_t index);

#endif /* TACK_INTR_H */
