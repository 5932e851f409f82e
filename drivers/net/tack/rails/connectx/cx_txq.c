/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Creates, resets and destroys send queues. Control side. */

#include <limits.h>

#include <rte_cycles.h>
#include <rte_malloc.h>

#include "cx_tx.h"

#define FEWEST_BLOCKS 256
/* TSO headers that are longer than this are rare, and so are such packets of one mbuf. */
#define USUAL_TSO_HEAD 128
#define USUAL_TUNNEL_TSO_HEAD 192
#define PACKETS_PER_CQE 32
#define BOUNCE_UNITS_PER_DESCRIPTOR 16
/* Their index has 16 bits. */
#define MOST_BOUNCE_UNITS 32768u
/* A card that reports nothing for this long has stalled, or flow control holds it back. */
#define STALL_POLLS 500
#define POLL_US 1000

static uint64_t
requests_of(uint64_t offloads)
{
	uint64_t requests = 0;

	if ((offloads & RTE_ETH_TX_OFFLOAD_IPV4_CKSUM) != 0)
		requests |= RTE_MBUF_F_TX_IP_CKSUM;
	if ((offloads & (RTE_ETH_TX_OFFLOAD_UDP_CKSUM | RTE_ETH_TX_OFFLOAD_TCP_CKSUM)) != 0)
		requests |= RTE_MBUF_F_TX_L4_MASK;
	if ((offloads & (RTE_ETH_TX_OFFLOAD_TCP_TSO | TACK_TX_TUNNEL_TSO)) != 0)
		requests |= RTE_MBUF_F_TX_TCP_SEG;
	if ((offloads & RTE_ETH_TX_OFFLOAD_VLAN_INSERT) != 0)
		requests |= RTE_MBUF_F_TX_VLAN;
	if ((offloads & TACK_TX_TUNNEL_OFFLOADS) != 0)
		requests |= RTE_MBUF_F_TX_OUTER_IP_CKSUM | RTE_MBUF_F_TX_TUNNEL_MASK;
	return requests;
}

static int
move_to(struct cx_sq *sq, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state, .port_num = CX_PORT };

	return -ibv_modify_qp(sq->qp, &attr,
			      IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0));
}

/* From the reset state, in which the card's index is 0. */
static int
make_ready(struct cx_sq *sq)
{
	int ret = move_to(sq, IBV_QPS_INIT);

	if (ret == 0)
		ret = move_to(sq, IBV_QPS_RTR);
	return ret == 0 ? move_to(sq, IBV_QPS_RTS) : ret;
}

/* Linux names the state that it last knew to the card. Only a query tells it of a failure. */
static int
reset(struct cx_sq *sq)
{
	struct ibv_qp_init_attr first;
	struct ibv_qp_attr now;
	int ret;

	ibv_query_qp(sq->qp, &now, IBV_QP_STATE, &first);
	ret = move_to(sq, IBV_QPS_RESET);
	return ret == 0 ? make_ready(sq) : ret;
}

static int
create_ring(struct cx_sq *sq)
{
	/*
	 * Verbs sizes the ring for the WQEs that it would write itself, which here take a block.
	 * UNCONFIRMED: that the card then takes longer ones, and TSO.
	 */
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = sq->queue.cq,
		.recv_cq = sq->queue.cq,
		.cap = { .max_send_wr = sq->block_count, .max_send_sge = 1 },
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = sq->queue.domain,
	};
	const struct cx_device *device = sq->queue.device;
	struct mlx5dv_qp ring = { 0 };
	struct mlx5dv_obj object = { .qp.out = &ring };
	int ret;

	sq->qp = object.qp.in = ibv_create_qp_ex(device->context, &attr);
	if (sq->qp == NULL)
		return cx_refused(device->name, "create a send ring", cx_errno());
	if (mlx5dv_init_obj(&object, MLX5DV_OBJ_QP) != 0 || ring.sq.wqe_cnt != sq->block_count)
		return cx_refused(device->name, "map a send ring", -EPROTO);
	sq->blocks = ring.sq.buf;
	sq->record = &ring.dbrec[MLX5_SND_DBR];
	sq->reg = ring.bf.reg;
	sq->qp_number = sq->qp->qp_num;
	ret = make_ready(sq);
	return ret == 0 ? 0 : cx_refused(device->name, "start a send ring", ret);
}

