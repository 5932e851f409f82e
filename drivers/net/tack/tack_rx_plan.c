/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Decides which Rx queue polls which of the rails' queues, and what it does to their packets.
 * It runs under the port's lock, with the Rx bursts halted.
 */

#include <rte_malloc.h>
#include <rte_ring.h>

#include "mbufs.h"
#include "memory.h"
#include "tack_handoff.h"
#include "tack_hits.h"
#include "tack_intr.h"
#include "tack_node.h"
#include "tack_order.h"
#include "tack_queue.h"
#include "tack_rx.h"
#include "tack_rx_plan.h"
#include "tack_strays.h"

static unsigned int
software_jobs(const struct tack_port *port, unsigned int rail)
{
	return tack_classifier_jobs(port->tables.rails[rail]) &
	       ~tack_trusted_jobs(&port->rails[rail]);
}

/* Whether the port, and not the rail, takes the rail's packets to their queues. */
static bool
hands_off(const struct tack_port *port, unsigned int rail)
{
	return (software_jobs(port, rail) & TACK_JOB_QUEUE) != 0;
}

static unsigned int
software_work(const struct tack_port *port, unsigned int rail)
{
	const struct tack_rail_caps *caps = &port->rails[rail].rail.caps;
	uint64_t lacking = port->data->dev_conf.rxmode.offloads & ~caps->rx_offloads;
	unsigned int work = 0;

	if (port->settings.packet_types && port->settings.types_asked && !caps->packet_types)
		work |= TACK_RX_PACKET_TYPES;
	if ((lacking & RTE_ETH_RX_OFFLOAD_CHECKSUM) != 0)
		work |= TACK_RX_CHECKSUMS;
	if ((lacking & TACK_RX_TUNNEL_OFFLOADS) != 0)
		work |= TACK_RX_TUNNELS;
	if ((port->data->dev_conf.rxmode.offloads & RTE_ETH_RX_OFFLOAD_TIMESTAMP) != 0 &&
	    !tack_has_device_clock(port))
		work |= TACK_RX_TIMESTAMPS;
	if (port->settings.vlan_strip && (caps->rx_offloads & RTE_ETH_RX_OFFLOAD_VLAN_STRIP) == 0)
		work |= TACK_RX_VLAN_STRIP;
	return work;
}

/* Under hand-off a rail's queue carries every queue's packets, so it runs while any queue does. */
static bool
should_run(const struct tack_port *port, unsigned int rail, unsigned int index)
{
	uint64_t users =
		hands_off(port, rail) ? UINT64_MAX : RTE_BIT64(port->rails[rail].rx_users[index]);

	return (port->running_rxqs & users) != 0;
}

/* Applications size a pool by a queue's descriptors, so the rails that post buffers share them. */
static uint16_t
descriptors_on(const struct tack_rxq *rxq, unsigned int rail)
{
	const struct tack_port *port = rxq->port;
	unsigned int sharers = 1;

	for (unsigned int other = 0; other < port->rail_count; other++)
		sharers += other != rail && tack_posts_buffers(port, rail, rxq->index) &&
			   tack_posts_buffers(port, other, rxq->index);
	return RTE_MAX(rxq->descriptors / sharers, (unsigned int)TACK_LEAST_DESCRIPTORS);
}

int
tack_rx_check_pools(const struct tack_port *port)
{
	for (uint16_t i = 0; i < port->data->nb_rx_queues; i++) {
		const struct rte_mempool *pool = port->rxqs[i]->pool;
		unsigned int needed = 0, rails = 0;

		for (unsigned int rail = 0; rail < port->rail_count; rail++) {
			unsigned int before = needed;

			for (uint16_t other = 0; other < port->data->nb_rx_queues; other++)
				if (port->rxqs[other]->pool == pool &&
				    tack_posts_buffers(port, rail, other) &&
				    should_run(port, rail, other))
					needed += descriptors_on(port->rxqs[other], rail);
			rails += needed > before;
		}
		/* A lone rail knows better what its device needs, and says so itself. */
		if (rails > 1 && needed > pool->size) {
			TACK_PORT_LOG(ERR, port,
				      "cannot start: the Rx queues need %u mbufs of pool %s, which "
				      "has %u",
				      needed, pool->name, pool->size);
			return -ENOMEM;
		}
	}
	return 0;
}

