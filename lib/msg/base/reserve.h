/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Memory for packets that the engine must keep: from the heap, or else from pages that were set
 * aside at the start and cost nothing until then. For the engine.
 */

#ifndef MSG_RESERVE_H
#define MSG_RESERVE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Of the first part, from which any block may come. */
#define RESERVE_SIZE ((size_t)8 << 20)
#define RESERVE_SLOTS 16

struct reserve_part {
	char *bytes;
	size_t size;
	size_t used;
	size_t blocks; /* when the last comes back, all is free again */
	struct reserve_part *older;
};

struct reserve {
	char *pages;
	size_t size;
	struct reserve_part first;
	struct reserve_part second;  /* for urgent blocks */
	struct reserve_part *urgent; /* the second, or the newest that has taken its place */
	/* For the few blocks that come back soon, which would wear a part out. */
	char *slots;
	size_t slot_size;
	uint32_t slots_taken; /* a bit for each */
};

int tmsg_reserve_init(struct reserve *reserve, size_t second_size, size_t slot_size);
void tmsg_reserve_free(struct reserve *reserve);
/* Makes room for urgent blocks again, if an earlier shortage has left many; false if it cannot. */
bool tmsg_reserve_renew(struct reserve *reserve);

/* NULL if the reserve too is spent. */
void *tmsg_block_take(struct reserve *reserve, size_t size);
void *tmsg_block_take_urgent(struct reserve *reserve, size_t size);
void *tmsg_block_take_briefly(struct reserve *reserve, size_t size);
void tmsg_block_free(struct reserve *reserve, void *block);
bool tmsg_block_is_reserved(const struct reserve *reserve, const void *block);

#endif /* MSG_RESERVE_H */
