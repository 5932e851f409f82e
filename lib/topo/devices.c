/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Finds the NICs and GPUs, in hwloc's tree and through libibverbs. Only loading writes. */

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <infiniband/verbs.h>

#include "topo_private.h"

#define CLASS_ETHERNET 0x0200
#define CLASS_VGA 0x0300
#define CLASS_3D 0x0302
#define CLASS_DISPLAY 0x0380
#define CLASS_ACCELERATOR 0x1200
#define VENDOR_AMD 0x1002
#define VENDOR_MELLANOX 0x15b3
#define VENDOR_NVIDIA 0x10de

void
topo_pci_address(hwloc_obj_t object, char *pci)
{
	const struct hwloc_pcidev_attr_s *attr = object->type == HWLOC_OBJ_BRIDGE
							 ? &object->attr->bridge.upstream.pci
							 : &object->attr->pcidev;

	snprintf(pci, TACK_TOPO_PCI_SIZE, "%04x:%02x:%02x.%x", attr->domain, attr->bus, attr->dev,
		 attr->func);
}

hwloc_obj_t
topo_find_pci(const struct tack_topo *topo, const char *address)
{
	static const hwloc_obj_type_t types[] = { HWLOC_OBJ_PCI_DEVICE, HWLOC_OBJ_BRIDGE };
	char wanted[TACK_TOPO_PCI_SIZE], pci[TACK_TOPO_PCI_SIZE];

	if (!topo_normalize_pci(address, wanted))
		return NULL;
	for (size_t i = 0; i < sizeof(types) / sizeof(types[0]); i++) {
		hwloc_obj_t object = NULL;

		while ((object = hwloc_get_next_obj_by_type(topo->hwloc, types[i], object)) !=
		       NULL) {
			if (topo_is_host_bridge(object))
				continue;
			topo_pci_address(object, pci);
			if (strcmp(pci, wanted) == 0)
				return object;
		}
	}
	return NULL;
}

bool
topo_is_gpu(hwloc_obj_t object)
{
	unsigned int class, vendor;

	if (object->type != HWLOC_OBJ_PCI_DEVICE)
		return false;
	class = object->attr->pcidev.class_id;
	vendor = object->attr->pcidev.vendor_id;
	/* Other vendors' VGA devices are a server's console. */
	return class == CLASS_3D || class == CLASS_DISPLAY || class == CLASS_ACCELERATOR ||
	       (class == CLASS_VGA && (vendor == VENDOR_AMD || vendor == VENDOR_NVIDIA));
}

static unsigned int
verbs_kinds(unsigned int class, unsigned int vendor, unsigned int device)
{
	/* Connect-IB and later, then BlueField; the other numbers belong to mlx4 and mthca. */
	bool mlx5 = vendor == VENDOR_MELLANOX &&
		    ((device >= 0x1011 && device <= 0x10ff) || device >> 8 == 0xa2);

	return TACK_TOPO_RDMA | (class == CLASS_ETHERNET ? TACK_TOPO_ETHERNET : 0) |
	       (mlx5 ? TACK_TOPO_CONNECTX : 0);
}

static bool
is_osdev(hwloc_obj_t object, hwloc_obj_osdev_type_t type)
{
	return object->type == HWLOC_OBJ_OS_DEVICE && object->attr->osdev.type == type &&
	       object->name != NULL && object->name[0] != '\0';
}

/* A PCI device's first child of this type, with this name unless that is NULL. */
static hwloc_obj_t
find_osdev(hwloc_obj_t pci, hwloc_obj_osdev_type_t type, const char *name)
{
	for (hwloc_obj_t child = pci->io_first_child; child != NULL; child = child->next_sibling)
		if (is_osdev(child, type) && (name == NULL || strcmp(child->name, name) == 0))
			return child;
	return NULL;
}

static bool
ports_are_down(hwloc_obj_t verbs)
{
	bool known = false;

	for (unsigned int i = 0; i < verbs->infos_count; i++) {
		const struct hwloc_info_s *info = &verbs->infos[i];

		if (strncmp(info->name, "Port", 4) != 0 || strstr(info->name, "State") == NULL)
			continue;
		if (strtol(info->value, NULL, 10) == IBV_PORT_ACTIVE)
			return false;
		known = true;
	}
	return known;
}

static void
place_nic(const struct tack_topo *topo, struct topo_nic *nic, hwloc_obj_t object)
{
	unsigned int homes = 0;

	topo_locate_object(topo, object, &nic->position);
	for (unsigned int i = 0; i < topo->n_nodes; i++)
		if (nic->position.home[i])
			nic->info.node = homes++ == 0 ? (int)topo->nodes[i].info.number : -1;
	if (object->type == HWLOC_OBJ_PCI_DEVICE) {
		hwloc_obj_t netdev = find_osdev(object, HWLOC_OBJ_OSDEV_NETWORK, NULL);

		topo_pci_address(object, nic->info.pci);
		if (netdev != NULL)
			topo_copy_name(nic->info.netdev, sizeof(nic->info.netdev), netdev->name);
	}
}

