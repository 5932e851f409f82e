/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Copies in whole lines, with AVX2 if the including file defines SHM_AVX2.
 * Both buffers must have room for the length rounded up to a line.
 */

#ifndef TACK_SHM_COPY_H
#define TACK_SHM_COPY_H

#include <stdbool.h>
#include <string.h>

#include <rte_common.h>
#include <rte_prefetch.h>
#include <rte_vect.h>

#include "shm_ring.h"

#ifdef SHM_AVX2
#define SHM_VECTOR_SIZE 32
#else
#define SHM_VECTOR_SIZE 16
#endif
typedef long long shm_vector __attribute__((vector_size(SHM_VECTOR_SIZE), aligned(1), may_alias));

/* A line of ones, then a line of zeroes. */
extern const uint64_t shm_edge[2 * SHM_LINE / sizeof(uint64_t)];

/* Forced inline, here and in the bursts, so that constant arguments fold away. */
static __rte_always_inline void
shm_store(uint8_t *to, shm_vector value, bool stream)
{
#if defined(SHM_AVX2)
	if (stream) {
		_mm256_stream_si256((void *)to, value);
		return;
	}
#elif defined(RTE_ARCH_X86)
	if (stream) {
		_mm_stream_si128((void *)to, value);
		return;
	}
#else
	RTE_SET_USED(stream);
#endif
	*(shm_vector *)to = value;
}

/* Streamed bytes, then the head: a release store does not order non-temporal stores. */
static inline void
shm_stream_fence(void)
{
#ifdef RTE_ARCH_X86
	_mm_sfence();
#endif
}

static __rte_always_inline void
shm_copy_line(uint8_t *to, const uint8_t *from, bool stream)
{
	for (unsigned int at = 0; at < SHM_LINE; at += SHM_VECTOR_SIZE)
		shm_store(to + at, *(const shm_vector *)(from + at), stream);
}

/* Keeps the compiler from turning a loop into a call of memcpy, which is slower at these lengths.
 */
#define SHM_KEEP_LOOP(index) __asm__("" : "+r"(index))

/* The length is not 0. Meanwhile it fetches the source's lines that lie `ahead` further on. */
static __rte_always_inline void
shm_copy_lines(uint8_t *to, const uint8_t *from, size_t length, size_t ahead, bool stream)
{
	size_t at = 0;

	do {
		rte_prefetch0(RTE_PTR_ADD(from, ahead + at));
		shm_copy_line(to + at, from + at, stream);
		at += SHM_LINE;
		SHM_KEEP_LOOP(at);
	} while (at < length);
}

/*
 * Likewise, but it claims the destination's lines ahead, and pads with zeroes, since the peer may
 * not see what follows a packet. Returns the bytes written.
 */
static __rte_always_inline size_t
shm_copy_padded(uint8_t *to, const uint8_t *from, size_t length, size_t ahead, bool stream)
{
	const uint8_t *keep = (const uint8_t *)shm_edge + (-length & (SHM_LINE - 1));
	const size_t last = (length - 1) & ~(size_t)(SHM_LINE - 1);

	for (size_t at = 0; at < last; at += SHM_LINE) {
		if (!stream)
			rte_prefetch0_write(to + ahead + at);
		shm_copy_line(to + at, from + at, stream);
		SHM_KEEP_LOOP(at);
	}
	if (!stream)
		rte_prefetch0_write(to + ahead + last);
	for (unsigned int part = 0; part < SHM_LINE; part += SHM_VECTOR_SIZE)
		shm_store(to + last + part,
			  *(const shm_vector *)(from + last + part) &
				  *(const shm_vector *)(keep + part),
			  stream);
	return last + SHM_LINE;
}

#endif /* TACK_SHM_COPY_H */
