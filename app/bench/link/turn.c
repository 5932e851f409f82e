/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* A turn of one-way traffic, from each side. The sender retries and never drops. The receiver
 * leads: it keeps time, asks for each phase, and goes on until it has every packet that was sent.
 * See end.h for threading.
 */

#include <inttypes.h>

#include <rte_ethdev.h>

#include "bench.h"
#include "end.h"
#include "library.h"
#include "traffic.h"

/* The clock is read about once for this many bytes, as reading it costs as much as a packet. */
#define BYTES_PER_CLOCK_READ 32768

/* Rules created between two polls, and those over which an early or a late rate is taken. */
#define RULES_AT_A_TIME 100
#define RULES_TIMED 10000

/* One side of a turn. */
struct side {
	struct traffic traffic;
	const struct turn *turn;
	struct signals *signals;
	struct port port;
	unsigned int phase;
	uint16_t queue;
	bool marked;
	/* For a bare copy: the ring, and the other side's progress as last seen. */
	struct bare_cursor bare;
	uint64_t seen;
};

static void
set_stage(struct board *board, enum stage stage)
{
	atomic_store(&board->signals.leader.stage, stage);
}

static void
echo_until(struct board *board, enum stage stage)
{
	while (atomic_load(&board->signals.leader.stage) < stage)
		placement_echo(&board->signals.probe);
}

void
turn_lead_in(struct board *board)
{
	while (!atomic_load(&board->signals.follower.ready))
		rte_pause();
	board->outcome.before_ns = placement_round_trip(&board->signals.probe);
	set_stage(board, STAGE_RUN);
}

void
turn_lead_out(struct board *board)
{
	set_stage(board, STAGE_PROBE_AGAIN);
	board->outcome.after_ns = placement_round_trip(&board->signals.probe);
	set_stage(board, STAGE_DONE);
}

void
turn_follow_in(struct board *board)
{
	atomic_store(&board->signals.follower.ready, true);
	echo_until(board, STAGE_RUN);
}

void
turn_follow_out(struct board *board)
{
	echo_until(board, STAGE_DONE);
}

int
turn_fail_check(struct end *end, uint64_t packets)
{
	return end_fail(end,
			"a packet was corrupt, lost or out of order, after %" PRIu64 " good ones",
			packets);
}

int
turn_fail_stalled(struct end *end, uint64_t packets)
{
	return end_fail(end,
			"packets were lost or held up: none came for %d s, after %" PRIu64
			"; this end counts %" PRIu64 " drops",
			END_PATIENCE_S, packets, ports_drops(end));
}

static void
side_init(struct side *side, const struct end *end, const struct order *order)
{
	const struct contender *contender = order->turn.contender;

	*side = (struct side){ .turn = &order->turn, .signals = &end->board->signals };
	if (contender->setup.medium == MEDIUM_BARE)
		side->bare = (struct bare_cursor){ .bytes = end->board->bare_ring,
						   .size = BARE_RING_SIZE,
						   .streamed = contender->streamed };
	else
		side->port = end->ports[order->turn.link];
	side->marked = contender->setup.rules != NULL && contender->setup.rules->marks;
	traffic_start(&side->traffic, order->turn.phases[0], order->first_number);
}

static void
next_phase(struct side *side)
{
	if (++side->phase < side->turn->phase_count)
		traffic_start(&side->traffic, side->turn->phases[side->phase],
			      side->traffic.number);
}

static void
send_mbufs(struct side *side)
{
	const struct workload *workload = side->traffic.workload;
	const unsigned int burst = workload->burst;
	struct rte_mbuf *pkts[WORKLOAD_MAX_BURST];

	if (unlikely(port_allocate(&side->port, pkts, burst) != 0)) {
		port_reclaim(&side->port);
		return;
	}
	traffic_write(&side->traffic, pkts, burst);
	if (unlikely(side->port.lacks_offloads))
		traffic_make_sums(pkts, burst);
	traffic_spend(burst * workload->send_cycles);
	for (unsigned int sent = 0; sent < burst;)
		sent += rte_eth_tx_burst(side->port.id, side->queue, pkts + sent, burst - sent);
	if (++side->queue == side->port.tx_queues)
		side->queue = 0;
}

