/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The rte_flow operations. Any thread; each takes the port's lock unless it is given the port. */

#ifndef TACK_FLOW_H
#define TACK_FLOW_H

#include <rte_flow.h>

#include "tack_port.h"

int tack_flow_ops_get(struct rte_eth_dev *dev, const struct rte_flow_ops **ops);
/* Whether the rules would stay sound with this many Rx queues. Logs why not. */
bool tack_flow_fits(const struct tack_port *port, uint16_t queue_count);

#endif /* TACK_FLOW_H */