static int
allocate(struct cx_sq *sq)
{
	const struct cx_device *device = sq->queue.device;
	size_t bounce_bytes = (size_t)sq->bounce_units * CX_BOUNCE_UNIT;
	int node = sq->queue.node;

	sq->ends = cx_alloc(sq->block_count * sizeof(sq->ends[0]), 0, node);
	sq->held = cx_alloc((sq->held_mask + 1 + CX_DATA_SEGMENTS) * sizeof(sq->held[0]), 0, node);
	sq->bounce = cx_alloc(bounce_bytes, 0, node);
	if (sq->ends == NULL || sq->held == NULL || sq->bounce == NULL)
		return cx_refused(device->name, "allocate a Tx queue", -ENOMEM);
	sq->bounce_mr = ibv_reg_mr(device->pd, sq->bounce, bounce_bytes, CX_PACKET_ACCESS);
	if (sq->bounce_mr == NULL)
		return cx_refused(device->name, "register a Tx queue's memory", cx_errno());
	return 0;
}

/* For a WQE of one packet, with so many bytes inline and a pointer to the rest. */
static uint32_t
blocks_for(uint32_t head)
{
	uint32_t bytes = offsetof(struct cx_wqe, eth.head) + head + CX_SEGMENT;

	return RTE_MIN((bytes + CX_BLOCK - 1) / CX_BLOCK, (uint32_t)CX_WQE_BLOCKS);
}

/* A fixed setting gets a ring in which it holds for every descriptor, if the card allows that. */
static void
size_rings(struct cx_sq *sq, const struct cx_device *device)
{
	const struct tack_tuner *tuner = &sq->txq->tuner;
	uint32_t slots = rte_align32pow2(sq->descriptors), each;
	uint32_t head = (sq->requests & RTE_MBUF_F_TX_TCP_SEG) != 0 ? USUAL_TSO_HEAD : CX_L2_INLINE;

	if ((sq->txq->offloads & TACK_TX_TUNNEL_TSO) != 0)
		head = USUAL_TUNNEL_TSO_HEAD;
	each = sq->pointer_blocks = blocks_for(RTE_MAX(head, sq->min_inline));
	cx_chooser_follow(&sq->chooser, tuner);
	if (tuner->mode.kind != TACK_INLINE_AUTO)
		each = RTE_MAX(each, blocks_for(sq->chooser.limit));
	sq->block_count =
		rte_align32pow2(each * sq->descriptors + CX_SLACK_BLOCKS + 2 * CX_WQE_BLOCKS);
	sq->block_count = RTE_MAX(sq->block_count, slots * CX_BLOCKS_PER_DESCRIPTOR);
	sq->block_count = RTE_MAX(sq->block_count, (uint32_t)FEWEST_BLOCKS);
	sq->block_count = RTE_MIN(sq->block_count, device->can.max_blocks);
	sq->held_mask = slots - 1;
	sq->bounce_units = RTE_MIN(slots * BOUNCE_UNITS_PER_DESCRIPTOR, MOST_BOUNCE_UNITS);
	sq->bounce_units = RTE_MAX(sq->bounce_units, (uint32_t)CX_FEWEST_BOUNCE_UNITS);
	sq->request_packets = RTE_MIN(PACKETS_PER_CQE, (sq->descriptors + 3) / 4);
	sq->request_blocks = sq->block_count / 8;
}

static void
configure(struct cx_sq *sq, struct tack_rail_txq *txq, const struct cx_device *device)
{
	sq->txq = txq;
	sq->descriptors = txq->descriptors;
	sq->requests = requests_of(txq->offloads);
	sq->chains = (txq->offloads & RTE_ETH_TX_OFFLOAD_MULTI_SEGS) != 0;
	sq->fast_free = (txq->offloads & RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE) != 0 && !sq->chains;
	sq->multi_packet = device->can.multi_packet;
	sq->min_inline = device->can.min_inline;
	sq->max_tso = device->can.max_tso;
	sq->keys.memory = device->memory;
	size_rings(sq, device);
	txq->burst = cx_tx_burst;
	txq->queue = sq;
	txq->mbufs = txq->descriptors;
}

