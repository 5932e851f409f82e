/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The eventfd that calls EAL's interrupt thread. One serves every port of the process. */

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "tack_notify.h"
#include "tack_stats.h"

/* Changes only while the process has no port. */
static int doorbell_fd = -1;

int
tack_notify_open(void)
{
	doorbell_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	return doorbell_fd >= 0 ? doorbell_fd : -errno;
}

void
tack_notify_close(void)
{
	close(doorbell_fd);
	doorbell_fd = -1;
}

void
tack_notify_ring(void)
{
	eventfd_write(doorbell_fd, 1);
}

void
tack_notify_clear(void)
{
	eventfd_t rings;

	eventfd_read(doorbell_fd, &rings);
}

void
tack_port_notify(struct tack_port *port, enum tack_event event)
{
	if ((atomic_load(&port->events) & event) == 0 &&
	    (atomic_fetch_or(&port->events, event) & event) == 0)
		tack_notify_ring();
}
