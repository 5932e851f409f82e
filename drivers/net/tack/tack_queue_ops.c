/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The ethdev operations on single queues. Any thread may call them; each takes the port's lock. */

#include <rte_malloc.h>
#include <rte_string_fns.h>

#include "memory.h"
#include "tack_devargs.h"
#include "tack_inline.h"
#include "tack_lock.h"
#include "tack_node.h"
#include "tack_queue.h"
#include "tack_queue_ops.h"
#include "tack_rx_plan.h"
#include "tack_stats.h"
#include "tack_steer.h"
#include "tack_tx_plan.h"

static void
free_rxq(struct tack_rxq *rxq)
{
	for (unsigned int rail = 0; rxq != NULL && rail < TACK_MAX_RAILS; rail++)
		rte_free(rxq->sources[rail]);
	rte_free(rxq);
}

static void
free_txq(struct tack_txq *txq)
{
	for (unsigned int rail = 0; txq != NULL && rail < TACK_MAX_RAILS; rail++) {
		rte_free(txq->rails[rail]);
		rte_free(txq->hosted[rail]);
	}
	rte_free(txq);
}

static struct tack_rxq *
make_rxq(struct tack_port *port, uint16_t index, int socket, struct rte_mempool *pool)
{
	int fixed = port->rxq_nodes[index];
	struct tack_rxq *rxq =
		tack_alloc_on_node(sizeof(*rxq), 0, fixed != SOCKET_ID_ANY ? fixed : socket);

	if (rxq == NULL)
		return NULL;
	for (unsigned int rail = 0; rail < port->rail_count; rail++) {
		struct tack_source *source = tack_alloc_on_node(
			sizeof(*source), 0, tack_home_node(port, rail, fixed, socket));

		if (source == NULL) {
			free_rxq(rxq);
			return NULL;
		}
		source->rail.pool = pool;
		source->node = tack_place_node(port, rail, index);
		source->rail_index = rail;
		source->index = index;
		rxq->sources[rail] = source;
	}
	tack_gate_init(&rxq->gate);
	tack_node_init(&rxq->node, fixed);
	rxq->port = port;
	rxq->pool = pool;
	rxq->pool_node = tack_pool_node(pool);
	rte_strscpy(rxq->pool_name, pool->name, sizeof(rxq->pool_name));
	rxq->index = index;
	rxq->socket = socket;
	return rxq;
}

static struct tack_txq *
make_txq(struct tack_port *port, uint16_t index, int socket)
{
	int fixed = port->txq_nodes[index];
	struct tack_txq *txq =
		tack_alloc_on_node(sizeof(*txq), 0, fixed != SOCKET_ID_ANY ? fixed : socket);

	if (txq == NULL)
		return NULL;
	for (unsigned int rail = 0; rail < port->rail_count; rail++) {
		txq->rails[rail] = tack_alloc_on_node(sizeof(*txq->rails[rail]), 0,
						      tack_home_node(port, rail, fixed, socket));
		if (txq->rails[rail] == NULL) {
			free_txq(txq);
			return NULL;
		}
	}
	tack_gate_init(&txq->gate);
	tack_node_init(&txq->node, fixed);
	txq->port = port;
	txq->index = index;
	txq->socket = socket;
	return txq;
}

/* These two put a queue, or NULL, in place of the one with that number. */
static void
replace_rxq(struct tack_port *port, uint16_t index, struct tack_rxq *rxq)
{
	struct tack_rxq *old = port->rxqs[index];

	tack_stats_retire_rxq(port, index);
	pthread_mutex_lock(&port->queues_lock);
	port->rxqs[index] = rxq;
	pthread_mutex_unlock(&port->queues_lock);
	free_rxq(old);
}

static void
replace_txq(struct tack_port *port, uint16_t index, struct tack_txq *txq)
{
	struct tack_txq *old = port->txqs[index];

	/* A secondary's burst may have raced with the stop. */
	if (old != NULL)
		old->flushed += tack_passage_empty(&old->passage);
	tack_stats_retire_txq(port, index);
	pthread_mutex_lock(&port->queues_lock);
	port->txqs[index] = txq;
	pthread_mutex_unlock(&port->queues_lock);
	free_txq(old);
}

