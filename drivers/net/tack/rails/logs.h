/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The driver's log, pmd.net.tack. Each message is one line. */

#ifndef TACK_LOGS_H
#define TACK_LOGS_H

#include <rte_common.h>
#include <rte_log.h>

extern int tack_logtype;

#define TACK_LOG(level, ...) tack_log(RTE_LOG_##level, __VA_ARGS__)

__rte_format_printf(2, 3) __rte_cold void tack_log(uint32_t level, const char *format, ...);

#endif /* TACK_LOGS_H */
