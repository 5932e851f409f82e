/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The probe's use of the machine's topology, on the probing thread. */

#ifndef TACK_TOPOLOGY_H
#define TACK_TOPOLOGY_H

#include "tack_port.h"

/* Chooses and opens the rails of nic=auto, if it is given, and fills in port->views. Logs a
 * failure. */
int tack_topology_apply(struct tack_port *port);

#endif /* TACK_TOPOLOGY_H */
