/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The one parser of tunnels, for offloads, packet types and RSS. It keeps no state. */

#ifndef TACK_PKT_TUNNEL_H
#define TACK_PKT_TUNNEL_H

#include "parse.h"

/* Offsets are from the frame's start. */
struct tack_tunnel {
	uint32_t ptype;	  /* RTE_PTYPE_TUNNEL_* */
	uint32_t header;  /* its own, after any UDP header */
	uint32_t payload; /* what it carries */
	rte_be16_t carries;
	bool elaborate; /* it has a checksum, a sequence number or options */
	struct tack_headers inner;
};

/* Returns whether the outer headers lead to a whole header of a tunnel. It opens only that one. */
bool tack_parse_tunnel(const struct tack_frame *frame, const struct tack_headers *outer,
		       struct tack_tunnel *tunnel);

/* The whole packet's type. */
uint32_t tack_tunnel_ptype(const struct tack_headers *outer, const struct tack_tunnel *tunnel);

/* Fills in the IP and transport fields from inside a tunnel. Returns false if there is none. */
bool tack_parse_inner_key(const struct rte_mbuf *pkt, struct tack_flow_key *key);

#endif /* TACK_PKT_TUNNEL_H */
