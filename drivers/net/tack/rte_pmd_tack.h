/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/**
 * @file
 * See what a net_tack port has decided, and overrule it.
 *
 * Any thread may call these functions, also while the port forwards. They take a lock, so they do
 * not belong in a forwarding loop or in an Rx or Tx callback. A secondary process may call those
 * that change nothing. rte_pmd_tack_alloc_bulk() alone is made for the loop.
 *
 * On failure they return:
 *   - -ENODEV if there is no such port;
 *   - -ENOTSUP if it is not a net_tack port;
 *   - -ERANGE if it has no such queue or rail;
 *   - -EINVAL for a wrong value or a NULL pointer;
 *   - -EPERM for a change from a secondary process;
 *   - another negative errno if a device or the system fails, after logging why.
 *
 * The fields that hold a word, such as a kind, a setting or a reason, may gain new words.
 */

#ifndef RTE_PMD_TACK_H
#define RTE_PMD_TACK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/** In place of a queue: all of them, and those that are set up later. */
#define RTE_PMD_TACK_ALL_QUEUES UINT16_MAX
/** In place of a node: unknown, or whichever the queue's lcore is on. */
#define RTE_PMD_TACK_ANY_NODE (-1)
/** The most queues each way. */
#define RTE_PMD_TACK_MAX_QUEUES 64
/** Node numbers are below this. */
#define RTE_PMD_TACK_MAX_NODES 128
/** The most decisions that a Tx queue remembers on one rail. */
#define RTE_PMD_TACK_HISTORY 16
/** The most settings that a rail chooses from. */
#define RTE_PMD_TACK_MAX_RUNGS 32

/** Sizes of the text fields, which always end in a NUL. */
#define RTE_PMD_TACK_WORD_SIZE 24
#define RTE_PMD_TACK_TEXT_SIZE 192
#define RTE_PMD_TACK_NAME_SIZE 512
#define RTE_PMD_TACK_LABEL_SIZE 64
#define RTE_PMD_TACK_POOL_NAME_SIZE 32

struct rte_pmd_tack_port_info {
	uint16_t rails;
	uint16_t rx_queues;
	uint16_t tx_queues;
	bool started;
	bool link_up;
	/* From here on, the present values of the devargs. */
	bool compression; /**< cqe_comp. */
	bool lend;
	/** A queue may have another. */
	char inline_mode[RTE_PMD_TACK_WORD_SIZE];
	char share[RTE_PMD_TACK_WORD_SIZE];
	char mprq[RTE_PMD_TACK_WORD_SIZE];
	char steer[RTE_PMD_TACK_WORD_SIZE];
	char policy[RTE_PMD_TACK_WORD_SIZE];
	bool rx_drop;
	char exchange[RTE_PMD_TACK_TEXT_SIZE];
	bool soft_offloads;
	char side[RTE_PMD_TACK_WORD_SIZE]; /**< Empty if not given, like the next. */
	char label[RTE_PMD_TACK_LABEL_SIZE];
};

struct rte_pmd_tack_rail_info {
	char kind[RTE_PMD_TACK_WORD_SIZE];   /**< "link", "nic" or "port". */
	char name[RTE_PMD_TACK_NAME_SIZE];   /**< Empty for loopback. */
	char detail[RTE_PMD_TACK_TEXT_SIZE]; /**< Who the peer is, or why the rail is down. */
	int node;
	uint32_t speed; /**< Mbit/s, or 0 if it is down or has no known speed. */
	bool up;
	bool enabled; /**< False after rte_pmd_tack_set_rail_enabled() has held it down. */
	bool handoff; /**< The port, not the rail, takes its packets to their queues. */
	uint64_t rx_packets;
	uint64_t tx_packets;
	uint64_t rx_out_of_buffer; /**< These two are a ConnectX's own counters. */
	uint64_t rx_discards_phy;
	char firmware[RTE_PMD_TACK_TEXT_SIZE]; /**< Its version, or empty. */
	char note[RTE_PMD_TACK_TEXT_SIZE];     /**< Why it has this device, if that is not plain. */
	/** From NAME@[NODE,...]: the nodes of its device's queues in turn, which overrule `node`.
	 */
	uint8_t queue_nodes[RTE_PMD_TACK_MAX_QUEUES];
	uint16_t queue_node_count;
	uint16_t dmabufs;
	uint16_t direct_dmabufs; /**< Those of them that it reaches by the data-direct path. */
	/** On a link with exchange= that is up: its arena, or why it copies. Otherwise empty. */
	char exchange[RTE_PMD_TACK_TEXT_SIZE];
	char peer_label[RTE_PMD_TACK_LABEL_SIZE]; /**< Empty unless a link's peer has one. */
};

