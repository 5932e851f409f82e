/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The receiving half of a link, whose burst plays the device. A queue's state belongs to its
 * burst; the control side takes it over by clearing the queue's `receiver` and waiting for the
 * bursts to end.
 */

#ifndef TACK_LINK_RX_H
#define TACK_LINK_RX_H

#include <link_message.h>
#include <link_report.h>
#include <tack_ptype.h>
#include <tack_shm.h>

#include "link_member.h"
#include "mbufs.h"
#include "rail.h"

/* A packet that the application holds in the sender's memory. Any lcore may free it. */
struct link_borrowing {
	struct rte_mbuf_ext_shared_info info;
	_Atomic uint8_t *returned;
	_Atomic uintptr_t buffer;
	uint8_t ticket;
	atomic_bool out;
};

struct link_rx_ring {
	struct link_reader reader;

	uint32_t peeked; /* the offset of the last group whose packets were prefetched */
	uint8_t idle_polls;
	bool short_of_mbufs; /* a long packet lacked mbufs, so do not take a burst's worth first */
	uint64_t effort;
	uint32_t until_timed;
	struct link_spare spare;
	uint64_t missed;		   /* the control side's: as last counted */
	struct link_borrowing *borrowings; /* NULL unless the link lends */
	_Atomic uint32_t slots;		   /* those of them that have been set up */
	_Atomic uint32_t *_Atomic shelf;   /* control sets it, on accepting the sender's offer */
} __rte_cache_aligned;

/* One Rx queue's part in a connection. Control writes `polled` and `successor`, the burst the rest.
 */
struct link_receiver {
	struct link_inbound *inbound;
	struct tack_rx_counters *counters;
	uint16_t ring_count;
	_Atomic uint16_t polled; /* the first rings: those that the sender may be using */
	uint16_t next;
	/* That of a later connection, whose packets come after all of this one's. */
	struct link_receiver *_Atomic successor;
	struct link_rx_ring rings[];
};

struct link_loan_cursor {
	uint16_t rxq;
	uint16_t ring;
	uint32_t slot;
};

/* All that this end receives in one connection. Control writes it, but bursts the first two. */
struct link_inbound {
	atomic_bool broken;    /* the peer wrote nonsense */
	atomic_bool monitored; /* an lcore has been given the address of a head */
	int loans_out;	       /* the sender's pipe, held while its rings or loans are in use */
	bool lend;
	bool trusted;
	struct link_inbound *next_draining;
	bool still_written;	  /* this end has hung up, and the sender is yet to notice */
	_Atomic uint64_t left_at; /* the TSC when the sender was seen to have left, or 0 */
	uint64_t ended_at;	  /* in milliseconds; 0 once the sender's memory has been let go */
	uint64_t read_out; /* after departure: a bit for each Rx queue that has nothing left */
	struct link_member *member; /* these two once the link has an arena */
	struct link_buffers buffers;
	struct link_layout layout;
	struct tack_shm_region memory;
	struct tack_shm_region borrowings;  /* of every ring */
	struct link_loan_cursor first_loan; /* after the finish: none before it is out */
	struct link_receiver *receivers[TACK_MAX_QUEUES];
	struct link_import imports[LINK_MAX_REGIONS];
	struct tack_shm_region regions[LINK_MAX_REGIONS];
};

/* Lasts from start to stop. The burst writes `ptypes`, both sides `armed`, control the rest. */
struct link_rxq {
	/* The oldest; NULL while there is nothing to read. */
	struct link_receiver *_Atomic receiver;
	struct rte_mempool *pool;
	uint64_t fresh[2]; /* an mbuf's rearm_data and ol_flags */
	uint32_t room;	   /* in one mbuf */
	_Atomic uint32_t longest;
	atomic_bool packet_types;
	atomic_bool takes_rules; /* the sender matches rules, on which the port then acts */
	atomic_bool armed;
	bool scatter;
	bool may_attach;
	bool checks_ip;
	uint16_t marks; /* those that it takes, so not 0 if it has offloads */
	uint16_t index;
	uint16_t descriptors;
	struct tack_rail *rail;
	struct tack_ptype_cache ptypes;
	_Atomic uint64_t *left_at; /* the port's */
	struct tack_rx_matched *matched;
	struct link_stock *_Atomic stock;
	const struct link_guard *loan_guard; /* NULL unless the link lends */
} __rte_cache_aligned;

