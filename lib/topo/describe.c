/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Draws a machine for people: a tree of what matters to a NIC's position, and tables. Reads only.
 */

#include <string.h>

#include "topo_private.h"

#define MAX_INDENT 160
#define COLUMNS 8
#define BRANCH_WIDTH 4

struct canvas {
	const struct tack_topo *topo;
	FILE *out;
	char indent[MAX_INDENT + BRANCH_WIDTH + 1];
};

static hwloc_obj_t
nic_holder(const struct topo_nic *nic)
{
	return nic->position.pci != NULL ? nic->position.pci : nic->position.parent;
}

/* Memory first, then devices, then the smaller parts. */
static hwloc_obj_t
next_child(hwloc_obj_t parent, hwloc_obj_t previous)
{
	if (previous != NULL && previous->next_sibling != NULL)
		return previous->next_sibling;
	if (previous == NULL && parent->memory_first_child != NULL)
		return parent->memory_first_child;
	if ((previous == NULL || hwloc_obj_type_is_memory(previous->type)) &&
	    parent->io_first_child != NULL)
		return parent->io_first_child;
	return previous == NULL || !hwloc_obj_type_is_normal(previous->type) ? parent->first_child
									     : NULL;
}

/* Whether an object with these lines below it gets one itself; if not, they move up. */
static bool
has_line(hwloc_obj_t object, unsigned int below)
{
	if (object->type == HWLOC_OBJ_NUMANODE || topo_is_gpu(object))
		return true;
	if (topo_is_host_bridge(object) || object->type == HWLOC_OBJ_PACKAGE)
		return below > 0;
	if (object->type == HWLOC_OBJ_BRIDGE)
		return below > 1 && object->io_first_child != NULL &&
		       object->io_first_child->type == HWLOC_OBJ_BRIDGE;
	return below > 1 && hwloc_obj_type_is_normal(object->type) && object->memory_arity > 0;
}

static unsigned int
lines_below(const struct tack_topo *topo, hwloc_obj_t object)
{
	unsigned int lines = 0;

	for (unsigned int i = 0; i < topo->n_nics; i++)
		lines += nic_holder(&topo->nics[i]) == object;
	for (hwloc_obj_t child = NULL; (child = next_child(object, child)) != NULL;) {
		unsigned int below = lines_below(topo, child);

		lines += has_line(child, below) ? 1 : below;
	}
	return lines;
}

static void
label_node(const struct canvas *canvas, unsigned int number)
{
	const struct tack_topo_node *node =
		tack_topo_node(canvas->topo, topo_node_index(canvas->topo, number));

	fprintf(canvas->out, "node %u: %s%s, %.1f GiB\n", number,
		node->cpus[0] != '\0' ? "CPUs " : "no CPUs", node->cpus,
		(double)node->memory / (1 << 30));
}

static void
label_object(const struct canvas *canvas, hwloc_obj_t object)
{
	char pci[TACK_TOPO_PCI_SIZE];

	if (object->type == HWLOC_OBJ_NUMANODE) {
		label_node(canvas, object->os_index);
	} else if (topo_is_host_bridge(object)) {
		fprintf(canvas->out, "host bridge %04x:%02x\n",
			object->attr->bridge.downstream.pci.domain,
			object->attr->bridge.downstream.pci.secondary_bus);
	} else if (hwloc_obj_type_is_io(object->type)) {
		topo_pci_address(object, pci);
		fprintf(canvas->out, "%s %s\n", topo_is_gpu(object) ? "GPU" : "switch", pci);
	} else if (object->type == HWLOC_OBJ_PACKAGE) {
		fprintf(canvas->out, "package %u\n", object->logical_index);
	} else {
		fputs("group\n", canvas->out);
	}
}

static void
label_nic(FILE *out, const struct tack_topo_nic *nic)
{
	const char *where = nic->pci[0] != '\0' ? nic->pci : "software";

	fprintf(out, "NIC %s (%s", nic->name, strcmp(nic->name, where) != 0 ? where : "no netdev");
	if (nic->netdev[0] != '\0' && strcmp(nic->netdev, nic->name) != 0)
		fprintf(out, ", %s", nic->netdev);
	for (unsigned int kind = 1; kind <= nic->kinds; kind <<= 1)
		if ((nic->kinds & kind) != 0)
			fprintf(out, ", %s", tack_topo_kind_name(kind));
	if (nic->primary[0] != '\0')
		fprintf(out, ", silent half of %s", nic->primary);
	fprintf(out, "%s)\n", nic->down ? ", down" : "");
}

