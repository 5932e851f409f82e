/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Why an order failed. DPDK's own threads may log at any time, so the first error is kept under a
 * lock.
 */

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <rte_log.h>

#include "end.h"

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static char first_error[REASON_SIZE];

static ssize_t
write_log(void *cookie, const char *text, size_t size)
{
	const struct plan *plan = cookie;

	if (plan->verbose)
		fwrite(text, 1, size, stderr);
	pthread_mutex_lock(&log_lock);
	if (first_error[0] == '\0' && rte_log_cur_msg_loglevel() <= (int)RTE_LOG_ERR) {
		snprintf(first_error, sizeof(first_error), "%.*s", (int)size, text);
		first_error[strcspn(first_error, "\n")] = '\0';
	}
	pthread_mutex_unlock(&log_lock);
	return size;
}

void
end_capture_log(const struct plan *plan)
{
	rte_openlog_stream(
		fopencookie((void *)plan, "w", (cookie_io_functions_t){ .write = write_log }));
}

void
end_forget_errors(struct end *end)
{
	pthread_mutex_lock(&log_lock);
	first_error[0] = '\0';
	pthread_mutex_unlock(&log_lock);
	end->reply.failure[0] = '\0';
}

int
end_fail(struct end *end, const char *format, ...)
{
	char *failure = end->reply.failure;
	va_list args;

	va_start(args, format);
	vsnprintf(failure, REASON_SIZE, format, args);
	va_end(args);

	size_t used = strlen(failure);

	pthread_mutex_lock(&log_lock);
	if (first_error[0] != '\0')
		snprintf(failure + used, REASON_SIZE - used, " (%.200s)", first_error);
	pthread_mutex_unlock(&log_lock);
	return -EIO;
}