/* A queue that fails part of the way is left in the device, for cx_sq_destroy. */
int
cx_sq_create(struct cx_device *device, uint16_t index)
{
	struct tack_rail_txq *txq = device->conf->txqs[index];
	struct cx_sq *sq = cx_alloc(sizeof(*sq), 0, txq->node);
	int ret;

	if (sq == NULL)
		return cx_refused(device->name, "allocate a Tx queue", -ENOMEM);
	device->sqs[device->sq_count++] = sq;
	configure(sq, txq, device);
	ret = cx_queue_init(&sq->queue, device, index, txq->node);
	if (ret == 0)
		ret = allocate(sq);
	if (ret == 0)
		ret = cx_cq_create(&sq->queue, rte_align32pow2(sq->descriptors + CX_SLACK_BLOCKS),
				   false, NULL);
	if (ret == 0)
		ret = create_ring(sq);
	cx_sq_update(sq);
	return ret;
}

static bool
has_failed(struct cx_sq *sq)
{
	return (cx_queue_state(&sq->queue) & ~CX_QUEUE_DOWN) != 0;
}

static enum tack_tx_drop
reason_for_loss(struct cx_sq *sq)
{
	return has_failed(sq) ? TACK_TX_DROP_DEVICE_ERROR : TACK_TX_DROP_FLUSHED;
}

void
cx_sq_destroy(struct cx_sq *sq)
{
	if (sq->qp != NULL) {
		ibv_destroy_qp(sq->qp);
		cx_tx_restart(sq, reason_for_loss(sq));
	}
	cx_cq_destroy(&sq->queue);
	cx_queue_fini(&sq->queue);
	if (sq->bounce_mr != NULL)
		ibv_dereg_mr(sq->bounce_mr);
	rte_free(sq->bounce);
	rte_free(sq->held);
	rte_free(sq->ends);
	rte_free(sq);
}

void
cx_sqs_drain(struct cx_sq *const *sqs, uint16_t count, bool stopped)
{
	int fewest = INT_MAX;

	for (unsigned int idle = 0; idle < STALL_POLLS; idle++) {
		int left = 0;

		for (uint16_t i = 0; i < count; i++) {
			/* Only the burst's side notices a failure. */
			if (stopped)
				cx_tx_reclaim(sqs[i], 0);
			left += has_failed(sqs[i]) ? 0 : cx_tx_in_flight(sqs[i]);
		}
		if (left == 0)
			return;
		if (left < fewest)
			idle = 0;
		fewest = left;
		rte_delay_us_sleep(POLL_US);
	}
}

uint16_t
cx_sq_take_last(void *queue, struct rte_mbuf **pkts, uint16_t count)
{
	struct cx_sq *sq = queue;
	uint16_t taken = 0;

	for (unsigned int idle = 0; idle < STALL_POLLS; idle++) {
		uint16_t done = sq->done.packets;

		taken += cx_tx_burst(sq, pkts + taken, count - taken);
		if (taken == count || cx_queue_state(&sq->queue) != 0)
			break;
		if (sq->done.packets != done)
			idle = 0;
		rte_delay_us_sleep(POLL_US);
	}
	return taken;
}

int
cx_sq_flush(struct cx_sq *sq)
{
	const struct cx_device *device = sq->queue.device;
	int ret = device->removed ? 0 : reset(sq);

	if (ret != 0)
		return cx_refused(device->name, "reset a send ring", ret);
	cx_tx_restart(sq, reason_for_loss(sq));
	cx_queue_set_state(&sq->queue, CX_QUEUE_FAILED | CX_QUEUE_RESET, false);
	return 0;
}

void
cx_sq_recover(struct cx_sq *sq)
{
	if ((cx_queue_state(&sq->queue) & CX_QUEUE_FAILED) != 0)
		cx_queue_was_reset(&sq->queue, "Tx", reset(sq));
}

void
cx_sq_update(struct cx_sq *sq)
{
	const struct cx_device *device = sq->queue.device;

	atomic_store_explicit(&sq->max_frame, device->settings.mtu + CX_FRAME_OVERHEAD,
			      memory_order_relaxed);
	atomic_store_explicit(&sq->speed, device->link.speed, memory_order_relaxed);
	cx_queue_set_state(&sq->queue, CX_QUEUE_DOWN, !device->link.up);
}
