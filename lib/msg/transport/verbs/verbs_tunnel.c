/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Tunneled atomics as a card's own, a work for each word. The word's old value lands in the work's
 * buffer. Like all atomics they go by the first lane. For the engine.
 */

#include "verbs_mlx5.h"

#define MASKED_8_BYTES 9 /* the opcode's modifier */

/* The operands are two or four, and the place for the old value follows them. */
struct atomic_wqe {
	struct mlx5_wqe_ctrl_seg control;
	struct mlx5_wqe_raddr_seg remote;
	__be64 rest[4 + sizeof(struct mlx5_wqe_data_seg) / sizeof(__be64)];
};

struct atomic {
	uint8_t opcode;
	uint64_t operands[4];
};

static struct atomic
encode(const struct work *work)
{
	uint64_t value = work->operand;

	switch (work->transfer->operation) {
	case TACK_MSG_TUNNEL_ADD:
		return (struct atomic){ MLX5_OPCODE_ATOMIC_FA, { value } };
	/* With each bit a field of its own, nothing carries. */
	case TACK_MSG_TUNNEL_XOR:
		return (struct atomic){ MLX5_OPCODE_ATOMIC_MASKED_FA, { value, UINT64_MAX } };
	/* These compare no bit, and swap those that the operand decides. */
	case TACK_MSG_TUNNEL_AND:
		return (struct atomic){ MLX5_OPCODE_ATOMIC_MASKED_CS, { value, 0, ~value } };
	case TACK_MSG_TUNNEL_OR:
		return (struct atomic){ MLX5_OPCODE_ATOMIC_MASKED_CS, { value, 0, value } };
	default:
		return (struct atomic){ MLX5_OPCODE_ATOMIC_CS, { value, work->guess } };
	}
}

static void
post(struct endpoint *self, struct work *work)
{
	struct verbs *verbs = self->state;
	struct ibv_qp *qp = verbs->peers[work->peer].lanes[0];
	const struct atomic atomic = encode(work);
	size_t count = atomic.opcode == MLX5_OPCODE_ATOMIC_MASKED_CS ? 4 : 2;
	size_t size = offsetof(struct atomic_wqe, rest) + count * sizeof(__be64) + RAW_SEGMENT;
	bool masked =
		atomic.opcode != MLX5_OPCODE_ATOMIC_FA && atomic.opcode != MLX5_OPCODE_ATOMIC_CS;
	struct atomic_wqe wqe = { .remote = { .raddr = htobe64(work->word),
					      .rkey = work->transfer->offer.rvh.rkey } };
	struct mlx5_wqe_data_seg old;

	mlx5dv_set_ctrl_seg(&wqe.control, 0, atomic.opcode, masked ? MASKED_8_BYTES : 0, qp->qp_num,
			    MLX5_WQE_CTRL_CQ_UPDATE, size / RAW_SEGMENT, 0, 0);
	for (size_t i = 0; i < count; i++)
		wqe.rest[i] = htobe64(atomic.operands[i]);
	mlx5dv_set_data_seg(&old, work->length, verbs->buffers_region->mrs[0]->lkey,
			    (uintptr_t)work->buffer);
	memcpy(&wqe.rest[count], &old, sizeof(old));
	self->stats->nic_bytes[0] += work->length;
	if (!tmsg_mlx5_post(qp, &wqe, work - verbs->works))
		tmsg_work_end(verbs, work, -EIO);
}

void
tmsg_tunnel_post(struct endpoint *self, struct transfer *transfer, struct work *work)
{
	work->transfer = transfer;
	work->length = sizeof(uint64_t);
	work->word = be64toh(transfer->offer.rvh.va) + transfer->progress;
	memcpy(&work->operand, transfer->local + transfer->progress, sizeof(work->operand));
	work->seeks_extreme = transfer->operation == TACK_MSG_TUNNEL_MIN ||
			      transfer->operation == TACK_MSG_TUNNEL_MAX;
	/* The first swap can change nothing, and so only reads. */
	work->guess = work->operand;
	((struct verbs_window *)transfer->window->state)->written[work->peer] |= 1;
	transfer->progress += work->length;
	transfer->pieces++;
	post(self, work);
}

bool
tmsg_tunnel_retry(struct endpoint *self, struct work *work)
{
	bool lowest = work->transfer->operation == TACK_MSG_TUNNEL_MIN;
	int64_t value = (int64_t)work->operand, found;

	memcpy(&found, work->buffer, sizeof(found));
	if ((uint64_t)found == work->guess || (lowest ? found <= value : found >= value))
		return false;
	work->guess = found;
	post(self, work);
	return true;
}
