/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * All that a rail and the port know of each other. A rail is one way for packets to leave and
 * enter: a shared-memory link, a ConnectX function, or another DPDK port.
 *
 * The port owns the structures below and keeps them in EAL memory, so that a secondary process
 * can read the counters and states. Only the primary process calls a rail.
 *
 * Control operations come one at a time. A burst, and an operation marked "burst side", comes from
 * the one lcore that uses the queue, and may run beside any control operation except start, stop,
 * close, and starting or stopping that queue.
 */

#ifndef TACK_RAIL_H
#define TACK_RAIL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <rte_ethdev.h>
#include <rte_mbuf.h>
#include <rte_mbuf_dyn.h>

#include <tack_offload.h>
#include <tack_steering.h>

#include "tuner.h"

#define TACK_MAX_MTU 9600
/* An Ethernet header and two VLAN tags. */
#define TACK_FRAME_OVERHEAD (RTE_ETHER_HDR_LEN + 2 * RTE_VLAN_HLEN)
#define TACK_MAX_FRAME (TACK_MAX_MTU + TACK_FRAME_OVERHEAD)
#define TACK_RAIL_NAME_SIZE 512
#define TACK_RAIL_WORD_SIZE 128
#define TACK_RAIL_LABEL_SIZE 64
#define TACK_RAIL_TEXT_SIZE 192
#define TACK_FIRMWARE_SIZE 64
#define TACK_CARD_COUNTERS 16
#define TACK_RAIL_KEYS 5
#define TACK_KEY_AUTO (-1)
/* With either, checksum flags and packet types describe the inside of a tunnel. */
#define TACK_RX_TUNNEL_OFFLOADS                                                                    \
	(RTE_ETH_RX_OFFLOAD_OUTER_IPV4_CKSUM | RTE_ETH_RX_OFFLOAD_OUTER_UDP_CKSUM)
/* The Tx offloads that make or change no bytes. */
#define TACK_TX_PLAIN_OFFLOADS (RTE_ETH_TX_OFFLOAD_MULTI_SEGS | RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE)
/* A rail has all or none. It gets the packets that tack_tx_suits_tunnel_device() passes. */
#define TACK_TX_TUNNEL_OFFLOADS (RTE_ETH_TX_OFFLOAD_OUTER_IPV4_CKSUM | TACK_TX_TUNNEL_TSO)
#define TACK_TX_TUNNEL_TSO                                                                         \
	(RTE_ETH_TX_OFFLOAD_VXLAN_TNL_TSO | RTE_ETH_TX_OFFLOAD_GENEVE_TNL_TSO |                    \
	 RTE_ETH_TX_OFFLOAD_GRE_TNL_TSO)

struct tack_topo_anchor;
struct tack_topo_dma;
struct tack_topo_error;

enum tack_rx_drop {
	/* These count in imissed. */
	TACK_RX_DROP_NO_BUFFER, /* the device had nowhere to put it */
	TACK_RX_DROP_WITHDRAWN, /* the sender took its buffer back */
	TACK_RX_DROP_FLUSHED,	/* still waiting when the queue or the link stopped */
	/* These count in ierrors. */
	TACK_RX_DROP_TOO_LONG,
	TACK_RX_DROP_BAD_REPORT,
	TACK_RX_DROP_DEVICE_ERROR,
	TACK_RX_DROP_REASONS
};

/* All of these count in oerrors. */
enum tack_tx_drop {
	TACK_TX_DROP_BAD_PACKET,    /* empty, too long, or in too many segments */
	TACK_TX_DROP_FLUSHED,	    /* in flight when the queue or the link stopped */
	TACK_TX_DROP_QUEUE_STOPPED, /* for an Rx queue that the peer has stopped */
	TACK_TX_DROP_QUEUE_STALLED, /* for an Rx queue that the peer does not poll */
	TACK_TX_DROP_DEVICE_ERROR,
	TACK_TX_DROP_REASONS
};

