/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The Rx offloads of a link: what it offers to take from the sender, and the flags that packets
 * get. The first is for the control side, and the second for the burst.
 */

#include "link_rx.h"

uint16_t
link_rx_marks(const struct tack_rail_rxq *conf)
{
	return ((conf->offloads & RTE_ETH_RX_OFFLOAD_CHECKSUM) != 0 ? LINK_MARKS_GOOD : 0) |
	       ((conf->offloads & RTE_ETH_RX_OFFLOAD_TCP_LRO) != 0 ? LINK_MARKS_UNDONE : 0);
}

/* Half of a pool at most, since the rest may lie in caches and other queues. */
static uint32_t
longest_for(const struct tack_rail_rxq *conf)
{
	const uint32_t mbufs = (conf->offloads & RTE_ETH_RX_OFFLOAD_SCATTER) != 0
				       ? RTE_MAX(conf->pool->size / 2, 1u)
				       : 1;

	return link_min(mbufs, LINK_MAX_UNCUT) * tack_mbuf_room(conf->pool);
}

void
link_rx_offer_offloads(const struct tack_rail_conf *conf, struct link_hello *hello)
{
	/* These offloads are the port's, and so the same in every queue. */
	const uint16_t marks = conf->rxq_count != 0 ? link_rx_marks(conf->rxqs[0]) : 0;

	if ((marks & LINK_MARKS_GOOD) != 0)
		hello->offers |= LINK_OFFER_GOOD_SUMS;
	if ((marks & LINK_MARKS_UNDONE) == 0)
		return;
	hello->offers |= LINK_OFFER_UNDONE;
	hello->longest_uncut = link_min(conf->max_lro_size, LINK_MAX_UNCUT);
	for (uint16_t i = 0; i < conf->rxq_count; i++)
		hello->longest_uncut = link_min(hello->longest_uncut, longest_for(conf->rxqs[i]));
}

void
link_rx_mark(const struct link_rxq *rxq, const struct link_reader *reader, struct rte_mbuf **pkts,
	     uint32_t count)
{
	const uint16_t kinds = reader->kinds;
	uint64_t flags = (kinds & LINK_MARKS_UNDONE) != 0 ? RTE_MBUF_F_RX_L4_CKSUM_NONE
							  : RTE_MBUF_F_RX_L4_CKSUM_GOOD;

	if ((kinds & (LINK_KIND_L4_GOOD | LINK_MARKS_UNDONE)) == 0) {
		if ((rxq->marks & LINK_MARKS_GOOD) != 0)
			tack_rx_checksums(pkts, count);
		return;
	}
	if ((kinds & LINK_KIND_IP_GOOD) != 0)
		flags |= RTE_MBUF_F_RX_IP_CKSUM_GOOD;
	else if (rxq->checks_ip)
		tack_rx_ip_checksums(pkts, count);
	if ((kinds & LINK_KIND_UNCUT) != 0) {
		flags |= RTE_MBUF_F_RX_LRO;
		for (uint32_t i = 0; i < count; i++)
			pkts[i]->tx_offload =
				rte_mbuf_tx_offload(0, 0, 0, reader->segment_size, 0, 0, 0);
	}
	for (uint32_t i = 0; i < count; i++)
		pkts[i]->ol_flags |= flags;
}
