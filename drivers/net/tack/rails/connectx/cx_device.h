/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * One ConnectX function. Control operations and EAL's interrupt thread take its lock, and all
 * that is declared here expects the lock to be held unless it says otherwise. Bursts never take it.
 */

#ifndef CX_DEVICE_H
#define CX_DEVICE_H

#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#include <sys/queue.h>

#include <rte_interrupts.h>

#include <tack_topo.h>

#include "cx_format.h"
#include "cx_kind.h"
#include "cx_memory.h"
#include "cx_netdev.h"
#include "logs.h"
#include "rail.h"

/* A verbs device for each port, so always the first. */
#define CX_PORT 1
#define CX_REMEDY_SIZE 96

struct cx_flows;
struct cx_plan;
struct cx_rq;
struct cx_sq;

/* What the card can do, beyond the rail's capabilities. */
struct cx_abilities {
	bool multi_packet;
	bool compression;
	bool rss;
	bool tunnels; /* it parses all three */
	bool inner_rss;
	uint16_t min_inline;
	uint32_t max_blocks;
	uint32_t max_scatter;
	uint32_t max_tso;
	uint32_t strides; /* in a WQE of a striding queue; 0 if it has none */
};

struct cx_events {
	struct rte_intr_handle *handle;
	int epoll;
	int netlink;
	int failures; /* an eventfd, on which a burst reports a failed queue */
	struct ibv_comp_channel *channel;
};

/* A property of the interface. */
struct cx_change {
	int found;
	int left;
};

/* Under a lock of cx_changes.c, which is why it has its own view of the interface. */
struct cx_changes {
	LIST_ENTRY(cx_changes) entry;
	struct cx_netdev netdev;
	pid_t process; /* that is to put them back, or 0 */
	struct cx_change mtu;
	struct cx_change up;
	struct cx_change pause; /* an enum rte_eth_fc_mode */
};

/*
 * Up to `events`, the open sets it. The rest is written under the lock, by control operations and
 * the interrupt thread. Bursts write only `too_long_lead`, and signal `events.failures`.
 */
struct cx_device {
	pthread_mutex_t lock;
	struct tack_rail *rail;
	char name[IBV_SYSFS_NAME_MAX];
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct cx_abilities can;
	int mprq; /* the devarg */
	struct cx_memory *memory;
	struct cx_netdev netdev;
	struct cx_events events;

	struct tack_rail_settings settings;
	struct cx_changes changes;
	struct cx_link link;
	bool removed;

	struct cx_table *table;
	bool places; /* the port asked for packets on their own queues */
	struct cx_plan *plan;
	const char *logged_obstacle; /* the last that kept rules off the card, or NULL */
	struct cx_flows *flows;

	/* While started. */
	const struct tack_rail_conf *conf;
	struct cx_sq *sqs[TACK_MAX_QUEUES];
	struct cx_rq *rqs[TACK_MAX_QUEUES];
	uint16_t sq_count;
	uint16_t rq_count;
	uint32_t out_of_buffer; /* the card's counters, as last read */
	uint64_t port_counters[CX_ETHTOOL_COUNTERS];
	bool has_counted; /* those have been read once */
	struct tack_ethtool_index counter_index;
	_Atomic int64_t too_long_lead; /* of the card's counter over error completions */
	uint64_t readings_paid; /* when, at one a second, those so far would have been made */
};

/* Verbs sets errno, except where it forgets to. */
static inline int
cx_errno(void)
{
	return errno != 0 ? -errno : -EIO;
}

static inline void
cx_close_fd(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

/* cx_changes.c */

/* These two without the lock. The first undoes what a killed process has left. */
void cx_changes_begin(struct cx_device *device);
void cx_changes_end(struct cx_device *device);
/* These log a failure. They refuse to change an interface that the host uses. */
int cx_change_mtu(struct cx_device *device, uint16_t mtu);
int cx_change_enabled(struct cx_device *device, bool enabled);
int cx_change_pause(struct cx_device *device, enum rte_eth_fc_mode mode);

/* cx_device.c; these need no lock. */

/* Finds and opens rail->name, and fills in the rail's node, address and capabilities. */
int cx_device_open(struct cx_device *device, const struct tack_rail_options *options);
void cx_device_close(struct cx_device *device);
int cx_read_clock(const struct cx_device *device, uint64_t *clock);
/* Whether the function could be a rail, and the host does not use it. It logs nothing. */
int cx_vet(const char *name, unsigned int *if_index, struct tack_topo_error *why);

/* cx_drops.c */

/* Adds what the card has dropped since the last call to the first Rx or Tx queue, if any. */
void cx_count_card_drops(struct cx_device *device);
/* The same for frequent callers: the counters that are slow to read may be a second old. */
void cx_poll_card_drops(struct cx_device *device);

/*
 * For bursts, with no lock. A card counts frames that are longer than their buffers, and may also
 * complete them with an error. This is told of each such completion, so that none counts twice.
 */
static inline bool
cx_too_long_is_news(struct cx_device *device)
{
	return atomic_fetch_sub_explicit(&device->too_long_lead, 1, memory_order_relaxed) <= 0;
}

/* cx_events.c */

/* These two without the lock. */
int cx_events_open(struct cx_device *device);
void cx_events_close(struct cx_device *device);
/* For Rx interrupts. The channel stays until the close. */
int cx_events_open_channel(struct cx_device *device);
/* Reads the link, passes it on to the queues, and tells the port of a change. */
void cx_update_link(struct cx_device *device);

/* cx_failure.c; these need no lock. */

/* tack_alloc_on_node(), which also notes a failure for cx_refused() to explain. */
void *cx_alloc(size_t size, size_t align, int node);
/* Logs that `what` could not be done, with the remedy if one is known, and returns `error`. */
int cx_failed(const char *name, const char *what, int error);
/* The same, for what takes memory from cx_alloc or has the kernel lock some. */
int cx_refused(const char *name, const char *what, int error);
/* Their remedies: empty, or text that begins with a semicolon. */
const char *cx_remedy(int error);
void cx_locking_remedy(int error, char remedy[CX_REMEDY_SIZE]);

/* cx_find.c; it needs no lock, and logs nothing. */

/*
 * Opens the device's context and interface. Even after a failure, it needs cx_device_close. After
 * a success `why` is empty, unless another function has been taken in place of the one named.
 */
int cx_find(struct cx_device *device, const char *name, char why[TACK_TOPO_TEXT_SIZE]);

/* cx_flows.c */

/* Puts device->plan into the card, if it has Rx queues. A failure changes and logs nothing. */
int cx_flows_apply(struct cx_device *device);
void cx_flows_remove(struct cx_device *device);

/* cx_rules.c */

/* Makes device->plan for device->table, and puts it into the card. Logs a failure. */
int cx_rules_apply(struct cx_device *device, bool places);
void cx_rules_explain(const struct cx_device *device, uint32_t rule,
		      char text[TACK_RAIL_TEXT_SIZE]);

/* cx_settings.c */

/* A failure is logged, and leaves the old settings in force. */
int cx_settings_change(struct cx_device *device, const struct tack_rail_settings *settings);

#endif /* CX_DEVICE_H */
