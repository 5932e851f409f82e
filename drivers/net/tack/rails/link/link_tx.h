/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The sending half of a link. A queue's state belongs to its burst; the control side takes it over
 * by clearing the queue's `sender` and waiting for the bursts to end.
 */

#ifndef TACK_LINK_TX_H
#define TACK_LINK_TX_H

#include <link_capture.h>
#include <link_report.h>
#include <tack_classify.h>
#include <tack_run.h>
#include <tack_shm.h>

#include "link_export.h"
#include "link_member.h"
#include "mbufs.h"
#include "pool.h"
#include "rail.h"

/* How far ahead of its plain stores the sender claims the ring's lines. */
#define LINK_CLAIM_AHEAD 2048u

static_assert(TACK_MAX_FRAME == LINK_MAX_FRAME && TACK_MAX_QUEUES == LINK_MAX_QUEUES,
	      "a link carries all that a port takes");

/* Lending a shorter packet costs more than copying it. */
#define LINK_MIN_LENT 512u
/* Bytes of a ring that only the reports of a stopping queue's last packets may take. */
#define LINK_LAST_ROOM 6144u

enum link_rung {
	LINK_RUNG_POINTER,
	LINK_RUNG_INLINE,
	LINK_RUNG_STREAMED,
	LINK_RUNG_LENT,
	LINK_RUNG_EXCHANGED,
	LINK_RUNGS
};

struct link_setting {
	uint32_t inline_up_to;
	bool stream;
	bool lend;
	bool trade;
	bool fixed; /* the user chose it, so it would rather wait than copy */
};

/* Loan slot i goes with slot i among the held packets. */
struct link_loan {
	struct rte_mbuf *overdue; /* still out when its slot was needed */
	uint8_t ticket;		  /* of the slot's last loan */
	bool held;		  /* that loan is the packet now in the slot */
};

struct link_tx_ring {
	struct link_writer writer;
	uint64_t effort;   /* as last seen */
	uint64_t moved_at; /* when a look for room last saw progress */
	uint32_t naps;	   /* the last that was answered */
	bool lossy;	   /* when it has no slot left, its packets are dropped */
	/* Bytes that ordinary groups leave free, for the reports of packets in the spare memory. */
	uint32_t kept_room;
	/*
	 * The packets that it may hold, which is usually its depth. Beyond a shelf's slots they go
	 * inline, so under lasting overload the exchanged rung keeps to those.
	 */
	uint32_t window;

	/* Packets sent by pointer, oldest first. Each is done once `read` passes its number. */
	uint32_t held_in;
	uint32_t held_out;
	uint32_t held_mask;
	uint32_t overdue_count;
	struct rte_mbuf **held;
	uint32_t *held_number;
	struct link_loan *loans; /* NULL unless the link lends */
	uint32_t overdue_sweep;

	uint32_t spare_until; /* packets before this one may need the spare memory */

	/* The control side's: the shelf that it has offered, and the same once that is accepted. */
	_Atomic uint32_t *shelf;
	_Atomic uint32_t *_Atomic slots;
} __rte_cache_aligned;

/* One Tx queue's part in a connection. The burst writes it; control clears `refused`. */
struct link_sender {
	struct link_outbound *outbound;
	struct tack_tx_counters *counters;
	struct link_tx_ring *home;
	const struct link_capture_queue *_Atomic capture; /* control sets it; nearly always NULL */
	struct link_setting setting;

	/* What link_tx_requests.c says of the packets that are being sent. */
	const struct tack_run *run; /* the checksums to write in those that fit, or NULL */
	uint16_t marks;
	uint16_t longest; /* a longer one is bad */

	uint32_t descriptors;
	uint16_t index; /* its Tx queue's */
	uint16_t ring_count;
	bool wakes;
	bool lossy;   /* some ring is */
	bool starved; /* a packet could not be held, so look whether others are done */
	bool spare_in_use;
	uint32_t missed; /* in this burst */
	uint32_t hold_limit;
	uint32_t overdue; /* of all rings */
	struct tack_pool_account account;

