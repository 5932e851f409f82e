/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The port's devargs, parsed. It needs no EAL and keeps no state. */

#ifndef TACK_DEVARGS_H
#define TACK_DEVARGS_H

#include <tack_topo.h>

#include "tack_kinds.h"

#define TACK_MAX_RAILS 8
#define TACK_MAX_NODES 128
#define TACK_LIST_SIZE 512
#define TACK_MODE_TEXT_SIZE 24
#define TACK_MAX_DEVARGS 32
/* What is said of one wrong devarg, and of them all. */
#define TACK_FAULT_SIZE 384
#define TACK_ERROR_SIZE (TACK_MAX_DEVARGS * TACK_FAULT_SIZE)

struct tack_rail_spec {
	unsigned int kind;		/* in tack_kinds */
	int node;			/* or SOCKET_ID_ANY */
	char name[TACK_RAIL_NAME_SIZE]; /* empty for loopback */
};

/* The nodes of a device's queues. The list repeats for further ones. */
struct tack_queue_nodes {
	uint8_t count; /* 0 if they are all on the rail's */
	uint8_t nodes[TACK_MAX_QUEUES];
};

struct tack_devargs {
	struct tack_rail_spec rails[TACK_MAX_RAILS];
	struct tack_queue_nodes queue_nodes[TACK_MAX_RAILS];
	unsigned int rail_count; /* 0 only with auto_nics */
	struct tack_rail_options options[TACK_RAIL_KINDS];
	uint32_t kinds_needed; /* a bit for each kind that a devarg is for */

	struct tack_inline_mode inline_modes[TACK_MAX_QUEUES];
	bool compress;
	bool handoff; /* these two are steer=; with neither it is direct */
	bool local;
	bool rx_drop;
	bool soft_offloads;
	struct rte_ether_addr address;	/* or all zero */
	int rxq_nodes[TACK_MAX_QUEUES]; /* SOCKET_ID_ANY: that of the lcore */
	int txq_nodes[TACK_MAX_QUEUES];

	bool auto_nics;
	unsigned int auto_kind; /* of the rails that the topology chooses */
	bool merge_given;
	enum tack_topo_level merge;
	enum tack_topo_policy policy;
	/* Lists as "a,b"; empty if not given. */
	char allow[TACK_LIST_SIZE];
	char block[TACK_LIST_SIZE];
	char groups[TACK_MAX_RAILS][TACK_LIST_SIZE];
	unsigned int group_count;

	char unused[2 * TACK_LIST_SIZE]; /* the keys of DPDK's mlx5 that do nothing, as "a, b" */
};

/* Returns 0, or a negative errno with one line in `error` that names each word at fault. */
int tack_devargs_parse(struct tack_devargs *args, const char *text, char error[TACK_ERROR_SIZE]);

/* The value of a rail's own devarg, or 0 if no rail has such a key. */
int tack_devargs_option(const struct tack_devargs *args, const char *key);
/* The text that it was given in place of a number, or an empty one. */
const char *tack_devargs_name(const struct tack_devargs *args, const char *key);

/*
 * One value of the inline devarg. A rung is numbered through all the kinds of rail, since the port
 * may have several. Returns 0 or -EINVAL.
 */
int tack_inline_parse(const char *text, struct tack_inline_mode *mode);
/* A value for all queues, or a list for the first ones. It alters the text. */
int tack_inline_parse_list(char *text, struct tack_inline_mode modes[TACK_MAX_QUEUES]);
void tack_inline_format(struct tack_inline_mode mode, char text[TACK_MODE_TEXT_SIZE]);

#endif /* TACK_DEVARGS_H */