/* link_inbound.c */
void link_rxq_init(struct link_rxq *rxq, struct tack_rail_rxq *conf, uint16_t port_id);
/* Takes over `loans_out`, even on failure. -EINVAL: the layout is not allowed. */
int link_inbound_create(const struct tack_rail_conf *conf, const struct link_layout *layout,
			int memory, int loans_out, bool lend, struct link_inbound **result);
/* Has the bursts poll the rings that only steering uses, too. */
void link_inbound_poll_every_ring(struct link_inbound *inbound);
void link_inbound_request(struct link_inbound *inbound, uint16_t rxq, uint32_t requests);
/* Whether the sender has died, or has left every ring. */
bool link_inbound_sender_has_left(const struct link_inbound *inbound);
/* Counts the packets that the sender has dropped for full queues since the last call. */
void link_receiver_count_missed(struct link_receiver *receiver);
int link_inbound_map(struct link_inbound *inbound, const struct link_map *map, const int *fds);
int link_inbound_unmap(struct link_inbound *inbound, const struct link_unmap *unmap,
		       struct tack_rail *rail);
/* Lets go of the sender's memory, but for loans; later pointers count as withdrawn. */
void link_inbound_drop_imports(struct link_inbound *inbound, struct tack_rail *rail);
/* Discards and counts what is left. */
void link_inbound_finish(struct link_inbound *inbound);
void link_inbound_destroy(struct link_inbound *inbound);
/* Lets go of those regions, into which no burst may be looking, but for the pages of loans. */
void link_inbound_keep_only_loans(struct link_inbound *inbound, uint32_t first, uint32_t count);
/* After the finish. Frees all that loans do not need. */
void link_inbound_shed(struct link_inbound *inbound);
/* After the finish. All calls together look at each loan once. */
bool link_inbound_has_loans(struct link_inbound *inbound);

/* link_rx_offloads.c */
uint16_t link_rx_marks(const struct tack_rail_rxq *conf);
void link_rx_offer_offloads(const struct tack_rail_conf *conf, struct link_hello *hello);
/* Gives packets of the reader's last group the flags that the queue's offloads call for. */
void link_rx_mark(const struct link_rxq *rxq, const struct link_reader *reader,
		  struct rte_mbuf **pkts, uint32_t count);

/* link_rx_slow.c */
enum link_taken {
	LINK_TAKEN_DELIVERED,
	LINK_TAKEN_DROPPED,
	LINK_TAKEN_NOT, /* for want of mbufs, or because the ring is broken */
};
/* Takes the open group's next packet, whatever it is, into `mbuf`. */
enum link_taken link_rx_take(struct link_rxq *rxq, struct link_receiver *receiver,
			     struct link_rx_ring *ring, struct rte_mbuf *mbuf);
/* Gives the packets just read their rules, if the sender has named those. */
void link_rx_take_rules(const struct link_rxq *rxq, const struct link_receiver *receiver,
			const struct link_reader *reader, struct rte_mbuf **pkts, uint32_t count);
/* Discards and counts all that the last look saw. */
void link_rx_discard(struct link_receiver *receiver, struct link_rx_ring *ring);
void link_rx_break(struct link_receiver *receiver, struct link_rx_ring *ring);
uint32_t link_rx_allocate_fewer(struct link_rxq *rxq, struct link_receiver *receiver,
				struct rte_mbuf **pkts, uint32_t count);
/* Sets up the ring's borrowings as far as that slot. Those never used take no memory. */
void link_rx_add_slots(struct link_rx_ring *ring, uint32_t slot);
void link_rx_return_loan(void *address, void *context);

/* link_rx_scan.c. These may run beside a burst. */
uint32_t link_receiver_unread(const struct link_receiver *receiver);
int link_rxq_waiting(void *queue);
/* The first of these receivers that has packets, or the last. */
struct link_receiver *link_rx_oldest(struct link_receiver *receiver);
/* Tells the port when the sender of the queue's oldest packets left. */
void link_rxq_update_left_at(struct link_rxq *rxq);
int link_rxq_arm(void *queue, bool arm);
int link_rxq_monitor(void *queue, struct rte_power_monitor_cond *condition);
/* Copies the pointer packets of a sender that has died, so that its memory can go. */
void link_inbound_copy_pointers(struct link_inbound *inbound);

uint16_t link_rx_burst_portable(void *queue, struct rte_mbuf **pkts, uint16_t count);
uint16_t link_rx_burst_avx2(void *queue, struct rte_mbuf **pkts, uint16_t count);

