/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The portable Toeplitz hash: one table look-up for each byte. Threads may share the tables. */

#include "toeplitz.h"

#include <netinet/in.h>
#include <string.h>

#include "tunnel.h"

#define IPV4_ADDRESS_LEN 4
#define IPV6_ADDRESS_LEN 16
#define PORT_LEN 2
#define PORTS_LEN 4 /* and of an SPI */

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
hash_bytes(const tack_shares_t *shares, const void *start, unsigned int length)
{
	const uint8_t *bytes = start;
	uint32_t hash = 0;

	for (unsigned int i = 0; i < length; i++)
		hash ^= shares[i][bytes[i]];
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
		uint32_t hash = hash_bytes(toeplitz->ipv4, &ip->src_addr, 2 * IPV4_ADDRESS_LEN);

		if (ports)
			hash ^= hash_bytes(toeplitz->ipv4 + 2 * IPV4_ADDRESS_LEN, ip + 1,
					   PORTS_LEN);
		placement->hash[i] = hash;
		placement->queue[i] = rss->table[hash % TACK_RSS_TABLE_SIZE];
		placed |= (uint64_t)(ports | addresses) << i;
	}
	return placed;
}

/* Adds what a field gives when it lies at `position` in the hash's input. */
static void
add_shares(tack_shares_t *shares, unsigned int length, const uint8_t *key, unsigned int position)
{
	for (unsigned int i = 0; i < length; i++) {
		tack_shares_t own = { 0 };

		for (unsigned int bit = 0; bit < 8; bit++) {
			const uint32_t window = key_window(key, (position + i) * 8 + 7 - bit);

			for (unsigned int lower = 0; lower < 1U << bit; lower++)
				own[1U << bit | lower] = own[lower] ^ window;
		}
		for (unsigned int value = 0; value <= UINT8_MAX; value++)
			shares[i][value] ^= own[value];
	}
}

/*
 * For a source and a destination. The hash is linear, so leaving one out or taking their XOR costs
 * a packet nothing. Returns the position after them.
 */
static unsigned int
add_pair(tack_shares_t *shares, unsigned int length, const struct tack_rss *rss, uint32_t no_src,
	 unsigned int position)
{
	const bool symmetric = (rss->types & TACK_RSS_SYMMETRIC) != 0;

	for (unsigned int side = 0; side < 2; side++, shares += length) {
		if ((rss->types & no_src << side) != 0)
			continue;
		add_shares(shares, length, rss->key, position);
		if (symmetric)
			add_shares(shares, length, rss->key, position + length);
		else
			position += length;
	}
	return symmetric ? position + 2 * length : position;
}

static void
make_shares(tack_shares_t *shares, unsigned int address_len, const struct tack_rss *rss)
{
	tack_shares_t *l4 = shares + 2 * (size_t)address_len;
	unsigned int position;

	memset(shares, 0, TACK_TUPLE(address_len) * sizeof(*shares));
	position = add_pair(shares, address_len, rss, TACK_RSS_NO_SRC_IP, 0);
	add_pair(l4, PORT_LEN, rss, TACK_RSS_NO_SRC_PORT, position);
	add_shares(l4 + PORTS_LEN, PORTS_LEN, rss->key, position);
}

/* In GFNI's form: byte 7 - n selects the input bits that make output bit n. */
static uint64_t
byte_matrix(const tack_shares_t shares, unsigned int hash_byte)
{
	uint64_t matrix = 0;

	for (unsigned int out = 0; out < 8; out++)
		for (unsigned int in = 0; in < 8; in++)
			matrix |= (uint64_t)(shares[1U << in] >> (hash_byte * 8 + out) & 1)
				  << ((7 - out) * 8 + in);
	return matrix;
}

void
tack_toeplitz_init(struct tack_toeplitz *toeplitz, const struct tack_rss *rss)
{
	tack_place_plain_t vector = tack_toeplitz_vector(true);

	toeplitz->rss = rss;
	toeplitz->place_plain = vector != NULL ? vector : place_plain;
	make_shares(toeplitz->ipv4, IPV4_ADDRESS_LEN, rss);
	make_shares(toeplitz->ipv6, IPV6_ADDRESS_LEN, rss);
	for (unsigned int at = 0; at < 2 * IPV4_ADDRESS_LEN + PORTS_LEN; at++) {
		const uint32_t *shares = toeplitz->ipv4[at];

		for (unsigned int byte = 0; byte < sizeof(uint32_t); byte++) {
			toeplitz->matrices[at / 4][byte][at % 4] = byte_matrix(shares, byte);
			for (unsigned int value = 0; value < 16; value++) {
				toeplitz->nibbles[at][0][byte][value] = shares[value] >> 8 * byte;
				toeplitz->nibbles[at][1][byte][value] =
					shares[value << 4] >> 8 * byte;
			}
		}
	}
}

