/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Statistics. Bursts only ever add to their counters; everything else happens here, on reading,
 * under the port's lock. Any thread of any process may read.
 */

#include "tack_stats.h"
#include "tack_lock.h"
#include "tack_queue.h"

/* Packets and bytes have ethdev's own names as totals, so these begin the other totals. */
#define FIRST_RX_TOTAL TACK_RX_FULL_CQES
#define FIRST_TX_TOTAL TACK_TX_INLINED

static const char *const rx_names[TACK_RX_RAIL_PACKETS] = {
	[TACK_RX_PACKETS] = "packets",
	[TACK_RX_BYTES] = "bytes",
	[TACK_RX_NO_MBUF] = "mbuf_allocation_errors",
	[TACK_RX_FULL_CQES] = "full_cqes",
	[TACK_RX_MINI_CQES] = "mini_cqes",
	[TACK_RX_LOCAL] = "local_packets",
	[TACK_RX_REMOTE] = "remote_packets",
	[TACK_RX_HANDOFF] = "handoff_packets",
	[TACK_RX_CROSSED] = "crossed_packets",
	[TACK_RX_REMOTE_HANDOFF] = "remote_handoff_packets",
	[TACK_RX_REMOTE_POOL] = "remote_pool_packets",
	[TACK_RX_REMOTE_LCORE] = "remote_lcore_packets",
	[TACK_RX_LENT] = "lent_packets",
	[TACK_RX_EXCHANGED] = "exchanged_packets",
	[TACK_RX_ADDRESS_FILTERED] = "address_filtered_packets",
	[TACK_RX_VLAN_FILTERED] = "vlan_filtered_packets",
	[TACK_RX_RULE_DROPPED] = "rule_filtered_packets",
	[TACK_RX_HANDOFF_FULL] = "handoff_full_drops",
	[TACK_RX_QUEUE_STOPPED] = "queue_stopped_drops",
	[TACK_RX_NO_COPY] = "no_copy_drops",
	[TACK_RX_RAIL_DROPS + TACK_RX_DROP_NO_BUFFER] = "no_buffer_drops",
	[TACK_RX_RAIL_DROPS + TACK_RX_DROP_WITHDRAWN] = "withdrawn_drops",
	[TACK_RX_RAIL_DROPS + TACK_RX_DROP_FLUSHED] = "flushed_drops",
	[TACK_RX_RAIL_DROPS + TACK_RX_DROP_TOO_LONG] = "too_long_drops",
	[TACK_RX_RAIL_DROPS + TACK_RX_DROP_BAD_REPORT] = "bad_report_drops",
	[TACK_RX_RAIL_DROPS + TACK_RX_DROP_DEVICE_ERROR] = "device_error_drops",
};

static const char *const tx_names[TACK_TX_RAIL_PACKETS] = {
	[TACK_TX_PACKETS] = "packets",
	[TACK_TX_BYTES] = "bytes",
	[TACK_TX_INLINED] = "inline_packets",
	[TACK_TX_STREAMED] = "streamed_packets",
	[TACK_TX_POINTERS] = "pointer_packets",
	[TACK_TX_EXCHANGED] = "exchanged_packets",
	[TACK_TX_MOVES] = "rail_moves",
	[TACK_TX_CROSSED] = "crossed_packets",
	[TACK_TX_REMOTE] = "remote_packets",
	[TACK_TX_REMOTE_POOL] = "remote_pool_packets",
	[TACK_TX_REMOTE_LCORE] = "remote_lcore_packets",
	[TACK_TX_BAD_OFFLOAD] = "bad_offload_drops",
	[TACK_TX_RAIL_DROPS + TACK_TX_DROP_BAD_PACKET] = "bad_packet_drops",
	[TACK_TX_RAIL_DROPS + TACK_TX_DROP_FLUSHED] = "flushed_drops",
	[TACK_TX_RAIL_DROPS + TACK_TX_DROP_QUEUE_STOPPED] = "queue_stopped_drops",
	[TACK_TX_RAIL_DROPS + TACK_TX_DROP_QUEUE_STALLED] = "queue_stalled_drops",
	[TACK_TX_RAIL_DROPS + TACK_TX_DROP_DEVICE_ERROR] = "device_error_drops",
};

