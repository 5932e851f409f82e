/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Words for failures whose errno alone would send the user the wrong way. For any thread. */

#include <errno.h>
#include <string.h>

#include "tack_shm.h"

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