/* Counters only grow. The burst alone writes the plain ones; any thread may count a drop. */
struct tack_rx_counters {
	uint64_t full_cqes; /* these two sum to the packets returned */
	uint64_t mini_cqes;
	uint64_t bytes;
	uint64_t lent;
	uint64_t exchanged;
	uint64_t no_mbuf; /* failed allocations, which lose nothing by themselves */
	_Atomic uint64_t drops[TACK_RX_DROP_REASONS];
};

struct tack_tx_counters {
	uint64_t inlined; /* these two sum to the packets sent */
	uint64_t pointers;
	uint64_t streamed;  /* a part of inlined */
	uint64_t exchanged; /* of either: in an arena buffer, with a copy or without */
	uint64_t bytes;
	_Atomic uint64_t drops[TACK_TX_DROP_REASONS];
};

static inline void
tack_count_drops(_Atomic uint64_t *counter, uint64_t packets)
{
	atomic_fetch_add_explicit(counter, packets, memory_order_relaxed);
}

/* What tack_rx_tunnel() is to do for a queue with these offloads, or 0. */
static inline unsigned int
tack_tunnel_work(uint64_t offloads, bool packet_types)
{
	if ((offloads & TACK_RX_TUNNEL_OFFLOADS) == 0)
		return 0;
	return TACK_TUNNEL_OPEN | (packet_types ? TACK_TUNNEL_TYPES : 0) |
	       ((offloads & RTE_ETH_RX_OFFLOAD_OUTER_UDP_CKSUM) != 0 ? TACK_TUNNEL_OUTER_UDP : 0) |
	       ((offloads & RTE_ETH_RX_OFFLOAD_CHECKSUM) != 0 ? TACK_TUNNEL_INNER_SUMS : 0);
}

/* Where mbufs keep the time of their arrival. */
struct tack_timestamps {
	uint64_t flag;
	int offset;
};

static inline void
tack_stamp(const struct tack_timestamps *where, struct rte_mbuf **pkts, uint16_t count,
	   uint64_t time)
{
	for (uint16_t i = 0; i < count; i++) {
		*RTE_MBUF_DYNFIELD(pkts[i], where->offset, rte_mbuf_timestamp_t *) = time;
		pkts[i]->ol_flags |= where->flag;
	}
}

/* A Tx burst takes a prefix of the packets. It returns a short count when full or down. */
typedef uint16_t (*tack_burst_t)(void *queue, struct rte_mbuf **pkts, uint16_t count);

/* Packets whose hash.fdir.hi has the rule that a sender found, in that version of the rules. */
struct tack_rx_matched {
	uint64_t version;
	uint32_t count;
};

/* One of the port's Rx queues, on one rail. */
struct tack_rail_rxq {
	/* Set by the rail's start, and constant until its stop. */
	tack_burst_t burst;
	void *queue;
	uint16_t mbufs; /* the most that it holds; above `descriptors` only if the device insists */

	/* Set by the rail: the TSC when a sender left, while its packets are unread. Else 0. */
	_Atomic uint64_t left_at;

	struct tack_rx_counters counters;
	struct tack_rx_matched matched; /* a burst may add to the count, and the port clears it */

	/* Set by the port before start. */
	struct rte_mempool *pool;
	uint64_t offloads;    /* within the rail's capabilities */
	int node;	      /* where the queue's memory belongs, or SOCKET_ID_ANY */
	uint16_t descriptors; /* any number; it counts mbufs, not packets */
	bool deferred;	      /* begins stopped */
	bool drop_when_full;  /* it would rather lose its own packets than hold a sender up */
} __rte_cache_aligned;

/* One of the port's Tx queues, on one rail. */
struct tack_rail_txq {
	/* Set by the rail's start, and constant until its stop. */
	tack_burst_t burst;
	void *queue;
	/* With `port_segments`, from a rail that may not give mbufs back until it sends again. */
	struct rte_mempool *frames_pool;
	uint16_t mbufs; /* as for Rx */

	/* With caps.takes_requests, these two pass between the port and a burst. */
	uint16_t declined; /* the packets after a short count that the port must do first */
	uint64_t summed; /* Rx flags that hold for all that is offered, since it was just summed */

	struct tack_tx_counters counters;

	/* The port starts it and sets its mode, and the burst runs it. */
	struct tack_tuner tuner;

