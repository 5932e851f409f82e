/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Finds whether every port of the process can send a buffer that a link has attached. */

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include <rte_bus.h>
#include <rte_devargs.h>
#include <rte_errno.h>
#include <rte_memory.h>

#include "link_guard.h"

/*
 * Virtual drivers that read a packet with the processor, or hand it to another port. Others, such
 * as virtio-user, KNI and AF_XDP, take an mbuf's buffer to be in memory that their peer has.
 */
static const char *const copying_drivers[] = {
	"net_af_packet", "net_bonding", "net_failsafe", "net_memif",	   "net_null",
	"net_pcap",	 "net_ring",	"net_tap",	"net_vdev_netvsc", "net_vhost",
};

#define NEEDS_DIRECT "its driver cannot do in an external buffer"

/* Tx offloads that go wrong on an external buffer. */
static const struct hazard {
	const char *driver; /* or NULL for all */
	uint64_t offload;
	const char *effect;
} hazards[] = {
	{ NULL, RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE, "never detaches a buffer" },
	/* It calls rte_gso_segment(), and then crashes. */
	{ "net_tap", RTE_ETH_TX_OFFLOAD_TCP_TSO, NEEDS_DIRECT },
	/* These call rte_vlan_insert(), which refuses the packet. */
	{ "net_af_packet", RTE_ETH_TX_OFFLOAD_VLAN_INSERT, NEEDS_DIRECT },
	{ "net_dpaa2", RTE_ETH_TX_OFFLOAD_VLAN_INSERT, NEEDS_DIRECT },
	{ "net_vhost", RTE_ETH_TX_OFFLOAD_VLAN_INSERT, NEEDS_DIRECT },
	{ "net_virtio", RTE_ETH_TX_OFFLOAD_VLAN_INSERT, NEEDS_DIRECT },
};

/* It covers every guard, and keeps a port from going while one looks at it. It is taken last. */
static pthread_mutex_t guards_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, link_guard) guards = LIST_HEAD_INITIALIZER(guards);

#define REFUSE(guard, ...) (snprintf((guard)->why, sizeof((guard)->why), __VA_ARGS__), false)

static bool
is_virtual(const struct rte_device *device)
{
	return strcmp(rte_bus_name(rte_dev_bus(device)), "vdev") == 0;
}

static const char *
driver_name(const struct rte_device *device)
{
	return rte_driver_name(rte_dev_driver(device));
}

static bool
copies(const struct rte_device *device)
{
	const struct rte_devargs *devargs = rte_dev_devargs(device);

	if (devargs != NULL && devargs->args != NULL &&
	    strstr(devargs->args, "zero-copy=yes") != NULL)
		return false;
	for (size_t i = 0; i < RTE_DIM(copying_drivers); i++)
		if (strcmp(driver_name(device), copying_drivers[i]) == 0)
			return true;
	return false;
}

static bool
applies_to(const struct hazard *hazard, const struct rte_device *device)
{
	return hazard->driver == NULL || strcmp(hazard->driver, driver_name(device)) == 0;
}

static uint64_t
offloads_of_queues(uint16_t port_id)
{
	const struct rte_eth_dev_data *data = rte_eth_devices[port_id].data;
	struct rte_eth_txq_info info;
	uint64_t offloads = 0;

	for (uint16_t i = 0; data->dev_started != 0 && i < data->nb_tx_queues; i++)
		if (data->tx_queues[i] != NULL && rte_eth_tx_queue_info_get(port_id, i, &info) == 0)
			offloads |= info.conf.offloads;
	return offloads;
}

static bool
check_port(struct link_guard *guard, uint16_t port_id)
{
	const struct rte_eth_dev *dev = &rte_eth_devices[port_id];
	struct link_guarded_port *port = &guard->ports[port_id];
	const bool started = dev->data->dev_started != 0;
	uint64_t offloads = dev->data->dev_conf.txmode.offloads;

	/* Only once for each start, since the application may be changing a stopped port. */
	if (started && !port->started)
		port->queue_offloads = offloads_of_queues(port_id);
	port->started = started;
	offloads |= started ? port->queue_offloads : 0;
	for (const struct hazard *hazard = hazards; hazard < hazards + RTE_DIM(hazards); hazard++) {
		if (!applies_to(hazard, dev->device))
			continue;
		if ((offloads & hazard->offload) != 0)
			return REFUSE(guard, "port %u has %s, which %s", port_id,
				      rte_eth_dev_tx_offload_name(hazard->offload), hazard->effect);
		port->barred |= hazard->offload;
	}
	if (is_virtual(dev->device))
		return copies(dev->device) ||
		       REFUSE(guard, "port %u, of %s, may send only from EAL's memory", port_id,
			      driver_name(dev->device));
	return rte_eal_iova_mode() == RTE_IOVA_VA ||
	       REFUSE(guard, "port %u has a device, and IOVAs are physical", port_id);
}

