/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The public functions that read and change a port. Each holds the port's lock while it works. */

#include <assert.h>

#include <rte_string_fns.h>

#include <tack_text.h>

#include "rte_pmd_tack.h"
#include "tack_control.h"
#include "tack_devargs.h"
#include "tack_dmabuf.h"
#include "tack_inline.h"
#include "tack_lock.h"
#include "tack_node.h"
#include "tack_pairing.h"
#include "tack_queue.h"
#include "tack_rails.h"
#include "tack_rx_plan.h"
#include "tack_stats.h"
#include "tack_steer.h"
#include "tuning.h"

#define SET_TEXT(field, text) rte_strscpy(field, text, sizeof(field))

static_assert(RTE_PMD_TACK_MAX_QUEUES == TACK_MAX_QUEUES, "the header states the limit");
static_assert(RTE_PMD_TACK_MAX_NODES == TACK_MAX_NODES, "the header states the limit");

/* What an index counts. */
enum part {
	WHOLE,
	RAIL,
	RXQ,
	TXQ
};

static unsigned int
count_of(const struct tack_port *port, enum part part)
{
	if (part == RAIL)
		return port->rail_count;
	if (part == WHOLE)
		return 1;
	return part == RXQ ? port->data->nb_rx_queues : port->data->nb_tx_queues;
}

/* On success the port is locked. */
static int
begin(uint16_t port_id, enum part part, uint16_t index, bool valid, struct tack_port **port)
{
	int ret = 0;

	*port = tack_port_find(port_id);
	if (*port == NULL)
		return rte_eth_dev_is_valid_port(port_id) != 0 ? -ENOTSUP : -ENODEV;
	if (index >= count_of(*port, part))
		ret = -ERANGE;
	else if (!valid)
		ret = -EINVAL;
	if (ret != 0)
		tack_port_unlock(*port);
	return ret;
}

static int
begin_change(uint16_t port_id, enum part part, uint16_t index, bool valid, struct tack_port **port)
{
	bool all = (part == RXQ || part == TXQ) && index == RTE_PMD_TACK_ALL_QUEUES;
	int ret = begin(port_id, all ? WHOLE : part, all ? 0 : index, valid, port);

	if (ret != 0 || rte_eal_process_type() == RTE_PROC_PRIMARY)
		return ret;
	tack_port_unlock(*port);
	return -EPERM;
}

static bool
covers(uint16_t queue, uint16_t index)
{
	return queue == index || queue == RTE_PMD_TACK_ALL_QUEUES;
}

static const char *
switch_text(const struct tack_port *port, const char *key)
{
	int value = tack_devargs_option(&port->args, key);

	if (tack_devargs_name(&port->args, key)[0] != '\0')
		return tack_devargs_name(&port->args, key);
	return value == TACK_KEY_AUTO ? "auto" : value != 0 ? "1" : "0";
}

int
rte_pmd_tack_get_port(uint16_t port_id, struct rte_pmd_tack_port_info *info)
{
	struct tack_port *port;
	int ret = begin(port_id, WHOLE, 0, info != NULL, &port);

	if (ret != 0)
		return ret;
	if (rte_eal_process_type() == RTE_PROC_PRIMARY)
		tack_port_refresh(port);
	*info = (struct rte_pmd_tack_port_info){
		.rails = port->rail_count,
		.rx_queues = port->data->nb_rx_queues,
		.tx_queues = port->data->nb_tx_queues,
		.started = port->started,
		.link_up = atomic_load(&port->live_rails) != 0,
		.compression = port->settings.compress,
		.lend = tack_devargs_option(&port->args, "lend") != 0,
		.rx_drop = port->args.rx_drop,
		.soft_offloads = port->args.soft_offloads,
	};
	tack_inline_format(port->inline_mode, info->inline_mode);
	SET_TEXT(info->steer, port->args.handoff ? "handoff"
			      : port->args.local ? "local"
						 : "direct");
	SET_TEXT(info->share, switch_text(port, "share"));
	SET_TEXT(info->exchange, switch_text(port, "exchange"));
	SET_TEXT(info->side, tack_devargs_name(&port->args, "side"));
	SET_TEXT(info->label, tack_devargs_name(&port->args, "label"));
	SET_TEXT(info->mprq, switch_text(port, "mprq"));
	SET_TEXT(info->policy, port->args.policy == TACK_TOPO_LOCAL ? "local" : "round_robin");
	tack_port_unlock(port);
	return 0;
}

