/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The packets that ranks exchange. Only formats, for any thread. */

#ifndef MSG_WIRE_H
#define MSG_WIRE_H

#include <assert.h>
#include <endian.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

#include <infiniband/tm_types.h>

#include "tack_msg.h"
#include "tack_shm.h"

#define WIRE_VERSION 4

/* Messages match only within their space, and each space has its own credits. */
enum space {
	SPACE_CALLER,
	SPACE_QUEUES,
	SPACE_COLLECTIVES,
	SPACE_COUNT,
};

/* What follows each name is the use of context, tag and payload. */
enum packet_kind {
	PACKET_NONE = IBV_TMH_NO_TAG,
	PACKET_RNDV = IBV_TMH_RNDV,   /* the send's id, its tag, struct envelope */
	PACKET_FIN = IBV_TMH_FIN,     /* the send's id */
	PACKET_EAGER = IBV_TMH_EAGER, /* the send's data, its tag, its bytes */
	PACKET_CREDIT,		      /* bytes returned */
	PACKET_PULL,		      /* the send's id, a length, the receive's id */
	PACKET_DATA,		      /* the receive's id, offset, the data */
	PACKET_HELP,		      /* the send's id, nothing, the transport's own */
	PACKET_TUNNEL,		      /* window key, address, 64-bit words */
	PACKET_ATOMIC,		      /* the request's id, offset, struct wire_atomic */
	PACKET_RESULT,		      /* the request's id, the old value */
	PACKET_FLUSH,		      /* window key */
	PACKET_FLUSHED,		      /* window key */
	PACKET_ABORT,		      /* a rank that is gone */
	PACKET_PAUSE,		      /* see shortage.c */
	PACKET_REFUSE,
	PACKET_RESUME,
	PACKET_RELAYED, /* the send's id, offset, where the data lies; see shm_relay.c */
	PACKET_FETCHED, /* see verbs_tag_wire.c */
};

/*
 * Verbs' tag-matching header. What a card could match is in exactly that form; all else has the
 * opcode NO_TAG, and uses the reserved bytes.
 */
struct header {
	uint8_t opcode;
	uint8_t kind; /* or, beside any other opcode, the message's label */
	uint8_t space;
	uint8_t error; /* a positive errno */
	__be32 context;
	__be64 tag;
};

static_assert(sizeof(struct header) == sizeof(struct ibv_tmh), "header size");
static_assert(offsetof(struct header, context) == offsetof(struct ibv_tmh, app_ctx), "context");
static_assert(offsetof(struct header, tag) == offsetof(struct ibv_tmh, tag), "tag");

/* Where a long message lies. An address of 0 means that the receiver must ask for packets. */
struct offer {
	struct ibv_rvh rvh;
	__be32 more_keys[TACK_MSG_MAX_NICS - 1]; /* for the sender's NICs from the second on */
	uint16_t held_back; /* not 0: with credits, it would have gone eagerly */
	__be16 len_high;
};

/* Data of 0 is left off, since a card that matches tags has room for only the offer. */
struct envelope {
	struct offer offer;
	__be32 data;
};

/* In place of a receive's id, for a payload that is asked for ahead of its receive. */
#define LATE_ID UINT32_MAX

struct wire_atomic {
	__be32 key;
	__be32 opcode;
	__be64 value;
	__be64 compare;
};

/* Where a context can be reached, if it has the mixed transport. */
struct address {
	uint64_t nonce; /* its name */
	uint64_t host;	/* the same for those that can open each other's memory */
	int32_t pid;
	struct tack_shm_file home;
	uint32_t budget;
	uint8_t version;
	uint8_t nic_count; /* 0 if other hosts cannot reach it; else the rest is of the first */
	uint8_t link;
	uint8_t global;
	uint16_t lid;
	uint16_t unused;
	uint32_t porter; /* a queue pair for datagrams */
	uint8_t gid[16];
	uint32_t spare;
};

static_assert(sizeof(struct address) == sizeof(struct tack_msg_address), "address size");

/* A packet as it arrives. The header is a copy, but a peer may still be able to change the rest. */
struct packet {
	struct header header;
	const void *payload;
	uint32_t size;
	int source;
};

static inline uint64_t
offer_length(const struct offer *offer)
{
	return (uint64_t)be16toh(offer->len_high) << 32 | be32toh(offer->rvh.len);
}

static inline struct header
header_plain(enum packet_kind kind, uint32_t context, uint64_t tag)
{
	return (struct header){ .kind = kind, .context = htobe32(context), .tag = htobe64(tag) };
}

static inline struct header
header_tagged(enum packet_kind kind, enum space space, int status, uint32_t context, uint64_t tag)
{
	struct header header = header_plain(kind, context, tag);

	if (space == SPACE_CALLER && status == 0) {
		header.opcode = kind;
		header.kind = PACKET_NONE;
	}
	header.space = space;
	header.error = -status;
	return header;
}

/* Only the caller's space has labels. */
static inline struct header
header_of_send(enum packet_kind kind, enum space space, int status, uint32_t context,
	       const struct tack_msg_op *send)
{
	struct header header = header_tagged(kind, space, status, context, send->tag);

	if (header.opcode != IBV_TMH_NO_TAG)
		header.kind = send->label;
	return header;
}

static inline uint8_t
header_label(const struct header *header)
{
	return header->opcode != IBV_TMH_NO_TAG ? header->kind : 0;
}

static inline enum packet_kind
header_kind(const struct header *header)
{
	return header->opcode != IBV_TMH_NO_TAG ? header->opcode : header->kind;
}

/* Whether an operation may have completed on the strength of a packet, so that a close owes it. */
static inline bool
header_is_owed(const struct header *header)
{
	enum packet_kind kind = header_kind(header);

	return kind == PACKET_EAGER || kind == PACKET_DATA || kind == PACKET_FIN ||
	       kind == PACKET_TUNNEL || kind == PACKET_FETCHED;
}

#endif /* MSG_WIRE_H */
