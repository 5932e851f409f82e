/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Turns a verbs flow rule into a value and a mask, accepting what Linux's mlx5_ib accepts, but
 * for the fields of a tunnel's own header. Runs with the lock held.
 */
#include <errno.h>
#include <netinet/in.h>

#include "kernel.h"

/* The kernel keeps multicast rules, and then the default ones, below all sixteen priorities. */
#define PRIORITIES 16
#define PRIORITY_MULTICAST PRIORITIES
#define PRIORITY_DEFAULT (PRIORITIES + 1)
#define MAX_TAG 0xffffff
#define GROUP_BIT 0x01

#define TAKE(flow, field, spec, from)                                                              \
	(memcpy(&(flow)->value.field, &(spec)->val.from, sizeof((spec)->val.from)),                \
	 memcpy(&(flow)->mask.field, &(spec)->mask.from, sizeof((spec)->mask.from)))
#define REQUIRE(flow, field, wanted) ((flow)->value.field = (wanted), (flow)->mask.field = 0xff)

static int
add_ethernet(struct flow *flow, const struct ib_uverbs_flow_spec_eth *spec)
{
	TAKE(flow, destination_mac, spec, dst_mac);
	TAKE(flow, source_mac, spec, src_mac);
	TAKE(flow, ether_type, spec, ether_type);
	TAKE(flow, vlan, spec, vlan_tag);
	if (spec->mask.vlan_tag != 0)
		REQUIRE(flow, tagged, 1);
	return 0;
}

/* The short form has only addresses; libibverbs sends both under one type. */
static int
add_ipv4(struct flow *flow, const struct ib_uverbs_flow_spec_hdr *header)
{
	size_t half = MIN((header->size - sizeof(*header)) / 2,
			  sizeof(struct ib_uverbs_flow_ipv4_filter));
	const uint8_t *filters = (const uint8_t *)(header + 1);
	struct ib_uverbs_flow_spec_ipv4 spec = { 0 };

	memcpy(&spec.val, filters, half);
	memcpy(&spec.mask, filters + half, half);
	REQUIRE(flow, ip_version, 4);
	TAKE(flow, source, &spec, src_ip);
	TAKE(flow, destination, &spec, dst_ip);
	TAKE(flow, traffic_class, &spec, tos);
	if (spec.mask.proto != 0)
		TAKE(flow, protocol, &spec, proto);
	return spec.mask.ttl != 0 || spec.mask.flags != 0 ? -EOPNOTSUPP : 0;
}

static int
add_ipv6(struct flow *flow, const struct ib_uverbs_flow_spec_ipv6 *spec)
{
	REQUIRE(flow, ip_version, 6);
	TAKE(flow, source, spec, src_ip);
	TAKE(flow, destination, spec, dst_ip);
	TAKE(flow, traffic_class, spec, traffic_class);
	TAKE(flow, flow_label, spec, flow_label);
	if (spec->mask.next_hdr != 0)
		TAKE(flow, protocol, spec, next_hdr);
	return spec->mask.hop_limit != 0 ? -EOPNOTSUPP : 0;
}

/* With no port to match this is a match on the protocol, which fragments satisfy too. */
static int
add_ports(struct flow *flow, const struct ib_uverbs_flow_spec_tcp_udp *spec)
{
	uint8_t protocol = (spec->type & ~IBV_FLOW_SPEC_INNER) == IBV_FLOW_SPEC_TCP ? IPPROTO_TCP
										    : IPPROTO_UDP;

	if (flow->mask.protocol != 0 && flow->value.protocol != protocol)
		return -EINVAL;
	REQUIRE(flow, protocol, protocol);
	TAKE(flow, source_port, spec, src_port);
	TAKE(flow, destination_port, spec, dst_port);
	if (spec->mask.src_port != 0 || spec->mask.dst_port != 0)
		REQUIRE(flow, has_ports, 1);
	return 0;
}

static int
add_gre(struct flow *flow, const struct ib_uverbs_flow_spec_gre *spec)
{
	REQUIRE(flow, protocol, IPPROTO_GRE);
	TAKE(flow, gre_protocol, spec, protocol);
	return spec->mask.c_ks_res0_ver != 0 || spec->mask.key != 0 ? -EOPNOTSUPP : 0;
}

static bool
masks_nothing(const struct ib_uverbs_flow_spec_hdr *header)
{
	size_t half = (header->size - sizeof(*header)) / 2;
	const uint8_t *mask = (const uint8_t *)(header + 1) + half;

	while (half > 0 && mask[half - 1] == 0)
		half--;
	return half == 0;
}

