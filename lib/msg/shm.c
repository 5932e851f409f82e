/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The shared-memory transport. One sparse file holds a ring for each pair of ranks, whose pages
 * exist only once it carries traffic. A rank maps only the rings that it reads or writes.
 * struct transport has the threading rules.
 */

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "quick.h"
#include "shm.h"
#include "window.h"

#define PACKETS_PER_POLL 64
/* Whoever finds a rank dead tells all, so each asks the kernel about only a few at a time. */
#define PEERS_PER_WATCH 4
/* Rings start at different places in their pages, so that they do not share the cache's sets. */
#define STAGGERS 8
#define STAGGER ((size_t)6 * CACHE_LINE)

static uint64_t
rank_bit(int rank)
{
	return UINT64_C(1) << rank % 64;
}

static size_t
desks_size(const struct tack_msg *msg)
{
	return tmsg_whole_pages(msg->size * sizeof(struct desk));
}

static size_t
ring_room(void)
{
	return tmsg_whole_pages(sizeof(struct ring) + STAGGERS * STAGGER);
}

/* One of the two is this rank. */
static struct ring *
ring_between(const struct tack_msg *msg, int writer, int reader)
{
	size_t place = reader == msg->rank ? writer : msg->size + reader;

	return (struct ring *)(((struct shm *)msg->link)->region.base + desks_size(msg) +
			       place * ring_room() + (writer + 2 * reader) % STAGGERS * STAGGER);
}

static __attribute__((noinline)) void
introduce(struct tack_msg *msg, int peer)
{
	struct shm *shm = msg->link;
	struct desk *desk = desk_of(shm, peer);

	shm->peers[peer].writer.ring = ring_between(msg, msg->rank, peer);
	/* Bit, then count; find_callers() reads them the other way round. */
	atomic_fetch_or(&desk->callers[msg->rank / 64], rank_bit(msg->rank));
	atomic_fetch_add(&desk->callers_count, 1);
}

static bool
shm_send(struct tack_msg *msg, int peer, struct header header, const void *payload, size_t size)
{
	struct shm_peer *link = &((struct shm *)msg->link)->peers[peer];

	if (unlikely(link->writer.ring == NULL))
		introduce(msg, peer);
	if (!ring_write(&link->writer, header, payload, size))
		return false;
	wake_if_asleep(link->asleep);
	return true;
}

static __attribute__((noinline)) void
find_callers(struct tack_msg *msg)
{
	struct shm *shm = msg->link;

	shm->callers_seen = atomic_load(&shm->desk->callers_count);
	for (int peer = 0; peer < msg->size; peer++) {
		struct shm_peer *link = &shm->peers[peer];

		if (link->heard ||
		    (atomic_load(&shm->desk->callers[peer / 64]) & rank_bit(peer)) == 0)
			continue;
		link->heard = true;
		shm->heard[shm->heard_count++] = link;
	}
}

static inline bool
read_ring(struct tack_msg *msg, struct shm_peer *link)
{
	struct packet packet;
	int count;

	for (count = 0; count < PACKETS_PER_POLL && ring_peek(&link->reader, &packet); count++) {
		if (unlikely(packet.size > RING_MAX_PAYLOAD)) {
			if (msg->peers[link->rank].status == 0)
				tmsg_refuse(msg, link->rank);
			return false;
		}
		if (count > 0)
			ring_read_ahead(&link->reader, count == 1);
		packet.source = link->rank;
		if (!receive_quickly(msg, &packet)) {
			/* Passing on a copy lets the original stay in registers. */
			struct packet copy = packet;

			if (unlikely(!tmsg_packet_arrived(msg, &copy)))
				break;
		}
		if (ring_consume(&link->reader, packet.size))
			wake_if_asleep(link->asleep);
	}
	return count > 0;
}

static bool
shm_poll(struct tack_msg *msg)
{
	struct shm *shm = msg->link;
	bool worked = false;

	if (unlikely(atomic_load(&shm->desk->callers_count) != shm->callers_seen))
		find_callers(msg);
	for (unsigned int i = 0; i < shm->heard_count; i++)
		worked |= read_ring(msg, shm->heard[i]);
	if (unlikely(shm->helped_count != 0))
		worked |= tmsg_shm_collect_help(msg);
	return worked;
}

bool
tmsg_shm_is_alive(const struct shm *shm, int peer)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = peer, .l_len = 1 };
	uint32_t present = RANK_PRESENT;

	if (desk_of(shm, peer) == shm->desk || fcntl(shm->lock_fd, F_OFD_GETLK, &lock) != 0 ||
	    lock.l_type != F_UNLCK)
		return true;
	atomic_compare_exchange_strong(&desk_of(shm, peer)->state, &present, RANK_DEAD);
	return false;
}