/* Where xstats go. Either array may be NULL; the count goes on beyond their size. */
struct listing {
	struct rte_eth_xstat *values;
	struct rte_eth_xstat_name *names;
	unsigned int size;
	unsigned int count;
};

/* A counter that a burst is writing. */
static uint64_t
peek(const uint64_t *counter)
{
	return *(const volatile uint64_t *)counter;
}

static void
add_source(const struct tack_source *source, uint64_t *rx)
{
	const struct tack_rx_counters *counters = &source->rail.counters;
	uint64_t full = peek(&counters->full_cqes), mini = peek(&counters->mini_cqes);

	rx[TACK_RX_FULL_CQES] += full;
	rx[TACK_RX_MINI_CQES] += mini;
	rx[TACK_RX_RAIL_PACKETS + source->rail_index] += full + mini;
	rx[TACK_RX_LENT] += peek(&counters->lent);
	rx[TACK_RX_EXCHANGED] += peek(&counters->exchanged);
	rx[TACK_RX_NO_MBUF] += peek(&counters->no_mbuf);
	for (unsigned int i = 0; i < TACK_RX_DROP_REASONS; i++)
		rx[TACK_RX_RAIL_DROPS + i] += atomic_load(&counters->drops[i]);
}

/* Adds the packets that crossed sockets in one set of ways. */
static void
add_rx_crossings(const struct tack_rxq *rxq, unsigned int set, uint64_t *rx)
{
	uint64_t own = peek(&rxq->packets[set]), handed = atomic_load(&rxq->handed_across[set]);

	rx[TACK_RX_PACKETS] += own;
	rx[(set & TACK_CROSS_RAIL) != 0 ? TACK_RX_REMOTE : TACK_RX_LOCAL] += own;
	rx[TACK_RX_CROSSED] += set != 0 ? own + handed : 0;
	rx[TACK_RX_REMOTE_HANDOFF] += (set & TACK_CROSS_RAIL) != 0 ? handed : 0;
	rx[TACK_RX_REMOTE_POOL] += (set & TACK_CROSS_POOL) != 0 ? own + handed : 0;
	rx[TACK_RX_REMOTE_LCORE] += (set & TACK_CROSS_LCORE) != 0 ? own + handed : 0;
}

static void
add_rxq(const struct tack_rxq *rxq, uint64_t *rx)
{
	const struct tack_source *plain;
	uint64_t handed;

	if (rxq == NULL)
		return;
	for (unsigned int set = 0; set < TACK_CROSSING_SETS; set++)
		add_rx_crossings(rxq, set, rx);
	handed = peek(&rxq->handed);
	rx[TACK_RX_HANDOFF] += handed;
	rx[TACK_RX_PACKETS] += handed;
	rx[TACK_RX_BYTES] += peek(&rxq->bytes);
	plain = rxq->plain;
	if (plain != NULL)
		rx[TACK_RX_BYTES] += peek(&plain->rail.counters.bytes) - rxq->plain_bytes;
	rx[TACK_RX_ADDRESS_FILTERED] += peek(&rxq->classify.address_drops);
	rx[TACK_RX_VLAN_FILTERED] += peek(&rxq->classify.vlan_drops);
	rx[TACK_RX_RULE_DROPPED] += peek(&rxq->classify.rule_drops);
	rx[TACK_RX_NO_MBUF] += atomic_load(&rxq->no_mbuf);
	for (unsigned int loss = 0; loss < TACK_LOSSES; loss++)
		rx[TACK_RX_HANDOFF_FULL + loss] += atomic_load(&rxq->losses[loss]);
	for (unsigned int rail = 0; rail < rxq->port->rail_count; rail++)
		add_source(rxq->sources[rail], rx);
}

static void
add_tx_drops(const struct tack_tx_counters *counters, uint64_t *tx)
{
	for (unsigned int i = 0; i < TACK_TX_DROP_REASONS; i++)
		tx[TACK_TX_RAIL_DROPS + i] += atomic_load(&counters->drops[i]);
}

static void
add_tx_part(const struct tack_txq *txq, unsigned int rail, uint64_t *tx)
{
	const struct tack_tx_counters *counters = &txq->rails[rail]->counters;
	uint64_t inlined = peek(&counters->inlined), pointers = peek(&counters->pointers);

	tx[TACK_TX_INLINED] += inlined;
	tx[TACK_TX_POINTERS] += pointers;
	tx[TACK_TX_PACKETS] += inlined + pointers;
	tx[TACK_TX_RAIL_PACKETS + rail] += inlined + pointers;
	tx[TACK_TX_STREAMED] += peek(&counters->streamed);
	tx[TACK_TX_EXCHANGED] += peek(&counters->exchanged);
	tx[TACK_TX_BYTES] += peek(&counters->bytes);
	add_tx_drops(counters, tx);
}

