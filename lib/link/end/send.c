/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Writes packets into the ring to the peer. For the thread that has the link. */

#include <errno.h>

#include <link_copy.h>

#include "end.h"
#include "frame.h"

#define ALL_FLAGS (TACK_LINK_CHECKSUM_GOOD | TACK_LINK_IP_CHECKSUM_GOOD | TACK_LINK_CHECKSUM_UNDONE)
#define MOST_FRAMES END_DESCRIPTORS
/* How far ahead of its plain stores the sender claims the ring's lines. */
#define CLAIM_AHEAD 2048u
/* Bytes of packets after which a group ends, so that the peer need not wait for more. */
#define GROUP_BYTES (64u << 10)

/* How a packet goes: as it is, with the marks in the low bits, or in one of these ways. */
enum {
	WAY_BAD = 1 << 16,
	WAY_FINISHED,
	WAY_CUT,
};

static uint32_t
way_of_undone(const struct end_outbound *outbound, const struct tack_link_packet *packet)
{
	const uint16_t ip =
		(packet->flags & TACK_LINK_IP_CHECKSUM_GOOD) != 0 ? LINK_KIND_IP_GOOD : 0;
	const uint16_t marks = LINK_KIND_L4_UNDONE | (ip & outbound->marks);
	struct frame_headers headers;
	struct frame_cut cut;
	bool taken;

	if (packet->checksum_start + packet->checksum_offset + sizeof(uint16_t) > packet->length)
		return WAY_BAD;
	taken = (outbound->marks & LINK_KIND_L4_UNDONE) != 0 &&
		frame_find_headers(packet->data, packet->length, &headers) && headers.plain &&
		headers.transport == packet->checksum_start && headers.checksum_offset != 0 &&
		headers.checksum_offset == packet->checksum_offset;
	if (packet->segment_size == 0)
		return taken ? marks : WAY_FINISHED;
	if (!frame_plan_cut(packet, &cut) || cut.frames > MOST_FRAMES)
		return WAY_BAD;
	return taken && packet->length <= outbound->longest_uncut ? marks | LINK_KIND_UNCUT
								  : WAY_CUT;
}

static uint32_t
way_of_unusual(const struct end_outbound *outbound, const struct tack_link_packet *packet)
{
	const uint32_t longest = packet->segment_size != 0 ? TACK_LINK_MAX_UNCUT : LINK_MAX_FRAME;
	const uint16_t flags = packet->flags;

	if (packet->length - 1 >= longest || (flags & ~ALL_FLAGS) != 0)
		return WAY_BAD;
	if ((flags & TACK_LINK_CHECKSUM_UNDONE) != 0)
		return way_of_undone(outbound, packet);
	if (packet->segment_size != 0)
		return WAY_BAD;
	if ((flags & TACK_LINK_CHECKSUM_GOOD) == 0)
		return 0;
	return outbound->marks &
	       ((flags & TACK_LINK_IP_CHECKSUM_GOOD) != 0 ? LINK_MARKS_GOOD : LINK_KIND_L4_GOOD);
}

static inline uint32_t
way_of(const struct end_outbound *outbound, const struct tack_link_packet *packet)
{
	if (link_likely((packet->flags | packet->segment_size) == 0 &&
			packet->length - 1 < LINK_MAX_FRAME))
		return 0;
	return way_of_unusual(outbound, packet);
}

/* Whether the ring has room, even if its end comes in the way of a group of `longest` bytes. */
static inline bool
fits(const struct link_writer *writer, uint32_t packets, uint32_t bytes, uint32_t longest)
{
	return link_writer_in_flight(writer) + packets <= writer->depth &&
	       (bytes <= link_writer_group_room(writer) ||
		bytes + link_min(longest, writer->size - writer->head) <= link_writer_room(writer));
}

/* It reads the receiver's line only when the last view of it runs short. */
static inline bool
find_room(struct end_outbound *outbound, uint32_t packets, uint32_t bytes, uint32_t longest)
{
	if (link_likely(fits(&outbound->writer, packets, bytes, longest)))
		return true;
	outbound->broken |= !link_writer_look(&outbound->writer);
	return fits(&outbound->writer, packets, bytes, longest);
}

static inline void
pass_end(struct link_writer *writer, uint32_t bytes)
{
	if (link_unlikely(bytes > writer->size - writer->head))
		link_writer_write_empty_group(writer, writer->size - writer->head);
}

