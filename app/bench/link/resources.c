/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Counts what an end holds, so that a soak can tell whether it grows. See end.h for threading. */

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include <rte_lcore.h>
#include <rte_malloc.h>

#include "end.h"

/* The number after `key` in a file, or with no key its count of lines. -1 if there is none. */
static int64_t
scan_file(const char *path, const char *key)
{
	FILE *file = fopen(path, "re");
	int64_t lines = 0, value = -1;
	char *line = NULL;
	size_t size = 0;

	if (file == NULL)
		return -1;
	for (; getline(&line, &size, file) >= 0; lines++)
		if (key != NULL && strncmp(line, key, strlen(key)) == 0)
			value = strtoll(line + strlen(key), NULL, 10);
	free(line);
	fclose(file);
	return key == NULL ? lines : value;
}

static int64_t
count_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	int64_t count = 0;

	if (folder == NULL)
		return -1;
	for (const struct dirent *entry; (entry = readdir(folder)) != NULL;)
		count += entry->d_name[0] != '.';
	closedir(folder);
	return count;
}

static int64_t
heap_kib(void)
{
	struct rte_malloc_socket_stats stats;
	size_t bytes = 0;

	for (unsigned int i = 0; i < rte_socket_count(); i++)
		if (rte_malloc_get_socket_stats(rte_socket_id_by_idx(i), &stats) == 0)
			bytes += stats.heap_allocsz_bytes;
	return bytes >> 10;
}

static int64_t
count_mbufs(const struct end *end)
{
	int64_t mbufs = 0;

	for (unsigned int i = 0; i < MAX_LINKS; i++)
		port_reclaim(&end->ports[i]);
	for (unsigned int i = 0; i < RTE_DIM(end->pools); i++)
		if (end->pools[i] != NULL)
			mbufs += rte_mempool_in_use_count(end->pools[i]);
	return mbufs;
}

int
resources_count(struct end *end)
{
	int64_t *resources = end->board->resources[end->index];

	resources[RESOURCE_PRIVATE_KIB] = scan_file("/proc/self/status", "RssAnon:");
	resources[RESOURCE_MAPPED_KIB] = scan_file("/proc/self/status", "VmSize:");
	resources[RESOURCE_HEAP_KIB] = heap_kib();
	resources[RESOURCE_DESCRIPTORS] = count_descriptors();
	resources[RESOURCE_MAPPINGS] = scan_file("/proc/self/maps", NULL);
	resources[RESOURCE_MBUFS] = count_mbufs(end);
	resources[RESOURCE_DROPS] = ports_drops(end);
	for (unsigned int kind = 0; kind < RESOURCE_COUNT; kind++)
		if (resources[kind] < 0)
			return end_fail(end, "cannot read /proc/self");
	return 0;
}
