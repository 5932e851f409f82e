/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Ones' complement sums of bytes in one piece. A sum stays 64 bits wide, with room to add a few
 * more, until it is folded. Nothing here keeps state.
 *
 * A loop over packets is compiled twice: with `wide` false, and with it true in a function marked
 * TACK_WIDE, which may be called only if tack_sums_are_wide().
 */

#ifndef TACK_PKT_SUM_H
#define TACK_PKT_SUM_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include <rte_branch_prediction.h>
#include <rte_common.h>

#ifdef RTE_ARCH_X86
#define TACK_WIDE __attribute__((target("avx2,bmi2"), flatten))
#else
#define TACK_WIDE __attribute__((flatten))
#endif

/* Whether the processor has those instructions, and EAL allows them. */
bool tack_sums_are_wide(void);

static inline uint16_t
tack_fold(uint64_t sum)
{
	/* Added to its own rotation, a word has the sum of its halves on top, carry included. */
	const uint32_t half = (sum + (sum << 32 | sum >> 32)) >> 32;

	return (half + (half << 16 | half >> 16)) >> 16;
}

/* Of up to four bytes. */
static inline uint64_t
tack_sum_word(const uint8_t *bytes, size_t length)
{
	uint32_t word = 0;

	memcpy(&word, bytes, length);
	return word;
}

/* Of an IPv4 header with no option. */
static inline uint64_t
tack_sum_ipv4(const void *header)
{
	const uint8_t *bytes = header;

	return tack_sum_word(bytes, 4) + tack_sum_word(bytes + 4, 4) + tack_sum_word(bytes + 8, 4) +
	       tack_sum_word(bytes + 12, 4) + tack_sum_word(bytes + 16, 4);
}

static inline uint64_t
tack_sum_narrow(const uint8_t *bytes, uint32_t length)
{
	typedef uint64_t pair __attribute__((vector_size(16)));
	const uint8_t *tail = bytes + RTE_ALIGN_FLOOR(length, sizeof(pair));
	pair highs = { 0 }, lows = { 0 };
	uint64_t sum;

	for (; bytes != tail; bytes += sizeof(pair)) {
		pair words;

		memcpy(&words, bytes, sizeof(words));
		highs += words >> 32;
		lows += words & UINT32_MAX;
	}
	sum = highs[0] + highs[1] + lows[0] + lows[1];
	if ((length & 8) != 0) {
		sum += tack_sum_word(bytes, 4) + tack_sum_word(bytes + 4, 4);
		bytes += 8;
	}
	for (uint32_t piece = 4; piece != 0; piece /= 2) {
		if ((length & piece) != 0) {
			sum += tack_sum_word(bytes, piece);
			bytes += piece;
		}
	}
	return sum;
}

typedef uint32_t tack_lanes __attribute__((vector_size(32), aligned(1), may_alias));

/*
 * Of at least one vector, and at most 64 KiB. Whole lanes are added with no care for carries, and
 * their upper halves apart; the difference is the sum of the lower halves.
 */
static inline TACK_WIDE uint64_t
tack_sum_wide(const uint8_t *bytes, uint32_t length)
{
	static const int64_t last_bytes[] = { 0, 0, 0, 0, -1, -1, -1, -1 };
	const tack_lanes *next = (const void *)bytes;
	const size_t whole = (length - 2) / sizeof(*next), even = length & ~1u;
	/* The last vector overlaps the one before it. */
	tack_lanes all =
		*(const tack_lanes *)(bytes + even - sizeof(*next)) &
		*(const tack_lanes *)((const uint8_t *)last_bytes + even - whole * sizeof(*next));
	tack_lanes uppers = all >> 16;
	union {
		tack_lanes lanes;
		uint64_t __attribute__((vector_size(16))) halves[2];
	} sum;

	for (size_t left = whole / 4; left != 0; left--, next += 4) {
		all += (next[0] + next[1]) + (next[2] + next[3]);
		uppers += ((next[0] >> 16) + (next[1] >> 16)) + ((next[2] >> 16) + (next[3] >> 16));
	}
	for (size_t left = whole % 4; left != 0; left--, next++) {
		all += *next;
		uppers += *next >> 16;
	}
	sum.lanes = all - (uppers << 16) + uppers;
	sum.halves[0] += sum.halves[1];
	return sum.halves[0][0] + sum.halves[0][1] +
	       (unlikely(length != even) ? tack_sum_word(bytes + even, 1) : 0);
}

static __rte_always_inline uint64_t
tack_sum(const uint8_t *bytes, uint32_t length, const bool wide)
{
	return wide && likely(length >= sizeof(tack_lanes)) ? tack_sum_wide(bytes, length)
							    : tack_sum_narrow(bytes, length);
}

#endif /* TACK_PKT_SUM_H */
