/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The shared-memory transport. One sparse file holds a ring for each pair of ranks, whose pages
 * exist only once it carries traffic. A rank maps only the rings that it reads or writes.
 * transport.h has the threading rules.
 */

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shm_poll.h"

/* Whoever finds a rank dead tells all, so each asks the kernel about only a few at a time. */
#define PEERS_PER_WATCH 4

/* There is a ring's worth at most. */
bool
tmsg_shm_hear_out(struct endpoint *self, int peer, bool died)
{
	struct shm_peer *other = &self->shm->peers[peer];
	uint64_t end = other->reader.position + RING_SIZE;
	struct packet left;

	tmsg_shm_find_writers(self);
	if (other->attention == RING_UNHEARD)
		return true;
	while (other->reader.position < end && read_ring(self, other, NULL))
		continue;
	return other->reader.position >= end || !ring_peek(&other->reader, &left) ||
	       (died && self->out_of_memory);
}

static void
drain_departed(struct endpoint *self, int peer)
{
	bool died;

	/* After its state, so that this shows all that it wrote, and its seat how it went. */
	tmsg_shm_find_writers(self);
	died = atomic_load(&self->shm->peers[peer].info->state) != RANK_CLOSED;
	if (tmsg_shm_hear_out(self, peer, died))
		tmsg_peer_lost(self, peer, -ECONNRESET, died);
}

static void
shm_watch(struct endpoint *self)
{
	struct shm *shm = self->shm;

	for (int i = 0, asked = 0; i < self->size && asked < PEERS_PER_WATCH; i++) {
		int peer = shm->next_watched = (shm->next_watched + 1) % self->size;

		/* One that was cut off may yet die while it helps with a copy. */
		if (shm->peers[peer].info != NULL &&
		    atomic_load(&shm->peers[peer].info->state) == RANK_PRESENT) {
			tmsg_shm_is_alive(self, peer);
			asked++;
		}
	}
	tmsg_shm_find_writers(self);
	tmsg_shm_rest_rings(shm);
	for (int peer = 0; peer < self->size; peer++)
		if (tmsg_peer_status(self, peer) == 0 && peer != self->rank &&
		    shm->peers[peer].info != NULL && tmsg_shm_has_left(self, peer))
			drain_departed(self, peer);
}

static void
shm_disconnect(struct endpoint *self, int peer)
{
	struct shm *shm = self->shm;
	int seat = shm->peers[peer].seat;

	if (seat >= 0)
		atomic_fetch_or(&shm->rank_info->disconnected[seat / 64], rank_bit(seat));
	tmsg_shm_relays_fail(self, &shm->peers[peer]);
}

/* The rings outlive us. But no helper may still be writing to buffers that the caller will free. */
static bool
shm_leave(struct endpoint *self)
{
	struct shm *shm = self->shm;

	if (shm->helped_count != 0)
		return false;
	atomic_store(&shm->rank_info->state, RANK_CLOSED);
	return true;
}

static void
shm_prepare_sleep(struct endpoint *self)
{
	atomic_store(&self->shm->rank_info->asleep, 1);
}

static void
shm_sleep(struct endpoint *self, int timeout_ms)
{
	struct rank_info *rank_info = self->shm->rank_info;

	if (timeout_ms > 0)
		tmsg_futex_wait(&rank_info->asleep, 1, timeout_ms);
	atomic_store(&rank_info->asleep, 0);
}

static void
shm_wake(struct endpoint *self)
{
	wake_if_asleep(&self->shm->rank_info->asleep);
}

static void
shm_expose(struct endpoint *self, struct transfer *send)
{
	if (self->options->direct_copy)
		send->offer.rvh.va = htobe64((uintptr_t)send->local);
}

/* Rank 0 makes the file, and sends it to the others. Returns its descriptor. */
static int
share_rings(struct endpoint *self)
{
	size_t size = rank_infos_size(self) + ring_room() * self->size * self->size;
	int fd = self->rank == 0 ? tack_shm_file_create("tack-msg", size) : 0, error;

	if (fd < 0)
		tmsg_fail_system(fd, "cannot create shared memory");
	error = tmsg_wireup_agree(self->wireup, MIN(fd, 0));
	if (self->rank != 0)
		return error != 0 ? error : tmsg_wireup_take_fd(self->wireup);
	if (error == 0)
		error = tmsg_wireup_send_fd(self->wireup, fd);
	if (error != 0 && fd >= 0)
		close(fd);
	return error != 0 ? error : fd;
}

/* In the file, the array of rank_info is followed by a row of rings for each reader. */
static int
map_rings(struct endpoint *self, int fd)
{
	const size_t rank_infos = rank_infos_size(self), room = ring_room(),
		     row = room * self->size;
	struct tack_shm_piece pieces[2 + TACK_MSG_MAX_RANKS] = {
		{ 0, rank_infos },
		{ rank_infos + self->rank * row, row },
	};
	int fds[2 + TACK_MSG_MAX_RANKS] = { fd, fd }, error;

	for (int reader = 0; reader < self->size; reader++) {
		pieces[2 + reader] =
			(struct tack_shm_piece){ rank_infos + reader * row + self->rank * room,
						 room };
		fds[2 + reader] = fd;
	}
	error = tack_shm_region_assemble(&self->shm->region, fds, pieces, 2 + self->size, true);
	return error != 0 ? tmsg_fail_system(error, "cannot map shared memory") : 0;
}

