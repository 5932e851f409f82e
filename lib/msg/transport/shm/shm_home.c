/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Shared memory for the mixed transport. A context has a file of its own, its home, with a ring for
 * each seat. A neighbour opens that through /proc, takes a seat and writes, all without our help;
 * and what it has written outlives it. For the engine.
 *
 * The owner may never hear of a neighbour that does not write, so a seat is held by a lock, which
 * the kernel frees. From its first packet on it is also kept by its bit among the writers, and then
 * by `in_use`, until the owner has forgotten that neighbour.
 */

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shm.h"

/* Its holder writes the first two, the address before its first packet, and the owner the last. */
struct seat {
	struct address address;
	_Atomic uint32_t closed;
	_Atomic uint32_t in_use;
};

/* Its owner writes it, but for the seats and `visits`. The rings follow. */
struct home {
	struct rank_info info;
	uint64_t nonce;
	struct tack_shm_file bell;
	cpu_set_t cpus;
	_Atomic uint32_t visits; /* spreads the searches for a seat */
	struct seat seats[TACK_MSG_MAX_RANKS];
};

/* These stand in for a peer that had gone before we came, or that we cannot enter. */
static struct rank_info closed = { .state = RANK_CLOSED }, dead = { .state = RANK_DEAD },
			unreachable = { .state = RANK_CLOSED };
static const struct shm_peer no_peer = { .info = &closed, .seat = -1, .lock_fd = -1, .bell = -1 };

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
		snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", handle);
		fd = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
		fd = fd < 0 ? -errno : fd;
	}
	close(handle);
	return fd;
}

/* The bytes before those of the seats are for the owner's own lock. */
static bool
lock_seat(const struct shm_peer *other, int seat, short type)
{
	struct flock lock = { .l_type = type, .l_start = TACK_MSG_MAX_RANKS + seat, .l_len = 1 };

	return fcntl(other->lock_fd, F_OFD_SETLK, &lock) == 0;
}

/* Bit, then flag; the owner sets the flag before it clears the bit. */
static bool
is_vacant(const struct home *home, int seat)
{
	return (atomic_load(&home->info.writers[seat / 64]) & rank_bit(seat)) == 0 &&
	       !atomic_load(&home->seats[seat].in_use);
}

static int
find_seat(const struct shm_peer *other)
{
	struct home *home = home_in(&other->home);
	uint32_t first = atomic_fetch_add(&home->visits, 1);

	for (uint32_t i = 0; i < TACK_MSG_MAX_RANKS; i++) {
		int seat = (int)((first + i) % TACK_MSG_MAX_RANKS);

		if (!is_vacant(home, seat) || !lock_seat(other, seat, F_WRLCK))
			continue;
		if (is_vacant(home, seat))
			return seat;
		lock_seat(other, seat, F_UNLCK);
	}
	return -EUSERS;
}

static int
take_seat(const struct endpoint *self, struct shm_peer *other)
{
	struct home *home = home_in(&other->home);
	int seat = find_seat(other), error;
	struct tack_shm_piece ring;

	if (seat < 0)
		return seat;
	ring = (struct tack_shm_piece){ ring_offset(seat), ring_room() };
	error = tack_shm_region_assemble(&other->ring_pages, &other->lock_fd, &ring, 1, true);
	if (error != 0)
		return error;
	/* Its last holder may have died in its first packet, or written on after being cut off. */
	tack_shm_region_empty(&other->ring_pages, 0, ring_room());
	atomic_fetch_and(&home->info.disconnected[seat / 64], ~rank_bit(seat));
	atomic_store(&home->seats[seat].closed, 0);
	/* announce() releases it to tmsg_shm_home_welcome(). */
	home->seats[seat].address = self->address;
	other->info = &home->info;
	other->our_seat = seat;
	other->our_word = &home->info.writers[seat / 64];
	other->our_bit = rank_bit(other->our_seat);
	other->writer.ring = ring_in(other->ring_pages.base, other->our_seat);
	return 0;
}

static void
let_go(struct shm_peer *other)
{
	/* A forked child may have a copy of the descriptor. */
	if (other->writer.ring != NULL)
		lock_seat(other, other->our_seat, F_UNLCK);
	tack_shm_region_unmap(&other->home);
	tack_shm_region_unmap(&other->ring_pages);
	if (other->lock_fd >= 0)
		close(other->lock_fd);
	if (other->bell >= 0)
		close(other->bell);
	other->lock_fd = other->bell = -1;
}

/* A process whose first thread has ended shows its descriptors only through the others. */
static int
fetch_home(const struct address *address, pid_t *thread, struct tack_shm_fds *fds)
{
	char path[sizeof("/proc/-2147483648/task")];
	int error = tack_shm_fetch(address->pid, &address->home, 1, true, fds);
	const struct dirent *task;
	DIR *tasks;

	*thread = address->pid;
	snprintf(path, sizeof(path), "/proc/%d/task", address->pid);
	tasks = error == -ENOENT || error == -EACCES ? opendir(path) : NULL;
	if (tasks == NULL)
		return error;
	while (error != 0 && (task = readdir(tasks)) != NULL) {
		*thread = atoi(task->d_name);
		if (*thread > 0 && tack_shm_fetch(*thread, &address->home, 1, true, fds) == 0)
			error = 0;
	}
	closedir(tasks);
	return error;
}

