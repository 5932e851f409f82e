/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The arena's file, seats and shelves. For one thread at a time.
 *
 * Byte 0 of the file has a read lock from each member, and byte n the write lock of seat n.
 */

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "link_arena.h"

/* "tackare" and the format's version. */
#define MAGIC UINT64_C(0x016572616b636174)
#define VERSION_BITS (UINT64_C(0xff) << 56)
#define MEMBERS_BYTE 0
/* Others may make and remove the file meanwhile. */
#define JOIN_TRIES 8
#define AGAIN (-ESTALE)

static size_t
shelf_bytes(uint32_t buffer_size)
{
	return (size_t)LINK_SHELF_CELLS * (buffer_size + LINK_LINE);
}

static size_t
file_size(uint32_t buffer_size)
{
	return LINK_ARENA_HEAD + LINK_ARENA_SHELVES * shelf_bytes(buffer_size);
}

static bool
set_lock(const struct link_arena *arena, unsigned int byte, short type)
{
	return fcntl(arena->locks, F_OFD_SETLK,
		     &(struct flock){ .l_type = type, .l_start = byte, .l_len = 1 }) == 0;
}

/* ---- Shelves, and their repair ---- */

static union link_users
users_of(const struct link_arena *arena, unsigned int shelf)
{
	return (union link_users){ .word = atomic_load(&arena->head->users[shelf]) };
}

static bool
is_free(union link_users users)
{
	return users.owner == 0 && users.guest == 0;
}

/* Pairs with itself: a member's last trades on a shelf, then the next user's look at its cells. */
static bool
change_users(struct link_arena *arena, unsigned int shelf, union link_users from,
	     union link_users to)
{
	return atomic_compare_exchange_strong(&arena->head->users[shelf], &from.word, to.word);
}

static void
take_name_off(struct link_arena *arena, unsigned int shelf, uint8_t seat, bool as_guest)
{
	union link_users from, to;

	do {
		to = from = users_of(arena, shelf);
		if ((as_guest ? from.guest : from.owner) != seat)
			return;
		*(as_guest ? &to.guest : &to.owner) = 0;
	} while (!change_users(arena, shelf, from, to));
}

static bool
is_used_by(const struct link_arena *arena, unsigned int shelf, uint8_t seat, bool as_ring)
{
	const union link_users users = users_of(arena, shelf);

	return (users.owner == seat || users.guest == seat) && (users.is_ring != 0) == as_ring;
}

/*
 * A buffer that is both in a seat's stock and in one of its rings marks a trade that stopped
 * halfway. The ring's other end leaves that slot alone, since the head or tail has not moved.
 */
static void
repair(struct link_arena *arena, uint8_t seat)
{
	uint8_t in_ring[LINK_ARENA_BUFFERS / CHAR_BIT] = { 0 };
	struct link_shelf *shelves = arena->head->shelves;

	for (unsigned int shelf = 0; shelf < LINK_ARENA_SHELVES; shelf++) {
		if (!is_used_by(arena, shelf, seat, true))
			continue;
		for (unsigned int i = 0; i < LINK_SHELF_CELLS; i++) {
			const uint32_t buffer = link_cell_read(&shelves[shelf].cells[i]);

			in_ring[buffer / CHAR_BIT] |= 1 << buffer % CHAR_BIT;
		}
	}
	for (unsigned int shelf = 0; shelf < LINK_ARENA_SHELVES; shelf++) {
		if (!is_used_by(arena, shelf, seat, false))
			continue;
		for (unsigned int i = 0; i < LINK_SHELF_CELLS; i++) {
			const uint32_t buffer = link_cell_read(&shelves[shelf].cells[i]);

			if ((in_ring[buffer / CHAR_BIT] >> buffer % CHAR_BIT & 1) == 0)
				continue;
			shelves[shelf].cells[i] = link_cell_read(&shelves[shelf].given[i]);
			arena->undone++;
		}
	}
	/* Only now, so that if this member dies too, the next still finds all that is undone. */
	for (unsigned int shelf = 0; shelf < LINK_ARENA_SHELVES; shelf++) {
		take_name_off(arena, shelf, seat, false);
		take_name_off(arena, shelf, seat, true);
	}
}

unsigned int
link_arena_sweep(struct link_arena *arena)
{
	bool named[UINT8_MAX + 1] = { false };
	unsigned int free_shelves = 0;

	for (unsigned int shelf = 0; shelf < LINK_ARENA_SHELVES; shelf++) {
		const union link_users users = users_of(arena, shelf);

		named[users.owner] = named[users.guest] = true;
	}
	for (unsigned int seat = 1; seat <= UINT8_MAX; seat++) {
		if (!named[seat] || seat == arena->seat || !set_lock(arena, seat, F_WRLCK))
			continue;
		repair(arena, seat);
		set_lock(arena, seat, F_UNLCK);
	}
	for (unsigned int shelf = 0; shelf < LINK_ARENA_SHELVES; shelf++)
		free_shelves += is_free(users_of(arena, shelf));
	return free_shelves;
}

