/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Turns an rte_flow pattern into a key and a mask, or says which item is refused. No state. */

#include <netinet/in.h>

#include "flow_items.h"
#include "flow_parse.h"
#include "flow_refuse.h"

#define FRAGMENT_BITS (RTE_IPV4_HDR_MF_FLAG | RTE_IPV4_HDR_OFFSET_MASK)
#define GRE_HAS_KEY 0x20

/* An item's spec, mask or end of range. */
union item_bytes {
	struct rte_flow_item_eth eth;
	struct rte_flow_item_ipv4 ipv4;
	struct rte_flow_item_ipv6 ipv6;
	uint8_t bytes[sizeof(struct rte_flow_item_ipv6)];
};

struct item {
	union item_bytes spec, mask, last;
};

struct pattern {
	struct tack_rule *rule;
	struct tack_flow_key *key, *mask; /* of the outer packet, or by now the inner */
	enum tack_depth depth;
	bool impossible; /* no packet could meet all the demands */
};

/* `field` lies in the rule's key. */
static void
demand(struct pattern *pattern, void *field, const void *value, const void *bits, size_t size)
{
	const uint8_t *new_key = value, *new_mask = bits;
	uint8_t *key = field;
	uint8_t *mask = RTE_PTR_ADD(&pattern->rule->mask, RTE_PTR_DIFF(field, &pattern->rule->key));

	for (size_t i = 0; i < size; i++) {
		pattern->impossible |= ((key[i] ^ new_key[i]) & mask[i] & new_mask[i]) != 0;
		key[i] |= new_key[i] & new_mask[i];
		mask[i] |= new_mask[i];
	}
}

static void
demand_bits(struct pattern *pattern, uint8_t *field, uint8_t bits, bool set)
{
	demand(pattern, field, &(uint8_t){ set ? bits : 0 }, &bits, 1);
}

static void
demand_byte(struct pattern *pattern, uint8_t *field, uint8_t value)
{
	demand(pattern, field, &value, &(uint8_t){ UINT8_MAX }, 1);
}

/* These three take the fields that are no plain bytes of the key, and unmask them. */

static void
take_tags(struct pattern *pattern, struct item *item)
{
	struct rte_flow_item_eth *spec = &item->spec.eth, *mask = &item->mask.eth;
	const struct rte_ether_hdr fields = mask->hdr;
	/* The key has the type after the tags, so a tag's own type only says "tagged". */
	const bool tag = fields.ether_type == UINT16_MAX &&
			 (spec->hdr.ether_type == RTE_BE16(RTE_ETHER_TYPE_VLAN) ||
			  spec->hdr.ether_type == RTE_BE16(RTE_ETHER_TYPE_QINQ));

	if (tag || mask->has_vlan != 0)
		demand_bits(pattern, &pattern->key->layers, TACK_LAYER_VLAN,
			    tag || spec->has_vlan != 0);
	/* The rest is padding and reserved bits. */
	memset(mask, 0, sizeof(*mask));
	mask->hdr = fields;
	if (tag)
		mask->hdr.ether_type = 0;
}

static void
take_fragment(struct pattern *pattern, struct item *item)
{
	const uint16_t mask = rte_be_to_cpu_16(item->mask.ipv4.hdr.fragment_offset);
	const uint16_t spec = rte_be_to_cpu_16(item->spec.ipv4.hdr.fragment_offset) & mask;
	const bool to_end = (rte_be_to_cpu_16(item->last.ipv4.hdr.fragment_offset) & mask) == mask;
	uint16_t taken = 0;

	if (to_end && mask == RTE_IPV4_HDR_OFFSET_MASK && (spec == 1 || spec == 8)) {
		demand_bits(pattern, &pattern->key->traits,
			    spec == 1 ? TACK_TRAIT_OFFSET_1_UP : TACK_TRAIT_OFFSET_8_UP, true);
		taken = mask;
	} else if ((to_end && mask == FRAGMENT_BITS && spec == 1) ||
		   ((mask & FRAGMENT_BITS) == FRAGMENT_BITS && (spec & FRAGMENT_BITS) == 0 &&
		    item->last.ipv4.hdr.fragment_offset == 0)) {
		taken = FRAGMENT_BITS;
	}
	if (taken != 0 || (spec & FRAGMENT_BITS) != 0)
		demand_bits(pattern, &pattern->key->layers, TACK_LAYER_FRAGMENT,
			    (spec & FRAGMENT_BITS) != 0);
	item->mask.ipv4.hdr.fragment_offset = rte_cpu_to_be_16(mask & ~taken);
}

