/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What a Tx burst does seldom: waking the peer, dropping, meeting a full ring, measuring, and
 * changing its rung. Burst side, but any thread may count what is in flight.
 */

#include <rte_cycles.h>
#include <rte_prefetch.h>

#include <link_message.h>

#include "link_tx.h"

/* A pause lasts 1.5 ns for each packet in the ring, and 3 us at most. */
#define PAUSED_PACKETS_PER_SECOND 666666667
#define MOST_PAUSED_PACKETS 2048u
/* A receiver that reads nothing for so long has paused. */
#define RECEIVER_PAUSE_US 100
/* A trade costs about as much as a copy of so many bytes. */
#define TRADE_BYTES 256
/* Bytes that trades would save, of the timed bursts' first packets, for a queue to keep to them. */
#define RELAY_SCORE 16384

void
link_tx_wake(struct link_sender *sender, struct link_tx_ring *ring)
{
	struct link_message message;
	const uint32_t naps = link_writer_naps(&ring->writer);

	if (naps == ring->naps)
		return;
	message.type = LINK_WAKE;
	message.rxq = (uint32_t)(ring - sender->rings);
	if (link_message_send(sender->outbound->socket, &message, NULL, 0) != -EAGAIN)
		ring->naps = naps;
}

void
link_tx_drop(struct link_sender *sender, struct rte_mbuf **pkts, uint32_t count,
	     enum tack_tx_drop reason)
{
	rte_pktmbuf_free_bulk(pkts, count);
	tack_count_drops(&sender->counters->drops[reason], count);
}

/* A receiver that is only too slow is kept to the slots. One that has paused gets the whole ring.
 */
static void
set_window(struct link_tx_ring *ring, bool moved)
{
	if (moved)
		ring->window = link_min(ring->writer.depth, LINK_SHELF_CELLS);
	else if ((rte_rdtsc() - ring->moved_at) / RECEIVER_PAUSE_US > rte_get_tsc_hz() / US_PER_S)
		ring->window = ring->writer.depth;
}

/*
 * Each look takes a line from the receiver, which is the slower end when a ring is full. So looks
 * that find progress are spaced, by far less time than the receiver needs to empty the ring.
 */
void
link_tx_look_for_room(struct link_sender *sender, struct link_tx_ring *ring)
{
	const uint64_t pause = link_min(link_writer_in_flight(&ring->writer), MOST_PAUSED_PACKETS) *
			       rte_get_tsc_hz() / PAUSED_PACKETS_PER_SECOND;
	const uint32_t read = ring->writer.read;

	while (rte_rdtsc() - ring->moved_at < pause)
		rte_pause();
	link_tx_look(sender, ring);
	if (ring->writer.read != read)
		ring->moved_at = rte_rdtsc();
	if (sender->setting.trade && !ring->lossy &&
	    atomic_load_explicit(&ring->slots, memory_order_relaxed) != NULL)
		set_window(ring, ring->writer.read != read);
}

uint32_t
link_tx_meet_full_ring(struct link_sender *sender, struct link_tx_ring *ring,
		       struct rte_mbuf **pkts, uint32_t count)
{
	if (!ring->lossy) {
		atomic_store_explicit(&sender->refused, true, memory_order_relaxed);
		return 0;
	}
	/* As on a wire, they have been sent, and it is the receiver that misses them. */
	for (uint32_t i = 0; i < count; i++)
		sender->counters->bytes += pkts[i]->pkt_len;
	sender->counters->inlined += count;
	sender->missed += count;
	rte_pktmbuf_free_bulk(pkts, count);
	link_writer_add_missed(&ring->writer, count);
	return count;
}

/* One that could never be held takes none, so that it goes inline. */
static uint32_t
descriptors_for(const struct link_burst *burst, const struct rte_mbuf *mbuf)
{
	const struct link_sender *sender = burst->sender;

	return burst->spans != NULL && mbuf->pkt_len > sender->setting.inline_up_to &&
			       mbuf->nb_segs <= link_min(sender->descriptors, LINK_MAX_SEGMENTS)
		       ? mbuf->nb_segs
		       : 0;
}

/* Takes the packet's descriptors from `spare`, and tells whether its ring has one more slot. */
static bool
find_slot(const struct link_burst *burst, const struct link_tx_ring *ring,
	  const struct rte_mbuf *mbuf, uint32_t filled, uint32_t *spare)
{
	const uint32_t need = descriptors_for(burst, mbuf);

	if (link_tx_free_slots_with(burst, ring, need <= *spare ? UINT32_MAX : 0) <= filled)
		return false;
	*spare -= link_min(need, *spare);
	return true;
}

uint32_t
link_tx_fit_chains(const struct link_burst *burst, const struct link_tx_ring *ring, uint32_t count)
{
	uint32_t spare = link_tx_free_descriptors(burst->sender), fit = 0;

	while (fit < count && find_slot(burst, ring, burst->pkts[fit], fit, &spare))
		fit++;
	return fit;
}

