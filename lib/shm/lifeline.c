/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A lifeline; tack_shm.h says which thread does what. Where the kernel refuses the list, the socket
 * still tells, later.
 */

#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tack_shm.h"

static _Atomic uint32_t *
word_of(const struct tack_shm_region *region)
{
	return (_Atomic uint32_t *)(void *)(region->base + region->size) - 1;
}

void
tack_shm_lifeline_hold(struct tack_shm_lifeline *line, const struct tack_shm_region *region)
{
	atomic_store(word_of(region), gettid());
	line->entry.next = &line->head.list;
	line->head = (struct robust_list_head){
		.list.next = &line->entry,
		.futex_offset = (long)((uintptr_t)word_of(region) - (uintptr_t)&line->entry),
	};
	syscall(SYS_set_robust_list, &line->head, sizeof(line->head));
}

void
tack_shm_lifeline_release(struct tack_shm_lifeline *line)
{
	line->head.list.next = &line->head.list;
}

bool
tack_shm_lifeline_is_cut(const struct tack_shm_region *region)
{
	return atomic_load(word_of(region)) == FUTEX_OWNER_DIED;
}
