/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Says what has crossed sockets, and then each cause that holds now, with its cure. Any thread may
 * call it: it is built on the public functions.
 */

#include <stdarg.h>
#include <string.h>

#include "crossings.h"
#include "rte_pmd_tack.h"
#include "tack_node.h"

#define UNKNOWN RTE_PMD_TACK_ANY_NODE
#define QUEUES_SIZE 30
#define SHARE_SIZE 8

/* What the advice needs of a queue of either way. A stopped one has no nodes. */
struct queue {
	int node;
	int lcore_node;
	int rail_node; /* of the rail that it sends on */
	int pool_node;
	char pool[RTE_PMD_TACK_POOL_NAME_SIZE];
};

struct way {
	const char *name;
	const char *verb;
	unsigned int count;
	struct queue queues[TACK_MAX_QUEUES];
	uint64_t packets, crossed, by_rail, by_pool, by_lcore;
};

struct survey {
	struct rte_pmd_tack_port_info port;
	struct rte_pmd_tack_rail_info rails[TACK_MAX_RAILS];
	struct way rx, tx;
	struct tack_advice *advice;
};

static __rte_format_printf(2, 3) void say(const struct survey *survey, const char *format, ...)
{
	struct tack_advice *advice = survey->advice;
	va_list values;
	char *line;

	if (advice->count == TACK_ADVICE_LINES) {
		strcpy(advice->lines[TACK_ADVICE_LINES - 1], "There is more; mend these first");
		return;
	}
	line = advice->lines[advice->count++];
	va_start(values, format);
	vsnprintf(line, TACK_ADVICE_LENGTH + 1, format, values);
	va_end(values);
	for (; *line != '\0'; line++)
		if (*line < ' ' || *line > '~')
			*line = '?';
}

static void
read_rxqs(struct survey *survey, uint16_t port_id)
{
	struct way *way = &survey->rx;
	struct rte_pmd_tack_rxq_info rxq;

	*way = (struct way){ .name = "Rx", .verb = "received" };
	for (; rte_pmd_tack_get_rxq(port_id, way->count, &rxq) == 0; way->count++) {
		struct queue *queue = &way->queues[way->count];

		*queue = (struct queue){ UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, "" };
		if (rxq.started)
			*queue = (struct queue){ rxq.node, rxq.lcore_node, UNKNOWN, rxq.pool_node,
						 "" };
		memcpy(queue->pool, rxq.pool, sizeof(queue->pool));
		way->packets += rxq.packets;
		way->crossed += rxq.crossed_packets;
		way->by_rail += rxq.remote_packets + rxq.remote_handoff_packets;
		way->by_pool += rxq.remote_pool_packets;
		way->by_lcore += rxq.remote_lcore_packets;
	}
}

static void
read_txqs(struct survey *survey, uint16_t port_id)
{
	struct way *way = &survey->tx;
	struct rte_pmd_tack_txq_info txq;

	*way = (struct way){ .name = "Tx", .verb = "sent" };
	for (; rte_pmd_tack_get_txq(port_id, way->count, &txq) == 0; way->count++) {
		struct queue *queue = &way->queues[way->count];

		*queue = (struct queue){ UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, "" };
		/* One that has yet to send has not chosen its rail. */
		if (txq.started && txq.lcore_node != UNKNOWN)
			*queue = (struct queue){ txq.node, txq.lcore_node,
						 survey->rails[txq.rail].node, UNKNOWN, "" };
		way->packets += txq.packets;
		way->crossed += txq.crossed_packets;
		way->by_rail += txq.remote_packets;
		way->by_pool += txq.remote_pool_packets;
		way->by_lcore += txq.remote_lcore_packets;
	}
}

/* Such as "queue 2" or "queues 0-3,6"; a list that is too long becomes "queues 0,2 and more". */
static const char *
name_queues(char text[QUEUES_SIZE], uint64_t queues)
{
	int length = sprintf(text, "queue%s", (queues & (queues - 1)) != 0 ? "s" : "");

	for (char before = ' '; queues != 0; before = ',') {
		unsigned int first = rte_bsf64(queues), last = first;

		if (length + sizeof(",10-63 and more") > QUEUES_SIZE) {
			sprintf(text + length, " and more");
			break;
		}
		for (queues &= queues - 1; queues != 0 && rte_bsf64(queues) == last + 1; last++)
			queues &= queues - 1;
		length += sprintf(text + length, "%c%u", before, first);
		if (last > first)
			length += sprintf(text + length, "-%u", last);
	}
	return text;
}

