/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Registers memory as it appears, and forgets it as it goes. EAL calls in with its own memory lock
 * held, perhaps from a burst whose mbuf frees an external buffer. So nothing here uses EAL's
 * allocator or waits for bursts, and EAL's locks are always taken before the registry's.
 */

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <rte_mbuf.h>
#include <rte_memory.h>

#include "cx_device.h"

#define EVENT_NAME "net_tack"
/* A gap shorter than the smallest page cannot hide an unmapped one. */
#define SMALLEST_PAGE 4096
#define FIRST_ROOM 64
#define ACCESS (IBV_ACCESS_LOCAL_WRITE | CX_PACKET_ACCESS)

struct registration {
	struct ibv_mr *mr;
	uint32_t regions;
	bool mapped;
};

/* What remains of a registration. Regions may overlap, and several may share one. */
struct cx_region {
	uintptr_t start;
	uintptr_t end;
	struct registration *of;
	const void *owner; /* a mempool, or a token for EAL's or the application's memory */
};

/*
 * The regions as bursts see them: in order, and none inside another. A burst may be in a table that
 * has been outgrown, so all stay until the end.
 */
struct cx_key_table {
	struct cx_key_table *older;
	_Atomic uint32_t count;
	struct {
		_Atomic uintptr_t start;
		_Atomic uintptr_t end;
		_Atomic rte_be32_t lkey;
		atomic_bool mapped;
		atomic_bool hidden;
	} keys[];
};

/* The owners that are not pools. */
static const char eal_owner, application_owner, dmabuf_owner;

/* Gathers a pool's buffers into spans of addresses, and acts on each span. */
struct span_walk {
	struct cx_memory *memory;
	struct rte_mempool *pool;
	int (*act)(struct span_walk *walk);
	uintptr_t start;
	uintptr_t end;
	unsigned int spans;
	uint32_t lkey;
	int result;
};

static bool
comes_before(const struct cx_region *a, const struct cx_region *b)
{
	return a->start < b->start || (a->start == b->start && a->end > b->end);
}

/* By insertion, since a change leaves few out of place. */
static void
sort_regions(struct cx_memory *memory)
{
	for (uint32_t i = 1; i < memory->count; i++)
		for (uint32_t at = i;
		     at > 0 && comes_before(&memory->regions[at], &memory->regions[at - 1]); at--)
			RTE_SWAP(memory->regions[at], memory->regions[at - 1]);
}

/* Fills a table that is not in force, then switches to it. */
static void
publish_in(struct cx_memory *memory, struct cx_key_table *table)
{
	uint32_t version = atomic_load_explicit(&memory->version, memory_order_relaxed) + 1;
	uintptr_t covered = 0;
	uint32_t count = 0;

	sort_regions(memory);
	/* Release, paired with search_table: a late reader that sees these sees a newer version. */
	for (uint32_t i = 0; i < memory->count; i++) {
		const struct cx_region *region = &memory->regions[i];

		if (region->end <= covered)
			continue;
		covered = region->end;
		atomic_store_explicit(&table->keys[count].start, region->start,
				      memory_order_release);
		atomic_store_explicit(&table->keys[count].end, region->end, memory_order_release);
		atomic_store_explicit(&table->keys[count].lkey,
				      rte_cpu_to_be_32(region->of->mr->lkey), memory_order_release);
		atomic_store_explicit(&table->keys[count].mapped, region->of->mapped,
				      memory_order_release);
		atomic_store_explicit(&table->keys[count].hidden, region->owner == &dmabuf_owner,
				      memory_order_release);
		count++;
	}
	atomic_store_explicit(&table->count, count, memory_order_release);
	/* Release, paired with cx_keys_search: the table is whole before it is in force. */
	atomic_store_explicit(&memory->tables[version & 1], table, memory_order_release);
	atomic_store_explicit(&memory->version, version, memory_order_release);
}

static void
publish(struct cx_memory *memory)
{
	publish_in(memory, memory->tables[~memory->version & 1]);
}

