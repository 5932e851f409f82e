/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Reads a kernel interface's ethtool counters by name. Control side: it makes system calls. */

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <net/if.h>
#include <sys/ioctl.h>

#include <linux/ethtool.h>
#include <linux/sockios.h>

#include <rte_string_fns.h>

#include "ethtool.h"

/*
 * The kernel writes as many counters as there are, and their number can change between two calls.
 * So the buffers are far larger than any card needs; only the part that is used costs memory.
 */
#define MOST_COUNTERS 131072

static int
ask(int socket, const char *interface, void *command)
{
	struct ifreq request = { .ifr_data = command };

	rte_strscpy(request.ifr_name, interface, sizeof(request.ifr_name));
	return ioctl(socket, SIOCETHTOOL, &request) < 0 ? -errno : 0;
}

static int
make_index(int socket, const char *interface, struct tack_ethtool_index *index,
	   const char *const *names, unsigned int count)
{
	struct ethtool_gstrings *all = malloc(sizeof(*all) + MOST_COUNTERS * ETH_GSTRING_LEN);
	int ret;

	if (all == NULL)
		return -ENOMEM;
	*all = (struct ethtool_gstrings){ ETHTOOL_GSTRINGS, ETH_SS_STATS, 0 };
	ret = ask(socket, interface, all);
	index->total = ret == 0 ? all->len : 0;
	for (unsigned int i = 0; i < count; i++) {
		uint32_t at = 0;

		while (at < index->total && strncmp((const char *)all->data + at * ETH_GSTRING_LEN,
						    names[i], ETH_GSTRING_LEN) != 0)
			at++;
		index->at[i] = at;
	}
	free(all);
	return ret;
}

int
tack_ethtool_read(int socket, const char *interface, struct tack_ethtool_index *index,
		  const char *const *names, uint64_t *values, unsigned int count)
{
	struct ethtool_stats *all = malloc(sizeof(*all) + MOST_COUNTERS * sizeof(all->data[0]));
	int ret;

	if (all == NULL)
		return -ENOMEM;
	*all = (struct ethtool_stats){ ETHTOOL_GSTATS, 0 };
	ret = ask(socket, interface, all);
	/* Counters come and go with the kernel's queues. */
	if (ret == 0 && all->n_stats != index->total)
		ret = make_index(socket, interface, index, names, count);
	if (ret == 0 && all->n_stats != index->total)
		ret = -EAGAIN;
	for (unsigned int i = 0; i < count && ret == 0; i++)
		if (index->at[i] < index->total)
			values[i] = all->data[index->at[i]];
	free(all);
	return ret;
}
