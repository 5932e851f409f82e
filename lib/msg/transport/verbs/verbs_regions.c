/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The registrations of the caller's buffers; for the engine. A buffer that lies neither in a window
 * nor in pinned memory has one from the cache, or else one for as long as it is in use.
 */

#include "verbs.h"

static struct region *
enter(struct verbs *verbs, struct region *region)
{
	if (region != NULL && region->cache == NULL) {
		region->users = 1;
		LIST_INSERT_HEAD(&verbs->regions, region, entry);
	}
	return region;
}

struct region *
tmsg_region_for(struct endpoint *self, const void *address, size_t length, int access)
{
	struct verbs *verbs = self->state;
	struct window_memory *window = tmsg_window_holding(self, address, length);
	struct region *region;

	if (window != NULL)
		return ((struct verbs_window *)window->state)->region;
	LIST_FOREACH(region, &verbs->pinned, in_pinned) {
		if (range_fits((uintptr_t)address - (uintptr_t)region->mrs[0]->addr, length,
			       region->mrs[0]->length)) {
			region->users++;
			return region;
		}
	}
	region = tmsg_cache_find(verbs->cache, address, length);
	if (region != NULL)
		return region;
	self->stats->registrations++;
	return enter(verbs, tmsg_cache_register(verbs, address, length, access));
}

void
tmsg_region_release(struct region *region)
{
	if (region == NULL || region->of_window)
		return;
	if (region->cache != NULL) {
		tmsg_cache_release(region);
	} else if (--region->users == 0) {
		LIST_REMOVE(region, entry);
		tmsg_region_destroy(region);
	}
}

int
tmsg_verbs_pin(struct endpoint *self, void *buffer, size_t length)
{
	struct verbs *verbs = self->state;
	struct region *region =
		enter(verbs, tmsg_region_create(verbs, buffer, length,
						IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ));

	if (region == NULL)
		return errno != 0 ? -errno : -EIO;
	LIST_INSERT_HEAD(&verbs->pinned, region, in_pinned);
	return 0;
}

int
tmsg_verbs_unpin(struct endpoint *self, void *buffer)
{
	struct region *region;

	LIST_FOREACH(region, &((struct verbs *)self->state)->pinned, in_pinned)
		if (region->mrs[0]->addr == buffer)
			break;
	if (region == NULL)
		return -ENOENT;
	LIST_REMOVE(region, in_pinned);
	tmsg_region_release(region);
	return 0;
}
