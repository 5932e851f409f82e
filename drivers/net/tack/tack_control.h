/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The changes that must reach all of a port's rails or none. The caller holds the port's lock.
 * Those that return int give 0 or a negative errno, and have logged the cause.
 */

#ifndef TACK_CONTROL_H
#define TACK_CONTROL_H

#include "tack_port.h"

/* Gives every rail new settings and stores them. On failure the old ones stay. */
int tack_port_set(struct tack_port *port, const struct tack_rail_settings *settings);
int tack_port_enable_rail(struct tack_port *port, unsigned int rail, bool enabled);

int tack_port_start(struct tack_port *port);
void tack_port_stop(struct tack_port *port);

#endif /* TACK_CONTROL_H */
