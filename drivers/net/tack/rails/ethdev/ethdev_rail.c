/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The port= rail's operations: owning the device, and its settings. Each takes its lock. */

#include <string.h>

#include <ethdev_driver.h>
#include <rte_dev.h>
#include <rte_errno.h>
#include <rte_interrupts.h>
#include <rte_malloc.h>
#include <rte_pci.h>

#include "ethdev_kind.h"
#include "ethdev_rail.h"

/* A PCI address may come as lspci prints it, with no domain, or in capitals. */
static int
find_port(const char *name, uint16_t *id)
{
	char address[PCI_PRI_STR_SIZE];
	struct rte_pci_addr parsed;

	if (rte_eth_dev_get_port_by_name(name, id) == 0)
		return 0;
	if (rte_pci_addr_parse(name, &parsed) != 0)
		return -ENODEV;
	rte_pci_device_name(&parsed, address, sizeof(address));
	return rte_eth_dev_get_port_by_name(address, id);
}

static int
take_ownership(struct ethdev_device *device)
{
	struct rte_eth_dev_owner owner = { .name = "net_tack" }, other;
	int ret;

	if (find_port(device->rail->name, &device->id) != 0) {
		ETHDEV_LOG(ERR, device, "there is no such port; it must be probed before this one");
		return -ENODEV;
	}
	if (rte_eth_dev_owner_get(device->id, &other) == 0 && other.id != RTE_ETH_DEV_NO_OWNER) {
		ETHDEV_LOG(ERR, device, "it already belongs to %s", other.name);
		return -EBUSY;
	}
	if (rte_eth_devices[device->id].data->dev_started) {
		ETHDEV_LOG(ERR, device, "it is running; stop it first");
		return -EBUSY;
	}
	ret = rte_eth_dev_info_get(device->id, &device->info);
	if (ret == 0)
		ret = rte_eth_dev_owner_new(&owner.id);
	if (ret == 0)
		ret = rte_eth_dev_owner_set(device->id, &owner);
	if (ret != 0)
		ETHDEV_LOG(ERR, device, "cannot take it over: %s", rte_strerror(-ret));
	device->owner = owner.id;
	return ret;
}

static void
free_device(struct ethdev_device *device)
{
	device->rail->priv = NULL;
	pthread_mutex_destroy(&device->lock);
	rte_free(device);
}

static int
rail_open(struct tack_rail *rail, const struct tack_rail_options *options __rte_unused)
{
	struct ethdev_device *device = rte_zmalloc(NULL, sizeof(*device), 0);
	int ret;

	if (device == NULL) {
		TACK_LOG(ERR, "port=%s: out of memory", rail->name);
		return -ENOMEM;
	}
	pthread_mutex_init(&device->lock, NULL);
	atomic_init(&device->blocks, ETHDEV_HALTED | ETHDEV_LINK_DOWN);
	device->rail = rail;
	device->memif_fd = -1;
	ret = take_ownership(device);
	if (ret != 0) {
		free_device(device);
		return ret;
	}
	rail->priv = device;
	ethdev_survey(device);
	if (rail->node == SOCKET_ID_ANY)
		rail->node = rte_eth_dev_socket_id(device->id);
	rte_eth_macaddr_get(device->id, &rail->address);
	if (rte_eth_dev_fw_version_get(device->id, rail->firmware, sizeof(rail->firmware)) != 0)
		rail->firmware[0] = '\0';
	snprintf(rail->burst_mode, sizeof(rail->burst_mode), "%s", device->info.driver_name);
	device->address = rail->address;
	rte_eth_dev_get_mtu(device->id, &device->first_mtu);
	device->was_promiscuous = rte_eth_promiscuous_get(device->id) == 1;
	device->was_all_multicast = rte_eth_allmulticast_get(device->id) == 1;
	if (device->info.if_index != 0)
		ret = rail->host->claim(rail, device->info.if_index);
	if (ret == 0)
		ret = ethdev_watch(device);
	if (ret != 0) {
		rte_eth_dev_owner_unset(device->id, device->owner);
		free_device(device);
	}
	return ret;
}

static struct ethdev_device *
enter(struct tack_rail *rail)
{
	struct ethdev_device *device = rail->priv;

	pthread_mutex_lock(&device->lock);
	return device;
}

static int
leave(struct ethdev_device *device, int result)
{
	pthread_mutex_unlock(&device->lock);
	return result;
}

static void
rail_stop(struct tack_rail *rail)
{
	struct ethdev_device *device = enter(rail);

	ethdev_stop(device);
	leave(device, 0);
}

