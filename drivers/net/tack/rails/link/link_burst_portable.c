/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The bursts for any processor. Only a queue's own thread runs them. */

#include "link_rx_burst.h"
#include "link_tx_burst.h"

uint16_t
link_rx_burst_portable(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	return link_rx_burst(queue, pkts, count);
}

uint16_t
link_tx_burst_portable(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	return link_tx_burst(queue, pkts, count);
}
