/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What an Rx burst does seldom: chains, scatter, drops and a dry pool. For the burst, or for the
 * control side once it has the queue. Any thread may return a loan.
 */

#include <rte_ip.h>
#include <rte_tcp.h>

#include "link_rx.h"

#define SHORTEST_TCP_HEADERS                                                                       \
	(RTE_ETHER_HDR_LEN + sizeof(struct rte_ipv4_hdr) + sizeof(struct rte_tcp_hdr))

void
link_rx_break(struct link_receiver *receiver, struct link_rx_ring *ring)
{
	if (!ring->reader.broken)
		tack_count_drops(&receiver->counters->drops[TACK_RX_DROP_BAD_REPORT],
				 RTE_MAX(link_reader_ready(&ring->reader), 1u));
	link_reader_break(&ring->reader);
	atomic_store_explicit(&receiver->inbound->broken, true, memory_order_relaxed);
}

static bool
is_lent(const struct link_packet *packet)
{
	return (packet->mini[0] & LINK_MINI_LENT) != 0;
}

/* Steps past the packet, and returns its loan unless the application now has it. */
static void
pass(struct link_rx_ring *ring, const struct link_packet *packet, bool borrowed)
{
	const struct link_loan_terms terms = link_loan_terms(packet->mini[2]);

	if (is_lent(packet) && !borrowed)
		link_return_ticket(&ring->reader.shared->returned[terms.slot], terms.ticket);
	link_report_pass(&ring->reader, packet);
}

static enum link_taken
drop(struct link_receiver *receiver, struct link_rx_ring *ring, const struct link_packet *packet,
     enum tack_rx_drop reason)
{
	tack_count_drops(&receiver->counters->drops[reason], 1);
	pass(ring, packet, false);
	return LINK_TAKEN_DROPPED;
}

/* Makes the mbuf raw again. */
static void
unchain(struct rte_mbuf *mbuf)
{
	rte_pktmbuf_free(mbuf->next);
	mbuf->next = NULL;
	mbuf->nb_segs = 1;
}

static bool
scatter(struct link_rxq *rxq, const struct link_packet *packet, struct rte_mbuf *first)
{
	struct rte_mbuf *last = first;

	first->data_len = 0;
	for (uint32_t i = 0; i < packet->segment_count; i++) {
		for (uint32_t done = 0, step; done < packet->segments[i].length; done += step) {
			if (last->data_len == rxq->room) {
				last->next = rte_pktmbuf_alloc(rxq->pool);
				if (last->next == NULL)
					return false;
				last = last->next;
				first->nb_segs++;
			}
			step = link_min(packet->segments[i].length - done,
					rxq->room - last->data_len);
			memcpy(rte_pktmbuf_mtod_offset(last, uint8_t *, last->data_len),
			       packet->segments[i].bytes + done, step);
			last->data_len += step;
		}
	}
	return true;
}

static bool
is_void(const struct link_rx_ring *ring, const struct link_packet *packet)
{
	return (packet->mini[0] & LINK_MINI_POINTER) != 0 &&
	       link_reader_was_withdrawn(&ring->reader, ring->reader.read);
}

/* One that needs more mbufs than the pool has would hold the queue up for good. */
static bool
is_too_long(const struct link_rxq *rxq, const struct link_reader *reader, uint32_t length)
{
	/* The MTU is for the frames that an uncut packet stands for. */
	const uint32_t frame =
		(reader->kinds & LINK_KIND_UNCUT) != 0
			? link_min(length, SHORTEST_TCP_HEADERS + reader->segment_size)
			: length;

	return frame > atomic_load_explicit(&rxq->longest, memory_order_relaxed) ||
	       length > (uint64_t)rxq->room * (rxq->scatter ? rxq->pool->size : 1);
}

enum link_taken
link_rx_take(struct link_rxq *rxq, struct link_receiver *receiver, struct link_rx_ring *ring,
	     struct rte_mbuf *mbuf)
{
	struct link_packet packet;
	bool borrowed, withdrawn = false;

