/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Gives each rail its steering table: the port's, or under steer=local a copy with an RSS table of
 * the rail's own. The caller holds the port's lock.
 */

#include <rte_cycles.h>

#include "tack_handoff.h"
#include "tack_local.h"
#include "tack_order.h"
#include "tack_queue.h"
#include "tack_rx_plan.h"
#include "tack_steer.h"

/* A change that fails is tried again after a second, which doubles up to so many times. */
#define MOST_DOUBLINGS 6

/* One step towards the rails' own RSS tables. */
struct step {
	uint8_t entries[TACK_MAX_RAILS][TACK_RSS_TABLE_SIZE];
	bool unfinished; /* some entries must wait for a later step */
};

static const uint8_t *
entries_of(const struct tack_classifier *classifier)
{
	return tack_classifier_table(classifier)->rss[0].table;
}

static int
compile(const struct tack_port *port, const struct tack_steering *table,
	struct tack_classifier **classifier)
{
	const char *why = "";
	int ret = tack_classifier_create(table, classifier, &why);

	if (ret != 0)
		TACK_PORT_LOG(ERR, port, "cannot steer: %s", why);
	return ret;
}

static int
compile_local(const struct tack_port *port, const struct tack_classifier *common,
	      const uint8_t *entries, struct tack_classifier **classifier)
{
	struct tack_steering table = *tack_classifier_table(common);

	memcpy(table.rss[0].table, entries, TACK_RSS_TABLE_SIZE);
	table.confined = 1;
	return compile(port, &table, classifier);
}

/* Frees the rails' classifiers that `kept` does not have too. */
static void
free_rails(const struct tack_port *port, const struct tack_tables *tables,
	   const struct tack_tables *kept)
{
	for (unsigned int i = 0; port->args.local && i < TACK_MAX_RAILS; i++)
		if (kept == NULL || tables->rails[i] != kept->rails[i])
			tack_classifier_free(tables->rails[i]);
}

/* Fills in tables->rails from tables->common. Those of `old`, which may be NULL, may serve again.
 */
static int
make_tables(const struct tack_port *port, struct tack_tables *tables, const struct step *step,
	    const struct tack_tables *old)
{
	int ret = 0;

	for (unsigned int i = 0; ret == 0 && i < port->rail_count; i++) {
		if (!port->args.local)
			tables->rails[i] = tables->common;
		else if (old != NULL && old->common == tables->common &&
			 memcmp(entries_of(old->rails[i]), step->entries[i], TACK_RSS_TABLE_SIZE) ==
				 0)
			tables->rails[i] = old->rails[i];
		else
			ret = compile_local(port, tables->common, step->entries[i],
					    &tables->rails[i]);
	}
	return ret;
}

/* A device's RSS table names its own queues, which the port's may have traded. */
static int
steer_device(struct tack_port_rail *owner, const struct tack_steering *table, bool queues)
{
	struct tack_steering copy = *table;
	uint8_t places[TACK_MAX_QUEUES];

	for (uint8_t i = 0; i < TACK_MAX_QUEUES; i++)
		places[owner->rx_users[i]] = i;
	for (unsigned int i = 0; i < TACK_RSS_TABLE_SIZE; i++)
		copy.rss[0].table[i] = places[table->rss[0].table[i]];
	return owner->rail.ops->steer(&owner->rail, &copy, queues);
}

static int
steer_rail(struct tack_port *port, unsigned int index, const struct tack_classifier *classifier)
{
	const struct tack_steering *table = tack_classifier_table(classifier);
	struct tack_port_rail *owner = &port->rails[index];
	const bool queues =
		!port->args.handoff && owner->rail.caps.max_rx_queues >= port->data->nb_rx_queues;
	const int steers = port->args.queue_nodes[index].count == 0
				   ? owner->rail.ops->steer(&owner->rail, table, queues)
				   : steer_device(owner, table, queues);

	if (steers < 0)
		return steers;
	owner->steers = queues ? steers : steers & ~TACK_JOB_QUEUE;
	return 0;
}

/* Tells the rails whose table differs from that in `old`, or all if that is NULL. */
static int
steer_rails(struct tack_port *port, const struct tack_tables *tables, const struct tack_tables *old)
{
	for (unsigned int i = 0; i < port->rail_count; i++) {
		int ret;

		if (old != NULL && old->rails[i] == tables->rails[i])
			continue;
		/* Under hand-off a flow keeps its order by keeping to one of the device's queues.
		 */
		if (old != NULL && old->common == tables->common && port->rails[i].hands_off)
			continue;
		ret = steer_rail(port, i, tables->rails[i]);
		if (ret != 0)
			return ret;
	}
	return 0;
}

/* Leaves the Rx queues paused. */
static int
swap_tables(struct tack_port *port, const struct tack_tables *tables, const struct tack_tables *old)
{
	int ret = steer_rails(port, tables, old);

	tack_rx_pause(port);
	port->tables = *tables;
	return ret == 0 ? tack_rx_plan(port) : ret;
}

/* Leaves the Rx queues paused. After a failure the old tables are in force. */
static int
take_step(struct tack_port *port, struct tack_classifier *common, const struct step *step)
{
	struct tack_tables old = port->tables, fresh = { .common = common };
	int ret = make_tables(port, &fresh, step, &old);

	if (ret != 0) {
		tack_rx_pause(port);
	} else {
		ret = swap_tables(port, &fresh, &old);
		if (ret != 0)
			swap_tables(port, &old, &fresh);
	}
	free_rails(port, ret == 0 ? &old : &fresh, &port->tables);
	return ret;
}

