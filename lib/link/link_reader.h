/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The receiving end of one ring: what is ready, the group being read, and what the receiver tells
 * the sender. A reader belongs to one thread at a time. Those functions that use only its pointers
 * to shared memory say so, and may run beside that thread.
 */

#ifndef TACK_LINK_READER_H
#define TACK_LINK_READER_H

#include "link_format.h"

/* The receiver's own view. Nothing in it is shared, and what came from the sender was checked. */
struct link_reader {
	struct link_ring *shared;
	const _Atomic uint64_t *shared_head;
	_Atomic uint64_t *shared_tail;
	const uint8_t *groups;
	uint32_t size;
	uint32_t depth;
	uint64_t read;
	uint32_t tail;
	uint32_t sent; /* the sender's progress, as last seen */
	uint32_t head;

	/* The group at the tail, while it has packets left. */
	uint32_t left;
	uint32_t length; /* with LINK_KIND_UNIFORM */
	uint16_t kinds;
	uint16_t segment_size; /* with LINK_KIND_UNCUT; never 0 */
	uint16_t marks;	       /* those that groups may carry; the owner sets it before the first */
	bool untouched;
	bool broken; /* the ring has been given up */
	const uint32_t *word;
	const uint8_t *bytes;
	const uint8_t *end;
};

/* A new ring begins with a nap, so that its first packet wakes a queue that is asleep. */
static inline void
link_reader_init(struct link_reader *reader, uint8_t *memory, const struct link_layout *layout,
		 uint16_t txq, uint16_t rxq)
{
	const unsigned int index = link_layout_ring(layout, txq, rxq);

	*reader = (struct link_reader){
		.shared = (struct link_ring *)memory + index,
		.shared_head = (void *)(memory + link_layout_head(layout, txq, rxq)),
		.shared_tail = (void *)(memory + link_layout_tail(layout, txq, rxq)),
		.groups = memory + link_layout_groups(layout, index),
		.size = layout->ring_size,
		.depth = layout->depth,
	};
	atomic_store(&reader->shared->naps, 1);
}

static inline uint32_t
link_read_word(const uint32_t *word)
{
	return *(const volatile uint32_t *)word;
}

static inline struct link_report
link_read_report(const uint8_t *group)
{
	const uint64_t word = *(const volatile uint64_t *)group;
	struct link_report report;

	memcpy(&report, &word, sizeof(report));
	return report;
}

static inline uint32_t
link_reader_ready(const struct link_reader *reader)
{
	return reader->sent - (uint32_t)reader->read;
}

static inline bool
link_reader_is_trading(const struct link_reader *reader)
{
	return (reader->kinds & LINK_KINDS_TRADED) == LINK_KINDS_TRADED;
}

/* Bytes of groups from that offset to the head. */
static inline uint32_t
link_reader_bytes_after(const struct link_reader *reader, uint32_t offset)
{
	return reader->head - offset + (reader->head >= offset ? 0 : reader->size);
}

static inline void
link_reader_publish(struct link_reader *reader)
{
	/* Pairs with link_writer_look(): the copies, then the tail that frees their room. */
	atomic_store_explicit(reader->shared_tail,
			      link_position((uint32_t)reader->read, reader->tail),
			      memory_order_release);
}

static inline void
link_reader_close_group(struct link_reader *reader)
{
	reader->tail = (uint32_t)(reader->end - reader->groups);
	if (reader->tail == reader->size)
		reader->tail = 0;
}

static inline void
link_reader_enter_group(struct link_reader *reader, const uint8_t *group, struct link_report report)
{
	reader->left = report.packets;
	reader->kinds = report.kinds;
	reader->untouched = true;
	reader->word = (const uint32_t *)(group + sizeof(report));
	if (link_unlikely((report.kinds & LINK_KIND_UNCUT) != 0))
		reader->segment_size =
			link_min(link_read_word(reader->word++) - 1, UINT16_MAX - 1) + 1;
	if ((report.kinds & LINK_KIND_UNIFORM) != 0)
		reader->length = link_read_word(reader->word++) & LINK_MINI_LENGTH;
	reader->bytes = group + report.report_lines * LINK_LINE;
}