static void
add_txq(const struct tack_txq *txq, uint64_t *tx)
{
	if (txq == NULL)
		return;
	for (unsigned int set = 1; set < TACK_CROSSING_SETS; set++) {
		uint64_t packets = peek(&txq->crossed[set]);

		tx[TACK_TX_CROSSED] += packets;
		tx[TACK_TX_REMOTE] += (set & TACK_CROSS_RAIL) != 0 ? packets : 0;
		tx[TACK_TX_REMOTE_POOL] += (set & TACK_CROSS_POOL) != 0 ? packets : 0;
		tx[TACK_TX_REMOTE_LCORE] += (set & TACK_CROSS_LCORE) != 0 ? packets : 0;
	}
	tx[TACK_TX_MOVES] += peek(&txq->moves);
	tx[TACK_TX_BAD_OFFLOAD] += peek(&txq->bad_offloads);
	tx[TACK_TX_RAIL_DROPS + TACK_TX_DROP_FLUSHED] += peek(&txq->flushed);
	for (unsigned int rail = 0; rail < txq->port->rail_count; rail++) {
		add_tx_part(txq, rail, tx);
		if (txq->hosted[rail] != NULL)
			add_tx_drops(&txq->hosted[rail]->rail.counters, tx);
	}
}

static void
add_counts(struct tack_counts *sum, const struct tack_counts *counts, int sign)
{
	for (unsigned int i = 0; i < TACK_RX_STATS; i++)
		sum->rx[i] += sign * counts->rx[i];
	for (unsigned int i = 0; i < TACK_TX_STATS; i++)
		sum->tx[i] += sign * counts->tx[i];
}

static uint64_t
sum_of(const uint64_t *values, unsigned int first, unsigned int end)
{
	uint64_t sum = 0;

	for (unsigned int i = first; i < end; i++)
		sum += values[i];
	return sum;
}

uint64_t
tack_counts_missed(const struct tack_counts *counts)
{
	return sum_of(counts->rx, TACK_RX_HANDOFF_FULL, TACK_RX_RAIL_DROPS + TACK_RX_DROP_TOO_LONG);
}

uint64_t
tack_counts_rx_errors(const struct tack_counts *counts)
{
	return sum_of(counts->rx, TACK_RX_RAIL_DROPS + TACK_RX_DROP_TOO_LONG, TACK_RX_RAIL_PACKETS);
}

uint64_t
tack_counts_tx_errors(const struct tack_counts *counts)
{
	return sum_of(counts->tx, TACK_TX_BAD_OFFLOAD, TACK_TX_RAIL_PACKETS);
}

static void
ask_rails(struct tack_port *port, bool settle)
{
	if (rte_eal_process_type() != RTE_PROC_PRIMARY || !port->started)
		return;
	for (unsigned int i = 0; i < port->rail_count; i++) {
		struct tack_rail *rail = &port->rails[i].rail;

		if (settle && rail->ops->settle_counters != NULL)
			rail->ops->settle_counters(rail);
		else if (rail->ops->update_counters != NULL)
			rail->ops->update_counters(rail);
	}
}

void
tack_stats_update(struct tack_port *port)
{
	ask_rails(port, false);
}

void
tack_stats_of_queue(const struct tack_port *port, uint16_t index, struct tack_counts *counts)
{
	*counts = port->offsets.queues[index];
	add_rxq(port->rxqs[index], counts->rx);
	add_txq(port->txqs[index], counts->tx);
}

void
tack_stats_of_port(const struct tack_port *port, struct tack_counts *counts)
{
	memset(counts, 0, sizeof(*counts));
	for (uint16_t i = 0; i < TACK_MAX_QUEUES; i++) {
		struct tack_counts queue;

		tack_stats_of_queue(port, i, &queue);
		add_counts(counts, &queue, 1);
	}
}

