/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Finds the file behind an address. Any thread may call it. */

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "link_files.h"

/* A line of /proc/self/maps. */
struct mapping {
	uintptr_t start;
	uintptr_t end;
	unsigned int major;
	unsigned int minor;
	uintmax_t inode;
};

/* Reads on until the mapping is the one that holds the address. */
static bool
find_mapping(FILE *maps, uintptr_t address, struct mapping *mapping)
{
	while (address >= mapping->end)
		if (fscanf(maps, "%" SCNxPTR "-%" SCNxPTR " %*s %*s %x:%x %ju%*[^\n]",
			   &mapping->start, &mapping->end, &mapping->major, &mapping->minor,
			   &mapping->inode) != 5)
			return false;
	return address >= mapping->start;
}

static bool
is_file_of(int fd, const struct mapping *mapping)
{
	struct stat file;

	return fstat(fd, &file) == 0 && file.st_ino == mapping->inode &&
	       file.st_dev == makedev(mapping->major, mapping->minor);
}

/* A duplicate is the best that a process can have that has given up its privileges, or /proc. */
static int
reopen(int fd)
{
	char path[sizeof("/proc/self/fd/-2147483648")];
	int fresh;

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	fresh = open(path, O_RDWR | O_CLOEXEC);
	if (fresh < 0)
		fresh = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	return fresh < 0 ? -errno : fresh;
}

static int
open_mapped_file(const struct mapping *mapping, int eal_fd)
{
	char path[sizeof("/proc/self/map_files/ffffffffffffffff-ffffffffffffffff")];
	int fd;

	if (is_file_of(eal_fd, mapping)) {
		fd = reopen(eal_fd);
		/* The number may have been closed, and used again, in between. */
		if (fd < 0 || is_file_of(fd, mapping))
			return fd;
		close(fd);
	}
	/* Only a privileged process may open these. */
	snprintf(path, sizeof(path), "/proc/self/map_files/%" PRIxPTR "-%" PRIxPTR, mapping->start,
		 mapping->end);
	fd = open(path, O_RDWR | O_CLOEXEC);
	if (fd < 0)
		return errno == EMFILE || errno == ENFILE || errno == ENOMEM ? -errno : -EBADF;
	return fd;
}

int
link_files_open(uintptr_t start, const struct link_map *map, const int *eal_fds,
		struct tack_shm_fds *fds)
{
	struct mapping mapping = { 0 };
	FILE *maps = fopen("/proc/self/maps", "re");
	int fd = maps == NULL && errno != ENOENT ? -errno : 0;

	fds->count = 0;
	for (uint32_t i = 0; fd >= 0 && i < map->count; start += map->pieces[i++].length) {
		if (maps == NULL)
			fd = reopen(eal_fds[i]);
		else if (find_mapping(maps, start, &mapping))
			fd = open_mapped_file(&mapping, eal_fds[i]);
		else
			fd = -EFAULT;
		fds->fds[fds->count++] = fd;
	}
	if (maps != NULL)
		fclose(maps);
	if (fd < 0)
		tack_shm_fds_close(fds);
	return fd < 0 ? fd : 0;
}
