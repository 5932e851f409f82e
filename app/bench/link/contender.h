/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The ways to move packets that can be measured. Chosen before the ends are forked, and only read
 * afterwards.
 */
#ifndef LINK_CONTENDER_H
#define LINK_CONTENDER_H

#include <stdbool.h>
#include <stdio.h>

#include "workload.h"

#define CONTENDER_RING 1024

enum medium {
	MEDIUM_TACK,
	MEDIUM_MEMIF,
	MEDIUM_VHOST,
	/* No port: the bytes alone, through shared memory. */
	MEDIUM_BARE,
	/* A net_ring port that loops back within one process; with devargs, Tack on top of it. */
	MEDIUM_RING,
};

enum group {
	GROUP_NONE,
	GROUP_PEERS,
	/* Tack with one setting. */
	GROUP_FIXED,
	/* Tack choosing its setting. */
	GROUP_AUTO,
	GROUP_LIMIT,
	/* Tack with buffer exchange. */
	GROUP_EXCHANGE,
};

/* A flow rule for each of the case's flows. */
struct rule_set {
	unsigned int count, masks;
	bool marks;
	/* They choose among the Rx queues, which then have no RSS. */
	bool queues;
	/* In each turn the receiver goes on to create rules until it has so many. */
	unsigned int grows_to;
};

/* What a link is made of. Contenders with equal set-ups share one. */
struct setup {
	enum medium medium;
	/* For a peer, those of the client end. */
	const char *devargs;
	/* Zero means one queue, and CONTENDER_RING descriptors. */
	unsigned int rx_queues, tx_queues, ring;
	/* Or NULL. */
	const struct rule_set *rules;
	/* Tell the port that packet types are not needed. */
	bool no_ptypes, asks_ptypes;
	/* The server end turns on no Rx offload, whatever the case. */
	bool plain_server;
	/* For virtio-user: mergeable Rx buffers; AVX-512. */
	bool merges, widest_vectors;
	/* Point the whole RSS table at one queue. */
	bool steered;
	unsigned int steer_to;
	/* That end is libtack_link's. */
	bool library_client, library_server;
	/* Each end runs tack-tap in place of a port. */
	bool tack_taps;
	/* Get new packets from rte_pmd_tack_alloc_bulk(). */
	bool in_arena;
};

struct contender {
	const char *name;
	const char *summary;
	enum group group;
	struct setup setup;
	/* The server end sends: memif's copying end, or vhost. */
	bool server_sends;
	bool streamed;
	bool lends;
	/* The contender that this one is a variation of, or NULL. */
	const char *baseline;
};

/* Starts zeroed. */
struct contender_list {
	struct contender *items;
	size_t count;
};

/* Adds those that a name, a group or a wildcard pattern selects. Says so if there are none. */
int contenders_add(struct contender_list *list, const char *pattern);

/* Adds Tack with these devargs. Both strings must outlive the list. */
void contenders_add_tack(struct contender_list *list, const char *name, const char *devargs);

void contenders_describe(FILE *out);

/* Why the contender cannot run the workload, or NULL if it can. */
const char *contender_objection(const struct contender *contender, const struct workload *workload);

/* Which end listens: 0 or 1. */
unsigned int setup_server(const struct setup *setup);
bool setup_uses_tack(const struct setup *setup);
bool setup_exchanges(const struct setup *setup);
/* Whether it receives into external buffers. */
bool setup_attaches(const struct setup *setup);
bool setup_equals(const struct setup *a, const struct setup *b);

#endif
