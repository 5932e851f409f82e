/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Each Tx queue's inline mode. tack_inline.h says who may call what. */

#include "tack_inline.h"
#include "tack_queue.h"

/* The rail's rung that has the name of the mode's, or -1. */
static int
rung_on(const struct tack_port_rail *owner, struct tack_inline_mode mode)
{
	char name[TACK_MODE_TEXT_SIZE];

	tack_inline_format(mode, name);
	for (int rung = 0; rung < owner->rail.tuning.ladder.count; rung++)
		if (strcmp(tack_kind(owner->kind)->rungs[rung], name) == 0)
			return rung;
	return -1;
}

bool
tack_inline_suits(const struct tack_port *port, struct tack_inline_mode mode)
{
	bool any_choice = false;

	for (unsigned int i = 0; mode.kind == TACK_INLINE_RUNG && i < port->rail_count; i++) {
		if (rung_on(&port->rails[i], mode) >= 0)
			return true;
		any_choice |= port->rails[i].rail.tuning.ladder.count > 0;
	}
	return !any_choice;
}

struct tack_inline_mode
tack_inline_on_rail(const struct tack_port *port, uint16_t queue, unsigned int rail)
{
	const struct tack_inline_mode mode = port->inline_modes[queue];
	int rung;

	if (mode.kind != TACK_INLINE_RUNG)
		return mode;
	rung = rung_on(&port->rails[rail], mode);
	return rung >= 0 ? (struct tack_inline_mode){ .kind = TACK_INLINE_RUNG, .rung = rung }
			 : (struct tack_inline_mode){ .kind = TACK_INLINE_AUTO };
}

void
tack_inline_set(struct tack_port *port, uint16_t queue, struct tack_inline_mode mode)
{
	port->inline_modes[queue] = mode;
	for (unsigned int rail = 0; port->txqs[queue] != NULL && rail < port->rail_count; rail++)
		tack_tuner_set_mode(&tack_txq_part(port->txqs[queue], rail)->tuner,
				    tack_inline_on_rail(port, queue, rail));
}

struct tack_inline_view
tack_inline_view(const struct tack_port *port, uint16_t queue)
{
	const struct tack_txq *txq = port->txqs[queue];
	const unsigned int rail = txq != NULL ? tack_txq_rail(txq) : 0;
	const struct tack_port_rail *owner = &port->rails[rail];
	const struct tack_inline_mode mode = tack_inline_on_rail(port, queue, rail);
	struct tack_inline_view view = {
		.rail = rail,
		.tuning = &owner->rail.tuning,
		.names = tack_kind(owner->kind)->rungs,
		.index = queue % owner->rail.caps.max_tx_queues,
		.choosing = mode.kind == TACK_INLINE_AUTO && owner->rail.tuning.ladder.count > 0,
		.rung = mode.kind == TACK_INLINE_RUNG ? mode.rung : TACK_RUNG_FIXED,
	};

	if (view.choosing)
		view.rung = tack_tuning_setting(view.tuning, view.index);
	return view;
}

void
tack_inline_hold(struct tack_port *port, uint16_t queue)
{
	const struct tack_inline_view view = tack_inline_view(port, queue);
	struct tack_inline_mode mode;

	if (view.choosing && tack_inline_parse(view.names[view.rung], &mode) == 0)
		tack_inline_set(port, queue, mode);
}
