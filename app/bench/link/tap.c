/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Translates between a tap's virtio-net headers and mbuf flags. See tap.h for threading. */

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <linux/if_tun.h>
#include <linux/virtio_net.h>

#include <rte_net.h>

#include "tap.h"

#define BURST 32
#define SEGMENT RTE_MBUF_DEFAULT_DATAROOM
/* A driver may leave room in its segments. */
#define MOST_RECEIVED_SEGMENTS (2 * TAP_MAX_SEGMENTS)
#define LAYERS (RTE_PTYPE_L2_MASK | RTE_PTYPE_L3_MASK | RTE_PTYPE_L4_MASK)

static int
set_address(int control, struct ifreq *request, unsigned long which, const char *text)
{
	const struct sockaddr_in address = { AF_INET, .sin_addr.s_addr = inet_addr(text) };

	memcpy(&request->ifr_addr, &address, sizeof(address));
	return ioctl(control, which, request);
}

int
tap_bring_up(struct ifreq *request, const char *address)
{
	const int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	int ret = 0;

	if (control < 0)
		return -errno;
	request->ifr_flags = IFF_UP;
	if (ioctl(control, SIOCSIFFLAGS, request) != 0 ||
	    set_address(control, request, SIOCSIFADDR, address) != 0 ||
	    set_address(control, request, SIOCSIFNETMASK, "255.255.255.0") != 0)
		ret = -errno;
	close(control);
	return ret;
}

int
tap_open(struct tap *tap, uint16_t port, struct rte_mempool *pool, const char *address,
	 bool offloads)
{
	const unsigned long features = offloads ? TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6 : 0;
	struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR };
	int ret;

	*tap = (struct tap){
		.fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC),
		.port = port,
		.pool = pool,
		.spares_needed = offloads ? TAP_MAX_SEGMENTS : 1,
	};
	if (tap->fd < 0)
		return -errno;
	if (ioctl(tap->fd, TUNSETIFF, &request) != 0 ||
	    ioctl(tap->fd, TUNSETOFFLOAD, features) != 0)
		ret = -errno;
	else
		ret = tap_bring_up(&request, address);
	if (ret != 0)
		close(tap->fd);
	return ret;
}

static void
ask_for_offloads(struct rte_mbuf *pkt, const struct virtio_net_hdr *header)
{
	struct rte_net_hdr_lens lens;
	const uint32_t type = rte_net_get_ptype(pkt, &lens, LAYERS);

	pkt->tx_offload = rte_mbuf_tx_offload(lens.l2_len, lens.l3_len, lens.l4_len,
					      header->gso_size, 0, 0, 0);
	pkt->ol_flags |= RTE_ETH_IS_IPV4_HDR(type) != 0 ? RTE_MBUF_F_TX_IPV4 : RTE_MBUF_F_TX_IPV6;
	pkt->ol_flags |= header->csum_offset == offsetof(struct rte_tcp_hdr, cksum)
				 ? RTE_MBUF_F_TX_TCP_CKSUM
				 : RTE_MBUF_F_TX_UDP_CKSUM;
	if (header->gso_type != VIRTIO_NET_HDR_GSO_NONE)
		pkt->ol_flags |= RTE_MBUF_F_TX_TCP_SEG;
}

/* Of the spares that a read has filled. */
static struct rte_mbuf *
make_chain(struct tap *tap, uint32_t length)
{
	struct rte_mbuf *const first = tap->spare[--tap->spare_count];

	first->pkt_len = length;
	for (struct rte_mbuf *last = first;; first->nb_segs++) {
		last->data_len = RTE_MIN(length, (uint32_t)SEGMENT);
		length -= last->data_len;
		if (length == 0)
			return first;
		last->next = tap->spare[--tap->spare_count];
		last = last->next;
	}
}