/* A rail's queue that may carry every queue's packets may lose them only if every queue agrees. */
static bool
may_drop(const struct tack_port *port, unsigned int rail, uint16_t index)
{
	bool all = true;

	if (!port->args.handoff && !hands_off(port, rail))
		return port->rxqs[index]->drop_when_full;
	for (uint16_t i = 0; i < port->data->nb_rx_queues; i++)
		all &= port->rxqs[i]->drop_when_full;
	return all;
}

/* Under hand-off a rail's queue takes frames for queues that have longer mbufs than its own. */
static bool
needs_scatter(const struct tack_port *port, unsigned int rail, const struct tack_rxq *rxq)
{
	for (uint16_t i = 0; hands_off(port, rail) && i < port->data->nb_rx_queues; i++)
		if (rte_pktmbuf_data_room_size(port->rxqs[i]->pool) >
		    rte_pktmbuf_data_room_size(rxq->pool))
			return true;
	return false;
}

/* A rail's queue may scatter though the port does not, so the rail cannot find this itself. */
static uint32_t
max_lro_size(const struct tack_port *port)
{
	uint32_t size = port->data->dev_conf.rxmode.max_lro_pkt_size;

	for (uint16_t i = 0; port->data->scattered_rx == 0 && i < port->data->nb_rx_queues; i++)
		size = RTE_MIN(size, (uint32_t)tack_mbuf_room(port->rxqs[i]->pool));
	return size;
}

void
tack_rx_configure(struct tack_port *port, unsigned int rail)
{
	const struct tack_rail *device = &port->rails[rail].rail;
	struct tack_rail_conf *conf = &port->rails[rail].conf;
	uint64_t offloads = port->data->dev_conf.rxmode.offloads & device->caps.rx_offloads;

	if ((software_work(port, rail) & TACK_RX_CHECKSUMS) != 0)
		offloads &= ~RTE_ETH_RX_OFFLOAD_CHECKSUM;
	if (!tack_has_device_clock(port))
		offloads &= ~RTE_ETH_RX_OFFLOAD_TIMESTAMP;
	conf->timestamps = port->timestamps;
	conf->max_lro_size = max_lro_size(port);
	conf->rx_interrupts = port->rx_interrupts;
	conf->rxq_count = RTE_MIN(port->data->nb_rx_queues, device->caps.max_rx_queues);
	for (uint16_t i = 0; i < conf->rxq_count; i++) {
		const struct tack_rxq *rxq = port->rxqs[i];
		struct tack_source *source = rxq->sources[rail];
		int node = hands_off(port, rail) ? SOCKET_ID_ANY : port->rxq_nodes[i];

		source->ops = device->ops;
		source->running = should_run(port, rail, i);
		source->rail.deferred = !source->running;
		source->rail.offloads = offloads;
		if (needs_scatter(port, rail, rxq))
			source->rail.offloads |=
				device->caps.rx_offloads & RTE_ETH_RX_OFFLOAD_SCATTER;
		source->rail.descriptors = descriptors_on(rxq, rail);
		source->rail.mbufs = 0;
		source->rail.drop_when_full = may_drop(port, rail, i);
		source->rail.node = tack_home_node(port, rail, node, rxq->socket);
		conf->rxqs[i] = &source->rail;
	}
}

void
tack_rx_pause(struct tack_port *port)
{
	for (uint16_t i = 0; i < port->data->nb_rx_queues; i++)
		tack_gate_set(&port->rxqs[i]->gate, TACK_STAGE_PAUSED);
	tack_gate_barrier();
	for (uint16_t i = 0; i < port->data->nb_rx_queues; i++)
		tack_gate_wait(&port->rxqs[i]->gate);
}

void
tack_rx_resume(struct tack_port *port)
{
	for (uint16_t i = 0; i < port->data->nb_rx_queues; i++)
		tack_gate_clear(&port->rxqs[i]->gate, TACK_STAGE_PAUSED);
	/* A sleeping queue may have new sources, which it has not armed. */
	tack_intr_wake(port, UINT64_MAX);
}

