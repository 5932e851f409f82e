/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The Rx burst's part for packets that lie in arena buffers. It trades an empty buffer of the
 * queue's stock for each, and attaches the full one to an ordinary mbuf; with none, it copies.
 * Only the queue's own thread runs it.
 */

#ifndef TACK_LINK_RX_TRADE_H
#define TACK_LINK_RX_TRADE_H

#include <rte_prefetch.h>

#include <link_copy.h>

#include "link_rx_run.h"

/* Takes packets of the open group until one is not simple. `stock` is NULL for copies. */
static __rte_always_inline uint32_t
link_take_from_slots(struct link_rxq *rxq, const struct link_buffers buffers,
		     struct link_rx_ring *ring, _Atomic uint32_t *slots, struct link_stock *stock,
		     struct link_run *run)
{
	const size_t hashed = (ring->reader.kinds & LINK_KIND_HASHED) != 0;
	const uint64_t flags = rxq->fresh[1] | (stock != NULL ? RTE_MBUF_F_EXTERNAL : 0);
	const uint32_t longest =
		stock == NULL ? link_longest_simple(rxq)
			      : link_min(atomic_load_explicit(&rxq->longest, memory_order_relaxed),
					 rxq->scatter ? UINT32_MAX : rxq->room);
	const uint32_t first = (uint32_t)ring->reader.read, count = run->count,
		       type = run->guess.type;
	_Atomic uint32_t *const cells = stock != NULL ? stock->cells : NULL;
	struct link_search search =
		stock != NULL ? link_stock_begin(stock) : (struct link_search){ 0 };
	struct rte_mbuf *const *pkts = run->pkts;
	const uint32_t *word = ring->reader.word;
	uint64_t fresh[2] = { rxq->fresh[0], flags };
	uint32_t i, total = 0;

	for (i = 0; i < count; i++, word += 2 + hashed) {
		const uint32_t mini = link_read_word(word), length = mini & ~LINK_MINI_UNHASHED;
		const struct link_place place = link_place_of(link_read_word(word + 1 + hashed));
		uint8_t *buffer = link_buffer(&buffers, place.buffer);
		struct rte_mbuf *mbuf = pkts[i];
		struct link_holder *holder;

		if (unlikely(length - 1 >= longest || place.offset + length > buffers.size))
			break;
		if (unlikely(link_buffers_hold(&buffers, mbuf->buf_addr)))
			link_stock_recover(&buffers, mbuf);
		fresh[1] = flags | (hashed && mini == length ? RTE_MBUF_F_RX_RSS_HASH : 0);
		if (stock == NULL) {
			/* The next packet is fetched during this copy. It is only a hint. */
			const uint32_t next =
				link_place_of(link_read_word(word + 3 + 2 * hashed)).buffer;

			link_copy_lines((uint8_t *)mbuf->buf_addr + RTE_PKTMBUF_HEADROOM,
					buffer + place.offset, length,
					i + 1 < ring->reader.left
						? link_buffer(&buffers, next) - buffer
						: 0,
					false);
			link_rx_rearm(mbuf, fresh);
		} else if (likely((holder = link_stock_take(stock, &search)) != NULL)) {
			rte_prefetch0(buffer + place.offset);
			link_holder_trade(holder, cells, &slots[(first + i) % LINK_SHELF_CELLS],
					  place.buffer);
			link_holder_attach(holder, mbuf, buffer, buffers.size);
			link_rx_rearm(mbuf, fresh);
			mbuf->data_off = place.offset;
		} else {
			break;
		}
		link_rx_describe(mbuf, length, type,
				 hashed && mini == length ? link_read_word(word + 1) : 0);
		total += length;
	}
	if (stock != NULL)
		link_stock_end(stock, search);
	ring->reader.word = word;
	run->bytes = total;
	return i;
}

/* The sender has finished with the slots of the packets that are ready. */
static inline void
link_claim_slots(const struct link_rx_ring *ring, _Atomic uint32_t *slots, uint32_t count)
{
	const uint32_t ready = link_min(link_reader_ready(&ring->reader), 2 * count);

	for (uint32_t i = 0; i < ready; i += LINK_LINE / sizeof(slots[0]))
		rte_prefetch0_write((void *)&slots[(ring->reader.read + i) % LINK_SHELF_CELLS]);
}

/* Takes up to `count` packets of an open group of LINK_KINDS_TRADED, and returns how many. */
static __rte_noinline uint32_t
link_take_traded(struct link_rxq *rxq, struct link_receiver *receiver, struct link_rx_ring *ring,
		 struct rte_mbuf **pkts, uint32_t count)
{
	_Atomic uint32_t *slots = link_rx_shelf(ring);
	/* Pairs with get_stock(). */
	struct link_stock *stock = atomic_load_explicit(&rxq->stock, memory_order_acquire);
	struct link_run run = link_begin_run(rxq, pkts, count);
	uint32_t taken = 0;

	if (unlikely(slots == NULL))
		return 0;
	if (likely(stock != NULL && link_guard_allows(stock->guard))) {
		link_claim_slots(ring, slots, count);
		taken = link_take_from_slots(rxq, stock->buffers, ring, slots, stock, &run);
		receiver->counters->exchanged += taken;
	}
	if (unlikely(taken == 0))
		taken = link_take_from_slots(rxq, receiver->inbound->buffers, ring, slots, NULL,
					     &run);
	/* Apart, so that all the heads are fetched together. */
	for (uint32_t i = 0; run.types && i < taken; i++)
		tack_ptype_guess_add(&run.guess, rte_pktmbuf_mtod(pkts[i], const void *),
				     pkts[i]->data_len);
	link_end_run(rxq, receiver, &run, taken);
	return taken;
}

#endif /* TACK_LINK_RX_TRADE_H */
