/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * The temporary folder: the shared state, and the part of sysfs that libibverbs and drivers read.
 */
#include <err.h>
#include <errno.h>
#include <ftw.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launcher.h"

#define PCI_RESOURCES 6

/* Where relative paths start while a function's files are written. */
static char folder[128];

/* The result lasts until the next call. */
const char *
tree_path(const char *format, ...)
{
	static char path[PATH_MAX];
	int length = snprintf(path, sizeof(path), "%s/%s", state->tree, folder);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(path + length, sizeof(path) - length, format, arguments);
	va_end(arguments);
	return path;
}

static const char *
with_parents(const char *relative)
{
	char *path = (char *)tree_path("%s", relative);

	for (char *at = path + strlen(state->tree); (at = strchr(at + 1, '/')) != NULL; *at = '/') {
		*at = '\0';
		if (mkdir(path, 0755) != 0 && errno != EEXIST)
			err(EXIT_CXSIM, "%s", path);
	}
	return path;
}

FILE *
tree_open(const char *path)
{
	FILE *file = fopen(with_parents(path), "we");

	if (file == NULL)
		err(EXIT_CXSIM, "%s", tree_path("%s", path));
	return file;
}

void
tree_close(FILE *file)
{
	if (ferror(file) != 0 || fclose(file) != 0)
		err(EXIT_CXSIM, "cannot write in %s", state->tree);
}

void
tree_link(const char *path, const char *target)
{
	if (symlink(target, with_parents(path)) != 0)
		err(EXIT_CXSIM, "%s", tree_path("%s", path));
}

static __attribute__((format(printf, 2, 3))) void
put(const char *path, const char *format, ...)
{
	FILE *file = tree_open(path);
	va_list arguments;

	va_start(arguments, format);
	vfprintf(file, format, arguments);
	va_end(arguments);
	fputc('\n', file);
	tree_close(file);
}

static void
pci_fill(const struct function *function, const char *address)
{
	FILE *resources;

	snprintf(folder, sizeof(folder), "sys/bus/pci/devices/%s/", address);
	put("modalias", "pci:v%08Xd%08Xsv%08Xsd00000007bc02sc00i00", VENDOR_ID, device_id(),
	    VENDOR_ID);
	put("vendor", "%#x", VENDOR_ID);
	put("device", "%#x", device_id());
	put("subsystem_vendor", "%#x", VENDOR_ID);
	put("subsystem_device", "0x0007");
	put("class", "0x020000");
	put("numa_node", "%d", function->node);
	put("uevent", "DRIVER=mlx5_core\nPCI_SLOT_NAME=%s", address);
	tree_link("driver", "../../drivers/mlx5_core");
	resources = tree_open("resource");
	for (int i = 0; i < PCI_RESOURCES; i++)
		fputs("0x0 0x0 0x0\n", resources);
	tree_close(resources);
}

/* Makes a function's folder of one class, linked as in sysfs, and enters it. */
static void
class_enter(const char *address, const char *class, const char *prefix, int number)
{
	char link[64], target[128];

	folder[0] = '\0';
	snprintf(link, sizeof(link), "sys/class/%s/%s%d", class, prefix, number);
	snprintf(target, sizeof(target), "../../bus/pci/devices/%s/%s/%s%d", address, class, prefix,
		 number);
	tree_link(link, target);
	snprintf(folder, sizeof(folder), "sys/%s/", target + strlen("../../"));
	snprintf(target, sizeof(target), "../../../%s", address);
	tree_link("device", target);
}

static void
interface_fill(const char *address, int n)
{
	class_enter(address, "net", NETDEV_PREFIX, n);
	put("dev_port", "0");
	tree_close(tree_open("ifalias"));
	put("ifindex", "%d", IFINDEX_BASE + n);
	put("address", "%02x:%02x:%02x:%02x:%02x:%02x", MAC_PREFIX, n);
}

static void
addresses_fill(const struct function *function)
{
	put("ports/1/gids/0", "fe80:0000:0000:0000:" GUID_FORMAT, function->number);
	put("ports/1/gid_attrs/types/0", function->infiniband ? "IB/RoCE v1" : "RoCE v2");
	if (!function->infiniband)
		put("ports/1/gid_attrs/ndevs/0", NETDEV_PREFIX "%d", primary_of(function));
	put("ports/1/pkeys/0", "0xffff");
	put("ports/1/state", "4: ACTIVE");
	put("ports/1/rate", "100 Gb/sec (4X EDR)");
}

static void
function_fill(const struct function *function)
{
	int n = function->number;
	char address[24];

	snprintf(address, sizeof(address), PCI_ADDRESS_FORMAT, PCI_ADDRESS(function));
	pci_fill(function, address);

	class_enter(address, "infiniband_verbs", "uverbs", n);
	put("ibdev", "mlx5_%d", n);
	put("dev", "%d:%d", UVERBS_MAJOR, UVERBS_MINOR_BASE + n);
	put("abi_version", "1");

	class_enter(address, "infiniband", "mlx5_", n);
	put("node_type", "1: CA");
	put("node_guid", GUID_FORMAT, n);
	put("sys_image_guid", GUID_FORMAT, image_of(function));
	put("ports/1/link_layer", function->infiniband ? "InfiniBand" : "Ethernet");
	put("ports/1/hw_counters/out_of_buffer", "0");
	if (state->settings.rdma)
		addresses_fill(function);

	if (!is_silent(function))
		interface_fill(address, n);
	folder[0] = '\0';
}

/* The cables are empty, so they stay holes in the file. */
static void
state_save(void)
{
	FILE *file = tree_open("state");

	fwrite(state, offsetof(struct state, function), 1, file);
	for (int i = 0; i < MAX_FUNCTIONS; i++) {
		fseek(file, (char *)&state->function[i] - (char *)state, SEEK_SET);
		fwrite(&state->function[i], offsetof(struct function, inbound), 1, file);
	}
	if (ftruncate(fileno(file), sizeof(*state)) != 0)
		err(EXIT_CXSIM, "%s", tree_path("state"));
	tree_close(file);
}

void
tree_fill(void)
{
	put("sys/class/infiniband_verbs/abi_version", "6");
	with_parents("sys/bus/pci/drivers/mlx5_core/");
	for (uint32_t i = 0; i < state->settings.functions; i++)
		function_fill(&state->function[i]);
	state_save();
}

void
tree_rename(const struct function *function, const char *name)
{
	char target[128], link[64], *old;
	int length = snprintf(target, sizeof(target),
			      "../../bus/pci/devices/" PCI_ADDRESS_FORMAT "/net/",
			      PCI_ADDRESS(function));

	old = strdupa(tree_path("sys/class/net/%s%s", target, function->interface));
	snprintf(target + length, sizeof(target) - length, "%s", name);
	snprintf(link, sizeof(link), "sys/class/net/%s", name);
	tree_link(link, target);
	if (rename(old, tree_path("sys/class/net/%s", target)) != 0)
		err(EXIT_CXSIM, "%s", old);
	unlink(tree_path("sys/class/net/%s", function->interface));
}

static int
remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status;
	(void)type;
	(void)walk;
	remove(path);
	return 0;
}

void
tree_remove(void)
{
	nftw(state->tree, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}
