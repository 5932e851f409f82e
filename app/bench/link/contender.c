/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The list of contenders. The peers have the settings with which they were fastest. */

#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#include "bench.h"
#include "contender.h"

#define ZERO_COPY "zero-copy=yes"
#define SPLIT "in_order=1,packed_vq=0"
#define PACKED "in_order=1,packed_vq=1"
#define VECTOR "in_order=1,packed_vq=1,vectorized=1"
#define LARGER "as above, with twice the descriptors"
#define TWO_NODES "steer=handoff,rxq_node=[0,1]"
#define RULES(queues_, count_, masks_, ...)                                                        \
	.setup = { MEDIUM_TACK, "", .rx_queues = (queues_),                                        \
		   .rules = &(const struct rule_set){ .count = (count_),                           \
						      .masks = (masks_),                           \
						      __VA_ARGS__ } },                             \
	.baseline = "tack"

static const char *const group_names[] = {
	[GROUP_NONE] = "",     [GROUP_PEERS] = "peers", [GROUP_FIXED] = "fixed",
	[GROUP_AUTO] = "auto", [GROUP_LIMIT] = "limit", [GROUP_EXCHANGE] = "arena",
};

static const struct contender known[] = {
	{ "tack", "default devargs", GROUP_AUTO, .setup = { MEDIUM_TACK, "" } },
	{ "tack-lend", "lend=1", GROUP_AUTO, .setup = { MEDIUM_TACK, "lend=1" }, .lends = true },
	{ "tack-never", "inline=never", GROUP_FIXED, .setup = { MEDIUM_TACK, "inline=never" } },
	{ "tack-always", "inline=always", GROUP_FIXED, .setup = { MEDIUM_TACK, "inline=always" } },
	{ "tack-stream", "inline=stream", GROUP_FIXED, .setup = { MEDIUM_TACK, "inline=stream" } },
	{ "tack-never-lend", "inline=never,lend=1", GROUP_FIXED,
	  .setup = { MEDIUM_TACK, "inline=never,lend=1" }, .lends = true },

	{ "tack-exchange", "exchange=1", GROUP_EXCHANGE, .setup = { MEDIUM_TACK, "exchange=1" },
	  .baseline = "tack" },
	{ "tack-exchanged", "exchange=1,inline=exchanged", GROUP_EXCHANGE,
	  .setup = { MEDIUM_TACK, "exchange=1,inline=exchanged" }, .baseline = "tack" },
	{ "tack-alloc", "exchange=1, and new packets are written in the arena", GROUP_EXCHANGE,
	  .setup = { MEDIUM_TACK, "exchange=1", .in_arena = true }, .baseline = "tack" },

	{ "memif", "both ends copy", GROUP_PEERS, .setup = { MEDIUM_MEMIF, "zero-copy=no" } },
	{ "memif-zc-tx", "the zero-copy end sends", GROUP_PEERS,
	  .setup = { MEDIUM_MEMIF, ZERO_COPY } },
	{ "memif-zc-rx", "the zero-copy end receives", GROUP_PEERS,
	  .setup = { MEDIUM_MEMIF, ZERO_COPY }, .server_sends = true },
	{ "vhost-split-rx", "virtio-user to vhost, split ring", GROUP_PEERS,
	  .setup = { MEDIUM_VHOST, SPLIT } },
	{ "vhost-split-tx", "vhost to virtio-user, split ring", GROUP_PEERS,
	  .setup = { MEDIUM_VHOST, SPLIT }, .server_sends = true },
	{ "vhost-packed-rx", "virtio-user to vhost, packed ring", GROUP_PEERS,
	  .setup = { MEDIUM_VHOST, PACKED, .merges = true } },
	{ "vhost-packed-tx", "vhost to virtio-user, packed ring", GROUP_PEERS,
	  .setup = { MEDIUM_VHOST, PACKED, .merges = true }, .server_sends = true },
	{ "vhost-vector-rx", "virtio-user with AVX-512 to vhost, packed ring", GROUP_PEERS,
	  .setup = { MEDIUM_VHOST, VECTOR, .widest_vectors = true } },
	{ "vhost-vector-tx", "vhost to virtio-user with AVX-512, packed ring", GROUP_PEERS,
	  .setup = { MEDIUM_VHOST, VECTOR, .widest_vectors = true }, .server_sends = true },
	{ "memif-2k", LARGER, GROUP_PEERS,
	  .setup = { MEDIUM_MEMIF, "zero-copy=no", .ring = 2 * CONTENDER_RING } },
	{ "memif-zc-tx-2k", LARGER, GROUP_PEERS,
	  .setup = { MEDIUM_MEMIF, ZERO_COPY, .ring = 2 * CONTENDER_RING } },
	{ "memif-zc-rx-2k", LARGER, GROUP_PEERS,
	  .setup = { MEDIUM_MEMIF, ZERO_COPY, .ring = 2 * CONTENDER_RING }, .server_sends = true },
	{ "vhost-split-rx-2k", LARGER, GROUP_PEERS,
	  .setup = { MEDIUM_VHOST, SPLIT, .ring = 2 * CONTENDER_RING } },
	{ "vhost-split-tx-2k", LARGER, GROUP_PEERS,
	  .setup = { MEDIUM_VHOST, SPLIT, .ring = 2 * CONTENDER_RING }, .server_sends = true },
	{ "vhost-packed-rx-2k", LARGER, GROUP_PEERS,
	  .setup = { MEDIUM_VHOST, PACKED, .merges = true, .ring = 2 * CONTENDER_RING } },
	{ "vhost-packed-tx-2k", LARGER, GROUP_PEERS,
	  .setup = { MEDIUM_VHOST, PACKED, .merges = true, .ring = 2 * CONTENDER_RING },
	  .server_sends = true },

	{ "bare-plain", "the bytes alone, with plain stores", GROUP_LIMIT,
	  .setup = { MEDIUM_BARE, "" } },
	{ "bare-stream", "the bytes alone, with non-temporal stores", GROUP_LIMIT,
	  .setup = { MEDIUM_BARE, "" }, .streamed = true },

	{ "tack-no-ptypes", "with packet types turned off",
	  .setup = { MEDIUM_TACK, "", .no_ptypes = true }, .baseline = "tack" },
	{ "tack-plain-rx", "TCP to a receiver that asks for no offload",
	  .setup = { MEDIUM_TACK, "", .plain_server = true }, .baseline = "tack" },
	{ "tack-lib-tx", "libtack_link sends to a port",
	  .setup = { MEDIUM_TACK, "", .library_client = true }, .baseline = "tack" },
	{ "tack-lib-rx", "a port sends to libtack_link",
	  .setup = { MEDIUM_TACK, "", .library_server = true }, .baseline = "tack" },
	{ "tack-lib", "libtack_link at both ends",
	  .setup = { MEDIUM_TACK, "", .library_client = true, .library_server = true },
	  .baseline = "tack" },
	{ "tack-tap", "TCP through two tack-taps",
	  .setup = { MEDIUM_TACK, "", .tack_taps = true } },
	{ "tack-rss-1x4", "one Tx queue into four Rx queues, with RSS",
	  .setup = { MEDIUM_TACK, "", .rx_queues = 4 }, .baseline = "tack" },
	{ "tack-rss-4x4", "four Tx queues into four Rx queues, with RSS",
	  .setup = { MEDIUM_TACK, "", .rx_queues = 4, .tx_queues = 4 }, .baseline = "tack" },
	{ "tack-ring-10240", "ten times the descriptors",
	  .setup = { MEDIUM_TACK, "", .ring = 10 * CONTENDER_RING }, .baseline = "tack" },
	{ "tack-rules-256", "a rule that marks each of 256 flows",
	  RULES(1, 256, 1, .marks = true) },
	{ "tack-rules-256x8", "those in 8 masks", RULES(1, 256, 8, .marks = true) },
	{ "tack-rules-256x64", "those in 64 masks", RULES(1, 256, 64, .marks = true) },
	{ "tack-rules-queues", "1024 rules in 64 masks, which choose among four queues",
	  RULES(4, 1024, 64, .queues = true) },
	{ "tack-rules-both", "those, which also mark",
	  RULES(4, 1024, 64, .queues = true, .marks = true) },
	{ "tack-rules-100k", "an exact rule that marks each of 100,096 flows",
	  RULES(1, 100096, 1, .marks = true) },
	{ "tack-rules-100kx16", "those in 16 masks", RULES(1, 100096, 16, .marks = true) },
	{ "tack-million", "the receiver creates a million rules, which mark and choose queues",
	  RULES(4, 256, 1, .queues = true, .marks = true, .grows_to = 1000000) },

	{ "ring", "net_ring, looped back in one process", .setup = { MEDIUM_RING, NULL } },
	{ "tack-port", "that port as a port= rail, as it comes", .setup = { MEDIUM_RING, "" },
	  .baseline = "ring" },
	{ "tack-port-ptypes", "that rail, asked for the packet types that net_ring lacks",
	  .setup = { MEDIUM_RING, "", .asks_ptypes = true }, .baseline = "ring" },
	{ "tack-port-local", "that rail, with RSS to a queue on its own node",
	  .setup = { MEDIUM_RING, TWO_NODES, .rx_queues = 2, .steered = true } },
	{ "tack-port-handoff", "that rail, with RSS to a queue on another node and core",
	  .setup = { MEDIUM_RING, TWO_NODES, .rx_queues = 2, .steered = true, .steer_to = 1 },
	  .baseline = "tack-port-local" },
};