static void
take_class(struct pattern *pattern, struct item *item)
{
	struct rte_flow_item_ipv6 *spec = &item->spec.ipv6, *mask = &item->mask.ipv6;
	const uint8_t class = rte_be_to_cpu_32(spec->hdr.vtc_flow) >> RTE_IPV6_HDR_TC_SHIFT;
	const uint8_t bits = rte_be_to_cpu_32(mask->hdr.vtc_flow) >> RTE_IPV6_HDR_TC_SHIFT;

	/* A range is left for the caller to find. */
	if (item->last.ipv6.hdr.vtc_flow == 0 ||
	    ((item->last.ipv6.hdr.vtc_flow ^ spec->hdr.vtc_flow) & mask->hdr.vtc_flow) == 0)
		mask->hdr.vtc_flow &= RTE_BE32(RTE_IPV6_HDR_FL_MASK);
	demand(pattern, &pattern->key->ip_tos, &class, &bits, 1);
	if (mask->has_frag_ext != 0)
		demand_bits(pattern, &pattern->key->layers, TACK_LAYER_FRAGMENT,
			    spec->has_frag_ext != 0);
	mask->has_frag_ext = 0;
}

/* As rte_flow has it, a field of `last` that is 0, or equal to the spec's, asks for no range. */
static bool
is_range(const struct item *item, const struct tack_item_field *field)
{
	uint8_t set = 0, differs = 0;

	for (size_t i = field->at; i < (size_t)field->at + field->size; i++) {
		set |= item->last.bytes[i] & item->mask.bytes[i];
		differs |= (item->last.bytes[i] ^ item->spec.bytes[i]) & item->mask.bytes[i];
	}
	return set != 0 && differs != 0;
}

/* Returns why they are refused, or NULL. */
static const char *
take_fields(struct pattern *pattern, const struct rte_flow_item *given,
	    const struct tack_item_kind *kind)
{
	static const uint8_t zeros[sizeof(union item_bytes)];
	void *base = kind->depth >= TACK_DEPTH_TUNNEL ? (void *)&pattern->rule->key.tunnel
						      : (void *)pattern->key;
	struct item item;

	memcpy(&item.spec, given->spec, kind->size);
	memcpy(&item.mask, given->mask != NULL ? given->mask : kind->default_mask, kind->size);
	memcpy(&item.last, given->last != NULL ? given->last : zeros, kind->size);
	if (kind->type == RTE_FLOW_ITEM_TYPE_ETH)
		take_tags(pattern, &item);
	else if (kind->type == RTE_FLOW_ITEM_TYPE_IPV4)
		take_fragment(pattern, &item);
	else if (kind->type == RTE_FLOW_ITEM_TYPE_IPV6)
		take_class(pattern, &item);
	for (size_t i = 0; i < RTE_DIM(kind->fields) && kind->fields[i].size != 0; i++) {
		const struct tack_item_field *field = &kind->fields[i];

		if (given->last != NULL && is_range(&item, field))
			return "ranges are not supported; use a mask";
		demand(pattern, RTE_PTR_ADD(base, field->key_at), item.spec.bytes + field->at,
		       item.mask.bytes + field->at, field->size);
		memset(item.mask.bytes + field->at, 0, field->size);
	}
	return memcmp(item.mask.bytes, zeros, kind->size) != 0 ? kind->refusal : NULL;
}

/* Whether the EtherType may be that of MPLS or PPPoE, whose IP is the packet's own. */
static bool
names_shim(const struct tack_flow_key *key)
{
	return (key->traits & (TACK_TRAIT_MPLS | TACK_TRAIT_PPPOE)) != 0 ||
	       tack_is_shim(key->ether_type);
}

/* Checks the earlier items against what this one implies of them. */
static bool
fits(const struct pattern *pattern, const struct tack_item_kind *kind)
{
	const struct tack_flow_key *key = pattern->key, *mask = pattern->mask;
	const uint8_t transports = TACK_LAYER_TCP | TACK_LAYER_UDP | TACK_LAYER_OTHER_L4;

	if (kind->ether_type != 0 && (kind->ether_type & mask->ether_type) != key->ether_type &&
	    !(kind->depth == TACK_DEPTH_IP && names_shim(key)))
		return false;
	if (kind->tunnel != TACK_TUNNEL_NONE &&
	    (key->layers & transports & ~(kind->dst_port != 0 ? TACK_LAYER_UDP : 0)) != 0)
		return false;
	return (kind->ip_proto == 0 || (kind->ip_proto & mask->ip_proto) == key->ip_proto) &&
	       (kind->dst_port == 0 || (kind->dst_port & mask->dst_port) == key->dst_port);
}

static void
demand_transport(struct pattern *pattern, const struct tack_item_kind *kind)
{
	const bool fragments = (pattern->key->layers & TACK_LAYER_FRAGMENT) != 0;

	if (fragments || kind->layer == TACK_LAYER_OTHER_L4)
		demand_byte(pattern, &pattern->key->ip_proto, kind->ip_proto);
	if (fragments)
		return;
	demand_bits(pattern, &pattern->key->layers, kind->layer, true);
	/* That says it already, and fewer masks are quicker. */
	pattern->mask->layers &= ~TACK_LAYER_FRAGMENT;
}

