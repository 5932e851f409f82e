/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The port's devargs, parsed. It needs no EAL and keeps no state. */

#ifndef TACK_DEVARGS_H
#define TACK_DEVARGS_H

#include <tack_topo.h>

#include "rail.h"

#define TACK_MAX_RAILS 8
#define TACK_MAX_NODES 128
#define TACK_LIST_SIZE 512
#define TACK_MODE_TEXT_SIZE 16
#define TACK_ERROR_SIZE 384

#define TACK_DEVARGS_HELP                                                                          \
	"link=<name>[@<node>] nic=<device>|auto port=<name> "                                      \
	"inline=auto|never|always|stream|<bytes> min_inline=<bytes> cqe_comp=0|1 share=auto|0|1 "  \
	"lend=0|1 rxq_node=[<node>,...] txq_node=[<node>,...] merge=none|pix|pxb|phb|sys "         \
	"group=[<device>,...] allow=[<device>,...] block=[<device>,...] "                          \
	"policy=local|round_robin steer=direct|handoff rx_drop=0|1 mac=<address>"

enum tack_rail_kind {
	TACK_RAIL_LINK,
	TACK_RAIL_NIC,
	TACK_RAIL_PORT,
	TACK_RAIL_KINDS
};

struct tack_rail_spec {
	enum tack_rail_kind kind;
	int node;			/* or SOCKET_ID_ANY */
	char name[TACK_RAIL_NAME_SIZE]; /* empty for loopback */
};

struct tack_devargs {
	struct tack_rail_spec rails[TACK_MAX_RAILS];
	unsigned int rail_count; /* 0 only with auto_nics */
	struct tack_rail_options options;

	struct tack_inline_mode inline_mode;
	bool compress;
	bool handoff;
	bool rx_drop;
	struct rte_ether_addr address;	/* or all zero */
	int rxq_nodes[TACK_MAX_QUEUES]; /* SOCKET_ID_ANY: that of the lcore */
	int txq_nodes[TACK_MAX_QUEUES];

	bool auto_nics;
	bool merge_given;
	enum tack_topo_level merge;
	enum tack_topo_policy policy;
	/* Lists as "a,b"; empty if not given. */
	char allow[TACK_LIST_SIZE];
	char block[TACK_LIST_SIZE];
	char groups[TACK_MAX_RAILS][TACK_LIST_SIZE];
	unsigned int group_count;
};

/* Returns 0, or a negative errno with one line in `error` that names the word at fault. */
int tack_devargs_parse(struct tack_devargs *args, const char *text, char error[TACK_ERROR_SIZE]);

/* The devarg that names such a rail. */
const char *tack_rail_kind_name(enum tack_rail_kind kind);

/* A value of the inline devarg. Returns 0 or -EINVAL. */
int tack_inline_parse(const char *text, struct tack_inline_mode *mode);
void tack_inline_format(struct tack_inline_mode mode, char text[TACK_MODE_TEXT_SIZE]);

#endif /* TACK_DEVARGS_H */
