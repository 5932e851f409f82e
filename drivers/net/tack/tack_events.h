/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Has EAL's interrupt thread serve the ports. The thread that probes or closes calls this. */

#ifndef TACK_EVENTS_H
#define TACK_EVENTS_H

#include <stdint.h>

/* Bracket a published port's life. Call them without its lock. */
int tack_events_attach(void);
void tack_events_detach(uint16_t port_id);

#endif /* TACK_EVENTS_H */