static const char *
detail_of(const struct tack_port *port, const struct tack_port_rail *owner)
{
	if (!owner->enabled)
		return "the application has set the rail down";
	if (!port->settings.enabled)
		return "the application has set the link down";
	return port->started || owner->state.removed ? owner->state.detail : "the port is stopped";
}

int
rte_pmd_tack_get_rail(uint16_t port_id, uint16_t rail, struct rte_pmd_tack_rail_info *info)
{
	const struct tack_port_rail *owner;
	struct tack_counts counts;
	struct tack_port *port;
	int ret = begin(port_id, RAIL, rail, info != NULL, &port);

	if (ret != 0)
		return ret;
	if (rte_eal_process_type() == RTE_PROC_PRIMARY)
		tack_port_refresh(port);
	owner = &port->rails[rail];
	tack_stats_update(port);
	tack_stats_of_port(port, &counts);
	*info = (struct rte_pmd_tack_rail_info){
		.node = owner->rail.node,
		.up = owner->state.up,
		.enabled = owner->enabled,
		.handoff = port->started && owner->hands_off,
		.rx_packets = counts.rx[TACK_RX_RAIL_PACKETS + rail],
		.tx_packets = counts.tx[TACK_TX_RAIL_PACKETS + rail],
	};
	if (owner->state.up && owner->state.speed != RTE_ETH_SPEED_NUM_UNKNOWN)
		info->speed = owner->state.speed;
	for (uint32_t i = 0; port->dmabufs != NULL && i < port->dmabufs->slots; i++) {
		if (port->dmabufs->ranges[i].length == 0)
			continue;
		info->dmabufs++;
		info->direct_dmabufs += port->dmabufs->paths[i][rail].data_direct;
	}
	info->queue_node_count = port->args.queue_nodes[rail].count;
	memcpy(info->queue_nodes, port->args.queue_nodes[rail].nodes, sizeof(info->queue_nodes));
	info->rx_out_of_buffer = tack_stats_of_card(port, rail, "rx_out_of_buffer");
	info->rx_discards_phy = tack_stats_of_card(port, rail, "rx_discards_phy");
	SET_TEXT(info->firmware, owner->rail.firmware);
	SET_TEXT(info->peer_label, owner->state.up ? owner->state.peer_label : "");
	SET_TEXT(info->note, owner->rail.note);
	SET_TEXT(info->exchange, owner->state.up ? owner->state.exchange : "");
	SET_TEXT(info->kind, tack_kind(owner->kind)->name);
	SET_TEXT(info->name, owner->rail.name);
	SET_TEXT(info->detail, detail_of(port, owner));
	tack_port_unlock(port);
	return 0;
}

int
rte_pmd_tack_get_rxq(uint16_t port_id, uint16_t queue, struct rte_pmd_tack_rxq_info *info)
{
	const struct tack_rxq *rxq;
	struct tack_counts counts;
	struct tack_port *port;
	int ret = begin(port_id, RXQ, queue, info != NULL, &port);

	if (ret != 0)
		return ret;
	rxq = port->rxqs[queue];
	tack_stats_update(port);
	tack_stats_of_queue(port, queue, &counts);
	*info = (struct rte_pmd_tack_rxq_info){
		.node = rxq != NULL ? tack_node_of(&rxq->node) : port->rxq_nodes[queue],
		.node_fixed = port->rxq_nodes[queue] != SOCKET_ID_ANY,
		.lcore_node = rxq != NULL ? tack_learned_value(&rxq->node.learned) : SOCKET_ID_ANY,
		.started = port->data->rx_queue_state[queue] == RTE_ETH_QUEUE_STATE_STARTED,
		.drop_when_full = rxq != NULL && rxq->drop_when_full,
		.rail = rxq != NULL && rxq->polled_count > 0 ? rxq->polled[0]->rail_index : -1,
		.packets = counts.rx[TACK_RX_PACKETS],
		.bytes = counts.rx[TACK_RX_BYTES],
		.drops = tack_counts_missed(&counts) + tack_counts_rx_errors(&counts),
		.full_cqes = counts.rx[TACK_RX_FULL_CQES],
		.mini_cqes = counts.rx[TACK_RX_MINI_CQES],
		.local_packets = counts.rx[TACK_RX_LOCAL],
		.remote_packets = counts.rx[TACK_RX_REMOTE],
		.handoff_packets = counts.rx[TACK_RX_HANDOFF],
		.lent_packets = counts.rx[TACK_RX_LENT],
		.exchanged_packets = counts.rx[TACK_RX_EXCHANGED],
		.pool_node = rxq != NULL ? rxq->pool_node : SOCKET_ID_ANY,
		.crossed_packets = counts.rx[TACK_RX_CROSSED],
		.remote_handoff_packets = counts.rx[TACK_RX_REMOTE_HANDOFF],
		.remote_pool_packets = counts.rx[TACK_RX_REMOTE_POOL],
		.remote_lcore_packets = counts.rx[TACK_RX_REMOTE_LCORE],
	};
	if (rxq != NULL)
		SET_TEXT(info->pool, rxq->pool_name);
	for (unsigned int i = 0; rxq != NULL && i < rxq->polled_count; i++)
		info->rail_mask |= RTE_BIT32(rxq->polled[i]->rail_index);
	tack_port_unlock(port);
	return 0;
}

