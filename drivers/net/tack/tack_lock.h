/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The lock under which a port's control operations run one at a time. Any thread may take it, but
 * not from within a burst.
 */

#ifndef TACK_LOCK_H
#define TACK_LOCK_H

#include "tack_port.h"

/* Locks a port for an ethdev operation. Each process has its own locks. */
struct tack_port *tack_port_lock(const struct rte_eth_dev *dev);
/* Locks a port that may be closing, or not be Tack's; then it returns NULL. */
struct tack_port *tack_port_find(uint16_t port_id);
/*
 * Likewise for the interrupt thread, for which the lock's holder may be waiting inside a device's
 * driver. It gives up after a moment, and then sets `busy`.
 */
struct tack_port *tack_port_try(uint16_t port_id, bool *busy);
void tack_port_unlock(const struct tack_port *port);
/* Needs no lock. Sets what tack_port_find() finds: the port, or NULL. */
void tack_port_publish(uint16_t port_id, struct tack_port *port);

/* Needs no lock. Returns once the bursts that had begun have ended. */
void tack_port_quiesce(struct tack_port *port);

/*
 * Go round what a control operation does on a rail in place of a halted queue's burst. That passes
 * no gate, and a quiesce must wait for it all the same. Call nothing between that may quiesce.
 */
void tack_port_stand_in(struct tack_port *port);
void tack_port_stand_down(struct tack_port *port);

#endif /* TACK_LOCK_H */
