/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Creates, resets and destroys receive queues. Control side. */

#include <rte_malloc.h>

#include "cx_rx_decode.h"
#include "pool.h"

#define FEWEST_WQES 8
#define REFILL_BURST 32

static uint32_t
l4_packet_type(uint8_t headers)
{
	if ((headers & CX_CQE_FRAGMENT) != 0)
		return RTE_PTYPE_L4_FRAG;
	switch (CX_CQE_L4_TYPE(headers)) {
	case CX_L4_TCP:
	case CX_L4_TCP_BARE_ACK:
	case CX_L4_TCP_ACK:
		return RTE_PTYPE_L4_TCP;
	case CX_L4_UDP:
		return RTE_PTYPE_L4_UDP;
	default:
		return 0;
	}
}

static struct cx_rx_kind
kind_of(uint8_t headers, const struct tack_rail_settings *settings, bool checksums)
{
	bool ipv4 = CX_CQE_L3_TYPE(headers) == MLX5_CQE_L3_HDR_TYPE_IPV4;
	bool ipv6 = CX_CQE_L3_TYPE(headers) == MLX5_CQE_L3_HDR_TYPE_IPV6;
	uint32_t l4 = ipv4 || ipv6 ? l4_packet_type(headers) : 0;
	struct cx_rx_kind kind = { 0 };

	if ((headers & CX_CQE_VLAN_STRIPPED) != 0)
		kind.ol_flags = RTE_MBUF_F_RX_VLAN | RTE_MBUF_F_RX_VLAN_STRIPPED;
	if (settings->packet_types && l4 == 0) {
		kind.needs = CX_NEEDS_PARSING;
	} else if (settings->packet_types) {
		kind.needs = settings->types_asked ? CX_NEEDS_NO_TAG : 0;
		kind.packet_type =
			RTE_PTYPE_L2_ETHER | l4 |
			(ipv4 ? RTE_PTYPE_L3_IPV4_EXT_UNKNOWN : RTE_PTYPE_L3_IPV6_EXT_UNKNOWN);
	}
	if (checksums && ipv4) {
		kind.ol_flags |= RTE_MBUF_F_RX_IP_CKSUM_GOOD;
		kind.needs |= MLX5_CQE_L3_OK;
	}
	if (checksums && (l4 == RTE_PTYPE_L4_TCP || l4 == RTE_PTYPE_L4_UDP)) {
		kind.ol_flags |= RTE_MBUF_F_RX_L4_CKSUM_GOOD;
		kind.needs |= MLX5_CQE_L4_OK | CX_NEEDS_BARE_HEADERS;
	}
	return kind;
}

static int
move_to(struct cx_rq *rq, enum ibv_wq_state state)
{
	struct ibv_wq_attr attr = { .attr_mask = IBV_WQ_ATTR_STATE, .wq_state = state };

	return -ibv_modify_wq(rq->wq, &attr);
}

/* Takes every buffer back from the card, and leaves the ring ready and empty. */
static int
reset(struct cx_rq *rq)
{
	struct ibv_wq_attr from_failure = {
		.attr_mask = IBV_WQ_ATTR_STATE | IBV_WQ_ATTR_CURR_STATE,
		.wq_state = IBV_WQS_RESET,
		.curr_wq_state = IBV_WQS_ERR,
	};
	int ret = move_to(rq, IBV_WQS_RESET);

	/* Linux names the state that it last knew to the card, and never learns of a failure. */
	if (ret != 0)
		ret = -ibv_modify_wq(rq->wq, &from_failure);
	if (ret != 0)
		return ret;
	rte_write32(0, rq->record);
	return move_to(rq, IBV_WQS_RDY);
}

/* Without the scatter offload, a frame that overflows its buffer is dropped and counted. */
static uint32_t
buffers_per_frame(const struct cx_rq *rq, uint16_t mtu)
{
	if ((rq->rxq->offloads & RTE_ETH_RX_OFFLOAD_SCATTER) == 0)
		return 1;
	return rte_align32pow2((mtu + CX_FRAME_OVERHEAD + rq->room - 1) / rq->room);
}