bool
tmsg_shm_has_left(const struct tack_msg *msg, int peer)
{
	struct desk *desk = desk_of(msg->link, peer);

	return atomic_load(&desk->state) != RANK_PRESENT ||
	       (atomic_load(&desk->shunned[msg->rank / 64]) & rank_bit(msg->rank)) != 0;
}

/* Hears a departed peer's last words, of which there is a ring's worth at most. */
static void
see_off(struct tack_msg *msg, int peer)
{
	struct shm *shm = msg->link;
	struct shm_peer *link = &shm->peers[peer];
	uint64_t end = link->reader.position + RING_SIZE;
	struct packet left;

	find_callers(msg);
	while (link->heard && link->reader.position < end && read_ring(msg, link))
		continue;
	/* Those that have found no memory wait for a later watch. */
	if (link->heard && link->reader.position < end && ring_peek(&link->reader, &left))
		return;
	tmsg_condemn(msg, peer, -ECONNRESET,
		     atomic_load(&desk_of(shm, peer)->state) != RANK_CLOSED);
}

static void
shm_watch(struct tack_msg *msg)
{
	struct shm *shm = msg->link;

	for (int i = 0; i < MIN(PEERS_PER_WATCH, msg->size); i++) {
		shm->next_watched = (shm->next_watched + 1) % msg->size;
		tmsg_shm_is_alive(shm, shm->next_watched);
	}
	for (int peer = 0; peer < msg->size; peer++)
		if (msg->peers[peer].status == 0 && peer != msg->rank &&
		    tmsg_shm_has_left(msg, peer))
			see_off(msg, peer);
}

static void
shm_disconnect(struct tack_msg *msg, int peer)
{
	struct shm *shm = msg->link;

	atomic_fetch_or(&shm->desk->shunned[peer / 64], rank_bit(peer));
}

/* The rings outlive us. But no helper may still be writing to buffers that the caller will free. */
static bool
shm_leave(struct tack_msg *msg)
{
	struct shm *shm = msg->link;

	if (shm->helped_count != 0)
		return false;
	atomic_store(&shm->desk->state, RANK_CLOSED);
	return true;
}

static void
shm_doze(struct tack_msg *msg)
{
	atomic_store(&((struct shm *)msg->link)->desk->asleep, 1);
}

static void
shm_sleep(struct tack_msg *msg, int timeout_ms)
{
	struct desk *desk = ((struct shm *)msg->link)->desk;

	if (timeout_ms > 0)
		tmsg_futex_wait(&desk->asleep, 1, timeout_ms);
	atomic_store(&desk->asleep, 0);
}

static void
shm_wake(struct tack_msg *msg)
{
	wake_if_asleep(&((struct shm *)msg->link)->desk->asleep);
}

static void
shm_expose(struct tack_msg *msg, struct request *send)
{
	if (msg->options.direct_copy)
		send->offer.rvh.va = htobe64((uintptr_t)send->op.src);
}

/* On rank 0: makes a region, and sends it to the others. Returns its descriptor. */
static int
offer_region(struct tack_msg *msg, struct tack_shm_region *region, size_t size)
{
	int fd = tack_shm_region_create(region, "tack-msg", size), error;

	if (fd < 0)
		return tmsg_fail_system(fd, "cannot create shared memory");
	error = tmsg_wireup_send_fd(&msg->wireup, fd);
	if (error != 0)
		close(fd);
	return error != 0 ? error : fd;
}

static int
take_region(struct tack_msg *msg, struct tack_shm_region *region, size_t size)
{
	int fd = tmsg_wireup_take_fd(&msg->wireup), error;

	if (fd < 0)
		return fd;
	error = tack_shm_region_attach(region, fd, size);
	if (error != 0)
		close(fd);
	return error != 0 ? tmsg_fail_system(error, "cannot map shared memory") : fd;
}

/* Rank 0 makes the file, and sends it to the others. Returns its descriptor. */
static int
share_rings(struct tack_msg *msg)
{
	size_t size = desks_size(msg) + ring_room() * msg->size * msg->size;
	int fd = msg->rank == 0 ? tack_shm_file_create("tack-msg", size) : 0, error;

	if (fd < 0)
		tmsg_fail_system(fd, "cannot create shared memory");
	error = tmsg_wireup_agree(&msg->wireup, MIN(fd, 0));
	if (msg->rank != 0)
		return error != 0 ? error : tmsg_wireup_take_fd(&msg->wireup);
	if (error == 0)
		error = tmsg_wireup_send_fd(&msg->wireup, fd);
	if (error != 0 && fd >= 0)
		close(fd);
	return error != 0 ? error : fd;
}

