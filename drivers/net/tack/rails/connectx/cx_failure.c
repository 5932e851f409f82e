/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Says why the kernel, the card or EAL refused something. Any control thread. */

#include <stdio.h>
#include <string.h>

#include <sys/resource.h>

#include "cx_device.h"
#include "memory.h"

/* Verbs takes rings from cx_alloc, and then reports its failure as it does the kernel's. */
static _Thread_local bool heap_is_full;

void *
cx_alloc(size_t size, size_t align, int node)
{
	void *memory = tack_alloc_on_node(size, align, node);

	heap_is_full |= memory == NULL && size > 0; /* verbs asks for an empty ring too */
	return memory;
}

const char *
cx_remedy(int error)
{
	if (error == -EPERM || error == -EACCES)
		return "; run as root, or with CAP_NET_RAW and access to /dev/infiniband";
	return error == -EMFILE ? "; raise ulimit -n" : "";
}

static int
report(const char *name, const char *what, int error, const char *remedy)
{
	TACK_LOG(ERR, "%s: cannot %s: %s%s", name, what, strerror(-error), remedy);
	return error;
}

int
cx_failed(const char *name, const char *what, int error)
{
	return report(name, what, error, cx_remedy(error));
}

void
cx_locking_remedy(int error, char remedy[CX_REMEDY_SIZE])
{
	struct rlimit locked;

	snprintf(remedy, CX_REMEDY_SIZE, "%s", cx_remedy(error));
	if (error == -ENOMEM && getrlimit(RLIMIT_MEMLOCK, &locked) == 0 &&
	    locked.rlim_cur != RLIM_INFINITY)
		snprintf(remedy, CX_REMEDY_SIZE,
			 "; locked memory is limited to %ju KB: raise it with ulimit -l",
			 (uintmax_t)locked.rlim_cur / 1024);
}

int
cx_refused(const char *name, const char *what, int error)
{
	char remedy[CX_REMEDY_SIZE];

	if (heap_is_full) {
		heap_is_full = false;
		return report(
			name, what, -ENOMEM,
			"; EAL's heap is full: give it more memory, or use fewer descriptors");
	}
	cx_locking_remedy(error, remedy);
	return report(name, what, error, remedy);
}
