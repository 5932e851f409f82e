/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Joins a tap device to a port of any driver, so that the kernel's TCP can cross it. For one
 * thread.
 */
#ifndef LINK_TAP_H
#define LINK_TAP_H

#include <net/if.h>
#include <stdbool.h>

#include <rte_ethdev.h>

/* What a port should be configured with, as far as it has them. */
#define TAP_TX_OFFLOADS                                                                            \
	(RTE_ETH_TX_OFFLOAD_TCP_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM |                             \
	 RTE_ETH_TX_OFFLOAD_TCP_TSO | RTE_ETH_TX_OFFLOAD_MULTI_SEGS)
#define TAP_RX_OFFLOADS                                                                            \
	(RTE_ETH_RX_OFFLOAD_TCP_CKSUM | RTE_ETH_RX_OFFLOAD_UDP_CKSUM |                             \
	 RTE_ETH_RX_OFFLOAD_TCP_LRO | RTE_ETH_RX_OFFLOAD_SCATTER)

/* The longest packet, in mbufs of the default size. */
#define TAP_MAX_SEGMENTS 33

struct tap {
	int fd;
	uint16_t port;
	struct rte_mempool *pool;
	/* Empty mbufs for the next read, which takes the last ones first. */
	struct rte_mbuf *spare[TAP_MAX_SEGMENTS];
	unsigned int spare_count, spares_needed;
	/* A packet that the port has yet to take. */
	struct rte_mbuf *waiting;
	/* How many packets have come uncut from the port. */
	uint64_t uncut;
};

/* Makes a tap in the calling thread's network namespace, with an IPv4 address in a /24, and brings
 * it up. With `offloads` the kernel leaves checksums and segmentation to the port. The pool's mbufs
 * must have at least the default size. Returns 0 or a negative errno.
 */
int tap_open(struct tap *tap, uint16_t port, struct rte_mempool *pool, const char *address,
	     bool offloads);

/* That last step, for the device that the request names. */
int tap_bring_up(struct ifreq *request, const char *address);

/* Moves what is ready, both ways. Returns how many packets, or a negative errno. */
int tap_pump(struct tap *tap);

#endif
