/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Recommends a port's rails. No state. */

#include <errno.h>
#include <string.h>

#include "report.h"

/* What makes a good rail, best first. */
static const unsigned int preferences[] = {
	TACK_TOPO_CONNECTX | TACK_TOPO_ETHERNET,
	TACK_TOPO_CONNECTX,
	TACK_TOPO_RDMA | TACK_TOPO_ETHERNET,
	TACK_TOPO_ETHERNET,
};

static unsigned int
nodes_served(const struct tack_topo *topo, const struct advice *advice)
{
	unsigned int served = 0;

	for (unsigned int i = 0; i < tack_topo_node_count(topo); i++) {
		struct tack_topo_anchor node = { .number = tack_topo_node_number(topo, i) };
		bool local = false;

		for (unsigned int rail = 0; rail < advice->n_rails; rail++)
			local |= tack_topo_distance(topo, &node, advice->rails[rail].nic) <
				 TACK_TOPO_SYS;
		served += local;
	}
	return served;
}

bool
is_plain(const char *name)
{
	return name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_.-"
				 "ABCDEFGHIJKLMNOPQRSTUVWXYZ")] == '\0';
}

static void
write_vdev(const struct tack_topo *topo, struct advice *advice)
{
	char *end = stpcpy(advice->vdev, "net_tack0");

	for (unsigned int i = 0; i < advice->n_rails; i++) {
		const struct tack_topo_nic *nic = tack_topo_nic(topo, advice->rails[i].nic);
		bool connectx = (nic->kinds & TACK_TOPO_CONNECTX) != 0;

		end = stpcpy(end, connectx ? ",nic=" : ",port=");
		end = stpcpy(end, connectx && is_plain(nic->name) ? nic->name : nic->pci);
	}
}

static int
check_rails(const struct tack_topo *topo, const struct advice *advice,
	    struct tack_topo_error *error)
{
	for (unsigned int i = 0; i < advice->n_rails; i++) {
		const struct tack_topo_nic *nic = tack_topo_nic(topo, advice->rails[i].nic);

		if ((nic->kinds & (TACK_TOPO_CONNECTX | TACK_TOPO_ETHERNET)) == 0) {
			snprintf(error->text, sizeof(error->text), "%s is no Ethernet NIC",
				 nic->name);
			return -ENODEV;
		}
	}
	return 0;
}

/* Takes the best kind of NIC among those that reach the most nodes. */
int
advise(const struct tack_topo *topo, const struct tack_topo_rules *rules, struct advice *advice,
       struct tack_topo_error *error)
{
	struct tack_topo_rules narrowed = *rules;
	int ret = 0;

	advice->n_rails = 0;
	for (size_t i = 0; i < sizeof(preferences) / sizeof(preferences[0]); i++) {
		struct advice trial;

		narrowed.kinds = rules->kinds | preferences[i];
		ret = tack_topo_plan(topo, &narrowed, trial.rails, MAX_RAILS, error);
		if (ret == -ENODEV)
			continue;
		if (ret < 0)
			break;
		trial.n_rails = ret;
		if (advice->n_rails == 0 || nodes_served(topo, &trial) > nodes_served(topo, advice))
			*advice = trial;
	}
	if (advice->n_rails == 0)
		return ret;
	write_vdev(topo, advice);
	return check_rails(topo, advice, error);
}
