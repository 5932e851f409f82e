/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The mini report of one packet, whatever its form, written and read. This is the definition: loops
 * that are unrolled for one form must agree with it. The caller owns the writer or the reader.
 */

#ifndef TACK_LINK_REPORT_H
#define TACK_LINK_REPORT_H

#include "link_arena.h"
#include "link_reader.h"
#include "link_writer.h"

/* ---- Writing. `hashed` is 1 in a group of LINK_KIND_HASHED, else 0. Counts are of words. ---- */

static inline uint32_t
link_report_inline(uint32_t *words, uint32_t hashed, uint32_t length)
{
	words[0] = length;
	return 1 + hashed;
}

/* For a packet that lies in the Tx queue's spare memory. */
static inline uint32_t
link_report_spare(uint32_t *words, uint32_t hashed, uint32_t length, uint32_t offset)
{
	words[0] = LINK_MINI_SPARE | length;
	words[1 + hashed] = offset;
	return 2 + hashed;
}

/* In a group of LINK_KINDS_TRADED. The nth packet of a ring has slot n, modulo their number. */
static inline uint32_t
link_report_traded(uint32_t *words, uint32_t hashed, uint32_t length, uint32_t buffer,
		   uint32_t offset)
{
	words[0] = length;
	words[1 + hashed] = buffer * LINK_PLACE_OFFSETS + offset;
	return 2 + hashed;
}

struct link_segment {
	uint32_t region;
	uint32_t offset;
	uint32_t length;
	bool more;
};

/* For one segment of a packet that goes by pointer. Only the first has room for a hash. */
static inline uint32_t
link_report_pointer(uint32_t *words, uint32_t hashed, struct link_segment segment)
{
	words[0] = segment.region << LINK_MINI_REGION_SHIFT | LINK_MINI_POINTER |
		   (segment.more ? LINK_MINI_MORE : 0) | segment.length;
	words[1 + hashed] = segment.offset;
	return 2 + hashed;
}

/* Adds a loan to the `count` words of a pointer with one segment, and returns the new count. */
static inline uint32_t
link_report_lend(uint32_t *words, uint32_t count, uint32_t loan)
{
	words[0] |= LINK_MINI_LENT;
	words[count] = loan;
	return count + 1;
}

/* Completes any of those in a group of LINK_KIND_HASHED. */
static inline void
link_report_hash(uint32_t *words, bool has_hash, uint32_t hash)
{
	words[0] |= has_hash ? 0 : LINK_MINI_UNHASHED;
	words[1] = hash;
}

/* A group that is still to be written. */
struct link_group {
	uint32_t packets;
	uint32_t word_count;
	uint32_t inline_bytes; /* with padding */
	uint16_t kinds;
};

/* Begins a group with these kinds and marks. Its first mini report goes at `word_count`. */
static inline struct link_group
link_report_begin_group(uint32_t *words, uint16_t kinds, uint16_t segment_size)
{
	words[0] = segment_size;
	return (struct link_group){ .word_count = (kinds & LINK_KIND_UNCUT) != 0, .kinds = kinds };
}

/*
 * Writes a group's reports at the head, which has room for it, and moves the head on. Returns where
 * its inline packets must go before the head is published.
 */
static inline uint8_t *
link_report_write_group(struct link_writer *writer, const struct link_group *group,
			const uint32_t *words)
{
	const uint32_t report_bytes = link_report_bytes(group->word_count);
	const uint32_t bytes = report_bytes + group->inline_bytes;
	const struct link_report report = { group->packets, group->kinds, report_bytes / LINK_LINE,
					    bytes / LINK_LINE };
	uint8_t *start = writer->groups + writer->head;

	memcpy(start, &report, sizeof(report));
	memcpy(start + sizeof(report), words, group->word_count * sizeof(words[0]));
	link_writer_advance(writer, group->packets, bytes);
	return start + report_bytes;
}

/* ---- Reading ---- */

/* Sender's memory, as mapped here. A control thread sets the size last, and clears it first. */
struct link_import {
	uint8_t *base;
	_Atomic size_t size;
};

/* For a reader that has none of the sender's memory. Nothing writes it. */
extern struct link_import link_no_imports[LINK_MAX_REGIONS];

/* Where a pointer leads, or NULL unless `length` bytes there are mapped. */
static inline uint8_t *
link_resolve(const struct link_import *imports, uint32_t mini, size_t offset, size_t length)
{
	const struct link_import *import = &imports[mini >> LINK_MINI_REGION_SHIFT];
	/* Pairs with the store that sets the size: the base, then the size. */
	const size_t size = atomic_load_explicit(&import->size, memory_order_acquire);

	return link_likely(offset + length <= size && size != 0) ? import->base + offset : NULL;
}

/* The spare memory of a ring's Tx queue, and the reader's way through the copies there. */
struct link_spare {
	const uint8_t *bytes;
	uint32_t size;
	uint32_t next_copy;
	uint64_t copies_of; /* the withdrawal to which `next_copy` belongs */
};

static inline struct link_spare
link_spare_of(const uint8_t *memory, const struct link_layout *layout, uint16_t txq)
{
	return (struct link_spare){ .bytes = memory + link_layout_spare(layout, txq),
				    .size = layout->spare_size };
}

/* A mini report, read and checked. */
struct link_packet {
	uint32_t mini[3]; /* first word, offset and loan of the first segment */
	uint32_t hash;
	bool hashed;
	bool unmapped;
	bool traded; /* it is unmapped until link_report_find_buffer() */
	uint32_t length;
	uint32_t segment_count;
	struct {
		const uint8_t *bytes;
		uint32_t length;
	} segments[LINK_MAX_SEGMENTS];
	const uint32_t *next_word;
	const uint8_t *next_bytes;
};

/* Reads the open group's next one, with LINK_MAX_REGIONS imports. False if it is nonsense. */
bool link_report_decode(const struct link_reader *reader, const struct link_import *imports,
			const struct link_spare *spare, bool lend, struct link_packet *packet);

/* Points a withdrawn packet at its copy, if there is one. */
bool link_report_find_copy(const struct link_reader *reader, struct link_spare *spare,
			   struct link_packet *packet);

/* Points a traded packet into its buffer. False if it is nonsense. */
bool link_report_find_buffer(const struct link_buffers *buffers, struct link_packet *packet);

/* Steps past a decoded packet. */
static inline void
link_report_pass(struct link_reader *reader, const struct link_packet *packet)
{
	reader->word = packet->next_word;
	reader->bytes = packet->next_bytes;
	link_reader_advance(reader, 1);
}

#endif /* TACK_LINK_REPORT_H */