/* A page that a full tmpfs cannot give would be a SIGBUS in some member's burst. */
static int
allocate(int fd, size_t offset, size_t length)
{
	int result;

	do
		result = fallocate(fd, 0, (off_t)offset, (off_t)length);
	while (result != 0 && errno == EINTR);
	return result == 0 ? 0 : -errno;
}

int
link_arena_allocate_all(const struct link_arena *arena)
{
	return allocate(arena->locks, 0, arena->memory.size);
}

int
link_arena_claim(struct link_arena *arena, bool as_ring)
{
	const size_t bytes = shelf_bytes(arena->buffers.size);

	link_arena_sweep(arena);
	for (unsigned int shelf = 0; shelf < LINK_ARENA_SHELVES; shelf++) {
		const union link_users from = users_of(arena, shelf);
		const union link_users to = { .owner = arena->seat,
					      .is_ring = as_ring,
					      .generation = from.generation % UINT32_MAX + 1 };
		int error = 0;

		if (!is_free(from))
			continue;
		/* Its first buffers go round from now on. */
		if (from.generation == 0)
			error = allocate(arena->locks, LINK_ARENA_HEAD + shelf * bytes, bytes);
		if (error != 0)
			return error;
		if (change_users(arena, shelf, from, to))
			return (int)shelf;
	}
	return -ENOBUFS;
}

uint64_t
link_arena_offer(const struct link_arena *arena, unsigned int shelf)
{
	return (uint64_t)users_of(arena, shelf).generation << 32 | shelf;
}

int
link_arena_accept(struct link_arena *arena, uint64_t offer)
{
	const unsigned int shelf = offer % LINK_ARENA_SHELVES;
	const union link_users from = users_of(arena, shelf);
	union link_users to = from;

	if (from.generation != offer >> 32 || from.is_ring == 0 || from.joined != 0 ||
	    from.owner == 0)
		return -ESTALE;
	to.guest = arena->seat;
	to.joined = true;
	return change_users(arena, shelf, from, to) ? (int)shelf : -ESTALE;
}

void
link_arena_release(struct link_arena *arena, unsigned int shelf, bool as_guest)
{
	take_name_off(arena, shelf, arena->seat, as_guest);
}

void
link_arena_prepare(struct link_arena *arena)
{
	const size_t bytes = shelf_bytes(arena->buffers.size);

	/* Shelves come into use in order. */
	while (arena->prepared < LINK_ARENA_SHELVES &&
	       users_of(arena, arena->prepared).generation != 0)
		tack_shm_region_prepare(&arena->memory, LINK_ARENA_HEAD + arena->prepared++ * bytes,
					bytes);
}

/* ---- The file ---- */

int
link_arena_path(char path[PATH_MAX], const char *name, uint32_t buffer_size)
{
	const int length = strchr(name, '/') != NULL
				   ? snprintf(path, PATH_MAX, "%s-%u", name, buffer_size)
				   : snprintf(path, PATH_MAX, "/dev/shm/tack-%u-%s-%u",
					      (unsigned int)geteuid(), name, buffer_size);

	return length < PATH_MAX ? 0 : -ENAMETOOLONG;
}

static int
fill_head(int fd, uint32_t buffer_size)
{
	struct link_arena_head *head;
	struct tack_shm_region memory;
	int error = tack_shm_region_map(&memory, fd, LINK_ARENA_HEAD);

	if (error != 0)
		return error;
	head = (struct link_arena_head *)memory.base;
	head->magic = MAGIC;
	head->buffer_size = buffer_size;
	if (getrandom(&head->identity, sizeof(head->identity), 0) < 0)
		error = -errno;
	head->identity |= 1;
	for (uint32_t i = 0; i < LINK_ARENA_BUFFERS; i++)
		atomic_init(&head->shelves[i / LINK_SHELF_CELLS].cells[i % LINK_SHELF_CELLS], i);
	tack_shm_region_unmap(&memory);
	return error;
}

/* For those who can write the folder, unless it is sticky. */
static int
open_up(int fd, const struct stat *folder)
{
	mode_t mode = S_IRUSR | S_IWUSR;

	if ((folder->st_mode & S_ISVTX) == 0) {
		if ((folder->st_mode & S_IWOTH) != 0)
			mode |= S_IRGRP | S_IWGRP | S_IROTH | S_IWOTH;
		else if ((folder->st_mode & S_IWGRP) != 0 && fchown(fd, -1, folder->st_gid) == 0)
			mode |= S_IRGRP | S_IWGRP;
	}
	return fchmod(fd, mode) == 0 ? 0 : -errno;
}

/* The file gets its name only once it is whole. Returns AGAIN when there is one to open. */
static int
create(const char *path, const char *folder_path, const struct stat *folder, uint32_t buffer_size)
{
	char own[sizeof("/proc/self/fd/2147483647")];
	struct rlimit limit;
	int fd, error;

	/* The kernel enforces that limit with SIGXFSZ. */
	if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && file_size(buffer_size) > limit.rlim_cur)
		return -EFBIG;
	fd = open(folder_path, O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
	if (fd < 0)
		return -errno;
	error = ftruncate(fd, (off_t)file_size(buffer_size)) == 0 ? open_up(fd, folder) : -errno;
	if (error == 0)
		error = allocate(fd, 0, sizeof(struct link_arena_head));
	if (error == 0)
		error = fill_head(fd, buffer_size);
	snprintf(own, sizeof(own), "/proc/self/fd/%d", fd);
	if (error == 0 && linkat(AT_FDCWD, own, AT_FDCWD, path, AT_SYMLINK_FOLLOW) != 0 &&
	    errno != EEXIST)
		error = -errno;
	close(fd);
	return error == 0 ? AGAIN : error;
}