static void
add_once(struct contender_list *list, const struct contender *contender)
{
	for (size_t i = 0; i < list->count; i++)
		if (strcmp(list->items[i].name, contender->name) == 0)
			return;
	list->items = bench_grow(list->items, list->count, sizeof(*list->items));
	list->items[list->count++] = *contender;
}

int
contenders_add(struct contender_list *list, const char *pattern)
{
	bool found = false;

	for (size_t i = 0; i < BENCH_DIM(known); i++) {
		if (fnmatch(pattern, known[i].name, FNM_CASEFOLD) != 0 &&
		    strcasecmp(pattern, group_names[known[i].group]) != 0)
			continue;
		add_once(list, &known[i]);
		found = true;
	}
	if (!found)
		bench_error("no contender '%s'; --list shows them", pattern);
	return found ? 0 : -EINVAL;
}

void
contenders_add_tack(struct contender_list *list, const char *name, const char *devargs)
{
	const struct contender contender = {
		.name = name,
		.setup = { MEDIUM_TACK, devargs },
		.baseline = "tack",
	};

	add_once(list, &contender);
}

void
contenders_describe(FILE *out)
{
	for (size_t i = 0; i < BENCH_DIM(known); i++)
		fprintf(out, "  %-19s %-6s %s\n", known[i].name, group_names[known[i].group],
			known[i].summary);
}

