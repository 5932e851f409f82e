/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A port's rails, from opening to closing. The caller holds the port's lock, or is the probe. */

#ifndef TACK_RAILS_H
#define TACK_RAILS_H

#include "tack_port.h"

/* Opens the rails of port->args that are not open yet, up to the first that fails and logs why. */
int tack_rails_open(struct tack_port *port);
/* Closes all but the first so many. */
void tack_rails_close(struct tack_port *port, unsigned int kept);
struct tack_rail_caps tack_rails_common_caps(const struct tack_port *port);
/* The MTU to begin with, for which no interface of the kernel's has to change. */
uint16_t tack_rails_first_mtu(const struct tack_port *port);
/* While stopped. Closes the rails that are gone, unless all are, and puts absent ones there. */
void tack_rails_retire(struct tack_port *port);
/* Whether every rail is gone for good. */
bool tack_port_is_removed(const struct tack_port *port);
/* Reads the rails' states, and updates the link and the Tx queues. */
void tack_port_refresh(struct tack_port *port);

#endif /* TACK_RAILS_H */
