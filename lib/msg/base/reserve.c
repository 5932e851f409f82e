/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Memory that outlasts a shortage of the heap. For the engine. */

#include <errno.h>
#include <stdlib.h>

#include "os.h"
#include "reserve.h"

int
tmsg_reserve_init(struct reserve *reserve, size_t last_part)
{
	*reserve = (struct reserve){ .size = RESERVE_SIZE + last_part };
	reserve->pages = tmsg_pages(reserve->size);
	return reserve->pages == NULL ? -ENOMEM : 0;
}

void
tmsg_reserve_free(struct reserve *reserve)
{
	tmsg_pages_free(reserve->pages, reserve->size);
}

static inline void *
take_within(struct reserve *reserve, size_t size, size_t limit)
{
	void *block = malloc(size);

	if (likely(block != NULL) || reserve->used + size > limit)
		return block;
	block = reserve->pages + reserve->used;
	reserve->used += roundup(size, _Alignof(max_align_t));
	reserve->blocks++;
	return block;
}

void *
tmsg_block_take(struct reserve *reserve, size_t size)
{
	return take_within(reserve, size, RESERVE_SIZE);
}

void *
tmsg_block_take_urgent(struct reserve *reserve, size_t size)
{
	return take_within(reserve, size, reserve->size);
}

bool
tmsg_block_is_reserved(const struct reserve *reserve, const void *block)
{
	return (uintptr_t)block - (uintptr_t)reserve->pages < reserve->used;
}

void
tmsg_block_free(struct reserve *reserve, void *block)
{
	if (likely(!tmsg_block_is_reserved(reserve, block)))
		free(block);
	else if (--reserve->blocks == 0)
		reserve->used = 0;
}