const char *
contender_objection(const struct contender *contender, const struct workload *workload)
{
	const struct setup *setup = &contender->setup;

	if (setup->medium == MEDIUM_BARE && (workload->heads_only || workload->round_trip ||
					     workload->capture != NULL || workload->hosts != 0))
		return "a bare copy only streams whole, generated packets";
	if (workload->round_trip && (setup->medium == MEDIUM_RING || setup->rx_queues > 1))
		return "a round trip needs a link with one queue";
	if (workload->crossings != 0 &&
	    (setup->medium == MEDIUM_BARE || setup->medium == MEDIUM_RING || setup->rx_queues > 1))
		return "a chain needs a link with one queue";
	if (setup->rules != NULL &&
	    (!workload->many_flows || workload->round_trip ||
	     setup->rules->count != (workload->hosts + (workload->hosts == 0)) * WORKLOAD_FLOWS))
		return "its rules need a stream with as many flows";
	if (setup->rx_queues > 1 && setup->rules == NULL && workload->hosts != 0)
		return "RSS needs +flows with no number";
	if (workload->offloads != OFFLOADS_NONE &&
	    (setup->medium == MEDIUM_BARE || setup->medium == MEDIUM_RING))
		return "offloads need a link";
	if (workload->offloads == OFFLOADS_TSO && !workload->tcp && setup->medium == MEDIUM_MEMIF)
		return "memif has no TSO";
	if (workload->offloads != OFFLOADS_NONE && setup->widest_vectors)
		return "virtio-user's vector code has no offloads";
	if ((setup->plain_server || setup->tack_taps) && !workload->tcp)
		return "it is for the case tcp";
	if ((setup->library_client || setup->library_server) &&
	    (workload->round_trip || workload->crossings != 0 ||
	     workload->offloads != OFFLOADS_NONE))
		return "the library is measured only on one-way traffic with no offloads";
	if (setup->rx_queues > 1 && !setup->steered && !workload->many_flows)
		return "RSS needs a case with +flows";
	if (setup->tx_queues > 1 && WORKLOAD_FLOWS % (setup->tx_queues * workload->burst) != 0)
		return "with this burst, a flow would not keep to one Tx queue";
	return NULL;
}

unsigned int
setup_server(const struct setup *setup)
{
	/* Clients hold on to mbufs, so memif's and vhost's draw on different ends' pools. */
	return setup->medium == MEDIUM_VHOST || setup->medium == MEDIUM_RING ? 0 : 1;
}

bool
setup_uses_tack(const struct setup *setup)
{
	return setup->medium == MEDIUM_TACK ||
	       (setup->medium == MEDIUM_RING && setup->devargs != NULL);
}

bool
setup_exchanges(const struct setup *setup)
{
	return setup->medium == MEDIUM_TACK && strstr(setup->devargs, "exchange=") != NULL &&
	       strstr(setup->devargs, "exchange=0") == NULL;
}

bool
setup_attaches(const struct setup *setup)
{
	return setup_exchanges(setup) ||
	       (setup->medium == MEDIUM_TACK && strstr(setup->devargs, "lend=1") != NULL);
}

bool
setup_equals(const struct setup *a, const struct setup *b)
{
	if (a->devargs == NULL || b->devargs == NULL)
		return a->devargs == b->devargs;
	return a->medium == b->medium && strcmp(a->devargs, b->devargs) == 0 &&
	       a->rx_queues == b->rx_queues && a->tx_queues == b->tx_queues && a->ring == b->ring &&
	       a->rules == b->rules && a->no_ptypes == b->no_ptypes &&
	       a->asks_ptypes == b->asks_ptypes && a->steered == b->steered &&
	       a->steer_to == b->steer_to && a->plain_server == b->plain_server &&
	       a->merges == b->merges && a->widest_vectors == b->widest_vectors &&
	       a->library_client == b->library_client && a->library_server == b->library_server &&
	       a->tack_taps == b->tack_taps && a->in_arena == b->in_arena;
}
