/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Gets an hwloc topology from this machine or from a file. No state. */

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <sys/eventfd.h>

#include "topo_private.h"

#define MAX_FILE_MIB 64
#define SPARE_DESCRIPTORS 6

int
tack_topo_check_descriptors(struct tack_topo_error *error)
{
	int spare[SPARE_DESCRIPTORS], count = 0, ret = 0;

	while (count < SPARE_DESCRIPTORS && (spare[count] = eventfd(0, EFD_CLOEXEC)) >= 0)
		count++;
	if (count < SPARE_DESCRIPTORS)
		ret = TOPO_FAIL(error, errno, "cannot look for devices: %s%s", strerror(errno),
				errno == EMFILE ? "; raise ulimit -n" : "");
	while (count > 0)
		close(spare[--count]);
	return ret;
}

static int
prepare(hwloc_topology_t *hwloc, struct tack_topo_error *error)
{
	if (hwloc_topology_init(hwloc) != 0)
		return TOPO_FAIL(error, ENOMEM, "out of memory");
	/* Any PCI device can be an anchor, and a cpuset must not hide a node. */
	hwloc_topology_set_io_types_filter(*hwloc, HWLOC_TYPE_FILTER_KEEP_ALL);
	hwloc_topology_set_flags(*hwloc, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED |
						 HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
	return 0;
}

static int
read_machine(hwloc_topology_t hwloc, struct tack_topo_error *error)
{
	/* These start GPU runtimes or contact displays, and add nothing that is used here. */
	static const char *const unwanted[] = {
		"cuda", "gl", "levelzero", "nvml", "opencl", "rsmi"
	};
	int ret = tack_topo_check_descriptors(error);

	if (ret != 0)
		return ret;
	for (size_t i = 0; i < sizeof(unwanted) / sizeof(unwanted[0]); i++)
		hwloc_topology_set_components(hwloc, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
					      unwanted[i]);
	if (hwloc_topology_load(hwloc) != 0)
		return TOPO_FAIL(error, EIO, "hwloc cannot read this machine: %s", strerror(errno));
	return 0;
}

/* Returns the length; the text ends with a zero. A pipe has no size, so the buffer is the limit. */
static int
read_text(const char *path, char **text, struct tack_topo_error *error)
{
	const size_t most = (size_t)MAX_FILE_MIB << 20;
	FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
	size_t length = 0;
	int failure;

	if (file == NULL)
		return TOPO_FAIL(error, errno, "cannot open %.160s: %s", path, strerror(errno));
	*text = calloc(1, most + 2);
	if (*text != NULL)
		length = fread(*text, 1, most + 1, file);
	failure = *text == NULL || ferror(file) ? errno : 0;
	if (file != stdin)
		fclose(file);
	if (failure != 0)
		return TOPO_FAIL(error, failure, "cannot read %.160s: %s", path, strerror(failure));
	if (length > most)
		return TOPO_FAIL(error, EFBIG, "%.160s is over %d MiB, too large for a topology",
				 path, MAX_FILE_MIB);
	return length;
}

static const char *
explain_refusal(const char *text, size_t length)
{
	if (length == 0)
		return "it is empty";
	if (strncmp(text, "\x1f\x8b", 2) == 0)
		return "it is compressed";
	if (strncmp(text, "\xff\xfe", 2) == 0 || strncmp(text, "\xfe\xff", 2) == 0)
		return "it is in UTF-16; save it as UTF-8";
	if (strstr(text, "<topology") == NULL)
		return "write one with 'lstopo FILE.xml'";
	if (strstr(text, "<topology version=\"3") != NULL)
		return "it is in format 3; write it with 'lstopo --export-xml-flags v2'";
	if (strstr(text, "</topology>") == NULL)
		return "it is cut short";
	if (strstr(text, "<!--") != NULL)
		return "perhaps for its comments, which hwloc reads only with its libxml2 plugin";
	return "hwloc refuses it; HWLOC_XML_VERBOSE=1 shows why";
}

/* Without its libxml2 plugin, hwloc knows only Unix's line ends. Returns the new length. */
static size_t
unify_line_ends(char *text, size_t length)
{
	size_t kept = 0;

	for (size_t i = 0; i < length; i++) {
		if (text[i] != '\r')
			text[kept++] = text[i];
		else if (text[i + 1] != '\n')
			text[kept++] = '\n';
	}
	text[kept] = '\0';
	return kept;
}

static int
parse_text(hwloc_topology_t hwloc, char *text, size_t length)
{
	/* Editors add these, and XML allows no space before its declaration. */
	size_t skip = strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;

	length = unify_line_ends(text, length);
	skip += strspn(text + skip, " \t\n");
	if (hwloc_topology_set_xmlbuffer(hwloc, text + skip, length - skip + 1) != 0)
		return -1;
	return hwloc_topology_load(hwloc);
}

static int
read_file(hwloc_topology_t hwloc, const char *path, struct tack_topo_error *error)
{
	char *text = NULL;
	int ret = read_text(path, &text, error);

	if (ret >= 0 && text != NULL && parse_text(hwloc, text, ret) != 0)
		ret = TOPO_FAIL(error, EINVAL, "%.140s is not an hwloc XML topology: %s", path,
				explain_refusal(text, ret));
	free(text);
	return ret < 0 ? ret : 0;
}

int
topo_read(hwloc_topology_t *hwloc, const char *path, struct tack_topo_error *error)
{
	int ret = prepare(hwloc, error);

	if (ret != 0)
		return ret;
	return path == NULL ? read_machine(*hwloc, error) : read_file(*hwloc, path, error);
}
