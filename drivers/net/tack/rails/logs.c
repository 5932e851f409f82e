/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The driver's log type, and the one place that writes to it. Any thread may call it. */

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "logs.h"

#define LINE_SIZE 1024

RTE_LOG_REGISTER(tack_logtype, pmd.net.tack, NOTICE)

void
tack_log(uint32_t level, const char *format, ...)
{
	char line[LINE_SIZE];
	int error = errno;
	va_list values;

	va_start(values, format);
	vsnprintf(line, sizeof(line), format, values);
	va_end(values);
	/* Names come from users and from peers, and must not forge a line or steer a terminal. */
	for (char *c = line; *c != '\0'; c++)
		if (iscntrl((unsigned char)*c) != 0)
			*c = '?';
	rte_log(level, tack_logtype, "net_tack: %s\n", line);
	errno = error;
}
