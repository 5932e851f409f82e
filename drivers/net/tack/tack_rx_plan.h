/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Decides what each Rx queue polls and does. The caller holds the port's lock. */

#ifndef TACK_RX_PLAN_H
#define TACK_RX_PLAN_H

#include "tack_queue.h"

/* Fills in a rail's Rx queues for its start. */
void tack_rx_configure(struct tack_port *port, unsigned int rail);
/* Refuses a pool that is smaller than what several rails would post from it. */
int tack_rx_check_pools(const struct tack_port *port);
/* Halts every Rx queue of a started port, so that what their bursts read can be changed. */
void tack_rx_pause(struct tack_port *port);
/* Works out what each Rx queue polls and does. On failure it must be called again. */
int tack_rx_plan(struct tack_port *port);
void tack_rx_resume(struct tack_port *port);
/* The three above, after a change that cannot make the plan fail. */
void tack_rx_replan(struct tack_port *port);
/* Before the rails stop. */
void tack_rx_end(struct tack_port *port);

#endif /* TACK_RX_PLAN_H */
