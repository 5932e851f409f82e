/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What an Rx burst does seldom: chains, scatter, drops, a dry pool, and going to sleep. */

#include "link_rx.h"

void
link_rx_break(struct link_receiver *receiver, struct link_rx_ring *ring)
{
	if (!ring->broken)
		tack_count_drops(&receiver->counters->drops[TACK_RX_DROP_BAD_REPORT],
				 RTE_MAX(link_rx_ready(ring), 1u));
	ring->broken = true;
	ring->read += link_rx_ready(ring);
	ring->head = ring->tail;
	ring->left = 0;
	atomic_store_explicit(&receiver->inbound->broken, true, memory_order_relaxed);
}

static bool
parse_pointers(const struct link_inbound *inbound, const struct link_rx_ring *ring,
	       struct link_packet *packet)
{
	for (uint32_t mini = packet->mini[0];; mini = link_read_word(packet->next_word++)) {
		const uint32_t i = packet->segment_count++, length = mini & LINK_MINI_LENGTH;
		const uint32_t offset = link_read_word(packet->next_word++);

		if (i == LINK_MAX_SEGMENTS || (const uint8_t *)packet->next_word > ring->end)
			return false;
		if (i == 0)
			packet->mini[1] = offset;
		packet->segments[i].bytes = link_rx_resolve(inbound, mini, offset, length);
		packet->segments[i].length = length;
		packet->unmapped |= packet->segments[i].bytes == NULL;
		packet->length += length;
		if ((mini & LINK_MINI_MORE) == 0)
			break;
	}
	if ((packet->mini[0] & LINK_MINI_LENT) == 0)
		return true;
	packet->mini[2] = link_read_word(packet->next_word++);
	return ring->borrowings != NULL && packet->segment_count == 1;
}

static void
lies_at(struct link_packet *packet, const uint8_t *bytes)
{
	packet->unmapped = false;
	packet->segment_count = 1;
	packet->segments[0].bytes = bytes;
	packet->segments[0].length = packet->length;
}

bool
link_rx_parse(const struct link_inbound *inbound, const struct link_rx_ring *ring,
	     struct link_packet *packet)
{
	const uint32_t *word = ring->word;
	const uint32_t mini =
		(ring->kinds & LINK_KIND_UNIFORM) != 0 ? ring->length : link_read_word(word++);
	const bool has_hash = (ring->kinds & LINK_KIND_HASHED) != 0;

	memset(packet, 0, offsetof(struct link_packet, segments));
	packet->mini[0] = mini;
	packet->hashed = has_hash && (mini & LINK_MINI_UNHASHED) == 0;
	packet->hash = packet->hashed ? link_read_word(word) : 0;
	packet->next_word = word + has_hash;
	packet->next_bytes = ring->bytes;
	if ((mini & LINK_MINI_POINTER) != 0) {
		if (!parse_pointers(inbound, ring, packet))
			return false;
	} else if ((mini & LINK_MINI_SPARE) != 0) {
		const uint32_t offset = link_read_word(packet->next_word++);

		packet->length = mini & ~(LINK_MINI_UNHASHED | LINK_MINI_SPARE);
		if ((uint64_t)offset + packet->length > inbound->layout.spare_size)
			return false;
		lies_at(packet, ring->spare + offset);
	} else {
		packet->length = mini & ~LINK_MINI_UNHASHED;
		if (packet->length > (size_t)(ring->end - ring->bytes))
			return false;
		lies_at(packet, ring->bytes);
		packet->next_bytes += LINK_LINES(packet->length);
	}
	return packet->length != 0 && packet->length <= TACK_MAX_FRAME &&
	       (const uint8_t *)packet->next_word <= ring->end;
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

	/* Pairs with link_loan_is_out(). */
	if (is_lent(packet) && !borrowed)
		atomic_store_explicit(&ring->shared->returned[terms.slot], terms.ticket,
				      memory_order_release);
	ring->word = packet->next_word;
	ring->bytes = packet->next_bytes;
	link_rx_advance(ring, 1);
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
	return (packet->mini[0] & LINK_MINI_POINTER) != 0 && link_rx_was_withdrawn(ring, ring->read);
}

/* Points a withdrawn packet at its copy, if there is one. */
static bool
find_copy(const struct link_inbound *inbound, struct link_rx_ring *ring, struct link_packet *packet)
{
	/* Pairs with link_sender_withdraw(): the notice, then the copies. */
	const uint64_t withdrawn =
		atomic_load_explicit(&ring->shared->withdrawn, memory_order_acquire);
	const uint64_t copies = atomic_load_explicit(&ring->shared->copies, memory_order_relaxed);
	const uint32_t end = link_min((uint32_t)(copies >> 32), inbound->layout.spare_size);

	if (ring->copies_of != withdrawn)
		ring->next_copy = RTE_ALIGN_FLOOR((uint32_t)copies, LINK_LINE);
	ring->copies_of = withdrawn;
	while (ring->next_copy < end) {
		const struct link_copy *copy = (const void *)(ring->spare + ring->next_copy);
		const int32_t ahead =
			(int32_t)(link_read_word(&copy->packet) - (uint32_t)ring->read);
		const uint32_t length = link_read_word(&copy->length);

		if (ahead > 0 || length > TACK_MAX_FRAME ||
		    LINK_COPY_SIZE(length) > end - ring->next_copy)
			break;
		if (ahead == 0) {
			lies_at(packet, copy->bytes);
			return length == packet->length;
		}
		ring->next_copy += LINK_COPY_SIZE(length);
	}
	return false;
}