/* Never rounds a few packets to none, nor most to all. */
static const char *
share(char text[SHARE_SIZE], uint64_t part, uint64_t whole)
{
	double percent = part >= whole ? 100 : RTE_MIN(100.0 * (double)part / (double)whole, 99.0);

	if (part == 0)
		return "0%";
	snprintf(text, SHARE_SIZE, percent < 1 ? "<%.0f%%" : "%.0f%%", RTE_MAX(percent, 1.0));
	return text;
}

static void
tell_counts(const struct survey *survey, const struct way *way)
{
	char all[SHARE_SIZE], rail[SHARE_SIZE], pool[SHARE_SIZE], lcore[SHARE_SIZE];

	if (way->crossed > 0)
		say(survey,
		    "%s of the packets %s crossed sockets: %s by rail, %s by pool, %s by lcore",
		    share(all, way->crossed, way->packets), way->verb,
		    share(rail, way->by_rail, way->packets),
		    share(pool, way->by_pool, way->packets),
		    share(lcore, way->by_lcore, way->packets));
}

static uint64_t
queues_on(const struct way *way, int node)
{
	uint64_t queues = 0;

	for (unsigned int i = 0; i < way->count; i++)
		queues |= way->queues[i].node == node ? RTE_BIT64(i) : 0;
	return queues;
}

static bool
is_on(const struct rte_pmd_tack_rail_info *rail, int node)
{
	if (rail->queue_node_count == 0)
		return rail->node == node;
	return memchr(rail->queue_nodes, node, rail->queue_node_count) != NULL;
}

/* A rail on a node, one that is up if there is such; or -1. */
static int
rail_on(const struct survey *survey, int node)
{
	int found = -1;

	for (int i = 0; i < survey->port.rails; i++)
		if (is_on(&survey->rails[i], node) && (found < 0 || survey->rails[i].up))
			found = i;
	return found;
}

static bool
has_live_rail(const struct survey *survey, int node)
{
	return rail_on(survey, node) >= 0 && survey->rails[rail_on(survey, node)].up;
}

/* Whether a rail is up on a known node other than this one. */
static bool
has_live_rail_beyond(const struct survey *survey, int node)
{
	for (int i = 0; i < survey->port.rails; i++)
		if (survey->rails[i].up && tack_nodes_differ(survey->rails[i].node, node))
			return true;
	return false;
}

static void
tell_node(const struct survey *survey, int node)
{
	bool receives = queues_on(&survey->rx, node) != 0, others_receive = false;
	int rail = rail_on(survey, node);

	for (unsigned int i = 0; i < survey->rx.count; i++)
		others_receive |= tack_nodes_differ(survey->rx.queues[i].node, node);
	if (has_live_rail(survey, node)) {
		if (!receives && others_receive)
			say(survey,
			    "Rail %d is on node %d, which has no Rx queue: poll one from an lcore "
			    "there",
			    rail, node);
	} else if ((receives || queues_on(&survey->tx, node) != 0) &&
		   has_live_rail_beyond(survey, node)) {
		if (rail >= 0)
			say(survey,
			    "Rail %d is down, so the queues of node %d use another node's: bring "
			    "it up",
			    rail, node);
		else
			say(survey,
			    "Node %d has queues but no rail: add a rail there, or use lcores of a "
			    "rail's node",
			    node);
	}
}

static bool
passes_over_own_rail(const struct survey *survey, const struct way *way)
{
	for (const struct queue *queue = way->queues; queue < way->queues + way->count; queue++)
		if (tack_nodes_differ(queue->node, queue->rail_node) &&
		    has_live_rail(survey, queue->node))
			return true;
	return false;
}

static void
tell_settings(const struct survey *survey)
{
	unsigned int served_nodes = 0;

	for (int node = 0; node < RTE_PMD_TACK_MAX_NODES; node++)
		served_nodes += has_live_rail(survey, node) && queues_on(&survey->rx, node) != 0;
	if (served_nodes > 1 && strcmp(survey->port.steer, "local") != 0)
		say(survey,
		    "With steer=%s each rail feeds the Rx queues of every node: use steer=local",
		    survey->port.steer);
	if (strcmp(survey->port.policy, "local") != 0 && passes_over_own_rail(survey, &survey->tx))
		say(survey, "With policy=%s Tx queues take rails of other nodes: use policy=local",
		    survey->port.policy);
}

