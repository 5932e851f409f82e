/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Linux has no close-on-fork. So a child replaces the descriptors noted here with a dead socket,
 * which keeps their numbers taken. A note names the file too, so it is void once that is closed.
 */

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tack_shm.h"

struct note {
	dev_t device;
	ino_t inode;
};

static pthread_mutex_t notes_lock = PTHREAD_MUTEX_INITIALIZER;
static struct note *notes; /* by descriptor */
static int note_count;
static atomic_flag watching = ATOMIC_FLAG_INIT;

static void
lock_notes(void)
{
	pthread_mutex_lock(&notes_lock);
}

static void
unlock_notes(void)
{
	pthread_mutex_unlock(&notes_lock);
}

static void
disown_all(void)
{
	const int saved = errno;
	const int dead = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct stat file;

	for (int fd = 0; fd < note_count; fd++)
		if (notes[fd].inode != 0 && fstat(fd, &file) == 0 &&
		    file.st_dev == notes[fd].device && file.st_ino == notes[fd].inode &&
		    dup3(dead, fd, O_CLOEXEC) < 0)
			close(fd);
	close(dead);
	unlock_notes();
	errno = saved;
}

static int
note(int fd, const struct stat *file)
{
	if (fd >= note_count) {
		const int count = 2 * fd + 1;
		struct note *more = realloc(notes, count * sizeof(*notes));

		if (more == NULL)
			return -ENOMEM;
		memset(more + note_count, 0, (count - note_count) * sizeof(*notes));
		notes = more;
		note_count = count;
	}
	notes[fd] = (struct note){ file->st_dev, file->st_ino };
	return fd;
}

int
tack_shm_close_on_fork(int fd)
{
	struct stat file;
	int result;

	if (fd < 0)
		return fd;
	if (!atomic_flag_test_and_set(&watching) &&
	    pthread_atfork(lock_notes, unlock_notes, disown_all) != 0) {
		atomic_flag_clear(&watching);
		result = -ENOMEM;
	} else if (fstat(fd, &file) != 0) {
		result = -errno;
	} else {
		lock_notes();
		result = note(fd, &file);
		unlock_notes();
	}
	if (result < 0)
		close(fd);
	return result;
}
