/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A send queue. The burst side owns it, as cx_queue.h describes; the control side touches only
 * the atomic fields unless the queue is stopped.
 *
 * No WQE crosses the ring's end: the last few blocks are filled with NOPs instead. The completion
 * ring has a slot for each WQE, so it cannot overflow even when an error flushes them all.
 *
 * A packet in flight takes a descriptor, and one more for each further mbuf that it holds. The
 * ring keeps room to send every free descriptor's packet by pointer, whatever has gone inline.
 */

#ifndef CX_TX_H
#define CX_TX_H

#include <string.h>

#include "cx_ladder.h"
#include "cx_queue.h"
#include "mbufs.h"
#include "pool.h"

/* The least. More would spread every rung of inline=auto over more of the cache. */
#define CX_BLOCKS_PER_DESCRIPTOR 4
/* For NOPs at the ring's end, and for what cx_wqe_open() asks. */
#define CX_SLACK_BLOCKS (4 * CX_WQE_BLOCKS)
/* Chains that need more pointers than a WQE holds are copied. */
#define CX_MAX_CHAIN UINT8_MAX
#define CX_MAX_TSO_HEAD 256
/* Packets that the card cannot reach, or that may not be held, are copied to a ring of these. */
#define CX_BOUNCE_UNIT 64
#define CX_FEWEST_BOUNCE_UNITS 4096
#define CX_ATTACHED (RTE_MBUF_F_INDIRECT | RTE_MBUF_F_EXTERNAL)

/* How far a queue has come. Each of these wraps. */
struct cx_tx_point {
	uint16_t blocks;
	uint16_t packets;
	uint16_t held;	 /* mbufs that the card reads */
	uint16_t bounce; /* units */
} __rte_aligned(8);

struct cx_sq {
	struct cx_tx_point posted;
	struct cx_tx_point requested; /* the end of the last WQE that asked for a CQE */
	struct cx_tx_point done;
	uint16_t freed; /* of the held mbufs */
	uint16_t descriptors;
	uint16_t request_packets; /* a CQE is requested after this many, or this many blocks */
	uint16_t request_blocks;
	uint16_t pointer_blocks; /* the most that a descriptor takes without inlining */
	uint16_t mixed_at;	 /* posted.packets when an mbuf unlike the others last came */
	uint32_t block_count;
	uint32_t held_mask;
	uint32_t qp_number;
	_Atomic uint32_t max_frame;
	_Atomic uint32_t speed;
	bool multi_packet;
	bool fast_free;
	bool mixed; /* not all mbufs in hand are direct and of `pool`, so none is freed unseen */
	bool chains;
	bool copying; /* the pool's budget has run out in this burst */
	bool streaming;
	uint16_t min_inline;
	uint64_t requests;   /* the ol_flags that this queue acts on */
	rte_be64_t doorbell; /* the start of the last WQE */

	const struct rte_mempool *pool;
	_Atomic uint64_t progress; /* for queries: see cx_tx_in_flight() */

	uint8_t *blocks;
	_Atomic struct cx_tx_point *ends; /* of each WQE, by its first block */
	struct rte_mbuf **held; /* a ring, and room for one WQE's mbufs to run over its end */
	rte_be32_t *record;
	void *reg;
	struct tack_rail_txq *txq;
	struct cx_chooser chooser;
	struct cx_key_cache keys;
	struct cx_queue queue;
	struct tack_pool_account account;

	uint8_t *bounce;
	uint32_t bounce_units;
	struct ibv_mr *bounce_mr;
	struct ibv_qp *qp;
	uint32_t max_tso;

	/* Inlined in this burst, and freed together. */
	uint32_t copied_count;
	struct rte_mbuf *copied[2 * CX_DATA_SEGMENTS];

	/* A streamed WQE is built here, so that the ring is written in whole lines. */
	struct cx_wqe stage __rte_cache_aligned;
};

/* cx_txq.c: control side. */

