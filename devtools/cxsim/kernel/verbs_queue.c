/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * The commands for CQs, QPs, WQs and indirection tables. They run with the lock held.
 */
#include <errno.h>
#include <rdma/mlx5-abi.h>

#include "kernel.h"

#define HASH_IPV4 (MLX5_RX_HASH_SRC_IPV4 | MLX5_RX_HASH_DST_IPV4)
#define HASH_IPV6 (MLX5_RX_HASH_SRC_IPV6 | MLX5_RX_HASH_DST_IPV6)
#define HASH_TCP (MLX5_RX_HASH_SRC_PORT_TCP | MLX5_RX_HASH_DST_PORT_TCP)
#define HASH_UDP (MLX5_RX_HASH_SRC_PORT_UDP | MLX5_RX_HASH_DST_PORT_UDP)

int
create_comp_channel(const struct call *call)
{
	int fd = channel_open();

	if (fd < 0)
		return fd;
	REPLY(call, fd);
	return 0;
}

int
create_cq(const struct call *call)
{
	const struct ib_uverbs_ex_create_cq *in = call->in;
	const struct mlx5_ib_create_cq *driver = call->driver_in;
	struct ib_uverbs_ex_create_cq_resp reply = { .response_length = sizeof(reply) };
	struct object *cq, draft = {
		.kind = KIND_CQ,
		.context = call->context,
		.user_handle = in->user_handle,
		.pinned = (in->cqe + 1) * sizeof(struct cqe),
		.cq = { .ring = POINTER(driver->buf_addr),
			.record = POINTER(driver->db_addr),
			.size = in->cqe + 1,
			.compress = driver->cqe_comp_en != 0 },
	};
	int error;

	draft.cq.wide = state->settings.rdma && driver->cqe_size == 2 * sizeof(struct cqe);
	draft.cq.may_overrun = state->settings.rdma && (const void *)(in + 1) <= call->driver_in &&
			       (in->flags & IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN) != 0;
	if (driver->cqe_size != sizeof(struct cqe) << draft.cq.wide)
		return -EINVAL;
	draft.cq.stride_format = driver->cqe_comp_res_format == MLX5_IB_CQE_RES_FORMAT_CSUM_STRIDX;
	if (draft.cq.compress && (state->settings.no_compression ||
				  (driver->cqe_comp_res_format != MLX5_IB_CQE_RES_FORMAT_HASH &&
				   !draft.cq.stride_format)))
		return -EOPNOTSUPP;
	error = object_create(&draft, &cq);
	if (error != 0)
		return error;
	cq->cq.channel = channel_join(in->comp_channel);
	cq->cq.answered_sequence = UINT32_MAX;
	notify_disarm(&cq->cq);
	reply.base.cq_handle = cq->handle;
	reply.base.cqe = in->cqe;
	REPLY(call, reply);
	DRIVER_REPLY(call, cq->handle);
	return 0;
}

static int
create_raw_qp(const struct call *call, struct object *draft, struct object **qp)
{
	struct mlx5_ib_create_qp_resp reply = { 0 };
	struct queue *queue = &draft->queue;
	int error = rings_describe(call, &queue->rq, &queue->sq);

	if (error != 0)
		return error;
	draft->kind = KIND_QP;
	draft->pinned = ring_bytes(&queue->rq) + ring_bytes(&queue->sq);
	/* The first page is for arming CQs. */
	for (queue->doorbell = 1; call->context->doorbell_user[queue->doorbell] != NULL;)
		if (++queue->doorbell == DOORBELLS)
			return -ENOMEM;
	error = object_create(draft, qp);
	if (error != 0)
		return error;
	call->context->doorbell_user[queue->doorbell] = *qp;
	send_reset(*qp);
	reply.bfreg_index = queue->doorbell * UAR_REGISTERS;
	DRIVER_REPLY(call, reply);
	return 0;
}

static int
create_hash_qp(const struct call *call, struct object *draft, struct object **qp)
{
	const struct ib_uverbs_ex_create_qp *in = call->in;
	const struct mlx5_ib_create_qp_rss *driver = call->driver_in;
	uint64_t fields = driver->rx_hash_fields_mask, known = HASH_FIELDS;
	bool tunnels = (driver->flags & MLX5_QP_FLAG_TUNNEL_OFFLOADS) != 0;

	draft->kind = KIND_HASH_QP;
	draft->target = object_find(call->context, in->rwq_ind_tbl_handle, KIND_TABLE);
	if (tunnels)
		known |= MLX5_RX_HASH_INNER;
	if ((fields & ~known) != 0 || (tunnels && !has_tunnels()) ||
	    driver->rx_hash_function != MLX5_RX_HASH_FUNC_TOEPLITZ)
		return -EOPNOTSUPP;
	if (draft->target == NULL || driver->rx_key_len != RSS_KEY_SIZE ||
	    ((fields & HASH_IPV4) != 0 && (fields & HASH_IPV6) != 0) ||
	    ((fields & HASH_TCP) != 0 && (fields & HASH_UDP) != 0))
		return -EINVAL;
	draft->hash.fields = fields;
	memcpy(draft->hash.key, driver->rx_hash_key, RSS_KEY_SIZE);
	return object_create(draft, qp);
}

