/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Registering a dma-buf with each NIC, by that NIC's nearest path. The caller's thread. */

#include <stdlib.h>
#include <sys/mman.h>

#include "verbs.h"

/* Linux counts writable pages against the host's memory, and a device may have more than that. */
void *
tmsg_dmabuf_pages(const struct window_part *part)
{
	char *pages = mmap(NULL, part->extent, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	size_t metadata = tmsg_whole_pages(part->size);

	if (pages == MAP_FAILED)
		return NULL;
	if (mprotect(pages + metadata, part->extent - metadata, PROT_READ | PROT_WRITE) == 0)
		return pages;
	tmsg_pages_free(pages, part->extent);
	return NULL;
}

static int
register_with_all(const struct verbs *verbs, const struct tack_topo *topo,
		  struct tack_msg_dmabuf *memory, struct tack_topo_dmabuf piece,
		  struct region *region)
{
	struct tack_topo_anchor anchor;
	struct tack_topo_error why;

	if (memory->near != NULL && tack_topo_parse_anchor(memory->near, &anchor, &why) != 0)
		return tmsg_fail(-EINVAL, "%s", why.text);
	for (unsigned int i = 0; i < verbs->nic_count; i++) {
		const struct nic *nic = &verbs->nics[i];
		struct tack_topo_dma path;
		int error = tack_topo_dma_choose(topo, nic->context,
						 memory->near != NULL ? &anchor : NULL, &path);

		if (error != 0)
			return tmsg_fail(error, "%s: %s", nic->name, path.reason);
		region->mrs[i] = tack_topo_dma_register(nic->pd, &piece, &path);
		if (region->mrs[i] == NULL)
			return tmsg_fail_system(errno != 0 ? -errno : -EIO,
						"cannot register the dma-buf");
		memory->data_direct |= (unsigned int)path.data_direct << i;
		/* As in tmsg_nics_register(), only the first NIC takes atomics. */
		piece.access &= ~IBV_ACCESS_REMOTE_ATOMIC;
	}
	return 0;
}

int
tmsg_region_of_dmabuf(const struct verbs *verbs, struct tack_msg_dmabuf *memory,
		      const void *address, int access, struct region **region)
{
	const struct tack_topo_dmabuf piece = { memory->fd, access, memory->offset,
						(uintptr_t)address, memory->size };
	struct tack_topo_error why;
	struct tack_topo *topo;
	int error;

	*region = calloc(1, sizeof(**region));
	if (*region == NULL)
		return tmsg_fail_system(-ENOMEM, "cannot create a window");
	error = tack_topo_load(&topo, NULL, &why);
	if (error != 0)
		return tmsg_fail(error, "%s", why.text);
	error = register_with_all(verbs, topo, memory, piece, *region);
	tack_topo_free(topo);
	return error;
}
