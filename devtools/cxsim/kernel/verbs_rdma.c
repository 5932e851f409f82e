/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * The commands for RC and UD queue pairs, and for shared receive queues. They run with the lock
 * held.
 */
#include <errno.h>
#include <stdlib.h>

#include "kernel.h"

#define MAX_RECEIVE_SEGMENTS 31

static int
shared_create(const struct call *call, const struct ib_uverbs_create_xsrq *in)
{
	const struct mlx5_ib_create_srq *driver = call->driver_in;
	uint32_t stride = MAX(SEGMENT_SIZE * (1 + in->max_sge), 2 * SEGMENT_SIZE);
	struct ib_uverbs_create_srq_resp reply = { .max_wr = in->max_wr, .max_sge = in->max_sge };
	const struct shared shared = {
		.ring = { .base = POINTER(driver->buf_addr),
			  .record = POINTER(driver->db_addr),
			  .size = in->max_wr + 1,
			  .shift = 32 - __builtin_clz(stride - 1) },
		.matches = in->srq_type == IBV_SRQT_TM,
		.tag_limit = in->max_num_tags,
	};
	struct object *srq, draft = {
		.kind = KIND_SRQ,
		.context = call->context,
		.pd = object_find(call->context, in->pd_handle, KIND_PD),
		.target =
			shared.matches ? object_find(call->context, in->cq_handle, KIND_CQ) : NULL,
		.pinned = ring_bytes(&shared.ring),
	};
	int error;

	if (!state->settings.rdma || in->srq_type == IBV_SRQT_XRC)
		return -EOPNOTSUPP;
	if (draft.pd == NULL || in->max_sge > MAX_RECEIVE_SEGMENTS ||
	    (shared.matches && (draft.target == NULL || in->max_num_tags > MAX_TAGS)))
		return -EINVAL;
	draft.shared = malloc(sizeof(shared));
	error = draft.shared != NULL ? object_create(&draft, &srq) : -ENOMEM;
	if (error != 0) {
		free(draft.shared);
		return error;
	}
	*srq->shared = shared;
	reply.srq_handle = reply.srqn = srq->handle;
	REPLY(call, reply);
	DRIVER_REPLY(call, srq->handle);
	return 0;
}

int
create_xsrq(const struct call *call)
{
	return shared_create(call, LEGACY(ib_uverbs_create_xsrq, call));
}

int
create_srq(const struct call *call)
{
	const struct ib_uverbs_create_srq *in = LEGACY(ib_uverbs_create_srq, call);

	return shared_create(call, &(struct ib_uverbs_create_xsrq){ .pd_handle = in->pd_handle,
								    .max_wr = in->max_wr,
								    .max_sge = in->max_sge });
}

/* A thread domain has a register of its own. All other pairs share the first page's first. */
static int
choose_doorbell(struct pair *pair, const struct context *context,
		const struct mlx5_ib_create_qp *driver)
{
	uint32_t page = driver->bfreg_index / UAR_USABLE_REGISTERS;

	if ((driver->flags & MLX5_QP_FLAG_BFREG_INDEX) == 0) {
		pair->doorbells[0] = uar_page(context, false, 0) + UAR_REGISTERS_AT;
		pair->doorbells[1] = uar_page(context, true, 0) + UAR_REGISTERS_AT;
		return 0;
	}
	if (page >= UAR_PAGES_PER_KIND)
		return -EINVAL;
	pair->doorbells[0] = pair->doorbells[1] =
		context->uar + (MLX5_IB_MMAP_ALLOC_WC * UAR_PAGES_PER_KIND + page) * UAR_PAGE +
		UAR_REGISTERS_AT + driver->bfreg_index % UAR_USABLE_REGISTERS * DOORBELL_SIZE;
	return 0;
}

static int
pair_describe(struct pair *pair, const struct call *call)
{
	const struct ib_uverbs_ex_create_qp *in = call->in;
	int error = rings_describe(call, &pair->rq, &pair->sq);

	/* One buffer holds both rings. */
	pair->sq.base = pair->rq.base + ring_bytes(&pair->rq);
	pair->datagram = in->qp_type == IBV_QPT_UD;
	pair->sizes = (struct ib_uverbs_query_qp_resp){ .max_send_wr = in->max_send_wr,
							.max_recv_wr = in->max_recv_wr,
							.max_send_sge = in->max_send_sge,
							.max_recv_sge = in->max_recv_sge,
							.max_inline_data = in->max_inline_data,
							.sq_sig_all = in->sq_sig_all };
	pair_reset(pair);
	return error != 0 ? error : choose_doorbell(pair, call->context, call->driver_in);
}