static int
check_scatter(const struct cx_rq *rq)
{
	const struct cx_device *device = rq->queue.device;
	uint16_t mtu = device->settings.mtu;
	uint32_t buffers = buffers_per_frame(rq, mtu);

	if (rq->striding)
		return 0;
	if (buffers > device->can.max_scatter)
		TACK_LOG(ERR, "%s: MTU %u needs more than %u buffers of %u bytes; use larger mbufs",
			 device->name, mtu, device->can.max_scatter, rq->room);
	else if (buffers > rq->rxq->mbufs)
		TACK_LOG(ERR, "%s: MTU %u needs %u descriptors for a frame, and Rx queue %u has %u",
			 device->name, mtu, buffers, rq->queue.index, rq->rxq->mbufs);
	else
		return 0;
	return -EINVAL;
}

static bool
wants_timestamps(const struct cx_rq *rq)
{
	return (rq->rxq->offloads & RTE_ETH_RX_OFFLOAD_TIMESTAMP) != 0;
}

/* A batch has one timestamp for all its packets. */
static bool
wants_compression(const struct cx_rq *rq)
{
	const struct cx_device *device = rq->queue.device;

	return device->settings.compress && device->can.compression && !wants_timestamps(rq);
}

static uint32_t
longest_frame(const struct cx_rq *rq)
{
	uint32_t longest = rq->queue.device->settings.mtu + CX_FRAME_OVERHEAD;

	return (rq->rxq->offloads & RTE_ETH_RX_OFFLOAD_SCATTER) != 0
		       ? longest
		       : RTE_MIN(longest, (uint32_t)rq->room);
}

/* A lent packet is one that the application can tell, and copying a long one is slow. */
static void
choose_kind(struct cx_rq *rq)
{
	const struct cx_device *device = rq->queue.device;
	const char *obstacle = NULL;

	/* Such buffers are where the application wants its packets, perhaps in a GPU. */
	if (rq->base_flags != 0)
		obstacle = "its pool has pinned external buffers";
	else if (device->can.strides == 0)
		obstacle = "the card has none";
	if (device->mprq == 1 && obstacle != NULL)
		TACK_LOG(NOTICE, "%s: Rx queue %u is not a striding one: %s", device->name,
			 rq->queue.index, obstacle);
	rq->lends = device->mprq == 1;
	rq->striding = obstacle == NULL && (rq->lends || (device->mprq == TACK_KEY_AUTO &&
							  longest_frame(rq) <= CX_LONGEST_COPY));
}

/* A WQE returns to the card only when it is all read, so one more keeps the descriptors' worth. */
static uint32_t
striding_depth(const struct cx_rq *rq)
{
	const uint32_t each = rq->queue.device->can.strides;

	return (rq->rxq->descriptors + each - 1) / each + 1;
}

static void
choose_striding_shape(struct cx_rq *rq)
{
	rq->depth = striding_depth(rq);
	rq->wqe_count = rte_align32pow2(rq->depth);
	rq->most_reports = rq->depth * rq->queue.device->can.strides;
	rq->decoder = CX_RX_STRIDES;
}

static void
choose_shape(struct cx_rq *rq)
{
	const struct cx_device *device = rq->queue.device;

	rq->mtu = device->settings.mtu;
	rq->compressed = wants_compression(rq);
	if (rq->striding) {
		choose_striding_shape(rq);
		return;
	}
	rq->scatter_shift = rte_log2_u32(buffers_per_frame(rq, rq->mtu));
	rq->depth = rq->rxq->mbufs >> rq->scatter_shift;
	rq->wqe_count = RTE_MAX(rte_align32pow2(rq->depth), (uint32_t)FEWEST_WQES);
	rq->refill_at = rq->depth < 8 ? 1 : RTE_MIN(rq->depth / 8, (uint32_t)REFILL_BURST);
	rq->most_reports = rq->wqe_count;
	rq->decoder = CX_RX_SCALAR;
#ifdef CX_VECTOR_NAME
	if (rq->compressed && rte_vect_get_max_simd_bitwidth() >= RTE_VECT_SIMD_128)
		rq->decoder = CX_RX_VECTOR;
#endif
	if (rq->scatter_shift != 0) {
		rq->decoder = CX_RX_SCATTER;
		rq->refill_at = 1;
	}
}

const char *
cx_rq_mode(const void *queue)
{
	const struct cx_rq *rq = queue;

#ifdef CX_VECTOR_NAME
	if (rq->decoder == CX_RX_VECTOR)
		return CX_VECTOR_NAME ", compressed completions";
#endif
	if (rq->decoder == CX_RX_STRIDES)
		return rq->compressed ? "striding, compressed completions"
				      : "striding, full completions";
	if (rq->decoder == CX_RX_SCATTER)
		return rq->compressed ? "scattered, compressed completions"
				      : "scattered, full completions";
	return rq->compressed ? "scalar, compressed completions" : "scalar, full completions";
}

