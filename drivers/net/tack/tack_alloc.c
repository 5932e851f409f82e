/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Makes mbufs whose buffers a Tx queue can give away. For the thread that uses that queue. */

#include <ethdev_driver.h>

#include "rte_pmd_tack.h"
#include "tack_queue.h"
#include "tack_tx.h"

static void
furnish(struct tack_txq *txq, struct rte_mbuf **mbufs, unsigned int count)
{
	const unsigned int rail = tack_txq_rail(txq);
	const struct tack_rail_ops *ops = txq->port->rails[rail].rail.ops;

	if (ops->txq_furnish != NULL)
		ops->txq_furnish(tack_txq_part(txq, rail)->queue, mbufs, count);
}

int
rte_pmd_tack_alloc_bulk(uint16_t port_id, uint16_t queue, struct rte_mempool *pool,
			struct rte_mbuf **mbufs, unsigned int count)
{
	const struct rte_eth_dev *dev;
	struct tack_txq *txq;

	if (rte_eth_dev_is_valid_port(port_id) == 0)
		return -ENODEV;
	dev = &rte_eth_devices[port_id];
	if (queue >= dev->data->nb_tx_queues)
		return -ERANGE;
	if (pool == NULL || mbufs == NULL)
		return -EINVAL;
	if (rte_pktmbuf_alloc_bulk(pool, mbufs, count) != 0)
		return -ENOENT;
	txq = dev->data->tx_queues[queue];
	if (dev->tx_pkt_burst == tack_tx_burst && txq != NULL && count != 0 &&
	    tack_gate_visit(&txq->gate)) {
		furnish(txq, mbufs, count);
		tack_gate_end_visit(&txq->gate);
	}
	return 0;
}
