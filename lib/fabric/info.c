/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* What the provider offers, and its entry point. Any thread. */

#include "provider.h"

#define PRIMARY_CAPS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV)
#define MESSAGE_ROLES (FI_SEND | FI_RECV)
#define MEMORY_ROLES (FI_READ | FI_WRITE | REMOTE_ACCESS)
#define DOMAIN_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define ALL_CAPS                                                                                   \
	(PRIMARY_CAPS | MESSAGE_ROLES | MEMORY_ROLES | DOMAIN_CAPS | FI_MULTI_RECV | FI_SOURCE |   \
	 FI_RMA_EVENT)
#define RX_ONLY_CAPS                                                                               \
	(FI_RECV | REMOTE_ACCESS | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | FI_RMA_EVENT)
#define TX_ONLY_CAPS (FI_SEND | FI_READ | FI_WRITE)

/* Requests are served in order, but a long one may end after a later one. */
#define ORDERS                                                                                     \
	(FI_ORDER_SAS | FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW |                \
	 FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW |               \
	 FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)

#define QUEUE_SIZE ((size_t)1 << 16) /* to suggest; they grow */
#define MOST_QUEUED ((size_t)1 << 20)
#define MOST_OBJECTS 1024
#define ANY_TAG_FORMAT UINT64_C(0xaaaaaaaaaaaaaaaa) /* 64 fields of one bit */
#define DATA_SIZE sizeof(uint32_t)
/* libfabric's own flag, on a query from a provider that would lie on top of this one. */
#define CORE_ONLY (UINT64_C(1) << 59)

/* As the source, it stands for whatever address an endpoint will get. */
static const struct tack_msg_address any_address;

static bool
is_ours(const char *name)
{
	return name == NULL || strcmp(name, tfi_provider.name) == 0;
}

static bool
suits_tx(const struct fi_tx_attr *tx)
{
	return (tx->caps & ~ALL_CAPS) == 0 && (tx->op_flags & ~TX_FLAGS) == 0 &&
	       (tx->msg_order & ~ORDERS) == 0 && tx->comp_order == 0 &&
	       tx->inject_size <= TACK_MSG_MAX_INJECT && tx->size <= MOST_QUEUED &&
	       tx->iov_limit <= IOV_LIMIT && tx->rma_iov_limit <= 1;
}

static bool
suits_rx(const struct fi_rx_attr *rx)
{
	return (rx->caps & ~ALL_CAPS) == 0 && (rx->op_flags & ~RX_FLAGS) == 0 &&
	       (rx->msg_order & ~ORDERS) == 0 && rx->comp_order == 0 && rx->size <= MOST_QUEUED &&
	       rx->iov_limit <= IOV_LIMIT;
}

static bool
suits_endpoint(const struct fi_ep_attr *ep)
{
	return (ep->type == FI_EP_UNSPEC || ep->type == FI_EP_RDM) &&
	       ep->protocol == FI_PROTO_UNSPEC && ep->max_msg_size <= TACK_MSG_MAX_MESSAGE &&
	       ep->max_order_raw_size <= REQUEST_BYTES && ep->max_order_war_size <= REQUEST_BYTES &&
	       ep->max_order_waw_size <= REQUEST_BYTES && ep->tx_ctx_cnt <= 1 &&
	       ep->rx_ctx_cnt <= 1 && ep->auth_key_size == 0;
}

static bool
suits_domain(const struct fi_domain_attr *domain)
{
	return is_ours(domain->name) && domain->data_progress != FI_PROGRESS_AUTO &&
	       domain->cq_data_size <= DATA_SIZE && domain->mr_key_size <= sizeof(uint64_t) &&
	       domain->mr_iov_limit <= 1 && domain->max_ep_tx_ctx <= 1 &&
	       domain->max_ep_rx_ctx <= 1 && domain->max_ep_stx_ctx == 0 &&
	       domain->max_ep_srx_ctx == 0 && (domain->caps & ~DOMAIN_CAPS) == 0 &&
	       domain->auth_key_size == 0;
}

/* NULL if nothing in the hints is beyond us. */
static const char *
obstacle_in(const struct fi_info *hints)
{
	if ((hints->caps & ~ALL_CAPS) != 0)
		return "capabilities";
	if (hints->addr_format != FI_FORMAT_UNSPEC || hints->dest_addr != NULL ||
	    (hints->src_addr != NULL &&
	     (hints->src_addrlen != sizeof(any_address) ||
	      memcmp(hints->src_addr, &any_address, sizeof(any_address)) != 0)))
		return "addresses";
	if (hints->tx_attr != NULL && !suits_tx(hints->tx_attr))
		return "transmit attributes";
	if (hints->rx_attr != NULL && !suits_rx(hints->rx_attr))
		return "receive attributes";
	if (hints->ep_attr != NULL && !suits_endpoint(hints->ep_attr))
		return "endpoint attributes";
	if (hints->domain_attr != NULL && !suits_domain(hints->domain_attr))
		return "domain attributes";
	return hints->fabric_attr != NULL && !is_ours(hints->fabric_attr->name) ? "fabric" : NULL;
}

static uint64_t
caps_for(uint64_t wanted)
{
	uint64_t caps = wanted | DOMAIN_CAPS;

	if ((wanted & PRIMARY_CAPS) == 0)
		caps |= wanted == 0 ? ALL_CAPS : PRIMARY_CAPS & ~FI_DIRECTED_RECV;
	if ((caps & (FI_MSG | FI_TAGGED)) != 0 && (caps & MESSAGE_ROLES) == 0)
		caps |= MESSAGE_ROLES;
	if ((caps & (FI_RMA | FI_ATOMIC)) != 0 && (caps & MEMORY_ROLES) == 0)
		caps |= MEMORY_ROLES;
	return caps;
}

