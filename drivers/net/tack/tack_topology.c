/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What the probe asks of the machine's topology: the NICs of nic=auto, and each rail's distance. It
 * runs on the probing thread. A build with only the link leaves it out.
 */

#include <ethdev_driver.h>
#include <rte_string_fns.h>

#include "tack_claim.h"
#include "tack_node.h"
#include "tack_rails.h"
#include "tack_topology.h"

/* Whether nic=auto may take a NIC. */
struct verdict {
	bool given;
	int error;
	struct tack_topo_error why;
};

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
	for (uint16_t id = 0; if_index != 0 && id < RTE_MAX_ETHPORTS; id++) {
		const struct rte_eth_dev *dev = &rte_eth_devices[id];
		struct rte_eth_dev_info info;

		if (dev->state == RTE_ETH_DEV_ATTACHED && rte_eth_dev_info_get(id, &info) == 0 &&
		    info.if_index == if_index)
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
	struct verdict *verdicts;
};

/* A NIC that the port also names stays its node's choice. */
static int
vet(const struct tack_topo_nic *nic, void *context, struct tack_topo_error *why)
{
	const struct vetting *vetting = context;
	int index = tack_topo_find_nic(vetting->topo, nic->name);
	struct verdict *verdict = &vetting->verdicts[index];

	if (!verdict->given && rail_of_nic(vetting->args, vetting->topo, index) < 0)
		verdict->error =
			examine(tack_kinds[vetting->args->auto_kind].ops, nic->name, &verdict->why);
	verdict->given = true;
	*why = verdict->why;
	return verdict->error;
}

/* Adds the rails of nic=auto to port->args. Gives each NIC that it considers a verdict, once. */
static int
choose_nics(struct tack_port *port, const struct tack_topo *topo, struct verdict *verdicts)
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

/* Says of each rail that nic=auto has chosen whether it stands in for a silent function. */
static void
note_multi_pf(struct tack_port *port, const struct tack_topo *topo, unsigned int first)
{
	char text[TACK_TOPO_TEXT_SIZE];

	for (unsigned int i = first; i < port->rail_count; i++) {
		struct tack_rail *rail = &port->rails[i].rail;
		int silent = tack_topo_silent_partner(topo, tack_topo_find_nic(topo, rail->name));

		if (silent < 0)
			continue;
		tack_topo_explain_silent(topo, silent, text);
		rte_strscpy(rail->note, text, sizeof(rail->note));
	}
}

/* Another process may take a NIC between its choice and its opening; then it chooses again. */
static int
open_chosen(struct tack_port *port, const struct tack_topo *topo)
{
	struct tack_devargs *args = &port->args;
	const unsigned int named = args->rail_count;
	struct verdict *verdicts = calloc(tack_topo_nic_count(topo) + 1, sizeof(*verdicts));
	int ret = -ENOMEM;

	if (verdicts == NULL)
		TACK_PORT_LOG(ERR, port, "nic=auto: out of memory");
	while (verdicts != NULL && (ret = choose_nics(port, topo, verdicts)) == 0) {
		ret = tack_rails_open(port);
		if (ret != -EBUSY || args->group_count > 0)
			break;
		verdicts[tack_topo_find_nic(topo, args->rails[port->rail_count].name)] =
			(struct verdict){ true, ret, { "another port has it" } };
		tack_rails_close(port, named);
		args->rail_count = named;
	}
	free(verdicts);
	if (ret == 0)
		note_multi_pf(port, topo, named);
	return ret;
}

int
tack_topology_apply(struct tack_port *port)
{
	struct tack_topo_error error;
	struct tack_topo *topo;
	int ret = tack_topo_load(&topo, NULL, &error);

	if (ret != 0 && port->args.auto_nics) {
		TACK_PORT_LOG(ERR, port, "nic=auto: %s", error.text);
		return ret;
	}
	if (ret != 0)
		TACK_PORT_LOG(WARNING, port, "all other nodes count as equally far: %s",
			      error.text);
	ret = port->args.auto_nics ? open_chosen(port, topo) : 0;
	if (ret == 0)
		tack_views_fill(port, topo != NULL ? tack_topo_node_distance : NULL, topo);
	tack_topo_free(topo);
	return ret;
}