/* The lock needs a description of the file that is ours alone, so the file is opened anew. */
int
tmsg_shm_take_lock(struct endpoint *self, int fd, struct rank_info *own)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = self->rank, .l_len = 1 };
	char path[sizeof("/proc/thread-self/fd/-2147483648")];
	struct shm *shm = self->shm;

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	shm->lock_fd = open(path, O_RDWR | O_CLOEXEC);
	if (shm->lock_fd < 0 || fcntl(shm->lock_fd, F_OFD_SETLK, &lock) != 0)
		return tmsg_fail_system(-errno, "cannot lock the shared memory through /proc");
	shm->proof = now_ns();
	shm->next_watched = self->rank;
	shm->rank_info = own;
	shm->rank_info->pid = getpid();
	shm->rank_info->proof = shm->proof;
	shm->rank_info->proof_address = (uintptr_t)&shm->proof;
	return 0;
}

static void
seat_ranks(struct endpoint *self)
{
	struct shm *shm = self->shm;

	for (int peer = 0; peer < self->size; peer++) {
		struct rank_info *info = rank_info_of(shm, peer);

		shm->peers[peer] = (struct shm_peer){
			.writer.ring = ring_between(self, self->rank, peer),
			.info = info,
			.our_word = &info->writers[self->rank / 64],
			.our_bit = rank_bit(self->rank),
			.reader.ring = ring_between(self, peer, self->rank),
			.rank = peer,
			.seat = peer,
			.our_seat = self->rank,
			.lock_fd = shm->lock_fd,
			.lock_byte = peer,
			.bell = -1,
		};
		shm->seated[peer] = &shm->peers[peer];
	}
}

int
tmsg_shm_create(struct endpoint *self)
{
	struct shm *shm = calloc(1, sizeof(*shm) + most_peers(self) * sizeof(shm->peers[0]));

	if (shm == NULL)
		return tmsg_fail_system(-ENOMEM, "cannot open a context");
	shm->lock_fd = shm->home_fd = -1;
	self->shm = shm;
	tmsg_shm_choices_init(self);
	return 0;
}

static int
shm_open_job(struct endpoint *self)
{
	int error = tmsg_shm_create(self), fd = error != 0 ? error : share_rings(self);

	if (fd < 0)
		return fd;
	error = map_rings(self, fd);
	if (error == 0)
		error = tmsg_shm_take_lock(self, fd, rank_info_of(self->shm, self->rank));
	if (error == 0)
		seat_ranks(self);
	close(fd);
	return tmsg_wireup_agree(self->wireup, error);
}

static void
shm_close_job(struct endpoint *self)
{
	struct shm *shm = self->shm;

	if (shm->lock_fd >= 0)
		close(shm->lock_fd);
	tack_shm_region_unmap(&shm->region);
	free(shm);
}

static void
shm_after_fork(struct endpoint *self)
{
	close(self->shm->lock_fd);
}

static size_t
window_size(const struct endpoint *self, const struct window_memory *window)
{
	size_t size = 0;

	for (int peer = 0; peer < self->size; peer++)
		size += window->parts[peer].extent;
	return size;
}

/* A window is one region, with the parts back to back. Rank 0 makes it, and sends it to all. */
static int
shm_window_prepare(struct endpoint *self, struct window_memory *window, struct part_address *unused)
{
	int fd, error;

	(void)unused;
	if (self->rank != 0)
		return 0;
	fd = tack_shm_region_create(&window->region, "tack-msg", window_size(self, window));
	if (fd < 0)
		return tmsg_fail_system(fd, "cannot create shared memory");
	error = tmsg_wireup_send_fd(self->wireup, fd);
	close(fd);
	return error;
}

static int
take_region(struct endpoint *self, struct window_memory *window)
{
	int fd = tmsg_wireup_take_fd(self->wireup), error;

	if (fd < 0)
		return fd;
	error = tack_shm_region_attach(&window->region, fd, window_size(self, window));
	close(fd);
	return error != 0 ? tmsg_fail_system(error, "cannot map shared memory") : 0;
}

static int
shm_window_connect(struct endpoint *self, struct window_memory *window, int status)
{
	char *part;

	if (self->rank != 0 && status == 0)
		status = take_region(self, window);
	if (self->rank != 0 && status != 0)
		tmsg_wireup_drop_fd(self->wireup);
	if (status != 0)
		return status;
	part = (char *)window->region.base;
	for (int peer = 0; peer < self->size; peer++) {
		window->parts[peer].mapped = part;
		part += window->parts[peer].extent;
	}
	window->base = window->parts[self->rank].mapped;
	/* A core file holds this rank's own part, as it does over verbs. */
	madvise(window->base, tmsg_whole_pages(window->parts[self->rank].size), MADV_DODUMP);
	return 0;
}

static void
shm_window_free(struct endpoint *self, struct window_memory *window)
{
	(void)self;
	tack_shm_region_unmap(&window->region);
}

const struct transport tmsg_shm = {
	.name = "shm",
	.max_payload = RING_MAX_PAYLOAD,
	.open = shm_open_job,
	.close = shm_close_job,
	.after_fork = shm_after_fork,
	.send = tmsg_shm_send,
	.poll = tmsg_shm_poll,
	.watch = shm_watch,
	.disconnect = shm_disconnect,
	.leave = shm_leave,
	.prepare_sleep = shm_prepare_sleep,
	.sleep = shm_sleep,
	.wake = shm_wake,
	.expose = shm_expose,
	.unexpose = tmsg_shm_unexpose,
	.fetch = tmsg_shm_fetch,
	.help = tmsg_shm_help,
	.window_prepare = shm_window_prepare,
	.window_connect = shm_window_connect,
	.window_free = shm_window_free,
};