static void
restore_mtu(const struct ethdev_device *device)
{
	const struct rte_eth_dev_data *data = rte_eth_devices[device->id].data;

	/* For mlx5 it is that of the kernel's interface too. */
	if (data->dev_configured && data->mtu != device->first_mtu &&
	    !ethdev_has(device, ETHDEV_VIRTIO))
		rte_eth_dev_set_mtu(device->id, device->first_mtu);
}

static void
rail_close(struct tack_rail *rail)
{
	struct ethdev_device *device = rail->priv;

	rail_stop(rail);
	ethdev_unwatch(device);
	ethdev_finish_stop(device);
	if (!ethdev_is(device, ETHDEV_OUT_OF_REACH)) {
		ethdev_restore_filters(device);
		restore_mtu(device);
	}
	if (!ethdev_is(device, ETHDEV_DESTROYED)) {
		rte_eth_dev_owner_unset(device->id, device->owner);
		ethdev_take_mbufs_back(device);
	}
	ethdev_copies_retire(NULL);
	free_device(device);
}

static int
set_mtu(const struct ethdev_device *device, uint16_t mtu)
{
	int ret = rte_eth_dev_set_mtu(device->id, ethdev_mtu_for(device, mtu));

	/* A driver with no call for it goes by its buffers, or by what it was configured with. */
	if (ret == 0 || ret == -ENOTSUP)
		return 0;
	ETHDEV_LOG(ERR, device, "cannot set MTU %u while it runs: %s", mtu, rte_strerror(-ret));
	return ret;
}

static int
set_vlan_strip(const struct ethdev_device *device, bool strip)
{
	int ret = rte_eth_dev_set_vlan_offload(device->id, strip ? RTE_ETH_VLAN_STRIP_OFFLOAD : 0);

	if (ret != 0)
		ETHDEV_LOG(ERR, device, "cannot change VLAN stripping while it runs: %s",
			   rte_strerror(-ret));
	return ret;
}

/* The changes that a running device may refuse. */
static int
change_frames(const struct ethdev_device *device, const struct tack_rail_settings *settings)
{
	const struct tack_rail_settings *old = &device->settings;
	int ret = settings->mtu != old->mtu ? set_mtu(device, settings->mtu) : 0;

	if (ret != 0 || settings->vlan_strip == old->vlan_strip)
		return ret;
	ret = set_vlan_strip(device, settings->vlan_strip);
	if (ret != 0 && settings->mtu != old->mtu)
		set_mtu(device, old->mtu);
	return ret;
}

/* A driver sizes its Rx buffers at the start, and may lose longer frames without counting them. */
static int
restart_with(struct ethdev_device *device, const struct tack_rail_settings *settings)
{
	struct tack_rail_settings old = device->settings;
	int ret;

	device->settings = *settings;
	ret = ethdev_restart(device);
	if (ret != 0) {
		device->settings = old;
		ethdev_restart(device);
	}
	return ret;
}

static int
rail_set(struct tack_rail *rail, const struct tack_rail_settings *settings)
{
	struct ethdev_device *device = enter(rail);
	bool started = device->conf != NULL, restart = false;
	bool toggled = settings->enabled != device->settings.enabled;
	int ret = 0;

	if (started && !ethdev_is(device, ETHDEV_OUT_OF_REACH)) {
		restart = ethdev_is(device, ETHDEV_HALTED) ||
			  ethdev_mtu_for(device, settings->mtu) > device->roomy_mtu;
		ret = restart ? restart_with(device, settings) : change_frames(device, settings);
	} else if (started && ethdev_is(device, ETHDEV_RECOVERING) &&
		   (settings->mtu != device->settings.mtu ||
		    settings->vlan_strip != device->settings.vlan_strip)) {
		ETHDEV_LOG(ERR, device, "it is recovering from an error; try again");
		ret = -EAGAIN;
	}
	if (ret == 0) {
		device->settings = *settings;
		ethdev_limit_frames(device);
		ethdev_block(device, ETHDEV_DISABLED, !settings->enabled);
	}
	if (!ethdev_is(device, ETHDEV_IDLE))
		ethdev_apply(device, false);
	if (started && (ethdev_read_link(device) || toggled || restart))
		rail->host->state_changed(rail);
	/* What came while the rail was set down has raised its interrupt, and a new queue is
	 * unarmed. */
	for (uint16_t i = 0; (toggled || restart) && device->wakes != NULL && i < device->rxq_count;
	     i++)
		rail->host->wake(rail, i);
	return leave(device, ret);
}

