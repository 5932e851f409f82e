/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Unpacks uverbs commands, which arrive through write(), and runs them under the lock.
 */
#include <errno.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/mlx5_user_ioctl_cmds.h>

#include "kernel.h"

/* Newer than Debian 12's headers. */
#define METHOD_DATA_DIRECT_PATH (MLX5_IB_METHOD_QUERY_PORT + 1)

/* The handle is the first word of a legacy request, and the second of an extended one. */
static struct object *
named(const struct call *call, int word, enum kind kind)
{
	return object_find(call->context, ((const uint32_t *)call->in)[word], kind);
}

static int
dealloc_pd(const struct call *call)
{
	return object_destroy(named(call, 0, KIND_PD));
}

static int
dereg_mr(const struct call *call)
{
	return object_destroy(named(call, 0, KIND_MR));
}

static int
destroy_cq(const struct call *call)
{
	struct object *cq = named(call, 0, KIND_CQ);
	struct ib_uverbs_destroy_cq_resp reply = { 0 };

	/* libibverbs waits until this many have been acknowledged. */
	if (cq != NULL) {
		reply.comp_events_reported = cq->cq.completion_events_read;
		reply.async_events_reported = cq->cq.async_events_read;
	}
	REPLY(call, reply);
	return object_destroy(cq);
}

static int
destroy_qp(const struct call *call)
{
	struct object *qp = named(call, 0, KIND_PAIR);

	if (qp != NULL)
		REPLY(call, qp->pair->events_read);
	else
		qp = named(call, 0, KIND_QP);
	return object_destroy(qp != NULL ? qp : named(call, 0, KIND_HASH_QP));
}

static int
destroy_srq(const struct call *call)
{
	return object_destroy(named(call, 0, KIND_SRQ));
}

static int
destroy_wq(const struct call *call)
{
	struct ib_uverbs_ex_destroy_wq_resp reply = { .response_length = sizeof(reply) };

	REPLY(call, reply);
	return object_destroy(named(call, 1, KIND_WQ));
}

static int
destroy_table(const struct call *call)
{
	return object_destroy(named(call, 1, KIND_TABLE));
}

static int
destroy_flow(const struct call *call)
{
	return object_destroy(named(call, 1, KIND_FLOW));
}

#define SILENT(NAME, run) IB_USER_VERBS_CMD_##NAME, #NAME, run, sizeof(struct ib_uverbs_##run)
#define ANSWERED(NAME, run) SILENT(NAME, run), sizeof(struct ib_uverbs_##run##_resp)
#define EXTENDED(NAME, run)                                                                        \
	IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_##NAME, "EX_" #NAME, run, 0, 0

static const struct command {
	uint32_t number;
	const char *name;
	int (*run)(const struct call *call);
	size_t in_size, out_size; /* of the core part: the legacy framing does not carry them */
} commands[] = {
	{ ANSWERED(GET_CONTEXT, get_context) },
	{ ANSWERED(QUERY_DEVICE, query_device) },
	{ EXTENDED(QUERY_DEVICE, query_device) },
	{ ANSWERED(QUERY_PORT, query_port) },
	{ ANSWERED(ALLOC_PD, alloc_pd) },
	{ SILENT(DEALLOC_PD, dealloc_pd), 0 },
	{ ANSWERED(REG_MR, reg_mr) },
	{ SILENT(DEREG_MR, dereg_mr), 0 },
	{ ANSWERED(CREATE_COMP_CHANNEL, create_comp_channel) },
	{ ANSWERED(CREATE_CQ, create_cq) },
	{ EXTENDED(CREATE_CQ, create_cq) },
	{ ANSWERED(DESTROY_CQ, destroy_cq) },
	{ ANSWERED(CREATE_QP, create_qp) },
	{ EXTENDED(CREATE_QP, create_qp) },
	{ SILENT(MODIFY_QP, modify_qp), 0 },
	{ ANSWERED(QUERY_QP, query_qp) },
	{ ANSWERED(DESTROY_QP, destroy_qp) },
	{ ANSWERED(CREATE_SRQ, create_srq) },
	{ SILENT(CREATE_XSRQ, create_xsrq), sizeof(struct ib_uverbs_create_srq_resp) },
	{ ANSWERED(DESTROY_SRQ, destroy_srq) },
	{ EXTENDED(CREATE_WQ, create_wq) },
	{ EXTENDED(MODIFY_WQ, modify_wq) },
	{ EXTENDED(DESTROY_WQ, destroy_wq) },
	{ EXTENDED(CREATE_RWQ_IND_TBL, create_table) },
	{ EXTENDED(DESTROY_RWQ_IND_TBL, destroy_table) },
	{ EXTENDED(CREATE_FLOW, create_flow) },
	{ EXTENDED(DESTROY_FLOW, destroy_flow) },
};

