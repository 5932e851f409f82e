/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A receive queue. The burst side owns it, as cx_queue.h describes; the control side touches only
 * the atomic fields unless the queue is stopped or paused.
 */

#ifndef CX_RX_H
#define CX_RX_H

#include "cx_queue.h"
#include "cx_strides.h"
#include "mbufs.h"

/* What a CQE's `headers` byte means for the mbuf. */
struct cx_rx_kind {
	uint32_t packet_type;
	uint16_t ol_flags;
	/* Unless the CQE's `checks` has all these bits, software looks at the packet. */
	uint8_t needs;
};

#define CX_CHECKS (MLX5_CQE_L3_OK | MLX5_CQE_L4_OK)
/* Needs that no CQE meets. */
#define CX_NEEDS_PARSING 0x80	   /* the card's packet type is too vague */
#define CX_NEEDS_NO_TAG 0x40	   /* it is wrong if a VLAN tag remains */
#define CX_NEEDS_BARE_HEADERS 0x20 /* the card may have summed by the wrong address or length */
#define CX_NEEDS_LOOK_INSIDE 0x10  /* it may be a tunnel, which the application wants opened */
#define CX_NEEDS_TIMESTAMP 0x08
#define CX_INNER_IS_GOOD 0x01 /* no need: the card has checked the sums inside a tunnel */

/* What the packets of one CQE share, laid out as two runs of the mbuf's fields. */
struct cx_rx_fields {
	uint64_t rearm;
	uint64_t ol_flags;
	uint32_t packet_type;
	uint32_t pkt_len; /* this, data_len and hash stay 0 */
	uint16_t data_len;
	uint16_t vlan_tci;
	uint32_t hash;
} __rte_aligned(16);

enum cx_rx_decoder {
	CX_RX_VECTOR,
	CX_RX_SCALAR,
	CX_RX_SCATTER,
	CX_RX_STRIDES,
};

struct cx_rq {
	struct cx_rx_fields fields;
	rte_be64_t timestamp; /* of the last CQE */
	uint64_t base_flags;  /* that every mbuf of the pool has */
	uint32_t flow_tag;    /* one more than the mark, or 0 */
	uint8_t unmet;	      /* of the kind's needs */
	uint8_t tunnel_needs; /* in place of a kind's */
	uint8_t decoder;      /* enum cx_rx_decoder */
	uint8_t scatter_shift;
	bool one_key; /* the whole pool has the key that every WQE already holds */

	/* While a batch is being read, queue.cq_index stays at its title. */
	uint32_t batch_size; /* 0 between batches */
	uint32_t batch_done;

	/* In WQEs, each of 1 << scatter_shift mbufs, or of one buffer of strides. */
	uint32_t taken;
	uint32_t posted;
	uint32_t wqe_count;
	uint32_t depth;	    /* the most that are posted, so that the descriptors cover them */
	uint32_t refill_at; /* this many empty WQEs */

	uint16_t headroom;
	uint16_t room;
	uint16_t mtu;		    /* that the rings were made for */
	_Atomic uint64_t progress;  /* for queries: the next CQE, and packets before it */
	_Atomic uint32_t hash_flag; /* RTE_MBUF_F_RX_RSS_HASH, or 0 while software hashes */
	struct rte_mbuf **mbufs;    /* by segment; with scatter, NULL where one is wanted */
	struct mlx5_wqe_data_seg *segments;
	rte_be32_t *record;
	struct rte_mempool *pool;
	struct tack_rail_rxq *rxq;
	struct cx_queue queue;
	uint32_t most_reports; /* that the WQEs can give */

	/* Only for a striding queue. It checks lengths itself, so a new MTU needs no new rings. */
	struct cx_strides *strides;
	uint32_t longest;     /* frame */
	uint32_t short_below; /* frames below this length are copied in whole steps */
	uint32_t old_longest; /* or 0; it holds for the CQEs before `old_mtu_until` */
	uint32_t old_mtu_until;
	bool striding; /* these two are settled when the queue is made */
	bool lends;

	struct cx_rx_kind kinds[UINT8_MAX + 1];

