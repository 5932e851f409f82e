/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Reads packets where they lie in the peer's rings. For the thread that has the link. */

#include <link_copy.h>

#include "end.h"
#include "frame.h"

/* Bytes of a burst's packets that are fetched before the caller gets to them. */
#define FETCH_BYTES 4096u

/* Takes packets of the open group until one is not inline, or is nonsense. */
static LINK_INLINE uint32_t
take_inline(struct tack_link *link, struct link_reader *reader, struct tack_link_packet *packets,
	    uint32_t count, const bool uniform)
{
	const uint32_t longest = link_reader_longest(reader), same = reader->length;
	const uint8_t *bytes = reader->bytes, *const end = reader->end;
	const uint32_t *word = reader->word;
	uint32_t i, total = 0;

	for (i = 0; i < count; i++) {
		const uint32_t length = uniform ? same : link_read_word(word);

		if (link_unlikely(length - 1 >= longest || length > (size_t)(end - bytes)))
			break;
		word += !uniform;
		packets[i] = (struct tack_link_packet){ .data = bytes, .length = length };
		/* fetch_ahead() has covered a burst of the shortest. */
		if (!uniform || same > LINK_LINE)
			link_prefetch((uintptr_t)bytes);
		bytes += LINK_LINES(length);
		total += length;
	}
	reader->word = word;
	reader->bytes = bytes;
	link->stats.rx_bytes += total;
	return i;
}

/* Such as a packet that a stopping sender has put in its spare memory. */
static bool
take_any(struct tack_link *link, struct end_ring *ring, struct tack_link_packet *packet)
{
	struct link_packet found;

	if (!link_report_decode(&ring->reader, link_no_imports, &ring->spare, false, &found) ||
	    found.unmapped)
		return false;
	*packet = (struct tack_link_packet){ .data = found.segments[0].bytes,
					     .length = found.length };
	link->stats.rx_bytes += found.length;
	link_report_pass(&ring->reader, &found);
	return true;
}

/* False if the packet cannot have the checksum that is said to be undone. */
static bool
mark(const struct link_reader *reader, struct tack_link_packet *packet)
{
	const uint16_t kinds = reader->kinds;
	struct frame_headers headers;

	packet->flags = (kinds & LINK_KIND_IP_GOOD) != 0 ? TACK_LINK_IP_CHECKSUM_GOOD : 0;
	if ((kinds & LINK_MARKS_UNDONE) == 0) {
		packet->flags |= (kinds & LINK_KIND_L4_GOOD) != 0 ? TACK_LINK_CHECKSUM_GOOD : 0;
		return true;
	}
	if (!frame_find_headers(packet->data, packet->length, &headers) ||
	    headers.checksum_offset == 0)
		return false;
	packet->flags |= TACK_LINK_CHECKSUM_UNDONE;
	packet->checksum_start = headers.transport;
	packet->checksum_offset = headers.checksum_offset;
	packet->ipv6 = headers.ipv6;
	if ((kinds & LINK_KIND_UNCUT) == 0)
		return true;
	packet->segment_size = reader->segment_size;
	return headers.checksum_offset == FRAME_TCP_CHECKSUM;
}

/* Returns how many remain. */
static uint32_t
mark_all(struct tack_link *link, const struct link_reader *reader, struct tack_link_packet *packets,
	 uint32_t count)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < count; i++) {
		if (mark(reader, &packets[i]))
			packets[kept++] = packets[i];
		else
			link->stats.rx_bytes -= packets[i].length;
	}
	link->stats.rx_bad_drops += count - kept;
	return kept;
}

/* Takes up to `most` of the open group. Returns how many it delivers, or -1 for nonsense. */
static inline int
take_some(struct tack_link *link, struct end_ring *ring, struct tack_link_packet *packets,
	  uint32_t most)
{
	struct link_reader *reader = &ring->reader;
	const uint16_t form =
		reader->kinds & (LINK_KIND_UNIFORM | LINK_KIND_HASHED | LINK_KIND_POINTERS);
	uint32_t count = link_min(most, reader->left);

	count = form == LINK_KIND_UNIFORM ? take_inline(link, reader, packets, count, true)
		: form == 0		  ? take_inline(link, reader, packets, count, false)
					  : 0;
	if (link_likely(count != 0))
		link_reader_advance(reader, count);
	else if (take_any(link, ring, packets))
		count = 1;
	else
		return -1;
	if (link_unlikely((reader->kinds & (LINK_MARKS_GOOD | LINK_MARKS_UNDONE)) != 0))
		count = mark_all(link, reader, packets, count);
	return (int)count;
}

/* The lines that follow, as far as they have been written. */
static inline void
fetch_ahead(const struct link_reader *reader)
{
	const uint32_t from =
		reader->left == 0 ? reader->tail : (uint32_t)(reader->bytes - reader->groups);
	const uint32_t bytes = link_min(
		link_min(link_reader_bytes_after(reader, from), FETCH_BYTES), reader->size - from);

	for (uint32_t at = 0; at < bytes; at += LINK_LINE)
		link_prefetch((uintptr_t)reader->groups + from + at);
}

static inline uint32_t
receive_ring(struct tack_link *link, struct end_inbound *inbound, struct end_ring *ring,
	     struct tack_link_packet *packets, uint32_t count)
{
	struct link_reader *reader = &ring->reader;
	/* The sender's line is read only when the last view of it runs short. */
	bool sound = link_reader_ready(reader) >= count || link_reader_look(reader);
	uint32_t got = 0;

	if (sound && link_reader_is_empty(reader))
		return 0;
	link->held = inbound;
	link->held_rings |= UINT64_C(1) << (ring - inbound->rings);
	while (sound && got < count) {
		int taken;

		if (reader->left == 0 && !link_reader_open_group(reader)) {
			sound = link_reader_is_empty(reader);
			break;
		}
		taken = take_some(link, ring, packets + got, count - got);
		sound = taken >= 0;
		got += sound ? (uint32_t)taken : 0;
	}
	if (link_likely(sound))
		fetch_ahead(reader);
	else
		end_ring_break(link, inbound, ring);
	return got;
}

/* Each look at an empty ring takes its head's line from the sender, which must get it back. */
static inline void
relax(void)
{
#ifdef __SSE2__
	_mm_pause();
	_mm_pause();
#endif
}

void
tack_link_release(struct tack_link *link)
{
	for (; link->held_rings != 0; link->held_rings &= link->held_rings - 1)
		link_reader_publish(&link->held->rings[__builtin_ctzll(link->held_rings)].reader);
	link->held = NULL;
}

unsigned int
tack_link_receive(struct tack_link *link, struct tack_link_packet *packets, unsigned int count)
{
	uint32_t got = 0;

	for (struct end_inbound *inbound = link->inbounds;
	     inbound != NULL && got == 0 && count != 0; inbound = inbound->next) {
		const uint16_t rings = inbound->layout.txq_count;

		tack_link_release(link);
		for (uint16_t i = 0; i < rings && got < count; i++) {
			struct end_ring *ring = &inbound->rings[inbound->turn];

			inbound->turn = inbound->turn + 1 == rings ? 0 : inbound->turn + 1;
			got += receive_ring(link, inbound, ring, packets + got, count - got);
		}
	}
	if (got == 0) {
		tack_link_release(link);
		relax();
	} else {
		link->patience = 0;
	}
	link->stats.rx_packets += got;
	return got;
}
