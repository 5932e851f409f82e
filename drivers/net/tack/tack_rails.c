/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Opens and closes a port's rails, and follows their states, under the port's lock. The services in
 * `host` are the exception: a rail calls them from any thread.
 */

#include <rte_string_fns.h>

#include "tack_claim.h"
#include "tack_intr.h"
#include "tack_lock.h"
#include "tack_notify.h"
#include "tack_queue.h"
#include "tack_rails.h"
#include "tack_steer.h"
#include "trace.h"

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

static int
claim(struct tack_rail *rail, unsigned int if_index)
{
	struct tack_port_rail *owner = owner_of(rail);
	const struct tack_port *port = owner->port;
	int ret;

	for (const struct tack_port_rail *other = port->rails; other < owner; other++) {
		if (other->if_index != if_index)
			continue;
		TACK_PORT_LOG(ERR, port, "%s=%s and %s=%s are the same NIC",
			      tack_kind(other->kind)->name, other->rail.name,
			      tack_kind(owner->kind)->name, rail->name);
		return -EINVAL; /* EAL takes a probe's -EEXIST for success */
	}
	owner->if_index = if_index;
	ret = tack_claim_take(if_index, &owner->claim);
	if (ret != 0)
		TACK_PORT_LOG(ERR, port, "%s=%s: %s", tack_kind(owner->kind)->name, rail->name,
			      ret == -EBUSY ? "another port has it, in this process or another"
					    : strerror(-ret));
	return ret;
}

