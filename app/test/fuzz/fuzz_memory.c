/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Pools and regions for the harnesses. The linker sends the driver's calls to the wrappers here. */

#include "fuzz_memory.h"

#include <malloc.h>
#include <string.h>
#include <sys/mman.h>

#include <sanitizer/asan_interface.h>

#include "fuzz.h"

/* More than a length, or a run of mini reports, can reach past a region. */
#define GUARD (256u << 10)

struct stack {
	unsigned int count;
	bool poisons;
	struct rte_mbuf *mbufs[];
};

static int
put(struct rte_mempool *pool, void *const *objects, unsigned int count)
{
	struct stack *stack = pool->pool_data;

	for (unsigned int i = 0; i < count; i++) {
		struct rte_mbuf *mbuf = objects[i];

		/* What a pool promises of the mbufs in it. ASan objects if it is there already. */
		require(mbuf->pool == pool && mbuf->next == NULL && mbuf->nb_segs == 1);
		require(rte_mbuf_refcnt_read(mbuf) == 1 && RTE_MBUF_DIRECT(mbuf));
		stack->mbufs[stack->count++] = mbuf;
		ASAN_POISON_MEMORY_REGION(mbuf, stack->poisons ? pool->elt_size : sizeof(*mbuf));
	}
	return 0;
}

static int
get(struct rte_mempool *pool, void **objects, unsigned int count)
{
	struct stack *stack = pool->pool_data;

	if (count > stack->count)
		return -ENOBUFS;
	for (unsigned int i = 0; i < count; i++) {
		objects[i] = stack->mbufs[--stack->count];
		ASAN_UNPOISON_MEMORY_REGION(objects[i], stack->poisons ? pool->elt_size
								       : sizeof(struct rte_mbuf));
	}
	return 0;
}

static unsigned int
available(const struct rte_mempool *pool)
{
	return ((const struct stack *)pool->pool_data)->count;
}

static int
nothing_to_allocate(struct rte_mempool *pool __rte_unused)
{
	return 0;
}

static void *
allocate(size_t size)
{
	void *memory = memalign(RTE_CACHE_LINE_SIZE, size);

	require(memory != NULL);
	return memset(memory, 0, size);
}

static struct rte_mempool *
make_pool(unsigned int count, uint16_t room, uint8_t *buffers)
{
	static const struct rte_mempool_ops ops = {
		.name = "stack", /* so that senders hold its mbufs */
		.alloc = nothing_to_allocate,
		.enqueue = put,
		.dequeue = get,
		.get_count = available,
	};
	struct rte_mempool *pool =
		allocate(sizeof(*pool) + sizeof(struct rte_pktmbuf_pool_private));
	struct stack *stack = allocate(sizeof(*stack) + count * sizeof(stack->mbufs[0]));
	struct rte_pktmbuf_pool_private *private = rte_mempool_get_priv(pool);

	private->mbuf_data_room_size = room;
	stack->poisons = buffers == NULL;
	pool->pool_data = stack;
	pool->size = pool->populated_size = count;
	pool->elt_size = sizeof(struct rte_mbuf) + room;
	pool->ops_index = rte_mempool_register_ops(&ops);
	require(pool->ops_index >= 0);
	for (unsigned int i = 0; i < count; i++) {
		/* Detaching a loan reads the header in front of the mbuf. */
		struct rte_mbuf *mbuf = RTE_PTR_ADD(allocate(RTE_CACHE_LINE_SIZE + sizeof(*mbuf) +
							     (buffers == NULL ? room : 0)),
						    RTE_CACHE_LINE_SIZE);

		*mbuf = (struct rte_mbuf){
			.buf_addr = buffers == NULL ? (uint8_t *)(mbuf + 1) : buffers + i * room,
			.buf_iova = (uintptr_t)(mbuf + 1),
			.buf_len = room,
			.refcnt = 1,
			.nb_segs = 1,
			.pool = pool,
		};
		rte_mempool_get_header(mbuf)->iova = (uintptr_t)mbuf;
		rte_mempool_put(pool, mbuf);
	}
	return pool;
}

struct rte_mempool *
fuzz_pool(unsigned int count, uint16_t room)
{
	return make_pool(count, room, NULL);
}

struct rte_mempool *
fuzz_pool_within(unsigned int count, uint16_t room, struct tack_shm_region *memory)
{
	*memory = (struct tack_shm_region){ allocate((size_t)count * room), (size_t)count * room };
	return make_pool(count, room, memory->base);
}

bool
fuzz_pool_is_full(const struct rte_mempool *pool)
{
	return available(pool) == pool->size;
}

__typeof__(tack_shm_region_create) __real_tack_shm_region_create, __wrap_tack_shm_region_create;
__typeof__(tack_shm_region_attach) __real_tack_shm_region_attach, __wrap_tack_shm_region_attach;
__typeof__(tack_shm_region_prepare) __wrap_tack_shm_region_prepare;
__typeof__(tack_shm_region_unmap) __wrap_tack_shm_region_unmap;

/* The regions that lie between guards. */
static uint8_t *guarded[16];

static uint8_t **
find_guarded(const uint8_t *base)
{
	for (size_t i = 0; i < RTE_DIM(guarded); i++)
		if (guarded[i] == base)
			return &guarded[i];
	return NULL;
}

static int
guard(struct tack_shm_region *region, int result)
{
	uint8_t *area, **place = find_guarded(NULL);

	if (result < 0)
		return result;
	area = mmap(NULL, region->size + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	require(area != MAP_FAILED && place != NULL);
	*place = region->base = mremap(region->base, region->size, region->size,
				       MREMAP_MAYMOVE | MREMAP_FIXED, area + GUARD);
	require(region->base != MAP_FAILED);
	return result;
}

int
__wrap_tack_shm_region_create(struct tack_shm_region *region, const char *label, size_t size)
{
	return guard(region, __real_tack_shm_region_create(region, label, size));
}

int
__wrap_tack_shm_region_attach(struct tack_shm_region *region, int fd, size_t size)
{
	return guard(region, __real_tack_shm_region_attach(region, fd, size));
}

/* It is only a hint, and would take most of the time. */
void
__wrap_tack_shm_region_prepare(const struct tack_shm_region *region, size_t offset, size_t length)
{
	require(offset + length <= region->size);
}

void
__wrap_tack_shm_region_unmap(struct tack_shm_region *region)
{
	if (region->base == NULL)
		return;

	uint8_t **place = find_guarded(region->base);
	const size_t margin = place != NULL ? GUARD : 0;

	require(munmap(region->base - margin, region->size + 2 * margin) == 0);
	if (place != NULL)
		*place = NULL;
	*region = (struct tack_shm_region){ 0 };
}
