/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A port's creation and destruction, on the thread that probes or closes it. */

#ifndef TACK_CREATE_H
#define TACK_CREATE_H

#include "tack_port.h"

/* Opens the rails of a new ethdev's port, but does not publish it. Logs a failure. */
int tack_port_create(struct rte_eth_dev *dev, const struct tack_devargs *args);
/* The ethdev operation, in either kind of process. */
int tack_dev_close(struct rte_eth_dev *dev);

#endif /* TACK_CREATE_H */
