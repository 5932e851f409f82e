/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The life of a topology: one thread loads it and one frees it. */

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <sys/eventfd.h>

#include "topo_private.h"

#define SPARE_DESCRIPTORS 6

int
tack_topo_check_descriptors(struct tack_topo_error *error)
{
	int spare[SPARE_DESCRIPTORS], count = 0, ret = 0;

	while (count < SPARE_DESCRIPTORS && (spare[count] = eventfd(0, EFD_CLOEXEC)) >= 0)
		count++;
	if (count < SPARE_DESCRIPTORS)
		ret = TOPO_FAIL(error, errno, "cannot look for devices: %s%s", strerror(errno),
				errno == EMFILE ? "; raise ulimit -n" : "");
	while (count > 0)
		close(spare[--count]);
	return ret;
}

static int
prepare(hwloc_topology_t *hwloc, struct tack_topo_error *error)
{
	if (hwloc_topology_init(hwloc) != 0)
		return TOPO_FAIL(error, ENOMEM, "out of memory");
	/* Any PCI device can be an anchor, and a cpuset must not hide a node. */
	hwloc_topology_set_io_types_filter(*hwloc, HWLOC_TYPE_FILTER_KEEP_ALL);
	hwloc_topology_set_flags(*hwloc, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED |
						 HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
	return 0;
}

static int
read_machine(hwloc_topology_t hwloc, struct tack_topo_error *error)
{
	/* These start GPU runtimes or contact displays, and add nothing that is used here. */
	static const char *const unwanted[] = {
		"cuda", "gl", "levelzero", "nvml", "opencl", "rsmi"
	};
	int ret = tack_topo_check_descriptors(error);

	if (ret != 0)
		return ret;
	for (size_t i = 0; i < sizeof(unwanted) / sizeof(unwanted[0]); i++)
		hwloc_topology_set_components(hwloc, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
					      unwanted[i]);
	if (hwloc_topology_load(hwloc) != 0)
		return TOPO_FAIL(error, EIO, "hwloc cannot read this machine: %s", strerror(errno));
	return 0;
}

static int
read_xml(hwloc_topology_t hwloc, const struct tack_topo_xml *xml, struct tack_topo_error *error)
{
	if (hwloc_topology_set_xmlbuffer(hwloc, xml->text, xml->length + 1) != 0 ||
	    hwloc_topology_load(hwloc) != 0)
		return TOPO_FAIL(error, EBADMSG, "hwloc refuses the XML");
	return 0;
}

int
tack_topo_load(struct tack_topo **topo, const struct tack_topo_xml *xml,
	       struct tack_topo_error *error)
{
	struct tack_topo *loaded = calloc(1, sizeof(*loaded));
	int ret;

	*topo = NULL;
	if (loaded == NULL)
		return TOPO_FAIL(error, ENOMEM, "out of memory");
	ret = prepare(&loaded->hwloc, error);
	if (ret == 0)
		ret = xml == NULL ? read_machine(loaded->hwloc, error)
				  : read_xml(loaded->hwloc, xml, error);
	if (ret == 0)
		ret = topo_find_nodes(loaded, error);
	if (ret == 0)
		ret = topo_find_devices(loaded, error);
	if (ret != 0) {
		tack_topo_free(loaded);
		return ret;
	}
	topo_find_silent(loaded);
	*topo = loaded;
	return 0;
}

void
tack_topo_free(struct tack_topo *topo)
{
	if (topo == NULL)
		return;
	for (unsigned int i = 0; i < topo->n_nodes; i++) {
		hwloc_bitmap_free(topo->nodes[i].cpus);
		free(topo->nodes[i].cpu_list);
	}
	if (topo->hwloc != NULL)
		hwloc_topology_destroy(topo->hwloc);
	free(topo->nodes);
	free(topo->nics);
	free(topo->gpus);
	free(topo->latency);
	free(topo);
}
