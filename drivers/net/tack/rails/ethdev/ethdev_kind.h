/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The name of the rail over another DPDK port, for the table of rails. Constant data. */

#ifndef TACK_ETHDEV_KIND_H
#define TACK_ETHDEV_KIND_H

#include "rail.h"

#define ETHDEV_NAME_HELP "port=<name>"

static const struct tack_rail_kind tack_ethdev_kind = {
	.name = "port",
	.starts_promiscuous = true,
	.has_queue_nodes = true,
	.has_own_driver = true,
};

extern const struct tack_rail_ops tack_ethdev_rail;

#endif /* TACK_ETHDEV_KIND_H */
