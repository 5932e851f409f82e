/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What a fork must not take along. A child that held a device's file, by a descriptor or a mapping,
 * would keep its dead parent's queue pairs answering. The caller's thread, or a forked child.
 */

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "verbs.h"

struct mapping {
	uintptr_t start;
	uintptr_t end;
};

struct mappings {
	struct mapping *list; /* in the order of their addresses */
	size_t count;
};

/* Before Linux 5.12, a fork would leave the NIC with the child's copy of a registered page. */
void
tmsg_verbs_allow_fork(void)
{
	if (ibv_is_fork_initialized() != IBV_FORK_DISABLED)
		return;
	setenv("RDMAV_HUGEPAGES_SAFE", "1", 0);
	ibv_fork_init();
}

/* Providers map their queues and doorbells themselves, and only the kernel can tell where. */
static struct mappings
find_mappings(void)
{
	FILE *maps = fopen("/proc/thread-self/maps", "re");
	struct mappings found = { 0 };
	char *line = NULL, *rest;
	size_t size = 0;

	while (maps != NULL && getline(&line, &size, maps) > 0) {
		struct mapping *list;

		if (strstr(line, "/infiniband/uverbs") == NULL)
			continue;
		list = reallocarray(found.list, found.count + 1, sizeof(*list));
		if (list == NULL)
			break;
		found.list = list;
		list[found.count].start = strtoul(line, &rest, 16);
		list[found.count++].end = strtoul(rest + 1, NULL, 16);
	}
	free(line);
	if (maps != NULL)
		fclose(maps);
	return found;
}

int
tmsg_verbs_map_privately(struct endpoint *self, int (*function)(struct endpoint *))
{
	struct mappings before = find_mappings();
	int error = function(self);
	struct mappings after = find_mappings();

	for (size_t i = 0, old = 0; i < after.count; i++) {
		const struct mapping *mapping = &after.list[i];

		while (old < before.count && before.list[old].start < mapping->start)
			old++;
		if (old == before.count || before.list[old].start != mapping->start)
			madvise((void *)mapping->start, mapping->end - mapping->start,
				MADV_DONTFORK);
	}
	free(before.list);
	free(after.list);
	return error;
}

void
tmsg_verbs_after_fork(struct endpoint *self)
{
	struct verbs *verbs = self->state;

	for (struct nic *nic = verbs->nics; nic < verbs->nics + verbs->nic_count; nic++) {
		close(nic->channel->fd);
		close(nic->context->async_fd);
		close(nic->context->cmd_fd);
	}
}
