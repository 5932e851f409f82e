/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* An ethdev that behaves as a NIC with RSS and offloads would, and that a test can spoil. */

#ifndef FAKE_NIC_H
#define FAKE_NIC_H

#include <stdatomic.h>

#include <ethdev_driver.h>

#define FAKE_NIC_NAME "0000:4a:00.0"
#define FAKE_KEY_SIZE 52
#define FAKE_TABLE_SIZE 128
#define FAKE_TX_RING 64

struct fake_nic {
	struct rte_eth_dev *dev;
	struct rte_mempool *pool;
	struct rte_eth_stats stats;
	uint64_t rss_types;
	uint16_t table[FAKE_TABLE_SIZE];
	uint8_t key[FAKE_KEY_SIZE];
	unsigned int waiting; /* packets of 100 bytes that it will deliver */
	unsigned int stuck;   /* packets that it has taken and not sent */
	unsigned int resets;
	struct rte_mbuf *kept; /* until it is closed */
	atomic_bool link_is_down;
	bool stalls;
	bool ignores_table;
	bool refuses_start;
};

extern struct fake_nic fake;

void fake_nic_create(void);

#endif