static void
send_by_library(struct side *side)
{
	const struct workload *workload = side->traffic.workload;

	traffic_write(&side->traffic, library_buffers(side->port.library), workload->burst);
	traffic_spend(workload->burst * workload->send_cycles);
	library_send(side->port.library, workload->burst);
}

static void
send_bare(struct side *side)
{
	const struct workload *workload = side->traffic.workload;
	const uint64_t longest = workload->jumbo ? WORKLOAD_MAX_LEN : WORKLOAD_STANDARD_LEN;
	const uint64_t room = workload->burst * RTE_ALIGN_CEIL(longest, RTE_CACHE_LINE_SIZE);

	RTE_BUILD_BUG_ON(WORKLOAD_MAX_BURST * (WORKLOAD_MAX_LEN + 128) > BARE_RING_SIZE);
	/* Pairs with the release in receive_bare: it has read what is overwritten here. */
	while (side->bare.position + room - side->seen > BARE_RING_SIZE)
		side->seen =
			atomic_load_explicit(&side->signals->read.position, memory_order_acquire);
	traffic_write_bare(&side->traffic, &side->bare, workload->burst);
	traffic_spend(workload->burst * workload->send_cycles);
	/* The bytes, then their count; pairs with the acquire in receive_bare. */
	atomic_store_explicit(&side->signals->written.packets, side->traffic.number,
			      memory_order_release);
}

int
turn_send(struct end *end, const struct order *order)
{
	struct signals *signals = &end->board->signals;
	struct side side;

	side_init(&side, end, order);
	turn_follow_in(end->board);
	while (side.phase < order->turn.phase_count) {
		while (atomic_load_explicit(&signals->leader.phase, memory_order_relaxed) ==
		       side.phase) {
			if (side.bare.bytes != NULL)
				send_bare(&side);
			else if (side.port.library != NULL)
				send_by_library(&side);
			else
				send_mbufs(&side);
		}
		/* Before the next phase's packets; pairs with the acquire in left_in_phase. */
		atomic_store(&signals->follower.phase_end[side.phase], side.traffic.number);
		next_phase(&side);
	}
	/* The receiver would wait for these in vain. */
	if (port_drops(&side.port) != 0)
		return port_fail_dropped(end, &side.port);
	turn_follow_out(end->board);
	port_reclaim(&side.port);
	return 0;
}

/* Moves past the phases that have ended. Returns how many of `arrived` packets are in the current
 * one, which is none after the last.
 */
static unsigned int
left_in_phase(struct side *side, unsigned int arrived)
{
	for (; side->phase < side->turn->phase_count; next_phase(side)) {
		/* Pairs with the store in turn_send. */
		uint64_t phase_end = atomic_load_explicit(
			&side->signals->follower.phase_end[side->phase], memory_order_acquire);

		if (likely(phase_end == 0))
			return arrived;
		if (phase_end != side->traffic.number)
			return RTE_MIN(phase_end - side->traffic.number, (uint64_t)arrived);
	}
	return 0;
}

static bool
receive_mbufs(struct side *side)
{
	struct rte_mbuf *pkts[WORKLOAD_MAX_BURST];
	struct library *library = side->port.library;
	const unsigned int burst = side->traffic.workload->burst;
	const unsigned int count =
		library != NULL ? library_receive(library, pkts, burst)
				: rte_eth_rx_burst(side->port.id, side->queue, pkts, burst);

	if (++side->queue == side->port.rx_queues)
		side->queue = 0;
	if (count == 0)
		return true;
	if (side->marked && !rules_have_marked(side->traffic.workload, pkts[count - 1]))
		return false;
	if (unlikely(side->port.lacks_offloads))
		traffic_verify_sums(pkts, count);
	for (unsigned int at = 0, part; at < count; at += part) {
		part = left_in_phase(side, count - at);
		if (unlikely(part == 0 || !traffic_check(&side->traffic, pkts + at, part)))
			return false;
		traffic_spend(part * side->traffic.workload->receive_cycles);
	}
	if (library == NULL)
		rte_pktmbuf_free_bulk(pkts, count);
	return true;
}

