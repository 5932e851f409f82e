/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The ports' locks, and the wait for bursts. Any thread, but not from within a burst. */

#include <time.h>

#include <rte_cycles.h>

#include "tack_lock.h"
#include "tack_queue.h"
#include "tack_stats.h"

#define LOCK_PATIENCE_NS 1000000

/*
 * The locks outlive the ports, so that telemetry and the interrupt thread can race with a close.
 * They are recursive because ethdev calls applications back, and those call ethdev.
 */
static struct {
	pthread_mutex_t lock;
	struct tack_port *port;
} slots[RTE_MAX_ETHPORTS];

RTE_INIT(tack_init_locks)
{
	for (unsigned int i = 0; i < RTE_DIM(slots); i++)
		slots[i].lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
}

struct tack_port *
tack_port_lock(const struct rte_eth_dev *dev)
{
	pthread_mutex_lock(&slots[dev->data->port_id].lock);
	return tack_port_of(dev);
}

/* With the slot's lock, which it keeps only if there is a port. */
static struct tack_port *
published(uint16_t port_id)
{
	if (slots[port_id].port != NULL)
		return slots[port_id].port;
	pthread_mutex_unlock(&slots[port_id].lock);
	return NULL;
}

struct tack_port *
tack_port_find(uint16_t port_id)
{
	if (port_id >= RTE_DIM(slots))
		return NULL;
	pthread_mutex_lock(&slots[port_id].lock);
	return published(port_id);
}

struct tack_port *
tack_port_try(uint16_t port_id, bool *busy)
{
	struct timespec deadline;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_nsec += LOCK_PATIENCE_NS;
	deadline.tv_sec += deadline.tv_nsec / NS_PER_S;
	deadline.tv_nsec %= NS_PER_S;
	if (pthread_mutex_timedlock(&slots[port_id].lock, &deadline) == 0)
		return published(port_id);
	*busy = true;
	return NULL;
}

void
tack_port_unlock(const struct tack_port *port)
{
	pthread_mutex_unlock(&slots[port->data->port_id].lock);
}

void
tack_port_publish(uint16_t port_id, struct tack_port *port)
{
	pthread_mutex_lock(&slots[port_id].lock);
	slots[port_id].port = port;
	pthread_mutex_unlock(&slots[port_id].lock);
}

void
tack_port_quiesce(struct tack_port *port)
{
	tack_gate_barrier();
	pthread_mutex_lock(&port->queues_lock);
	for (unsigned int i = 0; i < TACK_MAX_QUEUES; i++) {
		if (port->rxqs[i] != NULL)
			tack_gate_wait(&port->rxqs[i]->gate);
		if (port->txqs[i] != NULL)
			tack_gate_wait(&port->txqs[i]->gate);
	}
	pthread_mutex_unlock(&port->queues_lock);
}

void
tack_port_stand_in(struct tack_port *port)
{
	pthread_mutex_lock(&port->queues_lock);
}

void
tack_port_stand_down(struct tack_port *port)
{
	pthread_mutex_unlock(&port->queues_lock);
}
