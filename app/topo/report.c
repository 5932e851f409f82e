/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The three reports, as text and as JSON. One thread. */

#include <errno.h>
#include <string.h>

#include <infiniband/verbs.h>
#include <jansson.h>

#include "report.h"

static int
print_json(json_t *value, struct tack_topo_error *error)
{
	if (value == NULL) {
		strcpy(error->text, "out of memory");
		return -ENOMEM;
	}
	json_dumpf(value, stdout, JSON_INDENT(2));
	putchar('\n');
	json_decref(value);
	return 0;
}

static const char *
or_null(const char *text)
{
	return text[0] != '\0' ? text : NULL;
}

static const char *
distance_name(const struct tack_topo *topo, const struct tack_topo_anchor *anchor, unsigned int nic)
{
	return tack_topo_level_name(tack_topo_distance(topo, anchor, nic));
}

static json_t *
nic_json(const struct tack_topo_nic *nic)
{
	json_t *kinds = json_array();

	for (unsigned int kind = 1; kind <= nic->kinds; kind <<= 1)
		if ((nic->kinds & kind) != 0)
			json_array_append_new(kinds, json_string(tack_topo_kind_name(kind)));
	return json_pack("{ss ss? ss? so so sb ss?}", "name", nic->name, "netdev",
			 or_null(nic->netdev), "pci", or_null(nic->pci), "kinds", kinds, "node",
			 nic->node >= 0 ? json_integer(nic->node) : json_null(), "down", nic->down,
			 "primary", or_null(nic->primary));
}

static json_t *
distances_json(const struct tack_topo *topo, const struct tack_topo_anchor *anchor)
{
	json_t *distances = json_object();

	for (unsigned int i = 0; i < tack_topo_nic_count(topo); i++)
		json_object_set_new(distances, tack_topo_nic(topo, i)->name,
				    json_string(distance_name(topo, anchor, i)));
	return distances;
}

static json_t *
node_json(const struct tack_topo *topo, const struct tack_topo_node *node)
{
	struct tack_topo_anchor anchor = { .type = TACK_TOPO_NODE, .number = node->number };
	json_t *latencies = json_array();

	for (unsigned int i = 0; i < tack_topo_node_count(topo); i++)
		json_array_append_new(latencies,
				      json_integer(tack_topo_node_distance(
					      topo, node->number, tack_topo_node_number(topo, i))));
	return json_pack("{si ss sI so so}", "node", node->number, "cpus", node->cpus, "memory",
			 (json_int_t)node->memory, "latencies", latencies, "distances",
			 distances_json(topo, &anchor));
}

static json_t *
machine_json(const struct tack_topo *topo, const char *vdev)
{
	json_t *nodes = json_array(), *nics = json_array(), *gpus = json_array();

	for (unsigned int i = 0; i < tack_topo_node_count(topo); i++)
		json_array_append_new(nodes, node_json(topo, tack_topo_node(topo, i)));
	for (unsigned int i = 0; i < tack_topo_nic_count(topo); i++)
		json_array_append_new(nics, nic_json(tack_topo_nic(topo, i)));
	for (unsigned int i = 0; i < tack_topo_gpu_count(topo); i++) {
		const struct tack_topo_anchor *gpu = tack_topo_gpu(topo, i);

		json_array_append_new(gpus, json_pack("{ss so}", "pci", gpu->pci, "distances",
						      distances_json(topo, gpu)));
	}
	return json_pack("{so so so ss?}", "nodes", nodes, "nics", nics, "gpus", gpus, "vdev",
			 vdev);
}

/* Linux puts the interface's even queues on the first function, and the odd ones on the second. */
static void
print_multi_pf(const struct tack_topo *topo, unsigned int primary)
{
	const struct tack_topo_nic *nic = tack_topo_nic(topo, primary);
	int silent = tack_topo_silent_partner(topo, primary), other_node;
	char text[TACK_TOPO_TEXT_SIZE];

	if (silent < 0)
		return;
	tack_topo_explain_silent(topo, silent, text);
	printf("%s.\n", text);
	other_node = tack_topo_nic(topo, silent)->node;
	if (nic->node >= 0 && other_node >= 0 && other_node != nic->node && is_plain(nic->netdev))
		printf("The kernel has queues on both. To give each lcore one on its own node:\n\n"
		       "  --vdev net_af_xdp0,iface=%s,queue_count=2 "
		       "--vdev 'net_tack0,port=net_af_xdp0@[%d,%d]'\n\n",
		       nic->netdev, nic->node, other_node);
}

