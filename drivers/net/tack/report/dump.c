/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Reports for people. Any thread may call them: they are built on the public functions, and write
 * with no lock held.
 */

#include <inttypes.h>
#include <time.h>

#include "rte_pmd_tack.h"
#include "tack_dmabuf.h"
#include "tack_lock.h"
#include "tack_node.h"

#define CELL_SIZE 32

static const char *
node_cell(char cell[CELL_SIZE], int node, bool fixed)
{
	if (node == RTE_PMD_TACK_ANY_NODE)
		return "-";
	snprintf(cell, CELL_SIZE, "%d%s", node, fixed ? " (set)" : "");
	return cell;
}

/* The rail that is polled first comes first. */
static const char *
rails_cell(char cell[CELL_SIZE], int first, uint32_t rails)
{
	int length;

	if (first < 0)
		return "-";
	length = snprintf(cell, CELL_SIZE, "%d", first);
	for (rails &= ~RTE_BIT32(first); rails != 0; rails &= rails - 1)
		length += snprintf(cell + length, CELL_SIZE - length, ",%u", rte_bsf32(rails));
	return cell;
}

static double
percent(uint64_t part, uint64_t whole)
{
	return whole == 0 ? 0 : 100.0 * (double)RTE_MIN(part, whole) / (double)whole;
}

#define CROSSING_HEADINGS "  local  remote far-pool far-lcore"

/* A packet is local only if it crossed sockets in none of the three ways. */
static void
dump_crossings(uint64_t packets, uint64_t crossed, uint64_t by_rail, uint64_t by_pool,
	       uint64_t by_lcore, FILE *file)
{
	double local = percent(packets - RTE_MIN(crossed, packets), packets);

	fprintf(file, " %6.1f%% %6.1f%% %7.1f%% %8.1f%%",
		crossed > 0 ? RTE_MIN(local, 99.9) : local, percent(by_rail, packets),
		percent(by_pool, packets), percent(by_lcore, packets));
}

static void
dump_dmabuf(uint16_t port_id, uint16_t rail, unsigned int slot, FILE *file)
{
	struct tack_port *port = tack_port_find(port_id);
	struct tack_topo_dma path;
	uintptr_t start;
	size_t length = 0;

	if (port == NULL)
		return;
	if (port->dmabufs != NULL) {
		start = port->dmabufs->ranges[slot].start;
		length = port->dmabufs->ranges[slot].length;
		path = port->dmabufs->paths[slot][rail];
	}
	tack_port_unlock(port);
	if (length != 0)
		fprintf(file, "  dma-buf of %zu bytes at %#" PRIxPTR ", %s path: %s\n", length,
			start, path.data_direct ? "data-direct" : "ordinary", path.reason);
}

static void
dump_rails(uint16_t port_id, FILE *file)
{
	struct rte_pmd_tack_rail_info rail;

	for (uint16_t i = 0; rte_pmd_tack_get_rail(port_id, i, &rail) == 0; i++) {
		if (rail.name[0] == '\0')
			fprintf(file, "Rail %u: loopback", i);
		else
			fprintf(file, "Rail %u: %s=%s", i, rail.kind, rail.name);
		for (uint16_t at = 0; at < rail.queue_node_count; at++)
			fprintf(file, "%s%u", at == 0 ? ", queues on nodes " : ",",
				rail.queue_nodes[at]);
		if (rail.node != RTE_PMD_TACK_ANY_NODE && rail.queue_node_count == 0)
			fprintf(file, ", node %d", rail.node);
		fprintf(file, "%s, %s%s%s\n", rail.handoff ? ", hand-off" : "",
			rail.up ? "up" : "down", rail.detail[0] != '\0' ? ": " : "", rail.detail);
		if (rail.note[0] != '\0')
			fprintf(file, "  %s\n", rail.note);
		if (rail.exchange[0] != '\0')
			fprintf(file, "  buffer exchange %s\n", rail.exchange);
		fprintf(file, "  received %" PRIu64 ", sent %" PRIu64 "\n", rail.rx_packets,
			rail.tx_packets);
		if (rail.firmware[0] != '\0')
			fprintf(file, "  firmware %s\n", rail.firmware);
		if (rail.rx_out_of_buffer + rail.rx_discards_phy > 0)
			fprintf(file,
				"  the card had no buffer for %" PRIu64
				", and its port discarded %" PRIu64 "\n",
				rail.rx_out_of_buffer, rail.rx_discards_phy);
		for (unsigned int slot = 0; rail.dmabufs > 0 && slot < TACK_MAX_DMABUFS; slot++)
			dump_dmabuf(port_id, i, slot, file);
	}
}