/* The slots of the ring's traded packets, or NULL if it may have none. */
static inline _Atomic uint32_t *
link_rx_shelf(const struct link_rx_ring *ring)
{
	/* Pairs with tend_rx_ring(): the inbound's buffers, then the shelf. */
	return atomic_load_explicit(&ring->shelf, memory_order_acquire);
}

/* Reads the sender's progress. */
static inline void
link_rx_look(struct link_receiver *receiver, struct link_rx_ring *ring)
{
	if (unlikely(!link_reader_look(&ring->reader)))
		link_rx_break(receiver, ring);
}

/* Moves to the next group that has packets. False if there is none, or the ring is broken. */
static inline bool
link_rx_open_group(struct link_receiver *receiver, struct link_rx_ring *ring)
{
	if (link_reader_open_group(&ring->reader))
		return true;
	if (!link_reader_is_empty(&ring->reader))
		link_rx_break(receiver, ring);
	return false;
}

/* Reads the open group's next mini report. False if it is nonsense. */
static inline bool
link_rx_parse(const struct link_inbound *inbound, const struct link_rx_ring *ring,
	      struct link_packet *packet)
{
	return link_report_decode(&ring->reader, inbound->imports, &ring->spare,
				  ring->borrowings != NULL, packet);
}

/* Only for a ring that has borrowings. */
static inline bool
link_rx_may_borrow(const struct link_rxq *rxq)
{
	return rxq->may_attach && link_guard_allows(rxq->loan_guard);
}

/* Makes a prepared mbuf point at a lent packet. Returns that, or NULL if the loan is not sound. */
static inline const uint8_t *
link_rx_borrow(const struct link_inbound *inbound, struct link_rx_ring *ring, struct rte_mbuf *mbuf,
	       const uint32_t mini[3])
{
	const struct link_loan_terms terms = link_loan_terms(mini[2]);
	const uint32_t length = mini[0] & LINK_MINI_LENGTH;
	const uint32_t span = terms.headroom + length + terms.tail_lines * LINK_LINE;
	struct link_borrowing *borrowing = &ring->borrowings[terms.slot];
	uint8_t *buffer;

	if (unlikely(terms.slot >= atomic_load_explicit(&ring->slots, memory_order_relaxed)))
		link_rx_add_slots(ring, terms.slot);
	/* Pairs with link_rx_return_loan(). */
	if (unlikely(mini[1] < terms.headroom || length < TACK_PTYPE_HEAD ||
		     atomic_load_explicit(&borrowing->out, memory_order_acquire)))
		return NULL;
	buffer = link_resolve(inbound->imports, mini[0], mini[1] - terms.headroom, span);
	if (unlikely(buffer == NULL))
		return NULL;
	atomic_store_explicit(&borrowing->out, true, memory_order_relaxed);
	atomic_store_explicit(&borrowing->buffer, (uintptr_t)buffer, memory_order_relaxed);
	borrowing->ticket = terms.ticket;
	rte_mbuf_ext_refcnt_set(&borrowing->info, 1);
	rte_pktmbuf_attach_extbuf(mbuf, buffer, (uintptr_t)buffer, span, &borrowing->info);
	mbuf->data_off = terms.headroom;
	return buffer + terms.headroom;
}

/* Gives a raw mbuf its first fields, in two parts since borrowing comes between. */
static inline void
link_rx_rearm(struct rte_mbuf *mbuf, const uint64_t fresh[2])
{
	memcpy(tack_mbuf_fields(mbuf), fresh, 2 * sizeof(fresh[0]));
}

static inline void
link_rx_describe(struct rte_mbuf *mbuf, uint64_t length, uint32_t type, uint32_t hash)
{
	const size_t at = offsetof(struct rte_mbuf, packet_type);
	const uint64_t first = length << 32 | type, second = (uint64_t)hash << 32 | length;

	static_assert(RTE_BYTE_ORDER == RTE_LITTLE_ENDIAN &&
			      offsetof(struct rte_mbuf, hash) ==
				      offsetof(struct rte_mbuf, packet_type) + 12,
		      "type, pkt_len, data_len, vlan_tci and hash are set together");
	memcpy(RTE_PTR_ADD(mbuf, at), &first, sizeof(first));
	memcpy(RTE_PTR_ADD(mbuf, at + sizeof(first)), &second, sizeof(second));
}

#endif /* TACK_LINK_RX_H */