static int
add_nic(struct tack_topo *topo, const struct topo_nic *nic)
{
	unsigned int n = topo->n_nics;

	if (n == TACK_TOPO_MAX_NICS)
		return -E2BIG;
	if ((n & (n - 1)) == 0) {
		struct topo_nic *nics = reallocarray(topo->nics, n == 0 ? 1 : 2 * n, sizeof(*nics));

		if (nics == NULL)
			return -ENOMEM;
		topo->nics = nics;
	}
	topo->nics[topo->n_nics++] = *nic;
	return 0;
}

static int
add_verbs_nics(struct tack_topo *topo)
{
	hwloc_obj_t verbs = NULL;
	int ret = 0;

	while (ret == 0 && (verbs = hwloc_get_next_osdev(topo->hwloc, verbs)) != NULL) {
		struct topo_nic nic = { .info.kinds = TACK_TOPO_RDMA };
		const char *card = hwloc_obj_get_info_by_name(verbs, "SysImageGUID");
		hwloc_obj_t parent = verbs->parent;

		if (!is_osdev(verbs, HWLOC_OBJ_OSDEV_OPENFABRICS))
			continue;
		place_nic(topo, &nic, parent);
		topo_copy_name(nic.info.name, sizeof(nic.info.name), verbs->name);
		topo_copy_name(nic.card, sizeof(nic.card), card != NULL ? card : "");
		nic.info.down = ports_are_down(verbs);
		if (parent->type == HWLOC_OBJ_PCI_DEVICE)
			nic.info.kinds = verbs_kinds(parent->attr->pcidev.class_id,
						     parent->attr->pcidev.vendor_id,
						     parent->attr->pcidev.device_id);
		ret = add_nic(topo, &nic);
	}
	return ret;
}

/* A number from the sysfs folder of a verbs device's PCI function, or -1. */
static long
read_attribute(const char *folder, const char *name)
{
	char text[32];

	return tack_topo_read_line(folder, name, text, sizeof(text)) ? strtol(text, NULL, 0) : -1;
}

static void
read_pci_function(const struct tack_topo *topo, struct topo_nic *nic, const char *folder)
{
	char pattern[PATH_MAX + TACK_TOPO_NAME_SIZE];
	hwloc_obj_t object = topo_find_pci(topo, nic->info.pci);
	int node = topo_node_index(topo, read_attribute(folder, "numa_node"));
	glob_t netdevs;

	nic->info.kinds =
		verbs_kinds(read_attribute(folder, "class") >> 8, read_attribute(folder, "vendor"),
			    read_attribute(folder, "device"));
	if (object == NULL && node >= 0)
		object = topo->nodes[node].object;
	if (object != NULL)
		place_nic(topo, nic, object);
	snprintf(pattern, sizeof(pattern), "%s/net/*", folder);
	if (glob(pattern, 0, NULL, &netdevs) == 0) {
		topo_copy_name(nic->info.netdev, sizeof(nic->info.netdev),
			       basename(netdevs.gl_pathv[0]));
		globfree(&netdevs);
	}
}

static bool
is_forbidden(const struct ibv_device *device)
{
	char node[sizeof("/dev/infiniband/") + sizeof(device->dev_name)];
	int fd;

	snprintf(node, sizeof(node), "/dev/infiniband/%s", device->dev_name);
	fd = open(node, O_RDWR | O_CLOEXEC);
	if (fd < 0)
		return errno == EACCES || errno == EPERM;
	close(fd);
	return false;
}

/*
 * hwloc leaves out software devices, and sees no sysfs tree but the real one. It also lists those
 * that a container was not given.
 */
static int
follow_libibverbs(struct tack_topo *topo)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	int ret = 0;

	for (unsigned int i = 0; i < topo->n_nics; i++)
		topo->nics[i].hidden = true;
	if (devices == NULL)
		return 0;
	for (struct ibv_device **device = devices; ret == 0 && *device != NULL; device++) {
		struct topo_nic nic = { .info.kinds = TACK_TOPO_RDMA };
		int listed = tack_topo_find_nic(topo, (*device)->name);
		char link[PATH_MAX], folder[PATH_MAX];

		nic.hidden = is_forbidden(*device);
		if (listed >= 0) {
			topo->nics[listed].hidden = nic.hidden;
			continue;
		}
		topo_copy_name(nic.info.name, sizeof(nic.info.name), (*device)->name);
		tack_topo_read_line((*device)->ibdev_path, "sys_image_guid", nic.card,
				    sizeof(nic.card));
		place_nic(topo, &nic, hwloc_get_root_obj(topo->hwloc));
		snprintf(link, sizeof(link), "%s/device", (*device)->ibdev_path);
		if (realpath(link, folder) != NULL &&
		    topo_normalize_pci(basename(folder), nic.info.pci))
			read_pci_function(topo, &nic, folder);
		ret = add_nic(topo, &nic);
	}
	ibv_free_device_list(devices);
	return ret;
}