static void
demand_tunnel(struct pattern *pattern, const struct tack_item_kind *kind)
{
	struct tack_tunnel_key *key = &pattern->rule->key.tunnel;

	demand_byte(pattern, &key->kind, kind->tunnel);
	if (kind->type == RTE_FLOW_ITEM_TYPE_GTP_PSC)
		demand_byte(pattern, &key->has_session, 1);
	if (kind->type == RTE_FLOW_ITEM_TYPE_NVGRE)
		demand(pattern, key->start + 2, &(rte_be16_t){ RTE_BE16(RTE_ETHER_TYPE_TEB) },
		       &(rte_be16_t){ UINT16_MAX }, sizeof(rte_be16_t));
	if (kind->type == RTE_FLOW_ITEM_TYPE_NVGRE || kind->type == RTE_FLOW_ITEM_TYPE_GRE_KEY ||
	    (kind->type == RTE_FLOW_ITEM_TYPE_GRE_OPTION && pattern->rule->mask.tunnel.id != 0))
		demand_bits(pattern, key->start, GRE_HAS_KEY, true);
}

static bool
is_inner(const struct pattern *pattern)
{
	return pattern->key == &pattern->rule->key.inner;
}

static void
demand_header(struct pattern *pattern, const struct tack_item_kind *kind)
{
	if (kind->depth >= TACK_DEPTH_TUNNEL) {
		demand_tunnel(pattern, kind);
	} else if (kind->depth == TACK_DEPTH_TRANSPORT) {
		demand_transport(pattern, kind);
	} else if (kind->depth != TACK_DEPTH_ETHER || is_inner(pattern)) {
		demand_bits(pattern, &pattern->key->layers, kind->layer, true);
		demand_bits(pattern, &pattern->key->traits, kind->trait, true);
	}
}

/* Moves to the inner packet if the item is its first. */
static void
enter(struct pattern *pattern, const struct tack_item_kind *kind)
{
	const bool ip_in_ip = pattern->depth == TACK_DEPTH_IP && kind->depth == TACK_DEPTH_IP;

	if (is_inner(pattern) ||
	    !(ip_in_ip || (pattern->depth >= TACK_DEPTH_TUNNEL && kind->depth < TACK_DEPTH_TUNNEL)))
		return;
	if (ip_in_ip)
		demand_byte(pattern, &pattern->rule->key.tunnel.kind, TACK_TUNNEL_IP);
	pattern->key = &pattern->rule->key.inner;
	pattern->mask = &pattern->rule->mask.inner;
	pattern->depth = 0;
}

static int
parse_item(struct pattern *pattern, const struct rte_flow_item *item, struct rte_flow_error *error)
{
	const struct tack_item_kind *kind = tack_item_kind(item->type, pattern->depth);
	const char *refusal;

	if (kind == NULL)
		return tack_refuse_item(error, ENOTSUP, item,
					"only " TACK_ITEM_NAMES " are supported");
	enter(pattern, kind);
	if (kind->depth >= TACK_DEPTH_TUNNEL && is_inner(pattern))
		return tack_refuse_item(error, ENOTSUP, item, "rules look into one tunnel");
	if (kind->depth <= pattern->depth)
		return tack_refuse_item(error, ENOTSUP, item,
					"the order is eth, vlan, two of mpls or pppoes, IP, a "
					"transport, a tunnel, and the same inside it");
	if (item->spec == NULL && item->last != NULL)
		return tack_refuse_item(error, EINVAL, item, "last needs a spec");
	pattern->depth = kind->depth;
	refusal = item->spec != NULL ? take_fields(pattern, item, kind) : NULL;
	if (refusal != NULL)
		return tack_refuse_item(error, ENOTSUP, item, refusal);
	demand_header(pattern, kind);
	if (pattern->impossible || !fits(pattern, kind))
		return tack_refuse_item(error, EINVAL, item, "it contradicts an earlier item");
	return 0;
}

int
tack_flow_parse_pattern(const struct rte_flow_item *items, struct tack_rule *rule,
			struct rte_flow_error *error)
{
	struct pattern pattern = { .rule = rule,
				   .key = &rule->key.outer,
				   .mask = &rule->mask.outer };
	int ret = 0;

	if (items == NULL)
		return rte_flow_error_set(error, EINVAL, RTE_FLOW_ERROR_TYPE_ITEM_NUM, NULL,
					  "there is no pattern");
	for (; ret == 0 && items->type != RTE_FLOW_ITEM_TYPE_END; items++)
		if (items->type != RTE_FLOW_ITEM_TYPE_VOID)
			ret = parse_item(&pattern, items, error);
	return ret;
}
