/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Memory from EAL's heap for queues and rings. Any thread. */

#include <rte_malloc.h>

#include "memory.h"

void *
tack_alloc_on_node(size_t size, size_t align, int node)
{
	void *memory = rte_zmalloc_socket("net_tack", size, align, node);

	return memory != NULL ? memory : rte_zmalloc("net_tack", size, align);
}