static const struct tack_rail_host host = {
	.claim = claim,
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

	owner->port = port;
	owner->kind = spec->kind;
	owner->enabled = true;
	owner->if_index = 0;
	owner->claim = -1;
	rail->ops = tack_kinds[spec->kind].ops;
	rail->host = &host;
	rail->node = spec->node;
	rail->tuning = (struct tack_tuning){ .names = tack_kind(spec->kind)->rungs,
					     .port_id = port->data->port_id,
					     .rail = port->rail_count };
	rte_strscpy(rail->name, spec->name, sizeof(rail->name));
	ret = rail->ops->open(rail, &port->args.options[spec->kind]);
	if (ret != 0) {
		tack_claim_release(&owner->claim);
		return ret;
	}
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
close_rail(struct tack_port_rail *owner)
{
	owner->rail.ops->close(&owner->rail);
	tack_tuning_close(&owner->rail.tuning);
	tack_claim_release(&owner->claim);
}

static void
narrow(struct tack_rail_caps *caps, const struct tack_rail_caps *by)
{
	caps->rx_offloads &= by->rx_offloads;
	caps->tx_offloads &= by->tx_offloads;
	caps->soft_rx_offloads |= by->soft_rx_offloads;
	caps->max_lro_size = RTE_MIN(caps->max_lro_size, by->max_lro_size);
	caps->max_rx_queues = RTE_MIN(caps->max_rx_queues, by->max_rx_queues);
	caps->max_tx_queues = RTE_MIN(caps->max_tx_queues, by->max_tx_queues);
	caps->max_descriptors = RTE_MIN(caps->max_descriptors, by->max_descriptors);
	caps->max_segments = RTE_MIN(caps->max_segments, by->max_segments);
	caps->max_tso_segments = RTE_MIN(caps->max_tso_segments, by->max_tso_segments);
	caps->max_mtu = RTE_MIN(caps->max_mtu, by->max_mtu);
	caps->frame_overhead = RTE_MIN(caps->frame_overhead, by->frame_overhead);
	caps->packet_types &= by->packet_types;
	caps->rx_interrupts &= by->rx_interrupts;
	caps->stops_at_unoffered &= by->stops_at_unoffered;
}

static int
check_kinds(const struct tack_port *port)
{
	for (unsigned int i = 0; i < TACK_RAIL_KINDS; i++) {
		if ((port->args.kinds_needed & RTE_BIT32(i)) == 0 || tack_kinds[i].ops != NULL)
			continue;
		TACK_PORT_LOG(ERR, port,
			      "this build has no %s= rail; build Tack without -Dlink_only",
			      tack_kind(i)->name);
		return -ENOTSUP;
	}
	return 0;
}

int
tack_rails_open(struct tack_port *port)
{
	int ret = check_kinds(port);

	while (ret == 0 && port->rail_count < port->args.rail_count)
		ret = open_rail(port, &port->args.rails[port->rail_count]);
	return ret;
}

void
tack_rails_close(struct tack_port *port, unsigned int kept)
{
	while (port->rail_count > kept)
		close_rail(&port->rails[--port->rail_count]);
}

struct tack_rail_caps
tack_rails_common_caps(const struct tack_port *port)
{
	struct tack_rail_caps caps = port->rails[0].rail.caps;

	for (unsigned int i = 1; i < port->rail_count; i++)
		narrow(&caps, &port->rails[i].rail.caps);
	return caps;
}

static void
log_change(const struct tack_port *port, unsigned int rail, const struct tack_rail_state *state)
{
	TACK_PORT_LOG(INFO, port, "rail %u is %s: %s", rail, state->up ? "up" : "down",
		      state->detail);
	tack_trace_link(port->data->port_id, rail, state->up, state->speed);
}

static void
steer_anew(struct tack_port *port)
{
	tack_steer_again(port);
	for (unsigned int i = 0; i < port->rail_count; i++)
		if (port->rails[i].state.steer_again)
			port->rails[i].rail.ops->steered(&port->rails[i].rail);
}

void
tack_port_refresh(struct tack_port *port)
{
	struct rte_eth_link link = { .link_duplex = RTE_ETH_LINK_FULL_DUPLEX };
	uint64_t speed = 0;
	uint32_t live = 0, speeds = 0;
	bool steer_again = false;

	for (unsigned int i = 0; i < port->rail_count; i++) {
		struct tack_port_rail *owner = &port->rails[i];
		struct tack_rail_state state = { 0 };
		uint64_t peer = 0;

		owner->rail.ops->get_state(&owner->rail, &state);
		state.up &= port->started && port->settings.enabled && owner->enabled;
		if (state.up != owner->state.up)
			log_change(port, i, &state);
		owner->state = state;
		steer_again |= state.steer_again;
		owner->reported_reset &= state.needs_reset;
		memcpy(&peer, &state.peer, sizeof(state.peer));
		atomic_store(&owner->peer, peer);
		speeds |= rte_eth_speed_bitflag(state.speed, RTE_ETH_LINK_FULL_DUPLEX);
		if (state.up) {
			live |= RTE_BIT32(i);
			speed += state.speed;
		}
	}
	if (steer_again && port->started)
		steer_anew(port);
	atomic_store(&port->speeds, speeds);
	link.link_status = live != 0 ? RTE_ETH_LINK_UP : RTE_ETH_LINK_DOWN;
	link.link_speed = RTE_MIN(speed, RTE_ETH_SPEED_NUM_UNKNOWN);

	if (atomic_load(&port->live_rails) != live) {
		port->link_dropped |= live == 0;
		/* The rails, then the stage; a Tx burst takes them in the other order. */
		atomic_store(&port->live_rails, live);
		for (uint16_t i = 0; port->started && i < port->data->nb_tx_queues; i++)
			tack_gate_set(&port->txqs[i]->gate, TACK_STAGE_MOVE);
		tack_port_notify(port, TACK_EVENT_STATE);
		tack_port_notify(port, TACK_EVENT_BACKLOG);
	}
	tack_steer_follow(port, port->running_rxqs);
	/* Last, so that whoever sees the link up can send on it. */
	rte_eth_linkstatus_set(&rte_eth_devices[port->data->port_id], &link);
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
		close_rail(&port->rails[i]);
		rail->ops = &tack_absent_rail;
		rail->tuning.ladder.count = 0;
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

uint16_t
tack_rails_first_mtu(const struct tack_port *port)
{
	uint16_t mtu = port->caps.max_mtu;

	for (unsigned int i = 0; i < port->rail_count; i++) {
		uint16_t own = port->rails[i].rail.mtu;

		mtu = RTE_MIN(mtu, own != 0 ? own : RTE_ETHER_MTU);
	}
	return mtu;
}
