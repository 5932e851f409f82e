/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Asking a ConnectX what it has, and posting raw WQEs. verbs_mlx5.h has the threading rules. */

#include "verbs_mlx5.h"

#define QUERY_CAPABILITIES 0x100
#define CURRENT_VALUES 1
#define PAGE_WORDS 1024
#define ANSWER_HEADER_WORDS 4

/* Pages of capabilities, and the fields in them. Positions are in bits. */
#define PAGE_GENERAL 0
#define HAS_WAIT_ON_DATA 0x68b
#define PAGE_ATOMICS 3
#define ATOMIC_OPERATIONS 0x90
#define PLAIN_AND_MASKED 0xf
#define ATOMIC_SIZES 0xb0

/* Makes libmlx5 leave two blocks for each WQE, as a masked compare-and-swap needs. */
#define ROOMY_SEGMENTS 3

/* A field lies within one word. It reads as 0 where Linux does not offer DevX. */
static uint32_t
capability(const struct nic *nic, unsigned int page, unsigned int at, unsigned int bits)
{
	const __be32 question[4] = { htobe32(QUERY_CAPABILITIES << 16),
				     htobe32(page << 1 | CURRENT_VALUES) };
	__be32 answer[ANSWER_HEADER_WORDS + PAGE_WORDS] = { 0 };

	if (mlx5dv_devx_general_cmd(nic->context, question, sizeof(question), answer,
				    sizeof(answer)) != 0)
		return 0;
	return be32toh(answer[ANSWER_HEADER_WORDS + at / 32]) << at % 32 >> (32 - bits);
}

unsigned int
tmsg_mlx5_offloads(const struct nic *nic)
{
	unsigned int offloads = 0;

	if (!mlx5dv_is_supported(nic->context->device))
		return 0;
	if ((~capability(nic, PAGE_ATOMICS, ATOMIC_OPERATIONS, 16) & PLAIN_AND_MASKED) == 0 &&
	    (capability(nic, PAGE_ATOMICS, ATOMIC_SIZES, 16) & sizeof(uint64_t)) != 0)
		offloads |= TACK_MSG_CARD_ATOMICS;
	if (capability(nic, PAGE_GENERAL, HAS_WAIT_ON_DATA, 1) != 0)
		offloads |= TACK_MSG_CARD_WAITS;
	return offloads;
}

struct ibv_qp *
tmsg_mlx5_create_pair(const struct nic *nic, unsigned int depth, bool signal_all)
{
	struct ibv_qp_init_attr_ex attributes = {
		.send_cq = nic->cq,
		.recv_cq = nic->receive_cq,
		.srq = nic->srq,
		.cap = { .max_send_wr = depth, .max_send_sge = ROOMY_SEGMENTS },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = signal_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = nic->pd,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE |
				  IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
				  IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
	};
	/* libmlx5 fails a masked atomic whose result comes within its completion. */
	struct mlx5dv_qp_init_attr extras = {
		.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS |
			     MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
		.create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
		.send_ops_flags = MLX5DV_QP_EX_WITH_RAW_WQE,
	};

	return mlx5dv_create_qp(nic->context, &attributes, &extras);
}

bool
tmsg_mlx5_post(struct ibv_qp *qp, const void *wqe, uint64_t id)
{
	struct ibv_qp_ex *extended = ibv_qp_to_qp_ex(qp);

	ibv_wr_start(extended);
	extended->wr_id = id;
	mlx5dv_wr_raw_wqe(mlx5dv_qp_ex_from_ibv_qp_ex(extended), wqe);
	return ibv_wr_complete(extended) == 0;
}
