/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Leaves work for EAL's interrupt thread. It takes no lock, so any thread may, even in a burst. */

#ifndef TACK_NOTIFY_H
#define TACK_NOTIFY_H

#include "tack_port.h"

/* Work for the interrupt thread. */
enum tack_event {
	TACK_EVENT_STATE = 1 << 0,   /* a rail's state, or the queues that it should feed */
	TACK_EVENT_REPLAN = 1 << 1,  /* a queue has changed its node, paused or resumed */
	TACK_EVENT_BACKLOG = 1 << 2, /* a Tx queue holds frames that its rail refused */
	TACK_EVENT_HELD_UP = 1 << 3, /* an Rx queue's full inbox holds a rail up */
};

void tack_port_notify(struct tack_port *port, enum tack_event event);

/* The rest is for tack_events.c, which does the work. */

/* Before the process's first port. Returns the descriptor to watch, or a negative errno. */
int tack_notify_open(void);
/* After its last port. */
void tack_notify_close(void);
/* These make the descriptor readable, and no longer so. */
void tack_notify_ring(void);
void tack_notify_clear(void);

#endif /* TACK_NOTIFY_H */
