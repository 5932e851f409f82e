/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Finds the ConnectX function that a name stands for, and opens it if it can be a rail. Any control
 * thread.
 */

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rte_pci.h>
#include <rte_string_fns.h>

#include <tack_topo.h>

#include "cx_device.h"

#define EXPLAIN(why, error, ...) (snprintf(why, TACK_TOPO_TEXT_SIZE, __VA_ARGS__), (error))

/* Lets objects be destroyed after a removal. Verbs reads it when anything first lists devices. */
RTE_INIT(cx_prepare_verbs)
{
	setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0);
}

static bool
has_file(const struct ibv_device *verbs, const char *interface, const char *file)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/device/net/%s/%s", verbs->ibdev_path, interface, file);
	return access(path, F_OK) == 0;
}

static bool
is_at_pci_address(const struct ibv_device *verbs, const char *name)
{
	char symlink_path[PATH_MAX], folder[PATH_MAX];
	struct rte_pci_addr wanted, own;

	snprintf(symlink_path, sizeof(symlink_path), "%s/device", verbs->ibdev_path);
	return rte_pci_addr_parse(name, &wanted) == 0 && realpath(symlink_path, folder) != NULL &&
	       rte_pci_addr_parse(strrchr(folder, '/') + 1, &own) == 0 &&
	       rte_pci_addr_cmp(&wanted, &own) == 0;
}

static bool
is_called(const struct ibv_device *verbs, const char *name)
{
	if (name[0] == '\0' || name[0] == '.' || strchr(name, '/') != NULL)
		return false;
	return strcmp(verbs->name, name) == 0 || has_file(verbs, name, "") ||
	       is_at_pci_address(verbs, name);
}

static bool
is_in_sysfs(const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "/sys/class/infiniband/%s/node_type", name);
	return access(path, F_OK) == 0;
}

static int
explain_missing(const char *name, struct ibv_device **list, char *why)
{
	char names[TACK_RAIL_TEXT_SIZE] = "";

	if (is_in_sysfs(name))
		return EXPLAIN(why, -ENODEV,
			       "it has no node in /dev/infiniband; give it to this container, or "
			       "load the ib_uverbs module");
	for (; list != NULL && *list != NULL; list++) {
		if (!mlx5dv_is_supported(*list))
			continue;
		strlcat(names, " ", sizeof(names));
		strlcat(names, (*list)->name, sizeof(names));
	}
	if (names[0] != '\0')
		return EXPLAIN(why, -ENODEV, "no such device; name one of:%s", names);
	return EXPLAIN(why, -ENODEV,
		       "no such device, and no ConnectX at all; load the mlx5_ib and ib_uverbs "
		       "modules and check with ibv_devices");
}

static int
explain_error(const char *what, int error, char *why)
{
	return EXPLAIN(why, error, "cannot %s: %s%s", what, strerror(-error), cx_remedy(error));
}

static int
open_listed(struct cx_device *device, const char *name, struct ibv_device **list, char *why)
{
	struct ibv_device **verbs = list;

	while (verbs != NULL && *verbs != NULL && !is_called(*verbs, name))
		verbs++;
	if (verbs == NULL || *verbs == NULL)
		return explain_missing(name, list, why);
	if (!mlx5dv_is_supported(*verbs))
		return EXPLAIN(why, -ENOTSUP,
			       "not a ConnectX; probe it with its own driver and use port=");
	if (cx_netdev_is_representor((*verbs)->ibdev_path, name))
		return EXPLAIN(why, -ENOTSUP,
			       "it is a representor; name the function that it stands for");
	rte_strscpy(device->name, (*verbs)->name, sizeof(device->name));
	device->context = ibv_open_device(*verbs);
	return device->context == NULL ? explain_error("open it", cx_errno(), why) : 0;
}

static int
open_context(struct cx_device *device, const char *name, char *why)
{
	struct tack_topo_error shortage;
	int ret = tack_topo_check_descriptors(&shortage);
	struct ibv_device **list;

	if (ret != 0)
		return EXPLAIN(why, ret, "%s", shortage.text);
	if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) {
		setenv("RDMAV_HUGEPAGES_SAFE", "1", 0);
		ibv_fork_init();
	}
	list = ibv_get_device_list(NULL);
	if (list == NULL && errno == ENOMEM)
		return explain_error("list devices", -ENOMEM, why);
	ret = open_listed(device, name, list, why);
	if (list != NULL)
		ibv_free_device_list(list);
	return ret;
}

static int
check_ethernet(const struct cx_device *device, char *why)
{
	struct ibv_port_attr port;
	int ret = ibv_query_port(device->context, CX_PORT, &port);

	if (ret != 0)
		return explain_error("query its port", -ret, why);
	if (port.link_layer == IBV_LINK_LAYER_ETHERNET)
		return 0;
	return EXPLAIN(why, -ENOTSUP,
		       "an InfiniBand port; make it Ethernet with mstconfig set LINK_TYPE_P1=ETH");
}

static int
open_netdev(struct cx_device *device, char *why)
{
	const struct ibv_device *verbs = device->context->device;
	int ret = cx_netdev_open(&device->netdev, verbs->ibdev_path);

	if (ret == -ENOENT)
		return EXPLAIN(why, ret,
			       "it has no network interface, and no other function of its port has "
			       "one that this process can see");
	if (ret == -ENODEV)
		return EXPLAIN(why, ret,
			       "cannot reach its network interface; run in the interface's network "
			       "namespace");
	if (ret != 0)
		return explain_error("open its network interface", ret, why);
	/* The card would send on either member, and one interface tells of only one. */
	if (strncmp(verbs->name, "mlx5_bond", strlen("mlx5_bond")) == 0 ||
	    has_file(verbs, device->netdev.name, "master/bonding"))
		return EXPLAIN(why, -ENOTSUP,
			       "%s is in a kernel bond; take the members out, and make each a rail",
			       device->netdev.name);
	return 0;
}

static int
open_function(struct cx_device *device, const char *name, char *why)
{
	int ret;

	ret = open_context(device, name, why);
	if (ret == 0)
		ret = check_ethernet(device, why);
	return ret == 0 ? open_netdev(device, why) : ret;
}

/* For a function with no interface. Leaves `why` alone unless it is a Multi-PF port's silent one.
 */
static bool
find_primary(const char *silent, char primary[TACK_TOPO_NAME_SIZE], char *why)
{
	struct tack_topo *topo;
	int nic = tack_topo_load(&topo, NULL, NULL) == 0 ? tack_topo_find_nic(topo, silent) : -1;
	bool found = nic >= 0 && tack_topo_nic(topo, nic)->primary[0] != '\0';

	if (found) {
		memcpy(primary, tack_topo_nic(topo, nic)->primary, TACK_TOPO_NAME_SIZE);
		tack_topo_explain_silent(topo, nic, why);
	}
	tack_topo_free(topo);
	return found;
}

int
cx_find(struct cx_device *device, const char *name, char why[TACK_TOPO_TEXT_SIZE])
{
	char primary[TACK_TOPO_NAME_SIZE];
	int ret;

	device->netdev.socket = -1;
	why[0] = '\0';
	ret = open_function(device, name, why);
	if (ret != -ENOENT || device->context == NULL)
		return ret;
	if (!find_primary(device->name, primary, why))
		return -ENODEV;
	ibv_close_device(device->context);
	device->context = NULL;
	return open_function(device, primary, why);
}
