/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The changes that must reach all of a port's rails or none: settings, start and stop.
 * The caller holds the port's lock.
 */

#include "tack_control.h"
#include "tack_intr.h"
#include "tack_node.h"
#include "tack_pairing.h"
#include "tack_queue.h"
#include "tack_rails.h"
#include "tack_relay.h"
#include "tack_rx_plan.h"
#include "tack_stats.h"
#include "tack_steer.h"
#include "tack_tx_plan.h"

static int
set_rail(struct tack_port_rail *owner, struct tack_rail_settings settings)
{
	struct tack_rail *rail = &owner->rail;

	settings.enabled &= owner->enabled;
	if (!settings.enabled && owner->state.up)
		tack_tx_leave_rail(owner->port, owner - owner->port->rails);
	settings.vlan_strip &= (rail->caps.rx_offloads & RTE_ETH_RX_OFFLOAD_VLAN_STRIP) != 0;
	return rail->ops->set(rail, &settings);
}

int
tack_port_set(struct tack_port *port, const struct tack_rail_settings *settings)
{
	struct tack_rail_settings old = port->settings;

	for (unsigned int done = 0; done < port->rail_count; done++) {
		int ret = set_rail(&port->rails[done], *settings);

		if (ret != 0) {
			while (done-- > 0)
				set_rail(&port->rails[done], old);
			tack_tx_resume(port);
			return ret;
		}
	}
	port->settings = *settings;
	if (settings->packet_types != old.packet_types || settings->vlan_strip != old.vlan_strip ||
	    settings->mtu != old.mtu)
		tack_rx_replan(port);
	tack_port_refresh(port);
	tack_tx_resume(port);
	return 0;
}

int
tack_port_enable_rail(struct tack_port *port, unsigned int rail, bool enabled)
{
	struct tack_port_rail *owner = &port->rails[rail];
	bool before = owner->enabled;
	int ret;

	owner->enabled = enabled;
	ret = set_rail(owner, port->settings);
	if (ret != 0)
		owner->enabled = before;
	tack_port_refresh(port);
	tack_tx_resume(port);
	return ret;
}

static int
check_queues(const struct tack_port *port)
{
	const struct rte_eth_dev_data *data = port->data;

	for (uint16_t i = 0; i < TACK_MAX_QUEUES; i++) {
		bool no_rxq = i < data->nb_rx_queues && port->rxqs[i] == NULL;

		if (no_rxq || (i < data->nb_tx_queues && port->txqs[i] == NULL)) {
			TACK_PORT_LOG(ERR, port, "cannot start: %s queue %u is not set up",
				      no_rxq ? "Rx" : "Tx", i);
			return -EINVAL;
		}
	}
	return 0;
}

static void
stop_rails(struct tack_port *port, unsigned int count)
{
	while (count-- > 0)
		port->rails[count].rail.ops->stop(&port->rails[count].rail);
	tack_tx_unshare(port);
}

static int
start_rails(struct tack_port *port)
{
	for (unsigned int i = 0; i < port->rail_count; i++) {
		struct tack_port_rail *owner = &port->rails[i];
		int ret;

		owner->conf.port_id = port->data->port_id;
		tack_rx_configure(port, i);
		ret = tack_tx_configure(port, i);
		if (ret == 0)
			ret = owner->rail.ops->start(&owner->rail, &owner->conf);
		if (ret != 0) {
			stop_rails(port, i);
			return ret;
		}
	}
	return 0;
}

static void
open_queues(struct tack_port *port)
{
	for (uint64_t left = port->running_rxqs; left != 0; left &= left - 1) {
		unsigned int i = rte_bsf64(left);

		tack_gate_open(&port->rxqs[i]->gate);
		port->data->rx_queue_state[i] = RTE_ETH_QUEUE_STATE_STARTED;
	}
	for (uint16_t i = 0; i < port->data->nb_tx_queues; i++)
		if (!port->txqs[i]->deferred)
			tack_tx_begin(port->txqs[i]);
}

int
tack_port_start(struct tack_port *port)
{
	int ret = check_queues(port);

	tack_rails_retire(port);
	if (ret == 0)
		ret = tack_port_steer(port);
	if (ret != 0)
		return ret;

	tack_pairing_reset(port);
	port->running_rxqs = 0;
	for (uint16_t i = 0; i < port->data->nb_rx_queues; i++) {
		tack_node_init(&port->rxqs[i]->node, port->rxq_nodes[i]);
		if (!port->rxqs[i]->deferred)
			port->running_rxqs |= RTE_BIT64(i);
	}
	ret = tack_steer_start(port);
	if (ret == 0)
		ret = tack_rx_check_pools(port);
	if (ret == 0)
		ret = start_rails(port);
	if (ret != 0)
		return ret;
	port->started = true;
	/* Some devices can take steering on only once they run. */
	ret = tack_steer_start(port);
	if (ret == 0)
		ret = tack_rx_plan(port);
	if (ret != 0) {
		tack_port_stop(port);
		return ret;
	}
	tack_port_refresh(port);
	open_queues(port);
	tack_pairing_follow(port);
	tack_relay_serve(port, true);
	tack_intr_wake(port, UINT64_MAX); /* those that were armed while stopped */
	return 0;
}

void
tack_port_stop(struct tack_port *port)
{
	if (!port->started)
		return;
	tack_relay_serve(port, false);
	tack_rx_end(port);
	for (uint16_t i = 0; i < port->data->nb_tx_queues; i++)
		tack_tx_end(port->txqs[i]);
	tack_stats_update(port);
	stop_rails(port, port->rail_count);
	port->started = false;
	/* Whoever stops a port needs no event to learn that its link is down. */
	port->reported_up = false;
	tack_port_refresh(port);
}
