/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Registers the trace points, when the driver is loaded. */

#include <rte_trace_point_register.h>

#include "trace.h"

RTE_TRACE_POINT_REGISTER(tack_trace_rung, pmd.net.tack.rung)
RTE_TRACE_POINT_REGISTER(tack_trace_link, pmd.net.tack.link)
