/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * RSS for eight plain IPv4 packets at a time, with AVX2. It keeps no state.
 *
 * The hash is linear, so each byte of the tuple reaches each byte of the hash through an 8x8 bit
 * matrix. With GFNI one instruction applies four matrices to eight bytes each. The tuples are
 * therefore transposed until every 64-bit lane holds the same byte of all eight packets. Without
 * GFNI 32 packets are transposed so, and a shuffle looks up what a nibble gives a byte of the hash.
 */

#include "toeplitz.h"

#ifdef RTE_ARCH_X86_64

#include <immintrin.h>
#include <netinet/in.h>

#include <rte_vect.h>

#define AVX2 __attribute__((target("avx2")))
#define GFNI __attribute__((target("avx2,gfni")))
#define LANES 8
#define VECTORS (TACK_CLASSIFY_BURST / LANES)

/* Four 32-bit words of each packet, a vector for each word. */
struct words {
	__m256i at[4];
};

/* The hash's input for eight packets: source, destination and ports. */
struct tuples {
	__m256i at[3];
};

/* The first half covers bytes 6 to 21 of the frame, and the second 22 to 37. */
enum {
	FIRST_HALF = 6,
	WORD_ETHER_TYPE = 1,
	WORD_VERSION,
	WORD_FRAGMENT
};
enum {
	SECOND_HALF = 22,
	WORD_PROTO = 0,
	WORD_SRC,
	WORD_DST,
	WORD_PORTS
};

static __rte_always_inline AVX2 __m256i
load_pair(const uint8_t *const *frames, unsigned int lane, unsigned int offset)
{
	return _mm256_loadu2_m128i((const void *)(frames[lane + LANES / 2] + offset),
				   (const void *)(frames[lane] + offset));
}

/* Transposes the 4x4 words of each half. */
static __rte_always_inline AVX2 struct words
transpose_words(__m256i a, __m256i b, __m256i c, __m256i d)
{
	__m256i ab_low = _mm256_unpacklo_epi32(a, b), ab_high = _mm256_unpackhi_epi32(a, b);
	__m256i cd_low = _mm256_unpacklo_epi32(c, d), cd_high = _mm256_unpackhi_epi32(c, d);

	return (struct words){ {
		_mm256_unpacklo_epi64(ab_low, cd_low),
		_mm256_unpackhi_epi64(ab_low, cd_low),
		_mm256_unpacklo_epi64(ab_high, cd_high),
		_mm256_unpackhi_epi64(ab_high, cd_high),
	} };
}

static __rte_always_inline AVX2 struct words
load_words(const uint8_t *const *frames, unsigned int offset)
{
	return transpose_words(load_pair(frames, 0, offset), load_pair(frames, 1, offset),
			       load_pair(frames, 2, offset), load_pair(frames, 3, offset));
}

static __rte_always_inline AVX2 __m256i
field_is(__m256i words, rte_be32_t mask, rte_be32_t value)
{
	return _mm256_cmpeq_epi32(words & _mm256_set1_epi32(mask), _mm256_set1_epi32(value));
}

/* Transposes the 4x4 bytes of each half. */
static inline AVX2 __m256i
transpose_bytes(__m256i bytes)
{
	const __m128i order = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);

	return _mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(order));
}

static inline GFNI __m256i
bytes_by_lane(__m256i words)
{
	return _mm256_permutevar8x32_epi32(transpose_bytes(words),
					   _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

static inline GFNI __m256i
apply(__m256i bytes, const uint64_t *matrices)
{
	return _mm256_gf2p8affine_epi64_epi8(bytes, _mm256_loadu_si256((const void *)matrices), 0);
}

static inline GFNI __m256i
hash_by_matrices(const struct tack_toeplitz *toeplitz, const struct tuples *tuples)
{
	const __m256i src = bytes_by_lane(tuples->at[0]), dst = bytes_by_lane(tuples->at[1]);
	const __m256i ports = bytes_by_lane(tuples->at[2]);
	const uint64_t(*matrices)[4][4] = toeplitz->matrices;
	__m256i shares[4]; /* of the hash's bytes, lowest first */

	for (unsigned int i = 0; i < 4; i++)
		shares[i] = apply(src, matrices[0][i]) ^ apply(dst, matrices[1][i]) ^
			    apply(ports, matrices[2][i]);

	/* Sum the four lanes of each, so that lane i holds byte i of the eight hashes. */
	__m256i low = _mm256_unpacklo_epi64(shares[0], shares[1]) ^
		      _mm256_unpackhi_epi64(shares[0], shares[1]);
	__m256i high = _mm256_unpacklo_epi64(shares[2], shares[3]) ^
		       _mm256_unpackhi_epi64(shares[2], shares[3]);
	__m256i bytes =
		_mm256_permute2x128_si256(low, high, 0x21) ^ _mm256_blend_epi32(low, high, 0xf0);

	return transpose_bytes(
		_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7)));
}

static __rte_always_inline AVX2 __m256i
look_up(const uint8_t table[16], __m256i nibbles)
{
	return _mm256_shuffle_epi8(
		_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table)), nibbles);
}

