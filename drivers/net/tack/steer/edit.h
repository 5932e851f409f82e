/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A change to a port's steering table. Any thread may make one; it holds the port's lock meanwhile.
 * A failure leaves the old table in force.
 */

#ifndef TACK_EDIT_H
#define TACK_EDIT_H

#include "tack_port.h"

/* A change to a table, with all that is needed to undo it except the rules themselves. */
struct tack_edit {
	struct tack_port *port;
	struct tack_steering before;
};

/* Locks the port, and returns its table. */
struct tack_steering *tack_edit_begin(struct tack_edit *edit, struct rte_eth_dev *dev);
void tack_edit_undo(const struct tack_edit *edit);
/* Puts the table into force or undoes the change, and unlocks the port. */
int tack_edit_end(const struct tack_edit *edit);
/* Likewise, with new settings for the rails: both changes hold, or neither. */
int tack_edit_end_with_settings(const struct tack_edit *edit,
				const struct tack_rail_settings *settings);

#endif /* TACK_EDIT_H */
