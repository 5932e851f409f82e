/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What lies in shared memory: one ring for each pair of a Tx queue and an Rx queue.
 * doc/protocol.md has the picture. A change here needs an offer in the hello, or a new
 * LINK_VERSION.
 *
 * The peer can write all of it at any time: read a field once, then check it.
 */

#ifndef TACK_LINK_FORMAT_H
#define TACK_LINK_FORMAT_H

#include <assert.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define link_likely(condition) __builtin_expect(!!(condition), 1)
#define link_unlikely(condition) __builtin_expect(!!(condition), 0)

#define LINK_MAX_QUEUES 64
#define LINK_MAX_FRAME 9622
#define LINK_MAX_UNCUT 65535u /* bytes of a packet in a group of LINK_KIND_UNCUT */

#define LINK_LINE 64u
#define LINK_LINES(bytes) (((bytes) + LINK_LINE - 1) & ~(LINK_LINE - 1))
/* Processors fetch lines in pairs, so two writers keep this far apart. */
#define LINK_APART 128

/* A function, so that it nests. */
static inline uint32_t
link_min(uint32_t a, uint32_t b)
{
	return a < b ? a : b;
}

static inline size_t
link_apart(size_t size)
{
	return (size + LINK_APART - 1) / LINK_APART * LINK_APART;
}

/* Zeroed private memory that shares no line with any other. Free it with free(). */
static inline void *
link_alloc_apart(size_t size)
{
	void *memory = aligned_alloc(LINK_APART, link_apart(size));

	return memory == NULL ? NULL : memset(memory, 0, link_apart(size));
}

#define LINK_MIN_RING (64u << 10)
/* Two uncut packets and more, since one may find the ring's end in its way. */
#define LINK_MIN_UNCUT_RING (160u << 10)
#define LINK_MAX_RING (3840u << 10)
#define LINK_NEARLY_FULL (30u << 10) /* a sender is refused only with less room than this */
#define LINK_MAX_DEPTH 65536u
#define LINK_MAX_GROUP 64u    /* packets under one full report */
#define LINK_MAX_SEGMENTS 64u /* pointers in one packet; a longer chain goes inline */
#define LINK_MAX_REGIONS 1024u
#define LINK_MAX_TABLE (1u << 20) /* bytes of a steering table */
#define LINK_MAX_ALL_RINGS (1u << 30)
#define LINK_MAX_LOANS 2048u
#define LINK_MAX_LAST 320u /* packets beyond its depth that a ring takes from a stopping queue */

/* A position in a ring: the packets before it, modulo 2^32, and the offset of a group. */
static inline uint64_t
link_position(uint32_t packets, uint32_t offset)
{
	return (uint64_t)offset << 32 | packets;
}

/* Packets in a ring, and no more than it can hold. Any thread may ask. */
static inline uint32_t
link_unread(const _Atomic uint64_t *head, const _Atomic uint64_t *tail, uint32_t depth)
{
	/* The tail first, or it could pass the head. */
	const uint32_t read = (uint32_t)atomic_load_explicit(tail, memory_order_acquire);

	return link_min((uint32_t)atomic_load_explicit(head, memory_order_acquire) - read,
			depth + LINK_MAX_LAST);
}

enum link_request {
	LINK_REQUEST_STOPPED = 1 << 0,	    /* the Rx queue is stopped: drop and count */
	LINK_REQUEST_FULL_REPORTS = 1 << 1, /* no compression */
	/* The sender has left, and what is in the ring will come before any that it sends later. */
	LINK_REQUEST_LEFT = 1 << 2,
};

enum link_answer {
	LINK_ANSWER_NONE,
	LINK_ANSWER_ACCEPTED,
	LINK_ANSWER_REFUSED,
};

/*
 * Whichever end leaves first claims `settled`, so that each lost packet is counted once.
 * The receiver adds the number of packets up to which it has counted.
 */
#define LINK_SETTLED_BY_SENDER (UINT64_C(1) << 32)
#define LINK_SETTLED_BY_RECEIVER (UINT64_C(1) << 33)

/*
 * What changes seldom. A ring's head and tail, which are positions, lie beside the others of their
 * queue, so that a burst on several rings still publishes one line.
 */
struct link_ring {
	/* The sender's: pointers in packets before this one are void. 0 once those are read. */
	alignas(LINK_APART) _Atomic uint64_t withdrawn;
	/* Where their copies lie in the Tx queue's spare memory: end << 32 | beginning. */
	_Atomic uint64_t copies;
	/* For buffer exchange: its arena's identity, then the offer of a shelf for the slots. */
	_Atomic uint64_t arena;
	_Atomic uint64_t offer;

	/* The receiver's. */
	alignas(LINK_APART) _Atomic uint32_t requests;
	_Atomic uint32_t naps;	 /* each new value asks for one wake message */
	_Atomic uint32_t answer; /* to the offer */

	alignas(LINK_APART) _Atomic uint64_t settled;
	_Atomic uint64_t missed; /* the sender's: packets lost to a full queue that asked for it */
	_Atomic uint64_t missed_counted; /* the receiver's */