int cx_sq_create(struct cx_device *device, uint16_t index);
void cx_sq_destroy(struct cx_sq *sq);
/* Waits until queues that take no more have sent what they hold, unless the card has stalled. */
void cx_sqs_drain(struct cx_sq *const *sqs, uint16_t count, bool stopped);
/* Likewise for room for these packets. Returns how many it took. Needs no lock. */
uint16_t cx_sq_take_last(void *queue, struct rte_mbuf **pkts, uint16_t count);
/* Takes back all that is in flight, and leaves the queue ready. */
int cx_sq_flush(struct cx_sq *sq);
/* Resets the queue if it has failed. */
void cx_sq_recover(struct cx_sq *sq);
/* Passes on the device's link and MTU. */
void cx_sq_update(struct cx_sq *sq);

/* cx_tx.c: burst side. */

uint16_t cx_tx_burst(void *queue, struct rte_mbuf **pkts, uint16_t count);
/* Any thread. */
int cx_tx_in_flight(void *queue);
int cx_tx_reclaim(void *queue, uint32_t most);
/* Once the card has let go of the ring: frees its mbufs, counts the unsent, and starts afresh. */
void cx_tx_restart(struct cx_sq *sq, enum tack_tx_drop reason);

/* cx_tx_many.c: burst side. */

/* Posts one WQE, and returns how many packets it took, or 0. cx_tx_free_copied() must follow. */
uint32_t cx_tx_send_many(struct cx_sq *sq, struct rte_mbuf **pkts, uint32_t count, uint32_t limit);
/* The same by pointer, but only if a whole WQE's packets are like the last ones and ask nothing. */
uint32_t cx_tx_send_usual(struct cx_sq *sq, struct rte_mbuf **pkts, uint32_t count);
/* `held` if they are on the queue's account. */
void cx_tx_free(struct cx_sq *sq, struct rte_mbuf **mbufs, uint32_t count, bool held);

/* cx_tx_send.c: burst side. */

/* Takes one packet, unless it is unoffered or there is no room. */
bool cx_tx_send(struct cx_sq *sq, struct rte_mbuf *pkt, uint32_t inline_limit);
void cx_wqe_stream(uint8_t *blocks, const struct cx_wqe *wqe, uint32_t segments);
void cx_wqe_post_nop(struct cx_sq *sq);

static inline void
cx_tx_free_copied(struct cx_sq *sq)
{
	sq->txq->counters.inlined += sq->copied_count;
	cx_tx_free(sq, sq->copied, sq->copied_count, false);
	sq->copied_count = 0;
}

static inline uint32_t
cx_sq_free_blocks(const struct cx_sq *sq)
{
	return sq->block_count - (uint16_t)(sq->posted.blocks - sq->done.blocks);
}

static inline uint32_t
cx_sq_free_descriptors(const struct cx_sq *sq)
{
	int used = (uint16_t)(sq->posted.packets - sq->done.packets);

	if (likely(!sq->mixed))
		return sq->descriptors - used;
	used += RTE_MAX((int)sq->account.mbufs - (uint16_t)(sq->posted.held - sq->freed), 0);
	return RTE_MAX(sq->descriptors - used, 0);
}

/* Fast free trusts the application, but the port and its other rails make mbufs too. */
static inline void
cx_sq_note_mbuf(struct cx_sq *sq, const struct rte_mbuf *mbuf, bool plain)
{
	if (likely(mbuf->pool == sq->pool && plain))
		return;
	sq->pool = mbuf->pool;
	sq->mixed = true;
	sq->mixed_at = sq->posted.packets;
}

/* Memory that the application has mapped may be a GPU's, which only the card can read. */
static inline bool
cx_sq_is_foreign(struct cx_sq *sq, const struct rte_mbuf *mbuf)
{
	return unlikely(RTE_MBUF_HAS_EXTBUF(mbuf)) &&
	       cx_keys_find(&sq->keys, rte_pktmbuf_mtod(mbuf, const void *), mbuf->data_len) &&
	       sq->keys.last.mapped;
}

static inline uint8_t *
cx_sq_next_block(const struct cx_sq *sq)
{
	return sq->blocks + (size_t)(sq->posted.blocks & (sq->block_count - 1)) * CX_BLOCK;
}

