/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The Rx burst, from the inside out: taking packets from one group, then from one ring, then from
 * the rings in turn. Only the queue's own thread runs it. It is compiled once for each instruction
 * set.
 *
 * The loops here take packets of one segment that fit one mbuf. Any others go to link_rx_take().
 */

#ifndef TACK_LINK_RX_BURST_H
#define TACK_LINK_RX_BURST_H

#include <rte_cycles.h>
#include <rte_prefetch.h>

#include <link_copy.h>

#include "link_rx_run.h"
#include "link_rx_trade.h"

/* How far ahead the ring is fetched while copying. */
#define LINK_FETCH_CACHED 1024u
#define LINK_FETCH_STREAMED 4096u

/* What a burst has gathered so far. */
struct link_received {
	struct rte_mbuf **pkts;
	uint32_t count;
	uint32_t full_reports;
};

/* Starts fetching the heads of a group's pointer packets. Nothing is checked: these are hints. */
static inline void
link_peek_group(const struct link_inbound *inbound, const uint8_t *group)
{
	const struct link_report report = link_read_report(group);
	const uint32_t *word = (const uint32_t *)(group + sizeof(report)) +
			       ((report.kinds & LINK_KIND_UNCUT) != 0);
	const uint32_t gap = (report.kinds & LINK_KIND_HASHED) != 0;

	for (uint32_t left = link_min(report.packets, LINK_MAX_GROUP); left != 0; left--) {
		const uint32_t mini = link_read_word(word);
		const uint8_t *head;

		word += 1 + gap;
		if ((mini & LINK_MINI_POINTER) == 0)
			continue;
		head = link_resolve(inbound->imports, mini, link_read_word(word), 0);
		word += (mini & LINK_MINI_LENT) != 0 ? 2 : 1;
		rte_prefetch0(head);
		/* It will be copied, and is longer than a line. One test, as this is a hot loop. */
		if ((mini & (LINK_MINI_LENT | LINK_MINI_LENGTH)) - (LINK_LINE + 1) <
		    LINK_MINI_LENGTH)
			rte_prefetch0(RTE_PTR_ADD(head, LINK_LINE));
	}
}

/* For a group of pointers that has just been opened, and the one after it. */
static inline void
link_peek(const struct link_inbound *inbound, struct link_rx_ring *ring)
{
	const uint32_t next = (uint32_t)(ring->reader.end - ring->reader.groups);

	if (ring->peeked != ring->reader.tail)
		link_peek_group(inbound, ring->reader.groups + ring->reader.tail);
	if (next != ring->reader.head && next != ring->reader.size) {
		link_peek_group(inbound, ring->reader.groups + next);
		ring->peeked = next;
	}
}

/* How far ahead to fetch the ring while copying up to `end`: never into what is not yet written. */
static inline const uint8_t *
link_fetch_limit(const struct link_rx_ring *ring, size_t ahead)
{
	return ring->reader.groups +
	       (ring->reader.head > ring->reader.tail ? ring->reader.head : ring->reader.size) -
	       ahead;
}

/*
 * The two loops below take packets of the open group until one is not simple, and return how many.
 * They give each the type of the packets before, which is checked once afterwards.
 */