int
tack_rxq_setup(struct rte_eth_dev *dev, uint16_t index, uint16_t descriptors, unsigned int socket,
	       const struct rte_eth_rxconf *conf, struct rte_mempool *pool)
{
	struct tack_port *port = tack_port_lock(dev);
	struct tack_rxq *rxq = make_rxq(port, index, (int)socket, pool);

	if (rxq != NULL) {
		rxq->descriptors = descriptors;
		rxq->deferred = conf->rx_deferred_start != 0;
		rxq->drop_when_full = conf->rx_drop_en != 0 || port->args.rx_drop;
	} else {
		TACK_PORT_LOG(ERR, port, "no memory for Rx queue %u", index);
	}
	replace_rxq(port, index, rxq);
	dev->data->rx_queues[index] = rxq;
	tack_port_unlock(port);
	return rxq != NULL ? 0 : -ENOMEM;
}

int
tack_txq_setup(struct rte_eth_dev *dev, uint16_t index, uint16_t descriptors, unsigned int socket,
	       const struct rte_eth_txconf *conf)
{
	struct tack_port *port = tack_port_lock(dev);
	struct tack_txq *txq = make_txq(port, index, (int)socket);

	if (txq != NULL) {
		txq->descriptors = descriptors;
		txq->deferred = conf->tx_deferred_start != 0;
	} else {
		TACK_PORT_LOG(ERR, port, "no memory for Tx queue %u", index);
	}
	replace_txq(port, index, txq);
	dev->data->tx_queues[index] = txq;
	tack_port_unlock(port);
	return txq != NULL ? 0 : -ENOMEM;
}

void
tack_rxq_release(struct rte_eth_dev *dev, uint16_t index)
{
	struct tack_port *port = tack_port_lock(dev);

	replace_rxq(port, index, NULL);
	tack_port_unlock(port);
}

void
tack_txq_release(struct rte_eth_dev *dev, uint16_t index)
{
	struct tack_port *port = tack_port_lock(dev);

	replace_txq(port, index, NULL);
	tack_port_unlock(port);
}

static int
run_rxq(struct rte_eth_dev *dev, uint16_t index, bool run)
{
	struct tack_port *port = tack_port_lock(dev);
	struct tack_rxq *rxq = port->rxqs[index];
	uint64_t before = port->running_rxqs;
	int ret;

	/* Its flows leave first, so that a stop loses no more than what already waits. */
	if (!run)
		tack_steer_follow(port, before & ~RTE_BIT64(index));
	tack_rx_pause(port);
	port->running_rxqs = run ? before | RTE_BIT64(index) : before & ~RTE_BIT64(index);
	ret = tack_rx_plan(port);
	if (ret != 0) {
		port->running_rxqs = before;
		tack_rx_plan(port);
	} else if (run) {
		tack_gate_open(&rxq->gate);
		dev->data->rx_queue_state[index] = RTE_ETH_QUEUE_STATE_STARTED;
	} else {
		tack_gate_set(&rxq->gate, TACK_STAGE_STOPPED);
		dev->data->rx_queue_state[index] = RTE_ETH_QUEUE_STATE_STOPPED;
	}
	tack_rx_resume(port);
	tack_steer_follow(port, port->running_rxqs);
	tack_port_unlock(port);
	return ret;
}

int
tack_rxq_start(struct rte_eth_dev *dev, uint16_t index)
{
	return run_rxq(dev, index, true);
}

int
tack_rxq_stop(struct rte_eth_dev *dev, uint16_t index)
{
	return run_rxq(dev, index, false);
}

/* A shared queue runs for as long as its rail does. */
static int
run_part(struct tack_port *port, unsigned int index_of_rail, uint16_t index, bool run)
{
	struct tack_rail *rail = &port->rails[index_of_rail].rail;

	if (port->txqs[index]->shared[index_of_rail] != NULL)
		return 0;
	return rail->ops->txq_run(rail, port->rails[index_of_rail].tx_places[index], run);
}

/* On every rail, or on none. */
static int
run_txq(struct rte_eth_dev *dev, uint16_t index, bool run)
{
	struct tack_port *port = tack_port_lock(dev);
	unsigned int done = 0;
	int ret = 0;

	if (!run)
		tack_tx_end(port->txqs[index]);
	while (done < port->rail_count && (ret = run_part(port, done, index, run)) == 0)
		done++;
	while (ret != 0 && done-- > 0)
		run_part(port, done, index, !run);
	/* After a start that worked, or a stop that failed. */
	if (run ? ret == 0 : ret != 0)
		tack_tx_begin(port->txqs[index]);
	tack_port_unlock(port);
	return ret;
}

int
tack_txq_start(struct rte_eth_dev *dev, uint16_t index)
{
	return run_txq(dev, index, true);
}

int
tack_txq_stop(struct rte_eth_dev *dev, uint16_t index)
{
	return run_txq(dev, index, false);
}

