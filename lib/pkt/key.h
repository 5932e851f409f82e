/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Reads what rules can match in a packet. It keeps no state. */

#ifndef TACK_PKT_KEY_H
#define TACK_PKT_KEY_H

#include "parse.h"

/* Without `inside`, it fills in only the outer key. */
void tack_read_key(const struct rte_mbuf *pkt, bool inside, union tack_key *key);

#endif /* TACK_PKT_KEY_H */