/* The running queues that are nearest to one of a rail's. */
static uint64_t
nearest_queues(const struct tack_port *port, unsigned int rail, unsigned int index)
{
	unsigned int least = UINT_MAX;
	uint64_t nearest = 0, paused = atomic_load(&port->paused_rxqs);

	for (uint64_t left = port->running_rxqs; left != 0; left &= left - 1) {
		const struct tack_rxq *rxq = port->rxqs[rte_bsf64(left)];
		int node = tack_node_of(&rxq->node);
		unsigned int distance = tack_view_from(port, node)->distances[rail];

		distance -= node == tack_place_node(port, rail, index);
		/* A queue with no node has never been polled, and may never be. */
		if (node == SOCKET_ID_ANY || (paused & RTE_BIT64(rxq->index)) != 0)
			distance = UINT8_MAX + 1;
		if (distance < least) {
			least = distance;
			nearest = 0;
		}
		if (distance == least)
			nearest |= RTE_BIT64(rxq->index);
	}
	return nearest;
}

static unsigned int
choose_poller(const struct tack_port *port, unsigned int rail, unsigned int index)
{
	uint64_t nearest;

	if (!hands_off(port, rail))
		return port->rails[rail].rx_users[index];
	nearest = nearest_queues(port, rail, index);
	return (nearest & RTE_BIT64(index)) != 0 ? index : tack_deal(nearest, rail + index);
}

static int
plan_source(struct tack_port *port, unsigned int rail, uint16_t index)
{
	struct tack_port_rail *owner = &port->rails[rail];
	struct tack_source *source = port->rxqs[index]->sources[rail];
	bool run = should_run(port, rail, index);
	struct tack_rxq *poller;
	int ret = 0;

	if (run != source->running) {
		ret = owner->rail.ops->rxq_run(&owner->rail, index, run);
		if (ret == 0)
			source->running = run;
	}
	if (!run || !source->running) {
		tack_handoff_empty_source(port, source);
		return ret;
	}
	source->jobs = software_jobs(port, rail);
	source->work = software_work(port, rail);
	source->tunnel_work =
		tack_tunnel_work(port->data->dev_conf.rxmode.offloads, port->settings.packet_types);
	if (!owner->hands_off && port->data->scattered_rx == 0 &&
	    (source->rail.offloads & RTE_ETH_RX_OFFLOAD_SCATTER) != 0)
		source->work |= TACK_RX_NO_CHAINS;
	source->batch = tack_handoff_batch(port->rxqs[index]);
	for (uint16_t i = 0; owner->hands_off && i < port->data->nb_rx_queues; i++)
		source->handed_crossings[i] = tack_rx_crossings(port->rxqs[i], source);
	poller = port->rxqs[choose_poller(port, rail, index)];
	poller->polled[poller->polled_count++] = source;
	source->poller = poller;
	tack_strays_plan(port, source);
	atomic_store(&owner->pollers[index], poller->index);
	if (owner->hands_off && poller->drop_when_full)
		port->watched_pollers |= RTE_BIT64(poller->index);
	return 0;
}

/* Takes the counting of bytes back from the rail, and forgets the sources. */
static void
clear_queue(struct tack_rxq *rxq)
{
	if (rxq->plain != NULL)
		rxq->bytes += rxq->plain->rail.counters.bytes - rxq->plain_bytes;
	rxq->plain = NULL;
	rxq->polled_count = 0;
	tack_gate_set(&rxq->gate, TACK_STAGE_SOURCES);
}

/* Whether a packet may yet be put in an inbox. */
static bool
needs_inboxes(const struct tack_port *port)
{
	for (unsigned int rail = 0; rail < port->rail_count; rail++) {
		if (port->rails[rail].hands_off)
			return true;
		for (uint16_t i = 0; i < port->rails[rail].conf.rxq_count; i++)
			if (tack_held_count(port->rxqs[i]->sources[rail]) > 0)
				return true;
	}
	return false;
}

/* Drops and counts what waits for a queue that has stopped. */
static void
empty_queue(struct tack_rxq *rxq)
{
	tack_handoff_empty_inbox(rxq);
	tack_passage_give_all(&rxq->passage);
	tack_count_drops(&rxq->losses[TACK_LOSS_QUEUE_STOPPED], tack_passage_empty(&rxq->passage));
}

