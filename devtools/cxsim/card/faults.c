/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Messages, a driver's violations, and the faults that the options ask for. Any thread may call
 * say(); the rest needs the lock.
 */
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "model.h"

#define MAX_MESSAGES 100

void
say(const struct function *function, const char *format, ...)
{
	va_list arguments;
	char text[256];

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	dprintf(STDERR_FILENO, "cxsim: mlx5_%d: %s\n", function->number, text);
}

void
violation(const struct object *object, const char *format, ...)
{
	const char *kind = object->kind == KIND_CQ ? "CQ" : object->kind == KIND_WQ ? "WQ" : "QP";
	uint64_t seen = ++counters_of(object)->violations;
	va_list arguments;
	char text[160];

	if (seen > MAX_MESSAGES)
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	say(object->context->function, "violation: %s %u: %s%s", kind, object->handle, text,
	    seen == MAX_MESSAGES ? " (further ones are only counted)" : "");
}

static bool
fault_strikes(struct fault *fault, uint32_t packets)
{
	uint64_t left = fault->countdown;

	do {
		if (left == 0)
			return false;
	} while (
		!atomic_compare_exchange_weak(&fault->countdown, &left, left - MIN(left, packets)));
	if (left <= packets && fault->repeats > 0) {
		fault->repeats--;
		fault->countdown = fault->period;
	}
	return left <= packets;
}

uint8_t
fault_take(struct fault *fault, uint32_t packets)
{
	return fault_strikes(fault, packets) ? fault->syndrome : SYNDROME_NONE;
}

bool
function_survives(struct function *function, uint32_t packets)
{
	if (fault_strikes(&function->removal, packets))
		function_remove(function);
	return !function->removed;
}
