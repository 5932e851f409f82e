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

/* What any block may come from. Behind it lies a last part, for urgent blocks. */
#define RESERVE_SIZE ((size_t)8 << 20)

struct reserve {
	char *pages;
	size_t size; /* of both parts */
	size_t used;
	size_t blocks; /* when the last comes back, all is free again */
};

int tmsg_reserve_init(struct reserve *reserve, size_t last_part);
void tmsg_reserve_free(struct reserve *reserve);

/* NULL if the reserve too is spent. */
void *tmsg_block_take(struct reserve *reserve, size_t size);
void *tmsg_block_take_urgent(struct reserve *reserve, size_t size);
void tmsg_block_free(struct reserve *reserve, void *block);
bool tmsg_block_is_reserved(const struct reserve *reserve, const void *block);

#endif /* MSG_RESERVE_H */
