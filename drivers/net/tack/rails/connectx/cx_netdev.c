/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Address, MTU and link, through the kernel's network interface. One thread at a time. */

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <net/if.h>
#include <netpacket/packet.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <linux/ethtool.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>

#include <rte_string_fns.h>

#include <tack_shm.h>

#include "cx_device.h"

/* In switchdev mode a function also lists its representors, with names such as pf0vf1. */
bool
cx_netdev_is_representor(const char *verbs_path, const char *name)
{
	char file[PATH_MAX], text[32];

	snprintf(file, sizeof(file), "device/net/%s/phys_port_name", name);
	return tack_topo_read_line(verbs_path, file, text, sizeof(text)) &&
	       strstr(text, "pf") != NULL;
}

static int
find_name(struct cx_netdev *netdev)
{
	char folder[PATH_MAX];
	struct dirent *entry;
	DIR *list;

	snprintf(folder, sizeof(folder), "%s/device/net", netdev->verbs_path);
	list = opendir(folder);
	if (list == NULL)
		return -errno;
	while (netdev->name[0] == '\0' && (entry = readdir(list)) != NULL)
		if (entry->d_name[0] != '.' &&
		    !cx_netdev_is_representor(netdev->verbs_path, entry->d_name))
			rte_strscpy(netdev->name, entry->d_name, sizeof(netdev->name));
	closedir(list);
	return netdev->name[0] != '\0' ? 0 : -ENODEV;
}

static int
ask_by_name(const struct cx_netdev *netdev, unsigned long command, struct ifreq *request)
{
	memcpy(request->ifr_name, netdev->name, sizeof(netdev->name));
	return ioctl(netdev->socket, command, request) < 0 ? -errno : 0;
}

int
cx_netdev_open(struct cx_netdev *netdev, const char *verbs_path)
{
	struct ifreq request = { 0 };
	int ret;

	*netdev = (struct cx_netdev){ .verbs_path = verbs_path, .socket = -1 };
	ret = find_name(netdev);
	if (ret != 0)
		return ret;
	netdev->socket = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	ret = netdev->socket < 0 ? -errno : ask_by_name(netdev, SIOCGIFINDEX, &request);
	netdev->index = request.ifr_ifindex;
	return ret;
}

void
cx_netdev_close(struct cx_netdev *netdev)
{
	cx_close_fd(&netdev->socket);
}

/* The interface may have been renamed, and another may have its old name. */
static int
update_name(struct cx_netdev *netdev)
{
	struct ifreq request = { 0 };
	char name[IF_NAMESIZE] = "";

	if (ask_by_name(netdev, SIOCGIFINDEX, &request) == 0 &&
	    (unsigned int)request.ifr_ifindex == netdev->index)
		return 0;
	if (if_indextoname(netdev->index, name) == NULL)
		return errno == ENXIO ? -ENODEV : -errno;
	memcpy(netdev->name, name, sizeof(name));
	return 0;
}

static int
ask(struct cx_netdev *netdev, unsigned long command, struct ifreq *request)
{
	int ret = update_name(netdev);

	return ret != 0 ? ret : ask_by_name(netdev, command, request);
}

static int
open_alias(struct cx_netdev *netdev, int flags)
{
	char path[PATH_MAX];

	if (update_name(netdev) != 0)
		return -1;
	snprintf(path, sizeof(path), "%s/device/net/%s/ifalias", netdev->verbs_path, netdev->name);
	return open(path, flags | O_CLOEXEC);
}

bool
cx_netdev_alias(struct cx_netdev *netdev, char alias[CX_ALIAS_SIZE])
{
	int fd = open_alias(netdev, O_RDONLY);
	ssize_t length = fd < 0 ? -1 : read(fd, alias, CX_ALIAS_SIZE);

	cx_close_fd(&fd);
	/* It ends with a newline, unless it is empty. */
	alias[length > 0 ? length - 1 : 0] = '\0';
	return length >= 0;
}

void
cx_netdev_set_alias(struct cx_netdev *netdev, const char *alias)
{
	int fd = open_alias(netdev, O_WRONLY | O_TRUNC);

	if (fd >= 0)
		dprintf(fd, "%s\n", alias);
	cx_close_fd(&fd);
}

int
cx_netdev_address(struct cx_netdev *netdev, struct rte_ether_addr *address)
{
	struct ifreq request = { 0 };
	int ret = ask(netdev, SIOCGIFHWADDR, &request);

	memcpy(address, request.ifr_hwaddr.sa_data, sizeof(*address));
	return ret;
}

int
cx_netdev_mtu(struct cx_netdev *netdev)
{
	struct ifreq request = { 0 };
	int ret = ask(netdev, SIOCGIFMTU, &request);

	return ret != 0 ? ret : request.ifr_mtu;
}

int
cx_netdev_set_mtu(struct cx_netdev *netdev, uint16_t mtu)
{
	struct ifreq request = { .ifr_mtu = mtu };
	int ret;

	if (cx_netdev_mtu(netdev) == mtu)
		return 0;
	ret = ask(netdev, SIOCSIFMTU, &request);
	if (ret != 0)
		return ret;
	/* The kernel may agree, and yet keep another value. */
	return cx_netdev_mtu(netdev) == mtu ? 0 : -ERANGE;
}

