/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What the files of lib/topo share. Only loading writes to these structures. */

#ifndef TOPO_PRIVATE_H
#define TOPO_PRIVATE_H

#include <hwloc.h>

#include "topo_text.h"

#define TOPO_LOCAL_LATENCY 10

/* Where an anchor or a NIC is. */
struct topo_position {
	hwloc_obj_t pci;		/* NULL unless it is in the PCIe tree. */
	hwloc_obj_t parent;		/* The nearest object that is neither I/O nor memory. */
	bool home[TACK_TOPO_MAX_NODES]; /* Its own nodes, by index. */
};

struct topo_node {
	struct tack_topo_node info;
	hwloc_obj_t object;
	hwloc_bitmap_t cpus; /* Those that have no nearer node. */
	char *cpu_list;
};

struct topo_nic {
	struct tack_topo_nic info;
	struct topo_position position;
	char card[TACK_TOPO_NAME_SIZE]; /* Its system image GUID, or empty. */
	bool hidden;			/* This process cannot open its verbs device. */
};

struct tack_topo {
	hwloc_topology_t hwloc;
	struct topo_node *nodes;
	struct topo_nic *nics;
	struct tack_topo_anchor *gpus;
	int *latency; /* n_nodes by n_nodes, by index. */
	unsigned int n_nodes;
	unsigned int n_nics;
	unsigned int n_gpus;
};

/* A distance in full. Within a level, the members decide in this order; less is nearer. */
struct topo_gap {
	enum tack_topo_level level;
	int latency;
	int steps;   /* Up the machine's tree, from the anchor to what holds both. */
	int bridges; /* On the way between two devices under one host bridge. */
};

/* tree.c */
int topo_steps_up(hwloc_obj_t object, hwloc_obj_t ancestor);
hwloc_obj_t topo_common_ancestor(hwloc_obj_t a, hwloc_obj_t b);
void topo_locate_object(const struct tack_topo *topo, hwloc_obj_t object,
			struct topo_position *position);

/* nodes.c */
int topo_find_nodes(struct tack_topo *topo, struct tack_topo_error *error);
int topo_node_index(const struct tack_topo *topo, unsigned int number);

/* devices.c */
int topo_find_devices(struct tack_topo *topo, struct tack_topo_error *error);
bool topo_nic_has_name(const struct topo_nic *nic, const char *name);
bool topo_is_gpu(hwloc_obj_t object);
void topo_pci_address(hwloc_obj_t object, char *pci);
hwloc_obj_t topo_find_pci(const struct tack_topo *topo, const char *address);

/* multi_pf.c */
void topo_find_silent(struct tack_topo *topo);

/* distance.c */
int topo_locate_anchor(const struct tack_topo *topo, const struct tack_topo_anchor *anchor,
		       struct topo_position *position, struct tack_topo_error *error);
struct topo_gap topo_measure(const struct tack_topo *topo, const struct topo_position *from,
			     const struct topo_position *to);
int topo_compare_gaps(const struct topo_gap *a, const struct topo_gap *b);

static inline bool
topo_is_host_bridge(hwloc_obj_t object)
{
	return object->type == HWLOC_OBJ_BRIDGE &&
	       object->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_HOST;
}

#endif