/* Finds the longest prefix of a burst for which every ring is sure to have room. */
uint32_t
link_tx_fit(const struct link_burst *burst, uint32_t count, uint8_t *queues)
{
	struct link_sender *sender = burst->sender;
	struct rte_mbuf **pkts = burst->pkts;
	int32_t room[TACK_MAX_QUEUES];
	uint32_t filled[TACK_MAX_QUEUES], spare;
	uint64_t seen = 0;

	if (link_sender_holds_any(sender))
		link_sender_reap(sender);
	spare = link_tx_free_descriptors(sender);
	for (uint32_t i = 0; i < count; i++) {
		const uint8_t queue = queues[i];
		struct link_tx_ring *ring = &sender->rings[queue];
		const int32_t need =
			(int32_t)LINK_TX_ROOM_FOR(link_min(pkts[i]->pkt_len, sender->longest),
						  link_min(pkts[i]->nb_segs, LINK_MAX_SEGMENTS));

		if ((seen >> queue & 1) == 0) {
			seen |= UINT64_C(1) << queue;
			link_tx_look(sender, ring);
			room[queue] = (int32_t)(link_writer_room(&ring->writer) -
						LINK_TX_SPARE_ROOM(sender->longest));
			filled[queue] = 0;
		}
		if ((link_tx_requests(sender, ring) & LINK_REQUEST_STOPPED) != 0) {
			link_tx_drop(sender, &pkts[i], 1, TACK_TX_DROP_QUEUE_STOPPED);
		} else if ((ring->lossy || room[queue] >= need) &&
			   find_slot(burst, ring, pkts[i], filled[queue], &spare)) {
			room[queue] -= need;
			filled[queue]++;
			continue;
		} else if (link_tx_meet_full_ring(sender, ring, &pkts[i], 1) == 0) {
			return i;
		}
		queues[i] = LINK_DROPPED;
	}
	return count;
}

int
link_txq_in_flight(void *queue)
{
	const struct link_txq *txq = queue;
	/* Pairs with link_session_end(): packets join the second count, then leave the first. */
	const struct link_sender *sender = atomic_load(&txq->connected);
	uint32_t in_flight = atomic_load(&txq->left_unread);

	for (uint16_t i = 0; sender != NULL && i < sender->ring_count; i++)
		in_flight += link_unread(sender->rings[i].writer.shared_head,
					 sender->rings[i].writer.shared_tail,
					 sender->rings[i].writer.depth);
	return (int)link_min(in_flight, INT32_MAX);
}

static uint32_t
look_at_all(struct link_sender *sender)
{
	uint32_t in_flight = 0;

	for (uint16_t i = 0; i < sender->ring_count; i++) {
		if (link_writer_in_flight(&sender->rings[i].writer) != 0)
			link_tx_look(sender, &sender->rings[i]);
		in_flight += link_writer_in_flight(&sender->rings[i].writer);
	}
	return in_flight;
}

/*
 * Fetches the lines that a sample reads, so that the burst hides the wait. If `timed`, it returns
 * the cycles that one of them took, or 0 if that was unchanged and so was cached here.
 */
uint32_t
link_tx_prepare_sample(const struct link_tx_ring *ring, bool timed)
{
	/* With a branch, speculation would fetch the line before the clock starts. */
	const _Atomic uint64_t *const lines[] = { &ring->writer.shared->effort,
						  ring->writer.shared_tail };
	uint64_t begin, effort;
	uint32_t cycles = 0;

	rte_prefetch0((const void *)lines[timed]);
	if (timed) {
		begin = rte_rdtsc_precise();
		effort = atomic_load_explicit(lines[begin == 0], memory_order_relaxed);
		cycles = effort == ring->effort ? 0 : (uint32_t)(rte_rdtsc_precise() - begin);
	}
	rte_prefetch0((const void *)ring->writer.shared_tail);
	return cycles;
}

void
link_tx_ladder(struct tack_ladder *ladder, bool lend, bool exchange)
{
	*ladder = (struct tack_ladder){
		.count = exchange ? LINK_RUNGS
			 : lend	  ? LINK_RUNG_EXCHANGED
				  : LINK_RUNG_LENT,
		/* The lent rung sends short packets inline, and long ones with no copy at all. */
		.first = exchange ? LINK_RUNG_EXCHANGED
			 : lend	  ? LINK_RUNG_LENT
				  : LINK_RUNG_INLINE,
		.quickest = lend ? LINK_RUNG_LENT : LINK_RUNG_INLINE,
		.sees_lone_packets = true,
		.warming = 1 << LINK_RUNG_POINTER,
		/* The other rungs leave the ring out of the caches. */
		.lapping = 1 << LINK_RUNG_INLINE,
		.lap = LINK_MAX_RING,
		.never = { LINK_RUNG_LENT, LINK_MIN_LENT },
	};
}