	/* Set by the port before start. */
	uint64_t offloads; /* within the rail's capabilities, unless it takes requests */
	int node;
	uint16_t descriptors;
	bool deferred;
	bool port_segments; /* the port may cut TSO packets into frames for it */
} __rte_cache_aligned;

/* What a rail does by itself. The port supplies the rest in software. */
struct tack_rail_caps {
	uint64_t rx_offloads;
	uint64_t tx_offloads;
	uint64_t soft_rx_offloads; /* those of the first that it does on the processor */
	uint32_t max_lro_size;
	uint16_t max_rx_queues;
	uint16_t max_tx_queues;
	uint16_t max_descriptors;
	uint16_t max_segments;	   /* in one packet */
	uint16_t max_tso_segments; /* in one that asks for TSO; 0 is the same */
	uint16_t max_mtu;
	uint8_t frame_overhead; /* bytes that it carries beyond the MTU; 0 is TACK_FRAME_OVERHEAD */
	bool packet_types;	/* sets packet_type as lib/pkt would */
	bool classifies;	/* steers by lib/pkt, and so sees every header that the port does */
	bool rx_interrupts;
	bool posts_rx_buffers; /* an Rx queue holds mbufs while it waits for packets */
	/* A Tx burst ends before a packet that asks for SCTP's sum or TACK_TX_SCREENED. */
	bool stops_at_unoffered;
	/*
	 * Though it lacks the offloads, a Tx queue that has any may be given any packet. It does
	 * what it can, or leaves that to its peer, and declines the rest.
	 */
	bool takes_requests;
};

/* The values of a rail's own devargs, in the order of its kind's keys. */
struct tack_rail_options {
	int values[TACK_RAIL_KEYS];
	char texts[TACK_RAIL_KEYS][TACK_RAIL_WORD_SIZE]; /* empty unless a key was given one */
};

/* Valid from start to stop. */
struct tack_rail_conf {
	struct tack_rail_rxq *rxqs[TACK_MAX_QUEUES];
	struct tack_rail_txq *txqs[TACK_MAX_QUEUES];
	uint16_t rxq_count; /* either count may be 0 */
	uint16_t txq_count;
	uint16_t port_id;		   /* for mbufs */
	struct tack_timestamps timestamps; /* if the Rx queues have that offload */
	uint32_t max_lro_size;		   /* likewise */
	bool rx_interrupts;
};

/* What the port may change at any time after open. */
struct tack_rail_settings {
	struct rte_ether_addr address;
	uint16_t mtu;
	bool enabled; /* false holds the link down */
	bool compress;
	bool packet_types;
	bool types_asked; /* the application reads them, so they are worth a look at the packet */
	bool vlan_strip;  /* only if the rail's capabilities have it */
};

struct tack_rail_state {
	bool up;
	bool removed;		    /* gone for good */
	bool failed;		    /* and that because it could not recover from an error */
	bool needs_reset;	    /* down until the port is reset or restarted */
	bool steer_again;	    /* it would now do other jobs than it last said */
	uint32_t speed;		    /* RTE_ETH_SPEED_NUM_* */
	struct rte_ether_addr peer; /* the port at the other end, now or last; zero if unknown */
	char peer_label[TACK_RAIL_LABEL_SIZE]; /* what that calls itself, while it is up */
	char detail[TACK_RAIL_TEXT_SIZE];      /* who the peer is, or why the link is down */
	char exchange[TACK_RAIL_TEXT_SIZE];    /* its arena, or why it copies; empty if not asked */
};

/* Packet memory that the processor may be unable to read. */
struct tack_rail_dmabuf {
	int fd;
	uint64_t offset;
	size_t length;
	const void *address;		     /* by which mbufs name its first byte */
	const struct tack_topo_anchor *near; /* where it lies, or NULL */
};

struct tack_rail;