uint64_t
tack_stats_of_card(const struct tack_port *port, unsigned int rail, const char *name)
{
	const struct tack_port_rail *owner = &port->rails[rail];
	const char *const *names = tack_kind(owner->kind)->card_counters;

	for (unsigned int i = 0; i < TACK_CARD_COUNTERS && names[i] != NULL; i++)
		if (strcmp(names[i], name) == 0)
			return owner->rail.card_counters[i] + port->offsets.cards[rail][i];
	return 0;
}

void
tack_stats_retire_rxq(struct tack_port *port, uint16_t index)
{
	add_rxq(port->rxqs[index], port->offsets.queues[index].rx);
}

void
tack_stats_retire_txq(struct tack_port *port, uint16_t index)
{
	add_txq(port->txqs[index], port->offsets.queues[index].tx);
}

void
tack_stats_trade_tx(struct tack_port *port, uint16_t a, uint16_t b, unsigned int rail)
{
	struct tack_counts of_a = { 0 }, of_b = { 0 };

	add_tx_part(port->txqs[a], rail, of_a.tx);
	add_tx_part(port->txqs[b], rail, of_b.tx);
	add_counts(&of_a, &of_b, -1);
	add_counts(&port->offsets.queues[a], &of_a, 1);
	add_counts(&port->offsets.queues[b], &of_a, -1);
}

int
tack_stats_get(TACK_STATS_PARAMETERS)
{
	struct tack_port *port = tack_port_lock(dev);
	struct tack_counts total = { 0 };

	tack_stats_update(port);
	for (uint16_t i = 0; i < TACK_MAX_QUEUES; i++) {
		struct tack_counts counts;

		tack_stats_of_queue(port, i, &counts);
		add_counts(&total, &counts, 1);
		if (TACK_QUEUE_STATS == NULL || i >= RTE_ETHDEV_QUEUE_STAT_CNTRS)
			continue;
		TACK_QUEUE_STATS->q_ipackets[i] = counts.rx[TACK_RX_PACKETS];
		TACK_QUEUE_STATS->q_ibytes[i] = counts.rx[TACK_RX_BYTES];
		TACK_QUEUE_STATS->q_opackets[i] = counts.tx[TACK_TX_PACKETS];
		TACK_QUEUE_STATS->q_obytes[i] = counts.tx[TACK_TX_BYTES];
		TACK_QUEUE_STATS->q_errors[i] =
			tack_counts_missed(&counts) + tack_counts_rx_errors(&counts);
	}
	tack_port_unlock(port);

	stats->ipackets = total.rx[TACK_RX_PACKETS];
	stats->ibytes = total.rx[TACK_RX_BYTES];
	stats->opackets = total.tx[TACK_TX_PACKETS];
	stats->obytes = total.tx[TACK_TX_BYTES];
	stats->rx_nombuf = total.rx[TACK_RX_NO_MBUF];
	stats->imissed = tack_counts_missed(&total);
	stats->ierrors = tack_counts_rx_errors(&total);
	stats->oerrors = tack_counts_tx_errors(&total);
	return 0;
}

int
tack_stats_reset(struct rte_eth_dev *dev)
{
	struct tack_port *port = tack_port_lock(dev);

	ask_rails(port, true);
	for (uint16_t i = 0; i < TACK_MAX_QUEUES; i++) {
		struct tack_counts counts;

		tack_stats_of_queue(port, i, &counts);
		add_counts(&port->offsets.queues[i], &counts, -1);
	}
	for (unsigned int rail = 0; rail < port->rail_count; rail++)
		for (unsigned int i = 0; i < TACK_CARD_COUNTERS; i++)
			port->offsets.cards[rail][i] = -port->rails[rail].rail.card_counters[i];
	tack_port_unlock(port);
	return 0;
}

static void
list(struct listing *listing, const char *prefix, const char *name, uint64_t value)
{
	unsigned int id = listing->count++;

	if (id >= listing->size)
		return;
	if (listing->values != NULL)
		listing->values[id] = (struct rte_eth_xstat){ .id = id, .value = value };
	if (listing->names != NULL)
		snprintf(listing->names[id].name, RTE_ETH_XSTATS_NAME_SIZE, "%s_%s", prefix, name);
}

