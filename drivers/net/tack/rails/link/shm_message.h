/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What passes on a link's socket. doc/link.md gives the order. */

#ifndef TACK_SHM_MESSAGE_H
#define TACK_SHM_MESSAGE_H

#include <stdint.h>

#include <rte_ether.h>
#include <tack_shm.h>

#define SHM_MAGIC 0x6b636174u /* "tack" */
#define SHM_VERSION 2

enum shm_message_type {
	SHM_HELLO = 1,
	SHM_RINGS,	  /* with the rings' memory, and a pipe to hold while that is in use */
	SHM_STEERING,	  /* with a file that holds the table, unless that is empty */
	SHM_STEERING_SET, /* its answer */
	SHM_MAP,	  /* with a descriptor for each piece, or none: the peer is to fetch them */
	SHM_UNMAP,
	SHM_MAPPED, /* the answer to both */
	SHM_READY,
	SHM_WAKE,
	SHM_ADDRESS, /* the port has a new one */
};

enum shm_offer {
	SHM_OFFER_SHARE = 1 << 0,
	SHM_OFFER_LEND = 1 << 1,
	SHM_OFFER_SLEEP = 1 << 2,     /* its Rx queues may ask to be woken */
	SHM_OFFER_HAND_OVER = 1 << 3, /* it sends its memory's descriptors, whoever the peer is */
	SHM_OFFER_FETCH = 1 << 4,     /* the kernel lets it open the peer's descriptors itself */
};

/* A later ability is one more offer, and perhaps more fields. An end ignores those it does not
 * know. */
struct shm_hello {
	uint16_t txq_count;
	uint16_t rxq_count;
	uint32_t rx_descriptors;
	uint32_t offers;
	uint32_t lossy_rxqs[2]; /* a bit for each that would rather lose packets than hold a sender
				   up */
	struct rte_ether_addr address;
	uint16_t reserved;
};

struct shm_rings {
	uint32_t ring_size;
	uint32_t depth;
	uint32_t spare_size;
};

struct shm_map {
	uint32_t region;
	uint32_t count;
	struct tack_shm_piece pieces[TACK_SHM_MAX_FDS];
	struct tack_shm_file files[TACK_SHM_MAX_FDS]; /* only `count` are sent */
};

struct shm_unmap {
	uint32_t region;
	uint32_t last; /* nothing is left of the region */
	struct tack_shm_piece part;
};

struct shm_message {
	/* These two stay the same in every version. */
	uint32_t magic;
	uint16_t version;

	uint16_t type;
	union {
		struct shm_hello hello;
		struct shm_rings rings;
		struct shm_map map;
		struct shm_unmap unmap;
		struct rte_ether_addr address;
		uint32_t table_size; /* SHM_STEERING */
		uint32_t error;	     /* SHM_MAPPED: an errno, or 0 */
		uint32_t rxq;	     /* SHM_WAKE */
	};
};

/* How every message begins; for the meeting, which has no type. */
#define SHM_GREETING ((uint64_t)SHM_VERSION << 32 | SHM_MAGIC)

/* The size of a message of this type and content, or 0 for an unknown type. */
size_t shm_message_size(const struct shm_message *message);

/* Fills in the magic and the version, and sends. */
int shm_message_send(int socket, struct shm_message *message, const int *fds, unsigned int count);

#endif /* TACK_SHM_MESSAGE_H */
