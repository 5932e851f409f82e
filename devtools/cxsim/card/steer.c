/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Chooses the queues for a received frame: flow rules, then RSS. Call with the lock held.
 */
#include <netinet/in.h>
#include <rdma/mlx5-abi.h>
#include <string.h>

#include "model.h"

struct hash_input {
	uint8_t bytes[RSS_KEY_SIZE - 4];
	uint32_t length;
};

static bool
fields_match(const struct fields *wanted, const struct fields *under, const struct fields *fields)
{
	const uint8_t *value = (const void *)wanted, *mask = (const void *)under;
	const uint8_t *actual = (const void *)fields;
	uint8_t difference = 0;

	for (size_t i = 0; i < sizeof(*fields); i++)
		difference |= (actual[i] ^ value[i]) & mask[i];
	return difference == 0;
}

static bool
flow_matches(const struct flow *flow, const struct fields *outer, const struct fields *inner)
{
	return fields_match(&flow->value, &flow->mask, outer) &&
	       fields_match(&flow->inner_value, &flow->inner_mask, inner);
}

/* The kernel makes such rules one entry with several destinations, and each gets a copy. */
bool
flows_match_alike(const struct object *a, const struct object *b)
{
	return a->context->function == b->context->function &&
	       a->flow.priority == b->flow.priority &&
	       memcmp(&a->flow.mask, &b->flow.mask, sizeof(a->flow.mask)) == 0 &&
	       memcmp(&a->flow.inner_mask, &b->flow.inner_mask, sizeof(a->flow.mask)) == 0 &&
	       flow_matches(&a->flow, &b->flow.value, &b->flow.inner_value);
}

static bool
input_add(struct hash_input *input, uint64_t selected, const void *field, uint32_t size)
{
	if (selected == 0)
		return false;
	memcpy(input->bytes + input->length, field, size);
	input->length += size;
	return true;
}

static void
hash_packet(const struct hash_qp *qp, const struct fields *f, struct destination *to)
{
	/* Each source bit has its destination's just above it. */
	uint64_t l3 = f->ip_version == 4 ? MLX5_RX_HASH_SRC_IPV4 : MLX5_RX_HASH_SRC_IPV6;
	bool tcp = f->protocol == IPPROTO_TCP;
	uint64_t l4 = tcp ? MLX5_RX_HASH_SRC_PORT_TCP : MLX5_RX_HASH_SRC_PORT_UDP;
	uint32_t size = f->ip_version == 4 ? 4 : 16;
	struct hash_input input = { .length = 0 };
	bool hashed;

	if (f->ip_version == 0)
		return;
	hashed = input_add(&input, qp->fields & l3, f->source, size);
	hashed |= input_add(&input, qp->fields & l3 << 1, f->destination, size);
	if (hashed)
		to->hash_type = f->ip_version == 4 ? HASHED_IPV4 : HASHED_IPV6;
	if (f->has_ports) {
		hashed = input_add(&input, qp->fields & l4, &f->source_port, 2);
		hashed |= input_add(&input, qp->fields & l4 << 1, &f->destination_port, 2);
		if (hashed)
			to->hash_type |= tcp ? HASHED_TCP : HASHED_UDP;
	}
	to->hash = toeplitz(qp->key, input.bytes, input.length);
}

static struct destination
resolve(const struct object *flow, const struct packet *packet, const struct packet *inner)
{
	struct destination to = { .queue = flow->target, .tag = flow->flow.tag };

	if (flow->target->kind == KIND_HASH_QP) {
		const struct table *table = &flow->target->target->table;

		to.inner = (flow->target->hash.fields & MLX5_RX_HASH_INNER) != 0;
		hash_packet(&flow->target->hash, to.inner ? &inner->fields : &packet->fields, &to);
		to.queue = table->wq[to.hash & (table->size - 1)];
	}
	return to;
}

/* Returns the number of destinations; with none, the drop has been counted. */
unsigned int
steer(struct function *function, const struct packet *packet, struct destination *to)
{
	struct packet inner = { 0 };
	struct object *first, *flow;
	unsigned int n = 1;

	if (!switch_passes(function, packet->fields.destination_mac)) {
		function->count.rx_no_rule++;
		return 0;
	}
	packet_inner(packet, &inner);
	TAILQ_FOREACH(first, &objects[KIND_FLOW], entry) {
		if (first->context->function == function &&
		    flow_matches(&first->flow, &packet->fields, &inner.fields))
			break;
	}
	if (first == NULL || first->flow.drop) {
		function->count.rx_no_rule += first == NULL;
		function->count.rx_rule_drops += first != NULL;
		return 0;
	}
	to[0] = resolve(first, packet, &inner);
	for (flow = TAILQ_NEXT(first, entry);
	     flow != NULL && flow->flow.priority == first->flow.priority;
	     flow = TAILQ_NEXT(flow, entry)) {
		if (n < MAX_DESTINATIONS && flow->target != first->target &&
		    flows_match_alike(first, flow))
			to[n++] = resolve(flow, packet, &inner);
	}
	return n;
}
