/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Defaults and checks for a steering table. The table's owner locks it. */

#include "tack_steering.h"

#include <assert.h>
#include <string.h>

#define FILTERS                                                                                    \
	(TACK_FILTER_PROMISCUOUS | TACK_FILTER_ALL_MULTICAST | TACK_FILTER_VLAN |                  \
	 TACK_FILTER_ISOLATED)

/* A peer reads it, so a change here is a change of the link protocol. */
static_assert(TACK_STEERING_BYTES == 10576, "layout of a table");

void
tack_rss_init(struct tack_rss *rss)
{
	/* The key of the RSS specification's examples, which most NICs start with. */
	static const uint8_t usual_key[TACK_RSS_KEY_SIZE] = {
		0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67, 0x25, 0x3d, 0x43, 0xa3,
		0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb, 0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3,
		0x80, 0x30, 0xf2, 0x0c, 0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa,
	};

	*rss = (struct tack_rss){ .types = 0 };
	memcpy(rss->key, usual_key, sizeof(usual_key));
}

void
tack_steering_init(struct tack_steering *table)
{
	memset(table, 0, sizeof(*table));
	table->filters = TACK_FILTER_PROMISCUOUS;
	tack_rss_init(&table->rss[0]);
}

void
tack_rss_spread(struct tack_rss *rss, const uint16_t *queues, unsigned int count)
{
	memset(rss->table, 0, sizeof(rss->table));
	for (unsigned int i = 0; i < TACK_RSS_TABLE_SIZE && count != 0; i++)
		rss->table[i] = i >= count ? rss->table[i - count] : queues != NULL ? queues[i] : i;
}

static bool
has_queue(const struct tack_steering *table, uint8_t queue)
{
	return queue < table->queue_count || queue == 0;
}

static const char *
check_rss(const struct tack_steering *table, const struct tack_rss *rss)
{
	uint8_t highest = 0;

	if ((rss->types & ~TACK_RSS_KNOWN) != 0)
		return "an RSS type is unknown";
	for (unsigned int i = 0; i < TACK_RSS_TABLE_SIZE; i++)
		highest = RTE_MAX(highest, rss->table[i]);
	return has_queue(table, highest) ? NULL : "an RSS table names a queue that does not exist";
}

const char *
tack_steering_check(const struct tack_steering *table)
{
	if (table->queue_count > TACK_STEERING_MAX_QUEUES)
		return "the table has too many queues";
	if (table->multicast_count > TACK_MAX_MULTICAST)
		return "the table has too many multicast addresses";
	if ((table->filters & ~FILTERS) != 0 || table->confined > 1)
		return "a filter is unknown";
	for (unsigned int i = 0; i < TACK_MAX_RSS; i++) {
		const char *fault = check_rss(table, &table->rss[i]);

		if (fault != NULL)
			return fault;
	}
	return NULL;
}

unsigned int
tack_steering_jobs(const struct tack_steering *table)
{
	unsigned int jobs = 0;

	if (table->rss[0].types != 0)
		jobs |= TACK_JOB_QUEUE | TACK_JOB_HASH;
	if (table->confined != 0)
		jobs |= TACK_JOB_QUEUE;
	if ((table->filters & TACK_FILTER_PROMISCUOUS) == 0)
		jobs |= TACK_JOB_ADDRESS;
	if ((table->filters & TACK_FILTER_VLAN) != 0)
		jobs |= TACK_JOB_VLAN;
	if ((table->filters & TACK_FILTER_ISOLATED) != 0)
		jobs = (jobs & ~(TACK_JOB_ADDRESS | TACK_JOB_VLAN)) | TACK_JOB_ACTIONS;
	if ((table->rule_actions & TACK_ACTION_QUEUE) != 0)
		jobs |= TACK_JOB_QUEUE;
	if ((table->rule_actions & TACK_ACTION_RSS) != 0)
		jobs |= TACK_JOB_QUEUE | TACK_JOB_HASH;
	if ((table->rule_actions & TACK_ACTION_DEEDS) != 0)
		jobs |= TACK_JOB_ACTIONS;
	if (table->queue_count <= 1)
		jobs &= ~TACK_JOB_QUEUE;
	return jobs;
}