static void
dump_rxqs(uint16_t port_id, FILE *file)
{
	struct rte_pmd_tack_rxq_info rxq;
	char node[CELL_SIZE], rails[CELL_SIZE];

	for (uint16_t i = 0; rte_pmd_tack_get_rxq(port_id, i, &rxq) == 0; i++) {
		if (i == 0)
			fprintf(file, "%-8s %-8s %-8s %14s %10s %s %9s %10s\n", "Rx queue", "node",
				"rails", "packets", "drops", CROSSING_HEADINGS, "hand-off",
				"compressed");
		fprintf(file, "%-8u %-8s %-8s %14" PRIu64 " %10" PRIu64, i,
			node_cell(node, rxq.node, rxq.node_fixed),
			rails_cell(rails, rxq.rail, rxq.rail_mask), rxq.packets, rxq.drops);
		dump_crossings(rxq.packets, rxq.crossed_packets,
			       rxq.remote_packets + rxq.remote_handoff_packets,
			       rxq.remote_pool_packets, rxq.remote_lcore_packets, file);
		fprintf(file, " %8.1f%% %9.1f%%%s\n", percent(rxq.handoff_packets, rxq.packets),
			percent(rxq.mini_cqes, rxq.mini_cqes + rxq.full_cqes),
			!rxq.started	     ? "  stopped"
			: rxq.drop_when_full ? "  drops when full"
					     : "");
	}
}

static void
dump_txqs(uint16_t port_id, FILE *file)
{
	struct rte_pmd_tack_txq_info txq;
	char node[CELL_SIZE];

	for (uint16_t i = 0; rte_pmd_tack_get_txq(port_id, i, &txq) == 0; i++) {
		if (i == 0)
			fprintf(file, "%-8s %-8s %-8s %14s %10s %s %7s  %-7s %s\n", "Tx queue",
				"node", "rail", "packets", "drops", CROSSING_HEADINGS, "inline",
				"mode", "setting");
		fprintf(file, "%-8u %-8s %-8d %14" PRIu64 " %10" PRIu64, i,
			node_cell(node, txq.node, txq.node_fixed), txq.rail, txq.packets,
			txq.drops);
		dump_crossings(txq.packets, txq.crossed_packets, txq.remote_packets,
			       txq.remote_pool_packets, txq.remote_lcore_packets, file);
		fprintf(file, " %6.1f%%  %-7s %s", percent(txq.inline_packets, txq.packets),
			txq.mode, txq.setting);
		if (txq.note[0] != '\0')
			fprintf(file, " (%s)", txq.note);
		fputs(txq.started ? "\n" : "  stopped\n", file);
	}
}

static void
dump_exchange(uint16_t port_id, const char *value, FILE *file)
{
	struct rte_pmd_tack_rxq_info rxq;
	struct rte_pmd_tack_txq_info txq;
	uint64_t received = 0, sent = 0;

	for (uint16_t i = 0; rte_pmd_tack_get_rxq(port_id, i, &rxq) == 0; i++)
		received += rxq.exchanged_packets;
	for (uint16_t i = 0; rte_pmd_tack_get_txq(port_id, i, &txq) == 0; i++)
		sent += txq.exchanged_packets;
	fprintf(file, "  exchange=%s: received %" PRIu64 " and sent %" PRIu64 " in arena buffers\n",
		value, received, sent);
}

static int
get_port(uint16_t port_id, const FILE *file, struct rte_pmd_tack_port_info *port)
{
	int ret = rte_pmd_tack_get_port(port_id, port);

	return ret == 0 && file == NULL ? -EINVAL : ret;
}

int
rte_pmd_tack_dump(uint16_t port_id, FILE *file)
{
	struct rte_pmd_tack_port_info port;
	int ret = get_port(port_id, file, &port);

	if (ret != 0)
		return ret;
	fprintf(file, "Port %u: %s, link %s\n", port_id, port.started ? "started" : "stopped",
		port.link_up ? "up" : "down");
	fprintf(file,
		"  inline=%s cqe_comp=%d share=%s lend=%d steer=%s policy=%s rx_drop=%d mprq=%s "
		"soft_offloads=%d\n",
		port.inline_mode, port.compression, port.share, port.lend, port.steer, port.policy,
		port.rx_drop, port.mprq, port.soft_offloads);
	if (port.side[0] != '\0')
		fprintf(file, "  side=%s\n", port.side);
	if (port.label[0] != '\0')
		fprintf(file, "  label=%s\n", port.label);
	if (strcmp(port.exchange, "0") != 0)
		dump_exchange(port_id, port.exchange, file);
	dump_rails(port_id, file);
	dump_rxqs(port_id, file);
	dump_txqs(port_id, file);
	return 0;
}