/* In the file, the desks are followed by a row of rings for each reader. */
static int
map_rings(struct tack_msg *msg, int fd)
{
	const size_t desks = desks_size(msg), room = ring_room(), row = room * msg->size;
	struct tack_shm_piece pieces[2 + TACK_MSG_MAX_RANKS] = {
		{ 0, desks },
		{ desks + msg->rank * row, row },
	};
	int fds[2 + TACK_MSG_MAX_RANKS] = { fd, fd }, error;

	for (int reader = 0; reader < msg->size; reader++) {
		pieces[2 + reader] =
			(struct tack_shm_piece){ desks + reader * row + msg->rank * room, room };
		fds[2 + reader] = fd;
	}
	error = tack_shm_region_assemble(&((struct shm *)msg->link)->region, fds, pieces,
					 2 + msg->size, true);
	return error != 0 ? tmsg_fail_system(error, "cannot map shared memory") : 0;
}

/* The lock needs a description of the file that is ours alone, so the file is opened anew. */
static int
take_seat(struct tack_msg *msg, int fd)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = msg->rank, .l_len = 1 };
	char path[sizeof("/proc/self/fd/-2147483648")];
	struct shm *shm = msg->link;

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	shm->lock_fd = open(path, O_RDWR | O_CLOEXEC);
	if (shm->lock_fd < 0 || fcntl(shm->lock_fd, F_OFD_SETLK, &lock) != 0)
		return tmsg_fail_system(-errno, "cannot lock the shared memory through /proc");
	shm->proof = now_ns();
	shm->next_watched = msg->rank;
	shm->desk = desk_of(shm, msg->rank);
	shm->desk->pid = getpid();
	shm->desk->proof = shm->proof;
	shm->desk->proof_address = (uintptr_t)&shm->proof;
	for (int peer = 0; peer < msg->size; peer++) {
		shm->peers[peer].rank = peer;
		shm->peers[peer].asleep = &desk_of(shm, peer)->asleep;
		shm->peers[peer].reader.ring = ring_between(msg, peer, msg->rank);
	}
	return 0;
}

static int
shm_open_job(struct tack_msg *msg)
{
	struct shm *shm = calloc(1, sizeof(*shm) + msg->size * sizeof(shm->peers[0]));
	int fd, error;

	if (shm == NULL)
		return tmsg_fail_system(-ENOMEM, "cannot open a context");
	shm->lock_fd = -1;
	msg->link = shm;
	fd = share_rings(msg);
	if (fd < 0)
		return fd;
	error = map_rings(msg, fd);
	if (error == 0)
		error = take_seat(msg, fd);
	close(fd);
	return tmsg_wireup_agree(&msg->wireup, error);
}

static void
shm_close_job(struct tack_msg *msg)
{
	struct shm *shm = msg->link;

	if (shm->lock_fd >= 0)
		close(shm->lock_fd);
	tack_shm_region_unmap(&shm->region);
	free(shm);
}

static void
shm_disown(struct tack_msg *msg)
{
	close(((struct shm *)msg->link)->lock_fd);
}

/* A window is one region, with the parts back to back on page boundaries. */
static int
map_window(struct tack_msg_window *window, struct tack_shm_region *region)
{
	struct tack_msg *msg = window->msg;
	size_t size = 0;
	int fd = 0, error;

	for (int peer = 0; peer < msg->size; peer++)
		size += window->parts[peer].extent;
	if (msg->rank == 0)
		fd = offer_region(msg, region, size);
	error = tmsg_agree(msg, MIN(fd, 0));
	if (msg->rank != 0)
		fd = error == 0 ? take_region(msg, region, size) : error;
	if (fd >= 0)
		close(fd);
	else if (msg->rank != 0)
		tmsg_wireup_drop_fd(&msg->wireup);
	return fd < 0 ? fd : error;
}

static int
shm_window_attach(struct tack_msg_window *window)
{
	int error = map_window(window, &window->memory);
	char *part = (char *)window->memory.base;

	if (error != 0)
		return error;
	for (int peer = 0; peer < window->msg->size; peer++) {
		window->parts[peer].mapped = part;
		part += window->parts[peer].extent;
	}
	window->base = window->parts[window->msg->rank].mapped;
	/* A core file holds this rank's own part, as it does over verbs. */
	madvise(window->base, tmsg_whole_pages(window->parts[window->msg->rank].size), MADV_DODUMP);
	return 0;
}

static void
shm_window_detach(struct tack_msg_window *window)
{
	tack_shm_region_unmap(&window->memory);
}

const struct transport tmsg_shm = {
	.name = "shm",
	.max_payload = RING_MAX_PAYLOAD,
	.open = shm_open_job,
	.close = shm_close_job,
	.disown = shm_disown,
	.send = shm_send,
	.poll = shm_poll,
	.watch = shm_watch,
	.disconnect = shm_disconnect,
	.leave = shm_leave,
	.doze = shm_doze,
	.sleep = shm_sleep,
	.wake = shm_wake,
	.expose = shm_expose,
	.fetch = tmsg_shm_fetch,
	.help = tmsg_shm_help,
	.window_attach = shm_window_attach,
	.window_detach = shm_window_detach,
};