/* The caller's bytes end where they end, and the peer must see only zeroes after them. */
static LINK_INLINE void
copy_packet(uint8_t *to, const uint8_t *from, uint32_t length, const bool stream)
{
	const size_t whole = length & ~(LINK_LINE - 1);

	link_write_lines(to, from, whole, CLAIM_AHEAD, stream);
	if (whole != length) {
		alignas(LINK_LINE) uint8_t aside[LINK_LINE];
		uint8_t *line = stream ? aside : to + whole;

		if (!stream)
			link_prefetch_to_write(to + CLAIM_AHEAD + whole);
		memset(line, 0, LINK_LINE);
		memcpy(line, from + whole, length - whole);
		if (stream)
			link_copy_line(to + whole, aside, true);
	}
}

/* Packets that go in one group. */
struct run {
	const struct tack_link_packet *packets;
	uint32_t count;
	uint32_t bytes; /* with padding */
	uint16_t kinds;
};

static inline uint32_t
report_bytes(const struct run *run)
{
	return link_report_bytes(((run->kinds & LINK_KIND_UNCUT) != 0) +
				 ((run->kinds & LINK_KIND_UNIFORM) != 0 ? 1 : run->count));
}

static inline struct run
find_run(const struct end_outbound *outbound, const struct tack_link_packet *packets, uint32_t most,
	 uint32_t way)
{
	struct run run = { packets, 1, LINK_LINES(packets[0].length), way };
	uint32_t differences = 0;

	for (; run.count < most && run.bytes < GROUP_BYTES; run.count++) {
		const struct tack_link_packet *packet = &packets[run.count];

		if (way_of(outbound, packet) != way ||
		    packet->segment_size != packets[0].segment_size)
			break;
		differences |= packet->length ^ packets[0].length;
		run.bytes += LINK_LINES(packet->length);
	}
	run.kinds |= differences == 0 ? LINK_KIND_UNIFORM : 0;
	return run;
}

/* Streaming needs whole lines, so the reports are built aside. */
static LINK_INLINE void
write_run(struct tack_link *link, const struct run *run, const bool stream)
{
	struct link_writer *writer = &link->sending->writer;
	const uint32_t head = report_bytes(run), bytes = head + run->bytes;
	uint8_t *const group = writer->groups + writer->head, *to = group + head;
	union {
		struct {
			struct link_report full;
			uint32_t words[1 + LINK_MAX_GROUP];
		};
		uint8_t bytes[LINK_LINES(sizeof(uint32_t) * LINK_MAX_GROUP) + LINK_LINE];
	} reports;
	uint32_t *word = reports.words, total = 0;

	memset(reports.bytes + head - LINK_LINE, 0, LINK_LINE);
	reports.full =
		(struct link_report){ run->count, run->kinds | (stream ? LINK_KIND_STREAMED : 0),
				      head / LINK_LINE, bytes / LINK_LINE };
	if ((run->kinds & LINK_KIND_UNCUT) != 0)
		*word++ = run->packets[0].segment_size;
	for (uint32_t i = 0; i < ((run->kinds & LINK_KIND_UNIFORM) != 0 ? 1 : run->count); i++)
		*word++ = run->packets[i].length;
	link_write_few_lines(group, reports.bytes, head, CLAIM_AHEAD, stream);
	for (const struct tack_link_packet *packet = run->packets, *end = packet + run->count;
	     packet < end; packet++) {
		const uint32_t length = packet->length;

		copy_packet(to, packet->data, length, stream);
		to += LINK_LINES(length);
		total += length;
	}
	if (stream)
		link_stream_fence();
	link_writer_advance(writer, run->count, bytes);
	link->stats.tx_packets += run->count;
	link->stats.tx_bytes += total;
}

static inline uint32_t
send_run(struct tack_link *link, const struct tack_link_packet *packets, uint32_t most,
	 uint32_t way)
{
	struct end_outbound *outbound = link->sending;
	struct link_writer *writer = &outbound->writer;
	struct run run = find_run(outbound, packets, most, way);
	uint32_t bytes = report_bytes(&run) + run.bytes;

	if (link_unlikely(!find_room(outbound, run.count, bytes, bytes))) {
		do {
			run.bytes -= LINK_LINES(packets[--run.count].length);
			bytes = report_bytes(&run) + run.bytes;
		} while (run.count != 0 && !fits(writer, run.count, bytes, bytes));
		if (run.count == 0)
			return 0;
	}
	pass_end(writer, bytes);
	if (outbound->pace.stream)
		write_run(link, &run, true);
	else
		write_run(link, &run, false);
	return run.count;
}

