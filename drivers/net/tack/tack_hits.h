/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What each Rx queue needs to run rules, and the rules' counts. The caller holds the port's lock.
 * The memory is this process's own, and only the parts that bursts touch take any.
 */

#ifndef TACK_HITS_H
#define TACK_HITS_H

#include "tack_port.h"

/* Equips a queue, whose burst is halted, for the tables in force. Returns 0 or -ENOMEM. */
int tack_hits_prepare(struct tack_rxq *rxq);
/* For a new rule in that slot. Returns 0, or -ENOMEM having logged it. */
int tack_hits_reset(struct tack_port *port, uint32_t slot);
/* Since the last reset. */
struct tack_rule_hits tack_hits_read(struct tack_port *port, uint32_t slot, bool reset);
/* At the close. */
void tack_hits_free(struct tack_port *port);

#endif /* TACK_HITS_H */