static void
draw_branch(const struct canvas *canvas, unsigned int *left)
{
	fprintf(canvas->out, "%s%s", canvas->indent, --*left > 0 ? "|-- " : "`-- ");
}

/* Draws the lines below an object. Left counts those still to come at this indentation. */
static void
draw_below(struct canvas *canvas, hwloc_obj_t object, unsigned int *left)
{
	const struct tack_topo *topo = canvas->topo;
	size_t width = strlen(canvas->indent);

	for (hwloc_obj_t child = NULL; (child = next_child(object, child)) != NULL;) {
		unsigned int below = lines_below(topo, child);

		if (has_line(child, below)) {
			draw_branch(canvas, left);
			label_object(canvas, child);
			if (width < MAX_INDENT)
				strcpy(canvas->indent + width, *left > 0 ? "|   " : "    ");
			draw_below(canvas, child, &below);
			canvas->indent[width] = '\0';
		} else if (below > 0) {
			draw_below(canvas, child, left);
		}
	}
	for (unsigned int i = 0; i < topo->n_nics; i++) {
		if (nic_holder(&topo->nics[i]) != object)
			continue;
		draw_branch(canvas, left);
		label_nic(canvas->out, &topo->nics[i].info);
	}
}

/* The anchors of the table are the nodes, then the GPUs. */
static struct tack_topo_anchor
column_anchor(const struct tack_topo *topo, unsigned int column, char *title)
{
	struct tack_topo_anchor anchor = { .type = TACK_TOPO_NODE };

	if (column >= topo->n_nodes) {
		anchor = topo->gpus[column - topo->n_nodes];
		strcpy(title, anchor.pci + (strncmp(anchor.pci, "0000:", 5) == 0 ? 5 : 0));
	} else {
		anchor.number = topo->nodes[column].info.number;
		snprintf(title, TACK_TOPO_PCI_SIZE, "node %u", anchor.number);
	}
	return anchor;
}

static void
draw_nic_table(const struct tack_topo *topo, FILE *out, unsigned int first, unsigned int end)
{
	char title[TACK_TOPO_PCI_SIZE];
	int width = 0;

	for (unsigned int i = 0; i < topo->n_nics; i++)
		if ((int)strlen(topo->nics[i].info.name) > width)
			width = strlen(topo->nics[i].info.name);
	fprintf(out, "\n%*s", width, "");
	for (unsigned int column = first; column < end; column++) {
		column_anchor(topo, column, title);
		fprintf(out, "  %s", title);
	}
	for (unsigned int i = 0; i < topo->n_nics; i++) {
		fprintf(out, "\n%-*s", width, topo->nics[i].info.name);
		for (unsigned int column = first; column < end; column++) {
			struct tack_topo_anchor anchor = column_anchor(topo, column, title);

			fprintf(out, "  %*s", (int)strlen(title),
				tack_topo_level_name(tack_topo_distance(topo, &anchor, i)));
		}
	}
	fputc('\n', out);
}

static void
draw_node_table(const struct tack_topo *topo, FILE *out)
{
	fputs("\nRelative latency between nodes\n\n    ", out);
	for (unsigned int to = 0; to < topo->n_nodes; to++)
		fprintf(out, " %4u", topo->nodes[to].info.number);
	for (unsigned int from = 0; from < topo->n_nodes; from++) {
		fprintf(out, "\n%4u", topo->nodes[from].info.number);
		for (unsigned int to = 0; to < topo->n_nodes; to++)
			fprintf(out, " %4d", topo->latency[from * topo->n_nodes + to]);
	}
	fputc('\n', out);
}

void
tack_topo_describe(const struct tack_topo *topo, FILE *out)
{
	struct canvas canvas = { .topo = topo, .out = out };
	hwloc_obj_t root = hwloc_get_root_obj(topo->hwloc);
	unsigned int left = lines_below(topo, root), columns = topo->n_nodes + topo->n_gpus;

	fputs("machine\n", out);
	draw_below(&canvas, root, &left);
	if (topo->n_nodes > 1)
		draw_node_table(topo, out);
	if (topo->n_nics == 0)
		return;
	fprintf(out,
		"\nDistance from each node%s (pix: one switch, pxb: one host bridge, "
		"phb: one node, sys: further)\n",
		topo->n_gpus > 0 ? " and GPU" : "");
	for (unsigned int first = 0; first < columns; first += COLUMNS)
		draw_nic_table(topo, out, first,
			       first + COLUMNS < columns ? first + COLUMNS : columns);
}