	/* The receiver's running totals over timed bursts: cycles << 32 | packets. */
	alignas(LINK_APART) _Atomic uint64_t effort;
	_Atomic uint32_t claimed; /* it may have borrowed the packets before this one */

	/* The receiver's: the ticket of the last loan that came back in each slot. */
	alignas(LINK_APART) _Atomic uint8_t returned[LINK_MAX_LOANS];
};

/* Voids the pointers before that packet, and says where their copies lie. */
static inline void
link_post_withdrawal(struct link_ring *shared, uint64_t before, uint32_t first, uint32_t end)
{
	atomic_store_explicit(&shared->copies, (uint64_t)end << 32 | first, memory_order_relaxed);
	/* Pairs with link_report_find_copy(): the copies, then the notice. */
	atomic_store_explicit(&shared->withdrawn, before, memory_order_release);
}

/*
 * A ring holds groups, which never cross its end. A group is a full report, a mini report for each
 * packet, padding to a line, and then the inline packets, each padded to a line.
 * One with no packets only takes up room.
 */
struct link_report {
	uint16_t packets;
	uint16_t kinds;
	uint16_t report_lines;
	uint16_t lines;
};
static_assert(sizeof(struct link_report) == 8, "a full report is read with one load");
static_assert(LINK_MAX_RING / LINK_LINE <= UINT16_MAX, "a group can fill a ring");

/*
 * A group with no packets, by which a trusted sender that has matched the receiver's flow rules
 * names those of the packets just before. A receiver may pass over it.
 */
struct link_matched {
	struct link_report report; /* of LINK_KINDS_MATCHED */
	uint64_t version;	   /* of the rules */
	uint32_t first;		   /* the first packet's number in the ring */
	uint32_t count;
	uint32_t rules[];
};
#define LINK_KINDS_MATCHED LINK_KIND_HASHED
#define LINK_MATCHED_SIZE(count)                                                                   \
	LINK_LINES((uint32_t)(sizeof(struct link_matched) + (count) * sizeof(uint32_t)))

/*
 * A withdrawn pointer packet, in the spare memory of its Tx queue. A ring's copies follow each
 * other in order. Spare memory is not touched until a queue stops with packets unread, or a ring
 * overflows.
 */
struct link_copy {
	uint32_t packet;
	uint32_t length;
	uint8_t bytes[];
};
#define LINK_COPY_SIZE(length) LINK_LINES((uint32_t)sizeof(struct link_copy) + (length))
#define LINK_MAX_SPARE (1280u << 20)

enum link_kind {
	LINK_KIND_HASHED = 1 << 0,
	LINK_KIND_POINTERS = 1 << 1,
	LINK_KIND_UNIFORM = 1 << 2,  /* all are inline and of one length, which is given once */
	LINK_KIND_STREAMED = 1 << 3, /* a hint: the bytes are in no cache */

	/* Marks: what offloads have done to all of the group's packets, or have left undone. */
	LINK_KIND_IP_GOOD = 1 << 4, /* the sender has just made the IPv4 header's checksum */
	LINK_KIND_L4_GOOD = 1 << 5, /* and so for TCP's or UDP's */
	/* That field holds only the pseudo-header's sum, with the whole length and not inverted. */
	LINK_KIND_L4_UNDONE = 1 << 6,
	/*
	 * With the last: TCP that is still to be cut into frames. Its IP header has the whole
	 * length. A word before the mini reports gives the bytes of payload in each frame.
	 */
	LINK_KIND_UNCUT = 1 << 7,

	LINK_KIND_ARENA = 1 << 8,
};
/* A group with both has only packets that lie in the arena buffers of their slots. */
#define LINK_KINDS_TRADED (LINK_KIND_POINTERS | LINK_KIND_ARENA)
/* For a receiver with LINK_OFFER_GOOD_SUMS, and one with LINK_OFFER_UNDONE. */
#define LINK_MARKS_GOOD (LINK_KIND_IP_GOOD | LINK_KIND_L4_GOOD)
#define LINK_MARKS_UNDONE (LINK_KIND_L4_UNDONE | LINK_KIND_UNCUT)

/*
 * A mini report is 32-bit words:
 *   length, flags and region	except in a group of LINK_KIND_UNIFORM
 *   the hash			in a group of LINK_KIND_HASHED
 *   offset in the region	with LINK_MINI_POINTER
 *   the loan			with LINK_MINI_LENT
 *   offset in spare memory	with LINK_MINI_SPARE, which goes with none of those
 *   buffer and offset		in a group of LINK_KINDS_TRADED, which has no pointers or spares
 * With LINK_MINI_MORE another segment follows, as a first word and an offset.
 */
#define LINK_MINI_LENGTH 0xffffu
#define LINK_MINI_POINTER (1u << 16)
#define LINK_MINI_LENT (1u << 17)
#define LINK_MINI_MORE (1u << 18)
#define LINK_MINI_UNHASHED (1u << 19)
#define LINK_MINI_SPARE (1u << 20)
#define LINK_MINI_FLAGS (0x3fu << 16)
#define LINK_MINI_REGION_SHIFT 22
static_assert(LINK_MAX_REGIONS == 1u << (32 - LINK_MINI_REGION_SHIFT),
	      "any region number is valid");

