/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What a link says of itself, to the port, the log and the peer. With the link's lock held. */

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "link_rail.h"
#include "logs.h"

static_assert(TACK_RAIL_LABEL_SIZE == LINK_LABEL_SIZE, "a label fits either way");

/* Milliseconds between meetings that go wrong. */
#define TROUBLE_INTERVAL 200

uint64_t
link_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

const char *
link_name(const struct link_rail *link)
{
	return link->loopback ? "(loopback)" : link->rail->name;
}

void
link_update_state(struct link_rail *link)
{
	const char *detail = !link->started	       ? "the port is stopped"
			     : !link->settings.enabled ? "set down by the user"
						       : link->detail;

	pthread_mutex_lock(&link->state_lock);
	link->state.up = link->session.up;
	link->state.steer_again = link->unsteered != link->port_steers;
	link->state.peer = link->peer_address;
	memcpy(link->state.peer_label, link->session.handshake.theirs.label, LINK_LABEL_SIZE);
	snprintf(link->state.detail, sizeof(link->state.detail), "%s", detail);
	memcpy(link->state.exchange, link->exchange.text, sizeof(link->state.exchange));
	pthread_mutex_unlock(&link->state_lock);
	link->rail->host->state_changed(link->rail);
}

void
link_trouble(struct link_rail *link, const char *format, ...)
{
	char detail[sizeof(link->detail)];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(detail, sizeof(detail), format, arguments);
	va_end(arguments);
	link->next_meeting = link_now() + TROUBLE_INTERVAL;
	if (link->troubled && strcmp(detail, link->detail) == 0)
		return;
	link->troubled = true;
	memcpy(link->detail, detail, sizeof(detail));
	TACK_LOG(ERR, "link %s: %s", link_name(link), detail);
	link_update_state(link);
}

void
link_post_requests(struct link_rail *link)
{
	for (uint16_t i = 0; link->inbound != NULL && i < link->conf.rxq_count; i++)
		link_inbound_request(
			link->inbound, i,
			((link->stopped_rxqs >> i & 1) != 0 ? LINK_REQUEST_STOPPED : 0) |
				(link->settings.compress ? 0 : LINK_REQUEST_FULL_REPORTS));
}
