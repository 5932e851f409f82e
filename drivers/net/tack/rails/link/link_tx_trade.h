/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The Tx burst's exchanged rung. A packet that has an arena buffer to itself trades that for the
 * empty one in its slot; any other is copied into the slot's. Only the queue's own thread runs it.
 */

#ifndef TACK_LINK_TX_TRADE_H
#define TACK_LINK_TX_TRADE_H

#include <rte_prefetch.h>

#include <link_copy.h>

#include "link_tx.h"

#define LINK_SLOTS_A_LINE (LINK_LINE / (uint32_t)sizeof(uint32_t))
/* While it copies a packet, the sender claims the buffer of the one so many slots on. */
#define LINK_CLAIM_SLOTS 2u

/* The holder of a packet that can go in its buffer, and have its usual headroom on arrival. */
static inline struct link_holder *
link_tradable(const struct link_buffers *buffers, const struct rte_mbuf *mbuf)
{
	struct link_holder *holder = link_sole_holder(buffers, mbuf);

	return holder != NULL && likely(rte_mbuf_refcnt_read(mbuf) == 1 && mbuf->nb_segs == 1 &&
					mbuf->data_off >= RTE_PKTMBUF_HEADROOM &&
					mbuf->data_len - 1u < TACK_MAX_FRAME &&
					(uint32_t)mbuf->data_off + mbuf->data_len <= buffers->size)
		       ? holder
		       : NULL;
}

/* Returns the packet's length, or 0 if that is not valid or does not fit. */
static inline uint32_t
link_copy_in(const struct link_burst *burst, const struct link_buffers *buffers,
	     const struct rte_mbuf *mbuf, uint32_t buffer, uint32_t later_buffer)
{
	const uint32_t length =
		likely(burst->simple) ? mbuf->data_len : link_tx_length(mbuf, TACK_MAX_FRAME);
	uint8_t *to = link_buffer(buffers, buffer) + RTE_PKTMBUF_HEADROOM;

	if (unlikely(length - 1 >= link_min(buffers->size - RTE_PKTMBUF_HEADROOM, TACK_MAX_FRAME)))
		return 0;
	if (likely(burst->simple))
		link_copy_padded(to, rte_pktmbuf_mtod(mbuf, const uint8_t *), length,
				 link_buffer(buffers, later_buffer) - link_buffer(buffers, buffer),
				 false);
	else
		link_tx_flatten(to, mbuf);
	return length;
}

/* Writes one group of up to `most` packets, for which the ring has room. Returns the set left. */
static __rte_always_inline uint64_t
link_trade_group(struct link_burst *burst, struct link_tx_ring *ring, _Atomic uint32_t *slots,
		 uint64_t chosen, uint32_t most, const bool hashed)
{
	struct tack_tx_counters *counters = burst->sender->counters;
	/* Copies that the loop's stores cannot alias. */
	const struct link_buffers buffers = burst->sender->outbound->buffers;
	struct rte_mbuf **const pkts = burst->pkts, *traded[LINK_MAX_GROUP];
	struct rte_mempool *const pool = burst->pool;
	const uint16_t room = pool != NULL ? rte_pktmbuf_data_room_size(pool) : 0;
	const uint32_t first = (uint32_t)ring->writer.sent;
	/* Lines beyond this are still the receiver's. */
	const uint32_t last_free = ring->writer.read + LINK_SHELF_CELLS - 1 - first;
	struct link_report *report =
		(struct link_report *)(ring->writer.groups + ring->writer.head);
	uint32_t *word = (uint32_t *)(report + 1), count = 0, trades = 0, bytes = 0, report_bytes;
	uint64_t copied = 0;

	for (; chosen != 0 && count < most; chosen &= chosen - 1, count++) {
		const uint32_t i = rte_bsf64(chosen);
		struct rte_mbuf *mbuf = pkts[i];
		struct link_holder *holder = link_tradable(&buffers, mbuf);
		_Atomic uint32_t *slot = &slots[(first + count) % LINK_SHELF_CELLS];
		const uint32_t empty = link_cell_read(slot);
		uint32_t length = mbuf->data_len;

		if (holder != NULL) {
			link_report_traded(word, hashed, length, holder->buffer, mbuf->data_off);
			link_holder_trade(holder, link_stock_of(holder)->cells, slot, empty);
			link_holder_go_home(holder->info.fcb_opaque);
			link_mbuf_make_direct(mbuf,
					      likely(pool != NULL)
						      ? room
						      : rte_pktmbuf_data_room_size(mbuf->pool));
			traded[trades++] = mbuf;
		} else {
			const uint32_t later =
				first + link_min(count + LINK_CLAIM_SLOTS, last_free);

			length = link_copy_in(burst, &buffers, mbuf, empty,
					      link_cell_read(&slots[later % LINK_SHELF_CELLS]));
			if (unlikely(length == 0))
				break;
			link_report_traded(word, hashed, length, empty, RTE_PKTMBUF_HEADROOM);
			copied |= RTE_BIT64(i);
		}
		if (hashed)
			link_report_hash(word, (burst->placement->hashed >> i & 1) != 0,
					 burst->placement->hash[i]);
		word += 2 + hashed;
		bytes += length;
	}
	if (unlikely(count == 0))
		return chosen;
	report_bytes = link_report_bytes(count * (2 + hashed));
	*report = (struct link_report){ count,
					LINK_KINDS_TRADED | (hashed ? LINK_KIND_HASHED : 0) |
						burst->sender->marks,
					report_bytes / LINK_LINE, report_bytes / LINK_LINE };
	link_writer_advance(&ring->writer, count, report_bytes);
	if (likely(pool != NULL))
		tack_mbufs_free_plain(pool, traded, trades);
	else
		rte_pktmbuf_free_bulk(traded, trades);
	burst->copied |= copied;
	counters->exchanged += count;
	counters->pointers += trades;
	counters->inlined += count - trades;
	counters->bytes += bytes;
	return chosen;
}