static void
finish_queue(struct tack_rxq *rxq, bool inboxes)
{
	struct tack_source *source = rxq->polled[0];

	if ((rxq->port->running_rxqs & RTE_BIT64(rxq->index)) == 0)
		empty_queue(rxq);
	if (!inboxes && rxq->inbox != NULL && rte_ring_empty(rxq->inbox) != 0)
		tack_handoff_release(rxq);
	rxq->most_mbufs =
		RTE_MIN(tack_rx_posted(rxq) + tack_handoff_mbufs(rxq), (unsigned int)UINT16_MAX);
	tack_rx_place_sources(rxq);
	rxq->inbox_first = rxq->inbox != NULL ? rte_ring_count(rxq->inbox) : 0;
	if (rxq->polled_count != 1 || rxq->inbox != NULL || source->jobs != 0 || source->work != 0)
		return;
	rxq->plain = source;
	rxq->plain_bytes = source->rail.counters.bytes;
	rxq->crossings = source->crossings;
	rxq->burst = source->burst;
	rxq->queue = source->queue;
	tack_gate_clear(&rxq->gate, TACK_STAGE_SOURCES);
}

static int
allocate(struct tack_rxq *rxq, unsigned int jobs)
{
	if (tack_hits_prepare(rxq) != 0)
		return -ENOMEM;
	return (jobs & TACK_JOB_QUEUE) != 0 ? tack_handoff_prepare(rxq) : 0;
}

int
tack_rx_plan(struct tack_port *port)
{
	uint16_t queues = port->data->nb_rx_queues;
	unsigned int jobs = 0;
	bool inboxes;
	int ret = 0;

	for (unsigned int rail = 0; rail < port->rail_count; rail++) {
		tack_strays_notice(port, rail);
		jobs |= software_jobs(port, rail);
	}
	port->several_pools = false;
	for (uint16_t i = 0; i < queues; i++)
		port->several_pools |= port->rxqs[i]->pool != port->rxqs[0]->pool;
	for (uint16_t i = 0; i < queues; i++) {
		if (allocate(port->rxqs[i], jobs) != 0) {
			TACK_PORT_LOG(ERR, port, "no memory to steer packets for Rx queue %u", i);
			return -ENOMEM;
		}
	}

	tack_order_forget(port, ~port->running_rxqs);
	port->watched_pollers = 0;
	for (uint16_t i = 0; i < queues; i++)
		clear_queue(port->rxqs[i]);
	for (unsigned int rail = 0; rail < port->rail_count; rail++) {
		port->rails[rail].hands_off = hands_off(port, rail);
		for (uint16_t i = 0; i < port->rails[rail].conf.rxq_count; i++) {
			int failure = plan_source(port, rail, i);

			ret = ret != 0 ? ret : failure;
		}
	}
	inboxes = needs_inboxes(port);
	for (uint16_t i = 0; i < queues; i++)
		finish_queue(port->rxqs[i], inboxes);
	return ret;
}

void
tack_rx_replan(struct tack_port *port)
{
	if (!port->started)
		return;
	tack_rx_pause(port);
	tack_rx_plan(port);
	tack_rx_resume(port);
}

void
tack_rx_end(struct tack_port *port)
{
	tack_rx_pause(port);
	for (uint16_t i = 0; i < port->data->nb_rx_queues; i++) {
		struct tack_rxq *rxq = port->rxqs[i];

		tack_gate_set(&rxq->gate, TACK_STAGE_STOPPED);
		port->data->rx_queue_state[i] = RTE_ETH_QUEUE_STATE_STOPPED;
		clear_queue(rxq);
		for (unsigned int rail = 0; rail < port->rail_count; rail++)
			tack_handoff_empty_source(port, rxq->sources[rail]);
		empty_queue(rxq);
		tack_handoff_release(rxq);
	}
	port->running_rxqs = 0;
	atomic_store(&port->paused_rxqs, 0);
	tack_order_forget(port, UINT64_MAX);
	tack_rx_resume(port);
}
