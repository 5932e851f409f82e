/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Checks one send WQE and turns it into frames, with the checksum, VLAN and TSO offloads.
 * wqe_execute() needs the lock; wqe_survey() only reads the ring, and is safe in a signal handler.
 */
#include <netinet/in.h>
#include <string.h>

#include "model.h"

#define INLINE_HEADER_AT offsetof(struct send_wqe, inline_bytes)
#define MAX_TSO_HEADER 256

/* A WQE's data segments, and the packet being made of them. */
struct cursor {
	const struct object *qp;
	const struct send_wqe *wqe;
	const uint8_t *at, *end;
	uint8_t *bytes; /* NULL if they are not wanted */
	uint32_t length, limit, inlined, pointers;
};

#define REFUSE(cursor, syndrome, format, ...)                                                      \
	(violation((cursor)->qp, "WQE %u: " format, (cursor)->qp->queue.sq.consumed,               \
		   ##__VA_ARGS__),                                                                 \
	 (syndrome))
#define MALFORMED(cursor, ...) REFUSE(cursor, SYNDROME_OPERATION, __VA_ARGS__)

static uint8_t
opcode_of(const struct send_wqe *wqe)
{
	return be32toh(wqe->index_opcode);
}

static uint32_t
size_of(const struct send_wqe *wqe)
{
	return (be32toh(wqe->qpn_segments) & MAX_SEGMENTS) * SEGMENT_SIZE;
}

static bool
inserts_vlan(const struct send_wqe *wqe)
{
	return (be16toh(wqe->inline_length) & INSERT_VLAN) != 0;
}

static uint32_t
header_length(const struct send_wqe *wqe)
{
	return inserts_vlan(wqe) ? 0 : be16toh(wqe->inline_length);
}

static uint32_t
whole_segments(uint32_t bytes)
{
	return DIV_UP(bytes, SEGMENT_SIZE) * SEGMENT_SIZE;
}

static uint32_t
segment_size(uint32_t length_word)
{
	if ((length_word & SEGMENT_INLINE) == 0)
		return SEGMENT_SIZE;
	return whole_segments(sizeof(length_word) + (length_word & ~SEGMENT_INLINE));
}

void
wqe_survey(const struct ring *sq, uint16_t index, struct demand *demand)
{
	uint32_t mask = sq->size * BLOCK_SIZE - 1, start = index * BLOCK_SIZE & mask;
	const struct send_wqe *wqe = (const void *)(sq->base + start);
	uint32_t size = size_of(wqe), header = header_length(wqe), segments = 0;

	*demand = (struct demand){ .blocks = MAX(DIV_UP(size, BLOCK_SIZE), 1) };
	if (opcode_of(wqe) == OPCODE_NOP)
		return;
	demand->inline_bytes = header;
	for (uint32_t at = whole_segments(INLINE_HEADER_AT + header); at < size; segments++) {
		uint32_t word = be32toh(*(const uint32_t *)(sq->base + ((start + at) & mask)));
		uint32_t length = MIN(word & ~SEGMENT_INLINE, MAX_TSO);

		if ((word & SEGMENT_INLINE) != 0) {
			demand->inline_bytes += length;
		} else {
			demand->read_bytes += length;
			demand->reads += DIV_UP(length, READ_REQUEST_SIZE);
			demand->read_completions += DIV_UP(length, READ_COMPLETION_SIZE);
		}
		at += segment_size(word);
	}
	demand->packets = opcode_of(wqe) == OPCODE_EMPW ? segments : 1;
	demand->wire_bytes = demand->inline_bytes + demand->read_bytes;
	if (opcode_of(wqe) == OPCODE_TSO && wqe->mss != 0 && demand->wire_bytes > header) {
		demand->packets = DIV_UP(demand->wire_bytes - header, be16toh(wqe->mss));
		demand->wire_bytes += (demand->packets - 1) * header;
	}
}

static void
append(struct cursor *c, const uint8_t *from, uint32_t length)
{
	if (c->bytes != NULL)
		memcpy(c->bytes + c->length, from, length);
	c->length += length;
}

/* Appends one data segment, inline or pointer, to the packet. */
static uint8_t
gather(struct cursor *c)
{
	const struct segment *segment = (const void *)c->at;
	uint32_t word = be32toh(segment->length), length = word & ~SEGMENT_INLINE;
	const uint8_t *from = c->at + sizeof(word);

	if (length == 0)
		return REFUSE(c, SYNDROME_LENGTH, "a segment of length 0");
	if (length > c->limit - c->length)
		return REFUSE(c, SYNDROME_LENGTH, "a packet of more than %u bytes", c->limit);
	if (segment_size(word) > c->end - c->at)
		return MALFORMED(c, "%u inline bytes run past its end", length);
	c->at += segment_size(word);
	if ((word & SEGMENT_INLINE) != 0) {
		c->inlined++;
	} else {
		c->pointers++;
		from = memory_translate(c->qp, segment, false);
		if (from == NULL)
			return SYNDROME_PROTECTION;
	}
	append(c, from, length);
	return SYNDROME_NONE;
}

/* There must be room for a tag in front of the bytes. */
static uint8_t
transmit(const struct cursor *c, uint8_t *bytes, uint32_t length)
{
	struct packet packet, inner;

	if (length < ETH_HLEN)
		return REFUSE(c, SYNDROME_LENGTH, "a packet of only %u bytes", length);
	if (bytes != NULL && c->wqe->checksums != 0) {
		packet_parse(&packet, bytes, length);
		if ((c->wqe->checksums & CHECKSUM_INNER) != 0 &&
		    packet_inner(&packet, &inner) != 0) {
			/* The inner bits lie two below the outer. */
			packet_checksum(&inner, (c->wqe->checksums & CHECKSUM_INNER) << 2);
			counters_of(c->qp)->tx_inner_sums++;
		}
		packet_checksum(&packet, c->wqe->checksums);
	}
	if (inserts_vlan(c->wqe)) {
		const uint8_t tag[] = { ETH_P_8021Q >> 8, ETH_P_8021Q & 0xff,
					c->wqe->inline_bytes[0], c->wqe->inline_bytes[1] };

		length += VLAN_SIZE;
		if (bytes != NULL) {
			bytes = memmove(bytes - VLAN_SIZE, bytes, ADDRESSES_SIZE);
			memcpy(bytes + ADDRESSES_SIZE, tag, VLAN_SIZE);
		}
	}
	cable_send(c->qp->context->function, state->settings.sink ? NULL : bytes, length);
	return SYNDROME_NONE;
}

static uint8_t
transmit_segments(const struct cursor *c)
{
	static uint8_t frame[MAX_FRAME];
	uint32_t header = header_length(c->wqe), mss = be16toh(c->wqe->mss);
	uint32_t payload = c->length - header, offset = 0, index = 0, inner_at;
	bool tunnel = (c->wqe->checksums & CHECKSUM_INNER_L4) != 0;
	struct packet outer, packet;

	if (mss == 0 || header + mss > MAX_FRAME)
		return MALFORMED(c, "TSO with an MSS of %u", mss);
	if (header < ETH_HLEN || header > MAX_TSO_HEADER)
		return MALFORMED(c, "TSO with %u bytes of inline headers", header);
	packet_parse(&outer, c->bytes, header);
	packet = outer;
	if (tunnel && packet_inner(&outer, &packet) == 0)
		return MALFORMED(c, "TSO in a tunnel that this card does not know");
	inner_at = packet.bytes - c->bytes;
	if (packet.fields.protocol != IPPROTO_TCP || inner_at + packet.payload != header)
		return MALFORMED(c, "TSO needs exactly the headers up to TCP's inline");
	outer.bytes = frame;
	packet.bytes = frame + inner_at;
	do {
		uint32_t n = MIN(mss, payload - offset);

		memcpy(frame, c->bytes, header);
		memcpy(frame + header, c->bytes + header + offset, n);
		outer.length = header + n;
		packet.length = outer.length - inner_at;
		if (tunnel)
			packet_resize(&outer, index);
		packet_resegment(&packet, index++, offset, offset + n == payload);
		transmit(c, frame, outer.length);
		offset += n;
	} while (offset < payload);
	return SYNDROME_NONE;
}

static uint8_t
execute_single(struct cursor *c)
{
	struct counters *count = counters_of(c->qp);
	uint32_t header = header_length(c->wqe);
	uint8_t syndrome = SYNDROME_NONE;

	if (state->settings.min_inline && header < MIN_INLINE_L2 && c->at < c->end)
		return MALFORMED(c, "%u bytes inline, where this card needs %u", header,
				 MIN_INLINE_L2);
	append(c, c->wqe->inline_bytes, header);
	while (syndrome == SYNDROME_NONE && c->at < c->end)
		syndrome = gather(c);
	if (syndrome != SYNDROME_NONE)
		return syndrome;
	if (opcode_of(c->wqe) == OPCODE_TSO) {
		count->tso_wqes++;
		return transmit_segments(c);
	}
	if (c->pointers == 0)
		count->send_inline++;
	else if (header + c->inlined == 0)
		count->send_pointer++;
	else
		count->send_both++;
	return transmit(c, c->bytes, c->length);
}

static uint8_t
execute_multiple(struct cursor *c)
{
	struct counters *count = counters_of(c->qp);
	uint8_t syndrome = SYNDROME_NONE;

	if (state->settings.no_empw || state->settings.min_inline)
		return MALFORMED(c, "eMPW, which this card does not offer");
	if (c->wqe->inline_length != 0)
		return MALFORMED(c, "eMPW with an inline header or a VLAN tag");
	if (c->at == c->end)
		return MALFORMED(c, "eMPW with no packet");
	for (; syndrome == SYNDROME_NONE && c->at < c->end; c->length = 0) {
		syndrome = gather(c);
		if (syndrome == SYNDROME_NONE)
			syndrome = transmit(c, c->bytes, c->length);
	}
	count->empw_wqes++;
	count->empw_mixed_wqes += c->inlined > 0 && c->pointers > 0;
	count->empw_inline += c->inlined;
	count->empw_pointer += c->pointers;
	return syndrome;
}

static uint8_t
check_control(const struct cursor *c)
{
	uint32_t word = be32toh(c->wqe->index_opcode), qpn = be32toh(c->wqe->qpn_segments) >> 8;
	uint8_t opcode = opcode_of(c->wqe), segments = be32toh(c->wqe->qpn_segments);

	if ((uint16_t)(word >> 8) != c->qp->queue.sq.consumed)
		return MALFORMED(c, "it carries the index %u", (uint16_t)(word >> 8));
	if (qpn != c->qp->handle)
		return MALFORMED(c, "it names QP %u", qpn);
	if (segments == 0 || segments > MAX_SEGMENTS)
		return MALFORMED(c, "a size of %u segments", segments);
	if (word >> 24 != 0 || (opcode != OPCODE_NOP && opcode != OPCODE_SEND &&
				opcode != OPCODE_TSO && opcode != OPCODE_EMPW))
		return MALFORMED(c, "opcode %#x with modifier %#x", opcode, word >> 24);
	return SYNDROME_NONE;
}

/* Returns the syndrome. */
uint8_t
wqe_execute(const struct object *qp, const struct send_wqe *wqe)
{
	static uint8_t buffer[VLAN_SIZE + MAX_TSO + MAX_TSO_HEADER];
	bool tso = opcode_of(wqe) == OPCODE_TSO;
	uint32_t data_at = whole_segments(INLINE_HEADER_AT + header_length(wqe));
	struct cursor c = {
		.qp = qp,
		.wqe = wqe,
		.end = (const uint8_t *)wqe + size_of(wqe),
		.bytes = state->settings.sink && !tso ? NULL : buffer + VLAN_SIZE,
		.limit = tso ? MAX_TSO + MAX_TSO_HEADER : MAX_FRAME,
	};
	uint8_t syndrome = check_control(&c);

	if (syndrome != SYNDROME_NONE)
		return syndrome;
	if (opcode_of(wqe) == OPCODE_NOP) {
		counters_of(qp)->nops++;
		return SYNDROME_NONE;
	}
	if (data_at > size_of(wqe))
		return MALFORMED(&c, "the Ethernet segment runs past its end");
	if (wqe->parser_offsets != 0 || wqe->parser_flags != 0 ||
	    (wqe->checksums &
	     ~(CHECKSUM_L3 | CHECKSUM_L4 | (has_tunnels() ? CHECKSUM_INNER : 0))) != 0)
		return MALFORMED(&c, "offloads that this card does not offer");
	if ((wqe->checksums & CHECKSUM_INNER) != 0 && (wqe->checksums & CHECKSUM_L4) != 0)
		return MALFORMED(&c, "a tunnel's own L4 checksum together with inner ones");
	c.at = (const uint8_t *)wqe + data_at;
	return opcode_of(wqe) == OPCODE_EMPW ? execute_multiple(&c) : execute_single(&c);
}
