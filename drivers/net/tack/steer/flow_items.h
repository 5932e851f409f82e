/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The rte_flow items that rules can have, and where in a key each one's fields go. Plain data. */

#ifndef TACK_FLOW_ITEMS_H
#define TACK_FLOW_ITEMS_H

#include <rte_flow.h>

#include <tack_flow_key.h>

#define TACK_ITEM_FIELDS 6
#define TACK_ITEM_NAMES                                                                            \
	"eth, vlan, mpls, pppoes, pppoe_proto_id, ipv4, ipv6, udp, tcp, sctp, icmp, icmp6, esp, "  \
	"vxlan, vxlan-gpe, geneve, gre, gre_key, gre_option, nvgre, gtp, gtpu and gtp_psc"

/* A packet's items come in rising order. After a tunnel's, those of the inner packet begin anew. */
enum tack_depth {
	TACK_DEPTH_ETHER = 1,
	TACK_DEPTH_VLAN,
	TACK_DEPTH_SHIM,
	TACK_DEPTH_SECOND_SHIM,
	TACK_DEPTH_IP,
	TACK_DEPTH_TRANSPORT,
	TACK_DEPTH_TUNNEL,
	TACK_DEPTH_TUNNEL_OPTION,
};

struct tack_item_kind {
	enum rte_flow_item_type type;
	enum tack_depth depth;
	const void *default_mask;
	size_t size;
	const char *refusal; /* for any other field */

	/* What the item implies, or 0. */
	uint8_t layer;
	uint8_t trait;
	uint8_t ip_proto;
	uint8_t tunnel;
	rte_be16_t ether_type;
	rte_be16_t dst_port;

	/* Bytes that go into the packet's key or, from TACK_DEPTH_TUNNEL on, the tunnel's. */
	struct tack_item_field {
		uint8_t at;
		uint8_t size;
		uint8_t key_at;
	} fields[TACK_ITEM_FIELDS];
};

/* The first of that type that lies deeper than `depth`, or else the first; or NULL. */
const struct tack_item_kind *tack_item_kind(enum rte_flow_item_type type, enum tack_depth depth);

#endif /* TACK_FLOW_ITEMS_H */
