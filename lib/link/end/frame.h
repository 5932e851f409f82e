/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Finds a frame's headers, makes its checksum, and cuts TCP. It keeps no state. */

#ifndef TACK_LINK_FRAME_H
#define TACK_LINK_FRAME_H

#include <tack_link.h>

#define FRAME_TCP_CHECKSUM 16
#define FRAME_UDP_CHECKSUM 6

struct frame_headers {
	uint16_t ip;
	uint16_t transport;	  /* or the first of IPv6's extension headers */
	uint16_t checksum_offset; /* 0 unless that is TCP or UDP, and no fragment */
	bool ipv6;
	bool plain; /* the IP header has no options, and gives the frame's length */
};

/* False unless it is IP. Another process may be writing the bytes. */
bool frame_find_headers(const void *frame, uint32_t length, struct frame_headers *headers);

/* Makes a packet's undone checksum, in a copy of its bytes. */
void frame_finish(uint8_t *copy, const struct tack_link_packet *packet);

/* How a packet is cut. */
struct frame_cut {
	const struct tack_link_packet *packet;
	struct frame_headers headers;
	uint32_t header_bytes;
	uint32_t frames;
};

/* For a packet whose checksum lies within it. False if it cannot be cut as it asks. */
bool frame_plan_cut(const struct tack_link_packet *packet, struct frame_cut *cut);
uint32_t frame_cut_length(const struct frame_cut *cut, uint32_t index);
/* Writes one finished frame. */
void frame_cut(uint8_t *to, const struct frame_cut *cut, uint32_t index);

#endif /* TACK_LINK_FRAME_H */