static bool
is_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool
remove_if_last(const struct link_arena *arena)
{
	struct stat own, named;

	/* Unlocked first, or two that leave together would each see the other. */
	set_lock(arena, MEMBERS_BYTE, F_UNLCK);
	return set_lock(arena, MEMBERS_BYTE, F_WRLCK) && fstat(arena->locks, &own) == 0 &&
	       lstat(arena->path, &named) == 0 && is_same_file(&own, &named) &&
	       unlink(arena->path) == 0;
}

static int
check_format(struct link_arena *arena, const struct stat *file)
{
	struct {
		uint64_t magic, identity;
		uint32_t buffer_size;
	} start;

	if (pread(arena->locks, &start, sizeof(start), 0) != (ssize_t)sizeof(start) ||
	    ((start.magic ^ MAGIC) & ~VERSION_BITS) != 0)
		return -EPROTO;
	arena->identity = start.identity | 1;
	if (start.magic == MAGIC && start.buffer_size == arena->buffers.size &&
	    (size_t)file->st_size == file_size(arena->buffers.size))
		return 0;
	/* The killed members of another version may have left it. */
	return remove_if_last(arena) ? AGAIN : -EPROTO;
}

/* A mapping keeps its open file, and so its locks, even in a forked child. So it has its own. */
static int
map(struct link_arena *arena, const struct stat *file)
{
	const int fd = open(arena->path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
	struct stat again;
	int error = AGAIN;

	if (fd < 0)
		return errno == ENOENT ? AGAIN : -errno;
	if (fstat(fd, &again) == 0 && is_same_file(file, &again))
		error = tack_shm_region_map(&arena->memory, fd, (size_t)file->st_size);
	close(fd);
	if (error != 0)
		return error;
	/* A child has no seat, so its buffers may become another member's. */
	madvise(arena->memory.base, arena->memory.size, MADV_DONTFORK);
	arena->head = (struct link_arena_head *)arena->memory.base;
	arena->buffers.first = arena->memory.base + LINK_ARENA_HEAD;
	return 0;
}

static int
enter(struct link_arena *arena, const struct stat *folder)
{
	struct stat file;
	int error;

	if (!set_lock(arena, MEMBERS_BYTE, F_RDLCK))
		return errno == EAGAIN ? AGAIN : -errno;
	if (fstat(arena->locks, &file) != 0)
		return -errno;
	if (file.st_nlink == 0)
		return AGAIN;
	if ((folder->st_mode & S_ISVTX) != 0 && file.st_uid != geteuid())
		return -EUSERS;
	error = S_ISREG(file.st_mode) ? check_format(arena, &file) : -EPROTO;
	if (error == 0)
		error = map(arena, &file);
	if (error != 0)
		return error;
	for (unsigned int seat = 1; seat <= LINK_ARENA_SEATS; seat++) {
		if (set_lock(arena, seat, F_WRLCK)) {
			arena->seat = seat;
			repair(arena, arena->seat);
			return 0;
		}
	}
	tack_shm_region_unmap(&arena->memory);
	return -EBUSY;
}

int
link_arena_join(struct link_arena *arena, const char *path, uint32_t buffer_size)
{
	char copy[PATH_MAX];
	const char *folder_path;
	struct statfs system;
	struct stat folder;
	int error = AGAIN;

	*arena = (struct link_arena){ .buffers.size = buffer_size };
	if (snprintf(arena->path, sizeof(arena->path), "%s", path) >= PATH_MAX)
		return -ENAMETOOLONG;
	folder_path = dirname(memcpy(copy, arena->path, sizeof(copy)));
	if (stat(folder_path, &folder) != 0 || statfs(folder_path, &system) != 0)
		return -errno;
	if (system.f_type != TMPFS_MAGIC)
		return -EMEDIUMTYPE;
	for (int i = 0; i < JOIN_TRIES && error == AGAIN; i++) {
		const int fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);

		if (fd < 0) {
			error = errno == ENOENT ? create(path, folder_path, &folder, buffer_size)
						: -errno;
			continue;
		}
		arena->locks = tack_shm_close_on_fork(fd);
		if (arena->locks < 0)
			return arena->locks;
		error = enter(arena, &folder);
		if (error != 0)
			close(arena->locks);
	}
	return error == AGAIN ? -EBUSY : error;
}

void
link_arena_abandon(const struct link_arena *arena)
{
	remove_if_last(arena);
}

void
link_arena_leave(struct link_arena *arena)
{
	repair(arena, arena->seat);
	tack_shm_region_unmap(&arena->memory);
	remove_if_last(arena);
	close(arena->locks);
}
