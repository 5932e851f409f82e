/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Memory from EAL's heap for queues and rings. Any thread, but not in a burst: it takes a lock. */

#ifndef TACK_MEMORY_H
#define TACK_MEMORY_H

#include <stddef.h>

/*
 * Zeroed memory on the NUMA node or, if that has none, on any. An `align` of 0 stands for a cache
 * line. Returns NULL if there is none at all. Free it with rte_free().
 */
void *tack_alloc_on_node(size_t size, size_t align, int node);

#endif /* TACK_MEMORY_H */
