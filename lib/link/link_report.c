/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Reads and checks the report of one packet. For the thread that has the reader. */

#include <stddef.h>

#include "link_report.h"

struct link_import link_no_imports[LINK_MAX_REGIONS];

static bool
decode_pointers(const struct link_reader *reader, const struct link_import *imports, bool lend,
		struct link_packet *packet)
{
	for (uint32_t mini = packet->mini[0];; mini = link_read_word(packet->next_word++)) {
		const uint32_t i = packet->segment_count++, length = mini & LINK_MINI_LENGTH;
		const uint32_t offset = link_read_word(packet->next_word++);

		if (i == LINK_MAX_SEGMENTS || (const uint8_t *)packet->next_word > reader->end)
			return false;
		if (i == 0)
			packet->mini[1] = offset;
		packet->segments[i].bytes = link_resolve(imports, mini, offset, length);
		packet->segments[i].length = length;
		packet->unmapped |= packet->segments[i].bytes == NULL;
		packet->length += length;
		if ((mini & LINK_MINI_MORE) == 0)
			break;
	}
	if ((packet->mini[0] & LINK_MINI_LENT) == 0)
		return true;
	packet->mini[2] = link_read_word(packet->next_word++);
	return lend && packet->segment_count == 1 && packet->length <= LINK_MAX_FRAME;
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
link_report_decode(const struct link_reader *reader, const struct link_import *imports,
		   const struct link_spare *spare, bool lend, struct link_packet *packet)
{
	const uint32_t *word = reader->word;
	const uint32_t mini =
		(reader->kinds & LINK_KIND_UNIFORM) != 0 ? reader->length : link_read_word(word++);
	const bool has_hash = (reader->kinds & LINK_KIND_HASHED) != 0;

	memset(packet, 0, offsetof(struct link_packet, segments));
	packet->mini[0] = mini;
	packet->hashed = has_hash && (mini & LINK_MINI_UNHASHED) == 0;
	packet->hash = packet->hashed ? link_read_word(word) : 0;
	packet->next_word = word + has_hash;
	packet->next_bytes = reader->bytes;
	if (link_reader_is_trading(reader)) {
		packet->mini[1] = link_read_word(packet->next_word++);
		packet->length = mini & ~LINK_MINI_UNHASHED;
		packet->traded = packet->unmapped = true;
	} else if ((mini & LINK_MINI_POINTER) != 0) {
		if (!decode_pointers(reader, imports, lend, packet))
			return false;
	} else if ((mini & LINK_MINI_SPARE) != 0) {
		const uint32_t offset = link_read_word(packet->next_word++);

		packet->length = mini & ~(LINK_MINI_UNHASHED | LINK_MINI_SPARE);
		if ((uint64_t)offset + packet->length > spare->size)
			return false;
		lies_at(packet, spare->bytes + offset);
	} else {
		packet->length = mini & ~LINK_MINI_UNHASHED;
		if (packet->length > (size_t)(reader->end - reader->bytes))
			return false;
		lies_at(packet, reader->bytes);
		packet->next_bytes += LINK_LINES(packet->length);
	}
	return packet->length != 0 && packet->length <= link_reader_longest(reader) &&
	       (const uint8_t *)packet->next_word <= reader->end;
}

bool
link_report_find_buffer(const struct link_buffers *buffers, struct link_packet *packet)
{
	const struct link_place place = link_place_of(packet->mini[1]);

	if (place.offset + packet->length > buffers->size)
		return false;
	lies_at(packet, link_buffer(buffers, place.buffer) + place.offset);
	return true;
}

bool
link_report_find_copy(const struct link_reader *reader, struct link_spare *spare,
		      struct link_packet *packet)
{
	/* Pairs with link_post_withdrawal(): the notice, then the copies. */
	const uint64_t withdrawn =
		atomic_load_explicit(&reader->shared->withdrawn, memory_order_acquire);
	const uint64_t copies = atomic_load_explicit(&reader->shared->copies, memory_order_relaxed);
	const uint32_t end = link_min((uint32_t)(copies >> 32), spare->size);

	if (spare->copies_of != withdrawn)
		spare->next_copy = (uint32_t)copies & ~(LINK_LINE - 1);
	spare->copies_of = withdrawn;
	while (spare->next_copy < end) {
		const struct link_copy *copy = (const void *)(spare->bytes + spare->next_copy);
		const int32_t ahead =
			(int32_t)(link_read_word(&copy->packet) - (uint32_t)reader->read);
		const uint32_t length = link_read_word(&copy->length);

		if (ahead > 0 || length > LINK_MAX_UNCUT ||
		    LINK_COPY_SIZE(length) > end - spare->next_copy)
			break;
		if (ahead == 0) {
			lies_at(packet, copy->bytes);
			return length == packet->length;
		}
		spare->next_copy += LINK_COPY_SIZE(length);
	}
	return false;
}