int
create_qp(const struct call *call)
{
	const struct ib_uverbs_ex_create_qp *in = call->in;
	bool extended = (const void *)(in + 1) <= call->driver_in;
	bool rdma =
		state->settings.rdma && (in->qp_type == IBV_QPT_RC || in->qp_type == IBV_QPT_UD);
	uint32_t flags = extended ? in->create_flags : 0;
	struct ib_uverbs_ex_create_qp_resp reply = {
		.base = { .max_send_wr = in->max_send_wr,
			  .max_recv_wr = in->max_recv_wr,
			  .max_send_sge = in->max_send_sge,
			  .max_recv_sge = in->max_recv_sge,
			  .max_inline_data = in->max_inline_data },
		.response_length = sizeof(reply),
	};
	struct object *qp, draft = {
		.context = call->context,
		.pd = object_find(call->context, in->pd_handle, KIND_PD),
		.queue.strip_vlan = (flags & IBV_QP_CREATE_CVLAN_STRIPPING) != 0,
	};
	int error;

	if (rdma ? flags != 0
		 : in->qp_type != IBV_QPT_RAW_PACKET || call->context->function->infiniband ||
			    (flags & ~IBV_QP_CREATE_CVLAN_STRIPPING) != 0)
		return -EOPNOTSUPP;
	if (!rdma && state->settings.no_net_raw)
		return -EPERM;
	if (draft.pd == NULL)
		return -EINVAL;
	if (rdma)
		error = pair_create(call, &draft, &qp);
	else if (extended && (in->comp_mask & IB_UVERBS_CREATE_QP_MASK_IND_TABLE) != 0)
		error = create_hash_qp(call, &draft, &qp);
	else
		error = create_raw_qp(call, &draft, &qp);
	if (error != 0)
		return error;
	reply.base.qp_handle = qp->handle;
	reply.base.qpn = rdma ? qp->pair->number : qp->handle;
	REPLY(call, reply);
	return 0;
}

/* Linux names the state that it last knew to the card, which may refuse a wrong one. */
static bool
refuses_reset(const struct queue *queue)
{
	return state->settings.strict_reset && queue->state == IBV_QPS_ERR && !queue->failure_known;
}

/* Any state leads to RESET and to ERR; otherwise only RESET, INIT, RTR, RTS, in that order. */
int
modify_qp(const struct call *call)
{
	const struct ib_uverbs_modify_qp *in = call->in;
	struct object *qp = object_find(call->context, in->qp_handle, KIND_QP);
	struct object *rdma = object_find(call->context, in->qp_handle, KIND_PAIR);
	enum ibv_qp_state to = in->qp_state;

	if (rdma != NULL)
		return pair_modify(rdma->pair, in);
	if (qp == NULL || (in->attr_mask & IBV_QP_STATE) == 0)
		return -EINVAL;
	if (to != IBV_QPS_RESET && to != IBV_QPS_ERR &&
	    (to != qp->queue.state + 1 || to > IBV_QPS_RTS))
		return -EINVAL;
	if ((to == IBV_QPS_INIT) != ((in->attr_mask & IBV_QP_PORT) != 0) ||
	    (to == IBV_QPS_INIT && in->port_num != 1))
		return -EINVAL;
	if (to == IBV_QPS_RESET && refuses_reset(&qp->queue))
		return -EINVAL;
	qp->queue.state = to;
	qp->queue.failure_known = to == IBV_QPS_ERR;
	if (to == IBV_QPS_RESET) {
		qp->queue.rq.consumed = 0;
		qp->queue.stocked = false;
		send_reset(qp);
	}
	return 0;
}

int
query_qp(const struct call *call)
{
	uint32_t handle = LEGACY(ib_uverbs_query_qp, call)->qp_handle;
	struct object *qp = object_find(call->context, handle, KIND_QP);
	struct object *rdma = object_find(call->context, handle, KIND_PAIR);
	struct ib_uverbs_query_qp_resp reply = { .port_num = 1 };

	if (rdma != NULL)
		return pair_query(call, rdma->pair);
	if (qp == NULL)
		return -EINVAL;
	qp->queue.failure_known = qp->queue.state == IBV_QPS_ERR;
	reply.qp_state = reply.cur_qp_state = qp->queue.state;
	REPLY(call, reply);
	return 0;
}

