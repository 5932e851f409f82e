/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 *
 * Each function's kernel network interface: address, MTU, flags and ethtool. It touches only the
 * shared state, so any thread may call.
 */
#include <errno.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if_arp.h>
#include <stdio.h>

#include "kernel.h"

#define MAX_MTU 9978
#define LINK_MODE_WORDS 4     /* DPDK reads four, however many are offered */
#define FLAG_LOWER_UP 0x10000 /* <net/if.h> lacks it */
#define COUNTER(name) offsetof(struct counters, name)

/* Under the names that mlx5_core gives them. */
static const struct {
	const char *name;
	size_t offset;
} statistics[] = {
	{ "tx_packets_phy", COUNTER(tx_packets) },
	{ "tx_bytes_phy", COUNTER(tx_bytes) },
	{ "tx_errors_phy", COUNTER(tx_oversize) },
	{ "tx_discards_phy", COUNTER(tx_link_down) },
	{ "rx_packets_phy", COUNTER(rx_packets) },
	{ "rx_bytes_phy", COUNTER(rx_bytes) },
	{ "rx_oversize_pkts_phy", COUNTER(rx_oversize) },
	{ "rx_discards_phy", COUNTER(rx_not_ready) },
	{ "rx_oversize_pkts_buffer", COUNTER(rx_too_long) },
	{ "rx_out_of_buffer", COUNTER(out_of_buffer) },
	{ "rx_steer_missed_packets", COUNTER(rx_no_rule) },
};

/* In real time, as a driver would measure it. */
static uint32_t
speed_of(const struct function *function)
{
	const struct settings *s = &state->settings;
	double mbps = s->wire_gbps * 1000 / (s->time_scale > 0 ? s->time_scale : 1);

	return has_carrier(function) ? (uint32_t)MIN(MAX(mbps, 1), INT32_MAX)
				     : (uint32_t)SPEED_UNKNOWN;
}

static void
link_settings_get(const struct function *function, struct ethtool_link_settings *link)
{
	const int mode = ETHTOOL_LINK_MODE_100000baseCR4_Full_BIT;

	if (link->link_mode_masks_nwords != LINK_MODE_WORDS) {
		link->link_mode_masks_nwords = -LINK_MODE_WORDS;
		return;
	}
	memset(link->link_mode_masks, 0, 3 * LINK_MODE_WORDS * sizeof(uint32_t));
	link->link_mode_masks[mode / 32] = 1u << mode % 32;
	link->speed = speed_of(function);
	link->duplex = DUPLEX_FULL;
}

static void
driver_info_get(const struct function *function, struct ethtool_drvinfo *info)
{
	*info = (struct ethtool_drvinfo){ .cmd = ETHTOOL_GDRVINFO,
					  .driver = "mlx5_core",
					  .fw_version = "16.35.0000",
					  .n_stats = COUNT_OF(statistics) };
	snprintf(info->bus_info, sizeof(info->bus_info), PCI_ADDRESS_FORMAT, PCI_ADDRESS(function));
}

static void
names_get(struct ethtool_gstrings *names)
{
	names->len = names->string_set == ETH_SS_STATS ? COUNT_OF(statistics) : 0;
	for (uint32_t i = 0; i < names->len; i++)
		strncpy((char *)names->data + i * ETH_GSTRING_LEN, statistics[i].name,
			ETH_GSTRING_LEN);
}

static void
statistics_get(const struct function *function, struct ethtool_stats *values)
{
	values->n_stats = COUNT_OF(statistics);
	for (uint32_t i = 0; i < values->n_stats; i++)
		memcpy(&values->data[i], (const char *)&function->count + statistics[i].offset,
		       sizeof(uint64_t));
}

/* They are only kept: whether the cable makes a sender wait is --lossy's to say. */
static int
pause_set(struct function *function, const struct ethtool_pauseparam *pause)
{
	if (state->settings.no_net_admin)
		return -EPERM;
	if (pause->autoneg != 0)
		return -EINVAL;
	function->rx_pause = pause->rx_pause != 0;
	function->tx_pause = pause->tx_pause != 0;
	return 0;
}