static int
create_wq(struct cx_rq *rq)
{
	const struct cx_device *device = rq->queue.device;
	struct ibv_wq_init_attr attr = {
		.wq_type = IBV_WQT_RQ,
		.max_wr = rq->wqe_count,
		.max_sge = 1 << rq->scatter_shift,
		.pd = rq->queue.domain,
		.cq = rq->queue.cq,
	};
	struct mlx5dv_wq_init_attr mlx5 = {
		.comp_mask = MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ,
		.striding_rq_attrs = {
			.single_stride_log_num_of_bytes = rte_log2_u32(CX_STRIDE),
			.single_wqe_log_num_of_strides = rte_log2_u32(device->can.strides),
		},
	};
	size_t wqe_size = rq->striding ? sizeof(struct cx_striding_wqe)
				       : (size_t)CX_SEGMENT << rq->scatter_shift;
	struct mlx5dv_rwq ring = { 0 };
	struct mlx5dv_obj object = { .rwq.out = &ring };
	int ret;

	rq->wq = object.rwq.in = rq->striding ? mlx5dv_create_wq(device->context, &attr, &mlx5)
					      : ibv_create_wq(device->context, &attr);
	if (rq->wq == NULL)
		return cx_refused(device->name, "create a receive ring", cx_errno());
	if (mlx5dv_init_obj(&object, MLX5DV_OBJ_RWQ) != 0 || ring.wqe_cnt != rq->wqe_count ||
	    ring.stride != wqe_size)
		return cx_refused(device->name, "map a receive ring", -EPROTO);
	rq->segments = ring.buf;
	rq->record = ring.dbrec;
	rq->strips = false;
	ret = move_to(rq, IBV_WQS_RDY);
	return ret == 0 ? 0 : cx_refused(device->name, "start a receive ring", ret);
}

static int
allocate_buffers(struct cx_rq *rq)
{
	const struct cx_device *device = rq->queue.device;

	if (rq->striding)
		return cx_strides_create(device, rq->queue.node, rq->depth, rq->lends,
					 &rq->strides);
	rq->mbufs = cx_alloc((rq->wqe_count << rq->scatter_shift) * sizeof(rq->mbufs[0]), 0,
			     rq->queue.node);
	return rq->mbufs != NULL ? 0 : cx_refused(device->name, "allocate an Rx queue", -ENOMEM);
}

int
cx_rq_create_rings(struct cx_rq *rq)
{
	const struct cx_device *device = rq->queue.device;
	int ret = check_scatter(rq);

	if (ret != 0)
		return ret;
	choose_shape(rq);
	ret = allocate_buffers(rq);
	if (ret != 0)
		return ret;
	/* A batch keeps its slots until it is all read, while its WQEs are already filled again. */
	ret = cx_cq_create(&rq->queue, rte_align32pow2(rq->most_reports) << rq->compressed,
			   rq->compressed, device->events.channel);
	if (ret == 0)
		ret = create_wq(rq);
	return ret == 0 ? cx_rq_update(rq) : ret;
}

static enum tack_rx_drop
reason_for_loss(struct cx_rq *rq)
{
	return (cx_queue_state(&rq->queue) & ~(CX_QUEUE_PAUSED | CX_QUEUE_CARRIED)) != 0
		       ? TACK_RX_DROP_DEVICE_ERROR
		       : TACK_RX_DROP_FLUSHED;
}

void
cx_rq_destroy_rings(struct cx_rq *rq)
{
	if (rq->wq != NULL) {
		ibv_destroy_wq(rq->wq);
		cx_rx_discard(rq, reason_for_loss(rq));
	}
	cx_cq_destroy(&rq->queue);
	rte_free(rq->mbufs);
	cx_strides_release(rq->strides);
	rq->wq = NULL;
	rq->strides = NULL;
	rq->mbufs = NULL;
}

