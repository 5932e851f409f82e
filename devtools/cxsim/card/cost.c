/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * The card's side of the cost model: when a send WQE is done. PCIe bandwidth, the outstanding reads
 * and the wire each serve WQEs in turn on a clock of their own, so the slowest sets the rate.
 * doc/cxsim.md gives the source of each figure. Call with the lock held.
 */
#include <time.h>

#include "model.h"

#define COMPLETION_OVERHEAD 20 /* bytes of framing and header on each PCIe read completion */
#define WIRE_OVERHEAD 24       /* FCS, preamble and gap */
#define RUN_AHEAD_NS 2000      /* how far the card's buffers let one resource lead another */

struct resource {
	double free_at;	 /* real nanoseconds */
	double fraction; /* modelled time that is not yet in the counter */
};

static struct card {
	struct resource pcie, reads;
	double done;
} cards[MAX_FUNCTIONS];

static struct resource wires[MAX_FUNCTIONS];

double virtual_ns;

double
real_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

double
clock_ns(void)
{
	return state->settings.virtual_clock ? virtual_ns : real_ns();
}

double
cost_free_at(int card)
{
	return cards[card].done;
}

static double
occupy(struct resource *resource, double earliest, double modelled_ns, uint64_t *busy_ns)
{
	uint64_t whole = resource->fraction + modelled_ns;

	resource->fraction += modelled_ns - (double)whole;
	*busy_ns += whole;
	resource->free_at =
		MAX(resource->free_at, earliest) + modelled_ns * state->settings.time_scale;
	return resource->free_at;
}

/*
 * Returns the real time of completion. The clocks do not depend on when this thread runs, so a
 * backlog catches up after it has been descheduled.
 */
double
cost_schedule(const struct object *qp, const struct demand *demand)
{
	const struct settings *s = &state->settings;
	struct card *card = &cards[card_of(qp->context->function)];
	struct counters *count = counters_of(qp);
	double earliest = MAX(qp->queue.busy_since, card->done - RUN_AHEAD_NS * s->time_scale);
	/* WQEs lie back to back, so neighbours share reads. */
	double ring_bytes = demand->blocks * BLOCK_SIZE;
	double reads = ring_bytes / READ_REQUEST_SIZE + demand->reads;
	double completions = ring_bytes / READ_COMPLETION_SIZE + demand->read_completions;
	double pcie_bits =
		8 * (ring_bytes + demand->read_bytes + completions * COMPLETION_OVERHEAD);
	double wire_bits = 8.0 * (MAX(demand->wire_bytes, demand->packets * ETH_ZLEN) +
				  demand->packets * WIRE_OVERHEAD);
	double pcie = occupy(&card->pcie, earliest, pcie_bits / s->pcie_gbps, &count->pcie_busy_ns);
	double tags = occupy(&card->reads, earliest, reads * s->read_ns / s->reads,
			     &count->reads_busy_ns);
	double wire = occupy(&wires[qp->context->function->number], earliest,
			     wire_bits / s->wire_gbps, &count->wire_busy_ns);
	/* One round trip fetches the WQE, and a second what it points to. */
	double latency = (demand->reads > 0 ? 2 : 1) * s->read_ns * s->time_scale;

	card->done = MAX(MAX(pcie, tags), wire);
	return card->done + latency;
}
