/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Asks the kernel: through route netlink whether the host uses an interface, and through sysfs. No
 * state.
 */

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <net/if.h>
#include <sys/socket.h>

#include <linux/rtnetlink.h>

#include "topo_private.h"

/* The kernel fills no more than 32 KiB at a time, unless one interface needs more. */
#define REPLY_SIZE (64 << 10)

struct survey {
	const char *name;
	uint32_t index; /* 0 until it is found */
	uint32_t lower; /* what it rests on, or its peer */
	const char *use;
};

/* An attribute behind a message's fixed part, or NULL. */
static const struct rtattr *
attribute(const struct nlmsghdr *message, size_t fixed_size, unsigned short type)
{
	const struct rtattr *at = (const void *)((const char *)message + NLMSG_SPACE(fixed_size));
	int left = (int)NLMSG_PAYLOAD(message, fixed_size);

	for (; RTA_OK(at, left); at = RTA_NEXT(at, left))
		if (at->rta_type == type)
			return at;
	return NULL;
}

static uint32_t
number(const struct nlmsghdr *message, size_t fixed_size, unsigned short type)
{
	const struct rtattr *found = attribute(message, fixed_size, type);

	return found != NULL ? *(const uint32_t *)RTA_DATA(found) : 0;
}

static void
visit_self(struct survey *survey, const struct nlmsghdr *message)
{
	const struct ifinfomsg *link = NLMSG_DATA(message);
	const struct rtattr *name = attribute(message, sizeof(*link), IFLA_IFNAME);

	if (name == NULL || strcmp(RTA_DATA(name), survey->name) != 0)
		return;
	survey->index = link->ifi_index;
	survey->lower = number(message, sizeof(*link), IFLA_LINK);
	if (number(message, sizeof(*link), IFLA_MASTER) != 0)
		survey->use = "is part of a bond or a bridge";
}

/* Every interface that is up gives itself an IPv6 address for its own link. */
static void
visit_address(struct survey *survey, const struct nlmsghdr *message)
{
	const struct ifaddrmsg *address = NLMSG_DATA(message);

	if (address->ifa_index == survey->index &&
	    (address->ifa_family != AF_INET6 || address->ifa_scope != RT_SCOPE_LINK))
		survey->use = "has an IP address";
}

static void
visit_upper(struct survey *survey, const struct nlmsghdr *message)
{
	const struct ifinfomsg *link = NLMSG_DATA(message);
	uint32_t index = link->ifi_index;

	if (number(message, sizeof(*link), IFLA_LINK) == survey->index && index != survey->index &&
	    index != survey->lower && attribute(message, sizeof(*link), IFLA_LINK_NETNSID) == NULL)
		survey->use = "carries a VLAN or another interface";
}

static bool
has_hop(const struct rtattr *hops, uint32_t index)
{
	const struct rtnexthop *hop = RTA_DATA(hops);
	int left = (int)RTA_PAYLOAD(hops);

	for (; left >= (int)sizeof(*hop) && RTNH_OK(hop, left); hop = RTNH_NEXT(hop)) {
		if ((uint32_t)hop->rtnh_ifindex == index)
			return true;
		left -= RTNH_ALIGN(hop->rtnh_len);
	}
	return false;
}

/* The kernel's own routes come with addresses, which have been judged. */
static void
visit_route(struct survey *survey, const struct nlmsghdr *message)
{
	const struct rtmsg *route = NLMSG_DATA(message);
	const struct rtattr *hops = attribute(message, sizeof(*route), RTA_MULTIPATH);

	if (route->rtm_protocol == RTPROT_KERNEL || route->rtm_table == RT_TABLE_LOCAL)
		return;
	if (number(message, sizeof(*route), RTA_OIF) == survey->index ||
	    (hops != NULL && has_hop(hops, survey->index)))
		survey->use = "carries a route";
}

static const struct question {
	uint16_t type;
	size_t fixed_size;
	void (*visit)(struct survey *survey, const struct nlmsghdr *message);
} questions[] = {
	{ RTM_GETLINK, sizeof(struct ifinfomsg), visit_self },
	{ RTM_GETADDR, sizeof(struct ifaddrmsg), visit_address },
	{ RTM_GETLINK, sizeof(struct ifinfomsg), visit_upper },
	{ RTM_GETROUTE, sizeof(struct rtmsg), visit_route },
};

/* Once a use is found the rest of the answer stays unread, so nothing more can be asked. */
static int
ask(int fd, const struct question *question, struct survey *survey, void *reply)
{
	const struct {
		struct nlmsghdr header;
		struct ifinfomsg any; /* the largest fixed part */
	} request = { .header = { .nlmsg_len = NLMSG_LENGTH(question->fixed_size),
				  .nlmsg_type = question->type,
				  .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP } };

	if (send(fd, &request, request.header.nlmsg_len, 0) < 0)
		return -errno;
	while (survey->use == NULL) {
		ssize_t left = TEMP_FAILURE_RETRY(recv(fd, reply, REPLY_SIZE, 0));

		if (left <= 0)
			return left < 0 ? -errno : -EIO;
		for (struct nlmsghdr *at = reply; NLMSG_OK(at, left); at = NLMSG_NEXT(at, left)) {
			/* Both begin with a negative errno, or 0. */
			if (at->nlmsg_type == NLMSG_DONE || at->nlmsg_type == NLMSG_ERROR)
				return *(const int *)NLMSG_DATA(at);
			question->visit(survey, at);
		}
	}
	return 0;
}

int
tack_topo_host_use(const char *netdev, struct tack_topo_error *error)
{
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	int ret = fd < 0 ? -errno : 0;
	struct survey survey = { .name = netdev };
	void *reply = malloc(REPLY_SIZE);

	if (reply == NULL)
		ret = -ENOMEM;
	for (size_t i = 0; ret == 0 && i < sizeof(questions) / sizeof(questions[0]); i++) {
		ret = ask(fd, &questions[i], &survey, reply);
		if (survey.index == 0 || survey.use != NULL)
			break;
	}
	free(reply);
	if (fd >= 0)
		close(fd);
	if (survey.use != NULL)
		return TOPO_FAIL(error, EBUSY, "the host uses %s, which %s", netdev, survey.use);
	if (ret != 0)
		return TOPO_FAIL(error, -ret, "cannot tell whether the host uses %s: %s", netdev,
				 strerror(-ret));
	return 0;
}

bool
tack_topo_read_line(const char *folder, const char *file, char *text, size_t size)
{
	char path[PATH_MAX];
	FILE *stream;
	bool found;

	if (snprintf(path, sizeof(path), "%s/%s", folder, file) >= (int)sizeof(path))
		return false;
	stream = fopen(path, "re");
	if (stream == NULL)
		return false;
	found = fgets(text, size, stream) != NULL;
	fclose(stream);
	return found;
}
