/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What crosses sockets on a port, and what to change. Any thread, without the port's lock. */

#ifndef TACK_CROSSINGS_H
#define TACK_CROSSINGS_H

#include <stdint.h>

#define TACK_ADVICE_LINES 16
#define TACK_ADVICE_LENGTH 120

/* Sentences in ASCII, with no newline. */
struct tack_advice {
	unsigned int count; /* at least 1 */
	char lines[TACK_ADVICE_LINES][TACK_ADVICE_LENGTH + 1];
};

/* Returns 0, or fails as rte_pmd_tack_get_port() does. */
int tack_crossings_advise(uint16_t port_id, struct tack_advice *advice);

#endif /* TACK_CROSSINGS_H */
