/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The ring that carries packets from one rank to another in shared memory. One thread writes and
 * one reads, and only the writer stores to the records, so a packet costs one line's transfer.
 *
 * A record starts with a word that holds its own position, so the reader polls the record itself.
 * Slots are half a line: an 8-byte message takes one. A record never wraps; it runs on into spare
 * room behind the ring instead.
 */

#ifndef MSG_RING_H
#define MSG_RING_H

#include "os.h"
#include "wire.h"

#define RING_SLOT 32
#define RING_SIZE (128 << 10)
#define RING_MAX_PAYLOAD (32 << 10)
/* The reader tells how far it is only this often, which must leave room for any record. */
#define RING_REPORT (RING_SIZE / 4)
#define RING_READ_AHEAD 12 /* lines */
#define RING_HELP_SLOTS 8
#define TRAYS 8
#define TRAY_BYTES (64 << 10)
#define TRAY_ROOM (TRAY_BYTES + CACHE_LINE)

struct record {
	_Atomic uint64_t word; /* ring_stamp() of its position << 32 | the payload's size */
	struct header header;
	char payload[];
};

/* The reader writes `consumed` and `emptied`, the writer `bytes` and `trays`, and both `help`. */
struct ring {
	_Alignas(2 * CACHE_LINE) _Atomic uint64_t consumed;
	/* Whether the writer has taken on a part of a long copy; see shm_copy.c. */
	_Alignas(2 * CACHE_LINE) _Atomic uint64_t help[RING_HELP_SLOTS];
	_Alignas(2 * CACHE_LINE) char bytes[RING_SIZE + RING_MAX_PAYLOAD + RING_SLOT];
	/* For the pieces of long messages, and untouched until then; see shm_relay.c. */
	_Alignas(2 * CACHE_LINE) _Atomic uint64_t emptied;
	_Alignas(2 * CACHE_LINE) char trays[TRAYS * TRAY_ROOM];
};

/* Positions count bytes from the start, and never wrap. */
struct ring_writer {
	struct ring *ring;
	uint64_t position;
	uint64_t limit;
	/* Below this, a slot may hold an old payload that could pass for a record. */
	uint64_t dirty_until;
};

struct ring_reader {
	struct ring *ring;
	uint64_t position;
	uint64_t reported;
};

static inline struct record *
ring_record(struct ring *ring, uint64_t position)
{
	return (struct record *)&ring->bytes[position % RING_SIZE];
}

/* Never 0, and it repeats only after many laps, each of which rewrites or dirties every slot. */
static inline uint32_t
ring_stamp(uint64_t position)
{
	return (uint32_t)position | 1;
}

static inline size_t
ring_span(size_t payload_size)
{
	return (sizeof(struct record) + payload_size + RING_SLOT - 1) & ~(size_t)(RING_SLOT - 1);
}

/* The slot behind a record must be free too, since it may need clearing. */
static inline bool
ring_has_room(struct ring_writer *writer, size_t payload_size)
{
	uint64_t next = writer->position + ring_span(payload_size);

	if (likely(next < writer->limit))
		return true;
	/* Acquires the reader's release in ring_consume(): it is done with those bytes. */
	writer->limit =
		atomic_load_explicit(&writer->ring->consumed, memory_order_acquire) + RING_SIZE;
	return next < writer->limit;
}

static inline bool
ring_write(struct ring_writer *writer, struct header header, const void *payload, size_t size)
{
	uint64_t position = writer->position, next = position + ring_span(size);
	struct record *record = ring_record(writer->ring, position);

	if (!ring_has_room(writer, size))
		return false;
	if (next < writer->dirty_until)
		atomic_store_explicit(&ring_record(writer->ring, next)->word, 0,
				      memory_order_relaxed);
	if (next - position > RING_SLOT)
		writer->dirty_until = next + RING_SIZE;
	writer->position = next;
	copy_bytes(record->payload, payload, size);
	record->header = header;
	/* Releases the record, and the cleared slot, to ring_peek(). */
	atomic_store_explicit(&record->word, (uint64_t)ring_stamp(position) << 32 | size,
			      memory_order_release);
	return true;
}

/* Describes the next packet, if there is one. Its size is the writer's claim: check it. */
static inline bool
ring_peek(const struct ring_reader *reader, struct packet *packet)
{
	struct record *record = ring_record(reader->ring, reader->position);
	uint64_t word = atomic_load_explicit(&record->word, memory_order_acquire);

	if (word >> 32 != ring_stamp(reader->position))
		return false;
	packet->size = (uint32_t)word;
	packet->header = record->header;
	packet->payload = record->payload;
	/* Keeps the compiler from reading the shared header again, after it has been checked. */
	atomic_signal_fence(memory_order_seq_cst);
	return true;
}

/* For a train of packets. A record's place depends on the last, so the CPU cannot look ahead. */
static inline void
ring_read_ahead(const struct ring_reader *reader, bool starting)
{
	for (int line = starting ? 1 : RING_READ_AHEAD; line <= RING_READ_AHEAD; line++)
		__builtin_prefetch(ring_record(reader->ring, reader->position + line * CACHE_LINE));
}

/* True if the writer now has more room, and should be woken. */
static inline bool
ring_consume(struct ring_reader *reader, size_t payload_size)
{
	reader->position += ring_span(payload_size);
	if (likely(reader->position - reader->reported < RING_REPORT))
		return false;
	reader->reported = reader->position;
	atomic_store_explicit(&reader->ring->consumed, reader->position, memory_order_release);
	return true;
}

#endif /* MSG_RING_H */
