/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A turn of a chain of forwarders, folded onto two cores: each packet crosses the link so many
 * times, and is checked after every crossing. The leader makes the packets, ends them and keeps
 * time. A fixed number are under way, so neither end can block the other. See end.h for threading.
 */

#include <rte_ethdev.h>

#include "bench.h"
#include "end.h"
#include "traffic.h"

/* Half a ring. */
#define UNDER_WAY (CONTENDER_RING / 2)
#define POLLS_PER_CLOCK_READ 16

/* One burst's packets. They stay together, and the bursts stay in their order. */
struct convoy {
	uint64_t first_number;
	unsigned int laps; /* that it has yet to finish; 0 once the turn is ending */
};

struct hop {
	struct traffic traffic;
	const struct port *port;
	/* Of the convoy that is now arriving. */
	unsigned int arrived;
	struct rte_mbuf *pkts[WORKLOAD_MAX_BURST];
};

static void
send_on(struct hop *hop, unsigned int count)
{
	for (unsigned int sent = 0; sent < count;)
		sent += rte_eth_tx_burst(hop->port->id, 0, hop->pkts + sent, count - sent);
}

static unsigned int
receive(struct hop *hop)
{
	return rte_eth_rx_burst(hop->port->id, 0, hop->pkts,
				hop->traffic.workload->burst - hop->arrived);
}

static bool
check(struct hop *hop, uint64_t first_number, unsigned int count)
{
	const struct workload *workload = hop->traffic.workload;

	hop->traffic.number = first_number + hop->arrived;
	hop->arrived = hop->arrived + count == workload->burst ? 0 : hop->arrived + count;
	traffic_spend(count * workload->receive_cycles);
	return traffic_check(&hop->traffic, hop->pkts, count);
}

static struct convoy
launch(struct hop *hop, uint64_t *next_number, unsigned int laps)
{
	const struct workload *workload = hop->traffic.workload;
	const struct convoy convoy = { *next_number, laps };

	while (unlikely(port_allocate(hop->port, hop->pkts, workload->burst) != 0))
		port_reclaim(hop->port);
	hop->traffic.number = convoy.first_number;
	traffic_write(&hop->traffic, hop->pkts, workload->burst);
	traffic_spend(workload->burst * workload->send_cycles);
	send_on(hop, workload->burst);
	*next_number += workload->burst;
	return convoy;
}

int
chain_lead(struct end *end, const struct order *order)
{
	const struct workload *workload = order->turn.phases[0];
	const unsigned int count = UNDER_WAY / workload->burst, laps = workload->crossings / 2;
	struct hop hop = { .port = &end->ports[order->turn.link] };
	uint64_t next_number = order->first_number, finished = 0;
	struct convoy convoys[UNDER_WAY], *convoy = convoys;
	struct turn_clock clock;

	traffic_start(&hop.traffic, workload, next_number);
	turn_lead_in(end->board);
	clock = turn_start_clock(end->board);
	/* They begin at different places in the chain, so that the work is even. */
	for (unsigned int i = 0; i < count; i++)
		convoys[i] = launch(&hop, &next_number, 1 + i % laps);
	for (unsigned int polls = 1; finished != next_number - order->first_number; polls++) {
		const unsigned int got = receive(&hop);

		if (polls % POLLS_PER_CLOCK_READ == 0 &&
		    turn_tick(end, &order->turn, &clock, finished) != 0)
			return -EIO;
		if (got == 0)
			continue;
		if (unlikely(!check(&hop, convoy->first_number, got)))
			return turn_fail_check(end, finished);
		if (convoy->laps > 1) {
			send_on(&hop, got);
		} else {
			rte_pktmbuf_free_bulk(hop.pkts, got);
			finished += got;
		}
		if (hop.arrived != 0)
			continue;
		if (--convoy->laps == 0 && clock.tick < order->turn.phase_ticks)
			*convoy = launch(&hop, &next_number, laps);
		for (unsigned int i = 0; i == 0 || (i < count && convoy->laps == 0); i++)
			convoy = convoy + 1 == convoys + count ? convoys : convoy + 1;
	}
	end->board->outcome.packets = finished;
	turn_lead_out(end->board);
	port_reclaim(hop.port);
	return 0;
}

int
chain_follow(struct end *end, const struct order *order)
{
	struct hop hop = { .port = &end->ports[order->turn.link] };
	uint64_t first_number = 0, passed = 0;

	traffic_start(&hop.traffic, order->turn.phases[0], order->first_number);
	turn_follow_in(end->board);
	while (atomic_load_explicit(&end->board->signals.leader.stage, memory_order_relaxed) ==
	       STAGE_RUN) {
		const unsigned int got = receive(&hop);

		if (got == 0)
			continue;
		/* The leader checks that this is the right convoy. */
		if (hop.arrived == 0)
			memcpy(&first_number,
			       rte_pktmbuf_mtod_offset(hop.pkts[0], void *,
						       offsetof(struct head, number)),
			       sizeof(first_number));
		if (unlikely(!check(&hop, first_number, got)))
			return turn_fail_check(end, passed);
		send_on(&hop, got);
		passed += got;
	}
	turn_follow_out(end->board);
	port_reclaim(hop.port);
	return 0;
}