/* One that needs more mbufs than the pool has would hold the queue up for good. */
static bool
is_too_long(const struct link_rxq *rxq, uint32_t length)
{
	return length > atomic_load_explicit(&rxq->longest, memory_order_relaxed) ||
	       length > (uint64_t)rxq->room * (rxq->scatter ? rxq->pool->size : 1);
}

enum link_taken
link_rx_take(struct link_rxq *rxq, struct link_receiver *receiver, struct link_rx_ring *ring,
	    struct rte_mbuf *mbuf)
{
	struct link_packet packet;
	bool borrowed, withdrawn = false;

	if (!link_rx_parse(receiver->inbound, ring, &packet)) {
		link_rx_break(receiver, ring);
		return LINK_TAKEN_NOT;
	}
	if (is_too_long(rxq, packet.length))
		return drop(receiver, ring, &packet, TACK_RX_DROP_TOO_LONG);
	if (is_lent(&packet))
		link_rx_claim(ring, 1);
	/* A second turn if it is withdrawn during the first. */
	for (;; unchain(mbuf), withdrawn = true) {
		withdrawn |= is_void(ring, &packet);
		if (withdrawn ? !find_copy(receiver->inbound, ring, &packet) : packet.unmapped)
			return drop(receiver, ring, &packet, TACK_RX_DROP_WITHDRAWN);
		link_rx_rearm(mbuf, rxq->fresh);
		borrowed = !withdrawn && is_lent(&packet) && rxq->may_attach &&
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
link_rx_discard(struct link_receiver *receiver, struct link_rx_ring *ring)
{
	struct link_packet packet;

	while (ring->left != 0 || link_rx_open_group(receiver, ring)) {
		if (link_rx_parse(receiver->inbound, ring, &packet))
			drop(receiver, ring, &packet, TACK_RX_DROP_FLUSHED);
		else
			link_rx_break(receiver, ring);
	}
	link_rx_publish(ring);
}

/* After a failure to get `count` mbufs. The packets wait in the ring, so none is lost. */
uint32_t
link_rx_allocate_fewer(struct link_rxq *rxq, struct link_receiver *receiver, struct rte_mbuf **pkts,
		      uint32_t count)
{
	receiver->counters->no_mbuf++;
	do
		count /= 2;
	while (count != 0 && rte_mempool_get_bulk(rxq->pool, (void **)pkts, count) != 0);
	return count;
}

void
link_rx_add_slots(struct link_rx_ring *ring, uint32_t slot)
{
	for (uint32_t i = atomic_load_explicit(&ring->slots, memory_order_relaxed); i <= slot;
	     i++) {
		struct link_borrowing *borrowing = &ring->borrowings[i];

		borrowing->info.free_cb = link_rx_return_loan;
		borrowing->info.fcb_opaque = borrowing;
		borrowing->returned = &ring->shared->returned[i];
	}
	/* Pairs with find_loan() in link_borrowed.c. */
	atomic_store_explicit(&ring->slots, slot + 1, memory_order_release);
}

void
link_rx_return_loan(void *address __rte_unused, void *context)
{
	struct link_borrowing *borrowing = context;

	/* Pairs with link_loan_is_out(): the application's writes, then the sender's reuse. */
	atomic_store_explicit(borrowing->returned, borrowing->ticket, memory_order_release);
	/* Pairs with link_rx_borrow() and link_inbound_has_loans(): after this, all may be unmapped.
	 */
	atomic_store_explicit(&borrowing->out, false, memory_order_release);
}

struct link_receiver *
link_rx_oldest(struct link_receiver *receiver)
{
	struct link_receiver *successor;

	/* Pairs with link_draining_relink(). */
	while ((successor = atomic_load_explicit(&receiver->successor, memory_order_acquire)) !=
		       NULL &&
	       link_receiver_unread(receiver) == 0)
		receiver = successor;
	return receiver;
}

int
link_rxq_arm(void *queue, bool arm)
{
	struct link_rxq *rxq = queue;
	struct link_receiver *receiver;

	/* New rings begin with a nap, so a connection that this does not see wakes the queue too.
	 */
	atomic_store(&rxq->armed, arm);
	receiver = atomic_load(&rxq->receiver);
	if (!arm || receiver == NULL)
		return 0;
	for (; receiver != NULL; receiver = atomic_load(&receiver->successor))
		for (uint16_t i = 0; i < receiver->ring_count; i++)
			atomic_fetch_add_explicit(&receiver->rings[i].shared->naps, 1,
						  memory_order_relaxed);
	/* Pairs with link_tx_wake(): either it sees the new nap, or this sees the new head. */
	atomic_thread_fence(memory_order_seq_cst);
	if (link_rxq_waiting(rxq) != 0 && atomic_exchange(&rxq->armed, false))
		rxq->rail->host->wake(rxq->rail, rxq->index);
	return 0;
}
