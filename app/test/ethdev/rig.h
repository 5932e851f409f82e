/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * Two cabled ports, driven from one thread through the public ethdev API alone. Each test attaches
 * them afresh; afterwards they are detached, and every mbuf must be back in its pool.
 */

#ifndef TEST_ETHDEV_RIG_H
#define TEST_ETHDEV_RIG_H

#include <stdio.h>

#include <rte_ethdev.h>
#include <rte_flow.h>

#include "frames.h"

#define MAX_ARRIVALS 4096
#define MAX_POOLS 8
#define RING_QUEUES 4
#define KEY_SIZE 40
#define RSS_ALL (RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP)

#define TEST(test) cmocka_unit_test_teardown(test, dismantle)
/* A test that finds `devargs` in its state. */
#define TEST_WITH(test, devargs)                                                                   \
	{                                                                                          \
#test "/" devargs, test, NULL, dismantle, (void *)(devargs)                        \
	}
/* With pointers, and inline. */
#define BOTH_WAYS(test) TEST_WITH(test, "inline=never"), TEST_WITH(test, "inline=always")
#define TESTS_END                                                                                  \
	{                                                                                          \
		.name = NULL                                                                       \
	}

#define assert_ok(call) assert_int_equal(call, 0)

#define WAIT_FOR(condition)                                                                        \
	for (uint64_t wait_began = now_ms(); !(condition);)                                        \
	be_patient(wait_began, #condition)

/* Packets go from A to B unless a test says otherwise. */
enum end {
	A,
	B,
	ENDS
};

/* What ethdev has no way to ask. The command line names those that a rail lacks. */
enum trait {
	TRAIT_BACKPRESSURE, /* a full receiver makes the sender's burst short */
	TRAIT_DROP_COUNTS,  /* what a stop discards is counted */
	TRAIT_EXACT_HASH,   /* no packet is hashed that the RSS types leave out */
	TRAIT_LENGTH_CHECK, /* a frame that is too long for the receiver is dropped and counted */
	TRAIT_PEER_LINK,    /* the link is up only while the peer's port runs */
	TRAIT_RECONNECT,    /* one end can restart alone */
	TRAIT_RING_STATUS,  /* descriptor status and queue counts are exact */
	TRAITS
};

/* How a port is configured. Zero gives a default; a port that cannot do it skips the test. */
struct shape {
	const char *devargs; /* added to the command line's */
	uint16_t rxqs, txqs, descriptors, mtu;
	bool no_rx, no_tx, deferred, rx_interrupts, link_events;
	uint64_t rx_offloads, tx_offloads, rss;
	uint32_t lro_size; /* with that offload */
	uint8_t *key;
	struct rte_mempool *rx_pool;
};

extern struct rig {
	const char *devargs[ENDS];
	bool lacks[TRAITS];
	bool lro;	     /* ports have that even if their shape has not */
	bool finishes[ENDS]; /* and then poll_port() makes the checksums that come undone */
	struct pcap_dumper *capture;
	struct rte_ring *cables[ENDS][RING_QUEUES]; /* with --rings */

	uint16_t port[ENDS];
	bool attached[ENDS];
	struct rte_eth_dev_info info[ENDS];
	struct rte_mempool *pool; /* for what is sent */
	struct rte_mempool *pools[MAX_POOLS];

	/* What poll_port() has received, oldest first. */
	unsigned int arrived;
	struct rte_mbuf *pkts[MAX_ARRIVALS];
	uint16_t queues[MAX_ARRIVALS];
} rig;

extern const struct CMUnitTest traffic_tests[], queue_tests[], link_tests[], offload_tests[],
	filter_tests[], rss_tests[], flow_tests[], tunnel_tests[], lro_tests[];

uint64_t now_ms(void);
/* Yields the CPU, and fails the test if it has waited too long. */
void be_patient(uint64_t began, const char *condition);
void need(enum trait trait);

/* The pool lasts until the end of the test. */
struct rte_mempool *make_pool(unsigned int count, uint16_t room);
/* Returns what the probe did. */
int try_attach(enum end end, const char *devargs);
void attach(enum end end, const char *more_devargs);
void configure(enum end end, const struct shape *shape);
/* Attaches, configures and starts one end. */
void open_end(enum end end, const struct shape *shape);
/* Opens B and then A, and waits for the link. */
void open_ends(const struct shape *a, const struct shape *b);
void open_link(const struct shape *shape);
void detach(enum end end);
bool link_is_up(enum end end);
void wait_for_link(void);
/* Stops and starts both ends. */
void restart_link(void);
/* Gives B a new peer, or skips the test. */
void replace_sender(void);
int dismantle(void **state);

/* Polls each running Rx queue once, and returns rig.arrived. */
unsigned int poll_port(enum end end);
void free_arrivals(void);
/* Completes a checksum from what its field holds, as a kernel would. */
void finish_checksum(struct rte_mbuf *pkt);
/* Sends them all, polling the other end meanwhile. */
void send_from(enum end end, uint16_t txq, struct rte_mbuf **pkts, uint16_t count);
/* Waits until exactly so many packets have arrived at B. */
void await(unsigned int count);
/* Sends one packet from A, and returns it as B received it. Frees earlier arrivals. */
struct rte_mbuf *cross(struct rte_mbuf *pkt);
/* Whether B gets it. `follower`, which is sent behind it, must reach the same queue. */
bool gets_through(const struct spec *spec, const struct spec *follower);
/* Numbers packets in their source address, sends them from A and awaits them. */
void cross_numbered(struct spec *specs, unsigned int count);
unsigned int number_of(const struct rte_mbuf *pkt);
/* Sends packets from A without polling B, until `most` are taken or it takes none for a while. */
unsigned int fill(uint16_t txq, const struct spec *spec, unsigned int most);
/* Checks that packets of mixed sizes cross whole and in order. */
void assert_traffic_flows(enum end from, uint16_t txq);

/* A UDP packet over IPv4 of this length in all. */
struct spec spec_of_length(uint32_t length);
/* Any mix of layers, long enough that no NIC pads it. */
struct spec spec_for_wire(void);

struct rte_eth_stats stats_of(enum end end);
uint64_t xstat_of(enum end end, const char *name);
/* The way is "rx" or "tx". */
uint64_t queue_packets(enum end end, const char *way, uint16_t queue);
/* Every packet that either end has counted as lost. */
uint64_t losses(void);

#endif /* TEST_ETHDEV_RIG_H */