/* A queue that fails part of the way is left in the device, for cx_rq_destroy. */
int
cx_rq_create(struct cx_device *device, uint16_t index)
{
	struct tack_rail_rxq *rxq = device->conf->rxqs[index];
	struct cx_rq *rq = cx_alloc(sizeof(*rq), 0, rxq->node);
	int ret;

	if (rq == NULL)
		return cx_refused(device->name, "allocate an Rx queue", -ENOMEM);
	device->rqs[device->rq_count++] = rq;
	rq->rxq = rxq;
	rq->pool = rxq->pool;
	rq->keys.memory = device->memory;
	rq->headroom = RTE_PKTMBUF_HEADROOM;
	rq->room = tack_mbuf_room(rq->pool);
	rq->fields.rearm = tack_mbuf_template(device->conf->port_id);
	rq->timestamps = device->conf->timestamps;
	rq->base_flags = tack_mbuf_base_flags(rq->pool);
	if (rq->room == 0) {
		TACK_LOG(ERR, "%s: pool %s has no room for packets", device->name, rq->pool->name);
		return -EINVAL;
	}
	ret = cx_queue_init(&rq->queue, device, index, rxq->node);
	choose_kind(rq);
	rxq->burst = rq->striding ? cx_rx_burst_strides : cx_rx_burst;
	rxq->queue = rq;
	rxq->mbufs = RTE_MAX(rxq->descriptors, buffers_per_frame(rq, device->settings.mtu));
	return ret == 0 ? cx_rq_create_rings(rq) : ret;
}

static void
set_running(struct cx_rq *rq, bool running)
{
	if (running != rq->running && !rq->striding)
		tack_pool_post(rq->pool, running ? rq->rxq->mbufs : -rq->rxq->mbufs);
	rq->running = running;
}

void
cx_rq_destroy(struct cx_rq *rq)
{
	cx_rx_drop_carried(rq, reason_for_loss(rq));
	cx_rq_destroy_rings(rq);
	set_running(rq, false);
	cx_queue_fini(&rq->queue);
	rte_free(rq->carried);
	rte_free(rq);
}

/* The interface's MTU may be above the port's, so a WQE's buffers end with the longest frame. */
static uint32_t
bytes_for_slot(const struct cx_rq *rq, uint32_t slot)
{
	uint32_t before = (slot & (RTE_BIT32(rq->scatter_shift) - 1)) * rq->room;
	uint32_t longest = rq->mtu + CX_FRAME_OVERHEAD;

	return before < longest ? RTE_MIN(longest - before, (uint32_t)rq->room) : 0;
}

static int
write_lengths_and_keys(struct cx_rq *rq)
{
	struct cx_memory *memory = rq->keys.memory;
	int ret = cx_memory_add_pool(memory, rq->pool);
	rte_be32_t lkey;

	if (ret != 0)
		return ret;
	rq->one_key = cx_memory_pool_key(memory, rq->pool, &lkey);
	for (uint32_t slot = 0; slot < rq->wqe_count << rq->scatter_shift; slot++) {
		uint32_t bytes = bytes_for_slot(rq, slot);

		rq->segments[slot].byte_count = rte_cpu_to_be_32(bytes);
		rq->segments[slot].lkey = bytes != 0 ? lkey : RTE_BE32(MLX5_INVALID_LKEY);
	}
	return 0;
}

int
cx_rq_stock(struct cx_rq *rq)
{
	int ret = rq->striding ? 0 : write_lengths_and_keys(rq);

	if (ret == 0)
		cx_rx_stock(rq);
	return ret;
}

/* Names what all the queues of the pool need, so that one change to its size is enough. */
static int
refuse_short_pool(const struct cx_rq *rq)
{
	const struct cx_device *device = rq->queue.device;
	uint32_t needed = 0, found = rte_mempool_avail_count(rq->pool);

	for (uint16_t i = 0; i < device->rq_count; i++) {
		const struct cx_rq *other = device->rqs[i];
		uint32_t mbufs = other->depth << other->scatter_shift;

		if (other->pool == rq->pool && !other->striding &&
		    (other == rq || other->running || !other->rxq->deferred)) {
			needed += mbufs;
			found += other->running ? mbufs : 0;
		}
	}
	TACK_LOG(ERR,
		 "%s: its Rx queues need %u mbufs of pool %s, which has %u, of which %u are in "
		 "other use; make it larger, or use fewer descriptors",
		 device->name, needed, rq->pool->name, rq->pool->size,
		 rq->pool->size - RTE_MIN(found, rq->pool->size));
	return -ENOMEM;
}