/* For one more region. */
static bool
make_room(struct cx_memory *memory)
{
	uint32_t room = RTE_MAX(2 * memory->room, (uint32_t)FIRST_ROOM);
	struct cx_region *regions;

	if (memory->count < memory->room)
		return true;
	regions = reallocarray(memory->regions, room, sizeof(*regions));
	if (regions == NULL)
		return false;
	memory->regions = regions;
	for (unsigned int i = 0; i < RTE_DIM(memory->tables); i++) {
		struct cx_key_table *table =
			calloc(1, sizeof(*table) + room * sizeof(table->keys[0]));

		if (table == NULL)
			return false;
		table->older = memory->all_tables;
		memory->all_tables = table;
		publish_in(memory, table);
	}
	memory->room = room;
	return true;
}

static bool
search_table(struct cx_key_table *table, uintptr_t start, uintptr_t end, struct cx_key *key)
{
	uint32_t low = 0, high = atomic_load_explicit(&table->count, memory_order_acquire);

	if (high == 0)
		return false;
	/* Of those that begin early enough, the last reaches furthest. */
	while (high - low > 1) {
		uint32_t middle = (low + high) / 2;

		if (atomic_load_explicit(&table->keys[middle].start, memory_order_acquire) <= start)
			low = middle;
		else
			high = middle;
	}
	key->start = atomic_load_explicit(&table->keys[low].start, memory_order_acquire);
	key->end = atomic_load_explicit(&table->keys[low].end, memory_order_acquire);
	key->lkey = atomic_load_explicit(&table->keys[low].lkey, memory_order_acquire);
	key->mapped = atomic_load_explicit(&table->keys[low].mapped, memory_order_acquire);
	key->hidden = atomic_load_explicit(&table->keys[low].hidden, memory_order_acquire);
	return cx_key_covers(key, start, end);
}

void
cx_keys_forget(struct cx_key_cache *cache, uint32_t version)
{
	*cache = (struct cx_key_cache){ .memory = cache->memory, .version = version };
}

bool
cx_keys_search(struct cx_key_cache *cache, uintptr_t start, uintptr_t end)
{
	struct cx_memory *memory = cache->memory;
	struct cx_key_table *table;
	struct cx_key key;
	uint32_t version;
	bool found;

	for (unsigned int i = 0; i < CX_RECENT_KEYS; i++) {
		if (cx_key_covers(&cache->recent[i], start, end)) {
			cache->last = cache->recent[i];
			return true;
		}
	}
	do {
		version = atomic_load_explicit(&memory->version, memory_order_acquire);
		table = atomic_load_explicit(&memory->tables[version & 1], memory_order_acquire);
		found = search_table(table, start, end, &key);
	} while (version != atomic_load_explicit(&memory->version, memory_order_relaxed));
	if (found) {
		cache->recent[cache->victim++ % CX_RECENT_KEYS] = key;
		cache->last = key;
	}
	return found;
}

/* A region that will last as long as the owner needs it: EAL's, or the owner's own. */
static const struct cx_region *
find_region(const struct cx_memory *memory, uintptr_t start, uintptr_t end, const void *owner)
{
	for (uint32_t i = 0; i < memory->count; i++) {
		const struct cx_region *region = &memory->regions[i];

		if ((region->owner == owner || region->owner == &eal_owner) &&
		    start >= region->start && end <= region->end)
			return region;
	}
	return NULL;
}

/* With a NULL owner, anyone's. */
static bool
is_taken(const struct cx_memory *memory, uintptr_t start, uintptr_t end, const void *owner)
{
	for (uint32_t i = 0; i < memory->count; i++) {
		const struct cx_region *region = &memory->regions[i];

		if ((owner == NULL || region->owner == owner) && start < region->end &&
		    region->start < end)
			return true;
	}
	return false;
}

/* Takes what a call to register has just returned. */
static int
keep(struct cx_memory *memory, struct ibv_mr *mr, struct cx_region region, bool mapped)
{
	if (mr == NULL)
		return cx_errno();
	region.of = make_room(memory) ? malloc(sizeof(*region.of)) : NULL;
	if (region.of == NULL) {
		ibv_dereg_mr(mr);
		return -ENOMEM;
	}
	*region.of = (struct registration){ .mr = mr, .regions = 1, .mapped = mapped };
	memory->regions[memory->count++] = region;
	publish(memory);
	return 0;
}

