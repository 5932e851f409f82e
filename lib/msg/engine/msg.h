/* SPDX-License-Identifier: BSD-3-Clause
 * Copyright(c) 2026 The Tack contributors
 */

/*
 * A context, and the requests that flow through it.
 *
 * The caller's side owns the pool of requests, the completions and the back of the matcher. The
 * engine owns the transport, the peers, the queues and the front of the matcher. With
 * engine=thread they exchange letters; otherwise they are one thread and call each other. Both may
 * use this header.
 */

#ifndef MSG_MSG_H
#define MSG_MSG_H

#include <errno.h>
#include <stdbool.h>

#include "boundary.h"
#include "cube.h"
#include "mailbox.h"
#include "match.h"
#include "options.h"
#include "reserve.h"
#include "transport.h"

/* What a message costs in credits beyond its payload; it covers struct arrival. */
#define CREDIT_OVERHEAD 160
/* Credits go back in lots of this share of the budget. */
#define CREDIT_LOTS 4
/* A rank polls after sending so much, which bounds what it sends in ignorance of a pause. */
#define CREDITS_PER_POLL (128U << 10)
#define OFFERS_PER_POLL 512
/* Enough for the longest schedule of a collective. */
#define PLAN_ITEMS 80
/* The pool grows by so many. The collectives' items come first, and tack_msg_run() has a spare. */
#define CHUNK_REQUESTS (1U << 16)
#define OWN_REQUESTS (PLAN_ITEMS + 1)
#define MAX_CHUNKS howmany(MAX_DEPTH + OWN_REQUESTS, CHUNK_REQUESTS)

/* A shortage pauses the spaces below this. A collective soon has a receive for each message. */
#define PAUSED_SPACES SPACE_COLLECTIVES

/* Marks a collective of the library's own, which matches only another with the same tag. */
#define OP_OWN (1 << 7)

/* With card_tags, what has become of a receive in the front. */
enum card_place {
	CARD_DUE,
	CARD_UNFIT, /* it holds the younger ones back */
	CARD_HELD,
};

/*
 * An operation under way. Its place in the pool names it to peers. The caller's side fills in the
 * first fields and hands it over; the engine then writes `result` and all below, and hands it back.
 */
struct request {
	_Alignas(CACHE_LINE) struct tack_msg_op op;
	struct tack_msg_queue *queue; /* or NULL */
	struct match_entry match;
	struct tack_msg_completion result;
	struct letter letter; /* also links the free list */
	uint32_t id;

	/* The engine's own. */
	uint8_t space;
	uint8_t awaits; /* the kind of packet due from result.peer, if any */
	bool done;
	uint8_t card;		    /* a card_place */
	int poison;		    /* why its queue had failed when it started */
	TAILQ_ENTRY(request) entry; /* wherever it waits */
	STAILQ_ENTRY(request) in_queue;
	uint64_t progress;
	uint64_t total;	    /* bytes to move */
	uint32_t remote_id; /* the other end of a rendezvous */
	union {
		uint64_t handled; /* of a receive on its way to the front */
		const void *left; /* the first operand of a combination */
	};
	struct letter notice; /* of its match */
	int fetched;	      /* the status that a rendezvous has to answer with */
	struct transfer transfer;
};

TAILQ_HEAD(request_list, request);

/* A message that has no receive yet, with its payload behind it. The engine makes and frees it. */
struct arrival {
	struct packet packet;
	union {
		struct match_message match;
		/* On its way between the two sides. */
		struct {
			struct letter letter;
			uint64_t first_inactive;
			struct request *taker;
		};
	};
};

static_assert(sizeof(struct arrival) + 16 <= CREDIT_OVERHEAD, "credits must bound the memory");

/* A function that the engine runs for the caller, who waits. The engine writes the last two. */
struct call {
	struct letter letter;
	int (*function)(struct tack_msg *msg, void *argument);
	void *argument;
	int result;
	atomic_bool done;
};

enum late_state {
	LATE_OFFERED,
	LATE_ASKED,
	LATE_HERE,
	LATE_LOST,
};

/* What lies behind the arrival of an offer that was held back. But for the first, the engine's. */
struct late {
	struct envelope envelope;
	TAILQ_ENTRY(late) entry;
	enum late_state state;
	char *data;
	struct request *taker;
};

TAILQ_HEAD(late_list, late);

/* One space of one peer. */
struct channel {
	uint32_t credits;	   /* what we may still send */
	uint32_t held;		   /* what it has sent that no receive has taken */
	uint32_t owed;		   /* what has been taken, but not yet credited */
	uint32_t offers;	   /* that it has made, and no receive has taken */
	uint32_t fetched;	   /* what late payloads take up, counted likewise */
	bool stalled;		   /* a payload has been held back, since credits last came */
	bool paused;		   /* the peer is short of memory */
	struct request_list sends; /* waiting for room */
	struct late_list late;	   /* not yet asked for */
};