	if (!link_rx_parse(receiver->inbound, ring, &packet) ||
	    (packet.traded && (link_rx_shelf(ring) == NULL ||
			       !link_report_find_buffer(&receiver->inbound->buffers, &packet)))) {
		link_rx_break(receiver, ring);
		return LINK_TAKEN_NOT;
	}
	if (is_too_long(rxq, &ring->reader, packet.length))
		return drop(receiver, ring, &packet, TACK_RX_DROP_TOO_LONG);
	if (is_lent(&packet))
		link_reader_claim(&ring->reader, 1);
	/* A second turn if it is withdrawn during the first. */
	for (;; unchain(mbuf), withdrawn = true) {
		withdrawn |= is_void(ring, &packet);
		if (withdrawn ? !link_report_find_copy(&ring->reader, &ring->spare, &packet)
			      : packet.unmapped)
			return drop(receiver, ring, &packet, TACK_RX_DROP_WITHDRAWN);
		link_rx_rearm(mbuf, rxq->fresh);
		borrowed = !withdrawn && is_lent(&packet) && link_rx_may_borrow(rxq) &&
			   link_rx_borrow(receiver->inbound, ring, mbuf, packet.mini) != NULL;
		link_rx_describe(mbuf, packet.length, RTE_PTYPE_UNKNOWN, packet.hash);
		if (!borrowed && !scatter(rxq, &packet, mbuf)) {
			unchain(mbuf);
			receiver->counters->no_mbuf++;
			ring->short_of_mbufs = true;
			return LINK_TAKEN_NOT;
		}
		if (borrowed || withdrawn || !is_void(ring, &packet))
			break;
	}
	if (packet.hashed)
		mbuf->ol_flags |= RTE_MBUF_F_RX_RSS_HASH;
	if (atomic_load_explicit(&rxq->packet_types, memory_order_relaxed))
		tack_ptype_burst(&mbuf, 1);
	receiver->counters->bytes += packet.length;
	receiver->counters->lent += borrowed;
	pass(ring, &packet, borrowed);
	return LINK_TAKEN_DELIVERED;
}

void
link_rx_take_rules(const struct link_rxq *rxq, const struct link_receiver *receiver,
		   const struct link_reader *reader, struct rte_mbuf **pkts, uint32_t count)
{
	const uint32_t at = (uint32_t)(reader->end - reader->groups);
	const uint32_t written = link_min(link_reader_bytes_after(reader, at), reader->size - at);
	const struct link_matched *shared = (const void *)reader->end;
	struct link_matched matched;
	uint32_t skipped;

	/* Any other sender could slip packets past a rule that drops. */
	if (!receiver->inbound->trusted || written < sizeof(matched))
		return;
	matched = *(const volatile struct link_matched *)shared;
	skipped = (uint32_t)reader->read - count - matched.first;
	if (matched.report.packets != 0 || matched.report.kinds != LINK_KINDS_MATCHED ||
	    matched.count > LINK_MAX_GROUP || LINK_MATCHED_SIZE(matched.count) > written ||
	    (uint64_t)skipped + count > matched.count)
		return;
	for (uint32_t i = 0; i < count; i++)
		pkts[i]->hash.fdir.hi = link_read_word(&shared->rules[skipped + i]);
	if (rxq->matched->version != matched.version)
		*rxq->matched = (struct tack_rx_matched){ .version = matched.version };
	rxq->matched->count += count;
}

void
link_rx_discard(struct link_receiver *receiver, struct link_rx_ring *ring)
{
	struct link_packet packet;

	while (ring->reader.left != 0 || link_rx_open_group(receiver, ring)) {
		if (link_rx_parse(receiver->inbound, ring, &packet))
			drop(receiver, ring, &packet, TACK_RX_DROP_FLUSHED);
		else
			link_rx_break(receiver, ring);
	}
	link_reader_publish(&ring->reader);
}

/* After a failure to get `count` mbufs. The packets wait in the ring, so none is lost. */
uint32_t
link_rx_allocate_fewer(struct link_rxq *rxq, struct link_receiver *receiver, struct rte_mbuf **pkts,
		       uint32_t count)
{
	receiver->counters->no_mbuf++;
	return tack_mbufs_take_fewer(rxq->pool, pkts, count);
}

void
link_rx_add_slots(struct link_rx_ring *ring, uint32_t slot)
{
	for (uint32_t i = atomic_load_explicit(&ring->slots, memory_order_relaxed); i <= slot;
	     i++) {
		struct link_borrowing *borrowing = &ring->borrowings[i];

		borrowing->info.free_cb = link_rx_return_loan;
		borrowing->info.fcb_opaque = borrowing;
		borrowing->returned = &ring->reader.shared->returned[i];
	}
	/* Pairs with find_loan() in link_inbound.c. */
	atomic_store_explicit(&ring->slots, slot + 1, memory_order_release);
}

void
link_rx_return_loan(void *address __rte_unused, void *context)
{
	struct link_borrowing *borrowing = context;

	link_return_ticket(borrowing->returned, borrowing->ticket);
	/* Pairs with link_rx_borrow() and find_loan(): after this, all may be unmapped. */
	atomic_store_explicit(&borrowing->out, false, memory_order_release);
}
