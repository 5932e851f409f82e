/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Device contexts, and which file descriptors stand for them. Any thread may call. The table is
 * read without the lock, since every close(), read() and write() of the process consults it.
 */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernel.h"

#define MAX_DESCRIPTORS 65536

static struct context *_Atomic context_at[MAX_DESCRIPTORS];
static atomic_bool events_at[MAX_DESCRIPTORS];
static atomic_int channel_end_at[MAX_DESCRIPTORS]; /* our end of a completion channel, plus one */

static bool
in_table(int fd)
{
	return fd >= 0 && fd < MAX_DESCRIPTORS;
}

struct context *
context_of(int fd)
{
	return in_table(fd) ? context_at[fd] : NULL;
}

bool
is_event_descriptor(int fd)
{
	return in_table(fd) && events_at[fd];
}

/* A forked child starts afresh: it has no device thread, and the lock may have been taken. */
static void
forget_all(void)
{
	for (int fd = 0; fd < MAX_DESCRIPTORS; fd++)
		if (context_at[fd] != NULL)
			context_at[fd] = NULL;
	objects_forget();
	events_forget();
}

static void
watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_all);
}

static int
context_start(struct context *context, int fd)
{
	struct stat status;
	int error;

	if (!in_table(fd))
		return -EMFILE;
	if (ftruncate(fd, UAR_FILE_SIZE) != 0 || fstat(fd, &status) != 0)
		return -errno;
	context->uar_inode = status.st_ino;
	context->uar = mmap(NULL, UAR_FILE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (context->uar == MAP_FAILED)
		return -errno;
	device_lock();
	error = events_start();
	if (error == 0)
		LIST_INSERT_HEAD(&contexts, context, entry);
	device_unlock();
	if (error != 0)
		munmap(context->uar, UAR_FILE_SIZE);
	return error;
}

/* Returns the command descriptor. It is a memfd, so mmap() of a doorbell page needs no help. */
int
context_open(struct function *function)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct context *context;
	int fd, error;

	if (function->removed)
		return -ENODEV;
	pthread_once(&once, watch_forks);
	context = malloc(sizeof(*context));
	if (context == NULL)
		return -ENOMEM;
	*context = (struct context){ .function = function, .descriptors = 1, .events = -1 };
	fd = memfd_create("cxsim-uar", MFD_CLOEXEC);
	error = context_start(context, fd);
	if (error != 0) {
		close(fd);
		free(context);
		return error;
	}
	context_at[fd] = context;
	return fd;
}

/* Returns the driver's end. */
static int
event_socket_open(int *our_end)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
		return -errno;
	if (!in_table(ends[0])) {
		close(ends[0]);
		close(ends[1]);
		return -EMFILE;
	}
	events_at[ends[0]] = true;
	*our_end = ends[1];
	return ends[0];
}

/* Events go to the first descriptor, as in the kernel; an importer's stays silent. */
int
context_open_events(struct context *context)
{
	int fd;

	if (context->events < 0)
		return event_socket_open(&context->events);
	fd = eventfd(0, EFD_CLOEXEC);
	return fd >= 0 ? fd : -errno;
}

int
channel_open(void)
{
	int our_end = -1, fd = event_socket_open(&our_end);

	if (fd >= 0)
		channel_end_at[fd] = our_end + 1;
	return fd;
}

/* A copy of our end, for a CQ; -1 if this is no channel. */
int
channel_join(int fd)
{
	if (!in_table(fd) || channel_end_at[fd] == 0)
		return -1;
	return fcntl(channel_end_at[fd] - 1, F_DUPFD_CLOEXEC, 0);
}

void
descriptor_copied(int fd, int copy)
{
	struct context *context = context_of(fd);

	if (context == NULL || !in_table(copy))
		return;
	device_lock();
	context->descriptors++;
	context_at[copy] = context;
	device_unlock();
}

void
descriptor_closed(int fd)
{
	struct context *context = context_of(fd);
	bool last;

	if (is_event_descriptor(fd)) {
		int our_end = atomic_exchange(&channel_end_at[fd], 0) - 1;

		events_at[fd] = false;
		if (our_end >= 0)
			close(our_end);
	}
	if (context == NULL)
		return;
	device_lock();
	context_at[fd] = NULL;
	last = --context->descriptors == 0;
	if (last) {
		objects_release(context);
		LIST_REMOVE(context, entry);
	}
	device_unlock();
	if (!last)
		return;
	if (context->events >= 0)
		close(context->events);
	munmap(context->uar, UAR_FILE_SIZE);
	free(context);
}
