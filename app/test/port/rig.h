/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* Ports in one process, numbered packets, and threads that pretend to be on other nodes. */

#ifndef RIG_H
#define RIG_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

#include <cmocka.h>
#include <rte_cycles.h>
#include <rte_ethdev.h>

#include "rte_pmd_tack.h"

#define RIG_TEST(name) cmocka_unit_test_teardown(name, rig_teardown)
#define RIG_BURST 32
#define RIG_DESCRIPTORS 256
#define RIG_FLOWS 64
#define RIG_FRAME 64
#define RIG_PATIENCE_S 30

#define ok(call) assert_int_equal(call, 0)

#define wait_until(condition)                                                                      \
	for (uint64_t end = rte_rdtsc() + RIG_PATIENCE_S * rte_get_tsc_hz(); !(condition);         \
	     usleep(10))                                                                           \
		if (rte_rdtsc() > end)                                                             \
	fail_msg("timed out waiting for %s", #condition)

/* Two ports, and what has passed from one to the other. */
struct rig_path {
	uint16_t from;
	uint16_t to;
	uint32_t sent[RIG_FLOWS];
	uint32_t received[RIG_FLOWS];
	uint16_t queue_of[RIG_FLOWS];
	bool flows_move; /* a flow may change its queue */
	_Atomic uint32_t total;
	_Atomic uint32_t
		faults; /* packets out of order, on a flow's second queue, or in a wrong pool */
};

extern struct rte_mempool *rig_pool;
extern const struct rte_eth_conf rig_plain;
extern const struct rte_eth_conf rig_rss;

/* These two bracket main(), which returns what the second does. */
void rig_begin(void);
int rig_end(int failures);
/* Removes every port, and checks that every mbuf is back. */
int rig_teardown(void **state);

/* "link=a" in the devargs stands for a name that only this process uses. */
uint16_t rig_probe(const char *devargs);
void rig_configure(uint16_t port, uint16_t queues, uint16_t descriptors,
		   const struct rte_eth_conf *conf);
uint16_t rig_start(const char *devargs, uint16_t queues, const struct rte_eth_conf *conf);
/* Waits until every rail of both ports is up. */
void rig_connect(struct rig_path *path, uint16_t from, uint16_t to);

/* A UDP or TCP frame of RIG_FRAME bytes, with a number at its end. */
struct rte_mbuf *rig_packet(unsigned int flow, uint32_t number, uint8_t protocol);
/* Offers up to a burst, dealt over `flows` flows from `first`. Returns how many were taken. */
uint16_t rig_send(struct rig_path *path, uint16_t queue, unsigned int first, unsigned int flows);
/* Takes one burst and checks its order. Threads may call it for different queues. */
uint16_t rig_receive(struct rig_path *path, uint16_t queue);
/* Polls every queue until all that was sent has arrived in order, or is counted as missed. */
void rig_drain(struct rig_path *path);

/* Takes a queue's Rx interrupt, if one comes in time. */
bool rig_is_woken(uint16_t port, uint16_t queue, int milliseconds);

/* Keeps the log from now until the teardown, and counts its lines that have a text. */
void rig_keep_log(void);
unsigned int rig_logged(const char *text);

uint64_t rig_xstat(uint16_t port, const char *name);
struct rte_pmd_tack_rail_info rig_rail(uint16_t port, uint16_t rail);
struct rte_pmd_tack_rxq_info rig_rxq(uint16_t port, uint16_t queue);
struct rte_pmd_tack_txq_info rig_txq(uint16_t port, uint16_t queue);

/* After a probe it makes a new descriptor in its own time, and panics if it cannot. */
void rig_await_interrupt_thread(void);

/* Makes the driver take the calling thread for this lcore, on this node. */
void rig_become(unsigned int lcore, unsigned int node);

#endif /* RIG_H */
