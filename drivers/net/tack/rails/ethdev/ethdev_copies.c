/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Pools of Tack's own, for copies that stand in for a sender's mbufs. The copies may outlive their
 * queue, so a pool is freed only once they are all back. Control side.
 */

#include <stdlib.h>

#include "ethdev_rail.h"

static SLIST_HEAD(, ethdev_copies) retired;
static pthread_mutex_t retired_lock = PTHREAD_MUTEX_INITIALIZER;

struct ethdev_copies *
ethdev_copies_new(uint32_t mbufs, uint16_t room, int node)
{
	static atomic_uint made;
	struct ethdev_copies *copies = malloc(sizeof(*copies));
	char name[RTE_MEMPOOL_NAMESIZE];

	if (copies == NULL)
		return NULL;
	snprintf(name, sizeof(name), "tack_copies%u", made++);
	room += RTE_PKTMBUF_HEADROOM;
	copies->pool = rte_pktmbuf_pool_create(name, mbufs, 0, 0, room, node);
	if (copies->pool == NULL && node != SOCKET_ID_ANY)
		copies->pool = rte_pktmbuf_pool_create(name, mbufs, 0, 0, room, SOCKET_ID_ANY);
	if (copies->pool != NULL)
		return copies;
	free(copies);
	return NULL;
}

void
ethdev_copies_retire(struct ethdev_copies *copies)
{
	struct ethdev_copies **at = &SLIST_FIRST(&retired);

	pthread_mutex_lock(&retired_lock);
	if (copies != NULL)
		SLIST_INSERT_HEAD(&retired, copies, entry);
	while ((copies = *at) != NULL) {
		if (!rte_mempool_full(copies->pool)) {
			at = &SLIST_NEXT(copies, entry);
			continue;
		}
		*at = SLIST_NEXT(copies, entry);
		rte_mempool_free(copies->pool);
		free(copies);
	}
	pthread_mutex_unlock(&retired_lock);
}
