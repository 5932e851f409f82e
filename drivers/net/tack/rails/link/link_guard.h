/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Keeps arena buffers and loans from the process's other ports, unless those can send them. A
 * received mbuf may go to any port, so one that cannot makes every Rx queue copy. Bursts ask; any
 * other thread may call the rest.
 */

#ifndef TACK_LINK_GUARD_H
#define TACK_LINK_GUARD_H

#include <ethdev_driver.h>

#include <link_arena.h>

#include "rail.h"

struct link_guard {
	/* What bursts read: the other drivers' ports, as they were when last found safe. */
	atomic_bool safe;
	_Atomic uint16_t watched_count;
	struct {
		const struct rte_eth_dev_data *_Atomic data;
		_Atomic uint64_t barred;
		atomic_bool started;
	} watched[RTE_MAX_ETHPORTS];

	char why[TACK_RAIL_TEXT_SIZE]; /* it is not safe */
	bool registered;	       /* with EAL, for devices. That lasts until the exit. */
	struct link_guarded_port {
		bool arriving; /* announced, and perhaps not valid yet */
		bool leaving;
		bool started;		 /* at the last look */
		uint64_t queue_offloads; /* of its Tx queues, when it started */
		uint64_t barred;	 /* the Tx offloads that it must not have */
		bool mapped;
		int map_error;
	} ports[RTE_MAX_ETHPORTS];
	LIST_ENTRY(link_guard) entry;
};

/* For a zeroed guard, which allows nothing until it has been checked. */
int link_guard_open(struct link_guard *guard);
void link_guard_close(struct link_guard *guard);
/*
 * Looks at every port, and maps the arena for those with a device; loans have no arena. Gives why
 * received packets must be copied, or an empty text.
 */
void link_guard_check(struct link_guard *guard, struct link_arena *arena,
		      char why[TACK_RAIL_TEXT_SIZE]);
/* Has the next look try again what has failed. */
void link_guard_retry(struct link_guard *guard);

/* Ethdev tells nobody of a port's configuration or start, so each burst looks for itself. */
static inline bool
link_guard_allows(const struct link_guard *guard)
{
	uint16_t count;

	/* Pairs with link_guard_check(): the mappings and the list, then the verdict. */
	if (unlikely(!atomic_load_explicit(&guard->safe, memory_order_acquire)))
		return false;
	count = atomic_load_explicit(&guard->watched_count, memory_order_acquire);
	for (uint16_t i = 0; i < count; i++) {
		const struct rte_eth_dev_data *data =
			atomic_load_explicit(&guard->watched[i].data, memory_order_relaxed);

		if ((data->dev_conf.txmode.offloads &
		     atomic_load_explicit(&guard->watched[i].barred, memory_order_relaxed)) != 0 ||
		    data->dev_started >
			    atomic_load_explicit(&guard->watched[i].started, memory_order_relaxed))
			return false;
	}
	return true;
}

#endif /* TACK_LINK_GUARD_H */