static int
add_plain_spec(struct flow *flow, const void *spec, uint32_t type)
{
	switch (type) {
	case IBV_FLOW_SPEC_GRE:
		return add_gre(flow, spec);
	case IBV_FLOW_SPEC_VXLAN_TUNNEL:
		return masks_nothing(spec) ? 0 : -EOPNOTSUPP;
	case IBV_FLOW_SPEC_ETH:
		return add_ethernet(flow, spec);
	case IBV_FLOW_SPEC_IPV4:
		return add_ipv4(flow, spec);
	case IBV_FLOW_SPEC_IPV6:
		return add_ipv6(flow, spec);
	case IBV_FLOW_SPEC_TCP:
	case IBV_FLOW_SPEC_UDP:
		return add_ports(flow, spec);
	case IBV_FLOW_SPEC_ACTION_TAG:
		flow->tag = ((const struct ib_uverbs_flow_spec_action_tag *)spec)->tag_id;
		return flow->tag > MAX_TAG ? -EINVAL : 0;
	case IBV_FLOW_SPEC_ACTION_DROP:
		flow->drop = true;
		return 0;
	default:
		return -EOPNOTSUPP;
	}
}

static int
add_spec(struct flow *flow, const struct ib_uverbs_flow_spec_hdr *spec)
{
	struct flow inner = { .value = flow->inner_value, .mask = flow->inner_mask };
	int error;

	if ((spec->type & IBV_FLOW_SPEC_INNER) == 0)
		return add_plain_spec(flow, spec, spec->type);
	error = add_plain_spec(&inner, spec, spec->type & ~IBV_FLOW_SPEC_INNER);
	flow->inner_value = inner.value;
	flow->inner_mask = inner.mask;
	return error;
}

static bool
layers_agree(const struct flow *flow)
{
	uint16_t type = flow->value.ip_version == 4 ? ETH_P_IP : ETH_P_IPV6;

	return flow->mask.ether_type == 0 || flow->mask.ip_version == 0 ||
	       (flow->mask.ether_type == UINT16_MAX && be16toh(flow->value.ether_type) == type);
}

/* The kernel judges by the first specification alone. */
static bool
is_multicast_only(const struct flow *flow, uint32_t first_spec)
{
	if (first_spec == IBV_FLOW_SPEC_ETH)
		return (flow->value.destination_mac[0] & flow->mask.destination_mac[0] &
			GROUP_BIT) != 0;
	return first_spec == IBV_FLOW_SPEC_IPV4 && flow->value.destination[0] >> 4 == 0xe;
}

static int
flow_parse(struct flow *flow, const struct ib_uverbs_flow_attr *attributes)
{
	const struct ib_uverbs_flow_spec_hdr *spec = attributes->flow_specs;

	if (attributes->flags != 0 || attributes->type == IBV_FLOW_ATTR_SNIFFER)
		return -EOPNOTSUPP;
	if (attributes->priority >= PRIORITIES)
		return -ENOMEM;
	if (attributes->type != IBV_FLOW_ATTR_NORMAL) {
		flow->priority = PRIORITY_DEFAULT;
		if (attributes->type == IBV_FLOW_ATTR_MC_DEFAULT)
			flow->value.destination_mac[0] = flow->mask.destination_mac[0] = GROUP_BIT;
		return 0;
	}
	for (int i = 0; i < attributes->num_of_specs; i++) {
		int error = add_spec(flow, spec);

		if (error != 0)
			return error;
		spec = (const void *)((const uint8_t *)spec + spec->size);
	}
	if (!layers_agree(flow))
		return -EINVAL;
	flow->priority = attributes->priority;
	if (attributes->num_of_specs > 0 && is_multicast_only(flow, attributes->flow_specs->type))
		flow->priority = PRIORITY_MULTICAST;
	return 0;
}

/* Rules that share an entry must agree on everything but the destination. */
static bool
conflicts(const struct object *draft)
{
	struct object *other;

	TAILQ_FOREACH(other, &objects[KIND_FLOW], entry) {
		if (flows_match_alike(draft, other) &&
		    (other->flow.drop != draft->flow.drop || other->flow.tag != draft->flow.tag))
			return true;
	}
	return false;
}

static bool
is_full(const struct function *function)
{
	uint32_t room = state->settings.flows;
	struct object *flow;

	TAILQ_FOREACH(flow, &objects[KIND_FLOW], entry)
		room -= room > 0 && flow->context->function == function;
	return room == 0;
}

int
create_flow(const struct call *call)
{
	const struct ib_uverbs_create_flow *in = call->in;
	struct object draft = { .kind = KIND_FLOW, .context = call->context }, *flow;
	struct ib_uverbs_create_flow_resp reply = { 0 };
	int error;

	if (state->settings.no_net_raw)
		return -EPERM;
	draft.target = object_find(call->context, in->qp_handle, KIND_QP);
	if (draft.target == NULL)
		draft.target = object_find(call->context, in->qp_handle, KIND_HASH_QP);
	if (draft.target == NULL)
		return -EINVAL;
	if (is_full(call->context->function))
		return -ENOSPC;
	memset(&draft.flow, 0, sizeof(draft.flow));
	error = flow_parse(&draft.flow, &in->flow_attr);
	if (error == 0)
		error = conflicts(&draft) ? -EEXIST : object_create(&draft, &flow);
	if (error != 0)
		return error;
	reply.flow_handle = flow->handle;
	REPLY(call, reply);
	return 0;
}
