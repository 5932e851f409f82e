/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Changes a port's steering table, or leaves it as it was. Any thread; it takes the port's lock. */

#include "edit.h"
#include "tack_control.h"
#include "tack_lock.h"
#include "tack_stats.h"
#include "tack_steer.h"

struct tack_steering *
tack_edit_begin(struct tack_edit *edit, struct rte_eth_dev *dev)
{
	edit->port = tack_port_lock(dev);
	edit->before = *edit->port->steering;
	return edit->port->steering;
}

void
tack_edit_undo(const struct tack_edit *edit)
{
	*edit->port->steering = edit->before;
}

int
tack_edit_end(const struct tack_edit *edit)
{
	int ret = tack_port_steer(edit->port);

	if (ret != 0)
		tack_edit_undo(edit);
	tack_port_unlock(edit->port);
	return ret;
}

int
tack_edit_end_with_settings(const struct tack_edit *edit, const struct tack_rail_settings *settings)
{
	struct tack_rail_settings old = edit->port->settings;
	int ret = tack_port_set(edit->port, settings);

	if (ret == 0) {
		ret = tack_port_steer(edit->port);
		if (ret != 0)
			tack_port_set(edit->port, &old);
	}
	if (ret != 0)
		tack_edit_undo(edit);
	tack_port_unlock(edit->port);
	return ret;
}
