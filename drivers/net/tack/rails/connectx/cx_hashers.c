/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Hashing queue pairs and their tables; see cx_hashers.h. Control side, with the device's lock. */

#include <stdlib.h>
#include <string.h>

#include "cx_hashers.h"
#include "cx_rx.h"

struct cx_ring_table {
	LIST_ENTRY(cx_ring_table) entry;
	LIST_HEAD(, cx_hasher) hashers;
	struct ibv_rwq_ind_table *verbs;
	uint32_t size;
	struct ibv_wq *wqs[TACK_RSS_TABLE_SIZE];
};

static uint64_t
hashed_fields(uint8_t type)
{
	uint64_t fields = 0;

	if ((type & (TACK_RSS_IPV4 | TACK_RSS_IPV4_TCP | TACK_RSS_IPV4_UDP)) != 0)
		fields |= IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4;
	if ((type & (TACK_RSS_IPV6 | TACK_RSS_IPV6_TCP | TACK_RSS_IPV6_UDP)) != 0)
		fields |= IBV_RX_HASH_SRC_IPV6 | IBV_RX_HASH_DST_IPV6;
	if ((type & (TACK_RSS_IPV4_TCP | TACK_RSS_IPV6_TCP)) != 0)
		fields |= IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_DST_PORT_TCP;
	if ((type & (TACK_RSS_IPV4_UDP | TACK_RSS_IPV6_UDP)) != 0)
		fields |= IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP;
	return (type & TACK_RSS_INNER) != 0 ? fields | IBV_RX_HASH_INNER : fields;
}

static struct cx_ring_table *
create_table(struct cx_hashers *hashers, const struct cx_device *device,
	     const struct cx_ring_table *draft)
{
	struct ibv_rwq_ind_table_init_attr attr = { .log_ind_tbl_size = rte_log2_u32(draft->size) };
	struct cx_ring_table *table = malloc(sizeof(*table));

	if (table == NULL)
		return NULL;
	*table = *draft;
	attr.ind_tbl = table->wqs;
	table->verbs = ibv_create_rwq_ind_table(device->context, &attr);
	if (table->verbs == NULL) {
		free(table);
		return NULL;
	}
	LIST_INSERT_HEAD(&hashers->tables, table, entry);
	return table;
}

/* Where the port spreads packets itself, the rail may have fewer queues than the table names. */
static struct cx_ring_table *
reach_table(struct cx_hashers *hashers, const struct cx_device *device, struct cx_target target)
{
	bool whole = target.queue == CX_WHOLE_TABLE;
	const uint8_t *queues =
		whole ? device->table->steering.rss[target.rss].table : &target.queue;
	struct cx_ring_table draft = { .size = whole ? TACK_RSS_TABLE_SIZE : 1 }, *table;

	for (uint32_t i = 0; i < draft.size; i++)
		draft.wqs[i] = device->rqs[queues[i] % device->rq_count]->wq;
	LIST_FOREACH(table, &hashers->tables, entry)
		if (memcmp(table->wqs, draft.wqs, sizeof(draft.wqs)) == 0)
			return table;
	return create_table(hashers, device, &draft);
}

static struct cx_hasher *
create_hasher(const struct cx_device *device, struct cx_ring_table *table, uint8_t type,
	      uint8_t *key)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE |
			     IBV_QP_INIT_ATTR_RX_HASH,
		.pd = device->pd,
		.rwq_ind_tbl = table->verbs,
		.rx_hash_conf = {
			.rx_hash_function = IBV_RX_HASH_FUNC_TOEPLITZ,
			.rx_hash_key_len = TACK_RSS_KEY_SIZE,
			.rx_hash_key = key,
			.rx_hash_fields_mask = hashed_fields(type),
		},
	};
	struct mlx5dv_qp_init_attr mlx5 = {
		.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
		.create_flags = MLX5DV_QP_CREATE_TUNNEL_OFFLOADS,
	};
	/* The flag also has the card check the sums inside. */
	const bool tunnels = (type & TACK_RSS_INNER) != 0 ||
			     (device->can.tunnels && device->rqs[0]->tunnel_work != 0);
	struct cx_hasher *hasher = calloc(1, sizeof(*hasher));

	if (hasher == NULL)
		return NULL;
	hasher->qp = tunnels ? mlx5dv_create_qp(device->context, &attr, &mlx5)
			     : ibv_create_qp_ex(device->context, &attr);
	if (hasher->qp == NULL) {
		free(hasher);
		return NULL;
	}
	hasher->type = type;
	memcpy(hasher->key, key, sizeof(hasher->key));
	LIST_INSERT_HEAD(&table->hashers, hasher, entry);
	return hasher;
}

struct cx_hasher *
cx_hashers_reach(struct cx_hashers *hashers, const struct cx_device *device,
		 struct cx_target target)
{
	unsigned int slot =
		target.queue == CX_WHOLE_TABLE ? target.rss : TACK_MAX_RSS + target.queue;
	uint8_t *key = device->table->steering.rss[target.rss].key;
	struct cx_hasher *hasher;

	if (hashers->found[slot] == NULL)
		hashers->found[slot] = reach_table(hashers, device, target);
	if (hashers->found[slot] == NULL)
		return NULL;
	LIST_FOREACH(hasher, &hashers->found[slot]->hashers, entry)
		if (hasher->type == target.type &&
		    memcmp(hasher->key, key, sizeof(hasher->key)) == 0)
			return hasher;
	return create_hasher(device, hashers->found[slot], target.type, key);
}

static void
sweep_table(struct cx_ring_table *table)
{
	struct cx_hasher *next;

	for (struct cx_hasher *hasher = LIST_FIRST(&table->hashers); hasher != NULL;
	     hasher = next) {
		next = LIST_NEXT(hasher, entry);
		if (hasher->flows > 0)
			continue;
		LIST_REMOVE(hasher, entry);
		ibv_destroy_qp(hasher->qp);
		free(hasher);
	}
}

void
cx_hashers_sweep(struct cx_hashers *hashers)
{
	struct cx_ring_table *table, *next;

	for (table = LIST_FIRST(&hashers->tables); table != NULL; table = next) {
		next = LIST_NEXT(table, entry);
		sweep_table(table);
		if (!LIST_EMPTY(&table->hashers))
			continue;
		LIST_REMOVE(table, entry);
		ibv_destroy_rwq_ind_table(table->verbs);
		free(table);
	}
	memset(hashers->found, 0, sizeof(hashers->found));
}
