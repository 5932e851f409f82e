/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The state of libtack_link's end. All of it belongs to the one thread that has the link. */

#ifndef TACK_LINK_END_H
#define TACK_LINK_END_H

#include <link_capture.h>
#include <link_handshake.h>
#include <link_name.h>
#include <link_pages.h>
#include <link_report.h>
#include <tack_link.h>

#include "pace.h"

static_assert(TACK_LINK_MAX_FRAME == LINK_MAX_FRAME && TACK_LINK_LABEL_SIZE == LINK_LABEL_SIZE,
	      "the header tells the truth");

/* This end's share of a ring's depth, each way. */
#define END_DESCRIPTORS 1024u
#define END_NS_PER_MS UINT64_C(1000000)

struct end_ring {
	struct link_reader reader;
	struct link_spare spare;
};

/* What one peer sends: a ring for each of its Tx queues. It is kept until that has been read. */
struct end_inbound {
	struct end_inbound *next; /* a later peer's */
	struct tack_shm_region memory;
	struct link_layout layout;
	int in_use;  /* a pipe, whose closing tells the sender that its rings are needed no more */
	bool ended;  /* nothing more will come */
	bool broken; /* the peer wrote nonsense */
	uint16_t turn;
	struct end_ring rings[];
};

/* What this end sends to one peer. It is kept until it is known what that has left unread. */
struct end_outbound {
	struct end_outbound *next; /* an earlier peer's */
	struct link_writer writer; /* to the peer's first Rx queue; all zero if it has none */
	struct tack_shm_region memory;
	struct link_layout layout;
	int in_use; /* the reading end of such a pipe */
	uint64_t ended_at;
	uint32_t naps;	/* the last that was answered */
	uint16_t marks; /* those that the peer takes */
	uint16_t longest_uncut;
	bool wakes;
	bool lossy;
	bool broken;
	struct end_pace pace;
};

struct tack_link {
	/* What the bursts use. */
	struct end_outbound *sending; /* NULL unless packets can be sent */
	struct end_inbound *inbounds; /* oldest first */
	struct end_inbound *held;     /* has the packets that were received last */
	uint64_t held_rings;
	bool captured;
	bool refused;	   /* the last send fell short */
	uint64_t patience; /* nanoseconds of the last sleep that no peer could end, or 0 */
	struct tack_link_stats stats;

	struct link_name name;
	unsigned int options;
	struct tack_shm_meeting meeting;
	uint64_t next_meeting;
	struct tack_link_state state;
	bool troubled; /* the detail says what went wrong */

	/* The connection, while the handshake's socket is not -1. */
	struct link_handshake handshake;
	struct tack_shm_peer peer;
	uint64_t began;
	struct end_inbound *inbound; /* the last of `inbounds` */
	struct end_outbound *outbound;
	struct link_prefaulted prefaulted[2];

	struct end_outbound *former;
	struct link_capture capture;

	int epoll;
	int timer;
	uint64_t alarm; /* when that rings */
	int watched[TACK_SHM_MEETING_EVENTS];
};

/* rings.c */
int end_outbound_create(struct tack_link *link, int fds[2]);
/* Takes over the pipe. */
int end_inbound_create(struct tack_link *link, const struct link_layout *layout, int memory,
		       int in_use);
/* The connection has ended. Without `deliver`, what is still to be received is dropped. */
void end_rings_retire(struct tack_link *link, bool deliver, uint64_t now);
/* Frees those of former peers that are done with. Returns how many inbounds are left. */
unsigned int end_rings_tend(struct tack_link *link, uint64_t now);
void end_rings_free(struct tack_link *link);
/* Gives up a ring that holds nonsense, and counts what it had. */
void end_ring_break(struct tack_link *link, struct end_inbound *inbound, struct end_ring *ring);
/* Looks whether any ring has packets. */
bool end_inbound_has_packets(struct tack_link *link, struct end_inbound *inbound);

/* session.c */
/* Meets a peer, or talks to the one that it has. Returns milliseconds until that is due again. */
unsigned int end_session_run(struct tack_link *link, uint64_t now);
void end_session_leave(struct tack_link *link);

#endif /* TACK_LINK_END_H */
