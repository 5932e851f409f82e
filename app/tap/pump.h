/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Moves packets between a tap and a link. For one thread. */

#ifndef TAP_PUMP_H
#define TAP_PUMP_H

#include <stdalign.h>

#include <tack_link.h>

struct pump {
	struct tack_link *link;
	int tap;
	/* What the link has yet to take, if its length is not 0. Others wait in the tap. */
	struct tack_link_packet waiting;
	uint64_t received; /* bytes from the link; the caller may clear it */
	uint64_t refused;  /* by the kernel, as while the device is down */
	uint64_t unfit;	   /* for the link */
	alignas(64) uint8_t buffer[TACK_LINK_MAX_UNCUT];
};

/* Moves some of what is ready, both ways. Returns how many packets, or a negative errno. */
int pump_round(struct pump *pump);

#endif /* TAP_PUMP_H */
