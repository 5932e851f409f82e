/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * The bytes that a WQE's data segments describe. Call with the lock held.
 */
#include "rdma.h"

#define INLINE_HEADER sizeof(uint32_t)

static bool
is_inline(const struct segment *segment)
{
	return (be32toh(segment->length) & SEGMENT_INLINE) != 0;
}

static uint32_t
length_of(const struct segment *segment)
{
	return be32toh(segment->length) & ~SEGMENT_INLINE;
}

static uint64_t
size_of(const struct segment *segment)
{
	if (!is_inline(segment))
		return SEGMENT_SIZE;
	return DIV_UP(INLINE_HEADER + length_of(segment), SEGMENT_SIZE) * SEGMENT_SIZE;
}

uint8_t
scatter_take(struct scatter *scatter, const struct pair *pair, const void *segments, size_t size,
	     bool write)
{
	memcpy(scatter->segments, segments, size);
	scatter->total = 0;
	for (scatter->size = 0; scatter->size < size;) {
		const struct segment *segment = (const void *)(scatter->segments + scatter->size);

		if (!is_inline(segment) && be32toh(segment->key) == KEY_END_OF_LIST)
			break;
		if (is_inline(segment) && (write || size_of(segment) > size - scatter->size)) {
			violation(pair->object, "an inline segment of %u bytes cannot be here",
				  length_of(segment));
			return SYNDROME_OPERATION;
		}
		if (!is_inline(segment) && length_of(segment) != 0 &&
		    memory_translate(pair->object, segment, write) == NULL)
			return SYNDROME_PROTECTION;
		scatter->total += length_of(segment);
		scatter->size += size_of(segment);
	}
	return SYNDROME_NONE;
}

static uint8_t
copy(const struct scatter *scatter, const struct pair *pair, uint64_t at, uint8_t *bytes,
     uint32_t length, bool write)
{
	for (uint32_t position = 0; length > 0 && position < scatter->size;) {
		const struct segment *segment = (const void *)(scatter->segments + position);
		uint32_t skip = MIN(at, length_of(segment));
		uint32_t n = MIN(length, length_of(segment) - skip);
		uint8_t *there = (uint8_t *)segment + INLINE_HEADER;

		position += size_of(segment);
		at -= skip;
		if (n == 0)
			continue;
		if (!is_inline(segment))
			there = memory_translate(pair->object, segment, write);
		if (there == NULL)
			return SYNDROME_PROTECTION;
		memcpy(write ? there + skip : bytes, write ? bytes : there + skip, n);
		bytes += n;
		length -= n;
	}
	return length > 0 ? SYNDROME_LENGTH : SYNDROME_NONE;
}

uint8_t
scatter_read(const struct scatter *scatter, const struct pair *pair, uint64_t at, void *bytes,
	     uint32_t length)
{
	return copy(scatter, pair, at, bytes, length, false);
}

uint8_t
scatter_write(const struct scatter *scatter, const struct pair *pair, uint64_t at,
	      const void *bytes, uint32_t length)
{
	return copy(scatter, pair, at, (uint8_t *)bytes, length, true);
}
