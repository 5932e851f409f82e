/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Creates, resets and destroys send queues. Control side. */

#include <rte_cycles.h>
#include <rte_malloc.h>

#include "cx_tx.h"

#define FEWEST_BLOCKS 256
#define PACKETS_PER_CQE 32
#define BOUNCE_BYTES (CX_BOUNCE_UNITS * CX_BOUNCE_UNIT)
/* A card needs microseconds, unless flow control holds it back. */
#define DRAIN_POLLS 250
#define DRAIN_POLL_US 1000

static uint64_t
requests_of(uint64_t offloads)
{
	uint64_t requests = 0;

	if ((offloads & RTE_ETH_TX_OFFLOAD_IPV4_CKSUM) != 0)
		requests |= RTE_MBUF_F_TX_IP_CKSUM;
	if ((offloads & (RTE_ETH_TX_OFFLOAD_UDP_CKSUM | RTE_ETH_TX_OFFLOAD_TCP_CKSUM)) != 0)
		requests |= RTE_MBUF_F_TX_L4_MASK;
	if ((offloads & RTE_ETH_TX_OFFLOAD_TCP_TSO) != 0)
		requests |= RTE_MBUF_F_TX_TCP_SEG;
	if ((offloads & RTE_ETH_TX_OFFLOAD_VLAN_INSERT) != 0)
		requests |= RTE_MBUF_F_TX_VLAN;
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
	int node = sq->queue.node;

	sq->ends = cx_alloc(sq->block_count * sizeof(sq->ends[0]), 0, node);
	sq->held = cx_alloc((sq->held_mask + 1 + CX_DATA_SEGMENTS) * sizeof(sq->held[0]), 0, node);
	sq->bounce = cx_alloc(BOUNCE_BYTES, 0, node);
	if (sq->ends == NULL || sq->held == NULL || sq->bounce == NULL)
		return cx_refused(device->name, "allocate a Tx queue", -ENOMEM);
	sq->bounce_mr = ibv_reg_mr(device->pd, sq->bounce, BOUNCE_BYTES, CX_PACKET_ACCESS);
	if (sq->bounce_mr == NULL)
		return cx_refused(device->name, "register a Tx queue's memory", cx_errno());
	return 0;
}

static void
configure(struct cx_sq *sq, struct tack_rail_txq *txq, const struct cx_device *device)
{
	const uint64_t frees = RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE | RTE_ETH_TX_OFFLOAD_MULTI_SEGS;
	uint32_t slots = rte_align32pow2(txq->descriptors);
	struct tack_ladder ladder;

	sq->txq = txq;
	sq->descriptors = txq->descriptors;
	sq->held_mask = slots - 1;
	sq->block_count = RTE_MAX(slots * CX_BLOCKS_PER_DESCRIPTOR, (uint32_t)FEWEST_BLOCKS);
	sq->block_count = RTE_MIN(sq->block_count, device->can.max_blocks);
	sq->request_packets = RTE_MIN(PACKETS_PER_CQE, (txq->descriptors + 3) / 4);
	sq->request_blocks = sq->block_count / 8;
	sq->requests = requests_of(txq->offloads);
	sq->fast_free = (txq->offloads & frees) == RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
	sq->multi_packet = device->can.multi_packet;
	sq->min_inline = device->can.min_inline;
	sq->max_tso = device->can.max_tso;
	sq->keys.memory = device->memory;
	cx_ladder_describe(&ladder, sq->min_inline);
	tack_tuner_start(&txq->tuner, &ladder);
	txq->burst = cx_tx_burst;
	txq->queue = sq;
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
		ret = cx_cq_create(&sq->queue, sq->block_count, false, NULL);
	if (ret == 0)
		ret = create_ring(sq);
	cx_sq_update(sq);
	return ret;
}

static enum tack_tx_drop
reason_for_loss(struct cx_sq *sq)
{
	return (cx_gate(&sq->queue) & ~CX_GATE_DOWN) != 0 ? TACK_TX_DROP_DEVICE_ERROR
							  : TACK_TX_DROP_FLUSHED;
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

static bool
is_sending(struct cx_sq *sq)
{
	return cx_tx_in_flight(sq) != 0 && (cx_gate(&sq->queue) & ~CX_GATE_DOWN) == 0;
}

void
cx_sqs_drain(struct cx_sq *const *sqs, uint16_t count)
{
	for (unsigned int poll = 0; poll < DRAIN_POLLS; poll++) {
		bool sending = false;

		for (uint16_t i = 0; i < count; i++)
			sending |= is_sending(sqs[i]);
		if (!sending)
			return;
		rte_delay_us_sleep(DRAIN_POLL_US);
	}
}

int
cx_sq_flush(struct cx_sq *sq)
{
	const struct cx_device *device = sq->queue.device;
	int ret = device->removed ? 0 : reset(sq);

	if (ret != 0)
		return cx_refused(device->name, "reset a send ring", ret);
	cx_tx_restart(sq, reason_for_loss(sq));
	cx_gate_set(&sq->queue, CX_GATE_FAILED | CX_GATE_RESET, false);
	return 0;
}

void
cx_sq_recover(struct cx_sq *sq)
{
	if ((cx_gate(&sq->queue) & CX_GATE_FAILED) != 0)
		cx_queue_was_reset(&sq->queue, "Tx", reset(sq));
}

void
cx_sq_update(struct cx_sq *sq)
{
	const struct cx_device *device = sq->queue.device;

	atomic_store_explicit(&sq->max_frame, device->settings.mtu + CX_FRAME_OVERHEAD,
			      memory_order_relaxed);
	atomic_store_explicit(&sq->speed, device->link.speed, memory_order_relaxed);
	cx_gate_set(&sq->queue, CX_GATE_DOWN, !device->link.up);
}
