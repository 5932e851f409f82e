/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * One end of a link, for test_faults.py to command, freeze and kill. It uses the public ethdev API
 * alone. The main lcore makes the bursts and obeys commands between them; the others only free.
 */

#ifndef TEST_FAULTS_END_H
#define TEST_FAULTS_END_H

#include <stdatomic.h>
#include <stdbool.h>

#include <rte_ethdev.h>

#define BURST 32
#define MAX_QUEUES 64
#define FLOWS 16 /* from each Tx queue */
#define MAX_HELD 4096
#define SHORTEST 60
#define MSS 536
/* What a port with the usual MTU accepts. */
#define USUAL_LONGEST (RTE_ETHER_MTU + RTE_ETHER_HDR_LEN + 2 * RTE_VLAN_HLEN)

/* Lies in a file, so that it can be read after a kill. link_end.py has the same fields. */
struct ledger {
	_Atomic uint64_t accepted; /* by Tx bursts */
	_Atomic uint64_t oversize; /* those of them beyond USUAL_LONGEST */
	_Atomic uint64_t refusals; /* Tx bursts that took nothing */
	_Atomic uint64_t received;
	_Atomic uint64_t corrupt;
	_Atomic uint64_t disordered; /* repeated, or behind a later one of their flow */
	_Atomic uint64_t sending;    /* 1 while a burst's packets may be missing above */
	_Atomic uint64_t receiving;
};

/* What a packet says of itself. Every other byte follows from it. */
struct label {
	uint64_t number; /* within its Tx queue */
	uint32_t life;	 /* of the sender: a later process has a higher one */
	uint16_t txq;
	uint16_t length;
};

struct backlog {
	struct rte_mbuf *pkts[BURST];
	uint16_t count;
	uint64_t next_number;
};

extern struct end {
	uint32_t life;
	uint16_t rxqs, txqs, descriptors, mtu;
	bool rss;
	bool lro;    /* it has that and TSO, and some of its packets are long TCP */
	bool sleeps; /* polls only when an Rx interrupt says so */
	struct ledger *ledger;

	uint16_t in, out; /* the ports; they differ only for forwarding */
	bool open, started;
	struct rte_mempool *rx_pool, *tx_pool;

	uint16_t shortest, longest; /* of what is sent; 0: nothing is */
	bool forwards;
	uint64_t unpolled; /* a bit for each Rx queue */
	uint64_t stopped_rxqs, stopped_txqs;
	struct backlog backlogs[MAX_QUEUES];

	uint32_t hold_limit;
	bool churns; /* each arrival takes the place of a random held packet */
	uint32_t held_count;
	struct rte_mbuf *held[MAX_HELD];
} end;

/* Exits with a message unless the call's result is 0 or more. */
#define MUST(call) must(call, #call)
void must(int result, const char *call);

/* packet.c. A packet may be a chain; NULL means that the pool is empty. */
struct rte_mbuf *packet_make(struct rte_mempool *pool, const struct label *label);
/* Makes a packet that came uncut, or a new one, ask for TSO. */
void packet_ask_for_tso(struct rte_mbuf *pkt);
bool packet_is_sound(const struct rte_mbuf *pkt, struct label *label);

/* traffic.c. These two return whether any packet moved. */
bool traffic_send(void);
bool traffic_receive(void);
void traffic_drop_backlogs(void);
/* Has the other lcores check and free what is held, in any order, and waits for them. */
void traffic_release(void);
void traffic_hire_helpers(void);
void traffic_dismiss_helpers(void);

/* ports.c */
struct rte_mempool *make_pool(const char *name);
/* Configures the one or two Tack ports that exist, if there are any. */
void ports_open(void);
void ports_start(void);
void ports_stop(void);
void ports_close(void);
void ports_report(void);

/* commands.c. Prints a report when done. False if the command is unknown. */
bool command_run(char *line);

#endif /* TEST_FAULTS_END_H */
