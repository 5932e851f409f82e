/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Writes a workload's packets and checks them. Every cycle spent here dilutes every ratio, so it
 * works on whole lines and tests once a burst. A struct traffic belongs to one thread.
 */
#ifndef LINK_TRAFFIC_H
#define LINK_TRAFFIC_H

#include <rte_cycles.h>
#include <rte_mbuf.h>

#include "workload.h"

/* One end's place in the sequence of packets. */
struct traffic {
	const struct workload *workload;
	/* The first packet's number, plus how many have passed. */
	uint64_t number;
	size_t capture_at;
	/* A mask of a head, without the checksum that is the port's business. */
	uint8_t checked[WORKLOAD_HEAD];
	/* The number that each flow's next packet must have. */
	uint64_t flow_next[WORKLOAD_FLOWS];
};

/* Packets that lie back to back in whole lines, with no mbufs. One that starts before `size`, a
 * power of two, runs on past it.
 */
struct bare_cursor {
	uint8_t *bytes;
	uint64_t size;
	uint64_t position;
	bool streamed;
};

void traffic_start(struct traffic *traffic, const struct workload *workload, uint64_t number);

void traffic_write(struct traffic *traffic, struct rte_mbuf **pkts, unsigned int count);

/* Whether these are the next packets, with every byte and length right. */
bool traffic_check(struct traffic *traffic, struct rte_mbuf **pkts, unsigned int count);

/* What an application must do for UDP on a port that has no checksum offload. */
void traffic_make_sums(struct rte_mbuf **pkts, unsigned int count);
void traffic_verify_sums(struct rte_mbuf **pkts, unsigned int count);

/* Writing and checking, for generated packets in one flow. Streamed stores are fenced before it
 * returns. */
void traffic_write_bare(struct traffic *traffic, struct bare_cursor *cursor, unsigned int count);
bool traffic_check_bare(struct traffic *traffic, struct bare_cursor *cursor, unsigned int count);

/* Stands for an application's own work. */
static inline void
traffic_spend(uint64_t cycles)
{
	if (cycles == 0)
		return;
	for (uint64_t end = rte_rdtsc() + cycles; rte_rdtsc() < end;)
		continue;
}

#endif
