/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The sending end of one ring: where the next group goes, how much room there is, and what the
 * sender tells and asks the receiver. A writer belongs to one thread at a time.
 */

#ifndef TACK_LINK_WRITER_H
#define TACK_LINK_WRITER_H

#include "link_format.h"

/* The sender's own view. Nothing in it is shared, and what came from the receiver was checked. */
struct link_writer {
	struct link_ring *shared;
	_Atomic uint64_t *shared_head;
	const _Atomic uint64_t *shared_tail;
	uint8_t *groups;
	uint32_t size;
	uint32_t depth;
	uint64_t sent;
	uint32_t head;
	uint32_t read; /* the receiver's progress, as last seen */
	uint32_t tail;
};

static inline struct link_writer
link_writer_of(uint8_t *memory, const struct link_layout *layout, uint16_t txq, uint16_t rxq)
{
	const unsigned int index = link_layout_ring(layout, txq, rxq);

	return (struct link_writer){
		.shared = (struct link_ring *)memory + index,
		.shared_head = (void *)(memory + link_layout_head(layout, txq, rxq)),
		.shared_tail = (void *)(memory + link_layout_tail(layout, txq, rxq)),
		.groups = memory + link_layout_groups(layout, index),
		.size = layout->ring_size,
		.depth = layout->depth,
	};
}

static inline uint32_t
link_writer_in_flight(const struct link_writer *writer)
{
	return (uint32_t)writer->sent - writer->read;
}

/* Bytes free in all. A line always stays empty, or a full ring would look empty. */
static inline uint32_t
link_writer_room(const struct link_writer *writer)
{
	return writer->tail - writer->head - LINK_LINE +
	       (writer->tail > writer->head ? 0 : writer->size);
}

/* Bytes free for the next group. */
static inline uint32_t
link_writer_group_room(const struct link_writer *writer)
{
	return link_min(link_writer_room(writer), writer->size - writer->head);
}

/* Ends the group at the head. */
static inline void
link_writer_advance(struct link_writer *writer, uint32_t packets, uint32_t bytes)
{
	writer->sent += packets;
	writer->head = writer->head + bytes == writer->size ? 0 : writer->head + bytes;
}

static inline void
link_writer_write_empty_group(struct link_writer *writer, uint32_t bytes)
{
	*(struct link_report *)(writer->groups + writer->head) =
		(struct link_report){ .report_lines = 1, .lines = bytes / LINK_LINE };
	link_writer_advance(writer, 0, bytes);
}

static inline void
link_writer_publish(struct link_writer *writer)
{
	/* Pairs with link_reader_look(): groups, then the head. */
	atomic_store_explicit(writer->shared_head,
			      link_position((uint32_t)writer->sent, writer->head),
			      memory_order_release);
}

/* Reads the receiver's progress. False if that is nonsense. */
static inline bool
link_writer_look(struct link_writer *writer)
{
	/* Pairs with link_reader_publish(): the receiver's copies, then the memory's reuse. */
	const uint64_t tail = atomic_load_explicit(writer->shared_tail, memory_order_acquire);
	const uint32_t read = (uint32_t)tail, offset = (uint32_t)(tail >> 32);

	if (link_unlikely(read - writer->read > link_writer_in_flight(writer) ||
			  offset >= writer->size || offset % LINK_LINE != 0))
		return false;
	writer->read = read;
	writer->tail = offset;
	return true;
}

/* The receiver's LINK_REQUEST_* bits. */
static inline uint32_t
link_writer_requests(const struct link_writer *writer)
{
	return atomic_load_explicit(&writer->shared->requests, memory_order_relaxed);
}

/* After publishing. The receiver wants one LINK_WAKE for each new value. */
static inline uint32_t
link_writer_naps(const struct link_writer *writer)
{
	/* Pairs with link_reader_nap(): either it sees the new head, or this sees the new nap. */
	atomic_thread_fence(memory_order_seq_cst);
	return atomic_load_explicit(&writer->shared->naps, memory_order_relaxed);
}

/* Tells the receiver of packets that it lost by being full. */
static inline void
link_writer_add_missed(struct link_writer *writer, uint32_t count)
{
	_Atomic uint64_t *missed = &writer->shared->missed;

	atomic_store_explicit(missed, atomic_load_explicit(missed, memory_order_relaxed) + count,
			      memory_order_relaxed);
}

static inline uint64_t
link_writer_uncounted_missed(const struct link_writer *writer)
{
	return atomic_load(&writer->shared->missed) - atomic_load(&writer->shared->missed_counted);
}

/* The ticket of the last loan that came back in a slot. */
static inline uint8_t
link_returned_ticket(const struct link_ring *shared, uint32_t slot)
{
	/* Pairs with link_return_ticket(): the borrower's writes, then the buffer's reuse. */
	return atomic_load_explicit(&shared->returned[slot], memory_order_acquire);
}

/* Voids every pointer sent so far. Their copies lie between those offsets of the spare memory. */
static inline void
link_writer_withdraw(struct link_writer *writer, uint32_t first, uint32_t end)
{
	link_post_withdrawal(writer->shared, writer->sent, first, end);
	/*
	 * Pairs with link_reader_was_withdrawn() and link_reader_claim(): the notice, then the look
	 * at the claims and any new use of the buffers.
	 */
	atomic_thread_fence(memory_order_seq_cst);
}

/* After a withdrawal: how many of the packets in flight the receiver may have borrowed. */
static inline uint32_t
link_writer_claimed(const struct link_writer *writer)
{
	const uint32_t claimed =
		atomic_load_explicit(&writer->shared->claimed, memory_order_relaxed) - writer->read;

	return claimed > link_writer_in_flight(writer) ? 0 : claimed;
}

/* Once the receiver has read every withdrawn packet. */
static inline void
link_writer_end_withdrawal(struct link_writer *writer)
{
	atomic_store_explicit(&writer->shared->withdrawn, 0, memory_order_relaxed);
}

/*
 * Leaves the ring. Returns whether the receiver is yet to do so. `unseen` is set to the packets
 * that it has neither read nor counted.
 */
static inline bool
link_writer_settle(struct link_writer *writer, uint32_t *unseen)
{
	uint64_t settled = 0;

	*unseen = link_writer_in_flight(writer);
	/* Pairs with link_reader_settle(): if this comes first, the receiver sees the last head. */
	if (atomic_compare_exchange_strong(&writer->shared->settled, &settled,
					   LINK_SETTLED_BY_SENDER))
		return true;
	*unseen = link_min((uint32_t)writer->sent - (uint32_t)settled, *unseen);
	return false;
}

#endif /* TACK_LINK_WRITER_H */