static void
print_advice(const struct tack_topo *topo, const struct advice *advice)
{
	printf("\nRecommended port\n\n  --vdev %s\n\n", advice->vdev);
	for (unsigned int i = 0; i < advice->n_rails; i++) {
		const struct tack_topo_nic *nic = tack_topo_nic(topo, advice->rails[i].nic);

		printf("%s serves node %u", nic->name, advice->rails[i].node);
		if ((nic->kinds & TACK_TOPO_CONNECTX) == 0)
			printf("; DPDK's own driver must probe it (-a %s)", nic->pci);
		else if ((nic->kinds & TACK_TOPO_ETHERNET) == 0)
			printf("; it runs InfiniBand, so set its port to Ethernet first");
		printf("%s.\n", nic->down ? "; its link is down" : "");
		print_multi_pf(topo, advice->rails[i].nic);
	}
	if (advice->n_rails > 1)
		puts("NICs under one address need a link aggregation group on the switch.");
}

static int
leave_to_host(const struct tack_topo_nic *nic, void *unused, struct tack_topo_error *why)
{
	(void)unused;
	return tack_topo_host_use(nic->netdev, why);
}

int
report_machine(const struct tack_topo *topo, const struct question *question,
	       struct tack_topo_error *error)
{
	struct tack_topo_rules rules = question->rules;
	struct advice advice;
	int ret;

	if (question->input == NULL)
		rules.vet = leave_to_host;
	ret = advise(topo, &rules, &advice, error);

	if (ret != 0 && ret != -ENODEV && ret != -E2BIG)
		return ret;
	if (question->json)
		return print_json(machine_json(topo, ret == 0 ? advice.vdev : NULL), error);
	tack_topo_describe(topo, stdout);
	if (ret == 0)
		print_advice(topo, &advice);
	else if (tack_topo_nic_count(topo) == 0)
		puts("\nThe machine has no NIC. A shared-memory link needs none:\n\n"
		     "  --vdev net_tack0,link=NAME");
	else
		printf("\nNo port to recommend: %s.\n", error->text);
	return 0;
}

int
report_near(const struct tack_topo *topo, const struct question *question,
	    struct tack_topo_error *error)
{
	unsigned int nics[TACK_TOPO_MAX_NICS];
	int count = tack_topo_select(topo, &question->rules, &question->request, nics,
				     TACK_TOPO_MAX_NICS, error);
	json_t *list;

	if (count < 0)
		return count;
	if (!question->json) {
		for (int i = 0; i < count; i++)
			puts(tack_topo_nic(topo, nics[i])->name);
		return 0;
	}
	list = json_array();
	for (int i = 0; i < count; i++) {
		json_t *nic = nic_json(tack_topo_nic(topo, nics[i]));

		json_object_set_new(
			nic, "distance",
			json_string(distance_name(topo, &question->request.anchor, nics[i])));
		json_array_append_new(list, nic);
	}
	return print_json(list, error);
}

/* Only an open NIC can name its data-direct device. */
static void
ask_nic(const struct tack_topo *topo, const char *name, const struct tack_topo_anchor *memory,
	struct tack_topo_dma *dma)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = NULL;

	errno = ENODEV;
	for (unsigned int i = 0; devices != NULL && devices[i] != NULL; i++)
		if (strcmp(devices[i]->name, name) == 0)
			context = ibv_open_device(devices[i]);
	if (context != NULL) {
		tack_topo_dma_choose(topo, context, memory, dma);
		ibv_close_device(context);
	} else {
		snprintf(dma->reason, sizeof(dma->reason), "cannot open the NIC: %s",
			 strerror(errno));
	}
	if (devices != NULL)
		ibv_free_device_list(devices);
}

int
report_dma(const struct tack_topo *topo, const struct question *question,
	   struct tack_topo_error *error)
{
	struct tack_topo_rules rules = question->rules;
	unsigned int nics[TACK_TOPO_MAX_NICS];
	json_t *list;
	int count;

	rules.kinds |= TACK_TOPO_RDMA;
	count = tack_topo_select(topo, &rules, &question->request, nics, TACK_TOPO_MAX_NICS, error);
	if (count < 0)
		return count;
	list = question->json ? json_array() : NULL;
	for (int i = 0; i < count; i++) {
		struct tack_topo_dma dma = { .reason = "a file does not name data-direct devices" };
		const char *name = tack_topo_nic(topo, nics[i])->name, *path;

		if (question->input == NULL)
			ask_nic(topo, name, &question->request.anchor, &dma);
		path = dma.data_direct ? "data-direct" : "ordinary";
		if (question->json)
			json_array_append_new(list, json_pack("{ss ss ss}", "name", name, "path",
							      path, "reason", dma.reason));
		else
			printf("%s: %s path: %s\n", name, path, dma.reason);
	}
	return question->json ? print_json(list, error) : 0;
}
