/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * The replaced C library calls that take a path or a descriptor. They make the device nodes appear,
 * and lead fixed sysfs paths into cxsim's tree. Any thread may call.
 */
#include "preload.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define NODE_PREFIX "/dev/infiniband/uverbs"
#define REDIRECTED(path) redirect(path, (char[PATH_MAX]){ "" })

static void
attach(void)
{
	const char *path = getenv(STATE_VARIABLE);
	int saved = errno;

	if (path != NULL)
		state_attach(path);
	errno = saved;
}

bool
attached(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, attach);
	return state != NULL;
}

static bool
starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

struct function *
function_after(const char *text, const char *prefix, const char **rest)
{
	unsigned int number;

	if (!starts_with(text, prefix) || !attached())
		return NULL;
	number = text[strlen(prefix)] - '0';
	if (number >= state->settings.functions)
		return NULL;
	*rest = text + strlen(prefix) + 1;
	return &state->function[number];
}

struct function *
function_called(const char *name, const char *prefix)
{
	const char *rest;
	struct function *function = function_after(name, prefix, &rest);

	return function != NULL && *rest == '\0' ? function : NULL;
}

struct function *
function_with_interface(const char *name)
{
	size_t length = 0;

	while (length < IF_NAMESIZE && name[length] != '\0' && name[length] != '/')
		length++;
	for (uint32_t i = 0; attached() && i < state->settings.functions; i++)
		if (!is_silent(&state->function[i]) &&
		    strlen(state->function[i].interface) == length &&
		    strncmp(state->function[i].interface, name, length) == 0)
			return &state->function[i];
	return NULL;
}

static bool
is_modelled(const char *path)
{
	const char *rest;

	if (starts_with(path, "/sys/class/infiniband"))
		return attached();
	if (starts_with(path, "/sys/devices/system/node/node")) {
		/* Only which CPU is where: memory stays as it really is. */
		rest = strrchr(path, '/');
		return starts_with(rest, "/cpu") && rest[4] >= '0' && rest[4] <= '9' && attached();
	}
	if (starts_with(path, "/sys/class/net/"))
		return function_with_interface(path + strlen("/sys/class/net/")) != NULL;
	return function_after(path, "/sys/bus/pci/devices/0000:c", &rest) != NULL;
}

static const char *
redirect(const char *path, char *buffer)
{
	if (!starts_with(path, "/sys/") || !is_modelled(path))
		return path;
	snprintf(buffer, PATH_MAX, "%s%s", state->tree, path);
	return buffer;
}

static int
node_stat(const struct function *function, struct stat *status)
{
	*status = (struct stat){
		.st_mode = S_IFCHR | 0666,
		.st_rdev = makedev(UVERBS_MAJOR, UVERBS_MINOR_BASE + function->number),
	};
	return 0;
}

/* The C library's declarations name their parameters in its own reserved style. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

EXPORT int
open(const char *path, int flags, ...)
{
	struct function *function = function_called(path, NODE_PREFIX);
	va_list arguments;
	mode_t mode = 0;

	if (function != NULL)
		return result(context_open(function));
	va_start(arguments, flags);
	if ((flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE)
		mode = va_arg(arguments, mode_t);
	va_end(arguments);
	return REAL(open)(REDIRECTED(path), flags, mode);
}
ALSO(open64, open);

EXPORT FILE *
fopen(const char *path, const char *mode)
{
	return REAL(fopen)(REDIRECTED(path), mode);
}
ALSO(fopen64, fopen);

EXPORT DIR *
opendir(const char *path)
{
	return REAL(opendir)(REDIRECTED(path));
}

EXPORT int
access(const char *path, int mode)
{
	if (function_called(path, NODE_PREFIX) != NULL)
		return 0;
	return REAL(access)(REDIRECTED(path), mode);
}

EXPORT ssize_t
readlink(const char *path, char *target, size_t size)
{
	return REAL(readlink)(REDIRECTED(path), target, size);
}

EXPORT int
stat(const char *path, struct stat *status)
{
	const struct function *function = function_called(path, NODE_PREFIX);

	if (function != NULL)
		return node_stat(function, status);
	return REAL(stat)(REDIRECTED(path), status);
}
ALSO(stat64, stat);

EXPORT int
statx(int at, const char *path, int flags, unsigned int mask, struct statx *status)
{
	return REAL(statx)(at, REDIRECTED(path), flags, mask, status);
}

EXPORT int
fstat(int fd, struct stat *status)
{
	const struct context *context = context_of(fd);

	return context != NULL ? node_stat(context->function, status) : REAL(fstat)(fd, status);
}
ALSO(fstat64, fstat);

/* What a library built against glibc before 2.33 calls instead. */
int __xstat(int version, const char *path, struct stat *status);
int __fxstat(int version, int fd, struct stat *status);

EXPORT int
__xstat(int version, const char *path, struct stat *status)
{
	(void)version;
	return stat(path, status);
}

EXPORT int
__fxstat(int version, int fd, struct stat *status)
{
	(void)version;
	return fstat(fd, status);
}

EXPORT int
dup(int fd)
{
	int copy = REAL(dup)(fd);

	descriptor_copied(fd, copy);
	return copy;
}

EXPORT int
close(int fd)
{
	descriptor_closed(fd);
	memberships_drop(fd);
	return REAL(close)(fd);
}

EXPORT ssize_t
write(int fd, const void *bytes, size_t size)
{
	struct context *context = context_of(fd);

	if (context == NULL)
		return REAL(write)(fd, bytes, size);
	return result(uverbs_write(context, bytes, size)) == 0 ? (ssize_t)size : -1;
}

EXPORT ssize_t
read(int fd, void *bytes, size_t size)
{
	bool current;
	ssize_t got;

	do {
		got = REAL(read)(fd, bytes, size);
		if (got < 0 || !is_event_descriptor(fd))
			return got;
		/* After a removal the kernel gives EIO, where our socket gives end of file. */
		if (got == 0)
			return result(-EIO);
		device_lock();
		current = event_was_read(bytes, got);
		device_unlock();
	} while (!current);
	return got;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
