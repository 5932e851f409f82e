/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * The machine's NUMA nodes, as hwloc (an XML file) and DPDK (sysfs) see them. The real CPUs are
 * dealt to the nodes in turn; where they run out, hwloc is shown made-up ones.
 */
#include <sched.h>
#include <unistd.h>

#include "launcher.h"

#define ALL_NODES (-1)

static int nodes, cpus;

/* hwloc writes a set as 32-bit words, the highest first. */
static void
sets_write(FILE *xml, int node, int only_cpu)
{
	static const char *const prefixes[] = { "", "complete_" };

	for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
		fprintf(xml, " %scpuset=\"", prefixes[i]);
		for (int word = (cpus - 1) / 32; word >= 0; word--) {
			uint32_t bits = 0;

			for (int cpu = word * 32; cpu < MIN(cpus, word * 32 + 32); cpu++)
				if ((node == ALL_NODES || cpu % nodes == node) &&
				    (only_cpu < 0 || cpu == only_cpu))
					bits |= 1u << cpu % 32;
			fprintf(xml, "0x%08x%s", bits, word > 0 ? "," : "\"");
		}
		fprintf(xml, " %snodeset=\"0x%08x\"", prefixes[i],
			node == ALL_NODES ? (1u << nodes) - 1 : 1u << node);
	}
}

static void
object_open(FILE *xml, const char *type, int node, int cpu)
{
	fprintf(xml, "<object type=\"%s\" os_index=\"%d\"", type, cpu >= 0 ? cpu : MAX(node, 0));
	sets_write(xml, node, cpu);
	fputs(">\n", xml);
}

static void
card_write(FILE *xml, int card)
{
	fprintf(xml,
		"<object type=\"Bridge\" bridge_type=\"0-1\" depth=\"0\""
		" bridge_pci=\"0000:[%02x-%02x]\">\n",
		PCI_BUS_BASE + card, PCI_BUS_BASE + card);
	for (int n = card; n < (int)state->settings.functions; n++) {
		if (card_of(&state->function[n]) != card)
			continue;
		fprintf(xml,
			"<object type=\"PCIDev\" pci_busid=\"" PCI_ADDRESS_FORMAT "\""
			" pci_type=\"0200 [%04x:%04x] [%04x:0007] 00\""
			" pci_link_speed=\"15.753846\">\n",
			PCI_ADDRESS(&state->function[n]), VENDOR_ID, device_id(), VENDOR_ID);
		if (!is_silent(&state->function[n]))
			fprintf(xml,
				"<object type=\"OSDev\" name=\"" NETDEV_PREFIX "%d\""
				" osdev_type=\"2\"/>\n",
				n);
		fprintf(xml,
			"<object type=\"OSDev\" name=\"mlx5_%d\" osdev_type=\"3\">\n"
			"<info name=\"SysImageGUID\" value=\"" GUID_FORMAT "\"/>\n"
			"</object>\n</object>\n",
			n, image_of(&state->function[n]));
	}
	fputs("</object>\n", xml);
}

/* A GPU, and beside it the device through which every function can reach its memory. */
static void
data_direct_write(FILE *xml)
{
	fprintf(xml,
		"<object type=\"Bridge\" bridge_type=\"0-1\" depth=\"0\""
		" bridge_pci=\"0000:[%02x-%02x]\">\n"
		"<object type=\"PCIDev\" pci_busid=\"0000:%02x:00.0\""
		" pci_type=\"0302 [10de:2901] [10de:0000] 00\"/>\n"
		"<object type=\"PCIDev\" pci_busid=\"0000:%02x:00.0\""
		" pci_type=\"0801 [%04x:2100] [%04x:0007] 00\"/>\n</object>\n",
		GPU_BUS, DIRECT_BUS, GPU_BUS, DIRECT_BUS, VENDOR_ID, VENDOR_ID);
}

static void
node_write(FILE *xml, int node)
{
	object_open(xml, "Package", node, -1);
	object_open(xml, "NUMANode", node, -1);
	fputs("</object>\n", xml);
	for (int cpu = node; cpu < cpus; cpu += nodes) {
		char path[64];

		object_open(xml, "Core", node, cpu);
		object_open(xml, "PU", node, cpu);
		fputs("</object>\n</object>\n", xml);
		snprintf(path, sizeof(path), "sys/devices/system/node/node%d/cpu%d", node, cpu);
		tree_close(tree_open(path));
	}
	for (int i = 0; i < (int)state->settings.functions; i++)
		if (state->function[i].node == node && card_of(&state->function[i]) == i)
			card_write(xml, i);
	if (state->settings.data_direct && node == nodes - 1)
		data_direct_write(xml);
	fputs("</object>\n", xml);
}

void
topology_write(void)
{
	FILE *xml = tree_open("topology.xml");

	for (uint32_t i = 0; i < state->settings.functions; i++)
		nodes = MAX(nodes, state->function[i].node + 1);
	cpus = MAX(sysconf(_SC_NPROCESSORS_CONF), nodes);
	fputs("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
	      "<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n<topology version=\"2.0\">\n",
	      xml);
	object_open(xml, "Machine", ALL_NODES, -1);
	for (int node = 0; node < nodes; node++)
		node_write(xml, node);
	fputs("</object>\n</topology>\n", xml);
	tree_close(xml);
}
