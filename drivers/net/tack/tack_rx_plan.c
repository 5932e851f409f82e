/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Decides which Rx queue polls which of the rails' queues, and what it does to their packets.
 * It runs under the port's lock, with the Rx bursts halted.
 */

#include <rte_malloc.h>
#include <rte_ring.h>

#include "tack_queue.h"

#define LEAST_DESCRIPTORS 32

static unsigned int
software_jobs(const struct tack_port *port, unsigned int rail)
{
	return tack_classifier_jobs(port->classifier) & ~port->rails[rail].steers;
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
	if (port->settings.vlan_strip && (caps->rx_offloads & RTE_ETH_RX_OFFLOAD_VLAN_STRIP) == 0)
		work |= TACK_RX_VLAN_STRIP;
	return work;
}

/* Under hand-off a rail's queue carries every queue's packets, so it runs while any queue does. */
static bool
should_run(const struct tack_port *port, unsigned int rail, unsigned int index)
{
	uint64_t users = hands_off(port, rail) ? UINT64_MAX : RTE_BIT64(index);

	return (port->running_rxqs & users) != 0;
}

void
tack_rx_configure(struct tack_port *port, unsigned int rail)
{
	const struct tack_rail *device = &port->rails[rail].rail;
	struct tack_rail_conf *conf = &port->rails[rail].conf;
	uint64_t offloads = port->data->dev_conf.rxmode.offloads & device->caps.rx_offloads;

	if ((software_work(port, rail) & TACK_RX_CHECKSUMS) != 0)
		offloads &= ~RTE_ETH_RX_OFFLOAD_CHECKSUM;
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
		source->rail.descriptors = RTE_MAX(rxq->descriptors, LEAST_DESCRIPTORS);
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

/* The running queues that are nearest to a rail. */
static uint64_t
nearest_queues(const struct tack_port *port, unsigned int rail)
{
	unsigned int least = UINT_MAX;
	uint64_t nearest = 0;

	for (uint64_t left = port->running_rxqs; left != 0; left &= left - 1) {
		const struct tack_rxq *rxq = port->rxqs[rte_bsf64(left)];
		int node = tack_place_node(&rxq->place);
		unsigned int distance = tack_view_from(port, node)->distances[rail];

		/* A queue with no node has never been polled, and may never be. */
		if (node == SOCKET_ID_ANY)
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
		return index;
	nearest = nearest_queues(port, rail);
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
	poller = port->rxqs[choose_poller(port, rail, index)];
	poller->polled[poller->polled_count++] = source;
	atomic_store(&owner->pollers[index], poller->index);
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

static void
finish_queue(struct tack_rxq *rxq)
{
	struct tack_source *source = rxq->polled[0];

	if ((rxq->port->running_rxqs & RTE_BIT64(rxq->index)) == 0)
		tack_handoff_empty_inbox(rxq);
	tack_rx_sort_sources(rxq);
	rxq->inbox_first = rxq->inbox != NULL ? rte_ring_count(rxq->inbox) : 0;
	if (rxq->polled_count != 1 || rxq->inbox != NULL || source->jobs != 0 || source->work != 0)
		return;
	rxq->plain = source;
	rxq->plain_bytes = source->rail.counters.bytes;
	rxq->path = tack_rx_path(rxq, source);
	rxq->burst = source->rail.burst;
	rxq->queue = source->rail.queue;
	tack_gate_clear(&rxq->gate, TACK_STAGE_SOURCES);
}

static int
allocate(struct tack_rxq *rxq, unsigned int jobs)
{
	struct tack_rule_hits **hits = &rxq->port->rule_hits[rxq->index];

	if ((jobs & TACK_JOB_ACTIONS) != 0 && *hits == NULL) {
		*hits = tack_alloc(TACK_MAX_RULES * sizeof(**hits), rxq->socket);
		if (*hits == NULL)
			return -ENOMEM;
	}
	rxq->classify.hits = *hits;
	return (jobs & TACK_JOB_QUEUE) != 0 ? tack_handoff_prepare(rxq) : 0;
}

int
tack_rx_plan(struct tack_port *port)
{
	uint16_t queues = port->data->nb_rx_queues;
	unsigned int jobs = 0;
	int ret = 0;

	for (unsigned int rail = 0; rail < port->rail_count; rail++)
		jobs |= software_jobs(port, rail);
	for (uint16_t i = 0; i < queues; i++) {
		if (allocate(port->rxqs[i], jobs) != 0) {
			TACK_PORT_LOG(ERR, port, "no memory to steer packets for Rx queue %u", i);
			return -ENOMEM;
		}
	}

	for (uint16_t i = 0; i < queues; i++)
		clear_queue(port->rxqs[i]);
	for (unsigned int rail = 0; rail < port->rail_count; rail++) {
		port->rails[rail].hands_off = hands_off(port, rail);
		for (uint16_t i = 0; i < port->rails[rail].conf.rxq_count; i++) {
			int failure = plan_source(port, rail, i);

			ret = ret != 0 ? ret : failure;
		}
	}
	for (uint16_t i = 0; i < queues; i++)
		finish_queue(port->rxqs[i]);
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
		tack_handoff_empty_inbox(rxq);
		rte_free(rxq->inbox);
		rxq->inbox = port->inboxes[i] = NULL;
	}
	port->running_rxqs = 0;
	tack_rx_resume(port);
}
