/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Reads what a packet's Tx flags and lengths ask for. Nothing here keeps state. */

#ifndef TACK_PKT_REQUEST_H
#define TACK_PKT_REQUEST_H

#include "datagram.h"

#define TACK_ADDRESSES_LEN (2 * RTE_ETHER_ADDR_LEN)

struct tack_request {
	uint64_t flags;	  /* the work to do, with what segmentation implies */
	uint32_t written; /* the work writes only below this offset */
	uint32_t frames;
	uint32_t ip_header_len;
	struct tack_datagram inner; /* the one that the lengths name */
	struct tack_datagram outer; /* the frame's first, if that carries it; or else `l3` is 0 */
	uint32_t outer_limit;	    /* its headers, and the tunnel's, lie before this */
	uint32_t pppoe;		    /* where a session's header lies, or 0 */
};

/* Returns 0, or what tack_tx_check() does. */
int tack_read_request(const struct rte_mbuf *pkt, struct tack_request *request);

#endif /* TACK_PKT_REQUEST_H */