static __rte_always_inline uint32_t
link_take_inline(struct link_rxq *rxq, struct link_rx_ring *ring, struct link_run *run,
		 const uint32_t length, const uint16_t kinds, const bool one_line)
{
	const bool hashed = (kinds & LINK_KIND_HASHED) != 0,
		   uniform = (kinds & LINK_KIND_UNIFORM) != 0;
	const uint64_t fresh[2] = { rxq->fresh[0],
				    rxq->fresh[1] | (hashed ? RTE_MBUF_F_RX_RSS_HASH : 0) };
	const uint32_t longest = link_longest_simple(rxq), count = run->count;
	const size_t distance = (ring->reader.kinds & LINK_KIND_STREAMED) != 0 ? LINK_FETCH_STREAMED
									       : LINK_FETCH_CACHED;
	const uint8_t *bytes = ring->reader.bytes, *const end = ring->reader.end;
	const uint8_t *const limit = link_fetch_limit(ring, distance);
	const size_t ahead =
		bytes + count * LINK_LINE < limit ? distance : 0; /* for one line each */
	struct rte_mbuf *const *pkts = run->pkts;
	struct tack_ptype_guess guess = run->guess;
	const uint32_t *word = ring->reader.word;
	uint32_t total = 0;
	size_t i;

	if (uniform && unlikely(length - 1 >= longest || bytes + count * LINK_LINES(length) > end))
		return 0;
	for (i = 0; i < count; i++) {
		const size_t own = uniform ? length : link_read_word(word);
		struct rte_mbuf *mbuf = pkts[i];
		uint8_t *to = (uint8_t *)mbuf->buf_addr + RTE_PKTMBUF_HEADROOM;

		if (!uniform && unlikely(own - 1 >= longest || bytes + own > end))
			break;
		word += !uniform;
		tack_ptype_guess_add(&guess, bytes, own);
		if (one_line) {
			rte_prefetch0(bytes + ahead);
			link_copy_line(to, bytes, false);
		} else {
			link_copy_lines(to, bytes, own, bytes + own < limit ? distance : 0, false);
		}
		link_rx_rearm(mbuf, fresh);
		link_rx_describe(mbuf, own, guess.type, hashed ? link_read_word(word++) : 0);
		bytes += one_line ? LINK_LINE : LINK_LINES(own);
		total += own;
	}
	ring->reader.word = word;
	ring->reader.bytes = bytes;
	run->guess = guess;
	run->bytes = total;
	return i;
}

static __rte_always_inline uint32_t
link_take_inline_by_length(struct link_rxq *rxq, struct link_rx_ring *ring, struct link_run *run,
			   const uint16_t kinds)
{
	const uint32_t length = ring->reader.length;

	if ((ring->reader.kinds & LINK_KIND_UNIFORM) == 0)
		return link_take_inline(rxq, ring, run, 0, kinds, false);
	if (length <= LINK_LINE)
		return link_take_inline(rxq, ring, run, length, kinds | LINK_KIND_UNIFORM, true);
	return link_take_inline(rxq, ring, run, length, kinds | LINK_KIND_UNIFORM, false);
}

static __rte_always_inline uint32_t
link_take_mixed(struct link_rxq *rxq, const struct link_inbound *inbound, struct link_rx_ring *ring,
		struct link_run *run)
{
	const size_t hashed = (ring->reader.kinds & LINK_KIND_HASHED) != 0;
	const uint64_t fresh[2] = { rxq->fresh[0],
				    rxq->fresh[1] | (hashed ? RTE_MBUF_F_RX_RSS_HASH : 0) };
	const uint32_t longest = link_longest_simple(rxq), count = run->count;
	const bool borrow = ring->borrowings != NULL && link_rx_may_borrow(rxq);
	struct tack_ptype_guess guess = run->guess;
	const uint32_t *word = ring->reader.word;
	uint32_t i, total = 0;

	for (i = 0; i < count; i++) {
		const uint32_t mini = link_read_word(word), *rest = word + 1 + hashed;
		const uint32_t flags = mini & LINK_MINI_FLAGS, length = mini & LINK_MINI_LENGTH;
		struct rte_mbuf *mbuf = run->pkts[i];
		const uint8_t *from = NULL;
		size_t ahead = 0;

		if (unlikely(length - 1 >= longest))
			break;
		link_rx_rearm(mbuf, fresh);
		if (flags == (LINK_MINI_POINTER | LINK_MINI_LENT)) {
			const uint32_t loan[3] = { mini, link_read_word(rest),
						   link_read_word(rest + 1) };

			from = borrow ? link_rx_borrow(inbound, ring, mbuf, loan) : NULL;
			rest += 2;
			run->lent += from != NULL;
		} else if (flags == LINK_MINI_POINTER) {
			const size_t offset = link_read_word(rest++);

			from = link_resolve(inbound->imports, mini, offset, LINK_LINES(length));
			/* The next packet is fetched during this copy. It is only a hint. */
			if (i + 1 < ring->reader.left &&
			    (link_read_word(rest) & LINK_MINI_POINTER) != 0)
				ahead = link_read_word(rest + 1 + hashed) - offset;
		} else if (flags == 0 && ring->reader.bytes + length <= ring->reader.end) {
			from = ring->reader.bytes;
			ring->reader.bytes += LINK_LINES(length);
		}
		if (unlikely(from == NULL))
			break;
		tack_ptype_guess_add(&guess, from, length);
		if ((flags & LINK_MINI_LENT) == 0)
			link_copy_lines((uint8_t *)mbuf->buf_addr + RTE_PKTMBUF_HEADROOM, from,
					length, ahead, false);
		link_rx_describe(mbuf, length, guess.type, hashed ? link_read_word(word + 1) : 0);
		word = rest;
		total += length;
	}
	ring->reader.word = word;
	run->guess = guess;
	run->bytes = total;
	return i;
}

