/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Packet memory that is a dma-buf, which the rails can read and the processor cannot. Changes are
 * made under the port's lock; Tx bursts ask whether a packet lies there, and take no lock.
 */

#ifndef TACK_DMABUF_H
#define TACK_DMABUF_H

#include "tack_port.h"

#define TACK_MAX_DMABUFS 64

struct tack_dmabufs {
	/* A length of 0 is a free slot. Bursts read these. */
	struct {
		_Atomic uintptr_t start;
		_Atomic size_t length;
	} ranges[TACK_MAX_DMABUFS];
	_Atomic uint32_t slots; /* that have ever been used */
	struct tack_topo_dma paths[TACK_MAX_DMABUFS][TACK_MAX_RAILS];
};

/* On every rail, or on none. It logs a failure. */
int tack_dmabuf_map(struct tack_port *port, const struct tack_rail_dmabuf *memory);
/* Returns 0, or -ENOENT if none begins there. */
int tack_dmabuf_unmap(struct tack_port *port, const void *address);

/* Burst side: whether any of a packet lies in a dma-buf. */
bool tack_dmabuf_holds(const struct tack_dmabufs *dmabufs, const struct rte_mbuf *pkt);
/* Burst side: whether the packet's first segment lies in none of the port's. */
bool tack_may_read_head(const struct tack_port *port, const struct rte_mbuf *pkt);
/* Burst side: tack_tx_suits_device() for such a packet. It reads nothing that is out of reach. */
bool tack_dmabuf_suits_device(const struct tack_dmabufs *dmabufs, const struct rte_mbuf *pkt);

/* Acquire, paired with tack_dmabuf_map: the table is cleared before it is seen. */
static inline const struct tack_dmabufs *
tack_dmabufs_of(const struct tack_port *port)
{
	return atomic_load_explicit(&port->dmabufs, memory_order_acquire);
}

static inline bool
tack_is_out_of_reach(const struct tack_port *port, const struct rte_mbuf *pkt)
{
	const struct tack_dmabufs *dmabufs = tack_dmabufs_of(port);

	return unlikely(dmabufs != NULL) && tack_dmabuf_holds(dmabufs, pkt);
}

#endif /* TACK_DMABUF_H */
