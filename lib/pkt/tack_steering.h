/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * What a port wants done with arriving packets: RSS, address and VLAN filters, and flow rules.
 *
 * The table is flat and holds no pointer, so its first tack_steering_size() bytes can go to another
 * process. Its layout is therefore part of the link protocol. It is plain data: the owner locks it.
 */

#ifndef TACK_STEERING_H
#define TACK_STEERING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <rte_byteorder.h>
#include <rte_ether.h>

#define TACK_STEERING_MAX_QUEUES 64
#define TACK_RSS_KEY_SIZE 40
#define TACK_RSS_TABLE_SIZE 512
/* The port's own RSS, and the different RSS actions of its rules. */
#define TACK_MAX_RSS 16
#define TACK_MAX_ADDRESSES 64
#define TACK_MAX_MULTICAST 128
#define TACK_MAX_RULES 4096
/* Different masks among the rules. A packet costs at most one look-up for each. */
#define TACK_MAX_MASKS 64
#define TACK_VLAN_IDS 4096
/* The UDP ports that lead into tunnels. The third tunnel is GRE. */
#define TACK_VXLAN_PORT 4789
#define TACK_GENEVE_PORT 6081

/*
 * What is hashed. TCP and UDP hash addresses and ports. IPV4 and IPV6 hash the addresses of every
 * packet that those do not take, fragments included.
 */
enum tack_rss_type {
	TACK_RSS_IPV4 = 1 << 0,
	TACK_RSS_IPV4_TCP = 1 << 1,
	TACK_RSS_IPV4_UDP = 1 << 2,
	TACK_RSS_IPV6 = 1 << 3,
	TACK_RSS_IPV6_TCP = 1 << 4,
	TACK_RSS_IPV6_UDP = 1 << 5,
	TACK_RSS_ALL = (1 << 6) - 1,
	/* The types apply first to the packet in a tunnel, and only then to the outer one. */
	TACK_RSS_INNER = 1 << 6,
};

struct tack_rss {
	uint32_t types; /* 0 turns it off */
	uint8_t key[TACK_RSS_KEY_SIZE];
	uint8_t table[TACK_RSS_TABLE_SIZE]; /* the queue, by the hash's low bits */
};

/* The headers that a packet has in full. A fragment has neither TCP nor UDP. */
enum tack_layer {
	TACK_LAYER_VLAN = 1 << 0,
	TACK_LAYER_IPV4 = 1 << 1,
	TACK_LAYER_IPV6 = 1 << 2,
	TACK_LAYER_TCP = 1 << 3,
	TACK_LAYER_UDP = 1 << 4,
};

/* What a rule can match. The fields of a header that the packet lacks are zero. */
struct tack_flow_key {
	struct rte_ether_addr dst_mac;
	struct rte_ether_addr src_mac;
	rte_be16_t ether_type; /* after up to two VLAN tags */
	rte_be16_t vlan_tci;   /* of the outer tag */
	uint8_t src_ip[16];    /* IPv4 uses the first four bytes */
	uint8_t dst_ip[16];
	rte_be16_t src_port;
	rte_be16_t dst_port;
	rte_be32_t flow_label;
	uint8_t layers;
	uint8_t ip_proto; /* after IPv6's extension headers */
	uint8_t ip_tos;	  /* or traffic class */
	uint8_t ip_ttl;	  /* or hop limit */
	uint8_t tcp_flags;
	uint8_t reserved[3];
};

/* A rule has at most one of QUEUE, RSS and DROP. With none, the port's RSS places the packet. */
enum tack_action {
	TACK_ACTION_QUEUE = 1 << 0,
	TACK_ACTION_RSS = 1 << 1,
	TACK_ACTION_DROP = 1 << 2,
	TACK_ACTION_MARK = 1 << 3,
	TACK_ACTION_COUNT = 1 << 4,
	TACK_ACTION_FATES = TACK_ACTION_QUEUE | TACK_ACTION_RSS | TACK_ACTION_DROP,
};

/* One rule acts on a packet: that with the lowest priority, and of those the first in the table. */
struct tack_rule {
	struct tack_flow_key key; /* zero outside the mask */
	struct tack_flow_key mask;
	uint32_t id; /* stays while the rule lives; see tack_rule_slot() */
	uint32_t mark;
	uint32_t priority;
	uint8_t actions;
	uint8_t queue;
	uint8_t rss; /* index into the table's rss[] */
	uint8_t reserved;
};

/* No two rules of a table share a slot, so it can index their counters. */
static inline uint32_t
tack_rule_slot(uint32_t rule_id)
{
	return rule_id % TACK_MAX_RULES;
}

/* The filters come before the rules. Broadcasts pass the address filter, untagged frames VLAN's. */
enum tack_filter {
	TACK_FILTER_PROMISCUOUS = 1 << 0, /* turns the address filter off */
	TACK_FILTER_ALL_MULTICAST = 1 << 1,
	TACK_FILTER_VLAN = 1 << 2, /* a tagged frame needs its outer id in vlans[], or id 0 */
	TACK_FILTER_ISOLATED =
		1 << 3, /* in place of the others: a packet needs a rule that matches */
};

struct tack_steering {
	uint32_t rule_count;
	uint16_t queue_count; /* every queue named is below it, or is 0 */
	uint16_t filters;
	uint16_t multicast_count;
	/* If 1, a packet that nothing places takes entry n of the port's RSS table, not queue n. */
	uint16_t confined;
	struct rte_ether_addr addresses[TACK_MAX_ADDRESSES]; /* all zero where unused */
	struct rte_ether_addr multicast[TACK_MAX_MULTICAST];
	uint8_t vlans[TACK_VLAN_IDS / 8];  /* bit id % 8 of byte id / 8 */
	struct tack_rss rss[TACK_MAX_RSS]; /* the first is the port's */
	struct tack_rule rules[TACK_MAX_RULES];
};

static inline size_t
tack_steering_size(const struct tack_steering *table)
{
	return offsetof(struct tack_steering, rules) + table->rule_count * sizeof(table->rules[0]);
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
	TACK_JOB_ACTIONS = 1 << 4, /* drop, mark and count, and isolation */
};

/* Promiscuous, with no queue, no rule and no RSS, but with the usual key. */
void tack_steering_init(struct tack_steering *table);

/* Off, with the usual key. */
void tack_rss_init(struct tack_rss *rss);

/* Deals the RSS table's entries to the queues in turn: to 0..count-1 if `queues` is NULL. */
void tack_rss_spread(struct tack_rss *rss, const uint16_t *queues, unsigned int count);

/* Returns NULL if `length` bytes make a sound table, or else what is wrong with it. */
const char *tack_steering_check(const struct tack_steering *table, size_t length);

/* The TACK_JOB_* bits that a sound table needs. */
unsigned int tack_steering_jobs(const struct tack_steering *table);

#endif /* TACK_STEERING_H */