static inline AVX2 void
hash_by_nibbles(const struct tack_toeplitz *toeplitz, const struct tuples tuples[4],
		uint32_t *hashes)
{
	const __m256i nibble = _mm256_set1_epi8(0x0f);
	struct words sums = { 0 }; /* the hashes' bytes, lowest first */

#pragma GCC unroll 1
	for (size_t word = 0; word < RTE_DIM(tuples->at); word++) {
		const struct words bytes = transpose_words(
			transpose_bytes(tuples[0].at[word]), transpose_bytes(tuples[1].at[word]),
			transpose_bytes(tuples[2].at[word]), transpose_bytes(tuples[3].at[word]));

#pragma GCC unroll 1
		for (size_t in = 0; in < 4; in++) {
			const uint8_t(*tables)[4][16] = toeplitz->nibbles[4 * word + in];
			const __m256i low = bytes.at[in] & nibble;
			const __m256i high = _mm256_srli_epi16(bytes.at[in], 4) & nibble;

			for (size_t out = 0; out < 4; out++)
				sums.at[out] ^= look_up(tables[0][out], low) ^
						look_up(tables[1][out], high);
		}
	}
	sums = transpose_words(sums.at[0], sums.at[1], sums.at[2], sums.at[3]);
	for (size_t i = 0; i < 4; i++)
		_mm256_storeu_si256((void *)(hashes + i * LANES), transpose_bytes(sums.at[i]));
}

/* Returns a bit for each packet whose hash is valid. */
static __rte_always_inline AVX2 unsigned int
read_eight(uint32_t types, struct rte_mbuf *const *pkts, unsigned int count, struct tuples *tuples)
{
	static const uint8_t blank[TACK_PLAIN_LENGTH];
	const uint8_t *frames[LANES];

	for (unsigned int i = 0; i < LANES; i++)
		frames[i] = likely(i < count && pkts[i]->data_len >= TACK_PLAIN_LENGTH)
				    ? rte_pktmbuf_mtod(pkts[i], const uint8_t *)
				    : blank;

	struct words first = load_words(frames, FIRST_HALF);
	struct words second = load_words(frames, SECOND_HALF);
	/* A protocol that is not hashed gets a value that the masked field cannot have. */
	rte_be32_t tcp = (types & TACK_RSS_IPV4_TCP) != 0 ? RTE_BE32(IPPROTO_TCP << 16) : 1;
	rte_be32_t udp = (types & TACK_RSS_IPV4_UDP) != 0 ? RTE_BE32(IPPROTO_UDP << 16) : 1;
	__m256i plain =
		field_is(first.at[WORD_ETHER_TYPE], RTE_BE32(0xffff), RTE_BE32(0x0800)) &
		field_is(first.at[WORD_VERSION], RTE_BE32(0xff000000), RTE_BE32(0x45000000));
	__m256i ports = field_is(first.at[WORD_FRAGMENT], RTE_BE32(0x3fff), 0) &
			(field_is(second.at[WORD_PROTO], RTE_BE32(0xff0000), tcp) |
			 field_is(second.at[WORD_PROTO], RTE_BE32(0xff0000), udp));

	/* Ports of zero add nothing, which leaves the hash of the addresses. */
	*tuples = (struct tuples){ { second.at[WORD_SRC], second.at[WORD_DST],
				     second.at[WORD_PORTS] & ports } };
	if ((types & TACK_RSS_IPV4) == 0)
		plain &= ports;
	return _mm256_movemask_ps(_mm256_castsi256_ps(plain));
}

/* Likewise, for the packets from `first` on. */
static __rte_always_inline AVX2 uint64_t
read_next(const struct tack_toeplitz *toeplitz, struct rte_mbuf *const *pkts, size_t first,
	  size_t count, struct tuples *tuples)
{
	const uint32_t types = toeplitz->rss->types;

	if (likely(first + LANES <= count))
		return (uint64_t)read_eight(types, pkts + first, LANES, tuples) << first;
	return (uint64_t)read_eight(types, pkts + first, count - first, tuples) << first;
}

static inline void
choose_queues(const uint8_t *restrict table, size_t count,
	      struct tack_placement *restrict placement)
{
	for (size_t first = 0; first < count; first += LANES)
		for (size_t i = first; i < first + LANES; i++)
			placement->queue[i] = table[placement->hash[i] % TACK_RSS_TABLE_SIZE];
}

static GFNI uint64_t
place_by_matrices(const struct tack_toeplitz *toeplitz, struct rte_mbuf *const *pkts,
		  unsigned int count, struct tack_placement *placement)
{
	uint64_t placed = 0;

	for (size_t first = 0; first < count; first += LANES) {
		struct tuples tuples;

		placed |= read_next(toeplitz, pkts, first, count, &tuples);
		_mm256_storeu_si256((void *)(placement->hash + first),
				    hash_by_matrices(toeplitz, &tuples));
	}
	choose_queues(toeplitz->rss->table, count, placement);
	return placed;
}

static AVX2 uint64_t
place_by_nibbles(const struct tack_toeplitz *toeplitz, struct rte_mbuf *const *pkts,
		 unsigned int count, struct tack_placement *placement)
{
	struct tuples tuples[VECTORS];
	uint64_t placed = 0;
	size_t filled = 0;

	for (; filled * LANES < count; filled++)
		placed |= read_next(toeplitz, pkts, filled * LANES, count, &tuples[filled]);
	for (; filled % 4 != 0; filled++)
		tuples[filled] = (struct tuples){ 0 };
	for (size_t i = 0; i < filled; i += 4)
		hash_by_nibbles(toeplitz, &tuples[i], placement->hash + i * LANES);
	choose_queues(toeplitz->rss->table, count, placement);
	return placed;
}

tack_place_plain_t
tack_toeplitz_vector(bool may_use_gfni)
{
	/* The limit is 0 where EAL does not run. */
	uint16_t limit = rte_vect_get_max_simd_bitwidth();

	if ((limit != 0 && limit < RTE_VECT_SIMD_256) || !__builtin_cpu_supports("avx2"))
		return NULL;
	return may_use_gfni && __builtin_cpu_supports("gfni") ? place_by_matrices
							      : place_by_nibbles;
}

#else

tack_place_plain_t
tack_toeplitz_vector(__rte_unused bool may_use_gfni)
{
	return NULL;
}

#endif