/* Packets dealt with, and those of them that were delivered. */
struct link_progress {
	uint32_t taken;
	uint32_t kept;
};

static __rte_noinline struct link_progress
link_take_pointers(struct link_rxq *rxq, struct link_receiver *receiver, struct link_rx_ring *ring,
		   struct rte_mbuf **pkts, uint32_t count)
{
	struct link_run run = link_begin_run(rxq, pkts, count);
	const uint32_t *const word = ring->reader.word;
	const uint8_t *const bytes = ring->reader.bytes;
	uint32_t taken;

	if (ring->borrowings != NULL)
		link_reader_claim(&ring->reader, count);
	if (unlikely(link_reader_was_withdrawn(&ring->reader, ring->reader.read)))
		return (struct link_progress){ 0 };
	if (ring->reader.untouched)
		link_peek(receiver->inbound, ring);
	taken = link_take_mixed(rxq, receiver->inbound, ring, &run);
	if (likely(!link_reader_was_withdrawn(&ring->reader, ring->reader.read))) {
		link_end_run(rxq, receiver, &run, taken);
		receiver->counters->lent += run.lent;
		return (struct link_progress){ taken, taken };
	}
	/* Withdrawn meanwhile: they are taken again, from the copies. */
	for (uint32_t i = 0; run.lent != 0 && i < taken; i++)
		if (RTE_MBUF_HAS_EXTBUF(pkts[i]))
			rte_pktmbuf_detach_extbuf(pkts[i]);
	ring->reader.word = word;
	ring->reader.bytes = bytes;
	return (struct link_progress){ 0 };
}

/* Takes up to `most` packets of the open group. Returns how many it dealt with, 0 if stuck. */
static __rte_always_inline uint32_t
link_take_some(struct link_rxq *rxq, struct link_receiver *receiver, struct link_rx_ring *ring,
	       struct link_received *received, uint32_t most)
{
	struct rte_mbuf **pkts = received->pkts + received->count;
	const uint32_t count = link_min(most, ring->reader.left);
	struct link_progress progress;

	if (likely((ring->reader.kinds & LINK_KIND_POINTERS) == 0)) {
		struct link_run run = link_begin_run(rxq, pkts, count);

		progress.kept = progress.taken =
			(ring->reader.kinds & LINK_KIND_HASHED) == 0
				? link_take_inline_by_length(rxq, ring, &run, 0)
				: link_take_inline_by_length(rxq, ring, &run, LINK_KIND_HASHED);
		link_end_run(rxq, receiver, &run, progress.taken);
	} else if (link_reader_is_trading(&ring->reader)) {
		progress.kept = progress.taken = link_take_traded(rxq, receiver, ring, pkts, count);
	} else {
		progress = link_take_pointers(rxq, receiver, ring, pkts, count);
	}
	if (likely(progress.taken != 0)) {
		link_reader_advance(&ring->reader, progress.taken);
	} else {
		const enum link_taken how = link_rx_take(rxq, receiver, ring, pkts[0]);

		if (how == LINK_TAKEN_NOT)
			return 0;
		progress = (struct link_progress){ 1, how == LINK_TAKEN_DELIVERED };
	}
	if (unlikely(rxq->marks != 0))
		link_rx_mark(rxq, &ring->reader, pkts, progress.kept);
	if (unlikely(atomic_load_explicit(&rxq->takes_rules, memory_order_relaxed)))
		link_rx_take_rules(rxq, receiver, &ring->reader, pkts, progress.kept);
	received->count += progress.kept;
	received->full_reports += ring->reader.untouched && progress.kept != 0;
	ring->reader.untouched = false;
	return progress.taken;
}

