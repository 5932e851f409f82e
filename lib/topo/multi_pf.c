/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Multi-PF (Socket Direct) cards. Such a port has a PCI function on each socket. Linux gives the
 * first an interface and makes the second silent: it reaches the network only through the kernel's
 * own queues. Only loading writes.
 */

#include <string.h>

#include "topo_private.h"

/* Virtual functions share their card's GUID too, and often have their interface elsewhere. */
static bool
is_physical(const struct hwloc_pcidev_attr_s *pci)
{
	return pci->device_id != 0xa2d3 && (pci->device_id > 0x101e || pci->device_id % 2 != 0);
}

static bool
may_be_part(const struct topo_nic *nic)
{
	const unsigned int kinds = TACK_TOPO_CONNECTX | TACK_TOPO_ETHERNET;

	return (nic->info.kinds & kinds) == kinds && nic->card[strspn(nic->card, "0:")] != '\0' &&
	       nic->position.pci != NULL && is_physical(&nic->position.pci->attr->pcidev);
}

/* UNCONFIRMED: that they share a GUID, and have the number of their port as their function's. */
static bool
share_a_port(const struct topo_nic *a, const struct topo_nic *b)
{
	return may_be_part(a) && may_be_part(b) && strcmp(a->card, b->card) == 0 &&
	       a->position.pci->attr->pcidev.func == b->position.pci->attr->pcidev.func;
}

void
topo_find_silent(struct tack_topo *topo)
{
	for (unsigned int i = 0; i < topo->n_nics; i++) {
		struct topo_nic *nic = &topo->nics[i];

		for (unsigned int j = 0; nic->info.netdev[0] == '\0' && j < topo->n_nics; j++)
			if (topo->nics[j].info.netdev[0] != '\0' &&
			    share_a_port(nic, &topo->nics[j]))
				strcpy(nic->info.primary, topo->nics[j].info.name);
	}
}

int
tack_topo_silent_partner(const struct tack_topo *topo, unsigned int nic)
{
	for (unsigned int i = 0; i < topo->n_nics; i++)
		if (strcmp(topo->nics[i].info.primary, topo->nics[nic].info.name) == 0)
			return (int)i;
	return -1;
}

void
tack_topo_explain_silent(const struct tack_topo *topo, unsigned int nic,
			 char text[TACK_TOPO_TEXT_SIZE])
{
	const struct tack_topo_nic *silent = &topo->nics[nic].info;

	snprintf(text, TACK_TOPO_TEXT_SIZE,
		 "%.40s and %.40s are one Multi-PF port; only %.40s has an interface and reaches "
		 "the "
		 "network, so it serves both their nodes",
		 silent->primary, silent->name, silent->primary);
}
