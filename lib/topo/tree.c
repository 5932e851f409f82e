/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Where an object is in hwloc's tree. It only reads, so any thread may call it. */

#include "topo_private.h"

int
topo_steps_up(hwloc_obj_t object, hwloc_obj_t ancestor)
{
	int steps = 0;

	for (; object != ancestor; object = object->parent)
		steps++;
	return steps;
}

/* hwloc's own helper does not take I/O or memory objects. */
hwloc_obj_t
topo_common_ancestor(hwloc_obj_t a, hwloc_obj_t b)
{
	int deeper = topo_steps_up(a, NULL) - topo_steps_up(b, NULL);

	for (; deeper > 0 && a != NULL; deeper--)
		a = a->parent;
	for (; deeper < 0 && b != NULL; deeper++)
		b = b->parent;
	while (a != b && a != NULL && b != NULL) {
		a = a->parent;
		b = b->parent;
	}
	return a;
}

/* The nodes of the parent's CPUs or, if they have none, whatever memory is nearest. */
static void
find_home(const struct tack_topo *topo, struct topo_position *position)
{
	bool found = false;

	for (unsigned int i = 0; i < topo->n_nodes; i++) {
		position->home[i] =
			hwloc_bitmap_intersects(topo->nodes[i].cpus, position->parent->cpuset);
		found |= position->home[i];
	}
	for (hwloc_obj_t above = position->parent; !found && above != NULL; above = above->parent)
		for (unsigned int i = 0; i < topo->n_nodes; i++) {
			position->home[i] =
				hwloc_bitmap_isset(above->nodeset, topo->nodes[i].info.number);
			found |= position->home[i];
		}
}

void
topo_locate_object(const struct tack_topo *topo, hwloc_obj_t object, struct topo_position *position)
{
	*position = (struct topo_position){
		.pci = hwloc_obj_type_is_io(object->type) ? object : NULL,
		.parent = object,
	};
	while (!hwloc_obj_type_is_normal(position->parent->type))
		position->parent = position->parent->parent;
	if (object->type != HWLOC_OBJ_NUMANODE) {
		find_home(topo, position);
		return;
	}
	for (unsigned int i = 0; i < topo->n_nodes; i++)
		position->home[i] = topo->nodes[i].object == object;
}