static int
add_locked(struct cx_memory *memory, uintptr_t start, uintptr_t end, const void *owner, bool mapped)
{
	if (find_region(memory, start, end, owner) != NULL)
		return 0;
	if (is_taken(memory, start, end, &dmabuf_owner))
		return -ENOTSUP;
	return keep(memory, ibv_reg_mr(memory->pd, (void *)start, end - start, ACCESS),
		    (struct cx_region){ start, end, NULL, owner }, mapped);
}

static int
add(struct cx_memory *memory, const void *address, size_t length, const void *owner)
{
	int ret;

	pthread_mutex_lock(&memory->lock);
	ret = add_locked(memory, (uintptr_t)address, (uintptr_t)address + length, owner,
			 owner == &application_owner);
	pthread_mutex_unlock(&memory->lock);
	return ret;
}

static void
release(struct registration *registration)
{
	if (--registration->regions > 0)
		return;
	ibv_dereg_mr(registration->mr);
	free(registration);
}

/*
 * Takes addresses out of an owner's regions. A registration stays until all of it has gone, since
 * its key may be in a ring.
 */
static void
cut(struct cx_memory *memory, uintptr_t start, uintptr_t end, const void *owner)
{
	uint32_t kept = 0;

	pthread_mutex_lock(&memory->lock);
	/* One region may be split in two. Without room, its second part loses its key. */
	make_room(memory);
	for (uint32_t i = 0; i < memory->count; i++) {
		struct cx_region region = memory->regions[i];

		if (region.owner != owner || end <= region.start || start >= region.end) {
			memory->regions[kept++] = region;
		} else if (start <= region.start && end >= region.end) {
			release(region.of);
		} else if (start <= region.start) {
			memory->regions[kept++] =
				(struct cx_region){ end, region.end, region.of, owner };
		} else {
			if (end < region.end && memory->count < memory->room) {
				memory->regions[memory->count++] =
					(struct cx_region){ end, region.end, region.of, owner };
				region.of->regions++;
			}
			region.end = start;
			memory->regions[kept++] = region;
		}
	}
	memory->count = kept;
	publish(memory);
	pthread_mutex_unlock(&memory->lock);
}

static void
end_span(struct span_walk *walk)
{
	if (walk->start != walk->end && walk->result == 0)
		walk->result = walk->act(walk);
}

static void
extend_span(struct span_walk *walk, const void *address, size_t length)
{
	uintptr_t start = (uintptr_t)address;

	if (start - walk->end >= SMALLEST_PAGE) {
		end_span(walk);
		walk->start = start;
	}
	walk->end = start + length;
}

static void
visit_chunk(struct rte_mempool *pool __rte_unused, void *walk, struct rte_mempool_memhdr *chunk,
	    unsigned int index __rte_unused)
{
	extend_span(walk, chunk->addr, chunk->len);
}

static void
visit_pinned_mbuf(struct rte_mempool *pool __rte_unused, void *walk, void *object,
		  unsigned int index __rte_unused)
{
	const struct rte_mbuf *mbuf = object;

	extend_span(walk, mbuf->buf_addr, mbuf->buf_len);
}

static bool
has_pinned_buffers(struct rte_mempool *pool)
{
	return (rte_pktmbuf_priv_flags(pool) & RTE_PKTMBUF_POOL_F_PINNED_EXT_BUF) != 0;
}

static int
walk_spans(struct span_walk *walk)
{
	pthread_mutex_lock(&walk->memory->lock);
	if (has_pinned_buffers(walk->pool))
		rte_mempool_obj_iter(walk->pool, visit_pinned_mbuf, walk);
	else
		rte_mempool_mem_iter(walk->pool, visit_chunk, walk);
	end_span(walk);
	pthread_mutex_unlock(&walk->memory->lock);
	return walk->result;
}

