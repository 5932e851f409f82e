/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Makes a ConnectX function a rail's, and learns what it can do. Control thread only. */

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rte_string_fns.h>

#include <tack_steering.h>

#include "cx_device.h"
#include "cx_kind.h"
#include "cx_strides.h"
#include "cx_tx.h"

#define MOST_DESCRIPTORS (CX_MAX_BLOCKS / CX_BLOCKS_PER_DESCRIPTOR)
/* As a logarithm. Small buffers, so that one packet that is kept holds little memory. */
#define PREFERRED_STRIDES 6U
#define MOST_STRIDES 10U
#define CONNECTX4_FIRST_ID 0x1013 /* ConnectX-4, 4 Lx and their virtual functions */
#define CONNECTX4_LAST_ID 0x1016

#define RSS_FIELDS                                                                                 \
	(IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4 | IBV_RX_HASH_SRC_IPV6 |                      \
	 IBV_RX_HASH_DST_IPV6 | IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_DST_PORT_TCP |              \
	 IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP)

#define TUNNELS                                                                                    \
	(MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_VXLAN |                                            \
	 MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_GRE |                                              \
	 MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_GENEVE)

static void
fill_caps(struct tack_rail_caps *caps, const struct ibv_device_attr_ex *attr,
	  const struct cx_abilities *can)
{
	*caps = (struct tack_rail_caps){
		.rx_offloads = RTE_ETH_RX_OFFLOAD_SCATTER | RTE_ETH_RX_OFFLOAD_RSS_HASH,
		.tx_offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS | RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE |
			       RTE_ETH_TX_OFFLOAD_VLAN_INSERT,
		.max_rx_queues = TACK_MAX_QUEUES,
		.max_tx_queues = TACK_MAX_QUEUES,
		.max_descriptors = RTE_MIN(can->max_blocks, (uint32_t)MOST_DESCRIPTORS),
		.max_segments = CX_MAX_CHAIN,
		.max_mtu = TACK_MAX_MTU,
		.frame_overhead = CX_FRAME_OVERHEAD,
		.packet_types = true,
		.posts_rx_buffers = true,
		.stops_at_unoffered = true,
		.rx_interrupts = true,
	};
	if ((attr->raw_packet_caps & IBV_RAW_PACKET_CAP_CVLAN_STRIPPING) != 0)
		caps->rx_offloads |= RTE_ETH_RX_OFFLOAD_VLAN_STRIP;
	if ((attr->device_cap_flags_ex & IBV_DEVICE_RAW_IP_CSUM) == 0)
		return;
	caps->rx_offloads |= RTE_ETH_RX_OFFLOAD_CHECKSUM | TACK_RX_TUNNEL_OFFLOADS;
	caps->tx_offloads |= RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM |
			     RTE_ETH_TX_OFFLOAD_TCP_CKSUM;
	if (can->max_tso >= UINT16_MAX)
		caps->tx_offloads |=
			RTE_ETH_TX_OFFLOAD_TCP_TSO | (can->tunnels ? TACK_TX_TUNNEL_OFFLOADS : 0);
}

/* Verbs gives the card's cycles as nanoseconds. */
int
cx_read_clock(const struct cx_device *device, uint64_t *clock)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };
	int ret = ibv_query_rt_values_ex(device->context, &values);

	if (ret == 0)
		*clock = values.raw_clock.tv_nsec;
	return -ret;
}

/* Verbs does not pass on what the card requires. UNCONFIRMED: that the model settles it. */
static uint16_t
usual_min_inline(uint32_t pci_id)
{
	return pci_id >= CONNECTX4_FIRST_ID && pci_id <= CONNECTX4_LAST_ID ? CX_L2_INLINE : 0;
}

static uint32_t
strides_in_wqe(const struct mlx5dv_striding_rq_caps *caps)
{
	uint32_t strides = RTE_MAX(caps->min_single_wqe_log_num_of_strides, PREFERRED_STRIDES);

	if (!ibv_is_qpt_supported(caps->supported_qpts, IBV_QPT_RAW_PACKET) ||
	    rte_log2_u32(CX_STRIDE) < caps->min_single_stride_log_num_of_bytes ||
	    rte_log2_u32(CX_STRIDE) > caps->max_single_stride_log_num_of_bytes ||
	    strides > RTE_MIN(caps->max_single_wqe_log_num_of_strides, MOST_STRIDES))
		return 0;
	return RTE_BIT32(strides);
}