/* The queues from `first` on that are like it. */
static uint64_t
alike(const struct way *way, unsigned int first,
      bool (*same)(const struct queue *, const struct queue *))
{
	uint64_t queues = 0;

	for (unsigned int i = first; i < way->count; i++)
		queues |= same(&way->queues[first], &way->queues[i]) ? RTE_BIT64(i) : 0;
	return queues;
}

static bool
same_pool_and_node(const struct queue *a, const struct queue *b)
{
	return strcmp(a->pool, b->pool) == 0 && a->node == b->node && a->pool_node == b->pool_node;
}

static void
tell_pools(const struct survey *survey)
{
	const struct way *way = &survey->rx;
	char names[QUEUES_SIZE];
	uint64_t told = 0, queues;

	for (unsigned int i = 0; i < way->count; i++) {
		const struct queue *queue = &way->queues[i];

		if ((told & RTE_BIT64(i)) != 0 || !tack_nodes_differ(queue->pool_node, queue->node))
			continue;
		/* Moving the pool to a node with no rail would only move the crossing. */
		if (rail_on(survey, queue->node) < 0 && rail_on(survey, queue->pool_node) >= 0)
			continue;
		queues = alike(way, i, same_pool_and_node);
		told |= queues;
		say(survey, "Pool %s of Rx %s is on node %d, the %s on %d: create a pool there",
		    queue->pool, name_queues(names, queues), queue->pool_node,
		    rail_on(survey, queue->node) >= 0 ? "rail" : "lcore", queue->node);
	}
}

static bool
same_nodes(const struct queue *a, const struct queue *b)
{
	return a->node == b->node && a->lcore_node == b->lcore_node;
}

static void
tell_lcores(const struct survey *survey, const struct way *way)
{
	char names[QUEUES_SIZE];
	uint64_t told = 0, queues;

	for (unsigned int i = 0; i < way->count; i++) {
		const struct queue *queue = &way->queues[i];

		if ((told & RTE_BIT64(i)) != 0 ||
		    !tack_nodes_differ(queue->lcore_node, queue->node))
			continue;
		queues = alike(way, i, same_nodes);
		told |= queues;
		say(survey,
		    "An lcore of node %d serves %s %s, set to node %d: use an lcore there, or "
		    "unset it",
		    queue->lcore_node, way->name, name_queues(names, queues), queue->node);
	}
}

static void
tell_causes(const struct survey *survey)
{
	unsigned int before = survey->advice->count;

	tell_settings(survey);
	for (int node = 0; node < RTE_PMD_TACK_MAX_NODES; node++)
		tell_node(survey, node);
	if (survey->advice->count == before && survey->rx.by_rail > 0)
		say(survey, "Flow rules or the RSS table send packets to other nodes, or a cause "
			    "has passed: reset the statistics to see");
	before = survey->advice->count;
	tell_pools(survey);
	if (survey->advice->count == before && survey->tx.by_pool > 0 && survey->tx.by_rail == 0)
		say(survey, "Packets were sent from a pool of another node than their rail's: let "
			    "each lcore use its own node's pool");
	tell_lcores(survey, &survey->rx);
	tell_lcores(survey, &survey->tx);
}

int
tack_crossings_advise(uint16_t port_id, struct tack_advice *advice)
{
	struct survey survey = { .advice = advice };
	int ret = rte_pmd_tack_get_port(port_id, &survey.port);
	bool placed = false;

	for (uint16_t i = 0; ret == 0 && i < survey.port.rails; i++) {
		ret = rte_pmd_tack_get_rail(port_id, i, &survey.rails[i]);
		placed |= survey.rails[i].node != UNKNOWN || survey.rails[i].queue_node_count > 0;
		if (survey.rails[i].queue_node_count > 0)
			survey.rails[i].node = UNKNOWN;
	}
	if (ret != 0)
		return ret;
	advice->count = 0;
	read_rxqs(&survey, port_id);
	read_txqs(&survey, port_id);
	tell_counts(&survey, &survey.rx);
	tell_counts(&survey, &survey.tx);
	tell_causes(&survey);
	if (advice->count == 0)
		say(&survey,
		    placed ? "Nothing has crossed sockets"
			   : "No rail has a node, so no crossing is seen; NAME@NODE gives it one");
	return 0;
}
