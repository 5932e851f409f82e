/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Finds a ConnectX function, opens it, and learns what it can do. Control thread only. */

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <sys/resource.h>

#include <rte_pci.h>
#include <rte_string_fns.h>

#include <tack_steering.h>

#include "cx_device.h"
#include "cx_tx.h"

#define MOST_DESCRIPTORS (CX_MAX_BLOCKS / CX_BLOCKS_PER_DESCRIPTOR)
#define CONNECTX4_FIRST_ID 0x1013 /* ConnectX-4, 4 Lx and their virtual functions */
#define CONNECTX4_LAST_ID 0x1016

#define RSS_FIELDS                                                                                 \
	(IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4 | IBV_RX_HASH_SRC_IPV6 |                      \
	 IBV_RX_HASH_DST_IPV6 | IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_DST_PORT_TCP |              \
	 IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP)

int
cx_refused(const char *name, const char *what, int error)
{
	char remedy[128] = "";
	struct rlimit locked;

	if (error == -EPERM || error == -EACCES)
		snprintf(remedy, sizeof(remedy),
			 "; run as root, or with CAP_NET_RAW and access to /dev/infiniband");
	else if (error == -ENOMEM && getrlimit(RLIMIT_MEMLOCK, &locked) == 0 &&
		 locked.rlim_cur != RLIM_INFINITY)
		snprintf(remedy, sizeof(remedy),
			 "; locked memory is limited to %ju KB: raise it with ulimit -l",
			 (uintmax_t)locked.rlim_cur / 1024);
	else if (error == -ENOMEM)
		snprintf(remedy, sizeof(remedy),
			 "; check the limit on locked memory (ulimit -l), and EAL's free memory");
	TACK_LOG(ERR, "%s: cannot %s: %s%s", name, what, strerror(-error), remedy);
	return error;
}

bool
cx_read_text(const char *folder, const char *file, char *text, size_t size)
{
	char path[PATH_MAX];
	FILE *stream;
	bool read;

	if (snprintf(path, sizeof(path), "%s/%s", folder, file) >= (int)sizeof(path))
		return false;
	stream = fopen(path, "re");
	if (stream == NULL)
		return false;
	read = fgets(text, size, stream) != NULL;
	fclose(stream);
	return read;
}

static bool
has_file(const struct ibv_device *verbs, const char *folder, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s/%s", verbs->ibdev_path, folder, name);
	return access(path, F_OK) == 0;
}

static bool
is_at_pci_address(const struct ibv_device *verbs, const char *name)
{
	char link[PATH_MAX], folder[PATH_MAX];
	struct rte_pci_addr wanted, own;

	snprintf(link, sizeof(link), "%s/device", verbs->ibdev_path);
	return rte_pci_addr_parse(name, &wanted) == 0 && realpath(link, folder) != NULL &&
	       rte_pci_addr_parse(strrchr(folder, '/') + 1, &own) == 0 &&
	       rte_pci_addr_cmp(&wanted, &own) == 0;
}

static bool
is_called(const struct ibv_device *verbs, const char *name)
{
	if (name[0] == '\0' || name[0] == '.' || strchr(name, '/') != NULL)
		return false;
	return strcmp(verbs->name, name) == 0 || has_file(verbs, "device/net", name) ||
	       is_at_pci_address(verbs, name);
}

static int
log_missing(const char *name, struct ibv_device **list)
{
	char names[TACK_RAIL_TEXT_SIZE] = "";

	for (; list != NULL && *list != NULL; list++) {
		if (!mlx5dv_is_supported(*list))
			continue;
		strlcat(names, " ", sizeof(names));
		strlcat(names, (*list)->name, sizeof(names));
	}
	if (names[0] != '\0')
		TACK_LOG(ERR, "nic=%s: no such device; name one of:%s", name, names);
	else
		TACK_LOG(ERR,
			 "nic=%s: no such device, and no ConnectX at all; load the mlx5_ib and "
			 "ib_uverbs modules and check with ibv_devices",
			 name);
	return -ENODEV;
}

static int
open_listed(struct cx_device *device, struct ibv_device **list)
{
	const char *name = device->rail->name;
	struct ibv_device **verbs = list;

	while (verbs != NULL && *verbs != NULL && !is_called(*verbs, name))
		verbs++;
	if (verbs == NULL || *verbs == NULL)
		return log_missing(name, list);
	if (!mlx5dv_is_supported(*verbs)) {
		TACK_LOG(ERR, "nic=%s: not a ConnectX; probe it with its own driver and use port=",
			 name);
		return -ENOTSUP;
	}
	rte_strscpy(device->name, (*verbs)->name, sizeof(device->name));
	device->context = ibv_open_device(*verbs);
	return device->context == NULL ? cx_refused(device->name, "open it", cx_errno()) : 0;
}

static int
open_context(struct cx_device *device)
{
	struct ibv_device **list;
	int ret;

	/* Verbs reads these once. The second lets objects be destroyed after a removal. */
	setenv("RDMAV_HUGEPAGES_SAFE", "1", 0);
	setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0);
	if (ibv_is_fork_initialized() == IBV_FORK_DISABLED)
		ibv_fork_init();
	list = ibv_get_device_list(NULL);
	ret = open_listed(device, list);
	if (list != NULL)
		ibv_free_device_list(list);
	return ret;
}

