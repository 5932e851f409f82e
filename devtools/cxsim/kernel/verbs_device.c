/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * The commands for a context, its capabilities and its memory. They run with the lock held.
 */
#include <errno.h>
#include <rdma/mlx5-abi.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernel.h"

#define RAW_PACKET_QPS (1 << IBV_QPT_RAW_PACKET)
#define GUID_BASE 0x020000fffe005500
#define OUI 0x2c9
#define FIRMWARE (16ull << 32 | 35 << 16)
#define PHYSICAL_DISABLED 3
#define PHYSICAL_UP 5
#define WIDTH_4X 2
#define SPEED_25G 32

void
context_describe(void *reply, size_t size)
{
	struct mlx5_ib_alloc_ucontext_resp limits = {
		.qp_tab_size = 1 << 18,
		.num_ports = 1,
		.cache_line_size = 64,
		.bf_reg_size = DOORBELL_SIZE,
		.log_uar_size = __builtin_ctz(UAR_PAGE),
		.num_uars_per_page = 1,
		.max_sq_desc_sz = MAX_BLOCKS * BLOCK_SIZE,
		.max_rq_desc_sz = 512,
		.max_send_wqebb = MAX_QUEUE,
		.max_recv_wr = MAX_QUEUE,
		.max_srq_recv_wr = MAX_QUEUE,
		.cqe_version = 1,
		.comp_mask = MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_CORE_CLOCK_OFFSET,
		.hca_core_clock_offset = CLOCK_AT,
		.eth_min_inline = state->settings.min_inline ? MLX5_USER_INLINE_MODE_L2
							     : MLX5_USER_INLINE_MODE_NONE,
		.cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE,
		.response_length = sizeof(limits),
	};

	memcpy(reply, &limits, MIN(size, sizeof(limits)));
}

int
get_context(const struct call *call)
{
	const struct mlx5_ib_alloc_ucontext_req_v2 *in = call->driver_in;
	struct ib_uverbs_get_context_resp reply = { .num_comp_vectors = 1 };
	struct mlx5_ib_alloc_ucontext_resp driver;
	int fd;

	if ((in->flags & MLX5_IB_ALLOC_UCTX_DEVX) != 0 && !state->settings.devx)
		return -EOPNOTSUPP; /* which sends DPDK down its Verbs path */
	fd = context_open_events(call->context);
	if (fd < 0)
		return fd;
	reply.async_fd = fd;
	context_describe(&driver, sizeof(driver));
	/* Not zero, so that we hand out the registers, not libmlx5. */
	driver.tot_bfregs = DOORBELLS * UAR_USABLE_REGISTERS;
	REPLY(call, reply);
	DRIVER_REPLY(call, driver);
	return 0;
}

static void
reply_driver_capabilities(const struct call *call)
{
	const struct settings *settings = &state->settings;
	struct mlx5_ib_query_device_resp driver = {
		.response_length = sizeof(driver),
		.tso_caps = { MAX_TSO, RAW_PACKET_QPS },
		.rss_caps = { .rx_hash_fields_mask = HASH_FIELDS,
			      .rx_hash_function = MLX5_RX_HASH_FUNC_TOEPLITZ },
	};

	if (!settings->no_compression)
		driver.cqe_comp_caps = (struct mlx5_ib_cqe_comp_caps){
			MAX_BATCH, MLX5_IB_CQE_RES_FORMAT_HASH | MLX5_IB_CQE_RES_FORMAT_CSUM_STRIDX
		};
	if (has_strides())
		driver.striding_rq_caps = (struct mlx5_ib_striding_rq_caps){
			LEAST_STRIDE, MOST_STRIDE, FEWEST_STRIDES, MOST_STRIDES, RAW_PACKET_QPS, 0
		};
	if (has_tunnels()) {
		driver.rss_caps.rx_hash_fields_mask |= MLX5_RX_HASH_INNER;
		driver.tunnel_offloads_caps = MLX5_IB_TUNNELED_OFFLOADS_VXLAN |
					      MLX5_IB_TUNNELED_OFFLOADS_GRE |
					      MLX5_IB_TUNNELED_OFFLOADS_GENEVE;
	}
	if (!settings->no_empw && !settings->min_inline)
		driver.mlx5_ib_support_multi_pkt_send_wqes =
			MLX5_IB_ALLOW_MPW | MLX5_IB_SUPPORT_EMPW;
	DRIVER_REPLY(call, driver);
}

static void
add_rdma_capabilities(struct ib_uverbs_ex_query_device_resp *reply)
{
	reply->base.max_qp = MAX_OBJECTS / 2;
	reply->base.max_srq = reply->base.max_ah = 1024;
	reply->base.max_srq_wr = MAX_QUEUE - 1;
	reply->base.max_srq_sge = reply->base.max_sge_rd = reply->base.max_sge;
	reply->base.max_qp_rd_atom = reply->base.max_qp_init_rd_atom = MAX_IN_FLIGHT;
	reply->base.max_pkeys = 1;
	reply->base.atomic_cap = IBV_ATOMIC_HCA;
	reply->tm_caps = (struct ib_uverbs_tm_caps){ .max_rndv_hdr_size = MAX_RNDV_HEADER,
						     .max_num_tags = MAX_TAGS,
						     .flags = IBV_TM_CAP_RC,
						     .max_ops = MAX_QUEUE,
						     .max_sge = 1 };
}

