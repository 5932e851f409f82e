/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Works out a rail's own RSS table for steer=local. An entry that names one of the rail's queues
 * stays, and the others are shared among those queues by their weight in the application's table.
 * It runs under the port's lock, and changes nothing in the port.
 */

#include "tack_local.h"
#include "tack_node.h"
#include "tack_queue.h"

/* A queue is fed by the nearest rails that are up. A rail that is down is ready for its return. */
static uint64_t
queues_of_rail(const struct tack_port *port, unsigned int rail, uint64_t candidates)
{
	uint32_t live = atomic_load(&port->live_rails);
	uint64_t own = 0, nearest = 0;
	unsigned int least = UINT_MAX;

	if (live == 0)
		live = RTE_BIT32(port->rail_count) - 1;
	for (; candidates != 0; candidates &= candidates - 1) {
		const struct tack_rxq *rxq = port->rxqs[rte_bsf64(candidates)];
		const struct tack_node_view *view = tack_view_from(port, tack_node_of(&rxq->node));
		unsigned int distance = view->distances[rail];

		/* From an unknown node all rails are equally far, so such a queue has them all. */
		if (distance <= view->distances[tack_nearest_rail(view, live, 0)])
			own |= RTE_BIT64(rxq->index);
		if (distance < least) {
			least = distance;
			nearest = 0;
		}
		if (distance == least)
			nearest |= RTE_BIT64(rxq->index);
	}
	return own != 0 ? own : nearest;
}

/* A device with a shorter table can hold only one that repeats. */
static unsigned int
period_of(const struct tack_rail *rail, const uint8_t *reta)
{
	unsigned int period = rail->rss_entries;

	if (period == 0 || period >= TACK_RSS_TABLE_SIZE ||
	    memcmp(reta, reta + period, TACK_RSS_TABLE_SIZE - period) != 0)
		return TACK_RSS_TABLE_SIZE;
	return period;
}

/* How many of the other queues' entries each of `queues` takes. */
static void
share_out(const uint8_t *reta, unsigned int period, uint64_t queues, unsigned int *shares)
{
	unsigned int kept = 0, weights = 0, given = 0;

	for (unsigned int i = 0; i < period; i++) {
		if ((queues & RTE_BIT64(reta[i])) != 0) {
			shares[reta[i]]++;
			kept++;
		}
	}
	for (unsigned int queue = 0; kept > 0 && queue < TACK_MAX_QUEUES; queue++) {
		weights += shares[queue];
		shares[queue] = (period - kept) * weights / kept - given;
		given += shares[queue];
	}
}

void
tack_local_spread(const struct tack_port *port, unsigned int rail, uint64_t running,
		  const uint8_t reta[TACK_RSS_TABLE_SIZE], uint8_t entries[TACK_RSS_TABLE_SIZE])
{
	unsigned int period = period_of(&port->rails[rail].rail, reta);
	unsigned int shares[TACK_MAX_QUEUES] = { 0 }, homeless_count = 0, next = 0;
	uint16_t homeless[TACK_RSS_TABLE_SIZE];
	uint64_t named = 0, queues;

	for (unsigned int i = 0; i < period; i++)
		named |= RTE_BIT64(reta[i]);
	queues = (named & running) != 0 ? queues_of_rail(port, rail, named & running) : named;
	share_out(reta, period, queues, shares);
	for (unsigned int i = 0; i < period; i++) {
		if ((queues & RTE_BIT64(reta[i])) != 0)
			entries[i] = reta[i];
		else if (shares[entries[i]] > 0)
			shares[entries[i]]--;
		else
			homeless[homeless_count++] = i;
	}
	for (unsigned int done = 0; done < homeless_count; next = (next + 1) % TACK_MAX_QUEUES) {
		if (shares[next] > 0) {
			shares[next]--;
			entries[homeless[done++]] = next;
		}
	}
	for (unsigned int i = period; i < TACK_RSS_TABLE_SIZE; i++)
		entries[i] = entries[i - period];
}