int
rte_pmd_tack_get_txq(uint16_t port_id, uint16_t queue, struct rte_pmd_tack_txq_info *info)
{
	const struct tack_txq *txq;
	struct tack_counts counts;
	struct tack_port *port;
	int ret = begin(port_id, TXQ, queue, info != NULL, &port);

	if (ret != 0)
		return ret;
	txq = port->txqs[queue];
	tack_stats_of_queue(port, queue, &counts);
	*info = (struct rte_pmd_tack_txq_info){
		.node = txq != NULL ? tack_node_of(&txq->node) : port->txq_nodes[queue],
		.node_fixed = port->txq_nodes[queue] != SOCKET_ID_ANY,
		.lcore_node = txq != NULL ? tack_learned_value(&txq->node.learned) : SOCKET_ID_ANY,
		.started = port->data->tx_queue_state[queue] == RTE_ETH_QUEUE_STATE_STARTED,
		.rail = txq != NULL ? atomic_load(&txq->rail) : 0,
		.packets = counts.tx[TACK_TX_PACKETS],
		.bytes = counts.tx[TACK_TX_BYTES],
		.drops = tack_counts_tx_errors(&counts),
		.inline_packets = counts.tx[TACK_TX_INLINED],
		.streamed_packets = counts.tx[TACK_TX_STREAMED],
		.pointer_packets = counts.tx[TACK_TX_POINTERS],
		.exchanged_packets = counts.tx[TACK_TX_EXCHANGED],
		.crossed_packets = counts.tx[TACK_TX_CROSSED],
		.remote_packets = counts.tx[TACK_TX_REMOTE],
		.remote_pool_packets = counts.tx[TACK_TX_REMOTE_POOL],
		.remote_lcore_packets = counts.tx[TACK_TX_REMOTE_LCORE],
	};
	tack_report_setting(port, queue, info);
	tack_port_unlock(port);
	return 0;
}

int
rte_pmd_tack_get_history(uint16_t port_id, uint16_t queue, struct rte_pmd_tack_decision *decisions,
			 unsigned int max)
{
	struct tack_port *port;
	int ret = begin(port_id, TXQ, queue, decisions != NULL, &port);

	if (ret != 0)
		return ret;
	ret = (int)tack_report_history(port, queue, decisions, max);
	tack_port_unlock(port);
	return ret;
}

int
rte_pmd_tack_get_why(uint16_t port_id, uint16_t queue, struct rte_pmd_tack_why *why)
{
	struct tack_port *port;
	int ret = begin(port_id, TXQ, queue, why != NULL, &port);

	if (ret != 0)
		return ret;
	tack_report_why(port, queue, why);
	tack_port_unlock(port);
	return 0;
}

/* A list is only for all queues. */
static int
set_modes(struct tack_port *port, uint16_t queue, const char *value)
{
	struct tack_inline_mode modes[TACK_MAX_QUEUES];
	char text[2 * TACK_MAX_QUEUES * TACK_MODE_TEXT_SIZE];

	if (rte_strscpy(text, value, sizeof(text)) < 0 ||
	    tack_inline_parse_list(text, modes) != 0 ||
	    (queue != RTE_PMD_TACK_ALL_QUEUES && strchr(value, '[') != NULL))
		return -EINVAL;
	for (uint16_t i = 0; i < TACK_MAX_QUEUES; i++)
		if (!tack_inline_suits(port, modes[i]))
			return -EINVAL;
	if (queue == RTE_PMD_TACK_ALL_QUEUES)
		port->inline_mode = modes[TACK_MAX_QUEUES - 1];
	for (uint16_t i = 0; i < TACK_MAX_QUEUES; i++)
		if (covers(queue, i))
			tack_inline_set(port, i, modes[i]);
	return 0;
}