static int
fill(struct cx_rq *rq)
{
	int ret = cx_rq_stock(rq);

	if (ret != 0)
		return ret;
	if (rq->posted != rq->depth) {
		cx_rx_discard(rq, TACK_RX_DROP_FLUSHED);
		return refuse_short_pool(rq);
	}
	cx_rx_refill(rq);
	return 0;
}

static int
empty(struct cx_rq *rq)
{
	const struct cx_device *device = rq->queue.device;
	int ret = device->removed ? 0 : reset(rq);

	if (ret != 0)
		return cx_refused(device->name, "reset a receive ring", ret);
	cx_rx_drop_carried(rq, reason_for_loss(rq));
	cx_rx_discard(rq, reason_for_loss(rq));
	cx_queue_set_state(&rq->queue, CX_QUEUE_FAILED | CX_QUEUE_RESET, false);
	return 0;
}

int
cx_rq_run(struct cx_rq *rq, bool run)
{
	int ret = 0;

	if (run != rq->running)
		ret = run ? fill(rq) : empty(rq);
	if (ret == 0)
		set_running(rq, run);
	return ret;
}

void
cx_rq_recover(struct cx_rq *rq)
{
	if ((cx_queue_state(&rq->queue) & CX_QUEUE_FAILED) == 0)
		return;
	cx_queue_was_reset(&rq->queue, "Rx", reset(rq));
	cx_rq_wake(rq);
}

int
cx_rq_needs_rings(const struct cx_rq *rq)
{
	const struct cx_device *device = rq->queue.device;
	int ret = check_scatter(rq);

	if (ret != 0)
		return ret;
	return wants_compression(rq) != rq->compressed ||
	       (device->settings.mtu != rq->mtu && !rq->striding);
}

/* Frames that are already in a striding ring were short enough when they came. */
static void
update_longest(struct cx_rq *rq)
{
	const uint32_t longest = longest_frame(rq);

	if (longest < rq->longest &&
	    (cx_queue_state(&rq->queue) & ~(CX_QUEUE_PAUSED | CX_QUEUE_CARRIED)) == 0) {
		rq->old_longest = RTE_MAX(rq->old_longest, rq->longest);
		rq->old_mtu_until = cx_rx_reports_end(rq);
	}
	rq->longest = longest;
	rq->short_below = RTE_MIN(RTE_ALIGN_FLOOR(rq->room, CX_COPY_STEP), CX_LONGEST_COPY);
	rq->short_below = RTE_MIN(rq->short_below, longest);
	rq->short_below += rq->short_below != 0;
}

static void
describe_kinds(struct cx_rq *rq)
{
	const struct tack_rail_settings *settings = &rq->queue.device->settings;
	const bool checksums = (rq->rxq->offloads & RTE_ETH_RX_OFFLOAD_CHECKSUM) != 0;
	const uint8_t stamp = wants_timestamps(rq) ? CX_NEEDS_TIMESTAMP : 0;
	uint8_t look;

	rq->tunnel_work = tack_tunnel_work(rq->rxq->offloads, settings->packet_types);
	look = rq->tunnel_work != 0 ? CX_NEEDS_LOOK_INSIDE : 0;
	for (unsigned int headers = 0; headers < RTE_DIM(rq->kinds); headers++) {
		rq->kinds[headers] = kind_of(headers, settings, checksums);
		/* A card need not know every tunnel. */
		rq->kinds[headers].needs |=
			stamp | (l4_packet_type(headers) != RTE_PTYPE_L4_TCP ? look : 0);
	}
	rq->tunnel_needs = (settings->packet_types ? CX_NEEDS_PARSING : 0) |
			   (checksums ? CX_CHECKS : 0) | stamp | look;
}

int
cx_rq_update(struct cx_rq *rq)
{
	const struct cx_device *device = rq->queue.device;
	const struct tack_rail_settings *settings = &device->settings;
	struct ibv_wq_attr attr = {
		.attr_mask = IBV_WQ_ATTR_FLAGS,
		.flags = settings->vlan_strip ? IBV_WQ_FLAGS_CVLAN_STRIPPING : 0,
		.flags_mask = IBV_WQ_FLAGS_CVLAN_STRIPPING,
	};
	int ret = settings->vlan_strip == rq->strips ? 0 : -ibv_modify_wq(rq->wq, &attr);

	if (ret != 0)
		return cx_refused(device->name, "change VLAN stripping", ret);
	rq->strips = settings->vlan_strip;
	if (rq->striding)
		update_longest(rq);
	describe_kinds(rq);
	return 0;
}
