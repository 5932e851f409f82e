/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Stands in for what the tuner needs of EAL. Any thread. */

#include <stdlib.h>
#include <string.h>

#include <rte_cycles.h>
#include <rte_malloc.h>

#include "no_eal.h"

_Atomic int allocations;

uint64_t
rte_get_tsc_hz(void)
{
	return 1000 * MS;
}

void *
rte_zmalloc_socket(__rte_unused const char *type, size_t size, __rte_unused unsigned int align,
		   __rte_unused int socket)
{
	size = RTE_CACHE_LINE_ROUNDUP(size);
	allocations++;
	return memset(aligned_alloc(RTE_CACHE_LINE_SIZE, size), 0, size);
}

void
rte_free(void *ptr)
{
	allocations -= ptr != NULL;
	free(ptr);
}
