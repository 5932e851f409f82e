/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The driver's trace points, which EAL's --trace=pmd.net.tack turns on. Any thread. */

#ifndef TACK_TRACE_H
#define TACK_TRACE_H

#include <rte_trace_point.h>

/* Before EAL starts. */
void tack_trace_register(void);

/* clang-format off */

/* A Tx queue's setting has changed. Trials are left out. */
RTE_TRACE_POINT(tack_trace_rung,
	RTE_TRACE_POINT_ARGS(uint16_t port_id, uint16_t rail, uint16_t queue, const char *from,
			     const char *to, const char *reason),
	rte_trace_point_emit_u16(port_id);
	rte_trace_point_emit_u16(rail);
	rte_trace_point_emit_u16(queue);
	rte_trace_point_emit_string(from);
	rte_trace_point_emit_string(to);
	rte_trace_point_emit_string(reason);
)

/* A rail has gone up or down. */
RTE_TRACE_POINT(tack_trace_link,
	RTE_TRACE_POINT_ARGS(uint16_t port_id, uint16_t rail, uint8_t up, uint32_t speed),
	rte_trace_point_emit_u16(port_id);
	rte_trace_point_emit_u16(rail);
	rte_trace_point_emit_u8(up);
	rte_trace_point_emit_u32(speed);
)

/* clang-format on */

#endif /* TACK_TRACE_H */
