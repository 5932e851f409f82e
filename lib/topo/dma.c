/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Multi-path DMA. A ConnectX can have a second PCI device, for data alone, beside a GPU. Its calls
 * came with rdma-core 54, so they are looked up at run time. No state.
 */

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <string.h>

#include <infiniband/verbs.h>

#include "topo_private.h"

#define PROVIDER "libmlx5.so.1"
#define PATH_CALL "mlx5dv_get_data_direct_sysfs_path"
#define REGISTER_CALL "mlx5dv_reg_dmabuf_mr"
#define ACCESS_DATA_DIRECT 1 /* MLX5DV_REG_DMABUF_ACCESS_DATA_DIRECT */

struct provider {
	int (*get_path)(struct ibv_context *context, char *path, size_t size);
	struct ibv_mr *(*reg_dmabuf)(struct ibv_pd *pd, uint64_t offset, size_t length,
				     uint64_t iova, int fd, int access, int mlx5_access);
};

static __attribute__((format(printf, 3, 4))) void
decide(struct tack_topo_dma *dma, bool data_direct, const char *format, ...)
{
	va_list arguments;

	dma->data_direct = data_direct;
	va_start(arguments, format);
	vsnprintf(dma->reason, sizeof(dma->reason), format, arguments);
	va_end(arguments);
}

/* An open ConnectX keeps its provider loaded, so there is never a need to load it. */
static bool
find_provider(struct provider *provider, struct tack_topo_dma *dma)
{
	void *library = dlopen(PROVIDER, RTLD_LAZY | RTLD_NOLOAD);

	if (library == NULL) {
		decide(dma, false, "data-direct needs a ConnectX, and " PROVIDER " is not loaded");
		return false;
	}
	provider->get_path = dlsym(library, PATH_CALL);
	provider->reg_dmabuf = dlsym(library, REGISTER_CALL);
	dlclose(library);
	if (provider->get_path != NULL && provider->reg_dmabuf != NULL)
		return true;
	decide(dma, false, "data-direct needs rdma-core 54: " PROVIDER " lacks %s",
	       provider->get_path == NULL ? PATH_CALL : REGISTER_CALL);
	return false;
}

static hwloc_obj_t
find_data_direct(const struct tack_topo *topo, struct ibv_context *context,
		 struct tack_topo_dma *dma)
{
	char path[PATH_MAX] = "", name[TACK_TOPO_NAME_SIZE];
	struct provider provider;
	hwloc_obj_t device;
	int failure;

	if (!find_provider(&provider, dma))
		return NULL;
	failure = provider.get_path(context, path, sizeof(path) - 1);
	if (failure == ENODEV) {
		decide(dma, false, "the NIC has no data-direct device");
		return NULL;
	}
	if (failure != 0) {
		decide(dma, false, "data-direct needs a ConnectX and Linux 6.12: %s",
		       strerror(failure));
		return NULL;
	}
	topo_copy_name(name, sizeof(name), basename(path));
	device = topo_find_pci(topo, name);
	if (device == NULL)
		decide(dma, false, "the data-direct device '%s' is not in the topology", name);
	return device;
}

int
tack_topo_dma_choose(const struct tack_topo *topo, struct ibv_context *context,
		     const struct tack_topo_anchor *memory, struct tack_topo_dma *dma)
{
	int nic = tack_topo_find_nic(topo, context->device->name);
	struct topo_position anchor, second;
	struct tack_topo_error error;
	struct topo_gap own, direct;
	char pci[TACK_TOPO_PCI_SIZE];
	hwloc_obj_t device;

	if (nic < 0) {
		decide(dma, false, "the NIC is not in the topology");
		return nic;
	}
	if (memory != NULL && topo_locate_anchor(topo, memory, &anchor, &error) != 0) {
		decide(dma, false, "%s", error.text);
		return -ENOENT;
	}
	device = find_data_direct(topo, context, dma);
	if (device == NULL)
		return 0;
	topo_locate_object(topo, device, &second);
	topo_pci_address(device, pci);
	if (memory == NULL) {
		decide(dma, true, "the NIC has the data-direct device %s", pci);
		return 0;
	}
	own = topo_measure(topo, &anchor, &topo->nics[nic].position);
	direct = topo_measure(topo, &anchor, &second);
	decide(dma, topo_compare_gaps(&direct, &own) < 0,
	       "the data-direct device %s is at %s, the NIC's own function at %s", pci,
	       tack_topo_level_name(direct.level), tack_topo_level_name(own.level));
	return 0;
}

struct ibv_mr *
tack_topo_dma_register(struct ibv_pd *pd, const struct tack_topo_dmabuf *memory,
		       struct tack_topo_dma *dma)
{
	struct provider provider;

	if (dma->data_direct && find_provider(&provider, dma)) {
		struct ibv_mr *region =
			provider.reg_dmabuf(pd, memory->offset, memory->length, memory->iova,
					    memory->fd, memory->access, ACCESS_DATA_DIRECT);

		if (region != NULL)
			return region;
		decide(dma, false, "the data-direct registration failed: %s", strerror(errno));
	}
	return ibv_reg_dmabuf_mr(pd, memory->offset, memory->length, memory->iova, memory->fd,
				 memory->access);
}