static int
map_for(struct link_guard *guard, struct link_arena *arena, struct rte_device *device)
{
	const struct tack_shm_region *memory = &arena->memory;

	if (!guard->registered) {
		/* A device pins it all, which must not take the last pages of a small tmpfs. */
		const int error = link_arena_allocate_all(arena);

		if (error != 0)
			return -error;
		if (rte_extmem_register(memory->base, memory->size, NULL, 0,
					(size_t)sysconf(_SC_PAGESIZE)) != 0)
			return rte_errno;
		guard->registered = true;
	}
	rte_errno = 0;
	if (rte_dev_dma_map(device, memory->base, (uintptr_t)memory->base, memory->size) == 0)
		return 0;
	return rte_errno != 0 ? rte_errno : EIO;
}

static bool
check_mapping(struct link_guard *guard, struct link_arena *arena, uint16_t port_id)
{
	struct rte_device *device = rte_eth_devices[port_id].device;
	struct link_guarded_port *port = &guard->ports[port_id];

	if (is_virtual(device))
		return true;
	if (arena == NULL)
		return REFUSE(guard, "port %u's device cannot reach the peer's memory", port_id);
	for (uint16_t i = 0; i < RTE_MAX_ETHPORTS; i++)
		port->mapped |= guard->ports[i].mapped && rte_eth_devices[i].device == device;
	if (!port->mapped && port->map_error == 0) {
		port->map_error = map_for(guard, arena, device);
		port->mapped = port->map_error == 0;
	}
	return port->mapped || REFUSE(guard, "the arena cannot be mapped for port %u's device: %s",
				      port_id, rte_strerror(port->map_error));
}

/* Tack's own ports detach whatever their offloads, and copy what their devices cannot reach. */
static bool
list_other_ports(struct link_guard *guard, uint16_t ports[RTE_MAX_ETHPORTS], uint16_t *count)
{
	for (uint16_t i = 0; i < RTE_MAX_ETHPORTS; i++) {
		const struct rte_device *device = rte_eth_devices[i].device;
		const bool valid = rte_eth_dev_is_valid_port(i) != 0;

		if (guard->ports[i].leaving || (!valid && !guard->ports[i].arriving))
			continue;
		if (!valid || device == NULL || rte_dev_driver(device) == NULL)
			return REFUSE(guard, "port %u has no driver yet", i);
		guard->ports[i].arriving = false;
		if (strcmp(driver_name(device), "net_tack") != 0)
			ports[(*count)++] = i;
	}
	return true;
}

void
link_guard_check(struct link_guard *guard, struct link_arena *arena, char why[TACK_RAIL_TEXT_SIZE])
{
	uint16_t ports[RTE_MAX_ETHPORTS], count = 0;
	bool safe;

	pthread_mutex_lock(&guards_lock);
	safe = list_other_ports(guard, ports, &count);
	for (uint16_t i = 0; safe && i < count; i++)
		safe = check_port(guard, ports[i]);
	for (uint16_t i = 0; safe && i < count; i++)
		safe = check_mapping(guard, arena, ports[i]);
	for (uint16_t i = 0; safe && i < count; i++) {
		atomic_store(&guard->watched[i].data, rte_eth_devices[ports[i]].data);
		atomic_store(&guard->watched[i].barred, guard->ports[ports[i]].barred);
		atomic_store(&guard->watched[i].started, guard->ports[ports[i]].started);
	}
	if (safe) {
		atomic_store(&guard->watched_count, count);
		guard->why[0] = '\0';
	}
	/* Pairs with link_guard_allows(). */
	atomic_store(&guard->safe, safe);
	memcpy(why, guard->why, TACK_RAIL_TEXT_SIZE);
	pthread_mutex_unlock(&guards_lock);
}

static int
port_event(uint16_t port_id, enum rte_eth_event_type event, void *unused __rte_unused,
	   void *more __rte_unused)
{
	const bool arriving = event == RTE_ETH_EVENT_NEW;
	struct link_guard *guard;

	pthread_mutex_lock(&guards_lock);
	LIST_FOREACH(guard, &guards, entry) {
		guard->ports[port_id] =
			(struct link_guarded_port){ .arriving = arriving, .leaving = !arriving };
		if (arriving)
			atomic_store(&guard->safe, false);
	}
	pthread_mutex_unlock(&guards_lock);
	return 0;
}

int
link_guard_open(struct link_guard *guard)
{
	/* Ethdev ignores a callback that it has already. */
	if (rte_eth_dev_callback_register(RTE_ETH_ALL, RTE_ETH_EVENT_NEW, port_event, NULL) != 0 ||
	    rte_eth_dev_callback_register(RTE_ETH_ALL, RTE_ETH_EVENT_DESTROY, port_event, NULL) !=
		    0)
		return -ENOMEM;
	pthread_mutex_lock(&guards_lock);
	LIST_INSERT_HEAD(&guards, guard, entry);
	pthread_mutex_unlock(&guards_lock);
	return 0;
}

void
link_guard_close(struct link_guard *guard)
{
	pthread_mutex_lock(&guards_lock);
	LIST_REMOVE(guard, entry);
	pthread_mutex_unlock(&guards_lock);
}

void
link_guard_retry(struct link_guard *guard)
{
	pthread_mutex_lock(&guards_lock);
	for (uint16_t i = 0; i < RTE_MAX_ETHPORTS; i++)
		guard->ports[i].map_error = 0;
	pthread_mutex_unlock(&guards_lock);
}