/* The port's services. They take no lock that a control operation holds, and suit any thread. */
struct tack_rail_host {
	/* The rail's state has changed. The port reads it later, on another thread. */
	void (*state_changed)(struct tack_rail *rail);
	/* An armed Rx queue has packets. */
	void (*wake)(struct tack_rail *rail, uint16_t rxq);
	/*
	 * Returns once every burst and burst-side operation that had begun has ended. Those that
	 * begin later see all that the caller wrote before. Not to be called from one of them.
	 */
	void (*quiesce)(struct tack_rail *rail);
	/*
	 * Only from open, before a device that has a kernel interface is changed: keeps every other
	 * rail off that NIC until the close. Logs a failure.
	 */
	int (*claim)(struct tack_rail *rail, unsigned int if_index);
};

/* Those that return int give a negative errno on failure, having logged the cause in one line. */
struct tack_rail_ops {
	/* Finds the device by rail->name, and fills in the rail's part. Never waits for a peer. */
	int (*open)(struct tack_rail *rail, const struct tack_rail_options *options);
	void (*close)(struct tack_rail *rail);

	/* Called after open, and at each change. A failure leaves the old settings in force. */
	int (*set)(struct tack_rail *rail, const struct tack_rail_settings *settings);
	void (*get_state)(struct tack_rail *rail, struct tack_rail_state *state);

	/*
	 * Called before and after each start, and at each change while started; the table is valid
	 * only during the call. Returns the TACK_JOB_* bits that the rail does from now on, so that
	 * the port need not. Whatever it leaves, it still delivers every wanted packet, each flow
	 * on one queue. With `queues` false the port spreads packets itself, and the rail need not.
	 * The table's rules change without a call, except for a rail that has explain_rule.
	 */
	int (*steer)(struct tack_rail *rail, const struct tack_steering *table, bool queues);

	/* Creates the queues. A failure leaves the rail stopped. */
	int (*start)(struct tack_rail *rail, const struct tack_rail_conf *conf);
	/* Destroys them, gives back every mbuf, and counts what was lost. */
	void (*stop)(struct tack_rail *rail);

	/* While started. The port makes no burst on a stopped queue. */
	int (*rxq_run)(struct tack_rail *rail, uint16_t rxq, bool run);
	int (*txq_run)(struct tack_rail *rail, uint16_t txq, bool run);

	/*
	 * Burst side, or any thread beside a burst: descriptors that are filled, or -ENOTSUP.
	 * Writes nothing.
	 */
	int (*rxq_waiting)(void *queue);
	/* Burst side: asks for one wake, at once if packets wait; or takes that back. */
	int (*rxq_arm)(void *queue, bool arm);
	/*
	 * Likewise: packets that the device has not finished with. A rail that names its peer also
	 * counts those from before a stop, until that peer has read them or will read them first
	 * (left_at).
	 */
	int (*txq_in_flight)(void *queue);
	/*
	 * Burst side: frees up to `most` sent packets (0: no limit), and returns how many, or
	 * -ENOTSUP. Asks the device for a report on the rest, so that repeated calls free them all.
	 */
	int (*txq_reclaim)(void *queue, uint32_t most);

	/* The rest may be NULL. */

	/* The port has acted on `steer_again`, and its queues run. A rail that sets that has it. */
	void (*steered)(struct tack_rail *rail);
	/* Burst side: the one word that its next packet will change, or -ENOTSUP. */
	int (*rxq_monitor)(void *queue, struct rte_power_monitor_cond *condition);
	/* The clock of its Rx timestamps. A rail that offers those has it. */
	int (*read_clock)(struct tack_rail *rail, uint64_t *clock);
	/* While stopped: resets the device. */
	int (*reset)(struct tack_rail *rail);

