/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What passes on a link's socket. link_handshake.h has the order. Any thread may send. */

#ifndef TACK_LINK_MESSAGE_H
#define TACK_LINK_MESSAGE_H

#include <assert.h>
#include <stdint.h>

#include <tack_shm.h>

#define LINK_MAGIC 0x6b636174u /* "tack" */
#define LINK_VERSION 2

enum link_message_type {
	LINK_HELLO = 1,
	LINK_RINGS,	   /* with the rings' memory, and a pipe to hold while that is in use */
	LINK_STEERING,	   /* a new table lies in the rings' memory, and stays until the answer */
	LINK_STEERING_SET, /* its answer */
	LINK_MAP, /* with a descriptor for each piece, or none: the peer is to fetch them */
	LINK_UNMAP,
	LINK_MAPPED, /* the answer to both */
	LINK_READY,
	LINK_WAKE,
	LINK_ADDRESS, /* the port has a new one */
};

/*
 * What an end can do. It ignores bits that it does not know, and sends a peer only the messages and
 * reports that the peer has offered to take. So a new ability needs no new version.
 */
enum link_offer {
	LINK_OFFER_SHARE = 1 << 0,
	LINK_OFFER_LEND = 1 << 1,
	LINK_OFFER_SLEEP = 1 << 2,     /* its Rx queues may ask to be woken */
	LINK_OFFER_HAND_OVER = 1 << 3, /* it sends its memory's descriptors, whoever the peer is */
	LINK_OFFER_FETCH = 1 << 4,     /* the kernel lets it open the peer's descriptors itself */
	LINK_OFFER_GOOD_SUMS = 1 << 5, /* it wants to be told of checksums that are known good */
	LINK_OFFER_UNDONE = 1 << 6,    /* it takes undone checksums, and uncut packets */
	LINK_OFFER_EXCHANGE = 1 << 7,  /* with LINK_OFFER_SHARE: it answers offers of shelves */
	/* It cannot read a steering table, so the peer must place the packets that it gets. */
	LINK_OFFER_UNSTEERED = 1 << 8,
	LINK_OFFER_CAPTURED = 1 << 9, /* see link_capture.h */
};

#define LINK_LABEL_SIZE 64

/* An Ethernet address. */
struct link_address {
	uint8_t bytes[6];
};

/* A new ability may add fields at the end. Those that a peer has not sent are 0. */
struct link_hello {
	uint16_t txq_count;
	uint16_t rxq_count;
	uint32_t rx_descriptors;
	uint32_t offers;
	/* A bit for each that would rather lose packets than hold a sender up. */
	uint32_t lossy_rxqs[2];
	struct link_address address;
	uint16_t longest_uncut; /* with LINK_OFFER_UNDONE */
	uint32_t side;		/* enum tack_shm_side */
	char label[LINK_LABEL_SIZE];
	uint32_t capture_file; /* its inode, by which a capture's reader knows this end */
};
#define LINK_SHORTEST_HELLO 28u
static_assert(sizeof(struct link_hello) % sizeof(uint32_t) == 0, "it is sent as it lies");

struct link_rings {
	uint32_t ring_size;
	uint32_t depth;
	uint32_t spare_size;
};

struct link_map {
	uint32_t region;
	uint32_t count;
	struct tack_shm_piece pieces[TACK_SHM_MAX_FDS];
	struct tack_shm_file files[TACK_SHM_MAX_FDS]; /* only `count` are sent */
};

struct link_unmap {
	uint32_t region;
	uint32_t last; /* nothing is left of the region */
	struct tack_shm_piece part;
};

struct link_message {
	/* These two stay the same in every version. */
	uint32_t magic;
	uint16_t version;

	uint16_t type;
	union {
		struct link_hello hello;
		struct link_rings rings;
		struct link_map map;
		struct link_unmap unmap;
		struct link_address address;
		uint32_t table_size; /* LINK_STEERING: 0 if no steering is needed */
		uint32_t error;	     /* LINK_MAPPED: an errno, or 0 */
		uint32_t rxq;	     /* LINK_WAKE */
	};
};

/* How every message begins; for the meeting, which has no type. */
#define LINK_GREETING ((uint64_t)LINK_VERSION << 32 | LINK_MAGIC)

/* The size of a message of this type and content, or 0 for an unknown type. */
size_t link_message_size(const struct link_message *message);

/* Fills in the magic and the version, and sends. */
int link_message_send(int socket, struct link_message *message, const int *fds, unsigned int count);

#endif /* TACK_LINK_MESSAGE_H */