static int
add_span(struct span_walk *walk)
{
	const struct rte_memseg_list *list = rte_mem_virt2memseg_list((void *)walk->start);
	bool mapped = has_pinned_buffers(walk->pool) && (list == NULL || list->external != 0);

	return add_locked(walk->memory, walk->start, walk->end, walk->pool, mapped);
}

static int
add_pool(struct cx_memory *memory, struct rte_mempool *pool)
{
	return walk_spans(&(struct span_walk){ .memory = memory, .pool = pool, .act = add_span });
}

int
cx_memory_add_pool(struct cx_memory *memory, struct rte_mempool *pool)
{
	int ret = add_pool(memory, pool);

	if (ret == -ENOTSUP && has_pinned_buffers(pool)) {
		TACK_LOG(ERR, "%s: Rx pool %s lies in a dma-buf, which is only for sending",
			 memory->name, pool->name);
		return ret;
	}
	return ret == 0 ? 0 : cx_refused(memory->name, "register an Rx pool", ret);
}

static int
share_key(struct span_walk *walk)
{
	const struct cx_region *region =
		find_region(walk->memory, walk->start, walk->end, walk->pool);

	if (region == NULL || (walk->spans++ > 0 && region->of->mr->lkey != walk->lkey))
		return -ENOENT;
	walk->lkey = region->of->mr->lkey;
	return 0;
}

bool
cx_memory_pool_key(struct cx_memory *memory, struct rte_mempool *pool, rte_be32_t *lkey)
{
	struct span_walk walk = { .memory = memory, .pool = pool, .act = share_key };
	bool shared = walk_spans(&walk) == 0;

	*lkey = rte_cpu_to_be_32(walk.lkey);
	return shared;
}

int
cx_memory_map(struct cx_memory *memory, void *address, size_t length)
{
	int ret = add(memory, address, length, &application_owner);

	return ret == 0 ? 0 : cx_refused(memory->name, "register external memory", ret);
}

void
cx_memory_unmap(struct cx_memory *memory, void *address, size_t length)
{
	cut(memory, (uintptr_t)address, (uintptr_t)address + length, &application_owner);
}

/* Fails only for a place that the machine does not have. */
static int
choose_path(const struct cx_memory *memory, const struct tack_topo_anchor *near,
	    struct tack_topo_dma *path)
{
	struct tack_topo_error error;
	struct tack_topo *topo;
	int ret;

	if (tack_topo_load(&topo, NULL, &error) != 0) {
		*path = (struct tack_topo_dma){ .data_direct = false };
		memcpy(path->reason, error.text, sizeof(path->reason));
		return 0;
	}
	ret = tack_topo_dma_choose(topo, memory->pd->context, near, path);
	tack_topo_free(topo);
	if (ret != -ENOENT)
		return 0;
	TACK_LOG(ERR, "%s: dma-buf: %s", memory->name, path->reason);
	return -EINVAL;
}

int
cx_memory_map_dmabuf(struct cx_memory *memory, const struct tack_rail_dmabuf *dmabuf,
		     struct tack_topo_dma *path)
{
	const uintptr_t start = (uintptr_t)dmabuf->address, end = start + dmabuf->length;
	const struct tack_topo_dmabuf piece = { dmabuf->fd, ACCESS, dmabuf->offset, start,
						dmabuf->length };
	/* EAL's memory has no regions until the first start. */
	const struct rte_memseg_list *eal = rte_mem_virt2memseg_list(dmabuf->address);
	int ret = choose_path(memory, dmabuf->near, path);

	if (ret != 0)
		return ret;
	pthread_mutex_lock(&memory->lock);
	if ((eal != NULL && eal->external == 0) || is_taken(memory, start, end, NULL))
		ret = -EEXIST;
	else
		ret = keep(memory, tack_topo_dma_register(memory->pd, &piece, path),
			   (struct cx_region){ start, end, NULL, &dmabuf_owner }, true);
	pthread_mutex_unlock(&memory->lock);
	if (ret == -EEXIST)
		TACK_LOG(ERR, "%s: the dma-buf's addresses are those of other packet memory",
			 memory->name);
	else if (ret != 0)
		cx_failed(memory->name, "register the dma-buf", ret);
	else
		TACK_LOG(INFO, "%s: the dma-buf takes the %s path: %s", memory->name,
			 path->data_direct ? "data-direct" : "ordinary", path->reason);
	return ret;
}

