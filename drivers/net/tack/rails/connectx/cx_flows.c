/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Puts a plan into the card. New flows go in before old ones come out, so that a change neither
 * loses nor doubles a packet. Usually only those that differ are touched. If a new one would tie
 * with an old one, the whole new list goes in at the priorities that the old list does not use.
 * Control side, with the device's lock.
 */

#include <stdlib.h>
#include <string.h>

#include "cx_hashers.h"
#include "cx_rx.h"

#define FLOW_LABEL_MASK 0xfffff

struct entry {
	struct cx_flow flow;
	struct cx_hasher *hasher;
	struct ibv_flow *verbs;
	bool shared; /* during a change: the old list and the new have the same one */
};

struct list {
	uint16_t first_priority;
	uint32_t count;
	struct entry entries[];
};

/* What the kernel has been asked to let in. */
struct admission {
	int holder; /* see cx_netdev_admit */
	struct {
		uint16_t modes;
		uint16_t count;
		struct rte_ether_addr addresses[CX_MAX_LISTED];
	} asked;
};

struct cx_flows {
	struct list *list;
	struct cx_hashers hashers;
	struct admission admission;
};

/* An attribute, and the specifications that follow it without gaps. */
struct request {
	struct ibv_flow_attr attr;
	uint8_t specs[6 * sizeof(struct ibv_flow_spec)];
};

static void
append(struct request *request, const void *spec, size_t size)
{
	memcpy(RTE_PTR_ADD(request, request->attr.size), spec, size);
	request->attr.size += size;
	request->attr.num_of_specs++;
}

static struct ibv_flow_eth_filter
eth_filter(const struct tack_flow_key *key)
{
	struct ibv_flow_eth_filter filter = {
		.ether_type = key->ether_type,
		.vlan_tag = key->vlan_tci,
	};

	memcpy(filter.dst_mac, &key->dst_mac, sizeof(filter.dst_mac));
	memcpy(filter.src_mac, &key->src_mac, sizeof(filter.src_mac));
	return filter;
}

static struct ibv_flow_ipv4_ext_filter
ipv4_filter(const struct tack_flow_key *key)
{
	return (struct ibv_flow_ipv4_ext_filter){ .src_ip = key->src_ipv4,
						  .dst_ip = key->dst_ipv4,
						  .proto = key->ip_proto,
						  .tos = key->ip_tos };
}

static void
fill_ipv6_filter(struct ibv_flow_ipv6_filter *filter, const struct tack_flow_key *key)
{
	/* The kernel refuses a mask whose padding is not zero. */
	memset(filter, 0, sizeof(*filter));
	memcpy(filter->src_ip, key->src_ipv6, sizeof(filter->src_ip));
	memcpy(filter->dst_ip, key->dst_ipv6, sizeof(filter->dst_ip));
	filter->flow_label = key->flow_label & RTE_BE32(FLOW_LABEL_MASK);
	filter->next_hdr = key->ip_proto;
	filter->traffic_class = key->ip_tos;
}

static void
append_match(struct request *request, const struct tack_flow_key *key,
	     const struct tack_flow_key *mask)
{
	struct ibv_flow_spec_eth eth = { IBV_FLOW_SPEC_ETH, sizeof(eth), eth_filter(key),
					 eth_filter(mask) };
	struct ibv_flow_spec_ipv4_ext ipv4 = { IBV_FLOW_SPEC_IPV4_EXT, sizeof(ipv4),
					       ipv4_filter(key), ipv4_filter(mask) };
	struct ibv_flow_spec_ipv6 ipv6 = { .type = IBV_FLOW_SPEC_IPV6, .size = sizeof(ipv6) };
	struct ibv_flow_spec_tcp_udp ports = {
		.type = (key->layers & TACK_LAYER_TCP) != 0 ? IBV_FLOW_SPEC_TCP : IBV_FLOW_SPEC_UDP,
		.size = sizeof(ports),
		.val = { .dst_port = key->dst_port, .src_port = key->src_port },
		.mask = { .dst_port = mask->dst_port, .src_port = mask->src_port },
	};

	fill_ipv6_filter(&ipv6.val, key);
	fill_ipv6_filter(&ipv6.mask, mask);
	append(request, &eth, sizeof(eth));
	if ((key->layers & TACK_LAYER_IPV4) != 0)
		append(request, &ipv4, sizeof(ipv4));
	if ((key->layers & TACK_LAYER_IPV6) != 0)
		append(request, &ipv6, sizeof(ipv6));
	if ((key->layers & (TACK_LAYER_TCP | TACK_LAYER_UDP)) != 0)
		append(request, &ports, sizeof(ports));
}