static void
unpack(struct call *call, const struct command *command, const struct ib_uverbs_cmd_hdr *header)
{
	const struct ib_uverbs_ex_cmd_hdr *extended = (const void *)(header + 1);

	call->in = header + 1;
	if ((header->command & IB_USER_VERBS_CMD_FLAG_EXTENDED) != 0) {
		call->in = extended + 1;
		call->driver_in = (const uint64_t *)call->in + header->in_words;
		call->out = (void *)(uintptr_t)extended->response;
		call->out_size = header->out_words * sizeof(uint64_t);
		call->driver_out_size = extended->provider_out_words * sizeof(uint64_t);
	} else if (command->out_size > 0) {
		call->driver_in = (const uint8_t *)call->in + command->in_size;
		memcpy(&call->out, call->in, sizeof(call->out));
		call->in = (const uint64_t *)call->in + 1;
		call->out_size = command->out_size;
		call->driver_out_size = header->out_words * sizeof(uint32_t) - command->out_size;
	}
	if (call->out != NULL) {
		call->driver_out = (uint8_t *)call->out + call->out_size;
		memset(call->out, 0, call->out_size + call->driver_out_size);
	}
}

int
uverbs_write(struct context *context, const void *request, size_t size)
{
	const struct ib_uverbs_cmd_hdr *header = request;
	const struct command *command = commands;
	struct call call = { .context = context };
	int error = -EIO;

	if (size < sizeof(*header))
		return -EINVAL;
	while (command->number != header->command) {
		if (++command == commands + COUNT_OF(commands)) {
			say(context->function, "verbs command %#x is not modelled",
			    header->command);
			return -EOPNOTSUPP;
		}
	}
	unpack(&call, command, header);
	device_lock();
	context->function->count.commands++;
	/* After EIO the driver frees its rings, so the removal must have taken effect here. */
	if (context->function->removed)
		events_poll();
	else
		error = command->run(&call);
	device_unlock();
	if (state->settings.trace)
		say(context->function, "%s: %s", command->name, strerror(-error));
	return error;
}

static int
run_method(struct context *context, struct ib_uverbs_ioctl_hdr *header,
	   int (*method)(struct context *context, struct ib_uverbs_ioctl_hdr *header))
{
	int error;

	device_lock();
	context->function->count.commands++;
	error = context->function->removed ? -EIO : method(context, header);
	device_unlock();
	return error;
}

/*
 * Only the methods for dma-bufs and DevX, and the two behind ibv_import_device(), which newer DPDK
 * calls while probing. ENOTTY for the rest makes libibverbs use write().
 */
int
uverbs_ioctl(struct context *context, void *request)
{
	struct ib_uverbs_ioctl_hdr *header = request;

	if (header->object_id == UVERBS_OBJECT_MR &&
	    header->method_id == UVERBS_METHOD_REG_DMABUF_MR)
		return run_method(context, header, reg_dmabuf_mr);
	if (header->object_id == UVERBS_OBJECT_DEVICE &&
	    header->method_id == METHOD_DATA_DIRECT_PATH)
		return run_method(context, header, get_data_direct_path);
	if (state->settings.devx && header->object_id >> UVERBS_ID_NS_SHIFT != 0)
		return run_method(context, header, devx_method);
	if (header->object_id == UVERBS_OBJECT_ASYNC_EVENT) {
		int fd;

		device_lock();
		fd = context_open_events(context);
		device_unlock();
		header->attrs[0].data = fd;
		return MIN(fd, 0);
	}
	if (header->object_id != UVERBS_OBJECT_DEVICE ||
	    header->method_id != UVERBS_METHOD_QUERY_CONTEXT)
		return -ENOTTY;
	for (int i = 0; i < header->num_attrs; i++) {
		struct ib_uverbs_attr *attribute = &header->attrs[i];
		void *data = (void *)(uintptr_t)attribute->data;

		memset(data, 0, attribute->len);
		if (attribute->attr_id == UVERBS_ATTR_QUERY_CONTEXT_NUM_COMP_VECTORS)
			*(uint32_t *)data = 1;
		if (attribute->attr_id == MLX5_IB_ATTR_QUERY_CONTEXT_RESP_UCTX)
			context_describe(data, attribute->len);
		attribute->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
	}
	return 0;
}