	/*
	 * Copies of withdrawn packets, for which `hold_limit` leaves room; then the last packets;
	 * and from `overflow_at`, if any ring is lossy, the longest packet for each slot of each
	 * ring.
	 */
	uint8_t *spare;
	uint32_t overflow_at;
	uint32_t last_used;
	int32_t trade_gain; /* bytes, for the timed burst's first packet */
	int32_t relay_score;
	bool relays;	       /* it keeps to the exchanged rung */
	atomic_bool exchanges; /* control sets it: some ring has slots */
	atomic_bool refused;   /* a burst has met a full ring since link_watch.c looked */

	struct link_tx_ring rings[]; /* by the peer's Rx queue */
};

/* All that this end sends in one connection. The control side writes it; bursts set `broken`. */
struct link_outbound {
	const struct link_spans *_Atomic spans;
	struct tack_classifier *_Atomic classifier; /* the peer's steering, or NULL */
	atomic_bool compress;
	atomic_bool broken; /* the peer wrote nonsense */
	atomic_uint owners; /* each of which destroys it */
	struct link_outbound *next_unread;
	int socket;
	int loans_out; /* a pipe that hangs up when the peer needs no ring or loan any more */
	bool share;
	bool lend;
	uint16_t marks;		    /* those that the peer takes */
	uint16_t longest_uncut;	    /* or 0 */
	uint32_t longest;	    /* of any packet, for which spare memory must have room */
	uint32_t steered_lap;	    /* the least bytes of a ring that steered traffic uses */
	struct link_member *member; /* these two once the link has an arena */
	struct link_buffers buffers;
	struct link_layout layout;
	struct tack_shm_region memory;
	struct link_sender *senders[TACK_MAX_QUEUES];
	struct tack_shm_region slots[TACK_MAX_QUEUES]; /* each one's held packets and loans */
};

/* Lasts from start to stop. Only the control side writes it, but for `wants_stock`. */
struct link_txq {
	struct link_sender *_Atomic sender; /* NULL while the link is down */
	struct tack_rail_txq *rail_txq;
	tack_burst_t send;			     /* for packets that ask for nothing more */
	const struct link_sender *_Atomic connected; /* the same, even while it is taken over */
	_Atomic uint32_t left_unread;		     /* in connections that have ended */
	struct link_stock *_Atomic stock;	     /* for the application to fill */
	atomic_bool wants_stock;
} __rte_cache_aligned;

/* Up to LINK_MAX_GROUP packets on their way into the rings. A set of them is a bit for each. */
struct link_burst {
	struct link_sender *sender;
	struct rte_mbuf **pkts;
	const struct tack_placement *placement; /* NULL if none has a hash */
	const struct link_spans *spans;		/* NULL without pointers */
	uint64_t copied;			/* to be freed at the end */

	/* What holds for all of them. */
	uint16_t shortest;
	uint16_t longest;
	bool simple;		  /* one segment, a valid length, and room to read whole lines */
	struct rte_mempool *pool; /* or NULL if they have several */
	bool direct;		  /* none is attached to another buffer */
	bool plain;		  /* they can go straight back to it */
};

/* What both ends agreed on. */
struct link_outbound_terms {
	uint16_t peer_rxq_count;
	uint32_t peer_descriptors;
	uint64_t lossy_rxqs;
	uint16_t marks;
	uint16_t longest_uncut;
	bool share;
	bool lend;
	bool wakes;
	int socket;
};

/* link_outbound.c. Creation gives the descriptors to pass on: memory, and a pipe. */
int link_outbound_create(const struct tack_rail_conf *conf, const struct link_outbound_terms *terms,
			 struct link_outbound **result, int fds[2]);
/* Before the peer has the rings: puts them on the node or, with SOCKET_ID_ANY, on their queues'. */
void link_outbound_set_nodes(struct link_outbound *outbound, const struct tack_rail_conf *conf,
			     int node);