static bool
receive_bare(struct side *side)
{
	/* Pairs with the release in send_bare. */
	if (side->seen <= side->traffic.number)
		side->seen =
			atomic_load_explicit(&side->signals->written.packets, memory_order_acquire);
	if (side->seen <= side->traffic.number)
		return true;

	unsigned int count = left_in_phase(side, RTE_MIN(side->seen - side->traffic.number,
							 (uint64_t)side->traffic.workload->burst));
	bool intact = traffic_check_bare(&side->traffic, &side->bare, count);

	traffic_spend(count * side->traffic.workload->receive_cycles);
	/* The reads, then the room; pairs with the acquire in send_bare. */
	atomic_store_explicit(&side->signals->read.position, side->bare.position,
			      memory_order_release);
	return intact;
}

/* Polls for some microseconds. Returns false if a packet was wrong. */
static bool
receive_some(struct side *side)
{
	const struct workload *workload = side->traffic.workload;
	const unsigned int cost = workload->burst * (workload->mean_len + workload->receive_cycles);

	for (unsigned int spent = 0; spent < BYTES_PER_CLOCK_READ; spent += cost)
		if (unlikely(
			    !(side->bare.bytes != NULL ? receive_bare(side) : receive_mbufs(side))))
			return false;
	left_in_phase(side, 0);
	return true;
}

struct turn_clock
turn_start_clock(struct board *board)
{
	board->outcome.marks[0] = (struct mark){ bench_now_ns(), 0 };
	return (struct turn_clock){ .last = board->outcome.marks[0] };
}

int
turn_tick(struct end *end, const struct turn *turn, struct turn_clock *clock, uint64_t packets)
{
	const struct mark now = { bench_now_ns(), packets };

	if (now.ns - clock->last.ns < TICK_NS)
		return 0;
	/* A tick lasts until a packet comes, so that no rate is zero on a busy machine. */
	if (packets == clock->last.packets)
		return now.ns - clock->last.ns > END_PATIENCE_S * BENCH_NS_PER_S
			       ? turn_fail_stalled(end, packets)
			       : 0;
	clock->last = now;
	if (clock->tick == turn->phase_count * turn->phase_ticks)
		return 0;
	end->board->outcome.marks[++clock->tick] = now;
	if (clock->tick % turn->phase_ticks == 0)
		atomic_store(&end->board->signals.leader.phase, clock->tick / turn->phase_ticks);
	return 0;
}

/* Creates rules between polls, while the sender keeps the rings full. */
static int
grow_rules(struct end *end, struct side *side, const struct rule_set *set)
{
	const uint64_t resident = rules_resident_bytes(), began = bench_now_ns();
	double *figures = end->board->outcome.growth;
	uint64_t lap = began;

	for (unsigned int have = set->count, step; have < set->grows_to; have += step) {
		step = RULES_AT_A_TIME - have % RULES_AT_A_TIME;
		if (!receive_some(side))
			return turn_fail_check(end, 0);
		if (rules_create(end, &side->port, set, have, step) != 0)
			return -EIO;
		if ((have + step) % RULES_TIMED != 0)
			continue;
		figures[GROWTH_LATE_RATE] = RULES_TIMED * 1e6 / (bench_now_ns() - lap);
		if (have + step == 2 * RULES_TIMED)
			figures[GROWTH_EARLY_RATE] = figures[GROWTH_LATE_RATE];
		lap = bench_now_ns();
	}
	figures[GROWTH_RATE] = (set->grows_to - set->count) * 1e6 / (lap - began);
	figures[GROWTH_BYTES] = (double)(rules_resident_bytes() - resident) / set->grows_to;
	return 0;
}

int
turn_receive(struct end *end, const struct order *order)
{
	struct outcome *outcome = &end->board->outcome;
	const struct rule_set *rules = order->turn.contender->setup.rules;
	const bool grows = rules != NULL && rules->grows_to != 0;
	struct turn_clock clock;
	struct side side;

	side_init(&side, end, order);
	turn_lead_in(end->board);
	if (grows && grow_rules(end, &side, rules) != 0)
		return -EIO;
	clock = turn_start_clock(end->board);
	end->board->outcome.marks[0].packets = side.traffic.number - order->first_number;
	while (side.phase < order->turn.phase_count) {
		if (!receive_some(&side))
			return turn_fail_check(end, outcome->packets);
		outcome->packets = side.traffic.number - order->first_number;
		if (turn_tick(end, &order->turn, &clock, outcome->packets) != 0)
			return -EIO;
	}
	turn_lead_out(end->board);
	return grows ? rules_install(end, &side.port, rules) : 0;
}