/** Packet memory that is a dma-buf, such as a GPU's. */
struct rte_pmd_tack_dmabuf {
	int fd; /**< It may be closed after the call. */
	uint64_t offset;
	size_t length;
	/**
	 * By which mbufs name the byte at that offset, and as far into its page. The addresses must
	 * be no other memory's, but need not be readable: a GPU's pointer, or PROT_NONE, will do.
	 */
	void *address;
	/** Where it lies, as "pci:ADDRESS" or "node:N". NULL takes data-direct if the card has it.
	 */
	const char *near;
};

/** Counts are since the statistics were last reset. */
struct rte_pmd_tack_rxq_info {
	int node;
	bool node_fixed; /**< The user gave the node. */
	int lcore_node;	 /**< Where its bursts are made. */
	bool started;
	bool drop_when_full; /**< By rx_drop_en or the rx_drop devarg. */
	int rail;	     /**< The rail that it polls first, or -1 if it polls none. */
	uint32_t rail_mask;  /**< A bit for each rail that it polls. */
	uint64_t packets;
	uint64_t bytes;
	uint64_t drops; /**< Its part of imissed and ierrors. */
	uint64_t full_cqes;
	uint64_t mini_cqes;
	uint64_t local_packets; /**< These three sum to packets. */
	uint64_t remote_packets;
	uint64_t handoff_packets;
	uint64_t lent_packets;
	uint64_t exchanged_packets; /**< Received in an arena buffer, with no copy. */
	char pool[RTE_PMD_TACK_POOL_NAME_SIZE];
	int pool_node;
	/** Packets that crossed sockets: the remote ones, and those of the three counts below. */
	uint64_t crossed_packets;
	uint64_t remote_handoff_packets; /**< Handed off from a rail of another node. */
	uint64_t remote_pool_packets;  /**< Received into a pool of another node than the rail's. */
	uint64_t remote_lcore_packets; /**< Taken by an lcore of another node than the queue's. */
};

/** Counts are since the statistics were last reset. */
struct rte_pmd_tack_txq_info {
	int node;
	bool node_fixed; /**< The user gave the node. */
	int lcore_node;	 /**< Where its bursts are made. */
	bool started;
	int rail;			   /**< The rail of its last burst. */
	char mode[RTE_PMD_TACK_WORD_SIZE]; /**< A value of the inline devarg. */
	/** The controller's choice, the mode if that is not auto, or "none" without a choice. */
	char setting[RTE_PMD_TACK_WORD_SIZE];
	char note[RTE_PMD_TACK_TEXT_SIZE]; /**< More about the setting; may be empty. */
	uint64_t packets;
	uint64_t bytes;
	uint64_t drops;		 /**< Its part of oerrors. */
	uint64_t inline_packets; /**< Streamed ones included. */
	uint64_t streamed_packets;
	uint64_t pointer_packets;
	/** Sent in an arena buffer. Those that were first copied into one count as inline. */
	uint64_t exchanged_packets;
	/** Packets that crossed sockets in any of the three ways below. */
	uint64_t crossed_packets;
	uint64_t remote_packets;       /**< Sent on a rail of another node than the queue's. */
	uint64_t remote_pool_packets;  /**< Sent from a pool of another node than the rail's. */
	uint64_t remote_lcore_packets; /**< Sent by an lcore of another node than the queue's. */
};

/** A change of a Tx queue's setting. */
struct rte_pmd_tack_decision {
	uint64_t period; /**< Measuring periods between the port's first start and the change. */
	uint64_t time;	 /**< Nanoseconds since 1970, in UTC. */
	char from[RTE_PMD_TACK_WORD_SIZE];
	char to[RTE_PMD_TACK_WORD_SIZE];
	char reason[RTE_PMD_TACK_WORD_SIZE];
	uint32_t trials;     /**< Comparisons behind the ratios; with none they are 1. */
	uint32_t mean_bytes; /**< Of the packets in those comparisons. */
	float rate_ratio;    /**< Packets a second, new over old. */
	float cost_ratio;    /**< Cycles a packet, new over old. */
};

/** What was measured on one setting since the traffic last changed. */
struct rte_pmd_tack_rung {
	char name[RTE_PMD_TACK_WORD_SIZE];
	float rate; /**< Packets a second; 0 if it has not been measured. */
	float cost; /**< Cycles a packet, those of a link's receiver included; 0 if unknown. */
	uint32_t trials;
	bool best; /**< Its figures are those of the settings in use. */
};

