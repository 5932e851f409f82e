/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Opening a rank's NICs, on the caller's thread; and registering memory with them. */

#include <fcntl.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>

#include "verbs.h"

#define MAX_READS 16

static int
nic_failed(const struct nic *nic, const char *what)
{
	int error = errno != 0 ? -errno : -EIO;
	char text[2 * TACK_TOPO_NAME_SIZE];

	snprintf(text, sizeof(text), "%s: cannot %s", nic->name, what);
	return tmsg_fail_system(error, text);
}

static struct ibv_context *
open_by_name(const char *name)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = NULL;
	int error = ENODEV;

	for (int i = 0; devices != NULL && devices[i] != NULL; i++) {
		if (strcmp(ibv_get_device_name(devices[i]), name) != 0)
			continue;
		/* Others, such as iWARP, cannot connect queue pairs by their numbers. */
		errno = EPROTONOSUPPORT;
		if (devices[i]->transport_type == IBV_TRANSPORT_IB)
			context = ibv_open_device(devices[i]);
		error = errno;
	}
	if (devices != NULL)
		ibv_free_device_list(devices);
	errno = error;
	return context;
}

/* On RoCE, the address most likely to be routed: version 2, and then IPv4 before IPv6. */
static int
choose_gid(const struct nic *nic, int table_size)
{
	int best = 0, best_merit = 0;

	for (int index = 0; index < MIN(table_size, UINT8_MAX + 1); index++) {
		struct ibv_gid_entry entry;
		struct in6_addr address;
		int merit;

		if (ibv_query_gid_ex(nic->context, nic->port, index, &entry, 0) != 0 ||
		    entry.gid_type != IBV_GID_TYPE_ROCE_V2)
			continue;
		memcpy(&address, &entry.gid, sizeof(address));
		if (IN6_IS_ADDR_V4MAPPED(&address))
			return index;
		merit = IN6_IS_ADDR_LINKLOCAL(&address) ? 1 : 2;
		if (merit > best_merit) {
			best = index;
			best_merit = merit;
		}
	}
	return best;
}

static unsigned int
link_of(const struct ibv_port_attr *port)
{
	return port->link_layer == IBV_LINK_LAYER_ETHERNET ? TACK_TOPO_LINK_ETHERNET
							   : TACK_TOPO_LINK_INFINIBAND;
}

/* In a container, a RoCE port whose interface lies outside shows no GID. */
static int
describe_port(struct nic *nic, const struct ibv_port_attr *port, int gid_index,
	      struct nic_info *info)
{
	bool roce = link_of(port) == TACK_TOPO_LINK_ETHERNET;

	if (gid_index == OPTION_AUTO)
		gid_index = roce ? choose_gid(nic, port->gid_tbl_len) : 0;
	nic->gid_index = gid_index;
	if (ibv_query_gid(nic->context, nic->port, gid_index, &info->gid) != 0 ||
	    (info->gid.global.subnet_prefix | info->gid.global.interface_id) == 0)
		return -EADDRNOTAVAIL;
	info->lid = port->lid;
	info->mtu = port->active_mtu;
	info->link = link_of(port);
	info->global = roce || (port->flags & IBV_QPF_GRH_REQUIRED) != 0;
	return 0;
}

/* Takes the first port that is active on one of these link layers, and has an address. */
static int
find_port(struct nic *nic, unsigned int links, int gid_index, struct nic_info *info)
{
	struct ibv_device_attr device;
	int error = -ENETDOWN;

	if (ibv_query_device(nic->context, &device) != 0)
		return -EIO;
	info->reads = MIN(MIN(device.max_qp_rd_atom, device.max_qp_init_rd_atom), MAX_READS);
	info->atomics = device.atomic_cap != IBV_ATOMIC_NONE;
	for (unsigned int number = 1; number <= device.phys_port_cnt && error != 0; number++) {
		struct ibv_port_attr port = { 0 };

		nic->port = number;
		if (ibv_query_port(nic->context, number, &port) == 0 &&
		    port.state == IBV_PORT_ACTIVE && (link_of(&port) & links) != 0)
			error = describe_port(nic, &port, gid_index, info);
	}
	return error;
}

unsigned int
tmsg_nic_links(const char *name, int gid_index)
{
	struct nic nic = { .context = open_by_name(name) };
	unsigned int links = 0;
	struct nic_info info;

	if (nic.context == NULL)
		return 0;
	for (unsigned int link = 1; link <= TACK_TOPO_LINK_ANY; link <<= 1)
		if (find_port(&nic, link, gid_index, &info) == 0)
			links |= link;
	ibv_close_device(nic.context);
	return links;
}

