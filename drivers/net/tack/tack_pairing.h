/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Gives each of the port's queues a device's queue of its own node, where port=NAME@[NODE,...] has
 * said which those are. The caller holds the port's lock.
 */

#ifndef TACK_PAIRING_H
#define TACK_PAIRING_H

#include "tack_port.h"

/* Before a start: queue n has the device's queue n. */
void tack_pairing_reset(struct tack_port *port);
/* While started, after a queue's node has changed: queues trade where that brings one home. */
void tack_pairing_follow(struct tack_port *port);

#endif /* TACK_PAIRING_H */