int
pair_create(const struct call *call, struct object *draft, struct object **created)
{
	const struct ib_uverbs_ex_create_qp *in = call->in;
	int mailbox = fabric_join(), error;
	struct pair *pair;

	if (mailbox < 0)
		return mailbox;
	draft->target = in->is_srq ? object_find(call->context, in->srq_handle, KIND_SRQ) : NULL;
	if (in->is_srq && draft->target == NULL)
		return -EINVAL;
	pair = calloc(1, sizeof(*pair));
	if (pair == NULL)
		return -ENOMEM;
	error = pair_describe(pair, call);
	draft->kind = KIND_PAIR;
	draft->user_handle = in->user_handle;
	draft->pinned = ring_bytes(&pair->rq) + ring_bytes(&pair->sq);
	draft->pair = pair;
	if (error == 0)
		error = object_create(draft, created);
	if (error != 0) {
		free(pair);
		return error;
	}
	pair->object = *created;
	pair->number = mailbox + (*created)->handle;
	return 0;
}

/* What Linux demands for each step forward. */
static uint32_t
required_attributes(const struct pair *pair, enum ibv_qp_state to)
{
	if (to == IBV_QPS_INIT)
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		       (pair->datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (pair->datagram)
		return to == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0;
	if (to == IBV_QPS_RTR)
		return IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	return IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
	       IBV_QP_MAX_QP_RD_ATOMIC;
}

static bool
may_change(const struct pair *pair, const struct ib_uverbs_modify_qp *in, enum ibv_qp_state to)
{
	const struct function *function = pair->object->context->function;

	if (((in->attr_mask & IBV_QP_PORT) != 0 && in->port_num != 1) ||
	    ((in->attr_mask & IBV_QP_PKEY_INDEX) != 0 && in->pkey_index != 0))
		return false;
	/* RoCE has no path without a global header. */
	if ((in->attr_mask & IBV_QP_AV) != 0 && !function->infiniband && !in->dest.is_global)
		return false;
	if (to == IBV_QPS_RESET || to == IBV_QPS_ERR)
		return true;
	if (to == pair->state)
		return to != IBV_QPS_RTR;
	return to == pair->state + 1 && to <= IBV_QPS_RTS &&
	       (required_attributes(pair, to) & ~in->attr_mask) == 0;
}

/* clang-format off */
#define ATTRIBUTES(X) \
	X(AV, dest) X(QKEY, qkey) X(DEST_QPN, dest_qp_num) X(ACCESS_FLAGS, qp_access_flags) \
	X(PATH_MTU, path_mtu) X(TIMEOUT, timeout) X(RETRY_CNT, retry_cnt) X(RNR_RETRY, rnr_retry) \
	X(RQ_PSN, rq_psn) X(SQ_PSN, sq_psn) X(PORT, port_num) X(MIN_RNR_TIMER, min_rnr_timer) \
	X(MAX_QP_RD_ATOMIC, max_rd_atomic) X(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic)
/* clang-format on */

int
pair_modify(struct pair *pair, const struct ib_uverbs_modify_qp *in)
{
	enum ibv_qp_state to = (in->attr_mask & IBV_QP_STATE) != 0 ? in->qp_state : pair->state;

	if (!may_change(pair, in, to))
		return -EINVAL;
#define KEEP(flag, field)                                                                          \
	pair->attributes.field =                                                                   \
		(in->attr_mask & IBV_QP_##flag) != 0 ? in->field : pair->attributes.field;
	ATTRIBUTES(KEEP)
	if ((in->attr_mask & IBV_QP_RQ_PSN) != 0)
		pair->expected = in->rq_psn & NUMBER_MASK;
	if ((in->attr_mask & IBV_QP_SQ_PSN) != 0)
		pair->oldest = in->sq_psn;
	pair->state = to;
	if (to == IBV_QPS_RESET)
		pair_reset(pair);
	return 0;
}

int
pair_query(const struct call *call, const struct pair *pair)
{
	struct ib_uverbs_query_qp_resp reply = pair->sizes;

#define TELL(flag, field) reply.field = pair->attributes.field;
	ATTRIBUTES(TELL)
	reply.qp_state = reply.cur_qp_state = pair->state;
	REPLY(call, reply);
	return 0;
}