static void
hold_modes(struct tack_port *port, uint16_t queue)
{
	for (uint16_t i = 0; i < port->data->nb_tx_queues; i++)
		if (covers(queue, i))
			tack_inline_hold(port, i);
	if (queue == RTE_PMD_TACK_ALL_QUEUES && port->inline_mode.kind == TACK_INLINE_AUTO)
		port->inline_mode = port->inline_modes[0];
}

int
rte_pmd_tack_set_inline(uint16_t port_id, uint16_t queue, const char *mode)
{
	struct tack_port *port;
	int ret = begin_change(port_id, TXQ, queue, mode != NULL, &port);

	if (ret != 0)
		return ret;
	if (!tack_text_is(mode, "hold"))
		ret = set_modes(port, queue, mode);
	else
		hold_modes(port, queue);
	tack_port_unlock(port);
	return ret;
}

int
rte_pmd_tack_set_compression(uint16_t port_id, bool on)
{
	struct tack_rail_settings settings;
	struct tack_port *port;
	int ret = begin_change(port_id, WHOLE, 0, true, &port);

	if (ret != 0)
		return ret;
	settings = port->settings;
	settings.compress = on;
	ret = tack_port_set(port, &settings);
	tack_port_unlock(port);
	return ret;
}

static int
set_node(uint16_t port_id, enum part part, uint16_t queue, int node)
{
	bool valid = node >= RTE_PMD_TACK_ANY_NODE && node < TACK_MAX_NODES;
	struct tack_port *port;
	int ret = begin_change(port_id, part, queue, valid, &port);

	if (ret != 0)
		return ret;
	for (uint16_t i = 0; i < TACK_MAX_QUEUES; i++) {
		if (!covers(queue, i))
			continue;
		(part == RXQ ? port->rxq_nodes : port->txq_nodes)[i] = node;
		if (part == RXQ && port->rxqs[i] != NULL)
			atomic_store(&port->rxqs[i]->node.fixed, node);
		if (part == TXQ && port->txqs[i] != NULL) {
			atomic_store(&port->txqs[i]->node.fixed, node);
			tack_gate_set(&port->txqs[i]->gate, TACK_STAGE_MOVE);
		}
	}
	tack_pairing_follow(port);
	if (part == RXQ) {
		tack_rx_replan(port);
		tack_steer_follow(port, port->running_rxqs);
	}
	tack_port_unlock(port);
	return 0;
}

int
rte_pmd_tack_set_rxq_node(uint16_t port_id, uint16_t queue, int node)
{
	return set_node(port_id, RXQ, queue, node);
}

int
rte_pmd_tack_set_txq_node(uint16_t port_id, uint16_t queue, int node)
{
	return set_node(port_id, TXQ, queue, node);
}

int
rte_pmd_tack_set_rail_enabled(uint16_t port_id, uint16_t rail, bool enabled)
{
	struct tack_port *port;
	int ret = begin_change(port_id, RAIL, rail, true, &port);

	if (ret != 0)
		return ret;
	ret = tack_port_enable_rail(port, rail, enabled);
	tack_port_unlock(port);
	return ret;
}

int
rte_pmd_tack_map_dmabuf(uint16_t port_id, const struct rte_pmd_tack_dmabuf *memory)
{
	struct tack_topo_anchor near;
	struct tack_topo_error error;
	struct tack_port *port;
	int ret = begin_change(port_id, WHOLE, 0, memory != NULL, &port);

	if (ret != 0)
		return ret;
	ret = memory->near == NULL ? 0 : tack_topo_parse_anchor(memory->near, &near, &error);
	if (ret != 0)
		TACK_PORT_LOG(ERR, port, "dma-buf: %s", error.text);
	else
		ret = tack_dmabuf_map(
			port, &(struct tack_rail_dmabuf){ memory->fd, memory->offset,
							  memory->length, memory->address,
							  memory->near != NULL ? &near : NULL });
	tack_port_unlock(port);
	return ret;
}

int
rte_pmd_tack_unmap_dmabuf(uint16_t port_id, const void *address)
{
	struct tack_port *port;
	int ret = begin_change(port_id, WHOLE, 0, true, &port);

	if (ret != 0)
		return ret;
	ret = tack_dmabuf_unmap(port, address);
	tack_port_unlock(port);
	return ret;
}