static int
enter(const struct endpoint *self, struct shm_peer *other, const struct address *address)
{
	struct tack_shm_fds fds;
	pid_t thread;
	int error = fetch_home(address, &thread, &fds);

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
	other->bell = open_bell(thread, home_in(&other->home)->bell);
	return other->bell < 0 ? other->bell : take_seat(self, other);
}

int
tmsg_shm_home_enter(struct endpoint *self, int rank, const struct address *address)
{
	struct shm_peer *other = &self->shm->peers[rank];

	*other = no_peer;
	other->rank = other->lock_byte = rank;
	return enter(self, other, address);
}

static bool
means_gone(int error)
{
	return error == -ENOENT || error == -ESRCH || error == -ESTALE;
}

/* Gives a rank to a peer that has been entered, or else is to count as gone. */
static int
add(struct endpoint *self, const struct address *address, struct shm_peer *other)
{
	other->rank = tmsg_peer_add(self, address, RING_MAX_PAYLOAD,
				    other->lock_fd >= 0 ? &home_in(&other->home)->cpus : NULL);
	self->shm->peers[other->rank] = *other;
	return other->rank;
}

int
tmsg_shm_home_visit(struct endpoint *self, const struct address *address)
{
	struct shm_peer other = no_peer;
	int error = tmsg_peers_have_room(self);

	if (error != 0)
		return error;
	error = enter(self, &other, address);
	if (error != 0)
		let_go(&other);
	if (error == -EUSERS)
		return tmsg_fail(error, "process %d has all its %d ranks in use", address->pid,
				 TACK_MSG_MAX_RANKS);
	if (error != 0 && !means_gone(error))
		return tmsg_fail(error, "cannot open the memory of process %d through /proc: %s",
				 address->pid, tack_shm_strerror(error));
	return add(self, address, &other);
}

static bool
is_held(const struct shm *shm, int seat)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = TACK_MSG_MAX_RANKS + seat, .l_len = 1 };

	return fcntl(shm->lock_fd, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

/*
 * Returns the rank of a stranger who has written to us, or -EAGAIN while we lack the means. One
 * that lives but cannot be entered is heard out, and then counts as closed.
 */
static int
add_stranger(struct endpoint *self, const struct address *address, int seat)
{
	struct shm_peer other = no_peer;
	int error = tmsg_peers_have_room(self), rank;

	if (error != 0)
		return error;
	error = enter(self, &other, address);
	if (error == 0)
		return add(self, address, &other);
	let_go(&other);
	if (means_gone(error) || !is_held(self->shm, seat))
		return add(self, address, &other);
	if (error == -EMFILE || error == -ENFILE || error == -ENOMEM)
		return -EAGAIN;
	other.info = &unreachable;
	rank = add(self, address, &other);
	tmsg_peer_explain(self, rank,
			  error == -EUSERS ? "all its ranks are in use"
					   : "we cannot open its memory through /proc");
	return rank;
}

/* The seat is vacant again once its holder has let go. */
static void
turn_away(struct shm *shm, int seat)
{
	atomic_fetch_or(&shm->rank_info->disconnected[seat / 64], rank_bit(seat));
	atomic_fetch_and(&shm->rank_info->writers[seat / 64], ~rank_bit(seat));
}

/* The rank that holds a seat. -EAGAIN if that is to wait; any other error if it is not to be heard.
 */
static int
holder_of(struct endpoint *self, int seat)
{
	struct shm *shm = self->shm;
	struct address address = home_in(&shm->region)->seats[seat].address;
	int rank;

	if ((atomic_load(&shm->rank_info->disconnected[seat / 64]) & rank_bit(seat)) != 0)
		return -ECONNRESET;
	rank = tmsg_peer_find(self, &address);
	if (rank < 0 && self->alone)
		rank = add_stranger(self, &address, seat);
	if (rank == -EAGAIN || (rank >= 0 && shm->peers[rank].info != NULL &&
				shm->peers[rank].seat < 0 && tmsg_peer_status(self, rank) == 0))
		return rank;
	self->stats->refused++;
	return -ECONNRESET;
}

void
tmsg_shm_home_welcome(struct endpoint *self, int seat)
{
	struct shm *shm = self->shm;
	struct seat *taken = &home_in(&shm->region)->seats[seat];
	int rank = holder_of(self, seat);
	struct shm_peer *other;

	if (rank < 0) {
		if (rank != -EAGAIN)
			turn_away(shm, seat);
		return;
	}
	other = &shm->peers[rank];
	atomic_store(&taken->in_use, 1);
	if (other->info == &closed && !atomic_load(&taken->closed))
		other->info = &dead;
	other->seat = seat;
	other->reader.ring = ring_in(shm->region.base + ring_offset(seat), seat);
	shm->seated[seat] = other;
}

bool
tmsg_shm_home_forget(struct endpoint *self, int rank)
{
	struct shm *shm = self->shm;
	struct shm_peer *other = &shm->peers[rank];

	if (other->helped_count != 0)
		return false;
	if (other->relaying)
		LIST_REMOVE(other, in_relaying);
	for (unsigned int i = 0; i < shm->polled_count; i++)
		if (shm->polled[i] == other)
			shm->polled[i] = shm->polled[--shm->polled_count];
	if (other->seat >= 0) {
		shm->seated[other->seat] = NULL;
		tack_shm_region_empty(&shm->region, ring_offset(other->seat), ring_room());
		turn_away(shm, other->seat);
		/* Last, since is_vacant() then lets another have the seat. */
		atomic_store(&home_in(&shm->region)->seats[other->seat].in_use, 0);
	}
	let_go(other);
	*other = (struct shm_peer){ 0 };
	return true;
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