/*
 * Gives back every mbuf that has not been borrowed, and counts what the peer will not. Returns
 * whether the peer may go on reading.
 */
bool link_outbound_finish(struct link_outbound *outbound, bool reader_gone);
/* Whether the peer needs no ring and no loan any more, or has died. */
bool link_outbound_is_released(const struct link_outbound *outbound);
/* After finish: frees the loans that have come back, and tells whether that was all. */
bool link_outbound_collect(struct link_outbound *outbound);
void link_outbound_destroy(struct link_outbound *outbound);

/* link_tx_held.c. These that count return the packets freed. */
void link_tx_free_held(struct link_sender *sender, struct rte_mbuf **pkts, uint32_t count);
uint32_t link_tx_reap_loans(struct link_sender *sender, struct link_tx_ring *ring, uint32_t most);
uint32_t link_tx_collect(struct link_sender *sender, struct link_tx_ring *ring, uint32_t slots,
			 bool borrower_gone);
/* Frees the oldest held packet, or sets it aside if it is on loan. */
uint32_t link_tx_release_oldest(struct link_sender *sender, struct link_tx_ring *ring);
/* Looks at every ring that holds packets, and frees those that are done. */
void link_sender_reap(struct link_sender *sender);
uint32_t link_sender_reclaim(struct link_sender *sender, uint32_t most);

/* link_tx_withdraw.c */
/* Frees all but what is borrowed. With `deliver`, the receiver gets copies of the unread. */
void link_sender_withdraw(struct link_sender *sender, bool deliver);
/* Afterwards it holds nothing of the pool but overdue loans. */
void link_sender_withdraw_pool(struct link_sender *sender, const struct rte_mempool *pool);
/* Whether the receiver has read all that lay in the spare memory, which is then free again. */
bool link_tx_release_spare(struct link_sender *sender);
uint16_t link_tx_take_last(void *queue, struct rte_mbuf **pkts, uint16_t count);

/* link_tx_mixed.c: writes any packets, and returns those that did not fit. A lossy ring takes all.
 */
uint64_t link_tx_write_mixed(struct link_burst *burst, struct link_tx_ring *ring, uint64_t chosen);
/* The length of a packet that can be sent, or 0. */
uint32_t link_tx_length(const struct rte_mbuf *mbuf, uint32_t longest);
void link_tx_flatten(uint8_t *to, const struct rte_mbuf *mbuf);
/* The room that is sure to be enough for a packet, and that for the ring's end and a stop. */
#define LINK_TX_ROOM_FOR(length, segments) ((length) + 3 * LINK_LINE + 8 * (segments))
#define LINK_TX_SPARE_ROOM(longest) ((longest) + LINK_SLACK + LINK_LAST_ROOM)

/* link_captured.c: copies what is about to be published. */
void link_tx_capture(const struct link_sender *sender, const struct link_tx_ring *ring);

/* link_tx_requests.c: the burst of a queue that has offloads. */
uint16_t link_tx_burst_requests(void *queue, struct rte_mbuf **pkts, uint16_t count);

/* link_tx_slow.c */
void link_sender_choose(struct link_sender *sender, const struct tack_tuner *tuner);
void link_tx_ladder(struct tack_ladder *ladder, bool lend, bool exchange);
void link_txq_furnish(void *queue, struct rte_mbuf **mbufs, uint32_t count);
void link_tx_wake(struct link_sender *sender, struct link_tx_ring *ring);
void link_tx_drop(struct link_sender *sender, struct rte_mbuf **pkts, uint32_t count,
		  enum tack_tx_drop reason);
void link_tx_look_for_room(struct link_sender *sender, struct link_tx_ring *ring);
/* Returns how many of the packets it has dealt with: all if the ring is lossy, or none. */
uint32_t link_tx_meet_full_ring(struct link_sender *sender, struct link_tx_ring *ring,
				struct rte_mbuf **pkts, uint32_t count);