/* A NIC that was named outright may have no port on the job's link layer. */
static int
describe_nic(struct nic *nic, unsigned int links, int gid_index, struct nic_info *info)
{
	int error = find_port(nic, links, gid_index, info);

	if (error != 0)
		error = find_port(nic, TACK_TOPO_LINK_ANY, gid_index, info);
	if (error == -ENETDOWN)
		return tmsg_fail(error, "%s has no active port", nic->name);
	if (error == -EADDRNOTAVAIL)
		return tmsg_fail(error, "%s has no GID %u", nic->name, nic->gid_index);
	return error != 0 ? nic_failed(nic, "query it") : 0;
}

static int
open_nic(struct nic *nic, unsigned int links, int gid_index, struct nic_info *info)
{
	nic->context = open_by_name(nic->name);
	if (nic->context == NULL)
		return nic_failed(nic, "open it");
	nic->pd = ibv_alloc_pd(nic->context);
	if (nic->pd == NULL)
		return nic_failed(nic, "make a protection domain");
	nic->channel = ibv_create_comp_channel(nic->context);
	if (nic->channel == NULL || fcntl(nic->channel->fd, F_SETFL, O_NONBLOCK) != 0)
		return nic_failed(nic, "make a completion channel");
	return describe_nic(nic, links, gid_index, info);
}

int
tmsg_nics_open(struct endpoint *self, unsigned int links, struct verbs_hello *hello)
{
	struct verbs *verbs = self->state;
	int error = 0;

	hello->nic_count = verbs->nic_count;
	for (unsigned int i = 0; i < verbs->nic_count && error == 0; i++)
		error = open_nic(&verbs->nics[i], links, self->options->gid, &hello->nics[i]);
	return error;
}

int
tmsg_nics_make_queues(struct endpoint *self)
{
	struct verbs *verbs = self->state;
	/* When a queue pair fails, its unsignaled packets complete too. */
	int completions = VERBS_WORKS + VERBS_RECEIVES + MAX_PARTNERS * CHAIN_DEPTH +
			  self->size * VERBS_PEER_WORKS;

	for (struct nic *nic = verbs->nics; nic < verbs->nics + verbs->nic_count; nic++) {
		struct ibv_srq_init_attr srq = { .attr = { .max_wr = VERBS_RECEIVES,
							   .max_sge = 1 } };

		nic->cq = ibv_create_cq(nic->context, completions, NULL, nic->channel, 0);
		if (nic->cq == NULL)
			return nic_failed(nic, "make a completion queue");
		/* One that matches tags is there already. */
		if (nic->srq != NULL)
			continue;
		nic->receive_cq = nic->cq;
		nic->srq = ibv_create_srq(nic->pd, &srq);
		if (nic->srq == NULL)
			return nic_failed(nic, "make a shared receive queue");
	}
	return 0;
}

void
tmsg_nics_close(struct verbs *verbs)
{
	for (struct nic *nic = verbs->nics; nic < verbs->nics + verbs->nic_count; nic++) {
		if (nic->srq != NULL)
			ibv_destroy_srq(nic->srq);
		if (nic->cq != NULL)
			ibv_destroy_cq(nic->cq);
		if (nic->channel != NULL)
			ibv_destroy_comp_channel(nic->channel);
		if (nic->pd != NULL)
			ibv_dealloc_pd(nic->pd);
		if (nic->context != NULL)
			ibv_close_device(nic->context);
	}
}

struct region *
tmsg_nics_register(const struct verbs *verbs, const void *address, size_t length, int access)
{
	struct region *region = calloc(1, sizeof(*region));

	/*
	 * A completion cannot pass a relaxed write. But in a window, a store needs writes in order.
	 */
	if ((access & IBV_ACCESS_REMOTE_WRITE) == 0)
		access |= IBV_ACCESS_RELAXED_ORDERING;
	for (unsigned int i = 0; region != NULL && i < verbs->nic_count; i++) {
		/* All atomics go to the first NIC: those of two NICs are not atomic together. */
		region->mrs[i] = ibv_reg_mr(verbs->nics[i].pd, (void *)address, length,
					    i == 0 ? access : access & ~IBV_ACCESS_REMOTE_ATOMIC);
		if (region->mrs[i] == NULL) {
			int error = errno;

			tmsg_region_destroy(region);
			errno = error;
			return NULL;
		}
	}
	return region;
}

void
tmsg_region_destroy(struct region *region)
{
	for (int i = 0; region != NULL && i < TACK_MSG_MAX_NICS && region->mrs[i] != NULL; i++)
		ibv_dereg_mr(region->mrs[i]);
	free(region);
}
