/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Shared memory for a context that is alone. It has a file of its own, its home, with a ring for
 * each seat. A neighbour opens that through /proc, takes a seat and writes, all without our help;
 * and what it has written outlives it. For the engine.
 */

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shm.h"

/* Its holder writes it: the address before its first packet. */
struct seat {
	struct address address;
	_Atomic uint32_t closed;
};

/* Its owner writes it, but for the seats and their count. The rings follow. */
struct home {
	struct rank_info info;
	uint64_t nonce;
	struct tack_shm_file bell;
	cpu_set_t cpus;
	_Atomic uint32_t seats_taken;
	struct seat seats[TACK_MSG_MAX_RANKS];
};

/* These stand in for a peer that had gone before we came. */
static struct rank_info closed = { .state = RANK_CLOSED }, dead = { .state = RANK_DEAD };

static size_t
ring_offset(int seat)
{
	return tmsg_whole_pages(sizeof(struct home)) + seat * ring_room();
}

static struct ring *
ring_in(uint8_t *pages, int seat)
{
	return (struct ring *)(pages + seat % STAGGERS * STAGGER);
}

static struct home *
home_in(const struct tack_shm_region *region)
{
	return (struct home *)region->base;
}

static struct tack_shm_file
name_file(int fd)
{
	struct stat file = { 0 };

	fstat(fd, &file);
	return (struct tack_shm_file){ fd, file.st_ino };
}

int
tmsg_shm_home_open(struct endpoint *self, int bell)
{
	struct shm *shm = self->shm;
	int fd = tack_shm_region_create(&shm->region, "tack-msg", ring_offset(TACK_MSG_MAX_RANKS));
	struct home *home = home_in(&shm->region);

	if (fd < 0)
		return tmsg_fail_system(fd, "cannot create shared memory");
	shm->home_fd = fd;
	home->nonce = self->address.nonce;
	home->bell = name_file(bell);
	tmsg_own_cpus(&home->cpus);
	self->address.pid = getpid();
	self->address.home = name_file(fd);
	return 0;
}

/* It is open for reading too, so that ringing it never raises SIGPIPE. */
static int
open_bell(pid_t pid, struct tack_shm_file named)
{
	char path[sizeof("/proc/-2147483648/fd/4294967295")];
	struct stat file;
	int handle, fd = -ESTALE;

	snprintf(path, sizeof(path), "/proc/%d/fd/%u", (int)pid, named.fd);
	handle = open(path, O_PATH | O_CLOEXEC);
	if (handle < 0)
		return -errno;
	if (fstat(handle, &file) == 0 && S_ISFIFO(file.st_mode) &&
	    (uint32_t)file.st_ino == named.inode) {
		snprintf(path, sizeof(path), "/proc/self/fd/%d", handle);
		fd = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
		fd = fd < 0 ? -errno : fd;
	}
	close(handle);
	return fd;
}

static int
take_seat(const struct endpoint *self, struct shm_peer *other)
{
	struct home *home = home_in(&other->home);
	uint32_t seat = atomic_fetch_add(&home->seats_taken, 1);
	struct tack_shm_piece ring;
	int error;

	if (seat >= TACK_MSG_MAX_RANKS)
		return -EUSERS;
	ring = (struct tack_shm_piece){ ring_offset((int)seat), ring_room() };
	error = tack_shm_region_assemble(&other->ring_pages, &other->lock_fd, &ring, 1, true);
	if (error != 0)
		return error;
	/* announce() releases it to tmsg_shm_home_welcome(). */
	home->seats[seat].address = self->address;
	other->info = &home->info;
	other->our_seat = (int)seat;
	other->our_word = &home->info.writers[seat / 64];
	other->our_bit = rank_bit(other->our_seat);
	other->writer.ring = ring_in(other->ring_pages.base, other->our_seat);
	return 0;
}

