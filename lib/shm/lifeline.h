/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Early word of a peer's death. The kernel closes a dead process's socket only after it has freed
 * all its memory, which can take hundreds of milliseconds, and never if a child has inherited it.
 * But it marks a thread's robust futexes first. So a link's thread holds one: the last word of its
 * rings' memory. The list that names it stays private, since a peer could rewrite a pthread
 * mutex's.
 */

#ifndef TACK_LIFELINE_H
#define TACK_LIFELINE_H

#include <linux/futex.h>
#include <stdbool.h>

#include <tack_shm.h>

struct tack_shm_lifeline {
	struct robust_list_head head;
	struct robust_list entry;
};

/* On the link's thread, which must use no robust mutex. The lifeline must outlive that thread. */
void tack_shm_lifeline_hold(struct tack_shm_lifeline *line, const struct tack_shm_region *rings);

/* On any thread, before the rings are unmapped. */
void tack_shm_lifeline_release(struct tack_shm_lifeline *line);

/* Whether the thread that held the lifeline in the peer's rings has died. */
bool tack_shm_lifeline_is_cut(const struct tack_shm_region *rings);

#endif /* TACK_LIFELINE_H */
