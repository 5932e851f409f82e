/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * The link rail, which joins lib/link to mbufs. While started it has a thread that meets the peer
 * and handles messages.
 * `lock` covers everything here except what the queues' own headers give to the bursts.
 */

#ifndef TACK_LINK_RAIL_H
#define TACK_LINK_RAIL_H

#include <pthread.h>
#include <sys/queue.h>

#include <link_handshake.h>
#include <link_pages.h>

#include "link_kind.h"
#include "link_rx.h"
#include "link_tx.h"

/* How long one of the peer's Rx queues has kept a sender waiting. */
struct link_wait {
	const struct link_tx_ring *ring; /* NULL while none waits */
	uint32_t until;			 /* the packets that it had then been sent */
	uint64_t since;
	bool told;
};

/* One connection. It exists only between two started ports. */
struct link_session {
	struct link_handshake handshake; /* its socket is -1 while there is no connection */
	uint64_t began;			 /* in link_now()'s milliseconds */
	struct tack_shm_peer peer;
	struct link_outbound *outbound; /* once the peer has said hello */
	struct link_export *export;
	bool up;
	struct link_wait waits[TACK_MAX_QUEUES];
	struct link_prefaulted outbound_prefaulted;
	struct link_prefaulted inbound_prefaulted;
};

/* The link's part in its arena. It lasts from the first peer that agrees until the stop. */
struct link_exchange {
	struct link_member *member;
	int error; /* of the last step, if that has failed */
	uint64_t next_try;
	char path[PATH_MAX];
	char text[TACK_RAIL_TEXT_SIZE]; /* for reports */
};

/* From the start to the stop of a link with `lend=1`. */
struct link_lending {
	struct link_guard *guard;
	char why[TACK_RAIL_TEXT_SIZE]; /* it copies, as last logged */
};

struct link_rail {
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
	struct tack_steering steering; /* its pointer only tells one port's rules from the next */
	size_t steering_size;	       /* 0 unless the peer has work to do for it */
	int rules_file;		       /* -1 unless that work is to match rules */
	bool spreads;
	/* Some packets may come from a peer that cannot steer; the port knows; it is ready. */
	bool unsteered;
	bool port_was_told;
	bool port_steers;
	struct tack_rail_conf conf;
	uint64_t stopped_rxqs;
	bool lossy; /* some Rx queue drops when it is full */
	struct link_rxq *rxqs[TACK_MAX_QUEUES];
	struct link_txq *txqs[TACK_MAX_QUEUES];

	struct link_exchange exchange;
	struct link_lending lending;
	struct link_capture capture;
	struct link_session session;
	struct tack_shm_lifeline lifeline;
	struct link_inbound *inbound; /* the session's */
	/* Those of earlier ones, oldest first, until they are read. */
	struct link_inbound *draining;
	unsigned int draining_count;
	/* Those that a peer may still be reading. They outlast a stop. */
	struct link_outbound *unread;
	struct rte_ether_addr peer_address;
	uint64_t next_meeting;
	char detail[TACK_RAIL_TEXT_SIZE];
	bool troubled;	  /* the detail says what went wrong, and has been logged */
	bool cannot_meet; /* the last try failed */
	enum tack_shm_wait said_wait;
	bool told_of_refusal;
	bool told_of_distrust;

	/* Apart from `lock`, which is held for as long as freeing a dead peer's memory takes. */
	pthread_mutex_t state_lock;
	struct tack_rail_state state;

	LIST_ENTRY(link_rail) entry; /* link_cleanup.c's */
};

/* link_state.c, with the lock held. */
/* Brings `state` up to date, and tells the port. */
void link_update_state(struct link_rail *link);
/* Says why the link is down, and logs that unless it has just been said. */
void link_trouble(struct link_rail *link, const char *format, ...) __rte_format_printf(2, 3);
void link_post_requests(struct link_rail *link);
const char *link_name(const struct link_rail *link);
uint64_t link_now(void);

/* link_thread.c. Start and stop take the lock; awaiting needs it held. */
int link_thread_start(struct link_rail *link);
void link_thread_stop(struct link_rail *link);
/* Has the thread act now, and waits a short while for `done`. */
void link_thread_await(struct link_rail *link, bool (*done)(const struct link_rail *link));

/* link_session.c, with the lock held. */
enum link_ending {
	LINK_ENDING_PEER_LEFT,
	LINK_ENDING_SHORTAGE, /* a call failed here; all that the peer sends is still delivered */
	LINK_ENDING_DISCARD,  /* a stop, or the peer's nonsense */
};
/* Takes over the sockets. */
void link_session_begin(struct link_rail *link, int socket, int send_socket,
			const struct tack_shm_peer *peer);
/* Handles what has arrived and sends what is due; ends the session if need be. */
void link_session_run(struct link_rail *link);
void link_session_end(struct link_rail *link, enum link_ending ending);

/* link_draining.c: what peers sent before they left. With the lock held. */
/* Has the bursts read every inbound that has packets, oldest first. */
void link_draining_relink(struct link_rail *link);
/* The session's inbound joins the draining, or is discarded and counted. */
void link_draining_add(struct link_rail *link, enum link_ending ending);
void link_draining_tend(struct link_rail *link);
/* Whether no more are kept, so that a new peer must wait. */
bool link_draining_is_full(const struct link_rail *link);
/* Discards and counts all that is left. */
void link_draining_clear(struct link_rail *link);

/* link_draining.c: what this end sent before it left. With the lock held. */
void link_unread_add(struct link_rail *link, struct link_outbound *outbound);
/* While started: brings each Tx queue's `left_unread` up to date. */
void link_unread_tend(struct link_rail *link);
void link_unread_clear(struct link_rail *link);

/* link_exchange.c. With the lock held, in each round of a session. */
void link_exchange_tend(struct link_rail *link);
/* After the link's thread has ended. */
void link_exchange_stop(struct link_rail *link);

/* link_lending.c. Start and stop while the link has no thread; tend as for exchange. */
int link_lending_start(struct link_rail *link);
void link_lending_tend(struct link_rail *link);
void link_lending_stop(struct link_rail *link);

/* link_captured.c. With the lock held, in each round and before the link comes up. */
void link_captured_tend(struct link_rail *link);

/* link_watch.c: queues that take no packets. With the lock held. */
void link_watch_peer_queues(struct link_rail *link);
/* Counts what full queues have missed, and discards what has reached stopped ones. */
void link_watch_own_queues(struct link_rail *link);

/* link_cleanup.c: what must outlive a connection, a port or a pool. None needs a link's lock. */
void link_cleanup_add_outbound(struct link_outbound *outbound);
void link_cleanup_add_inbound(struct link_inbound *inbound);
/* Sets the alarm again, if there was no memory for that. */
void link_cleanup_resume(void);
/* The link's lock must not be held for these two. */
int link_cleanup_watch(struct link_rail *link);
void link_cleanup_unwatch(struct link_rail *link);

#endif /* TACK_LINK_RAIL_H */
