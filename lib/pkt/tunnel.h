/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The one parser of tunnels, for offloads, packet types, rules and RSS. It keeps no state. */

#ifndef TACK_PKT_TUNNEL_H
#define TACK_PKT_TUNNEL_H

#include "parse.h"

/* Offsets are from the frame's start. */
struct tack_tunnel {
	struct tack_tunnel_key key;
	uint32_t ptype;	  /* RTE_PTYPE_TUNNEL_*, in which NVGRE is still GRE */
	uint32_t header;  /* its own, after any UDP header */
	uint32_t payload; /* what it carries */
	rte_be16_t carries;
	bool elaborate; /* it has a checksum, a sequence number, options or a further header */
	struct tack_headers inner;
};

/*
 * Returns whether the outer headers lead to a tunnel with Ethernet or IP inside, none of whose
 * headers is cut or malformed. It opens only that one. Even if not, `key` is that of a tunnel whose
 * own header is whole, or else zero.
 */
bool tack_parse_tunnel(const struct tack_frame *frame, const struct tack_headers *outer,
		       struct tack_tunnel *tunnel);

/* The whole packet's type. */
uint32_t tack_tunnel_ptype(const struct tack_headers *outer, const struct tack_tunnel *tunnel);

#endif /* TACK_PKT_TUNNEL_H */
