/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Where anchors are, and how far from devices. It only reads, so any thread may call it. */

#include <errno.h>
#include <limits.h>

#include "topo_private.h"

/* Some files have no object for a CPU, only the sets that hold it. */
static hwloc_obj_t
find_cpu(const struct tack_topo *topo, unsigned int cpu)
{
	hwloc_obj_t found = NULL, object = hwloc_get_root_obj(topo->hwloc);

	while (object != NULL) {
		if (hwloc_bitmap_isset(object->cpuset, cpu)) {
			found = object;
			object = object->first_child;
		} else {
			object = object->next_sibling;
		}
	}
	return found;
}

static int
fail_without(struct tack_topo_error *error, const char *what, unsigned int number,
	     hwloc_const_bitmap_t present)
{
	char list[128];

	hwloc_bitmap_list_snprintf(list, sizeof(list), present);
	return TOPO_FAIL(error, ENOENT, "the machine has no %s %u; it has %s", what, number, list);
}

static int
locate_pci(const struct tack_topo *topo, const char *address, struct topo_position *position,
	   struct tack_topo_error *error)
{
	hwloc_obj_t object = topo_find_pci(topo, address);
	int nic = tack_topo_find_nic(topo, address);

	if (object != NULL)
		topo_locate_object(topo, object, position);
	else if (nic >= 0)
		*position = topo->nics[nic].position;
	else
		return TOPO_FAIL(error, ENOENT, "the machine has no PCI device %s", address);
	return 0;
}

int
topo_locate_anchor(const struct tack_topo *topo, const struct tack_topo_anchor *anchor,
		   struct topo_position *position, struct tack_topo_error *error)
{
	hwloc_obj_t root = hwloc_get_root_obj(topo->hwloc), object;
	int node;

	if (anchor->type == TACK_TOPO_PCI)
		return locate_pci(topo, anchor->pci, position, error);
	if (anchor->type == TACK_TOPO_CPU) {
		object = find_cpu(topo, anchor->number);
		if (object == NULL)
			return fail_without(error, "CPU", anchor->number, root->cpuset);
	} else {
		node = topo_node_index(topo, anchor->number);
		if (node < 0)
			return fail_without(error, "node", anchor->number, root->nodeset);
		object = topo->nodes[node].object;
	}
	topo_locate_object(topo, object, position);
	return 0;
}

static bool
on_one_card(hwloc_obj_t a, hwloc_obj_t b)
{
	return a->type == HWLOC_OBJ_PCI_DEVICE && b->type == HWLOC_OBJ_PCI_DEVICE &&
	       a->parent == b->parent && a->attr->pcidev.bus == b->attr->pcidev.bus &&
	       a->attr->pcidev.dev == b->attr->pcidev.dev;
}

/* Lowers the level if the two devices meet below the CPU. */
static void
measure_pcie(hwloc_obj_t a, hwloc_obj_t b, struct topo_gap *gap)
{
	hwloc_obj_t meeting = topo_common_ancestor(a, b);
	int up = topo_steps_up(a, meeting), down = topo_steps_up(b, meeting);

	if (!hwloc_obj_type_is_io(meeting->type))
		return;
	gap->bridges = up + down;
	/* A switch is two bridges deep: its upstream port, then a port for each device. */
	if (on_one_card(a, b) || (!topo_is_host_bridge(meeting) && up <= 2 && down <= 2))
		gap->level = TACK_TOPO_PIX;
	else
		gap->level = TACK_TOPO_PXB;
}

struct topo_gap
topo_measure(const struct tack_topo *topo, const struct topo_position *from,
	     const struct topo_position *to)
{
	struct topo_gap gap = {
		.level = TACK_TOPO_SYS,
		.latency = INT_MAX,
		.steps =
			topo_steps_up(from->parent, topo_common_ancestor(from->parent, to->parent)),
	};
	unsigned int n = topo->n_nodes;

	for (unsigned int i = 0; i < n; i++) {
		if (!from->home[i])
			continue;
		/* The node set adds memory without CPUs that hangs beside the device or above it.
		 */
		if (to->home[i] ||
		    (hwloc_bitmap_iszero(topo->nodes[i].cpus) &&
		     hwloc_bitmap_isset(to->parent->nodeset, topo->nodes[i].info.number)))
			gap.level = TACK_TOPO_PHB;
		for (unsigned int j = 0; j < n; j++)
			if (to->home[j] && topo->latency[i * n + j] < gap.latency)
				gap.latency = topo->latency[i * n + j];
	}
	if (from->pci != NULL && to->pci != NULL)
		measure_pcie(from->pci, to->pci, &gap);
	return gap;
}

int
topo_compare_gaps(const struct topo_gap *a, const struct topo_gap *b)
{
	if (a->level != b->level)
		return (int)a->level - (int)b->level;
	if (a->latency != b->latency)
		return a->latency - b->latency;
	return a->steps != b->steps ? a->steps - b->steps : a->bridges - b->bridges;
}

int
tack_topo_distance(const struct tack_topo *topo, const struct tack_topo_anchor *anchor,
		   unsigned int nic)
{
	struct topo_position position;

	if (nic >= topo->n_nics || topo_locate_anchor(topo, anchor, &position, NULL) != 0)
		return -ENOENT;
	return topo_measure(topo, &position, &topo->nics[nic].position).level;
}
