/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Translates between a tap's virtio-net headers and a link's offloads. For one thread. */

#include <errno.h>
#include <sys/uio.h>

#include <linux/virtio_net.h>

#include "pump.h"

/* Few, since each may have 64 KiB, and acknowledgements wait for the other direction's turn. */
#define BURST 8

/* Leaves the kernel's next packet waiting. Returns whether there was one, or a negative errno. */
static int
read_packet(struct pump *pump)
{
	struct virtio_net_hdr header;
	const struct iovec parts[] = { { &header, sizeof(header) },
				       { pump->buffer, sizeof(pump->buffer) } };
	const ssize_t size = readv(pump->tap, parts, 2);

	if (size < 0)
		return errno == EAGAIN || errno == EINTR ? 0 : -errno;
	/* The kernel gives the whole length of a packet that it has cut short. */
	if ((size_t)size <= sizeof(header) || size - sizeof(header) > sizeof(pump->buffer)) {
		pump->unfit++;
		return 1;
	}
	pump->waiting = (struct tack_link_packet){
		.data = pump->buffer,
		.length = size - sizeof(header),
		.flags = (header.flags & VIRTIO_NET_HDR_F_NEEDS_CSUM) != 0
				 ? TACK_LINK_CHECKSUM_UNDONE
				 : 0,
		.segment_size = header.gso_type != VIRTIO_NET_HDR_GSO_NONE ? header.gso_size : 0,
		.checksum_start = header.csum_start,
		.checksum_offset = header.csum_offset,
	};
	return 1;
}

static int
to_link(struct pump *pump)
{
	int moved;

	for (moved = 0; moved < BURST; moved++) {
		const int found = pump->waiting.length != 0 ? 1 : read_packet(pump);

		if (found < 0)
			return found;
		if (found == 0 || (pump->waiting.length != 0 &&
				   tack_link_send(pump->link, &pump->waiting, 1) == 0))
			break;
		pump->waiting.length = 0;
	}
	return moved;
}

static struct virtio_net_hdr
header_for(const struct tack_link_packet *packet)
{
	struct virtio_net_hdr header = { 0 };

	if ((packet->flags & TACK_LINK_CHECKSUM_UNDONE) == 0)
		return header;
	header.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM;
	header.csum_start = packet->checksum_start;
	header.csum_offset = packet->checksum_offset;
	if (packet->segment_size != 0) {
		header.gso_type =
			packet->ipv6 ? VIRTIO_NET_HDR_GSO_TCPV6 : VIRTIO_NET_HDR_GSO_TCPV4;
		header.gso_size = packet->segment_size;
	}
	return header;
}

static int
to_tap(struct pump *pump)
{
	struct tack_link_packet packets[BURST];
	const unsigned int count = tack_link_receive(pump->link, packets, BURST);

	for (unsigned int i = 0; i < count; i++) {
		struct virtio_net_hdr header = header_for(&packets[i]);
		const struct iovec parts[] = {
			{ &header, sizeof(header) },
			{ (void *)(uintptr_t)packets[i].data, packets[i].length },
		};

		pump->received += packets[i].length;
		if (writev(pump->tap, parts, 2) >= 0)
			continue;
		if (errno == EBADFD)
			return -EBADFD;
		pump->refused++;
	}
	tack_link_release(pump->link);
	return (int)count;
}

int
pump_round(struct pump *pump)
{
	/* In this order, since a packet that the kernel is given often has an answer at once. */
	const int received = to_tap(pump);
	const int sent = received < 0 ? received : to_link(pump);

	return sent < 0 ? sent : received + sent;
}
