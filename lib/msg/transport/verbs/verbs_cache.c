/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Keeps the registrations of the caller's buffers for their next use. A NIC holds on to the pages
 * that it was given, so an entry is good only until the watcher hears that its addresses have lost
 * those. For the engine, except where noted; the watcher's lock guards the entries.
 */

#include <stdlib.h>
#include <sys/resource.h>

#include "verbs.h"
#include "watcher.h"

#define ENTRIES 512
/* The rest of the limit on locked memory is left to windows, queues and other libraries. */
#define SHARE_OF_LIMIT 4

struct entry {
	struct span span;
	struct region *region;
	uint64_t last_use;
	unsigned int users;
	bool stale;
};

struct cache {
	struct watcher watcher;
	size_t most; /* bytes */
	size_t bytes;
	uint64_t uses;
	unsigned int count;
	struct entry entries[ENTRIES];
};

static size_t
bytes_of(struct span span)
{
	size_t page = tmsg_whole_pages(1);

	return roundup(span.end, page) - span.start / page * page;
}

static void
spoil(struct watcher *watcher, struct span span)
{
	struct cache *cache = container_of(watcher, struct cache, watcher);

	for (struct entry *entry = cache->entries; entry < cache->entries + cache->count; entry++)
		entry->stale |= entry->span.start < span.end && span.start < entry->span.end;
}

struct cache *
tmsg_cache_create(const struct endpoint *self)
{
	const struct verbs *verbs = self->state;
	struct cache *cache = calloc(1, sizeof(*cache));
	struct rlimit limit;

	if (cache == NULL)
		return NULL;
	pthread_mutex_init(&cache->watcher.lock, NULL);
	cache->watcher.changed = spoil;
	cache->most = self->options->cache;
	/* Each NIC's registration counts. */
	if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0)
		cache->most = MIN(cache->most, limit.rlim_cur / SHARE_OF_LIMIT / verbs->nic_count);
	/* Otherwise a forked child lacks the pages that are registered, and so parts of its heap.
	 */
	if (ibv_is_fork_initialized() != IBV_FORK_UNNEEDED)
		cache->most = 0;
	return cache;
}

/* Takes out an idle entry that is stale, or else the oldest if there is too little room. */
static struct region *
take_victim(struct cache *cache, size_t bytes, unsigned int entries)
{
	struct entry *victim = NULL;
	struct region *region = NULL;

	pthread_mutex_lock(&cache->watcher.lock);
	for (struct entry *entry = cache->entries; entry < cache->entries + cache->count; entry++)
		if (entry->users == 0 && (victim == NULL || entry->stale ||
					  (!victim->stale && entry->last_use < victim->last_use)))
			victim = entry;
	if (victim != NULL && (victim->stale || cache->bytes + bytes > cache->most ||
			       cache->count + entries > ENTRIES)) {
		region = victim->region;
		cache->bytes -= bytes_of(victim->span);
		*victim = cache->entries[--cache->count];
	}
	pthread_mutex_unlock(&cache->watcher.lock);
	return region;
}

static bool
make_room(struct cache *cache, size_t bytes, unsigned int entries)
{
	struct region *region;
	bool any = false;

	while ((region = take_victim(cache, bytes, entries)) != NULL) {
		tmsg_region_destroy(region);
		any = true;
	}
	return any;
}

struct region *
tmsg_region_create(const struct verbs *verbs, const void *address, size_t length, int access)
{
	struct region *region = tmsg_nics_register(verbs, address, length, access);

	if (region == NULL && errno == ENOMEM && verbs->cache != NULL &&
	    make_room(verbs->cache, 0, ENTRIES))
		return tmsg_nics_register(verbs, address, length, access);
	return region;
}

void
tmsg_cache_watch(struct cache *cache)
{
	make_room(cache, 0, 0);
	tmsg_watcher_forget(&cache->watcher);
}

struct region *
tmsg_cache_find(struct cache *cache, const void *address, size_t length)
{
	struct span span = { (uintptr_t)address, (uintptr_t)address + length };
	struct region *region = NULL;

	if (length > cache->most || tmsg_watcher_is_behind(&cache->watcher))
		return NULL;
	pthread_mutex_lock(&cache->watcher.lock);
	for (struct entry *entry = cache->entries; entry < cache->entries + cache->count; entry++) {
		if (entry->stale || !span_holds(entry->span, span))
			continue;
		entry->users++;
		entry->last_use = ++cache->uses;
		region = entry->region;
		break;
	}
	pthread_mutex_unlock(&cache->watcher.lock);
	return region;
}

/* False if entries that are in use leave no room. */
static bool
enter(struct cache *cache, struct span span, struct region *region)
{
	bool fits;

	pthread_mutex_lock(&cache->watcher.lock);
	fits = cache->count < ENTRIES && cache->bytes + bytes_of(span) <= cache->most;
	/* The new one stands for those within it. */
	for (unsigned int i = 0; fits && i < cache->count; i++)
		cache->entries[i].stale |= span_holds(span, cache->entries[i].span);
	if (fits) {
		cache->entries[cache->count++] =
			(struct entry){ span, region, ++cache->uses, 1, false };
		cache->bytes += bytes_of(span);
	}
	pthread_mutex_unlock(&cache->watcher.lock);
	return fits;
}

/* The buffer is in use meanwhile, so its pages cannot change before it has been entered. */
struct region *
tmsg_cache_register(struct verbs *verbs, const void *address, size_t length, int access)
{
	struct span span = { (uintptr_t)address, (uintptr_t)address + length };
	struct cache *cache = verbs->cache;
	struct region *region;

	if (length == 0 || bytes_of(span) > cache->most || !tmsg_watcher_add(&cache->watcher, span))
		return tmsg_region_create(verbs, address, length, access);
	make_room(cache, bytes_of(span), 1);
	/* Registering for writes also gives a page of its own to an address that had the zero page.
	 */
	region = tmsg_region_create(verbs, address, length,
				    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
	if (region == NULL)
		return tmsg_region_create(verbs, address, length, access);
	if (enter(cache, span, region))
		region->cache = cache;
	return region;
}

void
tmsg_cache_release(struct region *region)
{
	struct cache *cache = region->cache;
	struct entry *entry = cache->entries;

	pthread_mutex_lock(&cache->watcher.lock);
	while (entry->region != region)
		entry++;
	entry->users--;
	pthread_mutex_unlock(&cache->watcher.lock);
}

void
tmsg_cache_destroy(struct cache *cache)
{
	if (cache == NULL)
		return;
	tmsg_watcher_stop(&cache->watcher);
	for (unsigned int i = 0; i < cache->count; i++)
		tmsg_region_destroy(cache->entries[i].region);
	free(cache);
}
