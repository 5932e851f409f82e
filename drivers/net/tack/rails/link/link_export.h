/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Keeps the peer's view of this process's EAL memory up to date, one message at a time.
 * The link's lock covers every call; bursts only read `published`.
 */

#ifndef TACK_LINK_EXPORT_H
#define TACK_LINK_EXPORT_H

#include <stdatomic.h>
#include <stdbool.h>

#include <link_message.h>

#include "rail.h"

/* Addresses that the peer has mapped. */
struct link_span {
	uintptr_t start;
	uintptr_t end;
	uintptr_t base; /* of the region */
	uint32_t region;
	bool refused;
	bool for_now; /* it was refused for a shortage */
};

/* Never changes. In order of address, and never empty. */
struct link_spans {
	uint32_t count;
	struct link_span spans[];
};

struct link_export;

/*
 * `published` is set to NULL whenever it is not up to date. Memory events write to `kick`.
 * Without `hand_over` the peer is sent no descriptor, and gets what the kernel lets it open.
 */
struct link_export *link_export_create(struct tack_rail *rail,
				       const struct link_spans *_Atomic *published, int kick,
				       bool hand_over);
/* No burst may be using it. Accepts NULL. */
void link_export_destroy(struct link_export *export);

/* Sends what is due. Returns 1 while an answer is awaited, 0 if up to date, or a negative errno. */
int link_export_step(struct link_export *export, int socket, uint64_t milliseconds);
/* The peer's answer. False if none was awaited. */
bool link_export_answered(struct link_export *export, uint32_t error);

static inline bool
link_span_holds(const struct link_span *span, uintptr_t address, size_t length)
{
	return address >= span->start && address + length <= span->end;
}

/* The only span that could hold the address. */
static inline const struct link_span *
link_spans_find(const struct link_spans *table, uintptr_t address)
{
	const struct link_span *span = table->spans;

	for (uint32_t count = table->count; count > 1; count -= count / 2)
		if (span[count / 2].start <= address)
			span += count / 2;
	return span;
}

#endif /* TACK_LINK_EXPORT_H */
