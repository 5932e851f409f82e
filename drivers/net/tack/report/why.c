/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The report that says why each Tx queue has its setting, and what crosses sockets. Any thread: it
 * uses public functions.
 */

#include "rte_pmd_tack.h"

#include <errno.h>
#include <string.h>

#include "crossings.h"

static void
write_rungs(const struct rte_pmd_tack_why *why, FILE *file)
{
	fprintf(file, "    %-22s %10s %14s %7s\n", "rung", "Mpps", "cycles/packet", "trials");
	for (const struct rte_pmd_tack_rung *rung = why->rungs; rung < why->rungs + why->rung_count;
	     rung++) {
		fprintf(file, "  %c %-22s", rung->best ? '*' : ' ', rung->name);
		if (rung->rate == 0)
			fprintf(file, " %10s", "-");
		else
			fprintf(file, " %10.3f", rung->rate / 1e6);
		if (rung->cost == 0)
			fprintf(file, " %14s", "-");
		else
			fprintf(file, " %14.1f", rung->cost);
		fprintf(file, " %7u\n", rung->trials);
	}
}

static void
write_gain(const struct rte_pmd_tack_why *why, FILE *file)
{
	fputs("  Gain over inline=never: ", file);
	if (why->rate_gain == 0)
		fputs("not measured yet", file);
	else if (why->paced)
		fputs("none in rate, which the application sets", file);
	else
		fprintf(file, "%.2f times the rate", why->rate_gain);
	if (why->cost_ratio != 0)
		fprintf(file, "; %.2f times the cycles a packet", why->cost_ratio);
	fprintf(file, ".\n  Trials take %.2f%% of the time, and cost %.2f%% of the rate.\n",
		100 * why->trial_share, 100 * why->trial_loss);
}

static void
write_findings(const struct rte_pmd_tack_why *why, FILE *file)
{
	fprintf(file, "  %s\n", why->summary);
	if (why->rung_count == 0)
		return;
	if (why->queues > 1)
		fprintf(file, "  The figures are the total of %u queues on one card.", why->queues);
	else
		fputs("  The figures are one queue's.", file);
	fprintf(file, " Packets average %u bytes.\n", why->mean_bytes);
	write_rungs(why, file);
	write_gain(why, file);
}

/* Queues of one card that have the same setting have the same figures too. */
static bool
tells_the_same(uint16_t port_id, uint16_t queue, const struct rte_pmd_tack_txq_info *txq,
	       const struct rte_pmd_tack_why *why)
{
	struct rte_pmd_tack_txq_info other;
	struct rte_pmd_tack_why its;

	return rte_pmd_tack_get_txq(port_id, queue, &other) == 0 &&
	       rte_pmd_tack_get_why(port_id, queue, &its) == 0 && other.rail == txq->rail &&
	       (why->shared || (why->rung_count == 0 && its.rung_count == 0)) &&
	       strcmp(other.mode, txq->mode) == 0 && strcmp(other.setting, txq->setting) == 0 &&
	       strcmp(its.summary, why->summary) == 0;
}

static int
write_crossings(uint16_t port_id, FILE *file)
{
	struct tack_advice advice;
	int ret = tack_crossings_advise(port_id, &advice);

	if (ret != 0)
		return ret;
	fputs("Sockets:\n", file);
	for (unsigned int i = 0; i < advice.count; i++)
		fprintf(file, "  %s.\n", advice.lines[i]);
	return 0;
}

int
rte_pmd_tack_dump_why(uint16_t port_id, FILE *file)
{
	struct rte_pmd_tack_port_info port;
	struct rte_pmd_tack_txq_info txq;
	struct rte_pmd_tack_why why;
	int ret = rte_pmd_tack_get_port(port_id, &port);

	if (ret != 0 || file == NULL)
		return ret != 0 ? ret : -EINVAL;
	if (port.tx_queues == 0)
		fprintf(file, "Port %u has no Tx queue\n", port_id);
	for (uint16_t first = 0, end; rte_pmd_tack_get_txq(port_id, first, &txq) == 0 &&
				      rte_pmd_tack_get_why(port_id, first, &why) == 0;
	     first = end) {
		for (end = first + 1; tells_the_same(port_id, end, &txq, &why);)
			end++;
		if (end == first + 1)
			fprintf(file, "Tx queue %u", first);
		else
			fprintf(file, "Tx queues %u to %u", first, end - 1);
		fprintf(file, " on rail %d: mode %s, setting %s\n", txq.rail, txq.mode,
			txq.setting);
		write_findings(&why, file);
		if (txq.note[0] != '\0')
			fprintf(file, "  With DPDK's driver: %s\n", txq.note);
	}
	return write_crossings(port_id, file);
}
