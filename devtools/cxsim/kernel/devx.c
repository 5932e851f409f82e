/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * The little of DevX that --devx offers: the query of capabilities, and the firmware commands with
 * which UCX moves even a verbs QP. They run with the lock held. Positions are in bits.
 */
#include <errno.h>
#include <rdma/mlx5_user_ioctl_cmds.h>

#include "kernel.h"

enum command {
	QUERY_CAPABILITIES = 0x100,
	INIT_TO_RTR = 0x503,
	RTR_TO_RTS = 0x504,
	TO_ERROR = 0x507,
	TO_RESET = 0x50a,
	INIT_TO_INIT = 0x50e,
};

#define PAGE_GENERAL 0
#define PAGE_ATOMICS 3
#define CAPABILITIES_AT 0x80

static const struct capability {
	uint16_t page, at, bits, value;
} capabilities[] = {
	{ PAGE_GENERAL, 0x122, 1, 1 },	   /* qpc_extension */
	{ PAGE_GENERAL, 0x1c3, 5, 30 },	   /* log_max_msg */
	{ PAGE_GENERAL, 0x1fc, 4, 1 },	   /* cqe_version */
	{ PAGE_GENERAL, 0x208, 1, 1 },	   /* umr_modify_atomic_disabled */
	{ PAGE_GENERAL, 0x21e, 1, 1 },	   /* atomic */
	{ PAGE_GENERAL, 0x68b, 1, 1 },	   /* wait_on_data */
	{ PAGE_GENERAL, 0x748, 1, 1 },	   /* dma_mmo_qp */
	{ PAGE_ATOMICS, 0x40, 2, 1 },	   /* results of 8 bytes come in the host's order */
	{ PAGE_ATOMICS, 0x90, 16, 0xf },   /* both operations, plain and masked */
	{ PAGE_ATOMICS, 0xb0, 16, 4 | 8 }, /* their sizes, for a QP */
	{ PAGE_ATOMICS, 0xd0, 16, 4 | 8 }, /* and for DC */
};

struct box {
	uint8_t *bytes;
	size_t size;
};

static uint32_t
field(struct box box, unsigned int at, unsigned int bits)
{
	uint32_t value = 0;

	for (; bits > 0 && at / 8 < box.size; bits--, at++)
		value = value << 1 | (box.bytes[at / 8] >> (7 - at % 8) & 1);
	return value;
}

static void
field_set(struct box box, unsigned int at, unsigned int bits, uint32_t value)
{
	for (; bits > 0 && at / 8 < box.size; bits--, at++)
		box.bytes[at / 8] |= (value >> (bits - 1) & 1) << (7 - at % 8);
}

static int
query_capabilities(struct box in, struct box out)
{
	uint32_t page = field(in, 0x30, 15);

	for (const struct capability *c = capabilities; c < capabilities + COUNT_OF(capabilities);
	     c++)
		if (c->page == page)
			field_set(out, CAPABILITIES_AT + c->at, c->bits, c->value);
	return 0;
}

static int
move_pair(const struct context *context, struct box in, enum ibv_qp_state to)
{
	struct object *qp = object_find(context, field(in, 0x48, 24) % MAX_OBJECTS, KIND_PAIR);
	struct ib_uverbs_modify_qp change = { .attr_mask = IBV_QP_STATE, .qp_state = to };

	if (to == IBV_QPS_RTR) {
		change.attr_mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				    IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		change.path_mtu = field(in, 0x100, 3);
		change.dest_qp_num = field(in, 0x168, 24);
		change.dest.dlid = field(in, 0x1b0, 16);
	} else if (to == IBV_QPS_RTS) {
		change.attr_mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				    IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
		change.timeout = field(in, 0x1c0, 5);
		change.retry_cnt = field(in, 0x44d, 3);
		change.rnr_retry = field(in, 0x450, 3);
	}
	return qp != NULL ? pair_modify(qp->pair, &change) : -EINVAL;
}

/* The attribute for a command's output follows that for its input. */
static int
firmware_command(struct context *context, struct ib_uverbs_ioctl_hdr *header, uint16_t input)
{
	struct ib_uverbs_attr *given = method_attribute(header, input);
	struct ib_uverbs_attr *wanted = method_attribute(header, input + 1);
	struct box in, out;

	if (given == NULL || wanted == NULL || given->len <= sizeof(given->data))
		return -EINVAL;
	in = (struct box){ POINTER(given->data), given->len };
	out = (struct box){ POINTER(wanted->data), wanted->len };
	memset(out.bytes, 0, out.size);
	wanted->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
	switch (field(in, 0, 16)) {
	case QUERY_CAPABILITIES:
		return query_capabilities(in, out);
	case INIT_TO_INIT:
		return 0;
	case INIT_TO_RTR:
		return move_pair(context, in, IBV_QPS_RTR);
	case RTR_TO_RTS:
		return move_pair(context, in, IBV_QPS_RTS);
	case TO_ERROR:
		return move_pair(context, in, IBV_QPS_ERR);
	case TO_RESET:
		return move_pair(context, in, IBV_QPS_RESET);
	default:
		if (state->settings.trace)
			say(context->function, "DevX command %#x is not modelled",
			    field(in, 0, 16));
		return -EOPNOTSUPP;
	}
}

int
devx_method(struct context *context, struct ib_uverbs_ioctl_hdr *header)
{
	uint16_t object = header->object_id, method = header->method_id;
	int fd;

	if (object == MLX5_IB_OBJECT_DEVX && method == MLX5_IB_METHOD_DEVX_OTHER)
		return firmware_command(context, header, MLX5_IB_ATTR_DEVX_OTHER_CMD_IN);
	if (object == MLX5_IB_OBJECT_DEVX_OBJ && method == MLX5_IB_METHOD_DEVX_OBJ_MODIFY)
		return firmware_command(context, header, MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_IN);
	if (object == MLX5_IB_OBJECT_DEVX_OBJ && method == MLX5_IB_METHOD_DEVX_OBJ_CREATE)
		return firmware_command(context, header, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN);
	/* Nothing that could use these two is modelled, but UCX makes them before it decides. */
	if (object == MLX5_IB_OBJECT_DEVX_UMEM)
		return 0;
	if (object != MLX5_IB_OBJECT_DEVX_ASYNC_EVENT_FD)
		return -ENOTTY;
	fd = channel_open();
	header->attrs[0].data = fd;
	return MIN(fd, 0);
}
