/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What memif does not tell: which queues have a ring, and what the peer has left unread. Both ends
 * let go of the rings when either disconnects, and neither counts what was in them. So the rail
 * keeps the rings' file open, and counts afterwards. Control and watch, with the lock.
 *
 * The file is read and never mapped: the driver unmaps it on another thread, and the peer can write
 * anything to it.
 */

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <ethdev_driver.h>

#include "compat.h"
#include "ethdev_rail.h"

/* The protocol's ring: these marks, the tail in the next cache line, and descriptors after that. */
struct ring_start {
	uint32_t cookie;
	uint16_t flags;
	uint16_t head;
};

struct descriptor {
	uint16_t flags;
	uint16_t region;
	uint32_t length;
	uint32_t offset;
	uint32_t metadata;
};

#define COOKIE 0x3e31f20
#define TAIL_AT RTE_CACHE_LINE_SIZE
#define DESCRIPTORS_AT (2 * RTE_CACHE_LINE_SIZE)
#define CONTINUES 1
#define MOST_SLOTS 32768U
#define READ_AT_ONCE 64U

/*
 * How the driver's private structures begin. No call gives the file or a ring's place in it, so
 * these are believed only if they lead to a cookie.
 */
struct driver_region {
	void *address;
	uint64_t size;
	int fd;
};

struct driver_queue {
	void *pool;
	void *device;
	int from_server;
	uint16_t region;
	uint16_t port_id;
	uint32_t offset;
};

static bool
read_at(int fd, int64_t offset, void *to, size_t size)
{
	return pread(fd, to, size, offset) == (ssize_t)size;
}

static bool
has_ring_at(int fd, int64_t offset)
{
	struct ring_start start;

	return read_at(fd, offset, &start, sizeof(start)) && start.cookie == COOKIE;
}

/* Rings of one size lie side by side. A lone one ends at its first buffer, or with the file. */
static uint32_t
count_slots(int fd, int64_t offset)
{
	struct descriptor first;
	struct stat file;

	if (!has_ring_at(fd, offset) || fstat(fd, &file) != 0 ||
	    !read_at(fd, offset + DESCRIPTORS_AT, &first, sizeof(first)))
		return 0;
	for (uint32_t slots = 1; slots <= MOST_SLOTS; slots *= 2) {
		const int64_t size = DESCRIPTORS_AT + slots * sizeof(first);

		if (has_ring_at(fd, offset + size) || has_ring_at(fd, offset - size) ||
		    offset + size == file.st_size ||
		    (first.region == 0 && offset + size == first.offset))
			return slots;
	}
	return 0;
}

static uint64_t
sent_so_far(const struct ethdev_queue *txq)
{
	return __atomic_load_n(&txq->tx->pointers, __ATOMIC_RELAXED);
}

static unsigned int
count_packets(int fd, const struct ethdev_memif_ring *ring, uint16_t position, uint32_t slots)
{
	struct descriptor some[READ_AT_ONCE];
	unsigned int packets = 0;

	for (uint32_t part; slots > 0; slots -= part, position += part) {
		const uint32_t index = position & (ring->slots - 1);

		part = RTE_MIN(slots, ring->slots - index);
		part = RTE_MIN(part, READ_AT_ONCE);
		if (!read_at(fd, ring->offset + DESCRIPTORS_AT + index * sizeof(some[0]), some,
			     part * sizeof(some[0])))
			break;
		for (uint32_t i = 0; i < part; i++)
			packets += (some[i].flags & CONTINUES) == 0;
	}
	return packets;
}

unsigned int
ethdev_memif_unread(const struct ethdev_queue *txq)
{
	const struct ethdev_memif_ring *ring = &txq->memif;
	const int fd = txq->device->memif_fd;
	struct ring_start start;
	uint16_t tail, read, written;

	if (ring->slots == 0 || !read_at(fd, ring->offset, &start, sizeof(start)) ||
	    !read_at(fd, (int64_t)ring->offset + TAIL_AT, &tail, sizeof(tail)))
		return 0;
	/* A client shows what it has read by offering those slots again. Until it polls, none. */
	if (ring->from_server && start.head == 0 && tail == 0 &&
	    sent_so_far(txq) == ring->sent_before)
		return 0;
	read = ring->from_server ? start.head - ring->slots : tail;
	written = ring->from_server ? tail : start.head;
	return count_packets(fd, ring, read, RTE_MIN((uint16_t)(written - read), ring->slots));
}

void
ethdev_memif_count_lost(struct ethdev_device *device)
{
	if (device->memif_fd < 0)
		return;
	for (uint16_t i = 0; i < device->txq_count; i++) {
		struct ethdev_queue *txq = device->txqs[i];

		tack_count_drops(&txq->tx->drops[TACK_TX_DROP_FLUSHED], ethdev_memif_unread(txq));
		txq->memif.slots = 0;
	}
	close(device->memif_fd);
	device->memif_fd = -1;
}

/*
 * A server connects as many rings as its client has, and its other queues then read and write the
 * first ring's memory. It shows which are connected only by the counters that it fills in.
 */
static void
bar_unconnected(const struct ethdev_device *device)
{
	struct rte_eth_dev *dev = &rte_eth_devices[device->id];
	TACK_QUEUE_STATS_TYPE stats;
	const unsigned int last = RTE_DIM(stats.q_ipackets) - 1;

	memset(&stats, 0xff, sizeof(stats));
	dev->dev_ops->stats_get(TACK_STATS_ARGUMENTS(dev, &stats));
	for (unsigned int i = 1; i < device->rxq_count; i++)
		device->rxqs[i]->barred = stats.q_ipackets[RTE_MIN(i, last)] == UINT64_MAX;
	for (unsigned int i = 1; i < device->txq_count; i++)
		device->txqs[i]->barred = stats.q_opackets[RTE_MIN(i, last)] == UINT64_MAX;
}

static void
find_rings(struct ethdev_device *device, int fd)
{
	device->memif_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	for (uint16_t i = 0; device->memif_fd >= 0 && i < device->txq_count; i++) {
		const struct driver_queue *queue = rte_eth_devices[device->id].data->tx_queues[i];
		struct ethdev_queue *txq = device->txqs[i];

		if (txq->barred || queue->port_id != device->id || queue->region != 0)
			continue;
		txq->memif = (struct ethdev_memif_ring){
			.sent_before = sent_so_far(txq),
			.offset = queue->offset,
			.slots = count_slots(device->memif_fd, queue->offset),
			.from_server = queue->from_server != 0,
		};
	}
}

static bool
is_same_file(int one, int other)
{
	struct stat a, b;

	return fstat(one, &a) == 0 && fstat(other, &b) == 0 && a.st_dev == b.st_dev &&
	       a.st_ino == b.st_ino;
}

void
ethdev_memif_follow(struct ethdev_device *device, bool up)
{
	const struct driver_region *const *regions = rte_eth_devices[device->id].process_private;
	const struct driver_region *first = up ? __atomic_load_n(regions, __ATOMIC_RELAXED) : NULL;
	const int fd = first != NULL ? first->fd : -1;

	bar_unconnected(device);
	/* Each connection has a new file, and one may have followed another since the last look. */
	if (!is_same_file(fd, device->memif_fd))
		ethdev_memif_count_lost(device);
	if (fd >= 0 && device->memif_fd < 0)
		find_rings(device, fd);
}
