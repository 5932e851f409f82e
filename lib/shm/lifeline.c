/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* See lifeline.h. Where the kernel refuses the list, the socket still tells, later. */

#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lifeline.h"

static _Atomic uint32_t *
word_of(const struct tack_shm_region *rings)
{
	return (_Atomic uint32_t *)(void *)(rings->base + rings->size) - 1;
}

void
tack_shm_lifeline_hold(struct tack_shm_lifeline *line, const struct tack_shm_region *rings)
{
	atomic_store(word_of(rings), gettid());
	line->entry.next = &line->head.list;
	line->head = (struct robust_list_head){
		.list.next = &line->entry,
		.futex_offset = (long)((uintptr_t)word_of(rings) - (uintptr_t)&line->entry),
	};
	syscall(SYS_set_robust_list, &line->head, sizeof(line->head));
}

void
tack_shm_lifeline_release(struct tack_shm_lifeline *line)
{
	line->head.list.next = &line->head.list;
}

bool
tack_shm_lifeline_is_cut(const struct tack_shm_region *rings)
{
	return atomic_load(word_of(rings)) == FUTEX_OWNER_DIED;
}