/* The longest packet that the open group may have. */
static inline uint32_t
link_reader_longest(const struct link_reader *reader)
{
	return (reader->kinds & LINK_KIND_UNCUT) != 0 ? LINK_MAX_UNCUT : LINK_MAX_FRAME;
}

/* Whether that can be the report at the tail. */
static inline bool
link_reader_is_sound(const struct link_reader *reader, struct link_report report)
{
	const uint32_t bytes = report.lines * LINK_LINE;

	return report.report_lines != 0 && report.report_lines <= report.lines &&
	       bytes <= reader->size - reader->tail &&
	       bytes <= link_reader_bytes_after(reader, reader->tail) &&
	       report.packets <= link_min(link_reader_ready(reader), LINK_MAX_GROUP) &&
	       (report.kinds & ~(LINK_KIND_STREAMED | LINK_KIND_ARENA | reader->marks)) <=
		       (LINK_KIND_UNIFORM | LINK_KIND_HASHED);
}

/* Reads the sender's progress. False if that is nonsense. */
static inline bool
link_reader_look(struct link_reader *reader)
{
	/* Pairs with link_writer_publish(): the head, then the groups. */
	const uint64_t head = atomic_load_explicit(reader->shared_head, memory_order_acquire);
	const uint32_t sent = (uint32_t)head, offset = (uint32_t)(head >> 32);

	if (head == link_position(reader->sent, reader->head) || link_unlikely(reader->broken))
		return true;
	if (link_unlikely(sent - (uint32_t)reader->read > reader->depth + LINK_MAX_LAST ||
			  offset >= reader->size))
		return false;
	reader->sent = sent;
	reader->head = offset;
	return true;
}

/* Moves to the next group that has packets. If it fails, the ring is either empty or nonsense. */
static inline bool
link_reader_open_group(struct link_reader *reader)
{
	while (reader->tail != reader->head) {
		const uint8_t *group = reader->groups + reader->tail;
		const struct link_report report = link_read_report(group);

		if (link_unlikely(!link_reader_is_sound(reader, report)))
			break;
		reader->end = group + report.lines * LINK_LINE;
		if (link_likely(report.packets != 0)) {
			link_reader_enter_group(reader, group, report);
			return true;
		}
		link_reader_close_group(reader);
	}
	return false;
}

static inline bool
link_reader_is_empty(const struct link_reader *reader)
{
	return reader->tail == reader->head && link_reader_ready(reader) == 0;
}

/* Gives up a ring that holds nonsense. It stays empty from then on. */
static inline void
link_reader_break(struct link_reader *reader)
{
	reader->broken = true;
	reader->read += link_reader_ready(reader);
	reader->head = reader->tail;
	reader->left = 0;
}

/* Steps past packets of the open group that have been dealt with. */
static inline void
link_reader_advance(struct link_reader *reader, uint32_t packets)
{
	reader->read += packets;
	reader->left -= packets;
	if (reader->left == 0)
		link_reader_close_group(reader);
}

/* Before the check for withdrawal: the sender must wait for the next packets, if they are lent. */
static inline void
link_reader_claim(struct link_reader *reader, uint32_t packets)
{
	atomic_store_explicit(&reader->shared->claimed, (uint32_t)reader->read + packets,
			      memory_order_relaxed);
	/* Pairs with link_writer_withdraw(): either it sees the claim, or this sees the notice. */
	atomic_thread_fence(memory_order_seq_cst);
}

/* Whether the pointers of that packet are void, so that a copy just made may be of anything. */
static inline bool
link_reader_was_withdrawn(const struct link_reader *reader, uint64_t packet)
{
	/* Pairs with link_writer_withdraw(): the copy, then the notice. */
	atomic_thread_fence(memory_order_acquire);
	return atomic_load_explicit(&reader->shared->withdrawn, memory_order_relaxed) > packet;
}

