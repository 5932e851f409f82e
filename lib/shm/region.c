/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Shared memory regions. A region belongs to one thread at a time. */

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "tack_shm.h"

#define MAX_NODES 1024
#define MAX_PIECE (UINT64_C(1) << 40)

/* A core file is for this process's own memory, and writing more delays word of its death. */
static int
adopt(struct tack_shm_region *region, uint8_t *base, size_t size)
{
	if (madvise(base, size, MADV_DONTDUMP) != 0) {
		munmap(base, size);
		return -ENOMEM;
	}
	*region = (struct tack_shm_region){ base, size };
	return 0;
}

/* With a negative fd, private memory. Under mlockall() it is locked only as it is touched. */
static int
map_whole(struct tack_shm_region *region, int fd, size_t size, int protection)
{
	const int kind = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;
	void *base = mmap(NULL, size, PROT_NONE, kind, fd, 0);
	int error;

	if (base == MAP_FAILED)
		return -errno;
	/* Only a locked mapping refuses this advice. */
	if (madvise(base, size, MADV_DONTNEED) != 0)
		mlock2(base, size, MLOCK_ONFAULT);
	if (mprotect(base, size, protection) == 0)
		return adopt(region, base, size);
	error = errno == EACCES ? -EPERM : -errno;
	munmap(base, size);
	return error;
}

int
tack_shm_region_map(struct tack_shm_region *region, int fd, size_t size)
{
	return map_whole(region, fd, size, PROT_READ | PROT_WRITE);
}

int
tack_shm_region_reserve(struct tack_shm_region *region, size_t size)
{
	return tack_shm_region_map(region, -1, size);
}

static int
create_file(const char *label, size_t size, int more_seals)
{
	struct rlimit limit;
	int fd, error;

	/* The limit holds for memory files too, and the kernel enforces it with SIGXFSZ. */
	if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
		return -EFBIG;
	fd = memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0)
		return -errno;
	if (ftruncate(fd, (off_t)size) == 0 &&
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | more_seals) == 0)
		return fd;
	error = -errno;
	close(fd);
	return error;
}

int
tack_shm_file_create(const char *label, size_t size)
{
	return create_file(label, size, F_SEAL_SEAL);
}

int
tack_shm_region_create(struct tack_shm_region *region, const char *label, size_t size)
{
	int fd = tack_shm_file_create(label, size);
	int error = fd < 0 ? 0 : tack_shm_region_map(region, fd, size);

	if (error == 0)
		return fd;
	close(fd);
	return error;
}

int
tack_shm_region_publish(struct tack_shm_region *region, const char *label, size_t size)
{
	const int fd = create_file(label, size, 0);
	int error = fd < 0 ? fd : tack_shm_region_map(region, fd, size);

	/* This seal spares the mappings that exist. */
	if (error == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE | F_SEAL_SEAL) != 0) {
		error = -errno;
		tack_shm_region_unmap(region);
	}
	if (error == 0)
		return fd;
	if (fd >= 0)
		close(fd);
	return error;
}

static bool
cannot_fault(int fd, size_t size)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct statfs system;
	struct stat file;

	/* A hole punched in huge pages can fault even when the file is sealed. */
	return seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && fstatfs(fd, &system) == 0 &&
	       system.f_type == TMPFS_MAGIC && fstat(fd, &file) == 0 &&
	       (uint64_t)file.st_size >= size;
}

int
tack_shm_region_attach(struct tack_shm_region *region, int fd, size_t size)
{
	return cannot_fault(fd, size) ? tack_shm_region_map(region, fd, size) : -EPERM;
}

int
tack_shm_region_view(struct tack_shm_region *region, int fd, size_t size)
{
	return cannot_fault(fd, size) ? map_whole(region, fd, size, PROT_READ) : -EPERM;
}