/* Local time, to the millisecond. */
static void
dump_time(uint64_t nanoseconds, FILE *file)
{
	const time_t seconds = (time_t)(nanoseconds / NS_PER_S);
	char cell[CELL_SIZE];
	struct tm parts;

	strftime(cell, sizeof(cell), "%F %T", localtime_r(&seconds, &parts));
	fprintf(file, "  %s.%03u", cell, (unsigned int)(nanoseconds / US_PER_S % MS_PER_S));
}

static void
dump_decisions(const struct rte_pmd_tack_decision *decisions, int count, FILE *file)
{
	int width = (int)strlen("streamed");

	for (const struct rte_pmd_tack_decision *d = decisions; d < decisions + count; d++) {
		width = RTE_MAX(width, (int)strlen(d->from));
		width = RTE_MAX(width, (int)strlen(d->to));
	}
	fprintf(file, "  %-23s %10s  %-*s %-*s %-12s %6s %6s %6s %6s\n", "time", "period", width,
		"from", width, "to", "reason", "trials", "rate", "cost", "bytes");
	for (const struct rte_pmd_tack_decision *d = decisions; d < decisions + count; d++) {
		dump_time(d->time, file);
		fprintf(file, " %10" PRIu64 "  %-*s %-*s %-12s", d->period, width, d->from, width,
			d->to, d->reason);
		if (d->trials > 0)
			fprintf(file, " %6u %+5.0f%% %+5.0f%% %6u\n", d->trials,
				100.0 * (d->rate_ratio - 1), 100.0 * (d->cost_ratio - 1),
				d->mean_bytes);
		else
			fprintf(file, " %6s %6s %6s %6s\n", "-", "-", "-", "-");
	}
}

int
rte_pmd_tack_dump_history(uint16_t port_id, FILE *file)
{
	struct rte_pmd_tack_decision decisions[RTE_PMD_TACK_HISTORY];
	struct rte_pmd_tack_port_info port;
	struct rte_pmd_tack_txq_info txq;
	int ret = get_port(port_id, file, &port);

	if (ret != 0)
		return ret;
	if (port.tx_queues == 0)
		fprintf(file, "Port %u has no Tx queue\n", port_id);
	for (uint16_t i = 0; rte_pmd_tack_get_txq(port_id, i, &txq) == 0; i++) {
		int count = rte_pmd_tack_get_history(port_id, i, decisions, RTE_DIM(decisions));

		fprintf(file, "Tx queue %u on rail %d: mode %s, setting %s%s\n", i, txq.rail,
			txq.mode, txq.setting, count > 0 ? "" : ", no decisions");
		if (count > 0)
			dump_decisions(decisions, count, file);
	}
	return 0;
}

static void
dump_view(uint16_t port_id, unsigned int node, FILE *file)
{
	struct tack_port *port = node < TACK_MAX_NODES ? tack_port_find(port_id) : NULL;
	char rails[CELL_SIZE];
	uint32_t chosen;

	if (port == NULL)
		return;
	chosen = tack_view_from(port, (int)node)->chosen;
	tack_port_unlock(port);
	fprintf(file, "Node %u sends on rail%s %s\n", node,
		rte_is_power_of_2(chosen) != 0 ? "" : "s",
		rails_cell(rails, (int)rte_bsf32(chosen), chosen));
}

#if TACK_WITH_TOPOLOGY
static int
dump_machine(uint16_t port_id, FILE *file)
{
	struct tack_topo_error error;
	struct tack_topo *topo;

	if (tack_topo_load(&topo, NULL, &error) != 0) {
		TACK_LOG(ERR, "%s", error.text);
		return -EIO;
	}
	tack_topo_describe(topo, file);
	fputc('\n', file);
	dump_rails(port_id, file);
	for (unsigned int i = 0; i < tack_topo_node_count(topo); i++)
		dump_view(port_id, tack_topo_node_number(topo, i), file);
	tack_topo_free(topo);
	return 0;
}
#else
static int
dump_machine(uint16_t port_id, FILE *file)
{
	fputs("A build with only the link does not draw the machine.\n\n", file);
	dump_rails(port_id, file);
	for (unsigned int i = 0; i < rte_socket_count(); i++)
		dump_view(port_id, rte_socket_id_by_idx(i), file);
	return 0;
}
#endif

int
rte_pmd_tack_dump_topology(uint16_t port_id, FILE *file)
{
	struct rte_pmd_tack_port_info port;
	int ret = get_port(port_id, file, &port);

	return ret != 0 ? ret : dump_machine(port_id, file);
}
