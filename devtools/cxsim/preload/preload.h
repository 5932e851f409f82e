/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * What the replaced C library calls share. Include it first: each call must keep its own name,
 * rather than become an inline check or its large-file twin.
 */
#ifndef CXSIM_PRELOAD_H
#define CXSIM_PRELOAD_H

#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <errno.h>

#include "kernel.h"

#define EXPORT __attribute__((visibility("default")))

/* The definition that ours hides. */
#define REAL(name)                                                                                 \
	({                                                                                         \
		static void *_Atomic real;                                                         \
		if (real == NULL)                                                                  \
			real = dlsym(RTLD_NEXT, #name);                                            \
		(__typeof__(name) *)real;                                                          \
	})

/* A second name for one of our functions; on a 64-bit host the large-file calls are the same. */
#define ALSO(alias, name) __asm__(".globl " #alias "\n.set " #alias ", " #name)

/* From a negative errno to the C library's convention. */
static inline int
result(int value)
{
	if (value >= 0)
		return value;
	errno = -value;
	return -1;
}

/* Maps the shared state on first use; false outside cxsim. */
bool attached(void);
/* The function whose number follows the prefix, or NULL. Sets `rest` to what comes after that. */
struct function *function_after(const char *text, const char *prefix, const char **rest);
/* The same, if nothing comes after. */
struct function *function_called(const char *name, const char *prefix);
/* The function whose interface has the name with which this text or path begins, or NULL. */
struct function *function_with_interface(const char *name);

#endif
