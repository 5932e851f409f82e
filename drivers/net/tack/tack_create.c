/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Makes a port from its devargs, and destroys it. It runs on the thread that probes or closes,
 * while no other thread can find the port.
 */

#include <rte_malloc.h>

#include "memory.h"
#include "tack_control.h"
#include "tack_create.h"
#include "tack_events.h"
#include "tack_hits.h"
#include "tack_inline.h"
#include "tack_intr.h"
#include "tack_lock.h"
#include "tack_node.h"
#include "tack_queue_ops.h"
#include "tack_rails.h"
#include "tack_relay.h"
#include "tack_stats.h"
#include "tack_steer.h"
#include "tack_topology.h"

/* Applications make their pools on this node, so it must have memory. */
static int
port_node(const struct tack_port *port)
{
	int node = tack_memory_node(port->rails[0].rail.node);

	if (node == SOCKET_ID_ANY)
		node = tack_memory_node(tack_thread_node());
	for (unsigned int i = 0; node == SOCKET_ID_ANY && i < rte_socket_count(); i++)
		node = tack_memory_node(rte_socket_id_by_idx(i));
	return node;
}

static struct rte_ether_addr
first_address(const struct tack_port *port)
{
	struct rte_ether_addr address = port->args.address;

	for (unsigned int i = 0; i < port->rail_count && rte_is_zero_ether_addr(&address) != 0; i++)
		address = port->rails[i].rail.address;
	if (rte_is_zero_ether_addr(&address) != 0)
		rte_eth_random_addr(address.addr_bytes);
	return address;
}

/* Virtual ports start promiscuous, and NICs do not. */
static bool
starts_promiscuous(const struct tack_port *port)
{
	for (unsigned int i = 0; i < port->rail_count; i++)
		if (!tack_kind(port->rails[i].kind)->starts_promiscuous)
			return false;
	return true;
}

static int
check_inline(const struct tack_port *port)
{
	char text[TACK_MODE_TEXT_SIZE];

	for (unsigned int i = 0; i < TACK_MAX_QUEUES; i++) {
		if (tack_inline_suits(port, port->args.inline_modes[i]))
			continue;
		tack_inline_format(port->args.inline_modes[i], text);
		TACK_PORT_LOG(ERR, port,
			      "inline cannot be '%s': that is a setting of another kind of rail, "
			      "or needs another devarg",
			      text);
		return -EINVAL;
	}
	return 0;
}

static int
set_defaults(struct tack_port *port)
{
	struct rte_eth_dev_data *data = port->data;
	const struct tack_rail_settings settings = {
		.address = first_address(port),
		.mtu = tack_rails_first_mtu(port),
		.enabled = true,
		.compress = port->args.compress,
		.packet_types = true,
	};

	port->inline_mode = port->args.inline_modes[TACK_MAX_QUEUES - 1];
	for (unsigned int i = 0; i < TACK_MAX_QUEUES; i++) {
		port->inline_modes[i] = port->args.inline_modes[i];
		port->rxq_nodes[i] = port->args.rxq_nodes[i];
		port->txq_nodes[i] = port->args.txq_nodes[i];
	}
	data->numa_node = port_node(port);
	data->mtu = settings.mtu;
	data->mac_addrs[0] = settings.address;
	data->promiscuous = starts_promiscuous(port);
	data->dev_flags |=
		RTE_ETH_DEV_INTR_LSC | RTE_ETH_DEV_INTR_RMV | RTE_ETH_DEV_FLOW_OPS_THREAD_SAFE;

	tack_steering_init(port->steering);
	port->steering->addresses[0] = settings.address;
	if (data->promiscuous == 0)
		port->steering->filters &= ~TACK_FILTER_PROMISCUOUS;
	return tack_port_set(port, &settings);
}

/* Ethdev frees the port itself and its addresses. */
static void
destroy_port(struct rte_eth_dev *dev)
{
	struct tack_port *port = tack_port_lock(dev);

	tack_port_stop(port);
	for (uint16_t i = 0; i < TACK_MAX_QUEUES; i++) {
		tack_rxq_release(dev, i);
		tack_txq_release(dev, i);
	}
	tack_rails_close(port, 0);
	tack_relay_detach(port);
	tack_intr_setup(port, 0);
	tack_steer_free(port);
	tack_hits_free(port);
	tack_rules_free(port->steering->rules);
	rte_free(port->dmabufs);
	rte_free(port->steering);
	pthread_mutex_destroy(&port->queues_lock);
	tack_port_unlock(port);
	tack_events_detach(dev->data->port_id);
}

/* Opens the rails that are named or chosen, and works out how far each is from each node. */
static int
open_rails(struct tack_port *port)
{
	int ret = tack_rails_open(port);

	if (ret != 0)
		return ret;
#if TACK_WITH_TOPOLOGY
	if (port->args.auto_nics || port->rail_count > 1)
		return tack_topology_apply(port);
#endif
	tack_views_fill(port, NULL, NULL);
	return 0;
}

int
tack_port_create(struct rte_eth_dev *dev, const struct tack_devargs *args)
{
	struct tack_port *port = tack_alloc_on_node(sizeof(*port), 0, SOCKET_ID_ANY);
	struct tack_steering *steering = tack_alloc_on_node(sizeof(*steering), 0, SOCKET_ID_ANY);
	struct rte_eth_dev_data *data = dev->data;
	struct timespec now;
	int ret = -ENOMEM;

	data->dev_private = port;
	data->mac_addrs =
		tack_alloc_on_node(TACK_MAX_ADDRESSES * sizeof(*data->mac_addrs), 0, SOCKET_ID_ANY);
	if (port == NULL || steering == NULL || data->mac_addrs == NULL)
		TACK_LOG(ERR, "%s: no memory for the port", data->name);
	else
		ret = tack_events_attach();
	if (ret != 0) {
		rte_free(steering);
		return ret;
	}

	port->data = data;
	port->args = *args;
	port->steering = steering;
	pthread_mutex_init(&port->queues_lock, NULL);
	clock_gettime(CLOCK_MONOTONIC, &now);
	port->probed_tsc = rte_rdtsc();
	port->probed_ns = (uint64_t)now.tv_sec * NS_PER_S + now.tv_nsec;
	ret = tack_relay_attach(port);
	if (ret == 0)
		ret = open_rails(port);
	if (ret == 0)
		ret = check_inline(port);
	if (ret == 0) {
		port->caps = tack_rails_common_caps(port);
		ret = set_defaults(port);
	}
	for (unsigned int i = 0; ret == 0 && i < port->rail_count; i++)
		if (port->rails[i].rail.note[0] != '\0')
			TACK_PORT_LOG(NOTICE, port, "%s", port->rails[i].rail.note);
	if (ret != 0)
		destroy_port(dev);
	return ret;
}

int
tack_dev_close(struct rte_eth_dev *dev)
{
	/* Not from dev->data: by now the primary may have cleared a secondary's view of that. */
	tack_port_publish(dev - rte_eth_devices, NULL);
	if (rte_eal_process_type() == RTE_PROC_PRIMARY)
		destroy_port(dev);
	return 0;
}