static int
set_strides(struct ring *rq, const struct mlx5_ib_create_wq *driver)
{
	uint32_t size = driver->single_stride_log_num_of_bytes;
	uint32_t count = driver->single_wqe_log_num_of_strides;

	if (driver->comp_mask == 0)
		return 0;
	if (driver->comp_mask != MLX5_IB_CREATE_WQ_STRIDING_RQ || !has_strides() ||
	    driver->two_byte_shift_en != 0)
		return -EOPNOTSUPP;
	if (size < LEAST_STRIDE || size > MOST_STRIDE || count < FEWEST_STRIDES ||
	    count > MOST_STRIDES)
		return -EINVAL;
	rq->stride_size = 1u << size;
	rq->strides = 1u << count;
	return 0;
}

int
create_wq(const struct call *call)
{
	const struct ib_uverbs_ex_create_wq *in = call->in;
	const struct mlx5_ib_create_wq *driver = call->driver_in;
	struct ib_uverbs_ex_create_wq_resp reply = {
		.response_length = sizeof(reply),
		.max_wr = in->max_wr,
		.max_sge = in->max_sge,
	};
	struct object *wq, draft = {
		.kind = KIND_WQ,
		.context = call->context,
		.pd = object_find(call->context, in->pd_handle, KIND_PD),
		.queue.strip_vlan = (in->create_flags & IBV_WQ_FLAGS_CVLAN_STRIPPING) != 0,
		.queue.rq = { .base = POINTER(driver->buf_addr),
			      .record = POINTER(driver->db_addr),
			      .size = driver->rq_wqe_count,
			      .shift = driver->rq_wqe_shift,
			      .user_index = driver->user_index,
			      .cq = object_find(call->context, in->cq_handle, KIND_CQ) },
	};
	int error = set_strides(&draft.queue.rq, driver);

	if (error != 0)
		return error;
	if ((in->create_flags & ~IBV_WQ_FLAGS_CVLAN_STRIPPING) != 0)
		return -EOPNOTSUPP;
	if (draft.pd == NULL || draft.queue.rq.cq == NULL || draft.queue.rq.size > MAX_QUEUE)
		return -EINVAL;
	draft.pinned = ring_bytes(&draft.queue.rq);
	error = object_create(&draft, &wq);
	if (error != 0)
		return error;
	reply.wq_handle = reply.wqn = wq->handle;
	REPLY(call, reply);
	return 0;
}

static int
wq_move(struct queue *queue, enum ibv_wq_state to)
{
	if (to == IBV_WQS_RESET && refuses_reset(queue))
		return -EINVAL;
	queue->failure_known = to == IBV_WQS_ERR;
	if (to == IBV_WQS_RESET) {
		queue->state = IBV_QPS_RESET;
		queue->rq.consumed = queue->rq.strides_used = 0;
		queue->stocked = false;
	} else if (to == IBV_WQS_ERR) {
		queue->state = IBV_QPS_ERR;
	} else if (to == IBV_WQS_RDY && queue->state != IBV_QPS_ERR) {
		queue->state = IBV_QPS_RTR;
	} else {
		return -EINVAL;
	}
	return 0;
}

int
modify_wq(const struct call *call)
{
	const struct ib_uverbs_ex_modify_wq *in = call->in;
	struct object *wq = object_find(call->context, in->wq_handle, KIND_WQ);

	if (wq == NULL || in->attr_mask == 0)
		return -EINVAL;
	if ((in->attr_mask & IBV_WQ_ATTR_FLAGS) != 0 && in->flags_mask != 0) {
		if (in->flags_mask != IBV_WQ_FLAGS_CVLAN_STRIPPING)
			return -EOPNOTSUPP;
		wq->queue.strip_vlan = (in->flags & IBV_WQ_FLAGS_CVLAN_STRIPPING) != 0;
	}
	if ((in->attr_mask & IBV_WQ_ATTR_CURR_STATE) != 0)
		wq->queue.failure_known = in->curr_wq_state == IBV_WQS_ERR;
	return (in->attr_mask & IBV_WQ_ATTR_STATE) != 0 ? wq_move(&wq->queue, in->wq_state) : 0;
}

int
create_table(const struct call *call)
{
	const struct ib_uverbs_ex_create_rwq_ind_table *in = call->in;
	struct ib_uverbs_ex_create_rwq_ind_table_resp reply = { .response_length = sizeof(reply) };
	struct object draft = { .kind = KIND_TABLE, .context = call->context }, *table;
	int error;

	if (in->log_ind_tbl_size > (uint32_t)__builtin_ctz(MAX_TABLE))
		return -EINVAL;
	draft.table.size = 1u << in->log_ind_tbl_size;
	for (uint32_t i = 0; i < draft.table.size; i++) {
		draft.table.wq[i] = object_find(call->context, in->wq_handles[i], KIND_WQ);
		if (draft.table.wq[i] == NULL)
			return -EINVAL;
	}
	error = object_create(&draft, &table);
	if (error != 0)
		return error;
	reply.ind_tbl_handle = reply.ind_tbl_num = table->handle;
	REPLY(call, reply);
	return 0;
}