/* Gives a loan back; `returned` is its slot's entry in the ring. Any thread may. */
static inline void
link_return_ticket(_Atomic uint8_t *returned, uint8_t ticket)
{
	/* Pairs with link_returned_ticket(): the borrower's writes, then the buffer's reuse. */
	atomic_store_explicit(returned, ticket, memory_order_release);
}

/* Leaves the ring, having counted what the last look saw. False if the sender came first. */
static inline bool
link_reader_settle(struct link_reader *reader)
{
	uint64_t settled = 0;

	/* Pairs with link_writer_settle(), which counts whatever follows that look. */
	return atomic_compare_exchange_strong(&reader->shared->settled, &settled,
					      LINK_SETTLED_BY_RECEIVER | reader->sent);
}

/* ---- These use only the shared memory ---- */

static inline void
link_reader_request(const struct link_reader *reader, uint32_t requests)
{
	atomic_store(&reader->shared->requests, requests);
}

/* Whether the sender has published its last packet. */
static inline bool
link_reader_sender_has_left(const struct link_reader *reader)
{
	/* Pairs with link_writer_settle(): the last head, then the claim. */
	return (atomic_load(&reader->shared->settled) & LINK_SETTLED_BY_SENDER) != 0;
}

/* Asks for one LINK_WAKE. A full fence and a look must follow; see link_writer_naps(). */
static inline void
link_reader_nap(const struct link_reader *reader)
{
	atomic_fetch_add_explicit(&reader->shared->naps, 1, memory_order_relaxed);
}

/* The packets that the sender has dropped for a full queue since `counted`, which it updates. */
static inline uint64_t
link_reader_take_missed(const struct link_reader *reader, uint64_t *counted)
{
	const uint64_t missed = atomic_load(&reader->shared->missed), before = *counted;

	if (missed <= before)
		return 0;
	*counted = missed;
	atomic_store(&reader->shared->missed_counted, missed);
	return missed - before;
}

/* Whether the sender may have been refused for want of bytes. */
static inline bool
link_reader_is_out_of_room(const struct link_reader *reader)
{
	const uint32_t tail = atomic_load_explicit(reader->shared_tail, memory_order_acquire) >> 32;
	const uint32_t head = atomic_load_explicit(reader->shared_head, memory_order_acquire) >> 32;

	return head - tail + (head >= tail ? 0 : reader->size) > reader->size - LINK_NEARLY_FULL;
}

/*
 * A second reader, at the start of the group that the first has reached. Packets before `first`
 * have been read. What it finds is stale, though harmless, if the ring is written meanwhile.
 */
static inline struct link_reader
link_reader_snapshot(const struct link_reader *of, uint32_t *first)
{
	/* The tail first, or it could pass the head. */
	const uint64_t tail = atomic_load_explicit(of->shared_tail, memory_order_acquire);
	const uint64_t head = atomic_load_explicit(of->shared_head, memory_order_acquire);
	struct link_reader reader = {
		.groups = of->groups,
		.size = of->size,
		.marks = of->marks,
		.tail = (uint32_t)(tail >> 32) % of->size & ~(LINK_LINE - 1),
		.head = (uint32_t)(head >> 32) % of->size & ~(LINK_LINE - 1),
		.sent = (uint32_t)head,
		.read = (uint32_t)head - LINK_MAX_GROUP,
	};
	uint32_t packets = 0;

	/* The first may be in the middle of a group, so the numbers come from the head. */
	for (struct link_reader counter = reader; link_reader_open_group(&counter);
	     link_reader_close_group(&counter))
		packets += counter.left;
	reader.read = reader.sent - packets;
	*first = (uint32_t)tail;
	return reader;
}

#endif /* TACK_LINK_READER_H */