static int
ethtool(struct function *function, void *request)
{
	switch (*(uint32_t *)request) {
	case ETHTOOL_GSET:
		*(struct ethtool_cmd *)request =
			(struct ethtool_cmd){ .cmd = ETHTOOL_GSET, .duplex = DUPLEX_FULL };
		ethtool_cmd_speed_set(request, speed_of(function));
		return 0;
	case ETHTOOL_GLINKSETTINGS:
		link_settings_get(function, request);
		return 0;
	case ETHTOOL_GLINK:
		((struct ethtool_value *)request)->data = has_carrier(function);
		return 0;
	case ETHTOOL_GDRVINFO:
		driver_info_get(function, request);
		return 0;
	case ETHTOOL_GPAUSEPARAM:
		*(struct ethtool_pauseparam *)request =
			(struct ethtool_pauseparam){ ETHTOOL_GPAUSEPARAM, 0, function->rx_pause,
						     function->tx_pause };
		return 0;
	case ETHTOOL_SPAUSEPARAM:
		return pause_set(function, request);
	case ETHTOOL_GSTRINGS:
		names_get(request);
		return 0;
	case ETHTOOL_GSTATS:
		function->count.statistics_reads++;
		statistics_get(function, request);
		return 0;
	default:
		return -EOPNOTSUPP;
	}
}

static int
netdev_change(struct function *function, unsigned long request, const struct ifreq *ifr)
{
	if (state->settings.no_net_admin)
		return -EPERM;
	if (request == SIOCSIFMTU) {
		if (ifr->ifr_mtu < ETH_MIN_MTU || ifr->ifr_mtu > MAX_MTU)
			return -EINVAL;
		function->mtu = ifr->ifr_mtu;
		return 0;
	}
	if ((ifr->ifr_flags & IFF_UP) == 0)
		carrier_drop(function);
	function->flags = (uint16_t)ifr->ifr_flags & ~IFF_RUNNING;
	return 0;
}

static unsigned short
hardware_type(const struct function *function)
{
	return function->infiniband ? ARPHRD_INFINIBAND : ARPHRD_ETHER;
}

int
netdev_ioctl(struct function *function, unsigned long request, struct ifreq *ifr)
{
	if (function->removed)
		return -ENODEV;
	switch (request) {
	case SIOCGIFHWADDR:
		ifr->ifr_hwaddr = (struct sockaddr){ hardware_type(function),
						     { MAC_PREFIX, (char)function->number } };
		return 0;
	case SIOCGIFINDEX:
		ifr->ifr_ifindex = IFINDEX_BASE + function->number;
		return 0;
	case SIOCGIFMTU:
		ifr->ifr_mtu = function->mtu;
		return 0;
	case SIOCGIFFLAGS:
		ifr->ifr_flags = function->flags | (has_carrier(function) ? IFF_RUNNING : 0);
		return 0;
	case SIOCSIFMTU:
	case SIOCSIFFLAGS:
		return netdev_change(function, request, ifr);
	case SIOCETHTOOL:
		return ethtool(function, ifr->ifr_data);
	default:
		return -EOPNOTSUPP;
	}
}

void
link_message_fill(struct link_message *message, const struct function *function, bool carrier)
{
	*message = (struct link_message){
		.header = { .nlmsg_len = sizeof(*message),
			    .nlmsg_type = function->removed ? RTM_DELLINK : RTM_NEWLINK },
		.info = { .ifi_type = hardware_type(function),
			  .ifi_index = IFINDEX_BASE + function->number,
			  .ifi_flags =
				  function->flags | (carrier ? IFF_RUNNING | FLAG_LOWER_UP : 0) },
		.mtu = { { sizeof(message->mtu), IFLA_MTU }, function->mtu },
		.min_mtu = { { sizeof(message->mtu), IFLA_MIN_MTU }, ETH_MIN_MTU },
		.max_mtu = { { sizeof(message->mtu), IFLA_MAX_MTU }, MAX_MTU },
		.name.header = { sizeof(message->name), IFLA_IFNAME },
	};
	memcpy(message->name.value, function->interface, IF_NAMESIZE);
}
