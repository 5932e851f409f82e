/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The memory that a card may reach, and its keys. Any thread may register, under a lock of the
 * registry's own. Bursts only look keys up, through a cache for each queue, and never wait.
 */

#ifndef CX_MEMORY_H
#define CX_MEMORY_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <infiniband/verbs.h>

#include <rte_byteorder.h>
#include <rte_mempool.h>

#define CX_RECENT_KEYS 8
/* For packets' bytes. Linux ignores it where the processor is known to be slower or wrong with it.
 */
#define CX_PACKET_ACCESS IBV_ACCESS_RELAXED_ORDERING

struct cx_key {
	uintptr_t start;
	uintptr_t end;
	rte_be32_t lkey;
	bool mapped; /* not EAL's own memory, so perhaps a device's, which the CPU cannot read */
	bool hidden; /* mapped, and a dma-buf, which the CPU must never read */
};

struct cx_key_table;
struct cx_region;
struct tack_rail_dmabuf;
struct tack_topo_dma;

/* Written only under its lock. Bursts read the version and the tables without it. */
struct cx_memory {
	_Atomic uint32_t version; /* its low bit names the table in force */
	struct cx_key_table *_Atomic tables[2];

	pthread_mutex_t lock;
	struct ibv_pd *pd;
	const char *name; /* of the device */
	bool following;
	atomic_bool warned;
	uint32_t count;
	uint32_t room; /* in the regions, and in each table */
	struct cx_region *regions;
	struct cx_key_table *all_tables;
};

/* Belongs to its queue's burst. */
struct cx_key_cache {
	struct cx_key last;
	struct cx_memory *memory;
	uint32_t version;
	uint32_t victim;
	struct cx_key recent[CX_RECENT_KEYS];
};

/* Returns NULL if there is no memory for it. */
struct cx_memory *cx_memory_create(struct ibv_pd *pd, const char *name);
void cx_memory_destroy(struct cx_memory *memory);

/* From now on, registers EAL's memory and every mbuf pool, present and future, as far as it can. */
void cx_memory_follow(struct cx_memory *memory);

/* Those that return int log a failure, and give a negative errno. */
int cx_memory_add_pool(struct cx_memory *memory, struct rte_mempool *pool);
int cx_memory_map(struct cx_memory *memory, void *address, size_t length);
void cx_memory_unmap(struct cx_memory *memory, void *address, size_t length);
int cx_memory_map_dmabuf(struct cx_memory *memory, const struct tack_rail_dmabuf *dmabuf,
			 struct tack_topo_dma *path);
void cx_memory_unmap_dmabuf(struct cx_memory *memory, const void *address, size_t length);

/* Finds one key for all the buffers of a pool that was added, if there is such a key. */
bool cx_memory_pool_key(struct cx_memory *memory, struct rte_mempool *pool, rte_be32_t *lkey);

/* Only for the two functions below. */
void cx_keys_forget(struct cx_key_cache *cache, uint32_t version);
bool cx_keys_search(struct cx_key_cache *cache, uintptr_t start, uintptr_t end);

/* Once a burst: a key may have been withdrawn, and its addresses given to other memory. */
static inline void
cx_keys_refresh(struct cx_key_cache *cache)
{
	uint32_t version = atomic_load_explicit(&cache->memory->version, memory_order_relaxed);

	if (unlikely(version != cache->version))
		cx_keys_forget(cache, version);
}

static inline bool
cx_key_covers(const struct cx_key *key, uintptr_t start, uintptr_t end)
{
	return start >= key->start && end <= key->end;
}

/* If the bytes have a key, leaves it in cache->last. */
static inline bool
cx_keys_find(struct cx_key_cache *cache, const void *address, uint32_t length)
{
	uintptr_t start = (uintptr_t)address;

	return likely(cx_key_covers(&cache->last, start, start + length)) ||
	       cx_keys_search(cache, start, start + length);
}

#endif /* CX_MEMORY_H */
