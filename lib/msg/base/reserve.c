/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Memory that outlasts a shortage of the heap. For the engine. */

#include <errno.h>
#include <stdlib.h>

#include "os.h"
#include "reserve.h"

#define ALIGNMENT _Alignof(max_align_t)
/* The part for urgent blocks is replaced once more than this share of it is used. */
#define WORN 8

int
tmsg_reserve_init(struct reserve *reserve, size_t second_size, size_t slot_size)
{
	*reserve = (struct reserve){ .slot_size = roundup(slot_size, ALIGNMENT) };
	reserve->size = RESERVE_SIZE + second_size + RESERVE_SLOTS * reserve->slot_size;
	reserve->pages = tmsg_pages(reserve->size);
	if (reserve->pages == NULL)
		return -ENOMEM;
	reserve->first = (struct reserve_part){ .bytes = reserve->pages, .size = RESERVE_SIZE };
	reserve->second = (struct reserve_part){ .bytes = reserve->pages + RESERVE_SIZE,
						 .size = second_size };
	reserve->urgent = &reserve->second;
	reserve->slots = reserve->second.bytes + second_size;
	return 0;
}

void
tmsg_reserve_free(struct reserve *reserve)
{
	struct reserve_part *part;

	while ((part = reserve->urgent) != NULL && part != &reserve->second) {
		reserve->urgent = part->older;
		free(part);
	}
	tmsg_pages_free(reserve->pages, reserve->size);
}

bool
tmsg_reserve_renew(struct reserve *reserve)
{
	size_t size = reserve->second.size, head = roundup(sizeof(struct reserve_part), ALIGNMENT);
	struct reserve_part *part;

	if (reserve->urgent->used <= size / WORN)
		return true;
	part = malloc(head + size);
	if (part == NULL)
		return false;
	*part = (struct reserve_part){ .bytes = (char *)part + head,
				       .size = size,
				       .older = reserve->urgent };
	reserve->urgent = part;
	return true;
}

static void *
part_take(struct reserve_part *part, size_t size)
{
	void *block = part->bytes + part->used;

	if (part->used + size > part->size)
		return NULL;
	part->used += roundup(size, ALIGNMENT);
	part->blocks++;
	return block;
}

static bool
part_holds(const struct reserve_part *part, const void *block)
{
	return (uintptr_t)block - (uintptr_t)part->bytes < part->size;
}

void *
tmsg_block_take(struct reserve *reserve, size_t size)
{
	void *block = malloc(size);

	return likely(block != NULL) ? block : part_take(&reserve->first, size);
}

void *
tmsg_block_take_urgent(struct reserve *reserve, size_t size)
{
	void *block = tmsg_block_take(reserve, size);

	return likely(block != NULL) ? block : part_take(reserve->urgent, size);
}

void *
tmsg_block_take_briefly(struct reserve *reserve, size_t size)
{
	void *block = malloc(size);
	int slot;

	if (likely(block != NULL))
		return block;
	slot = __builtin_ctz(~reserve->slots_taken);
	if (slot == RESERVE_SLOTS || size > reserve->slot_size)
		return part_take(&reserve->first, size);
	reserve->slots_taken |= 1U << slot;
	return reserve->slots + slot * reserve->slot_size;
}

bool
tmsg_block_is_reserved(const struct reserve *reserve, const void *block)
{
	for (const struct reserve_part *part = reserve->urgent; unlikely(part != &reserve->second);
	     part = part->older)
		if (part_holds(part, block))
			return true;
	return (uintptr_t)block - (uintptr_t)reserve->pages < reserve->size;
}

/* True if that was its last. */
static bool
part_give_back(struct reserve_part *part)
{
	if (--part->blocks == 0)
		part->used = 0;
	return part->blocks == 0;
}

static __attribute__((noinline)) void
give_back(struct reserve *reserve, const char *block)
{
	size_t slot = ((uintptr_t)block - (uintptr_t)reserve->slots) / reserve->slot_size;
	struct reserve_part **place = &reserve->urgent, *part;

	if (slot < RESERVE_SLOTS) {
		reserve->slots_taken &= ~(1U << slot);
		return;
	}
	if (part_holds(&reserve->first, block)) {
		part_give_back(&reserve->first);
		return;
	}
	while (!part_holds(*place, block))
		place = &(*place)->older;
	part = *place;
	if (part_give_back(part) && part != reserve->urgent && part != &reserve->second) {
		*place = part->older;
		free(part);
	}
}

void
tmsg_block_free(struct reserve *reserve, void *block)
{
	if (likely(!tmsg_block_is_reserved(reserve, block)))
		free(block);
	else
		give_back(reserve, block);
}
