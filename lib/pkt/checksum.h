/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Internet checksums over chains. Sums are in network order. Nothing here keeps state. */

#ifndef TACK_PKT_CHECKSUM_H
#define TACK_PKT_CHECKSUM_H

#include "datagram.h"

/* The ones' complement sum of bytes that lie within the packet. */
uint16_t tack_sum_bytes(const struct rte_mbuf *pkt, uint32_t offset, uint32_t length);

/* The sum of the pseudo-header and `length` bytes from datagram->l4. */
uint16_t tack_sum_l4(const struct rte_mbuf *pkt, const struct tack_datagram *datagram,
		     uint32_t length);

#endif /* TACK_PKT_CHECKSUM_H */
