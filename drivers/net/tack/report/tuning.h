/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Puts what a Tx queue's tuner knows into the public structures. Under the port's lock. */

#ifndef TACK_REPORT_TUNING_H
#define TACK_REPORT_TUNING_H

#include "rte_pmd_tack.h"
#include "tack_port.h"

/* Fills in the mode, the setting and the note. */
void tack_report_setting(const struct tack_port *port, uint16_t queue,
			 struct rte_pmd_tack_txq_info *info);
unsigned int tack_report_history(const struct tack_port *port, uint16_t queue,
				 struct rte_pmd_tack_decision *decisions, unsigned int max);
void tack_report_why(const struct tack_port *port, uint16_t queue, struct rte_pmd_tack_why *why);

#endif /* TACK_REPORT_TUNING_H */
