/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What a port wants done with arriving packets: RSS, address and VLAN filters, and flow rules.
 *
 * The table's first TACK_STEERING_BYTES can go to another process. Their layout is therefore part
 * of the link protocol. It is plain data: the owner locks it.
 */

#ifndef TACK_STEERING_H
#define TACK_STEERING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tack_rules.h"

#define TACK_STEERING_MAX_QUEUES 64
#define TACK_RSS_KEY_SIZE 40
#define TACK_RSS_TABLE_SIZE 512
/* The port's own RSS, and the different RSS actions of its rules. */
#define TACK_MAX_RSS 16
#define TACK_MAX_ADDRESSES 64
#define TACK_MAX_MULTICAST 128
#define TACK_VLAN_IDS 4096

/*
 * What is hashed. TCP, UDP and SCTP hash addresses and ports, and ESP addresses and the SPI. IPV4
 * and IPV6 hash the addresses of every packet that those do not take, fragments included.
 */
enum tack_rss_type {
	TACK_RSS_IPV4 = 1 << 0,
	TACK_RSS_IPV4_TCP = 1 << 1,
	TACK_RSS_IPV4_UDP = 1 << 2,
	TACK_RSS_IPV6 = 1 << 3,
	TACK_RSS_IPV6_TCP = 1 << 4,
	TACK_RSS_IPV6_UDP = 1 << 5,
	TACK_RSS_COMMON = (1 << 6) - 1, /* those that NICs have */
	/* The types apply first to the innermost packet in tunnels, and last to the outer one. */
	TACK_RSS_INNER = 1 << 6,
	TACK_RSS_IPV4_SCTP = 1 << 7,
	TACK_RSS_IPV6_SCTP = 1 << 8,
	TACK_RSS_ESP = 1 << 9,
	/* These change the hash's input. The first puts the XOR of each pair in both its places. */
	TACK_RSS_SYMMETRIC = 1 << 10,
	TACK_RSS_NO_SRC_IP = 1 << 11,
	TACK_RSS_NO_DST_IP = 1 << 12,
	TACK_RSS_NO_SRC_PORT = 1 << 13,
	TACK_RSS_NO_DST_PORT = 1 << 14,
	TACK_RSS_KNOWN = (1 << 15) - 1,
	TACK_RSS_INPUTS = TACK_RSS_KNOWN & -TACK_RSS_SYMMETRIC,
};

struct tack_rss {
	uint32_t types; /* 0 turns it off */
	uint8_t key[TACK_RSS_KEY_SIZE];
	uint8_t table[TACK_RSS_TABLE_SIZE]; /* the queue, by the hash's low bits */
};

/* The filters come before the rules. Broadcasts pass the address filter, untagged frames VLAN's. */
enum tack_filter {
	TACK_FILTER_PROMISCUOUS = 1 << 0, /* turns the address filter off */
	TACK_FILTER_ALL_MULTICAST = 1 << 1,
	TACK_FILTER_VLAN = 1 << 2, /* a tagged frame needs its outer id in vlans[], or id 0 */
	TACK_FILTER_ISOLATED =
		1 << 3, /* in place of the others: a packet needs a rule that matches */
};

struct tack_steering {
	uint32_t rule_actions; /* no rule has any other */
	uint16_t queue_count;  /* every queue named is below it, or is 0 */
	uint16_t filters;
	uint16_t multicast_count;
	/* If 1, a packet that nothing places takes entry n of the port's RSS table, not queue n. */
	uint16_t confined;
	struct rte_ether_addr addresses[TACK_MAX_ADDRESSES]; /* all zero where unused */
	struct rte_ether_addr multicast[TACK_MAX_MULTICAST];
	uint8_t vlans[TACK_VLAN_IDS / 8];  /* bit id % 8 of byte id / 8 */
	struct tack_rss rss[TACK_MAX_RSS]; /* the first is the port's */
	uint32_t reserved;

	/* NULL if there are none. They change while the table does not, and outlive its use. */
	struct tack_rules *rules;
};

#define TACK_STEERING_BYTES offsetof(struct tack_steering, rules)

/* Whether a rule can change a packet's queue or its hash. */
static inline bool
tack_steering_rules_place(const struct tack_steering *table)
{
	return (table->rule_actions & TACK_ACTION_RSS) != 0 ||
	       ((table->rule_actions & TACK_ACTION_QUEUE) != 0 && table->queue_count > 1);
}

static inline bool
tack_steering_has_vlan(const struct tack_steering *table, uint16_t id)
{
	return (table->vlans[id / 8] >> (id % 8) & 1) != 0;
}

/* The queue of a packet that neither a rule nor a hash places, and that would go to `usual`. */
static inline uint8_t
tack_steering_unplaced(const struct tack_steering *table, uint8_t usual)
{
	return table->confined != 0 ? table->rss[0].table[usual] : usual;
}

/* Work that a table may need. A rail takes some of it on, and the port does the rest. */
enum tack_job {
	TACK_JOB_QUEUE = 1 << 0, /* RSS or a rule chooses among several queues */
	TACK_JOB_HASH = 1 << 1,
	TACK_JOB_ADDRESS = 1 << 2,
	TACK_JOB_VLAN = 1 << 3,
	TACK_JOB_ACTIONS = 1 << 4, /* TACK_ACTION_DEEDS, and isolation */
};

/* Promiscuous, with no queue, no rule and no RSS, but with the usual key. */
void tack_steering_init(struct tack_steering *table);

/* Off, with the usual key. */
void tack_rss_init(struct tack_rss *rss);

/* Deals the RSS table's entries to the queues in turn: to 0..count-1 if `queues` is NULL. */
void tack_rss_spread(struct tack_rss *rss, const uint16_t *queues, unsigned int count);

/* Returns NULL if the table is sound, or else what is wrong with it. */
const char *tack_steering_check(const struct tack_steering *table);

/* The TACK_JOB_* bits that a sound table needs. */
unsigned int tack_steering_jobs(const struct tack_steering *table);

#endif /* TACK_STEERING_H */
