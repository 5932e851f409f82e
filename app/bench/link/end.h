/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/* One of the two DPDK processes. Its main lcore does everything, except that a loop back also
 * uses a second one. Functions that fail leave the reason in the end and return a negative errno.
 */
#ifndef LINK_END_H
#define LINK_END_H

#include <rte_mbuf.h>

#include "protocol.h"
#include "tap.h"

/* How long an end waits for a packet or a link before it gives up. */
#define END_PATIENCE_S 5

enum buffers {
	BUFFERS_STANDARD,
	BUFFERS_JUMBO,
	/* For a TSO packet in one piece. */
	BUFFERS_UNCUT,
	BUFFERS_COUNT,
};

struct port {
	bool started;
	/* The case has offloads, and the driver has none. */
	bool lacks_offloads;
	/* DPDK 24.11's vhost counts an error for each packet that a burst leaves to the caller. */
	bool counts_refusals;
	uint16_t id;
	uint16_t rx_queues, tx_queues;
	struct rte_mempool *pool;
	/* Not NULL if this end is libtack_link's, and so has no port. */
	struct library *library;
	/* The driver's function for new mbufs, or NULL. */
	int (*alloc_bulk)(uint16_t port, uint16_t queue, struct rte_mempool *pool,
			  struct rte_mbuf **pkts, unsigned int count);
};

struct end {
	/* 0 or 1. */
	unsigned int index;
	const struct plan *plan;
	/* For sockets and EAL's files. */
	const char *folder;
	struct board *board;
	int socket;
	/* For each size of buffer; and again for the peers with larger rings. */
	struct rte_mempool *pools[2 * BUFFERS_COUNT];
	/* The descriptor of EAL's memory, and a spare copy. */
	int memory_fd, memory_fd_copy;
	struct port ports[MAX_LINKS];
	/* For the links that carry TCP, in a network namespace that the first of them makes. */
	struct tap taps[MAX_LINKS];
	/* For those of them that tack-tap joins, its process; otherwise 0. */
	pid_t tap_programs[MAX_LINKS];
	bool has_namespace;
	struct reply reply;
};

/* Starts EAL, then carries out orders until the socket closes. */
_Noreturn void end_main(struct end *end);

void end_capture_log(const struct plan *plan);
/* Call before each order. */
void end_forget_errors(struct end *end);
/* Records a failure, with the first error that DPDK logged during this order. Returns -EIO. */
int end_fail(struct end *end, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The EAL memory that the plan's pools and ports need. */
unsigned int ports_memory_mib(const struct plan *plan);
int ports_make_pools(struct end *end);
int port_open(struct end *end, unsigned int link_index);
int port_await_link(struct end *end, unsigned int link);

/* The devargs, with the default arena moved to the run's folder. The caller frees them. */
char *exchange_devargs(const struct end *end, const char *devargs);
/* Fails, with the driver's reason, if the port would copy. */
int exchange_await(struct end *end, const struct setup *setup, struct port *port);

/* The packets that the port has counted as lost, either way. */
uint64_t port_drops(const struct port *port);
uint64_t ports_drops(const struct end *end);
int port_fail_dropped(struct end *end, const struct port *port);

/* New mbufs for the port to send. */
static inline int
port_allocate(const struct port *port, struct rte_mbuf **pkts, unsigned int count)
{
	if (port->alloc_bulk != NULL)
		return port->alloc_bulk(port->id, 0, port->pool, pkts, count);
	return rte_pktmbuf_alloc_bulk(port->pool, pkts, count);
}

/* Takes back the mbufs that the port has finished with. */
void port_reclaim(const struct port *port);

int turn_send(struct end *end, const struct order *order);
int turn_receive(struct end *end, const struct order *order);
int turn_loop_back(struct end *end, const struct order *order);

/* A turn's two sides call these around their work, to start together and to probe placement. */
void turn_lead_in(struct board *board);
void turn_lead_out(struct board *board);
void turn_follow_in(struct board *board);
void turn_follow_out(struct board *board);

/* The leader's. */
struct turn_clock {
	struct mark last;
	unsigned int tick;
};

struct turn_clock turn_start_clock(struct board *board);
/* Notes a tick if one is due, and asks for each phase. Fails if no packet has come for long. */
int turn_tick(struct end *end, const struct turn *turn, struct turn_clock *clock, uint64_t packets);

int turn_fail_check(struct end *end, uint64_t packets);
int turn_fail_stalled(struct end *end, uint64_t packets);

/* The two sides of a turn of round trips. */
int round_trip_lead(struct end *end, const struct order *order);
int round_trip_follow(struct end *end, const struct order *order);

/* And of a chain. */
int chain_lead(struct end *end, const struct order *order);
int chain_follow(struct end *end, const struct order *order);

/* Replaces the port's rules. */
int rules_install(struct end *end, const struct port *port, const struct rule_set *set);
/* Creates the rules of so many flows. */
int rules_create(struct end *end, const struct port *port, const struct rule_set *set,
		 unsigned int first, unsigned int count);
/* Whether a packet has the mark of its flow's rule. */
bool rules_have_marked(const struct workload *workload, const struct rte_mbuf *pkt);
uint64_t rules_resident_bytes(void);

/* And of TCP, on a link that has been given its tap. */
int tcp_open(struct end *end, unsigned int link);
int tcp_lead(struct end *end, const struct order *order);
int tcp_follow(struct end *end, const struct order *order);

/* Runs a program on this end's CPU until the end dies. Returns its process id, or -1. */
pid_t end_start_program(const char **argv, int output, int errors);

/* Starts tack-tap on a link, and gives its device that address. */
int tap_program_start(struct end *end, unsigned int link, const char *address);
int tap_program_await_link(struct end *end, unsigned int link);
/* Watches it for a while. */
int tap_program_measure_idle(struct end *end, unsigned int link);

int resources_count(struct end *end);

#endif
