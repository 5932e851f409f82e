/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Memory that is a dma-buf, and the data-direct device. These methods exist only as ioctls. They
 * run with the lock held. Any file that can be mapped stands for a dma-buf.
 */
#include <errno.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernel.h"

/* Newer than Debian 12's headers. Each is the first of the driver's own for its method. */
#define ATTRIBUTE_DRIVER_ACCESS (1u << UVERBS_ID_NS_SHIFT)
#define ATTRIBUTE_PATH (1u << UVERBS_ID_NS_SHIFT)
#define ACCESS_DATA_DIRECT 1

/* One that is left out is 0. */
static uint64_t
input(struct ib_uverbs_ioctl_hdr *header, uint16_t id)
{
	const struct ib_uverbs_attr *found = method_attribute(header, id);

	if (found == NULL)
		return 0;
	return found->len == sizeof(uint32_t) ? (uint32_t)found->data : found->data;
}

static int
output(struct ib_uverbs_ioctl_hdr *header, uint16_t id, const void *value, size_t size)
{
	struct ib_uverbs_attr *found = method_attribute(header, id);

	if (found == NULL || found->len < size)
		return -ENOSPC;
	memcpy((void *)(uintptr_t)found->data, value, size);
	found->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
	return 0;
}

/* The card gets a mapping of its own, so the program's addresses need not be readable. */
static int
map_for_card(struct memory *memory, int fd, uint64_t offset)
{
	struct stat status;
	uint8_t *mapping;

	if (fstat(fd, &status) != 0)
		return -errno;
	if (offset > (uint64_t)status.st_size || memory->length > status.st_size - offset)
		return -EINVAL;
	memory->mapped = offset + memory->length;
	mapping = mmap(NULL, memory->mapped, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (mapping == MAP_FAILED)
		return -EINVAL;
	memory->start = mapping + offset;
	return 0;
}

int
reg_dmabuf_mr(struct context *context, struct ib_uverbs_ioctl_hdr *header)
{
	uint64_t offset = input(header, UVERBS_ATTR_REG_DMABUF_MR_OFFSET);
	uint64_t page = sysconf(_SC_PAGESIZE);
	bool direct = (input(header, ATTRIBUTE_DRIVER_ACCESS) & ACCESS_DATA_DIRECT) != 0;
	struct object *mr, draft = {
		.kind = KIND_MR,
		.context = context,
		.pd = object_find(context, input(header, UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE),
				  KIND_PD),
		.memory = { .length = input(header, UVERBS_ATTR_REG_DMABUF_MR_LENGTH),
			    .iova = input(header, UVERBS_ATTR_REG_DMABUF_MR_IOVA),
			    .access = input(header, UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS) },
	};
	int error;

	if (draft.pd == NULL || draft.memory.length == 0 ||
	    (offset ^ draft.memory.iova) % page != 0 || (direct && !state->settings.data_direct))
		return -EINVAL;
	if (direct && draft.memory.iova % page != 0)
		return -EOPNOTSUPP;
	error = map_for_card(&draft.memory, (int)input(header, UVERBS_ATTR_REG_DMABUF_MR_FD),
			     offset);
	if (error != 0)
		return error;
	error = region_create(&draft, &mr);
	if (error != 0) {
		dmabuf_release(&draft.memory);
		return error;
	}
	context->function->count.dmabuf_regions++;
	context->function->count.direct_regions += direct;
	method_attribute(header, UVERBS_ATTR_REG_DMABUF_MR_HANDLE)->data = mr->handle;
	output(header, UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, &mr->memory.key, sizeof(uint32_t));
	return output(header, UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY, &mr->memory.key,
		      sizeof(uint32_t));
}

int
get_data_direct_path(struct context *context, struct ib_uverbs_ioctl_hdr *header)
{
	char path[64];

	(void)context;
	if (!state->settings.data_direct)
		return -ENODEV;
	snprintf(path, sizeof(path), "/devices/pci0000:%02x/0000:%02x:00.0", GPU_BUS, DIRECT_BUS);
	return output(header, ATTRIBUTE_PATH, path, strlen(path) + 1);
}
