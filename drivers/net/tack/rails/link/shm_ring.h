/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What lies in shared memory: one ring for each pair of a Tx queue and an Rx queue.
 * doc/link.md has the picture. A change here needs a new SHM_VERSION.
 *
 * The peer can write all of it at any time: read a field once, then check it.
 */

#ifndef TACK_SHM_RING_H
#define TACK_SHM_RING_H

#include <assert.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define SHM_LINE 64u
#define SHM_LINES(bytes) (((bytes) + SHM_LINE - 1) & ~(SHM_LINE - 1))
/* Processors fetch lines in pairs, so two writers keep this far apart. */
#define SHM_APART 128

/* Unlike RTE_MIN, it nests. */
static inline uint32_t
shm_min(uint32_t a, uint32_t b)
{
	return a < b ? a : b;
}

static inline size_t
shm_apart(size_t size)
{
	return (size + SHM_APART - 1) / SHM_APART * SHM_APART;
}

/* Zeroed private memory that shares no line with any other. Free it with free(). */
static inline void *
shm_alloc_apart(size_t size)
{
	void *memory = aligned_alloc(SHM_APART, shm_apart(size));

	return memory == NULL ? NULL : memset(memory, 0, shm_apart(size));
}

#define SHM_MIN_RING (64u << 10)
#define SHM_MAX_RING (3840u << 10)
#define SHM_NEARLY_FULL (30u << 10) /* a sender is refused only with less room than this */
#define SHM_MAX_DEPTH 65536u
#define SHM_MAX_GROUP 64u    /* packets under one full report */
#define SHM_MAX_SEGMENTS 64u /* pointers in one packet; a longer chain goes inline */
#define SHM_MAX_REGIONS 1024u
#define SHM_MAX_LOANS 2048u
#define SHM_MAX_LAST 320u /* packets beyond its depth that a ring takes from a stopping queue */

/* A place in a ring: the packets before it, modulo 2^32, and the offset of a group. */
static inline uint64_t
shm_place(uint32_t packets, uint32_t offset)
{
	return (uint64_t)offset << 32 | packets;
}

/* Packets in a ring, and no more than it can hold. Any thread may ask. */
static inline uint32_t
shm_unread(const _Atomic uint64_t *head, const _Atomic uint64_t *tail, uint32_t depth)
{
	/* The tail first, or it could pass the head. */
	const uint32_t read = (uint32_t)atomic_load_explicit(tail, memory_order_acquire);

	return shm_min((uint32_t)atomic_load_explicit(head, memory_order_acquire) - read,
		       depth + SHM_MAX_LAST);
}

enum shm_request {
	SHM_REQUEST_STOPPED = 1 << 0,	   /* the Rx queue is stopped: drop and count */
	SHM_REQUEST_FULL_REPORTS = 1 << 1, /* no compression */
};

/*
 * Whichever end leaves first claims `settled`, so that each lost packet is counted once.
 * The receiver adds the number of packets up to which it has counted.
 */
#define SHM_SETTLED_BY_SENDER (UINT64_C(1) << 32)
#define SHM_SETTLED_BY_RECEIVER (UINT64_C(1) << 33)

/*
 * What changes seldom. A ring's head and tail, which are places, lie beside the others of their
 * queue, so that a burst on several rings still publishes one line.
 */
struct shm_ring {
	/* The sender's: pointers in packets before this one are void. 0 once those are read. */
	alignas(SHM_APART) _Atomic uint64_t withdrawn;
	/* Where their copies lie in the Tx queue's spare memory: end << 32 | beginning. */
	_Atomic uint64_t copies;

	/* The receiver's. */
	alignas(SHM_APART) _Atomic uint32_t requests;
	_Atomic uint32_t naps; /* each new value asks for one wake message */

	alignas(SHM_APART) _Atomic uint64_t settled;
	_Atomic uint64_t missed; /* the sender's: packets lost to a full queue that asked for it */
	_Atomic uint64_t missed_counted; /* the receiver's */

	/* The receiver's running totals over timed bursts: cycles << 32 | packets. */
	alignas(SHM_APART) _Atomic uint64_t effort;
	_Atomic uint32_t claimed; /* it may have borrowed the packets before this one */

	/* The receiver's: the ticket of the last loan that came back in each slot. */
	alignas(SHM_APART) _Atomic uint8_t returned[SHM_MAX_LOANS];
};

/*
 * A ring holds groups, which never cross its end. A group is a full report, a mini report for each
 * packet, padding to a line, and then the inline packets, each padded to a line.
 * One with no packets only takes up room.
 */
struct shm_report {
	uint16_t packets;
	uint16_t kinds;
	uint16_t report_lines;
	uint16_t lines;
};
static_assert(sizeof(struct shm_report) == 8, "a full report is read with one load");
static_assert(SHM_MAX_RING / SHM_LINE <= UINT16_MAX, "a group can fill a ring");

/*
 * A withdrawn pointer packet, in the spare memory of its Tx queue. A ring's copies follow each
 * other in order. The memory is not touched until a queue stops with packets unread.
 */
struct shm_copy {
	uint32_t packet;
	uint32_t length;
	uint8_t bytes[];
};
#define SHM_COPY_SIZE(length) SHM_LINES((uint32_t)sizeof(struct shm_copy) + (length))
#define SHM_MAX_SPARE (256u << 20)

