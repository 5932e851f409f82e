/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The pages of one direction's memory. A ring takes memory only as it is used, so a control thread
 * faults it in ahead of its head, and bursts seldom meet a page fault. Loans may keep a
 * connection's memory for long, so the headers that neither end needs any more are freed. These may
 * run beside the writers and readers.
 */

#ifndef TACK_LINK_PAGES_H
#define TACK_LINK_PAGES_H

#include <tack_shm.h>

#include "link_format.h"

/* Maps the peer's rings. -EINVAL: the layout is not allowed. -EPERM: the file is not safe. */
int link_pages_attach(struct tack_shm_region *memory, int fd, const struct link_layout *layout);

/* How much of each ring of one direction has been faulted in. */
struct link_prefaulted {
	uint32_t bytes[LINK_MAX_QUEUES * LINK_MAX_QUEUES];
};

void link_prefault(struct link_prefaulted *prefaulted, const struct tack_shm_region *memory,
		   const struct link_layout *layout);

/* Rings whose headers neither end will read again. */
struct link_unused_headers {
	bool rings[LINK_MAX_QUEUES * LINK_MAX_QUEUES];
};

void link_free_headers(const struct link_unused_headers *unused,
		       const struct tack_shm_region *memory, const struct link_layout *layout);

#endif /* TACK_LINK_PAGES_H */