static int
query(struct cx_device *device, int min_inline)
{
	struct mlx5dv_context mlx5 = { .comp_mask = MLX5DV_CONTEXT_MASK_CQE_COMPRESION |
						    MLX5DV_CONTEXT_MASK_STRIDING_RQ |
						    MLX5DV_CONTEXT_MASK_TUNNEL_OFFLOADS };
	struct cx_abilities *can = &device->can;
	struct ibv_device_attr_ex attr = { 0 };
	int ret = ibv_query_device_ex(device->context, NULL, &attr);

	if (ret == 0)
		ret = mlx5dv_query_device(device->context, &mlx5);
	if (ret != 0)
		return cx_failed(device->name, "query it", -ret);
	can->min_inline = min_inline < 0 ? usual_min_inline(attr.orig_attr.vendor_part_id)
					 : (uint16_t)min_inline;
	can->multi_packet = can->min_inline == 0 &&
			    (mlx5.flags & MLX5DV_CONTEXT_FLAGS_MPW_ALLOWED) != 0 &&
			    (mlx5.flags & MLX5DV_CONTEXT_FLAGS_ENHANCED_MPW) != 0;
	can->compression = mlx5.cqe_comp_caps.max_num > 0 &&
			   (mlx5.cqe_comp_caps.supported_format & MLX5DV_CQE_RES_FORMAT_HASH) != 0;
	can->rss = (attr.rss_caps.rx_hash_fields_mask & RSS_FIELDS) == RSS_FIELDS &&
		   attr.rss_caps.max_rwq_indirection_table_size >= TACK_RSS_TABLE_SIZE;
	can->max_blocks = rte_align32prevpow2(RTE_MIN(attr.orig_attr.max_qp_wr, CX_MAX_BLOCKS));
	can->tunnels = (mlx5.tunnel_offloads_caps & TUNNELS) == TUNNELS;
	can->inner_rss =
		can->tunnels && (attr.rss_caps.rx_hash_fields_mask & IBV_RX_HASH_INNER) != 0;
	can->strides = strides_in_wqe(&mlx5.striding_rq_caps);
	can->max_scatter = rte_align32prevpow2(attr.orig_attr.max_sge);
	if (ibv_is_qpt_supported(attr.tso_caps.supported_qpts, IBV_QPT_RAW_PACKET))
		can->max_tso = attr.tso_caps.max_tso;
	rte_strscpy(device->rail->firmware, attr.orig_attr.fw_ver, sizeof(device->rail->firmware));
	fill_caps(&device->rail->caps, &attr, can);
	if (attr.completion_timestamp_mask != 0 && cx_read_clock(device, &(uint64_t){ 0 }) == 0)
		device->rail->caps.rx_offloads |= RTE_ETH_RX_OFFLOAD_TIMESTAMP;
	cx_ladder_describe(&device->rail->tuning.ladder, can->min_inline);
	return 0;
}

/* Raw queues need a privilege that opening does not. Better to say so now than at start. */
static int
try_raw_queue(const struct cx_device *device)
{
	struct ibv_cq *cq = ibv_create_cq(device->context, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 1, .max_send_sge = 1 },
		.qp_type = IBV_QPT_RAW_PACKET,
	};
	struct ibv_qp *qp = cq == NULL ? NULL : ibv_create_qp(device->pd, &attr);
	int ret = qp == NULL ? cx_refused(device->name, "create a raw queue", cx_errno()) : 0;

	if (qp != NULL)
		ibv_destroy_qp(qp);
	if (cq != NULL)
		ibv_destroy_cq(cq);
	return ret;
}

/* A card's functions, the virtual ones too, share its PCIe link: all of an address but the last. */
static void
name_card(const struct cx_device *device, char name[TACK_CARD_NAME_SIZE])
{
	const char *verbs = device->context->device->ibdev_path;
	char link[PATH_MAX], folder[PATH_MAX];

	snprintf(link, sizeof(link), "%s/device/physfn", verbs);
	if (access(link, F_OK) != 0)
		*strrchr(link, '/') = '\0';
	if (realpath(link, folder) == NULL)
		rte_strlcpy(folder, verbs, sizeof(folder));
	rte_strlcpy(name, strrchr(folder, '/') + 1, TACK_CARD_NAME_SIZE);
	name[strcspn(name, ".")] = '\0';
}

static int
adopt_netdev(struct cx_device *device)
{
	struct tack_rail *rail = device->rail;
	int ret = rail->host->claim(rail, device->netdev.index);
	char node[16];

	if (ret != 0)
		return ret;
	cx_changes_begin(device);
	ret = cx_netdev_address(&device->netdev, &rail->address);
	if (ret != 0)
		return cx_failed(device->name, "read its address", ret);
	rail->mtu = device->changes.mtu.left;
	if (rail->node == SOCKET_ID_ANY &&
	    tack_topo_read_line(device->context->device->ibdev_path, "device/numa_node", node,
				sizeof(node)))
		rail->node = (int)strtol(node, NULL, 10);
	return 0;
}

int
cx_device_open(struct cx_device *device, const struct tack_rail_options *options)
{
	char why[TACK_TOPO_TEXT_SIZE];
	int ret = cx_find(device, device->rail->name, why);

	if (ret != 0)
		TACK_LOG(ERR, "nic=%s: %s", device->rail->name, why);
	if (ret == 0)
		ret = query(device, options->values[CX_DEVARG_MIN_INLINE]);
	if (ret == 0)
		ret = adopt_netdev(device);
	if (ret != 0)
		return ret;
	device->mprq = options->values[CX_DEVARG_MPRQ];
	rte_strscpy(device->rail->note, why, sizeof(device->rail->note));
	name_card(device, device->rail->tuning.card);
	device->pd = ibv_alloc_pd(device->context);
	if (device->pd == NULL)
		return cx_failed(device->name, "create a protection domain", cx_errno());
	device->memory = cx_memory_create(device->pd, device->name);
	if (device->memory == NULL)
		return cx_failed(device->name, "allocate its table of keys", -ENOMEM);
	return try_raw_queue(device);
}

/* Also undoes an open that failed. */
void
cx_device_close(struct cx_device *device)
{
	cx_changes_end(device);
	cx_netdev_close(&device->netdev);
	cx_memory_destroy(device->memory);
	if (device->pd != NULL)
		ibv_dealloc_pd(device->pd);
	if (device->context != NULL)
		ibv_close_device(device->context);
}

int
cx_vet(const char *name, unsigned int *if_index, struct tack_topo_error *why)
{
	struct cx_device device = { 0 };
	int ret = cx_find(&device, name, why->text);

	if (ret == 0)
		ret = tack_topo_host_use(device.netdev.name, why);
	*if_index = device.netdev.index;
	cx_device_close(&device);
	return ret;
}