/* ---- Which ring, when to look, and timing ---- */

/* Bytes of the ring fetched together at a burst's start. */
#define LINK_FETCH_FIRST 1024u
/* One burst in so many is timed, for the sender's controller. */
#define LINK_TIMED_EVERY 13u
/* Empty polls in a row, after which a ring counts as idle. */
#define LINK_IDLE_POLLS 8u

static inline void
link_fetch(const uint8_t *from, uint32_t bytes)
{
	for (const uint8_t *end = from + bytes; from < end; from += LINK_LINE)
		rte_prefetch0(from);
}

/* Receives up to `count` of the packets that are ready. */
static __rte_always_inline uint32_t
link_receive_ready(struct link_rxq *rxq, struct link_receiver *receiver, struct link_rx_ring *ring,
		   struct rte_mbuf **pkts, uint32_t count)
{
	const uint32_t from = ring->reader.left == 0
				      ? ring->reader.tail
				      : (uint32_t)(ring->reader.bytes - ring->reader.groups);
	const uint32_t ahead =
		link_min(link_reader_bytes_after(&ring->reader, from), LINK_FETCH_FIRST);
	struct link_received received = { .pkts = pkts };

	/* Reports and first bytes are fetched together, not one after the other. */
	link_fetch(ring->reader.groups + from, ahead);
	if (unlikely(ring->short_of_mbufs)) {
		ring->short_of_mbufs = false;
		count = 1;
	}
	if (unlikely(rte_mempool_get_bulk(rxq->pool, (void **)pkts, count) != 0))
		count = link_rx_allocate_fewer(rxq, receiver, pkts, count);
	for (uint32_t left = count, taken; left != 0; left -= taken) {
		if (ring->reader.left == 0 && unlikely(!link_rx_open_group(receiver, ring)))
			break;
		taken = link_take_some(rxq, receiver, ring, &received, left);
		if (unlikely(taken == 0))
			break;
	}
	link_reader_publish(&ring->reader);
	if (unlikely(received.count != count))
		rte_mempool_put_bulk(rxq->pool, (void **)pkts + received.count,
				     count - received.count);
	receiver->counters->full_cqes += received.full_reports;
	receiver->counters->mini_cqes += received.count - received.full_reports;
	return received.count;
}

static __rte_noinline uint32_t
link_receive(struct link_rxq *rxq, struct link_receiver *receiver, struct link_rx_ring *ring,
	     struct rte_mbuf **pkts, uint32_t count)
{
	uint64_t begin = 0;

	ring->idle_polls = 0;
	if (unlikely(ring->until_timed-- == 0))
		begin = rte_rdtsc();
	count = link_receive_ready(rxq, receiver, ring, pkts, count);
	if (unlikely(begin != 0)) {
		const uint32_t cycles = (uint32_t)((ring->effort >> 32) + rte_rdtsc() - begin);

		ring->until_timed = LINK_TIMED_EVERY - 1;
		ring->effort = (uint64_t)cycles << 32 | (uint32_t)(ring->effort + count);
		atomic_store_explicit(&ring->reader.shared->effort, ring->effort,
				      memory_order_relaxed);
	}
	return count;
}

/* Fetches an idle ring's next lines beside its head, which saves a lone packet one miss. */
static inline void
link_prefetch_idle(struct link_rx_ring *ring)
{
	/* In a flood this would take lines that the sender is still writing. */
	if (ring->idle_polls < LINK_IDLE_POLLS) {
		ring->idle_polls++;
		return;
	}
	rte_prefetch0(ring->reader.groups + ring->reader.tail);
	rte_prefetch0(ring->reader.groups + ring->reader.tail + LINK_LINE);
}