/* Leaves the kernel's next packet waiting, if there is one and mbufs for it. */
static int
read_packet(struct tap *tap)
{
	const unsigned int needed = tap->spares_needed;
	struct virtio_net_hdr header;
	struct iovec parts[1 + TAP_MAX_SEGMENTS];
	ssize_t length;

	if (tap->spare_count < needed &&
	    rte_pktmbuf_alloc_bulk(tap->pool, tap->spare + tap->spare_count,
				   needed - tap->spare_count) != 0) {
		rte_eth_tx_done_cleanup(tap->port, 0, 0);
		return 0;
	}
	tap->spare_count = needed;
	parts[0] = (struct iovec){ &header, sizeof(header) };
	for (unsigned int i = 1; i <= needed; i++)
		parts[i] =
			(struct iovec){ rte_pktmbuf_mtod(tap->spare[needed - i], void *), SEGMENT };
	length = readv(tap->fd, parts, (int)needed + 1);
	if (length < 0)
		return errno == EAGAIN ? 0 : -errno;
	if ((size_t)length - sizeof(header) > (size_t)needed * SEGMENT)
		return -EMSGSIZE;
	tap->waiting = make_chain(tap, length - sizeof(header));
	if ((header.flags & VIRTIO_NET_HDR_F_NEEDS_CSUM) != 0)
		ask_for_offloads(tap->waiting, &header);
	return 0;
}

static struct virtio_net_hdr
header_for(const struct rte_mbuf *pkt)
{
	const uint64_t status = pkt->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK;
	struct virtio_net_hdr header = { 0 };
	struct rte_net_hdr_lens lens;
	uint32_t type;

	if (status == RTE_MBUF_F_RX_L4_CKSUM_GOOD)
		header.flags = VIRTIO_NET_HDR_F_DATA_VALID;
	if (status != RTE_MBUF_F_RX_L4_CKSUM_NONE)
		return header;
	type = rte_net_get_ptype(pkt, &lens, LAYERS);
	header.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM;
	header.csum_start = lens.l2_len + lens.l3_len;
	header.csum_offset = (type & RTE_PTYPE_L4_MASK) == RTE_PTYPE_L4_TCP
				     ? offsetof(struct rte_tcp_hdr, cksum)
				     : offsetof(struct rte_udp_hdr, dgram_cksum);
	if ((pkt->ol_flags & RTE_MBUF_F_RX_LRO) != 0) {
		header.gso_type = RTE_ETH_IS_IPV4_HDR(type) != 0 ? VIRTIO_NET_HDR_GSO_TCPV4
								 : VIRTIO_NET_HDR_GSO_TCPV6;
		header.gso_size = pkt->tso_segsz;
		header.hdr_len = header.csum_start + lens.l4_len;
	}
	return header;
}

static int
write_packet(struct tap *tap, const struct rte_mbuf *pkt)
{
	struct virtio_net_hdr header = header_for(pkt);
	struct iovec parts[1 + MOST_RECEIVED_SEGMENTS];
	int count = 0;

	if (pkt->nb_segs > MOST_RECEIVED_SEGMENTS)
		return -EMSGSIZE;
	tap->uncut += header.gso_size != 0;
	parts[count++] = (struct iovec){ &header, sizeof(header) };
	for (; pkt != NULL; pkt = pkt->next)
		parts[count++] = (struct iovec){ rte_pktmbuf_mtod(pkt, void *), pkt->data_len };
	return writev(tap->fd, parts, count) < 0 ? -errno : 0;
}

int
tap_pump(struct tap *tap)
{
	struct rte_mbuf *pkts[BURST];
	int sent, count, ret = 0;

	for (sent = 0; sent < BURST; sent++) {
		if (tap->waiting == NULL)
			ret = read_packet(tap);
		if (tap->waiting == NULL || rte_eth_tx_burst(tap->port, 0, &tap->waiting, 1) == 0)
			break;
		tap->waiting = NULL;
	}
	count = rte_eth_rx_burst(tap->port, 0, pkts, BURST);
	for (int i = 0; i < count && ret == 0; i++)
		ret = write_packet(tap, pkts[i]);
	rte_pktmbuf_free_bulk(pkts, count);
	return ret != 0 ? ret : sent + count;
}