/* Checks that each piece lies within its file. Gives their sum and their largest page size. */
static int
measure_pieces(const int *fds, const struct tack_shm_piece *pieces, unsigned int count,
	       size_t *size, size_t *page)
{
	*size = 0;
	*page = (size_t)sysconf(_SC_PAGESIZE);
	for (unsigned int i = 0; i < count; i++) {
		size_t piece_page = (size_t)sysconf(_SC_PAGESIZE);
		struct statfs system;
		struct stat file;

		if (fstat(fds[i], &file) != 0 || fstatfs(fds[i], &system) != 0)
			return -errno;
		if (system.f_type == HUGETLBFS_MAGIC)
			piece_page = (size_t)system.f_bsize;
		if (!S_ISREG(file.st_mode) || pieces[i].length == 0 ||
		    pieces[i].length > MAX_PIECE || pieces[i].length % piece_page != 0 ||
		    pieces[i].offset > (uint64_t)file.st_size ||
		    pieces[i].length > (uint64_t)file.st_size - pieces[i].offset)
			return -EINVAL;
		if (piece_page > *page)
			*page = piece_page;
		*size += pieces[i].length;
	}
	return count == 0 ? -EINVAL : 0;
}

static uint8_t *
reserve_aligned(size_t size, size_t alignment)
{
	uint8_t *area = mmap(NULL, size + alignment, PROT_NONE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	size_t lead;

	if (area == MAP_FAILED)
		return NULL;
	lead = -(uintptr_t)area % alignment;
	if (lead != 0)
		munmap(area, lead);
	munmap(area + lead + size, alignment - lead);
	return area + lead;
}

int
tack_shm_region_assemble(struct tack_shm_region *region, const int *fds,
			 const struct tack_shm_piece *pieces, unsigned int count, bool writable)
{
	size_t size, page, done = 0;
	int error = measure_pieces(fds, pieces, count, &size, &page);
	uint8_t *base;

	if (error != 0)
		return error;
	base = reserve_aligned(size, page);
	if (base == NULL)
		return -errno;
	for (unsigned int i = 0; i < count; done += pieces[i++].length) {
		if (mmap(base + done, pieces[i].length, PROT_READ | (writable ? PROT_WRITE : 0),
			 MAP_SHARED | MAP_FIXED, fds[i], (off_t)pieces[i].offset) == MAP_FAILED) {
			error = -errno;
			munmap(base, size);
			return error;
		}
	}
	return adopt(region, base, size);
}

int
tack_shm_region_blank(const struct tack_shm_region *region, size_t offset, size_t length)
{
	if (offset > region->size || length > region->size - offset ||
	    length % (size_t)sysconf(_SC_PAGESIZE) != 0)
		return -EINVAL;
	if (mmap(region->base + offset, length, PROT_READ | PROT_WRITE,
		 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == MAP_FAILED)
		return -errno;
	return 0;
}

/* Shrinks a part to its whole pages. False if it has none. */
static bool
whole_pages(size_t *offset, size_t *length)
{
	const size_t page = (size_t)sysconf(_SC_PAGESIZE), end = (*offset + *length) / page * page;

	*offset = (*offset + page - 1) / page * page;
	*length = end - *offset;
	return end > *offset;
}

int
tack_shm_region_forsake(const struct tack_shm_region *region, size_t offset, size_t length)
{
	if (whole_pages(&offset, &length) &&
	    mmap(region->base + offset, length, PROT_NONE,
		 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == MAP_FAILED)
		return -errno;
	return 0;
}

void
tack_shm_region_empty(const struct tack_shm_region *region, size_t offset, size_t length)
{
	if (!whole_pages(&offset, &length))
		return;
	munlock(region->base + offset, length);
	madvise(region->base + offset, length, MADV_REMOVE);
}

void
tack_shm_region_set_node(const struct tack_shm_region *region, size_t offset, size_t length,
			 int node)
{
	const unsigned int word_bits = sizeof(unsigned long) * CHAR_BIT;
	const size_t lead = offset % (size_t)sysconf(_SC_PAGESIZE);
	unsigned long nodes[MAX_NODES / (sizeof(unsigned long) * CHAR_BIT)] = { 0 };

	if (node < 0 || node >= MAX_NODES)
		return;
	nodes[node / word_bits] = 1UL << node % word_bits;
	syscall(SYS_mbind, region->base + offset - lead, length + lead, MPOL_PREFERRED, nodes,
		MAX_NODES + 1, MPOL_MF_MOVE);
}

void
tack_shm_region_prepare(const struct tack_shm_region *region, size_t offset, size_t length)
{
	const size_t lead = offset % (size_t)sysconf(_SC_PAGESIZE);

	madvise(region->base + offset - lead, length + lead, MADV_POPULATE_WRITE);
}

void
tack_shm_region_unmap(struct tack_shm_region *region)
{
	if (region->base != NULL)
		munmap(region->base, region->size);
	*region = (struct tack_shm_region){ 0 };
}
