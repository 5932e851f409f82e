/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Tack's part in DPDK's telemetry. Any thread may call it. */

#ifndef TACK_TELEMETRY_H
#define TACK_TELEMETRY_H

#include <rte_telemetry.h>

void tack_telemetry_register(void);
/* Copies as much of a text as fits, in the form that telemetry can carry. Returns the rest. */
const char *tack_telemetry_text(char out[RTE_TEL_MAX_STRING_LEN], const char *text);

#endif /* TACK_TELEMETRY_H */