static void
list_totals(const struct tack_port *port, struct listing *listing)
{
	struct tack_counts total;
	char name[sizeof("rail4294967295_packets")];

	tack_stats_of_port(port, &total);
	for (unsigned int i = FIRST_RX_TOTAL; i < RTE_DIM(rx_names); i++)
		list(listing, "rx", rx_names[i], total.rx[i]);
	for (unsigned int i = FIRST_TX_TOTAL; i < RTE_DIM(tx_names); i++)
		list(listing, "tx", tx_names[i], total.tx[i]);
	for (unsigned int rail = 0; rail < port->rail_count; rail++) {
		snprintf(name, sizeof(name), "rail%u_packets", rail);
		list(listing, "rx", name, total.rx[TACK_RX_RAIL_PACKETS + rail]);
		list(listing, "tx", name, total.tx[TACK_TX_RAIL_PACKETS + rail]);
	}
}

/* Under the card's own name for all the rails of a kind, or as rx_rail0_... for each of them. */
static void
list_card_counter(const struct tack_port *port, struct listing *listing, unsigned int kind,
		  const char *name, bool each)
{
	const char way[] = { name[0], name[1], '\0' }, *rest = name + sizeof(way);
	char prefix[sizeof("rx_rail4294967295")];
	unsigned int rails = 0;
	uint64_t sum = 0;

	for (unsigned int rail = 0; rail < port->rail_count; rail++) {
		if (port->rails[rail].kind != kind)
			continue;
		rails++;
		sum += tack_stats_of_card(port, rail, name);
		snprintf(prefix, sizeof(prefix), "%s_rail%u", way, rail);
		if (each)
			list(listing, prefix, rest, tack_stats_of_card(port, rail, name));
	}
	if (!each && rails > 0)
		list(listing, way, rest, sum);
}

static void
list_cards(const struct tack_port *port, struct listing *listing, bool each)
{
	for (unsigned int kind = 0; kind < TACK_RAIL_KINDS; kind++) {
		const char *const *names = tack_kind(kind)->card_counters;

		for (unsigned int i = 0; i < TACK_CARD_COUNTERS && names[i] != NULL; i++)
			list_card_counter(port, listing, kind, names[i], each);
	}
}

/* Lists one of the two ways' statistics from `first` to before `end`, for each queue in turn. */
static void
list_queues(const struct tack_port *port, struct listing *listing, bool rx, unsigned int first,
	    unsigned int end)
{
	uint16_t queues = rx ? port->data->nb_rx_queues : port->data->nb_tx_queues;
	char prefix[sizeof("rx_q65535")];
	struct tack_counts counts;

	for (uint16_t queue = 0; queue < queues; queue++) {
		tack_stats_of_queue(port, queue, &counts);
		snprintf(prefix, sizeof(prefix), "%s_q%u", rx ? "rx" : "tx", queue);
		for (unsigned int i = first; i < end; i++)
			list(listing, prefix, rx ? rx_names[i] : tx_names[i],
			     rx ? counts.rx[i] : counts.tx[i]);
	}
}

/* Telemetry shows only the first 256, so those that matter most come first. */
static int
list_all(struct rte_eth_dev *dev, struct listing *listing)
{
	struct tack_port *port = tack_port_lock(dev);

	if (listing->values != NULL)
		tack_stats_update(port);
	list_totals(port, listing);
	list_cards(port, listing, false);
	list_queues(port, listing, true, TACK_RX_PACKETS, TACK_RX_PACKETS + 1);
	list_queues(port, listing, false, TACK_TX_PACKETS, TACK_TX_PACKETS + 1);
	list_queues(port, listing, true, TACK_RX_BYTES, TACK_RX_BYTES + 1);
	list_queues(port, listing, false, TACK_TX_BYTES, TACK_TX_BYTES + 1);
	list_cards(port, listing, true);
	list_queues(port, listing, true, TACK_RX_BYTES + 1, RTE_DIM(rx_names));
	list_queues(port, listing, false, TACK_TX_BYTES + 1, RTE_DIM(tx_names));
	tack_port_unlock(port);
	return (int)listing->count;
}

int
tack_xstats_get(struct rte_eth_dev *dev, struct rte_eth_xstat *xstats, unsigned int size)
{
	return list_all(dev, &(struct listing){ .values = xstats, .size = size });
}

int
tack_xstats_get_names(struct rte_eth_dev *dev, struct rte_eth_xstat_name *names, unsigned int size)
{
	return list_all(dev, &(struct listing){ .names = names, .size = size });
}
