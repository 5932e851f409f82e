/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Writes groups of any packets: chained, partly inline, or without compression. It plans a group's
 * reports first, since their size decides where the bytes go. Burst side.
 */

#include <link_copy.h>

#include "link_tx.h"

#define MAX_PACKET_WORDS (2 * LINK_MAX_SEGMENTS + 2)
#define MAX_GROUP_WORDS (LINK_MAX_GROUP * LINK_MINI_MAX_WORDS + MAX_PACKET_WORDS)

struct plan {
	uint32_t room;
	struct link_group group;
	uint64_t copied;
	uint32_t words[MAX_GROUP_WORDS];
};

uint32_t
link_tx_length(const struct rte_mbuf *mbuf, uint32_t longest)
{
	uint32_t length = 0;

	for (; mbuf != NULL && length <= longest; mbuf = mbuf->next)
		length += mbuf->data_len;
	return length <= longest ? length : 0;
}

void
link_tx_flatten(uint8_t *to, const struct rte_mbuf *mbuf)
{
	for (; mbuf != NULL; to += mbuf->data_len, mbuf = mbuf->next)
		memcpy(to, rte_pktmbuf_mtod(mbuf, const void *), mbuf->data_len);
}

/* Writes the packet's pointers, leaving `gap` words after the first. Returns the words, or 0. */
static uint32_t
describe_segments(const struct link_spans *spans, const struct rte_mbuf *mbuf, uint32_t *words,
		  uint32_t gap)
{
	uint32_t count = 0;

	for (unsigned int segments = 0; mbuf != NULL; mbuf = mbuf->next, gap = 0) {
		const uintptr_t address = rte_pktmbuf_mtod(mbuf, uintptr_t);
		const struct link_span *span = link_spans_find(spans, address);

		if (++segments > LINK_MAX_SEGMENTS ||
		    !link_span_holds(span, address, mbuf->data_len))
			return 0;
		count += link_report_pointer(
			&words[count], gap,
			(struct link_segment){ span->region, (uint32_t)(address - span->base),
					       mbuf->data_len, mbuf->next != NULL });
	}
	return count;
}

/* Adds a packet to the plan, or returns false if the group has no room for it. */
static bool
plan_packet(const struct link_burst *burst, struct link_tx_ring *ring, struct plan *plan,
	    uint32_t index, uint32_t length)
{
	struct link_sender *sender = burst->sender;
	struct rte_mbuf *mbuf = burst->pkts[index];
	const uint32_t gap = (plan->group.kinds & LINK_KIND_HASHED) != 0;
	const uint32_t slot = ring->held_in & ring->held_mask;
	uint32_t *words = &plan->words[plan->group.word_count];
	uint32_t count = 0, bytes, loan;

	if (burst->spans != NULL && length > sender->setting.inline_up_to)
		count = describe_segments(burst->spans, mbuf, words, gap);
	if (count != 0 && !(link_tx_may_hold(sender, ring, 1, (count - gap) / 2) &&
			    tack_pool_take_packet(&sender->account, mbuf))) {
		sender->starved = true;
		count = 0;
	}
	bytes = plan->group.inline_bytes + (count == 0 ? LINK_LINES(length) : 0);
	/* The extra word is a loan's, or an inline packet's length. */
	if (link_report_bytes(plan->group.word_count + count + gap + 1) + bytes > plan->room) {
		if (count != 0)
			tack_pool_give_packet(&sender->account, mbuf);
		return false;
	}
	if (count == 0) {
		count = link_report_inline(words, gap, length);
		plan->copied |= RTE_BIT64(index);
	} else {
		if (sender->setting.lend && link_may_lend(mbuf) &&
		    link_tx_lend(ring->writer.shared, ring->loans, slot, mbuf, &loan))
			count = link_report_lend(words, count, loan);
		ring->held[slot] = mbuf;
		ring->held_number[slot] = (uint32_t)ring->writer.sent + plan->group.packets;
		ring->held_in++;
		plan->group.kinds |= LINK_KIND_POINTERS;
	}
	if (gap != 0)
		link_report_hash(words, (burst->placement->hashed >> index & 1) != 0,
				 burst->placement->hash[index]);
	plan->group.inline_bytes = bytes;
	plan->group.word_count += count;
	plan->group.packets++;
	sender->counters->bytes += length;
	return true;
}

/* Returns the bytes that it takes in the ring. */
static uint32_t
gather(uint8_t *to, const struct rte_mbuf *mbuf, size_t ahead, bool stream)
{
	alignas(LINK_LINE) uint8_t line[LINK_LINE];
	uint32_t written = 0, partial = 0;

	for (; mbuf != NULL; mbuf = mbuf->next) {
		const uint8_t *from = rte_pktmbuf_mtod(mbuf, const uint8_t *);

		for (uint32_t left = mbuf->data_len, step; left != 0; from += step, left -= step) {
			if (partial == 0 && left >= LINK_LINE) {
				step = RTE_ALIGN_FLOOR(left, LINK_LINE);
				link_write_lines(to + written, from, step, ahead, stream);
				written += step;
				continue;
			}
			step = link_min(left, LINK_LINE - partial);
			memcpy(line + partial, from, step);
			partial = (partial + step) % LINK_LINE;
			if (partial == 0) {
				link_copy_line(to + written, line, stream);
				written += LINK_LINE;
			}
		}
	}
	if (partial != 0)
		link_copy_padded(to + written, line, partial, 0, stream);
	return written + LINK_LINES(partial);
}