static int
check_ethernet(const struct cx_device *device)
{
	struct ibv_port_attr port;
	int ret = ibv_query_port(device->context, CX_PORT, &port);

	if (ret != 0)
		return cx_refused(device->name, "query its port", -ret);
	if (port.link_layer == IBV_LINK_LAYER_ETHERNET)
		return 0;
	TACK_LOG(ERR,
		 "%s: an InfiniBand port; make it Ethernet with mstconfig set LINK_TYPE_P1=ETH",
		 device->name);
	return -ENOTSUP;
}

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
		.rx_interrupts = true,
	};
	if ((attr->raw_packet_caps & IBV_RAW_PACKET_CAP_CVLAN_STRIPPING) != 0)
		caps->rx_offloads |= RTE_ETH_RX_OFFLOAD_VLAN_STRIP;
	if ((attr->device_cap_flags_ex & IBV_DEVICE_RAW_IP_CSUM) == 0)
		return;
	caps->rx_offloads |= RTE_ETH_RX_OFFLOAD_CHECKSUM;
	caps->tx_offloads |= RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM |
			     RTE_ETH_TX_OFFLOAD_TCP_CKSUM;
	if (can->max_tso >= UINT16_MAX)
		caps->tx_offloads |= RTE_ETH_TX_OFFLOAD_TCP_TSO;
}

/* Verbs does not pass on what the card requires. UNCONFIRMED: that the model settles it. */
static uint16_t
usual_min_inline(uint32_t pci_id)
{
	return pci_id >= CONNECTX4_FIRST_ID && pci_id <= CONNECTX4_LAST_ID ? CX_L2_INLINE : 0;
}

static int
query(struct cx_device *device, int min_inline)
{
	struct mlx5dv_context mlx5 = { .comp_mask = MLX5DV_CONTEXT_MASK_CQE_COMPRESION };
	struct cx_abilities *can = &device->can;
	struct ibv_device_attr_ex attr = { 0 };
	int ret = ibv_query_device_ex(device->context, NULL, &attr);

	if (ret == 0)
		ret = mlx5dv_query_device(device->context, &mlx5);
	if (ret != 0)
		return cx_refused(device->name, "query it", -ret);
	can->min_inline = min_inline < 0 ? usual_min_inline(attr.orig_attr.vendor_part_id)
					 : (uint16_t)min_inline;
	can->multi_packet = can->min_inline == 0 &&
			    (mlx5.flags & MLX5DV_CONTEXT_FLAGS_MPW_ALLOWED) != 0 &&
			    (mlx5.flags & MLX5DV_CONTEXT_FLAGS_ENHANCED_MPW) != 0;
	can->compression = mlx5.cqe_comp_caps.max_num > 0 &&
			   (mlx5.cqe_comp_caps.supported_format & MLX5DV_CQE_RES_FORMAT_HASH) != 0;
	can->rss = (attr.rss_caps.rx_hash_fields_mask & RSS_FIELDS) == RSS_FIELDS &&
		   attr.rss_caps.max_rwq_indirection_table_size >= TACK_RSS_TABLE_SIZE;
	can->virtual_function = has_file(device->context->device, "device", "physfn");
	can->max_blocks = rte_align32prevpow2(RTE_MIN(attr.orig_attr.max_qp_wr, CX_MAX_BLOCKS));
	can->max_scatter = rte_align32prevpow2(attr.orig_attr.max_sge);
	if (ibv_is_qpt_supported(attr.tso_caps.supported_qpts, IBV_QPT_RAW_PACKET))
		can->max_tso = attr.tso_caps.max_tso;
	fill_caps(&device->rail->caps, &attr, can);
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

static int
open_netdev(struct cx_device *device)
{
	const char *folder = device->context->device->ibdev_path;
	struct tack_rail *rail = device->rail;
	int ret = cx_netdev_open(&device->netdev, folder);
	char node[16];

	if (ret == 0)
		ret = cx_netdev_address(&device->netdev, &rail->address);
	if (ret != 0) {
		TACK_LOG(ERR,
			 "%s: cannot reach its network interface: %s; run in the interface's "
			 "network namespace",
			 device->name, strerror(-ret));
		return ret;
	}
	device->first_mtu = cx_netdev_mtu(&device->netdev);
	device->first_enabled = cx_netdev_link(&device->netdev).enabled;
	if (rail->node == SOCKET_ID_ANY &&
	    cx_read_text(folder, "device/numa_node", node, sizeof(node)))
		rail->node = (int)strtol(node, NULL, 10);
	return 0;
}

int
cx_device_open(struct cx_device *device, const struct tack_rail_options *options)
{
	int ret;

	device->netdev.socket = -1;
	ret = open_context(device);
	if (ret == 0)
		ret = check_ethernet(device);
	if (ret == 0)
		ret = query(device, options->min_inline);
	if (ret == 0)
		ret = open_netdev(device);
	if (ret != 0)
		return ret;
	device->pd = ibv_alloc_pd(device->context);
	if (device->pd == NULL)
		return cx_refused(device->name, "create a protection domain", cx_errno());
	device->memory = cx_memory_create(device->pd, device->name);
	if (device->memory == NULL)
		return cx_refused(device->name, "allocate its table of keys", -ENOMEM);
	return try_raw_queue(device);
}

/* Also undoes an open that failed. */
void
cx_device_close(struct cx_device *device)
{
	if (device->first_mtu > 0 && device->settings.mtu != 0)
		cx_netdev_set_mtu(&device->netdev, device->first_mtu);
	if (device->first_enabled && device->settings.mtu != 0)
		cx_netdev_enable(&device->netdev, true);
	cx_netdev_close(&device->netdev);
	cx_memory_destroy(device->memory);
	if (device->pd != NULL)
		ibv_dealloc_pd(device->pd);
	if (device->context != NULL)
		ibv_close_device(device->context);
}
