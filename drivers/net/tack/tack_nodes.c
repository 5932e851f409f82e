/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What the probe asks of the machine's topology: the NICs of nic=auto, and each rail's distance. */

#include <ethdev_driver.h>
#include <rte_string_fns.h>

#include "tack_claim.h"
#include "tack_place.h"

/* On the scale of firmware's distances between nodes, for where it gives none. */
#define SAME_NODE 10
#define UNKNOWN_NODE 15
#define OTHER_NODE 20

static struct tack_topo_rules
rules_of(const struct tack_devargs *args)
{
	struct tack_topo_rules rules = {
		.merge = args->merge,
		.kinds = TACK_TOPO_CONNECTX | TACK_TOPO_ETHERNET,
		.allow = args->allow[0] != '\0' ? args->allow : NULL,
		.block = args->block[0] != '\0' ? args->block : NULL,
		.n_groups = args->group_count,
	};

	for (unsigned int i = 0; i < args->group_count; i++)
		rules.groups[i] = args->groups[i];
	return rules;
}

/* The rail that is this NIC, or -1. */
static int
rail_of_nic(const struct tack_devargs *args, const struct tack_topo *topo, unsigned int nic)
{
	for (unsigned int i = 0; i < args->rail_count; i++)
		if (args->rails[i].kind == args->auto_kind &&
		    tack_topo_find_nic(topo, args->rails[i].name) == (int)nic)
			return (int)i;
	return -1;
}

/* A port of this process, such as one that DPDK's own driver has probed, or NULL. */
static const char *
port_with_interface(unsigned int if_index)
{
	for (uint16_t id = 0; id < RTE_MAX_ETHPORTS; id++) {
		const struct rte_eth_dev *dev = &rte_eth_devices[id];
		struct rte_eth_dev_info info;

		if (dev->state == RTE_ETH_DEV_ATTACHED && dev->dev_ops != &tack_primary_ops &&
		    rte_eth_dev_info_get(id, &info) == 0 && info.if_index == if_index)
			return dev->data->name;
	}
	return NULL;
}

static int
examine(const struct tack_rail_ops *ops, const char *name, struct tack_topo_error *why)
{
	unsigned int if_index;
	int claim, ret = ops->vet(name, &if_index, why);
	const char *other;

	if (ret != 0)
		return ret;
	other = port_with_interface(if_index);
	if (other != NULL) {
		snprintf(why->text, sizeof(why->text), "port %s has it", other);
		return -EBUSY;
	}
	ret = tack_claim_take(if_index, &claim);
	tack_claim_release(&claim);
	if (ret != 0)
		rte_strscpy(why->text, ret == -EBUSY ? "another port has it" : strerror(-ret),
			    sizeof(why->text));
	return ret;
}

struct vetting {
	const struct tack_devargs *args;
	const struct tack_topo *topo;
	struct tack_verdict *verdicts;
};

/* A NIC that the port also names stays its node's choice. */
static int
vet(const struct tack_topo_nic *nic, void *context, struct tack_topo_error *why)
{
	const struct vetting *vetting = context;
	int index = tack_topo_find_nic(vetting->topo, nic->name);
	struct tack_verdict *verdict = &vetting->verdicts[index];

	if (!verdict->given && rail_of_nic(vetting->args, vetting->topo, index) < 0)
		verdict->error =
			examine(tack_kinds[vetting->args->auto_kind].ops, nic->name, &verdict->why);
	verdict->given = true;
	*why = verdict->why;
	return verdict->error;
}

int
tack_nodes_choose_nics(struct tack_port *port, const struct tack_topo *topo,
		       struct tack_verdict *verdicts)
{
	struct tack_devargs *args = &port->args;
	struct tack_topo_rules rules = rules_of(args);
	struct tack_topo_choice choices[TACK_MAX_RAILS];
	struct tack_topo_error error;
	int count;

	rules.vet = vet;
	rules.context = &(struct vetting){ args, topo, verdicts };
	count = tack_topo_plan(topo, &rules, choices, TACK_MAX_RAILS - args->rail_count, &error);
	if (count < 0) {
		TACK_PORT_LOG(ERR, port, "nic=auto: %s", error.text);
		return count;
	}
	for (int i = 0; i < count; i++) {
		const struct tack_topo_nic *nic = tack_topo_nic(topo, choices[i].nic);
		struct tack_rail_spec *spec = &args->rails[args->rail_count];

		if (rail_of_nic(args, topo, choices[i].nic) >= 0)
			continue;
		spec->kind = args->auto_kind;
		/* A group belongs to its node, wherever its NICs are plugged in. */
		spec->node = args->group_count > 0 ? (int)choices[i].node : nic->node;
		rte_strscpy(spec->name, nic->name, sizeof(spec->name));
		args->rail_count++;
	}
	return 0;
}

int
tack_nodes_load(const struct tack_port *port, struct tack_topo **topo)
{
	struct tack_topo_error error;
	int ret;

	*topo = NULL;
	if (!port->args.auto_nics && port->args.rail_count == 1)
		return 0;
	ret = tack_topo_load(topo, NULL, &error);
	if (ret == 0)
		return 0;
	*topo = NULL;
	if (port->args.auto_nics) {
		TACK_PORT_LOG(ERR, port, "nic=auto: %s", error.text);
		return ret;
	}
	TACK_PORT_LOG(WARNING, port, "all other nodes count as equally far: %s", error.text);
	return 0;
}

static uint8_t
distance(const struct tack_topo *topo, int from, int to)
{
	int known;

	if (from == SOCKET_ID_ANY || to == SOCKET_ID_ANY)
		return UNKNOWN_NODE;
	if (from == to)
		return SAME_NODE;
	known = topo != NULL ? tack_topo_node_distance(topo, from, to) : -ENOENT;
	if (known < 0)
		return OTHER_NODE;
	return known <= SAME_NODE ? SAME_NODE + 1 : RTE_MIN(known, UINT8_MAX);
}

static uint8_t
nearest_rails(const struct tack_port *port, const struct tack_node_view *view)
{
	unsigned int nearest = tack_nearest_rail(view, RTE_BIT32(port->rail_count) - 1, 0);
	uint8_t rails = 0;

	for (unsigned int i = 0; i < port->rail_count; i++)
		if (view->distances[i] == view->distances[nearest])
			rails |= RTE_BIT32(i);
	return rails;
}

/*
 * policy=local keeps to the nearest rails. round_robin takes all that the user has named, or with
 * merge=sys all that there are; otherwise nic=auto and merge= mean those of the nearest node.
 */
static bool
deals_over_all(const struct tack_devargs *args)
{
	if (args->policy != TACK_TOPO_ROUND_ROBIN || args->group_count > 0)
		return false;
	return args->merge == TACK_TOPO_SYS || (!args->auto_nics && !args->merge_given);
}

void
tack_nodes_survey(struct tack_port *port, const struct tack_topo *topo)
{
	for (int node = SOCKET_ID_ANY; node < TACK_MAX_NODES; node++) {
		struct tack_node_view *view = &port->views[1 + node];

		for (unsigned int i = 0; i < port->rail_count; i++)
			view->distances[i] = distance(topo, node, port->rails[i].rail.node);
		view->chosen = deals_over_all(&port->args) ? RTE_BIT32(port->rail_count) - 1
							   : nearest_rails(port, view);
	}
}