	struct cx_key_cache keys;
	atomic_bool armed;
	_Atomic uint32_t arm_serial; /* the events so far */
	struct ibv_wq *wq;
	bool compressed;
	bool strips;
	bool running;
	uint8_t tunnel_work; /* TACK_TUNNEL_* */
	struct tack_timestamps timestamps;

	/* Packets that were waiting when the rings were replaced. They take descriptors too. */
	struct rte_mbuf **carried; /* room for twice the queue's mbufs */
	uint32_t carried_first;
	uint32_t carried_end;
	_Atomic uint32_t carried_mbufs;
};

/* cx_rxq.c: control side. */

int cx_rq_create(struct cx_device *device, uint16_t index);
void cx_rq_destroy(struct cx_rq *rq);
/*
 * A stopped queue stays ready but has no buffers, so that the card counts what comes for it.
 * Starting fails if the pool cannot fill it.
 */
int cx_rq_run(struct cx_rq *rq, bool run);
/* Resets the queue if it has failed. */
void cx_rq_recover(struct cx_rq *rq);
const char *cx_rq_mode(const void *queue);

/* These serve cx_settings.c, and follow the device's settings. Any failure is logged. */

/* Returns 1 if the queue needs new rings, or 0. */
int cx_rq_needs_rings(const struct cx_rq *rq);
/* The rings begin empty. After a failure, destroy them. */
int cx_rq_create_rings(struct cx_rq *rq);
/* Counts the packets that are still in them. */
void cx_rq_destroy_rings(struct cx_rq *rq);
/* As cx_rx_stock(), for rings that are empty. */
int cx_rq_stock(struct cx_rq *rq);
/* Takes up the settings that the present rings can follow. */
int cx_rq_update(struct cx_rq *rq);

/* cx_rx.c: burst side. */

uint16_t cx_rx_burst(void *queue, struct rte_mbuf **pkts, uint16_t count);
uint16_t cx_rx_burst_strides(void *queue, struct rte_mbuf **pkts, uint16_t count);
/* The CQ's index after all that the card has reported. */
uint32_t cx_rx_reports_end(const struct cx_rq *rq);
/* Any thread. */
int cx_rx_waiting(void *queue);
int cx_rx_arm(void *queue, bool arm);
/* Passes a wake on to the port, if one was asked for. Any thread. */
void cx_rq_wake(struct cx_rq *rq);
/* Once the card has let go of the ring: counts what was never read, and frees every buffer. */
void cx_rx_discard(struct cx_rq *rq, enum tack_rx_drop reason);
/* Moves the ring's packets to the carried ones. */
void cx_rx_carry(struct cx_rq *rq);
void cx_rx_drop_carried(struct cx_rq *rq, enum tack_rx_drop reason);

/* cx_rx_amend.c: burst side. Adds marks, and meets the unmet needs of one CQE's packets. */
void cx_rx_amend(const struct cx_rq *rq, struct rte_mbuf **pkts, uint16_t count);

/* cx_rx_strides.c: burst side. */

/* Gives the card no buffers. Returns false if the queue has failed, and is no longer the burst's.
 */
bool cx_rx_strides_read(struct cx_rq *rq, struct rte_mbuf **pkts, uint32_t count, uint32_t *got);
/* Readies the buffers for a ring that starts again from its first WQE. */
void cx_rx_strides_rewind(struct cx_rq *rq);

/* cx_rx_refill.c: burst side. */

/* Gives the card as many buffers as the pool and the descriptors allow. */
void cx_rx_refill(struct cx_rq *rq);
/* The first half of that: the card does not yet hear of them. */
void cx_rx_stock(struct cx_rq *rq);

/* Call after a change to the CQ's index or the batch. */
static inline void
cx_rx_publish(struct cx_rq *rq)
{
	atomic_store_explicit(&rq->progress,
			      (uint64_t)(rq->queue.cq_index + rq->batch_size) << 32 |
				      (rq->batch_size - rq->batch_done),
			      memory_order_relaxed);
}

#endif /* CX_RX_H */
