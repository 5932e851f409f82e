/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Opens a port's rails, and serves them. */

#include <rte_string_fns.h>

#include "tack_place.h"

static const struct tack_rail_ops *const kinds[TACK_RAIL_KINDS] = {
	[TACK_RAIL_LINK] = &tack_shm_rail,
	[TACK_RAIL_NIC] = &tack_mlx5_rail,
	[TACK_RAIL_PORT] = &tack_ethdev_rail,
};

static struct tack_port_rail *
owner_of(struct tack_rail *rail)
{
	return container_of(rail, struct tack_port_rail, rail);
}

static void
state_changed(struct tack_rail *rail)
{
	tack_port_notify(owner_of(rail)->port, TACK_EVENT_STATE);
}

static void
wake(struct tack_rail *rail, uint16_t rxq)
{
	struct tack_port_rail *owner = owner_of(rail);

	tack_intr_wake(owner->port, RTE_BIT64(atomic_load(&owner->pollers[rxq])));
}

static void
quiesce(struct tack_rail *rail)
{
	tack_port_quiesce(owner_of(rail)->port);
}

static const struct tack_rail_host host = {
	.state_changed = state_changed,
	.wake = wake,
	.quiesce = quiesce,
};

static int
open_rail(struct tack_port *port, const struct tack_rail_spec *spec)
{
	struct tack_port_rail *owner = &port->rails[port->rail_count];
	struct tack_rail *rail = &owner->rail;
	int ret;

	if (kinds[spec->kind] == NULL) {
		TACK_PORT_LOG(ERR, port, "this build has no %s= rail",
			      tack_rail_kind_name(spec->kind));
		return -ENOTSUP;
	}
	owner->port = port;
	owner->kind = spec->kind;
	owner->enabled = true;
	rail->ops = kinds[spec->kind];
	rail->host = &host;
	rail->node = spec->node;
	rte_strscpy(rail->name, spec->name, sizeof(rail->name));
	ret = rail->ops->open(rail, &port->args.options);
	if (ret != 0)
		return ret;
	if (rail->node < 0 || rail->node >= TACK_MAX_NODES)
		rail->node = SOCKET_ID_ANY;
	if (rail->caps.frame_overhead == 0)
		rail->caps.frame_overhead = TACK_FRAME_OVERHEAD;
	if (rail->caps.max_tso_segments == 0)
		rail->caps.max_tso_segments = rail->caps.max_segments;
	port->rail_count++;
	return 0;
}

static void
narrow(struct tack_rail_caps *caps, const struct tack_rail_caps *by)
{
	caps->rx_offloads &= by->rx_offloads;
	caps->tx_offloads &= by->tx_offloads;
	caps->max_rx_queues = RTE_MIN(caps->max_rx_queues, by->max_rx_queues);
	caps->max_tx_queues = RTE_MIN(caps->max_tx_queues, by->max_tx_queues);
	caps->max_descriptors = RTE_MIN(caps->max_descriptors, by->max_descriptors);
	caps->max_segments = RTE_MIN(caps->max_segments, by->max_segments);
	caps->max_tso_segments = RTE_MIN(caps->max_tso_segments, by->max_tso_segments);
	caps->max_mtu = RTE_MIN(caps->max_mtu, by->max_mtu);
	caps->frame_overhead = RTE_MIN(caps->frame_overhead, by->frame_overhead);
	caps->packet_types &= by->packet_types;
	caps->rx_interrupts &= by->rx_interrupts;
}

int
tack_rails_open(struct tack_port *port)
{
	struct tack_topo *topo;
	int ret = tack_nodes_choose_nics(port, &topo);

	for (unsigned int i = 0; i < port->args.rail_count && ret == 0; i++)
		ret = open_rail(port, &port->args.rails[i]);
	if (ret == 0)
		tack_nodes_survey(port, topo);
	tack_topo_free(topo);
	if (ret != 0) {
		tack_rails_close(port);
		return ret;
	}
	port->caps = port->rails[0].rail.caps;
	for (unsigned int i = 1; i < port->rail_count; i++)
		narrow(&port->caps, &port->rails[i].rail.caps);
	return 0;
}

void
tack_rails_close(struct tack_port *port)
{
	while (port->rail_count > 0) {
		struct tack_rail *rail = &port->rails[--port->rail_count].rail;

		rail->ops->close(rail);
	}
}

void
tack_rails_retire(struct tack_port *port)
{
	tack_port_refresh(port);
	if (tack_port_is_removed(port))
		return;
	for (unsigned int i = 0; i < port->rail_count; i++) {
		struct tack_rail *rail = &port->rails[i].rail;

		if (!port->rails[i].state.removed || rail->ops == &tack_absent_rail)
			continue;
		TACK_PORT_LOG(NOTICE, port, "going on without %s, which has been removed",
			      rail->name);
		rail->ops->close(rail);
		rail->ops = &tack_absent_rail;
		rail->caps.max_rx_queues = rail->caps.max_tx_queues = TACK_MAX_QUEUES;
	}
}

bool
tack_port_is_removed(const struct tack_port *port)
{
	for (unsigned int i = 0; i < port->rail_count; i++)
		if (!port->rails[i].state.removed)
			return false;
	return true;
}