/* The type that takes the packet's transport, or 0. */
static inline uint32_t
transport_type(const struct tack_headers *headers, bool ipv4)
{
	if ((headers->layers & TACK_LAYER_TCP) != 0)
		return ipv4 ? TACK_RSS_IPV4_TCP : TACK_RSS_IPV6_TCP;
	if ((headers->layers & TACK_LAYER_UDP) != 0)
		return ipv4 ? TACK_RSS_IPV4_UDP : TACK_RSS_IPV6_UDP;
	if ((headers->layers & TACK_LAYER_OTHER_L4) == 0)
		return 0;
	if (headers->ip_proto == IPPROTO_SCTP)
		return ipv4 ? TACK_RSS_IPV4_SCTP : TACK_RSS_IPV6_SCTP;
	return headers->ip_proto == IPPROTO_ESP ? TACK_RSS_ESP : 0;
}

static __rte_always_inline bool
hash_version(const struct tack_toeplitz *toeplitz, const struct tack_frame *frame,
	     const struct tack_headers *headers, const bool ipv4, uint32_t *hash)
{
	const uint32_t transport = toeplitz->rss->types & transport_type(headers, ipv4);
	const uint32_t length = 2 * (ipv4 ? IPV4_ADDRESS_LEN : IPV6_ADDRESS_LEN);
	const uint32_t at = headers->l3 + (ipv4 ? TACK_IPV4_LEN : TACK_IPV6_LEN) - length;
	const tack_shares_t *shares = ipv4 ? toeplitz->ipv4 : toeplitz->ipv6;
	uint8_t scratch[2 * IPV6_ADDRESS_LEN];

	if (transport == 0 && (toeplitz->rss->types & (ipv4 ? TACK_RSS_IPV4 : TACK_RSS_IPV6)) == 0)
		return false;
	*hash = hash_bytes(shares, tack_frame_read(frame, at, length, scratch), length);
	if (transport != 0)
		*hash ^= hash_bytes(shares + length + (transport == TACK_RSS_ESP ? PORTS_LEN : 0),
				    tack_frame_read(frame, headers->l4, PORTS_LEN, scratch),
				    PORTS_LEN);
	return true;
}

/* Returns whether a hash applies. */
static bool
hash_packet(const struct tack_toeplitz *toeplitz, const struct rte_mbuf *pkt, uint32_t *hash)
{
	const unsigned int deepest =
		(toeplitz->rss->types & TACK_RSS_INNER) != 0 ? TACK_MAX_DEPTH : 0;
	const struct tack_frame frame = tack_frame_of(pkt);
	struct tack_headers levels[1 + TACK_MAX_DEPTH];
	struct tack_tunnel tunnel;
	unsigned int count = 1;

	tack_parse(&frame, &levels[0]);
	while (count <= deepest && tack_parse_tunnel(&frame, &levels[count - 1], &tunnel))
		levels[count++] = tunnel.inner;
	while (count-- > 0) {
		const struct tack_headers *headers = &levels[count];

		if ((headers->layers & TACK_LAYER_IPV4) != 0
			    ? hash_version(toeplitz, &frame, headers, true, hash)
			    : (headers->layers & TACK_LAYER_IPV6) != 0 &&
				      hash_version(toeplitz, &frame, headers, false, hash))
			return true;
	}
	return false;
}

uint64_t
tack_toeplitz_place(const struct tack_toeplitz *toeplitz, struct rte_mbuf *const *pkts,
		    unsigned int count, uint64_t set, struct tack_placement *placement)
{
	const uint32_t types = toeplitz->rss->types;
	uint64_t placed = toeplitz->place_plain(toeplitz, pkts, count, placement) & set;

	if (unlikely((types & ~(TACK_RSS_COMMON | TACK_RSS_INPUTS)) != 0))
		TACK_FOR_EACH_BIT(i, placed)
			if (!tack_is_bare_transport(pkts[i], (types & TACK_RSS_INNER) != 0))
				placed &= ~RTE_BIT64(i);
	TACK_FOR_EACH_BIT(i, set & ~placed) {
		if (!hash_packet(toeplitz, pkts[i], &placement->hash[i]))
			continue;
		placement->queue[i] =
			toeplitz->rss->table[placement->hash[i] % TACK_RSS_TABLE_SIZE];
		placed |= RTE_BIT64(i);
	}
	return placed;
}
