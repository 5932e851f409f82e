/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Which Rx queues a rail feeds under steer=local. The caller holds the port's lock. */

#ifndef TACK_LOCAL_H
#define TACK_LOCAL_H

#include "tack_port.h"

/*
 * Makes `entries`, a rail's present RSS table, into the one that it should have, given the
 * application's table and the Rx queues that run. It changes as few entries as it can.
 */
void tack_local_spread(const struct tack_port *port, unsigned int rail, uint64_t running,
		       const uint8_t reta[TACK_RSS_TABLE_SIZE],
		       uint8_t entries[TACK_RSS_TABLE_SIZE]);

#endif /* TACK_LOCAL_H */
