/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The portable Toeplitz hash: one table look-up for each byte. Threads may share the tables. */

#include "toeplitz.h"

#include <netinet/in.h>
#include <string.h>

#include <rte_ip.h>

#define PORTS_LEN 4

/* The 32 bits of the key that begin at `bit`. */
static uint32_t
key_window(const uint8_t *key, unsigned int bit)
{
	uint64_t bytes = 0;

	for (unsigned int i = 0; i <= sizeof(uint32_t); i++)
		bytes = bytes << 8 | key[bit / 8 + i];
	return bytes >> (8 - bit % 8);
}

static inline uint32_t
hash_bytes(const struct tack_toeplitz *toeplitz, unsigned int position, const void *start,
	   unsigned int length)
{
	const uint8_t *bytes = start;
	uint32_t hash = 0;

	for (unsigned int i = 0; i < length; i++)
		hash ^= toeplitz->shares[position + i][bytes[i]];
	return hash;
}

static uint64_t
place_plain(const struct tack_toeplitz *toeplitz, struct rte_mbuf *const *pkts, unsigned int count,
	    struct tack_placement *placement)
{
	const struct tack_rss *rss = toeplitz->rss;
	int tcp = (rss->types & TACK_RSS_IPV4_TCP) != 0 ? IPPROTO_TCP : -1;
	int udp = (rss->types & TACK_RSS_IPV4_UDP) != 0 ? IPPROTO_UDP : -1;
	bool addresses = (rss->types & TACK_RSS_IPV4) != 0;
	uint64_t placed = 0;

	for (unsigned int i = 0; i < count; i++) {
		const struct rte_ipv4_hdr *ip = tack_plain_ipv4(pkts[i]);

		if (ip == NULL)
			continue;

		bool ports = ((ip->next_proto_id == tcp) | (ip->next_proto_id == udp)) &
			     !tack_is_fragment(ip);
		uint32_t hash = hash_bytes(toeplitz, 0, &ip->src_addr, TACK_TUPLE_IPV4 - PORTS_LEN);

		if (ports)
			hash ^= hash_bytes(toeplitz, TACK_TUPLE_IPV4 - PORTS_LEN, ip + 1,
					   PORTS_LEN);
		placement->hash[i] = hash;
		placement->queue[i] = rss->table[hash % TACK_RSS_TABLE_SIZE];
		placed |= (uint64_t)(ports | addresses) << i;
	}
	return placed;
}

/* In GFNI's form: byte 7 - n selects the input bits that make output bit n. */
static uint64_t
byte_matrix(const uint8_t *key, unsigned int position)
{
	uint64_t matrix = 0;

	for (unsigned int row = 0; row < 8; row++)
		matrix |= (uint64_t)(key_window(key, position * 8 + row) >> 24) << (row * 8);
	return matrix;
}

void
tack_toeplitz_init(struct tack_toeplitz *toeplitz, const struct tack_rss *rss)
{
	tack_place_plain_t gfni = tack_toeplitz_gfni();

	toeplitz->rss = rss;
	toeplitz->place_plain = gfni != NULL ? gfni : place_plain;
	for (unsigned int i = 0; i < RTE_DIM(toeplitz->matrices); i++)
		toeplitz->matrices[i] = byte_matrix(rss->key, i);
	for (unsigned int position = 0; position < TACK_TUPLE_MAX; position++) {
		uint32_t *shares = toeplitz->shares[position];

		shares[0] = 0;
		for (unsigned int bit = 0; bit < 8; bit++) {
			uint32_t window = key_window(rss->key, position * 8 + 7 - bit);

			for (unsigned int lower = 0; lower < 1U << bit; lower++)
				shares[1U << bit | lower] = shares[lower] ^ window;
		}
	}
}

/* `types` are those of the key's IP version, moved to where IPv4's lie. */
static inline bool
hash_tuple(const struct tack_toeplitz *toeplitz, const struct tack_flow_key *key,
	   unsigned int address_len, uint32_t types, uint32_t *hash)
{
	bool ports = ((key->layers & TACK_LAYER_TCP) != 0 && (types & TACK_RSS_IPV4_TCP) != 0) ||
		     ((key->layers & TACK_LAYER_UDP) != 0 && (types & TACK_RSS_IPV4_UDP) != 0);

	if (!ports && (types & TACK_RSS_IPV4) == 0)
		return false;
	*hash = hash_bytes(toeplitz, 0, key->src_ip, address_len) ^
		hash_bytes(toeplitz, address_len, key->dst_ip, address_len);
	if (ports)
		*hash ^= hash_bytes(toeplitz, 2 * address_len, &key->src_port, 2) ^
			 hash_bytes(toeplitz, 2 * address_len + 2, &key->dst_port, 2);
	return true;
}

bool
tack_toeplitz_key(const struct tack_toeplitz *toeplitz, const struct tack_flow_key *key,
		  uint32_t *hash)
{
	uint32_t types = toeplitz->rss->types;

	if ((key->layers & TACK_LAYER_IPV4) != 0)
		return hash_tuple(toeplitz, key, sizeof(rte_be32_t), types, hash);
	if ((key->layers & TACK_LAYER_IPV6) != 0)
		return hash_tuple(toeplitz, key, sizeof(key->src_ip), types / TACK_RSS_IPV6, hash);
	return false;
}