/* How many of the packets, which may be chains, the ring has descriptors for. */
uint32_t link_tx_fit_chains(const struct link_burst *burst, const struct link_tx_ring *ring,
			    uint32_t count);
uint32_t link_tx_fit(const struct link_burst *burst, uint32_t count, uint8_t *queues);
/* In place of a queue, from link_tx_fit(): the packet has been dropped and counted. */
#define LINK_DROPPED UINT8_MAX
uint32_t link_tx_prepare_sample(const struct link_tx_ring *ring, bool timed);
int link_txq_in_flight(void *queue);
/* Before a timed burst, while its first packet is still the application's. */
void link_tx_weigh_trade(const struct link_txq *txq, struct link_sender *sender,
			 const struct rte_mbuf *mbuf);
void link_tx_sample(struct link_txq *txq, struct link_sender *sender,
		    struct tack_tuner_sample *sample);

uint16_t link_tx_burst_portable(void *queue, struct rte_mbuf **pkts, uint16_t count);
uint16_t link_tx_burst_avx2(void *queue, struct rte_mbuf **pkts, uint16_t count);

static inline uint32_t
link_count(uint64_t set)
{
	return (uint32_t)__builtin_popcountll(set);
}

/* The set of the first `count` packets, which is not 0. */
static inline uint64_t
link_first(uint32_t count)
{
	return UINT64_MAX >> (LINK_MAX_GROUP - count);
}

static inline uint32_t
link_tx_held(const struct link_tx_ring *ring)
{
	return ring->held_in - ring->held_out;
}

static inline bool
link_sender_holds_any(const struct link_sender *sender)
{
	return sender->account.mbufs != 0;
}

static inline void
link_announce(struct link_sender *sender, struct link_tx_ring *ring)
{
	if (unlikely(atomic_load_explicit(&sender->capture, memory_order_relaxed) != NULL))
		link_tx_capture(sender, ring);
	link_writer_publish(&ring->writer);
	if (unlikely(sender->wakes))
		link_tx_wake(sender, ring);
}

/* Reads the receiver's progress. */
static inline void
link_tx_look(struct link_sender *sender, struct link_tx_ring *ring)
{
	if (unlikely(!link_writer_look(&ring->writer)))
		atomic_store_explicit(&sender->outbound->broken, true, memory_order_relaxed);
}

/* The receiver's requests, and this end's own wish for full reports. */
static inline uint32_t
link_tx_requests(const struct link_sender *sender, const struct link_tx_ring *ring)
{
	return link_writer_requests(&ring->writer) |
	       (atomic_load_explicit(&sender->outbound->compress, memory_order_relaxed)
			? 0
			: LINK_REQUEST_FULL_REPORTS);
}

/* Descriptors that no packet in a ring holds. An overdue loan does not keep others waiting. */
static inline uint32_t
link_tx_free_descriptors(const struct link_sender *sender)
{
	return sender->descriptors -
	       link_min(sender->account.mbufs - sender->overdue, sender->descriptors);
}

/*
 * How many more packets the ring may take, bytes aside. With pointers a queue is full when its
 * descriptors are; what a ring is granted beyond that goes inline.
 */
static inline uint32_t
link_tx_free_slots_with(const struct link_burst *burst, const struct link_tx_ring *ring,
			uint32_t descriptors)
{
	const struct link_sender *sender = burst->sender;
	const uint32_t in_flight = link_writer_in_flight(&ring->writer);
	const uint32_t slots = ring->window - link_min(in_flight, ring->window);

	if (burst->spans == NULL || ring->lossy)
		return slots;
	/* One slow Rx queue may have all the descriptors, and need not hold the others up. */
	if (sender->ring_count > 1 && (sender->lossy || !sender->setting.fixed)) {
		const uint32_t share =
			RTE_MAX(sender->descriptors / sender->ring_count, LINK_MAX_GROUP);

		descriptors = RTE_MAX(descriptors, share - link_min(in_flight, share));
	}
	return link_min(slots, descriptors);
}

