/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Copies in whole lines, with AVX2 if the including file defines LINK_AVX2.
 * Both buffers must have room for the length rounded up to a line. Any thread may copy.
 */

#ifndef TACK_LINK_COPY_H
#define TACK_LINK_COPY_H

#include <stdbool.h>
#include <string.h>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "link_format.h"

#ifdef LINK_AVX2
#define LINK_VECTOR_SIZE 32
#else
#define LINK_VECTOR_SIZE 16
#endif
typedef long long link_vector __attribute__((vector_size(LINK_VECTOR_SIZE), aligned(1), may_alias));

/* A line of ones, then a line of zeroes. */
extern const uint64_t link_padding_mask[2 * LINK_LINE / sizeof(uint64_t)];

/* Forced inline, so that constant arguments fold away. */
#define LINK_INLINE inline __attribute__((always_inline))

static inline void
link_prefetch(uintptr_t address)
{
#ifdef __SSE2__
	/* Unlike the builtin, it stays where it is written. */
	__asm__ volatile("prefetcht0 %0" : : "m"(*(const volatile char *)address));
#else
	__builtin_prefetch((const void *)address, 0, 3);
#endif
}

static inline void
link_prefetch_to_write(const void *address)
{
	__builtin_prefetch(address, 1, 3);
}

static LINK_INLINE void
link_store(uint8_t *to, link_vector value, bool stream)
{
#if defined(LINK_AVX2)
	if (stream) {
		_mm256_stream_si256((void *)to, value);
		return;
	}
#elif defined(__SSE2__)
	if (stream) {
		_mm_stream_si128((void *)to, value);
		return;
	}
#else
	(void)stream;
#endif
	*(link_vector *)to = value;
}

/* Streamed bytes, then the head: a release store does not order non-temporal stores. */
static inline void
link_stream_fence(void)
{
#ifdef __SSE2__
	_mm_sfence();
#endif
}

static LINK_INLINE void
link_copy_line(uint8_t *to, const uint8_t *from, bool stream)
{
	for (unsigned int at = 0; at < LINK_LINE; at += LINK_VECTOR_SIZE)
		link_store(to + at, *(const link_vector *)(from + at), stream);
}

/* Keeps the compiler from turning a loop into memcpy(), which is slower at these lengths. */
#define LINK_KEEP_LOOP(index) __asm__("" : "+r"(index))

/* The length is not 0. Meanwhile it fetches the source's lines that lie `ahead` further on. */
static LINK_INLINE void
link_copy_lines(uint8_t *to, const uint8_t *from, size_t length, ptrdiff_t ahead, bool stream)
{
	size_t at = 0;

	do {
		link_prefetch((uintptr_t)from + ahead + at);
		link_copy_line(to + at, from + at, stream);
		at += LINK_LINE;
		LINK_KEEP_LOOP(at);
	} while (at < length);
}

/*
 * Likewise, but it claims the destination's lines ahead, and pads with zeroes, since the peer may
 * not see what follows a packet. Returns the bytes written.
 */
static LINK_INLINE size_t
link_copy_padded(uint8_t *to, const uint8_t *from, size_t length, ptrdiff_t ahead, bool stream)
{
	const uint8_t *keep = (const uint8_t *)link_padding_mask + (-length & (LINK_LINE - 1));
	const size_t last = (length - 1) & ~(size_t)(LINK_LINE - 1);

	for (size_t at = 0; at < last; at += LINK_LINE) {
		if (!stream)
			link_prefetch_to_write(to + ahead + at);
		link_copy_line(to + at, from + at, stream);
		LINK_KEEP_LOOP(at);
	}
	if (!stream)
		link_prefetch_to_write(to + ahead + last);
	for (unsigned int part = 0; part < LINK_LINE; part += LINK_VECTOR_SIZE)
		link_store(to + last + part,
			   *(const link_vector *)(from + last + part) &
				   *(const link_vector *)(keep + part),
			   stream);
	return last + LINK_LINE;
}

/* Into a ring, whose lines it claims `ahead`. The length is of whole lines, and may be 0. */
static LINK_INLINE void
link_write_few_lines(uint8_t *to, const uint8_t *from, size_t length, ptrdiff_t ahead, bool stream)
{
	for (size_t at = 0; at < length; at += LINK_LINE) {
		if (!stream)
			link_prefetch_to_write(to + ahead + at);
		link_copy_line(to + at, from + at, stream);
		LINK_KEEP_LOOP(at);
	}
}

/*
 * From this length memcpy() beats a loop of plain stores into a ring, most of all between cores
 * that share no cache. On x86 it then uses the string instruction.
 */
#define LINK_STRING_COPY 4096u

static LINK_INLINE void
link_write_lines(uint8_t *to, const uint8_t *from, size_t length, ptrdiff_t ahead, bool stream)
{
	if (!stream && link_unlikely(length >= LINK_STRING_COPY))
		memcpy(to, from, length);
	else
		link_write_few_lines(to, from, length, ahead, stream);
}

#endif /* TACK_LINK_COPY_H */