/* The longest mini report of one segment. A reader may run this far ahead of its checks. */
#define LINK_MINI_MAX_WORDS 4u
#define LINK_SLACK 4096u
static_assert(LINK_MAX_GROUP * LINK_MINI_MAX_WORDS * sizeof(uint32_t) <= LINK_SLACK,
	      "reads stay mapped");

/* In a mini report these take 11, 5, 8 and 8 bits. */
struct link_loan_terms {
	uint32_t slot;
	uint32_t tail_lines; /* the borrower may use this much after the packet */
	uint32_t headroom;   /* and this much before */
	uint32_t ticket;
};
#define LINK_LOAN_MAX_TAIL_LINES 31u
#define LINK_LOAN_MAX_HEADROOM 255u

static inline uint32_t
link_loan_word(struct link_loan_terms terms)
{
	return terms.slot | terms.tail_lines << 11 | terms.headroom << 16 | terms.ticket << 24;
}

static inline struct link_loan_terms
link_loan_terms(uint32_t word)
{
	return (struct link_loan_terms){ word % LINK_MAX_LOANS,
					 word >> 11 & LINK_LOAN_MAX_TAIL_LINES,
					 word >> 16 & LINK_LOAN_MAX_HEADROOM, word >> 24 };
}

/* Where a packet lies in the arena. In a mini report these take 17 and 15 bits. */
struct link_place {
	uint32_t buffer;
	uint32_t offset;
};
#define LINK_PLACE_OFFSETS (1u << 15)

static inline struct link_place
link_place_of(uint32_t word)
{
	return (struct link_place){ word / LINK_PLACE_OFFSETS, word % LINK_PLACE_OFFSETS };
}

static inline uint32_t
link_report_bytes(uint32_t words)
{
	return LINK_LINES((uint32_t)(sizeof(struct link_report) + words * sizeof(uint32_t)));
}

/*
 * One direction's memory: every struct link_ring, each Tx queue's heads, each Rx queue's tails,
 * every ring's groups, each Tx queue's spare memory, the table by which the sender's own Rx queues
 * are steered, then LINK_SLACK, whose last word is the sender's lifeline.
 */
struct link_layout {
	uint32_t ring_size;
	uint32_t depth; /* packets in one ring */
	uint16_t txq_count;
	uint16_t rxq_count;
	uint32_t spare_size; /* of one Tx queue */
};

static inline size_t
link_layout_head(const struct link_layout *layout, unsigned int txq, unsigned int rxq)
{
	return (size_t)layout->txq_count * layout->rxq_count * sizeof(struct link_ring) +
	       txq * link_apart(layout->rxq_count * sizeof(uint64_t)) + rxq * sizeof(uint64_t);
}

static inline size_t
link_layout_tail(const struct link_layout *layout, unsigned int txq, unsigned int rxq)
{
	return link_layout_head(layout, layout->txq_count, 0) +
	       rxq * link_apart(layout->txq_count * sizeof(uint64_t)) + txq * sizeof(uint64_t);
}

static inline size_t
link_layout_groups(const struct link_layout *layout, unsigned int ring)
{
	const size_t headers = link_layout_tail(layout, 0, layout->rxq_count);

	return (headers + LINK_SLACK - 1) / LINK_SLACK * LINK_SLACK +
	       (size_t)ring * layout->ring_size;
}

static inline size_t
link_layout_spare(const struct link_layout *layout, unsigned int txq)
{
	return link_layout_groups(layout, layout->txq_count * layout->rxq_count) +
	       (size_t)txq * layout->spare_size;
}

static inline size_t
link_layout_table(const struct link_layout *layout)
{
	return link_layout_spare(layout, layout->txq_count);
}

static inline size_t
link_layout_size(const struct link_layout *layout)
{
	return link_layout_table(layout) + LINK_MAX_TABLE + LINK_SLACK;
}

static inline unsigned int
link_layout_ring(const struct link_layout *layout, unsigned int txq, unsigned int rxq)
{
	return txq * layout->rxq_count + rxq;
}

/* The Rx queue that a Tx queue feeds when no steering says otherwise. */
static inline unsigned int
link_layout_home(const struct link_layout *layout, unsigned int txq)
{
	return txq % layout->rxq_count;
}

/* Keeps a peer from making this process map, or lock, without bound. */
static inline bool
link_layout_is_allowed(const struct link_layout *layout)
{
	const uint64_t rings = (uint64_t)layout->txq_count * layout->rxq_count;

	return layout->ring_size >= LINK_MIN_RING && layout->ring_size <= LINK_MAX_RING &&
	       layout->ring_size % LINK_SLACK == 0 && layout->depth <= LINK_MAX_DEPTH &&
	       layout->spare_size <= LINK_MAX_SPARE && layout->spare_size % LINK_SLACK == 0 &&
	       rings * layout->ring_size <= LINK_MAX_ALL_RINGS;
}

#endif /* TACK_LINK_FORMAT_H */
