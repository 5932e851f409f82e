/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The cache of registrations. Only Soft-RoCE holds on to pages as a NIC does, and so gives wrong
 * bytes for a stale entry; on cxsim the count of registrations shows one.
 */

#include <infiniband/verbs.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "suite.h"
#include "watcher.h"

#define SIZE ((size_t)128 << 10)

enum ibv_fork_status __real_ibv_is_fork_initialized(void);
enum ibv_fork_status __wrap_ibv_is_fork_initialized(void);

/* Linux tells libibverbs this over RDMA netlink, which cxsim lacks. */
enum ibv_fork_status
__wrap_ibv_is_fork_initialized(void)
{
	return getenv("SUITE_COPY_ON_FORK") != NULL ? IBV_FORK_UNNEEDED
						    : __real_ibv_is_fork_initialized();
}

static char *
map(void *address, size_t size, int flags)
{
	char *memory = mmap(address, size, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

/* Ranks 0 and 1 take turns to send new bytes. Returns how many registrations that took. */
static uint64_t
pass(char *buffer, size_t length)
{
	static uint64_t seed;
	uint64_t before = stats().registrations;

	if (rank == (int)(++seed % 2)) {
		fill(buffer, length, seed);
		CHECK_OK(send_to(1 - rank, 0, buffer, length));
	} else {
		CHECK_OK(receive_from(1 - rank, 0, buffer, length));
		CHECK(is_filled(buffer, length, seed));
	}
	return stats().registrations - before;
}

static void
registers_once(char *buffer)
{
	CHECK_EQUAL(pass(buffer, SIZE), 1);
	CHECK_EQUAL(pass(buffer, SIZE), 0);
	CHECK_EQUAL(pass(buffer + 100, SIZE / 2), 0);
}

/* A receive may be registered twice: for a card that matches tags, and then for its fetch. */
static void
is_not_cached(char *buffer, size_t length)
{
	for (int turn = 0; turn < 2; turn++)
		CHECK(pass(buffer, length) > 0);
}

static void
ignore(struct watcher *watcher, struct span span)
{
	(void)watcher, (void)span;
}

bool
has_cache(void)
{
	struct watcher trial = { .lock = PTHREAD_MUTEX_INITIALIZER, .changed = ignore };
	bool watches;

	tmsg_watcher_add(&trial, (struct span){ (uintptr_t)&trial, (uintptr_t)(&trial + 1) });
	watches = trial.running;
	tmsg_watcher_stop(&trial);
	return watches && ibv_is_fork_initialized() == IBV_FORK_UNNEEDED;
}

static void
never_stale(void)
{
	char *buffer = map(NULL, 2 * SIZE, MAP_PRIVATE), *other = map(NULL, SIZE, MAP_PRIVATE);

	if (rank > 1)
		return;
	registers_once(buffer);
	/* The mapping has not been split. */
	buffer = mremap(buffer, 2 * SIZE, 3 * SIZE, MREMAP_MAYMOVE | MREMAP_FIXED,
			map(NULL, 3 * SIZE, MAP_PRIVATE));
	CHECK(buffer != MAP_FAILED);
	registers_once(buffer);
	CHECK_OK(syscall(SYS_munmap, buffer, SIZE));
	registers_once(map(buffer, SIZE, MAP_PRIVATE | MAP_FIXED_NOREPLACE));
	map(buffer + SIZE / 2, getpagesize(), MAP_PRIVATE | MAP_FIXED);
	registers_once(buffer);
	CHECK_OK(madvise(buffer, getpagesize(), MADV_DONTNEED));
	registers_once(buffer);
	CHECK(mremap(other, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, buffer) == buffer);
	registers_once(buffer);
	CHECK(mremap(buffer, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL) != MAP_FAILED);
	registers_once(buffer);
	/* From the heap, which is trimmed, and then from mappings of their own. */
	mallopt(M_TOP_PAD, 0);
	for (int turn = 0; turn < 6; turn++) {
		mallopt(M_MMAP_THRESHOLD, turn < 3 ? 8 * SIZE : SIZE);
		buffer = malloc(2 * SIZE);
		pass(buffer, 2 * SIZE);
		free(buffer);
		malloc_trim(0);
	}
}

static void
passes_over_shared_memory(void)
{
	char *buffer = map(NULL, SIZE, MAP_SHARED);

	if (rank < 2)
		is_not_cached(buffer, SIZE);
}

/* It has room for two. */
static void
drops_the_oldest(void)
{
	static const int turns[][2] = {
		{ 0, 1 }, { 1, 1 }, { 0, 0 }, { 2, 1 }, { 0, 0 }, { 1, 1 }
	};
	char *buffer = map(NULL, 3 * SIZE, MAP_PRIVATE);

	if (rank > 1)
		return;
	for (size_t i = 0; i < DIM(turns); i++)
		CHECK_EQUAL(pass(buffer + turns[i][0] * SIZE, SIZE), turns[i][1]);
	is_not_cached(buffer, 3 * SIZE);
	CHECK_EQUAL(pass(buffer, SIZE), 0);
}

static size_t
most_that_can_be_pinned(char *memory, size_t size)
{
	while (tack_msg_pin(msg, memory, size) != 0)
		size -= SIZE;
	CHECK_OK(tack_msg_unpin(msg, memory));
	return size;
}

static void
gives_way(void)
{
	const size_t size = 128 * SIZE;
	char *memory = map(NULL, size, MAP_PRIVATE);
	size_t most = most_that_can_be_pinned(memory, size);

	CHECK(most < size);
	registers_once(memory);
	CHECK_OK(tack_msg_pin(msg, memory, most));
	CHECK_OK(tack_msg_unpin(msg, memory));
	registers_once(memory);
}

static void
caches_nothing(void)
{
	char *buffer = map(NULL, SIZE, MAP_PRIVATE);

	CHECK_EQUAL(ibv_is_fork_initialized(), IBV_FORK_ENABLED);
	is_not_cached(buffer, SIZE);
}

/* Linux does not report every change of a mapping, so only the program can allow a cache. */
static void
is_off_by_default(void)
{
	char *buffer = map(NULL, SIZE, MAP_PRIVATE);

	for (int turn = 0; rank <= 1 && turn < 4; turn++)
		CHECK(pass(buffer, SIZE) != 0);
}

const struct test_case cache_cases[] = {
	{ "cache_is_never_stale", never_stale, OWN_JOB | ONLY_VERBS | NEEDS_CACHE, 2,
	  "cache=1024m" },
	{ "cache_passes_over_shared_memory", passes_over_shared_memory, OWN_JOB | ONLY_VERBS, 2,
	  "cache=1024m" },
	{ "cache_drops_the_oldest", drops_the_oldest, OWN_JOB | ONLY_VERBS | NEEDS_CACHE, 2,
	  "cache=256k" },
	{ "memlock_cache_gives_way", gives_way, OWN_JOB | NEEDS_CACHE | ON_REQUEST, 2,
	  "cache=1024m" },
	{ "unsafe_fork_caches_nothing", caches_nothing, OWN_JOB | ON_REQUEST, 2, "cache=1024m" },
	{ "cache_is_off_by_default", is_off_by_default, OWN_JOB | ONLY_VERBS, 2, NULL },
	{ NULL, NULL, 0, 0, NULL },
};