static inline uint32_t
link_tx_free_slots(const struct link_burst *burst, const struct link_tx_ring *ring)
{
	return link_tx_free_slots_with(burst, ring, link_tx_free_descriptors(burst->sender));
}

/* Whether the queue's limits let the ring hold so many more packets and mbufs. */
static inline bool
link_tx_may_hold(const struct link_sender *sender, const struct link_tx_ring *ring,
		 uint32_t packets, uint32_t mbufs)
{
	return link_tx_held(ring) + packets <= ring->held_mask + 1 &&
	       sender->account.mbufs + mbufs <= sender->hold_limit;
}

static inline bool
link_loan_is_out(const struct link_ring *shared, const struct link_loan *loans, uint32_t slot)
{
	return link_returned_ticket(shared, slot) != loans[slot].ticket;
}

/* The borrower may write to it, so nobody else may have it. */
static inline bool
link_may_lend(const struct rte_mbuf *mbuf)
{
	return mbuf->data_len >= LINK_MIN_LENT && mbuf->data_len <= TACK_MAX_FRAME &&
	       tack_mbuf_not_plain(mbuf, mbuf->pool) == 0;
}

/* Lends the packet that will take that slot, if the slot is free, and gives the loan's word. */
static inline bool
link_tx_lend(const struct link_ring *shared, struct link_loan *loans, uint32_t slot,
	     const struct rte_mbuf *mbuf, uint32_t *word)
{
	const uint32_t headroom = mbuf->data_off, tailroom = rte_pktmbuf_tailroom(mbuf);
	const uint8_t ticket = loans[slot].ticket + 1;

	if (unlikely(loans[slot].overdue != NULL || link_loan_is_out(shared, loans, slot)))
		return false;
	loans[slot].held = true;
	loans[slot].ticket = ticket;
	*word = link_loan_word((struct link_loan_terms){
		.slot = slot,
		.tail_lines = link_min(tailroom / LINK_LINE, LINK_LOAN_MAX_TAIL_LINES),
		.headroom = link_min(headroom, LINK_LOAN_MAX_HEADROOM),
		.ticket = ticket,
	});
	return true;
}

/* How many of the oldest held packets the receiver has read, up to `most` and the array's end. */
static inline uint32_t
link_tx_held_and_read(const struct link_tx_ring *ring, uint32_t most)
{
	const uint32_t first = ring->held_out & ring->held_mask;
	uint32_t count = link_min(link_min(link_tx_held(ring), most), ring->held_mask + 1 - first);

	if (count == 0 || (int32_t)(ring->writer.read - ring->held_number[first]) <= 0)
		return 0;
	while ((int32_t)(ring->writer.read - ring->held_number[first + count - 1]) <= 0)
		count--;
	return count;
}

/* Frees sent packets, whose buffers the application is about to write again. */
static inline void
link_free_sent(struct link_sender *sender, struct rte_mbuf **pkts, uint32_t count)
{
	struct rte_mempool *pool = pkts[0]->pool;
	uint64_t not_plain = 0;

	for (uint32_t i = 0; i < count; i++) {
		not_plain |= tack_mbuf_not_plain(pkts[i], pool);
		rte_prefetch0_write(rte_pktmbuf_mtod(pkts[i], void *));
	}
	if (unlikely(not_plain != 0)) {
		link_tx_free_held(sender, pkts, count);
		return;
	}
	tack_pool_give(&sender->account, pool, count);
	tack_mbufs_free_plain(pool, pkts, count);
}

/* Frees up to `most` held packets that the receiver has read, and returns how many. */
static inline uint32_t
link_tx_reap(struct link_sender *sender, struct link_tx_ring *ring, uint32_t most)
{
	uint32_t count;

	if (ring->loans != NULL)
		return link_tx_reap_loans(sender, ring, most);
	count = link_tx_held_and_read(ring, most);
	if (count != 0)
		link_free_sent(sender, &ring->held[ring->held_out & ring->held_mask], count);
	ring->held_out += count;
	return count;
}

#endif /* TACK_LINK_TX_H */
