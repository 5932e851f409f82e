/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A seat is a listening socket in the meeting's folder. Only those who can write there can make
 * one, and the kernel says whether its maker lives. The sticky bit, which means nothing else on a
 * socket, marks it as Tack's. For the thread that has the meeting.
 */

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "folder.h"

/* Anybody may connect, and is then admitted or not. */
#define SEAT_MODE (S_ISVTX | DEFFILEMODE)
#define WAITING S_IXUSR

static const char *
base_of(const struct tack_shm_meeting *meeting)
{
	return strrchr(meeting->path, '/') + 1;
}

static const char *
name_of(const struct tack_shm_meeting *meeting, int seat, char name[NAME_MAX])
{
	snprintf(name, NAME_MAX, "%s%s%s", base_of(meeting),
		 seat % TACK_SHM_SEATS == 0 ? "" : TACK_SHM_SECOND_SEAT,
		 seat < TACK_SHM_SEATS ? "" : TACK_SHM_SPARE_SEAT);
	return name;
}

/* Binds or connects to a file in the folder: by way of `handle` if /proc is there. */
static int
use_address(int socket, __typeof__(connect) *use, const struct tack_shm_meeting *meeting,
	    const char *name, int handle)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	const int room = sizeof(address.sun_path);
	const bool whole = handle != meeting->folder;

	if (snprintf(address.sun_path, room, "/proc/self/fd/%d%s%s", handle, whole ? "" : "/",
		     whole ? "" : name) < room &&
	    use(socket, (struct sockaddr *)&address, sizeof(address)) == 0)
		return 0;
	if (errno != ENOENT)
		return -errno;
	if (snprintf(address.sun_path, room, "%.*s%s", (int)(base_of(meeting) - meeting->path),
		     meeting->path, name) >= room)
		return -ENAMETOOLONG;
	return use(socket, (struct sockaddr *)&address, sizeof(address)) == 0 ? 0 : -errno;
}

/*
 * Protocol 1 marked its socket with an empty lock file. Knowing that mark lets a dead end's socket
 * be replaced, and lets a live end be told that the versions differ.
 */
static bool
is_marked(const struct tack_shm_meeting *meeting, const char *name, const struct stat *file)
{
	char lock_name[NAME_MAX + sizeof(".lock")];
	struct stat lock;

	snprintf(lock_name, sizeof(lock_name), "%s.lock", name);
	return (file->st_mode & S_ISVTX) != 0 ||
	       (file->st_mode == (S_IFSOCK | DEFFILEMODE) &&
		fstatat(meeting->folder, lock_name, &lock, AT_SYMLINK_NOFOLLOW) == 0 &&
		lock.st_mode == (S_IFREG | DEFFILEMODE) && lock.st_size == 0);
}

/* Connects a new socket of that type to the very file that it has checked. */
static int
reach(const struct tack_shm_meeting *meeting, int seat, int type, struct stat *file)
{
	char name[NAME_MAX];
	const int handle = openat(meeting->folder, name_of(meeting, seat, name),
				  O_PATH | O_NOFOLLOW | O_CLOEXEC);
	int fd = -1, error;

	if (handle < 0)
		return -errno;
	if (fstat(handle, file) != 0 || !S_ISSOCK(file->st_mode)) {
		error = -ENOTSOCK;
	} else if (!is_marked(meeting, name, file)) {
		error = -EADDRINUSE;
	} else {
		fd = socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
		error = fd < 0 ? -errno : use_address(fd, connect, meeting, name, handle);
	}
	close(handle);
	if (error != 0 && fd >= 0)
		close(fd);
	return error != 0 ? error : fd;
}

int
tack_shm_seat_look(const struct tack_shm_meeting *meeting, int seat, struct stat *file)
{
	/* A socket of the wrong type learns whether anybody is there, and disturbs nobody. */
	const int fd = reach(meeting, seat, SOCK_DGRAM, file);

	if (fd >= 0) {
		close(fd);
		return -EADDRINUSE;
	}
	if (fd == -EPROTOTYPE)
		return TACK_SHM_SEAT_TAKEN;
	if (fd == -ECONNREFUSED)
		return TACK_SHM_SEAT_STALE;
	return fd == -ENOENT ? TACK_SHM_SEAT_EMPTY : fd;
}

int
tack_shm_seat_call(const struct tack_shm_meeting *meeting, int seat)
{
	struct stat file;
	const int fd = reach(meeting, seat, SOCK_SEQPACKET, &file);

	return fd == -ENOENT || fd == -ECONNREFUSED ? -EAGAIN : tack_shm_close_on_fork(fd);
}