/** Why a Tx queue has its setting, and what that gains. */
struct rte_pmd_tack_why {
	char summary[RTE_PMD_TACK_TEXT_SIZE]; /**< A sentence for people. */
	bool shared;	     /**< The figures are the total of all the queues on its card. */
	bool paced;	     /**< The application sets the rate, so no setting gains any. */
	uint16_t queues;     /**< That were sending. */
	uint32_t mean_bytes; /**< Of their packets. */
	float rate_gain;     /**< The rate over that of inline=never; 0 if it is not known yet. */
	float cost_ratio;    /**< Likewise for the cycles a packet. */
	float trial_share;   /**< Of the time of sending. */
	float trial_loss;    /**< The share of the rate that trials have cost. */
	uint16_t rung_count; /**< Those that could make a difference; 0 if nothing is measured. */
	struct rte_pmd_tack_rung rungs[RTE_PMD_TACK_MAX_RUNGS];
};

/** These five return 0 on success. */
int rte_pmd_tack_get_port(uint16_t port_id, struct rte_pmd_tack_port_info *info);
int rte_pmd_tack_get_rail(uint16_t port_id, uint16_t rail, struct rte_pmd_tack_rail_info *info);
int rte_pmd_tack_get_rxq(uint16_t port_id, uint16_t queue, struct rte_pmd_tack_rxq_info *info);
int rte_pmd_tack_get_txq(uint16_t port_id, uint16_t queue, struct rte_pmd_tack_txq_info *info);
int rte_pmd_tack_get_why(uint16_t port_id, uint16_t queue, struct rte_pmd_tack_why *why);

/**
 * Stores up to max of a Tx queue's latest decisions on its present rail, oldest first.
 * Returns how many.
 */
int rte_pmd_tack_get_history(uint16_t port_id, uint16_t queue,
			     struct rte_pmd_tack_decision *decisions, unsigned int max);

/*
 * The changes below return 0 on success. They last until the port is closed, through stops and
 * new queue set-ups. A queue may be RTE_PMD_TACK_ALL_QUEUES.
 */

/**
 * Takes a value of the inline devarg: auto, never, always, stream, a length in bytes, a setting as
 * reports show it, or for all queues a list. "hold" fixes each queue at its present setting.
 */
int rte_pmd_tack_set_inline(uint16_t port_id, uint16_t queue, const char *mode);

/** Turns compressed completions on or off, as the cqe_comp devarg does. */
int rte_pmd_tack_set_compression(uint16_t port_id, bool on);

/**
 * Fixes a queue's node, or with RTE_PMD_TACK_ANY_NODE lets it follow its lcore again.
 * It changes rail at once; its rings move when the port next starts.
 */
int rte_pmd_tack_set_rxq_node(uint16_t port_id, uint16_t queue, int node);
int rte_pmd_tack_set_txq_node(uint16_t port_id, uint16_t queue, int node);

/** Holds one rail down, as if it had failed, or lets it up again. */
int rte_pmd_tack_set_rail_enabled(uint16_t port_id, uint16_t rail, bool enabled);

/**
 * Lets the port send mbufs whose external buffers lie in a dma-buf, until it is closed. Each rail
 * takes its nearest path there, and the processor never reads that memory: a packet that would need
 * it to is dropped and counted. Every rail must be a nic=, or it returns -ENOTSUP.
 */
int rte_pmd_tack_map_dmabuf(uint16_t port_id, const struct rte_pmd_tack_dmabuf *memory);
/** Takes one back sooner, once its mbufs have returned. -ENOENT if none has that address. */
int rte_pmd_tack_unmap_dmabuf(uint16_t port_id, const void *address);

struct rte_mbuf;
struct rte_mempool;

/**
 * As rte_pktmbuf_alloc_bulk(), for packets that are to be sent on that Tx queue. While the queue
 * exchanges buffers, the mbufs come with arena buffers attached, and are sent with no copy.
 * Otherwise, as on another driver's port, they are ordinary ones. Either kind may be sent on any
 * port, or freed. Add to their ol_flags; never assign those.
 *
 * Only the thread that uses the queue may call it. It takes no lock and makes no system call.
 * Returns 0, or -ENOENT if the pool has too few.
 */
int rte_pmd_tack_alloc_bulk(uint16_t port_id, uint16_t queue, struct rte_mempool *pool,
			    struct rte_mbuf **mbufs, unsigned int count);

/* The reports below are for people, and their layout may change. They return 0 on success. */

/** The port, its rails and its queues. rte_eth_dev_priv_dump() writes the same. */
int rte_pmd_tack_dump(uint16_t port_id, FILE *file);

/** Every Tx queue's latest decisions. */
int rte_pmd_tack_dump_history(uint16_t port_id, FILE *file);

/** Why each Tx queue has its setting and what that gains, then what crosses sockets. */
int rte_pmd_tack_dump_why(uint16_t port_id, FILE *file);

/** One line for --vdev that starts the port again, with the settings that it has now. */
int rte_pmd_tack_dump_devargs(uint16_t port_id, FILE *file);

/** The machine's nodes, PCIe tree and NICs, and the rails on which each node sends. */
int rte_pmd_tack_dump_topology(uint16_t port_id, FILE *file);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif /* RTE_PMD_TACK_H */
