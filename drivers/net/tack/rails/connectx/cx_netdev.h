/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* The kernel's network interface of a ConnectX function. One thread at a time. */

#ifndef CX_NETDEV_H
#define CX_NETDEV_H

#include <stdbool.h>
#include <stdint.h>

#include <net/if.h>

#include <rte_ether.h>

#include "ethtool.h"

#define CX_ALIAS_SIZE 256

struct cx_netdev {
	const char *verbs_path;
	unsigned int index;
	char name[IF_NAMESIZE]; /* as of the last call */
	int socket;
};

struct cx_link {
	bool enabled;
	bool up;
	uint32_t speed; /* Mbit/s, or 0 if unknown */
};

/* Those that return int give a negative errno on failure. None logs. */

/*
 * Finds the interface of a verbs device, given that device's folder in sysfs, which must outlast
 * it. Gives -ENOENT if it has none, and -ENODEV if that is in another network namespace.
 */
int cx_netdev_open(struct cx_netdev *netdev, const char *verbs_path);
void cx_netdev_close(struct cx_netdev *netdev);
bool cx_netdev_is_representor(const char *verbs_path, const char *name);

/* The free text that `ip link` shows. */
bool cx_netdev_alias(struct cx_netdev *netdev, char alias[CX_ALIAS_SIZE]);
void cx_netdev_set_alias(struct cx_netdev *netdev, const char *alias);

int cx_netdev_address(struct cx_netdev *netdev, struct rte_ether_addr *address);
/* Returns the MTU. */
int cx_netdev_mtu(struct cx_netdev *netdev);
int cx_netdev_set_mtu(struct cx_netdev *netdev, uint16_t mtu);
/* Returns 1 or 0. */
int cx_netdev_is_enabled(struct cx_netdev *netdev);
int cx_netdev_enable(struct cx_netdev *netdev, bool enable);
/* Returns an enum rte_eth_fc_mode. */
int cx_netdev_pause(struct cx_netdev *netdev);
int cx_netdev_set_pause(struct cx_netdev *netdev, int mode);
struct cx_link cx_netdev_link(struct cx_netdev *netdev);

/* Reads those of the named ethtool counters that exist, and leaves the other values alone. */
int cx_netdev_counters(struct cx_netdev *netdev, struct tack_ethtool_index *index,
		       const char *const *names, uint64_t *values, unsigned int count);

/* Returns a descriptor that becomes readable when any interface changes. */
int cx_netdev_watch(void);

/*
 * Asks the kernel to let frames for an address reach the function; with NULL, all frames, or all
 * multicast ones. The requests last until *holder, which starts as -1, is closed.
 */
int cx_netdev_admit(const struct cx_netdev *netdev, int *holder,
		    const struct rte_ether_addr *address, bool multicast_only);

#endif /* CX_NETDEV_H */