static int
add_plain_nic(struct tack_topo *topo, hwloc_obj_t object)
{
	struct topo_nic nic = { .info.kinds = TACK_TOPO_ETHERNET };

	for (unsigned int i = 0; i < topo->n_nics; i++)
		if (topo->nics[i].position.pci == object)
			return 0;
	place_nic(topo, &nic, object);
	strcpy(nic.info.name, nic.info.netdev[0] != '\0' ? nic.info.netdev : nic.info.pci);
	return add_nic(topo, &nic);
}

static int
add_pci_devices(struct tack_topo *topo)
{
	hwloc_obj_t object = NULL;
	int ret = 0;

	topo->gpus = calloc(hwloc_get_nbobjs_by_type(topo->hwloc, HWLOC_OBJ_PCI_DEVICE) + 1,
			    sizeof(*topo->gpus));
	if (topo->gpus == NULL)
		return -ENOMEM;
	while (ret == 0 && (object = hwloc_get_next_pcidev(topo->hwloc, object)) != NULL) {
		if (object->attr->pcidev.class_id == CLASS_ETHERNET) {
			ret = add_plain_nic(topo, object);
		} else if (topo_is_gpu(object)) {
			topo->gpus[topo->n_gpus].type = TACK_TOPO_PCI;
			topo_pci_address(object, topo->gpus[topo->n_gpus++].pci);
		}
	}
	return ret;
}

/* A longer domain is a higher one, and no address comes last. */
static int
compare_addresses(const char *a, const char *b)
{
	if (strlen(a) == strlen(b))
		return strcmp(a, b);
	return *b == '\0' || (*a != '\0' && strlen(a) < strlen(b)) ? -1 : 1;
}

static int
nic_order(const void *left, const void *right)
{
	const struct topo_nic *a = left, *b = right;
	int order = compare_addresses(a->info.pci, b->info.pci);

	return order != 0 ? order : strverscmp(a->info.name, b->info.name);
}

static int
gpu_order(const void *left, const void *right)
{
	const struct tack_topo_anchor *a = left, *b = right;

	return compare_addresses(a->pci, b->pci);
}

int
topo_find_devices(struct tack_topo *topo, struct tack_topo_error *error)
{
	int ret = add_verbs_nics(topo);

	if (ret == 0 && hwloc_topology_is_thissystem(topo->hwloc))
		ret = follow_libibverbs(topo);
	if (ret == 0)
		ret = add_pci_devices(topo);
	if (ret == -E2BIG)
		return TOPO_FAIL(error, E2BIG, "the machine has more than %d NICs",
				 TACK_TOPO_MAX_NICS);
	if (ret != 0)
		return TOPO_FAIL(error, ENOMEM, "out of memory");
	if (topo->n_nics > 0)
		qsort(topo->nics, topo->n_nics, sizeof(*topo->nics), nic_order);
	qsort(topo->gpus, topo->n_gpus, sizeof(*topo->gpus), gpu_order);
	return 0;
}

bool
topo_nic_has_name(const struct topo_nic *nic, const char *name)
{
	char pci[TACK_TOPO_PCI_SIZE];

	if (*name == '\0')
		return false;
	if (strcmp(nic->info.name, name) == 0 || strcmp(nic->info.netdev, name) == 0)
		return true;
	if (topo_normalize_pci(name, pci))
		return strcmp(nic->info.pci, pci) == 0;
	return nic->position.pci != NULL &&
	       find_osdev(nic->position.pci, HWLOC_OBJ_OSDEV_NETWORK, name) != NULL;
}

int
tack_topo_find_nic(const struct tack_topo *topo, const char *name)
{
	for (unsigned int i = 0; i < topo->n_nics; i++)
		if (topo_nic_has_name(&topo->nics[i], name))
			return i;
	return -ENODEV;
}

unsigned int
tack_topo_nic_count(const struct tack_topo *topo)
{
	return topo->n_nics;
}

const struct tack_topo_nic *
tack_topo_nic(const struct tack_topo *topo, unsigned int nic)
{
	return nic < topo->n_nics ? &topo->nics[nic].info : NULL;
}

unsigned int
tack_topo_gpu_count(const struct tack_topo *topo)
{
	return topo->n_gpus;
}

const struct tack_topo_anchor *
tack_topo_gpu(const struct tack_topo *topo, unsigned int gpu)
{
	return gpu < topo->n_gpus ? &topo->gpus[gpu] : NULL;
}