enum shm_kind {
	SHM_KIND_HASHED = 1 << 0,
	SHM_KIND_POINTERS = 1 << 1,
	SHM_KIND_UNIFORM = 1 << 2,  /* all are inline and of one length, which is given once */
	SHM_KIND_STREAMED = 1 << 3, /* a hint: the bytes are in no cache */
};

/*
 * A mini report is 32-bit words:
 *   length, flags and region	except in a group of SHM_KIND_UNIFORM
 *   the hash			in a group of SHM_KIND_HASHED
 *   offset in the region	with SHM_MINI_POINTER
 *   the loan			with SHM_MINI_LENT
 *   offset in spare memory	with SHM_MINI_SPARE, which goes with none of those
 * With SHM_MINI_MORE another segment follows, as a first word and an offset.
 */
#define SHM_MINI_LENGTH 0xffffu
#define SHM_MINI_POINTER (1u << 16)
#define SHM_MINI_LENT (1u << 17)
#define SHM_MINI_MORE (1u << 18)
#define SHM_MINI_UNHASHED (1u << 19)
#define SHM_MINI_SPARE (1u << 20)
#define SHM_MINI_FLAGS (0x3fu << 16)
#define SHM_MINI_REGION_SHIFT 22
static_assert(SHM_MAX_REGIONS == 1u << (32 - SHM_MINI_REGION_SHIFT), "any region number is valid");

/* The longest mini report of one segment. A reader may run this far ahead of its checks. */
#define SHM_MINI_MAX_WORDS 4u
#define SHM_SLACK 4096u
static_assert(SHM_MAX_GROUP * SHM_MINI_MAX_WORDS * sizeof(uint32_t) <= SHM_SLACK,
	      "reads stay mapped");

/* In a mini report these take 11, 5, 8 and 8 bits. */
struct shm_loan_terms {
	uint32_t slot;
	uint32_t tail_lines; /* the borrower may use this much after the packet */
	uint32_t headroom;   /* and this much before */
	uint32_t ticket;
};
#define SHM_LOAN_MAX_TAIL_LINES 31u
#define SHM_LOAN_MAX_HEADROOM 255u

static inline uint32_t
shm_loan_word(struct shm_loan_terms terms)
{
	return terms.slot | terms.tail_lines << 11 | terms.headroom << 16 | terms.ticket << 24;
}

static inline struct shm_loan_terms
shm_loan_terms(uint32_t word)
{
	return (struct shm_loan_terms){ word % SHM_MAX_LOANS, word >> 11 & SHM_LOAN_MAX_TAIL_LINES,
					word >> 16 & SHM_LOAN_MAX_HEADROOM, word >> 24 };
}

static inline uint32_t
shm_report_bytes(uint32_t words)
{
	return SHM_LINES((uint32_t)(sizeof(struct shm_report) + words * sizeof(uint32_t)));
}

/*
 * One direction's memory: every struct shm_ring, each Tx queue's heads, each Rx queue's tails,
 * every ring's groups, each Tx queue's spare memory, then SHM_SLACK, whose last word is the
 * sender's lifeline.
 */
struct shm_layout {
	uint32_t ring_size;
	uint32_t depth; /* packets in one ring */
	uint16_t txq_count;
	uint16_t rxq_count;
	uint32_t spare_size; /* of one Tx queue */
};

static inline size_t
shm_layout_head(const struct shm_layout *layout, unsigned int txq, unsigned int rxq)
{
	return (size_t)layout->txq_count * layout->rxq_count * sizeof(struct shm_ring) +
	       txq * shm_apart(layout->rxq_count * sizeof(uint64_t)) + rxq * sizeof(uint64_t);
}

static inline size_t
shm_layout_tail(const struct shm_layout *layout, unsigned int txq, unsigned int rxq)
{
	return shm_layout_head(layout, layout->txq_count, 0) +
	       rxq * shm_apart(layout->txq_count * sizeof(uint64_t)) + txq * sizeof(uint64_t);
}

static inline size_t
shm_layout_groups(const struct shm_layout *layout, unsigned int ring)
{
	const size_t headers = shm_layout_tail(layout, 0, layout->rxq_count);

	return (headers + SHM_SLACK - 1) / SHM_SLACK * SHM_SLACK + (size_t)ring * layout->ring_size;
}

static inline size_t
shm_layout_spare(const struct shm_layout *layout, unsigned int txq)
{
	return shm_layout_groups(layout, layout->txq_count * layout->rxq_count) +
	       (size_t)txq * layout->spare_size;
}

static inline size_t
shm_layout_size(const struct shm_layout *layout)
{
	return shm_layout_spare(layout, layout->txq_count) + SHM_SLACK;
}

static inline unsigned int
shm_layout_ring(const struct shm_layout *layout, unsigned int txq, unsigned int rxq)
{
	return txq * layout->rxq_count + rxq;
}

/* The Rx queue that a Tx queue feeds when no steering says otherwise. */
static inline unsigned int
shm_layout_home(const struct shm_layout *layout, unsigned int txq)
{
	return txq % layout->rxq_count;
}

#endif /* TACK_SHM_RING_H */
