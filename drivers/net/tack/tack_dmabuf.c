/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Gives a port's rails a dma-buf, and knows which packets lie in one. The header names the threads.
 */

#include <unistd.h>

#include <rte_ip.h>

#include <tack_offload.h>

#include "memory.h"
#include "tack_dmabuf.h"
#include "tack_lock.h"

static bool
overlaps(const struct tack_dmabufs *dmabufs, const void *address, size_t length)
{
	const uint32_t slots = atomic_load_explicit(&dmabufs->slots, memory_order_relaxed);

	for (uint32_t i = 0; i < slots; i++) {
		/* Acquire, paired with tack_dmabuf_map: a slot's start comes before its length. */
		size_t size =
			atomic_load_explicit(&dmabufs->ranges[i].length, memory_order_acquire);
		uintptr_t start =
			atomic_load_explicit(&dmabufs->ranges[i].start, memory_order_relaxed);

		if (size != 0 && (uintptr_t)address < start + size &&
		    start < (uintptr_t)address + length)
			return true;
	}
	return false;
}

static bool
holds_mbuf(const struct tack_dmabufs *dmabufs, const struct rte_mbuf *mbuf)
{
	return RTE_MBUF_HAS_EXTBUF(mbuf) &&
	       overlaps(dmabufs, rte_pktmbuf_mtod(mbuf, const void *), mbuf->data_len);
}

bool
tack_dmabuf_holds(const struct tack_dmabufs *dmabufs, const struct rte_mbuf *pkt)
{
	while (pkt != NULL && !holds_mbuf(dmabufs, pkt))
		pkt = pkt->next;
	return pkt != NULL;
}

/* Headers that cannot be read are taken on the word of the mbuf, if it says that they are plain. */
bool
tack_dmabuf_suits_device(const struct tack_dmabufs *dmabufs, const struct rte_mbuf *pkt)
{
	const uint64_t needs_head = RTE_MBUF_F_TX_VLAN | RTE_MBUF_F_TX_TCP_SEG;
	const uint64_t outer =
		RTE_MBUF_F_TX_TUNNEL_MASK | RTE_MBUF_F_TX_OUTER_IPV4 | RTE_MBUF_F_TX_OUTER_IPV6;
	const uint64_t flags = pkt->ol_flags;

	if (!holds_mbuf(dmabufs, pkt))
		return tack_tx_suits_device(pkt);
	if ((flags & (TACK_TX_SCREENED | needs_head | outer)) != 0 ||
	    (flags & RTE_MBUF_F_TX_L4_MASK) == RTE_MBUF_F_TX_SCTP_CKSUM ||
	    (pkt->l2_len != RTE_ETHER_HDR_LEN && pkt->l2_len != RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN))
		return false;
	if ((flags & RTE_MBUF_F_TX_IPV6) != 0)
		return (flags & (RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM)) == 0 &&
		       pkt->l3_len == sizeof(struct rte_ipv6_hdr);
	return (flags & RTE_MBUF_F_TX_IPV4) != 0 && pkt->l3_len == sizeof(struct rte_ipv4_hdr);
}

static int
check_request(const struct tack_port *port, const struct tack_rail_dmabuf *memory)
{
	const uintptr_t start = (uintptr_t)memory->address;

	/* A Tx queue may move to any rail, and the others copy packets with the processor. */
	for (unsigned int i = 0; i < port->rail_count; i++) {
		const struct tack_port_rail *owner = &port->rails[i];

		if (tack_kinds[owner->kind].ops->map_dmabuf != NULL)
			continue;
		TACK_PORT_LOG(ERR, port, "a %s= rail cannot send from a dma-buf",
			      tack_kind(owner->kind)->name);
		return -ENOTSUP;
	}
	if (start == 0 || start + memory->length <= start ||
	    (start ^ memory->offset) % getpagesize() != 0) {
		TACK_PORT_LOG(ERR, port,
			      "a dma-buf needs a length, and an address that is as far into its "
			      "page as the offset is");
		return -EINVAL;
	}
	if (port->dmabufs != NULL && overlaps(port->dmabufs, memory->address, memory->length)) {
		TACK_PORT_LOG(ERR, port, "another dma-buf has some of the addresses from %p",
			      memory->address);
		return -EEXIST;
	}
	return 0;
}

static int
free_slot(struct tack_port *port)
{
	if (port->dmabufs == NULL)
		port->dmabufs = tack_alloc_on_node(sizeof(*port->dmabufs), 0, SOCKET_ID_ANY);
	if (port->dmabufs == NULL) {
		TACK_PORT_LOG(ERR, port, "no memory for a list of dma-bufs");
		return -ENOMEM;
	}
	for (int slot = 0; slot < TACK_MAX_DMABUFS; slot++)
		if (port->dmabufs->ranges[slot].length == 0)
			return slot;
	TACK_PORT_LOG(ERR, port, "a port takes %d dma-bufs", TACK_MAX_DMABUFS);
	return -ENOSPC;
}

/* A rail whose device has been removed has neither operation. */
static void
unmap_rails(struct tack_port *port, unsigned int count, const void *address, size_t length)
{
	while (count-- > 0) {
		struct tack_rail *rail = &port->rails[count].rail;

		if (rail->ops->unmap_dmabuf != NULL)
			rail->ops->unmap_dmabuf(rail, address, length);
	}
}

int
tack_dmabuf_map(struct tack_port *port, const struct tack_rail_dmabuf *memory)
{
	int ret = check_request(port, memory);
	int slot = ret != 0 ? ret : free_slot(port);
	struct tack_dmabufs *dmabufs = port->dmabufs;

	if (slot < 0)
		return slot;
	for (unsigned int i = 0; i < port->rail_count; i++) {
		struct tack_rail *rail = &port->rails[i].rail;
		struct tack_topo_dma *path = &dmabufs->paths[slot][i];

		*path = (struct tack_topo_dma){ .reason = "the device has been removed" };
		if (rail->ops->map_dmabuf != NULL)
			ret = rail->ops->map_dmabuf(rail, memory, path);
		if (ret != 0) {
			unmap_rails(port, i, memory->address, memory->length);
			return ret;
		}
	}
	dmabufs->ranges[slot].start = (uintptr_t)memory->address;
	dmabufs->ranges[slot].length = memory->length;
	dmabufs->slots = RTE_MAX((uint32_t)dmabufs->slots, (uint32_t)slot + 1);
	return 0;
}

int
tack_dmabuf_unmap(struct tack_port *port, const void *address)
{
	struct tack_dmabufs *dmabufs = port->dmabufs;

	for (uint32_t i = 0; dmabufs != NULL && i < dmabufs->slots; i++) {
		size_t length = dmabufs->ranges[i].length;

		if (length == 0 || dmabufs->ranges[i].start != (uintptr_t)address)
			continue;
		dmabufs->ranges[i].length = 0;
		/* No burst may pair this length with the start of the slot's next user. */
		tack_port_quiesce(port);
		unmap_rails(port, port->rail_count, address, length);
		return 0;
	}
	return -ENOENT;
}

bool
tack_may_read_head(const struct tack_port *port, const struct rte_mbuf *pkt)
{
	const struct tack_dmabufs *dmabufs = tack_dmabufs_of(port);

	return dmabufs == NULL || !holds_mbuf(dmabufs, pkt);
}
