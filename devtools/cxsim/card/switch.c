/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * The card's switch, which sends a virtual function only what its interface has asked for. It knows
 * the requests of this process's packet sockets.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "model.h"

#define MAX_SOCKETS 65536
#define GROUP_BIT 0x01

struct membership {
	LIST_ENTRY(membership) entry;
	const struct function *function;
	struct packet_mreq request;
	int fd;
};

static LIST_HEAD(, membership) memberships;
/* Read without the lock, by every close(). A forked child may have inherited the lock taken. */
static atomic_int process_at[MAX_SOCKETS];

int
membership_add(int fd, const struct function *function, const struct packet_mreq *request)
{
	struct membership *membership;

	if (fd < 0 || fd >= MAX_SOCKETS)
		return -EBADF;
	membership = malloc(sizeof(*membership));
	if (membership == NULL)
		return -ENOBUFS;
	*membership = (struct membership){ .function = function, .request = *request, .fd = fd };
	process_at[fd] = getpid();
	device_lock();
	LIST_INSERT_HEAD(&memberships, membership, entry);
	device_unlock();
	return 0;
}

void
memberships_drop(int fd)
{
	struct membership *next;

	if (fd < 0 || fd >= MAX_SOCKETS || process_at[fd] == 0 ||
	    atomic_exchange(&process_at[fd], 0) != getpid())
		return;
	device_lock();
	for (struct membership *at = LIST_FIRST(&memberships); at != NULL; at = next) {
		next = LIST_NEXT(at, entry);
		if (at->fd == fd) {
			LIST_REMOVE(at, entry);
			free(at);
		}
	}
	device_unlock();
}

static bool
asks_for(const struct packet_mreq *request, const uint8_t *destination)
{
	if (request->mr_type == PACKET_MR_PROMISC)
		return true;
	if (request->mr_type == PACKET_MR_ALLMULTI)
		return (destination[0] & GROUP_BIT) != 0;
	return memcmp(request->mr_address, destination, ETH_ALEN) == 0;
}

bool
switch_passes(const struct function *function, const uint8_t *destination)
{
	const uint8_t own[ETH_ALEN] = { MAC_PREFIX, (uint8_t)function->number };
	const struct membership *membership;

	if (!function->behind_switch || (function->flags & IFF_PROMISC) != 0 ||
	    memcmp(destination, own, ETH_ALEN) == 0 ||
	    memcmp(destination, "\xff\xff\xff\xff\xff\xff", ETH_ALEN) == 0)
		return true;
	LIST_FOREACH(membership, &memberships, entry)
		if (membership->function == function && asks_for(&membership->request, destination))
			return true;
	return false;
}