/* Slots whose last packets the receiver has read. */
static inline uint32_t
link_free_trade_slots(const struct link_tx_ring *ring)
{
	return LINK_SHELF_CELLS - link_min(link_writer_in_flight(&ring->writer), LINK_SHELF_CELLS);
}

/* Whether the head has room for so many bytes of reports, if need be after the ring's end. */
static inline bool
link_find_report_room(struct link_tx_ring *ring, uint32_t bytes)
{
	const uint32_t to_end = ring->writer.size - ring->writer.head;

	if (unlikely(link_writer_room(&ring->writer) < 2 * bytes + ring->kept_room))
		return false;
	if (unlikely(bytes > to_end))
		link_writer_write_empty_group(&ring->writer, to_end);
	return true;
}

/* Claims the lines that a next burst like this one will write. */
static inline void
link_claim_next(const struct link_tx_ring *ring, _Atomic uint32_t *slots, uint32_t count,
		uint32_t report_bytes)
{
	const uint32_t next = (uint32_t)ring->writer.sent;

	if (link_free_trade_slots(ring) >= count + 2 * LINK_SLOTS_A_LINE)
		for (uint32_t i = 0; i <= count; i += LINK_SLOTS_A_LINE)
			rte_prefetch0_write((void *)&slots[(next + i) % LINK_SHELF_CELLS]);
	if (link_writer_group_room(&ring->writer) > LINK_SLACK)
		for (uint32_t at = 0; at < report_bytes; at += LINK_LINE)
			rte_prefetch0_write(ring->writer.groups + ring->writer.head + at);
}

/* Writes the first of a set of packets, as far as they can go this way. Returns the set left. */
static __rte_noinline uint64_t
link_write_traded(struct link_burst *burst, struct link_tx_ring *ring, uint64_t chosen)
{
	/* Pairs with tend_tx_ring(). */
	_Atomic uint32_t *slots = atomic_load_explicit(&ring->slots, memory_order_acquire);
	const bool hashed = burst->placement != NULL;
	const uint32_t count = link_count(chosen);
	const uint32_t group =
		(link_tx_requests(burst->sender, ring) & LINK_REQUEST_FULL_REPORTS) != 0 ? 1
											 : count;
	const uint32_t report_bytes = link_report_bytes(group * (2 + hashed));

	/* Few uncut packets would fit a buffer. */
	if (unlikely(slots == NULL || (burst->sender->marks & LINK_KIND_UNCUT) != 0))
		return chosen;
	if (link_free_trade_slots(ring) < count)
		link_tx_look(burst->sender, ring);
	/* The receiver keeps up again, so a backlog may go beyond the slots; see `window`. */
	if (link_writer_in_flight(&ring->writer) < LINK_SHELF_CELLS / 4)
		ring->window = ring->writer.depth;
	for (uint64_t before = 0;
	     chosen != 0 && chosen != before && link_find_report_room(ring, report_bytes);) {
		const uint32_t most = link_min(group, link_free_trade_slots(ring));

		before = chosen;
		chosen = hashed ? link_trade_group(burst, ring, slots, chosen, most, true)
				: link_trade_group(burst, ring, slots, chosen, most, false);
	}
	link_claim_next(ring, slots, count, report_bytes);
	return chosen;
}

#endif /* TACK_LINK_TX_TRADE_H */