void
link_sender_choose(struct link_sender *sender, const struct tack_tuner *tuner)
{
	static const struct link_setting rungs[LINK_RUNGS] = {
		[LINK_RUNG_POINTER] = { .inline_up_to = 0 },
		[LINK_RUNG_INLINE] = { .inline_up_to = TACK_MAX_FRAME },
		[LINK_RUNG_STREAMED] = { .inline_up_to = TACK_MAX_FRAME, .stream = true },
		[LINK_RUNG_LENT] = { .inline_up_to = LINK_MIN_LENT - 1, .lend = true },
		[LINK_RUNG_EXCHANGED] = { .inline_up_to = TACK_MAX_FRAME, .trade = true },
	};
	struct link_setting setting = { .inline_up_to = TACK_MAX_FRAME,
					.lend = true,
					.fixed = true };

	if (tuner->rung != TACK_RUNG_FIXED)
		setting = rungs[tuner->rung];
	else if (tuner->mode.kind == TACK_INLINE_STREAM)
		setting.stream = true;
	else if (tuner->mode.kind == TACK_INLINE_NEVER)
		setting.inline_up_to = 0;
	else if (tuner->mode.kind == TACK_INLINE_UP_TO)
		setting.inline_up_to = link_min(tuner->mode.bytes, TACK_MAX_FRAME);
	if (!sender->outbound->share)
		setting.inline_up_to = TACK_MAX_FRAME;
	setting.lend &= sender->outbound->lend;
	for (uint16_t i = 0; sender->setting.trade && !setting.trade && i < sender->ring_count; i++)
		sender->rings[i].window = sender->rings[i].writer.depth;
	sender->setting = setting;
}

void
link_txq_furnish(void *queue, struct rte_mbuf **mbufs, uint32_t count)
{
	struct link_txq *txq = queue;
	/* These pair with the stores in link_session.c and get_stock(). */
	const struct link_sender *sender = atomic_load_explicit(&txq->sender, memory_order_acquire);
	struct link_stock *stock = atomic_load_explicit(&txq->stock, memory_order_acquire);
	struct rte_mempool *pool = mbufs[0]->pool;

	if (stock == NULL)
		atomic_store_explicit(&txq->wants_stock, true, memory_order_relaxed);
	else if (sender != NULL && sender->setting.trade && tack_mbuf_base_flags(pool) == 0 &&
		 rte_pktmbuf_data_room_size(pool) <= stock->buffers.size &&
		 link_guard_allows(stock->guard))
		link_stock_furnish(stock, mbufs, count);
}

void
link_tx_weigh_trade(const struct link_txq *txq, struct link_sender *sender,
		    const struct rte_mbuf *mbuf)
{
	const int32_t length = mbuf->data_len;
	struct link_holder *holder;

	/* Pairs with tend_tx_ring(): the buffers, then this. */
	if (!atomic_load_explicit(&sender->exchanges, memory_order_acquire))
		return;
	holder = link_sole_holder(&sender->outbound->buffers, mbuf);
	if (holder != NULL &&
	    link_stock_of(holder) != atomic_load_explicit(&txq->stock, memory_order_relaxed))
		sender->trade_gain = length - TRADE_BYTES;
	else
		sender->trade_gain = -RTE_MAX(length, TRADE_BYTES);
}

/*
 * Any other rung takes a received packet out of the arena, and the next hop must copy it in again.
 * No trial here would see that cost, so a queue that mostly passes long packets on makes none.
 */
static void
score_relaying(struct link_sender *sender, bool trickle)
{
	/* A trickle has too few samples to wait for more. */
	if (trickle && sender->trade_gain < 0)
		sender->relay_score = 0;
	sender->relay_score += sender->trade_gain;
	if (sender->relay_score <= 0 || sender->relay_score >= RELAY_SCORE) {
		sender->relays = sender->relay_score > 0;
		sender->relay_score = sender->relays ? RELAY_SCORE : 0;
	}
}

/* Completes a timed burst's sample, and takes up the setting that follows from it. */
void
link_tx_sample(struct link_txq *txq, struct link_sender *sender, struct tack_tuner_sample *sample)
{
	const struct link_outbound *outbound = sender->outbound;

	sample->in_flight = look_at_all(sender);
	sample->bytes = sender->counters->bytes;
	for (uint16_t i = 0; i < sender->ring_count; i++) {
		const uint64_t effort = atomic_load_explicit(
			&sender->rings[i].writer.shared->effort, memory_order_relaxed);

		sender->rings[i].effort = effort;
		sample->peer_cycles += (uint32_t)(effort >> 32);
		sample->peer_packets += (uint32_t)effort;
	}
	sample->usable = 1 << LINK_RUNG_INLINE;
#ifdef RTE_ARCH_X86
	sample->usable |= 1 << LINK_RUNG_STREAMED;
#endif
	if (outbound->share)
		sample->usable |=
			1 << LINK_RUNG_POINTER | (outbound->lend ? 1 << LINK_RUNG_LENT : 0);
	if (atomic_load_explicit(&sender->exchanges, memory_order_relaxed))
		sample->usable |= 1 << LINK_RUNG_EXCHANGED;
	/* A refused packet comes again. */
	if (sample->sent != 0)
		score_relaying(sender, txq->rail_txq->tuner.tally.trickle);
	if (sender->relays)
		sample->usable = 1 << LINK_RUNG_EXCHANGED;
	tack_tuner_sample(&txq->rail_txq->tuner, sample);
	link_sender_choose(sender, &txq->rail_txq->tuner);
}