static void
write_group(struct link_burst *burst, struct link_tx_ring *ring, const struct plan *plan)
{
	struct tack_tx_counters *counters = burst->sender->counters;
	const bool stream = burst->sender->setting.stream;
	const uint32_t copied = link_count(plan->copied);
	uint8_t *to = link_report_write_group(&ring->writer, &plan->group, plan->words);
	const size_t ahead =
		link_writer_group_room(&ring->writer) >= LINK_CLAIM_AHEAD ? LINK_CLAIM_AHEAD : 0;

	for (uint64_t left = plan->copied; left != 0; left &= left - 1)
		to += gather(to, burst->pkts[rte_bsf64(left)], ahead, stream);
	burst->copied |= plan->copied;
	counters->inlined += copied;
	counters->streamed += stream ? copied : 0;
	counters->pointers += plan->group.packets - copied;
}

static uint32_t
usable_room(const struct link_tx_ring *ring)
{
	return link_writer_room(&ring->writer) -
	       link_min(link_writer_room(&ring->writer), ring->kept_room);
}

static struct link_group
begin_group(const struct link_burst *burst, uint32_t *words)
{
	const struct link_sender *sender = burst->sender;

	return link_report_begin_group(
		words, sender->marks | (burst->placement != NULL ? LINK_KIND_HASHED : 0),
		sender->run != NULL ? sender->run->segment_size : 0);
}

/* Writes one group of up to `most` packets, and returns the set that is left. */
static uint64_t
fill_group(struct link_burst *burst, struct link_tx_ring *ring, uint64_t chosen, uint32_t most)
{
	struct plan plan;

	memset(&plan, 0, offsetof(struct plan, words));
	plan.room = link_min(usable_room(ring), ring->writer.size - ring->writer.head);
	plan.group = begin_group(burst, plan.words);
	for (; chosen != 0 && plan.group.packets < most; chosen &= chosen - 1) {
		const uint32_t index = rte_bsf64(chosen),
			       length = link_tx_length(burst->pkts[index], burst->sender->longest);

		if (length == 0)
			link_tx_drop(burst->sender, &burst->pkts[index], 1,
				     TACK_TX_DROP_BAD_PACKET);
		else if (plan.group.word_count + MAX_PACKET_WORDS > MAX_GROUP_WORDS ||
			 !plan_packet(burst, ring, &plan, index, length))
			break;
	}
	if (plan.group.packets != 0)
		write_group(burst, ring, &plan);
	return chosen;
}

/*
 * A lossy ring drops only for want of slots, since its bytes last longer on some rungs than on
 * others. So a packet without room lies in its slot's spare memory, and takes one kept line.
 */
static void
overflow(struct link_burst *burst, struct link_tx_ring *ring, uint32_t index)
{
	struct link_sender *sender = burst->sender;
	const uint32_t hashed = burst->placement != NULL, depth = ring->writer.depth;
	const uint32_t length = link_tx_length(burst->pkts[index], burst->sender->longest);
	const uint32_t slot = (uint32_t)(ring - sender->rings) * depth + ring->writer.sent % depth;
	const uint32_t offset = sender->overflow_at + slot * LINK_LINES(sender->outbound->longest);
	uint32_t words[LINK_MINI_MAX_WORDS];
	struct link_group group = begin_group(burst, words);
	uint32_t *const mini = &words[group.word_count];

	group.packets = 1;
	group.word_count += link_report_spare(mini, hashed, length, offset);
	if (hashed)
		link_report_hash(mini, (burst->placement->hashed >> index & 1) != 0,
				 burst->placement->hash[index]);
	link_tx_flatten(sender->spare + offset, burst->pkts[index]);
	link_report_write_group(&ring->writer, &group, words);
	burst->copied |= RTE_BIT64(index);
	sender->counters->inlined++;
	sender->counters->bytes += length;
}

uint64_t
link_tx_write_mixed(struct link_burst *burst, struct link_tx_ring *ring, uint64_t chosen)
{
	const bool compress =
		(link_tx_requests(burst->sender, ring) & LINK_REQUEST_FULL_REPORTS) == 0;
	bool looked = false;

	while (chosen != 0) {
		const uint64_t left =
			fill_group(burst, ring, chosen, compress ? LINK_MAX_GROUP : 1);

		if (left != chosen) {
			chosen = left;
		} else if (usable_room(ring) > ring->writer.size - ring->writer.head) {
			/* The packet does not fit before the ring's end, but there is room after
			 * it. */
			link_writer_write_empty_group(&ring->writer,
						      ring->writer.size - ring->writer.head);
		} else if (!ring->lossy) {
			break;
		} else if (!looked) {
			link_tx_look(burst->sender, ring);
			looked = true;
		} else {
			overflow(burst, ring, rte_bsf64(chosen));
			chosen &= chosen - 1;
		}
	}
	return chosen;
}