/* Only which headers the packet in a tunnel has. */
static void
append_inner(struct request *request, uint32_t layers)
{
	const struct ibv_flow_spec_ipv4_ext ipv4 = {
		.type = IBV_FLOW_SPEC_IPV4_EXT | IBV_FLOW_SPEC_INNER, .size = sizeof(ipv4)
	};
	const struct ibv_flow_spec_tcp_udp ports = {
		.type = ((layers & TACK_LAYER_TCP) != 0 ? IBV_FLOW_SPEC_TCP : IBV_FLOW_SPEC_UDP) |
			IBV_FLOW_SPEC_INNER,
		.size = sizeof(ports),
	};
	/* Static, so that its padding is zero. */
	static const struct ibv_flow_spec_ipv6 ipv6 = {
		.type = IBV_FLOW_SPEC_IPV6 | IBV_FLOW_SPEC_INNER, .size = sizeof(ipv6)
	};

	if ((layers & TACK_LAYER_IPV4) != 0)
		append(request, &ipv4, sizeof(ipv4));
	if ((layers & TACK_LAYER_IPV6) != 0)
		append(request, &ipv6, sizeof(ipv6));
	if ((layers & (TACK_LAYER_TCP | TACK_LAYER_UDP)) != 0)
		append(request, &ports, sizeof(ports));
}

static int
add_flow(struct entry *entry, uint16_t first_priority)
{
	const struct cx_flow *flow = &entry->flow;
	struct ibv_flow_spec_action_tag tag = { IBV_FLOW_SPEC_ACTION_TAG, sizeof(tag), flow->tag };
	struct ibv_flow_spec_action_drop drop = { IBV_FLOW_SPEC_ACTION_DROP, sizeof(drop) };
	const struct ibv_flow_spec_gre gre = { IBV_FLOW_SPEC_GRE,
					       sizeof(gre),
					       { .protocol = flow->match.gre_protocol },
					       { .protocol = UINT16_MAX } };
	struct request request = {
		.attr.type = IBV_FLOW_ATTR_NORMAL,
		.attr.size = sizeof(request.attr),
		.attr.priority = first_priority + flow->level,
		.attr.port = CX_PORT,
	};

	/*
	 * Linux ignores a flow's priority if its first specification matches only multicast. So the
	 * action goes first, even if it is a tag of 0, which changes nothing. UNCONFIRMED.
	 */
	if (flow->drop)
		append(&request, &drop, sizeof(drop));
	else if (flow->tag != 0 || rte_is_multicast_ether_addr(&flow->match.key.dst_mac))
		append(&request, &tag, sizeof(tag));
	append_match(&request, &flow->match.key, &flow->match.mask);
	if (flow->match.gre_protocol != 0)
		append(&request, &gre, sizeof(gre));
	append_inner(&request, flow->match.inner_layers);
	entry->verbs = ibv_create_flow(entry->hasher->qp, &request.attr);
	if (entry->verbs == NULL)
		return cx_errno();
	entry->hasher->flows++;
	return 0;
}

/* Winners go in first and come out last, so each packet goes where the old list or the new says. */
static int
add_unshared(struct list *list)
{
	int ret = 0;

	for (unsigned int level = 0; level < CX_LEVELS; level++)
		for (uint32_t i = 0; i < list->count && ret == 0; i++)
			if (list->entries[i].flow.level == level && !list->entries[i].shared)
				ret = add_flow(&list->entries[i], list->first_priority);
	return ret;
}

static void
destroy_unshared(struct list *list)
{
	for (unsigned int level = CX_LEVELS; level-- > 0;) {
		for (uint32_t i = 0; i < list->count; i++) {
			const struct entry *entry = &list->entries[i];

			if (entry->flow.level != level || entry->shared || entry->verbs == NULL)
				continue;
			ibv_destroy_flow(entry->verbs);
			entry->hasher->flows--;
		}
	}
}

static void
unshare_all(struct list *list)
{
	for (uint32_t i = 0; i < list->count; i++)
		list->entries[i].shared = false;
}

static bool
is_same(const struct entry *a, const struct entry *b)
{
	return a->hasher == b->hasher && a->flow.level == b->flow.level &&
	       a->flow.drop == b->flow.drop && a->flow.tag == b->flow.tag &&
	       memcmp(&a->flow.match, &b->flow.match, sizeof(a->flow.match)) == 0;
}

/* Most flows keep their order, so each search begins where the last one ended. */
static void
share_same(struct list *fresh, struct list *old)
{
	uint32_t at = 0;

	for (struct entry *entry = fresh->entries; entry < fresh->entries + fresh->count; entry++) {
		for (uint32_t tried = 0; tried < old->count && !entry->shared; tried++) {
			struct entry *other = &old->entries[at++ % old->count];

			if (!other->shared && is_same(entry, other)) {
				entry->verbs = other->verbs;
				entry->shared = other->shared = true;
			}
		}
	}
}

