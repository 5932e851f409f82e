/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Registers the trace points, while the driver is loaded. */

#include <rte_trace_point_register.h>

#include "trace.h"

/* These would register themselves, and EAL refuses to start if a second copy of the driver does. */
#undef RTE_INIT
#define RTE_INIT(name) static void name(void)

RTE_TRACE_POINT_REGISTER(tack_trace_rung, pmd.net.tack.rung)
RTE_TRACE_POINT_REGISTER(tack_trace_link, pmd.net.tack.link)

void
tack_trace_register(void)
{
	tack_trace_rung_init();
	tack_trace_link_init();
}
