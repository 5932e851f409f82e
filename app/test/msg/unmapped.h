/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A stand-in for the one-sided transfers of verbs. For one window and an inline engine. */

#ifndef MSG_UNMAPPED_H
#define MSG_UNMAPPED_H

#include <stdbool.h>

#include "tack_msg.h"

/* If not 0, this rank dies halfway through that put from now. */
extern unsigned int fatal_put;

/* Every rank calls it, before the window has a store. */
void unmap_window(struct tack_msg_window *window);

/* The program provides this, which is asked before each transfer. A cut looks the same. */
bool unmapped_is_dead(int peer);

#endif /* MSG_UNMAPPED_H */