int
cx_netdev_is_enabled(struct cx_netdev *netdev)
{
	struct ifreq request = { 0 };
	int ret = ask(netdev, SIOCGIFFLAGS, &request);

	return ret != 0 ? ret : (request.ifr_flags & IFF_UP) != 0;
}

int
cx_netdev_enable(struct cx_netdev *netdev, bool enable)
{
	struct ifreq request = { 0 };
	int ret = ask(netdev, SIOCGIFFLAGS, &request);

	if (ret != 0 || ((request.ifr_flags & IFF_UP) != 0) == enable)
		return ret;
	request.ifr_flags ^= IFF_UP;
	return ask(netdev, SIOCSIFFLAGS, &request);
}

static int
ask_ethtool(struct cx_netdev *netdev, void *command)
{
	return ask(netdev, SIOCETHTOOL, &(struct ifreq){ .ifr_data = command });
}

int
cx_netdev_pause(struct cx_netdev *netdev)
{
	struct ethtool_pauseparam pause = { .cmd = ETHTOOL_GPAUSEPARAM };
	int ret = ask_ethtool(netdev, &pause);

	if (ret != 0)
		return ret;
	return (pause.rx_pause != 0 ? RTE_ETH_FC_RX_PAUSE : 0) |
	       (pause.tx_pause != 0 ? RTE_ETH_FC_TX_PAUSE : 0);
}

int
cx_netdev_set_pause(struct cx_netdev *netdev, int mode)
{
	struct ethtool_pauseparam pause = {
		.cmd = ETHTOOL_SPAUSEPARAM,
		.rx_pause = (mode & RTE_ETH_FC_RX_PAUSE) != 0,
		.tx_pause = (mode & RTE_ETH_FC_TX_PAUSE) != 0,
	};

	return ask_ethtool(netdev, &pause);
}

static uint32_t
read_speed(struct cx_netdev *netdev)
{
	/* Three bitmaps follow the settings. */
	union {
		struct ethtool_link_settings settings;
		uint32_t room[sizeof(struct ethtool_link_settings) / 4 + 3 * INT8_MAX];
	} reply = { .room = { ETHTOOL_GLINKSETTINGS } };

	/* The first answer gives only the bitmaps' size, negated. */
	if (ask_ethtool(netdev, &reply) != 0)
		return 0;
	reply.settings.link_mode_masks_nwords = -reply.settings.link_mode_masks_nwords;
	if (ask_ethtool(netdev, &reply) != 0 || reply.settings.speed == (uint32_t)SPEED_UNKNOWN)
		return 0;
	return reply.settings.speed;
}

struct cx_link
cx_netdev_link(struct cx_netdev *netdev)
{
	struct ifreq request = { 0 };
	struct cx_link link = { 0 };

	if (ask(netdev, SIOCGIFFLAGS, &request) != 0)
		return link;
	link.enabled = (request.ifr_flags & IFF_UP) != 0;
	link.up = link.enabled && (request.ifr_flags & IFF_RUNNING) != 0;
	if (link.up)
		link.speed = read_speed(netdev);
	return link;
}

int
cx_netdev_counters(struct cx_netdev *netdev, struct tack_ethtool_index *index,
		   const char *const *names, uint64_t *values, unsigned int count)
{
	int ret = update_name(netdev);

	if (ret != 0)
		return ret;
	return tack_ethtool_read(netdev->socket, netdev->name, index, names, values, count);
}

int
cx_netdev_watch(void)
{
	struct sockaddr_nl groups = { .nl_family = AF_NETLINK, .nl_groups = RTMGRP_LINK };
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);
	int ret;

	if (fd < 0)
		return -errno;
	if (bind(fd, (struct sockaddr *)&groups, sizeof(groups)) == 0)
		return fd;
	ret = -errno;
	close(fd);
	return ret;
}

/* A packet socket with no protocol receives nothing, and the kernel undoes its requests at exit. */
int
cx_netdev_admit(const struct cx_netdev *netdev, int *holder, const struct rte_ether_addr *address,
		bool multicast_only)
{
	struct packet_mreq request = {
		.mr_ifindex = netdev->index,
		.mr_type = multicast_only ? PACKET_MR_ALLMULTI : PACKET_MR_PROMISC,
	};

	if (address != NULL) {
		request.mr_type = rte_is_multicast_ether_addr(address) ? PACKET_MR_MULTICAST
								       : PACKET_MR_UNICAST;
		request.mr_alen = sizeof(*address);
		memcpy(request.mr_address, address, sizeof(*address));
	}
	if (*holder < 0) {
		int fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);

		*holder = tack_shm_close_on_fork(fd < 0 ? -errno : fd);
	}
	if (*holder < 0)
		return *holder;
	if (setsockopt(*holder, SOL_PACKET, PACKET_ADD_MEMBERSHIP, &request, sizeof(request)) < 0)
		return -errno;
	return 0;
}