/* The engine writes this. `status` and `died` never change once the caller has heard of them. */
struct peer {
	struct channel channels[SPACE_COUNT];
	uint32_t max_payload;
	uint64_t nonce; /* of its address */
	int status;	/* not 0: it is gone, though perhaps its requests have not failed yet */
	bool died;	/* rather than closed */
	bool excused;	/* its death is to count as a close */
	bool requests_failed;
	bool neighbour; /* it counts among the engine's */
	bool reaped;	/* it stays gone until a new peer takes its rank */
	bool backlogged;
	bool refused; /* a write of its own, since its last flush */
	STAILQ_HEAD(, control) controls;
	unsigned int control_count;
	int aborted; /* not 0: it takes part in no more collectives */
	struct request_list streams;
	struct request_list awaiting;
	struct late_list asked;
	struct request_list unanswered;		/* receives whose answers found no memory */
	uint32_t paused_credits[PAUSED_SPACES]; /* set aside while it has paused us */
	uint32_t allowance;   /* what its packets may take of the second part of the reserve */
	bool starved;	      /* a packet of its own has found no memory, since the last watch */
	bool paused;	      /* we have told it to */
	uint64_t differed_in; /* the last collective in which its signature was not ours */
	TAILQ_ENTRY(peer) in_backlog;
	struct letter gone_letter;
	const char *cause; /* of its being gone, or NULL */
};

/* The engine writes this, but for the last two fields. Any thread may read `completed`. */
struct tack_msg_queue {
	struct tack_msg *msg;
	struct plan *plan; /* if it is the library's */
	STAILQ_HEAD(, request) items;
	struct request *next; /* the first that has not started */
	_Atomic uint64_t completed;
	int error;	    /* of the first item that failed */
	uint64_t failed_at; /* the count that it reached */
	int poison;	    /* the error of an item that it has waited for */
	bool ready;
	bool waiting;
	STAILQ_ENTRY(tack_msg_queue) in_ready;
	struct tack_msg_queue *waiters;	 /* a skew heap, by the count that each waits for */
	struct tack_msg_queue *below[2]; /* in another's */
	uint64_t wanted;

	/* The caller's side. */
	unsigned int users;
	LIST_ENTRY(tack_msg_queue) in_context;
};

#define PLAN_MORE 1

/* Runs compound operations one after another, each as rounds of dependent items on a queue. */
struct plan {
	struct tack_msg_queue queue;
	struct request_list waiting;
	struct request *current;
	struct request *items;
	unsigned int used;
	unsigned int round;
	uint64_t wake_at; /* not 0: it sleeps until then */
	LIST_ENTRY(plan) in_sleeping;
	/* Given the last round's status, adds items and returns PLAN_MORE, or gives the result. */
	int (*next_round)(struct plan *plan, int status);
};

enum chain_phase {
	PHASE_IDLE,
	PHASE_ON_CARD,
	PHASE_IN_ENGINE,
	PHASE_ENDING, /* the engine is done, but the card has yet to tell a partner of it */
};

/* With card_waits, where the current collective stands. */
struct chain_state {
	enum chain_phase phase;
	uint32_t number;
	bool posted; /* the card has work for it */
	bool agreed;
	int status;
};

/* This rank's part in the job's collectives. */
struct group {
	struct request *receive; /* the one that waits, if any */
	uint64_t count;		 /* of collectives that the engine has begun */
	uint64_t signature;	 /* of the last of those */
	int lost;		 /* not 0: a rank is gone, so no more can begin */
	bool aborted;
	_Atomic int failed_rank; /* that rank */
	struct cube cube;
	int corner; /* ours */
	bool follows;
	struct plan plan;
	struct unexpected early;
	struct chain_state chain;
};

/* Finds waiting receives by their user_data; see cancel.c. A zeroed one is empty. */
struct cancel_index {
	struct cancel_note *notes;
	struct cancel_bucket *buckets; /* as many as there is room for notes */
	unsigned int bits;
	size_t used;
	uint64_t next_serial; /* of the first receive that has not been entered */
};

/* Only the caller's thread reads and writes this. */
struct caller {
	_Alignas(CACHE_LINE) struct tack_msg_completion *completions;
	unsigned int head;
	unsigned int tail;
	unsigned int mask;
	unsigned int capacity; /* of the pool, so far */
	unsigned int room;     /* that, less unfinished requests */
	struct letter *free_requests;
	unsigned int fresh; /* the first request of the pool that was never used */
	struct request *awaited;
	struct tack_msg_completion awaited_result;
	struct match_back back;
	struct unexpected claimed;
	/* The first offloaded receive that the front lacks, or NULL. */
	struct match_entry *deferred;
	int *gone; /* each peer's status, as of the last letter read */
	int gone_count;
	uint32_t window_keys;
	unsigned int idle_polls;
	LIST_HEAD(, tack_msg_queue) queues;
	LIST_HEAD(, tack_msg_store) stores;
	struct cancel_index cancels;
	int death_count;
	int deaths_received; /* so many have been named by receives from any source */
	int deaths_probed;
	int16_t deaths[TACK_MSG_MAX_RANKS];
};

