/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A NIC's offloads, in software: checksums, TCP segmentation and VLAN tags. Chains may be cut
 * anywhere. A buffer that has another owner is copied, never written. Nothing here keeps state.
 */

#ifndef TACK_OFFLOAD_H
#define TACK_OFFLOAD_H

#include <stdbool.h>
#include <stdint.h>

#include <rte_mbuf.h>

/* The ol_flags that ask for work. A packet with none of these or the next is ready to send. */
#define TACK_TX_REQUESTS                                                                           \
	(RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_L4_MASK | RTE_MBUF_F_TX_TCP_SEG |                  \
	 RTE_MBUF_F_TX_VLAN | TACK_TX_OUTER)
#define TACK_TX_OUTER (RTE_MBUF_F_TX_OUTER_IP_CKSUM | RTE_MBUF_F_TX_OUTER_UDP_CKSUM)
/* Those that ask for what no port offers. So does one value of the L4 field, SCTP's. */
#define TACK_TX_UNOFFERED                                                                          \
	(RTE_MBUF_F_TX_QINQ | RTE_MBUF_F_TX_UDP_SEG | RTE_MBUF_F_TX_MACSEC |                       \
	 RTE_MBUF_F_TX_SEC_OFFLOAD | RTE_MBUF_F_TX_IEEE1588_TMST)
/* Those that must not reach a device unless it was set up for them. */
#define TACK_TX_SCREENED (TACK_TX_UNOFFERED | TACK_TX_OUTER)
/* The most frames that one packet is cut into. */
#define TACK_TSO_MAX_FRAMES 256
/* The most bytes of headers that each of those frames may repeat. */
#define TACK_TX_MAX_HEADERS 256

/* Sets the checksum status of each packet's outermost IPv4 and TCP or UDP headers. */
void tack_rx_checksums(struct rte_mbuf **pkts, uint16_t count);
/* The same for IPv4 alone, in packets that have no such status yet. */
void tack_rx_ip_checksums(struct rte_mbuf **pkts, uint16_t count);
/* Both, after a device, which is believed only that a plain packet is good in `wanted` masks. */
void tack_rx_recheck(struct rte_mbuf **pkts, uint16_t count, uint64_t wanted);

enum tack_tunnel_work {
	TACK_TUNNEL_OPEN = 1 << 0, /* with the outer IPv4 checksum */
	TACK_TUNNEL_TYPES = 1 << 1,
	TACK_TUNNEL_OUTER_UDP = 1 << 2,
	TACK_TUNNEL_INNER_SUMS = 1 << 3,
	TACK_TUNNEL_VOUCHED = 1 << 4, /* a device has found those good */
};

/*
 * If the packet is VXLAN, GENEVE or GRE, makes its plain checksum flags describe the packet inside,
 * and the outer ones the tunnel. Otherwise it changes nothing, and returns false.
 */
bool tack_rx_tunnel(struct rte_mbuf *pkt, unsigned int work);

/*
 * Moves each packet's outer 802.1Q tag into its mbuf, and corrects its packet type. A shared packet
 * is replaced by a copy, or freed if its pool is empty. Returns how many remain, with no gaps.
 */
uint16_t tack_rx_strip_vlans(struct rte_mbuf **pkts, uint16_t count);

/* For tx_prepare: 0, -ENOTSUP for a request that is not offered, or -EINVAL for wrong lengths. */
int tack_tx_check(const struct rte_mbuf *pkt);

/*
 * Whether a device's plain offloads would do what the packet asks, and do it right: its headers are
 * Ethernet, at most one tag, bare IP, and TCP or UDP, and agree with the mbuf. Any other request,
 * a wrong or unoffered one too, is for tack_tx_offload(). True if the packet asks for nothing.
 */
bool tack_tx_suits_device(const struct rte_mbuf *pkt);
/*
 * The same for a device that parses VXLAN, GENEVE and GRE on their usual ports, and a packet whose
 * flags name one. The tunnel must have no checksum, sequence number or options of its own.
 */
bool tack_tx_suits_tunnel_device(const struct rte_mbuf *pkt);

/*
 * Does what the packet's ol_flags ask, or refuses as tack_tx_check() does. The frames carry no Tx
 * flag, so a device with its offloads on sends them as they are.
 * Segmentation includes its frames' checksums, and no request needs a pseudo-header sum.
 *
 * On success it has taken the packet, and returns how many frames it put in `frames`: the packet
 * itself, or new mbufs. These come from the packet's own pool or, if that has no room for data,
 * from `spare`, which may be NULL. On failure the packet is as it was: -ENOMEM may pass, -ENOSPC
 * means that `room` is too small (TACK_TSO_MAX_FRAMES never is), and any other error is for good.
 */
int tack_tx_offload(struct rte_mbuf *pkt, struct rte_mempool *spare, struct rte_mbuf **frames,
		    uint16_t room);
/* The same for a TSO packet, with frames from that pool alone, and room for the most. */
int tack_tx_segment(struct rte_mbuf *pkt, struct rte_mempool *pool, struct rte_mbuf **frames);

/* Whether a driver may write to the packet's headers, and put a tag in front if one is asked for.
 */
bool tack_tx_is_writable(const struct rte_mbuf *pkt);
/* Makes a copy for which that holds, and leaves the packet. Pools and errors are as above. */
int tack_tx_copy(struct rte_mbuf *pkt, struct rte_mempool *spare, struct rte_mbuf **copy);
/* Puts in the tag that a writable packet asks for, and leaves its other requests. */
void tack_tx_insert_vlan(struct rte_mbuf *pkt);

#endif /* TACK_OFFLOAD_H */
