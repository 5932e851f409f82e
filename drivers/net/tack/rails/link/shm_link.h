/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A shared-memory rail. While started it has a thread that meets the peer and handles messages.
 * `lock` covers everything here except what the queues' own headers give to the bursts.
 */

#ifndef TACK_SHM_LINK_H
#define TACK_SHM_LINK_H

#include <pthread.h>
#include <sys/queue.h>

#include "link_kind.h"
#include "shm_lifeline.h"
#include "shm_rx.h"
#include "shm_tx.h"
#include "shm_warm.h"

/* How long one of the peer's Rx queues has kept a sender waiting. */
struct shm_wait {
	const struct shm_tx_ring *ring; /* NULL while none waits */
	uint32_t until;			/* the packets that it had then been sent */
	uint64_t since;
	bool told;
};

/* One connection. It exists only between two started ports. */
struct shm_session {
	int socket;	 /* -1: there is no connection */
	int send_socket; /* another only in loopback */
	uint64_t began;	 /* in shm_now()'s milliseconds */
	struct tack_shm_peer peer;
	uint32_t offers;
	struct shm_hello hello; /* the peer's */
	bool share;
	bool lend;
	struct shm_outbound *outbound; /* once the peer has said hello */
	struct shm_export *export;
	bool got_rings;
	bool got_steering;
	bool steering_due;
	bool steering_awaited;
	bool sent_ready;
	bool got_ready;
	bool up;
	struct rte_ether_addr address; /* this port's, as the peer knows it */
	struct shm_wait waits[TACK_MAX_QUEUES];
	struct shm_warmth outbound_warmth;
	struct shm_warmth inbound_warmth;
};

struct shm_link {
	struct tack_rail *rail;
	struct link_options options;
	bool loopback;
	struct tack_shm_meeting meeting;

	pthread_mutex_t lock;
	pthread_cond_t progress; /* broadcast after each round of the thread */
	pthread_t thread;
	int kick; /* an eventfd that starts a round */
	bool started;

	struct tack_rail_settings settings;
	void *steering; /* the table, if the peer has work to do for it */
	size_t steering_size;
	bool spreads;
	struct tack_rail_conf conf;
	uint64_t stopped_rxqs;
	bool lossy; /* some Rx queue drops when it is full */
	struct shm_rxq *rxqs[TACK_MAX_QUEUES];
	struct shm_txq *txqs[TACK_MAX_QUEUES];

	struct shm_session session;
	struct shm_lifeline lifeline;
	struct shm_inbound *inbound;  /* the session's */
	struct shm_inbound *departed; /* those of earlier ones, oldest first, until they are read */
	unsigned int departed_count;
	struct shm_outbound
		*unread; /* those that a peer may still be reading; they outlast a stop */
	struct rte_ether_addr peer_address;
	uint64_t next_meeting;
	char detail[TACK_RAIL_TEXT_SIZE];
	bool troubled;	  /* the detail says what went wrong, and has been logged */
	bool cannot_meet; /* the last try failed */
	bool told_of_refusal;
	bool told_of_distrust;

	/* Apart from `lock`, which is held for as long as freeing a dead peer's memory takes. */
	pthread_mutex_t state_lock;
	struct tack_rail_state state;

	LIST_ENTRY(shm_link) entry; /* shm_remains.c's */
};

/* shm_link.c. Start and stop take the lock; the others need it held. */
int shm_link_start(struct shm_link *link);
void shm_link_stop(struct shm_link *link);
/* Has the thread act now, and waits a short while for `done`. */
void shm_link_await(struct shm_link *link, bool (*done)(const struct shm_link *link));
/* Brings `state` up to date, and tells the port. */
void shm_link_report(struct shm_link *link);
/* Says why the link is down, and logs that unless it has just been said. */
void shm_link_trouble(struct shm_link *link, const char *format, ...) __rte_format_printf(2, 3);
void shm_link_post_requests(struct shm_link *link);
const char *shm_link_name(const struct shm_link *link);
uint64_t shm_now(void);

/* shm_session.c, with the lock held. */
enum shm_ending {
	SHM_ENDING_PEER_LEFT,
	SHM_ENDING_OURS, /* a stop, or a fault that has been reported */
};
/* Takes over the sockets. */
void shm_session_begin(struct shm_link *link, int socket, int send_socket,
		       const struct tack_shm_peer *peer);
/* Handles what has arrived and sends what is due; ends the session if need be. */
void shm_session_run(struct shm_link *link);
void shm_session_end(struct shm_link *link, enum shm_ending ending);

/* shm_departed.c: what peers sent before they left. With the lock held. */
/* Has the bursts read every inbound that has packets, oldest first. */
void shm_departed_relink(struct shm_link *link);
/* The session's inbound joins the departed, or is discarded and counted. */
void shm_departed_add(struct shm_link *link, bool deliver);
void shm_departed_tend(struct shm_link *link);
/* Whether no more are kept, so that a new peer must wait. */
bool shm_departed_is_full(const struct shm_link *link);
/* Discards and counts all that is left. */
void shm_departed_clear(struct shm_link *link);

/* shm_unread.c: what this end sent before it left. With the lock held. */
void shm_unread_add(struct shm_link *link, struct shm_outbound *outbound);
/* While started: brings each Tx queue's `left_unread` up to date. */
void shm_unread_tend(struct shm_link *link);
void shm_unread_clear(struct shm_link *link);

/* shm_watch.c: queues that take no packets. With the lock held. */
void shm_watch_peer_queues(struct shm_link *link);
/* Counts what full queues have missed, and discards what has reached stopped ones. */
void shm_watch_own_queues(struct shm_link *link);

/* shm_remains.c: what must outlive a connection, a port or a pool. None needs a link's lock. */
void shm_remains_add_outbound(struct shm_outbound *outbound);
void shm_remains_add_inbound(struct shm_inbound *inbound);
/* Sets the alarm again, if there was no memory for that. */
void shm_remains_resume(void);
/* The link's lock must not be held for these two. */
int shm_remains_watch(struct shm_link *link);
void shm_remains_unwatch(struct shm_link *link);

#endif /* TACK_SHM_LINK_H */