void
tack_rxq_info(struct rte_eth_dev *dev, uint16_t index, struct rte_eth_rxq_info *info)
{
	const struct tack_rxq *rxq = dev->data->rx_queues[index];

	info->mp = rxq->pool;
	info->nb_desc = RTE_MAX(rxq->descriptors, rxq->most_mbufs);
	info->rx_buf_size = rte_pktmbuf_data_room_size(info->mp) - RTE_PKTMBUF_HEADROOM;
	info->scattered_rx = dev->data->scattered_rx;
	info->conf.offloads = dev->data->dev_conf.rxmode.offloads;
	info->conf.rx_deferred_start = rxq->deferred;
	info->conf.rx_drop_en = rxq->drop_when_full;
}

void
tack_txq_info(struct rte_eth_dev *dev, uint16_t index, struct rte_eth_txq_info *info)
{
	const struct tack_txq *txq = dev->data->tx_queues[index];

	info->nb_desc = RTE_MAX(txq->descriptors, txq->most_mbufs);
	info->conf.offloads = dev->data->dev_conf.txmode.offloads;
	info->conf.tx_deferred_start = txq->deferred;
}

static __rte_format_printf(2, 3) void add_to_mode(struct rte_eth_burst_mode *mode,
						  const char *format, ...)
{
	size_t length = strlen(mode->info);
	va_list values;

	va_start(values, format);
	vsnprintf(mode->info + length, sizeof(mode->info) - length, format, values);
	va_end(values);
	mode->flags = RTE_ETH_BURST_FLAG_PER_QUEUE;
}

static bool
hands_off(const struct tack_port *port)
{
	for (unsigned int i = 0; port->started && i < port->rail_count; i++)
		if (port->rails[i].hands_off)
			return true;
	return false;
}

int
tack_rxq_burst_mode(struct rte_eth_dev *dev, uint16_t index, struct rte_eth_burst_mode *mode)
{
	struct tack_port *port = tack_port_lock(dev);
	const struct tack_rxq *rxq = port->rxqs[index];
	unsigned int work = 0, jobs = 0;
	uint32_t rails = 0;
	bool completions = false;

	for (unsigned int i = 0; rxq != NULL && i < rxq->polled_count; i++) {
		rails |= RTE_BIT32(rxq->polled[i]->rail_index);
		work |= rxq->polled[i]->work;
		jobs |= rxq->polled[i]->jobs;
	}
	if (port->data->rx_queue_state[index] == RTE_ETH_QUEUE_STATE_STOPPED && rails == 0)
		rails = RTE_BIT32(port->rail_count) - 1;
	for (uint32_t left = rails; left != 0; left &= left - 1) {
		const struct tack_port_rail *owner = &port->rails[rte_bsf32(left)];
		const char *own = NULL;

		if (port->started && rte_eal_process_type() == RTE_PROC_PRIMARY &&
		    owner->rail.ops->rxq_mode != NULL && index < owner->conf.rxq_count)
			own = owner->rail.ops->rxq_mode(owner->conf.rxqs[index]->queue);
		add_to_mode(mode, "%s%s", left != rails ? " + " : "",
			    own != NULL ? own : owner->rail.burst_mode);
		completions |= own == NULL && !tack_kind(owner->kind)->has_own_driver;
	}
	if (completions)
		add_to_mode(mode, ", %s completions",
			    port->settings.compress ? "compressed" : "full");
	if (work != 0)
		add_to_mode(mode, ", software offloads");
	if (jobs != 0)
		add_to_mode(mode, ", software classification");
	if (rxq != NULL && hands_off(port))
		add_to_mode(mode, "%shand-off", rails != 0 ? ", " : "");
	tack_port_unlock(port);
	return 0;
}

int
tack_txq_burst_mode(struct rte_eth_dev *dev, uint16_t index, struct rte_eth_burst_mode *mode)
{
	struct tack_port *port = tack_port_lock(dev);
	const struct tack_txq *txq = port->txqs[index];
	const struct tack_inline_view view = tack_inline_view(port, index);
	const unsigned int rail = view.rail;
	char text[TACK_MODE_TEXT_SIZE];

	tack_inline_format(port->inline_modes[index], text);
	add_to_mode(mode, "%s", port->rails[rail].rail.burst_mode);
	if (!tack_kind(port->rails[rail].kind)->has_own_driver)
		add_to_mode(mode, ", inline=%s", text);
	if (view.choosing)
		add_to_mode(mode, " (now %s)", view.names[view.rung]);
	if (txq != NULL && txq->shared[rail] != NULL)
		add_to_mode(mode, ", shared queue");
	if (tack_tx_in_software(port))
		add_to_mode(mode, ", software offloads");
	tack_port_unlock(port);
	return 0;
}