static bool
would_tie(const struct list *fresh, const struct list *old)
{
	for (uint32_t i = 0; i < fresh->count; i++)
		for (uint32_t j = 0; !fresh->entries[i].shared && j < old->count; j++)
			if (!old->entries[j].shared &&
			    cx_plan_tie(&fresh->entries[i].flow, &old->entries[j].flow))
				return true;
	return false;
}

static void
place_beside(struct list *fresh, struct list *old)
{
	fresh->first_priority = old->first_priority;
	share_same(fresh, old);
	if (!would_tie(fresh, old))
		return;
	unshare_all(old);
	unshare_all(fresh);
	for (uint32_t i = 0; i < fresh->count; i++)
		fresh->entries[i].verbs = NULL;
	fresh->first_priority = CX_LEVELS - old->first_priority;
}

static int
replace_list(const struct cx_device *device, struct cx_flows *flows)
{
	const struct cx_plan *plan = device->plan;
	struct list *spare = calloc(1, sizeof(*spare) + plan->count * sizeof(spare->entries[0]));
	int ret = 0;

	if (spare == NULL)
		return -ENOMEM;
	while (ret == 0 && spare->count < plan->count) {
		struct entry *entry = &spare->entries[spare->count];

		entry->flow = plan->flows[spare->count++];
		entry->hasher = cx_hashers_reach(&flows->hashers, device, entry->flow.target);
		ret = entry->hasher == NULL ? cx_errno() : 0;
	}
	if (ret == 0 && flows->list != NULL)
		place_beside(spare, flows->list);
	if (ret == 0)
		ret = add_unshared(spare);
	if (ret == 0)
		RTE_SWAP(flows->list, spare);
	if (spare != NULL)
		destroy_unshared(spare);
	if (flows->list != NULL)
		unshare_all(flows->list);
	free(spare);
	cx_hashers_sweep(&flows->hashers);
	return ret;
}

/*
 * Flows see only what the card's switch sends the function, and only the kernel tells the switch.
 * Nothing shows a guest that its function is virtual, so every function asks. Leaves fresh->holder
 * at -1 if the old requests will do.
 */
static int
admit(const struct cx_device *device, const struct admission *old, struct admission *fresh)
{
	uint32_t modes = device->table->steering.filters &
			 (TACK_FILTER_PROMISCUOUS | TACK_FILTER_ALL_MULTICAST);
	int ret = 0;

	/* The modes would change what the kernel gets, too. */
	if ((device->table->steering.filters & TACK_FILTER_ISOLATED) != 0)
		modes = 0;
	memset(fresh, 0, sizeof(*fresh));
	fresh->holder = -1;
	fresh->asked.modes = modes;
	fresh->asked.count = cx_plan_addresses(device->table, fresh->asked.addresses);
	if (memcmp(&fresh->asked, &old->asked, sizeof(old->asked)) == 0)
		return 0;
	if (modes != 0)
		ret = cx_netdev_admit(&device->netdev, &fresh->holder, NULL,
				      (modes & TACK_FILTER_PROMISCUOUS) == 0);
	for (unsigned int i = 0; i < fresh->asked.count && ret == 0; i++)
		ret = cx_netdev_admit(&device->netdev, &fresh->holder, &fresh->asked.addresses[i],
				      false);
	return ret;
}

static void
tell_queues(const struct cx_device *device)
{
	uint32_t flag = (device->plan->steers & TACK_JOB_HASH) != 0 ? RTE_MBUF_F_RX_RSS_HASH : 0;

	for (uint16_t i = 0; i < device->rq_count; i++)
		atomic_store_explicit(&device->rqs[i]->hash_flag, flag, memory_order_relaxed);
}

int
cx_flows_apply(struct cx_device *device)
{
	struct admission spare;
	int ret;

	if (device->rq_count == 0)
		return 0;
	for (uint16_t i = 0; i < device->rq_count; i++)
		if (device->rqs[i]->wq == NULL)
			return -EIO;
	if (device->flows == NULL) {
		device->flows = calloc(1, sizeof(*device->flows));
		if (device->flows == NULL)
			return -ENOMEM;
		device->flows->admission.holder = -1;
		tell_queues(device);
	}
	ret = admit(device, &device->flows->admission, &spare);
	if (ret == 0)
		ret = replace_list(device, device->flows);
	if (ret == 0 && spare.holder >= 0)
		RTE_SWAP(device->flows->admission, spare);
	cx_close_fd(&spare.holder);
	if (ret == 0)
		tell_queues(device);
	else if (device->flows->list == NULL)
		cx_flows_remove(device);
	return ret;
}

void
cx_flows_remove(struct cx_device *device)
{
	struct cx_flows *flows = device->flows;

	if (flows == NULL)
		return;
	if (flows->list != NULL)
		destroy_unshared(flows->list);
	cx_hashers_sweep(&flows->hashers);
	cx_close_fd(&flows->admission.holder);
	free(flows->list);
	free(flows);
	device->flows = NULL;
}