/* Where to build a WQE of any size, or NULL if the ring is full. A block stays free for a NOP. */
static inline struct cx_wqe *
cx_wqe_open(struct cx_sq *sq)
{
	uint32_t to_end = sq->block_count - (sq->posted.blocks & (sq->block_count - 1));

	if (unlikely(cx_sq_free_blocks(sq) < 2 * CX_WQE_BLOCKS))
		return NULL;
	if (unlikely(to_end < CX_WQE_BLOCKS))
		while (to_end-- > 0)
			cx_wqe_post_nop(sq);
	return sq->streaming ? &sq->stage : (struct cx_wqe *)cx_sq_next_block(sq);
}

/* Writes the control segment, and moves past the WQE. sq->posted already counts its packets. */
static inline void
cx_wqe_seal(struct cx_sq *sq, struct mlx5_wqe_ctrl_seg *control, uint8_t opcode, uint32_t segments,
	    bool request)
{
	uint16_t first = sq->posted.blocks;
	rte_be64_t start = rte_cpu_to_be_64((uint64_t)((uint32_t)first << 8 | opcode) << 32 |
					    sq->qp_number << 8 | segments);

	*control = (struct mlx5_wqe_ctrl_seg){ .fm_ce_se = request ? MLX5_WQE_CTRL_CQ_UPDATE : 0 };
	memcpy(control, &start, sizeof(start));
	sq->doorbell = start;
	sq->posted.blocks += (segments + CX_BLOCK_SEGMENTS - 1) / CX_BLOCK_SEGMENTS;
	atomic_store_explicit(&sq->ends[first & (sq->block_count - 1)], sq->posted,
			      memory_order_relaxed);
	if (request)
		sq->requested = sq->posted;
}

/* Posts an open WQE, whose segments stop at `end`. */
static inline void
cx_wqe_post(struct cx_sq *sq, struct cx_wqe *wqe, uint8_t opcode, const void *end)
{
	uint32_t segments = RTE_PTR_DIFF(end, wqe) / CX_SEGMENT;
	bool request =
		(uint16_t)(sq->posted.packets - sq->requested.packets) >= sq->request_packets ||
		(uint16_t)(sq->posted.blocks - sq->requested.blocks) >= sq->request_blocks;
	uint8_t *blocks = cx_sq_next_block(sq);

	cx_wqe_seal(sq, &wqe->control, opcode, segments, request);
	if (unlikely(sq->streaming))
		cx_wqe_stream(blocks, wqe, segments);
}

/* Which checksums a packet's requests ask of the card. */
static inline uint8_t
cx_wqe_checksums(uint64_t requests)
{
	if (unlikely((requests & RTE_MBUF_F_TX_TUNNEL_MASK) != 0))
		return ((requests & RTE_MBUF_F_TX_OUTER_IP_CKSUM) != 0 ? MLX5_ETH_WQE_L3_CSUM : 0) |
		       ((requests & RTE_MBUF_F_TX_IP_CKSUM) != 0 ? CX_INNER_L3_CSUM : 0) |
		       ((requests & RTE_MBUF_F_TX_L4_MASK) != 0 ? CX_INNER_L4_CSUM : 0);
	return ((requests & RTE_MBUF_F_TX_IP_CKSUM) != 0 ? MLX5_ETH_WQE_L3_CSUM : 0) |
	       ((requests & RTE_MBUF_F_TX_L4_MASK) != 0 ? MLX5_ETH_WQE_L4_CSUM : 0);
}

static inline void
cx_wqe_point(struct mlx5_wqe_data_seg *segment, const void *data, uint32_t length, rte_be32_t lkey)
{
	segment->byte_count = rte_cpu_to_be_32(length);
	/* Volatile only so that the compiler does not join the two in a vector, which is slower. */
	*(volatile rte_be32_t *)&segment->lkey = lkey;
	segment->addr = rte_cpu_to_be_64((uintptr_t)data);
}

#endif /* CX_TX_H */
