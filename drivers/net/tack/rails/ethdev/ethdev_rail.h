/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A rail made of another DPDK port, here called the device.
 *
 * Three kinds of thread meet: control operations, bursts, and the watch, which runs on EAL's
 * interrupt thread or on one that raises the device's events. Control and watch call the device
 * only with the lock held, and only while it is within reach. Bursts read the first cache line.
 */

#ifndef TACK_ETHDEV_RAIL_H
#define TACK_ETHDEV_RAIL_H

#include <pthread.h>
#include <sys/queue.h>

#include <tack_steering.h>

#include "logs.h"
#include "rail.h"

#define ETHDEV_LOG(level, device, format, ...)                                                     \
	TACK_LOG(level, "port=%s: " format, (device)->rail->name, ##__VA_ARGS__)

/* The offloads that work on a packet's bytes. */
#define ETHDEV_TX_REQUESTS                                                                         \
	(RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM |                            \
	 RTE_ETH_TX_OFFLOAD_TCP_CKSUM | RTE_ETH_TX_OFFLOAD_TCP_TSO |                               \
	 RTE_ETH_TX_OFFLOAD_VLAN_INSERT)

/* The longest Rx burst. */
#define ETHDEV_MOST_HELD 512
#define ETHDEV_KERNEL_COUNTERS 5

/* Why packets cannot pass. */
enum ethdev_block {
	ETHDEV_LINK_DOWN = 1 << 0, /* what has arrived can still be received */
	ETHDEV_DISABLED = 1 << 1,
	ETHDEV_HALTED = 1 << 2, /* the device's queues do not run */
	ETHDEV_NEEDS_RESET = 1 << 3,
	ETHDEV_RECOVERING = 1 << 4, /* by itself; not even a stop is allowed meanwhile */
	ETHDEV_FAILED = 1 << 5,	    /* that recovery has */
	ETHDEV_REMOVED = 1 << 6,
	ETHDEV_DESTROYED = 1 << 7, /* its port number may be another's by now */
};

#define ETHDEV_GONE (ETHDEV_FAILED | ETHDEV_REMOVED | ETHDEV_DESTROYED)
#define ETHDEV_OUT_OF_REACH (ETHDEV_GONE | ETHDEV_NEEDS_RESET | ETHDEV_RECOVERING)
#define ETHDEV_IDLE (ETHDEV_OUT_OF_REACH | ETHDEV_HALTED)

/* What ethdev has no way to ask of a driver. One with none of these is taken for a NIC's. */
enum ethdev_trait {
	ETHDEV_POSTS_NOTHING = 1 << 0, /* takes an mbuf only for a packet that has come */
	ETHDEV_IGNORES_MTU = 1 << 1,   /* carries whatever fits its buffers */
	ETHDEV_ANY_LENGTH = 1 << 2,    /* makes up or replays its packets, so no MTU applies */
	ETHDEV_KEEPS_PACKETS = 1 << 3, /* a stop loses none */
	ETHDEV_HANDS_OVER = 1 << 4,    /* net_ring: delivers the sender's own mbufs */
	ETHDEV_FREES_AT_STOP = 1 << 5, /* is known to hold no mbuf afterwards */
	ETHDEV_ONE_QUEUE = 1 << 6,     /* whatever it claims */
	ETHDEV_MLX5 = 1 << 7,
	ETHDEV_MEMIF = 1 << 8,
	ETHDEV_VIRTIO = 1 << 9,
	ETHDEV_TACK = 1 << 10,
};

/* Where a Tx queue's ring is in the file that memif shares. */
struct ethdev_memif_ring {
	uint64_t sent_before; /* this connection */
	uint32_t offset;
	uint32_t slots; /* 0 if it has none */
	bool from_server;
};

/*
 * The start sets it up. The burst writes `held`, `held_count` and `sender`; control and watch empty
 * `held` only while no burst can run. Over memif the watch writes `barred`, and over net_ring a
 * sender that stops. Queries write the two fields of the last look, and the rest changes only under
 * the device's lock.
 */
struct ethdev_queue {
	const struct ethdev_device *device;
	struct tack_rx_counters *rx;
	struct tack_tx_counters *tx;
	struct rte_mempool *pool;
	uint16_t device_id;
	uint16_t index;
	uint16_t port_id;
	uint16_t descriptors; /* in the device */
	uint16_t asked;
	atomic_bool barred; /* the peer has no ring for it, or its ring's entries are changing */

	uint32_t room;	 /* the longest frame that the application's buffers take */
	uint64_t checks; /* the checksum statuses that it wants */
	_Atomic uint16_t held_count;
	uint16_t least_burst;
	uint16_t posted; /* as the pool's budget knows */
	bool running;	 /* as the port sees it */
	bool stopped;	 /* in the device */
	int wake_fd;	 /* the device's, with Rx interrupts */

	struct ethdev_ring *ring;     /* Tx over net_ring, or NULL */
	struct ethdev_budget *budget; /* Tx over a driver that keeps what it sends, or NULL */
	_Atomic(const void *) sender; /* stands for the thread that sent last */
	uint64_t sent_at_start;
	_Atomic uint64_t sent_at_look; /* when the packets in flight were last seen to grow */
	_Atomic uint64_t time_of_look;
	const struct rte_ring *source; /* Rx over net_ring */
	struct ethdev_memif_ring memif;

	/* Rx only: packets that have left the device, and wait for room or for an mbuf. */
	struct rte_mbuf *held[];
} __rte_cache_aligned;

struct ethdev_copies {
	struct rte_mempool *pool;
	SLIST_ENTRY(ethdev_copies) entry;
};

/* What the port's steering table asks of the device. */
struct ethdev_wishes {
	struct tack_rss rss;
	bool spreads; /* else it is to put every packet on its first queue */
	bool promiscuous;
	bool all_multicast;
	unsigned int addresses; /* how many; the last of them follows */
	struct rte_ether_addr address;
};

/* Written under the lock, but the device's events set `blocks` and `recovered` without it. */
struct ethdev_device {
	_Atomic unsigned int blocks;
	_Atomic uint32_t longest_rx; /* frames */
	_Atomic uint32_t longest_tx;
	uint32_t shortest_tx;
	uint16_t max_segments;
	uint16_t max_tso_segments;
	bool sums_ip; /* on Tx */
	unsigned int traits;

	/* The watch takes the lock all the time, so it keeps off the bursts' line. */
	pthread_mutex_t lock __rte_cache_aligned;
	struct tack_rail *rail;
	const struct tack_rail_conf *conf; /* NULL unless the rail is started */
	struct rte_eth_dev_info info;
	uint64_t owner;
	uint16_t id;
	uint32_t speed;
	int memif_fd; /* the rings' file, or -1 */
	struct rte_intr_handle *timer;
	atomic_bool recovered; /* and may have missed some settings */

	struct tack_rail_settings settings;
	struct ethdev_wishes wishes;
	struct rte_ether_addr address; /* that the device has now */
	uint8_t key[UINT8_MAX];	       /* the port's, padded to the device's size */
	struct rte_flow *catch_all;    /* catches packets while the device changes its filters */
	uint16_t mtu_margin;	       /* what its MTU must exceed the port's by, for two tags */
	uint16_t roomy_mtu; /* the greatest of its own that its Rx queues were made for */
	uint16_t first_mtu;
	bool rss_configured;
	bool holds_link_down;
	bool was_promiscuous;
	bool was_all_multicast;

	struct ethdev_queue *rxqs[TACK_MAX_QUEUES];
	struct ethdev_queue *txqs[TACK_MAX_QUEUES];
	uint16_t rxq_count;
	uint16_t txq_count;
	struct rte_intr_handle *wakes; /* an epoll set of the Rx interrupts, or NULL */

	/* The Rx queues that it was last given, whose mbufs it may hold even when stopped. */
	struct ethdev_stock {
		struct rte_mempool *pool;
		uint16_t asked;
		uint16_t mbufs;
	} stock[TACK_MAX_QUEUES];

	struct rte_eth_stats counted; /* how much of the device's counters the port has */
	uint64_t finished;	      /* packets that it has sent or dropped since the start */
	uint64_t kernel_counted[ETHDEV_KERNEL_COUNTERS]; /* all ones until the first reading */
	uint64_t kernel_time;
};

static inline bool
ethdev_is(const struct ethdev_device *device, unsigned int blocks)
{
	/* Pairs with ethdev_block(), so that a burst sees the queues of a restart. */
	return (atomic_load_explicit(&device->blocks, memory_order_acquire) & blocks) != 0;
}

static inline void
ethdev_block(struct ethdev_device *device, unsigned int block, bool blocked)
{
	if (blocked)
		atomic_fetch_or(&device->blocks, block);
	else
		atomic_fetch_and(&device->blocks, ~block);
}

static inline bool
ethdev_is_blocked(const struct ethdev_queue *queue, unsigned int blocks)
{
	/* Pairs with the store that lifts the bar, so that a burst sees the ring's new entries. */
	return ethdev_is(queue->device, blocks) ||
	       atomic_load_explicit(&queue->barred, memory_order_acquire);
}

static inline bool
ethdev_has(const struct ethdev_device *device, unsigned int traits)
{
	return (device->traits & traits) != 0;
}

/* Whether its Tx ring keeps mbufs, and does not itself see to their pools' budgets. */
static inline bool
ethdev_needs_budget(const struct ethdev_device *device)
{
	return !ethdev_has(device, ETHDEV_POSTS_NOTHING | ETHDEV_TACK);
}

/* ethdev_rx.c */
/* Fits a queue that has its pool to the offloads, and returns its burst. */
tack_burst_t ethdev_rx_prepare(struct ethdev_queue *rxq, uint64_t offloads);
int ethdev_rxq_waiting(void *queue);
/* Burst side. */
bool ethdev_rxq_has_packets(struct ethdev_queue *rxq);
/* With no burst beside it. Drops and counts what the queue holds, and what waits in the device. */
void ethdev_rxq_flush(struct ethdev_queue *rxq);
/* With the lock. The same for stopped Rx queues that the device still fills. */
void ethdev_drain_stopped(const struct ethdev_device *device);

/* ethdev_tx.c */
tack_burst_t ethdev_tx_choose(const struct ethdev_device *device, uint64_t offloads);
int ethdev_txq_in_flight(void *queue);
int ethdev_txq_reclaim(void *queue, uint32_t most);
/* With no burst beside it. Waits a moment for the queue to drain, and returns what is left. */
unsigned int ethdev_txq_settle(const struct ethdev_queue *txq);

/* ethdev_caps.c */
/* From device->info: its traits and limits, and the rail's capabilities. */
void ethdev_survey(struct ethdev_device *device);
/* What the device is given for an MTU of the port's. */
uint16_t ethdev_mtu_for(const struct ethdev_device *device, uint16_t mtu);
/* Tells the bursts of device->settings.mtu. */
void ethdev_limit_frames(struct ethdev_device *device);

/* ethdev_copies.c */
struct ethdev_copies *ethdev_copies_new(uint32_t mbufs, uint16_t room, int node);
/* Takes NULL too. Frees every retired pool that has become full. */
void ethdev_copies_retire(struct ethdev_copies *copies);

/* For the rest, the caller holds the lock. */

/* ethdev_budget.c */
/* Once the size of the queue's ring is known. */
int ethdev_budget_start(const struct ethdev_device *device, struct ethdev_queue *txq);
void ethdev_budget_stop(struct ethdev_queue *txq);
/* Burst side, with no lock. With a pool, every packet is one direct mbuf of it. */
uint16_t ethdev_budget_send(const struct ethdev_queue *txq, struct rte_mbuf **pkts, uint16_t count,
			    const struct rte_mempool *pool);

/* ethdev_count.c */
void ethdev_count_from_now(struct ethdev_device *device);
void ethdev_count(struct ethdev_device *device);
/* Just before the device stops. */
void ethdev_count_last(struct ethdev_device *device);

/* ethdev_intr.c */
bool ethdev_has_interrupts(const struct ethdev_device *device);
/* Once the device runs. A failure too must be followed by the stop. */
int ethdev_start_interrupts(struct ethdev_device *device);
void ethdev_stop_interrupts(struct ethdev_device *device);
/* Needs no lock. */
int ethdev_rxq_arm(void *queue, bool arm);

/* ethdev_mbufs.c */
/* Before the device is configured: sizes its rings, and sees that the pools can fill them. */
int ethdev_plan_rings(struct ethdev_device *device);
/* Once its queues are set up. */
void ethdev_note_stock(struct ethdev_device *device);
/* With no lock, at the close: sees that it keeps no mbuf of a pool that is freed. */
void ethdev_take_mbufs_back(struct ethdev_device *device);
/* Needs no lock. The device with this number is gone. */
void ethdev_forget_mbufs(uint16_t id);

/* ethdev_memif.c */
/* At each reading of the link, before bursts hear that it is up. */
void ethdev_memif_follow(struct ethdev_device *device, bool up);
unsigned int ethdev_memif_unread(const struct ethdev_queue *txq);
/* Once the connection has ended. */
void ethdev_memif_count_lost(struct ethdev_device *device);

/* ethdev_ring.c */
/* Control and watch hold it to touch a queue's `held`, since a sender's stop may be doing so. */
extern pthread_mutex_t ethdev_rings_lock;
/* Once the device's queues are set up. A failure too must be followed by the stop. */
int ethdev_ring_start(struct ethdev_device *device);
void ethdev_ring_stop(struct ethdev_device *device);
/* Burst side, with no lock. With a pool, every packet is one direct mbuf of it. */
uint16_t ethdev_ring_send(const struct ethdev_queue *txq, struct rte_mbuf **pkts, uint16_t count,
			  const struct rte_mempool *pool);
unsigned int ethdev_ring_unread(const struct ethdev_queue *txq);
/* With no burst on the queue: frees its mbufs that are unread, and leaves copies in their place. */
void ethdev_ring_give_back(const struct ethdev_queue *txq);

/* ethdev_queues.c */
int ethdev_start(struct ethdev_device *device, const struct tack_rail_conf *conf);
void ethdev_stop(struct ethdev_device *device);
/* Stops a device that was recovering when the rail stopped. */
void ethdev_finish_stop(struct ethdev_device *device);
/* Beside bursts: makes the device's queues anew, for device->settings. A failure halts them. */
int ethdev_restart(struct ethdev_device *device);
int ethdev_reset(struct ethdev_device *device);
int ethdev_run_rxq(struct ethdev_device *device, uint16_t index, bool run);

/* ethdev_steer.c */
int ethdev_steer(struct ethdev_device *device, const struct tack_steering *table, bool queues);
void ethdev_configure_rss(struct ethdev_device *device, struct rte_eth_conf *conf);
/* Gives a running device the port's address, filters and link setting, and perhaps its RSS. */
void ethdev_apply(struct ethdev_device *device, bool rss);
void ethdev_set_address(struct ethdev_device *device);
void ethdev_hold_link_down(struct ethdev_device *device, bool down);
void ethdev_restore_filters(struct ethdev_device *device);

/* ethdev_watch.c; the first two need the lock not to be held. */
int ethdev_watch(struct ethdev_device *device);
void ethdev_unwatch(struct ethdev_device *device);
void ethdev_poll_link(const struct ethdev_device *device, bool poll);
/* Asks the driver. Returns whether the state has changed. */
bool ethdev_read_link(struct ethdev_device *device);

#endif /* TACK_ETHDEV_RAIL_H */