/* Only the engine writes this. The caller's side reads what changes through call_engine(). */
struct engine {
	_Alignas(CACHE_LINE) struct match_front front;
	STAILQ_HEAD(, tack_msg_queue) ready;
	TAILQ_HEAD(, peer) backlog;
	LIST_HEAD(, plan) sleeping;
	bool failures_due;
	bool stopping; /* its thread is to end */
	unsigned int steps;
	uint64_t next_watch;
	struct tack_msg_stats stats;
	struct group group;
	char *scratch;
	size_t scratch_size;
	LIST_HEAD(, tack_msg_window) windows;
	struct boundary boundary;     /* up to which messages go eagerly */
	struct match_back queued;     /* matches SPACE_QUEUES */
	struct request_list for_card; /* the front's receives that the card lacks, oldest first */
	struct reserve reserve;
	struct control *spare_control; /* for when even that is spent */
	cpu_set_t host_cpus;	       /* if it is alone: its own and its neighbours' */
	int neighbours;
	int reaped_count;
	bool short_of_memory;	/* some peer is starved or paused */
	uint64_t patience_ends; /* with that, or 0 */
	int gone_count;
	int death_count;
	int deaths_received; /* as the caller's, for receives on queues */
	int16_t deaths[TACK_MSG_MAX_RANKS];
};

struct tack_msg {
	struct endpoint endpoint;

	/* Fixed once it is open, unless it is alone and gains a peer. */
	int rank;
	int size;
	bool threaded;
	bool card_tags;
	bool defers;	 /* neither of those: see defer_adding() */
	bool inherited;	 /* this is a forked child's copy, which refuses all work */
	bool crowded;	 /* the job has more threads on this host than CPUs */
	uint32_t budget; /* of credits, for each channel */
	const struct transport *transport;
	struct peer *peers;
	uint64_t spin_ns; /* how long to poll in vain before sleeping */
	int watch_ms; /* between looks for dead peers, and so the longest that the engine sleeps */
	pthread_t thread;

	struct caller caller;
	struct engine engine;

	/* Between two threads. The caller's writes these two, and the engine's the next. */
	struct mailbox to_engine;
	_Atomic uint64_t handled; /* the back's count of misses */
	struct mailbox to_caller;
	_Atomic uint32_t caller_asleep; /* the caller sets it, and either clears it */
	/* The engine sets this when an operation is to fail, and either clears it. */
	atomic_bool shortage_due;

	/* The caller's side adds these as it needs them. */
	struct request *_Atomic chunks[MAX_CHUNKS];

	struct options options;
	struct wireup wireup;
	LIST_ENTRY(tack_msg) in_process;
};

/* What the engine knows of a store, whose handle starts with this. */
struct store_head {
	struct plan *plan;  /* runs its operations */
	unsigned int users; /* the caller's side counts them */
};

static inline struct store_head *
store_head_of(const struct tack_msg_op *op)
{
	return (struct store_head *)op->store;
}

static inline struct tack_msg *
context_of(const struct endpoint *endpoint)
{
	return container_of(endpoint, struct tack_msg, endpoint);
}

/* NULL beyond the pool. */
static inline struct request *
request_at(const struct tack_msg *msg, uint32_t id)
{
	struct request *chunk =
		id / CHUNK_REQUESTS < MAX_CHUNKS ? msg->chunks[id / CHUNK_REQUESTS] : NULL;

	return chunk != NULL ? &chunk[id % CHUNK_REQUESTS] : NULL;
}

static inline bool
op_uses_window(const struct tack_msg_op *op)
{
	return op->opcode >= TACK_MSG_OP_PUT && op->opcode <= TACK_MSG_OP_FENCE;
}

static inline bool
op_is_collective(const struct tack_msg_op *op)
{
	return op->opcode >= TACK_MSG_OP_BARRIER && op->opcode <= TACK_MSG_OP_ALLGATHER;
}

static inline bool
op_uses_store(const struct tack_msg_op *op)
{
	return op->opcode >= TACK_MSG_OP_STORE_WRITE && op->opcode <= TACK_MSG_OP_STORE_REBUILD;
}

static inline bool
op_is_atomic(const struct tack_msg_op *op)
{
	return op->opcode == TACK_MSG_OP_FETCH_ADD || op->opcode == TACK_MSG_OP_COMPARE_SWAP;
}

#endif /* MSG_MSG_H */
