/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Keeps a NIC to one rail, in all processes. The claim is a lock on its interface's folder in
 * sysfs, so it needs no file of Tack's, follows a rename, and ends with the process. Any
 * thread may call it, but not in a burst.
 */

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include <net/if.h>
#include <sys/file.h>

#include <rte_cycles.h>

#include <tack_shm.h>

#include "tack_claim.h"

/* A process that is only choosing holds the lock for an instant. */
#define TRIES 20
#define PAUSE_US 1000

static bool
is_shortage(int error)
{
	return error == EMFILE || error == ENFILE || error == ENOMEM;
}

static bool
is_taken(int fd)
{
	for (int tries = 1; flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; tries++) {
		if (tries == TRIES)
			return true;
		rte_delay_us_sleep(PAUSE_US);
	}
	return false;
}

int
tack_claim_take(unsigned int if_index, int *claim)
{
	char name[IF_NAMESIZE], folder[PATH_MAX];
	int fd = -1;

	*claim = -1;
	if (if_indextoname(if_index, name) != NULL) {
		snprintf(folder, sizeof(folder), "/sys/class/net/%s", name);
		fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	}
	if (fd < 0)
		return is_shortage(errno) ? -errno : 0;
	/* A virtual interface is no NIC. */
	if (faccessat(fd, "device", F_OK, 0) != 0) {
		close(fd);
		return 0;
	}
	fd = tack_shm_close_on_fork(fd);
	if (fd < 0)
		return fd;
	if (is_taken(fd)) {
		close(fd);
		return -EBUSY;
	}
	*claim = fd;
	return 0;
}

void
tack_claim_release(int *claim)
{
	if (*claim >= 0)
		close(*claim);
	*claim = -1;
}