/* Sets a step to the tables that the rails should have. Returns whether any has another now. */
static bool
aim(const struct tack_port *port, const struct tack_classifier *common, uint64_t rxqs,
    struct step *step)
{
	bool differs = false;

	for (unsigned int i = 0; i < port->rail_count; i++) {
		const uint8_t *present = entries_of(port->tables.rails[i]);

		memcpy(step->entries[i], present, TACK_RSS_TABLE_SIZE);
		tack_local_spread(port, i, rxqs, entries_of(common), step->entries[i]);
		differs |= memcmp(step->entries[i], present, TACK_RSS_TABLE_SIZE) != 0;
	}
	return differs;
}

/* Has the queues that gain entries wait, and takes out of the step the moves that cannot be now. */
static void
hold_gainers(struct tack_port *port, struct step *step)
{
	tack_rx_pause(port);
	tack_order_begin(port);
	step->unfinished = false;
	for (unsigned int rail = 0; rail < port->rail_count; rail++) {
		const uint8_t *from = entries_of(port->tables.rails[rail]);
		uint8_t *to = step->entries[rail];

		for (unsigned int i = 0; i < TACK_RSS_TABLE_SIZE; i++) {
			if (from[i] != to[i] && !tack_order_move(port, from[i], to[i])) {
				to[i] = from[i];
				step->unfinished = true;
			}
		}
	}
	tack_rx_resume(port);
}

/* When the bursts are to ask for the next step, or 0. */
static uint64_t
next_attempt(struct tack_port *port, const struct step *step, bool failed)
{
	unsigned int doublings = port->resteer_failures;

	port->resteer_failures = failed ? RTE_MIN(doublings + 1, (unsigned int)MOST_DOUBLINGS) : 0;
	if (failed)
		return rte_rdtsc() + (rte_get_tsc_hz() << doublings);
	return step->unfinished ? rte_rdtsc() : 0;
}

/* Takes steps until the rails have their tables, or a queue must first be polled. */
static int
steer_locally(struct tack_port *port, struct tack_classifier *common, uint64_t rxqs)
{
	struct step step = { 0 };
	bool owing = false;
	int ret = 0;

	while (ret == 0 && !owing &&
	       (aim(port, common, rxqs, &step) || common != port->tables.common ||
		port->resteer_at != 0)) {
		hold_gainers(port, &step);
		ret = take_step(port, common, &step);
		tack_handoff_redirect(port);
		owing = tack_order_count(port, step.unfinished);
		port->resteer_at = next_attempt(port, &step, ret != 0);
		tack_rx_resume(port);
	}
	/* Once the first step has put a table into force, the others are only owed. */
	return port->tables.common == common ? 0 : ret;
}

void
tack_steer_follow(struct tack_port *port, uint64_t rxqs)
{
	if (port->args.local && port->started && rte_rdtsc() >= port->resteer_at)
		steer_locally(port, port->tables.common, rxqs);
}

static bool
is_in_force(const struct tack_port *port)
{
	return port->tables.common != NULL && memcmp(tack_classifier_table(port->tables.common),
						     port->steering, sizeof(*port->steering)) == 0;
}

int
tack_port_steer(struct tack_port *port)
{
	struct tack_classifier *old = port->tables.common, *fresh;
	int ret;

	if (is_in_force(port))
		return 0;
	ret = compile(port, port->steering, &fresh);
	if (ret != 0)
		return ret;
	if (!port->started) {
		port->tables.common = fresh;
	} else if (port->args.local) {
		ret = steer_locally(port, fresh, port->running_rxqs);
	} else {
		ret = take_step(port, fresh, NULL);
		tack_rx_resume(port);
	}
	tack_classifier_free(ret == 0 ? old : fresh);
	return ret;
}

int
tack_steer_rules(struct tack_port *port)
{
	bool jobs_moved = false;
	int ret = 0;

	if (!is_in_force(port))
		return tack_port_steer(port);
	for (unsigned int i = 0; ret == 0 && port->started && i < port->rail_count; i++) {
		const unsigned int before = port->rails[i].steers;

		if (port->rails[i].rail.ops->explain_rule != NULL)
			ret = steer_rail(port, i, port->tables.rails[i]);
		jobs_moved |= port->rails[i].steers != before;
	}
	if (!jobs_moved)
		return ret;
	tack_rx_pause(port);
	if (tack_rx_plan(port) != 0 && ret == 0)
		ret = -ENOMEM;
	tack_rx_resume(port);
	return ret;
}

int
tack_steer_start(struct tack_port *port)
{
	const uint8_t *reta = entries_of(port->tables.common);
	struct step step;
	int ret;

	free_rails(port, &port->tables, NULL);
	memset(port->tables.rails, 0, sizeof(port->tables.rails));
	port->resteer_at = 0;
	port->resteer_failures = 0;
	for (unsigned int i = 0; i < port->rail_count; i++)
		port->rails[i].strayed = false;
	for (unsigned int i = 0; port->args.local && i < port->rail_count; i++) {
		memcpy(step.entries[i], reta, TACK_RSS_TABLE_SIZE);
		tack_local_spread(port, i, port->running_rxqs, reta, step.entries[i]);
	}
	ret = make_tables(port, &port->tables, &step, NULL);
	return ret == 0 ? steer_rails(port, &port->tables, NULL) : ret;
}

int
tack_steer_again(struct tack_port *port)
{
	const struct tack_tables tables = port->tables;
	int ret;

	/* First, or a queue would take what the device already steers to its next user. */
	tack_rx_pause(port);
	ret = swap_tables(port, &tables, NULL);
	tack_rx_resume(port);
	return ret;
}

void
tack_steer_free(struct tack_port *port)
{
	free_rails(port, &port->tables, NULL);
	tack_classifier_free(port->tables.common);
}