int
query_device(const struct call *call)
{
	const uint32_t flags = IBV_DEVICE_MANAGED_FLOW_STEERING | IBV_DEVICE_RAW_IP_CSUM |
			       IBV_DEVICE_PORT_ACTIVE_EVENT;
	uint64_t guid = htobe64(GUID_BASE + call->context->function->number);
	struct ib_uverbs_ex_query_device_resp reply = {
		.base = { .fw_ver = FIRMWARE,
			  .node_guid = guid,
			  .sys_image_guid = htobe64(GUID_BASE + image_of(call->context->function)),
			  .vendor_id = OUI,
			  .vendor_part_id = device_id(),
			  .phys_port_cnt = 1,
			  .max_mr_size = UINT64_MAX,
			  .page_size_cap = ~(UAR_PAGE - 1ull),
			  .max_qp = 1024,
			  /* Recent kernels allow for WQEs of four blocks. */
			  .max_qp_wr = MAX_QUEUE / 4,
			  .max_sge = 30,
			  .max_cq = 1024,
			  .max_cqe = (1 << 22) - 1,
			  .max_mr = MAX_OBJECTS / 2,
			  .max_pd = 1024,
			  .device_cap_flags = flags },
		.response_length = MIN(sizeof(reply), call->out_size),
		.device_cap_flags_ex = flags,
		.timestamp_mask = INT64_MAX,
		.hca_core_clock = CLOCK_KHZ,
		.rss_caps = { RAW_PACKET_QPS, 1024, MAX_TABLE, 0 },
		.max_wq_type_rq = 1024,
		.raw_packet_caps = IBV_RAW_PACKET_CAP_CVLAN_STRIPPING | IBV_RAW_PACKET_CAP_IP_CSUM,
	};

	if (state->settings.rdma)
		add_rdma_capabilities(&reply);
	REPLY(call, reply);
	reply_driver_capabilities(call);
	return 0;
}

int
query_port(const struct call *call)
{
	const struct function *function = call->context->function;
	bool up = has_carrier(function);
	struct ib_uverbs_query_port_resp reply = {
		.state = up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
		.phys_state = up ? PHYSICAL_UP : PHYSICAL_DISABLED,
		.link_layer =
			function->infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET,
		.active_width = WIDTH_4X,
		.active_speed = SPEED_25G,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = IBV_MTU_1024,
		.max_msg_sz = 1 << 30,
		.max_vl_num = 1,
	};

	if (state->settings.rdma)
		reply.gid_tbl_len = reply.pkey_tbl_len = 1;
	if (state->settings.rdma && function->infiniband) {
		reply.lid = LID_BASE + function->number;
		reply.active_mtu = IBV_MTU_4096;
	}
	REPLY(call, reply);
	return LEGACY(ib_uverbs_query_port, call)->port_num == 1 ? 0 : -EINVAL;
}

int
alloc_pd(const struct call *call)
{
	struct object draft = { .kind = KIND_PD, .context = call->context }, *pd;
	int error = object_create(&draft, &pd);

	if (error != 0)
		return error;
	REPLY(call, pd->handle);
	DRIVER_REPLY(call, pd->handle);
	return 0;
}

int
reg_mr(const struct call *call)
{
	const struct ib_uverbs_reg_mr *in = LEGACY(ib_uverbs_reg_mr, call);
	uint64_t page = sysconf(_SC_PAGESIZE), first = in->start / page * page;
	struct object *mr, draft = {
		.kind = KIND_MR,
		.context = call->context,
		.pd = object_find(call->context, in->pd_handle, KIND_PD),
		.pinned = DIV_UP(in->start + in->length - first, page) * page,
		.memory = { (uint8_t *)(uintptr_t)in->start, in->length, in->hca_va, 0,
			    in->access_flags, 0 },
	};
	struct ib_uverbs_reg_mr_resp reply;
	int error;

	if (draft.pd == NULL || in->length == 0)
		return -EINVAL;
	if ((in->access_flags & IBV_ACCESS_ON_DEMAND) != 0)
		return -EOPNOTSUPP;
	/* This does nothing, except fail where the range has a hole. */
	if (msync((void *)(uintptr_t)first, draft.pinned, MS_ASYNC) != 0)
		return -EFAULT;
	error = region_create(&draft, &mr);
	if (error != 0)
		return error;
	reply = (struct ib_uverbs_reg_mr_resp){ .mr_handle = mr->handle,
						.lkey = mr->memory.key,
						.rkey = mr->memory.key };
	REPLY(call, reply);
	return 0;
}
