/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Has a link copy lent packets while another port could not send them, and says why. */

#include <errno.h>
#include <stdlib.h>

#include "link_rail.h"
#include "logs.h"

int
link_lending_start(struct link_rail *link)
{
	struct link_guard *guard;

	if (!link->options.lend)
		return 0;
	guard = link_alloc_apart(sizeof(*guard));
	if (guard == NULL || link_guard_open(guard) != 0) {
		free(guard);
		return -ENOMEM;
	}
	link->lending.guard = guard;
	for (uint16_t i = 0; i < link->conf.rxq_count; i++)
		link->rxqs[i]->loan_guard = guard;
	return 0;
}

void
link_lending_tend(struct link_rail *link)
{
	struct link_lending *lending = &link->lending;
	char why[TACK_RAIL_TEXT_SIZE];

	if (!link->session.handshake.got_rings || !link->inbound->lend)
		return;
	link_guard_check(lending->guard, NULL, why);
	if (why[0] != '\0' && strcmp(why, lending->why) != 0)
		TACK_LOG(NOTICE, "link %s copies lent packets: %s", link_name(link), why);
	memcpy(lending->why, why, sizeof(why));
}

void
link_lending_stop(struct link_rail *link)
{
	if (link->lending.guard != NULL)
		link_guard_close(link->lending.guard);
	free(link->lending.guard);
	link->lending = (struct link_lending){ 0 };
}
