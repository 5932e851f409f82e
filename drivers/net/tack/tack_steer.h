/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Puts steering tables into force on all of a port's rails or none. The caller holds the port's
 * lock. Those that return int give 0 or a negative errno, and have logged the cause.
 */

#ifndef TACK_STEER_H
#define TACK_STEER_H

#include "tack_port.h"

/* Puts port->steering into force. On failure the old table stays in force. */
int tack_port_steer(struct tack_port *port);
/*
 * Likewise, after a change to the list of rules. If the table is as it was, that concerns only
 * devices that take rules. After a failure, put the list back and call it again.
 */
int tack_steer_rules(struct tack_port *port);
/* In a start, while no burst runs: gives every rail its table afresh. */
int tack_steer_start(struct tack_port *port);
/*
 * Under steer=local, follows the queues' nodes and the rails' states, and feeds only the Rx queues
 * given. What it cannot do now, the bursts ask for again.
 */
void tack_steer_follow(struct tack_port *port, uint64_t rxqs);
/* While started, after queues have traded a device's: tells the rails, and plans anew. */
int tack_steer_again(struct tack_port *port);
/* At the close. */
void tack_steer_free(struct tack_port *port);

#endif /* TACK_STEER_H */
