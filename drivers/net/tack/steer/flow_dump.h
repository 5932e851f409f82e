/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What `flow dump` shows. The caller holds the port's lock. */

#ifndef TACK_FLOW_DUMP_H
#define TACK_FLOW_DUMP_H

#include "tack_port.h"

/* The rule in that slot, or with TACK_NO_RULE all. */
void tack_flow_dump(struct tack_port *port, uint32_t only, FILE *file);

#endif /* TACK_FLOW_DUMP_H */
