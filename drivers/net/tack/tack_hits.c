/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The Rx queues' matchers and counters; see tack_hits.h. The caller holds the port's lock. */

#include <tack_shm.h>

#include "tack_hits.h"
#include "tack_queue.h"

#define HITS_SIZE (TACK_RULE_SLOTS * sizeof(struct tack_rule_hits))

static int
reserve(struct tack_rule_hits **hits)
{
	struct tack_shm_region region;

	if (*hits != NULL)
		return 0;
	if (tack_shm_region_reserve(&region, HITS_SIZE) != 0)
		return -ENOMEM;
	*hits = (void *)region.base;
	return 0;
}

static void
release(struct tack_rule_hits *hits)
{
	tack_shm_region_unmap(&(struct tack_shm_region){ (void *)hits, HITS_SIZE });
}

int
tack_hits_prepare(struct tack_rxq *rxq)
{
	struct tack_port *port = rxq->port;
	const struct tack_steering *table = tack_classifier_table(port->tables.common);
	struct tack_matcher **matcher = &port->matchers[rxq->index];

	if (table->rules != NULL && *matcher == NULL && (*matcher = tack_matcher_create()) == NULL)
		return -ENOMEM;
	if ((table->rule_actions & TACK_ACTION_COUNT) != 0 &&
	    reserve(&port->rule_hits[rxq->index]) != 0)
		return -ENOMEM;
	rxq->classify.matcher = *matcher;
	rxq->classify.hits = port->rule_hits[rxq->index];
	return 0;
}

struct tack_rule_hits
tack_hits_read(struct tack_port *port, uint32_t slot, bool reset)
{
	const struct tack_rule_hits base = port->hits_at_reset[slot];
	struct tack_rule_hits sum = { 0 };

	for (unsigned int i = 0; i < TACK_MAX_QUEUES; i++) {
		const volatile struct tack_rule_hits *hits = port->rule_hits[i];

		if (hits != NULL) {
			sum.packets += hits[slot].packets;
			sum.bytes += hits[slot].bytes;
		}
	}
	if (reset)
		port->hits_at_reset[slot] = sum;
	return (struct tack_rule_hits){ sum.packets - base.packets, sum.bytes - base.bytes };
}

int
tack_hits_reset(struct tack_port *port, uint32_t slot)
{
	if (reserve(&port->hits_at_reset) != 0) {
		TACK_PORT_LOG(ERR, port, "no memory for the rules' counters");
		return -ENOMEM;
	}
	tack_hits_read(port, slot, true);
	return 0;
}

void
tack_hits_free(struct tack_port *port)
{
	for (unsigned int i = 0; i < TACK_MAX_QUEUES; i++) {
		tack_matcher_free(port->matchers[i]);
		release(port->rule_hits[i]);
	}
	release(port->hits_at_reset);
}
