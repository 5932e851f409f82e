/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * The replaced C library calls that concern network interfaces and netlink. Any thread may call.
 */
#include "preload.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

static struct function *
function_at_index(unsigned int index)
{
	unsigned int number = index - IFINDEX_BASE;

	if (number >= MAX_FUNCTIONS || !attached() || number >= state->settings.functions ||
	    state->function[number].removed || is_silent(&state->function[number]))
		return NULL;
	return &state->function[number];
}

static bool
is_route_socket(int fd)
{
	int domain = 0, protocol = -1;
	socklen_t size = sizeof(int);

	getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size);
	getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size);
	return domain == AF_NETLINK && protocol == NETLINK_ROUTE;
}

/* Only a privileged process may send to a netlink socket, so one of ours takes its place. */
static int
become_link_listener(int fd)
{
	int status_flags = fcntl(fd, F_GETFL);
	bool close_on_exec = (fcntl(fd, F_GETFD) & FD_CLOEXEC) != 0;
	int listener, error;

	device_lock();
	error = events_start();
	listener = error != 0 ? error : link_listener_open();
	device_unlock();
	if (listener < 0)
		return listener;
	if (dup3(listener, fd, close_on_exec ? O_CLOEXEC : 0) < 0 ||
	    fcntl(fd, F_SETFL, status_flags) != 0)
		error = -errno;
	close(listener);
	return error;
}

/* The kernel works on a copy, so the caller's request need not be aligned. */
static int
interface_ioctl(struct function *function, unsigned long request, void *argument)
{
	struct ifreq copy;
	int error;

	memcpy(&copy, argument, sizeof(copy));
	error = netdev_ioctl(function, request, &copy);
	if (memcmp((const char *)&copy, argument, sizeof(copy)) != 0)
		memcpy(argument, &copy, sizeof(copy));
	return error;
}

/* The C library's declarations name their parameters in its own reserved style. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

EXPORT int
ioctl(int fd, unsigned long request, ...)
{
	struct context *context = context_of(fd);
	struct function *function = NULL;
	va_list arguments;
	void *argument;

	va_start(arguments, request);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	if (context != NULL && (uint32_t)request == RDMA_VERBS_IOCTL)
		return result(uverbs_ioctl(context, argument));
	if (request >= SIOCGIFFLAGS && request <= SIOCETHTOOL && argument != NULL)
		function = function_with_interface(argument);
	if (function != NULL)
		return result(interface_ioctl(function, request, argument));
	return REAL(ioctl)(fd, request, argument);
}

EXPORT int
socket(int domain, int type, int protocol)
{
	int fd;

	/* If RDMA netlink answers, libibverbs never looks in sysfs. */
	if (domain == AF_NETLINK && protocol == NETLINK_RDMA)
		return result(-EPROTONOSUPPORT);
	fd = REAL(socket)(domain, type, protocol);
	/* A packet socket that only holds memberships needs none of the real privilege. */
	if (fd < 0 && domain == AF_PACKET && protocol == 0 && attached() &&
	    !state->settings.no_net_raw)
		fd = REAL(socket)(AF_UNIX, SOCK_DGRAM | (type & SOCK_CLOEXEC), 0);
	return fd;
}

EXPORT int
setsockopt(int fd, int level, int option, const void *value, socklen_t size)
{
	const struct packet_mreq *request = value;
	const struct function *function = NULL;

	if (level == SOL_PACKET && option == PACKET_ADD_MEMBERSHIP && size >= sizeof(*request))
		function = function_at_index(request->mr_ifindex);
	if (function != NULL)
		return result(membership_add(fd, function, request));
	return REAL(setsockopt)(fd, level, option, value, size);
}

EXPORT int
bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
	const struct sockaddr_nl *netlink = (const void *)address.__sockaddr__;

	if (size >= sizeof(*netlink) && netlink->nl_family == AF_NETLINK &&
	    (netlink->nl_groups & RTMGRP_LINK) != 0 && is_route_socket(fd) && attached())
		return result(become_link_listener(fd));
	return REAL(bind)(fd, address, size);
}

EXPORT unsigned int
if_nametoindex(const char *name)
{
	const struct function *function = function_with_interface(name);

	if (function == NULL || function->removed)
		return REAL(if_nametoindex)(name);
	return IFINDEX_BASE + function->number;
}

EXPORT char *
if_indextoname(unsigned int index, char name[IF_NAMESIZE])
{
	const struct function *function = function_at_index(index);

	if (function == NULL)
		return REAL(if_indextoname)(index, name);
	memcpy(name, function->interface, IF_NAMESIZE);
	return name;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