	/*
	 * Just before a Tx queue or the rail stops or goes down: takes frames that the full queue
	 * has refused, to be delivered after the others. Returns how many. It never waits for a
	 * peer.
	 */
	uint16_t (*txq_take_last)(void *queue, struct rte_mbuf **pkts, uint16_t count);
	/* Burst side: may give new mbufs of one pool other buffers, which it can send for less. */
	void (*txq_furnish)(void *queue, struct rte_mbuf **mbufs, uint32_t count);
	/* While started: says how an Rx queue works, in place of the rail's burst_mode. */
	const char *(*rxq_mode)(const void *queue);
	/* Brings counters that the device keeps, such as TACK_RX_DROP_NO_BUFFER, up to date. */
	void (*update_counters)(struct tack_rail *rail);
	/* Before a reset: also updates those that the call above leaves a little old. */
	void (*settle_counters)(struct tack_rail *rail);
	/* While started: says whether the nth rule of the last table is the device's, or why not.
	 */
	void (*explain_rule)(struct tack_rail *rail, uint32_t rule, char text[TACK_RAIL_TEXT_SIZE]);
	/* Pause frames. A change lasts until the close. */
	int (*get_pause)(struct tack_rail *rail, enum rte_eth_fc_mode *mode);
	int (*set_pause)(struct tack_rail *rail, enum rte_eth_fc_mode mode);
	/* Whether a device may be taken unasked: 0 and its interface, or why not. Logs nothing. */
	int (*vet)(const char *name, unsigned int *if_index, struct tack_topo_error *why);
	/* External memory that the application announces or takes back. */
	int (*dma_map)(struct tack_rail *rail, void *address, uint64_t iova, size_t length);
	int (*dma_unmap)(struct tack_rail *rail, void *address, uint64_t iova, size_t length);
	/* The rail sends from a dma-buf, and never reads it. It says which path it has taken. */
	int (*map_dmabuf)(struct tack_rail *rail, const struct tack_rail_dmabuf *memory,
			  struct tack_topo_dma *path);
	void (*unmap_dmabuf)(struct tack_rail *rail, const void *address, size_t length);
};

struct tack_rail {
	/* Set by the port before open. */
	const struct tack_rail_ops *ops;
	const struct tack_rail_host *host;
	char name[TACK_RAIL_NAME_SIZE]; /* the devarg's value less @NODE; empty for loopback */
	int node; /* from @NODE, or SOCKET_ID_ANY, which open replaces if the device has one */

	/* Set by open. */
	void *priv;
	struct tack_rail_caps caps;
	struct tack_tuning tuning;
	struct rte_ether_addr address;	      /* the device's own, or all zero */
	uint16_t mtu;			      /* that of a device which the kernel shares, or 0 */
	char burst_mode[TACK_RAIL_WORD_SIZE]; /* such as "AVX2"; start may change it */
	char firmware[TACK_FIRMWARE_SIZE];    /* its version, or empty */
	char note[TACK_RAIL_TEXT_SIZE]; /* why it has this device, if not plain; or the port sets it
					 */

	/* Set by start and steer: the size of the device's RSS table, or 0 if it holds any. */
	uint16_t rss_entries;

	/* Written in control operations: what the card has counted, by the names of its kind. */
	uint64_t card_counters[TACK_CARD_COUNTERS];
};

/* A devarg of one kind of rail. It holds for all the port's rails of that kind. */
struct tack_rail_key {
	const char *name;
	const char *allowed; /* for the line that refuses a value */
	int most;      /* 0 for no number; 1 for a switch, which also takes on, off and the like */
	bool has_auto; /* then its default is TACK_KEY_AUTO, and otherwise 0 */
	uint8_t longest_text; /* if not 0, any other word is its text, and gives it the value 1 */
	const char *words[2]; /* or else only these are, and give it the values from 1 on */
};

/*
 * What a rail says of itself, in the *_kind.h of its folder. That is plain data and needs none of
 * the rail's libraries, so a build knows the devargs even of a rail that it leaves out.
 */
struct tack_rail_kind {
	const char *name; /* the devarg that names such a rail */
	struct tack_rail_key keys[TACK_RAIL_KEYS];
	const char *rungs[TACK_MAX_RUNGS]; /* as reports show them and inline= takes them */
	const char *card_counters[TACK_CARD_COUNTERS]; /* each begins with rx_ or tx_ */
	bool loops_back;	 /* a port that names no rail gets one of these, with no name */
	bool chosen_by_topology; /* it takes the name "auto", and has the operation vet */
	bool starts_promiscuous; /* a port does if all its rails do */
	bool has_queue_nodes;	 /* it takes a list of nodes, one for each of its device's queues */
	bool has_own_driver;	 /* its completions and inlining are none of Tack's doing */
};

/* Stands in for a rail whose device has been removed. */
extern const struct tack_rail_ops tack_absent_rail;

#endif /* TACK_RAIL_H */
