/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What the files of connectx-load share. One thread. A failure ends the program. */

#ifndef LOAD_H
#define LOAD_H

#include <stdbool.h>
#include <stdlib.h>

#include <rte_mbuf.h>

#define BURST 32
#define SMALL_PACKET 64
#define MOST_SIZES 64
#define PATIENCE_S 30

/* Packet sizes, taken in turn. */
struct traffic {
	uint16_t sizes[MOST_SIZES];
	unsigned int size_count;
	unsigned int turn;
};

static inline void
require(bool condition, const char *what)
{
	if (!condition)
		rte_exit(EXIT_FAILURE, "cannot %s\n", what);
}

/* ports.c */
uint64_t after_ms(uint64_t ms);
void create_pool(unsigned int mbufs, bool to_peer);
void start_port(uint16_t port, uint16_t queues, uint16_t descriptors, bool fast_free);
struct traffic traffic_from(char *sizes);
void make_packets(struct traffic *traffic, struct rte_mbuf **pkts, uint16_t count);

/* model.c */
__rte_noreturn void run_model(uint16_t descriptors, uint16_t queues, char **runs);

#endif /* LOAD_H */