static int
rename_unless_taken(int folder, const char *from, const char *to)
{
	if (renameat2(folder, from, folder, to, RENAME_NOREPLACE) == 0)
		return 0;
	if (errno != EINVAL || linkat(folder, from, folder, to, 0) != 0)
		return -errno;
	unlinkat(folder, from, 0);
	return 0;
}

/* The socket gets its name last: until it listens, it would be taken for a stale one. */
int
tack_shm_seat_take(struct tack_shm_meeting *meeting, int seat)
{
	char name[NAME_MAX], draft[sizeof(".tack-ffffffff")];
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), error;
	struct stat file = { 0 };
	unsigned int number;

	fd = tack_shm_close_on_fork(fd < 0 ? -errno : fd);
	if (fd < 0)
		return fd;
	if (getrandom(&number, sizeof(number), GRND_NONBLOCK) < 0)
		number = gettid();
	snprintf(draft, sizeof(draft), ".tack-%x", number);
	/* The file takes the socket's mode, less the umask. */
	fchmod(fd, SEAT_MODE);
	error = use_address(fd, bind, meeting, draft, meeting->folder);
	if (error != 0) {
		close(fd);
		return error;
	}
	/* Only another user needs this, and is told so on connecting if it failed. */
	fchmodat(meeting->folder, draft, SEAT_MODE, AT_SYMLINK_NOFOLLOW);
	if (listen(fd, SOMAXCONN) != 0 ||
	    fstatat(meeting->folder, draft, &file, AT_SYMLINK_NOFOLLOW) != 0)
		error = -errno;
	else
		error = rename_unless_taken(meeting->folder, draft, name_of(meeting, seat, name));
	if (error != 0) {
		unlinkat(meeting->folder, draft, 0);
		close(fd);
		return error;
	}
	meeting->listener = fd;
	meeting->seat = seat;
	meeting->inode = file.st_ino;
	return 0;
}

static bool
holds(const struct tack_shm_meeting *meeting, const char *name, ino_t inode)
{
	struct stat file;

	return fstatat(meeting->folder, name, &file, AT_SYMLINK_NOFOLLOW) == 0 &&
	       S_ISSOCK(file.st_mode) && file.st_ino == inode;
}

int
tack_shm_seat_move(struct tack_shm_meeting *meeting, int seat)
{
	char from[NAME_MAX], to[NAME_MAX];
	int error = -ENOENT;

	if (holds(meeting, name_of(meeting, meeting->seat, from), meeting->inode))
		error = rename_unless_taken(meeting->folder, from, name_of(meeting, seat, to));
	if (error == 0)
		meeting->seat = seat;
	return error;
}

int
tack_shm_seat_clear(const struct tack_shm_meeting *meeting, int seat, ino_t inode)
{
	char name[NAME_MAX];

	if (!holds(meeting, name_of(meeting, seat, name), inode) ||
	    unlinkat(meeting->folder, name, 0) == 0)
		return 0;
	return errno == ENOENT ? 0 : -errno;
}

bool
tack_shm_seat_is_lost(const struct tack_shm_meeting *meeting)
{
	char name[NAME_MAX], path[TACK_SHM_LONG_PATH_SIZE + NAME_MAX];
	/* The folder itself may have been replaced; but a relative path changes its meaning. */
	const int lead = meeting->path[0] == '/' ? (int)(base_of(meeting) - meeting->path) : 0;
	struct stat file;

	snprintf(path, sizeof(path), "%.*s%s", lead, meeting->path,
		 name_of(meeting, meeting->seat, name));
	/* A process that has given up its privileges may be unable to look. */
	if (fstatat(meeting->folder, path, &file, AT_SYMLINK_NOFOLLOW) != 0)
		return errno == ENOENT;
	return file.st_ino != meeting->inode;
}

void
tack_shm_seat_show_waiting(const struct tack_shm_meeting *meeting, bool waiting)
{
	char name[NAME_MAX];

	if (holds(meeting, name_of(meeting, meeting->seat, name), meeting->inode))
		fchmodat(meeting->folder, name, SEAT_MODE | (waiting ? WAITING : 0),
			 AT_SYMLINK_NOFOLLOW);
}

bool
tack_shm_seat_is_waiting(const struct tack_shm_meeting *meeting, int seat)
{
	char name[NAME_MAX];
	struct stat file;

	name_of(meeting, seat, name);
	return fstatat(meeting->folder, name, &file, AT_SYMLINK_NOFOLLOW) == 0 &&
	       (file.st_mode & WAITING) != 0;
}