/* Writes a group of one frame, for which there is room. Returns where its bytes must go. */
static uint8_t *
place_frame(struct tack_link *link, uint32_t length)
{
	const struct link_group group = { .packets = 1,
					  .word_count = 1,
					  .inline_bytes = LINK_LINES(length) };
	struct link_writer *writer = &link->sending->writer;
	uint8_t *to;

	pass_end(writer, LINK_LINE + group.inline_bytes);
	to = link_report_write_group(writer, &group, &length);
	memset(to + length, 0, group.inline_bytes - length);
	link->stats.tx_packets++;
	link->stats.tx_bytes += length;
	return to;
}

static uint32_t
send_finished(struct tack_link *link, const struct tack_link_packet *packet)
{
	const uint32_t bytes = LINK_LINE + LINK_LINES(packet->length);

	if (!find_room(link->sending, 1, bytes, bytes))
		return 0;
	frame_finish(memcpy(place_frame(link, packet->length), packet->data, packet->length),
		     packet);
	return 1;
}

/* All of its frames or none, so that nothing is left over between calls. */
static uint32_t
send_cut(struct tack_link *link, const struct tack_link_packet *packet)
{
	struct frame_cut cut;
	/* The bytes may be a peer's, and so may have changed. */
	const bool sound = frame_plan_cut(packet, &cut) && cut.frames <= MOST_FRAMES;
	const uint32_t each = sound ? LINK_LINE + LINK_LINES(frame_cut_length(&cut, 0)) : 0;

	if (!sound || (cut.frames + 2) * each > link->sending->writer.size) {
		link->stats.tx_bad_drops++;
		return 1;
	}
	if (!find_room(link->sending, cut.frames, cut.frames * each, each))
		return 0;
	for (uint32_t i = 0; i < cut.frames; i++)
		frame_cut(place_frame(link, frame_cut_length(&cut, i)), &cut, i);
	return 1;
}

/* Returns how many packets it has dealt with, which is 0 if the ring is full. */
static inline uint32_t
send_some(struct tack_link *link, const struct tack_link_packet *packets, uint32_t most)
{
	const uint32_t way = way_of(link->sending, packets);

	if (link_likely(way < WAY_BAD))
		return send_run(link, packets, most, way);
	if (way == WAY_FINISHED)
		return send_finished(link, packets);
	if (way == WAY_CUT)
		return send_cut(link, packets);
	link->stats.tx_bad_drops++;
	return 1;
}

static void
wake_peer(struct tack_link *link)
{
	struct end_outbound *outbound = link->sending;
	const uint32_t naps = link_writer_naps(&outbound->writer);
	struct link_message message;

	if (naps == outbound->naps)
		return;
	message.type = LINK_WAKE;
	message.rxq = 0;
	if (link_message_send(link->handshake.socket, &message, NULL, 0) != -EAGAIN)
		outbound->naps = naps;
}

static unsigned int
meet_full_ring(struct tack_link *link, unsigned int count)
{
	struct end_outbound *outbound = link->sending;

	outbound->pace.refused = true;
	if (!outbound->lossy)
		return 0;
	link_writer_add_missed(&outbound->writer, count);
	link->stats.tx_full_drops += count;
	return count;
}

unsigned int
tack_link_send(struct tack_link *link, const struct tack_link_packet *packets, unsigned int count)
{
	struct end_outbound *outbound = link->sending;
	unsigned int done = 0;
	uint32_t requests, most;

	if (link_unlikely(outbound == NULL))
		return 0;
	requests = link_writer_requests(&outbound->writer);
	if (link_unlikely((requests & LINK_REQUEST_STOPPED) != 0)) {
		link->stats.tx_stopped_drops += count;
		return count;
	}
	most = (requests & LINK_REQUEST_FULL_REPORTS) != 0 ? 1 : LINK_MAX_GROUP;
	while (done < count) {
		const uint32_t taken =
			send_some(link, packets + done, link_min(count - done, most));

		if (taken == 0)
			break;
		done += taken;
		if (link_unlikely(link->captured))
			link_capture_unpublished(&link->capture.queues[0], &outbound->writer,
						 &(struct link_capture_source){ 0 });
		link_writer_publish(&outbound->writer);
	}
	if (done != 0) {
		link->patience = 0;
		if (outbound->wakes)
			wake_peer(link);
	}
	outbound->pace.until_look -= (int32_t)link_min(done + 1, END_PACE_STEP);
	if (link_unlikely(outbound->pace.until_look <= 0))
		end_pace_look(&outbound->pace, outbound->writer.depth, link->stats.tx_packets,
			      link->stats.tx_bytes);
	if (link_unlikely(done < count))
		done += meet_full_ring(link, count - done);
	link->refused = done < count;
	return done;
}
