/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Words for failures whose errno alone would send the user the wrong way. For any thread. */

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "folder.h"

const char *
tack_shm_strerror(int error)
{
	switch (-error) {
	case EFBIG:
		return "shared memory would exceed the limit on file size (ulimit -f)";
	case EAGAIN:
		return "this would exceed the limit on locked memory (ulimit -l)";
	case EADDRINUSE:
		return "the socket there is another program's";
	case EUSERS:
		return "it is another user's, and a sticky folder admits only the first end's user";
	case EMFILE:
		return "Too many open files (ulimit -n)";
	case ETOOMANYREFS:
		return "this user has too many descriptors waiting in sockets (ulimit -n)";
	default:
		return strerror(-error);
	}
}

void
tack_shm_meeting_explain(const struct tack_shm_meeting *meeting, const char *name, int error,
			 char *text, size_t size)
{
	const char *path = meeting->path, *suffix = meeting->obstacle;

	if (error == -EBUSY)
		snprintf(text, size, " already has two ends; a third is refused");
	else if (error == -ENAMETOOLONG)
		snprintf(
			text, size,
			": a socket's path has %d bytes at most, or %d without /proc, and its last "
			"part %d",
			TACK_SHM_LONG_PATH_SIZE - 1, TACK_SHM_PATH_SIZE - 1,
			NAME_MAX - (int)sizeof(TACK_SHM_LONGEST_SUFFIX));
	else if (error == -EPERM && strchr(name, '/') == NULL)
		snprintf(text, size, ": %s must be a folder that only this user can enter", path);
	else if (error == -ENOTSOCK)
		snprintf(text, size, ": %s%s exists, and is not a socket", path, suffix);
	else
		snprintf(text, size, ": cannot use %s%s: %s%s", path, suffix,
			 tack_shm_strerror(error),
			 error == -EACCES ? "; an end must be able to write the folder" : "");
}

void
tack_shm_meeting_describe(const struct tack_shm_meeting *meeting, char *text, size_t size)
{
	const char *own = meeting->side == TACK_SHM_SIDE_A ? "a" : "b";

	if (meeting->wait == TACK_SHM_AWAITS_FOLDER)
		snprintf(text, size, "waiting for the folder of %s", meeting->path);
	else if (meeting->wait == TACK_SHM_STANDS_BY)
		snprintf(text, size, "standing by, since side %s is taken at %s", own,
			 meeting->path);
	else
		snprintf(text, size, "waiting for a peer at %s", meeting->path);
}