/* Receives from the rings in turn; without `look`, only as far as earlier looks saw. */
static __rte_always_inline uint32_t
link_receive_in_turn(struct link_rxq *rxq, struct link_receiver *receiver, uint32_t polled,
		     struct rte_mbuf **pkts, uint32_t count, const bool look)
{
	uint32_t got = 0, next = receiver->next;

	for (uint32_t turn = 0; turn < polled && got < count; turn++) {
		struct link_rx_ring *ring = &receiver->rings[next];

		next = next + 1 == polled ? 0 : next + 1;
		/* The sender's line is read only when the last view of it runs short. */
		if (look && link_reader_ready(&ring->reader) < count - got)
			link_rx_look(receiver, ring);
		if (link_reader_ready(&ring->reader) != 0)
			got += link_receive(
				rxq, receiver, ring, pkts + got,
				link_min(link_reader_ready(&ring->reader), count - got));
		else if (unlikely(ring->reader.tail != ring->reader.head))
			link_rx_discard(receiver, ring); /* only empty groups */
		else if (look)
			link_prefetch_idle(ring);
	}
	receiver->next = next;
	return got;
}

/* Looks, and starts to fetch what is new. */
static inline void
link_look_ahead(struct link_receiver *receiver, struct link_rx_ring *ring)
{
	const uint32_t from = ring->reader.head,
		       most = link_min(ring->reader.size - from, LINK_FETCH_STREAMED);

	link_rx_look(receiver, ring);
	link_fetch(ring->reader.groups + from,
		   link_min(link_reader_bytes_after(&ring->reader, from), most));
}

/*
 * RSS leaves most queues with little backlog, so they would wait for each ring's head and then for
 * its streamed bytes. Instead a burst takes what the last one saw, while those of the next arrive.
 */
static __rte_noinline uint32_t
link_receive_one_behind(struct link_rxq *rxq, struct link_receiver *receiver, uint32_t polled,
			struct rte_mbuf **pkts, uint32_t count)
{
	uint32_t got;

	for (uint32_t i = 0; i < polled; i++)
		if (link_reader_ready(&receiver->rings[i].reader) < 2 * count)
			rte_prefetch0((const void *)receiver->rings[i].reader.shared_head);
	got = link_receive_in_turn(rxq, receiver, polled, pkts, count, false);
	for (uint32_t i = 0; i < polled; i++)
		if (link_reader_ready(&receiver->rings[i].reader) < count)
			link_look_ahead(receiver, &receiver->rings[i]);
	return got != 0 ? got : link_receive_in_turn(rxq, receiver, polled, pkts, count, false);
}

/* While earlier connections have packets, a burst takes only those of the oldest. */
static __rte_noinline uint16_t
link_receive_oldest(struct link_rxq *rxq, struct link_receiver *receiver, struct rte_mbuf **pkts,
		    uint32_t count)
{
	receiver = link_rx_oldest(receiver);
	count = link_receive_in_turn(rxq, receiver, atomic_load(&receiver->polled), pkts, count,
				     true);
	link_rxq_update_left_at(rxq);
	return count;
}

static __rte_always_inline uint16_t
link_rx_burst(struct link_rxq *rxq, struct rte_mbuf **pkts, uint16_t count)
{
	const uint16_t scattered = LINK_KIND_HASHED | LINK_KIND_STREAMED;
	/* Pairs with link_draining_relink(). */
	struct link_receiver *receiver = atomic_load_explicit(&rxq->receiver, memory_order_acquire);
	uint32_t polled;

	if (unlikely(receiver == NULL))
		return 0;
	if (unlikely(atomic_load_explicit(&receiver->successor, memory_order_relaxed) != NULL))
		return link_receive_oldest(rxq, receiver, pkts, count);
	polled = atomic_load_explicit(&receiver->polled, memory_order_relaxed);
	if (polled != 0 && (receiver->rings[receiver->next].reader.kinds & scattered) == scattered)
		return link_receive_one_behind(rxq, receiver, polled, pkts, count);
	return link_receive_in_turn(rxq, receiver, polled, pkts, count, true);
}

#endif /* TACK_LINK_RX_BURST_H */