static const char *
explain_state(const struct ethdev_device *device)
{
	if (ethdev_is(device, ETHDEV_FAILED))
		return "has failed to recover from an error";
	if (ethdev_is(device, ETHDEV_GONE))
		return "has been removed";
	if (ethdev_is(device, ETHDEV_RECOVERING))
		return "is recovering from an error";
	if (ethdev_is(device, ETHDEV_NEEDS_RESET))
		return "needs a reset";
	if (ethdev_is(device, ETHDEV_HALTED))
		return "is stopped";
	if (ethdev_is(device, ETHDEV_DISABLED))
		return "is set down";
	return ethdev_is(device, ETHDEV_LINK_DOWN) ? "has no link" : "is up";
}

static void
rail_get_state(struct tack_rail *rail, struct tack_rail_state *state)
{
	struct ethdev_device *device = enter(rail);

	/* Nothing polls a stopped device, which the application may be closing beside this thread.
	 */
	if (ethdev_is(device, ETHDEV_HALTED) && rte_thread_is_intr() == 0)
		ethdev_read_link(device);
	state->up = !ethdev_is(device, ~0U);
	state->removed = ethdev_is(device, ETHDEV_GONE);
	state->failed = ethdev_is(device, ETHDEV_FAILED);
	state->needs_reset = !state->removed && ethdev_is(device, ETHDEV_NEEDS_RESET);
	state->speed = state->up ? device->speed : RTE_ETH_SPEED_NUM_NONE;
	snprintf(state->detail, sizeof(state->detail), "port %u (%s) %s", device->id,
		 rail->burst_mode, explain_state(device));
	leave(device, 0);
}

static int
rail_steer(struct tack_rail *rail, const struct tack_steering *table, bool queues)
{
	struct ethdev_device *device = enter(rail);

	return leave(device, ethdev_steer(device, table, queues));
}

static int
rail_start(struct tack_rail *rail, const struct tack_rail_conf *conf)
{
	struct ethdev_device *device = enter(rail);
	int ret = ethdev_start(device, conf);

	if (ethdev_read_link(device))
		rail->host->state_changed(rail);
	return leave(device, ret);
}

static int
rail_reset(struct tack_rail *rail)
{
	struct ethdev_device *device = enter(rail);

	return leave(device, ethdev_reset(device));
}

static int
rail_rxq_run(struct tack_rail *rail, uint16_t rxq, bool run)
{
	struct ethdev_device *device = enter(rail);

	return leave(device, ethdev_run_rxq(device, rxq, run));
}

/* The device's queue runs on, idle, so what it holds is sent and not lost. */
static int
rail_txq_run(struct tack_rail *rail, uint16_t txq, bool run)
{
	struct ethdev_device *device = enter(rail);

	if (!run && device->txqs[txq]->ring != NULL) {
		ethdev_txq_settle(device->txqs[txq]);
		ethdev_ring_give_back(device->txqs[txq]);
	}
	return leave(device, 0);
}

static void
rail_update_counters(struct tack_rail *rail)
{
	struct ethdev_device *device = enter(rail);

	ethdev_drain_stopped(device);
	ethdev_count(device);
	leave(device, 0);
}

static int
change_mapping(struct tack_rail *rail, void *address, uint64_t iova, size_t length, bool map)
{
	struct ethdev_device *device = enter(rail);
	int ret;

	if (ethdev_is(device, ETHDEV_GONE))
		return leave(device, 0);
	ret = (map ? rte_dev_dma_map : rte_dev_dma_unmap)(device->info.device, address, iova,
							  length);
	/* A bus without the call needs no mapping. */
	ret = ret == 0 || rte_errno == ENOTSUP ? 0 : -rte_errno;
	if (ret != 0)
		ETHDEV_LOG(ERR, device, "cannot %s external memory: %s", map ? "map" : "unmap",
			   rte_strerror(-ret));
	return leave(device, ret);
}

static int
rail_dma_map(struct tack_rail *rail, void *address, uint64_t iova, size_t length)
{
	return change_mapping(rail, address, iova, length, true);
}

static int
rail_dma_unmap(struct tack_rail *rail, void *address, uint64_t iova, size_t length)
{
	return change_mapping(rail, address, iova, length, false);
}

const struct tack_rail_ops tack_ethdev_rail = {
	.open = rail_open,
	.close = rail_close,
	.set = rail_set,
	.get_state = rail_get_state,
	.steer = rail_steer,
	.start = rail_start,
	.stop = rail_stop,
	.rxq_run = rail_rxq_run,
	.txq_run = rail_txq_run,
	.rxq_waiting = ethdev_rxq_waiting,
	.rxq_arm = ethdev_rxq_arm,
	.txq_in_flight = ethdev_txq_in_flight,
	.txq_reclaim = ethdev_txq_reclaim,
	.reset = rail_reset,
	.update_counters = rail_update_counters,
	.dma_map = rail_dma_map,
	.dma_unmap = rail_dma_unmap,
};
