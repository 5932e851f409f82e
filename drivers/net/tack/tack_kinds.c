/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The one file of the port that names the rails. Constant data. */

#include <dev_driver.h>

#include "rails/connectx/cx_kind.h"
#include "rails/ethdev/ethdev_kind.h"
#include "rails/link/link_kind.h"
#include "tack_kinds.h"

/* The build sets each TACK_WITH_* to 0 or 1. */
const struct tack_kind_entry tack_kinds[] = {
	{ &tack_link_kind, TACK_WITH_LINK ? &tack_link_rail : NULL },
	{ &tack_connectx_kind, TACK_WITH_CONNECTX ? &tack_connectx_rail : NULL },
	{ &tack_ethdev_kind, TACK_WITH_ETHDEV ? &tack_ethdev_rail : NULL },
};

/* clang-format off */
#define TACK_DEVARGS_HELP \
	LINK_NAME_HELP " " CX_NAME_HELP " " ETHDEV_NAME_HELP " " \
	"inline=auto|never|always|stream|<bytes>|<setting>|[<value>,...] " \
	CX_KEYS_HELP " cqe_comp=0|1 " LINK_KEYS_HELP \
	" rxq_node=[<node>,...] txq_node=[<node>,...] merge=none|pix|pxb|phb|sys " \
	"group=[<device>,...] allow=[<device>,...] block=[<device>,...] " \
	"policy=local|round_robin steer=direct|local|handoff rx_drop=0|1 soft_offloads=1|0 " \
	"mac=<address>"
/* clang-format on */

const char tack_devargs_help[] = TACK_DEVARGS_HELP;

RTE_PMD_REGISTER_PARAM_STRING(net_tack, TACK_DEVARGS_HELP);

/* For dpdk-pmdinfo.py. Only DPDK's own build derives this from the line above. */
static const char pmd_info[] __rte_used = "PMD_INFO_STRING= {\"name\": \"net_tack\", "
					  "\"params\": \"" TACK_DEVARGS_HELP "\", \"pci_ids\": []}";