static void
let_go(struct shm_peer *other)
{
	tack_shm_region_unmap(&other->home);
	tack_shm_region_unmap(&other->ring_pages);
	if (other->lock_fd >= 0)
		close(other->lock_fd);
	if (other->bell >= 0)
		close(other->bell);
	other->lock_fd = other->bell = -1;
}

static int
enter(const struct endpoint *self, struct shm_peer *other, const struct address *address)
{
	struct tack_shm_fds fds;
	int error = tack_shm_fetch(address->pid, &address->home, 1, true, &fds);

	if (error != 0)
		return error;
	other->lock_fd = fds.fds[0];
	if (lseek(other->lock_fd, 0, SEEK_END) != (off_t)ring_offset(TACK_MSG_MAX_RANKS))
		return -ESTALE;
	error = tack_shm_region_map(&other->home, other->lock_fd, ring_offset(0));
	if (error != 0)
		return error;
	if (home_in(&other->home)->nonce != address->nonce)
		return -ESTALE;
	other->bell = open_bell(address->pid, home_in(&other->home)->bell);
	return other->bell < 0 ? other->bell : take_seat(self, other);
}

/* A peer that cannot be entered is added as gone, if it is or if that is wanted. */
static int
add(struct endpoint *self, const struct address *address, bool in_any_case)
{
	struct shm_peer other = { .info = &closed, .seat = -1, .lock_fd = -1, .bell = -1 };
	int error = tmsg_peers_have_room(self);

	if (error != 0)
		return error;
	error = enter(self, &other, address);
	if (error != 0)
		let_go(&other);
	if (error == -EUSERS && !in_any_case)
		return tmsg_fail(error, "process %d has had %d peers, which is the most",
				 address->pid, TACK_MSG_MAX_RANKS);
	if (error != 0 && error != -ENOENT && error != -ESRCH && error != -ESTALE && !in_any_case)
		return tmsg_fail(error, "cannot open the memory of process %d through /proc: %s",
				 address->pid, tack_shm_strerror(error));
	other.rank = tmsg_peer_add(self, address, RING_MAX_PAYLOAD,
				   error == 0 ? &home_in(&other.home)->cpus : NULL);
	self->shm->peers[other.rank] = other;
	return other.rank;
}

int
tmsg_shm_home_visit(struct endpoint *self, const struct address *address)
{
	return add(self, address, false);
}

void
tmsg_shm_home_welcome(struct endpoint *self, int seat)
{
	struct shm *shm = self->shm;
	struct seat *taken = &home_in(&shm->region)->seats[seat];
	struct address address = taken->address;
	int rank = tmsg_peer_find(self, &address);
	struct shm_peer *other;

	if (rank < 0)
		rank = add(self, &address, true);
	other = rank >= 0 ? &shm->peers[rank] : NULL;
	if (other == NULL || other->info == NULL || other->seat >= 0 ||
	    tmsg_peer_status(self, rank) != 0) {
		atomic_fetch_or(&shm->rank_info->disconnected[seat / 64], rank_bit(seat));
		return;
	}
	if (other->lock_fd < 0 && !atomic_load(&taken->closed))
		other->info = &dead;
	other->seat = seat;
	other->reader.ring = ring_in(shm->region.base + ring_offset(seat), seat);
	shm->seated[seat] = other;
}

void
tmsg_shm_home_leave(struct endpoint *self)
{
	for (int rank = 0; rank < self->size; rank++) {
		struct shm_peer *other = &self->shm->peers[rank];

		if (other->writer.ring != NULL)
			atomic_store(&home_in(&other->home)->seats[other->our_seat].closed, 1);
	}
}

void
tmsg_shm_home_close(struct endpoint *self)
{
	for (int rank = 0; rank < self->size; rank++)
		if (self->shm->peers[rank].info != NULL)
			let_go(&self->shm->peers[rank]);
	if (self->shm->home_fd >= 0)
		close(self->shm->home_fd);
}
