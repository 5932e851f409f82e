/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Finds the file behind an address. Lock order: EAL's memory, spares_lock. */

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <rte_fbarray.h>
#include <rte_memory.h>

#include "link_files.h"

/* A line of /proc/self/maps. */
struct mapping {
	uintptr_t start;
	uintptr_t end;
	unsigned int major;
	unsigned int minor;
	uintmax_t inode;
};

static pthread_mutex_t spares_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned int holders;
static struct tack_shm_fds spares;

static FILE *
open_maps(void)
{
	return fopen("/proc/self/maps", "re");
}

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

/* With spares_lock held. Returns -1 if there is none. */
static int
find_spare(const struct mapping *mapping)
{
	for (unsigned int i = 0; i < spares.count; i++)
		if (is_file_of(spares.fds[i], mapping))
			return spares.fds[i];
	return -1;
}

/* With spares_lock held. */
static int
open_mapped_file(const struct mapping *mapping, int eal_fd)
{
	char path[sizeof("/proc/self/map_files/ffffffffffffffff-ffffffffffffffff")];
	int fd = find_spare(mapping);

	if (fd >= 0)
		return reopen(fd);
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

/* memif needs files of many pages. A spare of a single page would keep that from being freed. */
static int
keep_spare(const struct rte_memseg_list *list, void *unused __rte_unused)
{
	/* The lookups do not change it. */
	struct rte_fbarray *pages = (struct rte_fbarray *)(uintptr_t)&list->memseg_arr;
	const int first = list->external ? -1 : rte_fbarray_find_next_n_used(pages, 0, 2);
	struct mapping mapping = { 0 };
	const struct rte_memseg *page;
	FILE *maps;
	int fd;

	if (first < 0)
		return 0;
	page = rte_fbarray_get(pages, first);
	fd = rte_memseg_get_fd_thread_unsafe(page);
	if (fd < 0 || fd != rte_memseg_get_fd_thread_unsafe(rte_fbarray_get(pages, first + 1)))
		return 0;
	maps = open_maps();
	if (maps == NULL)
		return 0;
	pthread_mutex_lock(&spares_lock);
	if (spares.count < RTE_DIM(spares.fds) &&
	    find_mapping(maps, (uintptr_t)page->addr, &mapping) && find_spare(&mapping) < 0) {
		fd = open_mapped_file(&mapping, fd);
		if (fd >= 0)
			spares.fds[spares.count++] = fd;
	}
	pthread_mutex_unlock(&spares_lock);
	fclose(maps);
	return 0;
}

void
link_files_hold(void)
{
	pthread_mutex_lock(&spares_lock);
	holders++;
	pthread_mutex_unlock(&spares_lock);
	rte_memseg_list_walk(keep_spare, NULL);
}

void
link_files_release(void)
{
	pthread_mutex_lock(&spares_lock);
	if (--holders == 0)
		tack_shm_fds_close(&spares);
	pthread_mutex_unlock(&spares_lock);
}

int
link_files_open(uintptr_t start, const struct link_map *map, const int *eal_fds,
		struct tack_shm_fds *fds)
{
	struct mapping mapping = { 0 };
	FILE *maps = open_maps();
	int fd = maps == NULL && errno != ENOENT ? -errno : 0;

	fds->count = 0;
	pthread_mutex_lock(&spares_lock);
	for (uint32_t i = 0; fd >= 0 && i < map->count; start += map->pieces[i++].length) {
		if (maps == NULL)
			fd = reopen(eal_fds[i]);
		else if (find_mapping(maps, start, &mapping))
			fd = open_mapped_file(&mapping, eal_fds[i]);
		else
			fd = -EFAULT;
		fds->fds[fds->count++] = fd;
	}
	pthread_mutex_unlock(&spares_lock);
	if (maps != NULL)
		fclose(maps);
	if (fd < 0)
		tack_shm_fds_close(fds);
	return fd < 0 ? fd : 0;
}