/* The structures may be of a later libfabric, and larger, so they are filled in field by field. */
static void
describe_endpoint(struct fi_info *info, const struct fi_info *hints)
{
	struct fi_tx_attr *tx = info->tx_attr;
	struct fi_rx_attr *rx = info->rx_attr;
	struct fi_ep_attr *ep = info->ep_attr;

	tx->caps = info->caps & ~(RX_ONLY_CAPS | DOMAIN_CAPS);
	rx->caps = info->caps & ~(TX_ONLY_CAPS | DOMAIN_CAPS);
	tx->msg_order = rx->msg_order = ORDERS;
	tx->size = rx->size = QUEUE_SIZE;
	tx->iov_limit = rx->iov_limit = IOV_LIMIT;
	tx->inject_size = TACK_MSG_MAX_INJECT;
	tx->rma_iov_limit = 1;
	if (hints->tx_attr != NULL) {
		tx->op_flags = hints->tx_attr->op_flags;
		tx->size = MAX(tx->size, hints->tx_attr->size);
	}
	if (hints->rx_attr != NULL) {
		rx->op_flags = hints->rx_attr->op_flags;
		rx->size = MAX(rx->size, hints->rx_attr->size);
	}
	ep->type = FI_EP_RDM;
	ep->max_msg_size = TACK_MSG_MAX_MESSAGE;
	ep->max_order_raw_size = ep->max_order_war_size = ep->max_order_waw_size = REQUEST_BYTES;
	ep->mem_tag_format = ANY_TAG_FORMAT;
	if (hints->ep_attr != NULL && hints->ep_attr->mem_tag_format != 0)
		ep->mem_tag_format = hints->ep_attr->mem_tag_format;
	ep->tx_ctx_cnt = ep->rx_ctx_cnt = 1;
}

/* The two old modes are demands. The later bits are offers, and we need none of them. */
static int
mr_mode_for(uint32_t version, int offered)
{
	if (offered == MR_BASIC || offered == MR_SCALABLE)
		return offered;
	return version < FI_VERSION(1, 5) ? MR_SCALABLE : 0;
}

static void
describe_domain(struct fi_domain_attr *domain, uint32_t version, const struct fi_domain_attr *hints)
{
	domain->threading =
		hints->threading != FI_THREAD_UNSPEC ? hints->threading : FI_THREAD_SAFE;
	domain->control_progress = hints->control_progress != FI_PROGRESS_UNSPEC
					   ? hints->control_progress
					   : FI_PROGRESS_AUTO;
	domain->data_progress = FI_PROGRESS_MANUAL;
	domain->resource_mgmt = FI_RM_ENABLED;
	domain->av_type = hints->av_type;
	domain->mr_mode = mr_mode_for(version, hints->mr_mode);
	domain->mr_key_size = sizeof(uint64_t);
	domain->cq_data_size = DATA_SIZE;
	domain->cq_cnt = domain->ep_cnt = domain->cntr_cnt = MOST_OBJECTS;
	domain->tx_ctx_cnt = domain->rx_ctx_cnt = MOST_OBJECTS;
	domain->max_ep_tx_ctx = domain->max_ep_rx_ctx = 1;
	domain->mr_iov_limit = 1;
	domain->mr_cnt = MOST_QUEUED;
	domain->caps = DOMAIN_CAPS;
}

/* An address is what fi_getname() gives: no node can be looked up, and a service means nothing. */
static int
get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
	 const struct fi_info *hints, struct fi_info **found)
{
	static const struct fi_domain_attr any_domain;
	static const struct fi_info any;
	const char *obstacle;
	struct fi_info *info;

	(void)service;
	if (hints == NULL)
		hints = &any;
	obstacle = node != NULL		      ? "node"
		   : (flags & CORE_ONLY) != 0 ? "layering"
					      : obstacle_in(hints);
	if (obstacle != NULL) {
		FI_INFO(&tfi_provider, FI_LOG_CORE, "cannot offer the %s asked for\n", obstacle);
		return -FI_ENODATA;
	}
	info = fi_allocinfo();
	if (info == NULL)
		return -FI_ENOMEM;
	info->caps = caps_for(hints->caps);
	describe_endpoint(info, hints);
	describe_domain(info->domain_attr, version,
			hints->domain_attr != NULL ? hints->domain_attr : &any_domain);
	info->domain_attr->name = strdup(tfi_provider.name);
	info->fabric_attr->name = strdup(tfi_provider.name);
	info->src_addrlen = sizeof(any_address);
	info->src_addr = calloc(1, sizeof(any_address));
	if (info->src_addr == NULL || info->domain_attr->name == NULL ||
	    info->fabric_attr->name == NULL) {
		fi_freeinfo(info);
		return -FI_ENOMEM;
	}
	*found = info;
	return 0;
}

struct fi_provider *fi_prov_ini(void);

FI_EXT_INI
{
	/* libfabric passes over a provider that is older than the program, and all that we use has
	 * stayed. */
	tfi_provider.fi_version = fi_version();
	tfi_provider.getinfo = get_info;
	tfi_provider.fabric = tfi_fabric_open;
	return &tfi_provider;
}
