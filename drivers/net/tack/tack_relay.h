/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * One thread in the primary process, which makes the bursts of the queues that secondaries use. It
 * exists only while some port is started, and once a secondary has attached.
 */

#ifndef TACK_RELAY_H
#define TACK_RELAY_H

#include "tack_port.h"

/* What a secondary tells the primary as it attaches. */
#define TACK_RELAY_MESSAGE "net_tack_relay"

/* When a port is made, and destroyed. Returns 0 or -ENOMEM. */
int tack_relay_attach(struct tack_port *port);
void tack_relay_detach(struct tack_port *port);

/* A secondary has attached. */
void tack_relay_enable(void);

/* After a start, and before a stop. */
void tack_relay_serve(struct tack_port *port, bool serve);

/* Wakes the thread if it sleeps. For any thread of any process, after a seq_cst store. */
void tack_relay_wake(const struct tack_port *port);

#endif /* TACK_RELAY_H */