void
cx_memory_unmap_dmabuf(struct cx_memory *memory, const void *address, size_t length)
{
	cut(memory, (uintptr_t)address, (uintptr_t)address + length, &dmabuf_owner);
}

/* Memory without a key can still be sent, so this is only a warning, and is given once. */
static void
note_result(struct cx_memory *memory, int ret)
{
	char remedy[CX_REMEDY_SIZE];

	if (ret == 0 || atomic_exchange(&memory->warned, true))
		return;
	cx_locking_remedy(ret, remedy);
	TACK_LOG(WARNING, "%s: cannot register all memory (%s), so some packets may be copied%s",
		 memory->name, strerror(-ret), remedy);
}

static bool
may_hold_packets(const struct rte_mempool *pool)
{
	return (pool->flags & RTE_MEMPOOL_F_NON_IO) == 0 &&
	       pool->private_data_size >= sizeof(struct rte_pktmbuf_pool_private) &&
	       pool->elt_size >= sizeof(struct rte_mbuf);
}

/* Pinned buffers are attached only after the pool is announced: they need dma_map. */
static void
visit_pool(struct rte_mempool *pool, void *memory)
{
	if (may_hold_packets(pool) && pool->populated_size == pool->size &&
	    !has_pinned_buffers(pool))
		note_result(memory, add_pool(memory, pool));
}

static void
on_pool_event(enum rte_mempool_event event, struct rte_mempool *pool, void *memory)
{
	if (event == RTE_MEMPOOL_EVENT_READY)
		visit_pool(pool, memory);
	else
		cut(memory, 0, UINTPTR_MAX, pool);
}

static int
visit_eal_memory(const struct rte_memseg_list *list, const struct rte_memseg *first, size_t length,
		 void *memory)
{
	if (list->external == 0)
		note_result(memory, add(memory, first->addr, length, &eal_owner));
	return 0;
}

static void
on_eal_event(enum rte_mem_event event, const void *address, size_t length, void *memory)
{
	if (event == RTE_MEM_EVENT_ALLOC)
		note_result(memory, add(memory, address, length, &eal_owner));
	else
		cut(memory, (uintptr_t)address, (uintptr_t)address + length, &eal_owner);
}

void
cx_memory_follow(struct cx_memory *memory)
{
	if (memory->following)
		return;
	memory->following = true;
	/* With --legacy-mem or --no-huge this is refused, and EAL's memory never changes. */
	rte_mem_event_callback_register(EVENT_NAME, on_eal_event, memory);
	rte_memseg_contig_walk(visit_eal_memory, memory);
	note_result(memory, rte_mempool_event_callback_register(on_pool_event, memory));
	rte_mempool_walk(visit_pool, memory);
}

struct cx_memory *
cx_memory_create(struct ibv_pd *pd, const char *name)
{
	struct cx_memory *memory = calloc(1, sizeof(*memory));

	if (memory == NULL)
		return NULL;
	pthread_mutex_init(&memory->lock, NULL);
	memory->pd = pd;
	memory->name = name;
	if (make_room(memory))
		return memory;
	cx_memory_destroy(memory);
	return NULL;
}

void
cx_memory_destroy(struct cx_memory *memory)
{
	if (memory == NULL)
		return;
	if (memory->following) {
		rte_mempool_event_callback_unregister(on_pool_event, memory);
		rte_mem_event_callback_unregister(EVENT_NAME, memory);
	}
	while (memory->count > 0)
		release(memory->regions[--memory->count].of);
	while (memory->all_tables != NULL) {
		struct cx_key_table *table = memory->all_tables;

		memory->all_tables = table->older;
		free(table);
	}
	free(memory->regions);
	pthread_mutex_destroy(&memory->lock);
	free(memory);
}
