/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* An end that uses libtack_link in place of a port. Its packets are shown as mbufs, so that the
 * same loops write and check them. See end.h for threading.
 */
#ifndef LINK_LIBRARY_H
#define LINK_LIBRARY_H

#include "end.h"

int library_open(struct end *end, unsigned int link);
int library_await_link(struct end *end, unsigned int link);
/* Between orders, since a library's end has no thread. Returns whether this end has any. */
bool libraries_update(struct end *end);

/* The mbufs in which to write a burst. They stay the library's. */
struct rte_mbuf **library_buffers(struct library *library);
/* Sends so many of them. */
void library_send(struct library *library, unsigned int count);

/* The packets lie in the link until the next call, and are not to be freed. */
unsigned int library_receive(struct library *library, struct rte_mbuf **pkts, unsigned int count);

#endif
