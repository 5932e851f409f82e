/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What is left of a rail whose device is gone for good: it keeps the rail's number and counters,
 * agrees to everything, and is never up. So the port can start again on its other rails. It keeps
 * no state, so any thread may call it.
 */

#include <rte_string_fns.h>

#include "rail.h"

static uint16_t
no_burst(__rte_unused void *queue, __rte_unused struct rte_mbuf **pkts, __rte_unused uint16_t count)
{
	return 0;
}

static void
do_nothing(__rte_unused struct tack_rail *rail)
{
}

static int
set(__rte_unused struct tack_rail *rail, __rte_unused const struct tack_rail_settings *settings)
{
	return 0;
}

static void
get_state(__rte_unused struct tack_rail *rail, struct tack_rail_state *state)
{
	state->removed = true;
	rte_strscpy(state->detail, "the device has been removed", sizeof(state->detail));
}

/* No packet arrives, so none needs the port's help. */
static int
steer(__rte_unused struct tack_rail *rail, __rte_unused const struct tack_steering *table,
      __rte_unused bool queues)
{
	return TACK_JOB_QUEUE | TACK_JOB_HASH | TACK_JOB_ADDRESS | TACK_JOB_VLAN | TACK_JOB_ACTIONS;
}

static int
start(__rte_unused struct tack_rail *rail, const struct tack_rail_conf *conf)
{
	for (uint16_t i = 0; i < conf->rxq_count; i++)
		conf->rxqs[i]->burst = no_burst;
	for (uint16_t i = 0; i < conf->txq_count; i++)
		conf->txqs[i]->burst = no_burst;
	return 0;
}

static int
run(__rte_unused struct tack_rail *rail, __rte_unused uint16_t queue, __rte_unused bool running)
{
	return 0;
}

static int
no_packets(__rte_unused void *queue)
{
	return 0;
}

static int
arm(__rte_unused void *queue, __rte_unused bool armed)
{
	return 0;
}

static int
reclaim(__rte_unused void *queue, __rte_unused uint32_t most)
{
	return 0;
}

const struct tack_rail_ops tack_absent_rail = {
	.close = do_nothing,
	.set = set,
	.get_state = get_state,
	.steer = steer,
	.start = start,
	.stop = do_nothing,
	.rxq_run = run,
	.txq_run = run,
	.rxq_waiting = no_packets,
	.rxq_arm = arm,
	.txq_in_flight = no_packets,
	.txq_reclaim = reclaim,
};
